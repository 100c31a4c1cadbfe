"""What the course's notebooks share: the marking of exercises, data loading and two small plots."""

from nn.course.assertions import assert_close, assert_gradients, unpack_result
from nn.course.marking import exercise
from nn.course.materials import create_axes, load_dataset, plot_matrices, sample_tensors, set_plot_style
from nn.course.restrictions import call_answer, call_numpy_answer, forbid_autograd, forbid_libraries

__all__ = [
    "assert_close", "assert_gradients", "call_answer", "call_numpy_answer", "create_axes", "exercise",
    "forbid_autograd", "forbid_libraries", "load_dataset", "plot_matrices", "sample_tensors", "set_plot_style",
    "unpack_result",
]  # fmt: skip
