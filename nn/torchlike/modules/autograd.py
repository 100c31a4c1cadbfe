"""The names of `torch.autograd` that `ag.autograd` lacks or defines differently."""

from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any

import autograd_core as ag
from autograd_core import enable_grad, no_grad, set_grad_enabled
from nn.torchlike.classes import BaseAliasMeta
from nn.torchlike.modules.jit import script as once_differentiable

__all__ = [
    "Function", "Variable", "enable_grad", "gradcheck", "gradgradcheck", "no_grad", "once_differentiable",
    "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip


class Function(ag.autograd.Function):
    """A custom op whose `forward` may write to its inputs, as in PyTorch."""

    _may_write_inputs = True


class Variable(ag.Tensor, metaclass=BaseAliasMeta):
    """The tensor wrapper of PyTorch 0.3: `Variable(t)` is a detached `t`. As in PyTorch, `volatile` has no effect."""

    __slots__ = ()
    _is_base_alias = True

    def __new__(cls, data: ag.Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


class set_detect_anomaly(ExitStack):
    """Turn `detect_anomaly` on or off, from this call onward or for the duration of a `with` block."""

    _active = ExitStack()
    _is_enabled = False

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__()
        self.callback(self._set_mode, self._is_enabled)
        self._set_mode(mode and check_nan)

    @classmethod
    def _set_mode(cls, is_enabled: bool) -> None:
        cls._active.close()
        cls._is_enabled = is_enabled
        if is_enabled:
            cls._active.enter_context(ag.detect_anomaly())


def gradcheck(
    func: Any,
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    order: int = 1,
) -> bool:
    """`ag.gradcheck`, with PyTorch's tolerances."""
    with nullcontext() if raise_exception else suppress(ag.GradcheckError):
        return ag.gradcheck(func, inputs, order, eps=eps, atol=atol, rtol=rtol)
    return False


gradgradcheck = partial(gradcheck, order=2)
