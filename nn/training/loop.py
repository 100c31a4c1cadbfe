"""`fit`: the defaults and the validation of its arguments, which `Trainer` then runs."""

import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

import autograd_core as ag
from nn.data.sampler import is_count, validate_count
from nn.module import Module
from nn.optim import LBFGS, Adam, Optimizer
from nn.optim.lr_scheduler import OneCycleLR
from nn.parallel import communicator
from nn.parallel.sharding import get_loss_function
from nn.training.checkpoints import compute_fingerprint, describe_optimizer, read_checkpoint, write_checkpoint
from nn.training.data_sources import DataSource
from nn.training.history import History
from nn.training.schema import Schema, get_schema
from nn.training.splitting import split_dataset
from nn.training.standardization import StandardizedAdam, find_scaled_layers, is_feature_table
from nn.training.step_cache import reset_adam_state
from nn.training.tables import get_column_names
from nn.training.tasks import LossFunction, get_loss_task, resolve_loss
from nn.training.trainer import Callback, EarlyStopping, Trainer, has_batch_norm, unwrap_optimizer

DEFAULT_LR, DEFAULT_EPOCH_COUNT = 1e-3, 10
TABLE_EPOCH_COUNT, MIN_TABLE_STEP_COUNT, MAX_TABLE_STEP_COUNT = 100, 1000, 10_000
EARLY_STOPPING_EPOCH_FACTOR = 10  # early stopping ends the run, so the default number of epochs is only a limit


