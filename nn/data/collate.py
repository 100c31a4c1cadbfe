"""Combining samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor


def _rebuild_mapping(template: Mapping[Any, Any], fields: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(template, MutableMapping):
        return fields
    mapping = copy.copy(template)  # keeps the type, whatever its constructor takes
    mapping.update(fields)
    return mapping


def _rebuild_sequence(template: Sequence[Any], fields: list[Any]) -> Sequence[Any]:
    return type(template)(*fields) if hasattr(template, "_fields") else fields  # type: ignore[call-arg]


def default_collate(samples: Sequence[Any]) -> Any:
    """Stack samples into a batch; tuples, lists and dicts are collated field by field.

    Example:
        >>> nn.data.default_collate([(ag.tensor([1.0, 2.0]), 0), (ag.tensor([3.0, 4.0]), 1)])
        [tensor([[1., 2.],
                [3., 4.]]), tensor([0, 1])]
    """
    first = samples[0]
    if isinstance(first, Tensor | np.ndarray):
        try:
            return ag.stack(samples)
        except ag.ShapeError:
            shapes = list(dict.fromkeys(tuple(np.shape(sample)) for sample in samples))
            raise ag.ShapeError(
                f"cannot stack samples of different shapes, such as {shapes[:3]}; resize or pad them, "
                "or pass a collate_fn"
            ) from None
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, Mapping):
        return _rebuild_mapping(first, {key: default_collate([sample[key] for sample in samples]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, samples))) > 1:
            raise ag.ShapeError(
                f"cannot stack samples of different lengths {sorted(lengths)}; pad them, or pass a collate_fn"
            )
        return _rebuild_sequence(first, [default_collate(field) for field in zip(*samples)])
    if not isinstance(first, Number) and not hasattr(first, "__array__"):
        is_image = type(first).__module__.startswith("PIL.")
        raise TypeError(
            f"samples must contain tensors, arrays, numbers, strings, dicts or lists, got {type(first).__name__}; "
            + ("add ToTensor() to the dataset's transform" if is_image else "convert it, or pass a collate_fn")
        )
    return ag.tensor(samples, dtype=ag.float64 if type(first) is float else None)


def default_convert(sample: Any) -> Any:
    """Convert the NumPy arrays in one sample to tensors; a DataLoader with `batch_size=None` applies it."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return ag.tensor(sample)
    if isinstance(sample, Mapping):
        return _rebuild_mapping(sample, {key: default_convert(value) for key, value in sample.items()})
    if isinstance(sample, tuple | list):
        return _rebuild_sequence(sample, [default_convert(field) for field in sample])
    return sample
