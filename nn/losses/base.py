"""The base class of the loss Modules, and the validation and reduction that the losses share."""

from collections.abc import Callable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.base import StatelessModule
from nn.layers.reshape import is_broadcastable_to

PASS_THROUGH_OPS = ("reshape", "permute", "index", "clone", "cast", "where")


def validate_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if validate_reduction(reduction) == "none" else losses.mean() if reduction == "mean" else losses.sum()


def validate_operands(loss_name: str, prediction: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Return both in the prediction's dtype. Shapes must be equal: broadcasting would compare unrelated elements."""
    prediction = ag.as_floats(prediction)
    target = ag.as_tensor(target, dtype=prediction.dtype)
    if prediction.shape != target.shape:
        hint = ""
        if prediction.squeeze().shape == target.squeeze().shape:
            hint = f"; they differ only in dims of size 1, so use target.reshape({prediction.shape})"
        elif prediction.ndim == 2 and target.shape == prediction.shape[:1]:
            hint = "; if target contains class labels, use cross_entropy"
        raise ag.ShapeError(
            f"{loss_name}: input has shape {prediction.shape} but target has shape {target.shape}, "
            f"and the shapes must be equal{hint}"
        )
    return prediction, target


def validate_broadcastable(loss_name: str, argument_name: str, values: Any, prediction: Tensor) -> Tensor:
    values = ag.as_tensor(values, dtype=prediction.dtype)
    if not is_broadcastable_to(values, prediction):
        raise ag.ShapeError(
            f"{loss_name}: {argument_name} of shape {values.shape} "
            f"cannot be broadcast to input of shape {prediction.shape}"
        )
    return values


def reduce_weighted_losses(loss_name: str, losses: Tensor, weight: Any, reduction: str) -> Tensor:
    return reduce_losses(
        losses if weight is None else losses * validate_broadcastable(loss_name, "weight", weight, losses), reduction
    )


def reject_output_of(op_name: str, input: Tensor, suggestion: str) -> None:
    """Raise if the op `op_name` produced `input`. Applying softmax or sigmoid twice silently degrades training."""
    node = input.grad_fn
    while node is not None and node.op is not None and node.op.name in PASS_THROUGH_OPS:
        node = node.parents[1 if node.op.name == "where" else 0]
    if node is not None and node.op is not None and node.op.last_op_name == op_name:
        raise ValueError(f"input is the output of a {op_name}, but {suggestion}")


class Loss(StatelessModule):
    """The base class of loss Modules, which store the keyword arguments of `function` as attributes.

    `weight` and `pos_weight` are buffers, so they are saved and moved with the module.
    """

    function: Callable[..., Tensor]

    def __init__(self, **options: Any) -> None:
        self._option_names = tuple(options)
        for name, value in options.items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    @classmethod
    def _is_input_argument(cls, position: int, argument: Any) -> bool:
        """Allow a tensor without a `grad_fn` at position 0, where it may be `weight`."""
        return super()._is_input_argument(position, argument) and (
            position == 1 or getattr(argument, "grad_fn", None) is not None
        )

    def forward(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        return type(self).function(
            *inputs, **named_inputs, **{name: getattr(self, name) for name in self._option_names}
        )
