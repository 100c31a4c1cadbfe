"""The hooks that a Module runs around its forward and backward passes."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd_core as ag
from autograd_core import Tensor

Hooks = dict[int, Callable[..., Any]]


class KeywordHook:
    """A forward hook or pre-hook that also takes the keyword arguments of the call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def add_hook(
    module: Any, attribute: str, hook: Callable[..., Any], prepend: bool, with_kwargs: bool = False
) -> ag.Handle:
    """Add `hook` to the dict `attribute` of `module`, which is created on first use."""
    hooks = vars(module).setdefault(attribute, {})
    earlier_keys = list(hooks) if prepend else []
    handle = ag.Handle(hooks, KeywordHook(hook) if with_kwargs else hook)
    for key in earlier_keys:
        hooks[key] = hooks.pop(key)
    return handle


def run_pre_hooks(hooks: Hooks, module: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    for hook in list(hooks.values()):
        if isinstance(hook, KeywordHook):
            inputs, options = hook(module, inputs, options) or (inputs, options)
        elif (replacement := hook(module, inputs)) is not None:
            inputs = replacement if isinstance(replacement, tuple) else (replacement,)
    return inputs, options


def run_forward_hooks(hooks: Hooks, module: Any, inputs: tuple[Any, ...], options: dict[str, Any], output: Any) -> Any:
    for hook in list(hooks.values()):
        arguments = (inputs, options, output) if isinstance(hook, KeywordHook) else (inputs, output)
        if (replacement := hook(module, *arguments)) is not None:
            output = replacement
    return output


class ModuleBoundary(ag.autograd.Function):
    """The identity on several tensors, whose backward pass gives all their gradients to one callback."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        return tuple(x.clone() for x in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        return None, *ctx.callback(gradients)


def _intercept_gradients(values: tuple[Any, ...], callback: Callable[[tuple[Any, ...]], Any]) -> tuple[Any, ...]:
    """Return copies of `values` whose gradients pass through `callback`, with None for one that is not a tensor."""
    indices = [index for index, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not indices or not ag.is_grad_enabled():
        return values
    constants = {index: x for index, x in enumerate(values) if isinstance(x, Tensor) and not x.requires_grad}
    value_count = len(values)

    def replace_gradients(gradients: Sequence[Tensor]) -> list[Any]:
        by_index = {index: ag.zeros_like(x) for index, x in constants.items()} | dict(zip(indices, gradients))
        replacements = callback(tuple(map(by_index.get, range(value_count))))
        return [replacements[index] for index in indices]

    copies = dict(zip(indices, ModuleBoundary.apply(replace_gradients, *(values[index] for index in indices))))
    return tuple(copies.get(index, x) for index, x in enumerate(values))


class BackwardHookCall:
    """The backward hooks of one call of a Module, and the output gradients that they share."""

    def __init__(self, module: Any, inputs: tuple[Any, ...]) -> None:
        self.module, self.input_count = module, len(inputs)
        self.hooks = list((module._backward_hooks or {}).values())
        self.pre_hooks = list((module._backward_pre_hooks or {}).values())
        self.grad_output: tuple[Any, ...] | None = None
        self.has_input_gradients = False

    def _run_hooks(
        self, hooks: list[Callable[..., Any]], gradients: tuple[Any, ...], *arguments: Any
    ) -> tuple[Any, ...]:
        for hook in hooks:
            if (replacement := hook(self.module, gradients, *arguments)) is not None:
                if not isinstance(replacement, Sequence) or len(replacement) != len(gradients):
                    raise RuntimeError(
                        f"a backward hook must return None or a tuple of length {len(gradients)}, got {replacement!r}"
                    )
                gradients = tuple(replacement)
        return gradients

    def _receive_grad_input(self, grad_input: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self.grad_output = self.grad_output, None
        # A pass that did not come through the outputs, such as that of a second derivative, runs no hooks.
        return grad_input if grad_output is None else self._run_hooks(self.hooks, grad_input, grad_output)

    def _receive_grad_output(self, grad_output: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output = self.grad_output = self._run_hooks(self.pre_hooks, grad_output)
        if not self.has_input_gradients:
            self._receive_grad_input((None,) * self.input_count)
        return grad_output

    def wrap_inputs(self, inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], Callable[[Any], Any]]:
        """Return the inputs for `forward`, and the function that wraps its output."""
        copies = _intercept_gradients(inputs, self._receive_grad_input)
        self.has_input_gradients = copies is not inputs
        tracked = [(x, copy, copy.grad_fn) for x, copy in zip(inputs, copies) if copy is not x]

        def wrap_output(output: Any) -> Any:
            for x, copy, grad_fn in tracked:
                if copy.grad_fn is not grad_fn:  # the layer works in place, so the write must reach its real input
                    x.copy_(copy)
            if not isinstance(output, tuple):
                return _intercept_gradients((output,), self._receive_grad_output)[0]
            return getattr(type(output), "_make", tuple)(_intercept_gradients(output, self._receive_grad_output))

        return copies, wrap_output
