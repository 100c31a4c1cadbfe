"""One step as a slide: the diagram above, and the step's equations below it."""

import textwrap
from dataclasses import replace

from autograd_core.viz.draw.graphics.blocks import make_row, make_text
from autograd_core.viz.draw.graphics.scene import Picture, Rectangle, Shape
from autograd_core.viz.draw.stepping.steps import Step, Timeline

PAGE = Rectangle(0, 0, 960, 540)  # in points: 16:9, the size of a PowerPoint slide
DIAGRAM_AREA, EQUATION_AREA = Rectangle(24, 16, 936, 352), Rectangle(24, 396, 936, 528)
MAX_DIAGRAM_SCALE = 1.4
DIMMED_OPACITY, ACTIVE_LINE_WIDTH = 0.25, 3


def _apply_step(diagram: Picture, timeline: Timeline, step: Step, step_index: int) -> Picture:
    """Return the visible elements of `diagram`, dimmed and highlighted as page.html does it."""
    picture, accent = Picture(), "gradient" if step.phase == "backward" else "value"
    for element in diagram.elements:
        start, stop, is_dimmed_before = timeline[f"{element.owner} {element.role}"]
        if step_index >= stop or (step_index < start and not is_dimmed_before):
            continue
        if step_index < start:
            element = replace(element, opacity=DIMMED_OPACITY * element.opacity)
        elif element.owner in step.active and element.role in ("frame", step.phase) and isinstance(element, Shape):
            style = {"stroke": accent, "line_width": ACTIVE_LINE_WIDTH} if element.stroke else {"fill": accent}
            element = replace(element, **style)  # type: ignore[arg-type]
        picture.elements.append(element)
    return picture


def _add_scaled(frame: Picture, picture: Picture, scale: float, x: float, y: float) -> None:
    frame.elements += [element.scale(scale).translate(x, y) for element in picture.elements]


def _lay_out_equations(step: Step, max_width: float) -> Picture:
    """Return the equations in left-aligned lines, with the top left corner at the origin."""
    lines: list[Picture] = []
    for sides, remark in step.equations:
        parts = [*sides, make_text(textwrap.fill(remark, 70), 13, "muted")]
        whole = make_row(parts)
        for index, part in enumerate([whole] if whole.width <= max_width else parts):
            gap = 8 if index else 44
            if lines and lines[-1].width + gap + part.width <= max_width:
                lines[-1] = make_row([lines[-1], part], gap)
            else:
                lines.append(part)
    picture = Picture(max((line.width for line in lines), default=1), 1)
    for line in lines:
        picture.add_picture(line, line.width / 2, picture.height + line.height / 2)
        picture.height += line.height + 8
    return picture


def make_frame_picture(diagram: Picture, timeline: Timeline, step: Step, step_index: int) -> Picture:
    frame, bounds = Picture(), diagram.bounds
    scale = min(DIAGRAM_AREA.width / bounds.width, DIAGRAM_AREA.height / bounds.height, MAX_DIAGRAM_SCALE)
    x, y = (target - scale * source for target, source in zip(DIAGRAM_AREA.center, bounds.center))
    _add_scaled(frame, _apply_step(diagram, timeline, step, step_index), scale, x, y)
    rule_y = DIAGRAM_AREA.bottom + 10
    frame.add_line([(EQUATION_AREA.left, rule_y), (EQUATION_AREA.right, rule_y)], "faint", line_width=0.8)
    phase = make_text(step.phase.upper(), 12, "gradient" if step.phase == "backward" else "value", is_bold=True)
    heading = make_row([phase, make_text(step.title, 15, is_bold=True)], 12)
    frame.add_picture(heading, EQUATION_AREA.left + heading.width / 2, rule_y + 19)
    for scale in (0.9**exponent for exponent in range(20)):  # the largest at which the equations fit
        equations = _lay_out_equations(step, EQUATION_AREA.width / scale)
        if scale * equations.height <= EQUATION_AREA.height + 8 and scale * equations.width <= EQUATION_AREA.width:
            break
    _add_scaled(frame, equations, scale, EQUATION_AREA.left, EQUATION_AREA.top)
    return frame
