"""Translation of a formula from matrix notation to index notation: s = w x becomes sᵢ = Σⱼ wᵢⱼ xⱼ."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_core.op import OPS
from autograd_core.ops.shapes import Axes, Shape
from autograd_core.viz.explain.formulas import (
    Identity,
    Index,
    average_over,
    make_affine,
    make_element,
    make_index,
    make_indicator,
    multiply,
    sum_over,
)
from autograd_core.viz.explain.symbols import Head, Symbol, walk_symbols
from autograd_core.viz.model.nodes import VertexKind
from autograd_core.viz.model.patterns import squeeze_shape

LETTERS = "ijkmrpqtuvabcdefghnsxyzwo" + "ABCDEFGHIJKLMOPQRSTUVWXYZ"  # in order of preference
BATCH_LETTERS = {2: "ni", 3: "nti", 4: "ncij"}  # by the number of dimensions
SECOND_CHOICES = {"n": "m", "c": "k", "t": "r"}


class NoIndexFormError(Exception):
    """The formula contains a function that cannot be written element by element."""


def choose_letters(x: Any) -> str:
    """Return the conventional index variable of each axis of `x`: n for a sample, t for a time step, and so on."""
    match x:
        case Symbol(Head.TRANSPOSE, (matrix,)):
            letters = choose_letters(matrix)
            return letters[:-2] + letters[:-3:-1]
        case Symbol(_, (vertex, *_)) if x.is_atom:
            if vertex.op_name == "permute" and x.ndim == 2 and vertex.operands[0].op is None:  # as in x @ w.T
                return "ji"
            is_data = any(position == 0 and user.op_name != "permute" for user, position in vertex.uses)
            is_weight = vertex.kind is VertexKind.PARAMETER and not (is_data and len(vertex.uses) == 1)
            return (not is_weight and BATCH_LETTERS.get(x.ndim)) or LETTERS[: x.ndim]
    arguments = [a for a in x.arguments if type(a) is Symbol and a.shape == x.shape]
    return choose_letters(arguments[0]) if arguments else BATCH_LETTERS.get(x.ndim, LETTERS[: x.ndim])


class Scope:
    """The letters that are in use at one position in a formula, and the preferred one for a matrix product's sum."""

    def __init__(self, used_letters: Collection[str], inner_letter: str = "") -> None:
        self.used_letters, self.inner_letter = frozenset(used_letters), inner_letter

    def bind(self, letters: Sequence[str], shape: Shape) -> tuple[list[Index], "Scope"]:
        """Return a new index variable for each axis, preferably from `letters`, and the scope that contains them."""
        indices, used = [], set(self.used_letters)
        for preferred, size in zip([*letters, *LETTERS], shape):
            candidates = preferred + SECOND_CHOICES.get(preferred, "") + LETTERS
            if not (letter := next((c for c in candidates if c not in used), "")):
                raise NoIndexFormError
            indices.append(make_index(letter, size))
            used.update(letter if size != 1 else "")
        return indices, Scope(used, self.inner_letter)

    def _bind_axes(self, x: Symbol, axes: Axes, indices: Sequence[Index]) -> tuple[list[Index], Any]:
        """Return new variables for `axes`, and the element of `x` with them in place of those of `indices`."""
        letters = choose_letters(x)
        variables, scope = self.bind([letters[axis] for axis in axes], tuple(x.shape[axis] for axis in axes))
        replacements = dict(zip(axes, variables))
        return variables, scope.lower(x, [replacements.get(axis, index) for axis, index in enumerate(indices)])

    def lower(self, x: Any, indices: Sequence[Index]) -> Any:
        """Return the element of `x` at `indices`, to which `x` is broadcast."""
        if type(x) is not Symbol:
            if isinstance(x, np.ndarray) and x.ndim:
                raise NoIndexFormError
            return x
        indices = [0 if size == 1 else index for index, size in zip(indices[len(indices) - x.ndim :], x.shape)]
        if x.is_atom:
            return make_element(x, indices) if x.ndim else x
        if _is_elementwise(x):
            arguments = [self.lower(argument, indices) for argument in x.arguments]
            return _simplify_element(Symbol(x.head, tuple(arguments)))
        for lower_family in self._lower_layout, self._lower_product, self._lower_reduction:
            if (element := lower_family(x, indices)) is not None:
                return element
        raise NoIndexFormError

    def _lower_layout(self, x: Symbol, indices: list[Index]) -> Any:
        match x:
            case Symbol(Head.PI):
                return x
            case Symbol(Head.ONES):
                return 1
            case Symbol("broadcast" | "cast" | "clone", (inner, _, *_)) | Symbol("clone", (inner,)):
                return self.lower(inner, indices)
            case Symbol(Head.ALIGN | "reshape", (inner, *_)) if squeeze_shape(inner.shape) == squeeze_shape(x.shape):
                remaining = (index for index, size in zip(indices, x.shape) if size != 1)
                return self.lower(inner, [0 if size == 1 else next(remaining) for size in inner.shape])
            case Symbol(Head.TRANSPOSE, (inner,)):
                return self.lower(inner, indices[:-2] + indices[:-3:-1])
            case Symbol("permute", (inner, axes)):
                return self.lower(inner, [indices[axes.index(axis)] for axis in range(x.ndim)])
            case Symbol("index", (inner, entries)) if all(e is ... or type(e) in (int, slice) for e in entries):
                return self.lower(inner, _apply_slices(entries, inner.shape, indices))
            case Symbol(Head.ONE_HOT, (labels,)):
                return make_indicator(Symbol("eq", (self.lower(labels, indices[:-1]), indices[-1])))
            case Symbol(Head.NEXT, (inner,)):
                return self.lower(inner, [make_affine((1, indices[0]), offset=1), *indices[1:]]) if len(x) > 1 else 0
            case Symbol(Head.PREVIOUS, (inner, initial)):
                first, earlier = (
                    self.lower(initial, indices[1:]),
                    [make_affine((1, indices[0]), offset=-1), *indices[1:]],
                )
                is_first = make_indicator(Symbol("eq", (indices[0], 0)))
                return first if len(x) == 1 else Symbol("add", (self.lower(inner, earlier), multiply(is_first, first)))
            case Symbol(Head.PICK, (inner, labels)):
                return self.lower(inner, [*indices[:-1], self.lower(labels, indices[:-1])])
        return None

    def _lower_product(self, x: Symbol, indices: list[Index]) -> Any:
        match x:
            case Symbol(Head.OUTER, (column, row)):
                return multiply(self.lower(column, indices[:1]), self.lower(row, indices[1:]))
            case Symbol("matmul", (a, b)):
                (k,), scope = self.bind(self.inner_letter or choose_letters(a)[-1], a.shape[-1:])
                outer, columns = (indices[:-1], indices[-1:]) if b.ndim > 1 else (indices, [])
                batch, rows = (outer[:-1], outer[-1:]) if a.ndim > 1 else (outer, [])
                factors = [scope.lower(a, [*batch, *rows, k]), scope.lower(b, [*batch, k, *columns])]
                is_gradient_last = b.head is Head.GRAD  # the upstream gradient goes first
                return sum_over([k], multiply(*(factors[::-1] if is_gradient_last else factors)))
        return None

    def _lower_reduction(self, x: Symbol, indices: list[Index]) -> Any:
        match x:
            case Symbol("sum" | "mean" | "amax" | "logsumexp", (inner, axes, *_)):
                remaining = iter(indices)
                if x.ndim != inner.ndim:
                    indices = [0 if axis in axes else next(remaining) for axis in range(inner.ndim)]
                variables, term = self._bind_axes(inner, axes, indices)
                if x.head == "logsumexp":
                    return Symbol("log", (sum_over(variables, Symbol("exp", (term,))),))
                if x.head == "mean":
                    return average_over(variables, term)
                return sum_over(variables, term, Head.MAX_OVER if x.head == "amax" else Head.SUM_OVER)
            case Symbol("softmax" | "log_softmax", (inner, axes)):
                variables, term = self._bind_axes(inner, axes, indices)
                element, total = self.lower(inner, indices), sum_over(variables, Symbol("exp", (term,)))
                if x.head == "softmax":
                    return Symbol("div", (Symbol("exp", (element,)), total))
                return Symbol("sub", (element, Symbol("log", (total,))))
            case Symbol(Head.GROUP_MEAN, (inner, group_size)):
                variables, scope = self.bind("kuvw" + LETTERS[: x.ndim], (group_size, *inner.shape[2:]))
                group = (
                    0
                    if group_size == x.shape[1]
                    else Symbol("floor", (Symbol(Head.QUOTIENT, (indices[1], group_size)),))
                )
                channel = make_affine((group_size, group), (1, variables[0]))
                return average_over(variables, scope.lower(inner, [indices[0], channel, *variables[1:]]))
        return None


