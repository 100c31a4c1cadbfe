"""NumPy functions on Tensors give NumPy's values and correct gradients."""

import pickle
import re

import numpy as np
import pandas
import pytest
import scipy.optimize
import scipy.special
import torch

import autograd_core as ag
import nn
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS
from tests.helpers.assertions import assert_close, make_normal, split_table

INPUTS = {
    "v": make_normal(4),
    "u": make_normal(3),
    "x": make_normal(3, 4),
    "c": make_normal(2, 3, 4),
    "a": make_normal(3, 3) + 2 * np.eye(3),
}
CONSTANTS = {"i": np.array([2, 0, 2]), "k": make_normal(3, 4, seed=1)}

LINES = """
sum(sin(x) ** 2); k * x; k - x; k / x; k @ x.T; k ** round(x * 0 + 2); k > x; add(1, x); subtract(1, x); divide(1, x); power(2, x); negative(x)
fabs(x); rint(x); arctan2(k, x); arcsinh(x); maximum(0, x); logaddexp(0, x); exp2(x); hypot(x, 2); deg2rad(x); degrees(x); mod(x, 0.7)
float_power(x, 2); positive(x); square(x); isfinite(x); matmul(k, v); heaviside(x, 0.5); special.expit(x); special.erf(x); special.gammaln(x * x + 1)
special.xlogy(2, x * x); add.reduce(x); multiply.reduce(x, axis=1); maximum.reduce(x, keepdims=True); logaddexp.reduce(x); add.accumulate(x); subtract.outer(u, x)
sum(c, (0, 2), keepdims=True); sum(x, ()); mean(c, -1); prod(x); prod(c, (0, 2), keepdims=True); median(x); median(c, 1); var(x); var(c, 1, ddof=1)
std(c, axis=(0, 1), keepdims=True); max(x); max(x, 1); amax(x, axis=0); min(x, 0, keepdims=True); amin(x); ptp(x, 0); argmax(x); argmin(x, 1)
all(x > 0, 0); any(x > 0); count_nonzero(x > 0, axis=1); average(x); average(x, 1, v * v); cumsum(x); cumsum(x, 0); cumprod(x, axis=1)
sort(x); sort(x, None); argsort(x, 0); diff(x); diff(x, 2, 0); trapezoid(x); trapezoid(x, v); trapezoid(x, dx=0.1, axis=0); mean(argmax(x, 0))
shape(x)[0] * ndim(x) * size(x) * x; reshape(x, (2, -1)); ravel(x.T); transpose(c); transpose(c, (1, 0, 2)); matrix_transpose(c); swapaxes(c, 0, 2)
moveaxis(c, 0, -1); squeeze(c[:1]); expand_dims(x, (0, -1)); atleast_1d(v[0]); atleast_2d(v, u); atleast_3d(x); broadcast_to(v, (2, 4))
broadcast_arrays(v, u[:, None]); concatenate([x, k], 1); concatenate((x, v), None); append(v, 1.5); stack([v, v], -1); unstack(x, axis=1)
hstack([v, 1.0, u]); hstack([x, k]); vstack([v, x]); dstack([x, k]); column_stack([u, x]); split(x, 2, 1); split(v, [1, 3]); array_split(v, 3)
hsplit(x, 2); vsplit(x, 3); flip(c); flip(c, 1); flipud(x); fliplr(x); roll(x, 1); roll(c, 1, (0, 2)); tile(v, (2, 2)); repeat(x, 2); repeat(x, i, 0)
pad(x, 1); pad(x, ((0, 1), (2, 0)), constant_values=3); pad(v, (5, 2), 'reflect'); pad(x, 1, mode='wrap'); tril(x); triu(x, 1); diag(v, 1); diag(x)
diagonal(c, 0, 1, 2); meshgrid(u, v); take(x, i); take(x, i, 1); take_along_axis(x, argsort(x, 1), 1); nonzero(x > 0); argwhere(x > 0)
where(x > 0, x, 0); where(x > 0, 0.1, 0.2); where(k > 0, sqrt(x * k * sign(x)), v); where(x > 0); clip(x, -0.5, 0.5); clip(x, None, v); around(x, 1); nan_to_num(x)
polyval(u, x); polyval([1, 2, 3], x); isclose(x, k); allclose(x, x) * array_equal(x, k) + x; copy(x); astype(x, float64); real(x); zeros_like(x) + x
roll(x, (1, 2), 1); roll(x, (1, 2)); take(x, (0, 1)); take(v, [True, False, False, True]); take_along_axis(x, i, None); median(u)
ones_like(x); empty_like(x) * 0; full_like(x, v[0]); linspace(v[0], 2, 5); linspace(u, u * 2, 3, endpoint=False)
dot(x, v); dot(u, c); dot(c, x.T); dot(2, x); dot(c, transpose(c, (0, 2, 1))); x.dot(v); inner(x, c); vdot(x, k); outer(x, u); tensordot(c, x); trace(a)
einsum('ij,kj', x, k, optimize=True); kron(a, v); cross(u, a); convolve(v, u); convolve(u[:2], v, 'same'); convolve(v, u, 'valid')
linalg.multi_dot([u, x, v]); linalg.norm(x); linalg.norm(x, 1); linalg.norm(x, axis=1, keepdims=True); linalg.inv(a); linalg.solve(a, u); linalg.solve(a, x)
linalg.solve(stack([a, a.T, a * 2]), a); linalg.det(a); linalg.slogdet(a); linalg.cholesky(a @ a.T); linalg.eigh(a + a.T); linalg.eigvalsh(a + a.T)
linalg.svd(x, full_matrices=False); linalg.svd(x, compute_uv=False); linalg.svdvals(x); linalg.qr(x); x.astype(float64).copy().ravel().clip(0, 1)
sum(x, 0, where=k > 0, initial=2); sum(sqrt(x), where=x > 0); sum(x, None, float64, out=None); prod(x, 1, where=k > 0, initial=v[0]); mean(x, 1, where=k > -1)
max(x, 0, initial=0.5); min(x, 1, where=k > 0, initial=3); max(x[:0], 0, initial=v[0]); std(x, 1, where=k > -1, ddof=1); var(x, correction=1); all(x > 0, 1, where=k > 0)
nansum(log(x), 0); nanprod(log(x)); nanmean(log(x), 1); nanvar(log(x)); nanstd(log(x), ddof=1); nanmax(log(x), 1); nanmin(log(x), keepdims=True); add.reduce(x, 1)
cumulative_sum(v); cumulative_sum(x, axis=0, include_initial=True); cumulative_prod(x, axis=-1, include_initial=True); prod(x, ()); median(x, ())
quantile(x, 0.3); quantile(c, [0.2, 0.9], (0, 2), keepdims=True); percentile(x, 40, 1, method='lower'); percentile(v, 50 + u)
cov(x); cov(v); cov(v, k[0], bias=True); cov(x, k, rowvar=False, ddof=0); cov(x, fweights=[1, 2, 3, 1], aweights=v * v); cov(x[:1], rowvar=False, ddof=0); corrcoef(x, k[0]); corrcoef(x, rowvar=False)
diff(x, prepend=0); diff(x, axis=0, append=v[None]); gradient(x); gradient(v, 0.5, edge_order=2); gradient(x, cumsum(u * u), exp(v[0])); gradient(c, cumsum(v * v), axis=-1, edge_order=2)
interp(x, sort(v), v * v); interp(x, [-0.5, 0, 0, 1], v, u[0], 7); interp(x * 3, v, k[0], period=2.5); interp(u[0], [0.5], [2]); interp([0, 1, 3, inf], [0, 1, 2, 3], v)
convolve(v, u[:2], 'same'); convolve(2, v); convolve(argsort(v), [1, 2]); correlate(v, u); correlate(u[:2], v, 'same'); correlate(v, u[:2], 'same'); correlate(u, v, 'full'); vander(v, 3); vander(u, increasing=True)
cross(x, a[:, :1], axis=0); cross(x, u, axisa=0, axisc=0); vecdot(x, v); vecdot(x, k, axis=0); matvec(c, v); vecmat(u, c); einsum(x, [0, 1], v, [1]); einsum(c, [..., 30, 1], [1, ..., 30])
linalg.vecdot(u[:, None], x, axis=0); linalg.matmul(a, x); linalg.outer(u, v); linalg.tensordot(a, x, axes=1); linalg.cross(u, a); linalg.trace(c, offset=1); linalg.diagonal(c); linalg.matrix_transpose(c)
linalg.vector_norm(c, axis=(0, 2), ord=3); linalg.vector_norm(x, ord=inf, keepdims=True); linalg.matrix_norm(c); linalg.matrix_norm(c, ord=2, keepdims=True); linalg.cond(x); linalg.cond(a, 1)
linalg.pinv(x); linalg.lstsq(x.T, v); linalg.lstsq(x, a); linalg.matrix_power(a, -2); linalg.eigvalsh(a); linalg.eigh(a, 'U'); linalg.cholesky(a + 2 * eye(3)); linalg.cholesky(a + 2 * eye(3), upper=True)
dsplit(c, 2); rollaxis(c, 2); rollaxis(c, 0, -1); rot90(x); rot90(c, 2, (0, 2)); rot90(c, -1, (2, 1)); block([[a, x], [u, v]]); diagflat(x[:2], 1); pad(x, (1, 2), constant_values=(v[0], 3))
linspace(v[0], u[0], 0); logspace(v[0], 1, 3, base=2); zeros_like(x, shape=2) + v[0]; full((2, 4), v, like=v); array([v[0], 2], like=v); zeros(4, like=v) + v
select([x > 0.5, k > 0], [x, v], 0.5); delete(x, [0, 2], 1); delete(x, 1); insert(x, 1, v, 0); insert(v, [0, 3], 1.5); compress([True, False, True], x, 0); sort(partition(v, 2)[:2]); sort(x, kind='stable')
divide(1, x, out=zeros_like(x), where=k > 0); sqrt(x, out=x * 2, where=x > 0); cbrt(x); logaddexp2(x, v); sinc(x); i0(x)
[y := x * 1, fill_diagonal(y, u[:2])][0]; [y := x.T * 1, fill_diagonal(y, 0, True)][0]; [y := x * 1, copyto(y, v, where=k > 0)][0]; [y := x * 1, add.at(y, (i, 1), u)][0]
[y := x * 1, put_along_axis(y, i[:, None], u[:, None], 1)][0]
x * 1j + k; imag(x * (1 + 2j)); imag(x); x * iscomplexobj(x) + isrealobj(x); conj(x + 1j); angle(x + 1j * v, deg=True); angle(x); real_if_close(x + 1e-20j); abs(x + 1j); sign(x + 1j); around(x + 0.33j, 1)
max(x + 1j * k, 0); min(round(k) + 1j * x); sort(round(k) + 1j * x); std(x + 1j * k, 1); cov(x + 1j * k); vdot(x + 1j, k + 1j); vecmat(u + 1j, x); interp(u, sort(v), v + 1j * v**2)
fft.fft(x, 5, 0); fft.ifft(x, norm='ortho'); fft.rfft(x, 3); fft.irfft(x + 1j * k); fft.hfft(v + 1j, 5); fft.ihfft(v); fft.fft(argsort(v)); fft.fftshift(x); fft.ifftshift(x, 0)
fft.fft2(c, (2, 5)); fft.ifft2(x); fft.rfft2(c, axes=(2, 0)); fft.irfft2(x, (3, 5)); fft.fftn(c); fft.ifftn(c, (3,), (0,)); fft.rfftn(x, norm='forward'); fft.irfftn(c)
linalg.eigvals(a); abs(linalg.eig(a).eigenvectors); linalg.eigvalsh(a + 1j * a**2); linalg.lstsq(x.T + 1j, v)
"""


