"""`ag.fft`: discrete Fourier transforms, with the functions and arguments of `torch.fft`.

`n`, or `s` for several dims, is the length of the signal: the input is truncated or padded with zeros to match it.
`norm` says which direction is divided by the length: "backward", the default, or "forward"; "ortho" divides both by
its square root.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core.dtypes import float16, resolve_dtype, to_complex_dtype
from autograd_core.eager.promotion import check_on_cpu
from autograd_core.functions.creation import as_floats, tensor
from autograd_core.functions.validation import Dims, normalize_dim, to_integers
from autograd_core.ops import fft as ops
from autograd_core.ops.indexing import pad
from autograd_core.tensors import Tensor, apply, as_tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Lengths = Sequence[int] | None


def _resolve_lengths(name: str, x: Tensor, s: Lengths, dim: Dims, is_half: bool) -> dict[int, int]:
    """Return the signal length along each transformed axis. If `is_half`, the last one holds half of a spectrum."""
    sizes = None if s is None else to_integers((s,), "s")
    dims = range(-(x.ndim if sizes is None else len(sizes)), 0) if dim is None else to_integers((dim,), "dim")
    axes = [normalize_dim(dim, x.ndim) - x.ndim for dim in dims]
    if not x.ndim or not axes or len(set(axes)) < len(axes):
        raise ValueError(f"{name}: dim must select one or more distinct dims of shape {x.shape}, got {dim=}")
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(f"{name}: s and dim must have the same length, got {s=} and {dim=}")
    defaults = [2 * (x.shape[axis] - 1) if is_half and axis == axes[-1] else x.shape[axis] for axis in axes]
    lengths = defaults if sizes is None else [default if n == -1 else n for n, default in zip(sizes, defaults)]
    if min(lengths) < 1:
        raise ValueError(f"{name}: each signal length (n or s) must be positive, got {lengths} for shape {x.shape}")
    return dict(zip(axes, lengths))


def _resize(x: Tensor, sizes: dict[int, int]) -> Tensor:
    """Truncate `x`, or append zeros to it, so that it has `sizes` along those axes."""
    shape = [sizes.get(axis, x.shape[axis]) for axis in range(-x.ndim, 0)]
    if any(size < old_size for size, old_size in zip(shape, x.shape)):
        x = x[tuple(map(slice, shape))]
    widths = tuple((0, size - old_size) for size, old_size in zip(shape, x.shape))
    return x if tuple(shape) == x.shape else apply(pad, x, widths, 0)


def _transform(name: str, kind: str, input: Any, s: Lengths, dim: Dims, norm: str | None) -> Tensor:
    x, norm = as_floats(input), "backward" if norm is None else norm
    if norm not in ops.OPPOSITE_NORMS:
        raise ValueError(f"{name}: norm must be 'backward', 'forward' or 'ortho', got {norm=}")
    check_on_cpu(name, x._value)
    if kind in ("rfft", "ihfft") and x.is_complex():
        raise TypeError(f"{name}: input must be real, got dtype={x.dtype}; use fft, or pass input.real")
    lengths = _resolve_lengths(name, x, s, dim, is_half=kind in ("irfft", "hfft"))
    axes, x = tuple(lengths), x.float() if x.dtype == float16 else x
    if kind in ("fft", "ifft"):
        return apply(ops.fft, _resize(x, lengths), axes, norm, kind == "ifft")
    if kind == "rfft":
        return apply(ops.rfft, _resize(x, lengths), axes, norm)
    if kind == "ihfft":
        return apply(ops.rfft, _resize(x, lengths), axes, ops.OPPOSITE_NORMS[norm]).conj()
    length = lengths[axes[-1]]
    x = _resize(x.to(to_complex_dtype(x.dtype)), lengths | {axes[-1]: length // 2 + 1})
    if kind == "hfft":
        x, norm = x.conj(), ops.OPPOSITE_NORMS[norm]
    return apply(ops.irfft, x, axes, norm, length)


def _define_transforms(kind: str, result: str) -> tuple[Callable[..., Tensor], ...]:
    """Return the public functions of one `kind` of transform, for one dim, two dims and any number."""

    def transform_1d(input: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _transform(kind, kind, input, None if n is None else (n,), (dim,), norm)

    def transform_2d(input: Any, s: Lengths = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return _transform(f"{kind}2", kind, input, s, dim, norm)

    def transform_nd(input: Any, s: Lengths = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return _transform(f"{kind}n", kind, input, s, dim, norm)

    functions: tuple[Callable[..., Tensor], ...] = transform_1d, transform_2d, transform_nd
    for function, suffix, dims in zip(functions, ("", "2", "n"), ("one dim", "two dims", "any number of dims")):
        function.__name__ = function.__qualname__ = kind + suffix
        function.__doc__ = f"Return {result}, over {dims}."
    return functions


fft, fft2, fftn = _define_transforms("fft", "the discrete Fourier transform")
ifft, ifft2, ifftn = _define_transforms("ifft", "the inverse discrete Fourier transform")
rfft, rfft2, rfftn = _define_transforms("rfft", "the non-negative frequencies of a real signal's transform")
irfft, irfft2, irfftn = _define_transforms("irfft", "the real signal that has the given non-negative frequencies")
hfft, hfft2, hfftn = _define_transforms("hfft", "the real spectrum of a Hermitian signal, given half of the signal")
ihfft, ihfft2, ihfftn = _define_transforms("ihfft", "half of the Hermitian signal that has the given real spectrum")


def fftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Return the frequency of each element of `fft`, for `n` samples at intervals of `d`."""
    return tensor(np.fft.fftfreq(n, d), requires_grad, resolve_dtype(dtype), device=device)


def rfftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Return the frequency of each element of `rfft`, for `n` samples at intervals of `d`."""
    return tensor(np.fft.rfftfreq(n, d), requires_grad, resolve_dtype(dtype), device=device)


def _roll_by_half(x: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = range(x.ndim) if dim is None else to_integers((dim,), "dim")
    axes = [normalize_dim(dim, x.ndim) for dim in dims]
    return x.roll([direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x.clone()


def fftshift(input: Any, dim: Dims = None) -> Tensor:
    """Move the zero frequency to the center of `dim`, or of every dim."""
    return _roll_by_half(as_tensor(input), dim, 1)


def ifftshift(input: Any, dim: Dims = None) -> Tensor:
    """Move the center of `dim`, or of every dim, to index 0, which undoes `fftshift`."""
    return _roll_by_half(as_tensor(input), dim, -1)
