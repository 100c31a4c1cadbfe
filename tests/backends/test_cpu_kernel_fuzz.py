"""The public ops on kernels, with random shapes and layouts and between guard pages, against float64 NumPy.

A kernel that accesses a guard page crashes the process; pytest's fault handler then prints the traceback.
"""

import gc
import os
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.backends import dispatch
from autograd_core.tensors import wrap_value
from tests.helpers.assertions import assert_close
from tests.helpers.guard_pages import GuardedAllocator

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


def draw_size(rng, max_size):
    return int(rng.choice([1, 8, 16, 17, 32, 64, *rng.integers(1, max_size + 1, 9)]).clip(max=max_size))


def draw_pair(rng, low, high):
    return tuple(rng.integers(low, high + 1, 2).tolist())


def draw_convolution(rng):
    groups = int(rng.choice([1, 1, 1, 2, draw_size(rng, 20)]))
    inputs, outputs = (draw_size(rng, 40 // groups) if groups < 3 else int(rng.integers(1, 6)) for _ in range(2))
    window, stride, padding, dilation = (
        draw_pair(rng, 1, 5),
        draw_pair(rng, 1, 3),
        draw_pair(rng, 0, 3),
        draw_pair(rng, 1, 2),
    )
    if rng.random() < 0.3:  # the most common layer, which has specialized kernels
        window, stride, dilation, inputs, outputs = (3, 3), (1, 1), (1, 1), inputs + 15, outputs + 15
    sides = [d * (k - 1) + draw_size(rng, 16) for k, d in zip(window, dilation)]
    x, w = (draw_size(rng, 9), inputs * groups, *sides), (outputs * groups, inputs, *window)
    note((stride, padding, dilation, groups))
    return lambda x, w, b: F.conv2d(x, w, b, stride, padding, dilation, groups), x, w, w[:1]


def draw_transposed_convolution(rng):
    groups, stride, dilation = int(rng.integers(1, 3)), draw_pair(rng, 1, 3), draw_pair(rng, 1, 2)
    x = draw_size(rng, 5), draw_size(rng, 20) * groups, 2 + draw_size(rng, 9), 2 + draw_size(rng, 9)
    options = stride, draw_pair(rng, 0, 1), (stride[0] - 1, 0), groups, dilation
    return lambda x, w: F.conv_transpose2d(x, w, None, *options), x, (x[1], draw_size(rng, 20), *draw_pair(rng, 1, 4))


def draw_pooling(rng):
    window, stride, dilation, ceil_mode = (
        draw_pair(rng, 1, 4),
        draw_pair(rng, 1, 4),
        draw_pair(rng, 1, 2),
        rng.random() < 0.5,
    )
    padding = [int(rng.integers(k // 2 + 1)) for k in window]
    return (
        lambda x: (
            F.max_pool2d(x, window, stride, padding, dilation, ceil_mode),
            F.avg_pool2d(x, window, stride, padding),
            F.unfold(x, window, dilation, padding, stride),
        ),
        (draw_size(rng, 5), draw_size(rng, 40), 6 + draw_size(rng, 14), 6 + draw_size(rng, 14)),
    )


def draw_resampling(rng):
    shape = draw_size(rng, 5), draw_size(rng, 40), 3 + draw_size(rng, 30), 3 + draw_size(rng, 30)
    output_size, widths, mode = (
        draw_pair(rng, 1, 40),
        draw_pair(rng, 0, 3) * 2,
        rng.choice(["reflect", "replicate", "circular"]),
    )
    return lambda x: (
        *(
            F.interpolate(x, output_size),
            F.interpolate(x, output_size, mode="bilinear"),
            F.interpolate(x[0], output_size[0], mode="linear"),
        ),
        *(F.adaptive_avg_pool2d(x, output_size), F.pad(x, widths, mode)),
    ), shape


def draw_matmul(rng):
    m, k, n = (draw_size(rng, int(rng.choice([70, 300]))) for _ in range(3))
    left, right = [((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((2, 3), (2, 3))][rng.integers(5)]
    shapes = (*left, m, k), (*right, k, n), (n, k), (n,)
    return lambda a, b, w, bias: (a @ b, F.linear(a, w, bias)), *shapes


def draw_shape(rng):
    rank = int(rng.integers(1, 5))
    return tuple(draw_size(rng, [30000, 250, 45, 20][rank - 1]) for _ in range(rank))


def draw_elementwise(rng):
    shape, name = draw_shape(rng), rng.choice(["relu", "tanh", "sigmoid", "gelu", "silu", "softplus", "elu"])
    other = tuple(n if rng.random() < 0.6 else 1 for n in shape)[rng.integers(len(shape)) :]
    return lambda x, y: (getattr(F, name)(x) * y, ag.where(y > 0, x, y.exp())), shape, other


def draw_reduction(rng):
    shape = draw_shape(rng)
    dim, dims = int(rng.integers(len(shape))), [axis for axis in range(len(shape)) if rng.random() < 0.5]
    return lambda x: ((x * x).sum(dims), x.amax(dims), x.softmax(dim), x.log_softmax(dim), x.cumsum(dim)), shape


def draw_manipulation(rng):
    shape = draw_shape(rng)
    dim, order = int(rng.integers(len(shape))), rng.permutation(len(shape)).tolist()
    indices = rng.integers(0, shape[dim], draw_size(rng, 30))
    return lambda x: (x.index_select(dim, indices), x.permute(order).flatten(), ag.cat([x, x], dim)), shape


def draw_normalization(rng):
    x = 7 + draw_size(rng, 30), draw_size(rng, 40), draw_size(rng, 9), 7 + draw_size(rng, 20)

    def apply_norms(x, w, b):
        fixed = F.batch_norm(x, w.detach(), b.detach().abs() + 0.1, w, b)
        return F.batch_norm(x, None, None, w, b, True), fixed, F.layer_norm(x, x.shape[-1:])

    return apply_norms, x, x[1:2], x[1:2]


def draw_affine_normalization(rng):
    groups = int(rng.integers(1, 4))
    x = draw_size(rng, 9), groups * draw_size(rng, 12), draw_size(rng, 6), draw_size(rng, 20)

    def apply_norms(x, w, b):
        channels_last = x.movedim(1, -1)
        return (
            F.group_norm(x, groups, w, b, 0.1),
            F.layer_norm(channels_last, len(w), w, b, 0.1),
            F.rms_norm(channels_last, len(w), w, 0.1),
        )

    return apply_norms, x, x[1:2], x[1:2]


def draw_attention(rng):
    batch, queries, keys, width = (
        [(), (3,), (2, 3)][rng.integers(3)],
        draw_size(rng, 120),
        draw_size(rng, 120),
        draw_size(rng, 40),
    )
    mask = [None, rng.random((queries, keys)) < 0.1, rng.standard_normal((*batch, 1, keys))][rng.integers(3)]
    p, is_causal = float(rng.choice([0, 0.3])), rng.random() < 0.5

    def apply_attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, p, is_causal)

    return apply_attention, (*batch, queries, width), (*batch, keys, width), (*batch, keys, width)


def draw_cross_entropy(rng):
    row_count, class_count = draw_size(rng, 200), 1 + draw_size(rng, 150)
    labels = rng.integers(0, class_count, row_count)

    def compute_losses(x):
        smoothed = F.cross_entropy(x, labels, label_smoothing=0.2)
        return F.cross_entropy(x * 5, labels), smoothed, F.nll_loss(x, labels), F.svm_loss(x, labels)

    return compute_losses, (row_count, class_count)


def draw_pointwise_loss(rng):
    def compute_losses(x, y):
        regression_losses = (
            F.mse_loss(x, y),
            F.l1_loss(x, y),
            F.huber_loss(x, y, delta=0.7),
            F.gaussian_nll_loss(x, y, y.exp()),
        )
        probability_losses = F.binary_cross_entropy((x / 2).sigmoid(), y.sigmoid()), F.kl_div(x, y.sigmoid())
        return tuple(loss * x.numel() for loss in (*regression_losses, *probability_losses))

    return compute_losses, *[draw_shape(rng)] * 2


def draw_recurrence(rng):
    cell, gates, states = [("tanh", 1, 1), ("gru", 3, 1), ("lstm", 4, 2)][rng.integers(3)]
    batch, width = draw_size(rng, 20), draw_size(rng, 70)
    shapes = (draw_size(rng, 4), batch, gates * width), (batch, states * width), (gates * width, width)
    return lambda input_projection, state, w: ag.blocks.recur(cell, input_projection, state, w / 8), *shapes


def draw_optimizer(rng):
    name, shape = rng.choice(["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"]), draw_shape(rng)

    def take_steps(x, grad):
        p = wrap_value(x._value).requires_grad_()
        p.grad, optimizer = grad.detach().abs() + 0.1, getattr(nn.optim, name)([p], lr=0.1)
        for _ in range(2):
            optimizer.step()
        return p.detach() + x * grad

    return take_steps, shape, shape


FAMILIES = [
    *(
        draw_convolution,
        draw_transposed_convolution,
        draw_pooling,
        draw_resampling,
        draw_matmul,
        draw_elementwise,
        draw_reduction,
        draw_manipulation,
    ),
    *(
        draw_normalization,
        draw_affine_normalization,
        draw_attention,
        draw_pointwise_loss,
        draw_cross_entropy,
        draw_recurrence,
        draw_optimizer,
    ),
]


def copy_to_random_layout(values, dtype, allocator):
    """Copy `values` to a guarded buffer with permuted axes, some of them reversed or strided."""
    rng = allocator.random
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    steps = rng.choice([1] * 10 + [2, -1], values.ndim)
    buffer = allocator.empty([values.shape[axis] * abs(step) for axis, step in zip(order, steps)], dtype)
    array = buffer[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    array[...] = values
    return array


def compute_outputs_and_gradients(function, shapes, convert):
    rng = np.random.default_rng(0)
    ag.manual_seed(0)

    def draw_tensor(shape):
        return wrap_value(convert(rng.standard_normal(shape).astype("f"))) if shape else None

    inputs = [draw_tensor(shape).requires_grad_() for shape in shapes]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    grads = [
        g
        for y in outputs
        for g in ag.autograd.grad(y, inputs, draw_tensor(y.shape), allow_unused=True)
        if g is not None
    ]
    return [tensor.numpy() for tensor in (*outputs, *grads, *inputs)]


def draw_case(family, seed):
    allocator = GuardedAllocator(np.random.default_rng(seed))
    (function, *shapes), dtype = family(allocator.random), np.dtype(allocator.random.choice(["f", "f", "d"]))
    note((shapes, dtype))
    return allocator, function, shapes, dtype


def check_kernels(family, seed):
    allocator, function, shapes, dtype = draw_case(family, seed)
    with pytest.MonkeyPatch.context() as patch:
        allocator.install(patch)
        actual = compute_outputs_and_gradients(
            function, shapes, lambda values: copy_to_random_layout(values, dtype, allocator)
        )
        gc.collect(0)
        patch.undo()
        patch.setattr(dispatch, "_enabled", False)
        expected = compute_outputs_and_gradients(function, shapes, lambda values: values.astype(float))
    assert not allocator.overwritten
    for a, b in zip(actual, expected, strict=True):
        assert a.dtype == dtype
        assert_close(  # the appended 1 sets the scale, since terms of magnitude 1 may cancel
            np.append(a, [1]), np.append(b, [1]), 1e-4 if dtype == "f" else 1e-11
        )


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=settings().max_examples // 5)
@given(seed=st.integers(0, 2**32))
def test_kernels_match_numpy_and_stay_in_bounds(family, seed):
    check_kernels(family, seed)


def test_single_sample_through_wide_layer():
    def draw_single_sample(rng):
        return F.linear, (1, 515), (300, 515), (300,)

    given(st.integers(0, 7))(lambda seed: check_kernels(draw_single_sample, seed))()


def check_compiled(family, seed):
    allocator, function, shapes, dtype = draw_case(family, seed)

    def step(*inputs):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        # Non-uniform weights that are insensitive to the last bit of a large y. The cast is a NumPy step.
        loss = sum((y * y.detach().double().asinh().cos().to(y.dtype)).sum() for y in outputs)
        return *(y.detach().clone() for y in outputs), *ag.autograd.grad(loss, inputs)

    compiled = ag.compile(step)
    for _ in range(3):
        arrays = [copy_to_random_layout(allocator.random.standard_normal(shape), dtype, allocator) for shape in shapes]
        inputs = [wrap_value(array).requires_grad_() for array in arrays]
        ag.manual_seed(0)
        actual = compiled(*inputs)
        ag.manual_seed(0)
        for a, b in zip(actual, step(*inputs), strict=True):
            assert a.dtype == b.dtype
            assert_close(np.append(a.numpy(), [1]), np.append(b.numpy(), [1]), 2e-3 if dtype == "f" else 1e-9)
    assert not compiled.report().eager


@pytest.mark.parametrize("family", [family for family in FAMILIES if family is not draw_optimizer])
@settings(max_examples=settings().max_examples // 10)
@given(seed=st.integers(0, 2**32))
def test_compiled_programs_match_eager(family, seed):
    check_compiled(family, seed)


def test_compiled_convolutions_of_small_images():
    def compute_gradients(library, x, *weights):
        x, *weights = leaves = [tensor.detach().requires_grad_() for tensor in (x, *weights)]
        for w, stride in zip(weights, (1, 2, 1)):
            x = library.conv2d(x, w, None, stride, 1).relu()
        return [x.detach(), *library.autograd.grad((x * x).sum(), leaves)]

    arrays = [*map(np.random.default_rng(0).standard_normal, [(70, 19, 2, 2), *[(19, 19, 3, 3)] * 3])]
    compiled, expected = (
        ag.compile(partial(compute_gradients, ag)),
        compute_gradients(torch, *map(torch.tensor, arrays)),
    )
    for _ in range(3):
        for actual, reference in zip(compiled(*map(ag.tensor, arrays)), expected, strict=True):
            assert_close(actual.detach().numpy(), reference.detach().numpy(), 1e-10)
    assert not compiled.report().eager