def _simplify_element(x: Symbol) -> Any:
    match x:
        case Symbol("mul", factors):
            return multiply(*factors)
        case Symbol("sub", (int(1), Symbol("where", (Symbol("eq", sides), int(1), int(0))))):
            return make_indicator(Symbol("ne", sides))
    return x


def _is_elementwise(x: Symbol) -> bool:
    if x.head is Head.CODE:
        return isinstance(getattr(np, x.arguments[0].name, None), np.ufunc) and x.arguments[0].name != "matmul"
    return x.head is Head.DERIVATIVE or (x.head in OPS and OPS[str(x.head)].is_elementwise)


def _apply_slices(entries: tuple[Any, ...], shape: Shape, indices: list[Index]) -> list[Index]:
    """Return the indices into an array of `shape` of the element at `indices` of its slice `entries`."""
    split = entries.index(...) if ... in entries else len(entries)
    head, tail = entries[:split], entries[split + 1 :]
    entries = (*head, *[slice(None)] * (len(shape) - len(head) - len(tail)), *tail)
    remaining, result = iter(indices), []
    for entry, size in zip(entries, shape):
        if type(entry) is slice:
            start, _, step = entry.indices(size)
            result.append(make_affine((step, next(remaining)), offset=start))
        else:
            result.append(entry % size)
    return result


def convert_to_index_notation(identity: Identity, reserved_names: Collection[str]) -> Identity:
    """Return `identity` element by element, or unchanged if it has indices already or has no such form."""
    left = identity.left
    if not left.is_atom or not left.size:
        return identity
    try:
        letters, _, inner_letter = identity.letters.partition(";")
        indices, scope = Scope(reserved_names, inner_letter).bind(letters or choose_letters(left), left.shape)
        formulas = [scope.lower(formula, indices) for formula in identity.formulas]
    except NoIndexFormError:
        return identity
    is_scalar = not any(symbol.shape for symbol in walk_symbols(identity.numeric_formula))
    numeric_formula = identity.numeric_formula if is_scalar else None
    return replace(identity, left=scope.lower(left, indices), formulas=formulas, numeric_formula=numeric_formula)
