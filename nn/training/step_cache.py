"""Reuse of compiled training steps between modules that differ only in the values of their tensors.

Tracing a step takes as long as hundreds of steps on a small table, and a grid search trains many equal modules. A
program is tied to the tensors that it was traced with, so each new module's values are copied into a cached module.
"""

import copy
import io
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.module import Module
from nn.optim import Adam
from nn.optim.base import get_state_dtype
from nn.training.tasks import LossFunction

MAX_CACHED_STEP_COUNT, MAX_CACHED_MODULE_SIZE = 8, 1_000_000  # the size is in tensor elements


class StructurePickler(pickle.Pickler):
    """Describes an object by everything but its tensors' values. Classes and functions are compared by identity."""

    def __init__(self, obj: Any) -> None:
        super().__init__(file := io.BytesIO())
        self.tensors: dict[int, tuple[int, Tensor]] = {}
        self.dump(obj)
        self.key = file.getvalue()

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            index, _ = self.tensors.setdefault(id(obj), (len(self.tensors), obj))
            return f"{index} {type(obj)} {obj.shape} {obj.dtype} {obj.device} {obj.requires_grad}"
        return id(obj) if isinstance(obj, type | FunctionType) else None

    def list_tensors(self) -> list[Tensor]:
        return [tensor for _, tensor in self.tensors.values()]


def reset_adam_state(optimizer: Adam) -> None:
    """Set the state to zero. That is equivalent to no state, but the first step then needs no trace of its own."""
    for p in optimizer.param_groups[0]["params"]:
        if p.requires_grad and p.numel():
            state = optimizer.state[p]
            state["step"] = 0
            for name in ("exp_avg", "exp_avg_sq"):
                state.setdefault(name, ag.zeros_like(p, dtype=get_state_dtype(p))).zero_()


class TrainingStep:
    """A module, its loss and Adam optimizer, and their compiled step, `run(x, y)`, which returns the loss."""

    def __init__(self, module: Module, loss: LossFunction) -> None:
        self.module, self.loss = module, loss
        self.optimizer = optimizer = Adam(module.parameters())

        def run_step(x: Tensor, y: Tensor) -> float:
            batch_loss = loss(module(x), y)
            batch_loss.backward()
            optimizer.step()
            optimizer.zero_grad()  # last, so that the first call starts like every other and needs no trace of its own
            return batch_loss.item()

        self.run = ag.compile(run_step)

    def reset(self, values: list[Tensor]) -> None:
        """Overwrite the tensors of the module and the loss with `values`, and clear the optimizer's state."""
        self.optimizer.zero_grad()
        with ag.no_grad():
            for tensor, value in zip(StructurePickler((self.module, self.loss)).list_tensors(), values, strict=True):
                tensor.copy_(value)
        reset_adam_state(self.optimizer)


_idle_steps: dict[bytes, TrainingStep] = {}  # least recently used first
_lock = threading.Lock()


@contextmanager
def acquire_training_step(module: Module, loss: LossFunction) -> Iterator[TrainingStep]:
    """Yield a step, for exclusive use within the block, that trains a copy of `module`."""
    structure = StructurePickler((module.train(), loss))
    with _lock:
        step = _idle_steps.pop(structure.key, None)
    step = step or TrainingStep(*copy.deepcopy((module, loss)))
    step.reset(structure.list_tensors())
    yield step
    structure = StructurePickler((step.module.train(), step.loss))  # `forward` may have changed an attribute
    if sum(tensor.numel() for tensor in structure.list_tensors()) <= MAX_CACHED_MODULE_SIZE:
        with _lock:
            _idle_steps[structure.key] = step
            if len(_idle_steps) > MAX_CACHED_STEP_COUNT:
                del _idle_steps[next(iter(_idle_steps))]
