"""Graph lifetime, mutation and grad modes: the guarantees in docs/guarantees.md.

Each computation runs in every execution mode, and most at several sizes, since the size selects the code path.
"""

import gc
import math
import threading
import weakref

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.demo
from tests.helpers.assertions import make_leaf
from tests.helpers.execution_modes import SIZES, add_gradient_output, compute_gradient, parametrize_sizes


@pytest.fixture
def gc_disabled():
    gc.disable()
    yield
    gc.enable()


def test_small_graph_supports_repeated_backward(run_in_mode):
    def repeat_backward(x):
        square = x * x
        y = square * x
        y.backward()
        x.grad = None
        y.backward()
        cleared = x.grad.clone()
        y.backward()
        return cleared, x.grad, square.grad  # leaf gradients accumulate; non-leaf ones are replaced

    assert [grad.item() for grad in run_in_mode(repeat_backward, ag.scalar(3.0))] == [27, 54, 3]


@pytest.mark.parametrize("size", SIZES[1:])
def test_large_graph_repeats_backward_or_requires_retain_graph(run_in_mode, size):
    def repeat_backward(x, retain_graph):
        x.grad = None
        y = (x * x * x).sum()
        y.backward(retain_graph=retain_graph)
        y.backward()
        return x.grad

    x = make_leaf(np.full(size, 3.0))
    assert set(run_in_mode(repeat_backward, x, True).tolist()) == {54}
    try:
        assert set(run_in_mode(repeat_backward, x, False).tolist()) == {
            54
        }  # a compiled function need not free saved values
    except RuntimeError as error:
        assert "retain_graph" in str(error)
        assert set(x.grad.tolist()) == {27}


@parametrize_sizes
def test_shared_values_are_visited_once(run_in_mode, size):
    def double_repeatedly(x):
        for _ in range(100):
            x = x + x
        return x

    assert set(compute_gradient(run_in_mode, double_repeatedly, np.ones(size))) == {2.0**100}


@pytest.mark.parametrize("run_in_mode", ["kernels"], indirect=True)
def test_million_ops_need_no_recursion(run_in_mode):
    def add_repeatedly(x):
        for _ in range(1_000_000):
            x = x + 1.0
        return x

    y, gradient = run_in_mode(add_gradient_output(add_repeatedly), ag.scalar(1.0))
    assert gradient.item() == 1
    assert "add" in repr(y)
    del y


@parametrize_sizes
def test_unreferenced_graph_is_freed_without_gc(run_in_mode, size, gc_disabled):
    y = run_in_mode(ag.exp, make_leaf(np.ones(size)))
    y.register_hook(lambda g: None)
    y.sum().backward(retain_graph=True)
    arrays = [weakref.ref(y._value), weakref.ref(y.grad._value)]
    del y
    assert [array() for array in arrays] == [None, None]


@pytest.mark.parametrize("size", SIZES[1:])
def test_retained_loss_does_not_retain_activations(run_in_mode, size, gc_disabled):
    def step(x):
        hidden = x.tanh()
        mask = hidden > 0
        loss = (hidden[0] * hidden).sum() + hidden[mask].sum()
        loss.backward()
        return loss, hidden, hidden.grad, mask

    loss, *others = run_in_mode(step, make_leaf(np.ones((size, 2))))
    arrays = [weakref.ref(tensor._value) for tensor in others]
    del others
    assert [array() for array in arrays] == [None] * 3
    assert loss.item() > 0


def write_through_data(x, source):
    x.data.fill_(5)


def assign_data(x, source):
    x.data = ag.full_like(x, 5)


def write_through_view(x, source):
    with ag.no_grad():
        x.view(-1, 1)[:] = 5


def write_with_optimizer(x, source):
    x.grad = ag.full_like(x, -2)
    nn.optim.SGD([x], lr=1).step()


def write_source_array(x, source):
    source[:] = 5


@parametrize_sizes
@pytest.mark.parametrize(
    "overwrite", [write_through_data, assign_data, write_through_view, write_with_optimizer, write_source_array]
)
def test_write_does_not_affect_earlier_graph(run_in_mode, overwrite, size):
    def step(x):
        x.data.fill_(3)
        source[:] = 3
        y = x * x + x[:] * source
        overwrite(x, source)
        x.grad = None
        y.sum().backward()

    source = np.full(size, 3.0)
    x = ag.from_numpy(source).requires_grad_()
    run_in_mode(step, x)
    assert set(x.grad.tolist()) == {9}
    assert set(x.tolist()) == {5}


