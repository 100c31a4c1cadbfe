"""Distributions of integers."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.distributions.base import Distribution, convert_parameters, make_numpy_generator, to_array


def _select_parameter(name: str, probs: Any, logits: Any) -> Tensor:
    if (probs is None) == (logits is None):
        raise ValueError(
            f"{name} requires exactly one of probs and logits, got {'neither' if probs is None else 'both'}"
        )
    return convert_parameters(logits if probs is None else probs)[0]


def _clamp_probabilities(p: Tensor) -> Tensor:
    eps = float(np.finfo(p.dtype).eps)
    return p.clamp(eps, 1 - eps)


class Trials(Distribution):
    """The base class of the distributions of trials that succeed with probability `probs`, or sigmoid(`logits`)."""

    def _initialize_trials(self, probs: Any, logits: Any, validate_args: bool | None, **others: Any) -> list[Tensor]:
        """Initialize the distribution, and return the parameters `others`, broadcast to the batch shape."""
        name, parameter = "logits" if probs is None else "probs", _select_parameter(type(self).__name__, probs, logits)
        vars(self)[name], *tensors = self._initialize(validate_args, **{name: parameter}, **others)
        self._from_probs = probs is not None
        if self._from_probs:
            self._check_range(parameter, 0, 1, "probs must be from 0 to 1")
        return tensors

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @cached_property
    def logits(self) -> Tensor:
        p = _clamp_probabilities(self.probs)
        return p.log() - (-p).log1p()


class Bernoulli(Trials):
    """The distribution that is 1 with probability `probs`, or sigmoid(`logits`), and 0 otherwise.

    Pass exactly one of `probs` and `logits`.

    Example:
        >>> nn.distributions.Bernoulli(probs=0.25).log_prob(ag.tensor([0.0, 1.0])).exp()
        tensor([0.75, 0.25])
    """

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._initialize_trials(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples of shape `(*sample_shape, *batch_shape)`."""
        return self.probs.expand(*sample_shape, *self.batch_shape).bernoulli()

    def log_prob(self, value: Any) -> Tensor:
        """Return the log-probability of `value`."""
        value = ag.as_tensor(value, dtype=self.logits.dtype)
        self._check_range(value, 0, 1, "value must be 0 or 1")
        return -blocks.logistic_loss(self.logits, value)

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        return blocks.logistic_loss(self.logits, self.probs)


class Categorical(Distribution):
    """The distribution over the indices of the last dimension, proportional to `probs` or to exp(`logits`).

    Pass exactly one of `probs` and `logits`. Neither has to be normalized.

    Example:
        >>> categorical = nn.distributions.Categorical(probs=ag.tensor([1.0, 1.0, 2.0]))
        >>> categorical.probs
        tensor([0.25, 0.25, 0.5 ])
        >>> categorical.log_prob(2)
        tensor(-0.6931)
    """

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        parameter = _select_parameter("Categorical", probs, logits)
        super().__init__(parameter.shape[:-1], (), validate_args)
        if probs is None:
            self.logits = parameter.log_softmax(-1)
        else:
            self._check_range(parameter, 0, math.inf, "probs must be non-negative (for logits, use logits=)")
            self.probs = parameter / parameter.sum(-1, keepdim=True)
        self._class_count, self._from_probs = parameter.size(-1), probs is not None

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @cached_property
    def logits(self) -> Tensor:
        return _clamp_probabilities(self.probs).log()

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples of shape `(*sample_shape, *batch_shape)`."""
        draws = self.probs.reshape(-1, self._class_count).multinomial(math.prod(sample_shape), replacement=True)
        return draws.T.reshape(*sample_shape, *self.batch_shape)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log-probability of the class index `value`."""
        value = ag.as_tensor(value).long()
        logits = self.logits
        if value.shape != self.batch_shape:
            value = value.expand(np.broadcast_shapes(value.shape, self.batch_shape))
            logits = logits.expand(*value.shape, self._class_count)
        return logits.gather(-1, value.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        return -(self.probs * self.logits.clamp_min(float(np.finfo(self.logits.dtype).min))).sum(-1)


class Multinomial(Distribution):
    """The distribution of the count of each class in `total_count` samples from a `Categorical`."""

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.total_count, self._categorical = total_count, Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, (self._categorical._class_count,), validate_args)

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, draws, ag.ones_like(draws, dtype=counts.dtype))

    def log_prob(self, value: Any) -> Tensor:
        counts = self._convert_value(value, self.logits, 0)
        terms = counts * ag.where((counts == 0) & (self.logits == -math.inf), 0, self.logits) - (counts + 1).lgamma()
        return (counts.sum(-1) + 1).lgamma() + terms.sum(-1)


class OneHotCategorical(Multinomial):
    """A `Categorical` whose samples are one-hot vectors."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(1, probs, logits, validate_args)

    @property
    def mode(self) -> Tensor:
        return ag.one_hot(self._categorical.mode, *self.event_shape).to(self.probs.dtype)

    def log_prob(self, value: Any) -> Tensor:
        return self._categorical.log_prob(self._convert_value(value, self.logits, 0, 1).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs` (Bengio et al., 2013)."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Binomial(Trials):
    """The distribution of the number of successes in `total_count` trials; pass one of `probs` and `logits`."""

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        (self.total_count,) = self._initialize_trials(probs, logits, validate_args, total_count=total_count)
        self._check_range(self.total_count, 0, math.inf, "total_count must be non-negative")

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        generator, shape = make_numpy_generator(), self._extended_shape(sample_shape)
        counts = generator.binomial(to_array(self.total_count).astype(np.int64), to_array(self.probs), shape)
        return ag.tensor(counts, dtype=self.probs.dtype, device=self.probs.device)

    def log_prob(self, value: Any) -> Tensor:
        successes = self._convert_value(value, self.logits, 0)
        failures = self.total_count - successes
        self._check_range(failures, 0, math.inf, "total_count - value must be non-negative")
        log_coefficient = (self.total_count + 1).lgamma() - (successes + 1).lgamma() - (failures + 1).lgamma()
        return log_coefficient + successes * ag.log_sigmoid(self.logits) + failures * ag.log_sigmoid(-self.logits)


class Geometric(Trials):
    """The distribution of the number of failures before the first success; pass one of `probs` and `logits`."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._initialize_trials(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        p = self.probs.detach()
        noise = p.new_empty(self._extended_shape(sample_shape)).uniform_(float(np.finfo(p.dtype).tiny), 1)
        return (noise.log() / (-p).log1p()).floor()

    def log_prob(self, value: Any) -> Tensor:
        return self._convert_value(value, self.logits, 0) * ag.log_sigmoid(-self.logits) + ag.log_sigmoid(self.logits)

    def entropy(self) -> Tensor:
        return blocks.logistic_loss(self.logits, self.probs) / self.probs


class Poisson(Distribution):
    """The distribution of counts k with probability rateᵏ·exp(-rate) / k!."""

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = self._initialize(validate_args, rate=rate)
        self._check_range(self.rate, 0, math.inf, "rate must be non-negative")

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = make_numpy_generator().poisson(to_array(self.rate), self._extended_shape(sample_shape))
        return ag.tensor(counts, dtype=self.rate.dtype, device=self.rate.device)

    def log_prob(self, value: Any) -> Tensor:
        counts = self._convert_value(value, self.rate, 0)
        return counts.xlogy(self.rate) - self.rate - (counts + 1).lgamma()
