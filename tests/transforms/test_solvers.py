"""`solve_ivp` and `find_root`, against closed forms and central differences of SciPy's own solutions."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from scipy.linalg import expm

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close, make_leaf, make_normal

METHODS = ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"]


def compute_central_differences(f, x, relative_step=1e-5):
    steps = np.diag(np.abs(x) * relative_step)
    return np.stack([(f(x + step) - f(x - step)) / (2 * step.sum()) for step in steps], -1)


def solve_decay(rate, y0=1.0, end=1.0, **options):
    return ag.solve_ivp(lambda t, y: -rate * y, (0, end), y0, t_eval=[end], **options).y[..., 0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("direction", [1, -1])
def test_gradients_reach_initial_state_times_args_and_closure(method, direction):
    """dy/dt = (a + b·t)·y has a closed form."""
    y0, a, b = make_leaf(np.array([1.0, -2.0])), make_leaf(np.array([-0.5, 0.3])), ag.scalar(0.2)
    start, times = ag.scalar(0.1), make_leaf(0.1 + direction * np.array([0, 0.4, 1]))
    solution = ag.solve_ivp(lambda t, y, a: (a + b * t) * y, (start, 2 * direction), y0, method, times, args=(a,))
    expected = y0[:, None] * (a[:, None] * (times - start) + b * (times**2 - start**2) / 2).exp()
    assert_close(solution.y, expected, 2e-6)
    assert solution.success and solution.t.equal(times)
    leaves, weights = [y0, a, b, start, times], ag.tensor(make_normal(2, 3))
    for pair in zip(ag.autograd.grad(solution.y, leaves, weights), ag.autograd.grad(expected, leaves, weights)):
        assert_close(*pair, 5e-6)


def test_default_output_times_are_solver_steps_and_end_time_has_gradient():
    end = ag.scalar(2.0)
    solution = ag.solve_ivp(lambda t, y: -y, (0, end), ag.tensor(np.ones((2, 1))))
    expected = scipy.integrate.solve_ivp(lambda t, y: -y, (0, 2), [1.0, 1.0], rtol=1e-7, atol=1e-9)
    assert_close(solution.t, expected.t)
    assert_close(solution.y[:, 0], expected.y)
    solution.y[0, 0, -1].backward()
    assert end.grad.item() == pytest.approx(-math.exp(-2), 1e-6)


def compute_pendulum_rate(t, y, damping, gravity):
    return [y[1], -damping * y[1] - gravity * np.sin(y[0]) + math.cos(t)]


def test_numpy_code_under_grad_jvp_and_jacobian():
    def solve(p, solve_ivp=ag.solve_ivp, **options):
        times = [p[3], 1.0, p[4]]
        return solve_ivp(compute_pendulum_rate, (p[3], 2), [p[0], 0], t_eval=times, args=(p[1], p[2]), **options).y

    p = np.array([1.0, 0.3, 2.0, 0.2, 1.5])
    expected = compute_central_differences(lambda p: solve(p, scipy.integrate.solve_ivp, rtol=1e-12, atol=1e-12), p)
    assert type(solve(p)) is np.ndarray
    assert_close(ag.grad(lambda p: np.sum(solve(p)))(p), expected.sum((0, 1)), 1e-6)
    assert_close(ag.jvp(solve, (p,), (p,))[1], expected @ p, 1e-6)
    assert_close(ag.jacobian(solve)(p), expected, 1e-6)
    tall = ag.jacobian(lambda damping: solve([p[0], damping, *p[2:]]))(0.3)
    assert_close(tall, expected[..., 1], 1e-6)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_stiff_system_with_parameters_of_different_scales(method):
    def compute_robertson_rate(t, y, k):
        first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return np.array([third - first, first - second - third, second])

    def compute_loss(k, solve_ivp=ag.solve_ivp, method=method, rtol=1e-5, atol=1e-10):
        options = {"args": (k,), "rtol": rtol, "atol": atol}
        return solve_ivp(compute_robertson_rate, (0, 10), [1.0, 0, 0], method, [10], **options).y[2, 0]

    k = np.array([0.04, 3e7, 1e4])
    expected = compute_central_differences(
        lambda k: compute_loss(k, scipy.integrate.solve_ivp, "LSODA", 1e-12, 1e-15), k, 1e-3
    )
    np.testing.assert_allclose(ag.grad(compute_loss)(k), expected, 3e-4)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_dissipative_system_with_sparse_jacobian(method):
    """Integrating this state backward would amplify its errors by exp(1600)."""
    laplacian = 4000 * (np.eye(60, k=1) + np.eye(60, k=-1) - 2 * np.eye(60))
    y0, source = make_leaf(np.sin(np.linspace(0, 3, 60))), make_leaf(np.zeros((2, 60)))
    options = {"jac": scipy.sparse.csr_array(laplacian), "rtol": 1e-5}
    y = ag.solve_ivp(lambda t, y: ag.tensor(laplacian) @ y + source[0], (0, 0.1), y0, method, [0.1], **options).y
    y[30].backward()
    assert_close(y0.grad, expm(0.1 * laplacian)[30], 1e-4)
    assert_close(source.grad[0], np.linalg.solve(laplacian, expm(0.1 * laplacian) - np.eye(60))[30], 1e-4)


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF", "LSODA"])
def test_float32_module_parameters(method):
    layer, y0 = nn.LazyLinear(3, bias=False), ag.randn(2, 3)
    y = ag.solve_ivp(lambda t, y: layer(y), (0, 1), y0, method, ag.linspace(0, 1, 3)).y[..., -1]
    expected = y0 @ ag.linalg.matrix_exp(layer.weight).T
    assert y.dtype == ag.float32
    assert_close(*(ag.autograd.grad(x.square().sum(), layer.weight)[0] for x in (y, expected)), 3e-4)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_complex_state_and_parameter(method):
    """The phase of y turns at the rate |y|², which is not holomorphic."""

    def solve(y0, c):
        y = ag.solve_ivp(lambda t, y: 1j * (c * c).real * y.abs() ** 2 * y, (0, 1), y0, method, [0.5, 1]).y
        return y + ag.find_root(lambda z: z * z - c, ag.tensor(np.complex128(1))).x

    def compute_expected(y0, c):
        return y0[:, None] * (1j * (c * c).real * y0.abs()[:, None] ** 2 * ag.tensor([0.5, 1])).exp() + c.sqrt()

    primals = ag.tensor(np.array([1 + 0.5j, -0.3j])), ag.tensor(np.complex128(1 + 0.4j))
    results = []
    for f in solve, compute_expected:
        y, pullback = ag.vjp(f, *primals)
        results.append([y, *pullback(y + 1j), ag.jvp(f, primals, (primals[0] + 1, primals[1] * 1j))[1]])
    for actual, expected in zip(*results):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-5)


def test_float32_time_that_rounds_past_the_span():
    assert ag.solve_ivp(lambda t, y: -y, (0, 0.1), ag.ones(1), t_eval=ag.tensor([0.1])).y.shape == (1, 1)


def test_tensor_that_is_used_only_in_one_interval_gets_gradient():
    dose = ag.scalar(2.0)
    y = ag.solve_ivp(lambda t, y: dose if 4 < t < 4.2 else 0.0, (0, 10), ag.scalar(0.0), t_eval=[10], max_step=0.1).y
    y.backward()
    assert dose.grad.item() == pytest.approx(0.2, 1e-4)


def test_adjoint_does_not_skip_pulse_that_the_solve_resolved():
    def solve(height):
        return ag.solve_ivp(
            lambda t, y: [height * math.exp(-((100 * (t - 3)) ** 2)), math.cos(30 * t)], (0, 8), [0, 0], t_eval=[8]
        ).y[0, 0]

    assert ag.value_and_grad(solve)(1.0) == pytest.approx([math.sqrt(math.pi) / 100] * 2, 1e-5)


def test_captured_tensor_that_depends_on_another_is_counted_once():
    w = ag.scalar(0.8)
    square = w * w
    y = ag.solve_ivp(lambda t, y: -(w + square) * y, (0, 1), w, t_eval=[1]).y
    assert_close(*(ag.autograd.grad(x.sum(), w)[0] for x in (y, w * (-w - square).exp())), 1e-6)


def test_gradient_does_not_depend_on_loss_scale():
    for scale in (1e-20, 1e20):
        assert ag.grad(lambda rate: scale * solve_decay(rate))(2.0) / scale == pytest.approx(-math.exp(-2), 1e-6)  # noqa: B023


def test_functional_call_checkpoint_and_inner_grad():
    class Oscillator(nn.Module):
        def __init__(self):
            super().__init__()
            self.stiffness = nn.Parameter(ag.scalar(1.0))

        def forward(self, y0):
            force = ag.grad(lambda x: -self.stiffness * x * x / 2)
            return ag.solve_ivp(lambda t, y: [y[1], force(y[0])], (0, 1), y0, t_eval=[1]).y[0, 0]

    model, y0 = Oscillator(), ag.tensor(np.array([1.0, 0.0]))
    gradient = ag.grad(lambda k: ag.checkpoint(nn.functional_call, model, {"stiffness": k}, y0))(ag.scalar(4.0))
    assert gradient.item() == pytest.approx(-math.sin(2) / 4, 1e-6)
    gradient = ag.grad(lambda k: nn.functional_call(model, {"stiffness": k}, y0))(ag.scalar(4.0))
    assert gradient.item() == pytest.approx(-math.sin(2) / 4, 1e-6)


SOLVES = {
    "solve_ivp": lambda f, *args: ag.solve_ivp(lambda t, y, *a: f(y, *a), (0, 1), ag.scalar(1.0), args=args).y[-1],
    "find_root": lambda f, *args: ag.find_root(f, ag.scalar(1.0), args).x,
}


@pytest.mark.parametrize("solver", SOLVES)
@pytest.mark.parametrize("change", [lambda w: w.data.add_(1) is None or w, ag.Tensor.detach, ag.Tensor.clone])
def test_captured_tensor_that_changes_before_backward_raises(solver, change):
    w = ag.scalar(2.0)
    y = SOLVES[solver](lambda y: w - y)
    w = change(w)
    with pytest.raises(RuntimeError, match="pass them in args"):
        y.backward()


@pytest.mark.parametrize(("solver", "expected"), [("solve_ivp", 1 - math.exp(-1)), ("find_root", 1)])
def test_args_may_change_before_backward_and_compile_runs_eagerly(solver, expected):
    w = ag.scalar(2.0)
    solve = ag.compile(lambda: SOLVES[solver](lambda y, w: w - y, w))
    y = solve()
    w.data += 1
    y.backward()
    assert w.grad.item() == pytest.approx(expected, 1e-6)
    assert solve.report().replayed == 0


def test_compiled_function_is_replayed_and_has_same_derivatives():
    def compute_rate(t, y, w):
        return w * w - y * y.exp() if t < 0.5 else -y

    def compute_derivatives(f):
        w, one = make_leaf(np.array([1.0, 2.0])), make_leaf(np.ones(2))
        y = ag.solve_ivp(f, (0, 1), one.detach(), t_eval=[1], args=(w,)).y[:, 0]
        (gradient,) = ag.autograd.grad(y, w, one, create_graph=True)
        root = ag.find_root(lambda x: f(0.0, x, w), one).x
        (slope,) = ag.autograd.grad(root.sum(), w, create_graph=True)
        return gradient, *ag.autograd.grad(gradient.sum(), one), slope, *ag.autograd.grad(slope.sum(), w)

    compiled = ag.compile(compute_rate)
    for pair in zip(compute_derivatives(compiled), compute_derivatives(compute_rate)):
        assert_close(*pair, 1e-5)
    assert compiled.report().replayed > 100


@pytest.mark.parametrize("solver", SOLVES)
def test_vmap_and_random_numbers_raise(solver):
    with pytest.raises(NotImplementedError, match=f"{solver} does not support vmap"):
        ag.vmap(lambda w: SOLVES[solver](lambda y: w - y))(ag.ones(2))
    with pytest.raises(RuntimeError, match="must be deterministic"):
        SOLVES[solver](lambda y: ag.randn(()) - y)


@pytest.mark.parametrize("differentiate", [ag.grad, lambda f: lambda x: ag.jvp(f, (x,), (1.0,))[1]])
def test_second_derivative_of_ode_raises(differentiate):
    for inner in ag.grad(solve_decay), lambda x: ag.jvp(solve_decay, (x,), (1.0,))[1]:
        with pytest.raises(NotImplementedError, match="solve_ivp has no second derivative"):
            differentiate(inner)(1.0)


@pytest.mark.parametrize("method", METHODS)
def test_failed_ode_solve_raises(method):
    for fun in lambda t, y: y * y, lambda t, y: np.log(-y), lambda t, y: np.sqrt(0.5 - t + 0 * y):
        with pytest.raises(ag.ConvergenceError):
            ag.solve_ivp(fun, (0, 2), [1.0], method, rtol=1e-2)


def test_failed_adjoint_solve_raises():
    with pytest.raises(ag.ConvergenceError, match="adjoint"):
        ag.grad(lambda y0: ag.solve_ivp(lambda t, y: np.sqrt(y), (0, 1), y0).y[-1])(0.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": lambda t, y: y}, "events="),
        ({"dense_output": True}, "dense_output=True"),
        ({"vectorized": True}, "vectorized=True"),
        ({"lband": 0}, "lband=0"),
        ({"method": "dopri5"}, "method must be"),
        ({"jac": [[1]]}, "jac is used only"),
        ({"jac": np.eye(2), "method": "BDF"}, "jac must have shape"),
        ({"args": 2.0}, "args must be a tuple"),
        ({"t_span": (0, 1, 2)}, "t_span must be"),
        ({"t_span": (1, 1)}, "two different times"),
        ({"t_eval": [2]}, "not within `t_span`"),
        ({"t_eval": []}, "t_eval must be"),
        ({"y0": [math.nan]}, "y0 must be finite"),
        ({"y0": ag.ones(1).half()}, "float16"),
        ({"fun": lambda t, y: 1j * y}, "y0 must be complex"),
        ({"fun": lambda t, y: [1, 2]}, r"shape=\(2,\)"),
    ],
)
def test_invalid_ode_argument_raises(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ag.solve_ivp(**{"fun": lambda t, y: -y, "t_span": (0, 1), "y0": [1.0]} | options)


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_root_has_derivatives_of_any_order(method):
    def find_cube_root(a):
        return ag.find_root(lambda x, a: x**3 - a, 1.5, a, method).x

    derivative = find_cube_root
    for expected in (2, 1 / 12, -1 / 144, 5 / 3456):
        assert derivative(8.0) == pytest.approx(expected, 1e-9)
        derivative = ag.grad(derivative)
    assert ag.jvp(find_cube_root, (8.0,), (3.0,)) == pytest.approx((2, 0.25))


def test_root_of_matrix_equation_passes_gradcheck_jacobian_and_hessian():
    def solve(w, b):
        return ag.find_root(lambda x: (x @ w).tanh() + b - x, ag.zeros(2, 3, dtype=ag.float64)).x

    def iterate(w, b):
        x = ag.zeros(2, 3, dtype=ag.float64)
        for _ in range(40):
            x = (x @ w).tanh() + b
        return x

    w, b = ag.tensor(make_normal(3, 3) / 4), ag.tensor(make_normal(2, 1))
    assert ag.gradcheck(solve, [w, b], order=2)
    assert_close(ag.hessian(solve, 1)(w, b), ag.hessian(iterate, 1)(w, b))


def test_float32_equilibrium_layer():
    layer, x = nn.Linear(8, 8), ag.randn(3, 8)
    root, expected = ag.find_root(lambda z: (layer(z) + x).tanh() - z, ag.zeros(3, 8)).x, ag.zeros(3, 8)
    for _ in range(40):
        expected = (layer(expected) + x).tanh()
    assert root.dtype == ag.float32
    assert_close(*(ag.autograd.grad(z.sum(), layer.weight)[0] for z in (root, expected)))


def test_root_gradient_ignores_units_and_inexact_jac():
    def solve(a):
        return ag.find_root(lambda x: [1e-12 * (x[0] - a), 1e12 * x[1] - x[0]], [0, 0], jac=jac).x[1]

    def jac(x):
        return [[1.1e-12, 0], [-1, 1e12]]

    assert ag.grad(solve)(3.0) == pytest.approx(1e-12, 1e-9, abs=0)


@pytest.mark.parametrize("method", ["hybr", "lm"])
@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (lambda x: x * x + 1, 1.0),
        (np.exp, 0.0),
        (np.log, -1.0),
        (lambda x: x * x, 1.0),
        (lambda x: x * x - 2 * x + 1, 3.0),
        (lambda x: (x - 1) ** 3, 3.0),
        (lambda x: [x[0] + x[1] - 1, 2 * x[0] + 2 * x[1] - 2], [0.0, 0.0]),
        (lambda x: [x[0] ** 2 + x[1] ** 2 - 1, x[1] - 1], [1.0, 0.5]),
    ],
)
def test_missing_or_singular_root_raises(fun, x0, method):
    with pytest.raises(ag.ConvergenceError):
        ag.find_root(fun, x0, method=method)


def test_atol_of_another_shape_is_rejected_by_name():
    with pytest.raises(ValueError, match=r"shape \(2,\), got atol=\[1, 2, 3\]"):
        ag.solve_ivp(lambda t, y: -y, (0, 1), [1.0, 2.0], atol=[1, 2, 3])
