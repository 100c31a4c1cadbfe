"""The trace, to which the ordinary ops and their ordinary VJPs append instructions."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from types import CodeType
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray, on_host
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.backends.strides import get_memory_order
from autograd_core.backends.trace_state import FallbackError, Tracer, compile_state
from autograd_core.backprop.traversal import find_ancestors
from autograd_core.compiler.ir import (
    COLLECTIVE,
    CONSTANT,
    GUARD,
    INPUT,
    ITEM,
    MAX_SMALL_CONSTANT_SIZE,
    RANDOM,
    Instruction,
    get_ops,
    make_constant,
    make_internal_op,
    map_operands,
)
from autograd_core.compiler.passes.attention import fuse_attention_nodes
from autograd_core.compiler.trace.abstract_eval import abstract_eval
from autograd_core.compiler.trace.proxy import LazyValue, Proxy
from autograd_core.dtypes import float32, is_boolean, is_floating, is_real
from autograd_core.eager.call_stack import find_user_frame
from autograd_core.graph import Node
from autograd_core.op import NUMBER_TYPES, Family, Op, Value
from autograd_core.ops.shapes import cast, to_cpu, to_gpu

MAX_INSTRUCTIONS = 200_000
OUTER_GRAPH_REASON = "a backward pass continues into a graph that was created outside the function: detach() that input"
# Their forward functions are composed of other ops, which are traced instead so that each can be fused.
COMPOSITE_OPS = get_ops("batch_norm", "cross_entropy", "mean", "recur", "standardize") | {to_cpu, to_gpu}


class Trace:
    """While it is `compile_state.trace`, the engine passes each op to it instead of running the op.

    `root_code` is the code of the function that starts the trace. Frames above that one are not part of the trace.
    """

    def __init__(self, root_code: CodeType) -> None:
        self.steps: list[Instruction] = []
        self.generator_states: dict[Any, Any] = {}  # the initial state of each generator that was drawn from
        self.freed_nodes: set[Node] = set()  # visited by a backward pass without `retain_graph`
        self.input_nodes: dict[Node, int] = {}  # for each, the sequence number of the node that it replaces
        self.ordered_inputs: list[tuple[Node, Node]] = []  # (older, newer): so the first cannot depend on the second
        self.non_leaf_targets: set[Node] = set()  # those non-leaves at which `autograd.grad` stopped
        self.fallback_error: FallbackError | None = None
        self.print_recorder: Any = None  # see printing.py
        self._has_collective = False
        self._root_code = root_code
        self._constants: dict[int, tuple[Value, Instruction]] = {}  # by the id of the value

    def close(self) -> None:
        """Break the reference cycles that would keep this call's values alive."""
        self.freed_nodes, self.input_nodes, self.fallback_error, self._constants = set(), {}, None, {}

    def make_fallback_error(self, reason: str) -> FallbackError:
        """Return the exception that aborts this trace. It is also stored, in case a bare `except` swallows it."""
        self.fallback_error = self.fallback_error or FallbackError(self._format_user_location() + reason)
        return self.fallback_error

    def _format_user_location(self) -> str:
        """Return the file and line of the innermost traced frame that is outside this library and NumPy."""
        frame = find_user_frame({"autograd_core", "nn", "numpy", "contextlib"}, self._root_code)
        return "" if frame.f_code is self._root_code else f"{frame.f_code.co_filename}, line {frame.f_lineno}: "

    def _append_instruction(
        self, op: Op, operands: tuple[Any, ...], value: Value, is_number: bool, is_user_value: bool
    ) -> Proxy:
        if len(self.steps) >= MAX_INSTRUCTIONS:
            raise self.make_fallback_error(
                f"the function has at least {len(self.steps) + 1:,} operations, but the limit is {MAX_INSTRUCTIONS:,}"
            )
        is_cuda = type(value) is DeviceArray
        array = value if is_cuda else np.asarray(value)
        is_complex_tensor = array.dtype.char in "FD" and not is_user_value and op is not ITEM  # for NumPy steps
        if not is_real(array.dtype) and not is_complex_tensor:
            raise self.make_fallback_error(f"{op.name} returns the unsupported dtype {array.dtype}")
        order = () if is_cuda else get_memory_order(array)
        self.steps.append(Instruction(op, operands, array.shape, array.dtype, is_number, order, is_cuda))
        return Proxy(self, self.steps[-1], value, is_user_value)

    def add_input(self, value: Value, is_user_value: bool = False) -> Proxy:
        """Return a proxy for a value that the program receives on each call."""
        is_number = is_user_value and type(value) in NUMBER_TYPES
        return self._append_instruction(INPUT, (), value if is_number else _to_numpy(value), is_number, is_user_value)

    def to_instruction(self, value: Value) -> Instruction:
        """Return the instruction of a proxy, or a constant instruction for any other value."""
        if type(value) is Proxy:
            return value.instruction
        value, is_cuda = _compress_uniform(copy_if_shared(value)), type(value) is DeviceArray
        if id(value) not in self._constants:
            # Constants are stored on the host, where the passes can read them.
            instruction = make_constant(_compress_uniform(on_host(value)) if is_cuda else value)
            instruction.is_cuda, self._constants[id(value)] = is_cuda, (value, instruction)
            self.steps.append(instruction)
        return self._constants[id(value)][1]

    def to_proxy(self, value: Value) -> Proxy:
        """Return `value` as a proxy, even if it is a constant."""
        if type(value) is Proxy:
            return value
        value = _to_numpy(copy_if_shared(value))
        return Proxy(self, self.to_instruction(value), value)

    def evaluate_op(self, op: Op, operands: tuple[Any, ...]) -> Value:
        values = map_operands(operands, Proxy, attrgetter("value"))
        try:
            return _call_untraced(op.forward, *values)
        except Exception as error:  # the function may catch it, and take a path that other values would not
            self.make_fallback_error(f"{op.name} raised {type(error).__name__}")
            raise

    def _try_record_lazily(self, op: Op, operands: tuple[Any, ...], proxies: list[Proxy]) -> Proxy | None:
        """Record an op on large values without evaluating it, to save time and memory. Return None if not possible."""
        if op in (ITEM, GUARD) or any(x.is_user_value and not x.instruction.is_number for x in proxies):
            return None
        is_large = any(x.is_lazy or x.size >= MIN_KERNEL_SIZE or x.is_cuda for x in proxies)
        if not is_large or len(self.steps) >= MAX_INSTRUCTIONS:
            return None
        operands = tuple(map(_compress_uniform, operands))
        instruction = Instruction(op, self._to_ir_operands(operands), (), float32)
        with suppress(ValueError, IndexError, TypeError):  # evaluation on the real values shows if it is an error
            if _call_untraced(abstract_eval, instruction):
                self.steps.append(instruction)
                return Proxy(self, instruction, LazyValue(op, operands))
        return None

    def _to_ir_operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        convert = self.to_instruction
        operands = tuple([convert(x) if issubclass(type(x), np.ndarray | np.generic) else x for x in operands])
        return map_operands(map_operands(operands, DeviceArray, convert), Proxy, convert)

    def record_op(self, op: Op, operands: tuple[Any, ...]) -> Value:
        """Apply `op` to this call's values, and append an instruction unless the result is a constant."""
        proxies: list[Proxy] = []
        map_operands(operands, Proxy, proxies.append)
        is_active, is_constant = compile_state.trace is self, all(x.instruction.op is CONSTANT for x in proxies)
        if any(type(x) is tuple and any(type(p) is Proxy and is_boolean(p.dtype) for p in x) for x in operands):
            reason = "a mask is used as an index, so the number of selected elements depends on values: use ag.where"
            raise self.make_fallback_error(reason)
        if any(x.is_user_value for x in proxies):  # the other operands are the user's too, and may be mutated later
            operands = map_operands(map_operands(operands, np.ndarray, np.copy), list, list.copy)
        if is_active and not is_constant and (lazy := self._try_record_lazily(op, operands, proxies)) is not None:
            return lazy
        value = self.evaluate_op(op, operands)
        is_number = (
            type(value) in NUMBER_TYPES and (op is ITEM or op.family is Family.GENERAL) and not op.differentiable
        )
        if not is_active or (is_constant and op is not RANDOM):
            return self.to_proxy(value) if is_active and proxies and not is_number else value
        is_user_value = all(x.is_user_value for x in proxies) and op is not RANDOM
        value = value if is_number else _to_numpy(value)
        return self._append_instruction(op, self._to_ir_operands(operands), value, is_number, is_user_value)

    def apply_op(self, op: Op, *operands: Value) -> Value:
        """Trace `op(*operands)`, where the operands are raw values and proxies."""
        op = op.original
        if op in COMPOSITE_OPS:
            return op.forward(*operands)
        if not op.is_registered and op.differentiable:
            reason = f"the op {op.name} runs arbitrary Python code, as autograd.Function and checkpoint do"
            raise self.make_fallback_error(reason)
        result = self.record_op(op, operands)
        if op.is_elementwise and type(result) is Proxy and is_floating(result.dtype):
            # NumPy promotes operands implicitly, but a kernel needs explicit casts.
            conditions, values = operands[: op.condition_count], operands[op.condition_count :]
            promoted = [cast(x, result.dtype) if _has_dtype(x) and x.dtype != result.dtype else x for x in values]
            if any(new is not old for new, old in zip(promoted, values)):
                return self.record_op(op, (*conditions, *promoted))
        return result

    def record_call(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Value:
        """Record a function of raw arrays as one instruction. Return None if no operand is a proxy, or one is a Tensor.

        The op is named after `function` for reports only. Passes identify it by its `forward`.
        """
        if {type(x) for x in operands if isinstance(x, Tracer)} != {Proxy}:
            return None
        return self.record_op(make_internal_op(function.__name__.strip("_"), function), operands)

    def record_random(self, method: Callable[..., Any], generator: Any, *arguments: Any) -> Value:
        if generator not in self.generator_states:
            self.generator_states[generator] = generator.raw_state
        return self.record_op(RANDOM, (method, generator, *arguments))

    def record_collective(self, function: Callable[..., Any], x: Value) -> Proxy:
        """Nothing is sent now: tracing continues with the local value of `x`."""
        self._has_collective, x = True, self.to_proxy(x)
        value = np.array(x.value, order="C")
        return self._append_instruction(COLLECTIVE, (function, x.instruction), value, False, False)

    def check_gradient_targets(self, roots: list[Node], targets: set[Node]) -> None:
        """Abort if a path from `roots` to `targets` could run through the graph outside, which the trace cannot see."""
        if input_targets := [node for node in self.input_nodes if node in targets]:
            non_leaves = [node for node in find_ancestors(roots) if node.op is not None and node in self.input_nodes]
            pairs = [(node, target) for node in non_leaves for target in input_targets if node is not target]
            if any(self.input_nodes[node] <= self.input_nodes[target] for node, target in pairs):
                raise self.make_fallback_error(OUTER_GRAPH_REASON)
            self.ordered_inputs += pairs
            self.non_leaf_targets |= targets.intersection(non_leaves)

    def optimize_graph(self, roots: Iterable[Node]) -> None:
        fuse_attention_nodes(roots, self._try_assume)

    def _try_assume(self, condition: Value) -> bool:
        """Return whether `condition` is true on this call. If so, a guard keeps it true on the others."""
        if type(condition) is not Proxy:
            return bool(condition)
        return not self._has_collective and bool(condition.value) and bool(condition)

    def guard_value(self, number: Value) -> Any:
        """Return the value of `number`, and record a guard that it is the same on each call."""
        if type(number) is not Proxy:
            return number
        if self._has_collective and not _depends_only_on_numbers(number.instruction):
            raise self.make_fallback_error(
                "Python branches on or converts a tensor's value after a collective operation between processes"
            )
        self.record_op(GUARD, (number, number.value))
        return number.value


def _depends_only_on_numbers(value: Instruction) -> bool:
    """Whether `value` derives only from Python numbers, such as hyperparameters, and so is known before any kernel."""
    return value.is_number and all(map(_depends_only_on_numbers, value.inputs))


def _call_untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    # Not a `contextmanager`: after Ctrl-C its exit code could run late, and reinstall a trace that has ended.
    trace, compile_state.trace = compile_state.trace, None
    try:
        return function(*arguments)
    finally:
        compile_state.trace = trace


def _compress_uniform(value: Value) -> Value:
    """Replace an array of identical elements, such as an optimizer's initial state, with a broadcast of one element."""
    is_candidate = type(value) is np.ndarray and value.size > MAX_SMALL_CONSTANT_SIZE and any(value.strides)
    if is_candidate and is_real(value.dtype):
        bits = value.view(f"u{value.itemsize}")
        if bits.flat[0] == bits.flat[-1] and bits.min() == bits.max():
            return np.broadcast_to(np.array(value.flat[0]), value.shape)
    return value


def _to_numpy(value: Value) -> Value:
    return np.float64(value) if type(value) is float else value


def _has_dtype(x: Any) -> bool:
    return x.__class__ not in NUMBER_TYPES and hasattr(x, "dtype")
