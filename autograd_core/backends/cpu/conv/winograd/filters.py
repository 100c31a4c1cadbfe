"""Packs the filters into panels, transformed or as they are."""

from typing import NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Vec,
    emit_loop,
    emit_nested_loops,
    get_lane_count,
)
from autograd_core.backends.cpu.conv.winograd.matrices import apply_g, apply_transform_2d, count_taps
from autograd_core.backends.cpu.conv.winograd.planning import ForwardPlan, choose_plane_strides
from autograd_core.backends.cpu.conv.winograd.tiling import Phases
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, count_lanes, get_element_strides


class Filters(NamedTuple):
    """The filters in their original layout."""

    data: Pointer
    filter_stride: Int
    channel_stride: Int
    row_stride: Int
    column_stride: Int

    def get_phase(self, phases: Phases, phase: Int, size: int) -> "Filters":
        (row, column), step = phases.get_first_tap(phase), 1 if size == 6 else 2
        data = self.data + (row * self.row_stride + column * self.column_stride)
        return self._replace(data=data, row_stride=self.row_stride * step, column_stride=self.column_stride * step)

    def gather_tap(self, first_filter: Int, channel: Int, i: Int | int, j: Int | int, count: Int | None = None) -> Vec:
        offset = first_filter * self.filter_stride + channel * self.channel_stride
        return (self.data + (offset + i * self.row_stride + j * self.column_stride)).gather(self.filter_stride, count)


@Kernel
def _transform_filters(
    chunk: Chunk, thread: Int, w: Pointer, u: Pointer, table: IndexPointer, *sizes: Int, size: int, nr_vectors: int
) -> None:
    """Compute u[plane, panel, phase, channel, column] = G w Gᵀ. With no `nr_vectors`, pack the taps for `fused`."""
    phase_count, plane_stride, vector_count, filter_count, channel_count, *strides = sizes
    lane_count, tap_count = get_lane_count(), count_taps(size)
    for index in chunk.emit_loop(vector_count * channel_count):
        vector, channel = index // channel_count, index % channel_count
        for phase in emit_loop(phase_count):
            filters, first = (
                Filters(w, *strides).get_phase(Phases(table, phase_count), phase, size),
                vector * lane_count,
            )
            taps = [
                filters.gather_tap(first, channel, i, j, filter_count - first)
                for i, j in emit_nested_loops(tap_count, tap_count)
            ]
            row = (vector // (nr_vectors or 1) * phase_count + phase) * channel_count + channel
            if nr_vectors:
                target = u + (row * nr_vectors + vector % nr_vectors) * lane_count
                for plane, value in enumerate(apply_transform_2d(apply_g, size, tap_count, taps.__getitem__)):
                    target.store(plane * plane_stride, value)
            else:
                for tap, value in enumerate(taps):
                    u.store((row * len(taps) + tap) * lane_count, value)


def pack_filters(w: np.ndarray, table: np.ndarray, plan: ForwardPlan, size: int) -> np.ndarray:
    pair_count, vector_count = (
        len(table) * w.shape[1] * plan.padded_filter_count,
        plan.padded_filter_count // count_lanes(w.dtype),
    )
    _, plane_stride = choose_plane_strides(1, pair_count, w.dtype)
    u = empty((count_taps(size) ** 2 if plan.is_fused else size * size, plane_stride), w.dtype)
    sizes = len(table), plane_stride, vector_count, *w.shape[:2], *get_element_strides(w)
    nr_vectors = 0 if plan.is_fused else plan.nr_vectors
    _transform_filters(w.dtype, choose_chunk_count(u.size, 8192), w, u, table, *sizes, size=size, nr_vectors=nr_vectors)
    return u
