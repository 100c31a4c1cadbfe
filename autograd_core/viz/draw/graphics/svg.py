"""SVG output. Plain text stays text; a formula is drawn from glyph outlines, with its plain form as its title."""

import html
import re
from itertools import groupby
from typing import Any

from autograd_core.viz.draw.graphics.fonts import GLYPH_UNITS, typeset_formula
from autograd_core.viz.draw.graphics.scene import Picture, Rectangle, Shape, Text
from autograd_core.viz.draw.graphics.themes import Theme

FONT_FAMILY = "DejaVu Sans,Verdana,sans-serif"  # two fonts with the same widths, so text fits its box in any browser
PATH_COMMANDS = {1: "M", 2: "L", 3: "Q", 4: "C"}  # by matplotlib's path code; a contour is closed by filling it


def _format_numbers(*numbers: float) -> str:
    return " ".join(f"{number:z.1f}".removesuffix(".0") for number in numbers)


def _format_outline(vertices: Any, codes: Any) -> str:
    """Return SVG path data for a matplotlib path."""
    runs = groupby(zip(codes, vertices), lambda entry: PATH_COMMANDS.get(entry[0]))
    return "".join(command + " ".join(_format_numbers(*xy) for _, xy in run) for command, run in runs if command)


class SvgWriter:
    """Formats pictures as SVG. The pictures of one HTML page share a writer, so that each glyph is defined once."""

    def __init__(self, theme: Theme) -> None:
        self.theme = theme
        self.glyph_paths: dict[str, str] = {}

    def _format_shape(self, shape: Shape) -> str:
        commands = ("LC"[len(points) > 1] + _format_numbers(*sum(points, ())) for points in shape.iter_segments())
        attributes = f'd="M{"".join(commands)[1:]}{"Z" * shape.is_closed}"'
        if shape.fill:
            attributes += f' fill="{self.theme[shape.fill]}"'
        if shape.stroke:
            attributes += f' stroke="{self.theme[shape.stroke]}" stroke-width="{_format_numbers(shape.line_width)}"'
        if shape.is_dashed:
            attributes += ' stroke-dasharray="4 3"'
        if shape.opacity < 1:
            attributes += f' opacity="{shape.opacity:.2f}"'
        return f"<path {attributes}/>"

    def _format_text(self, text: Text) -> str:
        content, fill = html.escape(text.text, quote=False), f'fill="{self.theme[text.color]}"'
        if not (formula := text.latex and typeset_formula(text.latex)):
            position = 'x="{}" y="{}"'.format(*map(_format_numbers, text.anchor))
            style = ' font-weight="bold"' * text.is_bold + ' text-anchor="end"' * text.is_right_aligned
            return f'<text {position} font-size="{text.size:g}" {fill}{style}>{content}</text>'
        parts = [f'<path d="{_format_outline(*rule)}"/>' for rule in formula.rules]
        for key, x, y, scale in formula.glyphs:
            glyph_id = re.sub(r"\W", "", key)
            if glyph_id not in self.glyph_paths:
                self.glyph_paths[glyph_id] = _format_outline(*formula.outlines[key])
            transform = f"translate({_format_numbers(x, y)})" + f"scale({scale:.3g})" * bool(scale != 1)
            parts.append(f'<use href="#{glyph_id}" transform="{transform}"/>')
        scale, origin = text.size / GLYPH_UNITS, _format_numbers(text.bounds.left, text.baseline)
        transform = f"matrix({scale:.4g} 0 0 {-scale:.4g} {origin})"
        return f'<g class="formula" transform="{transform}" {fill}><title>{content}</title>{"".join(parts)}</g>'

    def format_elements(self, picture: Picture, include_tags: bool = False) -> str:
        lines = []
        for (owner, role), elements in groupby(picture.elements, lambda element: (element.owner, element.role)):
            body = "\n".join(self._format_text(x) if isinstance(x, Text) else self._format_shape(x) for x in elements)
            lines.append(f'<g data-owner="{owner}" data-role="{role}">{body}</g>' if include_tags else body)
        style = f'font-family="{FONT_FAMILY}" text-anchor="middle" fill="none" stroke-linejoin="round"'
        return f"<g {style}>\n" + "\n".join(lines) + "\n</g>"

    def format_definitions(self) -> str:
        return (
            "<defs>" + "".join(f'<path id="{key}" d="{data}"/>' for key, data in self.glyph_paths.items()) + "</defs>"
        )


def format_view_box(bounds: Rectangle) -> str:
    return _format_numbers(bounds.left, bounds.top, bounds.width, bounds.height)


def format_svg(picture: Picture, bounds: Rectangle, theme: Theme) -> str:
    writer = SvgWriter(theme)
    page = Picture(elements=[Shape(bounds.corners, fill="background"), *picture.elements])
    size = f'width="{bounds.width:.0f}pt" height="{bounds.height:.0f}pt"'
    body = writer.format_elements(page)
    opening_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="{format_view_box(bounds)}">'
    return f"{opening_tag}\n{writer.format_definitions()}\n{body}\n</svg>\n"
