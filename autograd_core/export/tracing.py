"""Tracing a function for export. The compiler's session finds its captured state, and rolls back its side effects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core.backends.trace_state import FallbackError, compile_state
from autograd_core.compiler.ir import CONSTANT, GUARD, INPUT, RANDOM, Instruction, map_operands
from autograd_core.compiler.pipeline import MAX_TRACE_ATTEMPTS
from autograd_core.compiler.trace.effects import MutationError
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.compiler.trace.trace import Trace
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.export.compositions import COMPOSITIONS
from autograd_core.export.graph import ExportError
from autograd_core.functions.losses import is_within
from autograd_core.op import Op, Value
from autograd_core.tensors import Tensor
from autograd_core.transforms.pytree import tree_leaves

# These only decide whether to raise, as for an index that is out of range. The exported model omits them.
VALIDATORS = (is_within.__wrapped__,)  # type: ignore[attr-defined]


@dataclass
class TracedFunction:
    steps: list[Instruction]
    inputs: dict[str, Instruction]
    outputs: dict[str, Instruction]
    captured_tensors: dict[Instruction, Tensor]  # such as parameters


class ExportTrace(Trace):
    """Records only the ops that `is_supported` accepts. Any other is replaced with the ops that define it."""

    def __init__(self, is_supported: Callable[[Op, tuple[Any, ...]], bool]) -> None:
        super().__init__(root_code=TraceSession.trace_function.__code__)
        self.is_supported = is_supported
        self.outputs: dict[str, Instruction] = {}
        self.guard_locations: dict[Instruction, str] = {}
        self._expanding_ops: list[Op] = []

    def apply_op(self, op: Op, *operands: Value) -> Value:
        op = op.original
        proxies: list[Proxy] = []
        map_operands(operands, Proxy, proxies.append)
        if all(x.instruction.op is CONSTANT for x in proxies) or self.is_supported(op, operands):
            return self.record_op(op, operands)
        earlier_error = self.fallback_error
        if op.is_registered and op not in self._expanding_ops:
            self._expanding_ops.append(op)
            try:
                return COMPOSITIONS.get(op.name, op.forward)(*operands)
            except (FallbackError, Exception):
                self.fallback_error = earlier_error
            finally:
                self._expanding_ops.pop()
        if self._expanding_ops:
            raise NotImplementedError(op.name)
        # Lowering reports the outermost op, unless its result is unused or depends only on the weights.
        return self.record_op(op, operands) if op.is_registered else super().apply_op(op, *operands)

    def record_call(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Value:
        """Trace into a function that has a kernel, instead of recording the kernel."""
        return None if hasattr(function, "kernel") else super().record_call(function, operands)

    def guard_value(self, number: Value) -> Any:
        if type(number) is Proxy and self._expanding_ops:
            raise self.make_fallback_error("the definition of an op branches on values")
        value = super().guard_value(number)
        if type(number) is Proxy:
            self.guard_locations[number.instruction] = self._format_user_location()
        return value


def _call_and_record_outputs(function: Callable[..., Any], *arguments: Any) -> None:
    """Return nothing, so that the session does not apply a compiled program's restrictions to the results."""
    trace: Any = compile_state.trace
    trace.outputs = {name: trace.to_instruction(x._value) for name, x in name_outputs(function(*arguments)).items()}


