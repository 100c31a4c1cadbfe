"""Building blocks of the vector math functions, and floored division."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.builder import (
    Variable,
    Vec,
    as_vec,
    call_intrinsic,
    current_function,
    emit_if,
    emit_splat,
    fma,
    get_builder,
    is_any_lane_set,
    select,
)


def wrap_instruction(name: str, *leading_arguments: str) -> Callable[..., Vec]:
    return lambda *operands: Vec(
        getattr(get_builder(), name)(*leading_arguments, *(operand.ir for operand in operands))
    )


def wrap_intrinsic(name: str) -> Callable[..., Vec]:
    """Wrap the intrinsic `llvm.<name>`. If the processor has no such instruction, LLVM calls libm for each lane."""

    def emit_intrinsic(*operands: Vec | float) -> Vec:
        function = current_function.get()
        return Vec(
            call_intrinsic(
                f"llvm.{name}.{function.intrinsic_suffix}", function.vector_type, *(as_vec(x).ir for x in operands)
            )
        )

    return emit_intrinsic


exact_fma, copysign, rint = wrap_intrinsic("fma"), wrap_intrinsic("copysign"), wrap_intrinsic("rint")


def get_finfo() -> Any:
    return np.finfo(current_function.get().dtype)


def splat_integer(value: int) -> ir.Value:
    return emit_splat(ir.IntType(get_finfo().bits)(value))


def to_bits(x: Vec) -> ir.Value:
    return get_builder().bitcast(x.ir, splat_integer(0).type)


def from_bits(bits: ir.Value) -> Vec:
    return Vec(get_builder().bitcast(bits, current_function.get().vector_type))


def select_by_precision(for_float32: int, for_float64: int) -> int:
    return for_float32 if get_finfo().bits == 32 else for_float64


def evaluate_polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    current_function.get().has_long_dependency_chain = True
    if len(coefficients) > 8:  # split into even and odd terms, to halve the dependency chain
        square = x * x
        return fma(evaluate_polynomial(square, coefficients[1::2]), x, evaluate_polynomial(square, coefficients[::2]))
    result = as_vec(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def clip(x: Vec, low: float, high: float) -> Vec:
    return select(x > high, high, select(x < low, low, x))


def sign(x: Vec) -> Vec:
    return select(x > 0, 1.0, select(x < 0, -1.0, x))


def select_slow_path(needs_slow_path: Vec, compute_slow: Callable[[], Vec], fast_result: Vec) -> Vec:
    """Return `select(needs_slow_path, compute_slow(), fast_result)`, skipping the slow path if no lane needs it."""
    result = Variable(fast_result)
    with emit_if(is_any_lane_set(needs_slow_path)):
        result.value = select(needs_slow_path, compute_slow(), fast_result)
    return result.value


def _compute_truncated_remainder(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """Return the exact `fmod(x, y)`, and a mask of the lanes where `y` must be added to give it the sign of `y`."""
    quotient = np.trunc(x / y)
    is_exact = (abs(quotient) < 2.0 ** (get_finfo().nmant - 1)) & (abs(y) < np.inf)
    residual = select_slow_path(~is_exact, lambda: wrap_instruction("frem")(x, y), exact_fma(-quotient, y, x))
    return residual, (residual != 0) & ((residual < 0) ^ (y < 0))


def remainder(x: Vec, y: Vec) -> Vec:
    residual, has_wrong_sign = _compute_truncated_remainder(x, y)
    return copysign(select(has_wrong_sign, residual + y, residual), y)


def floor_divide(x: Vec, y: Vec) -> Vec:
    residual, has_wrong_sign = _compute_truncated_remainder(x, y)
    quotient = (x - residual) / y - select(has_wrong_sign, as_vec(1), 0)
    return select(
        y == 0, x / y, copysign(np.floor(quotient) + select(quotient - np.floor(quotient) > 0.5, as_vec(1), 0), x / y)
    )


def fmod(x: Vec, y: Vec) -> Vec:
    return copysign(remainder(abs(x), abs(y)), x)


def hypot(x: Vec, y: Vec) -> Vec:
    """Scale by the larger magnitude, so that the square neither overflows nor underflows."""
    larger, smaller = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    ratio = select(larger == 0, as_vec(0), smaller / larger)
    return select((abs(x) == np.inf) | (abs(y) == np.inf), as_vec(np.inf), larger * np.sqrt(fma(ratio, ratio, 1)))
