"""scikit-learn estimators that train a Module, for use in Pipeline, GridSearchCV and cross-validation."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import autograd_core as ag
from nn.models import MLP
from nn.module import Module
from nn.training.data_sources import convert_inputs
from nn.training.device_transfer import make_device_transfer
from nn.training.loop import EARLY_STOPPING_EPOCH_FACTOR, choose_table_epoch_count
from nn.training.prediction import compute_outputs, predict
from nn.training.random_state import preserve_random_state
from nn.training.schema import Schema, get_schema, set_schema
from nn.training.splitting import split_indices
from nn.training.standardization import compute_statistics, is_feature_table
from nn.training.step_cache import TrainingStep, acquire_training_step
from nn.training.tasks import LossFunction, encode_targets, get_loss_task, infer_schema, resolve_loss
from nn.training.trainer import EarlyStopping

__all__ = ["Classifier", "Regressor"]

EVALUATION_BATCH_SIZE = 1024


class ModuleEstimator(BaseEstimator):
    """The parameters and the training loop that `Classifier` and `Regressor` share."""

    input_mean_: np.ndarray | None
    input_scale_: Any

    def __init__(
        self,
        module: Module | Callable[[int, int], Module] | None = None,
        *,
        hidden_layer_sizes: Sequence[int] | int = (100,),
        loss: LossFunction | str | None = None,
        epochs: int | None = None,
        batch_size: int = 64,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        standardize: bool = True,
        early_stopping: int | None = None,
        validation: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self.module, self.hidden_layer_sizes, self.loss = module, hidden_layer_sizes, loss
        self.epochs, self.batch_size, self.lr, self.weight_decay = epochs, batch_size, lr, weight_decay
        self.standardize, self.early_stopping, self.validation = standardize, early_stopping, validation
        self.random_state = random_state

    def _validate_hyperparameters(self) -> None:
        for name in ("epochs", "batch_size", "early_stopping"):
            if isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be a positive integer, such as 10, got {value}")
            if value is not None or name == "batch_size":
                check_scalar(value, name, Integral, min_val=1)
        for name in ("lr", "weight_decay"):
            check_scalar(getattr(self, name), name, Real, min_val=0)
        check_scalar(self.validation, "validation", Real, min_val=0, max_val=1, include_boundaries="neither")
        if self.module is not None and np.ravel(self.hidden_layer_sizes).tolist() != [100]:
            raise ValueError(f"hidden_layer_sizes={self.hidden_layer_sizes} applies only if module is None")

    def _make_module(self, input_count: int, output_count: int) -> Module:
        if self.module is None:
            return MLP([input_count, *np.ravel(self.hidden_layer_sizes).tolist(), output_count])
        if isinstance(self.module, Module):
            return copy.deepcopy(self.module)
        if not callable(self.module) or not isinstance(module := self.module(input_count, output_count), Module):
            raise TypeError(
                "module must be a Module, or a function of (input_count, output_count) that returns one, "
                f"got {self.module!r:.100}"
            )
        return module

    def _convert_inputs(self, x: np.ndarray, module: Module) -> np.ndarray:
        x = x if self.input_mean_ is None else (x - self.input_mean_) / self.input_scale_
        return convert_inputs(x, module, "X").numpy()

    def _fit_module(self, x: np.ndarray, y: np.ndarray, output_count: int) -> None:
        """Set `module_`, `loss_curve_` and `n_iter_`. `y` contains class indices, or has one column per output."""
        if hasattr(self, "module_"):  # if this fit raises, the old module must not predict with the new statistics
            delattr(self, "module_")
        self._validate_hyperparameters()
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        with preserve_random_state(), ag.enable_grad():
            ag.manual_seed(seed)
            module = self._make_module(math.prod(x.shape[1:]), output_count)
            can_standardize = self.standardize and is_feature_table(x, module)
            if can_standardize and get_schema(module) is not None:
                warnings.warn(
                    "module is already trained, and standardize=True changes the scale of its inputs: "
                    "pass standardize=False to continue from its weights",
                    stacklevel=3,
                )
            self.input_mean_, self.input_scale_ = compute_statistics(x) if can_standardize else (None, None)
            x = self._convert_inputs(x, module)
            output = module.eval()(make_device_transfer(module)(x[:2]))
            schema = self._make_schema(output, y, output_count)
            y = encode_targets(y, schema, output.shape, "y")
            y = y if schema.task == "classification" else y.astype(output.dtype)
            with acquire_training_step(module, resolve_loss(self.loss, schema)) as step:
                step.optimizer.param_groups[0].update(lr=float(self.lr), weight_decay=float(self.weight_decay))
                self._train(step, x, y, seed)
                self.module_ = copy.deepcopy(step.module).eval()
        set_schema(self.module_, schema)

    def _make_schema(self, output: Any, y: np.ndarray, output_count: int) -> Schema:
        shape, is_classifier = getattr(output, "shape", ()), isinstance(self, ClassifierMixin)
        has_one_output = shape[1:] in ((), (1,)) and len(shape) > 0
        if shape[1:] != (output_count,) and not (has_one_output and output_count == 1 + is_classifier):
            raise ag.ShapeError(f"module must return shape (N, {output_count}) for this y, got shape {shape}")
        task: Any = "regression" if not is_classifier else "binary" if has_one_output else "classification"
        if (loss := self.loss) is not None and get_loss_task(loss) not in (task, "custom"):
            raise ValueError(f"{loss=} does not apply to the {task} task, with an output of shape {shape}")
        return infer_schema(output, y, "bce", None) if task == "binary" else Schema(task)

    def _train(self, step: TrainingStep, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        rows, early_stopping = np.arange(len(x)), None
        if self.early_stopping is not None:
            labels = y.ravel() if isinstance(self, ClassifierMixin) else None
            rows, held_out = split_indices(len(x), self.validation, labels, seed)
            early_stopping = EarlyStopping(self.early_stopping)
        batch_count = math.ceil(len(rows) / self.batch_size)
        # All batches have one shape, so that one program serves them. A few samples repeat to fill the last.
        positions = np.resize(np.arange(len(rows)), (batch_count, math.ceil(len(rows) / batch_count)))
        epochs = choose_table_epoch_count(batch_count) * (EARLY_STOPPING_EPOCH_FACTOR if early_stopping else 1)
        generator, to_device = np.random.default_rng(seed), make_device_transfer(step.module)
        self.loss_curve_: list[float] = []
        for epoch in range(1, (self.epochs or epochs) + 1):
            batches = generator.permutation(rows)[positions]
            total = sum(step.run(*to_device((x.take(batch, 0), y.take(batch, 0)))) for batch in batches)
            if not math.isfinite(total):
                raise FloatingPointError(f"the loss became {total} in epoch {epoch}: lower lr={self.lr}, or scale X")
            self.loss_curve_.append(total / batch_count)
            if early_stopping is not None:
                parts = np.array_split(x[held_out], math.ceil(len(held_out) / EVALUATION_BATCH_SIZE))
                output = ag.cat(list(compute_outputs(step.module, parts)))
                early_stopping.record_loss(step.module, step.loss(output, to_device(ag.tensor(y[held_out]))).item())
                if early_stopping.should_stop:
                    break
        if early_stopping is not None:
            early_stopping.restore_best_weights(step.module)
        self.n_iter_ = len(self.loss_curve_)

    def _predict(self, X: Any, output: Any) -> np.ndarray:
        check_is_fitted(self, "module_")
        x = self._convert_inputs(validate_data(self, X, reset=False, allow_nd=True), self.module_)
        return predict(self.module_, x, EVALUATION_BATCH_SIZE, output=output)


class Classifier(ClassifierMixin, ModuleEstimator):
    """A scikit-learn classifier that trains a Module with Adam.

    Args:
        module: A Module, which is copied, or a function of (input_count, output_count) that returns one; by default
            an `nn.MLP`. It returns one logit per class, or one for two classes.
        hidden_layer_sizes: The hidden sizes of the default module.
        loss: A name or a function, as for `nn.fit`; by default cross-entropy.
        epochs: The number of passes over the data; by default, as for `nn.fit`.
        batch_size: The maximum number of samples per step. All batches are given the same size.
        lr: The learning rate.
        weight_decay: The L2 penalty.
        standardize: Whether to standardize the columns of a 2-D `X`, unless the module has an `Embedding`.
        early_stopping: Stop after this many epochs without a lower validation loss, and restore the best weights.
        validation: The fraction of the data that early stopping holds out.
        random_state: The seed of the initial weights, the batches and dropout.

    Attributes:
        module_: The trained Module, which takes (X - input_mean_) / input_scale_ if those are not None.
        classes_: The label of each output.
        loss_curve_: The mean training loss of each epoch.

    Example:
        >>> classifier = nn.sklearn.Classifier(random_state=0).fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
        >>> classifier.predict([[0], [10]]).tolist()
        ['low', 'high']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new module on the samples `X` and their labels `y`."""
        x, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must contain at least 2 classes, got 1 class, {classes.tolist()}")
        self._fit_module(x, indices, len(classes))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label of each sample."""
        indices = self._predict(X, "targets")
        return self.classes_[indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each sample's probability of each class, in the order of `classes_`."""
        return self._predict(X, "probabilities")


class Regressor(RegressorMixin, ModuleEstimator):
    """A scikit-learn regressor that trains a Module with Adam.

    The arguments are those of `Classifier`. The module has one output per target, the default loss is the mean squared
    error, and `standardize` applies to the targets too.

    Example:
        >>> x = np.linspace(0, 100, 50)[:, None]
        >>> nn.sklearn.Regressor(random_state=0).fit(x, 3 * x[:, 0]).score(x, 3 * x[:, 0]) > 0.99
        True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new module on the samples `X` and their targets `y`, of shape (N,) or (N, targets)."""
        x, y = validate_data(self, X, y, allow_nd=True, multi_output=True, y_numeric=True)
        y = np.asarray(y, float)
        mean, scale = (y.mean(0), y.std(0)) if self.standardize else (np.zeros(y.shape[1:]), 1)
        scale = np.where(np.ptp(y, 0) > 0, scale, 1)
        self._fit_module(x, ((y - mean) / scale).reshape(len(y), -1), mean.size)
        self.module_.double()  # in float32, a sample's prediction would depend on its batch, by rounding
        self.target_mean_, self.target_scale_ = mean, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets of each sample."""
        output = self._predict(X, "raw")
        return output.reshape(len(output), *self.target_mean_.shape) * self.target_scale_ + self.target_mean_
