"""The transforms of `numpy.fft`. They differ from `ag.fft` in the names of arguments, and in the dtype for integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core import fft
from autograd_core.numpy_api.conversion import to_floating
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS
from autograd_core.tensors import Tensor


def _adapt_1d(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, n=None, axis=-1, norm=None: function(to_floating(a), n, axis, norm)


def _adapt_nd(function: Callable[..., Tensor], default_axes: Any) -> Callable[..., Tensor]:
    return lambda a, s=None, axes=default_axes, norm=None: function(to_floating(a), s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    ARRAY_FUNCTIONS[getattr(np.fft, _name)] = _adapt_1d(getattr(fft, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    ARRAY_FUNCTIONS[getattr(np.fft, f"{_name}2")] = _adapt_nd(getattr(fft, f"{_name}n"), (-2, -1))
    ARRAY_FUNCTIONS[getattr(np.fft, f"{_name}n")] = _adapt_nd(getattr(fft, f"{_name}n"), None)
ARRAY_FUNCTIONS[np.fft.fftshift] = lambda x, axes=None: fft.fftshift(x, axes)
ARRAY_FUNCTIONS[np.fft.ifftshift] = lambda x, axes=None: fft.ifftshift(x, axes)
