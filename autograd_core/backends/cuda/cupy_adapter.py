"""NumPy's calls on DeviceArrays that have no generated kernel, through CuPy, with NumPy's dtypes and errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from itertools import dropwhile
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import ARRAYS, DeviceArray, on_gpu, on_host, try_generated_kernels, wrap_cupy
from autograd_core.backends.cuda.driver import get_cupy
from autograd_core.backends.cuda.lazy import LazyArray, resolve_dtypes
from autograd_core.backends.cuda.lowering.indexing import gather
from autograd_core.dtypes import is_boolean, is_floating, is_signed_integer


def call(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """`function` is a NumPy function, a ufunc, or a ufunc's method. NotImplemented if the ops never call it."""
    if function in ADAPTERS:
        return ADAPTERS[function](*arguments, **options)
    if isinstance(function, np.ufunc):
        return _apply_ufunc(function, arguments)
    return _call_cupy(function.__name__, *arguments, **options) if function in SAME_IN_CUPY else NotImplemented


def _unwrap(value: Any) -> Any:
    """An argument for CuPy, which rejects NumPy's arrays."""
    if type(value) in (tuple, list):
        return type(value)(map(_unwrap, value))
    return on_gpu(value).raw if type(value) in ARRAYS else value


def _wrap(result: Any) -> Any:
    return tuple(map(wrap_cupy, result)) if isinstance(result, tuple | list) else wrap_cupy(result)


def _call_cupy(name: str, *arguments: Any, **options: Any) -> Any:
    return _wrap(getattr(get_cupy(), name)(*_unwrap(arguments), **options))


def _call_method(name: str, x: DeviceArray, *arguments: Any, **options: Any) -> DeviceArray:
    return wrap_cupy(getattr(x.raw, name)(*arguments, **options))


def _apply_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> DeviceArray:
    *dtypes, result_dtype = resolve_dtypes(ufunc, inputs)
    operands = [x if type(x) in ARRAYS else dtype.type(x) for x, dtype in zip(inputs, dtypes)]
    if ufunc is np.power and is_signed_integer(result_dtype) and np.any(inputs[1] < 0):  # a kernel cannot raise
        raise ValueError(
            f"power: the exponent must be non-negative for the integer dtype {result_dtype}, "
            f"got {np.min(on_host(inputs[1]))}"
        )
    return _call_cupy(ufunc.__name__, *operands).astype(result_dtype, copy=False)


def _apply_special(x: DeviceArray, name: str, *static_arguments: Any) -> DeviceArray:
    result = getattr(import_module("cupyx.scipy.special"), name)(
        *[on_gpu(value).raw for value in (*static_arguments, x)]
    )
    return wrap_cupy(result).astype(x.dtype, copy=False)


