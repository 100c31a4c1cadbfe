"""Constructing the tensors and plain containers that a parsed PyTorch pickle describes. Other objects are errors."""

import math
import reprlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.dtypes import as_dtype
from autograd_core.errors import FileFormatError
from autograd_core.serialization.arrays import LoadOptions, make_tensor
from autograd_core.serialization.checkpoints import format_key_path
from autograd_core.serialization.pickle_parser import Call, Global, Reference
from autograd_core.tensors import Tensor

STORAGE_DTYPES = {
    "DoubleStorage": "float64", "FloatStorage": "float32", "HalfStorage": "float16", "BFloat16Storage": "bfloat16",
    "LongStorage": "int64", "IntStorage": "int32", "ShortStorage": "int16", "CharStorage": "int8",
    "ByteStorage": "uint8", "BoolStorage": "bool", "UntypedStorage": "uint8",
    "ComplexFloatStorage": "complex64", "ComplexDoubleStorage": "complex128",
}  # fmt: skip
DTYPE_NAMES = {f"torch.{name}": name for name in (*STORAGE_DTYPES.values(), "uint16", "uint32", "uint64")}
MAPPING_TYPES: dict[str, Any] = {
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
}
RENAMED_MODULES = {"__builtin__.": "builtins.", "numpy.core.": "numpy._core."}
KEY_TYPES = (str, int, float, bytes, type(None), np.generic, Tensor)
# A pickle can pass one long argument to many calls. This bounds their total length, as a multiple of the file size.
MAX_EXPANSION = 16

# Returns a storage as a flat array. The second argument is the dtype of an untyped storage, and otherwise None.
StorageGetter = Callable[[Reference, str | None], np.ndarray]