def name_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each leaf with a name such as "output_1" or "output_logits", which follows its path."""
    if not isinstance(tree, dict | list | tuple):
        yield name, unwrap_tensor(tree)
        return
    for key, item in tree.items() if isinstance(tree, dict) else zip(getattr(tree, "_fields", range(len(tree))), tree):
        yield from name_leaves(item, f"{name}_{key}")


def name_outputs(result: Any) -> dict[str, Tensor]:
    leaves = [(name, x) for name, x in name_leaves(result, "output") if x is not None]
    if not leaves or not all(isinstance(x, Tensor) for _, x in leaves):
        types = sorted({x.__class__.__name__ for x in tree_leaves(result)})
        raise ExportError(f"the model must return tensors, alone or in tuples, lists and dicts, got the types {types}")
    return make_names_unique(leaves)


def make_names_unique(leaves: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, leaf in leaves:
        while name in result:
            name += "_"
        result[name] = leaf
    return result


def trace_function(
    function: Callable[..., Any], arguments: tuple[Any, ...], is_supported: Callable[[Op, tuple[Any, ...]], bool]
) -> TracedFunction:
    """Trace `function(*arguments)`. The tensors in `arguments` must be distinct objects."""
    dynamic_inputs: dict[Any, Any] = {}
    for remaining_attempts in reversed(range(MAX_TRACE_ATTEMPTS)):
        session = TraceSession(dynamic_inputs)
        trace = session.trace = ExportTrace(is_supported)
        session.program.steps = trace.steps
        try:
            session.trace_function(_call_and_record_outputs, (function, *arguments), {})
            break
        except FallbackError as error:
            if isinstance(error.__cause__, ExportError):
                raise error.__cause__ from None
            if not (isinstance(error, MutationError) and error.locations and remaining_attempts):
                hint = "; if it has lazy layers, call it once first" if isinstance(error, MutationError) else ""
                raise ExportError(f"the model cannot be traced: {error}{hint}") from error.__cause__
            dynamic_inputs |= {location.identity: location.owner for location in error.locations}

    by_substitute = {id(x.tensor): x.instruction for x in session.guards.tensor_inputs}
    leaves = name_arguments(tuple(session.guards.arguments[1:]))
    inputs = {name: by_substitute[id(x)] for name, x in leaves.items()}
    captured = {x.instruction: x.tensor for x in session.guards.tensor_inputs if x.is_captured and not x.is_mutated}
    traced = TracedFunction(_find_live_steps(trace.steps, [*trace.outputs.values()]), inputs, trace.outputs, captured)
    _check_purity(trace, traced)
    return traced


def name_arguments(arguments: tuple[Any, ...]) -> dict[str, Tensor]:
    leaves = name_leaves(arguments[0] if len(arguments) == 1 else arguments, "input")
    return make_names_unique([(name, x) for name, x in leaves if isinstance(x, Tensor)])


def trace_formula(
    formula: Callable[..., Value], operands: dict[str, np.ndarray], is_supported: Callable[[Op, tuple[Any, ...]], bool]
) -> TracedFunction:
    """Trace a function of raw arrays that has no captured state."""
    trace = compile_state.trace = ExportTrace(is_supported)
    try:
        proxies = {name: trace.add_input(value) for name, value in operands.items()}
        result = formula(*proxies.values()).instruction
    finally:
        compile_state.trace = None
    return TracedFunction(trace.steps, {name: x.instruction for name, x in proxies.items()}, {"": result}, {})


def _find_live_steps(steps: list[Instruction], outputs: list[Instruction]) -> list[Instruction]:
    live = set(outputs)
    for step in reversed(steps):
        if step in live:
            live.update(step.inputs)
    return [step for step in steps if step in live]


def _check_purity(trace: ExportTrace, traced: TracedFunction) -> None:
    """Raise unless the outputs are one fixed function of the inputs."""
    causes: dict[Instruction, str] = {}  # for each value that varies between calls, why
    inputs = set(traced.inputs.values())
    for step in trace.steps:
        if step.is_cuda:
            raise ExportError("the model or its input is on the GPU: move both with .to('cpu')")
        if step.op is RANDOM:
            causes[step] = "draws random numbers: pass them as an input or, for dropout in a function, call eval()"
        elif step.op is INPUT and step not in traced.captured_tensors:
            causes[step] = "" if step in inputs else "keeps state between calls: pass it as an input, and return it"
        elif step.op.forward not in VALIDATORS and (input_causes := [causes[x] for x in step.inputs if x in causes]):
            causes[step] = max(input_causes)
        if step.op is GUARD and step in causes:
            cause = causes[step] or (
                "branches on a tensor's values, or converts them to Python numbers, so a trace would be valid only "
                "for the example: use ag.where, or index with a tensor that has at least one dim"
            )
            raise ExportError(f"{trace.guard_locations[step.operands[0]]}the model {cause}")
    for step in traced.outputs.values():
        if causes.get(step):
            raise ExportError(f"the model {causes[step]}")
