"""Averaging gradients over MPI ranks."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.optim.base import Group, Optimizer
from nn.parallel import communicator
from nn.parallel.communicator import rank, world_size


def average(x: Any) -> Tensor:
    """Return the mean over the ranks of a tensor or a number, detached from the graph.

    Every rank must call it.
    """
    x = ag.as_tensor(x).detach()
    promoted = x if x.dtype == ag.float32 else x.double()
    mean = (
        promoted
        if world_size() == 1
        else ag.compiler.exchange(communicator.all_reduce_mean, promoted.cpu()).to(x.device)
    )
    return mean.to(x.dtype) if x.is_floating_point() else mean


def save(state: Any, path: str | os.PathLike[str]) -> None:
    """Call `nn.save` on rank 0 only.

    Every rank must call it, and returns once the file is completely written.
    """
    if world_size() == 1:
        return ag.save(state, path)
    with communicator.propagate_errors():
        if rank() == 0:
            ag.save(state, path)


@ag.no_grad
def average_gradients(tensors: Iterable[Tensor]) -> None:
    """Average all gradients in one all-reduce in host memory, with a flag per parameter for whether it has one."""
    parameters = [p for p in tensors if p.requires_grad]
    grads = [p.grad for p in parameters]
    flat_grads = [
        ag.zeros(p.numel(), dtype=p.dtype) if g is None else g.reshape(-1).cpu() for p, g in zip(parameters, grads)
    ]
    flat_grads.append(ag.tensor([g is not None for g in grads], dtype=ag.float32))
    *means, has_gradient = average(ag.cat(flat_grads)).split([len(flat_grad) for flat_grad in flat_grads])
    for index, (p, grad, mean) in enumerate(zip(parameters, grads, means)):
        if grad is not None:
            grad.copy_(mean.reshape(p.shape))
        elif has_gradient[index]:  # if no rank has a gradient it stays None, so momentum and weight decay skip it
            p.grad = mean.reshape(p.shape).to(p).clone()


def _broadcast_parameters(parameters: list[Tensor]) -> None:
    communicator.broadcast_tensors(parameters)
    if not all(p.numel() for p in parameters):
        index = next(index for index, p in enumerate(parameters) if not p.numel())
        raise ValueError(
            f"DataParallel: parameter {index} is empty (shape={parameters[index].shape}); "
            "if it belongs to a lazy layer, call the model once before DataParallel"
        )


class DataParallel(Optimizer):
    """An optimizer wrapper that averages the gradients over all ranks at the end of each `backward()`.

    Construction copies rank 0's parameters and optimizer state to the other ranks. Without `mpiexec`, it behaves
    exactly like `optimizer`.

    Example:
        >>> model = nn.Linear(2, 1)
        >>> optimizer = nn.parallel.DataParallel(nn.optim.SGD(model.parameters(), lr=0.1))
        >>> model(ag.ones(4, 2)).mean().backward()
        >>> optimizer.step()
        >>> model.weight.grad
        tensor([[1., 1.]])
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DataParallel):
            raise TypeError(
                "DataParallel: optimizer must be an Optimizer that is not yet wrapped, such as "
                f"nn.optim.Adam(model.parameters()), got a {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        self._is_local, self._is_sync_paused, self._is_averaged = world_size() == 1, False, False
        if self._is_local:
            return
        _broadcast_parameters(self._get_parameters())
        optimizer.load_state_dict(communicator.broadcast_object(optimizer.state_dict()))
        self_ref: Any = weakref.ref(self)  # weak, so that a discarded optimizer stops averaging
        self._hook = ag.autograd.register_backward_end_hook(lambda: self_ref()._handle_backward_end())
        weakref.finalize(self, self._hook.remove)

    def __getattr__(self, name: str) -> Any:
        """Delegate `param_groups`, `state` and `defaults` to the wrapped optimizer."""
        return getattr(object.__getattribute__(self, "optimizer"), name)

    def _handle_backward_end(self) -> None:
        self._is_averaged = False
        if not self._is_sync_paused:
            self._sync_gradients()

    def _sync_gradients(self) -> None:
        # Gradients from earlier passes are equal on all ranks, so averaging leaves them unchanged and accumulation
        # stays correct.
        if not self._is_averaged:
            average_gradients(self._get_parameters())
            self._is_averaged = True

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Skip averaging in this block. The next `backward()` outside it, or else `step`, averages the sum."""
        was_paused, self._is_sync_paused = self._is_sync_paused, True
        try:
            yield
        finally:
            self._is_sync_paused = was_paused

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run the wrapped optimizer's step. A closure's loss is averaged, so that all ranks take the same branches."""
        if self._is_local:
            return self.optimizer.step() if closure is None else self.optimizer.step(closure)

        def evaluate_on_all_ranks() -> Tensor | None:
            self._is_averaged = False
            loss = closure()  # type: ignore[misc]
            self._sync_gradients()
            return None if loss is None else average(loss)

        if closure is None:
            self._sync_gradients()  # for gradients that were assigned manually, or computed under no_sync
        result = self.optimizer.step() if closure is None else self.optimizer.step(evaluate_on_all_ranks)
        self._is_averaged = False
        return result

    def close(self) -> None:
        """Stop averaging gradients permanently. Discarding the optimizer has the same effect."""
        if not self._is_local:
            self._hook.remove()
            self._is_local = True

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._is_averaged = False
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        self.optimizer.add_param_group(param_group)
        if not self._is_local:
            _broadcast_parameters(self.param_groups[-1]["params"])

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)
