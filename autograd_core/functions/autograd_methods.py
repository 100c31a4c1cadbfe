"""The Tensor methods for autograd: the backward pass, hooks, names and flags, and copies that preserve them."""

import re
from copy import deepcopy
from itertools import accumulate
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backprop import backward as backward_pass
from autograd_core.backprop.hooks import register_hook
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.metadata import TypesetName, get_metadata, set_metadata
from autograd_core.functions.registry import method
from autograd_core.tensors import Tensor
from autograd_core.views import View, copy_with_aliases


@method
def backward(x: Tensor, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    """Compute the gradient of `x` with respect to each tensor `t` that it depends on, and store it in `t.grad`.

    The gradients of leaves accumulate over calls, so reset them between training steps.

    Args:
        gradient: dl/dx, the gradient of a scalar loss with respect to `x`. Required unless `x` has one element.
        retain_graph: Whether to keep the saved values for another backward pass. Defaults to `create_graph`.
        create_graph: Whether to record the backward pass, so that the gradients can be differentiated.

    Example:
        >>> x = ag.tensor([1.0, 2.0, 3.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        tensor([2., 4., 6.])
    """
    backward_pass.backward([x], [gradient], retain_graph, create_graph)


method(register_hook)


@method
def named(x: Tensor, name: str, latex: str | None = None) -> Tensor:
    r"""Set the name that `draw` and `explain` show for `x`, and return `x`.

    Args:
        name: Literal text.
        latex: A typeset form of the name, as math-mode LaTeX without `$`, such as `r"x^{(l)}"`. Plain text shows it
            in Unicode, as x⁽ˡ⁾, or shows `name` if Unicode lacks the characters.

    Example:
        >>> (ag.scalar(2.0) * 3).named("y").name
        'y'
    """
    if latex is not None:
        _validate_latex(latex)
    x.name = name if latex is None else TypesetName(name, latex.strip())
    return x


def _validate_latex(latex: Any) -> None:
    """Reject a `latex` argument that would break the document around it."""
    if not isinstance(latex, str):
        raise TypeError(f"named: latex must be a str, got {type(latex).__name__}")
    if not latex.isprintable():
        raise ValueError(f'named: latex={latex!r} contains a control character; use a raw string, as in r"\\theta"')
    unescaped = re.sub(r"\\[^\\]", "", latex)
    depths = [0, *accumulate((c == "{") - (c == "}") for c in unescaped)]
    if not latex.strip() or min(depths) < 0 or depths[-1] or re.search(r"[$%#&\\]", unescaped):
        raise ValueError(
            f"named: latex must be a math-mode expression with balanced braces, and no line break or unescaped $, %, "
            f"# or &, got latex={latex!r}"
        )


@method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set whether the leaf `x` requires a gradient, and return `x`.

    Example:
        >>> ag.ones(2).requires_grad_().requires_grad
        True
    """
    x.requires_grad = requires_grad
    return x


@method
def retain_grad(x: Tensor) -> None:
    """Make a non-leaf tensor accumulate its `.grad` over backward passes, as a leaf does.

    By default, a non-leaf tensor has only the gradient from the most recent pass.
    """
    if (node := x.grad_fn) is not None and not get_metadata(node, "retains_grad") and type(x) is not BatchedTensor:
        set_metadata(node, retains_grad=True)
        node.tensor_ref, node.grad, x._grad = ref(x), None, None


@method
def __reduce__(x: Tensor) -> tuple[Any, ...]:
    if not x.is_leaf:
        raise RuntimeError(
            f"only a leaf tensor can be copied or pickled, but this tensor of shape {x.shape} is not a leaf; use "
            "clone() to keep the graph, or detach()"
        )
    cls = Tensor if isinstance(x, View) else type(x)  # the copy of a view does not alias its base
    return (
        _rebuild_tensor,
        (cls, x._copy_array(), x.requires_grad, x.name, x._grad, x.device.type),
        getattr(x, "__dict__", None),
    )


@method
def __deepcopy__(x: Tensor, memo: dict[Any, Any]) -> Tensor:
    storage = x._storage
    has_aliases = storage is not None and not storage.read_only_reason and not storage.is_unshared()
    if not has_aliases or type(x) not in (Tensor, View) or not x.is_leaf:  # a Parameter's copy has no aliases
        rebuild, arguments, attributes = x.__reduce__()
        result = memo[id(x)] = rebuild(*arguments[:-2], deepcopy(x._grad, memo), arguments[-1])
        if attributes:
            vars(result).update(deepcopy(attributes, memo))
        return result
    result = copy_with_aliases(x, memo).requires_grad_(x.requires_grad)
    result.name, result.grad = x.name, deepcopy(x._grad, memo)
    return result


def _rebuild_tensor(
    cls: type[Tensor], array: np.ndarray, requires_grad: bool, name: str | None, grad: Any, device: str
) -> Tensor:
    tensor = object.__new__(cls)
    Tensor.__init__(tensor, array, requires_grad, name=name, device=device)
    tensor.grad = grad
    return tensor
