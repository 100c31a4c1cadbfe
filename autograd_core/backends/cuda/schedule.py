"""Groups nodes into jobs, and jobs into levels.

A job is one pass over memory: a reduction, a contraction or a plain loop, with the pointwise nodes that can be computed
from its registers. The jobs of one level are independent, so they share a launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_core.backends.cuda.lowering.reductions import is_strided_reduction
from autograd_core.backends.cuda.nodes import (
    Contraction,
    Input,
    LibraryProduct,
    Node,
    Pointwise,
    Recurrence,
    Reduction,
    ScatterAdd,
    copy_node,
    sort_topologically,
)
from autograd_core.backends.cuda.symbolic import Index, unravel_index
from autograd_core.backends.cuda.writer import Writer

MAX_INLINE_COST, MAX_JOB_COST = 64, 220  # these bound the registers, the compile time and the recursion depth
MAX_SIBLING_COUNT = 4  # of the latest jobs that read an array, which a new reader tries to join


class Store(NamedTuple):
    """Write `value` to `target`, after every read of `target`, unless the scalar `unless` is true."""

    value: Node
    target: Input
    unless: Node | None = None


@dataclass(eq=False)
class Job:
    leader: Node  # the member that determines the loop
    positions: dict[int, Index]
    level: int = 0
    cost: int = 0
    members: dict[Node, Index] = field(default_factory=dict)  # in topological order, each with its flat index
    reads: set[Node] = field(default_factory=set)
    shared_reads: set[Node] = field(default_factory=set)  # those with an element that other threads read too
    has_dependents: bool = False
    results: dict[Node, Node | None] = field(default_factory=dict)  # members to write, each with its `unless`


def _is_cheap(node: Pointwise) -> bool:
    """Whether computing it again reads no more memory than loading it would."""
    return node.cost == 1 and sum(source.size == node.size and source.reads_memory for source in node.sources) <= 1


def _is_scaled_view(node: Pointwise) -> bool:
    """Whether it is a view times a constant, as attention's queries are: not worth a launch of its own."""
    arrays = [source for source in node.sources if source.reads_memory]
    return node.name == "multiply" and len(arrays) == 1 and getattr(arrays[0], "name", None) == ""


def _choose_stored(order: list[Node], roots: set[Node]) -> dict[Node, int]:
    """The nodes that are computed once, and not at each use; each with the cost of what it computes inline."""
    stored, reused = set(roots), set()
    consumers: dict[Node, set[Node]] = defaultdict(set)
    for node in reversed(order):
        if not isinstance(node, Pointwise):
            stored.add(node)
            stored.update(node.sources[: {LibraryProduct: 2, ScatterAdd: 1, Recurrence: 1}.get(type(node), 0)])
        elif node.name and node.reads_memory:
            is_shared = len(consumers[node]) > 1 and not _is_cheap(node)
            if is_shared or (node in reused and not _is_scaled_view(node)):
                stored.add(node)
        for source in node.sources:
            if len(consumers[source]) < 2:
                consumers[source] |= {node} if node in stored else consumers[node]
            is_repeated = isinstance(node, Pointwise) and node.repeats_reads and source.size < node.size
            if is_repeated or isinstance(node, Contraction) or (node in reused and node not in stored):
                reused.add(source)
    costs: dict[Node, int] = {}
    for node in order:
        costs[node] = getattr(node, "cost", 1) + sum(costs[x] for x in set(node.sources) if x not in stored)
        if costs[node] > MAX_INLINE_COST:
            stored.add(node)
    return {node: costs[node] for node in order if node in stored and not isinstance(node, Input)}


