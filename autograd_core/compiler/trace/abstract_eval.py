"""Abstract evaluation: infer the shape, dtype and memory order of a result by running its op on arrays without data."""

from contextlib import suppress
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.launch_recorder import LaunchRecorder
from autograd_core.backends.dispatch import has_kernels
from autograd_core.backends.strides import get_memory_order
from autograd_core.compiler.cpu.kernel_table import has_kernel, is_view, launch_kernel
from autograd_core.compiler.cuda.lowering import try_lowering
from autograd_core.compiler.ir import ArrayLayout, Instruction, map_operands
from autograd_core.dtypes import is_floating
from autograd_core.ops.shapes import compute_keepdims_shape, total


def _make_dummy_value(x: Instruction, shape: tuple[int, ...]) -> Any:
    """Floats and numbers are 1, a valid divisor. Integer arrays are 0, a valid index."""
    return x.dtype.type(1).item() if x.is_number else np.broadcast_to(x.dtype.type(is_floating(x.dtype)), shape)


def _make_meta_array(x: Instruction) -> np.ndarray:
    return empty(*ArrayLayout.from_instruction(x))


def abstract_eval(instruction: Instruction) -> bool:
    """Set the shape, dtype and order of `instruction`. Return False if that requires the real values."""
    op, operands, inputs = instruction.op, instruction.operands, instruction.inputs
    if any(x.is_cuda for x in inputs):
        if (lazy := try_lowering(instruction)) is not None:
            instruction.shape, instruction.dtype, instruction.is_cuda = lazy.shape, lazy.dtype, True
        return lazy is not None
    largest = max(inputs, key=lambda x: (len(x.shape), np.prod(x.shape)))
    if instruction.is_elementwise or op is total:
        element = op.forward(*map_operands(operands, Instruction, lambda x: _make_dummy_value(x, (1,) * len(x.shape))))
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        if op is total:
            _, axes, keepdims = operands
            shape = compute_keepdims_shape(shape, axes)
            shape = shape if keepdims else tuple(size for axis, size in enumerate(shape) if axis not in axes)
        instruction.shape, instruction.dtype = shape, element.dtype
        instruction.order = largest.order if len(largest.order) == len(shape) else tuple(range(len(shape)))
        return True
    instruction.dtype = next((x.dtype for x in inputs if is_floating(x.dtype)), largest.dtype)
    result = None
    if has_kernels() and (has_kernel(instruction) or is_view(instruction)):
        with LaunchRecorder(), suppress(NotImplementedError):
            result = launch_kernel(instruction, map_operands(operands, Instruction, _make_meta_array))
    if result is None and (op.is_registered or hasattr(op.forward, "kernel")):
        result = op.forward(*map_operands(operands, Instruction, lambda x: _make_dummy_value(x, x.shape)))
    if result is not None:
        instruction.shape, instruction.dtype = result.shape, result.dtype
        instruction.order = get_memory_order(np.asarray(result))
    return result is not None
