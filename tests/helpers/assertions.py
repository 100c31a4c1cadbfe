"""Assertions and input generators for comparing autograd-core with PyTorch."""

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import autograd_core as ag


def to_array(tensor):
    return tensor.detach().numpy() if hasattr(tensor, "detach") else np.asarray(tensor)


def assert_close(actual, expected, tolerance=None):
    """Assert equal shapes and non-finite values. `tolerance` is relative to the largest finite magnitude."""
    actual, expected = to_array(actual), to_array(expected)
    assert actual.shape == expected.shape
    tolerance = tolerance or (1e-9 if actual.dtype == np.float64 else 1e-4)
    max_magnitude = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(max_magnitude, 1e-3))


def compute_derivatives(library, function, arrays, order, device=None):
    """Return the outputs of `function`, then its randomly weighted gradients of each order up to `order`."""
    inputs = [library.tensor(np.array(a), requires_grad=np.asarray(a).dtype.kind == "f", device=device) for a in arrays]
    leaves = [x for x in inputs if x.requires_grad]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    results, generator = list(outputs), np.random.default_rng(0)
    for level in range(order if leaves else 0):
        weights = [library.tensor(generator.standard_normal(tuple(y.shape))).to(y) for y in outputs]
        loss = sum((y * w).sum() for y, w in zip(outputs, weights) if y.requires_grad) + 0 * leaves[0].sum()
        grads = library.autograd.grad(loss, leaves, create_graph=level + 1 < order, allow_unused=True)
        outputs = [library.zeros_like(x) if g is None else g for x, g in zip(leaves, grads)]
        results += outputs
    return results


def assert_matches_torch(function, torch_function, arrays, orders=(1, 2), tolerance=None, device=None):
    tolerance = tolerance or (1e-4 if any(np.asarray(a).dtype == np.float32 for a in arrays) else None)
    for order in orders:
        actual = compute_derivatives(ag, function, arrays, order, device)
        with sdpa_kernel(SDPBackend.MATH):  # PyTorch's flash attention has no second derivative
            expected = compute_derivatives(torch, torch_function, arrays, order)
        for a, b in zip(actual, expected, strict=True):
            assert to_array(a).dtype == to_array(b).dtype
            assert device is None or not isinstance(a, ag.Tensor) or a.device.type == device
            assert_close(a, b, tolerance)


def make_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def make_leaf(data):
    return ag.tensor(data, requires_grad=True)


def split_table(table):
    """Return the entries of `table`, which are separated by "; " or a newline."""
    return table.strip().replace("\n", "; ").split("; ")


def flatten_outputs(result):
    return (
        [leaf for part in result for leaf in flatten_outputs(part)]
        if isinstance(result, tuple)
        else [result] * (result is not None)
    )


def is_unchanged(model, before):
    return all(tensor.equal(before[name]) for name, tensor in model.state_dict().items())