@parametrize_sizes
def test_writes_through_views_update_all_aliases(run_in_mode, size):
    def apply_writes(w):
        with ag.no_grad():
            w[0][1] = 5
            w -= 1
        w.data[1].fill_(7)
        w.data += 1

    w = ag.ones(2, size + 1, requires_grad=True)
    column, alias = w[:, 1], w.detach()
    run_in_mode(apply_writes, w)
    assert column.tolist() == alias[:, 1].tolist() == w[:, 1].tolist() == [5, 8]
    column.sum().backward()
    assert w.grad.sum().item() == 2


@parametrize_sizes
def test_gradients_are_independent(run_in_mode, size):
    def step(a, b, seed):
        a.grad = b.grad = None
        total = a + b
        total.backward(seed)
        a.grad.mul_(5)
        return total.grad

    a, b, seed = make_leaf(np.ones(size)), make_leaf(np.ones(size)), ag.tensor(np.ones(size))
    non_leaf_gradient = run_in_mode(step, a, b, seed)
    assert b.grad[0].item() == 1
    b.grad[0] = 7
    assert [t[0].item() for t in (a.grad, b.grad, non_leaf_gradient, seed)] == [5, 7, 1, 1]


def test_grad_mode_is_scoped_to_thread_and_block(run_in_mode):
    @ag.no_grad()
    def raise_key_error():
        raise KeyError

    def run_in_each_mode(x):
        with ag.no_grad():
            with pytest.raises(KeyError):
                raise_key_error()
            after_failure = x * 2
            thread = threading.Thread(target=lambda: thread_modes.add((ag.scalar(1.0) * 2).requires_grad))
            thread.start()
            thread.join()
            with ag.enable_grad():
                enabled = x * 2
        with ag.set_grad_enabled(False):
            disabled = x * 2
        return after_failure, enabled, disabled, x * 2

    thread_modes = set()
    assert [y.requires_grad for y in run_in_mode(run_in_each_mode, make_leaf([1.0]))] == [False, True, False, True]
    assert thread_modes == {True}


def test_numpy_left_operand_is_recorded(run_in_mode):
    def function(x):
        return np.array([2, 3]) * x + np.float64(4) * x - np.eye(2, dtype="f") @ x

    assert compute_gradient(run_in_mode, function, [1.0, 2.0]) == [5, 6]


@pytest.mark.parametrize(
    "convert",
    [
        math.sin,
        float,
        np.asarray,
        lambda t: np.array([t, t]),
        lambda t: ag.tensor([t, t]),
        lambda t: ag.tensor(t * 2),
        lambda t: ag.pad([1.0], (1, 1), t),
    ],
)
def test_implicit_conversion_does_not_detach_silently(run_in_mode, convert):
    x = ag.scalar(1.0)
    with pytest.raises(RuntimeError, match=r"\.item\(\)|\.numpy\(\)|\.detach\(\)"):
        run_in_mode(convert, x)
    with ag.no_grad():
        run_in_mode(convert, x)
    assert f"{x:.1f}" == "1.0"


@pytest.mark.parametrize(
    "operation",
    [lambda x, pair: x - pair, lambda x, pair: pair * 2, lambda x, pair: pair == x, lambda x, pair: pair.exp()],
)
def test_max_result_tuple_is_rejected_as_operand(run_in_mode, operation):
    with pytest.raises((TypeError, AttributeError), match=r"\.values"):
        run_in_mode(lambda x: operation(x, x.max(1, keepdim=True)), ag.ones(2, 2))


def test_backward_requires_float_dtype_graph_and_seed(run_in_mode):
    with pytest.raises(TypeError, match=r"only floating-point.*int64.*\.float\(\)"):
        run_in_mode(lambda: ag.tensor(np.arange(3), requires_grad=True))
    with pytest.raises(RuntimeError, match=r"shape \(2,\).*sum"):
        run_in_mode(lambda x: (x * 2).backward(), make_leaf([1.0, 2.0]))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        run_in_mode(lambda x: x.backward(), ag.ones(()))
    with pytest.raises(ag.ShapeError, match=r"\(3,\).*\(2,\)"):
        run_in_mode(lambda x: x.backward(ag.ones(3)), make_leaf([1.0, 2.0]))


def test_nested_derivatives_are_not_confused(run_in_mode):
    def differentiate_twice(x, y):
        (inner,) = ag.autograd.grad(x + y, y, create_graph=True)
        return ag.autograd.grad(x * inner, x)[0]

    x = ag.scalar(1.0)
    assert run_in_mode(differentiate_twice, x, ag.scalar(1.0)).item() == 1
    assert run_in_mode(ag.grad(lambda x: x * ag.grad(lambda y: x + y)(x)), ag.tensor(1.0)).item() == 1
    assert x.grad is None
