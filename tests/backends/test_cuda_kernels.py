"""Generated CUDA kernels against the NumPy definitions that they are traced from, eagerly and in a CUDA graph."""

import inspect
import math
import random
import threading

import numpy as np
import pytest

import autograd_core as ag
import nn
from autograd_core.backends.cuda import array, driver
from autograd_core.backends.cuda.array import allocate_array, make_layout, on_gpu, on_host, try_generated_kernels
from autograd_core.backends.cuda.graph import Graph
from autograd_core.backends.cuda.lazy import LazyArray, as_lazy
from autograd_core.backends.cuda.lowering import products
from autograd_core.backends.cuda.lowering.random import compute_mask
from autograd_core.backends.cuda.nodes import Input
from autograd_core.backends.cuda.schedule import Store
from autograd_core.backends.cuda.symbolic import ZERO, make_variable, ravel_index, unravel_index
from autograd_core.backends.splitmix import compute_mask_on_host
from autograd_core.backends.window import Window
from autograd_core.op import OPS
from autograd_core.ops import convolution, pooling, recurrent
from tests.helpers import cuda_emulator, fake_cupy

SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 30.0, -30.0, 1e-40, 1e30, math.inf, -math.inf, math.nan]
CUPY_ONLY_OPS = {
    "remainder",
    "floor_divide",
    "digamma",
    "polygamma",
    "lgamma",
    "erfinv",
    *("gamma", "rgamma", "gammasgn", "beta", "betaln", "zeta", "gammainc", "gammaincc", "betainc", "erfcx", "ndtri"),
    *("log_ndtr", "jv", "yv", "iv", "kv", "ive", "kve", "cbrt"),
    "bitwise_left_shift",
    "bitwise_right_shift",
}  # these or their VJPs have no C expression
ELEMENTWISE_OPS = [op for op in OPS.values() if op.is_elementwise and op.name not in CUPY_ONLY_OPS]


@pytest.fixture(autouse=True)
def compile_with_nvrtc(gpu, request):
    """Check that each kernel that the emulator loaded also compiles with NVRTC."""
    previous_sources = set(cuda_emulator.sources)
    yield
    for source in cuda_emulator.sources - previous_sources:
        assert driver.compile_kernel(source, 90).startswith(b"\x7fELF")


