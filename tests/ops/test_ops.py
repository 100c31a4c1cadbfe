"""Every op in the registry, against central differences and against PyTorch."""

import math

import numpy as np
import pytest

import autograd_core as ag
from autograd_core.op import OPS, Family, Op
from autograd_core.ops import elementwise
from tests.cases.ops import (
    CASES,
    DIFFERENTIABLE_ELEMENTWISE_OPS,
    DOMAINS,
    FACTOR_OP_NAMES,
    OP_NAMES,
    PUBLIC_OPS,
    UNIT,
    X,
    Y,
    count_operands,
)
from tests.helpers.assertions import assert_close, assert_matches_torch, compute_derivatives, make_normal


@pytest.mark.parametrize("name", [name for name in OP_NAMES if name not in CASES or CASES[name][1]])
def test_against_pytorch(name):
    assert_matches_torch(*CASES[name])


@pytest.mark.parametrize("name", [name for name in OP_NAMES if OPS[name].differentiable])
def test_against_central_differences(name):
    function, _, arrays = CASES[name]
    assert ag.gradcheck(function, [ag.tensor(array) for array in arrays], order=2)


@pytest.mark.parametrize("op", [op for op in PUBLIC_OPS if op.family in (Family.REDUCTION, Family.SLICEWISE)], ids=str)
def test_reduction_over_multiple_dims(op):
    """Reducing over several dims equals reducing over one dim that merges them."""
    function, options = getattr(ag, op.name), {"keepdim": True} if op.family is Family.REDUCTION else {}
    x = DOMAINS.get(op.name, X).reshape(2, 3, 2)

    def reduce_separate_dims(x):
        return function(x, (0, 2), **options).transpose(0, 1).flatten(1)

    def reduce_merged_dim(x):
        return function(x.transpose(0, 1).flatten(1), 1, **options)

    for a, b in zip(
        compute_derivatives(ag, reduce_separate_dims, [x], 2),
        compute_derivatives(ag, reduce_merged_dim, [x], 2),
        strict=True,
    ):
        assert_close(a, b)


@pytest.mark.parametrize(
    ("name", "vjp", "order"),
    [
        ("sin", lambda g, out, x: -g * elementwise.cos(x), 1),
        ("tanh", lambda g, out, x: g * (1 - out * out) * 1.001, 1),
        ("softmax", lambda g, out, x, axes: g * 0, 1),  # would pass if all output weights were 1
        ("exp", lambda g, out, x: g * (out.detach() if isinstance(out, ag.Tensor) else out), 2),  # a cached value
    ],
)
def test_incorrect_vjp_fails_both_checks(name, vjp, order, monkeypatch):
    monkeypatch.setattr(OPS[name], "vjps", (vjp,))
    with pytest.raises(ag.GradcheckError, match=f"order {order}, input 0, element"):
        test_against_central_differences(name)
    with pytest.raises(AssertionError):
        test_against_pytorch(name)


SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 0.3, -8.0, 1 / 3, 2.0, 1000.0, -1000.0, 1e308, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("op", [op for op in DIFFERENTIABLE_ELEMENTWISE_OPS if count_operands(op) <= 2], ids=str)
def test_scalar_and_array_results_match(op):
    function = getattr(ag, op.name)
    for point in zip(*(axis.ravel() for axis in np.meshgrid(*[SPECIAL_VALUES] * count_operands(op)))):
        scalars = [ag.scalar(value) for value in point]
        arrays = [ag.tensor(np.full(2, value), requires_grad=True) for value in point]
        scalar_output, array_output = function(*scalars), function(*arrays)
        scalar_output.backward()
        array_output.sum().backward()
        for scalar, array in [(scalar_output, array_output), *((s.grad, a.grad) for s, a in zip(scalars, arrays))]:
            assert scalar.dtype == ag.float64
            np.testing.assert_allclose(scalar.item(), array[0].item(), rtol=1e-12, atol=1e-15, err_msg=str(point))


