"""Writes the CUDA C of one launch, and records which memory it reads."""

from __future__ import annotations

import struct
from collections import ChainMap, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_core.backends.cuda.nodes import C_TYPES, DType, Input, Node, Number, Pointwise
from autograd_core.backends.cuda.symbolic import (
    Atom,
    Condition,
    Index,
    Indices,
    apply_strides,
    ravel_index,
    unravel_index,
)
from autograd_core.dtypes import is_floating

INLINE_LITERALS = (-1, 0, 0.5, 1, 2)


class Writer:
    """Nodes in `stored` are loaded from memory, and the others are computed where they are used.

    Unless `is_specialized`, sizes and literals become kernel arguments (`words`), so that a new shape reuses a kernel.
    """

    def __init__(self, stored: Container[Node], is_specialized: bool = True) -> None:
        self.stored, self.is_specialized = stored, is_specialized
        self.lines: list[str] = []
        self.words: list[int] = []
        self._variable_count = 0
        self.begin_job({}, {})

    def begin_job(self, members: dict[Node, Index], locations: dict[Node, Node]) -> None:
        """`members` are computed by this job, each at a flat index. `locations` maps a node to the memory it is in."""
        self.members, self.locations = members, locations
        self.operands: dict[Node, str] = {}  # the C name of each pointer and number
        self.reads: dict[Node, set[Index]] = defaultdict(set)
        self.values: ChainMap[Any, str] = ChainMap()  # C variables in scope, by member, element or expression
        self._mask = ""

    def emit(self, *lines: str) -> None:
        self.lines += ["  " * len(self.values.maps) + line for line in lines]

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        self.emit(f"{header} {{")
        self.values = self.values.new_child()
        yield
        self.values = self.values.parents
        self.emit("}")

    def open_unrolled_loop(self, name: str, count: int) -> Any:
        self.emit("#pragma unroll")
        return self.open_block(f"for (unsigned {name} = 0; {name} < {count}; {name}++)")

    def make_name(self) -> str:
        self._variable_count += 1
        return f"v{self._variable_count}"

    def assign(self, c_type: str, expression: str) -> str:
        """Return a variable that holds the expression, and reuse one that is in scope."""
        if (c_type, expression) not in self.values:
            self.values[c_type, expression] = name = self.make_name()
            self.emit(f"const {c_type} {name} = {expression};")
        return self.values[c_type, expression]

    def add_word(self, value: int) -> str:
        self.words.append(value)
        return f"arguments.word[{len(self.words) - 1}]"

    def format_size(self, size: int) -> str:
        return f"{size % 2**32}u" if self.is_specialized else f"(unsigned){self.add_word(size)}"

    def format_literal(self, scalar: np.generic) -> str:
        c_type, value = C_TYPES[scalar.dtype], scalar.item()
        is_inline = self.is_specialized or value in INLINE_LITERALS
        if not is_floating(scalar.dtype):
            bits, decode = int(value), f"({c_type})"
        elif scalar.dtype == np.float32:
            bits, decode = struct.unpack("i", struct.pack("f", value))[0], "__int_as_float"
        else:
            bits, decode = struct.unpack("q", struct.pack("d", value))[0], "__longlong_as_double"
        return f"{decode}({f'(long long){bits % 2**64:#x}ull' if is_inline else self.add_word(bits)})"

    def format_index(self, index: Index) -> str:
        """An unsigned C variable. Partial sums may wrap around, but a valid index does not."""
        if index not in self.values:
            terms = [self._format_term(atom, coefficient) for atom, coefficient in index.terms]
            offset = [self.format_size(index.offset)] if index.offset else []
            self.values[index] = self.assign("unsigned", " + ".join(terms + offset) or "0")
        return self.values[index]

    def _format_term(self, atom: Atom, coefficient: int) -> str:
        if not atom.name and atom not in self.values:
            self.values[atom] = self.assign("unsigned", self._format_quotient(atom))
        return (atom.name or self.values[atom]) + ("" if coefficient == 1 else f" * {self.format_size(coefficient)}")

    def _format_quotient(self, atom: Atom) -> str:
        dividend, divisor = self.format_index(atom.dividend), atom.divisor
        if self.is_specialized:
            return f"{dividend} / {divisor}u"
        shift = (divisor - 1).bit_length()  # Granlund and Montgomery, 1994: division by a multiplication
        multiplier = 2**32 * (2**shift - divisor) // divisor + 1
        return f"(__umulhi({dividend}, {self.format_size(multiplier)}) + {dividend}) >> {self.format_size(shift)}"

    def get_operand(self, node: Node) -> str:
        """The C name of the pointer to a node's memory, or of a Number."""
        return self.operands.setdefault(self.locations.get(node, node), f"operand{len(self.operands)}")

    def load(self, node: Node, index: Indices) -> str:
        """Return the C variable that holds node[index]."""
        if node in self.members:  # the scheduler has shown that `index` is the member's own
            return self.load_member(node)
        key = node, index, self._mask
        if key not in self.values:
            is_inline = isinstance(node, Pointwise) and node not in self.stored
            expression = node.compute(self, index) if is_inline else self._read_memory(node, index)  # type: ignore[attr-defined]
            self.values[key] = self.assign(C_TYPES[node.dtype], expression)
        return self.values[key]

    def load_member(self, node: Any) -> str:
        if node not in self.values:
            mask, self._mask = self._mask, ""
            expression = node.compute(self, unravel_index(self.members[node], node.shape))
            self.values[node], self._mask = self.assign(C_TYPES[node.dtype], expression), mask
        return self.values[node]

    def _read_memory(self, node: Node, index: Indices) -> str:
        if isinstance(node, Number):
            return self.get_operand(node)
        strides = node.strides if isinstance(node, Input) else None
        offset = ravel_index(index, node.shape) if strides is None else apply_strides(index, strides)
        self.reads[node].add(offset)
        element = f"{self.get_operand(node)}[(int){self.format_index(offset)}]"  # signed, for negative strides
        return f"{self._mask} ? {element} : 0" if self._mask else element

    def select(self, conditions: Sequence[Condition | str], dtype: DType, load: Callable[[], str], default: str) -> str:
        """`load()` if all conditions hold, and else `default`. Memory is not read unless they hold."""
        bounded = [(*condition[0].bounds, *condition) for condition in conditions if not isinstance(condition, str)]
        if any(high < 0 or low >= size for low, high, _, size in bounded):
            return default
        tests = [condition for condition in conditions if isinstance(condition, str)]
        for low, high, index, size in bounded:
            if low < 0 or high >= size:
                tests.append(f"{self.format_index(index)} < {self.format_size(size)}")
        if not tests:
            return load()
        outer_mask = self._mask
        mask = self._mask = self.assign("bool", " && ".join(filter(None, [outer_mask, *tests])))
        value, self._mask = load(), outer_mask
        return self.assign(C_TYPES[dtype], f"{mask} ? {value} : {default}")
