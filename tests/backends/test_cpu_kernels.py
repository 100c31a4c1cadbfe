"""Each CPU kernel against its NumPy definition in float64, over random shapes, strides and layouts."""

import copy
import gc
import itertools
import platform
import textwrap
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import autograd_core as ag
import nn
from autograd_core.backends import dispatch
from autograd_core.backends.cpu import builder
from autograd_core.backends.cpu.conv import as_gemm, direct, winograd
from autograd_core.backends.cpu.gemm import gemm
from autograd_core.backends.cpu.gemm.packing import pack_matrix
from autograd_core.backends.cpu.kernels import (
    cast,
    distances,
    elementwise,
    gather_scatter,
    layout,
    pooling,
    reduction,
    rowwise,
    scans,
    searching,
    softmax,
    sparse,
    triangular,
)
from autograd_core.backends.cpu.runtime import launch, target
from autograd_core.backends.window import Window
from autograd_core.compiler.cpu.layer_folding import PADDED_MAX_POOL
from autograd_core.op import OPS
from autograd_core.ops import convolution
from autograd_core.ops import distances as distance_ops
from autograd_core.ops import pooling as pooling_ops
from autograd_core.ops import softmax as softmax_ops
from autograd_core.ops.normalization import _compute_standardize_vjp
from autograd_core.ops.recurrent import CELLS
from autograd_core.ops.rowwise import apply_rowwise
from autograd_core.ops.sparse import make_pattern
from tests.helpers.assertions import assert_close
from tests.helpers.guard_pages import GuardedAllocator
from tests.helpers.subprocesses import run_python

DTYPES = st.sampled_from([np.dtype("f"), np.dtype("d")])
TOLERANCE = {np.dtype("f"): 1e-4, np.dtype("d"): 1e-12}


def make_pair_strategy(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


class ArrayFactory:
    """Draws read-only arrays in any layout, padded with NaN so that an out-of-bounds read gives NaN."""

    def __init__(self, data):
        self.draw, self.dtype = data.draw, data.draw(DTYPES)
        self.random = np.random.default_rng(data.draw(st.integers(0, 999)))

    def __call__(self, *shape, levels=None):
        order = self.draw(st.permutations(range(len(shape))))
        steps = [self.draw(st.sampled_from([1, 1, 1, 1, 2, -1])) for _ in shape]
        sizes = [shape[axis] * abs(step) for axis, step in zip(order, steps)]
        buffer = np.full(int(np.prod(sizes)) + 128, np.nan, self.dtype)[64:-64].reshape(sizes)
        array = buffer[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
        array[...] = self.random.integers(0, levels, shape) if levels else self.random.standard_normal(shape)
        array.flags.writeable = False
        return array

    def check_kernel(self, kernel, definition, *arguments):
        float64_arguments = [
            x.astype(float) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x for x in arguments
        ]
        result = kernel(*arguments)
        assert result.dtype == self.dtype
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dispatch, "_enabled", False)
            assert_close(result, definition(*float64_arguments), TOLERANCE[self.dtype])
        assert np.array_equal(kernel(*arguments), result, equal_nan=True)  # bitwise deterministic


@pytest.fixture(autouse=True)
def guarded_allocator(monkeypatch):
    """Fill every kernel output buffer with NaN, and surround it with guards."""
    (guarded_allocator := GuardedAllocator(np.random.default_rng(0))).install(monkeypatch)
    yield guarded_allocator
    assert not guarded_allocator.overwritten


def test_builder_docstring_example():
    names = vars(builder) | vars(launch) | vars(layout)
    exec(textwrap.dedent("\n".join(builder.__doc__.split("\n\n")[2:4])), names)
    x = np.random.default_rng(0).random((900, 37))
    assert_close(names["rescale_rows"](x, 2.0), 2 * x / x.sum(1, keepdims=True))


SIZES = st.one_of(st.integers(1, 70), st.sampled_from([1, 64, 129, 300, 1100]))


@given(st.data(), SIZES, SIZES, SIZES, st.booleans())
def test_gemm(data, m, k, n, has_bias):
    arrays = ArrayFactory(data)
    operands = arrays(m, k), arrays(k, n), arrays(n) if has_bias else None
    arrays.check_kernel(gemm.matmul, lambda a, b, bias: a @ b + (bias if has_bias else 0), *operands)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("k", "n"), [(3, 131), (1203, 301)])
