"""The graph and the backward pass: order, memory, grad modes and hooks."""

import copy
import math
import pickle
import weakref
from functools import partial

import numpy as np
import pytest

import autograd_core as ag
from autograd_core.op import Op
from tests.helpers.assertions import assert_close, assert_matches_torch, make_leaf, make_normal
from tests.helpers.execution_modes import SIZES


@pytest.mark.parametrize("size", SIZES)
def test_nodes_without_saved_values_can_be_reused(size):
    w = make_leaf(np.ones((size, 1)))
    shared = (w.T + 1).reshape(-1)[:]
    for _ in range(2):
        (shared * shared).sum().backward()
    assert set(w.grad.flatten().tolist()) == {8}


def test_detached_tensor_keeps_no_graph():
    hidden = make_leaf(np.ones(10_000)).tanh()
    detached, array_ref = (hidden * hidden).sum().detach(), weakref.ref(hidden._value)
    del hidden
    assert array_ref() is None
    assert not detached.requires_grad


def test_no_grad_applies_to_generator_but_not_caller():
    @ag.no_grad
    def yield_modes():
        yield ag.is_grad_enabled()
        yield ag.is_grad_enabled()

    assert [(inner, ag.is_grad_enabled()) for inner in yield_modes()] == [(False, True)] * 2


def test_derivatives_of_any_order():
    x = ag.scalar(0.5)
    y = x.sin()
    for expected in (math.cos(0.5), -math.sin(0.5), -math.cos(0.5), math.sin(0.5)):
        (y,) = ag.autograd.grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(expected)
    (x**3).backward(create_graph=True)
    assert ag.autograd.grad(x.grad, x)[0].item() == 3


def test_grad_prunes_nodes_not_needed_for_inputs():
    x, unused = make_leaf(np.ones(1000)), make_leaf(1.0)
    hidden = x.exp()
    with pytest.raises(RuntimeError, match="input 1; allow_unused"):
        ag.autograd.grad(hidden.sum(), [hidden, unused])
    assert ag.autograd.grad(hidden.sum(), [hidden, unused], allow_unused=True)[1] is None
    hidden.sum().backward()  # the arrays that exp saved were not freed
    assert x.grad[0].item() == pytest.approx(math.e)


def test_hook_may_replace_gradient():
    x = make_leaf([1.0, 2.0])
    y = x * 3
    handle = y.register_hook(lambda g: g * 10)
    y.sum().backward()
    handle.remove()
    y.sum().backward()
    assert x.grad.tolist() == [33, 33]


def test_leaf_can_be_copied():
    x = make_leaf([1.0, 2.0]).named("x")
    for copied in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        (copied * 2).sum().backward()
        assert (copied.name, copied.grad.tolist(), x.grad) == ("x", [2, 2], None)
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(x * 2)


def test_row_gradients_of_large_tensor_accumulate():
    x = make_leaf(make_normal(500, 40))
    sum(x[row % 7].sum() * row for row in range(20)).backward()
    expected = np.zeros(x.shape)
    np.add.at(expected, np.arange(20) % 7, np.arange(20)[:, None])
    assert_close(x.grad, expected)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_slices_of_large_tensor_have_second_derivatives(count):
    def function(x):
        slices = [x[row % 7, row:] ** 3 for row in range(count)]
        return [x.sin(), *slices, x.cos(), x[2, 3] ** 2, x[[0, 0]] ** 2]

    assert_matches_torch(function, function, [make_normal(300, 40)])
    hessian = ag.hessian(lambda scale: sum(y.sum() for y in function(ag.tensor(make_normal(300, 40)) * scale)))
    assert_close(ag.vmap(hessian)(ag.tensor(np.ones(2)))[0], hessian(ag.tensor(np.ones(()))))


def test_vjp_may_be_partial():
    scale = Op("scale", lambda x: x * 2, partial(lambda factor, g, out, x: g * factor + x * 0, 2), registered=False)
    scale(x := ag.ones(10_000, requires_grad=True)).sum().backward()
    assert x.grad.sum().item() == 20_000


def test_positional_argument_is_not_misread_as_flag_or_bound():
    with pytest.raises(TypeError, match="one list"):
        ag.tensor(1.0, 2.0)
    np.clip(ag.tensor([1.0, 5.0]), 0, 3, out := np.zeros(2))
    assert out.tolist() == [1, 3]


def test_retain_grad_sums_over_passes():
    hidden = ag.ones(1, requires_grad=True) * 2
    hidden.retain_grad()
    hidden.sum().backward(retain_graph=True)
    (hidden * 3).sum().backward()
    assert hidden.grad.tolist() == [4]


def test_fourth_derivative_of_large_tanh():
    x = ag.linspace(-2, 2, 70_000, dtype=ag.float64).requires_grad_()
    t, y = np.tanh(x.numpy()), x.tanh()
    for order in range(4):
        (y,) = ag.autograd.grad(y.sum(), x, create_graph=order < 3)
    np.testing.assert_allclose(y.numpy(), 8 * t * (1 - t * t) * (2 - 3 * t * t), atol=1e-12)
