"""The tensors that a Module registers when they are assigned to its attributes."""

from typing import Any

from autograd_core import Tensor
from autograd_core.blocks import unwrap_tensor
from nn.module_traversal import clear_scan_cache


class Parameter(Tensor):
    """A tensor that a Module registers as trainable when it is assigned to an attribute.

    Args:
        data: The initial value. A tensor shares its data with the parameter; a NumPy array is copied.
        requires_grad: Whether `backward()` computes a gradient for it.

    Example:
        >>> module = nn.Module()
        >>> module.scale = nn.Parameter(ag.ones(3))
        >>> [name for name, _ in module.named_parameters()]
        ['scale']
    """

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        data = unwrap_tensor(data)
        super().__init__(data.snapshot() if isinstance(data, Tensor) else data, requires_grad)
        if isinstance(data, Tensor):
            self.data = data
        clear_scan_cache()


class Buffer(Tensor):
    """A tensor that a Module registers with `register_buffer` when it is assigned to an attribute."""

    def __init__(self, data: Any, *, persistent: bool = True) -> None:
        super().__init__(data.snapshot() if isinstance(data, Tensor) else data)
        self.persistent = persistent