def as_strided(x: DeviceArray, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """CuPy's has no `writeable`, and NumPy's does not dispatch to other arrays."""
    return wrap_cupy(get_cupy().lib.stride_tricks.as_strided(x.raw, shape, strides))


def read_index(x: DeviceArray, index: Any) -> DeviceArray:
    parts = _validate_index(index, x.shape)
    result = None if ARRAYS.isdisjoint(map(type, parts)) else try_generated_kernels(gather, (x, parts))
    return wrap_cupy(x.raw[_unwrap(parts)]) if result is None else result


def write_index(x: DeviceArray, index: Any, values: Any) -> None:
    if type(values) in ARRAYS:  # CuPy would not drop leading axes of size 1, as NumPy does
        values = values.reshape(tuple(dropwhile(lambda size: size == 1, values.shape)))
    x.raw[_unwrap(_validate_index(index, x.shape))] = _unwrap(values)


def _has_out_of_bounds(indices: Any, size: int) -> Any:
    return np.any((indices < -size) | (indices >= size))


def _validate_index(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Raise for an index that is out of bounds, which CuPy would wrap around. Masks become arrays of indices."""
    parts = index if type(index) is tuple else (index,)
    if ARRAYS.isdisjoint(map(type, parts)):
        return parts
    is_mask = [type(part) in ARRAYS and is_boolean(part.dtype) for part in parts]
    widths = [part.ndim if mask else int(part is not None and part is not ...) for part, mask in zip(parts, is_mask)]
    if sum(widths) > len(shape):
        raise IndexError(f"too many indices: the index covers {sum(widths)} dims, but the array has shape {shape}")
    axis = 0
    validated: list[Any] = []
    for part, mask, width in zip(parts, is_mask, widths):
        if mask and part.shape != shape[axis : axis + width]:
            raise IndexError(
                f"a boolean index at axis {axis} must have shape {shape[axis : axis + width]}, got {part.shape}"
            )
        if not mask and (type(part) is int or type(part) in ARRAYS):
            _check_bounds(part, axis, shape[axis])
        validated += np.nonzero(part) if mask and width else [bool(part) if mask else part]
        axis += len(shape) - sum(widths) if part is ... else width
    return tuple(validated)


def _check_bounds(indices: Any, axis: int, size: int) -> None:
    is_invalid = try_generated_kernels(_has_out_of_bounds, (indices, size)) if type(indices) is DeviceArray else None
    if _has_out_of_bounds(indices, size) if is_invalid is None else is_invalid:
        values = np.asarray(on_host(indices))
        invalid = values[(values < -size) | (values >= size)].flat[0]
        raise IndexError(f"index {invalid} is out of bounds for axis {axis} with size {size}")


def add_at(target: DeviceArray, index: Any, values: Any) -> None:
    """CuPy adds atomically, which it can do for floats, int32, uint32 and uint64 only."""
    sums = target if is_floating(target.dtype) else target.astype(np.uint64)  # sums wrap around alike, signed or not
    get_cupy().add.at(sums.raw, _unwrap(_validate_index(index, target.shape)), on_gpu(values).astype(sums.dtype).raw)
    if sums is not target:
        target[...] = sums


def _find_extreme(name: str, x: DeviceArray, axis: Any = None, keepdims: bool = False, **initial: float) -> DeviceArray:
    """CuPy's `max` and `min` have no `initial`, which only an empty array needs."""
    if not x.size:
        return on_gpu(getattr(np, name)(on_host(x), axis, keepdims=keepdims, **initial))
    return _call_method(name, x, axis, keepdims=keepdims)


def _select(condition: Any, x: Any, y: Any) -> DeviceArray:
    dtype = np.result_type(*[getattr(branch, "dtype", branch) for branch in (x, y)])
    branches = [branch if type(branch) in ARRAYS else dtype.type(branch) for branch in (x, y)]
    return _call_cupy("where", on_gpu(condition), *branches).astype(dtype, copy=False)


def _concatenate(pieces: Any, axis: int | None = 0, out: Any = None) -> DeviceArray:
    return _call_cupy("concatenate", [on_gpu(piece) for piece in pieces], axis)


def _compare(name: str, x: Any, y: Any, *arguments: Any, **options: Any) -> DeviceArray:
    """Either operand may be a number."""
    return _call_cupy(name, on_gpu(x), on_gpu(y), *arguments, **options)


def _call_linalg(name: str, *arguments: Any, **options: Any) -> Any:
    with import_module("cupyx").errstate(linalg="raise"):  # or a singular matrix would pass unnoticed
        return _wrap(getattr(get_cupy().linalg, name)(*_unwrap(arguments), **options))


def _solve(a: Any, b: Any) -> DeviceArray:
    """CuPy's does not broadcast batches. b is a matrix."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _call_linalg("solve", *[np.broadcast_to(x, batch + x.shape[-2:]).copy() for x in (a, b)])


def _compute_determinant(name: str, a: DeviceArray) -> Any:
    """Not under `errstate`: a singular matrix has a determinant."""
    return _wrap(getattr(get_cupy().linalg, name)(a.raw))


# CuPy's function of the same name takes the arguments that the ops give.
SAME_IN_CUPY = {
    *(np.broadcast_to, np.moveaxis, np.flip, np.split, np.stack, np.tensordot),
    *(np.sort, np.argsort, np.round, np.nonzero, np.argwhere, np.atleast_1d),
}
ADAPTERS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_call_method, f.__name__) for f in (np.sum, np.prod, np.any, np.all, np.argmax, np.argmin)},
    **{getattr(np.linalg, name): partial(_call_linalg, name) for name in ("inv", "cholesky", "eigh", "svd", "qr")},
    **dict.fromkeys([np.max, np.maximum.reduce], partial(_find_extreme, "max")),
    **dict.fromkeys([np.min, np.minimum.reduce], partial(_find_extreme, "min")),
    np.add.reduce: partial(_call_method, "sum"),
    np.add.accumulate: partial(_call_method, "cumsum"),
    np.multiply.accumulate: partial(_call_method, "cumprod"),
    np.matmul: partial(_call_cupy, "matmul"),
    np.where: _select,
    np.concatenate: _concatenate,
    np.isclose: partial(_compare, "isclose"),
    np.array_equal: partial(_compare, "array_equal"),
    np.linalg.solve: _solve,
    np.linalg.det: partial(_compute_determinant, "det"),
    np.linalg.slogdet: partial(_compute_determinant, "slogdet"),
    LazyArray.special: _apply_special,
}
