"""Pictures of the boxes that group vertices: layers, collapsed sequences and groups of leaves."""

import re
from collections import Counter

import numpy as np

from autograd_core.viz.draw import labels, rnn_labels
from autograd_core.viz.draw.array_labels import describe_shape, format_scalar
from autograd_core.viz.draw.collapse import Box, BoxKind, CollapsedGraph, has_skip_connection
from autograd_core.viz.draw.formulas import get_name_label, join_labels, truncate_name
from autograd_core.viz.draw.graphics.blocks import (
    SMALL_FONT_SIZE,
    FrameStyle,
    Label,
    make_column,
    make_frame,
    make_row,
    make_text,
    wrap_text,
)
from autograd_core.viz.draw.graphics.scene import Picture
from autograd_core.viz.draw.labels import VERTEX_STYLES, describe_static_arguments
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.nodes import ModuleCall, VertexKind
from autograd_core.viz.model.number_format import escape_unprintable, format_count, summarize_array

PARAMETERLESS_LAYER_STYLE = FrameStyle("line", "panel")
COLLAPSED_STYLE = FrameStyle("group", "group-fill", line_width=2, is_dashed=True)
MIN_LAYER_HEIGHT = 56  # in points


def _format_title_counts(title_counts: dict[str, int]) -> str:
    entries = [title if count == 1 else f"{title} ×{count:,}" for title, count in title_counts.items()]
    return wrap_text(", ".join(entries if len(entries) <= 8 else [*entries[:7], "…"]), 24)


def _describe_layer(box: Box, call: ModuleCall) -> str:
    """Return a list of the submodules of a container, or the hyperparameters of any other layer."""
    if call.class_name == "MultiheadAttention":
        return "" if call.module is None else format_count(call.module.num_heads, "head")
    if call.has_nested_calls:
        call_stacks = (vertex.calls[vertex.calls.index(call) + 1 :] for vertex in box.vertices if call in vertex.calls)
        children = dict.fromkeys(
            next((x for x in stack if x.class_name != "Sequential"), None) for stack in call_stacks
        )
        return _format_title_counts(Counter(child.class_name for child in children if child))
    for vertex in box.vertices:
        if vertex.op_name == "conv2d":
            return wrap_text(f"{format_count(vertex.shape[1], 'filter')}, {describe_static_arguments(vertex)}", 24)
        if vertex.op_name.endswith("pool2d"):
            return describe_static_arguments(vertex)
        if vertex.op_name == "linear" and len(box.vertices) <= 2:
            return f"{vertex.operands[0].shape[-1]} → {vertex.shape[-1]}"
    extra_repr = "" if call.module is None else escape_unprintable(call.module.extra_repr())
    is_shape = re.fullmatch(r"\d+|\([\d, ]+\)", extra_repr)  # which the box shows anyway
    return "" if is_shape else wrap_text(re.sub(r"^(\d+), (\d+)$", r"\1 → \2", extra_repr))


def _make_gradient_line(text: str, role: str = "grad") -> Picture:
    return make_text(text, SMALL_FONT_SIZE, "gradient").set_tags(role=role)


def _describe_outputs(box: Box, options: Options, show_grad: bool) -> list[Picture]:
    outputs = box.vertices[:1] if box.kind is BoxKind.LEAF else box.find_outputs()
    output = outputs[-1]
    shapes = dict.fromkeys(x.original_shape or x.shape for x in outputs[-3:])
    summary = make_text(", ".join(map(describe_shape, shapes)), 13, "value", is_bold=True)
    if len(outputs) > 3:
        summary = make_text(format_count(len(outputs), "result"), 13, "value", is_bold=True)
    elif not output.shape and len(outputs) == 1 and output.value is not None:
        has_name = output.is_named or not options.show_values
        value = f"{'= ' * has_name}{format_scalar(output.value, options.digits)}" * options.show_values
        parts = get_name_label(output) if has_name else "", value
        summary = make_row([make_text(part, 13, "value", is_bold=True) for part in parts], 4).set_tags(role="value")
    if not (show_grad and options.show_values and output.grad is not None and len(outputs) == 1):
        return [summary]
    grad = summarize_array(output.grad) if output.shape else format_scalar(output.grad, options.digits)
    return [summary, _make_gradient_line(f"grad {grad}")]


