"""The gamma distribution, and those that are sampled through it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.distributions.base import Distribution, convert_parameters, make_numpy_generator, to_array

MIN_SERIES_SIZE = 512  # samples; for fewer, two calls of `gammainc` are faster than a loop over the terms
MAX_SERIES_SAMPLE, SERIES_TERM_COUNT = 4, 24  # the first omitted term is below 1e-10


def _differentiate_numerically(concentration: np.ndarray, samples: np.ndarray) -> np.ndarray:
    from scipy.special import gammainc, gammaln

    step = 1e-4 * np.minimum(concentration, np.sqrt(concentration))
    cdf_derivative = (gammainc(concentration + step, samples) - gammainc(concentration - step, samples)) / (2 * step)
    return -cdf_derivative * np.exp(gammaln(concentration) + samples - (concentration - 1) * np.log(samples))


def _differentiate_series(concentration: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Differentiate CDF = x^α·e⁻ˣ / Γ(α + 1) · Σₙ xⁿ / ((α + 1)···(α + n)), with the sum in Horner's form."""
    from scipy.special import digamma

    total, derivative = np.ones_like(samples), np.zeros_like(samples)
    for n in range(SERIES_TERM_COUNT, 0, -1):
        reciprocal = 1 / (concentration + n)
        ratio = samples * reciprocal
        derivative = (derivative - total * reciprocal) * ratio
        total = total * ratio + 1
    return samples / concentration * ((digamma(concentration + 1) - np.log(samples)) * total - derivative)


def _compute_sample_derivative(concentration: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return dx/dα = -(∂CDF/∂α) / density for gamma samples x (Figurnov et al., 2018)."""
    if samples.size < MIN_SERIES_SIZE:
        return _differentiate_numerically(concentration, samples)
    out, is_small = np.empty(samples.shape), samples <= MAX_SERIES_SAMPLE
    out[~is_small] = _differentiate_numerically(concentration[~is_small], samples[~is_small])
    block_count = samples.size // 8192 + 1  # so that the temporary arrays stay in the cache
    blocks = (np.array_split(values[is_small], block_count) for values in (concentration, samples))
    out[is_small] = np.concatenate([*map(_differentiate_series, *blocks)])
    return out


class StandardGammaSample(ag.autograd.Function):
    """A sample from the gamma distribution with rate 1, which has a first derivative only."""

    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        ctx.concentration = to_array(concentration)
        ctx.samples = np.maximum(
            make_numpy_generator().standard_gamma(ctx.concentration), np.finfo(concentration.dtype).tiny
        )
        return ag.tensor(ctx.samples, dtype=concentration.dtype, device=concentration.device)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Tensor:
        return g * ag.tensor(_compute_sample_derivative(ctx.concentration, ctx.samples), dtype=g.dtype, device=g.device)


def compute_log_beta(concentration: Tensor) -> Tensor:
    """Return the logarithm of the multivariate beta function of the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(Distribution):
    """The distribution with density rate^α·x^(α - 1)·exp(-rate·x) / Γ(α), for x > 0, where α is `concentration`."""

    has_rsample = True

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = self._initialize(validate_args, concentration=concentration, rate=rate)
        self._check_positive(concentration=self.concentration, rate=self.rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        samples = StandardGammaSample.apply(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return samples.clamp_min(float(np.finfo(samples.dtype).tiny))

    def log_prob(self, value: Any) -> Tensor:
        x, alpha = self._convert_value(value, self.rate, 0), self.concentration
        return alpha * self.rate.log() + (alpha - 1).xlogy(x) - self.rate * x - alpha.lgamma()

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()


class Chi2(Gamma):
    """The distribution of the sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        (self.df,) = convert_parameters(df)
        super().__init__(self.df / 2, 0.5, validate_args)


class Dirichlet(Distribution):
    """The distribution of probability vectors x with density proportional to Π xᵢ^(concentrationᵢ - 1)."""

    has_rsample = True

    def __init__(self, concentration: Any, validate_args: bool | None = None) -> None:
        (self.concentration,) = convert_parameters(concentration)
        if not (shape := self.concentration.shape):
            raise ag.ShapeError("Dirichlet: concentration must have at least one dim, got shape ()")
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._check_positive(concentration=self.concentration)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Gamma(α) equals Gamma(α + 1)·exp(-Exponential / α), whose logarithm does not underflow for a small α.
        alpha = self.concentration.expand(self._extended_shape(sample_shape))
        logits = StandardGammaSample.apply(alpha + 1).log() - ag.empty_like(alpha).exponential_() / alpha
        limits = np.finfo(alpha.dtype)
        return logits.softmax(-1).clamp(float(limits.tiny), 1 - float(limits.epsneg))

    def log_prob(self, value: Any) -> Tensor:
        x = self._convert_value(value, self.concentration, 0, 1)
        return (self.concentration - 1).xlogy(x).sum(-1) - compute_log_beta(self.concentration)

    def entropy(self) -> Tensor:
        alpha = self.concentration
        mean_log = alpha.digamma() - alpha.sum(-1, keepdim=True).digamma()
        return compute_log_beta(alpha) - ((alpha - 1) * mean_log).sum(-1)


class Beta(Distribution):
    """The distribution on (0, 1) with density proportional to x^(concentration1 - 1)·(1 - x)^(concentration0 - 1)."""

    has_rsample = True

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        parameters = {"concentration1": concentration1, "concentration0": concentration0}
        self.concentration1, self.concentration0 = tensors = self._initialize(validate_args, **parameters)
        self._check_positive(**dict(zip(parameters, tensors)))

    def to_dirichlet(self) -> Dirichlet:
        """Return the distribution of (x, 1 - x)."""
        return Dirichlet(ag.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration1 + self.concentration0 + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.to_dirichlet().rsample(sample_shape)[..., 0]

    def log_prob(self, value: Any) -> Tensor:
        x, a, b = self._convert_value(value, self.concentration1, 0, 1), self.concentration1, self.concentration0
        return (a - 1).xlogy(x) + (b - 1).xlogy(1 - x) + (a + b).lgamma() - a.lgamma() - b.lgamma()

    def entropy(self) -> Tensor:
        return self.to_dirichlet().entropy()


class StudentT(Distribution):
    """Student's t-distribution with `df` degrees of freedom, scaled by `scale` and shifted by `loc`."""

    has_rsample = True

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        self.df, self.loc, self.scale = self._initialize(validate_args, df=df, loc=loc, scale=scale)
        self._check_positive(df=self.df, scale=self.scale)

    def _compute_log_normalizer(self) -> Tensor:
        return self.scale.log() + (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    @property
    def mean(self) -> Tensor:
        return ag.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return ag.where(
            self.df > 2, self.scale.square() * self.df / (self.df - 2), ag.where(self.df > 1, math.inf, math.nan)
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = ag.randn(self._extended_shape(sample_shape), dtype=self.df.dtype, device=self.df.device)
        return (
            self.loc + self.scale * noise * (Chi2(self.df, validate_args=False).rsample(sample_shape) / self.df).rsqrt()
        )

    def log_prob(self, value: Any) -> Tensor:
        z = (value - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._compute_log_normalizer()

    def entropy(self) -> Tensor:
        exponent = (self.df + 1) / 2
        return self._compute_log_normalizer() + exponent * (exponent.digamma() - (self.df / 2).digamma())