def test_gemv(k, n, order):
    a, b, bias = map(np.random.default_rng(0).standard_normal, [(1, k), (k, n), n])
    assert_close(gemm.matmul(a, np.asarray(b, order=order), bias), a @ b + bias, 1e-12)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(("m", "k", "n"), [(131, 700, 97), (257, 123, 1100)])
def test_large_float32_gemm_is_accurate_in_each_element(m, k, n, orders):
    """With AMX, these run on bfloat16 parts. Each error is within a few roundings of the sum of the terms' sizes."""
    random = np.random.default_rng(0)
    a = random.standard_normal((m, k)) * 10.0 ** random.uniform(-6, 6, (m, 1))
    b = random.standard_normal((k, n)) * 10.0 ** random.uniform(-6, 6, n)
    a[40], a[70, 5], a[100, 6] = random.standard_normal(k) * 1e-37, np.inf, np.nan  # AMX cannot take these
    a, b = np.asarray(a, "f", orders[0]), np.asarray(b, "f", orders[1])
    actual, (a, b) = gemm.matmul(a, b, None), (a.astype(float), b.astype(float))
    with np.errstate(invalid="ignore"):
        expected, scale = a @ b, abs(a) @ abs(b)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert np.all(abs(actual[is_finite] - expected[is_finite]) <= 6e-7 * scale[is_finite] + k * 1e-45)


def test_product_with_identity_is_exact():
    x, identity = np.random.default_rng(0).standard_normal((200, 200), "f"), np.eye(200, dtype="f")
    assert np.array_equal(gemm.matmul(x, identity, None), x)
    assert np.array_equal(gemm.matmul(identity, x, None), x)


@settings(max_examples=25)
@given(st.data(), st.sampled_from([1, 3, 50]), st.sampled_from([2, 15, 16, 70, 600]), make_pair_strategy(1, 4))
def test_narrow_batched_gemm(data, batch_size, length, short_sizes):
    arrays, (m, k, n) = ArrayFactory(data), data.draw(st.permutations([length, *short_sizes]))
    b = arrays(data.draw(st.sampled_from([1, batch_size])), k, n)
    arrays.check_kernel(partial(gemm.matmul, bias=None), np.matmul, arrays(batch_size, m, k), b)


def test_subroutine_outlives_its_cache_entry():
    """Two threads may build the same subroutine concurrently, and the cache keeps only one."""
    a = np.ones((40, 50), "f")
    gemm.matmul(a, a.T, None)
    launch._compile_subroutine.cache_clear()
    gc.collect()
    assert (gemm.matmul(a, a.T, None) == 50).all()


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(("m", "k", "n"), [(131, 67, 129), (5, 600, 3301), (257, 1030, 70), (1024, 64, 17)])
def test_gemm_with_transposed_operand(m, k, n, dtype, guarded_allocator):
    a, b = (
        guarded_allocator.empty((k, m), np.dtype(dtype)),
        guarded_allocator.random.standard_normal((k, n)).astype(dtype),
    )
    a[...] = guarded_allocator.random.standard_normal(a.shape)
    assert_close(gemm.matmul(a.T, b, b[0]), a.T.astype(float) @ b + b[0])


