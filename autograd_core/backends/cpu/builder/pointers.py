"""Loads, stores and calls."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from autograd_core.backends.cpu.builder.control import emit_if_else, emit_vector_loop
from autograd_core.backends.cpu.builder.cross_lane import make_lane_indices, make_tail_mask, shuffle_lanes
from autograd_core.backends.cpu.builder.function import (
    ADDRESS,
    I8,
    I32,
    I64,
    call_intrinsic,
    current_function,
    emit_splat,
    get_builder,
    get_lane_count,
)
from autograd_core.backends.cpu.builder.values import Int, LaneCount, Scalar, Vec, as_int, as_vec, minimum, select
from autograd_core.backends.cpu.runtime.target import get_host_target


class Pointer(Scalar):
    """The address of an array element. Offsets are in elements. Lanes beyond `count` are not read or written."""

    def __init__(self, value: ir.Value, element_type: ir.Type) -> None:
        self.ir, self.element_type = value, element_type

    def wrap_value(self, value: ir.Value) -> Pointer:
        return Pointer(value, self.element_type)

    @staticmethod
    def from_address(address: Int) -> Pointer:
        """Return an int64 pointer to `address`."""
        return Pointer(get_builder().inttoptr(address.ir, ADDRESS), I64)

    @staticmethod
    def allocate_stack(element_count: int) -> Pointer:
        """Allocate `element_count` floats on the stack. They are valid until the kernel returns."""
        function = current_function.get()
        allocation = function.entry_builder.alloca(ir.ArrayType(function.scalar_type, element_count))
        allocation.type = ADDRESS  # otherwise llvmlite accepts only stores of the whole array
        return Pointer(allocation, function.scalar_type)

    def __add__(self, offset: Int | int) -> Pointer:
        if type(offset) is int and offset == 0:
            return self
        return self.wrap_value(get_builder().gep(self.ir, [as_int(offset).ir], source_etype=self.element_type))

    def __getitem__(self, offset: Int | int) -> Any:
        """Load an Int from an int64 array, or one float broadcast to every lane."""
        value = get_builder().load((self + offset).ir, typ=self.element_type)
        return Int(value) if self.element_type == I64 else Vec(emit_splat(value))

    def __setitem__(self, offset: Int | int, value: Int | int) -> None:
        get_builder().store(as_int(value).ir, (self + offset).ir)

    def load_scalar(self, offset: Int | int = 0) -> Vec:
        """Load one float as a scalar, which supports only addition and multiplication with scalars, and `store`."""
        return Vec(get_builder().load((self + offset).ir, typ=self.element_type))

    def _load_vector(self, count: LaneCount, suffix: str) -> ir.Value:
        vector_type = ir.VectorType(self.element_type, get_lane_count())
        if count is None:
            return get_builder().load(self.ir, typ=vector_type, align=1)
        return call_intrinsic(
            f"llvm.masked.load.{suffix}.p0", vector_type, self.ir, I32(1), make_tail_mask(count).ir, vector_type(None)
        )

    def load(self, offset: Int | int = 0, count: LaneCount = None) -> Vec:
        """Load a vector. Lanes beyond `count` are 0."""
        return Vec((self + offset)._load_vector(count, current_function.get().intrinsic_suffix))

    def load_booleans(self, offset: Int, count: LaneCount) -> Vec:
        """Load a vector of booleans as the floats 0 and 1."""
        flags = (Pointer(self.ir, I8) + offset)._load_vector(count, f"v{get_lane_count()}i8")
        return select(Vec(get_builder().icmp_unsigned("!=", flags, flags.type(None))), as_vec(1), 0)

    def store(self, offset: Int | int, value: Vec | float, count: LaneCount = None, is_cold: bool = False) -> None:
        """Store the first `count` lanes. If `is_cold`, a partial store is optimized for compile time, not run time."""
        vector, target = as_vec(value), self + offset
        if count is None:
            get_builder().store(vector.ir, target.ir, align=1)
        elif get_host_target().has_slow_masked_stores and not is_cold:
            target._store_in_halves(vector, count)
        else:
            target._store_masked(vector, make_tail_mask(count))

    def _store_masked(self, vector: Vec, mask: Vec) -> None:
        name = f"llvm.masked.store.v{vector.ir.type.count}f{8 * current_function.get().dtype.itemsize}.p0"
        call_intrinsic(name, ir.VoidType(), vector.ir, self.ir, I32(1), mask.ir)

    def _store_in_halves(self, vector: Vec, count: Int) -> None:
        """Store two overlapping half vectors, or one masked half vector if `count` is less than half the lanes."""
        half = get_lane_count() // 2
        low = shuffle_lanes(vector, vector, list(range(half)))
        for has_full_half in emit_if_else(count >= half):
            if has_full_half:
                spilled, start = Pointer.allocate_stack(get_lane_count()), minimum(count, get_lane_count()) - half
                spilled.store(0, vector)
                self.store(0, low)
                self.store(start, Vec(get_builder().load((spilled + start).ir, typ=low.ir.type, align=1)))
            else:
                self._store_masked(low, shuffle_lanes(mask := make_tail_mask(count), mask, list(range(half))))

    def store_scalar(self, offset: Int | int, value: Vec) -> None:
        """Store only the first lane of `value`."""
        get_builder().store(get_builder().extract_element(value.ir, I32(0)), (self + offset).ir)

    def accumulate(self, offset: Int | int, value: Vec, count: LaneCount = None) -> None:
        """Add `value` to the vector in memory at `offset`."""
        self.store(offset, self.load(offset, count) + value, count)

    def fill_zeros(self, start: Int | int, stop: Int) -> None:
        for offset, count in emit_vector_loop(start, stop):
            self.store(offset, 0.0, count, is_cold=True)

    def prefetch(self, offset: Int | int) -> None:
        """Prefetch a cache line into L2. An invalid address does not fault."""
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), (self + offset).ir, I32(0), I32(2), I32(1))

    def _make_strided_operands(self, stride: Int, count: LaneCount) -> tuple[ir.Value, ...]:
        """Return the operands of LLVM's gather and scatter intrinsics: addresses, alignment and mask."""
        itemsize = current_function.get().dtype.itemsize
        offsets = get_builder().mul(make_lane_indices(I64), emit_splat((stride * itemsize).ir))
        addresses = get_builder().add(emit_splat(get_builder().ptrtoint(self.ir, I64)), offsets)
        mask = make_tail_mask(as_int(get_lane_count()) if count is None else count)
        return get_builder().inttoptr(addresses, ir.VectorType(ADDRESS, get_lane_count())), I32(itemsize), mask.ir

    def gather(self, stride: Int, count: LaneCount) -> Vec:
        """Load elements that are `stride` elements apart."""
        vector_type = current_function.get().vector_type
        name = f"llvm.masked.gather.{current_function.get().intrinsic_suffix}.v{get_lane_count()}p0"
        return Vec(call_intrinsic(name, vector_type, *self._make_strided_operands(stride, count), vector_type(None)))

    def scatter(self, stride: Int, value: Vec, count: LaneCount) -> None:
        name = f"llvm.masked.scatter.{current_function.get().intrinsic_suffix}.v{get_lane_count()}p0"
        call_intrinsic(name, ir.VoidType(), value.ir, *self._make_strided_operands(stride, count))


class IndexPointer(Pointer):
    """A pointer to int64. Annotate a kernel parameter with it to receive an index array instead of floats."""

    def __init__(self, value: ir.Value) -> None:
        super().__init__(value, I64)


def emit_call(address: Int | int, *arguments: Pointer | Int | int) -> None:
    """Emit a call to the function at `address`, and discard its return value."""
    values = [(x if isinstance(x, Pointer) else as_int(x)).ir for x in arguments]
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    get_builder().call(get_builder().inttoptr(as_int(address).ir, signature.as_pointer()), values)
