"""Generation of a straight-line NumPy program from a snapshot. Its backward pass consists of the traced VJPs."""

import builtins
import inspect
import keyword
import re
import textwrap
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from autograd_core.op import OPS
from autograd_core.viz.explain.numpy_lowering import (
    ATOM,
    COMPARE,
    HELPERS,
    NEGATE,
    OPERATORS,
    POWER,
    format_python_literal,
    lower_to_numpy,
    make_engine_call,
)
from autograd_core.viz.explain.symbolic_vjp import (
    make_forward_symbol,
    make_grad_symbol,
    make_symbolic_operands,
    make_value_symbol,
    trace_operand_grads,
    unbroadcast_to_operand,
)
from autograd_core.viz.explain.symbols import Head, Symbol, get_array, walk_symbols
from autograd_core.viz.explain.text_printer import Fragment, format_index
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.snapshot import Snapshot

MAX_INPUT_ELEMENTS = 1_000_000
MAX_OPS = 20_000
IMPORT_BY_PREFIX = {"scipy.special.": "import scipy.special", "OPS[": "from autograd_core.op import OPS"}


def _validate_snapshot(snapshot: Snapshot) -> None:
    if not snapshot.is_replayed:
        raise RuntimeError(
            "numpy_source: backward() freed large arrays that the program needs; call explain() before backward(), "
            "or pass retain_graph=True to backward()"
        )
    op_count, element_count = len(snapshot.computed_vertices), sum(leaf.size for leaf in snapshot.leaves)
    if op_count > MAX_OPS or element_count > MAX_INPUT_ELEMENTS:
        raise ValueError(
            f"numpy_source: the graph must have at most {MAX_OPS:,} ops and {MAX_INPUT_ELEMENTS:,} input elements, "
            f"got {op_count:,} ops and {element_count:,} input elements"
        )
    if overwritten := ", ".join(snapshot.find_overwritten_names()[:5]):
        raise ValueError(
            f"numpy_source: {overwritten} changed in place during the forward pass, and the graph did not record "
            "the write"
        )
    for vertex in snapshot.computed_vertices:
        if not vertex.has_registered_op:
            raise ValueError(
                f"numpy_source: cannot generate source for {vertex.title}, whose backward pass runs user-defined code"
            )
    for leaf in snapshot.leaves:
        if leaf.value is None:
            raise RuntimeError(
                f"numpy_source: the graph did not save the value of {leaf.name} (shape={leaf.shape}); "
                "use smaller arrays"
            )


def _make_vjp_call(vertex: Vertex, position: int) -> Symbol:
    """Return a call of the op's own VJP, for a VJP that cannot be traced."""
    op: Any = vertex.op
    op, prefix = (op.complex_op, "complex_op.") if op.complex_op and vertex.has_complex_values else (op, "")
    arguments = (make_grad_symbol(vertex), make_value_symbol(vertex), *make_symbolic_operands(vertex))
    arrays = map(get_array, arguments)
    if op.vjps:
        return make_engine_call(op.name, f"{prefix}vjps[{position}]", arguments, op.vjps[position](*arrays))
    return make_engine_call(op.name, f"{prefix}joint_vjp", arguments, op.joint_vjp(*arrays)[position], f"[{position}]")


def _find_called_helpers(source: str) -> set[str]:
    """Return the names of the functions of numpy_helpers.py that `source` calls, directly or transitively."""
    names = HELPERS.keys() & re.findall(r"(?<![.\w])(?<!def )(\w+)\(", source)
    return names.union(*(_find_called_helpers(inspect.getsource(HELPERS[name])) for name in names))


