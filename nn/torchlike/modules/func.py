"""`torch.func`."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd_core as ag
import nn
from autograd_core import grad, hessian, jvp, vjp, vmap
from autograd_core import jacobian as jacfwd
from autograd_core import jacobian as jacrev
from nn import functional_call

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "stack_module_state", "vjp",
    "vmap",
]  # fmt: skip


def grad_and_value(func: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    compute_value_and_grad = ag.value_and_grad(func, argnums, has_aux)
    return lambda *args, **kwargs: compute_value_and_grad(*args, **kwargs)[::-1]


def stack_module_state(models: Sequence[nn.Module]) -> tuple[dict[str, ag.Tensor], ...]:
    """Return the parameters and the buffers of `models`, each stacked along a new first dim, as leaves."""

    def stack_tensors(states: list[dict[str, Any]]) -> dict[str, ag.Tensor]:
        return {
            name: ag.stack([state[name] for state in states]).detach().requires_grad_(tensor.requires_grad)
            for name, tensor in states[0].items()
        }

    parameters = stack_tensors([dict(model.named_parameters()) for model in models])
    return parameters, stack_tensors([dict(model.named_buffers()) for model in models])
