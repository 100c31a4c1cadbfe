"""col2im: accumulates patches into the images that they were extracted from."""

import numpy as np

from autograd_core.backends.cpu.allocator import zeros
from autograd_core.backends.cpu.builder import Chunk, Int, Pointer, emit_nested_loops, emit_vector_loop
from autograd_core.backends.cpu.kernels.layout import to_memory_order
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count
from autograd_core.backends.window import Window


@Kernel
def _accumulate_patches(
    chunk: Chunk, thread: Int, patches: Pointer, out: Pointer, *sizes: Int, is_strided: bool
) -> None:
    """The layout of `patches` is [plane, i, j, row, column]."""
    plane_count, height, width, out_height, out_width = sizes[:5]
    kernel_height, kernel_width, row_stride, column_stride, *dilation = sizes[5:]
    for plane in chunk.emit_loop(plane_count):
        for i, j, row in emit_nested_loops(kernel_height, kernel_width, out_height):
            source = patches + (((plane * kernel_height + i) * kernel_width + j) * out_height + row) * out_width
            target_row = out + ((plane * height + row * row_stride + i * dilation[0]) * width + j * dilation[1])
            for offset, count in emit_vector_loop(0, out_width):
                if is_strided:
                    target = target_row + offset * column_stride
                    target.scatter(
                        column_stride, target.gather(column_stride, count) + source.load(offset, count), count
                    )
                else:
                    target_row.accumulate(offset, source.load(offset, count), count)


def col2im(patches: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    out, plane_count = zeros((*shape[:2], *window.get_padded_size(shape)), patches.dtype), shape[0] * shape[1]
    chunk_count = choose_chunk_count(patches.size, 16384, plane_count)
    sizes = plane_count, *out.shape[2:], *patches.shape[2:], *window.stride, *window.dilation
    _accumulate_patches(
        out.dtype,
        chunk_count,
        to_memory_order(patches, (0, 1, 4, 5, 2, 3)),
        out,
        *sizes,
        is_strided=window.stride[1] > 1,
    )
    return out[window.get_interior_index(shape)]
