"""The parts of complex numbers, and conjugation. docs/complex.md states the convention for gradients."""

import math
from collections.abc import Callable
from typing import Any

from autograd_core import dtypes
from autograd_core.eager.promotion import check_on_cpu
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.registry import attach_member, function, public
from autograd_core.ops import complex_numbers as ops
from autograd_core.ops.shapes import real_part
from autograd_core.tensors import Tensor, apply, as_tensor
from autograd_core.views.view import make_view


@public
def is_complex(x: Tensor) -> bool:
    """Return whether the dtype of `x` is complex64 or complex128."""
    return dtypes.is_complex(x.dtype)


@function
def real(input: Any) -> Tensor:
    """Return a view of the real part, or a real tensor itself.

    Example:
        >>> ag.tensor([3 + 4j]).real
        tensor([3.])
    """
    x = as_tensor(input)
    return make_view(real_part, x, None) if is_complex(x) else x


@function
def imag(input: Any) -> Tensor:
    """Return a view of the imaginary part of a complex tensor."""
    return make_view(ops.imaginary_part, _validate_complex("imag", input), None)


def _make_part_property(get_part: Callable[[Any], Tensor], name: str) -> property:
    def set_part(x: Tensor, value: Any) -> None:
        get_part(x).copy_(value)

    return property(get_part, set_part, doc=f"A view of the {name} part.")


attach_member("real", _make_part_property(real, "real"))
attach_member("imag", _make_part_property(imag, "imaginary"))


def _validate_complex(name: str, input: Any) -> Tensor:
    if not is_complex(x := as_tensor(input)):
        raise TypeError(f"{name}: the tensor must be complex, got dtype={x.dtype}; convert it with .cfloat()")
    return x


@function
def view_as_real(input: Any) -> Tensor:
    """Return a view of a complex tensor with a last dim of size 2, for the real and the imaginary part."""
    return make_view(ops.view_as_real, _validate_complex("view_as_real", input), None)


@function
def view_as_complex(input: Any) -> Tensor:
    """Return a complex view of a tensor whose last dim, of size 2, holds real and imaginary parts."""
    x = as_tensor(input)
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"view_as_complex: input must be float32 or float64, got dtype={x.dtype}")
    if x.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex: the last dim of input must have size 2, got shape {x.shape}")
    check_on_cpu("view_as_complex", x._value)
    return make_view(ops.view_as_complex, x, None)


@function
def complex(real: Any, imag: Any) -> Tensor:
    """Return `real` + i·`imag`, with broadcasting.

    Example:
        >>> ag.complex(ag.tensor([3.0]), ag.tensor([4.0])).abs()
        tensor([5.])
    """
    x, y = as_floats(real), as_floats(imag)
    if is_complex(x) or is_complex(y):
        raise TypeError(f"complex: both parts must be real, got dtypes {x.dtype} and {y.dtype}")
    check_on_cpu("complex", x._value, y._value)
    dtype = _get_part_dtype(x, y)
    return apply(ops.make_complex, x.to(dtype), y.to(dtype))


def _get_part_dtype(*parts: Tensor) -> dtypes.DType:
    arrays, scalars = [x.dtype for x in parts if x.ndim], [x.dtype for x in parts if not x.ndim]
    return dtypes.to_real_dtype(dtypes.to_complex_dtype(dtypes.promote_dtypes(arrays, scalars, ())))


@function
def polar(abs: Any, angle: Any) -> Tensor:
    """Return the complex numbers with magnitude `abs` and phase `angle`, in radians."""
    magnitude, phase = as_floats(abs), as_floats(angle)
    return complex(magnitude * phase.cos(), magnitude * phase.sin())


@public
def conj(x: Tensor) -> Tensor:
    """Return the complex conjugate as a new tensor, or a real tensor itself."""
    return apply(ops.conj, x) if is_complex(x) else x


@public
def angle(x: Tensor) -> Tensor:
    """Return the phase of each element, from -π to π. Its gradient at 0 is 0."""
    return apply(ops.angle, x) if is_complex(x) else as_floats(x).sign().neg().relu() * math.pi


@public
def sgn(x: Tensor) -> Tensor:
    """Return x / abs(x), or 0 where x is 0, which extends `sign` to complex numbers."""
    return apply(ops.sgn, x) if is_complex(x) else x.sign()


@public
def adjoint(x: Tensor) -> Tensor:
    """Return the conjugate transpose of the matrices in the last two dims."""
    return conj(x).mT


attach_member("mH", property(adjoint, doc="The conjugate transpose of the last two dims."))
attach_member("H", property(lambda x: conj(x).t(), doc="The conjugate transpose of a matrix."))


@public
def vdot(x: Tensor, other: Any) -> Tensor:
    """Return the inner product Σ conj(x)·other of two vectors."""
    other = as_tensor(other)
    if x.ndim != 1 or other.ndim != 1:
        raise ShapeError(f"vdot: x and other must be vectors, not shapes {x.shape} and {other.shape}")
    return conj(x) @ other
