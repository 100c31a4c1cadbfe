"""The CPU kernels that ops and the compiler call, through `dispatch.cpu_kernels`. Importing this loads LLVM."""

from autograd_core.backends.cpu.conv.col2im import col2im
from autograd_core.backends.cpu.conv.direct import conv_forward, conv_input_gradient, conv_weight_gradient
from autograd_core.backends.cpu.gemm.gemm import get_gemm_arguments, matmul
from autograd_core.backends.cpu.kernels.attention import attention_backward, attention_forward
from autograd_core.backends.cpu.kernels.cast import cast_array as cast
from autograd_core.backends.cpu.kernels.copy import add_array, fill_zeros, sum_strided
from autograd_core.backends.cpu.kernels.copy import copy_array as copy
from autograd_core.backends.cpu.kernels.distances import distances_backward, distances_forward
from autograd_core.backends.cpu.kernels.elementwise import (
    can_trace_elementwise,
    evaluate_elementwise,
    find_epilogue_operands,
    run_elementwise,
    update_in_place,
)
from autograd_core.backends.cpu.kernels.gather_scatter import gather_elements as gather
from autograd_core.backends.cpu.kernels.gather_scatter import scatter_elements as scatter
from autograd_core.backends.cpu.kernels.layout import reshape_array as reshape
from autograd_core.backends.cpu.kernels.layout import to_memory_order, to_row_major
from autograd_core.backends.cpu.kernels.losses import hinge_backward, hinge_forward, nll_backward, nll_forward
from autograd_core.backends.cpu.kernels.normalization import layer_norm_backward, layer_norm_forward
from autograd_core.backends.cpu.kernels.pooling import (
    argmax_pool,
    argmax_windows,
    max_pool,
    max_unpool,
    sum_pool,
    sum_unpool,
)
from autograd_core.backends.cpu.kernels.random import compute_mask, draw_permutation, draw_uint32
from autograd_core.backends.cpu.kernels.recurrent import recurrence_backward, recurrence_forward
from autograd_core.backends.cpu.kernels.reduction import reduce_sums
from autograd_core.backends.cpu.kernels.resampling import resample_axis as resample
from autograd_core.backends.cpu.kernels.rowwise import evaluate_rowwise
from autograd_core.backends.cpu.kernels.scans import accumulate_axis as accumulate
from autograd_core.backends.cpu.kernels.searching import find_extremum_indices, search_sorted
from autograd_core.backends.cpu.kernels.softmax import (
    cross_entropy_backward,
    cross_entropy_forward,
    log_softmax,
    softmax,
)
from autograd_core.backends.cpu.kernels.sparse import multiply_sparse, sample_product
from autograd_core.backends.cpu.kernels.triangular import solve_triangular
from autograd_core.backends.cpu.runtime.command_buffer import CommandBuffer
from autograd_core.backends.cpu.runtime.peak_flops import measure_peak_flops
from autograd_core.backends.cpu.runtime.thread_pool import park_workers
