"""PNG and PDF output, through matplotlib."""

import io
from collections.abc import Iterable
from typing import Any

from autograd_core.viz.draw.graphics.fonts import convert_to_mathtext, get_font_properties
from autograd_core.viz.draw.graphics.scene import Picture, Rectangle, Shape, Text
from autograd_core.viz.draw.graphics.themes import Theme

POINTS_PER_INCH = 72


def _make_shape_artist(shape: Shape, theme: Theme) -> Any:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    segments = list(shape.iter_segments())
    vertices = [point for points in segments for point in points]
    codes = [Path.MOVETO, *(Path.CURVE4 if len(x) > 1 else Path.LINETO for x in segments[1:] for _ in x)]
    return PathPatch(
        Path([*vertices, vertices[0]], [*codes, Path.CLOSEPOLY]) if shape.is_closed else Path(vertices, codes),
        facecolor=theme.get(shape.fill, "none"),
        edgecolor=theme.get(shape.stroke, "none"),
        linewidth=shape.line_width,
        linestyle=(0, (3, 2)) if shape.is_dashed else "solid",
        joinstyle="round",
        snap=False,
    )


def _make_text_artist(text: Text, theme: Theme) -> Any:
    from matplotlib.text import Text as TextArtist

    return TextArtist(
        *text.anchor,
        convert_to_mathtext(text.latex) if text.latex else text.text,
        color=theme[text.color],
        horizontalalignment="right" if text.is_right_aligned else "center",
        fontproperties=get_font_properties(text.size, text.is_bold),
        parse_math=bool(text.latex),
    )


def _make_figure(picture: Picture, page: Rectangle, theme: Theme) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.transforms import Affine2D

    figure = Figure((page.width / POINTS_PER_INCH, page.height / POINTS_PER_INCH), facecolor=theme["background"])
    to_inches = Affine2D().translate(-page.left, -page.bottom).scale(1 / POINTS_PER_INCH, -1 / POINTS_PER_INCH)
    transform = to_inches + figure.dpi_scale_trans
    for element in picture.elements:
        artist = _make_text_artist(element, theme) if isinstance(element, Text) else _make_shape_artist(element, theme)
        artist.set_transform(transform)
        artist.set_zorder(1)  # matplotlib would draw all text above all shapes
        artist.set_alpha(element.opacity)
        figure.add_artist(artist)
    return figure


def render_png(picture: Picture, page: Rectangle, theme: Theme, pixels_per_point: float) -> bytes:
    from matplotlib import style

    output = io.BytesIO()
    with style.context("default"):  # the user's settings, such as savefig.bbox or text.usetex, are for their plots
        _make_figure(picture, page, theme).savefig(output, format="png", dpi=POINTS_PER_INCH * pixels_per_point)
    return output.getvalue()


def render_pdf(pictures: Iterable[Picture], page: Rectangle, theme: Theme) -> bytes:
    """Return a PDF with a page for each of `pictures`."""
    from matplotlib import style
    from matplotlib.backends.backend_pdf import PdfPages

    output = io.BytesIO()
    with style.context("default"), PdfPages(output, metadata={"CreationDate": None}) as document:
        for picture in pictures:
            document.savefig(_make_figure(picture, page, theme))
    return output.getvalue()
