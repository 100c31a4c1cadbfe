"""Epilogue fusion: apply an elementwise kernel to each tile of a GEMM's result while the tile is in the cache."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_core.backends.cpu.launch_recorder import Buffer, Launch, LaunchRecorder
from autograd_core.backends.dispatch import cpu_kernels, try_kernel


def find_producer_gemm(recording: LaunchRecorder, operands: list[Any], updated_index: int | None) -> Launch | None:
    """Return a GEMM launch whose result is one of `operands`, in the same layout, and has no other user so far.

    `updated_index` is the index of the operand that the elementwise kernel replaces, if there is one.
    """
    get_buffer, eligible = recording.get_buffer, try_kernel(cpu_kernels.find_epilogue_operands, operands, updated_index)
    candidates = {get_buffer(x) for x in eligible if recording.covers_buffer(x)}
    candidates -= {get_buffer(x) for x in operands if type(x) is np.ndarray and all(x is not y for y in eligible)}
    for launch in reversed(recording.launches):
        gemm = try_kernel(cpu_kernels.get_gemm_arguments, launch)
        if gemm is not None and not launch.epilogue and get_buffer(gemm.out) in candidates:
            # An update streams through four arrays, and only a compute-bound GEMM hides that memory traffic.
            return launch if updated_index is None or gemm.is_compute_bound else None
        candidates -= set(map(get_buffer, launch.arrays))
        if not candidates:
            break
    return None


def fuse_epilogue(gemm_launch: Launch, recording: LaunchRecorder, start: int) -> None:
    """Make the last launch the epilogue of `gemm_launch`. The other launches from `start` on prepare its operands."""

    def collect_buffers(launches: Iterable[Launch]) -> set[Buffer | None]:
        return {recording.get_buffer(x) for launch in launches for x in launch.arrays} - {None}

    launches = recording.launches
    *preparations, epilogue = launches[start:]
    gemm_launch.epilogue, gemm_launch.label = epilogue, f"{gemm_launch.label} + {epilogue.label}"
    position = launches.index(gemm_launch)
    intervening = launches[position + 1 : start]
    if collect_buffers(launches[start:]).isdisjoint(collect_buffers(intervening)):  # hoist the epilogue if possible
        launches[position:] = [*preparations, gemm_launch, *intervening]
    else:
        launches[position:] = [*intervening, *preparations, gemm_launch]