def draw_normal(*shape, dtype="f"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def run_in_graph(function, arrays):
    inputs = [Input(x.shape, x.dtype, ()) for x in arrays]
    results = function(*map(LazyArray, inputs))
    stores = [Store(result.node, Input(result.shape, result.dtype, ())) for result in results]
    graph = Graph([*inputs, *(store.target for store in stores)], stores, [as_lazy(False)])
    graph.instantiate(allocate_array(make_layout((graph.plan.arena_size + 1,), np.dtype(np.uint8))))
    outputs = [allocate_array(make_layout(result.shape, result.dtype)) for result in results]
    operands = [*map(on_gpu, arrays), *outputs]
    graph.run(*[x.address for x in operands])
    return outputs


def assert_matches_numpy(function, *arrays, is_elementwise=False):
    """`function` returns a list of arrays. The tolerance is relative to each element, or else to the maximum."""
    with np.errstate(all="ignore"):
        expected_results = function(*arrays)
    eager_results = try_generated_kernels(function, [*map(on_gpu, arrays)])
    assert eager_results is not None, "it has no generated kernel"
    for results in (eager_results, run_in_graph(function, arrays)):
        for actual, expected in zip(map(on_host, results), map(np.asarray, expected_results), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            tolerance = {"f": 2e-5, "d": 1e-12}.get(actual.dtype.char, 0)
            scale = 0.1 if is_elementwise else np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale)


@pytest.mark.parametrize("op", ELEMENTWISE_OPS, ids=lambda op: op.name)
def test_elementwise_op_and_its_vjps(op):
    if op.vjps:
        operand_count = {"_compute_zero_vjp": 1 + (op.name == "heaviside")}.get(op.vjps[-1].__name__)
        operand_count = operand_count or len(inspect.signature(op.vjps[-1]).parameters) - 2
    else:
        operand_count = getattr(op.forward, "nin", None) or len(inspect.signature(op.forward).parameters)

    def evaluate(*arrays):
        results = []
        for g, *operands in (arrays[: operand_count + 1], arrays[operand_count + 1 :]):
            operands[: op.condition_count] = [x > 0 for x in operands[: op.condition_count]]
            results.append(out := op.forward(*operands))
            results += [vjp(g, out, *operands) for vjp in op.vjps if vjp]
        return results

    generator = np.random.default_rng(0)
    values = [*SPECIAL_VALUES, *generator.standard_normal(10), *generator.random(6)]
    dtypes, values = ("b?", range(-4, 5)) if op.name.startswith("bitwise") else ("fd", values)
    arrays = [generator.choice(values, 600).astype(dtype) for dtype in dtypes for _ in range(operand_count + 1)]
    assert_matches_numpy(evaluate, *arrays, is_elementwise=True)


@pytest.mark.parametrize(
    "constructor",
    [
        "SGD(ps, 0.1)", "SGD(ps, 0.1, 0.9, weight_decay=0.1, nesterov=True)", "Adam(ps)", "AdamW(ps, amsgrad=True)",
        "RMSprop(ps, momentum=0.5)", "Adagrad(ps)", "Adadelta(ps)",
    ],
)  # fmt: skip
def test_optimizer_update(constructor, monkeypatch):
    monkeypatch.setattr("autograd_core.backends.cuda.cupy_adapter.call", None)  # so that only generated kernels run
    results = []
    for device, wrap in [("cpu", lambda f: f), ("cuda", lambda f: f), ("cuda", ag.compile)]:
        parameter = ag.tensor(draw_normal(33, 9), requires_grad=True, device=device)
        step = wrap(eval(constructor, vars(nn.optim) | {"ps": [parameter]}).step)
        for scale in (1, -2, 3):
            parameter.grad = ag.tensor(draw_normal(9, 33).T * scale, device=device)
            step()
        results.append(parameter.numpy())
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *[((5, 3), (1,)), ((5, 3), (0,)), ((300, 70), (1,)), ((70, 300), (0,)), ((3, 1000), (1,)), ((2, 1, 3), (1,))],
        *[
            ((70_001,), (0,)),
            ((9001, 3), (0,)),
            ((37, 3, 17, 19), (0, 2, 3)),
            ((4, 50, 6), (1,)),
            ((2, 3, 9001), (0, 2)),
        ],
    ],
)
def test_reduction(shape, axes):
    def compute_reductions(x, with_nan):
        centred = x - x.sum(axes, keepdims=True) / 7
        extremes = with_nan.max(axes), with_nan.argmin(axes[0]), (x * 9).astype(np.int8).min(axes)
        return [centred, (centred * centred).sum(axes), *extremes, (x > 0).sum(axes), (x > 2).any(axes), (x < 2).all()]

    x = draw_normal(*shape, dtype="fd"[len(shape) % 2])
    assert_matches_numpy(compute_reductions, x, np.where(x > 1.9, np.nan, x.round()))


@pytest.mark.parametrize("tile_shape", products.TILE_SHAPES, ids=str)
def test_each_tiling(tile_shape, monkeypatch):
    generator = random.Random(str(tile_shape))
    m, n, k = (generator.randint(1, 150) for _ in range(3))
    dtype = generator.choice("fdl") if tile_shape[2] == 4 else "f"

    def choose_tiling(sizes, itemsize, load_cost):
        tilings = [t for t in products.list_tilings(sizes, itemsize) if (t.m, t.n, t.thread_m) == tile_shape]
        return generator.choice(tilings)

    monkeypatch.setattr(products, "choose_tiling", choose_tiling)
    a, b = ((draw_normal(*shape) * 9).astype(dtype) for shape in [(2, m, 5 * k), (5 * k, n)])
    assert_matches_numpy(lambda a, b, index, bt: [np.maximum(a @ b, 1), index.mT @ bt.T], a, b, a.mT.copy(), b.T.copy())


