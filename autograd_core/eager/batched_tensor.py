"""Inside `vmap`, a Tensor has the shape of one sample, and wraps a physical tensor with the batch along dim 0.

Ops on it become ops on the physical tensor (transforms/batch_rules.py), which are recorded in the ordinary graph. Each
active `vmap` is a Level. Under nested `vmap`, the physical tensor is itself a BatchedTensor of an outer level.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from autograd_core.graph import Node
from autograd_core.modes import make_mode
from autograd_core.op import ArrayProxy, Family, Op, Value
from autograd_core.tensors import Tensor

BatchRule = Callable[..., Tensor]  # (op, level, *operands) -> the physical result, with the batch along dim 0
BATCH_RULES: dict[str | Family, BatchRule] = {}  # by `op.name`, which takes precedence, or by `op.family`
FALLBACK_KEY = "fallback"  # the key of the rule for all other ops


class Level(NamedTuple):
    number: int  # greater for an inner vmap
    size: int


_level_numbers = itertools.count()
active_levels: ContextVar[tuple[Level, ...]] = make_mode("levels", ())


def make_level(size: int) -> Level:
    return Level(next(_level_numbers), size)


class BatchTracer(ArrayProxy):
    """The array of one sample, which has a shape and a dtype but no data."""

    __slots__ = ("shape", "dtype", "ndim")

    def __init__(self, physical: Tensor) -> None:
        self.shape, self.dtype = physical.shape[1:], physical.dtype
        self.ndim = len(self.shape)

    def apply(self, op: Op, operands: tuple[Value, ...]) -> Tensor:
        level = get_innermost_level(operands)
        rule = BATCH_RULES.get(op.name) or BATCH_RULES.get(op.family) or BATCH_RULES[FALLBACK_KEY]
        return BatchedTensor(rule(op, level, *operands), level)

    def _raise_data_access_error(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"inside vmap, this tensor (shape={self.shape}) has a different value for each sample, so it cannot be "
            "read, branched on or used to compute a shape: use ag.where, or loop over the samples"
        )

    __array__ = item = _raise_data_access_error
    size = property(_raise_data_access_error)


class BatchedTensor(Tensor):
    """One sample of `physical`, which has the batch of `level` along dim 0."""

    __slots__ = ("physical", "level")

    def __init__(self, physical: Tensor, level: Level) -> None:
        self.physical, self.level, self._value = physical, level, BatchTracer(physical)
        self._grad = self._storage = self._name = None

    @property
    def _node(self) -> Node | None:
        return self.physical._node

    @_node.setter
    def _node(self, node: Node | None) -> None:
        raise RuntimeError(
            f"requires_grad cannot be set on a tensor (shape={self.shape}) that vmap has batched: use ag.grad, "
            "not backward"
        )

    @property
    def device(self) -> Any:
        return self.physical.device

    def __repr__(self) -> str:
        return f"one of {self.level.size} samples in vmap: {self.physical!r}"


def get_innermost_level(operands: Sequence[Any]) -> Level:
    return max([operand.level for operand in operands if type(operand) is BatchedTensor])


def is_batched_at(x: Any, level: Level) -> bool:
    """Whether `x` differs between the samples of `level`. `x` must not be batched at any inner level."""
    return type(x) is BatchedTensor and x.level == level


def to_physical(x: Any, level: Level) -> Any:
    """Return `x` with the batch of `level` along dim 0. If it is not batched at that level, it is expanded."""
    return x.physical if is_batched_at(x, level) else x.expand(level.size, *x.shape)


def unwrap_all_levels(x: Tensor) -> Tensor:
    """Return the unbatched tensor under every level, for checks that apply to all samples."""
    while type(x) is BatchedTensor:
        x = x.physical
    return x


def unwrap_levels(x: Tensor, levels: Sequence[Level]) -> Tensor:
    """Return `x` with a leading dim for each of `levels`, outermost first. It stays batched at inner levels."""
    if not levels:
        return x
    if type(x) is BatchedTensor and x.level > levels[-1]:
        return BatchedTensor(unwrap_levels(x.physical, levels).movedim(len(levels), 0), x.level)
    return unwrap_levels(to_physical(x, levels[-1]), levels[:-1])


def wrap_levels(x: Tensor, levels: Sequence[Level]) -> Tensor:
    """The inverse of `unwrap_levels`."""
    if levels and type(x) is BatchedTensor:
        return BatchedTensor(wrap_levels(x.physical.movedim(0, len(levels)), levels), x.level)
    for level in levels:
        x = BatchedTensor(x, level)
    return x


def get_levels(x: Tensor) -> tuple[Level, ...]:
    """Return the levels at which `x` is batched, outermost first."""
    return (*get_levels(x.physical), x.level) if type(x) is BatchedTensor else ()
