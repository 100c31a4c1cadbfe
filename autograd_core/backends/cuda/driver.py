"""The calls to CUDA: choosing the GPU, compiling with NVRTC, launching kernels and capturing graphs."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from autograd_core.backends.cuda.nodes import BLOCK_SIZE

LOCAL_RANK_VARIABLES = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"  # Open MPI; MPICH
MAX_CACHED_KERNELS = 4096
# No contraction to fused multiply-adds: a value that two kernels both compute must have the same bits in both.
NVRTC_OPTIONS = "--std=c++17", "--fmad=false"

_thread_state = threading.local()


def get_cupy() -> Any:
    """CuPy, with this process's GPU current on the calling thread."""
    if not hasattr(_thread_state, "is_initialized"):
        cuda = import_module("cupy").cuda
        local_rank = next(filter(None, map(os.environ.get, LOCAL_RANK_VARIABLES)), None)
        cuda.Device(local_rank and int(local_rank) % cuda.runtime.getDeviceCount()).use()
        cuda.runtime.free(0)  # creates the context, which the driver API needs
        _thread_state.is_initialized = True
    return sys.modules["cupy"]


class DeviceProperties(NamedTuple):
    architecture: int  # 90 for compute capability 9.0
    multiprocessor_count: int


@cache
def get_device_properties() -> DeviceProperties:
    device = get_cupy().cuda.Device()
    return DeviceProperties(int(device.compute_capability), device.attributes["MultiProcessorCount"])


@cache
def _import_bindings(name: str) -> Any:
    return import_module(f"cuda.bindings.{name}")


def _check_status(status: Any, *results: Any) -> Any:
    if status:
        raise RuntimeError(f"a CUDA driver or NVRTC call failed with status={status!r}")
    return results[0] if results else None


def compile_kernel(source: str, architecture: int, nvrtc_version: Any = None) -> bytes:
    """Return the machine code. This needs no GPU. `nvrtc_version` only keys the cache on disk."""
    nvrtc = _import_bindings("nvrtc")
    program = _check_status(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [option.encode() for option in (*NVRTC_OPTIONS, f"--gpu-architecture=sm_{architecture}")]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = b" " * _check_status(*nvrtc.nvrtcGetProgramLogSize(program))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC rejected a generated kernel:\n{log.decode()}\n{source}")
        code = b" " * _check_status(*nvrtc.nvrtcGetCUBINSize(program))
        _check_status(*nvrtc.nvrtcGetCUBIN(program, code))
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _get_cached_compiler() -> Callable[..., bytes]:
    from joblib import Memory

    directory = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    return Memory(directory / "autograd_core", verbose=0).cache(compile_kernel)


@lru_cache(maxsize=MAX_CACHED_KERNELS)
def load_kernel(source: str) -> Any:
    version = _import_bindings("nvrtc").nvrtcVersion()[1:]
    module = get_cupy().cuda.Module()
    module.load(_get_cached_compiler()(source, get_device_properties().architecture, version))
    return module.get_function("kernel")


def load_kernels(sources: Sequence[str]) -> dict[str, Any]:
    """Compile in parallel; NVRTC releases the GIL."""
    from concurrent.futures import ThreadPoolExecutor

    first, *others = dict.fromkeys(sources)
    kernels = {first: load_kernel(first)}
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        return kernels | dict(zip(others, executor.map(load_kernel, others)))


def launch(kernel: Any, block_count: int, arguments: bytes) -> None:
    """Start a kernel, whose one parameter is a struct, on CuPy's current stream."""
    pointer, stream = ctypes.c_char_p(arguments), get_cupy().cuda.get_current_stream().ptr
    launch_kernel = _import_bindings("driver").cuLaunchKernel
    (status,) = launch_kernel(kernel.ptr, block_count, 1, 1, BLOCK_SIZE, 1, 1, 0, stream, ctypes.addressof(pointer), 0)
    if status:
        _check_status(status)


def launch_overlapping(kernel: Any, block_count: int, arguments: bytes) -> None:
    """`launch`, but from compute capability 9.0 on the kernel may start early, and waits for its predecessor."""
    if get_device_properties().architecture < 90:
        return launch(kernel, block_count, arguments)
    api, pointer = _import_bindings("driver"), ctypes.c_char_p(arguments)
    attribute, config = api.CUlaunchAttribute(), api.CUlaunchConfig()
    attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = block_count, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = BLOCK_SIZE, 1, 1
    config.hStream, config.attrs, config.numAttrs = get_cupy().cuda.get_current_stream().ptr, [attribute], 1
    _check_status(*api.cuLaunchKernelEx(config, kernel.ptr, ctypes.addressof(pointer), 0))


def capture_graph(enqueue: Callable[[], None]) -> Any:
    """The launches that `enqueue` makes, as a graph with a method `launch()`. They are not run."""
    with get_cupy().cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            enqueue()
        finally:
            graph = stream.end_capture()
    return graph
