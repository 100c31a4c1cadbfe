"""Folds batch norm into the convolution before it, and padding into the max pooling after it."""

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from autograd_core.backends.cpu.launch_recorder import prepare_weights
from autograd_core.backends.dispatch import KernelReference, cpu_kernels, has_kernels, try_kernel, tuned
from autograd_core.backends.window import Window
from autograd_core.compiler.cpu.kernel_table import has_kernel
from autograd_core.compiler.ir import Instruction, Program, make_internal_op
from autograd_core.op import OPS, Op


def _define_cached_op(name: str, formula: Callable[..., Any]) -> Op:
    """Return an elementwise op on weights, whose result is kept in the WeightCache."""

    def evaluate_formula(*operands: Any) -> Any:
        return try_kernel(cpu_kernels.evaluate_elementwise, formula, operands)

    def compute_result(*operands: Any) -> Any:
        return formula(*operands)

    kernel = vars(compute_result)["kernel"] = KernelReference(name)
    kernel.function = lambda *operands: prepare_weights(evaluate_formula, *operands)
    return make_internal_op(name, compute_result)


SCALE = _define_cached_op("fold_scale", lambda variance, weight, eps: weight / np.sqrt(variance + eps))
SCALED_FILTERS = _define_cached_op("fold_filters", lambda w, scale: w * scale)
SHIFTED_BIAS = _define_cached_op("fold_bias", lambda mean, scale, shift, bias: (bias - mean) * scale + shift)


@tuned(cpu_kernels.max_pool)
def _pool_with_padding(x: np.ndarray, window: Window) -> np.ndarray:
    padded = OPS["pad"].forward(x, _get_pad_widths(window.padding), -math.inf)
    return OPS["max_pool2d"].forward(padded, window._replace(padding=(0, 0)))


PADDED_MAX_POOL = make_internal_op("max_pool2d", _pool_with_padding)


def _get_pad_widths(padding: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    return tuple((width, width) for width in (0, 0, *padding))


def _match_op(value: Any, name: str, operand_count: int) -> tuple[Any, ...]:
    """Return the operands of `value` if its op has `name`, and otherwise `operand_count` Nones."""
    return value.operands if type(value) is Instruction and value.op is OPS[name] else (None,) * operand_count


def find_pool_padding(padded: Any, window: Window) -> tuple[Instruction, Window] | None:
    """If max pooling reads an image that is padded with -inf, return that image and a window with the padding."""
    x, widths, fill = _match_op(padded, "pad", 3)
    if x is None or type(fill) is not float or fill != -math.inf or window.dilation != (1, 1):
        return None
    padding = widths[2][0], widths[3][0]
    if widths != _get_pad_widths(padding) or any(width >= size for width, size in zip(padding, window.size)):
        return None
    return x, window._replace(padding=padding)


def _fold_padding(pool: Instruction) -> Instruction:
    operands = find_pool_padding(*pool.operands)
    return (
        pool if operands is None else Instruction(PADDED_MAX_POOL, operands, pool.shape, pool.dtype, order=pool.order)
    )


def _fold_batch_norm(norm: Instruction, steps: list[Instruction], frozen_inputs: Container[Any]) -> Instruction:
    conv, *vectors = norm.operands
    x, w, bias, window = _match_op(conv, "conv2d", 4)
    mean, scale, shift = (_match_op(vector, "reshape", 2)[0] for vector in vectors)
    weight, inverse_std = _match_op(scale, "mul", 2)
    variance, eps = _match_op(_match_op(inverse_std, "rsqrt", 1)[0], "add", 2)
    weights = [w, mean, shift, weight, variance, *([] if bias is None else [bias])]
    if type(eps) is not float or not all(value in frozen_inputs and value.dtype == norm.dtype for value in weights):
        return norm
    has_channel_vectors = all(value.shape == w.shape[:1] for value in weights[1:]) and all(
        vector.shape == (1, w.shape[0], 1, 1) for vector in vectors
    )
    if not has_channel_vectors or not has_kernel(conv) or 0 in (*x.shape, *conv.shape):
        return norm

    def add_step(op: Op, shape: tuple[int, ...], *operands: Any) -> Instruction:
        steps.append(Instruction(op, operands, shape, norm.dtype))
        return steps[-1]

    scale, column_shape = add_step(SCALE, mean.shape, variance, weight, eps), (w.shape[0], 1, 1, 1)
    w = add_step(SCALED_FILTERS, w.shape, w, add_step(OPS["reshape"], column_shape, scale, column_shape))
    bias = add_step(SHIFTED_BIAS, mean.shape, mean, scale, shift, 0.0 if bias is None else bias)
    return conv.replace_operands(x, w, bias, window)


def fold_layers(program: Program, frozen_inputs: Container[Instruction]) -> Program:
    """Batch norm is folded only if it and the filters are in `frozen_inputs`."""
    users, outputs, old_steps = program.find_users(), set(program.outputs), iter(program.steps)

    def rewrite_step(step: Instruction, steps: list[Instruction]) -> Instruction:
        old = next(old_steps)
        if (
            step.op in (OPS["normalize"], OPS["max_pool2d"])
            and len(users[x := old.operands[0]]) == 1
            and x not in outputs
        ):
            step = _fold_batch_norm(step, steps, frozen_inputs) if step.op is OPS["normalize"] else _fold_padding(step)
        steps.append(step)
        return step

    return program.rewrite_instructions(rewrite_step) if has_kernels() else program
