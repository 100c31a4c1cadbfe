"""`summary`: each layer's output shape, parameter count, FLOPs and receptive field."""

import html
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import autograd_core as ag
from nn.inspection.hooks import attach_forward_hooks, collect_tensors, use_eval_mode
from nn.layers.embedding import Embedding
from nn.module import Module
from nn.training.device_transfer import make_device_transfer

Node = Any  # a tensor's `grad_fn`


@dataclass
class Row:
    """One call of a layer. The parameter and FLOP counts exclude those of its submodules."""

    name: str
    kind: str
    shape: tuple[int, ...] | None
    parameters: int
    flops: int = 0
    receptive_field: tuple[int, int] | None = None  # None unless a unit depends on a local region


class ReceptiveField(NamedTuple):
    """Along one image axis: how many input pixels a unit depends on, and the offset between adjacent units."""

    size: int
    stride: int


def _get_operand_shape(node: Node, position: int) -> tuple[int, ...]:
    return (node.parents[position] or node.saved[position + 1]).shape


def _count_flops(node: Node) -> int:
    """Count two FLOPs per multiply-add of a matrix product or convolution, and none for other ops."""
    name, size = node.op.name, math.prod(node.shape)
    if name in ("linear", "matmul"):
        return 2 * size * _get_operand_shape(node, 0)[-1]
    if name in ("conv2d", "conv2d_input_gradient"):
        window_count = size if name == "conv2d" else math.prod(_get_operand_shape(node, 0))
        return 2 * window_count * math.prod(_get_operand_shape(node, 1)[1:])
    if name == "attention":
        return 4 * size * _get_operand_shape(node, 1)[-2]
    return 2 * math.prod(node.shape[:2]) * math.prod(_get_operand_shape(node, 2)) if name == "recur" else 0


def _compute_receptive_field(node: Node, fields: dict[Node, Any]) -> tuple[ReceptiveField, ...] | None:
    """Derive the receptive field of `node` from its parents in `fields`; None if its units are not spatially local."""
    name, parents = node.op.name, [parent for parent in node.parents if parent in fields]
    parent_fields = [fields[parent] for parent in parents]
    if None in parent_fields or len(node.shape) < 3:
        return None
    widest = tuple(ReceptiveField(*map(max, zip(*axis))) for axis in zip(*parent_fields))
    if name in ("conv2d", "max_pool2d", "avg_pool2d"):
        window = next(x for x in node.saved if hasattr(x, "span"))
        return tuple(
            ReceptiveField(r.size + (n - 1) * r.stride, r.stride * s)
            for r, n, s in zip(widest, window.span, window.stride)
        )

    def get_spatial_shape(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape[2:] if size != 1]

    preserves_shape = all(get_spatial_shape(parent.shape) == get_spatial_shape(node.shape) for parent in parents)
    is_local = node.op.is_elementwise or name in ("cat", "reshape", "index", "clone", "cast", "fixed_norm")
    return widest if name == "pad" or (preserves_shape and is_local) else None


def _find_ancestors(outputs: list[Node]) -> list[Node]:
    """Return `outputs` and their non-leaf ancestors, in creation order."""
    visited, stack = set(outputs), list(set(outputs))
    while stack:
        unvisited = {parent for parent in stack.pop().parents if parent is not None and parent.op is not None} - visited
        visited |= unvisited
        stack += unvisited
    return sorted(visited, key=lambda node: -node.order)


@dataclass(repr=False)
class Summary:
    """The result of `summary`, which prints as a text table and displays as an HTML table in Jupyter."""

    rows: list[Row]
    parameters: int
    trainable: int
    input_shape: tuple[int, ...]

    @property
    def flops(self) -> int:
        return sum(row.flops for row in self.rows)

    def _build_table(self) -> list[list[str]]:
        def format_shape(sizes: Sequence[int] | None) -> str:
            return "" if sizes is None else "×".join(map(str, sizes)) or "scalar"

        def format_count(n: int) -> str:
            return f"{n:,}" if n else ""

        table = [["layer", "kind", "output", "parameters", "FLOPs", "receptive field"]]
        table.append(["input", "", format_shape(self.input_shape), "", "", ""])
        for row in self.rows:
            costs = format_count(row.parameters), format_count(row.flops)
            table.append([row.name, row.kind, format_shape(row.shape), *costs, format_shape(row.receptive_field)])
        table.append(["total", "", "", f"{self.parameters:,}", f"{self.flops:,}", ""])
        return table if any(row.receptive_field for row in self.rows) else [line[:-1] for line in table]

    def _format_footnote(self) -> str:
        frozen = f"{self.parameters - self.trainable:,} parameters are frozen. " * (self.trainable < self.parameters)
        return f"{frozen}FLOPs: two for each multiply-add of the forward pass's products and convolutions."

    def __repr__(self) -> str:
        table = self._build_table()
        widths = [max(map(len, column)) for column in zip(*table)]
        aligned = (
            [f"{x:{'<' if index < 2 else '>'}{widths[index]}}" for index, x in enumerate(line)] for line in table
        )
        header, *body, total = ("  ".join(line).rstrip() for line in aligned)
        separator = "─" * len(header)
        return "\n".join([header, separator, *body, separator, total, self._format_footnote()])

    def _repr_html_(self) -> str:
        def format_row(cells: list[str], tag: str) -> str:
            alignments = ["left", "left", *["right"] * 4]
            html_cells = (
                f'<{tag} style="text-align: {alignment}">{html.escape(x)}</{tag}>'
                for x, alignment in zip(cells, alignments)
            )
            return f"<tr>{''.join(html_cells)}</tr>"

        header, *body, total = self._build_table()
        rows = "".join(format_row(cells, "td") for cells in body) + format_row(total, "th")
        table = f"<table><thead>{format_row(header, 'th')}</thead><tbody>{rows}</tbody></table>"
        return f"{table}<small>{self._format_footnote()}</small>"


