"""Derivatives on branch cuts, at singular matrices and at extreme scales, against central differences."""

import numpy as np
import pytest
import scipy.linalg

import autograd_core as ag

A, DIRECTION = np.random.default_rng(0).standard_normal((2, 4, 4))


def assert_matches_differences(function, order=1, step=1e-5):
    """Check the derivatives of `function` at 0, up to `order`, in both modes."""
    for _ in range(order):
        expected = (function(step) - function(-step)) / (2 * step)
        actual = [ag.grad(function)(0.0), ag.jvp(function, (0.0,), (1.0,))[1]]
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7, equal_nan=False)
        function = ag.grad(function)


@pytest.mark.parametrize("x", [-2.0, 2.0])
@pytest.mark.parametrize(
    ("function", "direction"),
    [(np.arcsin, 1 + 0j), (np.arccos, 1 + 0j), (np.arccosh, 1 + 0j), (np.arctanh, 1 + 0j), (np.arcsinh, 1j)],
)
def test_derivative_along_a_branch_cut(function, direction, x):
    assert_matches_differences(lambda t: (function((x + t) * np.complex128(direction)) * (1 + 2j)).real, order=2)


@pytest.mark.parametrize("phase", [1, 0.6 + 0.8j])
@pytest.mark.parametrize("a", [A[:, :3] @ A[:3], A[:, :2] @ A[:2], np.diag([1.0, 2, 3, 0]), np.zeros((4, 4))])
def test_second_derivative_of_a_singular_determinant(a, phase):
    assert_matches_differences(lambda t: np.linalg.det(a * phase + t * DIRECTION).real, order=2)


def test_fourth_derivative_of_a_determinant():
    assert_matches_differences(lambda t: np.linalg.det(A + 1j * A.T + t * DIRECTION).real, order=4)


@pytest.mark.parametrize("scale", [1, 65536, 1e12])
def test_matrix_exp_gradient_is_accurate_at_any_loss_scale(scale):
    a = ag.tensor(A, dtype=ag.float32, requires_grad=True)
    ag.linalg.matrix_exp(a).backward(ag.tensor(DIRECTION * scale, dtype=ag.float32))
    np.testing.assert_allclose(a.grad.numpy() / scale, scipy.linalg.expm_frechet(A.T, DIRECTION)[1], atol=2e-5)


def test_matrix_exp_does_not_depend_on_the_rest_of_the_batch():
    batch = ag.tensor(np.stack([A, -1e6 * np.eye(4)]), dtype=ag.float32)
    np.testing.assert_allclose(ag.linalg.matrix_exp(batch)[0].numpy(), scipy.linalg.expm(A), atol=1e-5)


@pytest.mark.parametrize("imaginary_part", [0, 1j * A.T])
@pytest.mark.parametrize("row_count", [2, 3])
def test_null_space_of_svd_has_derivatives(row_count, imaginary_part):
    def compute_projection(t):
        null_space = np.linalg.svd((A + imaginary_part + t * DIRECTION)[:row_count])[2][row_count:]
        return np.sum(abs(null_space @ A[3]) ** 2)

    assert_matches_differences(compute_projection, order=2)


def test_vector_of_a_zero_singular_value():
    def compute_component(t, a, index):
        return np.linalg.svd(a + t * DIRECTION[:, :3], full_matrices=False)[0][:, index].sum() ** 2

    assert np.isnan(ag.grad(compute_component)(0.0, A[:, :2] @ A[:2, :3], 2))
    a = A[:, :3] * [1, 1, 0]
    expected = (compute_component(1e-6, a, 0) - compute_component(-1e-6, a, 0)) / 2e-6
    assert ag.grad(compute_component)(0.0, a, 0) == pytest.approx(expected)


def test_polar_with_a_negative_magnitude():
    gradient = ag.grad(lambda r: ag.polar(r, ag.tensor(0.5)).real)(ag.tensor(-2.0))
    assert gradient.item() == pytest.approx(np.cos(0.5))


def test_nearly_singular_matrix_gives_nan_where_the_formula_needs_an_inverse():
    singular = np.column_stack([A[:, :3], A[:, :3] @ [0.3, 0.7, 1.1]])
    assert np.isnan(ag.grad(lambda a: (np.linalg.qr(a)[0] * DIRECTION).sum())(singular)).all()
    assert np.isfinite(ag.grad(lambda a: (np.linalg.qr(a)[0] * DIRECTION).sum())(A * [1, 1e-20, 1, 1])).all()
    assert np.isnan(ag.grad(ag.grad(ag.grad(lambda t: np.linalg.det(singular + t * DIRECTION))))(1e-12))
