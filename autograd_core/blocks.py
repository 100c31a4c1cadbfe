"""`ag.blocks`: the primitives under `nn`'s layers and losses. They have fewer options and less validation."""

from autograd_core.backends.dispatch import disable_kernels
from autograd_core.eager.metadata import note_call
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.export import write_onnx
from autograd_core.functions.attention import attention, attention_weights
from autograd_core.functions.layers import can_use_eager_cpu_fused_op, is_by_hand
from autograd_core.functions.losses import (
    can_fuse_cross_entropy,
    check_range,
    cross_entropy_rows,
    hinge_sum,
    mean_cross_entropy,
    pairwise_loss,
    picked_sum,
)
from autograd_core.functions.norms import sum_squares
from autograd_core.functions.rearrangement import rearrange
from autograd_core.functions.recurrent import recur
from autograd_core.functions.resampling import resample
from autograd_core.functions.sparse import sum_rows
from autograd_core.functions.window_tables import maximize_windows
from autograd_core.graph import tick
from autograd_core.modes import module_training, override_variable, reenter_on_recompute
from autograd_core.ops.activations import glu
from autograd_core.ops.losses import logistic_loss, normal_log_prob
from autograd_core.transforms.array import Array
from autograd_core.transforms.pytree import tree_leaves, tree_map

__all__ = [
    "Array", "attention", "attention_weights", "can_fuse_cross_entropy", "can_use_eager_cpu_fused_op", "check_range",
    "cross_entropy_rows", "disable_kernels", "glu", "hinge_sum", "is_by_hand", "logistic_loss", "maximize_windows",
    "mean_cross_entropy", "module_training", "normal_log_prob", "note_call", "override_variable", "pairwise_loss",
    "picked_sum", "rearrange", "recur", "reenter_on_recompute", "resample", "sum_rows", "sum_squares", "tick",
    "tree_leaves", "tree_map", "unwrap_tensor", "write_onnx",
]  # fmt: skip
