"""Weight initialization. Each initializer fills a tensor in place, without recording a graph, and returns it."""

import math

import autograd_core as ag
from autograd_core import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def _validate_tensor(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"tensor must be a Tensor, such as layer.weight, got {type(tensor).__name__}")
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: ag.Generator | None = None) -> Tensor:
    """Fill `tensor` with samples from the uniform distribution between `a` and `b`."""
    with ag.no_grad():
        return _validate_tensor(tensor).uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: ag.Generator | None = None) -> Tensor:
    """Fill `tensor` with samples from the normal distribution with the given `mean` and `std`."""
    with ag.no_grad():
        return _validate_tensor(tensor).normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`.

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> nn.init.constant_(layer.bias, 0.5).tolist()
        [0.5, 0.5]
    """
    with ag.no_grad():
        return _validate_tensor(tensor).fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones."""
    return constant_(tensor, 1)


def reset_affine_parameters(weight: Tensor, bias: Tensor | None) -> None:
    """Apply PyTorch's default initialization for linear and convolutional layers: uniform in ±1/√fan_in."""
    bound = 1 / math.sqrt(math.prod(weight.shape[1:]) or 1)
    for tensor in (weight, bias):
        if tensor is not None:
            uniform_(tensor, -bound, bound)


def eye_(tensor: Tensor) -> Tensor:
    """Fill the 2-d `tensor` with the identity matrix."""
    if _validate_tensor(tensor).ndim != 2:
        raise ag.ShapeError(f"eye_: tensor must be 2-d, got shape {tensor.shape}")
    with ag.no_grad():
        return tensor.copy_(ag.eye(*tensor.shape))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that the layer copies as many channels of each group as it can."""
    if _validate_tensor(tensor).ndim < 3 or groups < 1 or len(tensor) % groups:
        raise ag.ShapeError(
            f"dirac_: tensor must have at least 3 dims, and dim 0 divisible by {groups=}, got shape {tensor.shape}"
        )
    center = tuple(size // 2 for size in tensor.shape[2:])
    with ag.no_grad():
        tensor.zero_()[:, :, *center] = ag.eye(len(tensor) // groups, tensor.shape[1]).repeat(groups, 1).to(tensor)
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: ag.Generator | None = None) -> Tensor:
    """Fill the 2-d `tensor` from a normal distribution, and zero a fraction `sparsity` of each column."""
    if _validate_tensor(tensor).ndim != 2:
        raise ag.ShapeError(f"sparse_: tensor must be 2-d, got shape {tensor.shape}")
    row_count, column_count = normal_(tensor, 0, std, generator).shape
    with ag.no_grad():
        for column in range(column_count):
            tensor[ag.randperm(row_count, generator=generator)[: math.ceil(sparsity * row_count)], column] = 0
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: ag.Generator | None = None,
) -> Tensor:
    """Fill `tensor` with samples from a normal distribution truncated to [a, b].

    `a` and `b` are absolute bounds, not multiples of `std`.
    """
    from scipy.special import ndtr, ndtri

    if not a <= b:
        raise ValueError(f"trunc_normal_: expected a <= b, got {a=} and {b=}")
    if not std > 0:
        raise ValueError(f"trunc_normal_: expected std > 0, got {std=}")
    scale = -std if a > mean else std  # mirror the upper tail, where the CDF rounds to 1
    low, high = ndtr((a - mean) / scale), ndtr((b - mean) / scale)
    if low == high and a != b:
        raise ValueError(
            f"trunc_normal_: the probability of the interval from {a=} to {b=} rounds to zero for {mean=} and {std=}"
        )
    uniform = ag.rand(_validate_tensor(tensor).shape, generator=generator, dtype=ag.float64).numpy()
    with ag.no_grad():
        return tensor.copy_((ndtri(low + uniform * (high - low)) * scale + mean).clip(a, b))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor on the weights' standard deviation that compensates for an activation function.

    Args:
        nonlinearity: "linear", "sigmoid" or a convolution such as "conv2d" (gain 1), "tanh" (5/3), "relu" (√2),
            "leaky_relu" (√(2 / (1 + param²))) or "selu" (3/4).
        param: The negative slope of "leaky_relu"; 0.01 by default.
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity.startswith("conv") or nonlinearity in ("linear", "sigmoid"):
        return 1.0
    if nonlinearity not in (gains := {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}):
        raise ValueError(
            "nonlinearity must be 'linear', 'conv*', 'sigmoid', 'tanh', 'relu', 'leaky_relu' or 'selu', "
            f"got {nonlinearity!r}"
        )
    return gains[nonlinearity]


def _compute_fans(tensor: Tensor) -> dict[str, int]:
    if _validate_tensor(tensor).ndim < 2:
        raise ag.ShapeError(
            f"tensor must have at least 2 dimensions to compute fan_in and fan_out, got shape {tensor.shape}"
        )
    kernel_elements = math.prod(tensor.shape[2:])
    return {"fan_in": tensor.shape[1] * kernel_elements or 1, "fan_out": tensor.shape[0] * kernel_elements or 1}


def _compute_xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_compute_fans(tensor).values()))


def _compute_kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(_compute_fans(tensor)[mode])


def _fill_uniform_with_std(tensor: Tensor, std: float, generator: ag.Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: ag.Generator | None = None) -> Tensor:
    """Fill `tensor` from a uniform distribution with variance 2·gain² / (fan_in + fan_out) (Glorot & Bengio, 2010)."""
    return _fill_uniform_with_std(tensor, _compute_xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: ag.Generator | None = None) -> Tensor:
    """Fill `tensor` from a normal distribution with variance 2·gain² / (fan_in + fan_out) (Glorot & Bengio, 2010)."""
    return normal_(tensor, 0, _compute_xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: ag.Generator | None = None,
) -> Tensor:
    """Fill `tensor` from a uniform distribution with variance gain² / fan, by default 2 / fan_in (He et al., 2015).

    The arguments are those of `kaiming_normal_`.
    """
    return _fill_uniform_with_std(tensor, _compute_kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: ag.Generator | None = None,
) -> Tensor:
    """Fill `tensor` from a normal distribution with variance gain² / fan, by default 2 / fan_in (He et al., 2015).

    Args:
        tensor: A weight of shape (outputs, inputs, *kernel_size).
        a: The negative slope, if `nonlinearity` is "leaky_relu".
        mode: "fan_in" preserves the variance of the activations, and "fan_out" that of the gradients.
        nonlinearity: The activation function after the layer; see `calculate_gain`.
        generator: The random number generator; by default the global one.

    Example:
        >>> weight = nn.init.kaiming_normal_(ag.empty(100, 200))
        >>> round(weight.std().item(), 2)  # √(2 / 200)
        0.1
    """
    return normal_(tensor, 0, _compute_kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: ag.Generator | None = None) -> Tensor:
    """Fill `tensor` with a random matrix whose rows or columns, whichever are fewer, are orthonormal, times `gain`.

    The dimensions after the first are flattened into the columns.
    """
    matrix = ag.randn(
        len(_validate_tensor(tensor)), _compute_fans(tensor)["fan_in"], generator=generator, dtype=tensor.dtype
    )
    is_wide = len(matrix) < matrix.shape[1]
    q, r = ag.linalg.qr(matrix.T if is_wide else matrix)
    q = q * r.diagonal().sign() * gain
    with ag.no_grad():
        return tensor.copy_((q.T if is_wide else q).reshape(tensor.shape))
