"""Formatting of symbols as mathematical notation in plain text."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from autograd_core.backends.window import Window
from autograd_core.backprop.saved_values import FreedArray
from autograd_core.dtypes import is_inexact
from autograd_core.op import Value
from autograd_core.ops.recurrent import CELLS
from autograd_core.ops.shapes import Shape
from autograd_core.viz.explain.symbols import CodeTemplate, Head, Symbol, walk_symbols
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import (
    MAX_INLINE_ELEMENTS,
    escape_unprintable,
    format_elements,
    format_number,
    format_shape,
    format_subscript,
    format_value,
)

RELATION, SUM, BIG_OPERATOR, PRODUCT, FRACTION, ATOM = range(6)  # precedence levels. A Σ is a big operator.
Fragment = tuple[str, int]  # the text of an expression, and the precedence of its outermost operator
NEGATED_COMPARISONS = {"le": "gt", "lt": "ge", "ge": "lt", "gt": "le", "eq": "ne", "ne": "eq"}
FUNCTION_NAMES = {"sigmoid": "σ", "root": "sqrt", "clamp_min": "max", "clamp_max": "min"}
FUNCTION_NAMES |= {"maximum": "max", "minimum": "min", "amax": "max", "amin": "min"}
MAX_CONCAT_OPERANDS = 6  # shown for `cat` and `stack`


def format_index(index: tuple[Any, ...], format_operand: Callable[[Any], str]) -> str:
    """Return `index` in subscript syntax, without brackets. `format_operand` formats all but slices and `...`."""

    def format_entry(entry: Any) -> str:
        if type(entry) is not slice:
            return "..." if entry is ... else format_operand(entry)
        bounds = (entry.start, entry.stop) if entry.step is None else (entry.start, entry.stop, entry.step)
        return ":".join("" if bound is None else str(bound) for bound in bounds)

    return ", ".join(map(format_entry, index)) or "()"


def _summarize_index(index: tuple[Any, ...]) -> str:
    if len(index) > 1 and index[-1] is ...:
        index = index[:-1]
    return format_index(index, lambda entry: format_static_argument(entry) or "None")


def _is_index_entry(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return not is_inexact(x.dtype)
    return x is None or x is ... or isinstance(x, int | np.integer | slice | tuple)


def _format_window(window: Any) -> str:
    """Return the size of `window`, followed by each field that differs from its default."""
    fields, defaults = [format_shape(window.size)], Window(window.size)
    for name, sizes, default in zip(window._fields, window, defaults):
        if sizes != default:
            is_square = len(np.unique(sizes)) == 1
            fields.append(f"{name} {np.max(sizes) if is_square else format_shape(sizes)}")
    return ", ".join(fields)


def format_static_argument(argument: Any) -> str:
    """Format an operand that is not a vertex, such as a shape or a window. Return "" for one that is not shown."""
    match argument:
        case Window():
            return _format_window(argument)
        case FreedArray():
            return format_value(None, argument)
        case np.ndarray() if argument.size <= MAX_INLINE_ELEMENTS and argument.dtype == bool:
            return str(argument.tolist())  # as 0 and 1, a mask would read as integer indices
        case np.ndarray() if argument.size <= MAX_INLINE_ELEMENTS:
            return format_elements(argument)
        case np.ndarray():
            return format_value(None, argument.shape)
        case int() | float() | complex() | np.generic():
            return format_number(argument)
        case str() | np.dtype():
            return escape_unprintable(argument)
        case tuple() if all(isinstance(entry, int | float) for entry in argument):
            return str(argument)
        case tuple() if all(map(_is_index_entry, argument)):
            return f"[{_summarize_index(argument)}]"
    return next((name for name, cell in CELLS.items() if cell is argument), "")


def _format_axes(x: Symbol, axes: tuple[int, ...]) -> str:
    """Return text such as "dims 0,2", or "" if `axes` covers every dimension of `x`."""
    is_complete = all(axis in axes or size == 1 for axis, size in enumerate(x.shape))
    return "" if is_complete else f"dim{'s' if len(axes) > 1 else ''} {','.join(map(str, axes))}"


def _format_pair(pair: Any) -> str:
    return str(pair[0]) if pair[0] == pair[1] else format_shape(pair)


def _format_widths(widths: Any) -> str:
    return str(widths[0][0]) if len(np.unique(widths)) == 1 else ", ".join(map(str, widths))


def _is_hadamard_product(left: Any, right: Any) -> bool:
    return getattr(left, "size", 1) != 1 != getattr(right, "size", 1)


class TextPrinter:
    """Formats formulas as plain text. With `substitute_values`, each name is replaced by its value."""

    scalar_product_operator, hadamard_operator, element_product_operator = " · ", " ⊙ ", " · "
    operators: ClassVar = {"add": " + ", "sub": " - ", "matmul": " ", "bitwise_and": " and ", "bitwise_or": " or "}
    operators |= {"eq": " = ", "ne": " ≠ ", "lt": " < ", "le": " ≤ ", "gt": " > ", "ge": " ≥ "}

    def __init__(self, loss_name: str = "l", substitute_values: bool = False) -> None:
        self.loss_name, self.substitute_values = loss_name, substitute_values

    # The primitives, which LatexPrinter overrides.

    def format_text(self, text: str) -> str:
        return text

    def format_name(self, name: str) -> str:
        return name

    def format_derivative(self, output: str, input: str) -> str:
        return f"d{output}/d{input}"

    def add_indices(self, name: str, indices: Sequence[str]) -> str:
        return (
            f"{name}[{', '.join(indices)}]"
            if any(len(index) > 1 for index in indices)
            else f"{name}[{','.join(indices)}]"
        )

    def format_array(self, x: Value, shape: Shape = (), is_result: bool = False) -> str:
        if x is None or (np.size(x) > MAX_INLINE_ELEMENTS and not is_result):
            return format_value(None, shape)
        return format_value(x)

    def add_brackets(self, text: str, brackets: str = "()") -> str:
        return brackets[0] + text + brackets[1]

    def format_call(self, function: str, arguments: Sequence[str], is_derivative: bool = False) -> str:
        if len(arguments) == 1 and re.fullmatch(r"\([^()]*\dj\)", arguments[0]):  # a complex number has parentheses
            arguments = [arguments[0][1:-1]]
        return f"{function}{'′' if is_derivative else ''}({', '.join(arguments)})"

    def format_fraction(self, numerator: Any, denominator: Any) -> Fragment:
        if type(numerator) is int and not self.substitute_values:
            return f"{self.format_formula(numerator)}/{self.format_operand(denominator, ATOM)}", PRODUCT
        return f"{self.format_operand(numerator, PRODUCT)} / {self.format_operand(denominator, ATOM)}", PRODUCT

    def add_superscript(self, base: str, exponent: Any) -> str:
        """Append `exponent` to `base`. A string exponent denotes the transpose."""
        superscript = "T" if isinstance(exponent, str) else self.format_operand(exponent, ATOM)
        return base + {"T": "ᵀ", "2": "²", "3": "³"}.get(superscript, f"^{superscript}")

    def format_operator(self, operator: str, label: str) -> str:
        """Format Σ, ⋆ or the name of a function, with `label` as its subscript."""
        return f"{operator}[{label}]" if label else operator

    def format_root(self, x: Any) -> str:
        return "√" + self.format_operand(x, ATOM)

    def format_term(self, gradient: str, term_number: int) -> str:
        """Return the name of one term of a gradient that is a sum over several uses."""
        return f"({gradient}){format_subscript(term_number)}"

    def format_literal(self, x: Value, shape: Shape = ()) -> Fragment:
        text = self.format_array(x, shape)
        return text, SUM if text.startswith("-") else ATOM

    # Complete formulas.

    def format_formula(self, x: Any) -> str:
        return self._format_fragment(x)[0]

    def format_operand(self, x: Any, min_precedence: int) -> str:
        """Format `x`, in parentheses if its precedence is below `min_precedence`."""
        text, precedence = self._format_fragment(x)
        return text if precedence >= min_precedence else self.add_brackets(text)

    def format_gradient(self, vertex: Vertex, indices: Sequence[str] = ()) -> str:
        loss = self.format_name(self.loss_name)
        return self.format_derivative(loss, loss if vertex.is_loss else self._format_element(vertex, indices))

    def _format_element(self, vertex: Vertex, indices: Sequence[str]) -> str:
        name = self.format_name(vertex.name)
        return self.add_indices(name, indices) if indices else name

    def _format_atom(self, x: Symbol, indices: Sequence[str] = ()) -> Fragment:
        vertex = x.arguments[0]
        if self.substitute_values or not vertex.name:
            return self.format_literal(vertex.value if x.head is Head.VALUE else vertex.grad, vertex.shape)
        if x.head is Head.VALUE:
            return self._format_element(vertex, indices), ATOM
        gradient = self.format_gradient(vertex, indices)
        return (gradient, FRACTION) if x.head is Head.GRAD else (self.format_term(gradient, x.arguments[1]), ATOM)

    def _format_fragment(self, x: Any) -> Fragment:
        match x:
            case Symbol() if x.is_atom:
                return self._format_atom(x)
            case Symbol(Head.CODE, (CodeTemplate("sqrt" | "absolute" as name, _), operand)):
                return self._format_op(name, (operand,))
            case Symbol(Head.CODE, (CodeTemplate(name, _), *operands)) | Symbol(Head.FUNCTION, (name, *operands)):
                return self._format_function(name, operands)
            case Symbol(str(name), operands):
                return self._format_op(name, operands)
            case Symbol(head, arguments):
                return self._format_notation(head, arguments)
            case int() | float() | complex() | np.generic() | np.ndarray():
                return self.format_literal(x, np.shape(x))
        return self.format_text(format_static_argument(x)), ATOM

    def _format_notation(self, head: Any, arguments: tuple[Any, ...]) -> Fragment:
        """Format a symbol that is not an op. The comments in `Head` give its arguments."""
        match head, arguments:
            case Head.DERIVATIVE, (name, *operands):
                return self._format_function(name, operands, is_derivative=True)
            case Head.PI | Head.ONES, _:
                return self.format_name("π" if head is Head.PI else "𝟏"), ATOM
            case Head.ALIGN, (x,):
                return self._format_fragment(x)
            case Head.TRANSPOSE, (matrix,):
                return self._format_power(matrix, "T")
            case Head.OUTER, (column, row):
                return self._format_infix("matmul", column, Symbol(Head.TRANSPOSE, (row,)))
            case Head.PICK, (x, labels):
                return self.add_indices(self.format_operand(x, ATOM), [self.format_formula(labels)]), ATOM
            case Head.GROUP_MEAN, (x, _):
                return self._format_function("mean", [x], label="group")
            case Head.INDEX, (letter, _):
                return letter, ATOM
            case Head.QUOTIENT, (index, divisor):
                return f"{self.format_operand(index, ATOM)}/{divisor}", PRODUCT
            case Head.ELEMENT, (atom, *indices):
                return self._format_atom(atom, [*map(self.format_formula, indices)])
            case Head.SUM_OVER | Head.MAX_OVER, (variables, term):
                label = ",".join(map(self.format_formula, variables))
                return self._format_big_operator("Σ" if head is Head.SUM_OVER else "max", label, term)
            case Head.CORRELATE, (image, kernel, stride):
                operator = self.format_operator("⋆", "" if stride == (1, 1) else _format_pair(stride))
                return (
                    f"{self.format_operand(image, FRACTION)} {operator} {self.format_operand(kernel, FRACTION)}",
                    PRODUCT,
                )
            case Head.PAD, (image, widths):
                return self._format_function("pad", [image, _format_widths(widths)])
            case Head.DILATE, (image, factors):
                return self._format_function("dilate", [image, _format_pair(factors)])
            case Head.POOL, (name, images, size):
                return self._format_function(name, [images, format_shape(size)])
            case Head.UPSAMPLE, (images, size):
                return self._format_function("upsample", [images, format_shape(size)])
        return self._format_function(head.name.lower(), arguments)

    def _format_big_operator(self, operator: str, label: str, term: Any) -> Fragment:
        return f"{self.format_operator(operator, label)} {self.format_operand(term, BIG_OPERATOR)}", BIG_OPERATOR

    def _format_op(self, name: str, operands: tuple[Any, ...]) -> Fragment:
        """Format an op in its own notation, or as a function call if it has none."""
        match name, operands:
            case _, (x, y) if name in self.operators or name == "mul":
                return self._format_infix(name, x, y)
            case "div", (x, y):
                return self.format_fraction(x, y)
            case "neg", (x,):
                return "-" + self.format_operand(x, BIG_OPERATOR), SUM
            case "sqrt" | "root", (x,):
                return self.format_root(x), ATOM
            case "abs" | "absolute" | "complex_abs", (x,):
                return self.add_brackets(self.format_formula(x), "||"), ATOM
            case "real" | "imag", (x, *_):
                return self._format_function(name[:2].title(), [x])
            case "reciprocal", (x,):
                return self.format_fraction(1, x)
            case "pow", (x, exponent):
                return self._format_power(x, exponent)
            case "absolute_power", (x, exponent):
                return self._format_power(Symbol("abs", (x,)), exponent)
            case "square", (x,):
                return self._format_power(x, 2)
            case "where", (Symbol() as condition, int() | float() as if_true, int() | float() as if_false):
                if (if_true, if_false) == (1, 0):  # an Iverson bracket
                    return self.add_brackets(self.format_formula(condition), "[]"), ATOM
                if (if_true, if_false) == (0, 1) and condition.head in NEGATED_COMPARISONS:
                    negation = Symbol(NEGATED_COMPARISONS[str(condition.head)], condition.arguments)
                    return self.add_brackets(self.format_formula(negation), "[]"), ATOM
            case "sum", (x, axes, _):
                return self._format_big_operator("Σ", _format_axes(x, axes), x)
            case "softmax", (x, axes) if axes == (x.ndim - 1,):
                return self._format_function(name, [x])
            case "mean" | "softmax" | "log_softmax" | "logsumexp" | "amax" | "amin" | "prod", (x, axes, *_):
                return self._format_function(name, [x], label=_format_axes(x, axes))
            case "reshape" | "broadcast", (x, shape):
                return self._format_function(name, [x, f"to {format_shape(shape)}"])
            case "index", (x, index):
                subscript = self.add_brackets(self.format_text(_summarize_index(index)), "[]")
                return self.format_operand(x, ATOM) + subscript, ATOM
            case "index_put", (x, values, index):
                subscript = f"[{_summarize_index(index)}]"
                return self._format_function("replace", [x, subscript, values])
            case ("cat", (axis, _, *tensors)) | ("stack", (axis, *tensors)):
                is_short = len(tensors) <= MAX_CONCAT_OPERANDS
                shown = tensors if is_short else [tensors[0], "...", tensors[-1]]
                return self._format_function(name, shown, label=f"dim {axis}")
        return self._format_function(name, operands)

    def _format_function(
        self, name: str, operands: Sequence[Any], is_derivative: bool = False, label: str = ""
    ) -> Fragment:
        arguments = [self.format_formula(x) for x in operands if type(x) is Symbol or format_static_argument(x)]
        function = self.format_operator(escape_unprintable(FUNCTION_NAMES.get(name, name)), label)
        return self.format_call(function, arguments, is_derivative), ATOM

    def _choose_product_operator(self, left: Any, right: Any, right_text: str) -> str:
        if _is_hadamard_product(left, right):
            return self.hadamard_operator
        if type(left) is int and type(right) is Symbol and right.head in (Head.INDEX, Head.PI):
            return ""
        has_indices = any(symbol.head is Head.INDEX for symbol in walk_symbols(left, right))
        is_coefficient = not self.substitute_values and type(left) is Symbol and left.head == "div"
        can_juxtapose = (has_indices or is_coefficient) and not right_text[0].isdigit()
        return self.element_product_operator if can_juxtapose else self.scalar_product_operator

    def _format_infix(self, name: str, left: Any, right: Any) -> Fragment:
        precedence = {"add": SUM, "sub": SUM, "mul": PRODUCT, "matmul": PRODUCT}.get(name, RELATION)
        min_left, min_right = FRACTION if name == "matmul" else max(precedence, SUM), precedence + 1
        left_text, left_precedence = self._format_fragment(left)
        if precedence == PRODUCT and " " not in left_text:  # a leading minus needs no parentheses
            min_left = SUM
        if name == "mul" and type(left) is Symbol and left.head == "matmul" and _is_hadamard_product(left, right):
            min_left = FRACTION
        right_text, right_precedence = self._format_fragment(right)
        if name == "mul" and type(right) is Symbol and right.head == "matmul" and not _is_hadamard_product(left, right):
            min_right = PRODUCT  # a · b c
        is_nested_product = name == "mul" and type(right) is Symbol and right.head == "mul"
        if is_nested_product and _is_hadamard_product(*right.arguments) == _is_hadamard_product(
            left, right
        ):  # a · b · c
            min_right = PRODUCT
        if name == "mul" and right_precedence == BIG_OPERATOR:  # a · Σ b
            min_right = precedence = BIG_OPERATOR
        left_text = left_text if left_precedence >= min_left else self.add_brackets(left_text)
        right_text = right_text if right_precedence >= min_right else self.add_brackets(right_text)
        if precedence == PRODUCT and right_text.startswith("-"):  # a · (-b · c)
            right_text = self.add_brackets(right_text)
        operator = self.operators.get(name) or self._choose_product_operator(left, right, right_text)
        return left_text + operator + right_text, precedence

    def _format_power(self, x: Any, exponent: Any) -> Fragment:
        text, precedence = self._format_fragment(x)
        atom = x.arguments[0] if type(x) is Symbol and x.head in (Head.ELEMENT, Head.ALIGN) else x
        has_superscript = type(x) is Symbol and x.head in ("pow", "square", "sqrt", "root", Head.TRANSPOSE)
        is_squared_name = type(atom) is Symbol and atom.head is Head.VALUE and atom.arguments[0].name.endswith("²")
        needs_brackets = precedence < ATOM or has_superscript or is_squared_name
        return self.add_superscript(self.add_brackets(text) if needs_brackets else text, exponent), ATOM
