"""The LLVM function under construction, and the primitive instructions that the rest of the builder uses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.runtime.target import get_host_target

I1, I8, I32, I64, ADDRESS = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()


class FunctionContext:
    """The IR builders and the element type of the function under construction."""

    def __init__(self, function: ir.Function, dtype: np.dtype[Any]) -> None:
        self.dtype, self.lane_count = dtype, get_host_target().vector_bytes // dtype.itemsize
        self.has_long_dependency_chain = False  # if so, the code is latency-bound
        self.entry_builder = ir.IRBuilder(function.append_basic_block())  # for the allocas
        self.builder = ir.IRBuilder(function.append_basic_block())

    @property
    def scalar_type(self) -> ir.Type:
        return ir.FloatType() if self.dtype.itemsize == 4 else ir.DoubleType()

    @property
    def vector_type(self) -> ir.VectorType:
        return ir.VectorType(self.scalar_type, self.lane_count)

    @property
    def intrinsic_suffix(self) -> str:
        """The vector type as it is mangled in the name of an LLVM intrinsic, such as `v8f32`."""
        return f"v{self.lane_count}f{8 * self.dtype.itemsize}"


current_function: ContextVar[FunctionContext] = ContextVar("function")


@contextmanager
def define_function(
    module: ir.Module, name: str, parameter_types: Sequence[ir.Type], dtype: Any
) -> Iterator[Sequence[Any]]:
    """Define a void function in `module`, and yield its parameters. The `with` block emits its body."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameter_types), name)
    context = FunctionContext(function, np.dtype(dtype))
    token = current_function.set(context)
    try:
        yield function.args
        context.entry_builder.branch(function.blocks[1])
        context.builder.ret_void()
    finally:
        current_function.reset(token)


def get_builder() -> ir.IRBuilder:
    return current_function.get().builder


def get_lane_count() -> int:
    """Return the number of elements in a Vec."""
    return current_function.get().lane_count


@contextmanager
def use_lane_count(lane_count: int) -> Iterator[None]:
    """Give each Vec `lane_count` lanes in this block. One that spans several registers interleaves their work."""
    function = current_function.get()
    previous, function.lane_count = function.lane_count, lane_count
    yield
    function.lane_count = previous


@contextmanager
def use_float64() -> Iterator[None]:
    """Give each Vec float64 lanes in this block."""
    function = current_function.get()
    previous, function.dtype = function.dtype, np.dtype(np.float64)
    yield
    function.dtype = previous


def call_intrinsic(name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    module = get_builder().module
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return get_builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def emit_splat(value: ir.Value) -> ir.Value:
    """Return a vector with `value` in every lane."""
    vector_type = ir.VectorType(value.type, get_lane_count())
    inserted = get_builder().insert_element(ir.Constant(vector_type, ir.Undefined), value, I32(0))
    return get_builder().shuffle_vector(inserted, inserted, ir.Constant(ir.VectorType(I32, get_lane_count()), None))
