"""The picture of a recurrent layer. One op runs all its time steps, which are drawn unrolled from left to right."""

from collections.abc import Callable

from autograd_core.viz.draw.collapse import Box
from autograd_core.viz.draw.graphics.blocks import (
    SMALL_FONT_SIZE,
    FrameStyle,
    Label,
    make_column,
    make_frame,
    make_table,
    make_text,
)
from autograd_core.viz.draw.graphics.scene import Picture
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import compute_rms, format_number, format_subscript

RECURRENT_CLASS_NAMES = ("RNN", "GRU", "LSTM")
MAX_TIME_STEPS = 5  # the middle of a longer sequence is omitted
CELL_STYLE = FrameStyle("line", "background", radius=6, line_width=1)


def find_recurrent_ops(box: Box) -> list[Vertex]:
    """Return the recurrent ops in `box` that run more than one time step."""
    return [vertex for vertex in box.vertices if vertex.op_name == "recur" and vertex.shape[0] > 1]


def can_unroll(box: Box) -> bool:
    is_recurrent_layer = box.call is not None and box.call.class_name in RECURRENT_CLASS_NAMES
    return bool(find_recurrent_ops(box)) and (len(box.vertices) == 1 or is_recurrent_layer)


def _is_bidirectional(box: Box) -> bool:
    """Return whether the second recurrent op is independent of the first. In stacked layers it is a descendant."""
    first, *others = find_recurrent_ops(box)
    descendants = {first}
    for vertex in box.vertices:
        if not descendants.isdisjoint(vertex.inputs):
            descendants.add(vertex)
    return bool(others) and others[0] not in descendants


def make_unrolled_table(box: Box, show_grad: bool) -> Picture:
    """Return a table with a column per time step. From the bottom: the input, a cell per layer, and the output."""
    recurrent_ops, is_bidirectional = find_recurrent_ops(box), _is_bidirectional(box)
    step_count = recurrent_ops[0].shape[0]
    steps = list(range(1, step_count + 1)) if step_count <= MAX_TIME_STEPS else [1, 2, 3, None, step_count]

    def make_step_row(make_entry: Callable[[int], Picture], separator: str = "") -> list[Picture]:
        entries = [make_entry(step) if step else make_text("…" if separator else "") for step in steps]
        return [picture for entry in entries for picture in (make_text(separator, color="value"), entry)][1:]

    def make_name_row(letter: str) -> list[Picture]:
        return make_step_row(lambda step: make_text(Label(letter + format_subscript(step), f"{letter}_{{{step}}}")))

    arrow_row = make_step_row(lambda step: make_text("↑", color="line"))
    cell = make_frame(make_text("cell", SMALL_FONT_SIZE), CELL_STYLE, 0, 0)
    cell_row = make_step_row(lambda step: cell, "⇄" if is_bidirectional else "→")
    layer_count = len(recurrent_ops) // 2 if is_bidirectional else len(recurrent_ops)
    rows = [make_name_row("h"), *[arrow_row, cell_row] * layer_count, arrow_row, make_name_row("x")]
    # The gradient of the input projection shows how far back in time the gradient propagates.
    grad, caption = recurrent_ops[0].operands[0].grad, Picture()

    def make_gradient_text(text: str) -> Picture:
        return make_text(text, SMALL_FONT_SIZE, "gradient").set_tags(role="parameter-grad")

    if show_grad and len(recurrent_ops) == 1 and grad is not None:
        rows.append(make_step_row(lambda step: make_gradient_text(format_number(compute_rms(grad[step - 1]), 2))))
        caption = make_gradient_text("grad rms inside each step")
    return make_column([make_table(rows, 3), caption])
