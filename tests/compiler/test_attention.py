"""Attention that is written op by op runs as the fused kernel, and activations store one array for backward."""

import math

import numpy as np
import pytest

import autograd_core as ag
import nn.functional as F
from tests.helpers.assertions import assert_close

CAUSAL = ag.ones(37, 37).tril()
PADDING = (ag.arange(37) < ag.tensor([[20], [37]]))[:, None, None]
SCOPE = {"F": F, "math": math, "ag": ag, "causal": CAUSAL, "padding": PADDING}


def make_inputs(seed):
    ag.manual_seed(seed)
    return [ag.randn(2, 37, 3, 5).transpose(1, 2).detach().requires_grad_() for _ in range(3)]


def compute_gradients(function, q, k, v):
    out = function(q, k, v)
    return [out.detach(), *ag.autograd.grad(out.sin().sum(), (q, k, v))]


def count_fused_ops(report):
    return report.passes["simplify"].count("written_attention(")


@pytest.mark.parametrize(
    ("weights", "is_fused"),
    [
        ("(q @ k.mT).softmax(-1)", True),
        ("F.dropout((q @ k.mT / math.sqrt(5)).masked_fill(causal == 0, -math.inf).softmax(-1), 0.2)", True),
        ("((q @ k.mT).masked_fill(causal == 0, -3) * 0.3).softmax(-1)", True),
        ("(0.3 * (q @ k.mT) + (1 - padding.float()) * -1e4).softmax(-1)", True),
        ("(q @ k.mT).masked_fill(~padding, -1e9).softmax(-1)", True),
        ("(q @ k.mT).masked_fill(~(padding & padding.mT), -1e9).softmax(-1)", True),
        ("ag.where(padding & (causal > 0), q @ k.mT * 0.3, -math.inf).softmax(-1)", True),
        ("(causal.log() + q @ k.mT * 0.3).softmax(-1)", True),
        ("F.dropout2d((q @ k.mT).softmax(-1), 0.3)", False),  # its mask has one column
        ("(q @ k.mT + q[..., :1] * k[..., :1].mT).softmax(-1)", False),
        ("(q @ k.mT).softmax(-2)", False),
    ],
)
def test_written_attention_matches_eager(weights, is_fused):
    attend = eval(f"lambda q, k, v: {weights} @ v", SCOPE)
    step, model = ag.compile(lambda *inputs: compute_gradients(attend, *inputs)), ag.compile(attend)
    for seed in 0, 1:
        expected = compute_gradients(attend, *make_inputs(seed))
        for actual in step(*make_inputs(seed)), compute_gradients(model, *make_inputs(seed)):
            for a, b in zip(actual, expected, strict=True):
                assert_close(a, b, 1e-4)
    assert [count_fused_ops(f.report()) for f in (step, model)] == [is_fused] * 2


def test_weights_that_the_function_keeps_get_their_gradient():
    def step(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return ag.autograd.grad((weights @ v).sum(), (weights, q))

    for a, b in zip(ag.compile(step)(*make_inputs(0)), step(*make_inputs(0)), strict=True):
        assert_close(a, b, 1e-4)


def test_mask_that_changes_to_hide_a_nan_key():
    def step(q, k, v, mask):
        return compute_gradients(lambda q, k, v: (q @ k.mT).masked_fill(mask, -math.inf).softmax(-1) @ v, q, k, v)

    compiled, (q, k, v) = ag.compile(step), make_inputs(0)
    compiled(q, k, v, CAUSAL == 0)
    k.data[:, :, -1] = math.nan
    mask = (CAUSAL == 0) | (ag.arange(37) == 36)
    for a, b in zip(compiled(q, k, v, mask), step(q, k, v, mask), strict=True):
        assert b.isfinite().all()
        assert_close(a, b, 1e-4)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_padding_masks_the_gradients_upstream_of_queries_and_keys(is_inverted):
    def attend(q, k, v, is_token):
        logits, is_visible = (q * q * is_token).sqrt() @ (k * k * is_token).sqrt().mT, is_token & is_token.mT
        logits = ag.where(is_visible, logits, -1e9) if is_inverted else logits.masked_fill(~is_visible, -1e9)
        return logits.softmax(-1) @ v

    def compute_step(function, is_token):
        return compute_gradients(lambda *inputs: function(*inputs, is_token), *inputs)

    inputs, model = make_inputs(0), ag.compile(attend)
    step = ag.compile(lambda is_token: compute_step(attend, is_token))
    for lengths in [37, 37], [20, 37], [37, 5]:
        is_token = (ag.arange(37) < ag.tensor(lengths)[:, None])[:, None, :, None]
        for actual in step(is_token), compute_step(model, is_token):
            for a, b in zip(actual, compute_step(attend, is_token), strict=True):
                assert b.isfinite().all()  # although sqrt has an infinite derivative at the padding
                assert_close(a, b, 1e-4)
    assert count_fused_ops(step.report()) == 1


@pytest.mark.parametrize("fill_value", [-math.inf, -1e9])
def test_inference_keeps_the_nans_of_masked_rows_and_values(fill_value):
    def attend(q, k, v):
        return (q @ k.mT).masked_fill(CAUSAL.tril(-1) == 0, fill_value).softmax(-1) @ v

    compiled, (q, k, v) = ag.compile(attend), (x.detach() for x in make_inputs(0))
    v[0, 0, -1, 0] = math.nan
    np.testing.assert_allclose(compiled(q, k, v).numpy(), attend(q, k, v).numpy(), atol=1e-5)
    assert count_fused_ops(compiled.report()) == 1


@pytest.mark.parametrize(
    "activation", ["F.gelu(x)", "F.silu(x)", "0.5 * x * (1 + ag.tanh(0.8 * (x + 0.044715 * x**3.0)))"]
)
def test_activation_stores_one_array_for_backward(activation):
    activate = eval(f"lambda x: {activation}", SCOPE)

    def step(q, k, v):
        return compute_gradients(lambda q, k, v: activate(q @ k.mT) @ v, q, k, v)

    compiled = ag.compile(step)
    for a, b in zip(compiled(*make_inputs(0)), step(*make_inputs(0)), strict=True):
        assert_close(a, b, 1e-4)
    first_kernel = compiled.report().passes["fuse"].split("fused kernel for ")[1].split(":")[0]
    assert len(first_kernel.split(",")) == 2  # the activation's result, and one more
