"""Compiles a Python function of builder values into a kernel, and launches it with arrays and numbers."""

import inspect
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, get_args

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu import vector_math  # noqa: F401 (registers the ufuncs of Vec)
from autograd_core.backends.cpu.allocator import MIN_POOLED_BYTES, empty
from autograd_core.backends.cpu.builder import (
    ADDRESS,
    I64,
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Vec,
    current_function,
    define_function,
    emit_call,
    emit_splat,
    get_builder,
)
from autograd_core.backends.cpu.runtime import thread_pool
from autograd_core.backends.cpu.runtime.target import compile_module, compile_persistent_function, get_host_target
from autograd_core.backends.trace_state import compile_state

MAX_CACHED_KERNELS = 1024  # the least recently used are evicted
DATA_POINTER_OFFSET = object.__basicsize__  # in NumPy's C ABI, `data` directly follows the object header
ndarray = np.ndarray


class CompiledKernel:
    """The machine code of one specialization of a kernel."""

    def __init__(self, module: ir.Module, argument_types: tuple[type, ...], body: Callable[..., None]) -> None:
        self.argument_types = argument_types
        self.body = body
        self.name = body.__name__.strip("_")
        self.engine = compile_module(module)
        self.address = self.engine.get_function_address("kernel")
        self.pack = struct.Struct(
            "qqq" + "".join("q" if argument_type in (int, ndarray) else "d" for argument_type in argument_types)
        ).pack

    def run(self, chunk_count: int, packed_arguments: Sequence[Any]) -> None:
        """Launch the kernel, or record the launch while a program is being lowered.

        `packed_arguments` has `id(array)` for each array. The caller must keep the arrays alive during the call.
        """
        if compile_state.recording is None:
            state_address = thread_pool.state_address or thread_pool.start_workers()
            thread_pool.run_job(self.pack(state_address, self.address, chunk_count, *packed_arguments))
        else:
            compile_state.recording.record_launch(self, chunk_count, packed_arguments)


def load_array_pointer(slot: Pointer, is_index_array: bool = False) -> Pointer:
    """Load the data pointer of the ndarray whose `id` is stored at `slot`."""
    array = get_builder().load(slot.ir, typ=ADDRESS)
    data = get_builder().gep(array, [I64(DATA_POINTER_OFFSET)], source_etype=ir.IntType(8))
    address = get_builder().load(data, typ=ADDRESS)
    return IndexPointer(address) if is_index_array else Pointer(address, current_function.get().scalar_type)


def _load_parameter(slot: Pointer, argument_type: type, annotation: Any) -> Any:
    function = current_function.get()
    if argument_type is int:
        return slot[0]
    if argument_type is ndarray:
        return load_array_pointer(slot, is_index_array=IndexPointer in (annotation, *get_args(annotation)))
    value = get_builder().load(slot.ir, typ=ir.DoubleType())
    return Vec(emit_splat(get_builder().fptrunc(value, function.scalar_type)))


def build_module(
    body: Callable[..., None], dtype: Any, argument_types: tuple[type, ...], options: dict[str, Any]
) -> ir.Module:
    module = ir.Module()
    names = body.__code__.co_varnames[2 : body.__code__.co_argcount]
    annotations = inspect.get_annotations(body, eval_str=True)
    positional_annotations = [*map(annotations.get, names), *[None] * len(argument_types)]  # None for *args
    with define_function(module, "kernel", thread_pool.KERNEL_PARAMETER_TYPES, dtype) as (address, chunk, thread):
        packed_arguments = Pointer(address, I64)
        parameters = [
            _load_parameter(packed_arguments + position, argument_type, positional_annotations[position])
            for position, argument_type in enumerate(argument_types)
        ]
        for name, parameter, argument_type in zip(names, parameters, argument_types):
            if (annotation := annotations.get(name)) in (Int, Vec) and type(parameter) is not annotation:
                expected = "int" if annotation is Int else "float"
                raise TypeError(
                    f"kernel {body.__name__}: {name} must be a Python {expected}, got {argument_type.__name__}"
                )
        body(Chunk(chunk, thread_pool.load_chunk_count(packed_arguments)), Int(thread), *parameters, **options)
    return module


