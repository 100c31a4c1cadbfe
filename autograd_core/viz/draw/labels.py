"""Pictures of single values and ops. The kinds of value differ in outline as well as in color."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from autograd_core.op import Value
from autograd_core.viz.draw import formulas
from autograd_core.viz.draw.array_labels import (
    describe_shape,
    format_scalar,
    is_grid_shape,
    is_matrix_shape,
    make_array_picture,
    make_grids,
)
from autograd_core.viz.draw.graphics.blocks import (
    SMALL_FONT_SIZE,
    FrameStyle,
    Label,
    make_column,
    make_frame,
    make_row,
    make_table,
    make_text,
    wrap_text,
)
from autograd_core.viz.draw.graphics.scene import Picture, Shape, make_centered_rectangle
from autograd_core.viz.draw.options import Options
from autograd_core.viz.explain.rules.losses import Scale
from autograd_core.viz.explain.text_printer import format_static_argument
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.number_format import format_count

VERTEX_STYLES = {
    VertexKind.INPUT: FrameStyle("value", "value-fill", radius=0),
    VertexKind.PARAMETER: FrameStyle("parameter", "parameter-fill", line_width=2),
    VertexKind.CONSTANT: FrameStyle("muted", "panel", radius=0, is_dashed=True),
    VertexKind.COMPUTED: FrameStyle("line", "background"),
}
OP_STYLE = FrameStyle("op", "op", radius=20)
VJP_STYLE = FrameStyle("gradient", "gradient", radius=20)
GRADIENT_STYLE = FrameStyle("gradient-fill", "gradient-fill")
OP_DIAMETER, MAX_ROUND_WIDTH = 44, 34  # in points; an op whose title is narrower is a circle
NAME_FONT_SIZE = 16

OP_SYMBOLS = {
    "add": Label("+", "+"),
    "sub": Label("−", "-"),
    "mul": Label("×", r"\times"),
    "div": Label("÷", r"\div"),
    "matmul": Label("×", r"\times"),
    "neg": Label("× −1", r"\times\, {-1}"),
    "square": Label("(·)²", r"(\cdot)^2"),
    "sum": Label("Σ", r"\Sigma"),
    "linear": Label("wx + b", "wx + b"),
    "sigmoid": Label("σ", r"\sigma"),
}
# The text and the LaTeX of a binary op whose operands are written out.
OP_TEMPLATES = {
    "sub": ("{} − {}", "{} - {}"),
    "div": ("{} / {}", r"{} \,/\, {}"),
    "pow": ("{} ^ {}", "{{{}}}^{{{}}}"),
    "matmul": ("{} {}", r"{} \, {}"),
    **dict.fromkeys(("maximum", "clamp_min"), ("max({}, {})", r"\max({}, {})")),
    **dict.fromkeys(("minimum", "clamp_max"), ("min({}, {})", r"\min({}, {})")),
}
VJP_TITLES = {"max_pool2d": "route to\nthe maximum", "avg_pool2d": "spread\nevenly", "reshape": "reshape"}
WINDOW_OPS = ("conv2d", "max_pool2d", "avg_pool2d")
ORDERED_OPS = ("sub", "div", "pow", "matmul")
PLACEHOLDER = Label("·", r"\,\cdot\,")  # for the operand that arrives on the only edge


def get_op_symbol(vertex: Vertex) -> Label:
    if vertex.op_name == "mul" and all(x.shape for x in vertex.inputs):
        return Label("⊙", r"\odot")
    return OP_SYMBOLS.get(vertex.op_name, Label(formulas.get_op_title(vertex)))


def _fill_op_template(vertex: Vertex, operands: list[Label]) -> Label:
    text, latex = OP_TEMPLATES[vertex.op_name]
    operands = [formulas.join_labels(operand) for operand in operands]
    return Label(text.format(*(x.text for x in operands)), latex.format(*(x.latex for x in operands)))


def is_binary_op(vertex: Vertex) -> bool:
    return len(vertex.inputs) == len(vertex.operands) == 2 and vertex.op_name in ("add", "mul", *OP_TEMPLATES)


def format_partial_op(vertex: Vertex, fixed: Vertex, digits: int | None) -> Label:
    """Return the title of a binary op as a function of the operand other than `fixed`, such as "+ 1" or "1 / ·"."""
    operand, is_right = formulas.get_name_label(fixed, digits), vertex.operands[1] is fixed
    if vertex.op_name in ("add", "mul") or (is_right and vertex.op_name in ("sub", "div", "matmul")):
        symbol = get_op_symbol(vertex)
        if vertex.op_name in ("add", "sub") and not fixed.name and np.isrealobj(fixed.value) and fixed.value < 0:
            symbol = OP_SYMBOLS["sub" if vertex.op_name == "add" else "add"]
            operand = formulas.get_name_label(replace(fixed, value=-fixed.value), digits)
        return formulas.join_labels(Label(f"{symbol.text} ", rf"{{{symbol.latex}}}\,"), _brace_label(operand))
    if vertex.op_name == "matmul":
        return formulas.join_labels(operand, Label(" ×", r"\,{\times}"))
    placeholder = Label("(·)", r"(\cdot)") if vertex.op_name in ORDERED_OPS else PLACEHOLDER
    return _fill_op_template(vertex, [placeholder, operand] if is_right else [operand, placeholder])


def _brace_label(label: Label) -> Label:
    """Group the LaTeX of `label`, so that a leading minus is spaced as a sign."""
    return Label(label.text, label.latex and f"{{{label.latex}}}")


def find_literal_operand(vertex: Vertex) -> Vertex | None:
    """Return the unnamed number that a binary op combines with a tensor. The op's title shows it."""
    return next((x for x in vertex.inputs if not x.name), None) if is_binary_op(vertex) else None


