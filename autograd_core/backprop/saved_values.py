"""The values that a node saves: small ones always, for inspection; large ones only while a VJP needs them."""

from __future__ import annotations

import dis
from functools import lru_cache
from itertools import compress, pairwise
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

from autograd_core.backends.cuda.array import ARRAYS
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.dtypes import DType
from autograd_core.op import VJP, Op, Value

if TYPE_CHECKING:
    from autograd_core.graph import Node

MAX_RETAINED_SIZE = 256  # elements: such an array uses about as much memory as its node


class ShapeDtype(NamedTuple):
    """The metadata of an array that was not saved."""

    shape: tuple[int, ...]
    dtype: DType
    ndim: int


@lru_cache(maxsize=256)  # a cache hit takes half as long as construction
def _make_shape_dtype(shape: tuple[int, ...], dtype: DType) -> ShapeDtype:
    return ShapeDtype(shape, dtype, len(shape))


def select_saved_values(
    op: Op, parents: tuple[object, ...], values: tuple[Value, ...]
) -> tuple[tuple[Value, ...], bool]:
    """Return what a new node saves of `values` = (out, *operands), and whether any of them is large."""
    max_size = 0
    for value in values:
        if type(value) in ARRAYS and value.size > max_size:
            max_size = value.size
    saved = _drop_unread_values(op, parents, values) if max_size >= MIN_KERNEL_SIZE else values
    return saved, max_size > MAX_RETAINED_SIZE


def _drop_unread_values(op: Op, parents: tuple[object, ...], saved: tuple[Value, ...]) -> tuple[Value, ...]:
    """Replace each large array in `saved` that no VJP will read with a ShapeDtype."""
    retained = list(saved)
    for index in find_unread_indices(op.original, tuple(map(bool, parents))):
        if type(value := retained[index]) in ARRAYS and value.size > MAX_RETAINED_SIZE:
            retained[index] = _make_shape_dtype(value.shape, value.dtype)
    return tuple(retained)


class FreedArray(tuple[int, ...]):
    """The shape of an array that a backward pass has freed."""

    __slots__ = ()


_make_freed_array = lru_cache(maxsize=256)(FreedArray)


def free_large_values(values: tuple[Value, ...]) -> tuple[Value, ...]:
    retained: list[Value] = []
    for value in values:
        if type(value) in ARRAYS:
            retained.append(_make_freed_array(value.shape) if value.size > MAX_RETAINED_SIZE else value)
        else:
            retained.append(free_large_values(value) if type(value) is tuple else value)
    return tuple(retained)


def restore_saved_values(node: Node) -> tuple[Value, ...]:
    """Return a freed node's values for another backward pass. Raises if its VJPs read a freed array."""
    assert node.op is not None
    unread = find_unread_indices(node.op.original, tuple(map(bool, node.parents)))
    values = list(node.saved)
    for index, (value, producer) in enumerate(zip(values, (node, *node.parents))):
        if _is_freed(value):
            if index not in unread:
                raise RuntimeError(
                    f"the arrays that {node.op.name} saved were freed by an earlier backward pass: call it with "
                    "retain_graph=True, or detach() the tensors that are reused across steps"
                )
            values[index] = producer and _make_shape_dtype(producer.shape, producer.dtype)
    return tuple(values)


def _is_freed(value: Value) -> bool:
    return any(map(_is_freed, value)) if type(value) is tuple else type(value) is FreedArray


@lru_cache(maxsize=1024)
def find_unread_indices(op: Op, requires_grad: tuple[bool, ...]) -> set[int]:
    """Return the indices in (out, *operands) that are not read by the VJP of any input that requires grad."""
    vjps = [op.joint_vjp] if op.joint_vjp else [vjp for vjp in compress(op.vjps, requires_grad) if vjp]
    value_count = 1 + len(requires_grad)
    return set(range(value_count)).difference(*(_find_read_indices(vjp, value_count) for vjp in vjps))


def _find_read_indices(vjp: VJP, value_count: int) -> list[int]:
    """Derive the indices from the bytecode of `vjp`, so that they cannot be out of date. `x.shape` is not a read."""
    if type(vjp) is not FunctionType:  # a partial or a bound method, whose parameters are shifted
        return list(range(value_count))
    code = vjp.__code__
    used_names = set(code.co_cellvars)
    for instruction, next_instruction in pairwise(dis.get_instructions(code)):
        if "LOAD_FAST" in instruction.opname:
            # Newer Pythons load two variables with one instruction.
            names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            reads_only_metadata = (
                next_instruction.opname == "LOAD_ATTR" and next_instruction.argval in ShapeDtype._fields
            )
            used_names.update(names[:-1] if reads_only_metadata else names)
    # Indices past the named parameters all belong to `*rest`, which comes next in co_varnames.
    return [index for index in range(value_count) if code.co_varnames[min(index + 1, code.co_argcount)] in used_names]