def _make_example_input(model: Module, shape_or_input: Any) -> ag.Tensor:
    if not isinstance(shape_or_input, tuple | list):
        example = ag.as_tensor(shape_or_input).detach().clone()
    elif all(isinstance(size, int) and size > 0 for size in shape_or_input):
        first_layer = next((layer for layer in model.modules() if any(True for _ in layer.parameters(False))), None)
        example = ag.zeros(*shape_or_input, dtype=ag.int64 if isinstance(first_layer, Embedding) else None)
    else:
        raise ValueError(
            "input_shape must be a shape of positive integers, batch size first, or an example input, "
            f"got {shape_or_input}"
        )
    return example.requires_grad_(example.is_floating_point())


class LayerCall(NamedTuple):
    row: Row
    is_leaf: bool
    outputs: list[Node]
    start: int  # the sequence numbers before and after the call; they decrease
    end: int


def _record_calls(model: Module, x: ag.Tensor) -> list[LayerCall]:
    """Run one forward pass and return its layer calls in completion order, without FLOPs or receptive fields."""
    calls: list[LayerCall] = []
    starts: list[int] = []
    counted_ids: set[int] = set()

    def record_call(name: str, layer: Module, inputs: Any, output: Any) -> None:
        outputs = collect_tensors(output)
        child_parameter_ids = {id(p) for child in layer.children() for p in child.parameters()}
        new_parameters = [
            p
            for p in layer.parameters()
            if id(p) not in counted_ids and (id(p) not in child_parameter_ids or layer is model)
        ]
        counted_ids.update(map(id, new_parameters))
        shape = outputs[0].shape if outputs else None
        row = Row(name or "(model)", type(layer).__name__, shape, sum(p.numel() for p in new_parameters))
        is_leaf = next(layer.children(), None) is None
        calls.append(LayerCall(row, is_leaf, [y.grad_fn for y in outputs if y.grad_fn], starts.pop(), ag.blocks.tick()))

    with ExitStack() as cleanup, use_eval_mode(model), attach_forward_hooks(model.named_modules(), record_call):
        for layer in model.modules():
            cleanup.callback(layer.register_forward_pre_hook(lambda *_: starts.append(ag.blocks.tick())).remove)
        for p in model.parameters():  # FLOPs are counted on the graph, which omits ops on frozen tensors
            if not p.requires_grad and p.is_floating_point():
                p.requires_grad = True
                cleanup.callback(p.requires_grad_, False)
        model(make_device_transfer(model)(x))
    return calls


def _add_flops(calls: list[LayerCall], nodes: list[Node]) -> None:
    for node in nodes:
        if flops := _count_flops(node):  # inner calls end first, so the first match is the innermost
            innermost = next((call for call in calls if call.start > node.order > call.end), calls[-1])
            innermost.row.flops += flops


def _add_receptive_fields(calls: list[LayerCall], nodes: list[Node], input_node: Node) -> None:
    fields: dict[Node, Any] = {input_node: (ReceptiveField(1, 1),) * 2}
    for node in nodes:
        if not fields.keys().isdisjoint(node.parents):
            fields[node] = _compute_receptive_field(node, fields)
    if any(node.op.name == "conv2d" for node in fields):
        for call in calls:
            if call.outputs and (field := fields.get(call.outputs[0])):
                call.row.receptive_field = field[0].size, field[1].size


def summary(model: Module, input_shape: Any) -> Summary:
    """Return a table of each layer's output shape, parameter count, FLOPs and receptive field.

    It runs one forward pass in evaluation mode, and then restores the model's mode.

    Args:
        model: The module to summarize.
        input_shape: The input's shape including the batch size, such as (1, 3, 32, 32), or an example input.

    Example:
        >>> table = nn.summary(nn.MLP([4, 8, 2]), (1, 4))
        >>> table.parameters, table.flops
        (58, 96)
        >>> [(row.kind, row.shape) for row in table.rows]
        [('Linear', (1, 8)), ('ReLU', (1, 8)), ('Linear', (1, 2))]
    """
    with ag.enable_grad():
        x = _make_example_input(model, input_shape).clone()  # a non-leaf, so the model may modify it in place
        input_node = x.grad_fn
        calls = _record_calls(model, x)
    nodes = _find_ancestors([node for call in calls for node in call.outputs])
    _add_flops(calls, nodes)
    if input_node is not None:
        _add_receptive_fields(calls, nodes, input_node)
    rows = [call.row for call in calls if call.is_leaf or call.row.parameters or call.row.flops]
    trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
    return Summary(rows, sum(p.numel() for p in model.parameters()), trainable, x.shape)
