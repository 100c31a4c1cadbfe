"""Formulas along the last axis, written once for arrays, Tensors and kernels."""

from collections.abc import Callable, Sequence

from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.op import NUMBER_TYPES, Value
from autograd_core.ops.indexing import concatenate, getitem
from autograd_core.ops.shapes import total

MIN_KERNEL_SIZE = 64  # elements; NumPy would need many passes over the data


def _compute_row_mean(term: Value) -> Value:
    return total(term, (term.ndim - 1,), True) / term.shape[-1]


def _split_last_axis(x: Value, width: int) -> Value:
    if type(x) in NUMBER_TYPES or not x.shape:
        return x
    if x.shape[-1] == width:
        return [x]
    return [getitem(x, (..., slice(start, start + width))) for start in range(0, x.shape[-1], width)]


@tuned(cpu_kernels.evaluate_rowwise, MIN_KERNEL_SIZE)
def apply_rowwise(formula: Callable[..., Sequence[Value]], width: int, *operands: Value) -> Value:
    """Evaluate `formula(mean, *operands)`, passing each array as a list of chunks of `width` columns.

    The arrays have the same leading axes, and `mean` averages along the last axis of a chunk. The results are
    concatenated along the last axis.
    """
    results = formula(_compute_row_mean, *[_split_last_axis(x, width) for x in operands])
    return results[0] if len(results) == 1 else concatenate(results[0].ndim - 1, (width,) * len(results), *results)