def fit(
    model: Module,
    data: Any,
    loss: LossFunction | str | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch_size: int = 64,
    validation: Any = None,
    progress: bool = True,
    scheduler: Any = None,
    parallel: bool = True,
    compile: bool = True,
    *,
    lr: float | None = None,
    early_stopping: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
    standardize: bool = True,
) -> History:
    """Train `model` on `data`, and return a `History` of the loss and the accuracy or R² of each epoch.

    The model records its class labels and column names, for `predict` and `evaluate`. It is left in evaluation mode,
    even after Ctrl-C. If an epoch encounters invalid data, or its loss or weights are not finite, the model and
    optimizer are rolled back to the start of that epoch and the error is raised. Batches are moved to the model's
    device.

    Args:
        model: The module to train.
        data: A pair (x, y) or a Dataset, which is shuffled each epoch, or a DataLoader. A pair may contain tensors,
            arrays, lists, DataFrames and Series, and its labels may be text.
        loss: A name such as "mse", or a function or Module that maps (output, target) to a scalar. By default,
            cross-entropy, binary cross-entropy or the mean squared error, whichever matches the targets.
        optimizer: An optimizer for the model's parameters; by default Adam.
        epochs: The number of passes over `data`. By default 10 or, for a table of features, 100, adjusted to
            give 1,000 to 10,000 steps but at least 10 epochs. With `early_stopping`, ten times that.
        batch_size: The number of samples per step, unless `data` is a DataLoader.
        validation: Data to evaluate after each epoch, or the fraction of `data` to hold out, stratified by class.
        progress: Whether to show a progress bar.
        scheduler: An optional learning-rate scheduler, which is stepped once per epoch.
        parallel: Whether to shard each batch across the ranks when running under `mpiexec`.
        compile: Whether to run the training and validation steps through `ag.compile`.
        lr: The learning rate of the default optimizer; by default 0.001.
        early_stopping: Stop after this many epochs without a lower validation loss, and restore the best weights.
        checkpoint: A file that is written after each epoch. If it exists, the run resumes from it.
        callbacks: Functions that are called with (model, history) after each epoch. One that returns True ends the run.
        standardize: Whether the default optimizer may train the first and last Linear layers as if the columns of a
            2-D `x` and the regression targets were standardized. The model takes and returns raw values either way.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(64, 2))
        >>> y = np.where(x[:, 0] > 0, "right", "left")
        >>> model = nn.Linear(2, 2)
        >>> history = nn.fit(model, (x, y), lr=0.1, epochs=20, validation=0.25, progress=False)
        >>> len(history.loss), history.accuracy[-1] > 0.9
        (20, True)
    """
    ag.compiler.run_eagerly("fit is called")
    _validate_arguments(model, optimizer, epochs, validation, lr, early_stopping, callbacks)
    parallel = parallel and communicator.world_size() > 1
    share = communicator.broadcast_object if parallel else lambda value: value
    is_custom_loss, known = loss is not None and get_loss_task(loss) == "custom", get_schema(model)
    source = DataSource(data, model, _find_known_columns(data, known), "data")
    schema = source.infer_schema(loss, known)
    if known and known.columns and not schema.columns and getattr(source.x, "shape", ())[1:] == (len(known.columns),):
        schema.columns = known.columns  # an array has its columns in the known order
    loss_function, dataset = resolve_loss(loss, schema), source.encode(schema, is_custom_loss)
    fraction = float(validation) if isinstance(validation, float | np.floating) else None

    validation_source = None
    if validation is not None and fraction is None:
        validation_source = DataSource(validation, model, schema.columns, "validation")
        held_out = validation_source.encode(schema, is_custom_loss)

    settings: dict[str, Any] = {}
    saved_state = None
    if checkpoint is not None:
        loss_name = getattr(get_loss_function(loss_function), "__name__", type(loss_function).__name__)
        settings = {"data": compute_fingerprint(dataset), **asdict(schema), "loss": loss_name, "lr": lr}
        settings |= {"optimizer": describe_optimizer(optimizer), "scheduler": type(scheduler).__name__}
        settings |= {"validation": compute_fingerprint(held_out) if validation_source else fraction}
        settings |= {"batch_size": batch_size, "model": " ".join(type(layer).__name__ for layer in model.modules())}
        settings |= {"standardize": standardize, "early_stopping": bool(early_stopping)}
        with communicator.propagate_errors() if parallel else nullcontext():
            saved_state = None if parallel and communicator.rank() else read_checkpoint(checkpoint, settings)
        saved_state = share(saved_state)

    validation_batches, validation_batch_size = None, max(batch_size, 256)
    if fraction is not None:
        seed = saved_state["settings"]["split_seed"] if saved_state else share(int(ag.randint(2**31, (1,))))
        settings["split_seed"] = seed
        dataset, held_out = split_dataset(dataset, fraction, schema, seed)
        validation_batches = source.make_loader(held_out, validation_batch_size, shuffle=False)
    elif validation_source is not None:
        validation_batches = validation_source.make_loader(held_out, validation_batch_size, shuffle=False)
    batches = source.make_loader(dataset, batch_size, True, has_batch_norm(model))

    is_table, initialize = source.is_pair and is_feature_table(source.x, model), None
    if optimizer is None:
        lr = DEFAULT_LR if lr is None else lr
        can_standardize = standardize and is_table and not is_custom_loss
        if can_standardize and (layers := find_scaled_layers(model, dataset, schema.task == "regression")):
            optimizer = StandardizedAdam(model, lr, layers)
            initialize = None if known else partial(optimizer.rescale_initial_weights, model, loss_function, dataset)
        else:
            optimizer = Adam(model.parameters(), lr)
        reset_adam_state(optimizer)
    if epochs is None:
        epochs = DEFAULT_EPOCH_COUNT
        if scheduler is None and not isinstance(unwrap_optimizer(optimizer), LBFGS):  # a schedule assumes a length
            epochs = choose_table_epoch_count(len(batches)) if is_table else epochs
            epochs *= EARLY_STOPPING_EPOCH_FACTOR if early_stopping else 1
    _validate_scheduler(scheduler, optimizer, epochs)

    trainer = Trainer(
        model=model,
        schema=schema,
        loss=loss_function,
        optimizer=optimizer,
        scheduler=scheduler,
        batches=batches,
        validation_batches=validation_batches,
        early_stopping=EarlyStopping(early_stopping) if early_stopping else None,
        callbacks=callbacks,
        parallel=parallel,
        compile=compile,
        initialize=initialize,
        save_state=None if checkpoint is None else partial(write_checkpoint, checkpoint, settings),
    )
    if saved_state is not None:
        if (epoch_count := len(saved_state["history"]["loss"])) > epochs:
            raise ValueError(f"checkpoint {checkpoint} has {epoch_count} epochs, which is more than {epochs=}")
        trainer.load_state_dict(saved_state)
    return trainer.run(epochs, progress and not (parallel and communicator.rank()))


