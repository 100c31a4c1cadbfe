"""A fake CuPy 14 that runs on the host, with only CuPy's functions, signatures and restrictions.

Its arrays do not convert to or mix with NumPy arrays, wrap out-of-bounds indices, and are never scalars.
Linear algebra fails silently unless `errstate` is set to raise.
"""

import inspect
from collections import Counter
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np
import scipy.special

copies = Counter()  # element counts, under "to_host" and "to_gpu"
used_devices = []
_allocations = WeakValueDictionary()  # keyed by the id of the root array


def _to_numpy(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_to_numpy, value))
    if isinstance(value, ndarray):
        return value._array
    if not isinstance(value, int | float | str | slice | type | np.generic | np.dtype | None) and value is not ...:
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _from_numpy(result):
    return tuple(map(ndarray, result)) if isinstance(result, tuple | list) else ndarray(result)


def _wrap_function(function, parameters, array_count=1):
    """Wrap `function` with CuPy's `parameters`. The first `array_count` must be arrays or lists of arrays."""
    signature = inspect.signature(eval(f"lambda {parameters}: None"))

    def call_function(*arguments, **options):
        bound_arguments = signature.bind(*arguments, **options).arguments
        values = list(bound_arguments.values())
        for value in values[:array_count]:
            if not all(isinstance(x, ndarray) for x in (value if isinstance(value, tuple | list) else [value])):
                raise TypeError(f"expected a cupy.ndarray, got {type(value)}")
        keywords = {name: _to_numpy(value) for name, value in list(bound_arguments.items())[array_count:]}
        with np.errstate(all="ignore"):
            return _from_numpy(function(*_to_numpy(values[:array_count]), **keywords))

    return call_function


def _wrap_index(index, shape):
    parts = list(_to_numpy(index if isinstance(index, tuple) else (index,)))
    consumes_axis = [part is not None and part is not ... and not isinstance(part, bool) for part in parts]
    axis = 0
    for position, part in enumerate(parts):
        if isinstance(part, np.ndarray):
            assert part.dtype.kind in "iu", "boolean masks are not supported"
            parts[position] = part % max(shape[axis], 1)
        axis += len(shape) - sum(consumes_axis) if part is ... else consumes_axis[position]
    return tuple(parts)


class Memory:
    """One allocation. Only its pointers and their users hold a reference to it."""

    def __init__(self, root):
        self.root, _allocations[id(root)] = root, self


class MemoryPointer:
    def __init__(self, array):
        root = array
        while getattr(root, "base", None) is not None:
            root = root.base
        self.mem, self.ptr = _allocations.get(id(root)) or Memory(root), array.ctypes.data


def _allocate(size):
    """Allocate `size` bytes filled with NaN, since GPU memory is uninitialized."""
    return MemoryPointer(np.full(size, 255, np.uint8))


def _allocate_pinned(size):
    memory = type("PinnedMemory", (bytearray,), {})(size)
    memory.ptr = np.frombuffer(memory).ctypes.data
    return memory


def _view_memory(shape, dtype, memptr, strides):
    root = memptr.mem.root
    root_bytes = root.ravel("K").view(np.uint8)
    view = ndarray(np.ndarray(shape, dtype, root_bytes, memptr.ptr - root_bytes.ctypes.data, strides))
    view.data = memptr
    return view


class ndarray:
    __array_ufunc__ = None

    def __init__(self, array):
        self._array = array = np.asarray(array)
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self.strides, self.data = array.strides, MemoryPointer(array)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def get(self):
        copies["to_host"] += self.size
        return self._array.copy()

    def item(self):
        return self.get().item()

    def __len__(self):
        return len(self._array)

    def __getitem__(self, index):
        return ndarray(self._array[_wrap_index(index, self.shape)])

    def __setitem__(self, index, values):
        index = _wrap_index(index, self.shape)
        self._array[index] = np.broadcast_to(_to_numpy(values), self._array[index].shape)

    def reshape(self, *shape):
        return ndarray(self._array.reshape(*shape))

    def transpose(self, *axes):
        return ndarray(self._array.transpose(*axes))


SUM_PARAMETERS, MAX_PARAMETERS = (
    "axis=None, dtype=None, out=None, keepdims=False",
    "axis=None, out=None, keepdims=False",
)
METHODS = {
    **dict.fromkeys(["sum", "prod"], SUM_PARAMETERS),
    **dict.fromkeys(["max", "min", "any", "all"], MAX_PARAMETERS),
    **dict.fromkeys(["cumsum", "cumprod"], "axis=None, dtype=None, out=None"),
    **dict.fromkeys(["argmax", "argmin"], "axis=None, out=None, dtype=None, keepdims=False"),
    "astype": "dtype, order='K', casting=None, subok=None, copy=True",
    "copy": "order='C'",
    "diagonal": "offset=0, axis1=0, axis2=1",
    "nonzero": "",
}
for _name, _parameters in METHODS.items():
    setattr(ndarray, _name, _wrap_function(getattr(np.ndarray, _name), f"self, {_parameters}"))
