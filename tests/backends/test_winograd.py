"""Winograd's algorithm for both windows, with stored and with fused filter transforms, at several thread counts."""

import numpy as np
import pytest

from autograd_core.backends import dispatch
from autograd_core.backends.cpu.conv import direct, winograd
from autograd_core.backends.cpu.conv.winograd import planning
from autograd_core.backends.window import Window
from autograd_core.ops import convolution
from tests.backends.test_cpu_kernels import guarded_allocator  # noqa: F401
from tests.helpers.assertions import assert_close

WINDOWS = [Window((3, 3), padding=padding) for padding in [(1, 1), (0, 2), (2, 0)]]
WINDOWS += [Window((4, 4), (2, 2), padding) for padding in [(1, 1), (2, 0), (1, 2)]]


@pytest.fixture(params=[(False, 1), (False, 16), (True, 1), (True, 6)], ids=str)
def forced_plan(request, monkeypatch):
    """Plan for the given thread count, and fuse the filter transforms or not whatever the shapes."""
    monkeypatch.setattr(planning, "_should_fuse", lambda *_: request.param[0])
    monkeypatch.setattr(planning, "THREAD_COUNT", request.param[1])
    monkeypatch.setattr(winograd.forward, "plan_forward", planning.plan_forward.__wrapped__)
    monkeypatch.setattr(winograd.gradient, "plan_weight_gradient", planning.plan_weight_gradient.__wrapped__)
    monkeypatch.setattr(dispatch, "_enabled", False)  # for the definitions


def make_operands(shape, filter_count, window):
    """Return x, w, the bias and the output's gradient."""
    out_shape = shape[0], filter_count, *window.get_output_size(shape)
    shapes = shape, (filter_count, shape[1], *window.size), filter_count, out_shape
    random = np.random.default_rng(0)
    return [random.standard_normal(size, np.float32) for size in shapes]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("shape", "filter_count"), [((1, 35, 7, 8), 131), ((3, 64, 17, 22), 16)])
def test_results_match_float64(forced_plan, window, shape, filter_count):
    x, w, bias, g = make_operands(shape, filter_count, window)
    assert_close(winograd.convolve_images(x, w, bias, window), convolution._convolve(x.astype(float), w, bias, window))
    expected = convolution._compute_input_gradient(g.astype(float), w, window, shape)
    assert_close(winograd.compute_input_gradient(g, w, window, shape[2:]), expected)
    expected = convolution._compute_weight_gradient(g.astype(float), x, window)
    assert_close(winograd.compute_weight_gradient(g, x, window), expected)


@pytest.mark.parametrize("window", WINDOWS)
def test_zeros_stay_exact_and_outliers_stay_in_their_windows(forced_plan, window):
    x, w, _, g = make_operands((3, 20, 13, 14), 40, window)
    for images in x, g:
        images *= np.random.default_rng(1).random((3, 1, *images.shape[2:])) < 0.1
        images[0, 3, -1, -1], images[1, 5, 2, 3] = np.nan, 1e12
    results = winograd.convolve_images(x, w, None, window), winograd.compute_input_gradient(g, w, window, x.shape[2:])
    references = convolution._convolve(x, w, None, window), convolution._compute_input_gradient(g, w, window, x.shape)
    for actual, expected in zip(results, references):
        assert 0.1 < np.mean(expected == 0) < 0.8
        assert np.array_equal(actual == 0, expected == 0)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_nan_outside_every_window_does_not_reach_the_weight_gradient():
    window = Window((4, 4), (2, 2))
    x, _, _, g = make_operands((32, 16, 11, 10), 16, window)
    x[:, :, -1] = np.nan
    assert np.isfinite(direct.conv_weight_gradient(g, x, window)).all()
