"""`check_gradient`, `why` and `detect_anomaly`."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F


def test_check_gradient_classifies_error():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 3))
    w, b = ag.randn(3, 3, dtype=ag.float64, requires_grad=True), ag.randn(3, dtype=ag.float64, requires_grad=True)
    h = (x @ w + b).tanh()
    loss = ((h - y) ** 2).mean() + 0.1 * (w * w).sum()
    loss.backward()
    dh = 2 * (h.numpy() - y) / 15
    ds = dh * (1 - h.numpy() ** 2)
    dw, db = x.T @ ds + 0.2 * w.numpy(), ds.sum(0)
    assert ag.check_gradient(w, dw)
    assert ag.check_gradient(b, ag.tensor(db, dtype=ag.float32))
    assert ag.check_gradient(h, dh)
    for tensor, candidate, expected_slip, expected_text in [
        (w, -dw, "sign", "sign is wrong"),
        (w, dw.T, "transpose", "transpose it"),
        (b, 15 * db, "factor", "1/15 is missing, from the mean"),
        (b, -db / 2, "factor", "factor 2 is missing, and the sign"),
        (b, db * math.pi, "factor", "3.142 times"),
        (b, ds, "broadcast", "sum yours over dim 0"),
        (b, db[None], "shape", "1×3"),
        (w, x.T @ ds, "path", "only the path w → "),
        (w, x.T @ ds + 0.1 * w.numpy(), "path", "leaves out the path w → "),
        (b, dh.sum(0), "activation", "slope of the tanh"),
        (b, db + [0, 1, 0], "unknown", "1 of 3 elements differ; at [1]"),  # noqa: RUF005
        (b, db * math.nan, "unknown", "nan"),
    ]:
        verdict = ag.check_gradient(tensor, candidate)
        assert (bool(verdict), verdict.slip) == (False, expected_slip)
        assert expected_text in str(verdict)


def test_check_gradient_of_scalar():
    x = ag.scalar(3.0)
    y = x * x.sin()
    with pytest.raises(RuntimeError, match="backward"):
        ag.check_gradient(x, 1.0)
    assert ag.check_gradient(x, -2.829, loss=y)
    assert ag.check_gradient(x, 3 * math.cos(3), loss=y).slip == "path"
    assert ag.check_gradient(x, 1.234, loss=y).slip == "unknown"
    assert not ag.check_gradient(x, 0.0, loss=y * 1e-9)
    assert x.grad is None


def test_why_lists_paths_that_sum_to_gradient():
    x = ag.scalar(3.0)
    u = x * 2
    reason = ag.why(u * x + u, x)
    assert [float(part) for _, part in reason.paths] == [6, 6, 2]
    assert "dl/dx = 14" in str(reason)
    assert "x → u → v₁ → l:  2 · 3 · 1 = 6" in str(reason)


def test_why_summarizes_exponentially_many_paths():
    y = x = ag.tensor([1.0, 2.0], dtype=ag.float64, requires_grad=True)
    for _ in range(100):
        y = y * 0.75 + y * 0.25
    reason = ag.why(y.sum(), x)
    assert "about 10^30 paths" in str(reason)
    np.testing.assert_allclose(reason.paths[0][1], [0.75**100] * 2)


def test_why_explains_missing_gradient():
    w, v = ag.randn(3, requires_grad=True), ag.randn(3, requires_grad=True)
    h = w * 2
    with ag.no_grad():
        frozen = w.exp()
    assert "data of w without its graph: detach()" in str(ag.why((w.detach() * v).sum(), w))
    assert "data of h (computed from w) without its graph: detach()" in str(ag.why((h.detach() * v).sum(), w))
    assert "same numbers as h" in str(ag.why((ag.tensor(h.numpy()) * v).sum(), w))
    assert "(frozen) was computed from w under no_grad" in str(ag.why((frozen * v).sum(), w))
    assert "no_grad" in str(ag.why(frozen.sum(), w))
    assert "No op on the way" in str(ag.why(v.sum(), w))
    assert "requires_grad is False" in str(ag.why((frozen * v).sum(), frozen))


@pytest.mark.parametrize("shape", [(), (3,), (100, 100)])
@pytest.mark.parametrize("dtype", [ag.float32, ag.float64])
def test_why_traces_function_to_find_detachment(shape, dtype):
    w, v, other = (ag.randn(shape, dtype=dtype, requires_grad=True) for _ in range(3))

    def compute_partly_detached():
        h = w * 3
        with ag.no_grad():
            decoy = other.sin()
            target = h.exp() + 1
        return (decoy * v + target).sum()

    def compute_fully_detached():
        with ag.no_grad():
            return w.reshape(-1)[::2].cos().sum()

    assert re.search(
        r"(?s)comes from w, .* exp ran under no_grad.*target = h\.exp", str(ag.why(compute_partly_detached, w))
    )
    assert re.search(r"(?s)sin ran under no_grad.*decoy = ", str(ag.why(compute_partly_detached, other)))
    assert re.search(r"(?s)has no graph.* cos ran under no_grad", str(ag.why(compute_fully_detached, w)))
    assert "gt gives integers or booleans" in str(ag.why(lambda: ((w > 0) * v).sum(), w))
    assert "tanh was given a copy" in str(ag.why(lambda: ((w * 3).detach().tanh() * v).sum(), w))
    assert "It comes along one path" in str(ag.why(lambda: w.sum(), w))
    assert "pass why a function" in str(ag.why(compute_partly_detached(), w))
    with pytest.raises(TypeError, match="call it on an input"):
        ag.why(nn.ReLU(), w)


@pytest.mark.parametrize(
    ("f", "expected_text"),
    [
        (lambda x: (x - 5).relu() * 3, "dead ReLU"),
        (lambda x: (x * 100).tanh(), "is saturated"),
        (lambda x: (x * 5).sigmoid(), "is saturated"),
        (lambda x: x * 0, "by 0, which is zero"),
        (lambda x: x.floor(), "step function"),
        (lambda x: x.clamp(max=1), "did not choose x"),
        (lambda x: x - x, "cancel"),
        (lambda x: (x - 2) ** 2, "slope 0"),
        (lambda x: (x - 2).sqrt(), "into inf"),
        (lambda x: (-x).sqrt() + 1, "not finite is v₂ = √v₁ = nan"),
    ],
)
def test_why_explains_zero_or_nan_gradient(f, expected_text):
    x = ag.scalar(2.0)
    assert expected_text in str(ag.why(f(x), x))


def test_why_reports_dead_relu_and_freed_graph():
    model = nn.MLP([20, 30, 2])
    nn.init.constant_(model[0].bias, -100)
    loss = F.cross_entropy(model(ag.randn(16, 20)), ag.randint(0, 2, (16,)))
    assert "dead ReLU: s⁽¹⁾ ≤ 0 in 480 of 480 elements" in str(ag.why(loss, model[0].weight))
    loss.backward()
    assert "retain_graph=True" in str(ag.why(loss, model[0].weight))


def test_why_reports_accumulated_grad():
    x = ag.scalar(2.0)
    for _ in range(2):
        (y := x * 3).backward()
    assert "x.grad is 6 instead" in str(ag.why(y, x))


@pytest.mark.parametrize("shape", [(), (3,), (10_000,)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_anomaly_in_forward_pass_raises(shape, requires_grad):
    x = ag.full(shape, -2.0, dtype=ag.float64, requires_grad=requires_grad)
    with pytest.raises(FloatingPointError, match=r"(?s)log returned NaN in the forward.*-2.*test_diagnosis.*x\.log"):  # noqa: SIM117
        with ag.detect_anomaly():
            x.log() * 2
    assert x.log().isnan().all()


@pytest.mark.parametrize("create_graph", [False, True])
def test_anomaly_in_backward_pass_raises(create_graph):
    x = ag.tensor([4.0, 0.0], requires_grad=True)
    with ag.detect_anomaly():
        y = x.sqrt()
        with pytest.raises(
            RuntimeError, match=r"(?s)sqrt returned infinity in the backward.*at \[1\].*y = x\.sqrt\(\)"
        ):
            y.sum().backward(create_graph=create_graph)
    assert x.grad is None


def test_detect_anomaly_has_no_false_positives_and_preserves_results():
    model, tokens, x = nn.GPT(5, 4, 8, 1, 2), ag.randint(0, 5, (2, 4)), ag.scalar(0.3)

    def compute_gradients():
        loss = model(tokens).sum() + F.max_pool2d(ag.ones(1, 1, 3, 3), 3, 1, 1).sum() + (x * 2).sin()
        loss = loss + ag.vmap(ag.grad(lambda v: (v * v).sum()))(ag.ones(2, 3)).sum()
        return [g.tolist() for g in ag.autograd.grad(loss, [x, *model.parameters()])]

    with ag.detect_anomaly():
        actual = compute_gradients()
    assert actual == compute_gradients()


def test_detect_anomaly_is_thread_local():
    with ag.detect_anomaly(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(lambda: ag.zeros(2).log().tolist()).result() == [-math.inf] * 2


def test_paths_through_layers_sum_to_gradient():
    x = ag.randn(2, 3, 4, dtype=ag.float64, requires_grad=True)
    loss = nn.LayerNorm(4).double()(x + nn.Linear(4, 4).double()(x).relu()).sin().sum()
    (_, first), (_, second) = ag.why(loss, x).paths
    loss.backward()
    np.testing.assert_allclose(first + second, x.grad.numpy(), atol=1e-12)


def test_check_gradient_after_repeated_backward():
    w = ag.scalar(3.0)
    for _ in range(2):
        loss = w * w
        loss.backward()
    assert ag.check_gradient(w, 6)
    assert ag.check_gradient(w, 12).slip == "factor"


def test_check_gradient_accepts_zero_only_where_terms_cancel():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))
    loss = nn.functional.cross_entropy(model(ag.randn(8, 3)), ag.randint(2, (8,)))
    assert ag.check_gradient(model[0].bias, ag.zeros(4), loss=loss)
    assert not ag.check_gradient(model[3].bias, ag.zeros(2), loss=loss)
    saturated = ag.tensor(-25.0, requires_grad=True)
    assert not ag.check_gradient(saturated, 0, loss=saturated.sigmoid())


def test_pytorch_module_in_scope_is_ignored():
    import torch

    reference_model, weight = torch.nn.Linear(2, 2), ag.ones(2, requires_grad=True)
    (loss := (weight * weight).sum()).backward()
    assert "weight" in str(ag.explain(loss))
    assert "weight" in str(ag.why(loss, weight))
    del reference_model
