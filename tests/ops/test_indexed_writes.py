"""Writes through a tensor index or a mask are compiled, and keep their checks."""

import pytest

import autograd_core as ag
from tests.helpers.assertions import assert_close, make_normal


@pytest.mark.parametrize("size", [4, 3000])
@pytest.mark.parametrize(
    "write",
    [
        lambda y, x, index: y.__setitem__(index, x[:2].sin()),
        lambda y, x, index: y.__setitem__((index, index), 0),
        lambda y, x, index: y.__setitem__(x > 0, -1),
        lambda y, x, index: y[1:].__setitem__(x[1:, 0] > 0, x.sum()),
        lambda y, x, index: y.scatter_(0, index[:, None], x),
        lambda y, x, index: y.index_copy_(0, index, x[1:]),
    ],
)
def test_write_is_compiled_and_matches_eager(write, size):
    def step(x, index):
        y = x * 2
        write(y, x, index)
        return ag.autograd.grad((y * y).sum(), [x])[0], y.detach()

    compiled = ag.compile(step)
    for seed, index in enumerate([[0, 1], [2, 0], [1, 2]]):
        inputs = ag.tensor(make_normal(3, size, seed=seed), requires_grad=True), ag.tensor(index)
        for actual, expected in zip(compiled(*inputs), step(*inputs), strict=True):
            assert_close(actual, expected)
    assert not compiled.report().eager


@pytest.mark.parametrize(("index", "message"), [([1, 1], "selects an element twice"), ([0, 3], "out of bounds")])
def test_compiled_write_rejects_invalid_index(index, message):
    @ag.compile
    def step(x, index):
        y = ag.zeros(3)
        y[index] = x
        return ag.autograd.grad((y * y).sum(), [x])[0]

    x = ag.ones(2, requires_grad=True)
    for valid_index in [0, 1], [2, 1]:
        assert step(x, ag.tensor(valid_index)).tolist() == [2, 2]
    with pytest.raises(IndexError, match=message):
        step(x, ag.tensor(index))