@given(
    st.data(),
    make_pair_strategy(1, 40),
    st.sampled_from([3, 40, 700]),
    st.sampled_from([((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((1,), ())]),
)
def test_batched_gemm(data, sizes, k, batches):
    arrays = ArrayFactory(data)
    operands = arrays(*batches[0], sizes[0], k), arrays(*batches[1], k, sizes[1]), None
    arrays.check_kernel(gemm.matmul, lambda a, b, _: a @ b, *operands)


def check_convolution(arrays, shape, filters, window):
    x, w, bias = arrays(*shape), arrays(filters, shape[1] // window.groups, *window.size), arrays(filters)
    g = arrays(shape[0], filters, *window.get_output_size(shape))
    arrays.check_kernel(direct.conv_forward, convolution._convolve, x, w, bias, window)
    arrays.check_kernel(direct.conv_input_gradient, convolution._compute_input_gradient, g, w, window, shape)
    arrays.check_kernel(direct.conv_weight_gradient, convolution._compute_weight_gradient, g, x, window)


WINDOWS = st.builds(
    Window,
    make_pair_strategy(1, 5),
    make_pair_strategy(1, 3),
    make_pair_strategy(0, 3),
    make_pair_strategy(1, 2),
    st.just(1),
)


@given(st.data(), st.integers(1, 5), make_pair_strategy(1, 37), WINDOWS, make_pair_strategy(0, 14))
def test_direct_and_depthwise_convolution(data, batch_size, channels, window, extra_size):
    size = [max(span - 2 * padding, 1) + extra for span, padding, extra in zip(window.span, window.padding, extra_size)]
    check_convolution(ArrayFactory(data), (batch_size, channels[0], *size), channels[1], window)
    check_convolution(
        ArrayFactory(data), (batch_size, channels[0], *size), channels[0], window._replace(groups=channels[0])
    )


@pytest.mark.parametrize(
    ("size", "window"),
    [
        ((1, 1), Window((3, 3), padding=(1, 1))),
        ((2, 2), Window((3, 3), padding=(1, 1))),
        ((2, 2), Window((3, 3), (2, 2), (1, 1))),
        ((3, 1), Window((5, 2), (2, 1), (2, 1))),
    ],
)
@settings(max_examples=5)
@given(data=st.data(), channels=make_pair_strategy(1, 37))
def test_convolution_of_images_smaller_than_window(size, window, data, channels):
    shape = (70, channels[0], *size)
    assert as_gemm.is_applicable(shape, window)
    check_convolution(ArrayFactory(data), shape, channels[1], window)


CHANNELS = st.one_of(st.sampled_from([16, 32, 48, 80]), st.integers(16, 70))


@given(st.data(), CHANNELS, CHANNELS, make_pair_strategy(5, 19), make_pair_strategy(0, 2), st.integers(0, 5))
def test_winograd_convolution(data, channels, filters, size, padding, extra_images):
    window = Window((3, 3), padding=padding)
    batch_size = extra_images + next(
        n for n in range(1, 99) if winograd.is_applicable((n, channels, *size), filters, window)
    )
    check_convolution(ArrayFactory(data), (batch_size, channels, *size), filters, window)


@pytest.mark.parametrize("order", "CF")
def test_packed_matrix_has_the_columns_in_panels(order):
    b = np.arange(37 * 70.0).reshape(37, 70).copy(order)
    panels = pack_matrix(b)
    assert np.array_equal(np.concatenate(panels, 1)[:37, :70], b)


def test_cnn_gradients_on_real_images_with_zero_biases(fashion_path, monkeypatch):
    x, y = (part[:64] for part in nn.datasets.fashion_mnist(fashion_path)[1])
    model = nn.ConvNet((1, 28, 28), 10)
    for layer in (model[0], model[3]):
        nn.init.zeros_(layer.bias)
    # No float32 algorithm determines the sign of a nonzero pre-activation that is below its rounding error.
    magnitudes = copy.deepcopy(model[:4]).double()(x).detach().abs().flatten(1)
    is_determined = ((magnitudes < 1e-12) | (magnitudes > 5e-8)).all(1)
    x, y = x[is_determined], y[is_determined]
    assert len(x) >= 56

    def compute_gradients():
        return ag.autograd.grad(nn.functional.cross_entropy(model(x), y), list(model.parameters()))

    kernel_gradients = compute_gradients()
    monkeypatch.setattr(dispatch, "_enabled", False)
    model.double()
    for actual, exact in zip(kernel_gradients, compute_gradients()):
        assert_close(actual, exact, 1e-3)


@given(
    st.data(),
    make_pair_strategy(1, 20),
    st.builds(
        Window,
        make_pair_strategy(1, 5),
        make_pair_strategy(1, 4),
        st.just((0, 0)),
        make_pair_strategy(1, 2),
        st.just(1),
    ),
    make_pair_strategy(0, 12),
    st.booleans(),
)
def test_pooling(data, counts, window, extra_size, has_nan):
    arrays = ArrayFactory(data)
    shape = (*counts, window.span[0] + extra_size[0], window.span[1] + extra_size[1])
    x, g = arrays(*shape, levels=4), arrays(*counts, *window.get_output_size(shape))  # few levels make many ties
    x = np.where(x == 0, np.nan, x) if has_nan else x
    arrays.check_kernel(pooling.max_pool, pooling_ops._max_pool, x, window)
    padded_window = Window(window.size, window.stride, (window.size[0] // 2, window.size[1] // 2))
    arrays.check_kernel(pooling.max_pool, PADDED_MAX_POOL.forward, x, padded_window)
    arrays.check_kernel(pooling.max_unpool, pooling_ops._max_unpool, g, x, window)
    arrays.check_kernel(pooling.sum_pool, pooling_ops._sum_pool, x, window, 0.3)
    arrays.check_kernel(pooling.sum_unpool, pooling_ops._sum_unpool, g, window, 0.3, shape)


SHAPES = st.lists(st.integers(1, 23), min_size=1, max_size=4).map(tuple)
ACTIVATIONS = {
    "relu": (),
    "sigmoid": (),
    "tanh": (),
    "softplus": (),
    "silu": (),
    "gelu": (),
    "elu": (0.7,),
    "leaky_relu": (0.1,),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@given(data=st.data(), shape=SHAPES)
def test_activation_and_its_vjp(name, data, shape):
    arrays, op = ArrayFactory(data), OPS[name]
    s, static_arguments = arrays(*shape), ACTIVATIONS[name]
    for formula, operands in (op.forward, [s]), (op.vjps[0], [arrays(*shape), op(s, *static_arguments), s]):
        arrays.check_kernel(
            lambda *xs, f=formula: elementwise.evaluate_elementwise(f, xs), formula, *operands, *static_arguments
        )


def sample_full_range(dtype, count):
    limits = np.finfo(dtype)
    sizes = [np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, count), np.arange(count) * np.pi / 2]
    sizes = np.concatenate([*sizes, np.linspace(0, 760, 2 * count), np.linspace(0, 2, count), [1, 2, 3, 0.5, np.inf]])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


FUNCTIONS = "exp expm1 log log2 log10 log1p sqrt sign floor round erf erfc sin cos tan asin acos atan atan2 pow"
FUNCTIONS += " sinh cosh tanh asinh acosh atanh remainder floor_divide exp2 erfinv hypot fmod copysign"


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_vector_math_over_full_range(name, dtype):
    op, limits, is_exact = (
        OPS[name],
        np.finfo(dtype),
        name in ("remainder", "floor_divide", "round", "fmod", "copysign"),
    )
    operands = (
        [sample_full_range(dtype, 20_000)] if len(op.vjps) == 1 else np.meshgrid(*[sample_full_range(dtype, 40)] * 2)
    )
    with np.errstate(all="ignore"):
        expected = op.forward(*[x if is_exact else x.astype(float) for x in operands]).astype(dtype)
    actual = elementwise.evaluate_elementwise(op.forward, operands)
    max_ulps = 0 if is_exact else {"erfc": 1000, "erfinv": 30}.get(name, 6)  # erfc rounds x² before exp
    np.testing.assert_allclose(actual, expected, max_ulps * limits.eps, limits.tiny)
    if name not in ("expm1", "tanh", "sign", "erf", "erfinv"):
        assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_integer_powers_and_their_logarithms_are_exact(dtype):
    exponents = np.arange(11, dtype=dtype)
    for base, logarithm in (2.0, np.log2), (10.0, np.log10):
        powers = elementwise.evaluate_elementwise(np.power, [base, exponents])
        assert powers.tolist() == [base**n for n in range(11)]
        assert np.array_equal(elementwise.evaluate_elementwise(logarithm, [powers]), exponents)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("name", "order"), [("lgamma", ()), ("digamma", ()), ("polygamma", (1,))])
def test_gamma_functions(name, order, dtype):
    x, limits = sample_full_range(dtype, 2000), np.finfo(dtype)
    x = x[~(x < -20) & ~((abs(x) < limits.tiny) & (x != 0))]  # SciPy is slow or inaccurate elsewhere
    with np.errstate(all="ignore"):
        expected = OPS[name].forward(x.astype(float), *order).astype(dtype)
    actual = elementwise.evaluate_elementwise(OPS[name].forward, [x, *order])
    np.testing.assert_allclose(actual, expected, max(30 * limits.eps, 1e-12), 30 * limits.eps)
    assert np.all(actual[expected == 0] == 0)


@given(st.data(), SHAPES)
def test_broadcasting_and_sum_over_any_axes(data, shape):
    arrays = ArrayFactory(data)

    def draw_broadcastable():
        return arrays(
            *[data.draw(st.sampled_from([1, size])) for size in shape[data.draw(st.integers(0, len(shape) - 1)) :]]
        )

    def formula(x, y, mask, z, n):
        return np.where(mask, x * y, np.logaddexp(z, x)) + n

    operands = (
        draw_broadcastable(),
        np.broadcast_to(draw_broadcastable(), shape),
        draw_broadcastable() > 0,
        draw_broadcastable(),
        3,
    )
    arrays.check_kernel(lambda *xs: elementwise.evaluate_elementwise(formula, xs), formula, *operands)
    axes, operands = (
        tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1))))),
        (arrays(*shape), draw_broadcastable(), 0.5),
    )
    if (sums := reduction.reduce_sums(compute_channel_terms, operands, axes, 2)) is not None:
        for actual, term in zip(sums, compute_channel_terms(*operands)):
            np.testing.assert_allclose(
                actual, term.sum(axes, float, keepdims=True), atol=1e-5 * abs(term).sum(axes).max()
            )


