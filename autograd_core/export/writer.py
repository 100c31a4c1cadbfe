"""From a function and an example input to an ONNX file."""

import math
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
import onnx

from autograd_core.dtypes import is_floating
from autograd_core.export.batch import BatchDependenceError, generalize_graphs, is_instance, lower_batch_constants
from autograd_core.export.graph import IR_VERSION, OPSET_VERSION, ExportError, Graph, Port
from autograd_core.export.lowering import Lowering, is_supported
from autograd_core.export.tracing import TracedFunction, name_arguments, name_outputs, trace_function
from autograd_core.serialization.atomic_write import write_atomically
from autograd_core.tensors import Tensor, as_tensor, canonicalize_value, wrap_value
from autograd_core.transforms.pytree import match_leaves, tree_leaves, tree_map, tree_unflatten

MAX_FILE_SIZE = 2**31 - 2**20  # bytes; the limit of a protobuf is 2 GiB
# The graph is fitted at the largest batch size in this range whose intermediate values have at most MAX_TRACE_SIZE
# elements each. A large batch exposes code that splits it into chunks, and uses the same fused ops as its neighbour.
MIN_FIT_BATCH_SIZE, MAX_FIT_BATCH_SIZE, MAX_TRACE_SIZE = 9, 1031, 1 << 25
CHECKED_BATCH_SIZES = (1, 2, 3, 4)
STATIC_TYPES = (type(None), bool, int, float, str)


class Example:
    """The arguments of the model, which can be resized to any batch size."""

    def __init__(self, example_input: Any, batch_dim: Any) -> None:
        arguments = example_input if type(example_input) is tuple else (example_input,)
        self.arguments = tuple(map(_convert_argument, arguments))
        self.leaves = tree_leaves(self.arguments)
        if not any(isinstance(x, Tensor) for x in self.leaves):
            raise TypeError(f"export_onnx: example_input must contain a tensor or an array, got {example_input!r:.80}")
        dims = match_leaves(self.arguments, batch_dim, ("example_input", "batch_dim"))
        self.batch_axes = [
            _resolve_axis(x, dim) if isinstance(x, Tensor) else None for x, dim in zip(self.leaves, dims)
        ]
        sizes = [x.shape[axis] for x, axis in zip(self.leaves, self.batch_axes) if axis is not None]
        if len(set(sizes)) > 1 or 0 in sizes:
            raise ValueError(
                f"export_onnx: example_input must have one positive size along {batch_dim=}, got {sizes}; "
                "give a dim for each argument, with None for one that has no batch"
            )
        self.batch_size = sizes[0] if sizes else 0

    def make_arguments(self, batch_size: int, is_perturbed: bool = False) -> tuple[Any, ...]:
        """Return new tensors that repeat the samples. If `is_perturbed`, the repetitions differ from each other."""
        generator = np.random.default_rng(0)

        def resize_leaf(x: Any, axis: int | None) -> Any:
            if not isinstance(x, Tensor):
                return x
            values = x.detach().cpu()._copy_array()
            if axis is not None:
                values = values.take(np.arange(batch_size), axis, mode="wrap")
                if is_perturbed and is_floating(values.dtype):
                    values += (0.1 * (abs(values) + 1e-2) * generator.uniform(-1, 1, values.shape)).astype(values.dtype)
            return wrap_value(canonicalize_value(values))

        return tree_unflatten(self.arguments, map(resize_leaf, self.leaves, self.batch_axes))


def _convert_argument(argument: Any) -> Any:
    if isinstance(argument, list) and all(isinstance(x, bool | int | float) for x in tree_leaves(argument)):
        return as_tensor(argument)
    return tree_map(lambda x: x if type(x) in STATIC_TYPES else as_tensor(x), argument)


def _resolve_axis(x: Tensor, dim: Any) -> int | None:
    if dim is not None and not (type(dim) is int and -x.ndim <= dim < x.ndim):
        raise ValueError(f"export_onnx: batch_dim must be None or a dim of the input of shape {x.shape}, got {dim!r}")
    return None if dim is None else dim % x.ndim


def _lower_function(traced: TracedFunction) -> Graph:
    graph = Graph(inputs={name: Port(x.dtype, x.shape) for name, x in traced.inputs.items()})
    for name, value in Lowering(graph, traced.inputs).lower_function(traced).items():
        graph.add_output(name, value, Port(traced.outputs[name].dtype, traced.outputs[name].shape))
    return graph


def _make_model(graph: Graph, constant_names: Mapping[int, str]) -> onnx.ModelProto:
    constants = {id(x): x.nbytes for node in graph.nodes for x in node.inputs if not isinstance(x, str)}
    if (size := sum(constants.values())) > MAX_FILE_SIZE:
        raise ExportError(f"the weights have {size:,} bytes, but the limit of an ONNX file is {MAX_FILE_SIZE:,}")
    opsets = [onnx.helper.make_opsetid("", OPSET_VERSION)]
    proto = graph.to_proto(constant_names)
    model = onnx.helper.make_model(proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="autograd-core")
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"ONNX does not support the model's combination of ops and dtypes: {error}") from None
    return model


