"""Compact formatting of numbers, shapes, arrays and names."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from autograd_core.dtypes import is_inexact
from autograd_core.op import Value
from autograd_core.ops.shapes import Shape

MAX_INLINE_ELEMENTS = 12  # a larger array is summarized
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
DEFAULT_DIGITS, MAX_DIGITS = 4, 17
_digits = ContextVar("digits", default=DEFAULT_DIGITS)


@contextmanager
def use_digits(digits: int) -> Iterator[None]:
    """Set the default number of significant digits of `format_number` within a `with` block."""
    if not isinstance(digits, int | np.integer) or isinstance(digits, bool) or not 1 <= digits <= MAX_DIGITS:
        raise ValueError(f"digits must be an integer from 1 to {MAX_DIGITS}, got {digits=}")
    token = _digits.set(int(digits))
    try:
        yield
    finally:
        _digits.reset(token)


def format_subscript(number: int) -> str:
    return str(number).translate(SUBSCRIPTS)


def escape_unprintable(name: object) -> str:
    """Return `str(name)` with each unprintable character, such as a newline, replaced by its Python escape."""
    text = str(name)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_number(x: Value, digits: int | None = None) -> str:
    if isinstance(x, int | np.integer | np.bool_):
        return str(int(x))
    if np.iscomplexobj(x):
        imaginary = format_number(abs(x.imag), digits)
        return f"({format_number(x.real, digits)}{'-' if x.imag < 0 else '+'}{imaginary}j)"
    return f"{float(x) + 0.0:.{digits or _digits.get()}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def format_shape(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "scalar"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compute_rms(x: Value) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean(np.square(np.abs(x), dtype=np.float64)))) if np.size(x) else 0.0


def summarize_array(x: Value) -> str:
    """Return the range of an integer array; for floats, the RMS or the count of non-finite elements."""
    if np.size(x) and not is_inexact(np.asarray(x).dtype):
        return f"{format_number(np.min(x))} to {format_number(np.max(x))}"
    rms = compute_rms(x)
    if not np.isfinite(rms) and (nonfinite_count := np.size(x) - np.count_nonzero(np.isfinite(x))):
        return f"{nonfinite_count:,} {'NaN' if np.isnan(x).any() else 'infinite'}"
    return f"rms {format_number(rms, min(3, _digits.get()))}" if rms or np.any(x) else "all 0"


def format_elements(x: Value) -> str:
    x = x.tolist() if hasattr(x, "tolist") else x
    return f"[{', '.join(map(format_elements, x))}]" if type(x) is list else format_number(x)


def format_value(x: Value, shape: Shape | None = None) -> str:
    """Return the elements of a small `x`, the shape and summary of a large one, or only `shape` if `x` is None."""
    if x is None:
        return f"⟨{format_shape(shape or ())}⟩"
    if 0 < np.size(x) <= MAX_INLINE_ELEMENTS:
        return format_elements(x)
    return f"⟨{format_shape(np.shape(x))}, {summarize_array(x)}⟩"
