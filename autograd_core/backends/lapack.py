"""Calls to LAPACK. Its idle threads spin for milliseconds on the cores that our kernels need, as ours do on its."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import has_kernels, park_workers
from autograd_core.backends.ownership import make_lock

MIN_THREADED_SIZE = 64  # rows; LAPACK processes a smaller matrix on the calling thread
MAX_SERIAL_SIZE = 256  # up to this, threads do not speed up a Cholesky or QR factorization

_limit_lock = make_lock()  # the thread count is global, so overlapping limits would restore the wrong one


@cache
def _get_thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController()


def wrap_lapack_function(function: Callable[..., Any], max_serial_size: int = 0) -> Callable[..., Any]:
    """Wrap `function` to use one thread for up to `max_serial_size` rows and columns, and else to park our workers."""

    def call_lapack(a: Any, *others: Any) -> Any:
        if a.shape[-1] >= MIN_THREADED_SIZE and type(a) is np.ndarray and has_kernels():
            if max(a.shape[-2:]) <= max_serial_size:
                with _limit_lock, _get_thread_controller().limit(limits=1, user_api="blas"):
                    return function(a, *others)
            park_workers()
        return function(a, *others)

    return call_lapack
