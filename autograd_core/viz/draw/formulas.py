"""The names and formulas in a diagram, as plain text and as LaTeX. `explain` derives the formulas."""

import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

from autograd_core.viz.draw.array_labels import format_scalar
from autograd_core.viz.draw.graphics.blocks import Label
from autograd_core.viz.draw.graphics.fonts import has_matplotlib, typeset_formula
from autograd_core.viz.explain.equations import make_backward_equations
from autograd_core.viz.explain.latex_printer import LatexPrinter
from autograd_core.viz.explain.rules.losses import Scale
from autograd_core.viz.explain.text_printer import TextPrinter
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.typesetting import escape_latex

MAX_NAME_LENGTH = 60
MAX_FORMULA_LENGTH = 44  # of the plain text; a longer formula does not fit a box
OP_TITLES = {
    **dict.fromkeys(("merged_cross_entropy", "cross_entropy", "cross_entropy_rows"), "cross-entropy"),
    **dict.fromkeys(("merged_svm_loss", "hinge_sum"), "SVM loss"),
    **dict.fromkeys(("batch_norm", "fixed_norm"), "batch norm"),
    **dict.fromkeys(("maximum", "clamp_min", "amax"), "max"),
    **dict.fromkeys(("minimum", "clamp_max", "amin"), "min"),
    "merged_attention": "attention",
    "index_put": "replace",
    "merged_layout": "rearrange",
    "layer_norm": "layer norm",
    "conv2d": "convolution",
    "conv2d_input_gradient": "transposed convolution",
    "conv2d_weight_gradient": "filter gradient",
    **dict.fromkeys(("windows", "slide"), "unfold"),
    "overlap_add": "fold",
    "sparse_matmul": "sparse product",
    "scatter_add": "add at indices",
    "absolute_power": "absolute power",
    "max_pool2d": "max pool",
    "avg_pool2d": "average pool",
    "complex_abs": "abs",
    "relu": "ReLU",
    "leaky_relu": "leaky ReLU",
    "gelu": "GELU",
}
LOSS_TITLES = {"square": "squared error", "abs": "absolute error", "normal_log_prob": "Gaussian log-density"}
PENALTY_TITLES = {"square": "squares", "abs": "absolute values"}  # of a loss that has no target
# The operators that can follow a gradient, as printed in plain text and in LaTeX, and as a box shows them.
OPERATORS = [
    (Label(" · ", r" \cdot "), Label("× ", r"\times\, ")),
    (Label(" ⊙ ", r" \odot "), Label("⊙ ", r"\odot\, ")),
    (Label(" ", r" \, "), Label("× ", r"\times\, ")),
]


def make_formula(text: str, latex: str) -> Label:
    """Return a label whose fractions have full-size text, except in a script."""
    return Label(text, re.sub(r"(?<![_^]{)\\frac(?![a-z])", r"\\dfrac", latex))


def print_formula(format_with: Callable[[type[TextPrinter]], str]) -> Label:
    """Return the label that `format_with` gives for the plain text printer and for the LaTeX printer."""
    return make_formula(format_with(TextPrinter), format_with(LatexPrinter))


def join_labels(*parts: Label) -> Label:
    latex = "".join(part.latex or escape_latex(part.text) for part in parts)
    return make_formula("".join(part.text for part in parts), latex)


def describe_reduction(scale: Scale) -> str:
    return "mean" if scale.count > 1 else "sum"


def get_op_title(vertex: Vertex) -> str:
    """Return the name of the op of `vertex`, or of the ops that `merge_steps` combined in it."""
    if vertex.op_name == "sum_squares":
        return "variance" if vertex.operands[-1] else "sum of squares"
    if vertex.op_name != "merged_loss":
        return OP_TITLES.get(vertex.title, vertex.title)
    _, target, *_, kind, scale = vertex.operands
    if target is None and kind in PENALTY_TITLES:
        return f"{describe_reduction(scale)} of {PENALTY_TITLES[kind]}"
    return LOSS_TITLES.get(kind, kind.replace("_", " "))


def truncate_name(name: str) -> str:
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH // 2]}…{name[-MAX_NAME_LENGTH // 2 :]}"


