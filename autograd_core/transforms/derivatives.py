"""Derivatives of functions. All are built on `Linearization`, and so they nest in any order."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from autograd_core.backprop import backward
from autograd_core.backprop.traversal import split_ancestors
from autograd_core.dtypes import is_complex, is_inexact
from autograd_core.eager.batched_tensor import active_levels, unwrap_all_levels, unwrap_levels, wrap_levels
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import eye, zeros
from autograd_core.graph import tick
from autograd_core.modes import grad_mode, is_grad_enabled, returns_tensors
from autograd_core.tensors import Tensor, wrap_value
from autograd_core.transforms.arguments import as_input, run_transform
from autograd_core.transforms.array import wrap_like
from autograd_core.transforms.checkpoint import segment_op
from autograd_core.transforms.custom_function import custom_op
from autograd_core.transforms.forward_mode import StreamingPropagator, TangentPropagator, retain_new_nodes
from autograd_core.transforms.pytree import match_leaves, tree_leaves, tree_map, tree_unflatten
from autograd_core.transforms.vmap import map_over_batch

Function = Callable[..., Any]
ArgNums = int | Sequence[int]


def _make_variable(x: Tensor) -> Tensor:
    """Give `x` a node that is private to this derivative, to avoid perturbation confusion in nested derivatives."""
    if not is_inexact(x.dtype):
        raise TypeError(
            f"differentiation requires floating-point inputs, got an input with dtype={x.dtype} and shape={x.shape}: "
            "convert it with .float() or astype"
        )
    return x.clone() if x.requires_grad else wrap_value(x._value).requires_grad_()


class Linearization:
    """One run of f(*primals): its `outputs`, its `aux`, and the `pullback` and `pushforward` through its graph.

    Inside vmap each sample gets its own copy of the primals; as samples are independent, one pass then gives each its
    own gradient. If `tangents` are given, the graph is released while `f` runs, and only `pushforward()` is valid.
    """

    def __init__(self, f: Function, primals: Any, has_aux: bool = False, tangents: Any = None) -> None:
        self.primals, self.levels, self.start_sequence_number = primals, active_levels.get(), tick()
        self.is_recording = is_grad_enabled() and returns_tensors.get()
        with grad_mode(True), retain_new_nodes():
            originals = tree_leaves(primals)
            self.variables = [_make_variable(unwrap_levels(as_input(x), self.levels)) for x in originals]
            copies = [wrap_levels(x.clone(), self.levels) for x in self.variables]  # which f may write to
            args = tree_unflatten(primals, map(wrap_like, originals, copies))
            if tangents is None:
                result = f(*args)
            else:
                self.propagator = StreamingPropagator(self._make_seeds(tangents), self.start_sequence_number)
                result = self.propagator.run(lambda: f(*args), self.is_recording)
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                actual = f"a tuple of length {len(result)}" if isinstance(result, tuple) else type(result).__name__
                raise TypeError(f"with has_aux=True, f must return a tuple (output, aux), got {actual}")
            outputs, aux = result if has_aux else (result, None)
            self.physical_outputs = [unwrap_levels(_as_output(y), self.levels) for y in tree_leaves(outputs)]
        self.differentiable_outputs = [y for y in self.physical_outputs if y.requires_grad]
        # The pass is recorded only if its result may be differentiated again.
        self.is_nested = self._depends_on_outer_graph(self.differentiable_outputs)
        results = self.physical_outputs if self.is_nested else [y.detach() for y in self.physical_outputs]
        self.outputs = self._unflatten_batches(outputs, results)
        self.aux = tree_map(self._export_aux, aux) if has_aux else None

    def _unflatten_batches(self, tree: Any, batches: list[Tensor]) -> Any:
        return tree_unflatten(tree, [wrap_levels(x, self.levels) for x in batches] if self.levels else batches)

    def _depends_on_outer_graph(self, results: list[Tensor]) -> bool:
        """Whether `results` must stay attached to a graph that existed before `f` ran."""
        return bool(self.is_recording and split_ancestors([y._node for y in results], self.start_sequence_number)[1])

    def _export_aux(self, y: Any) -> Any:
        y = unwrap_tensor(y)
        return y.detach() if isinstance(y, Tensor) and y.requires_grad and not self._depends_on_outer_graph([y]) else y

    def _unwrap_vector(self, v: Any, like: Tensor) -> Tensor:
        v = unwrap_tensor(v)
        return unwrap_levels(v if isinstance(v, Tensor) else Tensor(v, dtype=like.dtype), self.levels)

    def _make_seeds(self, tangents: Any) -> dict[Any, Tensor]:
        seeds = {}
        for v, x in zip(match_leaves(self.primals, tangents, ("primals", "tangents")), self.variables):
            node = backward.get_node(x, "primal")
            seeds[node] = backward.validate_gradient(self._unwrap_vector(v, x), node, "a tangent").to(x.device).clone()
        return seeds

    def pushforward(self, tangents: Any = None) -> Any:
        """Return J v for each output, where v is `tangents`, or by default those that the constructor got."""
        propagator: TangentPropagator = (
            self.propagator
            if tangents is None
            else TangentPropagator(self._make_seeds(tangents), self.start_sequence_number)
        )
        is_nested = self.is_nested or any(v.requires_grad for v in propagator.seeds.values())
        with grad_mode(self.is_recording and is_nested):
            pairs = zip(self.physical_outputs, propagator.propagate(self.physical_outputs))
            results = [_make_zero_gradient(y) if v is None else v.clone() for y, v in pairs]
        return self._unflatten_batches(self.outputs, results)

    def pullback(self, cotangents: Any, free_graph: bool = False) -> Any:
        """Return vᵀJ for each primal, where v is `cotangents`. Pass `free_graph=True` on the last call."""
        leaves = match_leaves(self.outputs, cotangents, ("the output of f", "cotangents"))
        seeds = [self._unwrap_vector(v, y) for v, y in zip(leaves, self.physical_outputs) if y.requires_grad]
        create_graph = is_grad_enabled() and (self.is_nested or any(seed.requires_grad for seed in seeds))
        retain_graph = create_graph or not free_graph
        gradients = backward.grad(
            self.differentiable_outputs, self.variables, seeds, retain_graph, create_graph, allow_unused=True
        )
        return self._unflatten_batches(
            self.primals, [_make_zero_gradient(x) if g is None else g for x, g in zip(self.variables, gradients)]
        )


def _make_zero_gradient(x: Tensor) -> Tensor:
    """Return an unbatched zero gradient for `x`."""
    return zeros(x.shape, dtype=x.dtype if is_inexact(x.dtype) else None, device=x.device)


def _as_output(y: Any) -> Tensor:
    if not isinstance(y := unwrap_tensor(y), Tensor | np.ndarray | np.number | complex | float | int):
        raise TypeError(f"f must return tensors or numbers, got {type(y).__name__}")
    return as_input(y)


def _check_real_outputs(linearization: Linearization, transform: str) -> None:
    for y in linearization.physical_outputs:
        if is_complex(y.dtype):
            raise TypeError(
                f"{transform}: f must return real values, got dtype={y.dtype}: take its .real, .imag or abs, or use "
                "vjp or jvp"
            )


def _bind_other_arguments(f: Function, argnums: ArgNums, args: tuple[Any, ...], kwargs: Any) -> tuple[Function, Any]:
    """Return `f` as a function of only the argument, or tuple of arguments, in `argnums`, and that argument."""
    indices = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= index < len(args) for index in indices):
        raise ValueError(f"argnums={argnums}, but f was called with {len(args)} positional arguments")
    if len({index % len(args) for index in indices}) < len(indices):
        raise ValueError(f"argnums={argnums} lists an argument twice")

    def call_partial(selected: Any) -> Any:
        all_args = list(args)
        for index, value in zip(indices, [selected] if isinstance(argnums, int) else selected):
            all_args[index] = value
        return f(*all_args, **kwargs)

    return call_partial, args[argnums] if isinstance(argnums, int) else tuple(args[index] for index in indices)


def value_and_grad(f: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Return a function that computes both the value of `f` and its gradient.

    Args:
        f: A function that returns one number.
        argnums: The index of the argument to differentiate with respect to, or a tuple of indices.
        has_aux: Whether `f` returns (value, aux). The result is then ((value, aux), gradient).

    Example:
        >>> ag.value_and_grad(lambda x: x * x)(3.0)
        (9.0, 6.0)
    """
    if not callable(f):
        hint = "; to differentiate a computed tensor, use ag.autograd.grad(outputs, inputs)"
        is_tensor = any(isinstance(leaf, Tensor) for leaf in tree_leaves(f))
        raise TypeError(f"grad: f must be a function, got {type(f).__name__}{hint if is_tensor else ''}")

    @wraps(f)
    def compute_value_and_grad(*args: Any, **kwargs: Any) -> Any:
        call_partial, x = _bind_other_arguments(f, argnums, args, kwargs)

        def compute_result() -> Any:
            linearization = Linearization(call_partial, (x,), has_aux)
            value = linearization.outputs
            if not isinstance(value, Tensor) or value.numel() != 1:
                actual = f"shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
                may_have_aux = not has_aux and isinstance(value, tuple) and len(value) == 2
                hint = "; if it is (value, aux), pass has_aux=True" if may_have_aux else ""
                subject = "the first output of f must be" if has_aux else "f must return"
                raise ShapeError(f"for a gradient, {subject} a scalar, got {actual}: sum it, or use jacobian{hint}")
            _check_real_outputs(linearization, "grad")
            (gradient,) = linearization.pullback(np.ones(value.shape) if value.shape else 1.0, free_graph=True)
            return (value, linearization.aux) if has_aux else value, gradient

        return run_transform(compute_result, x)

    return compute_value_and_grad


