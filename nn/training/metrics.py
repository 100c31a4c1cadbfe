"""The metrics that `fit` and `evaluate` report."""

from typing import Any, NamedTuple, Self

import numpy as np

from autograd_core import Tensor
from nn.losses.classification import ROUNDING_TOLERANCE, nll_loss
from nn.parallel import communicator
from nn.parallel.sharding import Shard, TermCounter, get_loss_function
from nn.training.schema import Schema
from nn.training.tables import to_numpy
from nn.training.tasks import LossFunction

MAX_PENDING_SIZE = 16384  # output elements; small batches are scored together, since each NumPy call has a fixed cost


class LossAndAccuracy(NamedTuple):
    loss: float
    accuracy: float | None  # None unless the targets are class labels


class Score(LossAndAccuracy):
    """The result of `evaluate`: a tuple of the mean loss and the accuracy, with R² as the attribute `r2`."""

    r2: float | None = None  # None unless the task is regression

    def with_r2(self, r2: float | None) -> Self:
        self.r2 = r2
        return self

    def __repr__(self) -> str:
        return super().__repr__() if self.r2 is None else f"Score(loss={self.loss!r}, r2={self.r2!r})"


class MetricAccumulator:
    """Running sums for a `Score`, which is independent of the batch size.

    The mean of the sums over all ranks equals the sums of a single process.
    """

    def __init__(self, loss: LossFunction, schema: Schema) -> None:
        self.counter, self.takes_log_probabilities = TermCounter(loss), get_loss_function(loss) is nll_loss
        self.schema, self.loss_sum, self.term_count = schema, 0.0, 0.0
        self.correct_count, self.label_count, self.non_integer_count = 0, 0, 0
        self.moments: Any = 0.0  # for each output: the count and the sums of y, y² and the squared error
        self.pending: list[tuple[np.ndarray, np.ndarray]] = []
        self.pending_size, self.pending_layout = 0, ((0,), (0,), 1)

    def add_batch(self, loss: Tensor, output: Any, shard: Shard) -> None:
        counter, y = self.counter, shard.batch_y
        term_count = len(y) if counter.is_sum else float(counter.count_terms(y, counter.has_labels(output, y)).sum())
        self.loss_sum += loss.item() * (1 if counter.is_sum else term_count)
        self.term_count += term_count
        if not isinstance(output, Tensor) or output.shape[:1] != shard.y.shape[:1] or not output.numel():
            return
        if output.shape == shard.y.shape and self.schema.task == "custom":
            return
        if self.schema.task == "regression" and output.ndim > 2:  # R² is for tables, not images
            return
        layout: Any = output.shape[1:], shard.y.shape[1:], shard.shard_count
        if layout != self.pending_layout or self.pending_size > MAX_PENDING_SIZE:
            self._score_pending()
        self.pending.append((to_numpy(output), to_numpy(shard.y)))
        self.pending_size, self.pending_layout = self.pending_size + output.numel(), layout

    def _score_pending(self) -> None:
        if not self.pending:
            return
        output, y = self.pending[0] if len(self.pending) == 1 else map(np.concatenate, zip(*self.pending))
        self.pending, self.pending_size = [], 0
        if output.shape != y.shape:
            if (class_axis := self._find_class_axis(output.shape, y.shape)) is not None:
                self._score_classes(output, y, class_axis)
        elif self.schema.task == "classification":  # one-hot rows, or probabilities
            self._score_classes(output, y.argmax(1), 1)
        elif self.schema.task == "regression":
            y, output = y.reshape(len(y), -1).astype(float), output.reshape(len(y), -1)
            sums = np.full(y.shape[1], len(y)), y.sum(0), (y * y).sum(0), np.square(y - output).sum(0)
            self.moments += np.array(sums) * self.pending_layout[2]
        else:
            self._count_labels((self.schema.convert_to_indices(output) == y) & (output == output), y, y == y)

    def _score_classes(self, logits: np.ndarray, labels: np.ndarray, class_axis: int) -> None:
        max_logit = logits.max()
        if self.takes_log_probabilities and max_logit > ROUNDING_TOLERANCE:
            raise ValueError(
                "nll_loss takes log-probabilities, which are at most 0, "
                f"but the model's output contains {max_logit!s}: end the model with LogSoftmax, or use cross_entropy"
            )
        has_schema = class_axis == 1 and self.schema.task == "classification"
        is_correct = (self.schema.convert_to_indices(logits) if has_schema else logits.argmax(class_axis)) == labels
        if max_logit != max_logit:  # argmax treats NaN as the maximum
            is_correct &= ~np.isnan(logits).any(class_axis)
        self._count_labels(is_correct, labels, (labels >= 0) & (labels != self.counter.ignored_label))

    def _count_labels(self, is_correct: np.ndarray, labels: np.ndarray, is_counted: np.ndarray) -> None:
        if labels.dtype.kind == "f":  # a non-integer value shows that the targets are not class labels
            self.non_integer_count += int(np.count_nonzero(labels != np.floor(labels)))
        self.correct_count += int(np.count_nonzero(is_correct & is_counted)) * self.pending_layout[2]
        self.label_count += int(np.count_nonzero(is_counted)) * self.pending_layout[2]

    def _find_class_axis(self, shape: tuple[int, ...], target_shape: tuple[int, ...]) -> int | None:
        """Return axis 1, as in nn's losses, or the last axis; None unless exactly one matches `target_shape`."""
        axes = {1} if self.counter.takes_labels else {1, len(shape) - 1}
        axes = {axis for axis in axes if 0 < axis < len(shape) and shape[:axis] + shape[axis + 1 :] == target_shape}
        return axis if len(axes) == 1 and shape[axis := axes.pop()] > 1 and 0 not in shape else None

    def _compute_r2(self, across_ranks: bool) -> float | None:
        """Return the mean R² of the outputs whose targets are not constant, as scikit-learn averages it."""
        moments = self.moments
        if across_ranks:  # rank 0 always has a batch, but another rank may have none
            shape = communicator.broadcast_object(np.shape(moments))
            moments = communicator.all_reduce_mean(moments + np.zeros(shape)) if shape else moments
        if not np.ndim(moments):
            return None
        count, total, square_total, squared_error = moments
        variation = square_total - total * total / count
        is_varying = variation > 1e-14 * square_total
        return float(np.mean(1 - squared_error[is_varying] / variation[is_varying])) if is_varying.any() else None

    def compute_score(self, across_ranks: bool = False) -> Score:
        self._score_pending()
        sums = np.array([self.loss_sum, self.term_count, self.correct_count, self.label_count, self.non_integer_count])
        sums = communicator.all_reduce_mean(sums) if across_ranks else sums
        loss_sum, term_count, correct_count, label_count, non_integer_count = sums.tolist()
        accuracy = correct_count / label_count if label_count and not non_integer_count else None
        r2 = self._compute_r2(across_ranks) if self.schema.task == "regression" else None
        return Score(loss_sum / (term_count or 1), accuracy).with_r2(r2)
