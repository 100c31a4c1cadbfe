"""Distributions that are built from others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.distributions.base import Distribution
from nn.distributions.discrete import Categorical
from nn.distributions.transforms import ComposeTransform, Transform, sum_last_dims


class Independent(Distribution):
    """A distribution whose last `reinterpreted_batch_ndims` batch dimensions form one event, with a joint density.

    Example:
        >>> D = nn.distributions
        >>> D.Independent(D.Normal(ag.zeros(5, 3), 1.0), 1).log_prob(ag.zeros(3)).shape
        (5,)
    """

    def __init__(
        self, base_distribution: Any, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        shape = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(shape):
            raise ValueError(f"Independent: {reinterpreted_batch_ndims=} is out of range for batch_shape={shape}")
        batch_ndim = len(shape) - reinterpreted_batch_ndims
        super().__init__(shape[:batch_ndim], shape[batch_ndim:] + base_distribution.event_shape, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        return sum_last_dims(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last_dims(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class MixtureSameFamily(Distribution):
    """A mixture of the distributions along the last batch dimension of `component_distribution`.

    `mixture_distribution` is the `Categorical` that selects a component.
    """

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Any, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError(f"mixture_distribution must be a Categorical, got {type(mixture_distribution).__name__}")
        shape, weight_shape = component_distribution.batch_shape, mixture_distribution.logits.shape
        if shape[-1:] != weight_shape[-1:]:
            raise ag.ShapeError(
                f"the batch shape of component_distribution, {shape}, "
                f"must end in the number of classes of mixture_distribution, {weight_shape[-1]}"
            )
        shape = np.broadcast_shapes(shape, weight_shape)
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)
        self.mixture_distribution = (
            mixture_distribution if weight_shape == shape else mixture_distribution.expand(shape[:-1])
        )
        self.component_distribution = (
            component_distribution
            if component_distribution.batch_shape == shape
            else component_distribution.expand(shape)
        )
        self._component_dim = -1 - len(self.event_shape)

    def _average_components(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *(1,) * len(self.event_shape)) * values).sum(self._component_dim)

    @property
    def mean(self) -> Tensor:
        return self._average_components(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._component_dim)
        return self._average_components(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        choices = self.mixture_distribution.sample(sample_shape)
        indices = choices.reshape(*choices.shape, *(1,) * -self._component_dim).expand(
            *choices.shape, 1, *self.event_shape
        )
        return (
            self.component_distribution.sample(sample_shape)
            .gather(self._component_dim, indices)
            .squeeze(self._component_dim)
        )

    def log_prob(self, value: Any) -> Tensor:
        log_probs = self.component_distribution.log_prob(ag.as_tensor(value).unsqueeze(self._component_dim))
        return (log_probs + self.mixture_distribution.logits).logsumexp(-1)


class TransformedDistribution(Distribution):
    """The distribution of f(x), where x is from `base_distribution` and f applies `transforms` in turn.

    Example:
        >>> D = nn.distributions
        >>> squashed = D.TransformedDistribution(D.Normal(0.0, 1.0), [D.TanhTransform()])
        >>> squashed.log_prob(ag.tensor(0.0))
        tensor(-0.9189)
    """

    def __init__(
        self, base_distribution: Any, transforms: Transform | Sequence[Transform], validate_args: bool | None = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        composition, base = ComposeTransform(self.transforms), base_distribution
        shape = composition.forward_shape(base._extended_shape())
        if shape != base._extended_shape():  # each element that the transforms broadcast to needs its own sample
            base = base.expand(shape[: len(shape) - len(base.event_shape)])
        extra_event_ndim = composition.event_dim - len(base.event_shape)
        self.base_dist = Independent(base, extra_event_ndim) if extra_event_ndim > 0 else base
        self.has_rsample = base.has_rsample
        super().__init__(self.base_dist.batch_shape, self.base_dist.event_shape, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with ag.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        y, log_determinants = ag.as_floats(value), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            log_determinants.append(
                sum_last_dims(transform.log_abs_det_jacobian(x, y), len(self.event_shape) - transform.event_dim)
            )
            y = x
        return self.base_dist.log_prob(y) - sum(log_determinants)