class Kernel:
    """Decorates a function `body(chunk, thread, *arguments, **options)` that emits the code for one chunk of a job.

    The body receives an int as an Int, a float as a Vec, and an array as a Pointer to floats, or to int64 if the
    parameter's annotation includes `IndexPointer`. Options are compile-time constants.
    `kernel(dtype, chunk_count, *arguments, **options)` runs the job.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body

    def compile(self, dtype: np.dtype[Any], argument_types: tuple[type, ...], **options: Any) -> CompiledKernel | None:
        """Compile for `argument_types`. Return None if a traced expression uses an operation that Vec lacks."""
        return _compile_kernel(self.body, dtype, argument_types, **options)

    def __call__(self, dtype: np.dtype[Any], chunk_count: int, *arguments: Any, **options: Any) -> None:
        compiled_kernel = _compile_kernel(self.body, dtype, tuple(map(type, arguments)), **options)
        if compiled_kernel is None:
            raise NotImplementedError(
                f"kernel {self.body.__name__} cannot be compiled for dtype={dtype}: tracing raised NotImplementedError"
            )
        compiled_kernel.run(
            chunk_count, [id(argument) if type(argument) is ndarray else argument for argument in arguments]
        )


@lru_cache(maxsize=MAX_CACHED_KERNELS)
def _compile_kernel(
    body: Callable[..., None], dtype: Any, argument_types: tuple[type, ...], **options: Any
) -> CompiledKernel | None:
    try:
        return CompiledKernel(build_module(body, dtype, argument_types, options), argument_types, body)
    except NotImplementedError:
        return None


class Subroutine:
    """A function of Pointers and Ints that kernels call. It is compiled once per dtype and set of options."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body

    def __call__(self, *arguments: Pointer | Int | int, **options: Any) -> None:
        argument_types = tuple(ADDRESS if isinstance(argument, Pointer) else I64 for argument in arguments)
        emit_call(_compile_subroutine(self.body, current_function.get().dtype, argument_types, **options), *arguments)


@cache
def _compile_subroutine(
    body: Callable[..., None], dtype: Any, argument_types: tuple[ir.Type, ...], **options: Any
) -> int:
    module = ir.Module()
    with define_function(module, "subroutine", argument_types, dtype) as parameters:
        body(
            *[Int(x) if x.type == I64 else Pointer(x, current_function.get().scalar_type) for x in parameters],
            **options,
        )
    return compile_persistent_function(module, "subroutine")


@cache
def count_lanes(dtype: np.dtype[Any]) -> int:
    return get_host_target().vector_bytes // dtype.itemsize


_thread_local = threading.local()


def get_workspace(size: int, dtype: np.dtype[Any]) -> np.ndarray:
    """Return a workspace with `size` elements per pool thread, at offset `thread * size`. Valid for one launch."""
    workspace, byte_count = getattr(_thread_local, "workspace", None), thread_pool.THREAD_COUNT * size * dtype.itemsize
    if compile_state.recording is not None:
        return empty((byte_count,), np.dtype(np.uint8))
    if workspace is None or len(workspace) < byte_count:
        workspace = _thread_local.workspace = empty((max(byte_count, MIN_POOLED_BYTES),), np.dtype(np.uint8))
    return workspace


def make_constant(array: np.ndarray) -> np.ndarray:
    """Return a read-only copy of `array`, which a compiled program may embed as a constant."""
    array = np.array(array)
    array.flags.writeable = False
    return array


@lru_cache(maxsize=256)
def get_zero_row(width: int, dtype: np.dtype[Any]) -> np.ndarray:
    return make_constant(np.zeros(width, dtype))


@lru_cache(maxsize=128)
def make_offset_table(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """Return the offset of each element of an array with `shape` and `strides`, in row-major order."""
    axes = np.ix_(*[np.arange(size, dtype=np.int64) * stride for size, stride in zip(shape, strides)])
    return make_constant(np.ravel(sum(axes, np.int64(0))))


def get_element_strides(array: np.ndarray) -> list[int]:
    """Return the strides of `array` in elements."""
    return [stride // array.itemsize for stride in array.strides]


def get_broadcast_strides(shape: Sequence[int], strides: Sequence[int], itemsize: int, ndim: int) -> list[int]:
    """Return the strides, in elements, of an array after broadcasting to `ndim` axes."""
    element_strides = [stride // itemsize if size > 1 else 0 for size, stride in zip(shape, strides)]
    return ([0] * ndim + element_strides)[len(element_strides) :]


def choose_chunk_count(work: int, min_chunk_work: int, max_chunk_count: int = 1 << 30) -> int:
    """Split `work` into a few chunks per thread, each with at least `min_chunk_work`.

    That minimum amortizes starting a parallel job. Once one starts, smaller chunks go to threads that would be idle.
    """
    thread_count, chunk_count = thread_pool.THREAD_COUNT, work // min_chunk_work
    if 2 <= chunk_count < thread_count:
        chunk_count = min(4 * work // min_chunk_work, thread_count)
    chunk_count = max(1, min(chunk_count, 4 * thread_count, max_chunk_count))
    return chunk_count if chunk_count < thread_count else chunk_count - chunk_count % thread_count


def choose_streaming_chunk_count(size: int, min_chunk_work: int, max_chunk_count: int = 1 << 30) -> int:
    """Like `choose_chunk_count`, for a memory-bound kernel over `size` elements.

    Each thread gets one chunk unless `size` is large, because a stolen chunk must be transferred from the cache of the
    thread that owns it.
    """
    return choose_chunk_count(size, min_chunk_work, min(max_chunk_count, max(thread_pool.THREAD_COUNT, size >> 18)))
