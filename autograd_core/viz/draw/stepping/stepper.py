"""`stepper`: an HTML page that steps through the forward and backward passes, one op at a time."""

import html
import json
import os
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

from autograd_core.tensors import Tensor
from autograd_core.viz.draw.collapse import CollapsedGraph
from autograd_core.viz.draw.graphics.figures import render_pdf, render_png
from autograd_core.viz.draw.graphics.scene import Picture, compute_bounds, make_centered_rectangle
from autograd_core.viz.draw.graphics.svg import SvgWriter, format_svg, format_view_box
from autograd_core.viz.draw.layouts.graph import Arrows, GraphLayout, is_scalar_graph
from autograd_core.viz.draw.options import Options, parse_options
from autograd_core.viz.draw.stepping import equation_labels, frames
from autograd_core.viz.draw.stepping.steps import Step, StepBuilder
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.number_format import use_digits
from autograd_core.viz.model.snapshot import Snapshot

MAX_OPS = 2000
MAX_FRAMES = 202  # those of 100 ops
MAX_BOXES = 60  # more than in `draw`, because this diagram can be zoomed
FRAME_PIXELS_PER_POINT = 2  # gives 1920×1080


def _format_equations(step: Step, writer: SvgWriter) -> str:
    def format_side(side: Picture) -> str:
        bounds = make_centered_rectangle(side.width + 2, side.height + 2)
        size = f'viewBox="{format_view_box(bounds)}" style="width: {bounds.width / equation_labels.FONT_SIZE:.2f}em"'
        return f'<svg class="side" {size}>{writer.format_elements(side)}</svg>'

    return "".join(
        f'<div class="equation">{"".join(map(format_side, sides))}<p>{html.escape(remark)}</p></div>'
        for sides, remark in step.equations
    )


def _compute_owner_bounds(picture: Picture) -> dict[str, list[float]]:
    corners: dict[str, list[tuple[float, float]]] = {}
    for element in picture.elements:
        corners.setdefault(element.owner, []).extend(element.bounds.corners)
    return {owner: [round(x) for x in compute_bounds(points)] for owner, points in corners.items()}


class Stepper:
    """A self-contained HTML page, as returned by `stepper`. It needs no network access and no running kernel."""

    def __init__(self, snapshot: Snapshot, options: Options) -> None:
        graph = CollapsedGraph(snapshot, max_boxes=MAX_BOXES)

        def make_diagram(aspect_ratio: float | None) -> Picture:
            layout_options = replace(options, flow=options.flow._replace(aspect_ratio=aspect_ratio))
            diagram = GraphLayout(graph, layout_options, Arrows.COINCIDENT, is_scalar_graph(graph)).make_picture()
            diagram.regions.clear()
            return diagram

        # The page pans along an unwrapped diagram, while a slide has to hold all of it.
        self._page_diagram = make_diagram(None)
        self._slide_diagram = make_diagram(frames.DIAGRAM_AREA.width / frames.DIAGRAM_AREA.height)
        builder = StepBuilder(graph, options, snapshot.make_remarks())
        self._steps, self._theme = list(builder.generate_steps()), options.theme
        self._timeline = builder.make_timeline(self._page_diagram)

    def html(self) -> str:
        """Return the page as a complete HTML document, with its diagram, styles and script inline."""
        writer, diagram = SvgWriter(self._theme), self._page_diagram
        data = {
            "steps": [vars(step) | {"equations": _format_equations(step, writer)} for step in self._steps],
            "timeline": self._timeline,
            "bounds": _compute_owner_bounds(diagram),
            "diagramBounds": diagram.bounds,
        }
        return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
            diagram=writer.format_elements(diagram, include_tags=True),
            definitions=writer.format_definitions(),
            data=json.dumps(data).replace("</", "<\\/").replace("<!", "\\u003c!"),  # which could end the script
            colors="".join(f"--{role}: {color}; " for role, color in self._theme.items()),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, or a 16:9 slide for each step.

        Args:
            path: The output file. With .html or .htm it is the page, and with .pdf it has a page per step. With .png
                (1920×1080) or .svg there is a file per step: "step.png" gives step-00.png, step-01.png and so on.

        Raises:
            ValueError: `path` has another extension, or asks for the slides of more than 100 ops.
        """
        path = Path(path)
        if (suffix := path.suffix.lower()) in (".html", ".htm"):
            path.write_text(self.html(), encoding="utf-8")
            return
        if suffix not in (".pdf", ".png", ".svg"):
            raise ValueError(f"Stepper.save: path must end in .html, .htm, .pdf, .png or .svg, got path={str(path)!r}")
        if len(self._steps) > MAX_FRAMES:
            raise ValueError(
                f"Stepper.save: at most {MAX_FRAMES} steps can be saved as slides, got {len(self._steps):,}; use .html"
            )
        slides = (
            frames.make_frame_picture(self._slide_diagram, self._timeline, step, index)
            for index, step in enumerate(self._steps)
        )
        if suffix == ".pdf":
            path.write_bytes(render_pdf(slides, frames.PAGE, self._theme))
            return
        digit_count = max(2, len(str(len(self._steps) - 1)))
        for index, slide in enumerate(slides):
            path.with_stem(f"{path.stem}-{index:0{digit_count}}").write_bytes(
                render_png(slide, frames.PAGE, self._theme, FRAME_PIXELS_PER_POINT)
                if suffix == ".png"
                else format_svg(slide, frames.PAGE, self._theme).encode()
            )

    def _repr_html_(self) -> str:
        # An iframe isolates the page's ids, styles and key handlers from the notebook's.
        style = "width: 100%; height: 560px; border: 1px solid #c9ced6; border-radius: 8px; box-sizing: border-box"
        attributes = f'title="stepper" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html())}"'
        # In an untrusted notebook, Jupyter removes the iframe and keeps its fallback text.
        return f"<div><iframe {attributes}>Run this cell to step through the graph.</iframe></div>"

    def __repr__(self) -> str:
        return "<Stepper: see it in Jupyter, or with .save('steps.html')>"


def stepper(
    tensor: Tensor,
    *,
    values: bool = True,
    gradient: Any = None,
    digits: int | None = None,
    direction: str = "right",
    theme: str = "light",
) -> Stepper:
    """Build an interactive page that steps through the forward and backward passes of a tensor, one op at a time.

    Each step highlights an op in the diagram and shows its equations. The backward pass is replayed on a copy of the
    graph, so no `.grad` changes.

    Args:
        tensor: The output of the graph, which must require grad and have at most 2,000 ops.
        values: If False, show symbols and no numbers.
        gradient: The gradient of a downstream loss with respect to `tensor`.
        digits: The number of significant digits.
        direction: Where the forward pass runs: "right", "left", "down" or "up".
        theme: "light" or "dark".

    Returns:
        A `Stepper`, which Jupyter displays. Elsewhere, call its `save` method and open the file in a browser.

    Example:
        >>> w, x = ag.scalar(2.0), ag.scalar(3.0)
        >>> page = ag.stepper((w * x).tanh())
        >>> page.save("steps.html")
        >>> page.html().splitlines()[0]
        '<!DOCTYPE html>'
    """
    options = parse_options("stepper", values, True, digits, direction, theme)
    snapshot = take_snapshot(tensor, "stepper")
    if (op_count := len(snapshot.computed_vertices)) > MAX_OPS:
        raise ValueError(
            f"stepper: the graph of tensor must have at most {MAX_OPS:,} ops, got {op_count:,}; "
            "use draw, which collapses repeated ops"
        )
    snapshot.replay_backward(gradient)
    with use_digits(digits or 4):
        return Stepper(snapshot, options)
