"""`scipy.special` on Tensors and Arrays, and `ag.special`, against SciPy, PyTorch and known derivatives."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch

import autograd_core as ag
from tests.helpers.assertions import assert_close, split_table

INPUTS = {
    "x": np.array([-2.3, -0.4, 0.7, 3.1]),
    "r": np.array([0.3, 1.0, 2.6, 7.5]),
    "p": np.array([0.1, 0.4, 0.6, 0.9]),
}
LINES = """
gamma(x); rgamma(x); gammasgn(x); gammaln(x); psi(x); beta(r, p); beta(x, 2); betaln(2.5, r); zeta(3, r)
gammainc(2.5, r); gammaincc([1, 2, 3, 400], r); betainc(2, 0.5, p); erf(x); erfc(x); erfcx(x * 9); erfinv(p)
erfcinv(p); ndtr(x); ndtri(p); log_ndtr(x * 20); expit(x); log_expit(x); logit(p); softplus(x); j0(x); j1(x); jv(3, x)
jv(-0.5, r); jn([0, 1, 2, 3], x); y0(r); y1(r); yn(2, r); yv(1.5, r); i0(x); i1(x); i0e(x); i1e(x); iv(2, x)
ive(2.5, r); ive(2, x); k0(r); k1(r); k0e(r); k1e(r); kn(2, r); kv(0.3, r); kve(0.3, r); entr(p); rel_entr(p, r)
rel_entr(0, r); xlogy(x, r); xlog1py(x, r); xlog1py(0, x); cbrt(x); sinc(x)
"""


@pytest.mark.parametrize("line", split_table(LINES))
def test_ufunc_matches_scipy(line):
    code = compile(line, line, "eval")
    arrays = {name: INPUTS[name] for name in code.co_names if name in INPUTS}

    def function(*operands):
        return eval(code, vars(scipy.special) | dict(zip(arrays, operands)))

    for dtype, tolerance in (np.float64, 1e-12), (np.float32, 1e-4):
        operands, results = [array.astype(dtype) for array in arrays.values()], []
        ag.vjp(lambda *xs: results.append(function(*xs)) or xs, *operands)  # noqa: B023
        assert results[0].dtype == function(*operands).dtype
        for actual in results[0], function(*map(ag.tensor, operands)):
            np.testing.assert_allclose(actual, function(*operands), tolerance, 1e-30)
    assert ag.gradcheck(function, list(map(ag.tensor, arrays.values())), order=2)


@pytest.mark.parametrize("name", sorted(set(ag.special.__all__) & set(dir(torch.special))))
def test_function_matches_pytorch(name):
    def call(library):
        x = library.tensor(INPUTS["p"])
        arguments = {"polygamma": (2, x), "multigammaln": (x + 1, 3), "zeta": (x + 1, x)}.get(name, (x,))
        if name in ("softmax", "log_softmax", "logsumexp"):
            arguments = (x, 0)
        elif name in ("gammainc", "gammaincc", "xlogy", "xlog1py"):
            arguments = (x + 1, x)
        return getattr(library.special, name)(*arguments)

    assert_close(call(ag), call(torch), 1e-7)


@pytest.mark.parametrize(
    ("call", "point", "derivatives"),
    [
        ("j0(x)", 0, [0, -1 / 2, 0]), ("j1(x)", 0, [1 / 2, 0, -3 / 8]), ("jv(2, x)", 0, [0, 1 / 4, 0]),
        ("i0(x)", 0, [0, 1 / 2, 0]), ("i1(x)", 0, [1 / 2, 0, 3 / 8]), ("i1e(x)", 0, [1 / 2]),
        ("jv(0.5, x)", 0, [math.inf]), ("y0(x)", 0, [math.inf]), ("k0(x)", 0, [-math.inf]), ("y0(x)", -1, [math.nan]),
        ("rgamma(x)", 0, [1, 2 * np.euler_gamma]), ("rgamma(x)", -3, [-6]), ("gamma(x)", -1, [math.nan]),
        ("gammainc(1, x)", 0, [1, -1, 1]), ("gammainc(2, x)", 0, [0, 1, -2]), ("gammainc(0.5, x)", 0, [math.inf]),
        ("gammainc(1, x)", -1, [math.nan]), ("betainc(1, 3, x)", 0, [3, -6]), ("betainc(2, 1, x)", 1, [2, 2]),
        ("betainc(900, 900, x)", 0, [0]), ("betainc(2, 2, x)", 1.5, [math.nan]), ("ndtri(x)", 0, [math.inf]),
        ("erfcx(x)", 1e8, [-1e-16 / math.sqrt(math.pi)]), ("log_ndtr(x)", -1e9, [1e9]), ("log_ndtr(x)", 50, [0, 0]),
        ("entr(x)", 0, [math.inf]), ("entr(x)", -1, [math.nan]), ("cbrt(x)", 0, [math.inf]),
        ("rel_entr(x, 2)", 0, [-math.inf]), ("rel_entr(x, 2)", -1, [math.nan]), ("zeta(0.5, x)", 2, [math.nan]),
        ("kv(1, x)", -1, [math.nan]), ("ive(0.5, x)", -1, [math.nan]),
    ],
)  # fmt: skip
def test_derivatives_at_edge_points(call, point, derivatives):
    def function(x):
        return eval(call, vars(scipy.special) | {"x": x})

    for expected in derivatives:
        function = ag.grad(function)
        assert function(float(point)) == pytest.approx(expected, rel=1e-9, abs=1e-15 * (not expected), nan_ok=True)


@pytest.mark.parametrize("call", ["j1(x)", "ive(2, x)", "gammainc(3, x)", "erfcx(x)", "rgamma(x)", "beta(x, 2)"])
def test_large_float32_array_matches_small_float64_array(call):
    compute_gradient = ag.grad(lambda x: eval(call, vars(scipy.special) | {"x": x}).sum())
    gradient = compute_gradient(ag.tensor(np.tile(INPUTS["r"], 3000), dtype=ag.float32))
    assert gradient.dtype == ag.float32
    assert_close(gradient[:4], compute_gradient(INPUTS["r"]), 1e-4)


@pytest.mark.parametrize("name", ["jv", "yv", "iv", "ive", "kv", "kve"])
def test_bessel_recurrence_for_order_two_matches_scipy(name):
    x = np.r_[np.linspace(-30, 30, 121), 1e-9, 1e-3, 800, np.nan]
    np.testing.assert_allclose(getattr(ag.special, name)(2, x), getattr(scipy.special, name)(2, x), 1e-12)


@pytest.mark.parametrize(
    ("call", "name"),
    [("jv(t, 2)", "v"), ("yn(t, 2)", "v"), ("gammainc(t, 2)", "a"), ("betainc(1, t, 0.5)", "b"), ("zeta(t, 2)", "x")],
)
def test_missing_derivative_error_names_argument(call, name):
    with pytest.raises(TypeError, match=f"with respect to the argument {name} "):
        ag.grad(lambda t: eval(call, vars(scipy.special) | {"t": t}))(2.0)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("logsumexp", ["x"], {}),
        ("logsumexp", ["x"], {"axis": 1, "keepdims": True, "b": np.array([[1, 0, -0.1, 2], [0, 1, 3, 0]])}),
        ("softmax", ["x"], {"axis": 0}),
        ("log_softmax", ["x"], {"axis": 0}),
        ("polygamma", [0, "x"], {}),
        ("polygamma", [3, "r"], {}),
        ("multigammaln", ["r", 1], {}),
    ],
)
def test_scipy_function_that_is_not_a_ufunc_points_to_ours(name, args, options):
    def call(module, x):
        return getattr(module, name)(*[x if argument in INPUTS else argument for argument in args], **options)

    x = next(INPUTS[argument] for argument in args if argument in INPUTS)
    assert_close(call(ag.special, ag.tensor(x)), call(scipy.special, x))
    assert ag.gradcheck(lambda x: call(ag.special, x), [ag.tensor(x)], order=2)
    with pytest.raises(RuntimeError, match=f"call ag.special.{name} instead"):
        ag.grad(lambda x: call(scipy.special, x).sum())(x)


def test_other_scipy_function_is_rejected():
    with pytest.raises(RuntimeError, match=r"scipy\.linalg converts"):
        ag.grad(lambda x: scipy.linalg.expm(x).sum())(np.eye(2))


def test_weighted_logsumexp_ignores_elements_of_weight_zero():
    x, b = ag.tensor([1000.0, 1.0, 2.0], requires_grad=True), ag.tensor([0.0, 2.0, 0.0], requires_grad=True)
    out = ag.special.logsumexp(x, b=b)
    out.backward()
    assert out.item() == pytest.approx(1 + math.log(2))
    assert x.grad.tolist() == [0, 1, 0]
    assert b.grad[1:].tolist() == pytest.approx([0.5, math.e / 2])
    assert b.grad[0] > 1e38


def test_multigammaln_is_nan_outside_its_domain():
    assert np.isnan(ag.value_and_grad(lambda x: ag.special.multigammaln(x, 3))(0.7)).all()
