"""Logging for TensorBoard, with the interface of `torch.utils.tensorboard`. It needs the `tensorboard` extra."""

from nn.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
