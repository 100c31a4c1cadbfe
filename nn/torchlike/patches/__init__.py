"""PyTorch's behavior for the library's own classes and functions. It is process-wide, so only the aliases apply it."""

from nn.torchlike.patches.arguments import patch_arguments
from nn.torchlike.patches.layers import patch_layers
from nn.torchlike.patches.overrides import patch_overrides
from nn.torchlike.patches.tensors import patch_tensors


def apply_patches() -> None:
    patch_tensors()
    patch_layers()
    patch_overrides()
    patch_arguments()