class NumpyPrinter:
    """Generates the program for one snapshot. Call `emit_program` once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.lines: list[str] = []
        self.reserved_names = {"np", "scipy", "OPS", "gradients", *HELPERS, *keyword.kwlist, *dir(builtins)}
        self.suffix_counts: Counter[str] = Counter()
        self.value_variables: dict[Vertex, str] = {}
        self.grad_variables: dict[Vertex, str] = {}  # a vertex is added with the first term of its gradient
        self.temporaries: dict[int, str] = {}  # by the id of their symbol
        self.used_leaves: dict[Vertex, None] = {}  # in order of first use
        self.used_templates: set[str] = set()

    def _make_identifier(self, name: str) -> str:
        """Return an unused identifier based on `name`, so that a user's name cannot inject code."""
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", unicodedata.normalize("NFKC", name)).strip("_")
        identifier = stem = stem if stem[:1].isalpha() else f"v_{stem}"
        while identifier in self.reserved_names:
            self.suffix_counts[stem] += 1
            identifier = f"{stem}_{self.suffix_counts[stem]}"
        self.reserved_names.add(identifier)
        return identifier

    def _get_value_variable(self, vertex: Vertex) -> str:
        if vertex not in self.value_variables:
            self.value_variables[vertex] = self._make_identifier(vertex.name or "c")
        if vertex.op is None:
            self.used_leaves[vertex] = None
        return self.value_variables[vertex]

    def _get_grad_variable(self, vertex: Vertex) -> str:
        if vertex not in self.grad_variables:
            name = f"d{self.snapshot.loss_name}_d{self._get_value_variable(vertex)}"
            self.grad_variables[vertex] = self._make_identifier(name)
        return self.grad_variables[vertex]

    def _format_operand(self, x: Any, min_precedence: int = COMPARE) -> str:
        text, precedence = self._format_fragment(x)
        return text if precedence >= min_precedence else f"({text})"

    def _format_fragment(self, x: Any) -> Fragment:
        if id(x) in self.temporaries:
            return self.temporaries[id(x)], ATOM
        match x:
            case Symbol(Head.VALUE, (vertex,)):
                return self._get_value_variable(vertex), ATOM
            case Symbol(Head.GRAD, (vertex,)):
                return self._get_grad_variable(vertex), ATOM
            case Symbol(Head.CODE, ((_, template), *operands)):
                self.used_templates.add(template)
                fields = [""] * len(operands)
                for position, dot in re.findall(r"{(\d+)}(\.?)", template):
                    fields[int(position)] = self._format_operand(operands[int(position)], ATOM if dot else COMPARE)
                return template.format(*fields), ATOM
            case Symbol("neg", (operand,)):
                return f"-{self._format_operand(operand, POWER)}", NEGATE
            case Symbol("index", (array, index)):
                return f"{self._format_operand(array, ATOM)}[{format_index(index, format_python_literal)}]", ATOM
            case Symbol(str(name), (left, right)):
                operator, precedence = OPERATORS[name]
                is_left_associative = precedence not in (POWER, COMPARE)
                left_text = self._format_operand(left, precedence if is_left_associative else precedence + 1)
                return f"{left_text} {operator} {self._format_operand(right, precedence + 1)}", precedence
        text = format_python_literal(x)
        return text, NEGATE if text.startswith("-") else ATOM

    def _emit_assignments(self, targets: list[str], formulas: list[Any]) -> None:
        """Assign each formula to its target, after assigning common subexpressions to temporaries."""
        formulas = lower_to_numpy(formulas, {})
        symbols = list(walk_symbols(*formulas))
        use_counts = Counter(id(argument) for symbol in symbols for argument in symbol.arguments)
        for symbol in symbols:
            if not symbol.is_atom and use_counts[id(symbol)] > 1:
                text = self._format_operand(symbol)
                self.temporaries[id(symbol)] = self._make_identifier("t")
                self.lines.append(f"{self.temporaries[id(symbol)]} = {text}")
        self.lines += [f"{target} = {self._format_operand(formula)}" for target, formula in zip(targets, formulas)]
        self.temporaries.clear()

    def _emit_vjps(self, vertex: Vertex) -> None:
        targets, formulas = [], []
        for position, formula in trace_operand_grads(vertex).items():
            operand = vertex.operands[position]
            grad = _make_vjp_call(vertex, position) if formula is None else formula
            has_nan = vertex.is_elementwise and np.isnan(grad.array).any()
            if has_nan and not np.isnan(vertex.get_operand_grad(position)).any():
                # The engine masked out a branch that `where` did not select, so the program must too.
                grad = OPS["where"](make_grad_symbol(vertex) == 0, 0, grad)
            grad = unbroadcast_to_operand(grad, vertex, position)
            formulas.append(OPS["add"](make_grad_symbol(operand), grad) if operand in self.grad_variables else grad)
            targets.append(self._get_grad_variable(operand))
        self._emit_assignments(targets, formulas)

    def _emit_forward_and_backward(self) -> None:
        snapshot, root = self.snapshot, self.snapshot.root
        for vertex in sorted(snapshot.vertices, key=lambda vertex: not vertex.is_named):  # automatic names go last
            if vertex.name:
                self.value_variables[vertex] = self._make_identifier(vertex.name)
        self.lines.append("\n# Forward")
        for vertex in snapshot.computed_vertices:
            self._emit_assignments([self._get_value_variable(vertex)], [make_forward_symbol(vertex)])
        if np.all(snapshot.seed == 1):
            seed = f"np.ones_like({self._get_value_variable(root)})"
        else:
            seed = format_python_literal(np.asarray(snapshot.seed))
        self.lines += ["\n# Backward", f"{self._get_grad_variable(root)} = {seed}"]
        for vertex in reversed(snapshot.computed_vertices):
            self._emit_vjps(vertex)
        entries = ", ".join(f"{leaf.name!r}: {self._get_grad_variable(leaf)}" for leaf in snapshot.leaves if leaf.node)
        self.lines.append(f"\ngradients = {{{entries}}}\n")

    def emit_program(self) -> str:
        _validate_snapshot(self.snapshot)
        with np.errstate(all="ignore"):
            self._emit_forward_and_backward()
        calls = " ".join(self.used_templates)
        imports = ["import numpy as np", *(line for prefix, line in IMPORT_BY_PREFIX.items() if prefix in calls), ""]
        helpers = [f"\n{inspect.getsource(HELPERS[name])}\n" for name in sorted(_find_called_helpers(calls))]
        input_lines = []
        for leaf in self.used_leaves:
            line = f"{self.value_variables[leaf]} = {format_python_literal(np.asarray(leaf.value, leaf.dtype))}"
            input_lines += textwrap.wrap(line, 120, subsequent_indent="    ", break_on_hyphens=False)
        return "\n".join([*imports, *helpers, *input_lines, *self.lines])
