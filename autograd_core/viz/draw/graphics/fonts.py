"""Text metrics and typeset formulas, from the fonts that matplotlib bundles. No TeX installation is needed."""

import gc
import re
import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

GLYPH_UNITS = 100  # per em, in the outlines that matplotlib returns
MATHTEXT_COMMANDS = {"le": r"\leq", "ge": r"\geq", "land": r"\wedge", "lor": r"\vee", "top": r"\mathsf{T}"}


class Formula(NamedTuple):
    """A typeset formula. Its metrics are in ems, and its outlines in `GLYPH_UNITS`, with y increasing upward."""

    width: float
    ascent: float
    descent: float
    glyphs: list[tuple[str, float, float, float]]  # key in `outlines`, x, y and scale
    outlines: dict[str, tuple[Any, Any]]  # the vertices and codes of a matplotlib path
    rules: list[tuple[Any, Any]]  # such as fraction bars


@cache
def has_matplotlib() -> bool:
    """Return False in a browser that could not download it. Labels are then plain text, with estimated widths."""
    return find_spec("matplotlib") is not None


def get_font_properties(size: float, is_bold: bool = False) -> Any:
    from matplotlib import get_data_path
    from matplotlib.font_manager import FontProperties

    path = Path(get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf")
    return FontProperties(fname=path, size=size, math_fontfamily="cm")


@cache
def _measure_character(character: str, is_bold: bool) -> float:
    estimate = 1.0 if unicodedata.east_asian_width(character) in "WF" else 0.7
    if not has_matplotlib():
        return estimate
    from matplotlib.font_manager import get_font

    font = get_font(get_font_properties(GLYPH_UNITS, is_bold).get_file())
    if not font.get_char_index(ord(character)):  # a browser takes it from another font
        return estimate
    font.set_size(GLYPH_UNITS, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / GLYPH_UNITS


def measure_text(text: str, is_bold: bool = False) -> float:
    """Return the width of `text` in ems."""
    return sum(_measure_character(character, is_bold) for character in text)


def convert_to_mathtext(latex: str) -> str:
    """Return `latex` in the commands that mathtext knows, with scripts spaced as TeX spaces them."""
    latex = re.sub(r"\\([a-z]+)", lambda match: MATHTEXT_COMMANDS.get(match[1], match[0]), latex)
    latex = re.sub(r"(?<=[_^]{)[^{}]*", lambda script: re.sub("[-+=]", r"{\g<0>}", script[0]), latex)
    return "$" + latex.replace("^{(", r"^{\!(").replace(r"'\!\left", r"'\left") + "$"


@lru_cache(maxsize=4096)
def typeset_formula(latex: str) -> Formula | None:
    """Typeset `latex` with matplotlib's mathtext. Return None if it uses a command that mathtext lacks."""
    if not has_matplotlib():
        return None
    from matplotlib.textpath import text_to_path

    source, properties = convert_to_mathtext(latex), get_font_properties(GLYPH_UNITS)
    try:
        width, height, descent = text_to_path.get_text_width_height_descent(source, properties, ismath=True)
        glyphs, outlines, rules = text_to_path.get_glyphs_mathtext(properties, source)
    except ValueError:
        return None
    finally:
        gc.collect(0)  # the parser leaves cycles of exceptions, whose frames would keep the caller's arrays alive
    width, ascent, descent = (float(length) / GLYPH_UNITS for length in (width, height - descent, descent))
    return Formula(width, ascent, descent, glyphs, outlines, rules)