@pytest.mark.parametrize("dtype", "fd")
def test_library_product(dtype, monkeypatch):
    monkeypatch.setattr(products, "MIN_LIBRARY_MULTIPLY_ADDS", 1)
    monkeypatch.setattr(products, "MIN_LIBRARY_SIZE", 1)
    a, b = draw_normal(3, 20, 31, dtype=dtype), draw_normal(3, 31, 17, dtype=dtype)
    assert_matches_numpy(lambda a, b: [a @ b + 1, b.mT @ a.mT, a @ a.mT, a.mT @ a, a @ b[0]], a, b)


@pytest.mark.parametrize("seed", range(12))
def test_convolution_and_pooling(seed):
    generator = random.Random(seed)
    size, stride, padding, dilation = (
        tuple(generator.randint(*bounds) for _ in "hw") for bounds in [(1, 4), (1, 3), (0, 2), (1, 2)]
    )
    window = Window(size, stride, padding, dilation, groups := generator.randint(1, 3))
    pool = window._replace(padding=(0, 0), groups=1)
    x = draw_normal(generator.randint(1, 5), 3 * groups, *(span + generator.randint(0, 9) for span in window.span))
    w = draw_normal(generator.randint(1, 7) * groups, 3, *size)

    def evaluate(x, w):
        out, pooled = convolution.conv2d(x, w, w[:, 0, 0, 0], window), pooling.max_pool2d(np.round(x), pool)
        gradients = (
            convolution.conv2d_input_gradient(out, w, window, x.shape),
            convolution.conv2d_weight_gradient(out, x, window),
        )
        unpooled = [
            op.vjps[0](pooled, None, np.round(x), pool, *rest)
            for op, rest in [(pooling.max_pool2d, ()), (pooling.avg_pool2d, (0.5,))]
        ]
        return [out, pooled, *gradients, *unpooled]

    assert_matches_numpy(evaluate, x, w)


@pytest.mark.parametrize(("name", "unit_count"), [("tanh", 1), ("relu", 70), ("gru", 37), ("lstm", 20), ("gru", 257)])
def test_recurrence(name, unit_count):
    cell = recurrent.CELLS[name]
    gate_size = cell.gate_count * unit_count

    def evaluate(input_projection, state, w, b):
        out = recurrent.recur(input_projection, state, w, b, cell)
        return [out, *recurrent.recur.joint_vjp(out, out, input_projection, state, w, b, cell)]

    shapes = (3, 2, gate_size), (2, cell.state_count * unit_count), (gate_size, unit_count), (gate_size,)
    assert_matches_numpy(evaluate, *[draw_normal(*shape) / unit_count**0.5 for shape in shapes])


@pytest.mark.parametrize("seed", range(16))
def test_random_views(seed):
    def evaluate(x, indices):
        generator, results = random.Random(seed), []
        for _ in range(12):
            axis, size = generator.choice(list(enumerate(x.shape)))
            divisor = generator.choice([d for d in range(1, x.size + 1) if x.size % d == 0])
            part = slice(generator.randrange(size), None, generator.choice([1, 2, -1, -3]))
            leading_slices = (slice(None),) * axis
            x = generator.choice(
                [
                    lambda x=x: x.transpose(tuple(generator.sample(range(x.ndim), x.ndim))),
                    lambda x=x, divisor=divisor: x.reshape(divisor, 1, -1),
                    lambda x=x, leading_slices=leading_slices, part=part, axis=axis: np.concatenate(
                        [x[*leading_slices, part] * 2, x], axis
                    ),
                    lambda x=x, leading_slices=leading_slices, part=part: OPS["index_put"](
                        x, x[*leading_slices, part] + 1, (*leading_slices, part)
                    ),
                    lambda x=x, leading_slices=leading_slices: x[*leading_slices, indices],
                    lambda x=x, axis=axis: x - x.sum(axis, keepdims=True) / 8,
                ]
            )()
            results.append(x)
        return results[3::4]

    assert_matches_numpy(evaluate, draw_normal(4, 6, 5), np.array([0, -1, 0]))


