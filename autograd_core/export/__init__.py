"""Export to ONNX: trace a function with the compiler's tracer, and translate the instructions.

    module        job
    writer        the steps in order, the checks at other batch sizes, and the file
    tracing       run the function on proxies; an op with no ONNX operator runs its own definition, which is traced
    compositions  definitions for the ops whose own use NumPy functions that cannot be traced
    lowering      an instruction as ONNX nodes, for one batch size; `indexing` has the rules for indices
    graph         those nodes and their constants
    batch         one graph for all batch sizes, from the graphs for two

These modules import `onnx`, so they are loaded on first use.
"""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import IO, Any

from autograd_core.backends.trace_state import run_eagerly
from autograd_core.modes import no_grad


def write_onnx(
    function: Callable[..., Any],
    example_input: Any,
    path: str | PathLike[str] | IO[bytes],
    batch_dim: Any = 0,
    parameter_names: Mapping[int, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write `function` as an ONNX model. `nn.export_onnx` documents the first four arguments.

    Args:
        parameter_names: By the `id` of a tensor, the name of its initializer.
        metadata: The model's metadata properties.
    """
    run_eagerly("a file is written")
    if not isinstance(path, str | PathLike) and not hasattr(path, "write"):
        raise TypeError(f"export_onnx: path must be a str, PathLike or binary file object, got {type(path).__name__}")
    from autograd_core.export.writer import Example, ModelBuilder, save_model

    with no_grad():
        model = ModelBuilder(function, Example(example_input, batch_dim), parameter_names or {}).build_model()
    save_model(model, metadata or {}, path)
