"""The identities of one step of a backward pass, and the local symbols that they use."""

from collections.abc import Collection
from itertools import count
from typing import Any

import numpy as np

from autograd_core.backprop.saved_values import FreedArray
from autograd_core.ops.shapes import Shape
from autograd_core.viz.explain.formulas import Identity, get_subject
from autograd_core.viz.explain.index_notation import convert_to_index_notation
from autograd_core.viz.explain.symbolic_vjp import make_grad_symbol, make_symbolic_operands, make_value_symbol
from autograd_core.viz.explain.symbols import Head, Symbol, walk_symbols
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.number_format import format_subscript


def has_values(formula: Symbol) -> bool:
    """Return whether the array of `formula` is its true value, which it is not if the graph freed an operand."""
    atoms = [symbol for symbol in walk_symbols(formula) if symbol.is_atom]
    return all((x.arguments[0].value if x.head is Head.VALUE else x.arguments[0].grad) is not None for x in atoms)


class Derivation:
    """The forward and backward identities of `vertex`. A rule fills them in, in matrix or in index notation.

    Attributes:
        out, g, operands: The symbols of the op's result, of its gradient, and of its operands.
        output: The identity that defines the result.
        definitions: The identities that define local symbols, such as the probabilities p of a softmax loss.
        local_grads: The gradients of local symbols.
        grads: The gradient of each operand that requires one, by position.
        remarks: Sentences, which describe the local symbols that no formula defines.
    """

    output: Identity

    def __init__(self, vertex: Vertex, notation: str, reserved_names: Collection[str]) -> None:
        self.vertex, self.notation, self._reserved_names = vertex, notation, reserved_names
        self.out, self.g = make_value_symbol(vertex), make_grad_symbol(vertex)
        self.operands = make_symbolic_operands(vertex)
        self.definitions: list[Identity] = []
        self.local_grads: list[Identity] = []
        self.grads: dict[int, Identity] = {}
        self.remarks: list[str] = []
        self.names = {vertex.name, *(x.name for x in vertex.inputs)}  # those in this step, which an index must avoid

    @property
    def identities(self) -> list[Identity]:
        return [self.output, *self.definitions, *self.local_grads, *self.grads.values()]

    def make_sibling(self, vertex: Vertex) -> "Derivation":
        """Return an empty derivation of another vertex, with the same choice of names for local symbols."""
        return Derivation(vertex, self.notation, self._reserved_names)

    def get_op_shape(self, position: int | None = None) -> Shape:
        """Return the shape of an operand, or else of the result, before `merge_steps` removed axes of size 1."""
        node = self.vertex.node
        if position is None:
            return node.shape
        saved = node.saved[position + 1]
        return tuple(saved) if type(saved) is FreedArray else (node.parents[position] or saved).shape

    def needs_grad(self, position: int | None) -> bool:
        return any(position == edge_position for edge_position, _ in self.vertex.get_edges())

    def get_target(self, position: int) -> Symbol:
        """Return the gradient of an operand or, if it has several uses, this step's term of that gradient."""
        operand = self.vertex.operands[position]
        if len(operand.uses) == 1:
            return make_grad_symbol(operand)
        term_number = len(operand.uses) - operand.uses.index((self.vertex, position))
        return Symbol(Head.TERM, (operand, term_number), make_grad_symbol(operand).array)

    def _add_local_vertex(self, name: str, array: Any, has_value: bool) -> Symbol:
        stem = name.rstrip("²")
        candidates = (stem + format_subscript(number) + name[len(stem) :] if number else name for number in count())
        name = next(x for x in candidates if x not in self._reserved_names and x not in self.names)
        self.names.add(name)
        vertex = Vertex(VertexKind.LOCAL, array.shape, array.dtype, value=array if has_value else None, name=name)
        return Symbol(Head.VALUE, (vertex,), array)

    def declare(self, name: str, value: Any, description: str) -> Symbol:
        """Return a local constant. `description` is a sentence about it, with {} in place of its name."""
        symbol = self._add_local_vertex(name, np.asarray(value), has_value=True)
        self.remarks.append(description.replace("{}", symbol.arguments[0].name, 1))
        return symbol

    def make_local_symbol(self, name: str, like: Symbol) -> Symbol:
        """Return a local symbol with the value of `like`. A recursive definition needs it before `add_definition`."""
        return self._add_local_vertex(name, like.array, has_values(like))

    def add_definition(self, local: Symbol, formula: Symbol, letters: str = "") -> None:
        self.definitions.append(Identity(local, [formula], letters=letters))

    def define(self, name: str, formula: Symbol, letters: str = "") -> Symbol:
        """Return a local symbol that equals `formula`."""
        self.add_definition(local := self.make_local_symbol(name, formula), formula, letters)
        return local

    def define_grad(self, local: Symbol, formula: Symbol, letters: str = "") -> Symbol:
        """Return the gradient of a local symbol, which equals `formula`."""
        local.arguments[0].grad = formula.array if has_values(formula) else None
        symbol = Symbol(Head.GRAD, local.arguments, formula.array)
        self.local_grads.append(Identity(symbol, [formula], letters=letters))
        return symbol

    def set_output(self, formula: Any, left: Symbol | None = None, letters: str = "") -> None:
        self.output = Identity(self.out if left is None else left, [formula], letters=letters)

    def set_grad(self, position: int, formula: Any, left: Symbol | None = None, **fields: Any) -> None:
        """Set the gradient of the operand at `position`, if it requires one. `fields` are those of `Identity`."""
        if self.needs_grad(position):
            self.grads[position] = Identity(self.get_target(position) if left is None else left, [formula], **fields)

    def convert_to_indices(self) -> None:
        def convert(identity: Identity) -> Identity:
            return convert_to_index_notation(identity, self.names)

        self.output = convert(self.output)
        self.definitions, self.local_grads = [*map(convert, self.definitions)], [*map(convert, self.local_grads)]
        self.grads = {position: convert(identity) for position, identity in self.grads.items()}

    def get_array(self, identity: Identity) -> Any:
        """Return the engine's value of the array that `identity` defines, or None if it was freed."""
        for position, grad in self.grads.items():
            if grad is identity:
                return self.vertex.get_operand_grad(position)
        subject = get_subject(identity.left)
        return subject.arguments[0].value if subject.head is Head.VALUE else subject.arguments[0].grad
