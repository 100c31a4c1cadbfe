"""PyTorch's second names for functions that `ag` has under another name or in another module."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import autograd_core as ag

# Synonym -> our name. Under the aliases each is also a Tensor method, with an in-place form if ours has one.
SYNONYMS = {
    "absolute": "abs", "divide": "div", "true_divide": "div", "multiply": "mul", "subtract": "sub", "negative": "neg",
    "fix": "trunc", "greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le",
    "not_equal": "ne", "swapaxes": "transpose", "swapdims": "transpose", "moveaxis": "movedim", "ger": "outer",
    "conj_physical": "conj", "resolve_conj": "as_tensor", "resolve_neg": "as_tensor", "split_with_sizes": "split",
    **{f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
}  # fmt: skip
FUNCTION_SYNONYMS = {
    "concat": "cat", "concatenate": "cat", "row_stack": "vstack", "trapz": "trapezoid", "spmm": "mm",
    "asarray": "as_tensor",
}  # fmt: skip
LINALG_SYNONYMS = {"inverse": "inv"} | {name: name for name in ("det", "slogdet", "matrix_power", "matrix_exp")}


class SVD(NamedTuple):
    U: ag.Tensor
    S: ag.Tensor
    V: ag.Tensor


def svd(input: ag.Tensor, some: bool = True) -> SVD:
    u, s, vh = ag.linalg.svd(input, full_matrices=not some)
    return SVD(u, s, vh.mT)


def qr(input: ag.Tensor, some: bool = True) -> Any:
    return ag.linalg.qr(input, "reduced" if some else "complete")


def cholesky(input: ag.Tensor, upper: bool = False) -> ag.Tensor:
    return ag.linalg.cholesky(input, upper=upper)


def pinverse(input: ag.Tensor, rcond: float = 1e-15) -> ag.Tensor:
    return ag.linalg.pinv(input, rtol=rcond)


def ravel(input: ag.Tensor) -> ag.Tensor:
    return input.reshape(-1)


def rsub(input: ag.Tensor, other: Any, *, alpha: float = 1) -> ag.Tensor:
    return other - (input if alpha == 1 else alpha * input)


METHODS = {synonym: getattr(ag, name) for synonym, name in SYNONYMS.items()}
METHODS |= {synonym: getattr(ag.linalg, name) for synonym, name in LINALG_SYNONYMS.items()}
METHODS |= {function.__name__: function for function in (svd, qr, cholesky, pinverse, ravel)}
FUNCTIONS = METHODS | {synonym: getattr(ag, name) for synonym, name in FUNCTION_SYNONYMS.items()} | {"rsub": rsub}
globals().update(FUNCTIONS)
__all__ = list(FUNCTIONS)

inplace = SimpleNamespace(
    **{name: getattr(ag.Tensor, name) for name in dir(ag.Tensor) if name.endswith("_") and hasattr(ag, name[:-1])},
    zero_=ag.Tensor.zero_,
)
sparse = SimpleNamespace(FloatTensor=lambda indices, values, size=None: ag.sparse_coo_tensor(indices, values, size))
