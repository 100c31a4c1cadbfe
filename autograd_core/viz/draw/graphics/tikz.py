"""TikZ output, which pdflatex compiles with the packages tikz, amsmath and amssymb."""

import re
import unicodedata

import numpy as np

from autograd_core.viz.draw.graphics.fonts import convert_to_mathtext, get_font_properties
from autograd_core.viz.draw.graphics.scene import Picture, Point, Rectangle, Shape, Text
from autograd_core.viz.draw.graphics.themes import Theme

BASE_FONT_SIZE = 10  # scaled to each text's size, since Computer Modern exists only in some sizes
FORMULA_SLACK = 6  # in points
MAX_SIZE = 4000  # in points; TeX's arithmetic overflows at 16,384
ESCAPES = (
    {c: "\\" + c for c in "#%&_ "} | {c: f"$\\{c}$" for c in "${}"} | {"\\": r"$\backslash$", "-": "{-}", "`": r"\`{}"}
)
ESCAPES |= {"^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "…": r"\dots{}"}
ESCAPES |= {"−": "$-$", "×": r"$\times$", "÷": r"$\div$", "·": r"$\cdot$", "⊙": r"$\odot$", "′": "$'$"}
ESCAPES |= {"→": r"$\to$", "↑": r"$\uparrow$", "⇄": r"$\rightleftarrows$", "σ": r"$\sigma$", "Σ": r"$\Sigma$"}
ESCAPES |= {"∂": r"$\partial$", "ℓ": r"$\ell$", "ᵀ": r"$^\top$", "²": "$^2$", "³": "$^3$"}
ESCAPES |= {c: f"$_{unicodedata.digit(c)}$" for c in "₀₁₂₃₄₅₆₇₈₉"}
DOCUMENT = r"""\documentclass{article}
\usepackage[paperwidth=%(width).0fpt, paperheight=%(height).0fpt, margin=0pt]{geometry}
\usepackage{amsmath, amssymb, tikz}
\pagestyle{empty}
\begin{document}
\noindent
%(picture)s\end{document}
"""


def _format_point(point: Point) -> str:
    return f"({point[0]:z.1f},{point[1]:z.1f})"


def _format_shape(shape: Shape, scale: float) -> str:
    options = [f"draw=ag-{shape.stroke}, line width={shape.line_width * scale:.2g}pt"] if shape.stroke else []
    options += [f"fill=ag-{shape.fill}"] * bool(shape.fill) + ["dashed"] * shape.is_dashed
    options += [f"opacity={shape.opacity:.2f}"] * (shape.opacity < 1)
    templates = {1: " -- {}", 3: " .. controls {} and {} .. {}"}
    path = "".join(templates[len(points)].format(*map(_format_point, points)) for points in shape.iter_segments())
    return rf"\path[{', '.join(options)}] {path.removeprefix(' -- ')}{' -- cycle' * shape.is_closed};"


def _format_outlined_text(text: Text) -> str:
    """Return `text` as filled glyph outlines, for characters that pdflatex has no font for."""
    from matplotlib.textpath import TextPath

    # Curves are flattened to within about one unit, so the outlines are made ten times too large.
    source = convert_to_mathtext(text.latex) if text.latex else text.text.replace("$", r"\$")
    path = TextPath((0, 0), source, prop=get_font_properties(10 * text.size, text.is_bold))
    polygons = (np.asarray(polygon) * (0.1, -0.1) + (text.bounds.left, text.baseline) for polygon in path.to_polygons())
    contours = " ".join(" -- ".join(map(_format_point, polygon)) + " -- cycle" for polygon in polygons)
    return rf"\fill[ag-{text.color}] {contours};"


def _format_text(text: Text, scale: float) -> str:
    if text.latex and text.latex.isascii():
        # TeX spaces a formula more widely than the mathtext that sized its box.
        max_width = (text.bounds.width + FORMULA_SLACK) * BASE_FONT_SIZE / text.size
        content = rf"\agfit{{{max_width:.1f}pt}}{{$\displaystyle {text.latex}$}}"
    elif not text.latex and all(c.isascii() or c in ESCAPES for c in text.text):
        content = r"\bfseries " * text.is_bold + re.sub(".", lambda match: ESCAPES.get(match[0], match[0]), text.text)
    else:
        return _format_outlined_text(text)
    anchor = "base east" if text.is_right_aligned else "base"
    options = f"anchor={anchor}, text=ag-{text.color}, scale={text.size * scale / BASE_FONT_SIZE:.3g}"
    return rf"\node[{options}] at {_format_point(text.anchor)} {{{content}}};"


def format_tikz(picture: Picture, page: Rectangle, theme: Theme, as_document: bool = False) -> str:
    """Return a tikzpicture that shrinks to fit the text area, or a one-page document that holds it."""
    scale = min(1, MAX_SIZE / max(page.width, page.height))
    font = rf"\sffamily\fontsize{{{BASE_FONT_SIZE}}}{{12}}\selectfont"
    max_height = r"\textheight" if as_document else r"0.8\textheight"  # which leaves room for a slide's title
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\resizebox{{!}}{{\ifdim\height>{max_height}{max_height}\else\height\fi}}{{%",
        rf"\begin{{tikzpicture}}[x={scale:.4g}pt, y=-{scale:.4g}pt, inner sep=0pt, line join=round, font={font}]",
        r"\def\agfit#1#2{\resizebox{\ifdim\width>#1 #1\else\width\fi}{!}{#2}}",
        *(rf"\definecolor{{ag-{role}}}{{HTML}}{{{color[1:].upper()}}}" for role, color in theme.items()),
        rf"\useasboundingbox {_format_point(page[:2])} rectangle {_format_point(page[2:])};",
        _format_shape(Shape(page.corners, fill="background"), scale),
        *(_format_text(x, scale) if isinstance(x, Text) else _format_shape(x, scale) for x in picture.elements),
        "\\end{tikzpicture}}}%\n",
    ]
    fields = {"picture": "\n".join(lines), "width": page.width * scale + 1, "height": page.height * scale + 1}
    return DOCUMENT % fields if as_document else "\n".join(lines)
