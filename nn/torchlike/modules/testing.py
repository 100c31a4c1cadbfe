"""`torch.testing`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import autograd_core as ag

__all__ = ["assert_close"]

DEFAULT_TOLERANCES = {ag.float16: (1e-3, 1e-5), ag.float32: (1.3e-6, 1e-5), ag.float64: (1e-7, 1e-7)}  # (rtol, atol)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    """Raise AssertionError unless |actual - expected| <= atol + rtol |expected|, for tensors or containers of them."""
    if (rtol is None) != (atol is None):
        raise ValueError(f"pass both rtol and atol, or neither, got {rtol=} and {atol=}")
    for pair in _pair_leaves(actual, expected):
        x, y = (ag.as_tensor(np.asarray(leaf) if isinstance(leaf, float) else leaf).detach() for leaf in pair)
        for name, is_checked in (("shape", True), ("dtype", check_dtype), ("device", check_device)):
            if is_checked and getattr(x, name) != getattr(y, name):
                raise AssertionError(msg or f"the {name}s differ: {getattr(x, name)} != {getattr(y, name)}")
        defaults = np.max([DEFAULT_TOLERANCES.get(tensor.dtype, (0, 0)) for tensor in (x, y)], 0)
        tolerances = defaults if rtol is None else (rtol, atol)
        np.testing.assert_allclose(x.cpu().numpy(), y.cpu().numpy(), *tolerances, equal_nan, msg or "")  # type: ignore[call-overload]


def _pair_leaves(actual: Any, expected: Any) -> list[tuple[Any, Any]]:
    if isinstance(actual, Sequence) and isinstance(expected, Sequence) and not isinstance(actual, str):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if not (isinstance(actual, Mapping) and isinstance(expected, Mapping)):
        return [(actual, expected)]
    if actual.keys() != expected.keys():
        raise AssertionError(f"the keys or indices differ: {list(actual)} != {list(expected)}")
    return [pair for key in actual for pair in _pair_leaves(actual[key], expected[key])]