def format_op_title(vertex: Vertex, digits: int | None) -> Label:
    """Return the op's symbol, with its literal operand, or with both operands if their order matters."""
    if literal := find_literal_operand(vertex):
        return format_partial_op(vertex, literal, digits)
    if is_binary_op(vertex) and vertex.op_name in ORDERED_OPS:
        return _fill_op_template(vertex, [formulas.get_name_label(x, digits) for x in vertex.operands])
    return get_op_symbol(vertex)


def describe_static_arguments(vertex: Vertex) -> str:
    if scale := next((x for x in vertex.operands if isinstance(x, Scale)), None):  # of a merged loss
        factor = f" × {format_scalar(scale.coefficient, None)}" * (scale.coefficient != 1)
        reduction = formulas.describe_reduction(scale)
        return factor.strip() if formulas.get_op_title(vertex).startswith(reduction) else reduction + factor
    if vertex.op_name == "recur":
        return f"{format_static_argument(vertex.operands[-1])}, {format_count(vertex.shape[0], 'step')}"
    if vertex.op_name in (*WINDOW_OPS, "index", "index_put", "permute"):
        return next(filter(None, (format_static_argument(x) for x in vertex.operands if isinstance(x, tuple))), "")
    return ""


def make_op_picture(title: Label, detail: Label | str = "", style: FrameStyle = OP_STYLE) -> Picture:
    color = "background" if style.fill == style.stroke else "text"
    detail = Label(wrap_text(detail, 20)) if isinstance(detail, str) else detail
    content = make_column([make_text(title, 15, color), make_text(detail, SMALL_FONT_SIZE, color)], 1)
    if content.width <= MAX_ROUND_WIDTH and not detail.text:
        style, content.width, content.height = style._replace(radius=OP_DIAMETER / 2), 0, 0
    return make_frame(content, style, OP_DIAMETER, OP_DIAMETER)


