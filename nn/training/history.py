"""`History`: the metrics of each epoch."""

from dataclasses import dataclass, field, fields
from typing import Any

from nn import plots
from nn.training.metrics import Score


@dataclass
class History:
    """The per-epoch metrics that `fit` returns.

    Each list has one value per epoch. The accuracy lists are empty unless the targets are class labels, the R² lists
    are empty unless the task is regression, and the validation lists are empty unless `fit` got validation data.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    r2: list[float] = field(default_factory=list)
    validation_r2: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int | None:
        """The first epoch with the lowest validation loss, counted from 1; None without validation data."""
        losses = [(loss, epoch) for epoch, loss in enumerate(self.validation_loss, 1) if loss == loss]
        return min(losses)[1] if losses else None

    def _append_score(self, score: Score, prefix: str = "") -> None:
        for name in ("loss", "accuracy", "r2"):
            if (value := getattr(score, name)) is not None:
                getattr(self, prefix + name).append(value)

    def _format_last_epoch(self) -> str:
        parts = []
        for name in sorted((history_field.name for history_field in fields(self)), key=lambda name: "_" in name):
            if values := getattr(self, name):
                text = format(values[-1], ".1%" if "accuracy" in name else ".3g")
                parts.append(f"{name.replace('validation_', 'val ')} {text}")
        return ", ".join(parts)

    def plot(self) -> Any:
        """Plot the learning curves with matplotlib, and return their Axes."""
        return plots.curves(self)
