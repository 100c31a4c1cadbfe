"""Views and in-place writes: they update every alias, and corrupt no graph."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close, assert_matches_torch, make_normal


def test_mutated_index_does_not_affect_earlier_graph():
    x, array, tensor = ag.ones(3, requires_grad=True), np.array([0]), ag.tensor([1])
    y = x[array] + x[tensor]
    array[0] = tensor[0] = 2
    y.backward()
    assert x.grad.tolist() == [1, 1, 0]


@pytest.mark.parametrize("library", [ag, torch])
def test_assigning_data_leaves_earlier_aliases_with_old_values(library):
    w = library.ones(3, requires_grad=True)
    backup, part = w.data, w[1:]
    w.data = library.zeros(3)
    w.data += 5
    backup[1] = 2
    assert (w.tolist(), backup.tolist(), part.tolist()) == ([5, 5, 5], [1, 2, 1], [2, 1])
    w.data = backup
    (w * w).sum().backward()
    assert w.grad.tolist() == [2, 4, 2]


def test_view_whose_shape_changed_in_place_is_still_view():
    w = ag.ones(2, 3, requires_grad=True)
    hidden = w * 1
    hidden[1].unsqueeze_(1)[2, 0] *= 5
    hidden.sum().backward()
    assert w.grad.tolist() == hidden.tolist() == [[1, 1, 1], [1, 1, 5]]
    row = hidden[0]
    with pytest.raises(RuntimeError, match="has views"):
        hidden.t_()
    del row
    assert hidden.t_().shape == (3, 2)


def test_view_of_kernels_output_is_still_view():
    maps = nn.Conv2d(3, 8, 3)(ag.randn(4, 3, 20, 20))  # channels-last in memory
    maps.view(4, -1)[:, 1] = 9
    assert maps[:, 0, 0, 1].tolist() == [9] * 4


def test_write_to_one_row_does_not_copy_tensor():
    x = ag.zeros(1000, 300)
    row, address = x[0], x._value.ctypes.data
    x[1] = row + 1
    x[2] = x[1]
    x[3] += x[2]
    x.T[5][3] = 4
    assert x._value.ctypes.data == address
    assert x.sum().item() == 903


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda w: w.add_(1), "no_grad"),
        (lambda w: w[0].zero_(), "no_grad"),
        (lambda w: w.__setitem__(0, 1), "no_grad"),
        (lambda w: w.detach().expand(3, 2).add_(1), "expanded"),
        (lambda w: ag.no_grad(lambda: ag.zeros(4)[:2])().copy_(w), "made under no_grad"),
        (lambda w: w.data.__setitem__([0, 5], 0), "out of bounds"),
        (lambda w: w.data.__setitem__(0, [1, 2]), "cannot be broadcast"),
        (lambda w: w.snapshot()[0].zero_(), "snapshot"),
    ],
)
def test_invalid_write_raises_and_preserves_tensor(write, message):
    w = ag.ones(2, requires_grad=True)
    with pytest.raises((RuntimeError, IndexError), match=message):
        write(w)
    assert w.tolist() == [1, 1]


def test_augmented_assignment_on_scalars():
    a, b = ag.scalar(-4.0), ag.scalar(2.0)
    c = a + b
    c += c + 1
    c *= a
    c.backward()
    assert (c.item(), a.grad.item(), b.grad.item()) == (12, -11, -8)
    a.data += -0.5 * a.grad
    assert a.item() == 1.5


def test_long_chain_of_views_needs_no_recursion():
    x = view = ag.zeros(5001)
    for _ in range(5000):
        view = view[1:]
    x += 1
    view *= 3
    assert x.sum().item() == 5003


VIEWS = [
    "{}.transpose(0, -1)",
    "{}[..., 1:]",
    "{}[::2]",
    "{}.reshape(-1)",
    "{}.unsqueeze(0)[0]",
    "{}[-1:]",
    "{}.clone()",
]
VIEWS += ["{}.contiguous()", "{}.flatten().unsqueeze(1)", "{} * 1"]
WRITES = [
    "{}.add_(k * 2)",
    "{}.mul_(1.5)",
    "{}.copy_(k)",
    "{}.zero_()",
    "{}[-1:] = k * k",
    "{0}[{0} > 0] = 0.5",
    "{}.sub_(1)",
]


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(VIEWS + WRITES), st.integers(0, 9)), min_size=2, max_size=10),
    st.sampled_from([(3, 4), (2, 3, 2), (90, 100)]),
    st.booleans(),
)
def test_programs_of_views_and_writes_match_pytorch(steps, shape, requires_grad):
    def program(x, k):
        x, k = (x, k) if requires_grad else (x.detach(), k.detach())
        names = {"t0": x * 1, "k": k}
        for step, position in steps:
            count = len(names) - 1
            source = step.format(f"t{position % count}")
            if step in ("{}.clone()", "{} * 1"):  # PyTorch preserves strides here; we do not guarantee it
                source = f"({source}).contiguous()"
            exec(f"t{count} = {source}" if step in VIEWS else source, {}, names)
        return list(names.values())

    assert_matches_torch(program, program, [make_normal(*shape), np.float64(0.3)], orders=[1])


def test_update_works_on_any_layout_and_on_views():
    for change_layout in (
        lambda x: x,
        lambda x: x.T.clone(),
        lambda x: x[1:],
        lambda x: x[0, 0],
        lambda x: x.to(ag.float16),
    ):
        state, other = (
            change_layout(ag.tensor(make_normal(40, 30))),
            change_layout(ag.tensor(make_normal(40, 30, seed=1))).contiguous(),
        )
        before, previous = state.snapshot(), ag.zeros_like(state)
        ag.update(lambda x, y, g, rate: (x - rate * g, x), [state, previous], other, 0.5)
        assert_close(state, torch.tensor(before.numpy() - 0.5 * other.numpy()), 1e-3)
        assert previous.equal(before)


@pytest.mark.parametrize("target", ["w", "w.data"])
def test_parameter_keeps_its_layout_when_written(target):
    w, source = ag.zeros(30, 40, requires_grad=True), ag.rand(40, 30).T
    with ag.no_grad():
        eval(target).copy_(source)
    assert w._value.flags.c_contiguous
    assert ag.equal(w, source)
