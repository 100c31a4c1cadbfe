"""Translating traced instructions to ONNX nodes. The shapes are those of one batch size."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.window import Window
from autograd_core.compiler.cpu.layer_folding import find_pool_padding
from autograd_core.compiler.ir import CONSTANT, INPUT, Instruction, map_operands
from autograd_core.dtypes import boolean, float64, int32, int64, is_boolean, is_floating
from autograd_core.export.graph import ExportError, Graph, Port
from autograd_core.export.indexing import END, lower_index, lower_scatter
from autograd_core.export.tracing import TracedFunction, trace_formula
from autograd_core.op import Op, Value
from autograd_core.ops.matmul import linear
from autograd_core.ops.recurrent import Cell
from autograd_core.ops.rowwise import apply_rowwise
from autograd_core.ops.shapes import Axes, Shape

# Elementwise ops whose operands have the dtype of the result.
SAME_NAMES = (
    "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Pow", "Sqrt", "Exp", "Log", "Erf", "Floor", "Ceil", "Round",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh",
    "Sigmoid", "Relu", "Softplus", "Gelu",
)  # fmt: skip
ARITHMETIC = {name.lower(): name for name in SAME_NAMES}
ARITHMETIC |= {"maximum": "Max", "minimum": "Min", "fmod": "Mod", "exact_divide": "Div", "gelu_tanh": "Gelu"}
ATTRIBUTES: dict[str, dict[str, Any]] = {"fmod": {"fmod": 1}, "gelu_tanh": {"approximate": "tanh"}}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
LOGICAL = {f"{kind}_{name.lower()}": name for kind in ("logical", "bitwise") for name in ("And", "Or", "Xor", "Not")}


class Lowering:
    """Adds instructions to `graph`. Each rule takes the instruction and then its operands, and returns a value name.

    An operand is an Instruction if it depends on an input of the model, and is otherwise its value.
    """

    def __init__(self, graph: Graph, inputs: dict[str, Instruction]) -> None:
        self.graph, self.add_node = graph, graph.add_node
        self.names: dict[Instruction, Any] = {instruction: name for name, instruction in inputs.items()}
        self.constants: dict[Instruction, Value] = {}

    def lower_function(self, traced: TracedFunction) -> dict[str, Any]:
        """Return the value of each output. Instructions on constants, such as on weights, are evaluated now."""
        for step in traced.steps:
            if step.op is CONSTANT or step in traced.captured_tensors:
                self.constants[step] = step.operands[0] if step.op is CONSTANT else traced.captured_tensors[step]._value
            elif step.op is not INPUT:
                operands = map_operands(step.operands, Instruction, lambda x: self.constants.get(x, x))
                if all(x in self.constants for x in step.inputs):
                    values = [np.float64(x) if _is_float_tensor(old) else x for old, x in zip(step.operands, operands)]
                    self.constants[step] = IGNORE_FP_ERRORS.copy().run(step.op.forward, *values)
                elif is_supported(step.op, operands):
                    self.names[step] = RULES[step.op.name](self, step, *operands)
                else:
                    raise ExportError(
                        f"the op {step.op.name!r} (result shape={step.shape}, dtype={step.dtype}) has no ONNX mapping: "
                        "compute it with other ops, or outside the exported model"
                    )
        return {name: self.convert(self.constants.get(x, x), x.dtype) for name, x in traced.outputs.items()}

    def convert(self, x: Any, dtype: Any = None) -> Any:
        """Return the operand `x` as an input of a node."""
        if not isinstance(x, Instruction):
            return IGNORE_FP_ERRORS.copy().run(np.asarray, x, dtype)
        return self.names[x] if dtype is None or x.dtype == dtype else self.graph.add_cast(self.names[x], dtype)

    def compute_as(self, op_type: str, out: Instruction, operands: Any, *others: Any, **attributes: Any) -> str:
        """Add a node on `operands` in the dtype of `out`, followed by `others`."""
        dtype = _get_compute_dtype(out.dtype)
        result = self.add_node(op_type, *[self.convert(x, dtype) for x in operands], *others, **attributes)
        return result if dtype == out.dtype else self.graph.add_cast(result, out.dtype)

    def lower_arithmetic(self, out: Instruction, *operands: Any) -> Any:
        name = out.op.name
        if ARITHMETIC[name] in ("Floor", "Ceil", "Round") and not is_floating(out.dtype):
            return self.convert(operands[0])
        result = self.compute_as(ARITHMETIC[name], out, operands, **ATTRIBUTES.get(name, {}))
        return self.add_node("Round", result) if name == "exact_divide" and is_floating(out.dtype) else result

    def lower_comparison(self, out: Instruction, *operands: Any) -> str:
        dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
        dtype = dtype if is_floating(dtype) else int64  # a Python integer may not fit a narrower dtype
        return self.add_node(COMPARISONS[out.op.name], *[self.convert(x, dtype) for x in operands])

    def lower_logical(self, out: Instruction, *operands: Any) -> str:
        op_type = ("" if is_boolean(out.dtype) else "Bitwise") + LOGICAL[out.op.name]
        return self.add_node(op_type, *[self.convert(x, out.dtype) for x in operands])

    def lower_where(self, out: Instruction, condition: Any, *operands: Any) -> str:
        values = [self.convert(x, _get_compute_dtype(out.dtype)) for x in operands]
        return self.compute_as("Where", out, [], self.convert(condition, boolean), *values)

    def lower_reduction(self, out: Instruction, x: Any, axes: Axes, keepdims: bool = True, *, op_type: str) -> str:
        values = self.convert(x, out.dtype)
        values = self.graph.add_cast(values, int32) if is_boolean(out.dtype) else values
        return self.compute_as(op_type, out, [], values, axes, keepdims=int(keepdims), noop_with_empty_axes=1)

    def lower_arg_reduction(self, out: Instruction, x: Any, axis: int | None, keepdims: bool, *, op_type: str) -> str:
        values = self.convert(x, _get_compute_dtype(x.dtype))
        if axis is not None:
            return self.add_node(op_type, values, axis=axis, keepdims=int(keepdims))
        return self.graph.add_reshape(self.add_node(op_type, self.graph.add_reshape(values, (-1,))), out.shape)

    def lower_argsort(self, out: Instruction, x: Any, axis: int, descending: bool, count: int) -> str:
        values = self.convert(x, _get_compute_dtype(x.dtype))
        return self.add_node("TopK", values, [out.shape[axis]], axis=axis, largest=int(descending), output_count=2)

    def lower_flip(self, out: Instruction, x: Any, axes: Axes) -> Any:
        count = len(axes)
        return self.add_node("Slice", self.convert(x), [-1] * count, [-END] * count, axes, [-1] * count)

    def lower_stack(self, out: Instruction, axis: int, *parts: Any) -> str:
        slices = [self.add_node("Unsqueeze", self.convert(part, out.dtype), [axis]) for part in parts]
        return self.add_node("Concat", *slices, axis=axis)

    def lower_pad(self, out: Instruction, x: Any, widths: tuple[tuple[int, int], ...], fill: float) -> str:
        before, after = zip(*widths)
        return self.add_node("Pad", self.convert(x), before + after, self.convert(fill, out.dtype))

    def lower_normalize(self, out: Instruction, x: Any, mean: Any, scale: Any, shift: Any) -> str:
        """Runtimes fold BatchNormalization into a convolution. The variance is already part of `scale`."""
        vectors = [self.convert(values, out.dtype) for values in (scale, shift, mean, np.ones(mean.shape))]
        vectors = [self.graph.add_reshape(v, (-1,)) if isinstance(v, str) else v.reshape(-1) for v in vectors]
        return self.compute_as("BatchNormalization", out, [x], *vectors, epsilon=0.0)

    def lower_layer_norm(self, out: Instruction, x: Any, w: Any, b: Any, layout: Any, eps: float, _: float) -> str:
        operands = [x, w] if b is None else [x, w, b]
        return self.compute_as("LayerNormalization", out, operands, axis=-len(w.shape), epsilon=eps)

    def lower_convolution(self, out: Instruction, x: Any, w: Any, b: Any, window: Window) -> str:
        operands = [x, w] if b is None else [x, w, b]
        return self.compute_as("Conv", out, operands, group=window.groups, **_get_window_attributes(window))

    def lower_transposed_convolution(self, out: Instruction, x: Any, w: Any, window: Window, shape: Shape) -> str:
        output_padding = [
            padded_size - (size - 1) * stride - span
            for padded_size, size, stride, span in zip(
                window.get_padded_size(shape), x.shape[2:], window.stride, window.span
            )
        ]
        attributes = _get_window_attributes(window) | {"group": window.groups, "output_padding": output_padding}
        return self.compute_as("ConvTranspose", out, [x, w], **attributes)

    def lower_max_pool(self, out: Instruction, x: Any, window: Window) -> str:
        """A separate Pad would take ONNX Runtime out of its blocked layout."""
        x, window = find_pool_padding(x, window) or (x, window)
        return self.compute_as("MaxPool", out, [x], **_get_window_attributes(window))

    def lower_sum_pool(self, out: Instruction, x: Any, window: Window, scale: float) -> str:
        means = self.compute_as("AveragePool", out, [x], count_include_pad=1, **_get_window_attributes(window))
        factor = scale * math.prod(window.size)
        return means if math.isclose(factor, 1) else self.add_node("Mul", means, self.convert(factor, out.dtype))

    def lower_recurrence(self, out: Instruction, projection: Any, state: Any, w: Any, b: Any, cell: Cell) -> str:
        """Add a Scan over the time steps. ONNX's LSTM would not return the cell state of each step."""

        def run_step(state: Value, projection: Value, w: Value, b: Value = None) -> Value:
            return apply_rowwise(cell.step, w.shape[1], projection, linear(state[:, : w.shape[1]], w, b), state)

        body = Graph(f"{self.graph.prefix}{len(self.graph.nodes)}_step")
        sizes = {f"{body.prefix}_state": out.shape[2], f"{body.prefix}_input": w.shape[0]}
        body.inputs = {name: Port(out.dtype, (None, size)) for name, size in sizes.items()}
        shapes = {name: (2, size) for name, size in sizes.items()}
        shapes |= {self.add_node("Identity", self.convert(x, out.dtype)): x.shape for x in (w, b) if x is not None}
        operands = {name: np.broadcast_to(out.dtype.type(0), shape) for name, shape in shapes.items()}
        traced = trace_formula(run_step, operands, is_supported)
        (new_state,) = Lowering(body, traced.inputs).lower_function(traced).values()
        for name in "new_state", "output":
            body.add_output(f"{body.prefix}_{name}", new_state, Port(out.dtype, (None, out.shape[2])))
        return self.compute_as(
            "Scan", out, [state, projection], body=body.to_proto({}), num_scan_inputs=1, output_count=2
        )


