"""The function transforms (grad, jvp, jacobian, vmap), alone and nested; custom Functions; checkpoint."""

import gc
import itertools
import weakref

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.eager.batched_tensor import BATCH_RULES
from nn import torchlike
from tests.helpers.assertions import assert_close, make_normal

W = make_normal(3, 3)


def make_base_function(L):
    return lambda x: (L.tensor(W) @ x.sin()).softmax(0) * x[[1, 1, 0]] + L.where(x > 0, x**3, x.exp())


# Each wrapper maps a function from R³ to R³ to another such function.
WRAPPERS = {
    "grad": lambda L, f: L.func.grad(lambda x: f(x).square().sum()),
    "vjp": lambda L, f: lambda x: L.func.vjp(f, x)[1](x.cos())[0],
    "jvp": lambda L, f: lambda x: L.func.jvp(f, (x,), (x.cos(),))[1],
    "jacobian": lambda L, f: lambda x: L.func.jacrev(f)(x) @ x,
    "vmap": lambda L, f: lambda x: L.func.vmap(lambda row: f(row + x) * x, 1, 1)(L.outer(x, x)[:, :2]).sum(1),
    "checkpoint": lambda L, f: f if L is torch else lambda x: ag.checkpoint(f, x),
}


@pytest.mark.parametrize(
    "names", [*itertools.product(WRAPPERS, repeat=2), *itertools.permutations(WRAPPERS, 3)], ids="-".join
)
def test_transforms_nest_in_any_order(names):
    results = []
    for L in (torchlike, torch):
        f, x = make_base_function(L), L.tensor(make_normal(3) / 2, requires_grad=True)
        for name in names:
            f = WRAPPERS[name](L, f)
        y = f(x)
        y.sum().backward()
        results.append((y, x.grad))
    for actual, expected in zip(*results):
        assert_close(actual, expected, 1e-8)


def test_transforms_preserve_float_and_array_types():
    assert ag.grad(lambda x: x * ag.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ag.grad(ag.grad(ag.grad(lambda x: x**4)))(2) == 48
    value, (dx, dy) = ag.value_and_grad(lambda x, y, z: np.sum(x * y) * z, argnums=(0, 1))(np.ones(2), 3.0, 2)
    assert (value, type(value), dx.tolist(), dy) == (12, float, [6, 6], 4)
    x, v = make_normal(5), make_normal(5, seed=1)
    hessian = ag.hessian(rosenbrock := lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))(x)
    from scipy.optimize import rosen_hess

    assert_close(hessian, rosen_hess(x))
    assert_close(ag.hvp(rosenbrock, x, v), hessian @ v)
    assert isinstance(ag.vmap(np.sin)(x), np.ndarray)
    assert ag.vjp(np.exp, 0.0)[1](3.0) == (3,)
    assert ag.jvp(lambda a, b: (a * b, 7.0), (2.0, 3.0), (1.0, 10.0)) == ((6, 7), (23, 0))


def test_transforms_take_complex_values():
    z, v = 1 + 2j, 3 - 1j
    assert ag.grad(lambda z: abs(z) ** 2)(z) == pytest.approx(2 * z)
    assert ag.jvp(lambda z: (z * z, ag.conj(z), abs(z) ** 2, 1j), (z,), (v,))[1] == pytest.approx(
        (2 * z * v, v.conjugate(), 2 * (z.conjugate() * v).real, 0)
    )
    assert ag.vjp(lambda z, unused: z * z, z, z)[1](v) == (v * (2 * z).conjugate(), 0)
    for transform in ag.grad, ag.jacobian, ag.hessian:
        with pytest.raises(TypeError, match="must return real values, got dtype=complex128"):
            transform(lambda z: z * z)(z)


