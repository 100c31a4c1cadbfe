"""Forward mode: each op's tangent, the release of a long graph, and the direction that `jacobian` takes."""

import tracemalloc

import numpy as np
import pytest

import autograd_core as ag
from autograd_core.transforms import derivatives, forward_mode
from tests.cases.ops import CASES, OP_NAMES
from tests.helpers.assertions import assert_close, make_leaf, make_normal


@pytest.mark.parametrize("name", OP_NAMES)
def test_jvp_is_transpose_of_vjp(name):
    """⟨u, J v⟩ = ⟨uᵀJ, v⟩ for each operand, while the others are constants."""
    function, _, arrays = CASES[name]
    operands = [ag.tensor(array) for array in arrays]
    for index, x in enumerate(operands):
        if x.dtype.kind != "f":
            continue

        def f(x):
            return function(*operands[:index], x, *operands[index + 1 :])  # noqa: B023

        v = ag.tensor(make_normal(*x.shape, seed=1)).to(x.dtype)
        (y, tangent), (_, pullback) = ag.jvp(f, (x,), (v,)), ag.vjp(f, x)
        if y.dtype.kind == "f":
            u = ag.tensor(make_normal(*y.shape, seed=2)).to(y.dtype)
            assert (tangent.shape, tangent.dtype) == (y.shape, y.dtype)
            assert_close((u * tangent).sum().to(x.dtype), (pullback(u)[0] * v).sum(), 1e-5)


def run_loop(x, step_count):
    for _ in range(step_count):
        x = 0.9 * x.sin() + x.roll(1) * 0.1
    return x


def test_memory_does_not_grow_with_loop_length(monkeypatch):
    monkeypatch.setattr(forward_mode, "MAX_PENDING_NODES", 100)
    peaks = []
    for step_count in (80, 320):
        tracemalloc.start()
        ag.jvp(lambda x: run_loop(x, step_count), (ag.ones(200),), (ag.ones(200),))  # noqa: B023
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def write_through_views(x):
    x, head = x.clone(), None
    for index in range(9):
        head = x[:2] if head is None else head
        x[index % 3] += head.prod().sin()
    return x * head.sum()


def descend(x):
    for _ in range(4):
        x = x - 0.1 * ag.grad(lambda y: (run_loop(y, 2) * run_loop(x, 2)).sum())(x)  # noqa: B023
    return x


def call_pullback_later(x):
    y, pullback = ag.vjp(lambda y: run_loop(y * x, 2), x)
    return pullback(run_loop(y, 3))[0]


def differentiate_new_leaf(x):
    leaf = ag.ones(3, dtype=x.dtype, requires_grad=True)
    return ag.autograd.grad(run_loop(leaf * x, 3).sum(), leaf, create_graph=True)[0]


@pytest.mark.parametrize(
    "function",
    [
        write_through_views,
        descend,
        call_pullback_later,
        differentiate_new_leaf,
        lambda x: ag.checkpoint(run_loop, run_loop(x, 2), 3).exp(),
        lambda x: ag.vmap(lambda row: run_loop(row * x, 3))(ag.outer(x, x)).sum(0),
        lambda x: ag.jvp(lambda y: run_loop(y * x, 3), (x,), (x,))[1],
        lambda x: ag.jvp(lambda y: run_loop(y, 3) * x, (x.detach() * 0 + 1,), (x.detach() * 0 + 1,))[1],
        lambda x: ag.find_root(lambda y: 3 * y - run_loop(x * y + 1, 2), x.detach()).x,
    ],
)
def test_released_graph_gives_same_tangent(function, monkeypatch):
    monkeypatch.setattr(forward_mode, "MAX_PENDING_NODES", 2)
    x, v = ag.tensor(make_normal(3) / 2), ag.tensor(make_normal(3, seed=1))

    def f(x):
        return run_loop(function(run_loop(x, 2)), 2)

    with ag.no_grad():
        assert_close(ag.jvp(f, (x,), (v,))[1], ag.jacobian(f)(x) @ v)


def test_released_graph_nests_inside_backward_and_vmap(monkeypatch):
    x, w = ag.tensor(make_normal(2, 3)), make_leaf(make_normal(3))

    def compute_results():
        tangents = ag.vmap(lambda x: ag.jvp(lambda x: run_loop(run_loop(x, 3) * w, 3), (x,), (x,))[1])(x)
        return tangents, *ag.autograd.grad(tangents.sum(), w)

    expected = compute_results()
    monkeypatch.setattr(forward_mode, "MAX_PENDING_NODES", 2)
    for pair in zip(compute_results(), expected):
        assert_close(*pair)


def test_backward_pass_into_released_graph_raises():
    def f(x, step_count):
        return ag.autograd.grad((run_loop(x, step_count) + x * x).sum(), x, create_graph=True)[0]

    x = ag.ones(2)
    assert ag.jvp(lambda x: f(x, 0), (x,), (x,))[1].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"use ag\.grad or ag\.vjp"):
        ag.jvp(lambda x: f(x, 300), (x,), (x,))


def test_tall_jacobian_uses_forward_mode(monkeypatch):
    times, p = ag.linspace(0, 1, 20, dtype=ag.float64), {"rate": make_leaf(0.5), "scale": make_leaf(make_normal(2, 1))}

    def f(p):
        return p["scale"] * (-p["rate"] * times).exp(), times.sum(), p["rate"] ** 2

    def compute_results():
        blocks = [block[key] for block in ag.jacobian(f)(p) for key in p]
        return *blocks, *ag.autograd.grad(sum(block.square().sum() for block in blocks), list(p.values()))

    with monkeypatch.context() as patch:
        patch.delattr(derivatives, "_compute_jacobian_rows")
        actual = compute_results()
    monkeypatch.setattr(derivatives, "_prefers_forward_mode", lambda *_: False)
    for a, b in zip(actual, compute_results(), strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b, 1e-6)


def test_tall_jacobian_ignores_unselected_branch():
    jacobian = ag.jacobian(lambda x: np.sqrt(np.where(x > np.arange(4), x, 0.0)))(1.0)
    assert jacobian.tolist() == [0.5, 0, 0, 0]