@given(st.data(), st.integers(1, 9), st.integers(2, 70), st.sampled_from(list(CELLS)))
def test_rowwise_formulas(data, row_count, width, cell):
    arrays, (gates, states) = ArrayFactory(data), {"gru": (3, 1), "lstm": (4, 2)}.get(cell, (1, 1))
    forward = [arrays(row_count, block_count * width) for block_count in (gates, gates, states)]
    backward = forward + [arrays(row_count, block_count * width) for block_count in (states, states, 1)]
    images = [arrays(2, row_count, width), arrays(2, row_count, width), 0.1, 1.0]
    for formula, operands in (
        (CELLS[cell].step, forward),
        (CELLS[cell].vjp, backward),
        (_compute_standardize_vjp, images),
    ):
        arrays.check_kernel(
            partial(rowwise.evaluate_rowwise, formula, width), partial(apply_rowwise, formula, width), *operands
        )


@given(st.data(), st.lists(SIZES, min_size=1, max_size=2), st.integers(1, 4), st.sampled_from(["list", "mask", "grid"]))
def test_gather_and_scatter(monkeypatch, data, sizes, short_size, index_type):
    monkeypatch.setattr(gather_scatter, "MIN_ELEMENT_COUNT", 1)
    arrays, shape = ArrayFactory(data), data.draw(st.permutations([*sizes, short_size]))
    axis, x = data.draw(st.integers(0, len(shape) - 1)), arrays(*shape)
    if index_type == "grid":
        indices = arrays.random.integers(-shape[axis], shape[axis], (*shape[:axis], 2, *shape[axis + 1 :]))
        index = tuple(indices if dim == axis else grid for dim, grid in enumerate(np.indices(shape, sparse=True)))
    else:
        indices = arrays.random.integers(-shape[axis], shape[axis], (3, 4))
        index = (*[slice(None)] * axis, indices if index_type == "list" else arrays(*shape[axis : axis + 2]) > -1)
    if not (values := arrays(*x[index].shape)).size:
        return
    assert np.array_equal(gather_scatter.gather_elements(x.copy(), index), x[index])
    for action, apply_reference in ("put", np.ndarray.__setitem__), ("add", np.add.at):
        apply_reference(expected := x.copy(), index, values)
        assert gather_scatter.scatter_elements(actual := x.copy(), index, values, action)
        assert np.array_equal(actual, expected)
    if index_type != "mask":
        indices.flat[-1] = data.draw(st.sampled_from([shape[axis], -shape[axis] - 1]))
        assert gather_scatter.gather_elements(x.copy(), index) is None
        assert not gather_scatter.scatter_elements(x.copy(), index, values, "add")


