"""NumPy's and SciPy's ufuncs that no `ag` function of the same name implements, and other elementwise functions."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autograd_core import functions as ag
from autograd_core import special
from autograd_core.functions.registry import FUNCTIONS
from autograd_core.numpy_api.conversion import promote_operands, to_floating, to_tensor
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, UFUNCS, FunctionTable
from autograd_core.ops import scipy_special
from autograd_core.ops.operators import OP_NAME_BY_UFUNC
from autograd_core.tensors import Tensor, apply


def _compute_relative_entropy(x: Any, y: Any) -> Tensor:
    x, y = promote_operands(x, y)
    # For x ≤ 0 or y < 0, the value and the derivatives are those of -entr(min(x, y)).
    edge = -special.entr(ag.where(x <= y, x, y))
    return ag.where((x <= 0) | (y < 0), edge, x * (x / y).log())


def _apply_to_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return ag.complex(function(x.real), function(x.imag)) if x.is_complex() else function(x)


def _round(a: Tensor, decimals: int = 0) -> Tensor:
    if a.dtype.kind in "iu":
        return a.clone() if decimals >= 0 else a.double().round(decimals=decimals).to(a.dtype)
    return _apply_to_parts(lambda x: x.round(decimals=decimals), a)


def _drop_small_imaginary_part(a: Tensor, tol: float = 100) -> Tensor:
    """A `tol` above 1 counts machine epsilons."""
    is_close = a.is_complex() and (a.imag.abs() < (tol * float(np.finfo(a.dtype).eps) if tol > 1 else tol)).all()
    return a.real if is_close else a


def _truncate_order(n: Any) -> Any:
    return n.trunc() if isinstance(n, Tensor) else int(n)


UFUNCS |= {ufunc.__name__: FUNCTIONS[op_name] for ufunc, op_name in OP_NAME_BY_UFUNC.items()}
UFUNCS |= {f"arc{name}": FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
UFUNCS |= {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"rint": ag.round, "fabs": ag.abs, "positive": ag.clone, "radians": ag.deg2rad, "degrees": ag.rad2deg},
    "conjugate": lambda x: x.conj() if x.is_complex() else x.clone(),
    "sign": lambda x: x.sgn(),
    "cbrt": partial(apply, scipy_special.cbrt),
    "float_power": lambda x, y: to_tensor(x).to(np.result_type(to_tensor(x).dtype, float)) ** y,
    "logaddexp2": lambda x, y: ag.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
}

# scipy.special
_SHARED_NAMES = "beta betainc betaln entr erfcinv erfcx expit gamma gammainc gammaincc gammaln gammasgn i0 i0e i1 i1e "
_SHARED_NAMES += "iv ive jv kv kve log_ndtr ndtr ndtri psi rgamma yv"
UFUNCS |= {name: getattr(special, name) for name in _SHARED_NAMES.split()}
UFUNCS |= {
    **{name: getattr(special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **{name: getattr(special, f"modified_bessel_{name}") for name in ("k0", "k1")},
    **{f"{name}e": getattr(special, f"scaled_modified_bessel_{name}") for name in ("k0", "k1")},
    "yn": lambda n, x: special.yv(_truncate_order(n), x),
    "kn": lambda n, x: special.kv(_truncate_order(n), x),
    "_zeta": special.zeta,
    "log_expit": ag.log_sigmoid,
    "xlogy": lambda x, y: ag.xlogy(*promote_operands(x, y)),
    "xlog1py": lambda x, y: special.xlog1py(*promote_operands(x, y)),
    "rel_entr": _compute_relative_entropy,
}

IMPLEMENTATIONS: FunctionTable = {
    np.clip: lambda a, a_min=None, a_max=None, *, min=None, max=None: to_tensor(a).clamp(
        min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.round: _round,
    np.around: _round,
    np.nan_to_num: lambda x, *, nan=0.0, posinf=None, neginf=None: _apply_to_parts(
        lambda part: part.nan_to_num(nan, posinf, neginf), x
    ),
    np.sinc: lambda x: to_floating(x).sinc(),
    np.i0: lambda x: special.i0(to_floating(x)),
    np.isclose: lambda a, b, *args, **options: ag.isclose(to_tensor(a), to_tensor(b), *args, **options),
    np.allclose: lambda a, b, *args, **options: ag.allclose(to_tensor(a), to_tensor(b), *args, **options),
    np.array_equal: lambda a1, a2: ag.equal(to_tensor(a1), to_tensor(a2)),
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag if val.is_complex() else ag.zeros_like(val),
    np.angle: lambda z, deg=False: to_floating(z).angle().rad2deg() if deg else to_floating(z).angle(),
    np.iscomplexobj: lambda x: x.is_complex(),
    np.isrealobj: lambda x: not x.is_complex(),
    np.real_if_close: _drop_small_imaginary_part,
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
