"""`np.array([a, b])` inside a transform, against plain NumPy and central differences."""

import numpy as np
import pytest

import autograd_core as ag
from tests.helpers.assertions import assert_close, make_normal, split_table

LINES = """
array([x[1], -sin(x[0]), 2]); array([x, 2 * x]).T @ [1, 2]; array([[x[0], 1], [0, x[1]]]) @ x[:2]; sin(array(x)); arctan(asarray(x)) * x; array(x[0])
r_[x, 1, x[0]]; c_[x, x * x]; linalg.norm([x[0], 3]); sum([x[0], x[1]]); max(array([x[0], x[1]])); full(2, x[0]); concatenate([x, array([x[0]])])
linalg.solve(array([[2, x[0]], [x[1], 3]]), x[:2]); array([x[0], x[1], 1]).__iadd__(x); x.copy().__imul__(array([x[0], 1, 2])); append([x[0], 1], x[1])
"""


@pytest.mark.parametrize("line", split_table(LINES))
def test_line_matches_numpy(line):
    def function(x):
        return np.sum(np.sin(x[0] + eval(line, vars(np) | {"x": x})))

    x = make_normal(3)
    value, gradient = ag.value_and_grad(function)(x)
    assert value == pytest.approx(function(x))
    assert_close(gradient, [(function(x + step) - function(x - step)) / 2e-6 for step in np.eye(3) * 1e-6], 1e-6)


def test_object_array_under_vmap():
    points = make_normal(4, 2)
    assert_close(ag.vmap(lambda x: np.array([x[1], 3]) @ x)(points), points[:, 1] * (points[:, 0] + 3))


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("np.array([x[0], x[1]], float)", "implicitly detach"),
        ("np.array([x[0], x[1]]).astype(float)", "setting an array element"),
        ("np.asarray(np.tile(x, 501))", "at most 1000 elements"),
        ("np.asarray(x * 1j)", "Only a real array"),
        ("np.linalg.norm(np.array([x[0], x[1]]) * 1j)", "object array of complex numbers"),
        ("np.asarray(x)[0] = 1", "read-only"),
        ("y = np.asarray(x)[1:]; x[::-1][0] = 1", "result of np.asarray"),
    ],
)
def test_lost_gradient_or_write_raises(statement, cause):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=cause):
        ag.grad(lambda x: exec(statement, {"np": np, "x": x}))(np.ones(2))


def test_array_is_writable_after_it_was_copied():
    def function(x):
        rows, copied = np.array([x, x]), np.array(x)
        x[0] = copied[1] = 0
        return np.sum(rows * x) + np.sum(copied)

    assert ag.grad(function)(np.array([2.0, 3.0])).tolist() == [1, 12]