@pytest.mark.parametrize("op", DIFFERENTIABLE_ELEMENTWISE_OPS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_and_large_array_results_match(op, dtype):
    """Small arrays use the fast paths; large arrays save fewer values and use kernels."""
    results = []
    for copy_count in (1, 1001):
        inputs = [np.tile(x, (copy_count, 1)) for x in (DOMAINS.get(op.name, X), Y, UNIT)][: count_operands(op)]
        inputs = [ag.tensor(x.astype(dtype), requires_grad=True) for x in inputs]
        out = getattr(ag, op.name)(*inputs)
        out.backward(np.tile(Y, (copy_count, 1)))
        results.append([out[-3:], *(x.grad[-3:] for x in inputs)])
    for small, large in zip(*results):
        assert small.dtype == large.dtype == dtype
        assert_close(large, small, 1e-5 if dtype is np.float32 else 1e-13)


@pytest.mark.parametrize("name", [name for name in OP_NAMES if name not in ("batch_norm", *FACTOR_OP_NAMES)])
def test_under_vmap(name):
    """Batch each operand in turn, then all of them: values and gradients must match a loop."""
    function, _, arrays = CASES[name]
    for batched in [*([index] for index in range(len(arrays))), range(len(arrays))]:
        dims = tuple(0 if index in batched else None for index in range(len(arrays)))
        inputs = [
            np.stack([a, a * 0.9 if a.dtype.kind == "f" else a[::-1]]) if d == 0 else a for a, d in zip(arrays, dims)
        ]

        def run_loop(*xs):
            return ag.stack([function(*[x[n] if d == 0 else x for x, d in zip(xs, dims)]) for n in range(2)])  # noqa: B023

        for a, b in zip(
            compute_derivatives(ag, ag.vmap(function, dims), inputs, 2),
            compute_derivatives(ag, run_loop, inputs, 2),
            strict=True,
        ):
            assert_close(a, b)


@pytest.mark.parametrize("name", [name for name in OP_NAMES if name not in ("logabsdet", *FACTOR_OP_NAMES)])
def test_under_compile(name):
    """Replay with other values than were traced. The excluded ops fall back to eager execution."""
    function, _, arrays = CASES[name]

    def step(*xs):
        out = function(*xs)
        leaves = [x for x in xs if x.requires_grad]
        return [out.detach().clone(), *(ag.autograd.grad((out * out).sum(), leaves) if out.requires_grad else ())]

    compiled = ag.compile(step)
    for scale in 1.0, 0.95, 0.9:
        xs = [ag.tensor(a * scale, requires_grad=True) if a.dtype.kind == "f" else ag.tensor(a) for a in arrays]
        for actual, expected in zip(compiled(*xs), step(*xs), strict=True):
            assert_close(actual, expected)
    assert not compiled.report().eager


def test_static_argument_may_change_between_compiled_calls():
    def apply_layer_norm(x, eps):
        return OPS["layer_norm"](x, x[0], x[1], (1, 100, 1), eps, 1.0)

    compiled, x = ag.compile(apply_layer_norm), ag.tensor(make_normal(90, 100))
    for eps in 0.1, 0.2, 0.3, 0.4:
        assert_close(compiled(x, eps), apply_layer_norm(x, eps))
    assert not compiled.report().eager


def test_vjp_with_wrong_gradient_shape_raises():
    probe = Op("probe", lambda x: x.sum(1, keepdims=True), lambda g, out, x: g, registered=False)
    with pytest.raises(ValueError, match=r"shape \(3, 1\) for an operand of shape \(3, 4\)"):
        probe(ag.tensor(X, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(("alpha", "cause"), [("1", "must be a number"), (ag.scalar(1.0), "no derivative for alpha")])
def test_static_argument_must_be_constant_number(alpha, cause):
    with pytest.raises(TypeError, match=cause):
        ag.elu(X, alpha)


def test_node_saves_only_values_that_vjp_reads():
    probe = Op(
        "probe",
        lambda x, y: x + y,
        lambda g, out, x, y: g * y + 0 * x.ndim,
        lambda g, out, x, y: g * out,
        registered=False,
    )
    x, y = ag.ones(10_000, requires_grad=True), ag.ones(10_000)
    is_saved = [isinstance(value, np.ndarray) for value in probe(x, y).grad_fn.saved]
    assert is_saved == [False, False, True]
