"""`draw`: a diagram of a graph or of a model."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from autograd_core.viz.draw import labels
from autograd_core.viz.draw.collapse import CollapsedGraph
from autograd_core.viz.draw.dot_export import Structure, describe_structure
from autograd_core.viz.draw.formulas import get_name_label, join_labels
from autograd_core.viz.draw.graphics.blocks import Label, add_caption, make_row, make_text
from autograd_core.viz.draw.graphics.figures import render_pdf, render_png
from autograd_core.viz.draw.graphics.fonts import has_matplotlib
from autograd_core.viz.draw.graphics.scene import Picture
from autograd_core.viz.draw.graphics.svg import format_svg
from autograd_core.viz.draw.graphics.themes import Theme
from autograd_core.viz.draw.graphics.tikz import format_tikz
from autograd_core.viz.draw.layouts import units, volumes
from autograd_core.viz.draw.layouts.chain import ChainLayout
from autograd_core.viz.draw.layouts.graph import Arrows, GraphLayout, is_scalar_graph
from autograd_core.viz.draw.model_input import run_model
from autograd_core.viz.draw.options import Options, parse_options, validate_choice
from autograd_core.viz.model.call_site import is_module
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.nodes import VertexKind
from autograd_core.viz.model.snapshot import Snapshot
from autograd_core.viz.model.typesetting import format_latex_name

STYLES = (None, "boxes", "circuit", "units", "volumes")
MARGIN = 16  # in points
SLIDE_PIXELS = (1920, 1080)
MIN_PIXELS_PER_POINT, MAX_PIXELS_PER_POINT, SCREEN_PIXELS_PER_POINT = 2, 4, 96 / 72
MAX_PNG_PIXELS = 8000  # along each side
NOTEBOOK_WIDTH = 640  # in points: the output area on a laptop
MIN_LEGIBLE_SCALE = 0.4


def _scale_to_notebook(size_match: re.Match[str]) -> str:
    """Return the size attributes of an SVG, scaled down to `NOTEBOOK_WIDTH` if its text stays legible.

    Jupyter scrolls a wider SVG, which hides the right end, where the backward pass starts.
    """
    width, height = map(int, size_match.groups())
    scale = NOTEBOOK_WIDTH / width
    if MIN_LEGIBLE_SCALE <= scale < 1:
        return f'width="{NOTEBOOK_WIDTH}pt" height="{height * scale:.0f}pt"'
    return size_match[0]


class Drawing:
    """A diagram, as returned by `draw`. Jupyter displays it."""

    def __init__(self, picture: Picture, theme: Theme, structure: Structure) -> None:
        self._picture, self._theme, self._structure = picture, theme, structure
        self._page = picture.bounds.expand(MARGIN)
        picture.regions.clear()  # their keys refer to the graph

    @cached_property
    def digraph(self) -> Any:
        """The boxes and edges as a `graphviz.Digraph` with plain labels. Changing it affects only the DOT output."""
        return self._structure.to_digraph()

    @property
    def source(self) -> str:
        """`digraph` in the DOT language."""
        return self.digraph.source

    def svg(self) -> str:
        """Return the diagram as an `<svg>` element, without an XML prolog, so that it can be embedded in HTML."""
        return format_svg(self._picture, self._page, self._theme)

    def tikz(self) -> str:
        """Return the diagram as a TikZ picture, which shrinks to fit the page. It needs tikz, amsmath and amssymb."""
        return format_tikz(self._picture, self._page, self._theme)

    def _render_png(self, pixels_per_point: float) -> bytes:
        max_scale = MAX_PNG_PIXELS / max(self._page.width, self._page.height)
        return render_png(self._picture, self._page, self._theme, min(pixels_per_point, max_scale))

    def save(self, path: str | os.PathLike[str]) -> None:
        r"""Write the diagram to a file.

        Args:
            path: The output file, whose extension selects the format: .svg, .png, .pdf, .dot, .tikz (a picture for
                `\input`) or .tex (a document that pdflatex compiles). A PNG has enough pixels for a 1920×1080 slide,
                and at most 8,000 along each side.

        Raises:
            ValueError: `path` has another extension.
        """
        slide_scale = min(SLIDE_PIXELS[0] / self._page.width, SLIDE_PIXELS[1] / self._page.height)
        renderers = {
            ".svg": lambda: f'<?xml version="1.0" encoding="UTF-8"?>\n{self.svg()}'.encode(),
            ".png": lambda: self._render_png(min(max(slide_scale, MIN_PIXELS_PER_POINT), MAX_PIXELS_PER_POINT)),
            ".pdf": lambda: render_pdf([self._picture], self._page, self._theme),
            ".dot": lambda: self.source.encode(),
            ".tikz": lambda: self.tikz().encode(),
            ".tex": lambda: format_tikz(self._picture, self._page, self._theme, as_document=True).encode(),
        }
        if (suffix := Path(path).suffix.lower()) not in renderers:
            raise ValueError(f"Drawing.save: path must end in {', '.join(renderers)}, got path={os.fspath(path)!r}")
        Path(path).write_bytes(renderers[suffix]())

    def _repr_svg_(self) -> str:
        return re.sub(r'width="(\d+)pt" height="(\d+)pt"', _scale_to_notebook, self.svg(), count=1)

    def _repr_png_(self) -> bytes | None:
        """Return the fallback for an untrusted notebook, in which JupyterLab displays no SVG."""
        return self._render_png(SCREEN_PIXELS_PER_POINT) if has_matplotlib() else None

    def __repr__(self) -> str:
        return "<Drawing: see it in Jupyter, or with .save('graph.svg')>"


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable the garbage collector, which would take half of the time on a large graph and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _add_legend(picture: Picture, graph: CollapsedGraph, options: Options, is_circuit: bool) -> None:
    """Add a line that explains the colors, and which loss is differentiated if the output is not a scalar."""
    snapshot, vertices = graph.snapshot, [box.vertices[0] for box in graph.leaves + graph.steps]
    has_grads = any(vertex.grad is not None for vertex in vertices)
    if is_circuit:
        legend = make_row([make_text("value above", 13, "value"), make_text("gradient below", 13, "gradient")], 20)
        parts = [legend] * has_grads
    elif graph.is_layer_view:
        parts = []
    else:
        kinds = {vertex.kind for vertex in vertices if vertex.op is None and vertex.name}
        entries = [(kind.value, labels.VERTEX_STYLES[kind]) for kind in VertexKind if kind in kinds]
        entries += [("op", labels.OP_STYLE), *[("gradient", labels.VJP_STYLE)] * has_grads]
        parts = [labels.make_legend(entries)]
    if options.show_backward and snapshot.root.size != 1 and np.all(snapshot.seed == 1) and not graph.is_layer_view:
        loss = Label(str(snapshot.loss_name), format_latex_name(snapshot.loss_name))
        definition = join_labels(loss, Label(" = Σ ", r" = \Sigma\, "), get_name_label(snapshot.root))
        parts.append(make_text(definition, 13, "muted"))
    if parts:
        add_caption(picture, make_row(parts, 30))


def _draw_graph(graph: CollapsedGraph, style: str | None, options: Options) -> Picture:
    is_circuit = style != "boxes" and is_scalar_graph(graph)
    if style == "circuit" and not is_circuit:
        raise ValueError(
            "draw: style='circuit' needs a graph of scalars that is drawn op by op; "
            "use style='boxes', or pass depth=0 to draw up to 192 ops"
        )
    graph.fold_transposes()
    if graph.is_chain() and not is_circuit and not graph.is_layer_view:
        picture = ChainLayout(graph, options).make_picture()
    else:
        arrows = Arrows.PARALLEL if options.show_backward and not is_circuit else Arrows.FORWARD
        picture = GraphLayout(graph, options, arrows, is_circuit).make_picture()
    if options.show_values:
        _add_legend(picture, graph, options, is_circuit)
    return picture


def _draw_architecture(snapshot: Snapshot, style: str | None, options: Options) -> Picture | None:
    """Return the units or the volumes of a network, or None if `style` is None and the network has neither."""
    if style != "volumes" and (layers := units.find_layers(snapshot)):
        return units.make_units_picture(layers, options)
    if style != "units" and (stages := volumes.find_stages(snapshot)):
        return volumes.make_volumes_picture(stages, options)
    if style is None:
        return None
    expected = "dense layers" if style == "units" else "layers on (N, C, H, W) images, with a convolution or a pool"
    raise ValueError(f"draw: {style=} needs the output of a chain of {expected}; use style='boxes' for this graph")


def draw(
    tensor: Any,
    backward: bool = False,
    depth: int | None = None,
    *,
    values: bool = True,
    gradient: Any = None,
    style: str | None = None,
    digits: int | None = None,
    direction: str = "right",
    theme: str = "light",
) -> Drawing:
    """Draw the graph that computed a tensor, with its values and gradients, or the architecture of a model.

    A small graph is drawn op by op and a larger network by layers. Repeated sequences collapse into one box, and a
    long graph wraps to the shape of a slide. Values are labelled with their `name`, or else with the caller's
    variable names.

    Args:
        tensor: The output of the graph, which must require grad. Or an `nn.Module`, which is run once in evaluation
            mode on zeros of the first common input shape that it accepts.
        backward: If True, replay the backward pass on a copy of the graph and draw it too; no `.grad` changes.
            If False, show only the gradients that an earlier `backward()` stored.
        depth: The number of levels of modules to expand: 0 draws a model as one box, and 1 shows its children.
            None expands as many levels as fit.
        values: If False, show symbols and no numbers.
        gradient: With `backward=True`, the gradient of a downstream loss with respect to `tensor`.
        style: "boxes"; "circuit", with the value above each wire and the gradient below it, for scalars; "units", for
            a multilayer perceptron; or "volumes", for a convolutional network. None chooses.
        digits: The number of significant digits of a scalar, and of the largest entry of a matrix.
        direction: Where the forward pass runs: "right", "left", "down" or "up".
        theme: "light" or "dark".

    Returns:
        A `Drawing`, which Jupyter displays. Elsewhere, call its `save` method, as in `.save("graph.svg")`.

    Example:
        >>> w, x = ag.scalar(2.0), ag.scalar(3.0)
        >>> ag.draw((w * x).tanh(), backward=True).save("graph.svg")
        >>> "3,072 units" in ag.draw(nn.MLP([3072, 100, 10])).svg()
        True
    """
    options = parse_options("draw", values, backward, digits, direction, theme)
    validate_choice("draw", "style", style, STYLES)
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"draw: depth must be None or a non-negative int, got depth={depth!r}")
    is_model, is_architecture = is_module(tensor), style in ("units", "volumes")
    if is_architecture and (backward or depth is not None):
        raise ValueError(f"draw: {style=} supports neither backward nor depth, got {backward=} and {depth=}")
    if gradient is not None and not backward:
        raise ValueError("draw: gradient is used only with backward=True, got backward=False")
    if is_model and backward:
        raise ValueError("draw: backward=True needs a tensor, got a model; call it on an input, and pass the result")
    with _disable_gc():
        snapshot = take_snapshot(run_model(tensor) if is_model else tensor, "draw")
        if backward:
            snapshot.replay_backward(gradient)
        graph, picture = CollapsedGraph(snapshot, depth), None
        if is_architecture or (is_model and style is None and depth is None):
            picture = _draw_architecture(graph.snapshot, style, options)
        if is_model:  # its input is arbitrary, so its values are too
            options = replace(options, show_values=False)
        picture = picture or _draw_graph(graph, style, options)
    return Drawing(picture, options.theme, describe_structure(graph, options))
