"""Lowering of formulas to NumPy expressions.

An op needs no entry in these tables, which only give some ops a more readable form. Any other op is inlined by
tracing its forward function. If that cannot be traced, the program calls it through `OPS`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.dtypes import is_floating
from autograd_core.op import OPS
from autograd_core.ops import normalization
from autograd_core.ops.sparse import SparsePattern
from autograd_core.viz.explain import numpy_helpers
from autograd_core.viz.explain.symbols import CodeTemplate, Head, Symbol, get_array, try_trace, walk_symbols
from autograd_core.viz.explain.text_printer import format_index

COMPARE, BITWISE_OR, BITWISE_AND, ADD, MULTIPLY, NEGATE, POWER, ATOM = range(8)  # Python's precedence levels
OPERATORS = {
    "add": ("+", ADD),
    "sub": ("-", ADD),
    "mul": ("*", MULTIPLY),
    "div": ("/", MULTIPLY),
    "matmul": ("@", MULTIPLY),
    "pow": ("**", POWER),
    "bitwise_and": ("&", BITWISE_AND),
    "bitwise_or": ("|", BITWISE_OR),
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "gt": (">", COMPARE),
    "ge": (">=", COMPARE),
}
TEMPLATES = {
    "real": "np.real({0})",
    "imag": "np.imag({0})",
    "where": "np.where({0}, {1}, {2})",
    "reshape": "np.reshape({0}, {1})",
    "permute": "np.transpose({0}, {1})",
    "broadcast": "np.broadcast_to({0}, {1})",
    "cast": "np.asarray({0}, {1})",
    "sum": "np.sum({0}, axis={1}, keepdims={2})",
    "mean": "np.mean({0}, axis={1}, keepdims={2})",
    "cumsum": "np.cumsum({0}, {1})",
    "roll": "np.roll({0}, {2}, {1})",
    "pad": "np.pad({0}, {1}, constant_values={2})",
    # These ops take a precomputed factorization as their last operand. The program must recompute it.
    "logabsdet": "np.linalg.slogdet({0})[1]",
    "eigenvalues": "np.linalg.eigh({0})[0]",
    "eigenvectors": "np.linalg.eigh({0})[1]",
    "svd_u": "np.linalg.svd({0}, full_matrices=False)[0]",
    "svd_s": "np.linalg.svd({0}, full_matrices=False)[1]",
    "svd_vh": "np.linalg.svd({0}, full_matrices=False)[2]",
    "qr_q": "np.linalg.qr({0})[0]",
    "qr_r": "np.linalg.qr({0})[1]",
}
HELPERS = dict(inspect.getmembers(numpy_helpers, inspect.isfunction))


def _decompose_batch_norm(x: Symbol, weight: Symbol, bias: Symbol, mean: Any, variance: Any, eps: float) -> Symbol:
    return OPS["batch_norm"].forward(x, weight, bias, *normalization.compute_moments(x), eps)


DECOMPOSITIONS: dict[Any, Callable[..., Symbol]] = {
    "linear": lambda x, w, b: x @ w.mT if b is None else x @ w.mT + b,
    "batch_norm": _decompose_batch_norm,
}


def _make_format_fields(start: int, stop: int) -> str:
    return ", ".join(f"{{{position}}}" for position in range(start, stop))


def make_engine_call(op_name: str, attribute: str, arguments: tuple[Any, ...], array: Any, suffix: str = "") -> Symbol:
    """Return the symbol `OPS[op_name].attribute(*arguments)`, for a forward function or VJP that cannot be traced."""
    template = f"OPS[{{0}}].{attribute}({_make_format_fields(1, 1 + len(arguments))}){suffix}"
    return Symbol(Head.CODE, (CodeTemplate(op_name, template), op_name, *arguments), array)


def _find_template(head: Any, arguments: tuple[Any, ...]) -> str | None:
    if head == "permute" and arguments[1] == (1, 0):
        return "{0}.T"
    if head in ("sum", "mean") and not arguments[2]:
        return TEMPLATES[head].replace(", keepdims={2}", "")
    if head == "cat":
        return f"np.concatenate([{_make_format_fields(2, len(arguments))}], {{0}})"
    if head == "stack":
        return f"np.stack([{_make_format_fields(1, len(arguments))}], {{0}})"
    return f"{head}({_make_format_fields(0, len(arguments))})" if head in HELPERS else TEMPLATES.get(head)


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    max_magnitude = np.max(np.abs(expected, dtype=float), initial=0, where=np.isfinite(expected))
    return np.allclose(actual, expected, 1e-3, 1e-4 * max_magnitude, equal_nan=True)


def _inline_op(op_name: Any, arguments: tuple[Any, ...]) -> Symbol:
    """Return the result of an op in terms of simpler ops and NumPy calls."""
    if op_name in DECOMPOSITIONS:
        return DECOMPOSITIONS[op_name](*arguments)
    forward = OPS[op_name].forward
    if isinstance(forward, np.ufunc):
        return forward(*arguments)
    formula, expected = try_trace(forward, *arguments), np.asarray(forward(*map(get_array, arguments)))
    if type(formula) is Symbol and _is_close(formula.array, expected):  # tracing misses a write through a view
        return formula
    return make_engine_call(op_name, "forward", arguments, expected)


def lower_to_numpy(formulas: list[Any], lowered: dict[int, Symbol]) -> list[Any]:
    """Rewrite `formulas` with only operators, indexing and code templates.

    `lowered` accumulates the symbols that are already in that form, by id.
    """
    replacements: dict[int, Any] = {}
    for symbol in list(walk_symbols(*formulas, excluded_ids=lowered)):
        if symbol.is_atom:
            continue
        head, arguments = symbol.head, tuple(replacements.get(id(x), x) for x in symbol.arguments)
        if template := _find_template(head, arguments):
            head, arguments = Head.CODE, (CodeTemplate(str(head), template), *arguments)
        if type(head) is Head or head in OPERATORS or head in ("neg", "index"):
            replacements[id(symbol)] = replacement = Symbol(head, arguments, symbol.array)
            lowered[id(replacement)] = replacement
        else:
            (replacements[id(symbol)],) = lower_to_numpy([_inline_op(head, arguments)], lowered)
    return [replacements.get(id(formula), formula) for formula in formulas]


def _format_python_numbers(x: Any) -> str:
    return repr(x).replace("inf", "np.inf").replace("nan", "np.nan")


def format_python_literal(x: Any) -> str:
    """Return Python source that evaluates to the constant or static argument `x`."""
    match x:
        case np.ndarray() | np.generic() if x.size != 1 and not x.any():
            return f"np.zeros({x.shape}, np.{x.dtype})"
        case np.ndarray() | np.generic():
            rounded = x.astype(str).astype(float) if is_floating(x.dtype) else x  # the fewest digits that round-trip
            return f"np.array({_format_python_numbers(rounded.tolist())}, np.{x.dtype})"
        case tuple() if any(entry is ... or type(entry) is slice for entry in x):
            return f"np.index_exp[{format_index(x, format_python_literal)}]"
        case tuple():
            return f"({', '.join(map(format_python_literal, x))}{',' if len(x) == 1 else ''})"
        case list():
            return f"[{', '.join(map(format_python_literal, x))}]"
        case complex():
            return f"complex({_format_python_numbers(x.real)}, {_format_python_numbers(x.imag)})"
        case float():
            return _format_python_numbers(x)
        case SparsePattern():
            return format_python_literal((x.rows, x.columns, tuple(x.shape)))
        case np.ufunc():
            return f"np.{x.__name__}"
        case np.dtype() | type():
            return f"np.{np.dtype(x)}"
        case int() | str() | slice() | range() | None:
            return repr(x)
    if x is ...:
        return "..."
    raise ValueError(f"numpy_source: cannot generate source for an operand of type {type(x).__name__}")
