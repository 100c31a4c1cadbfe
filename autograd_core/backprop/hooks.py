"""User callbacks that run during or after a backward pass."""

import itertools
from collections.abc import Callable
from typing import Any

from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.backprop.backward import end_hooks, get_node, validate_gradient, wrap_gradient
from autograd_core.graph import make_node
from autograd_core.op import Value
from autograd_core.tensors import Tensor, as_tensor


class Handle:
    """The result of registering a hook, whose `remove()` unregisters it."""

    _keys = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self._key = hooks, next(self._keys)
        hooks[self._key] = hook

    def remove(self) -> None:
        """Unregister the hook. Further calls do nothing."""
        self._hooks.pop(self._key, None)


def register_backward_end_hook(hook: Callable[[], Any]) -> Handle:
    """Call `hook()` at the end of every `backward()`, after all gradients have been stored."""
    return Handle(end_hooks, hook)


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Handle:
    """Call `hook(grad)` in each backward pass, when the gradient of `x` is complete.

    Args:
        hook: Returns a replacement gradient of the same shape, or None to keep `grad`.

    Example:
        >>> x = ag.tensor([1.0, 5.0], requires_grad=True)
        >>> handle = x.register_hook(lambda grad: grad.clamp(max=4))
        >>> (x * x).sum().backward()
        >>> x.grad
        tensor([2., 4.])
        >>> handle.remove()
    """
    node = get_node(x, "tensor")
    template = make_node(None, (), (), node.shape, node.dtype)  # capturing `node` would create a reference cycle

    def call_hook(g: Value) -> Value:
        gradient = wrap_gradient(g)
        replacement = hook(gradient)
        if replacement is not None:
            gradient = validate_gradient(as_tensor(replacement), template, "the hook's result").to(gradient.device)
        return gradient if isinstance(g, Tensor) else copy_if_shared(gradient._value)

    if node.hooks is None:
        node.hooks = {}
    return Handle(node.hooks, call_hook)
