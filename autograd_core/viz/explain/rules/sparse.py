"""Rules for products with a sparse matrix, which `EmbeddingBag` also records.

Both ops and all of their VJPs are partial derivatives of Σ[n,i] entries[n] · left[r[n], i] · right[c[n], i].
"""

from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import (
    make_element,
    make_index,
    make_indicator,
    multiply,
    sum_over,
)
from autograd_core.viz.explain.symbols import Symbol

ENTRIES, LEFT, RIGHT = range(3)  # the factors of that sum
FACTORS = {"sparse_matmul": (ENTRIES, RIGHT, LEFT), "sampled_product": (LEFT, RIGHT, ENTRIES)}  # operands, then result


def derive_sparse_product(derivation: Derivation) -> None:
    (first, second, pattern), factors = derivation.operands, FACTORS[derivation.vertex.op_name]
    symbols = dict(zip(factors, (first, second, derivation.g)))
    n, i = make_index("n", len(pattern.rows)), make_index("i", symbols[RIGHT].shape[1])
    rows = derivation.declare("r", pattern.rows, "{} holds the row of each entry of a sparse matrix.")
    columns = derivation.declare("c", pattern.columns, "{} holds the column of each entry.")
    indices = {ENTRIES: [n], LEFT: [make_element(rows, [n]), i], RIGHT: [make_element(columns, [n]), i]}

    def differentiate_sum(factor: int, subject: Symbol) -> tuple[Symbol, Symbol]:
        """Return the partial derivative with respect to `factor`, and the element of `subject` that it equals."""
        others = [make_element(symbols[other], indices[other]) for other in indices if other != factor]
        if factor == ENTRIES:
            return sum_over([i], multiply(*others)), make_element(subject, [n])
        k = make_index("k", subject.shape[0])
        condition = make_indicator(Symbol("eq", (indices[factor][0], k)))
        return sum_over([n], multiply(condition, *others)), make_element(subject, [k, i])

    derivation.set_output(*differentiate_sum(factors[2], derivation.out))
    for position, _ in derivation.vertex.get_edges():
        derivation.set_grad(position, *differentiate_sum(factors[position], derivation.get_target(position)))


RULES = dict.fromkeys(FACTORS, derive_sparse_product)
