"""`explain`: the backward pass as equations."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from autograd_core.tensors import Tensor
from autograd_core.viz.explain import documents
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.documents import Paragraph
from autograd_core.viz.explain.equations import NOTATIONS, Equation, derive_step, format_identity, make_sum_equations
from autograd_core.viz.explain.glossary import Glossary
from autograd_core.viz.explain.latex_printer import LatexPrinter
from autograd_core.viz.explain.merge import merge_steps
from autograd_core.viz.explain.numpy_printer import NumpyPrinter
from autograd_core.viz.explain.text_printer import TextPrinter
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.number_format import DEFAULT_DIGITS, MAX_INLINE_ELEMENTS, format_count, use_digits
from autograd_core.viz.model.snapshot import Snapshot
from autograd_core.viz.model.typesetting import format_latex_name

DEFAULT_STEP_LIMIT = 60
FORMATTERS = {".tex": documents.format_latex_document, ".md": documents.format_markdown}


class Explanation:
    """The equations of a backward pass, as returned by `explain`. It prints as text, and Jupyter typesets it."""

    def __init__(self, snapshot: Snapshot, show_values: bool, notation: str, digits: int) -> None:
        self._snapshot, self._show_values, self._notation, self._digits = snapshot, show_values, notation, digits

    @cached_property
    def _merged(self) -> Snapshot:
        return merge_steps(self._snapshot)

    def _derive_steps(self, limit: int | None) -> tuple[list[Derivation], range]:
        """Return the derivations in backward order, and the positions of those that `limit` omits."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"limit must be a non-negative integer or None, got {limit=}")
        vertices, names = self._merged.computed_vertices[::-1], {vertex.name for vertex in self._merged.vertices}
        omitted = range(limit - limit // 3, len(vertices) - limit // 3) if limit is not None else range(0)
        shown = [vertex for index, vertex in enumerate(vertices) if index not in omitted]
        return [derive_step(vertex, self._notation, names) for vertex in shown], omitted

    def _format_step(self, derivation: Derivation, printer: TextPrinter) -> Paragraph:
        equations = [format_identity(identity, derivation, printer) for identity in derivation.identities]
        equations += make_sum_equations(derivation.vertex, printer)
        if not self._show_values:
            for equation in equations:
                equation.numbers = []
        split = 1 + len(derivation.definitions)
        return [*equations[:split], *([" ".join(derivation.remarks)] if derivation.remarks else []), *equations[split:]]

    def _make_introduction(self, glossary: Glossary, printer: TextPrinter) -> list[Paragraph]:
        snapshot, root = self._snapshot, self._merged.root
        sentences: Paragraph = [*snapshot.make_remarks(self._show_values)]
        if any(leaf.shape or (leaf.name and not leaf.is_named) for leaf in self._merged.leaves):
            sentences += glossary.describe_leaves(self._merged.leaves)
        if any(vertex.op_name == "linear" and len(vertex.shape) > 1 for vertex in self._merged.vertices):
            sentences.append("A dense layer's input and output hold a sample in each row.")
        seed = Equation([printer.format_gradient(root)], [printer.format_array(snapshot.seed, is_result=True)])
        return [sentences, [seed] if self._show_values or glossary.has_loss_grad else []]

    def _make_paragraphs(self, printer_class: type[TextPrinter], limit: int | None) -> list[Paragraph]:
        printer = printer_class(self._snapshot.loss_name)
        with use_digits(self._digits):
            derivations, omitted = self._derive_steps(limit)
            glossary = Glossary(identity for derivation in derivations for identity in derivation.identities)
            steps = [self._format_step(derivation, printer) for derivation in derivations]
            if omitted:
                steps.insert(
                    omitted[0], [f"... {format_count(len(omitted), 'step')} left out; limit=None shows them all ..."]
                )
            functions = [
                Equation([*map(printer.format_formula, (x.left, *x.formulas))], []) for x in glossary.functions
            ]
            notation: Paragraph = ["Notation:", *functions, *glossary.descriptions]
            if self._show_values and any(x.vertex.size > MAX_INLINE_ELEMENTS for x in derivations):
                notation.append("A large array is shown as its shape and root mean square (rms), in angle brackets.")
            paragraphs = [*self._make_introduction(glossary, printer), *steps, notation if notation[1:] else []]
        return [paragraph for paragraph in paragraphs if paragraph]

    def _typeset(self, formatter: Callable[..., str], limit: int | None) -> str:
        names = [self._snapshot.loss_name, *(vertex.name for vertex in self._snapshot.vertices if vertex.is_named)]
        return formatter(self._make_paragraphs(LatexPrinter, limit), {name: format_latex_name(name) for name in names})

    def text(self, limit: int | None = DEFAULT_STEP_LIMIT) -> str:
        """Return the equations as plain text, with one paragraph per step.

        Args:
            limit: The maximum number of steps to show. The middle of a longer pass is omitted. None shows all steps.
        """
        return documents.format_text(self._make_paragraphs(TextPrinter, limit))

    def latex(self, limit: int | None = DEFAULT_STEP_LIMIT) -> str:
        """Return the equations as a LaTeX `aligned` environment, without the enclosing `$$`.

        Args:
            limit: The maximum number of steps to show. The middle of a longer pass is omitted. None shows all steps.
        """
        return self._typeset(documents.format_aligned, limit)

    def save(self, path: str | os.PathLike[str], limit: int | None = None) -> None:
        """Write the equations as a LaTeX document for pdflatex, or as Markdown with `$$` blocks.

        Args:
            path: The output file, which must end in .tex or .md.
            limit: The maximum number of steps to write, as in `text`. By default all are written.

        Raises:
            ValueError: `path` has another extension.
        """
        if (formatter := FORMATTERS.get(Path(path).suffix.lower())) is None:
            raise ValueError(f"Explanation.save: path must end in .tex or .md, got path={os.fspath(path)!r}")
        Path(path).write_text(self._typeset(formatter, limit), encoding="utf-8")

    def numpy_source(self) -> str:
        """Return the source of a straight-line NumPy program that computes the forward and backward passes.

        The program contains the input values, and ends by defining `gradients`, a dict from the name of each leaf
        that requires grad to its gradient.

        Raises:
            ValueError: The graph has more than 20,000 ops or 1,000,000 input elements, contains an
                `autograd.Function` or a `checkpoint`, or uses a value that was modified in place outside the graph.
            RuntimeError: An array that the program needs was freed by `backward()`, or was never saved.
        """
        return NumpyPrinter(self._snapshot).emit_program()

    def __repr__(self) -> str:
        return self.text()

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"


def explain(
    tensor: Tensor, gradient: Any = None, *, values: bool = True, notation: str = "matrix", digits: int = DEFAULT_DIGITS
) -> Explanation:
    """Write out the backward pass from a tensor as equations, with or without their values.

    A layer or a loss is written as in a textbook. Any other op's formulas are traced from the VJPs that the engine
    runs. The pass is replayed on a copy of the graph, so no `.grad` changes and no hook runs.

    Args:
        tensor: The output to differentiate, which must require grad.
        gradient: The gradient of a downstream loss with respect to `tensor`, as in `backward`. Without it, a
            non-scalar is summed, unless it holds a gradient from an earlier `backward()`, which then seeds the pass.
        values: If false, show only symbols. The gradient of a non-scalar `tensor` is then a symbol too.
        notation: "matrix" for whole arrays, or "index" for one element at a time, with explicit sums.
        digits: The number of significant digits of each number.

    Returns:
        An `Explanation`, which prints as text and has the methods `text`, `latex`, `save` and `numpy_source`.

    Example:
        >>> w, x = ag.scalar(2.0), ag.scalar(3.0)
        >>> y = w * x
        >>> ag.explain(y)
        dy/dy = 1
        <BLANKLINE>
        y = w · x = 2 · 3 = 6
            dy/dw = dy/dy · x = 1 · 3 = 3
            dy/dx = dy/dy · w = 1 · 2 = 2
    """
    if notation not in NOTATIONS:
        raise ValueError(f"explain: notation must be 'matrix' or 'index', got {notation=}")
    with use_digits(digits):  # validates `digits`
        snapshot = take_snapshot(tensor, "explain")
    snapshot.replay_backward(gradient)
    return Explanation(snapshot, bool(values), notation, digits)
