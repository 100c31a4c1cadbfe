"""Formatting of symbols as mathematical notation in LaTeX."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from autograd_core.op import Value
from autograd_core.ops.shapes import Shape
from autograd_core.viz.explain.text_printer import FRACTION, PRODUCT, Fragment, TextPrinter
from autograd_core.viz.model.number_format import MAX_INLINE_ELEMENTS, format_number
from autograd_core.viz.model.typesetting import escape_latex, format_latex_name, format_latex_number

OPERATORS = {
    "Σ": r"\sum",
    "⋆": r"\star",
    "σ": r"\sigma",
    "max": r"\max",
    "min": r"\min",
    "log": r"\log",
    "exp": r"\exp",
}
TALL_PATTERN = re.compile(r"\\(frac|sum|begin)")  # an expression that needs stretched brackets


class LatexPrinter(TextPrinter):
    scalar_product_operator, hadamard_operator, element_product_operator = r" \cdot ", r" \odot ", r" \, "
    operators: ClassVar = TextPrinter.operators | {"matmul": r" \, ", "ne": r" \ne ", "le": r" \le ", "ge": r" \ge "}
    operators |= {"bitwise_and": r" \land ", "bitwise_or": r" \lor "}

    def format_text(self, text: str) -> str:
        return escape_latex(text)

    def format_name(self, name: str) -> str:
        return format_latex_name(name)

    def format_derivative(self, output: str, input: str) -> str:
        return rf"\frac{{\partial {output}}}{{\partial {input}}}"

    def add_indices(self, name: str, indices: Sequence[str]) -> str:
        subscript = ("" if all(len(index) == 1 for index in indices) else r",\,").join(indices)
        return f"({name})_{{{subscript}}}" if re.search(r"(?<!\\)_| [-+] ", name) else f"{name}_{{{subscript}}}"

    def format_array(self, x: Value, shape: Shape = (), is_result: bool = False) -> str:
        def format_element(element: Value) -> str:
            return format_latex_number(format_number(element))

        if x is None or not 0 < np.size(x) <= MAX_INLINE_ELEMENTS or np.ndim(x) > 2:
            return self.format_text(super().format_array(x, shape, is_result))
        if not np.ndim(x):
            return format_element(x)
        if np.shape(x)[-1] > (4 if np.ndim(x) == 1 else 10):  # too tall as a column, or too wide for `bmatrix`
            return self.add_brackets(r",\ ".join(map(format_element, np.ravel(x))), "[]")
        rows = (" & ".join(map(format_element, row)) for row in np.reshape(x, (len(x), -1)))
        return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}"

    def format_literal(self, x: Value, shape: Shape = ()) -> Fragment:
        text, precedence = super().format_literal(x, shape)
        has_power_of_ten = text[0].isdigit() and text.endswith("}")
        return text, PRODUCT if has_power_of_ten else precedence

    def add_brackets(self, text: str, brackets: str = "()") -> str:
        if not TALL_PATTERN.search(text):
            return brackets[0] + text + brackets[1]
        return rf"\left{brackets[0]}{text}\right{brackets[1]}"

    def format_call(self, function: str, arguments: Sequence[str], is_derivative: bool = False) -> str:
        text = ", ".join(arguments)
        return function + "'" * is_derivative + (r"\!" if TALL_PATTERN.search(text) else "") + self.add_brackets(text)

    def format_fraction(self, numerator: Any, denominator: Any) -> Fragment:
        return rf"\frac{{{self.format_formula(numerator)}}}{{{self.format_formula(denominator)}}}", FRACTION

    def add_superscript(self, base: str, exponent: Any) -> str:
        superscript = r"\top" if isinstance(exponent, str) else self.format_formula(exponent)
        if isinstance(exponent, str) and re.fullmatch(r"\\?\w+\^{[^{}]*\)}", base):  # w⁽¹⁾ᵀ has one superscript
            return base[:-1] + superscript + "}"
        if "^" in base and not base.endswith(")"):
            base = f"{{{base}}}" if isinstance(exponent, str) else self.add_brackets(base)
        return f"{base}^{{{superscript}}}"

    def format_operator(self, operator: str, label: str) -> str:
        latex = OPERATORS.get(operator) or self.format_text(operator)
        subscript = label if re.fullmatch(r"\w(,\w)*", label) else self.format_text(label)
        return f"{latex}_{{{subscript}}}" if label else latex

    def format_root(self, x: Any) -> str:
        return rf"\sqrt{{{self.format_formula(x)}}}"

    def format_term(self, gradient: str, term_number: int) -> str:
        return f"{self.add_brackets(gradient)}_{{{term_number}}}"