def assert_matches(actual, expected):
    for get_part in np.real, np.imag:
        assert_close(get_part(actual), get_part(expected), 1e-9)


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


@pytest.mark.parametrize("line", split_table(LINES))
def test_line_matches_numpy(line):
    code = compile(line, line, "eval")
    names = [name for name in INPUTS if name in code.co_names]

    def function(*operands):
        return as_list(eval(code, vars(np) | {"special": scipy.special} | CONSTANTS | dict(zip(names, operands))))

    tensors = [ag.tensor(INPUTS[name], requires_grad=True) for name in names]
    with np.errstate(invalid="ignore"):
        expected = function(*[INPUTS[name] for name in names])
    for actual, reference in zip(function(*tensors), expected, strict=True):
        assert isinstance(actual, ag.Tensor)
        assert actual.dtype == reference.dtype
        assert_matches(actual, reference)
    assert ag.gradcheck(function, tensors)


def test_hypot_and_median_do_not_overflow():
    sides = np.array([3e30, 3e-30, 0, np.inf, np.nan], np.float32)
    assert np.allclose(np.hypot(ag.tensor(sides), sides / 3 * 4), sides / 3 * 5, atol=0, equal_nan=True)
    assert np.median(ag.tensor([1e38, 3e38, 3.1e38])) == np.float32(3e38)


@pytest.mark.parametrize("line", ["take(x, [0], 2)", "take_along_axis(x, i, 1)", "diff(x, -1)"])
def test_arguments_invalid_in_numpy_raise(line):
    for x in INPUTS["x"], ag.tensor(INPUTS["x"]):
        with pytest.raises((IndexError, ValueError)):
            eval(line, vars(np) | CONSTANTS | {"x": x})


def test_table_covers_every_function():
    assert {function.__name__ for function in ARRAY_FUNCTIONS} - set(re.findall(r"\w+", LINES)) == set()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.unique, r"np\.unique"),
        (np.spacing, r"np\.spacing"),
        (scipy.special.dawsn, "dawsn"),
        (lambda t: np.pad(t, 1, "median"), "mode='median'"),
        (lambda t: np.dot(t, t, out=np.ones(())), r"np\.dot.*out"),
        (lambda t: np.ones(2).__iadd__(t), r"array \+= tensor"),
        (lambda t: np.multiply.at(t.detach(), [0], 1), "cannot write"),
    ],
)
def test_unsupported_function_error_names_it(call, name):
    with pytest.raises(TypeError, match=name):
        call(ag.ones(2, requires_grad=True))


def test_constant_tensor_converts_to_read_only_array():
    labels = ag.tensor([2, 0, 2])
    assert np.unique(labels).tolist() == [0, 2]
    with pytest.raises(ValueError, match="read-only"):
        np.put(labels, 0, 5)


def test_numpy_functions_treat_uint8_as_integer_indices():
    x, indices = ag.tensor([5.0, 6, 7]), np.array([2, 0], np.uint8)
    for argument in indices, ag.tensor(indices):
        assert np.take(x, argument).tolist() == np.take_along_axis(x, argument, 0).tolist() == [7, 5]


def test_plots_and_metrics_take_tensors():
    from matplotlib.figure import Figure
    from sklearn.metrics import accuracy_score

    axes, x = Figure().subplots(), ag.linspace(0, 1, 5)
    assert axes.plot(x, x * 2)[0].get_xydata()[-1].tolist() == [1, 2]
    axes.scatter(x, x, c=x)
    axes.hist(x)
    axes.imshow(x.outer(x))
    assert accuracy_score(ag.tensor([0, 1]), ag.tensor([0, 0])) == 0.5


def test_dlpack_shares_memory_both_ways():
    tensor = ag.arange(6.0).reshape(2, 3).T
    torch_tensor = torch.from_dlpack(tensor)
    round_tripped = ag.from_dlpack(torch_tensor)
    torch_tensor += 1
    assert round_tripped.tolist() == tensor.tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("line", split_table(LINES))
def test_line_matches_numpy_in_transform(line):
    def function(inputs):
        return as_list(eval(line, vars(np) | {"special": scipy.special} | CONSTANTS | inputs))

    with np.errstate(invalid="ignore"):
        expected = function(INPUTS)
    for actual, reference in zip(ag.vjp(function, INPUTS)[0], expected, strict=True):
        assert_matches(actual, reference)


@pytest.mark.parametrize(
    "expression",
    [
        *("x * 0.1", "x * np.float64(0.1)", "x - [100_000_000.5, 1]", "x * np.arange(2)", "x * np.ones(2, np.int8)"),
        *("x[0] * np.ones(2, np.float16)", "(x > 0) * 0.1", "(x > 0) / 3", "np.sqrt(x.argmax())", "x @ np.arange(2)"),
        *("np.where(x > 0, x, np.float64(0.1))", "np.concatenate([x, [1]])", "x.clip(np.float64(0))", "x * True"),
    ],
)
def test_dtypes_promote_as_in_numpy_in_transform(expression):
    x, results = np.array([0.3, 0.7], np.float32), []
    ag.grad(lambda x: results.append(eval(expression, {"np": np, "x": x})) or x.sum())(x)
    expected = eval(expression, {"np": np, "x": x})
    assert results[0].dtype == expected.dtype
    np.testing.assert_allclose(results[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "expression",
    [
        *("x.tanh()", "x.sum(dim=1, keepdim=True)", "x.sum(1, True)", "x.max(dim=0).values", "x[None].flatten(1)"),
        *("x.view(4, 3)", "ag.softmax(x, 1)", "ag.cat([x, x])", "ag.zeros_like(x) + x", "ag.max(x, x * x)", "w * x"),
        *("x * w", "w @ x.T", "layer(x)", "F.linear(x, x, x[0, :3])", "F.mse_loss(x, x * x)", "w[(x > 0)[:, 0]]"),
        *(
            "ag.checkpoint(np.multiply, x, x)",
            "nn.distributions.Normal(x, x * x).log_prob(x + 1)",
            "w.clone().copy_(x)",
        ),
        *(
            "nn.functional_call(layer, {'weight': x[:2]}, w)",
            "ag.vmap(np.sin)(x)",
            "ag.grad(lambda y: np.sum(y**3))(x)",
        ),
    ],
)
def test_tensor_api_accepts_array_argument_in_transform(expression):
    names = {"ag": ag, "np": np, "nn": nn, "F": nn.functional, "w": ag.tensor(CONSTANTS["k"])}
    names["layer"] = nn.Linear(4, 2).double()
    compute_gradient = ag.grad(lambda x: eval(expression, names | {"x": x}).square().sum())
    assert_close(compute_gradient(INPUTS["x"]), compute_gradient(ag.tensor(INPUTS["x"])))


@pytest.mark.parametrize(
    "expression",
    [
        *("table[np.where(x > 2.5)[0]].shape", "table[np.argsort(x)[:1]].shape", "table[:1][x[:1] < 0].shape"),
        *("{2: 5}.get(x.argmax())", "len(set(x * 0))", "np.isscalar(x[0])", "hasattr(x[0], '__len__')", "str(x[0])"),
        *(
            "int(np.searchsorted(x, 2.5))",
            "f'{x}'",
            "x.nbytes",
            "np.int64(x).tolist()",
            "np.ndim(np.where(x[0] > 0, x[0], 0))",
        ),
        "np.ravel((pandas.Series([1.0, 5, 3]) - x) > 0).tolist()",
    ],
)
def test_python_protocols_match_numpy_in_transform(expression):
    names, results, x = {"np": np, "pandas": pandas, "table": np.ones((3, 2))}, [], np.array([1.0, 2, 3])
    ag.grad(lambda x: results.append(eval(expression, names | {"x": x})) or x.sum())(x)
    assert results == [eval(expression, names | {"x": x})]


@pytest.mark.parametrize(
    "expression", ["x - np.ma.array([1.0, 2], mask=[0, 1])", "(x * 1)[0].zero_()", "x * np.eye(2).view(np.matrix)"]
)
def test_unsupported_numpy_semantics_raise(expression):
    with pytest.raises((TypeError, ValueError), match=r"mask|scalar|matrix"):
        ag.grad(lambda x: eval(expression, {"np": np, "x": x}).sum())(np.ones(2))


def test_values_escaping_transform_behave_as_arrays():
    history = []
    ag.grad(lambda x: history.append(x * 2) or x.sum())(np.ones(2))
    assert pickle.loads(pickle.dumps(history))[0].tolist() == history[0].tolist() == [2, 2]
    assert np.percentile(history[0], 50) == 2


class ForeignArray:
    def __array_ufunc__(self, *args, **kwargs):
        return "foreign"

    __array_function__ = __rmul__ = __rmatmul__ = __gt__ = __array_ufunc__


@pytest.mark.parametrize("expression", ["x * other", "x @ other", "x < other", "np.add(x, other)", "np.dot(x, other)"])
def test_foreign_array_type_handles_dispatch(expression):
    def function(x):
        assert eval(expression, {"np": np, "x": x, "other": ForeignArray()}) == "foreign"
        return (x * pandas.Series([1.0, 2.0])).sum()

    assert ag.grad(function)(np.ones(2)).tolist() == ag.grad(function)(ag.ones(2)).tolist() == [1, 2]


def test_size_is_both_integer_and_method():
    assert ag.grad(lambda x: x.sum() / x.size * x.size(0))(np.ones((2, 4)))[0, 0] == 0.25


def test_scipy_minimize_accepts_value_and_grad():
    result = scipy.optimize.minimize(ag.value_and_grad(lambda x: np.sum(np.cosh(x - [1, 2]))), np.zeros(2), jac=True)
    assert result.x == pytest.approx([1, 2], abs=1e-4)


def test_interp_derivative_is_nan_only_at_knots_where_slope_changes():
    x, xp, fp = np.array([-1, 0, 0.5, 1, 2, 3, 4]), np.array([0.0, 1, 2, 3]), np.array([0.0, 2, 4, 4])
    for_x, for_fp = ag.grad(lambda x, fp: np.interp(x, xp, fp).sum(), (0, 1))(x, fp)
    np.testing.assert_array_equal(for_x, [0, np.nan, 2, 2, np.nan, 0, 0])
    assert for_fp.tolist() == [2.5, 1.5, 1, 2]


def test_interp_matches_numpy_for_values_that_are_not_finite():
    x, fp = np.array([np.nan, -np.inf, 0.5, 1, 1.5, 2, 2.5, 3]), [-np.inf, 1, 2, np.nan]
    np.testing.assert_array_equal(np.interp(ag.tensor(x), range(4), fp), np.interp(x, range(4), fp))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_convolution_matches_numpy_for_each_pair_of_lengths(function, mode):
    for length, other_length in np.ndindex(4, 4):
        a, v = make_normal(length + 1), make_normal(other_length + 1, seed=1)
        assert_close(function(ag.tensor(a), v, mode), function(a, v, mode))


def test_unsupported_argument_is_left_to_numpy_for_constant_tensor():
    assert np.quantile(ag.tensor([1.0, 2, 4]), 0.5, method="hazen") == 2