def _get_compute_dtype(dtype: Any) -> Any:
    return int32 if is_boolean(dtype) else dtype  # ONNX has no arithmetic on booleans


def _is_float_tensor(operand: Any) -> bool:
    return isinstance(operand, Instruction) and operand.dtype == float64 and not operand.shape and not operand.is_number


def _get_window_attributes(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": window.padding * 2,
        "dilations": window.dilation,
    }


def _test_float(op_type: str, self: Lowering, out: Instruction, x: Any) -> str:
    return self.add_node(op_type, self.convert(x, x.dtype if is_floating(x.dtype) else float64))


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ARITHMETIC, Lowering.lower_arithmetic),
    **dict.fromkeys(COMPARISONS, Lowering.lower_comparison),
    **dict.fromkeys(LOGICAL, Lowering.lower_logical),
    "isnan": partial(_test_float, "IsNaN"),
    "isinf": partial(_test_float, "IsInf"),
    "where": Lowering.lower_where,
    "clone": lambda self, out, x: self.convert(x),
    "cast": lambda self, out, x, dtype: self.convert(x, dtype),
    "reshape": lambda self, out, x, shape: self.graph.add_reshape(self.convert(x), out.shape),
    "broadcast": lambda self, out, x, shape: self.add_node("Expand", self.convert(x), out.shape),
    "permute": lambda self, out, x, axes: (
        self.add_node("Transpose", self.convert(x), perm=axes) if axes else self.convert(x)
    ),
    "flip": Lowering.lower_flip,
    "cat": lambda self, out, axis, sizes, *parts: self.compute_as("Concat", out, parts, axis=axis),
    "stack": Lowering.lower_stack,
    "pad": Lowering.lower_pad,
    "index": lambda self, out, x, index: lower_index(self.graph, self.convert, self.convert(x), x.shape, index)[0],
    "index_put": lambda self, out, *operands: lower_scatter(self.graph, self.convert, "none", *operands),
    "index_add": lambda self, out, *operands: lower_scatter(self.graph, self.convert, "add", *operands),
    "sum": partial(Lowering.lower_reduction, op_type="ReduceSum"),
    "prod": partial(Lowering.lower_reduction, op_type="ReduceProd"),
    **dict.fromkeys(["amax", "any"], partial(Lowering.lower_reduction, op_type="ReduceMax")),
    **dict.fromkeys(["amin", "all"], partial(Lowering.lower_reduction, op_type="ReduceMin")),
    "argmax": partial(Lowering.lower_arg_reduction, op_type="ArgMax"),
    "argmin": partial(Lowering.lower_arg_reduction, op_type="ArgMin"),
    "argsort": Lowering.lower_argsort,
    "cumsum": lambda self, out, x, axis: self.compute_as("CumSum", out, [x], np.array(axis, int64)),
    "softmax": lambda self, out, x, axes: self.compute_as("Softmax", out, [x], axis=axes[0]),
    "log_softmax": lambda self, out, x, axes: self.compute_as("LogSoftmax", out, [x], axis=axes[0]),
    "matmul": lambda self, out, *operands: self.compute_as("MatMul", out, operands),
    "linear": lambda self, out, x, w, b: self.compute_as("Gemm", out, [x, w] if b is None else [x, w, b], transB=1),
    "normalize": Lowering.lower_normalize,
    "layer_norm": Lowering.lower_layer_norm,
    "conv2d": Lowering.lower_convolution,
    "conv2d_input_gradient": Lowering.lower_transposed_convolution,
    "max_pool2d": Lowering.lower_max_pool,
    "avg_pool2d": Lowering.lower_sum_pool,
    "recur": Lowering.lower_recurrence,
}


def is_supported(op: Op, operands: tuple[Any, ...]) -> bool:
    """Whether `op` has a rule that applies to `operands`."""
    match op.name, operands:
        case "softmax" | "log_softmax", (_, axes):
            return len(axes) == 1
        case "normalize", (x, *others):
            channel_shape = (1, *x.shape[1:2], *(1,) * (len(x.shape) - 2))
            return all(getattr(other, "shape", ()) == channel_shape for other in others)
        case "layer_norm", (x, w, _, layout, _, centered):
            return bool(centered) and layout == (1, math.prod(w.shape), 1) and x.shape[-len(w.shape) :] == w.shape
        case "max_pool2d", (_, window):
            return not any(window.padding)
    return op.name in RULES
