"""The marker gives one line for any answer, reveals no expected value, and rejects calls to autodiff."""

import warnings

import numpy as np
import pytest

import autograd_core as ag
import nn.functional as F
from nn.course import assert_close, assert_gradients, call_answer, exercise, forbid_libraries, load_dataset


@pytest.fixture(autouse=True)
def set_seed(monkeypatch):
    monkeypatch.setenv("NN_COURSE_SEED", "0")


def mark_linear_backward(answer):
    @exercise
    def check(rng):
        x, w, g = ag.randn(3, 3, requires_grad=True), ag.randn(3, 3, requires_grad=True), ag.randn(3, 3)
        assert_gradients(call_answer(answer, g, x, w), (x @ w * g).sum(), x=x, w=w)

    return check


def call_backward(g, x, w):
    (x.requires_grad_() @ w.requires_grad_()).backward(g)
    return x.grad, w.grad


def call_torch(g, x, w):
    import torch

    g, x, w = (torch.tensor(t.tolist(), requires_grad=True) for t in (g, x, w))
    return [gradient.numpy() for gradient in torch.autograd.grad(x @ w, (x, w), g)]


def raise_not_implemented(g, x, w):
    raise NotImplementedError


def warn_and_modify_arguments(g, x, w):
    warnings.warn("deprecated", stacklevel=1)
    gradients = g @ w.T, x.T @ g
    g.zero_()
    return gradients


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (raise_not_implemented, "Not answered yet."),
        (lambda g, x, w: None, "✗ <lambda> returned None: is a `return` missing?"),
        (lambda g, x, w: g @ w.T, "✗ expected 2 values (the gradient of x, the gradient of w), got 1"),
        (lambda g, x, w: (0, 0), "✗ the gradient of x is wrong: its shape is (), and should be (3, 3)."),
        (lambda g, x, w: (0 * x, 0 * w), "✗ the gradient of x is wrong: it is zero."),
        (lambda g, x, w: (g @ w.T, -x.T @ g), "✗ the gradient of w is wrong: the sign is wrong."),
        (lambda g, x, w: (g @ w.T, g.T @ x), "✗ the gradient of w is wrong: a matrix is transposed"),
        (lambda g, x, w: (g @ w.T, "w"), "✗ the gradient of w must be a number or an array, got str"),
        (lambda g, x, w: 1 / 0, "✗ ZeroDivisionError in <lambda>, at `(lambda g, x, w: 1 / 0"),
        (call_backward, "✗ the answer calls the engine's backward pass"),
        (lambda g, x, w: ag.vjp(ag.matmul, x, w)[1](g), "✗ the answer calls the engine's backward pass"),
        (call_torch, "✗ the answer calls torch"),
    ],
)
def test_wrong_answer_gets_one_line(answer, expected, capsys):
    if answer is call_torch:
        import torch  # noqa: F401 (the import is slow while calls are monitored)
    for _ in range(2):  # the second run revisits the call sites that the first one disabled
        mark_linear_backward(answer)
        stdout, stderr = capsys.readouterr()
        assert stdout == "" and stderr.startswith(expected) and stderr.count("\n") == 1


def test_correct_answer_writes_nothing_to_stderr(capsys):
    mark_linear_backward(warn_and_modify_arguments)
    assert capsys.readouterr() == ("✓ Right.\n", "")


def test_debug_raises():
    with pytest.raises(ZeroDivisionError):
        mark_linear_backward(lambda g, x, w: 1 / 0)(debug=True)


def test_inputs_are_fresh_and_the_generator_is_restored(monkeypatch):
    monkeypatch.delenv("NN_COURSE_SEED")
    samples = []
    for _ in range(2):
        ag.manual_seed(0)
        exercise(lambda rng: samples.extend([rng.normal(), tuple(ag.randn(4).tolist())]))
        assert ag.randn(1).item() == ag.randn(1, generator=ag.Generator().manual_seed(0)).item()
    assert len(set(samples)) == 12


def test_generator_check_does_not_pass(capsys):
    exercise(lambda rng: (yield False))
    assert "must assert" in capsys.readouterr().err


def test_assert_close_hides_the_expected_value():
    with pytest.raises(AssertionError, match=r"^y is wrong: 1 of 2 elements differ\.$"):
        assert_close([1, 2], [1, 2.01], "y")


def test_assert_close_names_a_sign_error():
    with pytest.raises(AssertionError, match="the sign is wrong"):
        assert_close([1, -2], [-1, 2])


def test_wrong_gradient_shape_is_always_reported():
    x, b = ag.randn(4, 3), ag.randn(3, requires_grad=True)
    with pytest.raises(AssertionError, match=r"broadcast copies is missing; its shape is \(4, 3\)"):
        assert_gradients(x, (x * b).sum(), b=b)


def test_forbid_libraries_allows_only_numpy():
    x = ag.randn(3)
    with forbid_libraries(), forbid_libraries():
        np.maximum(np.ones(3), 0)
    with pytest.raises(AssertionError, match="use only Python and NumPy"), forbid_libraries():
        F.relu(x)


def test_load_dataset(fashion_path, cifar_path):
    for name, path, shape in ("fashion-mnist", fashion_path, (1, 28, 28)), ("cifar-10", cifar_path, (3, 32, 32)):
        (images, labels), test, class_names = load_dataset(name, path, max_count=300)
        assert images.shape == test[0].shape == (300, *shape)
        assert (images.mean().item(), images.std().item()) == pytest.approx((0, 1), abs=1e-3)
        assert set(labels.tolist()) == set(range(len(class_names)))
    with pytest.raises(ValueError, match="one of digits, mnist"):
        load_dataset("cifar")
