"""Eager execution: trace a function of arrays once for each signature, and run its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from autograd_core.backends.cuda import lowering  # noqa: F401 (it registers the lowerings)
from autograd_core.backends.cuda.array import DeviceArray, Layout, make_layout, on_gpu
from autograd_core.backends.cuda.driver import get_cupy
from autograd_core.backends.cuda.lazy import LazyArray, make_number
from autograd_core.backends.cuda.nodes import MAX_ARRAY_SIZE, Input, Node
from autograd_core.backends.cuda.plan import Plan
from autograd_core.backends.cuda.schedule import Store
from autograd_core.backends.trace_state import Tracer

MAX_CACHED_PLANS = 4096
MAX_OPERAND_COUNT = 40  # CuPy joins more arrays than this without a kernel for each count


def make_input(layout: Layout) -> LazyArray:
    shape, dtype, strides, *_ = layout
    if sum(abs(stride) * (size - 1) for size, stride in zip(shape, strides)) >= MAX_ARRAY_SIZE * dtype.itemsize:
        raise NotImplementedError(
            f"element offsets must be less than {MAX_ARRAY_SIZE}, got {shape=}, byte {strides=} and {dtype.itemsize=}"
        )
    return LazyArray(Input(shape, dtype, (), tuple(stride // dtype.itemsize for stride in strides)))


class TracedFunction:
    """The kernels for one function and signature. See `_describe_operands` for the signature."""

    def __init__(self, function: Callable[..., Any], signature: tuple[Any, ...]) -> None:
        inputs: list[Node] = []
        with np.errstate(all="ignore"):
            result = function(*_make_operands(signature, inputs))
        self.container = type(result) if type(result) in (tuple, list) else None
        values = result if self.container else [result]
        if not all(type(value) is LazyArray for value in values):
            raise NotImplementedError(
                f"every result of the traced function must be a LazyArray, got {[*map(type, values)]}"
            )
        stores = [Store(value.node, Input(value.shape, value.dtype, ())) for value in values]
        plan = Plan(stores)
        self.layouts = [make_layout(value.shape, value.dtype) for value in values]
        self.constants = [on_gpu(array) for array in plan.constants.values()]
        self.offsets, self.arena_size = list(plan.offsets.values()), plan.arena_size
        slots = [*inputs, *(store.target for store in stores), *plan.constants, *plan.offsets]
        indices = {node: index for index, node in enumerate(slots)}
        self.launches = [
            (start, _make_getter([indices[node] for node in launch.operands]))
            for start, launch in zip(plan.load(), plan.launches)
        ]

    def run(self, words: list[Any]) -> Any:
        outputs, allocate = [], get_cupy().cuda.alloc
        for layout in self.layouts:
            outputs.append(output := DeviceArray(allocate(layout.size * layout.dtype.itemsize), layout))
            words.append(output.address)
        for constant in self.constants:
            words.append(constant.address)
        if self.arena_size:  # the pool reuses it in stream order, so it can be released before the kernels finish
            arena = allocate(self.arena_size)
            words += map(arena.ptr.__add__, self.offsets)
        for start, get_operands in self.launches:
            start(*get_operands(words))
        return self.container(outputs) if self.container else outputs[0]


def _make_getter(indices: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return itemgetter(*indices) if len(indices) > 1 else itemgetter(slice(indices[0], indices[0] + 1))


def _describe_operands(
    operands: Sequence[Any], words: list[Any], uploads: list[Any], is_exact: bool
) -> tuple[Any, ...]:
    """The signature: a Layout for an array, the type for a float, and (type, value) for what is compiled in.

    Addresses and floats are appended to `words`. If `is_exact`, Python floats are compiled in too.
    """
    signature: list[Any] = []
    for x in operands:
        cls = type(x)
        if cls is np.ndarray:
            uploads.append(x := on_gpu(x) if x.ndim else x[()])
            cls = type(x)
        if cls is DeviceArray:
            signature.append(x.layout)
            words.append(x.address)
        elif (cls is float and not is_exact) or cls is np.float32 or cls is np.float64:
            signature.append(cls)
            words.append(x)
        elif cls is tuple and not _ARRAY_TYPES.isdisjoint(map(type, x)):
            signature.append((Sequence, _describe_operands(x, words, uploads, is_exact)))
        elif cls not in _STATIC_TYPES and isinstance(x, Tracer):  # a Tensor or a proxy, which records the ops
            signature.append(None)
        else:
            signature.append((cls, x.hex() if cls is float else x))  # 0.0 == -0.0
    return tuple(signature)


_ARRAY_TYPES, _STATIC_TYPES = frozenset({DeviceArray, np.ndarray}), frozenset({tuple, int, bool, type(None)})


def _make_operands(signature: tuple[Any, ...], inputs: list[Node]) -> Iterator[Any]:
    for entry in signature:
        if entry is None:
            raise NotImplementedError(
                f"operand {signature.index(None)} cannot be a kernel argument or a compile-time constant"
            )
        if type(entry) is Layout:
            inputs.append((array := make_input(entry)).node)
            yield array
        elif isinstance(entry, type):
            node, number = make_number(np.dtype(entry), is_weak=entry is float)
            inputs.append(node)
            yield number
        elif entry[0] is Sequence:
            yield tuple(_make_operands(entry[1], inputs))
        else:
            yield float.fromhex(entry[1]) if entry[0] is float else entry[1]


@lru_cache(maxsize=MAX_CACHED_PLANS)
def _trace_function(function: Callable[..., Any], signature: tuple[Any, ...]) -> TracedFunction | None:
    try:
        return TracedFunction(function, signature)
    except NotImplementedError:
        return None


def run_function(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function(*operands)` through generated kernels; None if it uses anything that they do not support."""
    if len(operands) > MAX_OPERAND_COUNT:
        return None
    for is_exact in (False, True):  # a function that branches on a float needs its value
        words: list[Any] = []
        uploads: list[Any] = []  # alive until the launch
        if traced := _trace_function(function, _describe_operands(operands, words, uploads, is_exact)):
            return traced.run(words)
        if float not in map(type, operands):
            break
    return None
