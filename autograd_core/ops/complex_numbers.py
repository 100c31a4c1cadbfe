"""The ops of complex numbers that are not holomorphic. Their VJPs map g = dl/du + i·dl/dv to dl/dx + i·dl/dy."""

import math

import numpy as np

from autograd_core.backends.cpu import allocator
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE, fuse_elementwise
from autograd_core.backends.trace_state import compile_state
from autograd_core.dtypes import float64, is_complex, to_complex_dtype, to_real_dtype
from autograd_core.op import Family, Op, Value
from autograd_core.ops.elementwise import where
from autograd_core.ops.shapes import real_part


def should_use_pool(*operands: Value) -> bool:
    """Faulting in a large result's fresh pages takes longer than the arithmetic. A recording sees no NumPy write."""
    are_dense = all(type(x) is np.ndarray and x.flags.c_contiguous for x in operands)
    return are_dense and max(x.size for x in operands) >= MIN_KERNEL_SIZE and compile_state.recording is None


def call_pooled(ufunc: np.ufunc, *operands: Value) -> Value:
    if not should_use_pool(*operands):
        return ufunc(*operands)
    dtype = ufunc.resolve_dtypes((*(x.dtype for x in operands), None))[-1]
    return ufunc(*operands, out=allocator.empty(np.broadcast(*operands).shape, dtype))


conj: Op = Op("conj", lambda z: call_pooled(np.conjugate, z), lambda g, out, z: conjugate(g), family=Family.LINEAR)


def multiply(a: Value, b: Value) -> Value:
    return call_pooled(np.multiply, a, b) if type(a) is type(b) is np.ndarray else a * b


def conjugate(z: Value) -> Value:
    """Return the complex conjugate of `z`. A real value is returned as it is, so no op is recorded."""
    return conj(z) if is_complex(getattr(z, "dtype", float64)) else z


def adjoint(a: Value) -> Value:
    """Return the conjugate transpose of the matrices in the last two dimensions."""
    return conjugate(a).mT


def _make_complex(x: Value, y: Value) -> Value:
    out = np.empty(np.broadcast(x, y).shape, to_complex_dtype(np.result_type(x, y)))
    out.real, out.imag = x, y
    return out


def imaginary(y: Value) -> Value:
    """Return i·y for a real `y`. Unlike a product, it leaves the real part 0 where y is infinite."""
    return make_complex(0.0, y)


make_complex: Op = Op(
    "complex",
    _make_complex,
    lambda g, out, x, y: real_part(g),
    lambda g, out, x, y: imaginary_part(g),
)
# A view passes one static argument to its op, which is None for these and for `real_part`.
imaginary_part: Op = Op("imag", lambda z, *_: z.imag, lambda g, out, z, *_: imaginary(g), family=Family.LINEAR)


def _view_as_real(z: Value, *_: None) -> Value:
    z = np.asarray(z)
    return z[..., None].view(to_real_dtype(z.dtype))


def _view_as_complex(pairs: Value, *_: None) -> Value:
    pairs = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return pairs.view(to_complex_dtype(pairs.dtype))[..., 0]


view_as_real: Op = Op("view_as_real", _view_as_real, lambda g, out, z, *_: view_as_complex(g))
view_as_complex: Op = Op("view_as_complex", _view_as_complex, lambda g, out, x, *_: view_as_real(g))


# At the origin, `abs`, `angle` and `sgn` have a gradient of 0.
_divide_by_magnitude = fuse_elementwise(lambda g, magnitude: g / where(magnitude == 0, math.inf, magnitude))


def _compute_angle_vjp(g: Value, out: Value, z: Value) -> Value:
    return imaginary(_divide_by_magnitude(g, complex_abs(z))) * sgn(z)


def _compute_abs_vjp(g: Value, out: Value, z: Value) -> Value:
    return multiply(_divide_by_magnitude(g, out), z)


complex_abs: Op = Op("complex_abs", lambda z: call_pooled(np.abs, z), _compute_abs_vjp)
angle = Op("angle", lambda z: np.angle(z), _compute_angle_vjp)
sgn: Op = Op("sgn", lambda z: np.sign(z), lambda g, out, z: _compute_angle_vjp(imaginary_part(g * conj(out)), None, z))

NON_HOLOMORPHIC_OPS = (
    conj, real_part, imaginary_part, view_as_real, view_as_complex, complex_abs, angle, sgn,
)  # fmt: skip
