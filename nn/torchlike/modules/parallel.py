"""`torch.nn.parallel`: the wrappers of a model for several devices or processes."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import autograd_core as ag
import nn
from nn.parallel import communicator, world_size
from nn.parallel.data_parallel import average_gradients
from nn.torchlike.classes import Module

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]


class DataParallel(Module):
    """A wrapper that calls `module` on the whole batch, as PyTorch's does with at most one GPU."""

    def __init__(self, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        self.module = module.cuda() if ag.cuda.is_available() else module

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if ag.cuda.is_available():
            inputs, options = ag.blocks.tree_map(
                lambda x: x.cuda() if isinstance(x, ag.Tensor) else x, (inputs, options)
            )
        return self.module(*inputs, **options)


def data_parallel(module: nn.Module, inputs: Any, device_ids: Any = None) -> Any:
    return DataParallel(module)(*inputs if isinstance(inputs, tuple) else [inputs])


class DistributedDataParallel(Module):
    """A wrapper that averages the gradients of `module` over the MPI ranks in the `backward()` after each call.

    Every rank starts with rank 0's parameters and, if `broadcast_buffers`, gets its buffers before each step.
    """

    def __init__(
        self,
        module: nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        *,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        self.module, self.device_ids, self.broadcast_buffers = module, device_ids, broadcast_buffers
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._is_sync_pending = False
        if world_size() > 1:
            communicator.broadcast_tensors([*module.parameters(), *(module.buffers() if broadcast_buffers else ())])
            self_ref: Any = weakref.ref(self)  # weak, so that a discarded model is freed
            hook = ag.autograd.register_backward_end_hook(lambda: self_ref()._sync_gradients())
            weakref.finalize(self, hook.remove)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if world_size() > 1:
            if self.broadcast_buffers and self.require_forward_param_sync and (buffers := list(self.buffers())):
                communicator.broadcast_tensors(buffers)
            self.require_forward_param_sync = ag.is_grad_enabled() and self.require_backward_grad_sync
            self._is_sync_pending |= self.require_forward_param_sync
        return self.module(*inputs, **options)

    def _sync_gradients(self) -> None:
        if self._is_sync_pending:
            self._is_sync_pending = False
            average_gradients(self.parameters())

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients locally for the calls in this block."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous
