"""Complex operands: every op and function agrees with PyTorch and central differences, or is rejected."""

import io
import operator
from functools import partial

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from autograd_core.op import OPS, Family, Op
from autograd_core.tensors import apply


def draw_complex(*shape, seed=0, dtype=np.complex128):
    rng = np.random.default_rng(seed)
    return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)


def to_numpy(x):
    return x.detach().resolve_conj().numpy() if isinstance(x, torch.Tensor) else x.detach().numpy()


def compute_with_gradients(library, function, arrays):
    inputs = [library.tensor(array, requires_grad=True) for array in arrays]
    out = function(library, *inputs)
    weights = draw_complex(*out.shape, seed=9)
    weights = (weights if out.is_complex() else weights.real).astype(to_numpy(out).dtype)
    return [out, *library.autograd.grad(out, inputs, library.tensor(weights))]


def assert_matches_pytorch(function, *arrays, tolerance=1e-9):
    results = (compute_with_gradients(library, function, arrays) for library in (ag, torch))
    for actual, expected in zip(*results, strict=True):
        actual, expected = to_numpy(actual), to_numpy(expected)
        scale = np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, strict=True)


def make_hermitian(a):
    return a @ a.mH + a.mH @ a


def write_parts(library, z, w):
    out = z * 1
    out.real[0] = w.imag[1]
    out.imag *= w.real
    library.view_as_real(out)[1, :, 0] += 1
    return out


def write_slice(library, z, w):
    out = library.zeros(3, 4, dtype=z.dtype)
    out[:2, 1:] = z * w
    out[2] = 2j
    out[2, :3] += w[0].real
    return out


def reconstruct_svd(library, a):
    u, s, vh = library.linalg.svd(a, full_matrices=False)
    return u * s.exp() @ vh


PAIR, SQUARE = [(2, 3), (2, 3)], [(3, 3)]
CASES = {
    "scalars": (lambda m, z: (2j - z) * (1 + 1j) / 3 + 1j / z + z**0.5j + (-2) ** z + z**-2, [(2,)]),
    "mixed": (lambda m, z, w: z.real * w + z / w.imag + (1j * z.imag).exp(), PAIR),
    "broadcast": (lambda m, z, w: z * w - w.sum().abs(), [(2, 3), (3,)]),
    "0-d": (lambda m, z, w: (z * w).sin() * z.abs() + z.imag * 1j + w.angle() + w.sgn(), [(), ()]),
    "parts": (lambda m, z: m.complex(z.imag, z.real * 2) * m.polar(z.abs(), z.angle() / 2).conj() + z.sgn(), [(3,)]),
    "pairs": (lambda m, z: m.view_as_complex(m.view_as_real(z.mT).reshape(3, 2, 2).flip(-1).sin()), [(2, 3)]),
    "write_parts": (write_parts, PAIR),
    "write_slice": (write_slice, PAIR),
    "where": (lambda m, z, w: m.where(z.real > 0, z * w, 1j) + m.where(w.real > 0, z.real + 0j, w), PAIR),
    "index": (lambda m, z: z[[0, 0, 1], 1:] * z[0, 1:] + z.gather(1, m.tensor([[2, 2]])), [(2, 3)]),
    "layout": (lambda m, z, w: m.cat([z, w.real]).roll(1, 0).tril() * m.stack([z, w]).reshape(4, 3), PAIR),
    "sums": (lambda m, z: z.mean(0) * z.sum() + z.cumsum(1) + z.cumprod(1) + z.prod(0), [(2, 3)]),
    "spread": (lambda m, z: z.var(1) + z.std() + z.norm() + z.norm(3, dim=1) + z.norm(1), [(2, 3)]),
    "cov": (lambda m, z: z.cov(), [(2, 3)]),
    "matmul": (lambda m, z, w: z @ w.mH @ z[:, 0] + m.vdot(z[0], w[1]) + z[0].dot(w[0]), PAIR),
    "linear": (lambda m, z, w: (ag if m is ag else m.nn.functional).linear(z, w, w[:, 0]), PAIR),
    "einsum": (lambda m, z, w: m.einsum("bixy,ioxy->boxy", z, w), [(1, 2, 2, 2), (2, 1, 2, 2)]),
    "cross": (lambda m, z, w: m.linalg.cross(z, w), PAIR),
    "inv": (lambda m, a: m.linalg.inv(a) * m.linalg.det(a), SQUARE),
    "solve": (lambda m, a, b: m.linalg.solve(a, b) + m.linalg.solve_triangular(a, b, upper=True), [(2, 2), (2, 1)]),
    "slogdet": (lambda m, a: operator.mul(*m.linalg.slogdet(a)) + a.logdet(), SQUARE),
    "matrix_exp": (lambda m, a: m.linalg.matrix_exp(a), [(2, 2)]),
    "cholesky": (lambda m, a: m.linalg.cholesky(make_hermitian(a), upper=True), SQUARE),
    "cholesky_solve": (lambda m, a, b: m.cholesky_solve(b, m.linalg.cholesky(make_hermitian(a))), [(2, 2), (2, 1)]),
    "eigh": (lambda m, a: operator.mul(*m.linalg.eigh(make_hermitian(a))).abs(), SQUARE),
    "eig": (lambda m, a: operator.mul(*m.linalg.eig(a)).abs().sum(1), SQUARE),
    "eigvals": (lambda m, a: m.linalg.eigvals(a).exp().sum() + m.linalg.eigvals(a.real).sin().sum(), SQUARE),
    "svd_tall": (reconstruct_svd, [(3, 2)]),
    "svd_wide": (reconstruct_svd, [(2, 3)]),
    "matrix_norm": (lambda m, a: m.linalg.matrix_norm(a, "nuc") * m.linalg.matrix_norm(a, 2), [(2, 3)]),
    "qr_tall": (lambda m, a: m.cat(m.linalg.qr(a)), [(3, 2)]),
    "qr_wide": (lambda m, a: m.cat(m.linalg.qr(a), 1), [(2, 3)]),
    "pinv": (lambda m, a: m.linalg.pinv(a) + m.linalg.pinv(a.mT).mH, [(2, 3)]),
    "lstsq": (lambda m, a, b: m.linalg.lstsq(a, b).solution, [(3, 2), (3, 1)]),
    "fft": (lambda m, z: m.fft.irfft(m.fft.fft(z, 4) * m.fft.rfft(z.imag, 7), 5), [(2, 3)]),
}


def draw_inputs(shapes, dtype=np.complex128):
    return [draw_complex(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CASES)
def test_function_matches_pytorch_and_central_differences(name):
    function, shapes = CASES[name]
    assert_matches_pytorch(function, *draw_inputs(shapes))
    assert_matches_pytorch(function, *draw_inputs(shapes, np.complex64), tolerance=2e-4)
    assert ag.gradcheck(lambda *inputs: function(ag, *inputs), draw_inputs(shapes), order=2)


@pytest.mark.parametrize("name", CASES)
def test_vmap_and_compile_match_eager_mode(name):
    function, shapes = CASES[name]

    def compute_gradient(*arrays, wrap=lambda f: f):
        inputs = [ag.as_tensor(array).clone().requires_grad_() for array in arrays]
        return ag.autograd.grad(wrap(partial(function, ag))(*inputs).abs().sum(), inputs[0])[0]

    batches = [ag.tensor(array) for array in draw_inputs([(2, *shape) for shape in shapes])]
    expected = ag.stack([compute_gradient(*sample) for sample in zip(*batches)]).numpy()
    if name != "write_slice":  # vmap cannot write to an unbatched tensor
        np.testing.assert_allclose(compute_gradient(*batches, wrap=ag.vmap).numpy(), expected, atol=1e-9)
    compiled = ag.compile(compute_gradient)
    for index in (0, 1, 0):
        np.testing.assert_allclose(compiled(*[x[index].clone() for x in batches]).numpy(), expected[index], atol=1e-9)


@pytest.mark.parametrize("name", ["mixed", "parts", "write_parts", "where", "sums", "spread", "matmul", "fft"])
def test_large_arrays_do_not_reach_real_kernels(name):
    function, shapes = CASES[name]
    if name == "sums":  # a long product would overflow
        function = lambda m, z: z.mean(0) * z.sum() + z.cumsum(1) + z.mT.reshape(z.shape)  # noqa: E731
    arrays = draw_inputs([(96, 96)] * len(shapes))
    assert_matches_pytorch(function, *arrays)
    compiled = ag.compile(lambda *inputs: function(ag, *inputs))
    for _ in range(3):
        assert_matches_pytorch(lambda m, *inputs: compiled(*inputs) if m is ag else function(m, *inputs), *arrays)


@pytest.mark.parametrize("name", OPS)
def test_op_is_rejected_or_differentiates_complex_operands(name):
    op = OPS[name]
    if op.complex_op is None:
        with pytest.raises(TypeError, match=f"{name} does not support complex operands"):
            apply(op, ag.tensor([1j]))
    elif op.family is Family.ELEMENTWISE and op.differentiable:
        arrays = draw_inputs([(4,)] * len(op.vjps))
        assert ag.gradcheck(lambda *inputs: apply(op, *inputs), arrays, order=2)
        if hasattr(torch, name) and name not in ("erf", "erfc"):  # which are real in PyTorch
            assert_matches_pytorch(lambda m, *inputs: getattr(m, name)(*inputs), *arrays)


def test_a_new_op_rejects_complex_operands():
    cube = Op("cube", lambda x: x**3, lambda g, out, x: g * 3 * x * x, registered=False)
    with pytest.raises(TypeError, match="cube does not support complex"):
        cube(ag.tensor(1j))


@pytest.mark.parametrize(
    "statement",
    [
        "z.float()", "ag.tensor([1j], dtype=ag.float32)", "x[0] = 1j", "x[:] = z", "x.copy_(z)", "x += z",
        "x.fill_(1j)", "x.masked_fill(x > 0, 1j)", "z.sum(dtype=ag.float32)", "z < 1", "z.max()", "z.sort()",
        "x.index_add(0, ag.tensor([0, 1]), z)", "x.scatter(0, ag.tensor([0, 1]), z)", "float(z[0])", "x.relu() < 1j",
        "ag.full((2,), 1j, dtype=ag.float32)", "ag.fft.rfft(z)", "x.imag", "z.histogram()",
        "nn.functional.mse_loss(z, z)", "nn.functional.l1_loss(x, z)",
    ],
)  # fmt: skip
def test_an_imaginary_part_is_never_discarded(statement):
    with pytest.raises(TypeError):
        exec(statement, {"ag": ag, "nn": nn, "x": ag.ones(2), "z": ag.tensor([1j, 2j])})


def test_backward_requires_a_real_output():
    with pytest.raises(RuntimeError, match="requires a real output"):
        ag.tensor(1j, requires_grad=True).backward()


@pytest.mark.parametrize("left", ["int64", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("right", ["float64", "complex64", "complex128"])
def test_promotion_matches_pytorch(left, right):
    def list_dtypes(m):
        xs, ys = ([m.ones(shape, dtype=getattr(m, name)) for shape in ((), (2,))] for name in (left, right))
        return [str((x * y).dtype).removeprefix("torch.") for x in xs for y in (*ys, 1j)]

    assert list_dtypes(ag) == list_dtypes(torch)


def test_randn_has_unit_variance():
    z = ag.randn(20_000, dtype=ag.cfloat, generator=ag.Generator().manual_seed(0))
    assert z.dtype == ag.complex64
    np.testing.assert_allclose([z.real.var().item(), z.imag.var().item()], 0.5, atol=0.02)


def test_an_unselected_branch_contributes_no_nan():
    z = ag.tensor([0j, 2j], requires_grad=True)
    ag.where(z != 0, ag.view_as_real(z.log()).sum(-1) + (1 / z).abs(), 0).sum().backward()
    assert z.grad[0].item() == 0


@pytest.mark.parametrize("shape", [(3, 3), (3, 2), (2, 3)])
def test_the_phase_of_vectors_is_differentiated(shape):
    def compute_vectors(a):
        return (*ag.linalg.svd(a, False), ag.linalg.eigh(a @ a.mH)[1][:, -1], ag.linalg.eig(a[:2, :2])[1])

    assert ag.gradcheck(compute_vectors, [draw_complex(*shape)])


@pytest.mark.parametrize("name, values_index, vectors_index", [("eigh", 0, 1), ("eig", 0, 1), ("svd", 1, 0)])
def test_vectors_of_a_repeated_value_have_a_nan_gradient(name, values_index, vectors_index):
    rotation = np.linalg.qr(draw_complex(3, 3).real)[0]
    a = ag.tensor(rotation * [2, 2, 5] @ rotation.T, requires_grad=True)
    factors = getattr(ag.linalg, name)(a)
    values, vectors = factors[values_index].real, factors[vectors_index].real

    def compute_gradient(loss):
        return ag.autograd.grad(loss, a, retain_graph=True)[0]

    assert compute_gradient(vectors[0, values.argmin()]).isnan().all()
    assert compute_gradient(vectors[0, values.argmax()]).isfinite().all()
    np.testing.assert_allclose(compute_gradient(values.sum()).numpy(), np.eye(3), atol=1e-12)


def test_a_defective_matrix_has_a_nan_gradient():
    a = ag.tensor([[1.0, 1.0], [0.0, 1.0]], requires_grad=True)
    ag.linalg.eigvals(a).real[0].backward()
    assert a.grad.isnan().all()


def test_the_determinant_of_a_singular_matrix_has_a_gradient():
    assert ag.gradcheck(ag.linalg.det, [np.array([[1j, 2 + 1j], [0, 0]])])


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "Rprop", "LBFGS"])
def test_optimizer_matches_pytorch(name):
    def train(m, optim, clip_grad_norm):
        z = m.tensor(draw_complex(5), requires_grad=True)
        optimizer = getattr(optim, name)([z], lr=0.1)

        def compute_loss():
            optimizer.zero_grad()
            loss = (z * z - 1j).abs().square().sum()
            loss.backward()
            clip_grad_norm([z], 1e3 if name == "LBFGS" else 5)
            return loss

        for _ in range(3):
            optimizer.step(compute_loss)
        return to_numpy(z)

    expected = train(torch, torch.optim, torch.nn.utils.clip_grad_norm_)
    np.testing.assert_allclose(train(ag, nn.optim, nn.utils.clip_grad_norm_), expected, rtol=1e-6)


def test_compiled_training_step_matches_eager_mode():
    def train(wrap):
        weight, x = nn.Parameter(ag.tensor(draw_complex(96, 49))), ag.tensor(draw_complex(96, 96).real)
        optimizer = nn.optim.Adam([weight], lr=0.1)

        def take_step(x):
            optimizer.zero_grad()
            ag.fft.irfft2(ag.fft.rfft2(x) * weight).tanh().square().mean().backward()
            optimizer.step()

        step = wrap(take_step)
        for _ in range(5):
            step(x)
        return to_numpy(weight)

    np.testing.assert_allclose(train(ag.compile), train(lambda step: step), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_files_keep_complex_values(dtype, tmp_path):
    array, buffer = draw_complex(2, 3, dtype=dtype), io.BytesIO()
    ag.save({"z": ag.tensor(array).T, "array": array, "number": 1j, "0-d": ag.tensor(array)[0, 0]}, buffer)
    buffer.seek(0)
    state = ag.load(buffer)
    np.testing.assert_array_equal(state["z"].numpy(), array.T, strict=True)
    np.testing.assert_array_equal(state["array"], array, strict=True)
    assert (state["number"], state["0-d"].item()) == (1j, array[0, 0])
    torch.save({"z": torch.tensor(array), "conj": torch.tensor(array).conj()}, tmp_path / "state.pt")
    state = ag.load(tmp_path / "state.pt")
    np.testing.assert_array_equal(state["z"].numpy(), array, strict=True)
    np.testing.assert_array_equal(state["conj"].numpy(), array.conj(), strict=True)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize(
    "suffix, options",
    [
        ("", {}), ("", {"n": 3, "norm": "ortho"}), ("", {"n": 8, "dim": 0, "norm": "forward"}), ("", {"n": 1}),
        ("2", {}), ("2", {"s": (5, 2), "norm": "forward"}), ("n", {"s": (2, 7)}), ("n", {"dim": (1, 0)}),
    ],
)  # fmt: skip
def test_transform_matches_pytorch(kind, suffix, options):
    def transform(m, x):
        return getattr(m.fft, kind + suffix)(x, **options)

    z = draw_complex(3, 4)
    for x in [z.real.copy()] if kind in ("rfft", "ihfft") else [z.real.copy(), z]:
        assert_matches_pytorch(transform, x)
        assert_matches_pytorch(transform, x.astype(np.complex64 if x is z else np.float32), tolerance=1e-5)
    assert ag.gradcheck(lambda x: transform(ag, x), [x[:2, :3]], order=1 if options else 2)


@pytest.mark.parametrize("size", [4, 5])
def test_frequencies_and_shifts_match_numpy(size):
    x = np.arange(size * 3).reshape(size, 3)
    for name, argument in [("fftfreq", size), ("rfftfreq", size), ("fftshift", x), ("ifftshift", x)]:
        np.testing.assert_allclose(getattr(ag.fft, name)(argument).numpy(), getattr(np.fft, name)(argument))


def test_explain_and_draw_show_conjugated_derivatives():
    z = ag.tensor(1 + 2j, requires_grad=True, name="z")
    loss = (z * 3j).exp().abs()
    assert "conj(" in str(ag.explain(loss))
    assert "1+2j" in ag.draw(loss)._repr_svg_()


def test_module_conversions_keep_complex_parameters():
    model = nn.Linear(2, 2).to(ag.complex64)
    assert model(ag.ones(2)).dtype == ag.complex64
    assert model.double().weight.dtype == ag.complex128


def test_explain_shows_the_conjugate_of_a_constant_factor():
    w = ag.tensor(0.5, requires_grad=True)
    explanation = str(ag.explain((1j * w).exp().real))
    assert "dl/dv₁ · conj(0+1j)" in explanation


def test_hessian_rejects_a_complex_input():
    with pytest.raises(TypeError, match="hessian: the inputs must be real, got dtype=complex128"):
        ag.hessian(lambda z: abs(z) ** 2)(3 + 4j)