def _make_collapsed_picture(box: Box, options: Options, show_grad: bool) -> Picture:
    if box.repeat_count > 1:
        title = f"repeated {box.repeat_count:,} times"
    else:
        title = format_count(sum(count for _, count in box.title_counts), "more step")
    lines = [make_text(title, is_bold=True), make_text(_format_title_counts(dict(box.title_counts)), SMALL_FONT_SIZE)]
    return make_frame(make_column(lines + _describe_outputs(box, options, show_grad), 2), COLLAPSED_STYLE)


def _add_loop(frame: Picture, caption: str, direction: int) -> Picture:
    """Return `frame` with an arrow above it, which points right if `direction` is 1 and left if it is -1."""
    text, bottom = make_text(caption, 11, "value"), -frame.height / 2
    top, end = bottom - text.height - 8, direction * (frame.width / 2 - 9)
    frame.add_arrow([(-end, bottom), (-end, top), (end, top), (end, bottom)], "value")
    frame.add_picture(text, 0, (top + bottom) / 2)
    frame.top_margin = bottom - top
    return frame


def make_step_picture(graph: CollapsedGraph, box: Box, options: Options, show_grad: bool = True) -> Picture:
    """Return one box that shows a layer, a collapsed sequence or an op, with its outputs."""
    if box.kind is BoxKind.COLLAPSED:
        return _make_collapsed_picture(box, options, show_grad)
    call, show_grad = box.call, show_grad and options.show_values
    path = call.path if call and not call.path.isdigit() else ""
    title = Label(truncate_name(box.title)) if call else labels.format_op_title(box.output, options.digits)
    if not call and box.output.op_name == "add" and not labels.find_literal_operand(box.output):
        return labels.make_op_picture(title)
    detail = _describe_layer(box, call) if call else wrap_text(describe_static_arguments(box.output))
    lines = [make_text(truncate_name(path), SMALL_FONT_SIZE, "muted"), make_text(title, is_bold=True)]
    lines.append(make_text(detail, SMALL_FONT_SIZE))
    parameters = box.find_parameters() if call else []
    is_first_use = any(parameter.first_user in box.vertices for parameter in parameters)
    if parameters:
        element_count = sum(parameter.size for parameter in parameters)
        summary = format_count(element_count, "parameter") if is_first_use else "the same parameters"
        lines.append(make_text(summary, SMALL_FONT_SIZE, "muted"))
    if rnn_labels.can_unroll(box):
        lines.append(rnn_labels.make_unrolled_table(box, show_grad))
    lines += _describe_outputs(box, options, show_grad)
    if show_grad and is_first_use and all(parameter.grad is not None for parameter in parameters):
        flat_grads = np.concatenate([np.ravel(parameter.grad) for parameter in parameters])
        lines.append(_make_gradient_line(f"parameter grad {summarize_array(flat_grads)}", "parameter-grad"))
    style = VERTEX_STYLES[VertexKind.PARAMETER] if parameters else PARAMETERLESS_LAYER_STYLE
    frame = make_frame(make_column(lines, 2), style, min_height=MIN_LAYER_HEIGHT)
    if has_skip_connection(graph, box):
        return _add_loop(frame, "skip connection", 1)
    if (recurrent_ops := rnn_labels.find_recurrent_ops(box)) and not rnn_labels.can_unroll(box):
        return _add_loop(frame, f"state, {recurrent_ops[0].shape[0]:,} steps", -1)
    return frame


def make_leaf_picture(box: Box, options: Options, show_grad: bool = True, is_layer_view: bool = False) -> Picture:
    first = box.vertices[0]
    if box.kind is BoxKind.LEAF_GROUP:
        noun = first.kind.value if len({vertex.kind for vertex in box.vertices}) == 1 else "value"
        separator = Label(", ", r",\ ") if len(box.vertices) == 2 else Label(", …, ", r",\ \ldots,\ ")
        name_range = join_labels(get_name_label(first), separator, get_name_label(box.output))
        lines = [make_text(format_count(len(box.vertices), noun), is_bold=True), make_text(name_range, 13)]
    elif is_layer_view and first.shape:
        lines = [labels.make_name_picture(get_name_label(first)), *_describe_outputs(box, options, show_grad)]
    else:
        return labels.make_value_picture(first, options, show_grad)
    return make_frame(make_column(lines, 2), VERTEX_STYLES[first.kind])
