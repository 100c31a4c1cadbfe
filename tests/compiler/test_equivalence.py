"""Compiled programs match eager execution: every function and layer, random programs, and whole models in training."""

import pytest

from tests.cases.compiler import MODELS
from tests.cases.functions import FUNCTION_LINES
from tests.cases.layers import LAYER_LINES
from tests.helpers.assertions import make_normal
from tests.helpers.compile_equivalence import (
    add_gradient_outputs,
    check_layer_matches_eager,
    check_random_program_matches_eager,
    check_training_matches_eager_and_is_deterministic,
    compare_line,
    compare_with_eager,
)


def test_every_function_matches_eager(subtests):
    fallbacks = []
    for line in FUNCTION_LINES:
        with subtests.test(line):
            if reasons := compare_line(line):
                fallbacks.append((line, reasons))
    assert len(fallbacks) < len(FUNCTION_LINES) / 15, fallbacks


@pytest.mark.parametrize("line", LAYER_LINES)
def test_layer_matches_eager(line):
    check_layer_matches_eager(line)


@pytest.mark.parametrize("seed", range(24))
def test_random_program_matches_eager(seed):
    check_random_program_matches_eager(seed)


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_eager_and_is_deterministic(name):
    check_training_matches_eager_and_is_deterministic(name)


@pytest.mark.parametrize(
    "line",
    [
        "(y := x.exp()).transpose(0, 1) * y.cumsum(0)",
        "(y := x.cumsum(2)).flip(0).sin() + (y * 2).cumsum(1)",
        "x[..., :10] * x[..., 10:].sigmoid() + x[:, :1, 3:13]",
        "((x >= x[0, 0]) & ~(x < x[:, :1])).to(x.dtype) * x",
    ],
)
def test_large_strided_operands_and_masks_match_eager(line):
    """A result must not overwrite a buffer that the same kernel reads in another order."""
    function = add_gradient_outputs(eval(f"lambda x: {line}"))
    assert not compare_with_eager(function, [make_normal(30, 30, 20)])