@given(st.data(), SHAPES, st.sampled_from([np.add, np.multiply]))
def test_cumulative_sums_and_products(data, shape, combine):
    x, axis = ArrayFactory(data)(*shape), data.draw(st.integers(0, len(shape) - 1))
    for array in x, x.copy(), x.copy()[..., ::-1]:
        actual = scans.accumulate_axis(combine, array, axis)
        assert actual is None or np.array_equal(actual, combine.accumulate(array, axis))


@given(st.data(), st.sampled_from([1, 3, 12, 13, 300]), st.booleans(), st.integers(0, 1))
def test_sort_is_stable(data, count, descending, axis):
    arrays = ArrayFactory(data)
    x = arrays(300, 7, levels=data.draw(st.sampled_from([None, 5]))) - 2
    x *= 1 + arrays.random.integers(0, 3, x.shape).astype(x.dtype) * np.finfo(x.dtype).eps  # near ties
    x[arrays.random.random(x.shape) < 0.1] = data.draw(st.sampled_from([-0.0, np.nan, np.inf, -np.inf]))
    x = x.T if axis else x
    expected = torch.tensor(x).argsort(dim=axis, descending=descending, stable=True).narrow(axis, 0, count)
    assert np.array_equal(OPS["argsort"](x, axis, descending, count), expected)