def test_custom_function_and_checkpoint_return_complex_and_real_outputs():
    class SquareAndReal(ag.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z, z.real.clone()

        @staticmethod
        def backward(ctx, g_square, g_real):
            return g_square * 2 * ctx.saved_tensors[0].conj() + g_real

    for f in SquareAndReal.apply, lambda z: ag.checkpoint(lambda z: (z * z, z.real), z):
        (square, real), pullback = ag.vjp(f, ag.tensor([1 + 2j]))
        assert (square.tolist(), real.tolist(), real.dtype) == ([-3 + 4j], [1], ag.float32)
        assert pullback((ag.tensor([1j]), ag.ones(1)))[0].tolist() == [5 + 2j]


def test_output_returned_twice_has_its_own_jacobian_each_time():
    w = ag.tensor([2.0, 3.0], requires_grad=True)
    for block in ag.jacobian(lambda x: (x * w,) * 2)(ag.ones(2)):
        assert block.tolist() == [[2, 0], [0, 3]]


def test_pullback_is_unaffected_by_output_mutation():
    outputs, pullback = ag.vjp(lambda x: {"a": x * 2, "b": x * 3}, ag.ones(1, requires_grad=True))
    outputs.pop("a").mul_(5)
    assert pullback({"b": ag.ones(1), "a": ag.ones(1)})[0].item() == 5


def test_duplicate_argnums_raise():
    with pytest.raises(ValueError, match="twice"):
        ag.grad(lambda x, y: x * y, (0, -2))(1.0, 2.0)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_0d_sample_is_promoted_as_scalar(shape):
    for batch_dtype, shared_dtype in itertools.product([ag.float32, ag.float64, ag.int32, ag.int64, ag.bool], repeat=2):
        batch, shared = ag.ones(3, dtype=batch_dtype), ag.ones(shape, dtype=shared_dtype)
        for f in ag.mul, ag.div, lambda x, y: ag.where(x > 0, x, y):
            assert ag.vmap(f, (0, None))(batch, shared).dtype == f(batch[0], shared).dtype


def test_pytree_arguments_and_has_aux():
    params = {"w": ag.ones(2), "more": [ag.ones(()), ag.ones(3)]}
    grads, aux = ag.grad(lambda p: (p["w"].sum() * p["more"][0], p["w"] * 2), has_aux=True)(params)
    assert (grads["w"].tolist(), [g.tolist() for g in grads["more"]], aux.tolist()) == ([1, 1], [2, [0, 0, 0]], [2, 2])
    assert not aux.requires_grad
    assert not grads["w"].requires_grad
    (a_by_x, a_by_y), (b_by_x, _) = ag.jacobian(lambda x, y: (x * y, x.sum()), (0, 1))(ag.ones(2), ag.tensor(3.0))
    assert (a_by_x.tolist(), a_by_y.tolist(), b_by_x.tolist()) == ([[3, 0], [0, 3]], [1, 1], [1, 1])


def test_grad_result_is_differentiable_and_does_not_set_grad():
    w = ag.scalar(2.0)
    gradient = ag.grad(lambda x: w * x * x)(ag.tensor(3.0))
    assert w.grad is None
    gradient.backward()
    assert w.grad.item() == 6
    with ag.no_grad():
        assert ag.grad(lambda x: w * x * x)(ag.tensor(3.0)).item() == 12


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: ag.grad(np.sin)(np.ones(2)), "use jacobian"),
        (lambda: ag.grad(np.sum)(np.arange(2)), "floating-point"),
        (lambda: ag.grad(lambda x: None)(1.0), "NoneType"),
        (lambda: ag.grad(np.sum, 1)(1.0), "argnums=1"),
        (lambda: ag.vmap(ag.add)(ag.ones(2), ag.ones(3)), "one batch size"),
        (lambda: ag.vmap(lambda x: x if x > 0 else -x)(ag.ones(2)), "ag.where"),
        (lambda: ag.vmap(lambda x: x.numpy())(ag.ones(2)), "cannot be read"),
        (lambda: ag.vmap(lambda x: x[x > 0])(ag.ones(2, 2)), "compute a shape"),
        (lambda: ag.vmap(lambda x: x + ag.randn(()))(ag.ones(2)), "same random numbers"),
        (lambda: ag.vmap(lambda x: ag.zeros(()).add_(x))(ag.ones(2)), "unbatched tensor"),
        (lambda: ag.vmap(lambda x: ag.zeros(2).__setitem__(0, x))(ag.ones(2)), "unbatched tensor"),
        (lambda: ag.vmap(nn.BatchNorm1d(2))(ag.ones(3, 4, 2)), "batch norm cannot train"),
        (lambda: ag.vmap(lambda x: x.sum().backward())(ag.ones(2, requires_grad=True)), "ag.grad"),
    ],
)
def test_invalid_call_raises(invalid_call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        invalid_call()


def apply_writes(x, i):
    out = ag.zeros_like(x)
    out[0] = x[1] * 2
    out.T[1].add_(x[:, 0])
    return out


@pytest.mark.parametrize(
    "function",
    [
        apply_writes,
        lambda x, i: x[i] + x[:, i] + ag.tensor(W)[i, i] + x[i, [0, 1, 1]],
        lambda x, i: x.max(1).values + x.sort(0).values[0] + x.median() + x.prod(0) + x.var() + x.float().sum(),
        lambda x, i: F.cross_entropy(x[0], i) + F.one_hot(i, 3) + F.embedding(i, x) + nn.SVMLoss()(x[1], i),
        lambda x, i: ag.linalg.svd(x).S + ag.linalg.qr(x).R + ag.linalg.eigh(x + x.T)[0] + ag.linalg.slogdet(x).sign,
        lambda x, i: np.einsum("ij,jk->ik", x, W) + np.diag(x) + np.dot(W, x[0]) + x.detach(),
        lambda x, i: ag.vmap(lambda row, j: row[j] * x[i, j])(x, ag.stack([i, i * 0, i])),
    ],
)
def test_vmap_matches_loop(function):
    x, i = ag.tensor(make_normal(4, 3, 3), requires_grad=True), ag.tensor([2, 0, 1, 2])
    batched, looped = ag.vmap(function)(x, i), ag.stack([function(x[n], i[n]) for n in range(4)])
    assert_close(batched, looped, 1e-6)
    assert_close(*(ag.autograd.grad(y.sin().sum(), x)[0] for y in (batched, looped)), 1e-6)


def test_per_sample_gradients_need_no_loop(monkeypatch):
    monkeypatch.delitem(BATCH_RULES, "fallback")
    layers = nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16, 5)).double()
    x, y = ag.tensor(make_normal(6, 3, 8, 8)), ag.arange(6) % 5

    def compute_loss(weights, image, label):
        return F.cross_entropy(nn.functional_call(model, weights, image[None]), label[None])

    per_sample = ag.vmap(ag.grad(compute_loss), (None, 0, 0))(model.state_dict(), x, y)
    for n in range(6):
        model.zero_grad()
        F.cross_entropy(model(x[n : n + 1]), y[n : n + 1]).backward()
        for name, p in model.named_parameters():
            assert_close(per_sample[name][n], p.grad)


