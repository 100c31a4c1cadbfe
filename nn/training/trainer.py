"""The training loop: epochs of steps, with validation, early stopping, callbacks and rollback."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.normalization import BatchNorm
from nn.module import Module
from nn.optim import LBFGS, Optimizer
from nn.optim.lr_scheduler import ReduceLROnPlateau
from nn.parallel import DataParallel, communicator
from nn.parallel.sharding import Shard, Sharder, iterate_round_robin
from nn.training.device_transfer import make_device_transfer
from nn.training.evaluation import Evaluator
from nn.training.history import History
from nn.training.loaders import get_length
from nn.training.metrics import MetricAccumulator
from nn.training.random_state import get_random_state, set_random_state
from nn.training.schema import Schema, set_schema
from nn.training.tasks import LossFunction

Callback = Callable[[Module, History], Any]

PROGRESS_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
ROLLBACK_MESSAGE = (
    "so this epoch was rolled back: check for NaN in the data, scale the inputs, or lower the learning rate"
)


class EarlyStopping:
    """Keeps the weights with the lowest validation loss, and stops after `epoch_limit` epochs without a lower one."""

    def __init__(self, epoch_limit: int) -> None:
        self.epoch_limit, self.best_loss, self.stale_epoch_count = epoch_limit, math.inf, 0
        self.best_weights: dict[str, Tensor] | None = None

    @property
    def should_stop(self) -> bool:
        return self.stale_epoch_count >= self.epoch_limit

    def record_loss(self, model: Module, validation_loss: float) -> None:
        self.stale_epoch_count += 1
        if validation_loss < self.best_loss:
            self.best_loss, self.best_weights, self.stale_epoch_count = validation_loss, model.state_dict(), 0

    def restore_best_weights(self, model: Module) -> None:
        if self.best_weights is not None:
            model.load_state_dict(self.best_weights)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "epoch_limit"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class Trainer:
    """One run of `fit`, whose arguments are already validated and converted."""

    model: Module
    schema: Schema
    loss: LossFunction
    optimizer: Optimizer
    scheduler: Any
    batches: Any
    validation_batches: Any
    early_stopping: EarlyStopping | None
    callbacks: Sequence[Callback]
    parallel: bool
    compile: bool
    initialize: Callable[[], None] | None = None  # called at the start of epoch 1, and rolled back with it
    save_state: Callable[[dict[str, Any]], None] | None = None  # called after each epoch
    history: History = field(default_factory=History)
    is_stopped: bool = False  # by a callback

    def _get_stateful_parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "early_stopping")}
        parts |= {f"callback {index}": callback for index, callback in enumerate(self.callbacks)}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def state_dict(self) -> dict[str, Any]:
        """Return everything that the following epochs depend on."""
        state = {name: part.state_dict() for name, part in self._get_stateful_parts().items()}
        random_state = get_random_state(self.batches, self.validation_batches)
        return state | {"history": asdict(self.history), "is_stopped": self.is_stopped, "random": random_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._get_stateful_parts().items():
            if name in state:
                part.load_state_dict(state[name])
        self.history, self.is_stopped = History(**state["history"]), state["is_stopped"]
        set_random_state(state["random"], self.batches, self.validation_batches)
        set_schema(self.model, self.schema)

    def _propagate_errors(self) -> AbstractContextManager[None]:
        return communicator.propagate_errors() if self.parallel else nullcontext()

    def run(self, epochs: int, progress: bool) -> History:
        """Train until `history` has `epochs` epochs, or early stopping or a callback ends the run."""
        from tqdm import tqdm

        model, optimizer, history = self.model, self.optimizer, self.history
        frozen_layers = list(filter(_is_frozen_batch_norm, model.modules()))
        to_device = make_device_transfer(model)
        evaluator = Evaluator(model, self.loss, self.schema, self.compile)
        with ag.enable_grad(), ExitStack() as stack:
            stack.callback(model.eval)
            if self.parallel:
                with communicator.propagate_errors():
                    sharder = Sharder(model.eval(), self.batches, self.loss, 2 if has_batch_norm(model) else 1)
                optimizer = stack.enter_context(_synchronize_ranks(model, optimizer))
            step: Callable[..., Any] = partial(run_training_step, model, self.loss, optimizer)
            if self.compile and not isinstance(unwrap_optimizer(optimizer), LBFGS):  # L-BFGS branches on tensor values
                step = ag.compile(step)
            batch_count = get_length(self.batches) or 0
            progress_bar = tqdm(
                total=epochs * batch_count,
                initial=len(history.loss) * batch_count,
                disable=not progress,
                bar_format=PROGRESS_BAR_FORMAT if batch_count else None,
            )
            stack.enter_context(progress_bar)
            for epoch in range(len(history.loss) + 1, epochs + 1):
                if self.is_stopped or (self.early_stopping and self.early_stopping.should_stop):
                    break
                progress_bar.set_description_str(f"epoch {epoch}/{epochs}", refresh=False)
                with _roll_back_on_error(model, optimizer), self._propagate_errors():
                    if epoch == 1:
                        set_schema(model, self.schema)
                        if self.initialize is not None:
                            self.initialize()
                    model.train()
                    for layer in frozen_layers:
                        layer.eval()
                    shards = sharder if self.parallel else (Shard(x, y, y) for x, y in self.batches)
                    self._train_epoch(map(to_device, shards), step, progress_bar.update)
                    if (batches := self.validation_batches) is not None:
                        score = evaluator(iterate_round_robin(batches) if self.parallel else batches, self.parallel)
                        history._append_score(score, "validation_")
                if progress:
                    progress_bar.set_postfix_str(history._format_last_epoch(), refresh=False)
                self._finish_epoch()
        if self.early_stopping is not None:
            self.early_stopping.restore_best_weights(model)
        return history

    def _train_epoch(
        self, shards: Iterable[Shard], step: Callable[..., Any], update_progress: Callable[[], Any]
    ) -> None:
        metrics = MetricAccumulator(self.loss, self.schema)
        for shard in shards:
            self.optimizer.zero_grad()  # so that the first step starts like every other, and needs no trace of its own
            batch_loss, output = step(shard.x, shard.y, shard.weight)
            metrics.add_batch(batch_loss, output, shard)
            if not math.isfinite(metrics.loss_sum):
                raise FloatingPointError(f"the loss became {metrics.loss_sum}, {ROLLBACK_MESSAGE}")
            update_progress()
        self.history._append_score(metrics.compute_score(self.parallel))
        if self.parallel:
            communicator.broadcast_tensors(self.model.buffers())  # batch norm's running statistics

    def _get_latest_metric(self) -> float:
        history = self.history
        if not (values := history.validation_accuracy or history.validation_r2 or history.accuracy or history.r2):
            raise ValueError("scheduler has mode='max', but this loss gives no accuracy or R²: use mode='min'")
        return values[-1]

    def _finish_epoch(self) -> None:
        """Step the scheduler, call the callbacks, and save the state."""
        latest_loss = (self.history.validation_loss or self.history.loss)[-1]
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(latest_loss if self.scheduler.mode == "min" else self._get_latest_metric())
        elif self.scheduler is not None:
            self.scheduler.step()
        if self.early_stopping is not None:
            self.early_stopping.record_loss(self.model, latest_loss)
        if self.callbacks:
            with self._propagate_errors():
                results = [callback(self.model, self.history) for callback in self.callbacks]
            stop_count = np.array([sum(result is True or result is np.True_ for result in results)], float)
            self.is_stopped = bool((communicator.all_reduce_mean(stop_count) if self.parallel else stop_count).item())
        if self.save_state is not None:
            with self._propagate_errors():
                if not (self.parallel and communicator.rank()):
                    self.save_state(self.state_dict())


def has_batch_norm(model: Module) -> bool:
    return any(isinstance(module, BatchNorm) for module in model.modules())


def _is_frozen_batch_norm(layer: Module) -> bool:
    """Return whether `layer` is a batch norm in eval mode with frozen parameters; `fit` leaves it in that mode."""
    trainable = [p.requires_grad for p in layer.parameters()] if isinstance(layer, BatchNorm) else []
    return not layer.training and bool(trainable) and not any(trainable)


@contextmanager
def _roll_back_on_error(model: Module, optimizer: Optimizer) -> Iterator[None]:
    """Restore the model and optimizer state if the block raises on invalid data or makes a parameter non-finite."""
    weights, state, schema = model.state_dict(), optimizer.state_dict(), model._schema
    try:
        yield
        for name, p in model.named_parameters():  # the loss of the last step was computed before its update
            if not p.isfinite().all() and weights.get(name, ag.zeros(())).isfinite().all():
                raise FloatingPointError(f"the parameter {name!r} became NaN or infinite, {ROLLBACK_MESSAGE}")
    except (ValueError, IndexError, TypeError, FloatingPointError):
        # The weights of a lazy layer that had not run yet were empty, and cannot be restored.
        model.load_state_dict({name: w for name, w in weights.items() if w.numel()}, strict=False)
        optimizer.load_state_dict(state)
        model._schema = schema
        raise


@contextmanager
def _synchronize_ranks(model: Module, optimizer: Optimizer) -> Iterator[DataParallel]:
    """Broadcast rank 0's model, including frozen layers, on entry, and its random number state on exit."""
    communicator.broadcast_tensors([*model.parameters(), *model.buffers()])
    if isinstance(optimizer, DataParallel) and not optimizer._is_local:
        yield optimizer
    else:
        with closing(DataParallel(unwrap_optimizer(optimizer))) as parallel_optimizer:
            yield parallel_optimizer
    ag.set_rng_state(communicator.broadcast_object(ag.get_rng_state()))


def run_training_step(
    model: Module, loss: LossFunction, optimizer: Optimizer, x: Any, y: Tensor, weight: Tensor | None
) -> tuple[Tensor, Any]:
    """Perform one optimizer step, and return the loss times `weight` and the output, both from before the update."""
    first_result: Any = None

    def compute_gradients() -> Tensor:
        nonlocal first_result
        optimizer.zero_grad()
        output = model(x)
        batch_loss = loss(output, y) if weight is None else loss(output, y) * weight
        batch_loss.backward()
        first_result = first_result or (batch_loss, output.snapshot() if isinstance(output, Tensor) else output)
        return batch_loss

    if isinstance(unwrap_optimizer(optimizer), LBFGS):
        optimizer.step(compute_gradients)
    else:
        compute_gradients()
        optimizer.step()
    return first_result


def unwrap_optimizer(optimizer: Optimizer) -> Optimizer:
    return optimizer.optimizer if isinstance(optimizer, DataParallel) else optimizer
