"""Large matrix products through cuBLAS. It is called directly, since CuPy does not let a graph capture its calls."""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np

from autograd_core.backends.cuda.driver import get_cupy

WORKSPACE_BYTES = 1 << 25  # what cuBLAS recommends for compute capability 9.0
STATUS_NAMES = {
    1: "not initialized", 3: "allocation failed", 7: "invalid value", 8: "architecture mismatch", 11: "mapping error",
    13: "execution failed", 14: "internal error", 15: "not supported",
}  # fmt: skip
_lock = threading.Lock()  # the handle holds the stream


def _check_status(function_name: str, status: int) -> None:
    if status:
        raise RuntimeError(
            f"{function_name} failed with cublasStatus_t={status} ({STATUS_NAMES.get(status, 'see cublas_api.h')})"
        )


@cache
def load_library() -> tuple[Any, ctypes.c_void_p, Any]:
    """The library, a handle and its workspace. Call this before a capture, during which nothing may be allocated."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    workspace = get_cupy().cuda.alloc(WORKSPACE_BYTES)
    library, handle = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path), ctypes.c_void_p()
    _check_status("cublasCreate", library.cublasCreate_v2(ctypes.byref(handle)))
    return library, handle, workspace


def multiply_matrices(
    dtype: np.dtype, sizes: tuple[int, ...], is_transposed: tuple[bool, bool], a: int, b: int, out: int
) -> None:
    """out = a @ b, for the addresses of row-major batches. cuBLAS is column-major, so it computes outᵀ = bᵀ aᵀ."""
    (library, handle, workspace), (batch_count, m, n, k) = load_library(), sizes
    is_single, address, stride = dtype == np.float32, ctypes.c_void_p, ctypes.c_longlong
    one, zero = (ctypes.byref((ctypes.c_float if is_single else ctypes.c_double)(value)) for value in (1, 0))
    gemm = library.cublasSgemmStridedBatched if is_single else library.cublasDgemmStridedBatched
    left = address(b), k if is_transposed[1] else n, stride(n * k)
    right = address(a), m if is_transposed[0] else k, stride(m * k)
    result = address(out), n, stride(m * n)
    with _lock:
        _check_status(
            "cublasSetStream", library.cublasSetStream_v2(handle, address(get_cupy().cuda.get_current_stream().ptr))
        )
        _check_status(
            "cublasSetWorkspace",
            library.cublasSetWorkspace_v2(handle, address(workspace.ptr), ctypes.c_size_t(WORKSPACE_BYTES)),
        )
        _check_status(
            "cublasGemmStridedBatched",
            gemm(handle, *map(int, is_transposed[::-1]), n, m, k, one, *left, *right, zero, *result, batch_count),
        )
