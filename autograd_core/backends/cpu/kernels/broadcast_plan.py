"""Plans how a kernel reads the operands of an elementwise expression, once per set of shapes and strides.

The result is viewed as a matrix in memory order: the outer axes form the rows, and the inner axes the columns. A
broadcast operand is then a ROW (such as a bias), a COLUMN (such as a per-sample mean) or a BROADCAST_SCALAR. An
operand whose rows are contiguous but not adjacent (such as a slice) is STRIDED: a table has the offset of each row.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    IndexPointer,
    Int,
    LaneCount,
    Vec,
    as_vec,
    ceil_div,
    current_function,
    resize_splat,
)
from autograd_core.backends.cpu.kernels.copy import copy_array
from autograd_core.backends.cpu.kernels.layout import to_memory_order
from autograd_core.backends.cpu.runtime.launch import get_broadcast_strides, make_offset_table
from autograd_core.backends.strides import compute_dense_strides, compute_memory_order
from autograd_core.backends.trace_state import compile_state
from autograd_core.dtypes import is_boolean

# An operand's role is one of these, or an inlined constant. BROADCAST_SCALAR is an array with one distinct element,
# and MASK is a FULL array of booleans.
FULL = "full"
MASK = "mask"
ROW = "row"
COLUMN = "column"
BROADCAST_SCALAR = "broadcast_scalar"
STRIDED = "strided"
ROW_OFFSETS = "row_offsets"  # not an operand: these tables follow the operands
NUMBER = "number"
UNUSED = "unused"
INLINED_EXPONENTS = {0.5, -0.5, 2.0}  # inlined, like small ints, so that x**2.0 becomes a multiplication
MIN_CHUNK_SIZE = 8192
MIN_STRIDED_WIDTH, MAX_STRIDED_ROWS = 8, 1 << 17  # for shorter or more rows, an operand is copied

ElementwiseExpression = Callable[..., Any]
Signature = tuple[Any, ...]
ndarray = np.ndarray


def make_signature(operands: Sequence[Any]) -> Signature:
    """Return one spec per operand: an array's (shape, strides, dtype), an inlined constant, or else its type."""
    specs: list[Any] = []
    for x in operands:
        if (cls := type(x)) is ndarray:
            specs.append((x.shape, x.strides, x.dtype))
        else:
            specs.append(x if (x in INLINED_EXPONENTS if cls is float else cls is int and -8 <= x <= 8) else cls)
    return tuple(specs)


