"""The options that `draw` and `stepper` share."""

from collections.abc import Collection
from dataclasses import dataclass

from autograd_core.viz.draw.graphics.flow import DIRECTIONS, Flow
from autograd_core.viz.draw.graphics.themes import THEMES, Theme
from autograd_core.viz.model.number_format import MAX_DIGITS


@dataclass(frozen=True)
class Options:
    show_values: bool
    show_backward: bool
    digits: int | None
    flow: Flow
    theme: Theme


def validate_choice(function_name: str, parameter_name: str, argument: object, choices: Collection[object]) -> None:
    if not any(type(argument) is type(choice) and argument == choice for choice in choices):
        expected = ", ".join(map(repr, choices))
        raise ValueError(
            f"{function_name}: {parameter_name} must be one of {expected}, got {parameter_name}={argument!r}"
        )


def parse_options(
    function_name: str, values: bool, backward: bool, digits: int | None, direction: str, theme: str
) -> Options:
    validate_choice(function_name, "values", values, (True, False))
    validate_choice(function_name, "direction", direction, DIRECTIONS)
    validate_choice(function_name, "theme", theme, THEMES)
    if digits is not None and (type(digits) is not int or not 1 <= digits <= MAX_DIGITS):
        raise ValueError(f"{function_name}: digits must be None or an int from 1 to {MAX_DIGITS}, got {digits=}")
    return Options(values, bool(backward), digits, Flow(direction), THEMES[theme])
