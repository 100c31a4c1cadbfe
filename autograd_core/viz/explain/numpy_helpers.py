"""Readable NumPy implementations of ops whose own forward function is optimized for speed.

`numpy_source` copies the functions that a program calls verbatim, so their text is user-visible output. A function
that implements an op must have the op's name. A window is (size, stride, padding, dilation, groups).
"""

# mypy: allow-untyped-defs
import numpy as np


def log_softmax(x, axes):
    shifted = x - x.max(axes, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def softmax(x, axes):
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def cross_entropy(scores, labels):
    return -log_softmax(scores, 1)[np.arange(len(labels)), labels].mean()


def scatter_add(values, index, shape):
    out = np.zeros(shape, np.asarray(values).dtype)
    np.add.at(out, index, values)
    return out


def index_put(x, values, index):
    out = np.array(x)
    out[index] = values
    return out


def index_add(x, values, index):
    out = np.array(x)
    np.add.at(out, index, values)
    return out


def index_combine(x, values, index, combine):
    out = np.array(x)
    combine.at(out, index, values)
    return out


def sparse_matmul(values, dense, pattern):
    rows, columns, shape = pattern
    return scatter_add(values[:, None] * dense[columns], rows, (shape[0], dense.shape[1]))


def sampled_product(a, b, pattern):
    rows, columns, _ = pattern
    return (a[rows] * b[columns]).sum(1)


def cofactors(a):
    out = np.empty_like(a)
    for i, j in np.ndindex(a.shape[-2:]):
        out[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))
    return out


def windows(x, window):
    """Every position of the window, as (N, C, rows, columns, window height, window width)."""
    size, stride, padding, dilation, _ = window
    padded = np.pad(x, [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2])
    span = [gap * (n - 1) + 1 for gap, n in zip(dilation, size)]
    patches = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    return patches[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def overlap_add(patches, window, shape):
    """Put each patch back where `windows` took it from."""
    places = windows(np.arange(1, np.prod(shape) + 1).reshape(shape), window)  # 0 is the padding
    sums = np.bincount(places.ravel(), np.ravel(patches), np.prod(shape) + 1)
    return sums[1:].reshape(shape).astype(patches.dtype)


def in_groups(x, axis, window):
    return x.reshape(*x.shape[:axis], window[4], x.shape[axis] // window[4], *x.shape[axis + 1 :])


def conv2d(x, w, b, window):
    patches = in_groups(windows(x, window), 1, window)
    out = np.einsum("ngchwij,gocij->ngohw", patches, in_groups(w, 0, window), optimize=True)
    out = out.reshape(len(x), len(w), *out.shape[3:])
    return out if b is None else out + b[:, None, None]


def conv2d_input_gradient(g, w, window, shape):
    patches = np.einsum("ngohw,gocij->ngchwij", in_groups(g, 1, window), in_groups(w, 0, window), optimize=True)
    return overlap_add(patches, window, shape)


def conv2d_weight_gradient(g, x, window):
    patches = in_groups(windows(x, window), 1, window)
    out = np.einsum("ngohw,ngchwij->gocij", in_groups(g, 1, window), patches, optimize=True)
    return out.reshape(-1, *out.shape[2:])


def resample(x, axis, mixing):
    targets, sources, shares, shape = mixing
    matrix = np.zeros(shape, x.dtype)
    np.add.at(matrix, (targets, sources), shares)
    return matrix @ x if axis == -2 else x @ matrix.T


def signed_resample(x, axis, mixing):
    return resample(x, axis, mixing)
