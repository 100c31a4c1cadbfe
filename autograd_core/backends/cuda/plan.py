"""From stores to kernel launches: the source of each, its arguments, and the offsets of the temporary arrays."""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

from autograd_core.backends.cuda import blas, driver
from autograd_core.backends.cuda.nodes import (
    BLOCK_SIZE,
    C_TYPES,
    Contraction,
    Input,
    LibraryProduct,
    Node,
    Number,
    Pointwise,
    Recurrence,
    Reduction,
    ScatterAdd,
)
from autograd_core.backends.cuda.schedule import Job, Schedule, Store
from autograd_core.backends.cuda.templates.common import PRELUDE, Resources
from autograd_core.backends.cuda.templates.contraction import write_contraction
from autograd_core.backends.cuda.templates.loops import write_elementwise, write_reduction, write_scatter
from autograd_core.backends.cuda.templates.recurrence import write_recurrence
from autograd_core.backends.cuda.writer import Writer
from autograd_core.dtypes import is_floating

ALIGNMENT = 256  # bytes, as of cudaMalloc
MAX_JOBS_PER_LAUNCH = 24
MAX_ARGUMENT_WORDS = 512  # a kernel's arguments may take 4 KiB on any GPU
# In the order in which a launch starts them: the slowest blocks first.
TEMPLATES: dict[type, Callable[[Writer, Job], Resources]] = {
    Recurrence: write_recurrence,
    Contraction: write_contraction,
    Reduction: write_reduction,
    ScatterAdd: write_scatter,
    Pointwise: write_elementwise,
}

# In a graph a kernel starts early, reads its addresses, and then waits for the one before it.
_GRAPH_PRELUDE = """\
__device__ inline void record_time(long long address, bool is_recorder) {
#ifdef __CUDA_ARCH__
  long long time;
  if (is_recorder) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    *(long long*)address = time;
  }
#endif
}
__device__ inline void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
"""
_KERNEL = """\
struct Arguments {{ long long operand[{operand_count}], word[{word_count}]; }};
extern "C" __global__ void __launch_bounds__({block_size}, {min_blocks}) kernel(const Arguments arguments) {{
  __shared__ __align__(16) char shared[{shared_bytes}];
  const unsigned thread = threadIdx.x;
{body}
}}
"""


@dataclass
class Launch:
    """`operands` are the arrays and numbers that it takes. A library call has no source."""

    label: str
    operands: list[Node]
    source: str = ""
    block_count: int = 0
    words: Sequence[int] = ()
    call_library: Callable[..., None] | None = None