class BroadcastPlan:
    """The role of each operand, and the conversion that it needs before a kernel can read it.

    The result has the layout of `layout_operand`. The default is the last of the largest operands, which in a VJP is a
    value from the forward pass. Raises NotImplementedError for unsupported operands.
    """

    def __init__(self, signature: Signature, layout_operand: Any = None) -> None:
        array_specs = [spec for spec in signature if type(spec) is tuple]
        float_dtypes = {dtype for _, _, dtype in array_specs if not is_boolean(dtype)}
        try:
            self.shape = np.broadcast_shapes(*(shape for shape, _, _ in array_specs))
        except ValueError:
            raise NotImplementedError(f"the operand shapes in signature={signature} do not broadcast") from None
        self.size = math.prod(self.shape)
        if not self.size:
            raise NotImplementedError(f"a kernel requires non-empty operands, got {signature=}")
        if len(float_dtypes) != 1 or (dtype := float_dtypes.pop()).char not in "fd":
            raise NotImplementedError(f"the non-boolean operands must be all float32 or all float64, got {signature=}")
        self.dtype, self.signature = dtype, signature
        layout_operand = layout_operand or max(
            array_specs[::-1], key=lambda spec: math.prod(self.shape[a] for a in self._find_varying_axes(spec))
        )
        self.order = compute_memory_order(
            self.shape, (0,) * (len(self.shape) - len(layout_operand[1])) + layout_operand[1]
        )
        self.strides = compute_dense_strides(self.shape, dtype.itemsize, self.order)
        self.axes = [axis for axis in self.order if self.shape[axis] > 1]
        self._offset_tables: list[np.ndarray] = []

    def _find_varying_axes(self, spec: Any) -> set[int]:
        """Return the axes of the result along which the operand with `spec` is not broadcast."""
        leading_rank = len(self.shape) - len(spec[0])
        return {leading_rank + axis for axis, (size, stride) in enumerate(zip(*spec[:2])) if size > 1 and stride}

    def _choose_role(self, spec: Any, outer_rank: int) -> Any:
        if type(spec) in (int, float):
            return spec
        if type(spec) is not tuple:
            return NUMBER if issubclass(spec, float | int | np.floating) else UNUSED
        if len(varying := self._find_varying_axes(spec)) == len(self.axes):
            return MASK if is_boolean(spec[2]) and spec[0] == self.shape else FULL
        if not varying:
            return BROADCAST_SCALAR
        return ROW if varying <= {*self.axes[outer_rank:]} else COLUMN if varying <= {*self.axes[:outer_rank]} else FULL

    def choose_outer_rank(self) -> int:
        """Return the number of outer axes that minimizes copying, with a penalty for rows too short to vectorize."""

        def estimate_cost(outer_rank: int) -> float:
            width = math.prod(self.shape[axis] for axis in self.axes[outer_rank:])
            roles = [self._choose_role(spec, outer_rank) for spec in self.signature]
            copied = roles.count(FULL) * self.size + roles.count(ROW) * width + roles.count(COLUMN) * self.size // width
            return copied + (COLUMN in roles) * 16 * self.size // width

        return min(range(len(self.axes) + 1), key=estimate_cost)

    def assign_roles(self, outer_rank: int, get_min_row_length: Callable[[int], int] = int) -> None:
        """Assign the roles. A ROW operand is repeated to at least `get_min_row_length(width)` elements."""
        self.width = math.prod(self.shape[axis] for axis in self.axes[outer_rank:])
        self.roles = tuple(self._choose_role(spec, outer_rank) for spec in self.signature)
        repeat_count = ceil_div(get_min_row_length(self.width), self.width)
        converters = [
            self._make_converter(spec, role, outer_rank, repeat_count) for spec, role in zip(self.signature, self.roles)
        ]
        self._converters = [(index, converter) for index, converter in enumerate(converters) if converter is not None]
        self._array_indices = [
            index for index, role in enumerate(self.roles) if role in (FULL, MASK, ROW, COLUMN, BROADCAST_SCALAR)
        ]
        self.argument_types = tuple(
            ndarray if index in self._array_indices else float for index in range(len(self.roles))
        )

    def try_strided_roles(self) -> None:
        """Reassign the roles, if other rows let the kernel read in place the FULL operands that would be copied."""
        if self.size < MIN_CHUNK_SIZE or all(self.roles[index] != FULL for index, _ in self._converters):
            return
        for outer_rank in range(1, len(self.axes)):
            row_shape = tuple(self.shape[axis] for axis in self.axes[:outer_rank])
            if math.prod(row_shape) > min(MAX_STRIDED_ROWS, self.size // MIN_STRIDED_WIDTH):
                return
            row_strides = {
                index: self._get_row_strides(spec, outer_rank)
                for index, spec in enumerate(self.signature)
                if self._choose_role(spec, outer_rank) == FULL and self._make_converter(spec, FULL, outer_rank, 1)
            }
            if row_strides and None not in row_strides.values():
                self.assign_roles(outer_rank)
                self._converters = [pair for pair in self._converters if pair[0] not in row_strides]
                self._offset_tables = [make_offset_table(row_shape, strides) for strides in row_strides.values()]
                roles = [STRIDED if index in row_strides else role for index, role in enumerate(self.roles)]
                self.roles = (*roles, *[ROW_OFFSETS] * len(row_strides))
                self.argument_types += (ndarray,) * len(row_strides)
                return

    def _get_row_strides(self, spec: Any, outer_rank: int) -> tuple[int, ...] | None:
        """Return an operand's element strides along the outer axes, or None unless its rows are contiguous."""
        shape, byte_strides, dtype = spec
        strides = get_broadcast_strides(shape, byte_strides, dtype.itemsize, len(self.shape))
        is_contiguous = all(strides[axis] * dtype.itemsize == self.strides[axis] for axis in self.axes[outer_rank:])
        return (
            tuple(strides[axis] for axis in self.axes[:outer_rank]) if is_contiguous and dtype == self.dtype else None
        )

    def _make_converter(self, spec: Any, role: Any, outer_rank: int, repeat_count: int) -> Callable[[Any], Any] | None:
        """Return a function that converts an operand for the kernel, or None if it needs no conversion."""
        if type(spec) is not tuple:
            return (lambda x: 0.0) if role == UNUSED else None
        shape, strides, dtype = spec
        if role == BROADCAST_SCALAR:
            return None if dtype == self.dtype else lambda x: np.array(x.item(0), self.dtype)
        if role == MASK or (role == FULL and shape == self.shape and dtype == self.dtype):
            dense = compute_dense_strides(shape, dtype.itemsize, self.order)
            is_ready = all(a == b or size == 1 for size, a, b in zip(shape, strides, dense))
            return None if is_ready else lambda x: to_memory_order(x, self.order)
        spanned = self.axes if role == FULL else self.axes[outer_rank:] if role == ROW else self.axes[:outer_rank]
        strides = (0,) * (len(self.shape) - len(shape)) + tuple(0 if n == 1 else s for n, s in zip(shape, strides))
        sizes = (repeat_count if role == ROW else 1, *(self.shape[axis] for axis in spanned))
        view_strides = (0, *(strides[axis] for axis in spanned))
        contiguous_strides = compute_dense_strides(sizes, dtype.itemsize, tuple(range(len(sizes))))
        if dtype == self.dtype and sizes[0] == 1 and view_strides[1:] == contiguous_strides[1:]:
            return None

        def expand_operand(x: np.ndarray) -> np.ndarray:
            return copy_array(empty(sizes, self.dtype), np.lib.stride_tricks.as_strided(x, sizes, view_strides))

        if math.prod(sizes) > 4096:
            return expand_operand
        flat_indices = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.shape).transpose(self.order)
        indices = np.resize(
            flat_indices[tuple(slice(None) if axis in spanned else 0 for axis in self.order)], math.prod(sizes)
        )
        # `take` gives the same result with less overhead, but cannot be recorded.
        return lambda x: (
            expand_operand(x) if compile_state.recording else x.take(indices).astype(self.dtype, copy=False)
        )

    def prepare_operands(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Return the converted operands, which the caller must keep alive, and their packed launch arguments."""
        prepared = list(operands)
        for index, converter in self._converters:
            prepared[index] = converter(prepared[index])
        packed_arguments = prepared.copy()
        for index in self._array_indices:
            packed_arguments[index] = id(prepared[index])
        if self._offset_tables:
            packed_arguments += map(id, self._offset_tables)
        return prepared, packed_arguments


def trace_expression(
    expression: ElementwiseExpression,
    roles: Any,
    arguments: Sequence[Any],
    offset: Int,
    row: Any,
    column: Int,
    count: LaneCount,
) -> list[Vec]:
    """Emit `expression` for the vector at `offset`, which is at `row` and `column`, and return its results."""

    def load_operand(role: Any, source: Any) -> Any:
        if role in (FULL, ROW):
            return source.load(offset if role == FULL else column, count)
        if role == STRIDED:
            return source.load(next(offset_tables)[row] + column, count)
        if role == MASK:
            return source.load_booleans(offset, count)
        if role in (COLUMN, BROADCAST_SCALAR):
            return source[row if role == COLUMN else 0]
        if role == NUMBER:
            return resize_splat(source)
        return None if role == UNUSED else role

    offset_tables = (IndexPointer(table.ir) for role, table in zip(roles, arguments) if role == ROW_OFFSETS)
    operands = [load_operand(role, source) for role, source in zip(roles, arguments) if role != ROW_OFFSETS]
    try:
        results = expression(*operands)
        vectors = [as_vec(result) for result in (results if isinstance(results, tuple) else [results])]
    except (TypeError, AttributeError, ValueError) as error:
        raise NotImplementedError(f"expression cannot be traced with Vec operands: {error}") from error
    is_passthrough = not isinstance(results, tuple) and any(results is operand for operand in operands)
    if is_passthrough:
        raise NotImplementedError("expression must compute new values, but it returned an operand unchanged")
    if any(vector.ir.type != current_function.get().vector_type for vector in vectors):
        raise NotImplementedError(f"expression must return float vectors, got {[str(v.ir.type) for v in vectors]}")
    return vectors
