"""Generates the guards that start a replay. They have no side effects, and return GUARD_FAILED on a mismatch."""

from collections.abc import Iterator

import numpy as np

from autograd_core.compiler.ir import Instruction
from autograd_core.compiler.runtime import helpers
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.compiler.trace.tensor_inputs import GraphRole, TensorInput


def generate_guards(session: TraceSession, used_values: set[Instruction]) -> list[str]:
    """Return the lines of the guards. The layout of an input in `used_values` is checked later, where it is read."""
    guards, bind = session.guards, session.writer.bind_object
    # An old gradient that is only discarded, as by `zero_grad`, needs no guard.
    tensor_inputs = [
        x for x in guards.tensor_inputs if not x.is_gradient or x.instruction in used_values or x.is_mutated
    ]

    conditions = list(guards.conditions)
    conditions += [f"{bind(get_mode)}() is {bind(value)}" for get_mode, value in session.modes.items()]
    for tensor_input in tensor_inputs:
        conditions += _generate_tensor_conditions(tensor_input, session)
    nodes = {x.node: f"{x.expression}._node" for x in guards.tensor_inputs}
    conditions += dict.fromkeys(f"{nodes[old]}.order > {nodes[new]}.order" for old, new in session.trace.ordered_inputs)

    expressions = {value: variable for value, variable in guards.input_variables.items() if not value.is_number}
    expressions |= {x.instruction: x.expression for x in tensor_inputs}
    for value, expression in expressions.items():
        if value in used_values:  # otherwise the function may still have read its shape, dtype or device
            continue
        if value not in guards.input_variables:  # a tensor
            if value.shape and not value.is_cuda:  # its array's attributes are faster to read than its own
                expression = f"{expression}._value"
                conditions.append(f"type({expression}) is {bind(np.ndarray)}")
            else:
                conditions.append(f"{expression}.is_cuda is {value.is_cuda}")
        conditions.append(f"{expression}.shape == {bind(value.shape)} and {expression}.dtype == {bind(value.dtype)}")
    lines = [f"if not ({condition}): return GUARD_FAILED" for condition in conditions]
    return lines + _generate_alias_guards(tensor_inputs, session)


def _generate_tensor_conditions(tensor_input: TensorInput, session: TraceSession) -> Iterator[str]:
    tensor, role = tensor_input.expression, tensor_input.role
    bind, may_use = session.writer.bind_object, session.state.may_use_attribute
    if role is GraphRole.CONSTANT:
        yield f"{tensor}._node is None"
    elif role is GraphRole.LEAF:
        yield f"{tensor}._node.op is None and {tensor}._node.hooks is {bind(tensor_input.hooks)}"
    else:
        yield f"{tensor}._node.op is not None"
        if tensor_input.node in session.trace.non_leaf_targets:
            yield f"not {tensor}._node.hooks"
    if role is not GraphRole.NON_LEAF and not tensor_input.is_gradient:
        yield f"{tensor}._grad is {'None' if tensor_input.grad is None else 'not None'}"
    if tensor_input in session.effects.written_tensors.values() and not tensor_input.is_captured:
        yield f"type({tensor}) is {bind(tensor_input.cls)}"
    if tensor_input.has_new_storage:
        yield f"{tensor}._storage is None or {tensor}._storage.is_unshared()"

    # The attribute values that the traced tensor reported, if the function could have read them.
    if may_use("name"):
        yield f"{tensor}._name == {bind(tensor_input.name)}"
    if may_use("grad") and role is GraphRole.NON_LEAF:
        yield f"{tensor}.grad is None"
    if may_use("is_contiguous") or (may_use("contiguous") and id(tensor_input.tensor) in session.effects.escaped_ids):
        yield f"{tensor}.is_contiguous()"


def _generate_alias_guards(tensor_inputs: list[TensorInput], session: TraceSession) -> list[str]:
    """The tensors that the function mutates must be writable, and must not alias another input."""
    call = session.writer.format_call
    mutated, others = [x for x in tensor_inputs if x.is_mutated], [x for x in tensor_inputs if not x.is_mutated]
    if not mutated:
        return []
    lines = [
        call(helpers.guard_writable, *(x.expression for x in session.effects.written_tensors.values())),
        call(helpers.guard_no_aliasing, *(f"[{', '.join(x.expression for x in xs)}]" for xs in (mutated, others))),
    ]
    # Earlier guards showed that all tensors but the gradients are distinct, so a cheap test usually skips these lines.
    gradients = [x for x in tensor_inputs if x.is_gradient]
    if gradients and not all(x.is_captured for x in mutated):
        return lines
    mutated_ids = session.writer.bind_object({id(x.tensor) for x in mutated})
    may_alias = [f"{x.expression}._storage" for x in mutated] + [
        f"id({x.expression}) in {mutated_ids}" for x in gradients
    ]
    return [f"if {' or '.join(may_alias)}:", *(f"    {line}" for line in lines)]
