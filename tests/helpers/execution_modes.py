"""Helpers for tests that use the `run_in_mode` fixture: kernels, NumPy definitions and compiled."""

import pytest

import autograd_core as ag
from tests.helpers.assertions import make_leaf

SIZES = [1, 300, 10_000]  # retained; freed by backward; computed by kernels
parametrize_sizes = pytest.mark.parametrize("size", SIZES)


def run_eager(function, *arguments):
    return function(*arguments)


def run_compiled(function, *arguments):
    """Return the result of the third call: the first call traces, and later calls replay."""
    function = ag.compile(function)
    for _ in range(2):
        function(*arguments)
    return function(*arguments)


def add_gradient_output(function):
    def run_forward_and_backward(x, *others):
        x.grad = None
        out = function(x, *others)
        out.sum().backward()
        return out, x.grad

    return run_forward_and_backward


def compute_gradient(run_in_mode, function, data):
    return run_in_mode(add_gradient_output(function), make_leaf(data))[1].tolist()