def grad(f: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Return a function that computes the gradient of `f`.

    The argument may be a tensor, a NumPy array, a float, or nested tuples, lists and dicts of those. The gradient has
    the same structure.

    Args:
        f: A function that returns one number.
        argnums: The index of the argument to differentiate with respect to, or a tuple of indices.
        has_aux: Whether `f` returns (value, aux). The result is then (gradient, aux).

    Example:
        >>> def cube(x):
        ...     return x**3
        >>> ag.grad(cube)(2.0), ag.grad(ag.grad(cube))(5.0)
        (12.0, 30.0)
    """
    compute_value_and_grad = value_and_grad(f, argnums, has_aux)

    @wraps(f)
    def compute_gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = compute_value_and_grad(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return compute_gradient


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """Return `f(*primals)` and a function that computes vector-Jacobian products at that point.

    That function maps v, which has the shape of the output, to a tuple of vᵀJ for each primal.

    Example:
        >>> y, pullback = ag.vjp(lambda x: x * x, ag.tensor([1.0, 2.0]))
        >>> pullback(ag.tensor([1.0, 10.0]))
        (tensor([ 2., 40.]),)
    """
    pullbacks = []

    def compute_result() -> Any:
        linearization = Linearization(f, primals)
        pullbacks.append(linearization.pullback)
        return tree_map(Tensor.clone, linearization.outputs)  # the caller may change them before the pullback

    def compute_vjp(cotangents: Any) -> Any:
        return run_transform(lambda: pullbacks[0](cotangents), (primals, cotangents))

    return run_transform(compute_result, primals), compute_vjp


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return `f(*primals)` and the Jacobian-vector product J v, the derivative in the direction v.

    This is forward mode: memory does not grow with the number of ops, unless the results are differentiated again.

    Args:
        primals: A tuple of the arguments of `f`.
        tangents: The direction v, as a tuple with the same shapes as `primals`.

    Example:
        >>> ag.jvp(lambda x: x * x, (ag.tensor([1.0, 2.0]),), (ag.tensor([1.0, 0.0]),))
        (tensor([1., 4.]), tensor([2., 0.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            f"jvp: primals and tangents must be tuples, got {type(primals).__name__} and {type(tangents).__name__}; "
            "write jvp(f, (x,), (v,))"
        )

    def compute_result() -> Any:
        linearization = Linearization(f, primals, tangents=tangents)
        return linearization.outputs, linearization.pushforward()

    return run_transform(compute_result, (primals, tangents))


def hvp(f: Function, x: Any, v: Any) -> Any:
    """Return the product of the Hessian of `f` at `x` with `v`, without forming the Hessian.

    Example:
        >>> ag.hvp(lambda x: (x**3).sum(), ag.tensor([1.0, 2.0]), ag.tensor([1.0, 1.0]))
        tensor([ 6., 12.])
    """
    return run_transform(lambda: Linearization(grad(f), (x,)).pullback(v, free_graph=True)[0], (x, v))


def _compute_jacobian_rows(linearization: Linearization, index: int) -> Any:
    """Return the Jacobian of output number `index`: the pullbacks of all basis vectors, as one batch."""
    outputs = tree_leaves(linearization.outputs)
    y = outputs[index]

    def compute_row(basis_vector: Tensor) -> Any:
        cotangents = _fill_with_zeros(outputs, index, basis_vector)
        return linearization.pullback(tree_unflatten(linearization.outputs, cotangents))[0]

    return tree_map(lambda rows: rows.reshape(y.shape + rows.shape[1:]), map_over_batch(compute_row, (_make_basis(y),)))


def _compute_jacobian_columns(linearization: Linearization, inputs: list[Tensor], index: int) -> list[Tensor]:
    """Return each output's Jacobian for input number `index`: the pushforwards of all basis vectors, as one batch."""
    x = inputs[index]

    def compute_column(basis_vector: Tensor) -> list[Tensor]:
        tangents = _fill_with_zeros(inputs, index, basis_vector)
        return tree_leaves(linearization.pushforward(tree_unflatten(linearization.primals, tangents)))

    return [J.reshape(J.shape[:-1] + x.shape) for J in map_over_batch(compute_column, (_make_basis(x),), 0, -1)]


def _make_basis(x: Tensor) -> Tensor:
    return eye(x.numel(), dtype=x.dtype, device=x.device).reshape(x.numel(), *x.shape)


def _fill_with_zeros(tensors: list[Tensor], index: int, value: Tensor) -> list[Tensor]:
    """Return zeros like each of `tensors`, with `value` at `index`."""
    return [value if other_index == index else _make_zero_gradient(x) for other_index, x in enumerate(tensors)]


def _prefers_forward_mode(linearization: Linearization, inputs: list[Tensor]) -> bool:
    """Whether the Jacobian is tall, and both directions give the same one: a user's backward need not be linear."""
    outputs = tree_leaves(linearization.outputs)
    if not 0 < 2 * sum(x.numel() for x in inputs) < sum(y.numel() for y in outputs):
        return False
    nodes, _ = split_ancestors(
        [y._node for y in linearization.differentiable_outputs], linearization.start_sequence_number
    )
    has_user_code = any(node.hooks or node.op in (custom_op, segment_op) for node in nodes)
    return not has_user_code and all(x.dtype.kind == "f" for x in (*inputs, *outputs))


def _compute_jacobian_blocks(linearization: Linearization) -> list[Any]:
    """Return, for each output, a pytree of its Jacobians for the inputs."""
    _check_real_outputs(linearization, "jacobian")
    inputs = [wrap_levels(x, linearization.levels) for x in linearization.variables]
    if _prefers_forward_mode(linearization, inputs):
        columns = [_compute_jacobian_columns(linearization, inputs, index) for index in range(len(inputs))]
        # After a `where`, an infinite derivative times a tangent of 0 is NaN. The backward pass masks it.
        if not any(unwrap_all_levels(J).isnan().any() for blocks in columns for J in blocks):
            rows = [[J.to(x.dtype) for J, x in zip(blocks, inputs)] for blocks in zip(*columns)]
            return [tree_unflatten(linearization.primals, blocks)[0] for blocks in rows]
    return [_compute_jacobian_rows(linearization, index) for index in range(len(linearization.physical_outputs))]


def jacobian(f: Function, argnums: ArgNums = 0) -> Function:
    """Return a function that computes the Jacobian of `f`.

    It uses forward mode if `f` has over twice as many output elements as input elements, and otherwise reverse mode.

    Args:
        argnums: The index of the argument to differentiate with respect to, or a tuple of indices.

    Shape:
        (*output.shape, *input.shape)

    Example:
        >>> ag.jacobian(lambda x: x * x[0])(ag.tensor([2.0, 3.0]))
        tensor([[4., 0.],
                [3., 2.]])
    """

    @wraps(f)
    def compute_jacobian(*args: Any, **kwargs: Any) -> Any:
        call_partial, x = _bind_other_arguments(f, argnums, args, kwargs)

        def compute_result() -> Any:
            linearization = Linearization(call_partial, (x,))
            return tree_unflatten(linearization.outputs, _compute_jacobian_blocks(linearization))

        return run_transform(compute_result, x)

    return compute_jacobian


def hessian(f: Function, argnums: ArgNums = 0) -> Function:
    """Return a function that computes the Hessian of `f`, its matrix of second derivatives.

    Args:
        argnums: The index of the argument to differentiate with respect to, or a tuple of indices.

    Shape:
        (*output.shape, *input.shape, *input.shape)

    Example:
        >>> ag.hessian(lambda x: x[0] ** 2 * x[1])(ag.tensor([1.0, 3.0]))
        tensor([[6., 2.],
                [2., 0.]])
    """
    compute_jacobian = jacobian(f, argnums)

    def compute_real_jacobian(*args: Any, **kwargs: Any) -> Any:
        result = compute_jacobian(*args, **kwargs)
        for x in tree_leaves(result):
            if is_complex(x.dtype):
                raise TypeError(
                    f"hessian: the inputs must be real, got dtype={x.dtype}: pass their two parts, or use hvp"
                )
        return result

    return jacobian(compute_real_jacobian, argnums)
