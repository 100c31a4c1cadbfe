"""The user's function as a solver calls it, and the graph nodes that it depends on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cuda.array import is_on_gpu
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.backprop import backward
from autograd_core.backprop.saved_values import ShapeDtype
from autograd_core.backprop.traversal import split_ancestors
from autograd_core.dtypes import float16, float64, get_default_dtype, is_complex, to_complex_dtype
from autograd_core.eager.batched_tensor import BatchedTensor, active_levels
from autograd_core.eager.generator import random_draw_error
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.graph import Node, backpropagate, make_node, tick
from autograd_core.modes import (
    grad_mode,
    is_grad_enabled,
    module_training,
    override_variable,
    recompute_contexts,
    returns_tensors,
)
from autograd_core.numpy_api.conversion import to_tensor
from autograd_core.op import Op, Value
from autograd_core.ops.complex_numbers import view_as_complex, view_as_real
from autograd_core.ops.indexing import SparseGradient
from autograd_core.ops.shapes import identity, reshape
from autograd_core.tensors import Tensor, canonicalize_value, record_node, wrap_value
from autograd_core.transforms.arguments import is_inside_transform
from autograd_core.transforms.array import Array
from autograd_core.transforms.forward_mode import retain_new_nodes
from autograd_core.transforms.pytree import tree_leaves, tree_map


class ConvergenceError(RuntimeError):
    """Raised when a solver fails, or its solution has no derivative."""


class Evaluation(NamedTuple):
    """One recorded call of the function."""

    state: Tensor
    output: Tensor
    start_sequence_number: int
    node_count: int  # the nodes that the call created, and that `output` depends on
    parents: list[Node]  # the older nodes that those use

    def pullback(self, cotangent: Value) -> dict[Node, Value]:
        """Return vᵀJ for the state's node and each of `parents`. The pass is recorded if `cotangent` is a Tensor."""
        if self.output._node is None:
            return {}
        grads = {self.output._node: cotangent}
        # The pass visits the newest nodes first, so it stops before any parent, even one that depends on another.
        traversal = backpropagate(grads, (), backward.get_saved_value_wrapper(grads))
        for _ in islice(traversal, self.node_count):
            pass
        while any(node.op and node.order < self.start_sequence_number for node in grads):
            next(traversal)  # the pass replaced a compiled function's node with those of its ops
        return {node: d.to_dense() if type(d) is SparseGradient else d for node, d in grads.items()}


