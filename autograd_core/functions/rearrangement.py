"""The reshape, permutation and reshape that layers such as `nn.PixelShuffle` are built on."""

from collections.abc import Sequence

from autograd_core.ops.shapes import permute, reshape
from autograd_core.tensors import Tensor, apply


def rearrange(
    x: Tensor, shape: Sequence[int], order: Sequence[int] | None = None, result_shape: Sequence[int] | None = None
) -> Tensor:
    """Return `x.reshape(shape).permute(order).reshape(result_shape)`, without the steps whose argument is None.

    The result is never a view, which saves most of the cost of those methods. Sizes and dims must be non-negative.
    """
    x = x if order is not None and x.shape == shape else apply(reshape, x, tuple(shape))
    x = x if order is None else apply(permute, x, tuple(order))
    return x if result_shape is None else apply(reshape, x, tuple(result_shape))
