"""NumPy's products of vectors, matrices and arrays."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_core import functions as ag
from autograd_core import linalg
from autograd_core.errors import ShapeError
from autograd_core.numpy_api.conversion import promote_operands, to_tensor
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, UFUNCS, FunctionTable
from autograd_core.tensors import Tensor


def _compute_dot(a: Any, b: Any, b_axis: int = -2) -> Tensor:
    a, b = to_tensor(a), to_tensor(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim == 1 or (b.ndim == 2 and b_axis == -2) else ag.tensordot(a, b, ([-1], [b_axis]))


def _compute_cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = to_tensor(a), to_tensor(b)
    if not a.shape or not b.shape or (a.shape[axisa], b.shape[axisb]) != (3, 3):
        raise ShapeError(
            f"np.cross: a and b must have size 3 along {axisa=} and {axisb=}, got shapes {a.shape} and {b.shape}"
        )
    a, b = ag.broadcast_tensors(a.movedim(axisa, -1), b.movedim(axisb, -1))
    return a.cross(b, -1).movedim(-1, axisc).clone()


def _compute_vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Tensor:
    a, b = to_tensor(x1).conj().movedim(axis, -1), to_tensor(x2).movedim(axis, -1)
    if not a.shape or a.shape[-1:] != b.shape[-1:]:
        raise ShapeError(
            f"np.vecdot: x1 and x2 must have one size along {axis=}, got {a.shape[-1:]} and {b.shape[-1:]}"
        )
    return (a * b).sum(-1)


def _compute_einsum(*operands: Any, optimize: Any = None) -> Tensor:
    """Take an equation and the arrays, or each array followed by the list of its integer labels."""
    if isinstance(operands[0], str):
        return ag.einsum(operands[0], *promote_operands(*operands[1:]))

    def format_labels(labels: Sequence[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase  # sorted, which orders an implicit output
        return "".join("..." if label is ... else letters[label] for label in labels)

    equation = ",".join(map(format_labels, operands[1::2]))
    if len(operands) % 2:
        equation += f"->{format_labels(operands[-1])}"
    return ag.einsum(equation, *promote_operands(*operands[:-1:2]))


def _compute_outer(a: Any, b: Any) -> Tensor:
    return to_tensor(a).flatten().outer(to_tensor(b).flatten())


def _compute_tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    return ag.tensordot(to_tensor(a), to_tensor(b), axes)


UFUNCS |= {
    "vecdot": _compute_vecdot,
    "matvec": lambda a, v: (a @ v[..., None]).squeeze(-1).clone(),
    "vecmat": lambda v, a: (v.conj()[..., None, :] @ a).squeeze(-2).clone(),
}
IMPLEMENTATIONS: FunctionTable = {
    np.dot: lambda a, b: _compute_dot(a, b),
    np.inner: lambda a, b: _compute_dot(a, b, b_axis=-1),
    np.vdot: lambda a, b: to_tensor(a).conj().flatten() @ to_tensor(b).flatten(),
    np.outer: _compute_outer,
    np.tensordot: _compute_tensordot,
    np.einsum: _compute_einsum,
    np.trace: lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2).sum(-1),
    np.kron: lambda a, b: ag.kron(to_tensor(a), to_tensor(b)),
    np.cross: _compute_cross,
    np.linalg.multi_dot: lambda arrays: linalg.multi_dot(promote_operands(*arrays)),
    # The array API standard's variants
    np.linalg.matmul: np.matmul,
    np.linalg.vecdot: _compute_vecdot,
    np.linalg.outer: lambda x1, x2: to_tensor(x1).outer(to_tensor(x2)),
    np.linalg.tensordot: _compute_tensordot,
    np.linalg.cross: lambda x1, x2, *, axis=-1: _compute_cross(x1, x2, axis=axis),
    np.linalg.trace: lambda x, *, offset=0: x.diagonal(offset, -2, -1).sum(-1),
    np.linalg.diagonal: lambda x, *, offset=0: x.diagonal(offset, -2, -1),
    np.linalg.matrix_transpose: lambda x: x.mT,
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
