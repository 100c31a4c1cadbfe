"""`Function`: a custom op with a user-defined backward pass, as in PyTorch."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.devices import device
from autograd_core.dtypes import DType, is_complex, is_inexact
from autograd_core.eager.batched_tensor import BatchedTensor, get_innermost_level, is_batched_at, unwrap_all_levels
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import zeros
from autograd_core.functions.inplace import can_broadcast_into
from autograd_core.functions.split_concat import stack
from autograd_core.modes import grad_mode, is_grad_enabled, is_transposing, override_variable, read_tensors
from autograd_core.op import Op, Value, as_array
from autograd_core.tensors import Tensor, apply, as_tensor, canonicalize_value, record_node, wrap_value
from autograd_core.views import SnapshotStorage, View


def as_writable_tensor(value: Value) -> Tensor:
    """Return a VJP argument as a Tensor that user code may modify, even if it is the value of a leaf."""
    return value.clone() if isinstance(value, Tensor) else wrap_value(canonicalize_value(value))


class OutputPacker:
    """Packs several results into one array, since a node has one output. A single result is left unchanged."""

    def __init__(self, results: list[Tensor]) -> None:
        self.specs = [(y.shape, y.dtype) for y in results]

    def pack(self, results: list[Tensor]) -> np.ndarray:
        arrays = [as_array(y._value) for y in results]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, None)

    def unpack(self, packed: Tensor) -> list[Tensor]:
        if len(self.specs) == 1:
            return [packed]
        starts = accumulate((math.prod(shape) for shape, _ in self.specs), initial=0)
        segments = [packed.narrow(0, start, math.prod(shape)) for start, (shape, _) in zip(starts, self.specs)]
        segments = [x if is_complex(dtype) else x.real for x, (_, dtype) in zip(segments, self.specs)]
        return [segment.reshape(shape).to(dtype).clone() for segment, (shape, dtype) in zip(segments, self.specs)]


class Context:
    """The `ctx` that `forward` and `backward` share."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._saved_for_jvp: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Make `tensors` available to `backward` as `ctx.saved_tensors`."""
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Make `tensors` available to `jvp` as `ctx.saved_tensors`."""
        self._saved_for_jvp = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Exclude `outputs` from the graph."""
        self._non_differentiable = outputs


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    device: device