class ExpAndScaled(ag.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, factor):
        out = x.exp()
        ctx.save_for_backward(x, w, out)
        ctx.factor = factor
        return out, (x * w * factor).sum(), x.argmax()

    @staticmethod
    def backward(ctx, g_out, g_sum, _):
        x, w, out = ctx.saved_tensors
        return g_out * out + g_sum * w * ctx.factor, g_sum * x * ctx.factor if ctx.needs_input_grad[1] else None, None


class InNumPy(ag.autograd.Function):
    @staticmethod
    def forward(x):
        return ag.tensor(np.sin(x.numpy()))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return ag.tensor(g.numpy() * np.cos(ctx.saved_tensors[0].numpy()))


class Cached(ag.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def test_custom_function_supports_gradcheck_vmap_and_hessian():
    assert ag.gradcheck(lambda x, w: ExpAndScaled.apply(x, w, 3), [make_normal(3), 0.5], order=2)

    def f(x):
        return sum(ExpAndScaled.apply(x, x[0], 2)[:2]).sum()

    x = make_normal(2, 3)
    assert_close(ag.vmap(ag.hessian(f))(x), ag.vmap(ag.hessian(lambda x: (x.exp() + 2 * x[0] * x.sum()).sum()))(x))


@pytest.mark.parametrize("function", [InNumPy, Cached])
def test_once_differentiable_custom_function_rejects_second_derivative(function):
    assert ag.gradcheck(function.apply, [make_normal(3)])
    with pytest.raises(RuntimeError, match=f"{function.__name__} has no second derivative"):
        ag.grad(ag.grad(lambda x: function.apply(x) + x * x))(1.0)


def test_checkpoint_frees_activations_and_preserves_results():
    def run_model(call):
        ag.manual_seed(0)
        block = nn.Sequential(nn.Linear(30, 30), nn.BatchNorm1d(30), nn.Dropout(), nn.Tanh())
        hidden = []
        block[0].register_forward_hook(lambda module, inputs, out: hidden.append(weakref.ref(out._value)))
        x = ag.randn(40, 30, requires_grad=True)
        outside = x.exp()
        a, b = call(lambda x, n: (block(x) * outside, x[0] * n), call(block, x), 2)
        gc.collect()
        is_alive = [array_ref() is not None for array_ref in hidden]
        (a.sum() + b.sum()).backward()
        return is_alive, [x.grad, *(p.grad for p in block.parameters()), *block.buffers(), ag.rand(3)]

    (is_alive_without_checkpoint, reference), (is_alive, checkpointed) = (
        run_model(lambda f, *xs: f(*xs)),
        run_model(ag.checkpoint),
    )
    assert (is_alive_without_checkpoint, is_alive) == ([True, True], [False, False])
    for actual, expected in zip(checkpointed, reference):
        assert_close(actual, expected, 1e-2 if abs(expected).max() < 1e-3 else 1e-5)


def test_checkpoint_detects_modified_weight():
    layer = nn.Linear(2, 2)
    loss = ag.checkpoint(layer, ag.ones(2)).sum()
    layer.weight.data += 1
    with pytest.raises(RuntimeError, match="different result"):
        loss.backward()


def test_output_marked_non_differentiable_is_constant():
    class SquareAndSign(ag.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            sign = x.sign()
            ctx.save_for_backward(x)
            ctx.mark_non_differentiable(sign)
            return x * x, sign

        @staticmethod
        def backward(ctx, g, g_sign):
            return 2 * g * ctx.saved_tensors[0] + g_sign

    x = ag.tensor([3.0, -1.0], requires_grad=True)
    square, sign = SquareAndSign.apply(x)
    (square * sign).sum().backward()
    assert (sign.requires_grad, x.grad.tolist()) == (False, [6, 2])


def test_jvp_uses_custom_function_jvp():
    class ReversedSquare(ag.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return -2 * ctx.saved_tensors[0] * gradient, None

        @staticmethod
        def jvp(ctx, tangent, _):
            return 2 * ctx.saved_tensors[0] * tangent

    def function(x):
        return ReversedSquare.apply(x * 2, 1)

    assert ag.jvp(function, (3.0,), (1.0,)) == (36, 24)
    assert ag.grad(function)(3.0) == -24
    assert ag.grad(lambda x: ag.jvp(function, (x,), (1.0,))[1])(3.0) == 8


@pytest.mark.parametrize("read", ["x.numpy()", "x.detach().numpy()", "x.item()", "x.tolist()"])
def test_backward_that_extracts_values_has_no_second_derivative(read):
    class Sine(ag.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ag.tensor(np.cos(eval(read, {"x": ctx.saved_tensors[0]})))

    first = ag.grad(lambda x: Sine.apply(x) * x)
    assert first(1.0) == pytest.approx(np.cos(1) + np.sin(1))
    with pytest.raises(RuntimeError, match="no second derivative"):
        ag.grad(first)(1.0)