class ObjectBuilder:
    """Converts the result of `parse_pickle`. An object that the pickle refers to twice is constructed once."""

    def __init__(self, name: str, file_size: int, get_storage: StorageGetter, options: LoadOptions) -> None:
        self.name, self.get_storage, self.device = name, get_storage, options.device
        self.allowed_classes = {f"{cls.__module__}.{cls.__qualname__}": cls for cls in options.allowed_classes}
        self.remaining_length = MAX_EXPANSION * file_size
        self.results: dict[int, Any] = {}

    def build_value(self, node: Any, path: tuple[Any, ...] = ()) -> Any:
        """Return the value of `node`, which is at the key `path` of the checkpoint."""
        if isinstance(node, Global):
            if node.name not in DTYPE_NAMES:
                raise self._make_unsupported_error(node.name, path)
            return np.dtype(DTYPE_NAMES[node.name].replace("bfloat16", "float32"))
        if not isinstance(node, tuple | Call | Reference):
            return node
        if id(node) not in self.results:
            if isinstance(node, Reference):
                raise self._make_unsupported_error("torch.Storage", path)
            self.results[id(node)] = (
                self._build_call(node, path) if isinstance(node, Call) else tuple(self._build_items(node, path))
            )
        return self.results[id(node)]

    def _build_items(self, nodes: Any, path: tuple[Any, ...]) -> list[Any]:
        return [self.build_value(node, (*path, index)) for index, node in enumerate(nodes)]

    def _build_call(self, call: Call, path: tuple[Any, ...]) -> Any:
        name = _get_global_name(call.function)
        match name, call.arguments:
            case "builtins.list", ():
                return self._build_items(call.items, path)
            case _, () | (_,) if name in MAPPING_TYPES:  # an OrderedDict's attributes hold only module versions
                initial = self._build_argument(call.arguments[0], path) if call.arguments else {}
                pairs = initial.items() if isinstance(initial, dict) else initial  # Python 2 wrote a list of pairs
                mapping = {_check_key(key): value for key, value in pairs}
                for key, value in zip(call.items[::2], call.items[1::2], strict=True):
                    key = _check_key(self.build_value(key, path))
                    mapping[key] = self.build_value(value, (*path, key))
                return MAPPING_TYPES[name](mapping)
            case "builtins.set" | "builtins.frozenset", () | (_,):
                initial = self._build_argument(call.arguments[0], path) if call.arguments else []
                elements = map(_check_key, [*initial, *self._build_items(call.items, path)])
                return set(elements) if name == "builtins.set" else frozenset(elements)
            case "torch.Size", (tuple() as sizes,):
                return self.build_value(sizes, path)
            case "torch.torch_version.TorchVersion", (str() as version,):
                return version
            case "torch.device", (str() as device_type, *index):
                return f"{device_type:.20}:{index[0]:d}" if index else device_type
            case "_codecs.encode", (str() as text, "latin1"):  # protocol 2 has no opcode for bytes
                return self._build_argument(text, path).encode("latin1")
            case "builtins.bytes", ():
                return b""
            case "torch._utils._rebuild_tensor", (_, _, _, _):
                return self._build_tensor(*call.arguments)
            case "torch._utils._rebuild_tensor_v2", (storage, offset, shape, strides, requires_grad, _, *flags):
                return self._build_tensor(storage, offset, shape, strides, requires_grad, None, *flags)
            case "torch._utils._rebuild_tensor_v3", (storage, offset, shape, strides, requires_grad, _, dtype, *flags):
                self.build_value(dtype, path)  # raises for float8 and the other unsupported dtypes
                return self._build_tensor(storage, offset, shape, strides, requires_grad, dtype.name, *flags)
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", (data, flag, *_):
                return self.build_value(data, path).detach().requires_grad_(flag is True)
            case "torch._tensor._rebuild_from_type_v2", (function, cls, arguments, _):  # a tensor with attributes
                if _get_global_name(cls) != "torch.Tensor":
                    raise self._make_unsupported_error(cls.name, path)
                return self._build_call(Call(function, arguments), path)
            case "numpy.dtype", (str() as code, _, _):
                if code[:1] not in ("f", "i", "u", "b") or not code[1:].isdecimal():
                    raise self._make_unsupported_error(f"numpy.dtype({code!r:.20})", path)
                return np.dtype(code).newbyteorder(call.state[1])
            case "numpy._core.multiarray.scalar", (dtype, data):
                return self._build_array(data, dtype, (), "C", path)[()]
            case "numpy._core.multiarray._reconstruct", (Global("numpy.ndarray"), _, _):
                _, shape, dtype, is_fortran, data = call.state
                return self._build_array(data, dtype, shape, "F" if is_fortran else "C", path)
            case "numpy._core.numeric._frombuffer", (data, dtype, shape, "C" | "F" as order):  # protocol 5
                return self._build_array(data, dtype, shape, order, path)
            case _, () if name in self.allowed_classes and not call.items:
                instance: Any = object.__new__(self.allowed_classes[name])
                vars(instance).update(dict.items(self._build_argument(call.state, path)) if call.state else {})
                return instance
            case "copyreg._reconstructor" | "copy_reg._reconstructor", (Global(class_name), *_):
                name = class_name
        raise self._make_unsupported_error(name, path)

    def _build_argument(self, node: Any, path: tuple[Any, ...]) -> Any:
        """Return the value of a string or container that the caller will copy."""
        value = self.build_value(node, path)
        if not isinstance(value, str | bytes | bytearray | list | tuple | dict):
            raise ValueError(f"{format_key_path(path)} is constructed from a {type(value).__name__}")
        self._reserve_length(len(value))
        return value

    def _reserve_length(self, length: int) -> None:
        self.remaining_length -= length
        if self.remaining_length < 0:
            raise ValueError(f"its objects are more than {MAX_EXPANSION} times the size of the file")

    def _build_array(self, data: Any, dtype: Any, shape: Any, order: Any, path: tuple[Any, ...]) -> np.ndarray:
        dtype, data = self.build_value(dtype, path), self._build_argument(data, path)
        if not isinstance(dtype, np.dtype):
            raise ValueError(f"the dtype of {format_key_path(path)} is a {type(dtype).__name__}")
        array = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)  # str in Python 2
        return array.reshape(check_sizes("shape", shape), order=order).astype(as_dtype(dtype))

    def _build_tensor(
        self,
        reference: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any = False,
        dtype_name: str | None = None,
        flags: Any = None,
    ) -> Tensor:
        storage = self.get_storage(reference, DTYPE_NAMES[dtype_name] if dtype_name else None)
        array = _make_strided_view(storage, offset, check_sizes("shape", shape), check_sizes("strides", strides))
        if flags is not None and self.build_value(flags).get("neg"):  # PyTorch negates lazily, as in conj().imag
            self._reserve_length(array.size)
            array = -array
        if flags is not None and self.build_value(flags).get("conj"):
            self._reserve_length(array.size)
            array = np.conjugate(array)
        return make_tensor(array, self.device).requires_grad_(requires_grad is True)

    def _make_unsupported_error(self, object_name: str, path: tuple[Any, ...]) -> FileFormatError:
        return make_unsupported_error(self.name, object_name, f" at {format_key_path(path)}")


