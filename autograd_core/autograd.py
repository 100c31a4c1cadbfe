"""`ag.autograd`: PyTorch's names for running a backward pass and for defining custom ops."""

from autograd_core.backprop.backward import backward, grad
from autograd_core.backprop.gradcheck import gradcheck
from autograd_core.backprop.hooks import register_backward_end_hook
from autograd_core.transforms.custom_function import Function
from autograd_core.viz.debug.anomaly import detect_anomaly

__all__ = ["Function", "backward", "detect_anomaly", "grad", "gradcheck", "register_backward_end_hook"]
