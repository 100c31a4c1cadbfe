"""Pictures that are sized by their content: text, rows, columns, tables and frames."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from autograd_core.viz.draw.graphics.fonts import measure_text, typeset_formula
from autograd_core.viz.draw.graphics.scene import LINE_WIDTH, Picture, Shape, Text, make_centered_rectangle

FONT_SIZE, SMALL_FONT_SIZE = 14, 12
FORMULA_SCALE = 1.3  # Computer Modern looks smaller than DejaVu Sans at the same size
TEXT_ASCENT, TEXT_DESCENT = 0.95, 0.27  # in ems


class Label(NamedTuple):
    """Literal text, which is drawn as the formula `latex` if there is one."""

    text: str
    latex: str = ""


class FrameStyle(NamedTuple):
    stroke: str
    fill: str
    radius: float = 10
    line_width: float = LINE_WIDTH
    is_dashed: bool = False


def wrap_text(text: str, width: int = 26) -> str:
    """Wrap `text` into at most four lines, at commas where possible, and never inside a word."""
    phrases = [phrase.replace(" ", "\0") if len(phrase) < width else phrase for phrase in text.split(", ")]
    lines = textwrap.wrap(", ".join(phrases), width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 4 else [*lines[:3], "…"]).replace("\0", " ")


def make_text(label: Label | str, size: float = FONT_SIZE, color: str = "text", is_bold: bool = False) -> Picture:
    """Return centered lines of text, or a formula. A formula that cannot be typeset is shown as its plain text."""
    text, latex = (label, "") if isinstance(label, str) else label
    if formula := latex and typeset_formula(latex):
        size *= FORMULA_SCALE
        width, ascent, descent = formula.width, max(formula.ascent, 0.7) + 0.06, max(formula.descent, 0.2) + 0.04
    elif "\n" in text:
        return make_column([make_text(line, size, color, is_bold) for line in text.split("\n")], gap=0)
    elif text:
        latex, width, ascent, descent = "", measure_text(text, is_bold), TEXT_ASCENT, TEXT_DESCENT
    else:
        return Picture()
    bounds = make_centered_rectangle(size * width, size * (ascent + descent))
    element = Text(text, latex, bounds, bounds.top + size * ascent, size, color, is_bold)
    return Picture(bounds.width, bounds.height, [element])


def make_table(
    rows: Sequence[Sequence[Picture]], column_gap: float = 8, row_gap: float = 0, is_right_aligned: bool = False
) -> Picture:
    widths = [max(cell.width for cell in column) for column in zip(*rows)]
    heights = [max(cell.height for cell in row) for row in rows]
    table = Picture(sum(widths) + column_gap * (len(widths) - 1), sum(heights) + row_gap * (len(heights) - 1))
    top = -table.height / 2
    for row, height in zip(rows, heights):
        left = -table.width / 2
        for cell, width in zip(row, widths):
            table.add_picture(
                cell, left + (width - cell.width / 2 if is_right_aligned else width / 2), top + height / 2
            )
            left += width + column_gap
        top += height + row_gap
    for element in table.elements if is_right_aligned else ():
        if isinstance(element, Text):
            element.is_right_aligned = True
    return table


def make_column(pictures: Sequence[Picture], gap: float = 3) -> Picture:
    rows = [[picture] for picture in pictures if picture.height]
    return make_table(rows, row_gap=gap) if rows else Picture()


def make_row(pictures: Sequence[Picture], gap: float = 8) -> Picture:
    row = [picture for picture in pictures if picture.width]
    return make_table([row], gap) if row else Picture()


def make_frame(content: Picture, style: FrameStyle, min_width: float = 40, min_height: float = 38) -> Picture:
    outline = make_centered_rectangle(max(content.width + 20, min_width), max(content.height + 12, min_height))
    shape = Shape(outline.corners, *style[:4], is_dashed=style.is_dashed, role="frame")
    frame = Picture(outline.width, outline.height, [shape], corner_radius=style.radius)
    frame.add_picture(content)
    return frame


def add_caption(picture: Picture, caption: Picture, gap: float = 18) -> None:
    """Add `caption` below everything in `picture`."""
    bounds = picture.bounds
    picture.add_picture(caption, bounds.center[0], bounds.bottom + gap + caption.height / 2)
