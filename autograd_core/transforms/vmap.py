"""`vmap`: write a function for one sample, and run it on a batch."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from autograd_core.eager.batched_tensor import BatchedTensor, active_levels, make_level, to_physical
from autograd_core.eager.generator import random_draw_error
from autograd_core.errors import ShapeError
from autograd_core.modes import override_variable
from autograd_core.tensors import Tensor
from autograd_core.transforms import batch_rules  # noqa: F401 (importing it registers the rules)
from autograd_core.transforms.arguments import as_input, run_transform
from autograd_core.transforms.array import wrap_like
from autograd_core.transforms.pytree import match_leaves, tree_leaves, tree_unflatten

RANDOM_DRAW_MESSAGE = (
    "inside vmap, every sample would get the same random numbers: draw them outside and pass them in; "
    "for dropout, call model.eval()"
)


def _move_dim(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination == 0 else x.movedim(source, destination)


def map_over_batch(f: Callable[..., Any], args: tuple[Any, ...], in_dims: Any = 0, out_dims: Any = 0) -> Any:
    dims = match_leaves(args, in_dims, ("the arguments", "in_dims"))
    inputs = [x if dim is None else _move_dim(as_input(x), dim, 0) for x, dim in zip(tree_leaves(args), dims)]
    sizes = [x.shape[:1] for x, dim in zip(inputs, dims) if dim is not None]
    if not sizes:
        raise ShapeError(f"vmap requires at least one batched argument, but {in_dims=} selects none")
    if () in sizes:
        index = next(index for index, x in enumerate(inputs) if dims[index] is not None and not x.shape)
        raise ShapeError(
            f"vmap cannot batch a 0-d argument (index {index} of the flattened arguments) with {in_dims=}; "
            "use None for an unbatched argument"
        )
    if len(set(sizes)) != 1:
        raise ShapeError(
            f"vmap requires one batch size along {in_dims=}, got {[size for (size,) in sizes]}; "
            "use None for an unbatched argument"
        )
    level = make_level(sizes[0][0])
    with override_variable(active_levels, (*active_levels.get(), level)):
        batched_inputs = [
            x if dim is None else wrap_like(original, BatchedTensor(x, level))
            for original, x, dim in zip(tree_leaves(args), inputs, dims)
        ]
        outputs = f(*tree_unflatten(args, batched_inputs))
    outputs_and_dims = zip(tree_leaves(outputs), match_leaves(outputs, out_dims, ("the output of f", "out_dims")))
    return tree_unflatten(outputs, [_move_dim(to_physical(as_input(y), level), 0, dim) for y, dim in outputs_and_dims])


def vmap(f: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0) -> Callable[..., Any]:
    """Return a function that maps `f` over a batch dim of its arguments, running each op once for the whole batch.

    Args:
        f: A function of one sample. It cannot branch on a sample's values or draw random numbers.
        in_dims: The batch dim of all arguments, or a tuple with one for each. None shares an argument between samples.
        out_dims: The position of the batch dim in the results.

    Example:
        >>> w = ag.tensor([1.0, 10.0])
        >>> samples = ag.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> ag.vmap(ag.dot, in_dims=(None, 0))(w, samples)
        tensor([21., 43.])
    """

    @wraps(f)
    def call_batched(*args: Any, **kwargs: Any) -> Any:
        with override_variable(random_draw_error, RANDOM_DRAW_MESSAGE):
            return run_transform(lambda: map_over_batch(lambda *xs: f(*xs, **kwargs), args, in_dims, out_dims), args)

    return call_batched
