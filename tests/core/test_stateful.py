"""Ops, views, writes, no_grad, backward, optimizer steps, save and load in any order, against a reference model.

The reference is forward-mode differentiation in NumPy, whose views provide the aliasing. With each value it carries
its tangent along one direction in parameter space, which the gradients must reproduce.
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close, make_normal

EXPECTED_ERRORS = ("a leaf that requires", "made under no_grad", "expanded tensor", "retain_graph")
POSITIONS = st.integers(0, 30)

# Each view means the same for arrays and Tensors, and preserves ndim=2.
VIEWS = [
    lambda x: x.T,
    lambda x: x[::2],
    lambda x: x[:, -1:],
    lambda x: x[len(x) // 2 :, : x.shape[1] // 2 + 1],
    lambda x: x[0][None],
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: np.broadcast_to(x[:1], x.shape),
]
# (function, JVP) for operands a and b of the same shape
OPS = [
    (lambda a, b: np.tanh(a), lambda a, b, da, db: da / np.cosh(a) ** 2),
    (lambda a, b: (a - b) / 2, lambda a, b, da, db: (da - db) / 2),
    (lambda a, b: a * np.sin(b), lambda a, b, da, db: da * np.sin(b) + a * np.cos(b) * db),
    (
        lambda a, b: np.tanh(a) @ np.ones(a.shape[::-1]) @ b / a.shape[0] / a.shape[1],
        lambda a, b, da, db: (
            (da / np.cosh(a) ** 2).sum(1)[:, None] * b.mean(0) / a.shape[1] + np.tanh(a).mean(1)[:, None] * db.mean(0)
        ),
    ),
    (
        lambda a, b: np.where(a > 0.3, np.sqrt(a - 0.1), b),
        lambda a, b, da, db: np.where(a > 0.3, da / 2 / np.sqrt(a - 0.1), db),
    ),
    (lambda a, b: a[[0] * len(a)] + b, lambda a, b, da, db: da[:1] + db),
    (lambda a, b: np.stack([a[-1], *b[1:3]]), lambda a, b, da, db: np.stack([da[-1], *db[1:3]])),
]
INDEX_FACTORIES = [lambda x: ..., lambda x: 0, lambda x: np.s_[:, 1::2], lambda x: [len(x) - 1], lambda x: x > 0.3]
WRITES = st.tuples(POSITIONS, POSITIONS, st.sampled_from(INDEX_FACTORIES), st.booleans())


class Entry(NamedTuple):
    tensor: ag.Tensor
    value: np.ndarray
    tangent: np.ndarray
    root_shape: tuple[int, ...]
    views: tuple[Any, ...] = ()  # the view chain from the root


def make_root(tensor, value, tangent):
    return Entry(tensor, np.array(value, order="C"), np.array(tangent, order="C"), value.shape)


def zero_tangent(entry, tensor):
    """Return `entry` for `tensor`, with the same value and a zero tangent."""
    tangent = np.zeros(entry.root_shape)
    for view in entry.views:
        tangent = view(tangent)
    return entry._replace(tensor=tensor, tangent=tangent)


@contextmanager
def suppress_expected_errors():
    """The reference is updated after the Tensor, so the invariants check that a rejected op changed nothing."""
    try:
        with np.errstate(invalid="ignore"):
            yield
    except RuntimeError as error:
        if not any(message in str(error) for message in EXPECTED_ERRORS):
            raise
        event("rejected")


class AutogradMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.path = Path(self.directory.name, "state")

    def teardown(self):
        self.directory.cleanup()

    @initialize(size=st.sampled_from([3, 20, 96]))
    def create_model(self, size):
        self.model = nn.Module()
        self.model.weights = [nn.Parameter(make_normal(size, size, seed=seed)) for seed in (0, 1)]
        self.leaves = [
            make_root(p, p.numpy(), make_normal(size, size, seed=n + 2)) for n, p in enumerate(self.model.weights)
        ]
        self.entries = [
            *self.leaves,
            make_root(ag.tensor(constant := make_normal(size, size, seed=4)), constant, constant * 0),
        ]
        self.optimizer, self.expected = nn.optim.SGD(self.model.weights, 0.01), 0.0
        for op in (0, 1):
            self.apply_op(op, 2 + op, 1 + op, True)
        self.save()

    def get_entry(self, position):
        return self.entries[-1 - position % len(self.entries)]

    def get_operand(self, position, shape):
        entry = self.get_entry(position)
        if entry.value.shape == shape:
            return entry[:3]
        return [np.broadcast_to(np.mean(part), shape) for part in entry[:3]]

    @rule(
        op=st.integers(0, len(OPS) - 1),
        first=POSITIONS,
        second=POSITIONS,
        recorded=st.sampled_from([True, True, False]),
    )
    def apply_op(self, op, first, second, recorded):
        (function, jvp), a = OPS[op], self.get_entry(first)
        tensor, b, db = self.get_operand(second, a.value.shape)
        with ag.set_grad_enabled(recorded), suppress_expected_errors():
            result = function(a.tensor, tensor)
            self.entries.append(make_root(result, function(a.value, b), jvp(a.value, b, a.tangent, db) * recorded))

    @rule(view=st.sampled_from(VIEWS), position=POSITIONS, recorded=st.sampled_from([True, True, False]))
    def view(self, view, position, recorded):
        old = self.get_entry(position)
        with ag.set_grad_enabled(recorded):
            new = Entry(view(old.tensor), view(old.value), view(old.tangent), old.root_shape, (*old.views, view))
        if not np.shares_memory(new.value, old.value):  # a reshape that had to copy
            new = make_root(*new[:3])
        self.entries.append(new if recorded else zero_tangent(new, new.tensor))

    @rule(position=POSITIONS)
    def detach(self, position):
        self.entries.append(zero_tangent(self.get_entry(position), self.get_entry(position).tensor.detach()))

    @rule(position=POSITIONS)
    def drop_entry(self, position):
        if len(self.entries) > 3:
            del self.entries[2 + position % (len(self.entries) - 2)]

    @rule(write=WRITES)
    def write_recorded(self, write):
        self.write(*write, recorded=True)

    @rule(write=WRITES)
    def write_unrecorded(self, write):
        self.write(*write, recorded=False)

    @rule(view=st.sampled_from(VIEWS), write=WRITES, recorded=st.booleans())
    def write_through_view_and_run_backward(self, view, write, recorded):
        self.view(view, write[0], True)
        self.write(0, *write[1:], recorded)
        self.backward(write[0] + 1, True, False)

    def write(self, position, source, make_index, accumulate, recorded):
        entry = self.get_entry(position)
        index, (tensor, value, tangent) = make_index(entry.value), self.get_operand(source, entry.value.shape)
        with ag.set_grad_enabled(recorded), suppress_expected_errors():
            if accumulate:
                entry.tensor[index] += tensor[index]
            else:
                entry.tensor[index] = tensor[index]
            for old, new in [(entry.value, value), (entry.tangent, tangent)][: 1 + recorded]:
                old.flags.writeable = True  # NumPy makes every broadcast view read-only
                old[index] = new[index] + accumulate * old[index]
            event("written")

    @rule(position=POSITIONS, retain_graph=st.booleans(), create_graph=st.sampled_from([False, False, True]))
    def backward(self, position, retain_graph, create_graph):
        entry = self.get_entry(position)
        if not entry.tensor.requires_grad:
            assert not entry.tangent.any()
            return
        seed = make_normal(*entry.value.shape)
        with suppress_expected_errors():
            entry.tensor.backward(seed, retain_graph, create_graph)
            self.expected += (seed * entry.tangent).sum()
            event("differentiated")

    @rule(set_to_none=st.booleans())
    def step(self, set_to_none):
        for leaf in self.leaves:
            leaf.value[:] -= 0 if leaf.tensor.grad is None else 0.01 * leaf.tensor.grad.numpy()
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none)
        self.expected = 0.0

    @rule()
    def save(self):
        nn.save(self.model.state_dict(), self.path)
        self.saved = [leaf.value.copy() for leaf in self.leaves]

    @rule()
    def load(self):
        self.model.load_state_dict(nn.load(self.path))
        for leaf, value in zip(self.leaves, self.saved):
            leaf.value[:] = value

    @rule()
    def check_values(self):
        """A rule, not an invariant: reading a view refreshes it, which could hide a stale one."""
        for entry in self.entries:
            assert_close(entry.tensor.numpy(), entry.value)

    @invariant()
    def check_gradients(self):
        terms = [leaf.tensor.grad.numpy() * leaf.tangent for leaf in self.leaves if leaf.tensor.grad is not None]
        assert abs(np.sum(terms) - self.expected) <= 1e-9 * (1 + np.abs(terms).sum())


TestAutogradMachine = AutogradMachine.TestCase
