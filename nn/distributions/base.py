"""The base class of distributions, and the helpers that they share."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


def convert_parameters(*parameters: Any) -> list[Tensor]:
    """Convert the parameters to tensors with the dtype and the device of the first floating-point tensor among them."""
    tensors = (x for x in map(blocks.unwrap_tensor, parameters) if isinstance(x, Tensor) and x.is_floating_point())
    reference = next(tensors, None)
    reference = ag.zeros(()) if reference is None else reference
    parameters = tuple(x.copy() if isinstance(x, np.ndarray) else x for x in parameters)
    return [ag.as_tensor(x, dtype=reference.dtype, device=reference.device) for x in parameters]


def make_numpy_generator() -> np.random.Generator:
    """Return a NumPy generator that is seeded from the global one, for the samplers that the engine lacks."""
    ag.compiler.run_eagerly("this distribution is sampled by NumPy")
    return np.random.default_rng(ag.randint(2**62, ()).item())


def to_array(x: Tensor) -> np.ndarray:
    return np.array(x.detach().cpu(), np.float64)


class Distribution:
    """The base class of distributions; a subclass implements `log_prob`, and `rsample` or `sample`.

    Args:
        batch_shape: The shape of the batch of distributions that the object holds.
        event_shape: The shape of one sample from one of them.
        validate_args: If false, the ranges of the parameters, and of the argument of `log_prob`, are not checked.
    """

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Set the meaning of validate_args=None for all distributions."""
        Distribution._validate_args = value

    def _initialize(self, validate_args: bool | None, **parameters: Any) -> list[Tensor]:
        """Initialize a distribution of scalars, and return its parameters, broadcast to the batch shape."""
        tensors = convert_parameters(*parameters.values())
        shapes = [x.shape for x in tensors]
        try:
            shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            names = " and ".join(parameters)
            raise ag.ShapeError(
                f"{type(self).__name__}: {names} must broadcast together, got shapes {shapes}"
            ) from None
        Distribution.__init__(self, shape, (), validate_args)
        return [x if x.shape == shape else x.expand(shape) for x in tensors]

    def _check_range(self, x: Tensor, low: float, high: float, rule: str) -> None:
        if self._validate_args:
            blocks.check_range(x, low, high, f"{type(self).__name__}: {rule}")

    def _check_positive(self, **tensors: Tensor) -> None:
        for name, x in tensors.items():
            self._check_range(x, np.finfo(x.dtype).tiny, math.inf, f"{name} must be positive and not subnormal")

    def _convert_value(self, value: Any, parameter: Tensor, low: float, high: float = math.inf) -> Tensor:
        """Convert `value` to the dtype of `parameter`, and check that it is in the support."""
        value = ag.as_tensor(value, dtype=parameter.dtype, device=parameter.device)
        self._check_range(value, low, high, f"value must be from {low} to {high}")
        return value

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> tuple[int, ...]:
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """Return a copy whose parameters are broadcast to `batch_shape`."""
        expanded, batch_ndim = copy.copy(self), len(self.batch_shape)
        for name, value in vars(self).items():  # the shape of each public one starts with the batch shape
            if isinstance(value, Distribution):
                vars(expanded)[name] = value.expand((*batch_shape, *value.batch_shape[batch_ndim:]))
            elif isinstance(value, Tensor) and name[0] != "_":
                vars(expanded)[name] = value.expand((*batch_shape, *value.shape[batch_ndim:]))
        expanded.batch_shape = tuple(batch_shape)
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples that are differentiable with respect to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no reparameterized sampler: use sample()")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples of shape `(*sample_shape, *batch_shape, *event_shape)`, detached from the graph."""
        with ag.no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log-density, or the log-probability, at `value`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement log_prob")

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        raise NotImplementedError(f"{type(self).__name__} does not implement entropy")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not implement variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        event_shape = f", event_shape={self.event_shape}" if self.event_shape else ""
        return f"{type(self).__name__}(batch_shape={self.batch_shape}{event_shape})"