def _find_difference(model: onnx.ModelProto, arguments: tuple[Any, ...], expected: dict[str, Tensor]) -> str | None:
    """Run the exported `model`, and describe how its outputs differ from `expected`."""
    from onnx.reference import ReferenceEvaluator

    inputs = {name: x._copy_array() for name, x in name_arguments(arguments).items()}
    try:
        with np.errstate(all="ignore"):
            outputs = dict(zip([x.name for x in model.graph.output], ReferenceEvaluator(model).run(None, inputs)))
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        return f"the exported graph would raise {error!r:.200}"
    if outputs.keys() != expected.keys():
        return f"it returns {list(expected)}, and otherwise {list(outputs)}"
    for name, tensor in expected.items():
        actual, values = (
            np.squeeze(outputs[name]),
            tensor._copy_array().squeeze(),
        )  # as `squeeze()` does to a batch of 1
        if actual.shape != values.shape or actual.dtype != values.dtype:
            return f"{name} is {tensor.dtype}{tensor.shape}, but would be {actual.dtype}{outputs[name].shape}"
        tolerance = max(1e-4, 8 * float(np.finfo(values.dtype).eps)) if is_floating(values.dtype) else 0
        scale = float(abs(values[np.isfinite(values)]).max(initial=0))
        if not np.allclose(actual, values, tolerance, tolerance * scale, equal_nan=True):
            return f"{name} would have the wrong values"
    return None


def _make_batch_error(cause: str) -> ExportError:
    return ExportError(
        f"the model cannot have a free batch dimension: {cause}. Check that batch_dim is the dim of the batch, or "
        "pass batch_dim=None to export the model for the shapes of example_input only"
    )


class ModelBuilder:
    def __init__(self, function: Callable[..., Any], example: Example, parameter_names: Mapping[int, str]) -> None:
        self.function, self.example = function, example
        traced = trace_function(function, example.make_arguments(example.batch_size), is_supported)
        self.graphs = {example.batch_size: _lower_function(traced)}  # by batch size
        tensors = traced.captured_tensors
        self.constant_names = {
            id(x._value): parameter_names[id(x)] for x in tensors.values() if id(x) in parameter_names
        }
        self.max_value_size = max([1, *(math.prod(x.shape) for x in traced.steps if x not in tensors)])

    def get_graph(self, batch_size: int) -> Graph:
        if batch_size not in self.graphs:
            traced = trace_function(self.function, self.example.make_arguments(batch_size), is_supported)
            self.graphs[batch_size] = _lower_function(traced)
        return self.graphs[batch_size]

    def build_model(self) -> onnx.ModelProto:
        example = self.example
        if not example.batch_size:
            return _make_model(self.get_graph(0), self.constant_names)
        affordable_size = MAX_TRACE_SIZE * example.batch_size // self.max_value_size
        size = min(max(affordable_size, MIN_FIT_BATCH_SIZE), MAX_FIT_BATCH_SIZE)
        try:
            general = generalize_graphs(self.get_graph(size), self.get_graph(size + 1), size)
        except (BatchDependenceError, ExportError) as error:
            raise _make_batch_error(f"with batches of {size} and {size + 1}, {error}") from None
        axes = [axis for x, axis in zip(example.leaves, example.batch_axes) if isinstance(x, Tensor)]
        source = next((name, axis) for name, axis in zip(general.inputs, axes) if axis is not None)
        model = _make_model(lower_batch_constants(general, *source), self.constant_names)
        for checked_size in sorted({*CHECKED_BATCH_SIZES, example.batch_size, size // 2 + 1}):
            self._check_batch_size(general, model, checked_size)
        return model

    def _check_batch_size(self, general: Graph, model: onnx.ModelProto, size: int) -> None:
        try:
            if is_instance(general, self.get_graph(size), size):
                return
        except ExportError as error:
            if error.__cause__ is None:
                raise
            return  # the model itself raises for this size, so it has no result to differ from
        # A layer may use other ops for a small input, so different graphs can still be equivalent.
        expected = name_outputs(self.function(*self.example.make_arguments(size, is_perturbed=True)))
        if difference := _find_difference(model, self.example.make_arguments(size, is_perturbed=True), expected):
            raise _make_batch_error(f"with a batch of {size}, {difference}")


def save_model(model: onnx.ModelProto, metadata: Mapping[str, str], path: str | os.PathLike[str] | IO[bytes]) -> None:
    onnx.helper.set_model_props(model, dict(metadata))
    if isinstance(path, str | os.PathLike):
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
    else:
        path.write(model.SerializeToString())
