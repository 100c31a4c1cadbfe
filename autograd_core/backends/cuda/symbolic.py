"""Integer expressions for array indices: linear combinations of variables and quotients.

A remainder is written x - d·(x // d), so flattening an unflattened index cancels to the original. The scheduler relies
on this to prove that two nodes access the same element.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple


class Atom(NamedTuple):
    """A C variable `name`, or `dividend // divisor`. Its value is in [0, maximum]."""

    name: str
    dividend: Index
    divisor: int
    maximum: int


class Index(NamedTuple):
    """offset + Σ coefficient · atom. `terms` is sorted, so equal expressions compare equal."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    def __add__(self, other: Index | int) -> Index:  # type: ignore[override]
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        coefficients = dict(self.terms)
        for atom, coefficient in other.terms:
            coefficients[atom] = coefficients.get(atom, 0) + coefficient
        return Index(tuple(sorted(term for term in coefficients.items() if term[1])), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:  # type: ignore[override]
        return Index(tuple((atom, c * factor) for atom, c in self.terms), self.offset * factor) if factor else ZERO

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __floordiv__(self, divisor: int) -> Index:
        quotient, rest = self._split(divisor)
        low, high = rest.bounds
        if low < 0:  # kernels divide unsigned integers, and only the whole expression is known to be non-negative
            return self._make_quotient(divisor)
        if high < divisor:
            return quotient
        for factor in sorted({math.gcd(coefficient, divisor) for _, coefficient in rest.terms} - {1}, reverse=True):
            multiples, remainder = rest._split(factor)
            if remainder.bounds[1] < factor:
                return quotient + multiples // (divisor // factor)
        (atom, coefficient), *others = rest.terms
        if not (others or rest.offset or atom.name) and coefficient == 1:
            return quotient + atom.dividend // (atom.divisor * divisor)
        return quotient + rest._make_quotient(divisor)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Return (a, b) with self = divisor · a + b, where a has every term that `divisor` divides."""
        multiples = tuple((atom, c // divisor) for atom, c in self.terms if c % divisor == 0)
        others = tuple((atom, c) for atom, c in self.terms if c % divisor)
        return Index(multiples, self.offset // divisor), Index(others, self.offset % divisor)

    def _make_quotient(self, divisor: int) -> Index:
        return Index(((Atom("", self, divisor, max(self.bounds[1], 0) // divisor), 1),))

    @property
    def bounds(self) -> tuple[int, int]:
        """Inclusive lower and upper bounds, which may be loose."""
        extremes = [atom.maximum * coefficient for atom, coefficient in self.terms]
        return self.offset + sum(x for x in extremes if x < 0), self.offset + sum(x for x in extremes if x > 0)


ZERO = Index()
Indices = tuple[Index, ...]
Condition = tuple[Index, int]  # (index, size): true if 0 <= index < size


def make_variable(name: str, size: int) -> Index:
    """The C variable `name`, whose value is in [0, size)."""
    return Index(((Atom(name, ZERO, 1, size - 1), 1),)) if size > 1 else ZERO


def apply_strides(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    return sum((index * stride for index, stride in zip(indices, strides)), ZERO)


def ravel_index(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return apply_strides(indices, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def unravel_index(flat: Index, shape: Sequence[int]) -> Indices:
    indices = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes):
        quotient = ZERO if axis == axes[0] else flat // shape[axis]
        indices[axis], flat = flat - quotient * shape[axis], quotient
    return tuple(indices)


def invert_stride(position: Index, stride: int, count: int) -> tuple[Index, list[Condition]]:
    """Solve position = i · stride. Return i, and the conditions under which it is an integer in [0, count)."""
    index = position // stride
    return index, [(position, (count - 1) * stride + 1), (position - index * stride, 1)]