def test_seeded_kernels_match_numpy(monkeypatch):
    def draw_samples():
        ag.manual_seed(3)
        counts = (624 * 14, 1, 9001, 624 * 15 - 9002, 8192, 5)  # ending on and off MT19937 block boundaries
        samples = [draw(n, dtype=dtype) for draw in (ag.rand, ag.randn) for dtype in "fd" for n in counts]
        samples += [ag.dropout(ag.ones(20011, dtype=dtype), 0.3, True) for dtype in "fd"]
        return [*samples, ag.randperm(9000), ag.randint(7, (9000,)), ag.randint(2**40, (9000,)), ag.get_rng_state()]

    monkeypatch.setattr("autograd_core.eager.generator.MIN_KERNEL_WORD_COUNT", 8192)
    with_kernels = draw_samples()
    monkeypatch.setattr(dispatch, "_enabled", False)
    assert all(map(ag.equal, with_kernels, draw_samples()))


def compute_channel_terms(g, x, mean):
    return g, g * (x - mean)


@given(st.data(), st.integers(1, 70), st.integers(2, 80), make_pair_strategy(1, 9))
def test_batch_norm_passes(data, images, channels, size):
    arrays = ArrayFactory(data)
    g, mean, scale = arrays(images, channels, *size), arrays(1, channels, 1, 1), arrays(channels, 1, 1)
    x = layout.to_memory_order(arrays(*g.shape), layout.CHANNELS_LAST)
    normalize = OPS["normalize"].forward
    arrays.check_kernel(lambda *xs: elementwise.evaluate_elementwise(normalize, xs), normalize, x, mean, scale, 0.5)
    arrays.check_kernel(
        lambda *xs: np.stack(reduction.reduce_sums(compute_channel_terms, xs, (0, 2, 3), 2)),
        lambda *xs: np.stack([term.sum((0, 2, 3), keepdims=True) for term in compute_channel_terms(*xs)]),
        *(g, x, mean),
    )


@given(
    st.data(),
    SHAPES,
    st.sampled_from(
        [
            (nn.optim.optimizers._compute_sgd_step, 1, 1),
            (nn.optim.optimizers._compute_momentum_step, 2, 3),
            (nn.optim.optimizers._compute_nesterov_step, 2, 3),
            (nn.optim.adam._compute_adam_step, 3, 5),
        ]
    ),
)
def test_optimizer_update(data, shape, case):
    arrays, (formula, state_count, scalar_count) = ArrayFactory(data), case
    state = [abs(arrays(*shape)).repeat(2, -1)[..., ::2] for _ in range(state_count)]
    inputs = [arrays(*shape), *arrays.random.uniform(0.1, 0.9, scalar_count).tolist()]
    expected = formula(*[array.astype(float) for array in state], *inputs)
    assert elementwise.update_in_place(formula, state + inputs, state_count)
    for array, exact in zip(state, expected, strict=True):
        assert_close(array, exact, 1e-5)


@given(st.data(), SIZES, SIZES, st.sampled_from([0, -np.inf, np.nan]))
def test_softmax_and_cross_entropy(data, rows, classes, special):
    arrays = ArrayFactory(data)
    scores, labels = arrays(rows, classes + 1) * 5, arrays.random.integers(0, classes + 1, rows)
    scores[0, -1] = special
    with np.errstate(all="ignore"):
        arrays.check_kernel(softmax.softmax, softmax_ops._compute_softmax, scores, (1,))
        arrays.check_kernel(softmax.log_softmax, softmax_ops._compute_log_softmax, scores, (1,))
        arrays.check_kernel(softmax.cross_entropy_forward, softmax_ops._compute_cross_entropy, scores, labels)
        arrays.check_kernel(
            softmax.cross_entropy_backward, softmax_ops._compute_cross_entropy_gradient, 0.25, scores, labels
        )


@given(st.data(), st.lists(st.integers(1, 40), min_size=3, max_size=3), st.permutations(range(3)))
def test_layout_conversion(data, shape, order):
    x = np.flip(np.array(ArrayFactory(data)(*shape)), data.draw(st.sampled_from([(), 0, (1, 2)])))
    converted = layout.to_memory_order(x, tuple(order))
    assert converted.transpose(order).flags.c_contiguous
    assert np.array_equal(converted, x)


@pytest.mark.parametrize("width", [8, 21, 64])
def test_elementwise_kernel_reads_strided_rows_in_place(width):
    x = np.random.default_rng(0).standard_normal((9, 130, 2 * width + 1))
    operands = x[..., :width], x[::-1, :, -width:], x[:, :1, 1 : width + 1], x[0, :, :width].copy(), x[..., :1].copy()

    def formula(a, b, c, row, column):
        return a * b + c * row - column

    assert_close(elementwise.evaluate_elementwise(formula, operands), formula(*operands), 1e-12)
    roles = elementwise.plan_broadcast(elementwise.make_signature(operands), None).roles
    assert roles[:5] == ("strided",) * 4 + ("column",)