def make_unsupported_error(file_name: str, object_name: str, location: str = "") -> FileFormatError:
    if object_name.startswith("torch.") and not object_name.startswith(("torch.nn.", "torch.optim.", "torch.utils.")):
        hint = "in PyTorch, convert it to a dense tensor with a standard dtype"
    else:
        hint = "in PyTorch, save only model.state_dict() and plain values"
    if object_name == "argparse.Namespace":
        hint = "pass allowed_classes=[argparse.Namespace]"
    return FileFormatError(
        f"{file_name} contains {object_name:.200}{location}, which is not supported. load constructs only tensors, "
        f"arrays and plain containers, because unpickling other objects can execute code: {hint}"
    )


def _get_global_name(node: Any) -> str:
    if not isinstance(node, Global):
        raise ValueError(f"its pickle calls a {type(node).__name__}")
    for old_prefix, prefix in RENAMED_MODULES.items():
        if node.name.startswith(old_prefix):
            return prefix + node.name.removeprefix(old_prefix)
    return node.name


def _check_key(key: Any) -> Any:
    """Reject nested tuples, since a pickle can nest them so that hashing takes exponential time."""
    if not all(isinstance(part, KEY_TYPES) for part in (key if isinstance(key, tuple) else [key])):
        raise ValueError(f"a key must be a number, string, None or flat tuple, got {reprlib.repr(key)}")
    return key


def check_sizes(description: str, sizes: Any) -> tuple[int, ...]:
    if not isinstance(sizes, tuple) or len(sizes) > 64 or not all(type(n) is int and 0 <= n < 2**63 for n in sizes):
        raise ValueError(f"{description} must be non-negative 64-bit integers, got {reprlib.repr(sizes)}")
    return sizes


def _make_strided_view(storage: np.ndarray, offset: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    check_sizes("a storage offset", (offset,))
    if len(shape) != len(strides):
        raise ValueError(f"a tensor has shape={shape} but strides={strides}")
    if math.prod(shape) == 0:
        return np.empty(shape, storage.dtype)
    if (last_index := offset + sum((size - 1) * stride for size, stride in zip(shape, strides))) >= storage.size:
        raise ValueError(
            f"a tensor with shape={shape}, strides={strides} and offset={offset} reads element {last_index} "
            f"of a storage of {storage.size} elements"
        )
    byte_strides = [stride * storage.itemsize * (size > 1) for size, stride in zip(shape, strides)]
    view = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)
    if view.flags.c_contiguous:
        return storage[offset : offset + view.size].reshape(shape)
    view.flags.writeable = False  # its elements may overlap, so the first write must copy
    return view
