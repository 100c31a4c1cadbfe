"""Batch rules, which apply an op to a whole batch at once. Each returns its result with the batch along dim 0."""

from collections.abc import Callable
from typing import Any

from autograd_core.dtypes import promote_dtypes
from autograd_core.eager.batched_tensor import BATCH_RULES, FALLBACK_KEY, BatchRule, Level, is_batched_at, to_physical
from autograd_core.functions.indexing import get_items
from autograd_core.functions.shapes import transpose
from autograd_core.functions.split_concat import stack
from autograd_core.op import Family, Op
from autograd_core.ops import convolution
from autograd_core.tensors import Tensor, apply, as_tensor
from autograd_core.views.view import make_view


def register_batch_rule(*keys: str | Family) -> Callable[[BatchRule], BatchRule]:
    def register_rule(rule: BatchRule) -> BatchRule:
        BATCH_RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register_rule


def _as_physical(x: Any, level: Level) -> Tensor:
    return to_physical(as_tensor(x), level)


def _align_dims(x: Any, level: Level, ndim: int) -> Any:
    """Insert dims of size 1 after the batch dim, so that `x` broadcasts against samples with `ndim` dims."""
    if not is_batched_at(x, level):
        return x
    return x.physical if x.ndim == ndim else x.physical.reshape(level.size, *(1,) * (ndim - x.ndim), *x.shape)


@register_batch_rule(FALLBACK_KEY)
def _loop_over_samples(op: Op, level: Level, *operands: Any) -> Tensor:
    results = [
        apply(op, *[x.physical[index] if is_batched_at(x, level) else x for x in operands])
        for index in range(level.size)
    ]
    return stack(results)


@register_batch_rule(Family.ELEMENTWISE, Family.SELECT)
def _batch_elementwise(op: Op, level: Level, *operands: Any) -> Tensor:
    ndim = max(getattr(x, "ndim", 0) for x in operands)
    if any(is_batched_at(x, level) and not x.ndim for x in operands):
        operands = _promote_scalar_samples(op, level, operands)
    return apply(op, *[_align_dims(x, level, ndim) for x in operands])