def test_symbolic_indices_match_integer_arithmetic():
    def evaluate(index, value):
        atoms = [value if atom.name else evaluate(atom.dividend, value) // atom.divisor for atom, _ in index.terms]
        return index.offset + sum(atom * coefficient for atom, (_, coefficient) in zip(atoms, index.terms))

    generator, shapes = random.Random(0), [(4, 6, 5), (2, 3, 20), (10, 12, 1), (8, 3, 5), (2, 30, 2)]
    for _ in range(200):
        flat, expected = make_variable("i", 120) + ZERO, np.arange(120)
        for shape in generator.choices(shapes, k=3):
            order = generator.sample(range(3), 3)
            assert ravel_index(unravel_index(flat, shape), shape) == flat
            flat = ravel_index([unravel_index(flat, shape)[axis] for axis in order], [shape[axis] for axis in order])
            expected = np.ravel_multi_index(np.array(np.unravel_index(expected, shape))[order], np.array(shape)[order])
        assert evaluate(flat, np.arange(120)).tolist() == expected.tolist()


def test_dropout_masks():
    mask = on_host(try_generated_kernels(compute_mask, (on_gpu(draw_normal(1)), 1234567.0, (300, 200), 0.3)))
    assert np.array_equal(mask, compute_mask_on_host(1234567.0, (300, 200), 0.3, np.dtype("f")))
    # SplitMix64's first output for the seed 0 is 0xE220A8397B1DCDAF.
    assert [compute_mask_on_host(0.0, (), high / 2**32, np.dtype("f")) for high in (0xE220A839, 0xE220A83A)] == [0, 1]
    x, results = ag.ones(300, 200, device="cuda"), []
    for seed in (0, 0, 1):
        ag.manual_seed(seed)
        fake_cupy.copies.clear()
        results += [ag.dropout(x, 0.25, True), ag.dropout(x, 0.25, True)]
        assert not fake_cupy.copies["to_gpu"]
    first, second, repeated, _, other = (result.numpy() > 0 for result in results[:5])
    assert np.array_equal(first, repeated)
    for keep_mask, expected in [
        (first, 0.75),
        (first & second, 0.5625),
        (first & other, 0.5625),
        (first[:, 1:] & first[:, :-1], 0.5625),
    ]:
        assert keep_mask.mean() == pytest.approx(expected, abs=0.01)


def test_new_shapes_reuse_eager_kernels(monkeypatch):
    sources, load_kernel = set(), driver.load_kernel
    monkeypatch.setattr(driver, "load_kernel", lambda source: sources.add(source) or load_kernel(source))
    for row_count in range(33, 64):
        x = ag.ones(row_count, 7 + row_count % 2, device="cuda")
        assert ((x * row_count).tanh() + x[0]).sum(1).tolist() == [2 * x.shape[1]] * row_count
    assert len(sources) < 12


def test_branch_on_float_argument_uses_its_value():
    x = on_gpu(np.ones(2, "f"))
    results = [
        try_generated_kernels(lambda x, scale: 1 / (x * scale) if scale < 1 else x, (x, scale))
        for scale in (0.0, -0.0, 2.0)
    ]
    assert [on_host(result)[0] for result in results] == [math.inf, -math.inf, 1]


def test_cupy_fallback_matches_generated_kernels(monkeypatch):
    results = []
    for uses_generated_kernels in (True, False):
        monkeypatch.setattr(array, "uses_generated_kernels", uses_generated_kernels)
        ag.manual_seed(0)
        layers = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
        model, data = nn.Sequential(*layers).cuda(), (ag.randn(8, 1, 6, 6), ag.randint(2, (8,)))
        results.append(nn.fit(model, data, epochs=3, progress=False).loss)
    assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_cupy_fallback_dropout_masks_match_cpu(monkeypatch):
    monkeypatch.setattr(array, "uses_generated_kernels", False)
    results = []
    for device in "cpu", "cuda":
        ag.manual_seed(0)
        results.append(nn.Dropout()(ag.ones(2, 3, 4, 4, device=device)).tolist())
    assert results[0] == results[1]


def test_another_thread_launches_kernels():
    x, results = ag.ones(3, device="cuda"), []
    (thread := threading.Thread(target=lambda: results.append((x + x).tolist()))).start()
    thread.join()
    assert results == [[2, 2, 2]]