def _get_spec(x: Any) -> TensorSpec | None:
    return TensorSpec(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None


class Call:
    """One application of a Function. Its saved tensors are operands of the node, so that the graph can free them."""

    def __init__(self, function: type[Function], ctx: Context, args: tuple[Any, ...], outputs: list[Any]) -> None:
        self.function, self.ctx = function, ctx
        self.inputs, self.outputs = list(map(_get_spec, args)), list(map(_get_spec, outputs))
        self.differentiable_indices = [
            index for index, y in enumerate(outputs) if _is_inexact(y) and not _is_member(y, ctx._non_differentiable)
        ]
        self.results = [outputs[index] for index in self.differentiable_indices]
        self.packer = OutputPacker(self.results)
        self.extras: list[Tensor] = []  # saved, but neither an input nor a result
        self.saved_indices = [self._locate_saved(saved, args) for saved in ctx.saved_tensors]
        # References to the saved inputs that do not require grad, by saved index
        self.constants: dict[int | None, Callable[[], Tensor | None]] = {}
        self.jvp_saved_indices = [self._locate_saved(saved, args) for saved in ctx._saved_for_jvp]
        ctx.saved_tensors = ctx._saved_for_jvp = ctx._non_differentiable = ()
        # A second derivative would treat float intermediates of `forward` as constants, and be silently wrong.
        self.has_untracked_values = any(map(_is_inexact, [*self.extras, *vars(ctx).values()]))
        self.has_untracked_values |= function is TransposedJvp and args[0].has_untracked_values

    def _locate_saved(self, saved: Any, args: tuple[Any, ...]) -> int | None:
        """Return the index of `saved` in (*results, *inputs, *extras)."""
        if saved is None:
            return None
        candidates = [*self.results, *args]
        for index in reversed(range(len(candidates))):  # an input that was returned unchanged counts as the input
            if candidates[index] is saved:
                return index
        self.extras.append(as_tensor(saved))
        return len(candidates) + len(self.extras) - 1

    def backward(self, g: Value, out: Value, operands: tuple[Value, ...]) -> list[Value]:
        """Return the gradient for each input, from the user's `backward`."""
        ctx, input_count = copy.copy(self.ctx), len(self.inputs)
        candidates = [*self.packer.unpack(as_writable_tensor(out)), *operands]
        uses_jvp = self.function.jvp is not None and is_transposing.get()
        indices = self.jvp_saved_indices if uses_jvp else self.saved_indices
        ctx.saved_tensors = tuple(None if index is None else as_writable_tensor(candidates[index]) for index in indices)
        for index, saved in zip(indices, ctx.saved_tensors):
            if index in self.constants and (original := self.constants[index]()) is not None and type(saved) is Tensor:
                saved._storage = SnapshotStorage(saved, original)  # `backward` may update it, as in a memory bank
                saved._storage.read_only_reason = "this saved tensor has changed since forward: clone() it first"
        output_grads = dict(zip(self.differentiable_indices, self.packer.unpack(as_writable_tensor(g))))
        if uses_jvp:
            return list(TransposedJvp.apply(self, *output_grads.values(), *ctx.saved_tensors))
        cotangents = [
            output_grads[index] if index in output_grads else _make_zeros(spec)
            for index, spec in enumerate(self.outputs)
        ]
        converted: list[Tensor] = []
        with override_variable(read_tensors, converted):
            returned = self.function.backward(ctx, *cotangents)
        # A value that left the graph through `numpy()` or `item()` is a constant to a second derivative.
        storages = [x._storage for x in (*ctx.saved_tensors, *cotangents) if getattr(x, "requires_grad", False)]
        has_detached_value = any(
            x.requires_grad or (x._storage and _is_member(x._storage, storages)) for x in converted
        )
        grads = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(grads) < input_count or any(extra is not None for extra in grads[input_count:]):
            raise RuntimeError(
                f"{self.function.__name__}.backward must return a gradient or None for each of {input_count} inputs, "
                f"got {len(grads)} values"
            )

        results: list[Value] = [None] * input_count
        for index, spec in enumerate(self.inputs):
            if spec is not None and self.ctx.needs_input_grad[index]:
                d = _make_zeros(spec) if grads[index] is None else self._validate_gradient(grads[index], index, spec)
                if not isinstance(g, Tensor):
                    results[index] = copy_if_shared(as_array(d._value))
                elif grads[index] is None:
                    results[index] = d
                else:
                    results[index] = self._guard_second_derivative(d, g, operands[:input_count], has_detached_value)
        return results

    def _validate_gradient(self, gradient: Any, index: int, spec: TensorSpec) -> Tensor:
        """`gradient` may have any shape that the input broadcasts to."""
        d, name = as_tensor(gradient).to(device=spec.device), self.function.__name__
        if d.ndim < len(spec.shape) or not can_broadcast_into(spec.shape, d.shape):
            raise ShapeError(
                f"{name}.backward returned shape {d.shape} for input {index}, which has shape {spec.shape}"
            )
        return d

    def _guard_second_derivative(
        self, d: Tensor, g: Tensor, inputs: tuple[Value, ...], has_detached_value: bool
    ) -> Tensor:
        """Return `d` with a node that raises on differentiation, if `d` may have unrecorded dependencies."""
        is_detached = has_detached_value or not d.requires_grad  # although g does: see `_compute_custom_vjp`
        if not is_grad_enabled() or not (is_detached or self.has_untracked_values):
            return d
        dependencies = [x for x in inputs if isinstance(x, Tensor)] + ([unwrap_all_levels(g)] if is_detached else [])
        return d + apply(second_derivative_guard_op, self.function.__name__, *dependencies)


def _make_zeros(spec: TensorSpec | None) -> Any:
    return None if spec is None else zeros(spec.shape, dtype=spec.dtype, device=spec.device)


def _is_member(tensor: Any, candidates: Any) -> bool:
    return any(tensor is candidate for candidate in candidates)


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and is_inexact(value.dtype)


def _compute_custom_vjp(g: Value, out: Value, call: Call, *operands: Value) -> list[Value]:
    if isinstance(g, Tensor) and is_grad_enabled() and not g.requires_grad:
        g = g * Tensor(1.0, requires_grad=True)  # to detect whether `backward` uses only recorded ops
    return [None, *call.backward(g, out, operands)]


def _raise_no_second_derivative(g: Value, out: Value, name: str, *inputs: Value) -> Any:
    raise RuntimeError(
        f"{name} has no second derivative: its backward must use ag functions only, "
        "and read only inputs and outputs that were saved with save_for_backward"
    )


custom_op = Op("custom", lambda call, *operands: None, joint_vjp=_compute_custom_vjp, registered=False)
second_derivative_guard_op = Op(
    "unknown_slope",
    lambda name, *inputs: np.zeros((), np.float16),
    joint_vjp=_raise_no_second_derivative,
    registered=False,
)


def _apply_per_sample(function: type[Function], args: tuple[Any, ...]) -> Any:
    level = get_innermost_level(args)
    results = [
        function.apply(*[x.physical[index] if is_batched_at(x, level) else x for x in args])
        for index in range(level.size)
    ]
    if isinstance(results[0], tuple):
        return tuple(BatchedTensor(stack(parts), level) for parts in zip(*results))
    return BatchedTensor(stack(results), level)


class Function:
    """The base class for a custom op with a user-defined backward pass.

    Define static `forward(ctx, *inputs)` and `backward(ctx, *grad_outputs)` methods, and call `.apply(*inputs)`.
    `backward` returns a gradient, or None, for each input. With a static `setup_context(ctx, inputs, output)`,
    `forward` takes no `ctx`. `ag.jvp` uses a static `jvp(ctx, *tangents)` if there is one, and otherwise transposes
    `backward`.

    Example:
        >>> class Square(ag.autograd.Function):
        ...     @staticmethod
        ...     def forward(ctx, x):
        ...         ctx.save_for_backward(x)
        ...         return x * x
        ...
        ...     @staticmethod
        ...     def backward(ctx, g):
        ...         (x,) = ctx.saved_tensors
        ...         return g * 2 * x
        >>> x = ag.tensor(3.0, requires_grad=True)
        >>> Square.apply(x).backward()
        >>> x.grad
        tensor(6.)
    """

    forward: Any
    backward: Any
    setup_context: Any = None
    jvp: Any = None
    _may_write_inputs = False  # if true, a write in `forward` reaches the input, and is not differentiated

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward` on `args`, and record a node that calls `backward`."""
        args = tuple(map(unwrap_tensor, args))
        if any(type(x) is BatchedTensor for x in args):
            return _apply_per_sample(cls, args)

        parents = [x._node if isinstance(x, Tensor) and is_grad_enabled() else None for x in args]
        # `forward` gets read-only snapshots, because a write inside it could not be differentiated.
        read_only_reason = f"{cls.__name__}.forward cannot change its inputs in place: clone() them"
        originals = args
        args = tuple(x.snapshot(read_only_reason, cls._may_write_inputs) if isinstance(x, Tensor) else x for x in args)
        ctx = Context(tuple(parent is not None for parent in parents))
        with grad_mode(False):
            returned = cls.forward(ctx, *args) if cls.setup_context is None else cls.forward(*args)
            if cls.setup_context is not None:
                cls.setup_context(ctx, args, returned)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        if BatchedTensor in map(type, outputs):
            raise TypeError(
                f"{cls.__name__}.forward must return Tensors made from its arguments, "
                "but it used a tensor that vmap has batched: pass that tensor to apply"
            )
        for index, y in enumerate(outputs):
            if isinstance(y, np.ndarray):
                raise TypeError(
                    f"{cls.__name__}.forward must return Tensors, got a NumPy array as output {index}: use ag.as_tensor"
                )

        values = [as_array(x._value) if isinstance(x, Tensor) else None for x in args]
        call = Call(cls, ctx, args, outputs)
        for index, x in enumerate(originals, len(call.results)):
            if index in call.saved_indices and isinstance(x, Tensor) and not x.requires_grad:
                call.constants[index] = (lambda x=x: x) if isinstance(x, View) else ref(x)  # type: ignore[misc]
        if call.results:
            operands = [call, *values, *(extra._value for extra in call.extras)]
            operand_nodes = (None, *parents, *[None] * len(call.extras))
            packed = record_node(custom_op, call.packer.pack(call.results), operands, operand_nodes)
            for index, result in zip(call.differentiable_indices, call.packer.unpack(packed)):
                outputs[index] = result
        call.results, call.extras = [], []
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


class TransposedJvp(Function):
    """Replaces a Function's backward while `ag.jvp` records a pass on zero cotangents, only to transpose it."""

    @staticmethod
    def forward(ctx: Any, call: Call, *cotangents_and_saved: Tensor | None) -> tuple[Any, ...]:
        ctx.call = call
        ctx.save_for_backward(*cotangents_and_saved[len(call.differentiable_indices) :])
        return tuple(map(_make_zeros, call.inputs))

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Any, ...]:
        call_ctx = copy.copy(ctx.call.ctx)
        call_ctx.saved_tensors = ctx.saved_tensors
        returned = ctx.call.function.jvp(call_ctx, *tangents)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return None, *(results[index] for index in ctx.call.differentiable_indices), *[None] * len(ctx.saved_tensors)