class Plan:
    """For a CUDA graph, `indirect` holds the inputs whose argument is the address of their address or value.

    Such a plan is specialized to its shapes, and its last operand in each launch is `clock`, two int64 timestamps.
    """

    def __init__(self, stores: Sequence[Store], indirect: Container[Node] | None = None, clock: Any = None) -> None:
        self._schedule, self._indirect, self._clock = Schedule(stores), indirect, clock
        self.launches: list[Launch] = []
        for level in self._schedule.levels:
            jobs = [job for node_type in TEMPLATES for job in level if type(job.leader) is node_type]
            self.launches += [x for group in batched(jobs, MAX_JOBS_PER_LAUNCH) for x in self._write_kernels(group)]
            self.launches += [self._call_library(job.leader) for job in level if type(job.leader) is LibraryProduct]
        operands = dict.fromkeys(node for launch in self.launches for node in launch.operands)
        self.constants = {x: x.constant for x in operands if isinstance(x, Input) and x.constant is not None}
        self.offsets, self.arena_size = _assign_offsets(self.launches)

    def _call_library(self, node: Any) -> Launch:
        operands = [self._schedule.locations.get(x, x) for x in (*node.sources, node)]
        sizes = (*node.shape, node.sources[0].size // (node.shape[0] * node.shape[1]))
        call = partial(blas.multiply_matrices, node.dtype, sizes, node.is_transposed)
        return Launch(f"cuBLAS matmul {list(node.shape)}", operands, call_library=call)

    def _write_kernels(self, jobs: Sequence[Job]) -> list[Launch]:
        launch, half = self._write_kernel(jobs), len(jobs) // 2
        if len(launch.operands) + len(launch.words) <= MAX_ARGUMENT_WORDS:
            return [launch]
        if not half:  # in eager mode only: a graph's sizes are not arguments, and its jobs' costs are bounded
            raise NotImplementedError(
                f"a kernel has {len(launch.operands) + len(launch.words)} arguments, "
                f"which exceeds {MAX_ARGUMENT_WORDS=}"
            )
        return self._write_kernels(jobs[:half]) + self._write_kernels(jobs[half:])

    def _write_kernel(self, jobs: Sequence[Job]) -> Launch:
        """Each job takes a range of blocks."""
        is_graph = self._indirect is not None
        writer = Writer(self._schedule.stored, is_specialized=is_graph)
        operands: list[Node] = []
        body, block_count, shared_bytes = [], 0, 16
        for job in jobs:
            writer.lines = []
            writer.begin_job(job.members, self._schedule.locations)
            resources = TEMPLATES[type(job.leader)](writer, job)
            first, count = writer.format_size(block_count), writer.format_size(resources.block_count)
            body += [f"if (blockIdx.x - {first} < {count}) {{", f"  const unsigned block = blockIdx.x - {first};"]
            for node, name in writer.operands.items():
                body.append(f"  {self._declare_operand(node, name, f'arguments.operand[{len(operands)}]')}")
                operands.append(node)
            body += ["  wait_for_predecessor();", "  record_time(CLOCK, blockIdx.x + thread == 0);"] * is_graph
            body += [*writer.lines, "}"]
            block_count, shared_bytes = block_count + resources.block_count, max(shared_bytes, resources.shared_bytes)
        if is_graph:
            body = [f"const long long CLOCK = arguments.operand[{len(operands)}];", *body]
            body.append(f"record_time(CLOCK + 8, blockIdx.x == {block_count - 1} && thread == 0);")
            operands.append(self._clock)
        words = writer.words or [0]
        kernel = _KERNEL.format(
            operand_count=len(operands),
            word_count=len(words),
            block_size=BLOCK_SIZE,
            min_blocks=1 if isinstance(jobs[0].leader, Recurrence) else 2,
            shared_bytes=shared_bytes,
            body="\n".join(f"  {line}" for line in body),
        )
        source = PRELUDE + _GRAPH_PRELUDE * is_graph + kernel
        return Launch(_describe_jobs(jobs) if is_graph else "", operands, source, block_count, words)

    def _declare_operand(self, node: Node, name: str, word: str) -> str:
        c_type = C_TYPES[node.dtype]
        if node in (self._indirect or ()):
            word = f"*(const long long*)__cvta_global_to_generic({word})"
        if isinstance(node, Number):
            return f"const {c_type} {name} = {'__longlong_as_double' * (c_type == 'double')}({word});"
        return f"{c_type}* const {name} = ({c_type}*)__cvta_global_to_generic({word});"

    def load(self) -> list[Callable[..., None]]:
        """Compile the kernels. Return, for each launch, a function of its operands' addresses and values."""
        kernels = driver.load_kernels([launch.source for launch in self.launches if launch.source])
        functions, follows_kernel = [], False
        for launch in self.launches:
            may_overlap = follows_kernel and self._indirect is not None
            functions.append(launch.call_library or self._bind_kernel(launch, kernels[launch.source], may_overlap))
            follows_kernel = bool(launch.source)
        return functions

    def _bind_kernel(self, launch: Launch, kernel: Any, may_overlap: bool) -> Callable[..., None]:
        by_value = self._indirect is None
        pack = struct.Struct("".join(get_word_format(x) if by_value else "q" for x in launch.operands)).pack
        words, block_count = struct.pack(f"{len(launch.words)}q", *launch.words), launch.block_count
        start = driver.launch_overlapping if may_overlap else driver.launch
        return lambda *operands: start(kernel, block_count, pack(*operands) + words)


def get_word_format(node: Node) -> str:
    """The `struct` format of an operand: its value if it is a Number, and else its address."""
    return "d" if isinstance(node, Number) and is_floating(node.dtype) else "q"


def _assign_offsets(launches: Sequence[Launch]) -> tuple[dict[Node, int], int]:
    """First-fit offsets of the temporary arrays in one arena, and its size."""
    last_uses = {node: position for position, launch in enumerate(launches) for node in launch.operands}
    offsets: dict[Node, int] = {}
    live: list[tuple[int, int, int]] = []  # (start, end, last use), by start
    arena_size = 0
    for position, launch in enumerate(launches):
        live = [span for span in live if span[2] >= position]
        for node in launch.operands:
            if isinstance(node, Input) or node in offsets:
                continue
            size, offset = -(-node.size * node.dtype.itemsize // ALIGNMENT) * ALIGNMENT, 0
            for start, end, _ in live:
                if offset + size <= start:
                    break
                offset = end
            offsets[node], arena_size = offset, max(arena_size, offset + size)
            live = sorted([*live, (offset, offset + size, last_uses[node])])
    return offsets, arena_size


def _describe_jobs(jobs: Sequence[Job]) -> str:
    def describe_job(job: Job) -> str:
        leader = job.leader
        if isinstance(leader, Contraction):
            name = f"{leader.name} {'×'.join(str(size) for size in leader.sizes[leader.sizes[0] == 1 :])}"
        elif isinstance(leader, Reduction):
            name = f"reduce {leader.size}×{leader.sources[0].size // leader.size}"
        else:
            name = f"{'elementwise' if isinstance(leader, Pointwise) else type(leader).__name__} {list(leader.shape)}"
        return name + f" + {len(job.members) - 1} fused" * (len(job.members) > 1)

    return ", ".join(map(describe_job, jobs[:3])) + f" and {len(jobs) - 3} more" * (len(jobs) > 3)
