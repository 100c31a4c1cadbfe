"""The result of a matcher."""

from functools import cache
from typing import Any, NamedTuple

from autograd_core.op import Op
from autograd_core.viz.model.nodes import Vertex

MAX_CHAIN_LENGTH = 8  # of the reductions and constant factors after a loss, and of consecutive layout ops


class Match(NamedTuple):
    """The op and operands that replace a subgraph. `core` is the vertex in it that ran the op, if one did."""

    op: Op
    operands: list[Any]
    core: Vertex | None = None


@cache
def make_merged_op(name: str) -> Op:
    return Op(name, NotImplemented, registered=False)  # it only selects a rule