ndarray.dot = _wrap_function(np.dot, "self, b, out=None", 2)
ndarray.swapaxes = _wrap_function(np.swapaxes, "self, axis1, axis2")

FUNCTIONS = {  # name: (parameters, number of array parameters)
    "all": (f"a, {MAX_PARAMETERS}", 1),
    "any": (f"a, {MAX_PARAMETERS}", 1),
    "argmax": (f"a, {SUM_PARAMETERS}", 1),
    "argmin": (f"a, {SUM_PARAMETERS}", 1),
    "argsort": ("a, axis=-1, kind=None", 1),
    "argwhere": ("a", 1),
    "array_equal": ("a1, a2, equal_nan=False", 2),
    "atleast_1d": ("a", 1),
    "broadcast_to": ("array, shape", 1),
    "concatenate": ("tup, axis=0, out=None", 1),
    "flip": ("a, axis=None", 1),
    "isclose": ("a, b, rtol=1e-05, atol=1e-08, equal_nan=False", 2),
    "matmul": ("x1, x2", 2),
    "moveaxis": ("a, source, destination", 1),
    "nonzero": ("a", 1),
    "round": ("a, decimals=0, out=None", 1),
    "sort": ("a, axis=-1, kind=None", 1),
    "split": ("ary, indices_or_sections, axis=0", 1),
    "stack": ("tup, axis=0, out=None", 1),
    "tensordot": ("a, b, axes=2", 2),
    "zeros": ("shape, dtype=float", 0),
}
UFUNCS = """
left_shift right_shift copysign exp2 fmax fmin fmod hypot signbit
absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor ceil cos cosh
divide equal exp expm1 floor floor_divide greater greater_equal invert isfinite isinf isnan less less_equal log log10
log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal power
remainder sign sin sinh sqrt subtract tan tanh trunc
""".split()  # noqa: SIM905
LINALG = {
    **dict.fromkeys(["inv", "det", "slogdet", "cholesky"], "a"),
    "solve": "a, b",
    "eigh": "a, UPLO='L'",
    "svd": "a, full_matrices=True, compute_uv=True",
    "qr": "a, mode='reduced'",
}
SPECIAL = ["erf", "erfc", "erfinv", "gammaln", "psi", "polygamma"]
_errors = SimpleNamespace(linalg="ignore")


def _wrap_ufunc(function):
    def call_function(*operands):
        with np.errstate(all="ignore"):
            return ndarray(function(*_to_numpy(operands)))

    return call_function


def _asarray(array):
    copies["to_gpu"] += array.size
    return ndarray(array.copy())


def _add_at(a, indices, b):
    if a.dtype.name not in ("int32", "float16", "float32", "float64", "uint32", "uint64"):
        raise TypeError(f"cupy.add.at does not support {a.dtype}")
    np.add.at(a._array, _wrap_index(indices, a.shape), _to_numpy(b))


def _wrap_linalg(name):
    def call_function(a, *others, **options):
        if others and a.shape[:-1] != others[0].shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        try:
            return getattr(np.linalg, name)(a, *others, **options)
        except np.linalg.LinAlgError:
            if _errors.linalg == "raise":
                raise
            return np.zeros_like(a)

    return _wrap_function(call_function, LINALG[name], 1 + (name == "solve"))


@contextmanager
def _errstate(*, linalg):
    previous, _errors.linalg = _errors.linalg, linalg
    try:
        yield
    finally:
        _errors.linalg = previous


def _make_module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


cupy = _make_module(
    "cupy",
    **{name: _wrap_function(getattr(np, name), *signature) for name, signature in FUNCTIONS.items()},
    **{name: _wrap_ufunc(getattr(np, name)) for name in UFUNCS},
    ndarray=_view_memory,
    asarray=_asarray,
    where=lambda condition, x, y: ndarray(np.where(condition._array, _to_numpy(x), _to_numpy(y))),
    is_available=lambda: True,
    cuda=SimpleNamespace(
        Device=lambda index=None: SimpleNamespace(synchronize=lambda: None, use=lambda: used_devices.append(index)),
        runtime=SimpleNamespace(getDeviceCount=lambda: 4, free=lambda address: None),
        alloc=_allocate,
        alloc_pinned_memory=_allocate_pinned,
        get_current_stream=lambda: SimpleNamespace(done=True),
    ),
    linalg=SimpleNamespace(**{name: _wrap_linalg(name) for name in LINALG}),
    lib=SimpleNamespace(
        stride_tricks=SimpleNamespace(
            as_strided=_wrap_function(np.lib.stride_tricks.as_strided, "x, shape=None, strides=None")
        )
    ),
)
cupy.add.at = _add_at
MODULES = {
    "cupy": cupy,
    "cupyx": _make_module("cupyx", errstate=_errstate),
    "cupyx.scipy.special": _make_module(
        "special", **{name: _wrap_ufunc(getattr(scipy.special, name)) for name in SPECIAL}
    ),
}
