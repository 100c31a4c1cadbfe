"""`evaluate`: the loss and the metric of a model on a dataset."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.inspection.hooks import use_eval_mode
from nn.module import Module
from nn.parallel.sharding import Shard
from nn.training.data_sources import DataSource
from nn.training.device_transfer import make_device_transfer
from nn.training.metrics import MetricAccumulator, Score
from nn.training.schema import Schema, get_schema
from nn.training.tasks import LossFunction, get_loss_task, resolve_loss


def _compute_loss_and_output(model: Module, loss: LossFunction, x: Any, y: Tensor) -> tuple[Tensor, Any]:
    output = model(x)
    return loss(output, y), output


class Evaluator:
    """Evaluates one model repeatedly, reusing its compiled forward pass if `compile` is true."""

    def __init__(self, model: Module, loss: LossFunction, schema: Schema, compile: bool = False) -> None:
        forward = partial(_compute_loss_and_output, model, loss)
        self.model, self.loss, self.schema = model, loss, schema
        self.forward = ag.compile(forward) if compile else forward

    def __call__(self, batches: Iterable[Any], across_ranks: bool = False) -> Score:
        metrics = MetricAccumulator(self.loss, self.schema)
        with use_eval_mode(self.model), ag.no_grad():
            for x, y in map(make_device_transfer(self.model), batches):
                batch_loss, output = self.forward(x, y)
                metrics.add_batch(batch_loss, output, Shard(x, y, y))
        return metrics.compute_score(across_ranks)


def _choose_schema(source: DataSource, loss: LossFunction | str | None, known: Schema | None) -> Schema:
    """Return the schema of the data. Unlike `fit`, this never assigns labels to the model's outputs."""
    known = known if known and known.matches_output(source.output) else None
    if known is not None and known.task != "custom":
        task = known.task if loss is None else get_loss_task(loss)
        if task == known.task or (task, known.task) == ("binary", "multilabel"):
            return known
        if task == "custom":
            return known if known.classes is not None else replace(known, task="custom")
    schema = source.infer_schema(loss, known)
    has_known_order = schema.classes in (None, [False, True], known and known.classes, schema.target_columns)
    if not has_known_order and source.get_class_names() is None:
        raise ValueError(
            f"y has the labels {schema.classes!r:.200}, but the model has no record of which output is which "
            "label: train it with nn.fit, load a state that nn.save wrote, or pass class indices"
        )
    return schema


def evaluate(model: Module, data: Any, loss: LossFunction | str | None = None, batch_size: int = 256) -> Score:
    """Return the mean loss and the accuracy of `model` on `data`, as a named tuple (loss, accuracy).

    The model runs in evaluation mode without gradients, and its mode is restored afterwards. The accuracy is None
    unless the targets are class labels; for regression, the attribute `r2` has the coefficient of determination.
    Labels and DataFrame columns are matched to those that `fit` trained on.

    Args:
        model: The module to evaluate.
        data: A pair (x, y), a Dataset or a DataLoader.
        loss: A name, or a function or Module that maps (output, target) to a scalar; by default, the task's.
        batch_size: The number of samples per forward pass, unless `data` is a DataLoader.

    Example:
        >>> logits, labels = ag.tensor([[2.0, 0.0], [0.0, 2.0]]), ag.tensor([0, 0])
        >>> score = nn.evaluate(nn.Identity(), (logits, labels))
        >>> round(score.loss, 3), score.accuracy
        (1.127, 0.5)
    """
    known, is_custom_loss = get_schema(model), loss is not None and get_loss_task(loss) == "custom"
    source = DataSource(data, model, known.columns if known else None, "data")
    schema = _choose_schema(source, loss, known)
    batches = source.make_loader(source.encode(schema, is_custom_loss), batch_size, shuffle=False)
    return Evaluator(model, resolve_loss(loss, schema), schema)(batches)