def make_vjp_picture(vertex: Vertex, edge: formulas.EdgeFormula, upstream: Label) -> Picture:
    """Return the op in the backward row that turns the gradient `upstream` of `vertex` into that of its operand."""
    title = edge.formula and formulas.describe_vjp(edge.formula, upstream)
    if title and vertex.op_name not in VJP_TITLES and len(title.text) <= formulas.MAX_FORMULA_LENGTH:
        return make_op_picture(title, edge.definition, VJP_STYLE)
    text = VJP_TITLES.get(vertex.op_name, f"{formulas.get_op_title(vertex)}\nbackward")
    return make_op_picture(Label(text), style=VJP_STYLE)


def make_name_picture(label: Label, color: str = "text") -> Picture:
    return make_text(label, NAME_FONT_SIZE if label.latex else 15, color, is_bold=True)


def _make_heading(label: Label, shape: tuple[int, ...], has_numbers: bool, color: str = "text") -> Picture:
    """Return a name, with the shape of its value unless the numbers below it show that."""
    is_evident = not shape or (has_numbers and (is_matrix_shape(shape) or is_grid_shape(shape)))
    description = make_text("" if is_evident else describe_shape(shape), 13, color)
    return make_column([make_name_picture(label, color), description], 1)


def _make_numbers(x: Value, vertex: Vertex, color: str, options: Options) -> Picture:
    if options.show_values:
        return make_array_picture(x, color, options.digits)
    is_image = is_grid_shape(vertex.shape) and any(other.op_name in WINDOW_OPS for other in (vertex, *vertex.users))
    return make_grids(None, vertex.shape, color, None) if is_image else Picture()


def make_value_picture(vertex: Vertex, options: Options, show_grad: bool = True) -> Picture:
    """Return a box with the name and value of `vertex`, and its gradient below or beside the value."""
    name, style = formulas.get_name_label(vertex, options.digits), VERTEX_STYLES[vertex.kind]
    if not vertex.name:
        return make_frame(make_text(name.text), style)
    heading = _make_heading(name, vertex.shape if options.show_values else (), vertex.value is not None)
    numbers = _make_numbers(vertex.value, vertex, "text", options).set_tags(role="value")
    if show_grad and options.show_values and vertex.grad is not None:
        caption = make_text("grad", SMALL_FONT_SIZE, "gradient").set_tags(role="grad")
        grad = make_array_picture(vertex.grad, "gradient", options.digits).set_tags(role="grad")
        if grad.height < 25:
            numbers = make_column([numbers, make_row([caption, grad], 6)])
        elif numbers.height > 0.5 * numbers.width:
            value_caption = make_text("value", SMALL_FONT_SIZE, "muted").set_tags(role="value")
            numbers = make_table([[value_caption, caption], [numbers, grad]], 14, 2)
        else:
            numbers = make_column([numbers, caption, grad])
    return make_frame(make_column([heading, numbers]), style, min_height=OP_DIAMETER)


def make_gradient_picture(vertex: Vertex, name: Label, edge: formulas.EdgeFormula, options: Options) -> Picture:
    """Return the box of a gradient in the backward row."""
    definition = Picture()
    if edge.formula and len(edge.formula.text) <= formulas.MAX_FORMULA_LENGTH:
        name = formulas.join_labels(name, Label(" = ", " = "), edge.formula)
        definition = make_text(edge.definition, SMALL_FONT_SIZE, "gradient")
    heading = _make_heading(name, vertex.shape if options.show_values else (), vertex.grad is not None, "gradient")
    numbers = _make_numbers(vertex.grad, vertex, "gradient", options)
    return make_frame(make_column([heading, definition, numbers], 7), GRADIENT_STYLE)


def make_legend(entries: Iterable[tuple[str, FrameStyle]]) -> Picture:
    def make_entry(text: str, style: FrameStyle) -> Picture:
        swatch = Shape(make_centered_rectangle(13, 13).corners, *style[:2], min(style.radius, 3))
        return make_row([Picture(13, 13, [swatch]), make_text(text, 13, "muted")], 6)

    return make_row([make_entry(*entry) for entry in entries], 20)
