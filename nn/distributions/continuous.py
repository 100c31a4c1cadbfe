"""Distributions of real scalars that are sampled by transforming normal or uniform noise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.distributions.base import LOG_SQRT_TWO_PI, Distribution


def _draw_open_uniform(shape: tuple[int, ...], template: Tensor) -> Tensor:
    """Draw uniform noise that is neither 0 nor 1, at which an inverse CDF may be infinite."""
    return ag.rand(shape, dtype=template.dtype, device=template.device).clamp_min(
        float(np.finfo(template.dtype).epsneg)
    )


class LocationScale(Distribution):
    """The base class of the distributions of loc + scale·z, for a fixed distribution of z."""

    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._initialize(validate_args, loc=loc, scale=scale)
        self._check_positive(scale=self.scale)

    def _standardize(self, value: Any) -> Tensor:
        return (value - self.loc) / self.scale

    def icdf(self, value: Any) -> Tensor:
        """Return the quantile function at `value`, which is the inverse of `cdf`."""
        raise NotImplementedError

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(_draw_open_uniform(self._extended_shape(sample_shape), self.loc))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc


class Normal(LocationScale):
    """The Gaussian distribution with mean `loc` and standard deviation `scale`.

    The density is exp(-(x - loc)² / (2·scale²)) / (scale·√(2π)). `loc` and `scale` are broadcast together.

    Example:
        >>> normal = nn.distributions.Normal(loc=0.0, scale=1.0)
        >>> normal.log_prob(ag.tensor([0.0, 1.0]))
        tensor([-0.9189, -1.4189])
        >>> normal.sample((3,)).shape
        (3,)
    """

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw loc + scale·ε for standard normal ε, which is differentiable with respect to `loc` and `scale`."""
        noise = ag.randn(*sample_shape, *self.batch_shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc.addcmul(self.scale, noise)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log-density at `value`."""
        return blocks.normal_log_prob(value - self.loc, self.scale)

    def cdf(self, value: Any) -> Tensor:
        """Return the probability that a sample is at most `value`."""
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        return self.scale.log() + (0.5 + LOG_SQRT_TWO_PI)

    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (ag.as_tensor(value, dtype=self.loc.dtype) * 2 - 1).erfinv()


class Laplace(LocationScale):
    """The distribution with density exp(-|x - loc| / scale) / (2·scale)."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Any) -> Tensor:
        return -(self._standardize(value).abs() + (2 * self.scale).log())

    def cdf(self, value: Any) -> Tensor:
        z = self._standardize(value)
        half_tail = ag.where(z < 0, z, -z).exp() / 2
        return ag.where(z < 0, half_tail, 1 - half_tail)

    def icdf(self, value: Any) -> Tensor:
        p = ag.as_tensor(value, dtype=self.loc.dtype)
        return self.loc + self.scale * ag.where(p < 0.5, (2 * p).log(), -(2 - 2 * p).log())

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


class Cauchy(LocationScale):
    """The distribution with density 1 / (π·scale·(1 + z²)), where z = (x - loc) / scale. It has no mean."""

    @property
    def mean(self) -> Tensor:
        return ag.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return ag.full_like(self.loc, math.inf)

    def log_prob(self, value: Any) -> Tensor:
        return -(self._standardize(value).square().log1p() + (math.pi * self.scale).log())

    def cdf(self, value: Any) -> Tensor:
        return self._standardize(value).atan() / math.pi + 0.5

    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * ((ag.as_tensor(value, dtype=self.loc.dtype) - 0.5) * math.pi).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(LocationScale):
    """The distribution of maxima, whose CDF is exp(-exp(-(x - loc) / scale))."""

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return (self.scale * math.pi).square() / 6

    def log_prob(self, value: Any) -> Tensor:
        z = self._standardize(value)
        return -(z + (-z).exp() + self.scale.log())

    def cdf(self, value: Any) -> Tensor:
        return (-(-self._standardize(value)).exp()).exp()

    def icdf(self, value: Any) -> Tensor:
        return self.loc - self.scale * (-ag.as_tensor(value, dtype=self.loc.dtype).log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)


class Uniform(Distribution):
    """The uniform distribution on [low, high)."""

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = self._initialize(validate_args, low=low, high=high)
        self._check_positive(**{"high - low": self.high.detach() - self.low.detach()})

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(ag.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device))

    def log_prob(self, value: Any) -> Tensor:
        """Return the log-density at `value`, which is -inf outside the interval."""
        return ag.where((self.low <= value) & (self.high > value), -self.entropy(), -math.inf)

    def cdf(self, value: Any) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Any) -> Tensor:
        return self.low + (self.high - self.low) * value

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The distribution with density rate·exp(-rate·x), for x >= 0."""

    has_rsample = True

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = self._initialize(validate_args, rate=rate)
        self._check_positive(rate=self.rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Any) -> Tensor:
        return self.rate.log() - self.rate * self._convert_value(value, self.rate, 0)

    def cdf(self, value: Any) -> Tensor:
        return -(-self.rate * self._convert_value(value, self.rate, 0)).expm1()

    def icdf(self, value: Any) -> Tensor:
        return -(-ag.as_tensor(value, dtype=self.rate.dtype)).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class HalfNormal(Distribution):
    """The distribution of |x|, where x is normal with mean 0 and standard deviation `scale`."""

    has_rsample = True

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        (self.scale,) = self._initialize(validate_args, scale=scale)
        self._check_positive(scale=self.scale)
        self.base_dist = Normal(0, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def log_prob(self, value: Any) -> Tensor:
        value = self._convert_value(value, self.scale, 0)
        return ag.where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def cdf(self, value: Any) -> Tensor:
        return 2 * self.base_dist.cdf(self._convert_value(value, self.scale, 0)) - 1

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class LogNormal(Distribution):
    """The distribution of exp(x), where x is normal with mean `loc` and standard deviation `scale`."""

    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._initialize(validate_args, loc=loc, scale=scale)
        self._check_positive(scale=self.scale)
        self.base_dist = Normal(self.loc, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Any) -> Tensor:
        log_value = self._convert_value(value, self.loc, 0).log()
        return self.base_dist.log_prob(log_value) - log_value

    def cdf(self, value: Any) -> Tensor:
        return self.base_dist.cdf(self._convert_value(value, self.loc, 0).log())

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