def choose_table_epoch_count(batch_count: int) -> int:
    """Return the default number of epochs for a table. Ten epochs of a small one would be only a few dozen steps."""
    step_count = min(max(TABLE_EPOCH_COUNT * batch_count, MIN_TABLE_STEP_COUNT), MAX_TABLE_STEP_COUNT)
    return max(step_count // batch_count, DEFAULT_EPOCH_COUNT)


def _find_known_columns(data: Any, known: Schema | None) -> list[str] | None:
    """Return the columns of an earlier `fit` if `data` has the same ones, possibly in another order."""
    columns = get_column_names(data[0]) if isinstance(data, tuple | list) and data else None
    if not (known and known.columns and columns):
        return None
    if sorted(columns) == sorted(known.columns):
        return known.columns
    known_names = set(known.columns)
    if moved := [name for name, old_name in zip(columns, known.columns) if name != old_name and name in known_names]:
        warnings.warn(
            f"x lacks the columns {sorted(known_names - set(columns))!r:.200} of the model's earlier fit, so its "
            f"columns are matched by position, and {moved!r:.200} have moved: rename or reorder them",
            stacklevel=3,
        )
    return None


def _validate_arguments(
    model: Any, optimizer: Any, epochs: Any, validation: Any, lr: Any, early_stopping: Any, callbacks: Any
) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module instance, got {model!r:.100}")
    if optimizer is not None:
        _validate_optimizer(model, optimizer)
        if lr is not None:
            raise ValueError(f"{lr=} applies to the default optimizer only: pass it to {type(optimizer).__name__}")
    if epochs is not None:
        validate_count("epochs", epochs, minimum=0)
    if isinstance(validation, int | float | np.number) and not 0 < validation < 1:
        raise ValueError(f"validation must be data, or a fraction between 0 and 1, got {validation!r}")
    if early_stopping is not None and early_stopping is not False:
        if not is_count(early_stopping):
            raise ValueError(f"early_stopping must be a positive number of epochs, such as 10, got {early_stopping!r}")
        if validation is None:
            raise ValueError(f"{early_stopping=} requires validation data: pass validation=0.2, or a pair (x, y)")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise TypeError(f"callbacks must be a list of functions of (model, history), got {callbacks!r:.100}")


def _validate_optimizer(model: Module, optimizer: Optimizer) -> None:
    if not hasattr(optimizer, "param_groups"):
        raise TypeError(
            f"optimizer must be an Optimizer instance, such as nn.optim.Adam(model.parameters()), got {optimizer!r}"
        )
    optimized_ids = {id(p) for group in optimizer.param_groups for p in group["params"]}
    if optimized_ids.isdisjoint(map(id, model.parameters())):
        raise ValueError(
            f"optimizer ({type(optimizer).__name__}) contains none of this model's parameters: "
            "create it from model.parameters()"
        )


def _validate_scheduler(scheduler: Any, optimizer: Optimizer, epochs: int) -> None:
    if unwrap_optimizer(getattr(scheduler, "optimizer", optimizer)) is not unwrap_optimizer(optimizer):
        raise ValueError("scheduler was created for another optimizer: pass scheduler.optimizer as optimizer=")
    if isinstance(scheduler, OneCycleLR) and scheduler.total_steps != epochs:
        raise ValueError(
            f"fit steps the scheduler once per epoch, so OneCycleLR needs total_steps={epochs}, "
            f"got {scheduler.total_steps}"
        )
