"""The textbook loop at the top of graph.py gives the same gradients as the engine's `backpropagate`."""

import numpy as np
import pytest

import autograd_core as ag
from autograd_core.graph import backpropagate, backpropagate_reference


def reuse_intermediate(x, y):
    """`shared` has consumers at three depths, so processing it too early loses terms."""
    shared = x * y
    return (shared.tanh() * shared).exp() + shared


def chain_diamonds(x):
    """There are 2³⁰ paths from the output to `x`."""
    for _ in range(30):
        x = x.sin() + x * 0.5
    return x


def compute_mlp_loss(x, w1, b1, w2):
    return ((x @ w1 + b1).relu() @ w2).log_softmax(1).mean()


# name: (function, input shapes)
GRAPHS = {
    "leaf": (lambda x: x, [(2,)]),
    "scalars_and_constants": (lambda x, y: (2 * x + 1) / (y * y + 3), [(), ()]),
    "repeated_operand": (lambda x: x * x + x, [(3,)]),
    "shared_scalar": (reuse_intermediate, [(), ()]),
    "shared_tensor": (reuse_intermediate, [(2, 3), (2, 3)]),
    "diamonds": (chain_diamonds, [(2,)]),
    "broadcast_both_operands": (reuse_intermediate, [(4, 1), (3,)]),
    "broadcast_scalar": (reuse_intermediate, [(), (2, 3)]),
    "reduce_and_reshape": (lambda x: (x - x.mean(0)).T.reshape(-1) * x.sum(), [(4, 3)]),
    "promotion": (lambda x, y: x.float() * y.double(), [(3,), (2, 3)]),
    "mlp": (compute_mlp_loss, [(5, 4), (4, 6), (6,), (6, 3)]),
}


@pytest.mark.parametrize("dtype", [ag.float32, ag.float64], ids=str)
@pytest.mark.parametrize("name", GRAPHS)
def test_reference_loop_matches_backpropagate_at_every_node(name, dtype):
    function, shapes = GRAPHS[name]
    rng = np.random.default_rng(0)
    inputs = [ag.tensor(rng.standard_normal(shape), dtype=dtype, requires_grad=True) for shape in shapes]
    output = function(*inputs)
    seed = np.asarray(rng.standard_normal(output.shape), output.dtype)

    actual = backpropagate_reference(output._node, seed)
    expected = dict(backpropagate({output._node: seed}))

    assert actual.keys() == expected.keys() >= {x._node for x in inputs}
    for node, gradient in actual.items():
        assert (np.shape(gradient), np.result_type(gradient)) == (node.shape, node.dtype)
        np.testing.assert_allclose(gradient, expected[node], rtol=1e-6, atol=1e-12)


def test_reference_loop_matches_an_analytic_gradient():
    x, y = ag.scalar(3.0), ag.scalar(4.0)
    gradients = backpropagate_reference((x * y + x * x)._node, 1.0)
    assert (gradients[x._node], gradients[y._node]) == (4 + 2 * 3, 3)
