"""The equations of one step: the identities of its derivation, formatted with their values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from autograd_core.viz.explain.derivation import Derivation, has_values
from autograd_core.viz.explain.formulas import Identity, get_subject
from autograd_core.viz.explain.rules import RULES
from autograd_core.viz.explain.rules.traced import derive_traced, make_call
from autograd_core.viz.explain.symbols import Symbol, walk_symbols
from autograd_core.viz.explain.text_printer import PRODUCT, TextPrinter
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.number_format import MAX_INLINE_ELEMENTS, format_count

NOTATIONS = ("matrix", "index")
MAX_SUM_TERMS = 5  # in the sum over the uses of a value


@dataclass
class Equation:
    """A chain of equal expressions. `formulas` starts with the left-hand side, and `numbers` ends with the result.

    If the formulas are about elements, `subject` is the whole array, which is what the numbers equal.
    """

    formulas: list[str]
    numbers: list[str]
    remark: str = ""
    subject: str = ""


def derive_step(vertex: Vertex, notation: str = "matrix", reserved_names: Collection[str] = ()) -> Derivation:
    """Return the identities of `vertex`. Its local symbols avoid `reserved_names`."""
    derivation = Derivation(vertex, notation, reserved_names)
    has_rule = vertex.op_name in RULES and vertex.size and all(x.size for x in vertex.inputs)
    has_rule = has_rule and not vertex.has_complex_values
    with np.errstate(all="ignore"):
        (RULES[vertex.op_name] if has_rule else derive_traced)(derivation)
    derivation.grads = dict(sorted(derivation.grads.items()))
    if notation == "index":
        derivation.convert_to_indices()
    return derivation


def _has_inline_values(formula: Symbol) -> bool:
    return has_values(formula) and all(x.size <= MAX_INLINE_ELEMENTS for x in walk_symbols(formula) if x.is_atom)


def format_identity(identity: Identity, derivation: Derivation, printer: TextPrinter) -> Equation:
    subject = get_subject(identity.left)
    formulas = [printer.format_formula(x) for x in (identity.left, *identity.formulas)]
    array = derivation.get_array(identity)
    if subject.arguments[0].kind is VertexKind.LOCAL and np.ndim(array) > 2:  # such as a mean that keeps its axes
        array = np.squeeze(array) if subject.size <= MAX_INLINE_ELEMENTS else array
    numbers = [printer.format_array(array, subject.shape, is_result=True)]
    if identity.numeric_formula is not None and _has_inline_values(identity.numeric_formula):
        substituted = type(printer)(printer.loss_name, substitute_values=True).format_formula(identity.numeric_formula)
        numbers = numbers if substituted == numbers[0] else [substituted, *numbers]
    subject_text = printer.format_formula(subject)
    return Equation(formulas, numbers, identity.remark, "" if subject_text == formulas[0] else subject_text)


def make_sum_equations(vertex: Vertex, printer: TextPrinter) -> list[Equation]:
    """Return the sums over several uses that the terms from `vertex` complete."""
    # The backward pass visits the first use last.
    completed = [x for position, x in vertex.get_edges() if len(x.uses) > 1 and x.uses[0] == (vertex, position)]
    return [_make_sum_equation(operand, printer) for operand in completed]


def _make_sum_equation(vertex: Vertex, printer: TextPrinter) -> Equation:
    gradient, uses = printer.format_gradient(vertex), vertex.uses[::-1]

    def join_terms(format_term: Callable[[int], str]) -> str:
        if len(uses) <= MAX_SUM_TERMS:
            return " + ".join(map(format_term, range(len(uses))))
        return " + ".join([format_term(0), format_term(1), printer.format_text("..."), format_term(len(uses) - 1)])

    def format_term_value(index: int) -> str:
        user, position = uses[index]
        return printer.format_operand(user.get_operand_grad(position), PRODUCT)

    formulas = [gradient, join_terms(lambda index: printer.format_term(gradient, index + 1))]
    numbers = [printer.format_array(vertex.grad, vertex.shape, is_result=True)]
    if vertex.size <= MAX_INLINE_ELEMENTS and all(position in user.operand_grads for user, position in uses):
        numbers.insert(0, join_terms(format_term_value))
    return Equation(formulas, numbers, f"{vertex.name} has {format_count(len(uses), 'use')}, which add up")


def make_forward_equation(vertex: Vertex, printer_class: type[TextPrinter], notation: str = "matrix") -> Equation:
    derivation = derive_step(vertex, notation)
    return format_identity(derivation.output, derivation, printer_class())


def format_forward_formula(vertex: Vertex) -> str:
    """Return the definition of `vertex` in plain text, such as "s = w · x", without local symbols."""
    derivation = derive_step(vertex)
    has_local_symbols = bool(derivation.definitions or derivation.remarks)
    sides = [derivation.output.left, *derivation.output.formulas]
    sides = [derivation.out, make_call(vertex.title, vertex)] if has_local_symbols else sides
    return " = ".join(map(TextPrinter().format_formula, sides))


def make_backward_equations(
    vertex: Vertex, printer_class: type[TextPrinter], loss_name: str, notation: str = "matrix"
) -> list[Equation]:
    """Return an equation for each operand's gradient, then those of the local symbols, then the completed sums."""
    derivation, printer = derive_step(vertex, notation), printer_class(loss_name)
    identities = [*derivation.grads.values(), *derivation.definitions, *derivation.local_grads]
    equations = [format_identity(identity, derivation, printer) for identity in identities]
    if equations:
        equations[-1].remark = " ".join(filter(None, [equations[-1].remark, *derivation.remarks]))
    return equations + make_sum_equations(vertex, printer)