def get_name_label(vertex: Vertex, digits: int | None = None) -> Label:
    """Return the name of `vertex`, which is typeset unless it is a word, or its value if it is a literal."""
    if not vertex.name:
        text = format_scalar(vertex.value, digits)
        latex = re.sub(r"e(-?\d+)", r"{\\times}10^{\1}", text.replace("−", "-")).removeprefix(r"1{\times}")
        return Label(text, latex if re.fullmatch(r"[−\d.e]+", text) else "")
    if vertex.latex == escape_latex(vertex.name):
        return Label(truncate_name(str(vertex.name)))
    label = make_formula(str(vertex.name), vertex.latex)
    if has_matplotlib() and typeset_formula(label.latex) is None:
        message = f"matplotlib's mathtext cannot typeset latex={vertex.latex!r}, so the picture shows {label.text!r}"
        warnings.warn(message, stacklevel=1)
    return label


def get_transposed_name_label(vertex: Vertex) -> Label:
    return print_formula(lambda printer: printer().add_superscript(printer().format_name(vertex.name), "T"))


def get_gradient_label(vertex: Vertex, loss_name: str) -> Label:
    return print_formula(lambda printer: printer(loss_name).format_gradient(vertex))


class EdgeFormula(NamedTuple):
    """The gradient of an operand. `formula` is None if it needs indices or several definitions."""

    formula: Label | None
    definition: Label = Label("")  # of the one symbol in `formula` that is not in the diagram


def derive_edge_formulas(vertex: Vertex, loss_name: str) -> dict[Vertex, EdgeFormula]:
    operands = [operand for _, operand in vertex.get_edges()]
    equations = list(
        zip(*(make_backward_equations(vertex, printer, loss_name) for printer in (TextPrinter, LatexPrinter)))
    )

    def find_definitions(formula: str) -> list[Label]:
        return [
            make_formula(*(" = ".join(equation.formulas[:2]) for equation in pair))
            for pair in equations[len(operands) :]
            if re.search(rf"(?<![\w]){re.escape(pair[0].formulas[0])}(?![\w\u0302])", formula.replace("ᵀ", ""))
        ]

    edge_formulas = {}
    for operand, (text, latex) in zip(operands, equations):
        definitions = find_definitions(text.formulas[1])
        is_nested = any(find_definitions(definition.text.partition(" = ")[2]) for definition in definitions)
        if text.subject or len(definitions) > 1 or is_nested:
            edge_formulas[operand] = EdgeFormula(None)
        else:
            edge_formulas[operand] = EdgeFormula(make_formula(text.formulas[1], latex.formulas[1]), *definitions)
    return edge_formulas


def unfold_transpose(edge: EdgeFormula, matrix: Vertex, transposed: Vertex, is_own_gradient: bool) -> EdgeFormula:
    """Rewrite a formula about `transposed`, which is named Wᵀ, as one about `matrix`, which is W."""
    if edge.formula is None:
        return edge
    text, latex = edge.formula
    if is_own_gradient:
        return edge._replace(formula=Label(f"({text})ᵀ", rf"\left({latex}\right)^{{\top}}"))
    double = get_transposed_name_label(transposed)
    return edge._replace(
        formula=Label(text.replace(double.text, matrix.name), latex.replace(double.latex, matrix.latex))
    )


def describe_vjp(formula: Label, upstream: Label) -> Label:
    """Return what `formula` does to the gradient `upstream`: "⊙ σ′(s)" for dl/dx ⊙ σ′(s)."""
    if formula.text in (upstream.text, f"{upstream.text} · 1"):
        return Label("copy")
    if formula.text == f"{upstream.text} · 𝟏":
        return Label("copy to each")
    for infix, prefix in OPERATORS:
        head = Label(upstream.text + infix.text, upstream.latex + infix.latex)
        if formula.text.startswith(head.text) and formula.latex.startswith(head.latex):
            formula = join_labels(prefix, Label(formula.text[len(head.text) :], formula.latex[len(head.latex) :]))
            break
    else:
        infix, prefix = OPERATORS[-1]
        factor = Label(*(whole.removesuffix(a + b) for whole, a, b in zip(formula, infix, upstream)))
        if factor.text.endswith("ᵀ") and " " not in factor.text and factor.latex != formula.latex:
            formula = join_labels(prefix, factor)
    return formula