def _promote_scalar_samples(op: Op, level: Level, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Promote each 0-d sample as a scalar, although its physical tensor is an array."""
    start = op.condition_count
    typed = [x for x in operands[start:] if hasattr(x, "dtype")]
    dtype = promote_dtypes([x.dtype for x in typed if x.ndim], [x.dtype for x in typed if not x.ndim], ())
    return (
        *operands[:start],
        *(x.to(dtype) if is_batched_at(x, level) and not x.ndim else x for x in operands[start:]),
    )


@register_batch_rule(
    "cast",
    "clone",
    "conj",
    "complex_abs",
    "angle",
    "sgn",
    "fft",
    "rfft",
    "irfft",
    "indicators",
    "inv",
    "pinv",
    "matrix_exp",
    "det",
    "cofactors",
    "cholesky",
    "standardize",
    "glu",
    "resample",
    "signed_resample",
)
def _batch_trailing_dims(op: Op, level: Level, x: Any, *static_args: Any) -> Tensor:
    return apply(op, x.physical, *static_args)


@register_batch_rule("real", "imag", "view_as_real", "view_as_complex")
def _batch_complex_view(op: Op, level: Level, x: Any, *_: None) -> Tensor:
    return make_view(op, x.physical, None)


@register_batch_rule("complex")
def _batch_complex(op: Op, level: Level, x: Any, y: Any) -> Tensor:
    ndim = max(getattr(x, "ndim", 0), y.ndim)
    return apply(op, _align_dims(x, level, ndim), _align_dims(y, level, ndim))


@register_batch_rule(Family.REDUCTION, Family.SLICEWISE, "sum", "mean", "flip", "roll", "all", "any")
def _batch_over_axes(op: Op, level: Level, x: Any, axes: tuple[int, ...], *static_args: Any) -> Tensor:
    return apply(op, x.physical, tuple(axis + 1 for axis in axes), *static_args)


@register_batch_rule("cumsum", "cumprod", "argmax", "argmin", "argsort", "running_extrema", "mode_index")
def _batch_along_axis(op: Op, level: Level, x: Any, axis: int | None, *static_args: Any) -> Tensor:
    if axis is None:
        indices = apply(op, x.physical.reshape(level.size, x.numel()), 1, False)
        return indices.reshape(level.size, *(1,) * x.ndim) if static_args[0] else indices
    return apply(op, x.physical, axis + 1, *static_args)


# These go through the public methods, so that a view of a sample is a view of the batch.
BATCH_RULES["reshape"] = lambda op, level, x, shape: x.physical.reshape(level.size, *shape)
BATCH_RULES["permute"] = lambda op, level, x, axes: x.physical.permute(0, *(axis + 1 for axis in axes))
BATCH_RULES["broadcast"] = lambda op, level, x, shape: _align_dims(x, level, len(shape)).expand(level.size, *shape)
BATCH_RULES["diagonal"] = lambda op, level, x, offset: x.physical.diagonal(offset, -2, -1)
BATCH_RULES["slide"] = lambda op, level, x, geometry: x.physical.unfold(geometry[0] + 1, *geometry[1:])
BATCH_RULES["resample_flat"] = lambda op, level, x, matrix, shape: apply(op, x.physical, matrix, (level.size, *shape))
BATCH_RULES["pad"] = lambda op, level, x, widths, fill: apply(op, x.physical, ((0, 0), *widths), fill)
BATCH_RULES["cat"] = lambda op, level, axis, sizes, *xs: apply(
    op, axis + 1, sizes, *[_as_physical(x, level) for x in xs]
)
BATCH_RULES["stack"] = lambda op, level, axis, *xs: apply(op, axis + 1, *[_as_physical(x, level) for x in xs])


# Indexing may move dims to the front, but never moves a trailing one. So these rules put the batch dim last.


def _move_batch_last(x: Any, level: Level) -> Tensor:
    return _as_physical(x, level).movedim(0, -1)


def _extend_index(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add a full slice for the trailing batch dim."""
    return (*index, slice(None)) if any(item is ... for item in index) else (*index, ..., slice(None))


@register_batch_rule("index")
def _batch_index(op: Op, level: Level, x: Any, index: Any) -> Tensor:
    return get_items(_move_batch_last(x, level), _extend_index(index)).movedim(-1, 0)


@register_batch_rule("scatter_add")
def _batch_scatter_add(op: Op, level: Level, values: Any, index: Any, shape: Any) -> Tensor:
    return apply(op, _move_batch_last(values, level), _extend_index(index), (*shape, level.size)).movedim(-1, 0)


@register_batch_rule("index_put", "index_add")
def _batch_index_put(op: Op, level: Level, x: Any, values: Any, index: Any) -> Tensor:
    return apply(op, _move_batch_last(x, level), _move_batch_last(values, level), _extend_index(index)).movedim(-1, 0)


@register_batch_rule("solve", "solve_triangular", "det_hvp")
def _batch_solve(op: Op, level: Level, a: Any, b: Any, *static_args: Any) -> Tensor:
    ndim = max(a.ndim, b.ndim)
    return apply(op, _align_dims(a, level, ndim), _align_dims(b, level, ndim), *static_args)


@register_batch_rule("recur")
def _batch_recur(op: Op, level: Level, input_projection: Any, state: Any, w: Any, b: Any, cell: Any) -> Tensor:
    if is_batched_at(w, level) or is_batched_at(b, level):
        return _loop_over_samples(op, level, input_projection, state, w, b, cell)
    out = apply(
        op,
        _as_physical(input_projection, level).movedim(0, 1).flatten(1, 2),
        _as_physical(state, level).flatten(0, 1),
        w,
        b,
        cell,
    )
    return out.unflatten(1, (level.size, len(state))).movedim(1, 0)


@register_batch_rule("matmul")
def _batch_matmul(op: Op, level: Level, a: Any, b: Any) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if b.ndim == 1:
        return to_physical((a @ b[:, None]).squeeze(-1), level)
    if a.ndim == 1:
        return to_physical((a[None] @ b).squeeze(-2), level)
    ndim = max(a.ndim, b.ndim)
    return _align_dims(a, level, ndim) @ _align_dims(b, level, ndim)


@register_batch_rule("linear")
def _batch_linear(op: Op, level: Level, x: Any, w: Any, b: Any) -> Tensor:
    product = as_tensor(x) @ as_tensor(w).mT
    return to_physical(product if b is None else product + b, level)


@register_batch_rule("windows", "first_maximum", "argmax_offsets", "max_pool2d", "avg_pool2d", "overlap_add")
def _batch_image_op(op: Op, level: Level, x: Any, *static_args: Any) -> Tensor:
    """Merge the vmap dim into the images' batch dim."""
    if op is convolution.overlap_add or op is convolution.conv2d_input_gradient:
        static_args = (*static_args[:-1], (level.size * len(x), *static_args[-1][1:]))
    return apply(op, x.physical.flatten(0, 1), *static_args).unflatten(0, (level.size, len(x)))


# With per-sample filters, a convolution is a batched matrix product over the patches.


def _extract_patches(x: Any, window: Any) -> Tensor:
    """Return shape (N, rows, columns, window height × window width × C)."""
    return apply(convolution.windows, as_tensor(x), window).permute(0, 2, 3, 4, 5, 1).flatten(3)


@register_batch_rule("conv2d")
def _batch_conv2d(op: Op, level: Level, x: Any, w: Any, b: Any, window: Any) -> Tensor:
    if is_batched_at(w, level) and window.groups > 1:
        return _loop_over_samples(op, level, x, w, b, window)
    if is_batched_at(w, level):
        out = (_extract_patches(x, window) @ w.permute(0, 2, 3, 1).flatten(1).T).permute(0, 3, 1, 2)
    elif is_batched_at(b, level):
        out = apply(op, x, w, None, window)
    else:
        return _batch_image_op(op, level, x, w, b, window)
    return to_physical(out if b is None else out + b[:, None, None], level)


@register_batch_rule("conv2d_input_gradient")
def _batch_conv2d_input_gradient(op: Op, level: Level, g: Any, w: Any, window: Any, shape: Any) -> Tensor:
    if not is_batched_at(w, level):
        return _batch_image_op(op, level, g, w, window, shape)
    if window.groups > 1:
        return _loop_over_samples(op, level, g, w, window, shape)
    patches = (as_tensor(g).permute(0, 2, 3, 1) @ w.flatten(1)).unflatten(3, w.shape[1:]).permute(0, 3, 1, 2, 4, 5)
    return to_physical(apply(convolution.overlap_add, patches, window, shape), level)


@register_batch_rule("conv2d_weight_gradient")
def _batch_conv2d_weight_gradient(op: Op, level: Level, g: Any, x: Any, window: Any) -> Tensor:
    if window.groups > 1:
        return _loop_over_samples(op, level, g, x, window)
    product = transpose(as_tensor(g), 0, 1).flatten(1) @ _extract_patches(x, window).flatten(0, 2)
    return to_physical(product.unflatten(1, (*window.size, x.shape[1])).permute(0, 3, 1, 2), level)
