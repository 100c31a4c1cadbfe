"""Constructors for the symbols that only mathematical notation has: indices, sums over them, and silent reshapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core.ops.shapes import Axes, Shape, compute_keepdims_shape
from autograd_core.viz.explain.symbols import Head, Symbol

Index = Symbol | int  # an integer expression of index variables


@dataclass
class Identity:
    """`left` equals each of `formulas`, for every value of the index variables that no sum binds."""

    left: Symbol
    formulas: list[Any]
    numeric_formula: Symbol | None = None  # printed with values substituted for names
    remark: str = ""
    letters: str = ""  # the preferred index variables for the axes of `left` and, after a ";", for a matrix product


def make_shaped(head: str | Head, arguments: tuple[Any, ...], shape: Shape) -> Symbol:
    """Return a symbol without computing its value, which is not displayed."""
    return Symbol(head, arguments, np.broadcast_to(np.float32(0), shape))


def align(x: Symbol, shape: Shape) -> Symbol:
    """Insert or remove dimensions of size 1, which notation does not show."""
    x = x.arguments[0] if x.head is Head.ALIGN else x
    return x if x.shape == shape else Symbol(Head.ALIGN, (x,), x.array.reshape(shape))


def transpose(x: Symbol) -> Symbol:
    return x.arguments[0] if x.head is Head.TRANSPOSE else Symbol(Head.TRANSPOSE, (x,), x.array.mT)


def make_outer_product(column: Symbol, row: Symbol) -> Symbol:
    return make_shaped(Head.OUTER, (column, row), (column.size, row.size))


def make_indicator(condition: Symbol) -> Symbol:
    """Return the Iverson bracket of `condition`."""
    return Symbol("where", (condition, 1, 0), condition.array.astype(np.float32))


def make_one_hot(labels: Symbol, class_count: int) -> Symbol:
    return Symbol(Head.ONE_HOT, (labels,), (labels.array[..., None] == np.arange(class_count)).view(np.int8))


def sum_axes(x: Symbol, axes: Axes) -> Symbol:
    """Sum over `axes` and keep them. A sum of one term is omitted."""
    axes = tuple(axis for axis in axes if x.shape[axis] != 1)
    return Symbol("sum", (x, axes, True), x.array.sum(axes, keepdims=True)) if axes else x


def sum_to_shape(x: Symbol, shape: Shape) -> Symbol:
    """Sum `x` over the axes along which an operand of `shape` was broadcast."""
    padded_shape = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if padded_shape[axis] == 1 != x.shape[axis])
    return align(make_shaped("sum", (x, axes, True), compute_keepdims_shape(x.shape, axes)) if axes else x, shape)


def multiply(*factors: Any) -> Any:
    """Return the product of `factors`, in their order and without those that are 1."""
    first, *rest = [x for x in factors if type(x) is Symbol or x != 1] or [1]
    for factor in rest:
        first = Symbol("mul", (first, factor), getattr(first, "array", first) * getattr(factor, "array", factor))
    return first


def make_index(letter: str, size: int) -> Index:
    """Return a variable that ranges from 0 to `size` - 1. An axis of size 1 needs none."""
    return 0 if size == 1 else Symbol(Head.INDEX, (letter, size))


def make_indices(letters: str, shape: Shape) -> list[Index]:
    return [make_index(letter, size) for letter, size in zip(letters, shape)]


def make_affine(*terms: tuple[int, Index], offset: int = 0) -> Index:
    """Return `offset` plus the sum of coefficient × index over `terms`."""
    offset += sum(coefficient * index for coefficient, index in terms if type(index) is int)
    signed = [(c > 0, multiply(abs(c), index)) for c, index in terms if c and type(index) is Symbol]
    if offset or not signed:
        signed.append((offset >= 0, abs(offset)))
    (is_positive, result), *rest = sorted(signed, key=lambda term: not term[0])
    result = result if is_positive else -result
    for is_positive, term in rest:
        result = Symbol("add" if is_positive else "sub", (result, term))
    return result


def make_element(x: Symbol, indices: Sequence[Index], shape: Shape | None = None) -> Symbol:
    """Return the part of the atom `x` at the leading `indices`, omitting the indices of axes of size 1.

    Args:
        shape: The shape that `indices` refer to, if it differs from that of `x` by axes of size 1.
    """
    shape = x.shape if shape is None else shape
    shown = [index for index, size in zip(indices, shape) if size != 1]
    # An index such as i - 1 can be out of range even on an axis of size 1, where the element then counts as 0.
    conditions = [index for index, size in zip(indices, shape) if size == 1 and (type(index) is Symbol or index)]
    element = make_shaped(Head.ELEMENT, (x, *shown), shape[len(indices) :])
    return multiply(*(make_indicator(Symbol("eq", (index, 0))) for index in conditions), element)


def sum_over(indices: Sequence[Index], term: Any, head: Head = Head.SUM_OVER) -> Any:
    """Return the sum of `term` over the index variables among `indices`, or its maximum if `head` is `MAX_OVER`."""
    variables = tuple(index for index in indices if type(index) is Symbol)
    if variables and type(term) is Symbol and term.head is head:
        variables, term = variables + term.arguments[0], term.arguments[1]
    return Symbol(head, (variables, term), getattr(term, "array", term)) if variables else term


def make_reciprocal(count: int) -> Any:
    return 1 if count == 1 else Symbol("div", (1, count), 1 / count)


def average_over(indices: Sequence[Index], term: Any) -> Any:
    count = math.prod(index.arguments[1] for index in indices if type(index) is Symbol)
    return multiply(make_reciprocal(count), sum_over(indices, term))


def get_subject(left: Symbol) -> Symbol:
    """Return the atom that the left-hand side of an identity refers to."""
    return left if left.is_atom else get_subject(left.arguments[0])
