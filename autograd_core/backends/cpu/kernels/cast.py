"""Casts from or to float32 and float64, and between float16 and float32, which NumPy converts in software."""

from typing import Any

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.allocator import empty_in_order
from autograd_core.backends.cpu.builder import (
    I32,
    Chunk,
    Int,
    Pointer,
    Vec,
    emit_loop,
    get_builder,
    get_lane_count,
    minimum,
)
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_streaming_chunk_count
from autograd_core.backends.cpu.runtime.target import get_host_target
from autograd_core.backends.strides import get_memory_order
from autograd_core.dtypes import float16, float32, float64, is_boolean, is_floating

LLVM_TYPES = {np.dtype(code): ir.IntType(8 * np.dtype(code).itemsize) for code in ["?", "u1", "i1", "i2", "i4", "i8"]}
LLVM_TYPES |= {float32: ir.FloatType(), float64: ir.DoubleType()}


def _emit_conversion(
    x: ir.Value, source_dtype: np.dtype[Any], target_dtype: np.dtype[Any], vector_type: ir.Type
) -> ir.Value:
    """Convert `x`. At least one of `source_dtype` and `target_dtype` is floating-point."""
    builder = get_builder()
    if is_floating(source_dtype) and is_floating(target_dtype):
        return (builder.fpext if source_dtype.itemsize < target_dtype.itemsize else builder.fptrunc)(x, vector_type)
    if is_boolean(target_dtype):
        return builder.zext(builder.fcmp_unordered("!=", x, x.type(None)), vector_type)
    if is_boolean(source_dtype):
        return builder.uitofp(builder.icmp_unsigned("!=", x, x.type(None)), vector_type)
    if is_floating(target_dtype):
        return (builder.uitofp if source_dtype.kind == "u" else builder.sitofp)(x, vector_type)
    if target_dtype.itemsize < 4:  # through int32, so that values out of range wrap around as in NumPy
        return builder.trunc(builder.fptosi(x, ir.VectorType(I32, get_lane_count())), vector_type)
    return builder.fptosi(x, vector_type)


@Kernel
def _cast_elements(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, size: Int, *, source_dtype: Any, target_dtype: Any
) -> None:
    """Each chunk must have at least one full vector. Its last vector overlaps the previous one."""
    first, last = chunk.get_bounds(size)
    source_type, target_type = (LLVM_TYPES.get(dtype, ir.HalfType()) for dtype in (source_dtype, target_dtype))
    source, target = Pointer(x.ir, source_type), Pointer(out.ir, target_type)
    vector_type = ir.VectorType(target_type, get_lane_count())
    for start in emit_loop(first, last, get_lane_count()):
        offset = minimum(start, last - get_lane_count())
        converted = _emit_conversion(source.load(offset).ir, source_dtype, target_dtype, vector_type)
        target.store(offset, Vec(converted))


def cast_array(x: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """Return `x.astype(dtype)`, or None if `x` is small or not dense, or the dtypes are unsupported."""
    source_dtype, order = x.dtype, get_memory_order(x)
    dtypes = {source_dtype, dtype}
    is_supported = len(dtypes) == 2 and dtypes <= LLVM_TYPES.keys() and any(map(is_floating, dtypes))
    # Every processor with AVX2 has the instructions; on another, LLVM might call a runtime library that is not linked.
    is_supported |= dtypes == {float16, float32} and get_host_target().vector_bytes >= 32
    if not is_supported or x.size < 64 or not x.transpose(order).flags.c_contiguous:
        return None
    out = empty_in_order(x.shape, dtype, order)
    _cast_elements(
        np.dtype(np.float32),
        choose_streaming_chunk_count(x.size, 16384),
        x,
        out,
        x.size,
        source_dtype=source_dtype,
        target_dtype=dtype,
    )
    return out
