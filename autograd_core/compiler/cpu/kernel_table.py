"""The mapping from ops to CPU kernels. These are the same kernels that eager ops use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.compiler.ir import Instruction, get_ops
from autograd_core.compiler.passes.slice_gradients import SCATTER_SLICES
from autograd_core.dtypes import is_floating
from autograd_core.op import OPS, Op
from autograd_core.ops.indexing import Index


def _launch_matmul(a: np.ndarray, b: np.ndarray) -> Any:
    out = try_kernel(cpu_kernels.matmul, a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, None)
    return out[(..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))]


def _index_as_view(x: np.ndarray, index: Index) -> np.ndarray:
    """Return `x[index]` as a view, even of a single element."""
    return x[index if any(item is ... for item in index) else (*index, ...)]


VIEW_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    OPS["reshape"]: lambda x, shape: try_kernel(cpu_kernels.reshape, x, shape),  # copies only if it must
    OPS["permute"]: np.ndarray.transpose,
    OPS["broadcast"]: np.broadcast_to,
    OPS["index"]: _index_as_view,
    OPS["flip"]: np.flip,
    OPS["diagonal"]: lambda x, offset: x.diagonal(offset, -2, -1),
}
GEMM_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    OPS["matmul"]: _launch_matmul,
    OPS["linear"]: lambda x, w, b: try_kernel(cpu_kernels.matmul, x, w.T, b),
}
# Their forward functions can be recorded directly: they move data with `copy_into`, or call a kernel for large arrays.
RECORDABLE_OPS = get_ops("cat", "stack", "roll", "pad", "scatter_add", "index_put", "cumsum", "cumprod")
KERNEL_OPS = {*GEMM_FUNCTIONS, *RECORDABLE_OPS, SCATTER_SLICES, OPS["sum"]}  # in addition to those that are `tuned`


def _has_only_basic_indices(instruction: Instruction) -> bool:
    indices = [item for x in instruction.operands if type(x) is tuple for item in x]
    return not any(isinstance(item, Instruction | np.ndarray | list | bool) for item in indices)


def is_view(instruction: Instruction) -> bool:
    is_view_op = instruction.op in VIEW_FUNCTIONS
    return is_view_op and _has_only_basic_indices(instruction) and not instruction.operands[0].is_number


def has_kernel(instruction: Instruction) -> bool:
    op, float_dtypes = instruction.op, {x.dtype for x in (instruction, *instruction.inputs) if is_floating(x.dtype)}
    is_supported_op = op in KERNEL_OPS or hasattr(op.forward, "kernel")
    is_supported_dtype = float_dtypes == {instruction.dtype} and instruction.dtype.char in "fd"
    return is_supported_op and is_supported_dtype and _has_only_basic_indices(instruction)


def launch_kernel(instruction: Instruction, operands: tuple[Any, ...]) -> Any:
    """Return the result array, or None if the kernel does not support `operands`."""
    op = instruction.op
    if hasattr(op.forward, "kernel"):
        return try_kernel(op.forward.kernel, *operands)
    return (VIEW_FUNCTIONS.get(op) or GEMM_FUNCTIONS.get(op) or op.forward)(*operands)
