"""Exporting a model for other runtimes."""

from collections.abc import Callable
from os import PathLike
from typing import IO, Any

from autograd_core import blocks
from nn.inspection.hooks import use_eval_mode
from nn.module import Module
from nn.training.schema import Schema, get_schema
from nn.training.tables import get_column_names

__all__ = ["export_onnx"]

SCHEMA_KEY = "autograd_core.schema"


def export_onnx(
    model: Callable[..., Any], example_input: Any, path: str | PathLike[str] | IO[bytes], batch_dim: Any = 0
) -> None:
    """Write the inference graph of `model` as an ONNX file that accepts any batch size.

    A Module is traced in evaluation mode, and is left unchanged. A model that one graph cannot represent, such as one
    that branches on values or uses an op that ONNX lacks, raises a RuntimeError that names the cause, and no file is
    written. This requires the `onnx` package.

    Args:
        model: A Module, or a function of tensors. It may return a tensor, or tuples, lists and dicts of them.
        example_input: A batch of any size, or a tuple of positional arguments. Its other sizes and its dtypes are
            fixed in the file, as are arguments that are Python numbers.
        path: The output path, or a binary file object.
        batch_dim: The dim of the batch in every input, or a tuple with one for each argument. None means no batch.

    Example:
        >>> nn.export_onnx(nn.MLP([4, 8, 3]), ag.zeros(1, 4), "model.onnx")
        >>> from onnx.reference import ReferenceEvaluator
        >>> ReferenceEvaluator("model.onnx").run(None, {"input": np.ones((5, 4), "float32")})[0].shape
        (5, 3)
    """
    if not callable(model):
        raise TypeError(f"export_onnx: model must be a Module or a function, got {type(model).__name__}")
    if not isinstance(model, Module):
        return blocks.write_onnx(model, example_input, path, batch_dim)
    columns, actual = (get_schema(model) or Schema()).columns, get_column_names(example_input)
    if columns and actual and actual != columns:  # the file has no names to match its input by
        raise ValueError(
            f"export_onnx: example_input has the columns {actual!r:.300}, but the file takes those that the model was "
            f"trained on, in this order: {columns!r:.300}"
        )
    names = {id(tensor): name for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    metadata = {SCHEMA_KEY: model._schema} if model._schema else {}  # the class labels and columns that `fit` saw
    with use_eval_mode(model):
        return blocks.write_onnx(model, example_input, path, batch_dim, names, metadata)