class SolverFunction:
    """`fun(*time, state, *args)`, on the flat float64 arrays that SciPy passes.

    A dependency may be an argument, a closure's variable or a Module's parameter, and may occur in only one branch. So
    none is declared: they are read from the graph of each call, and become the parents of the solver's node.
    """

    def __init__(self, solver: str, fun: Callable[..., Any], initial: Any, initial_name: str, args: Any) -> None:
        run_eagerly(f"it calls {solver}")
        if not callable(fun):
            raise TypeError(f"{solver}: fun must be callable, got {type(fun).__name__}")
        if not isinstance(args, tuple | list):
            raise TypeError(f"{solver}: args must be a tuple, got {type(args).__name__}; write args=(value,)")
        self.solver, self.fun, self.initial_name = solver, fun, initial_name
        self.args = tree_map(_copy_argument, tuple(args))
        self.uses_numpy = not any(isinstance(x, Tensor) for x in tree_leaves(initial))
        self.initial = self.convert_input(initial, initial_name)
        if self.initial.dtype.kind in "iub":
            self.initial = self.initial.to(float64 if self.uses_numpy else get_default_dtype())
        if self.initial.dtype == float16:
            raise TypeError(f"{solver}: {initial_name} has dtype=float16, which is too coarse: use .float()")
        # The solver sees a complex state as pairs of reals, so that `fun` need not be holomorphic.
        self.user_shape, self.is_complex = self.initial.shape, is_complex(self.initial.dtype)
        self.initial = view_as_real(self.initial) if self.is_complex else self.initial
        self.shape, self.dtype, self.size = self.initial.shape, self.initial.dtype, self.initial.numel()
        if not self.size or not np.isfinite(to_flat_array(self.initial)).all():
            raise ValueError(f"{solver}: {initial_name} must be finite and not empty, got {initial}")
        self.parents: dict[Node, None] = {}
        self._probes: list[tuple[tuple[float, ...], np.ndarray, np.ndarray, list[Node]]] = []
        self._contexts, self._is_training = recompute_contexts.get(), module_training.get()

    def convert_input(self, x: Any, name: str) -> Tensor:
        x = to_tensor(x)
        if type(x) is BatchedTensor:
            raise NotImplementedError(
                f"{self.solver} does not support vmap, but {name} is batched: loop over the samples, or make the batch "
                f"a dim of {self.initial_name}"
            )
        if is_on_gpu(x._value):
            raise NotImplementedError(f"{self.solver} runs on the CPU, but {name} has device='cuda': use .cpu()")
        return x

    @contextmanager
    def enter_modes(self, is_recording: bool) -> Iterator[None]:
        """Set the modes in which the function runs. A backward pass enters those of the forward pass."""
        message = f"{self.solver}: fun must be deterministic, but it draws random numbers; for dropout, call eval()"
        with ExitStack() as contexts:
            for variable, value in (
                (active_levels, ()),
                (random_draw_error, message),
                (module_training, self._is_training),
                (returns_tensors, True if self.uses_numpy else returns_tensors.get()),  # an Array keeps its graph
            ):
                contexts.enter_context(override_variable(variable, value))
            if recompute_contexts.get() != self._contexts:
                contexts.enter_context(override_variable(recompute_contexts, self._contexts))
                for make_context in self._contexts:
                    contexts.enter_context(make_context())
            with grad_mode(is_recording), retain_new_nodes():
                yield

    def warm_up(self, *time: float) -> None:
        """Call the function once before the solve. Only this call may draw random numbers, as a lazy layer does."""
        with self.enter_modes(is_grad_enabled()), override_variable(random_draw_error, ""):
            self.evaluate(time, self.make_state(to_flat_array(self.initial)))

    def make_state(self, values: np.ndarray, requires_grad: bool = False) -> Tensor:
        # The node is not a leaf's, so that `fun` may write to the state. No backward pass goes through it.
        node = make_node(identity, (None,), (), self.shape, self.dtype) if requires_grad else None
        return wrap_value(canonicalize_value(values.astype(self.dtype).reshape(self.shape)), node)

    def call(self, fun: Callable[..., Any], time: Sequence[float], state: Tensor) -> Any:
        state = wrap_value(state._value, state._node)  # `fun` may write to it
        state = view_as_complex(state) if self.is_complex else state
        return fun(*time, Array(state) if self.uses_numpy else state, *self.args)

    def evaluate(self, time: Sequence[float], state: Tensor) -> Evaluation:
        start_sequence_number = tick()
        output = self.convert_input(self.call(self.fun, time, state), "the result of fun")
        if output.shape != self.user_shape:
            raise ShapeError(
                f"{self.solver}: fun must return the shape of {self.initial_name}, {self.user_shape}, "
                f"got shape={output.shape}"
            )
        if self.is_complex:
            output = view_as_real(output.to(to_complex_dtype(output.dtype)))
        elif is_complex(output.dtype):
            raise TypeError(f"{self.solver}: fun returned dtype={output.dtype}, so {self.initial_name} must be complex")
        nodes, parents = split_ancestors([output._node], start_sequence_number) if output._node else ([], [])
        return Evaluation(
            state, output, start_sequence_number, len(nodes), [x for x in parents if x is not state._node]
        )

    def compute_value(self, time: tuple[float, ...], values: np.ndarray, is_probe: bool = False) -> np.ndarray:
        """Evaluate the function in the forward solve, and add the nodes that it uses to `parents`."""
        evaluation = self.evaluate(time, self.make_state(values))
        result = to_flat_array(evaluation.output)
        if is_probe or not all(map(self.parents.__contains__, evaluation.parents)):
            self.parents.update(dict.fromkeys(evaluation.parents))
            self._probes.append((time, values.copy(), result.copy(), evaluation.parents))
        return result

    def check_unchanged(self) -> None:
        """Repeat a few calls of the forward solve, including the first that used each parent."""
        for time, values, expected, parents in self._probes:
            evaluation = self.evaluate(time, self.make_state(values))
            # A compiled `fun` may have run eagerly, and rounded differently.
            tolerance = 64 * np.finfo(self.dtype).eps * np.abs(expected).max()
            is_equal = np.allclose(to_flat_array(evaluation.output), expected, 0, tolerance, equal_nan=True)
            if not is_equal or set(evaluation.parents) != set(parents):
                raise self._make_changed_error()

    def _make_changed_error(self) -> RuntimeError:
        return RuntimeError(
            f"{self.solver}: fun gave a different result, or used other tensors, when it was called again for the "
            "derivative; if the variables that it captures change before backward, pass them in args"
        )

    def linearize(self, time: Sequence[float], state: Tensor) -> Evaluation:
        """Evaluate the function for a derivative of the solve, which must reach every node that the function uses."""
        evaluation = self.evaluate(time, state)
        if not all(map(self.parents.__contains__, evaluation.parents)):
            raise self._make_changed_error()
        return evaluation

    def pull_back_array(self, evaluation: Evaluation, cotangent: np.ndarray) -> dict[Node, Value]:
        return evaluation.pullback(canonicalize_value(cotangent.astype(evaluation.output.dtype).reshape(self.shape)))

    def compute_jacobian(self, time: Sequence[float], values: np.ndarray, jac: Any = None) -> Any:
        """Return the derivative with respect to the state, as a matrix: the user's `jac`, or one pass for each row."""
        if jac is not None:
            if self.is_complex:
                raise TypeError(f"{self.solver} does not support jac for a complex {self.initial_name}: omit it")
            with grad_mode(False):
                matrix = self.call(jac, time, self.make_state(values)) if callable(jac) else jac
                if not hasattr(matrix, "tocsc"):  # not one of SciPy's sparse matrices
                    matrix = np.atleast_2d(np.asarray(to_tensor(matrix)._value, float64))
            if matrix.shape != (self.size, self.size):
                raise ShapeError(f"{self.solver}: jac must have shape {(self.size, self.size)}, got {matrix.shape}")
            return matrix
        with grad_mode(True):
            evaluation = self.evaluate(time, self.make_state(values, requires_grad=True))
        matrix = np.eye(self.size)
        with np.errstate(all="ignore"):
            for row in matrix:
                row[:] = np.ravel(self.pull_back_array(evaluation, row).get(evaluation.state._node, 0))  # type: ignore[arg-type]
        return matrix

    def record_solution(self, op: Op, values: np.ndarray, problem: Any, parents: Sequence[Node]) -> Tensor:
        """Return `values` as the result of `op(problem, *parents)`."""
        operands = [problem, *(ShapeDtype(node.shape, node.dtype, len(node.shape)) for node in parents)]
        return record_node(op, values.astype(self.dtype), operands, (None, *parents))

    def export_result(self, result: Tensor, inputs: Any) -> Any:
        """Return a Tensor if the caller uses Tensors, and otherwise what NumPy code expects."""
        if not self.uses_numpy or any(isinstance(x, Tensor) for x in tree_leaves((inputs, self.args))):
            return result
        if is_inside_transform():
            return Array(result)
        return result if self.parents and is_grad_enabled() else result._copy_array()[()]


def _copy_argument(x: Any) -> Any:
    """The derivative calls the function again, after the caller may have written to `x`."""
    if isinstance(x, Array):
        return Array(unwrap_tensor(x).clone(), x.is_scalar)
    return x.clone() if isinstance(x, Tensor) else x.copy() if isinstance(x, np.ndarray) else x


def to_flat_array(x: Tensor) -> np.ndarray:
    return np.array(x._value, float64, order="C").reshape(-1)


def count_reals(node: Node) -> int:
    return math.prod(node.shape) * (1 + is_complex(node.dtype))


def flatten_to_reals(value: Value) -> Value:
    if type(value) is float:
        return value
    return (view_as_real(value) if is_complex(value.dtype) else value).ravel()


def unflatten_reals(values: Value, node: Node) -> Value:
    """The inverse of `flatten_to_reals`, for a gradient or tangent of `node`."""
    if is_complex(node.dtype):
        return view_as_complex(reshape(values, (*node.shape, 2)))
    return reshape(values, node.shape)