def test_gradients_of_large_slices_accumulate():
    x = ag.randn(300, 700, requires_grad=True)
    (x[:, 1:] * 2 + x[:, :-1] * 3 + x.T[:-1].T).sum().backward()
    assert np.array_equal(x.grad.numpy(), np.tile([4, *[6] * 698, 2], (300, 1)))


def test_float32_power_is_rounded_like_that_of_float64():
    specials = [0.0, -0.0, 1, -1, -2.5, 3, -3, 0.5, 1e-42, 3e38, np.inf, -np.inf, np.nan]
    random = np.random.default_rng(0)
    x = np.array([*specials, *np.exp(random.uniform(-20, 20, 200))], "f")[:, None]
    y = np.array([*specials, *random.uniform(-8, 8, 60)], "f")
    with np.errstate(all="ignore"):
        expected = (x.astype(float) ** y.astype(float)).astype("f")
    actual = elementwise.evaluate_elementwise(np.power, (x, y))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_factorizations_restore_the_blas_thread_count():
    before, a = threadpool_info(), ag.eye(100) * 4
    assert_close(ag.linalg.cholesky(a), a / 2)
    with pytest.raises(ag.linalg.LinAlgError):
        ag.linalg.cholesky(-a)
    assert threadpool_info() == before


@settings(max_examples=15)
@given(st.data(), st.integers(1, 4), st.integers(1, 30), st.integers(8, 40), st.booleans())
def test_extremum_indices_are_those_of_the_first_extremum_or_nan(data, matrix_count, height, width, is_max):
    arrays = ArrayFactory(data)
    x = arrays.random.choice([-np.inf, 0, 1, 2, np.inf, np.nan], (matrix_count, height, width), p=[0.19] * 5 + [0.05])
    expected = (np.argmax if is_max else np.argmin)(x, 1, keepdims=True)
    assert np.array_equal(searching.find_extremum_indices(x.astype(arrays.dtype), 1, is_max), expected)


def test_cast():
    x = np.random.default_rng(0).standard_normal((211, 333)).T * 1e3
    x[0, :4] = 0, -0.0, 0.5, -0.99
    for source_dtype, target_dtype in itertools.permutations(cast.LLVM_TYPES, 2):
        if "f" in (source_dtype.kind, target_dtype.kind):
            source = x.astype(source_dtype)
            if target_dtype.kind == "b":
                source[1, :3] = np.nan, np.inf, -np.inf
            np.testing.assert_array_equal(
                cast.cast_array(source, target_dtype), source.astype(target_dtype), strict=True
            )
    assert cast.cast_array(x[::2], np.dtype(bool)) is None


def test_float16_casts_round_as_numpy_does():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        singles = halves.astype(np.float32) * np.float32([[1], [1 + 2**-11], [1.7]])
        np.testing.assert_array_equal(ag.tensor(halves).float().numpy(), halves.astype(np.float32), strict=True)
        np.testing.assert_array_equal(ag.tensor(singles).half().numpy(), singles.astype(np.float16), strict=True)


def test_kernels_run_after_workers_are_parked():
    x = np.arange(100_000.0)
    for _ in range(50):
        dispatch.park_workers()
        assert np.array_equal(elementwise.evaluate_elementwise(np.negative, [x]), -x)


def test_new_shapes_reuse_compiled_kernels():
    def step(batch_size, size):
        layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.MaxPool2d(2)
        nn.Sequential(*layers)(ag.randn(batch_size, 3, size, size + 2)).sum().backward()

    step(8, 20)
    step(20, 44)  # large arrays are copied by a kernel too
    miss_count = launch._compile_kernel.cache_info().misses
    for number in range(1, 12):
        step(8 + number, 20 + 2 * number)
    assert launch._compile_kernel.cache_info().misses == miss_count


SMALL_SIZES = st.integers(1, 37)


@settings(max_examples=10)
@given(st.data(), SMALL_SIZES, SMALL_SIZES, SMALL_SIZES, st.sampled_from(["softmax", "log_softmax"]))
def test_softmax_along_outer_axis(data, matrix_count, height, width, name):
    arrays = ArrayFactory(data)
    x = np.ascontiguousarray(arrays(matrix_count, height + 1, width + 1))
    arrays.check_kernel(getattr(softmax, name), OPS[name].forward, x, (1,))