class Schedule:
    """`levels` lists the jobs of each level. `locations` maps a node to the input or node whose memory it uses."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self.jobs: list[Job] = []
        self.locations: dict[Node, Node] = {}
        self._producers: dict[Node, Job] = {}
        self._readers: dict[Node, list[Job]] = defaultdict(list)

        # A value that is an input is copied first, since another store may overwrite it.
        stores = [s._replace(value=copy_node(s.value)) if isinstance(s.value, Input) else s for s in stores]
        roots = {node for store in stores for node in (store.value, store.unless) if node is not None}
        order = sort_topologically(roots)
        self.stored = _choose_stored(order, roots)
        for node in list(self.stored):
            self._add_node(node)
        for store in stores:
            self._add_store(store)
        for node in order:
            if isinstance(node, ScatterAdd):
                self.locations[node.sources[0]] = self.locations.get(node, node)

        self.levels: list[list[Job]] = [[] for _ in range(max(job.level for job in self.jobs))]
        for job in self.jobs:
            job.results |= {node: None for node in job.members if any(x is not job for x in self._readers[node])}
            self.levels[job.level - 1].append(job)

    def _add_store(self, store: Store) -> None:
        value, target, unless = store
        if unless is not None or self._readers[target] or value in self.locations:
            value = copy_node(value)
            self.stored[value] = 0
            self._add_node(value, store)
        self.locations[value] = target
        self._producers[value].results[value] = unless

    def _trace_reads(self, node: Node, positions: dict[int, Index], store: Store | None) -> dict[Node, set[Index]]:
        writer = Writer(self.stored)
        if isinstance(node, Pointwise):
            node.compute(writer, unravel_index(positions[node.size], node.shape))
        else:
            node.load_sources(writer)
        if store and store.unless:
            writer.load(store.unless, ())
        return writer.reads

    def _add_node(self, node: Node, store: Store | None = None) -> None:
        positions = node.get_positions()
        reads = self._trace_reads(node, positions, store)
        producers = dict.fromkeys(self._producers[source] for source in reads if source in self._producers)
        dependencies = {*producers, *(self._readers[store.target] if store else ())}
        level = 1 + max((job.level for job in dependencies), default=0)

        candidates = [job for job in producers if store or job.level == level - 1]
        for source in reads:
            if source.size in positions:
                candidates += [job for job in self._readers[source][-MAX_SIBLING_COUNT:] if job.level == level]
        for job in dict.fromkeys(candidates):
            job_level = max([job.level, *(other.level + 1 for other in dependencies if other is not job)])
            if (job_level == job.level or not job.has_dependents) and self._try_join(job, node, store):
                job.level = job_level
                break
        else:
            self.jobs.append(job := Job(node, positions, level))
            self._join(job, node, reads)
        for other in dependencies - {job}:
            other.has_dependents = True

    def _try_join(self, job: Job, node: Node, store: Store | None) -> bool:
        """Add the node if each thread of the job needs only members' elements that it computes itself."""
        positions = node.get_positions() if isinstance(node, Reduction) else job.positions
        becomes_leader = isinstance(node, Reduction) and isinstance(job.leader, Pointwise)
        if isinstance(node, Reduction):
            # A loop would lose most of its threads to a reduction over rows that are not contiguous.
            can_lead = job.leader.size == node.sources[0].size and not is_strided_reduction(
                node.sources[0].shape, node.axes
            )
            fits = can_lead if becomes_leader else job.positions == positions
        else:
            fits = isinstance(node, Pointwise) and node.size in positions
        if not fits or job.cost + self.stored[node] > MAX_JOB_COST or (store and store.target in job.shared_reads):
            return False
        reads = self._trace_reads(node, positions, store)
        if any(source in job.members and indices != {positions[source.size]} for source, indices in reads.items()):
            return False
        if becomes_leader:
            job.leader, job.positions = node, positions
            job.members = {member: positions[member.size] for member in job.members}
        self._join(job, node, reads)
        return True

    def _join(self, job: Job, node: Node, reads: dict[Node, set[Index]]) -> None:
        job.members[node] = job.positions.get(node.size, Index())
        job.cost += self.stored[node]
        self._producers[node] = job
        for source, indices in reads.items():
            if source not in job.reads:
                job.reads.add(source)
                self._readers[source].append(job)
            is_operand = node is job.leader and not isinstance(node, Pointwise | Reduction)
            if is_operand or source.size != node.size or indices != {job.positions.get(source.size)}:
                job.shared_reads.add(source)
