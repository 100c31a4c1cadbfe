"""Pictures of a step's equations. Each side of an equation is a separate picture, so that a line can break there."""

import re
import textwrap
from typing import NamedTuple

from autograd_core.viz.draw.formulas import make_formula
from autograd_core.viz.draw.graphics.blocks import Label, make_row, make_table, make_text
from autograd_core.viz.draw.graphics.scene import Picture, Shape
from autograd_core.viz.explain.equations import Equation

FONT_SIZE = 15
MAX_LINE_LENGTH = 48  # in characters
MATRIX_PATTERN = r"\[(\[[^\[\]]*\](?:, \[[^\[\]]*\])*)\]"  # as in [[1, 2], [3, 4]]


class EquationPicture(NamedTuple):
    sides: list[Picture]
    remark: str


def _make_matrix(rows: str, color: str) -> Picture:
    entries = [[make_text(entry, color=color) for entry in row.split(", ")] for row in rows[1:-1].split("], [")]
    matrix = make_table(entries, 10, is_right_aligned=True)
    matrix.width += 14
    for side in (-1, 1):
        outer, inner, top = side * (matrix.width / 2 - 1), side * (matrix.width / 2 - 5), matrix.height / 2
        bracket = [(inner, -top), (outer, -top), (outer, top), (inner, top)]
        matrix.elements.append(Shape(bracket, color, line_width=1, is_closed=False))
    return matrix


def _make_lines(text: str, color: str) -> Picture:
    text = text.replace("𝟏", "ones")  # DejaVu Sans has no bold digit
    lines = textwrap.wrap(text, MAX_LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
    return make_text("\n".join(lines), FONT_SIZE, color)


def _make_numbers(text: str, color: str) -> Picture:
    segments = re.split(MATRIX_PATTERN, text.replace("-", "−"))  # alternately plain text and the rows of a matrix
    return make_row([(_make_matrix if index % 2 else _make_lines)(x, color) for index, x in enumerate(segments)], 5)


def make_equation_picture(
    text: Equation, latex: Equation | None = None, *, color: str, show_values: bool
) -> EquationPicture:
    """Return the picture of an equation that is given in plain text and, optionally, in LaTeX.

    The last side has `color`. If that is "muted", all sides have.
    """
    numbers = text.numbers if show_values else []
    side_count = len(text.formulas) + len(numbers)
    colors = [color if color == "muted" else "text"] * (side_count - 1) + [color]
    sides = [
        make_text(make_formula(formula, latex.formulas[index]), FONT_SIZE, colors[index])
        if latex
        else _make_lines(formula, colors[index])
        for index, formula in enumerate(text.formulas)
    ]
    sides += map(_make_numbers, numbers, colors[len(sides) :])
    equals_sign = make_text(Label("=", "="), FONT_SIZE, colors[0])
    sides[1:] = [make_row([equals_sign, side], 7) for side in sides[1:]]
    if numbers and text.subject:  # the formulas are about elements, and the numbers about the whole array
        subject = make_text(make_formula(text.subject, latex.subject) if latex else text.subject, FONT_SIZE)
        sides[len(text.formulas)] = make_row([make_text("so", FONT_SIZE, "muted"), subject, sides[len(text.formulas)]])
    return EquationPicture(sides, text.remark)