@settings(max_examples=10)
@given(st.data(), SMALL_SIZES, make_pair_strategy(1, 4), make_pair_strategy(1, 3))
def test_window_maxima_are_the_first_of_equal_values(data, channel_count, size, stride):
    arrays, window = ArrayFactory(data), Window(size, stride)
    images, rows = arrays(2, channel_count, 6, 7, levels=4), arrays(channel_count, 11, levels=4)
    arrays.check_kernel(pooling.argmax_pool, pooling_ops._find_argmax_offsets, images, window, 7)
    table = arrays.random.integers(0, 11, size)
    expected = pooling_ops.find_window_maxima.__wrapped__(rows, table)
    np.testing.assert_array_equal(pooling.argmax_windows(rows, table), expected)


@settings(max_examples=10)
@given(st.data(), make_pair_strategy(1, 9), SMALL_SIZES, st.sampled_from([1, 2]))
def test_distances(data, row_counts, width, p):
    arrays = ArrayFactory(data)
    a, b, g = arrays(2, row_counts[0], width), arrays(2, row_counts[1], width), arrays(2, *row_counts)
    arrays.check_kernel(distances.distances_forward, distance_ops._compute_distances, a, b, p)
    out = distances.distances_forward(a, b, p)
    arrays.check_kernel(distances.distances_backward, distance_ops._compute_distances_vjp, g, out, a, b, p)


@settings(max_examples=10)
@given(st.data(), make_pair_strategy(1, 9), SMALL_SIZES, SMALL_SIZES)
def test_sparse_products(data, shape, entry_count, width):
    arrays = ArrayFactory(data)
    pattern = make_pattern(*(arrays.random.integers(0, size, entry_count) for size in shape), shape)
    a, b = arrays(shape[0], width), arrays(shape[1], width)
    arrays.check_kernel(sparse.multiply_sparse, OPS["sparse_matmul"].forward, arrays(entry_count), b, pattern)
    arrays.check_kernel(sparse.sample_product, OPS["sampled_product"].forward, a, b, pattern)


@settings(max_examples=10)
@given(st.data(), SMALL_SIZES, SMALL_SIZES, st.sampled_from(["left", "right"]))
def test_search_sorted(data, boundary_count, value_count, side):
    arrays = ArrayFactory(data)
    boundaries, values = np.sort(arrays(3, boundary_count, levels=9)), arrays(3, value_count, levels=9)
    expected = [np.searchsorted(*rows, side) for rows in zip(boundaries, values)]
    np.testing.assert_array_equal(searching.search_sorted(boundaries, values, side), expected)


@settings(max_examples=10)
@given(st.data(), st.integers(1, 20), SMALL_SIZES, st.booleans())
def test_solve_triangular(data, size, width, is_upper):
    arrays = ArrayFactory(data)
    a = arrays(2, size, size) + 10 * np.eye(size, dtype=arrays.dtype)
    arrays.check_kernel(triangular.solve_triangular, OPS["solve_triangular"].forward, a, arrays(size, width), is_upper)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is for x86")
def test_suite_passes_with_avx2_kernels():
    program = (
        "from autograd_core.backends.cpu.runtime.target import get_host_target; print(get_host_target().vector_bytes)"
    )
    assert (
        run_python("-c", program, AUTOGRAD_CORE_KERNELS="avx2") == f"{min(32, target.get_host_target().vector_bytes)}\n"
    )
    assert " passed" in run_python(
        "-m", "pytest", "-qx", __file__, "-k", "not avx2 and not without", AUTOGRAD_CORE_KERNELS="avx2"
    )


def test_training_without_kernels_or_on_one_thread():
    program = "import sys, nn.demo; print(nn.demo.main(['--epochs=4']) > 0.85, 'llvmlite' in sys.modules)"
    assert run_python("-c", program, AUTOGRAD_CORE_KERNELS="numpy").endswith("True False\n")
    count_threads = "; import threading; print(sum(t.name == 'autograd-core' for t in threading.enumerate()))"
    assert run_python("-c", program + count_threads, OMP_NUM_THREADS="1").endswith("True True\n0\n")


@pytest.mark.parametrize("outlier", [1e8, np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 9, 31])
def test_outlier_does_not_affect_convolution_outside_its_window(outlier, row):
    generator = np.random.default_rng(0)
    images, weight = (generator.standard_normal(shape, np.float32) for shape in [(4, 64, 32, 32), (64, 64, 3, 3)])
    images[1, 5, row, 9] = outlier
    actual = ag.conv2d(ag.tensor(images), ag.tensor(weight), padding=1).numpy()
    with np.errstate(all="ignore"):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(images, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
        expected = np.einsum("nchwij,fcij->nfhw", windows.astype(float), weight, optimize=True)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-2)
