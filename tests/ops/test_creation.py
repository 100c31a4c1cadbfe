"""Tensor creation: filled, copied and random."""

import math

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from tests.cases.creation import SEEDED_LINES
from tests.helpers.assertions import assert_close


@pytest.mark.parametrize("row_count", [3, 300])
def test_empty_is_zero_filled_and_writable(row_count):
    ag.full((row_count, 300), 7.0)  # leaves non-zero data in freed memory
    x, w = ag.empty(row_count, 300), ag.ones(300, requires_grad=True)
    assert not x.any()
    x[0, 1] = 2
    ag.empty_like(x).T[1].add_(1)
    y = ag.empty_like(x)
    y[1] = w
    (x + y).sum().backward()
    assert (x.sum().item(), y.sum().item(), w.grad.sum().item()) == (2, 300, 300)


def test_full_preserves_sign_of_zero():
    for zero in 0.0, -0.0:
        assert (1 / ag.full((2,), zero)).tolist() == [math.copysign(math.inf, zero)] * 2


@pytest.mark.parametrize("constructor", [ag.tensor, ag.Tensor])
@pytest.mark.parametrize("size", [3, 20_000])
def test_copy_constructed_tensor_is_independent(constructor, size):
    source = ag.ones(size) * 1
    first, second = constructor(source), constructor(source)
    source[0], first[1] = 2, 3
    ag.update(lambda x: (x * 5,), [second])
    assert [x[:3].tolist() for x in (source, first, second)] == [[2, 1, 1], [1, 3, 1], [5, 5, 5]]


def test_random_samples_have_expected_distribution():
    weights = ag.tensor([0.1, 0.0, 0.6, 0.3])
    draws = [
        weights.multinomial(4000, replacement=True),
        weights.expand(4000, 4).multinomial(1),
        weights.expand(4000, 4).multinomial(2)[:, 0],
        nn.distributions.Categorical(weights).sample((4000,)),
    ]
    for samples in draws:
        assert np.bincount(samples.numpy().ravel()) / 4000 == pytest.approx(weights.tolist(), abs=0.03)
    assert sorted(weights.multinomial(3).tolist()) == [0, 2, 3]
    for outcomes in (
        weights.expand(4000, 4).bernoulli(),
        ag.zeros(4000, 4).bernoulli_(weights),
        nn.distributions.Bernoulli(weights).sample([4000]),
    ):
        assert outcomes.mean(0).tolist() == pytest.approx(weights.tolist(), abs=0.03)
    for values in (
        ag.normal(2, 3, (9000,)),
        ag.normal(ag.full((9000,), 2.0), 3),
        nn.distributions.Normal(2, 3).sample([9000]),
    ):
        assert (values.mean().item(), values.std().item()) == pytest.approx((2, 3), abs=0.1)
    assert set(ag.randint_like(values, 3).tolist()) == {0, 1, 2}


@pytest.mark.parametrize("line", SEEDED_LINES)
def test_seeded_values_and_dtypes_match_pytorch(line):
    ag.manual_seed(1)
    torch.manual_seed(1)
    for call in line.split("; "):
        actual, expected = eval(call, {"L": ag, "N": nn}), eval(call, {"L": torch, "N": torch.nn})
        assert (f"torch.{actual.dtype}", actual.requires_grad) == (str(expected.dtype), expected.requires_grad)
        assert_close(actual.double(), expected.double(), 1e-3 if actual.dtype == ag.float16 else 1e-6)


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("randint(257, (3,), dtype=uint8)", ValueError, "exceeds the range of dtype uint8"),
        ("randint(2**70, (3,))", ValueError, "exceeds the range of dtype int64"),
        ("randint(0.5, 3, (3,))", TypeError, "low must be an integer"),
        ("randperm(300, dtype=uint8)", ValueError, "exceeds the range of dtype"),
        ("ones(3).normal_(0, -1)", ValueError, "std cannot be negative"),
        ("normal(0.0, tensor([1, nan]))", ValueError, "or NaN"),
        ("ones(3).uniform_(2, 1)", ValueError, "greater than the upper bound"),
        ("ones(3).multinomial(-1, True)", ValueError, "cannot be negative"),
        ("full((2,), 300.0, dtype=uint8)", OverflowError, "300"),
        ("tensor([1.0, 300.0], dtype=uint8)", OverflowError, "300"),
        ("ones(2).long().fill_(nan)", ValueError, "NaN"),
        ("zeros_like([1, 2])", TypeError, "must be a Tensor, not a list"),
    ],
)
def test_invalid_arguments_raise(line, error, message):
    with pytest.raises(error, match=message):
        eval(line, dict(vars(ag)))


@pytest.mark.parametrize("position", [-1, 625, math.nan])
def test_corrupt_generator_state_raises(position):
    state = ag.get_rng_state().numpy()
    state.view("<f8")[-2] = position
    with pytest.raises(ValueError, match="state is corrupt"):
        ag.Generator().set_state(ag.tensor(np.array(state)))


def test_exponential_and_integer_samples_have_their_distributions():
    ag.manual_seed(0)
    samples, integers = ag.empty(40_000).exponential_(4), ag.empty(40_000).random_(3, 8)
    assert samples.min() > 0
    assert [samples.mean().item(), samples.std().item()] == pytest.approx([0.25, 0.25], rel=0.03)
    assert (integers.long().bincount() / 40_000).tolist() == pytest.approx([0] * 3 + [0.2] * 5, abs=0.01)
    assert ag.empty(9000, dtype=ag.uint8).random_().unique().tolist() == list(range(256))


def test_initial_seed_reproduces_an_unseeded_generator():
    generator = ag.Generator()
    samples = ag.rand(4, generator=generator)
    assert ag.rand(4, generator=ag.Generator().manual_seed(generator.initial_seed())).equal(samples)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("convert", [ag.tensor, ag.from_numpy, ag.compile(lambda array: ag.tensor(array) * 1)])
def test_misaligned_field_of_a_structured_array_is_copied_exactly(convert, dtype):
    records = np.zeros(70_000, [("label", "u1"), ("value", dtype)])
    records["value"] = np.arange(len(records))
    for _ in range(2):
        np.testing.assert_array_equal(convert(records["value"]).numpy(), records["value"])
