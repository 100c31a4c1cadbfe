"""Distributions against PyTorch, and their samplers against their own moments."""

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close, assert_matches_torch, make_normal, split_table

D = nn.distributions
# x is real, p is from 0 to 1, and m is a batch of lower triangular matrices.
PARAMETERS = {
    "x": make_normal(2, 3),
    "p": np.random.default_rng(0).uniform(0.2, 0.8, (2, 3)),
    "m": np.tril(make_normal(2, 3, 3), -1) + np.eye(3),
}
LINES = split_table("""
Normal(x, p[0]); Laplace(x, p); Cauchy(x, p); Gumbel(x, p); Uniform(x - 1, x + p); Exponential(p); HalfNormal(p)
LogNormal(x, p); Gamma(p * 3, x.exp()); Chi2(p * 5); Dirichlet(p * 2); Beta(p, x.exp()); StudentT(p + 9, x, p)
Bernoulli(p); Categorical(logits=x); OneHotCategorical(p); OneHotCategoricalStraightThrough(logits=x); Poisson(p * 4)
Multinomial(5, logits=x); Binomial(6, p); Binomial(3, logits=x); Geometric(p); Independent(Normal(x, p), 1)
MultivariateNormal(x, m[0] @ m[0].T); MultivariateNormal(x[0], precision_matrix=m @ m.mT)
MultivariateNormal(x, scale_tril=m.tril()); MixtureSameFamily(Categorical(p), Normal(x, p))
MixtureSameFamily(Categorical(p[:, 0]), Independent(Laplace(x, p), 1)); Normal(x[0], p[0]).expand((4, 3))
TransformedDistribution(Normal(x, p), [TanhTransform(), AffineTransform(1, -2.0)])
TransformedDistribution(Normal(x[0], 1), [AffineTransform(x, p, 1), SigmoidTransform(), ExpTransform().inv])
""")


def make_distribution(namespace, line, tensors):
    return eval(line, vars(namespace) | dict(zip(PARAMETERS, tensors)))


def list_quantities(namespace, distribution, other, value):
    return {
        "log_prob": lambda: distribution.log_prob(value),
        "entropy": distribution.entropy,
        "mean": lambda: distribution.mean,
        "variance": lambda: distribution.variance,
        "kl": lambda: namespace.kl_divergence(distribution, other),
        "cdf": lambda: distribution.cdf(value),
        "icdf": lambda: distribution.icdf(distribution.cdf(value) * 0.9),
    }


def is_implemented(compute_quantity):
    try:
        return compute_quantity() is not None
    except (NotImplementedError, AttributeError):
        return False


@pytest.mark.parametrize("line", LINES)
def test_distribution_matches_pytorch(line):
    ag.manual_seed(0)
    distribution = make_distribution(D, line, map(ag.tensor, PARAMETERS.values()))
    torch_distribution = make_distribution(torch.distributions, line, map(torch.tensor, PARAMETERS.values()))
    value, torch_value = distribution.sample((2,)), torch_distribution.sample((2,))
    assert (value.shape, value.numpy().dtype) == (torch_value.shape, torch_value.numpy().dtype)
    for name in "batch_shape", "event_shape", "has_rsample":
        assert getattr(distribution, name) == getattr(torch_distribution, name)
    quantities = list_quantities(D, distribution, distribution, value)
    torch_quantities = list_quantities(torch.distributions, torch_distribution, torch_distribution, torch_value)
    names = [name for name in quantities if is_implemented(quantities[name]) and is_implemented(torch_quantities[name])]
    assert "log_prob" in names

    def bind_library(library, namespace):
        def compute_quantities(x, p, m):
            pair = [make_distribution(namespace, line, tensors) for tensors in [(x, p, m), (x * 0.9, p**0.8, m * 2)]]
            quantities = list_quantities(namespace, *pair, library.tensor(value.numpy()))
            results = [quantities[name]() for name in names]
            return [
                result.detach() if name == "kl" and "Uniform" in line else result
                for name, result in zip(names, results)
            ]

        return compute_quantities

    assert_matches_torch(
        bind_library(ag, D), bind_library(torch, torch.distributions), list(PARAMETERS.values()), [1], 1e-7
    )


@pytest.mark.parametrize(
    "line", [line for line in LINES if not line.startswith(("Cauchy", "Categorical", "Transformed"))]
)
def test_samples_and_their_gradients_have_the_expected_moments(line):
    ag.manual_seed(0)
    tensors = [ag.tensor(array, requires_grad=True) for array in PARAMETERS.values()]
    distribution = make_distribution(D, line, tensors)
    samples = (distribution.rsample if distribution.has_rsample else distribution.sample)((20_000,))
    assert_close(samples.mean(0), distribution.mean, 0.04)
    assert_close(samples.var(0), distribution.variance, 0.12)
    if distribution.has_rsample:
        actual, expected = (
            ag.autograd.grad(mean[..., 0].sum() + 0 * sum(x.sum() for x in tensors), tensors, retain_graph=True)
            for mean in (samples.mean(0), distribution.mean)
        )
        assert_close(*(nn.utils.parameters_to_vector(gradients) for gradients in (actual, expected)), 0.06)


@pytest.mark.parametrize("line", ["Uniform(x - 1, x + p)", "Exponential(p)", "MultivariateNormal(x, m @ m.mT)"])
def test_seeded_samples_match_pytorch(line):
    samples = []
    for library, namespace in (ag, D), (torch, torch.distributions):
        library.manual_seed(0)
        samples.append(make_distribution(namespace, line, map(library.tensor, PARAMETERS.values())).sample((2,)))
    assert_close(*samples)


def test_gamma_sample_has_no_second_derivative():
    concentration = ag.tensor(2.0, requires_grad=True)
    (gradient,) = ag.autograd.grad(D.Gamma(concentration, 1).rsample().square(), concentration, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.backward()


def test_beta_with_tiny_concentrations_is_bimodal():
    ag.manual_seed(0)
    samples = D.Beta(1e-3, 1e-3).sample((1000,))
    assert (samples - 0.5).abs().mean().item() > 0.49
    assert samples.mean().item() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("Beta(1, -2)", ValueError, "Beta: concentration0 must be positive.*got -2"),
        ("Uniform(1, 0)", ValueError, "high - low must be positive"),
        ("Poisson(1).log_prob(-1)", ValueError, "value must be from 0 to inf, got -1"),
        ("Binomial(2, 0.5).log_prob(3)", ValueError, "total_count - value"),
        ("MultivariateNormal(x)", ValueError, "exactly one of"),
        ("MultivariateNormal(x, m)", ValueError, "covariance_matrix from its transpose"),
        ("MultivariateNormal(x, scale_tril=m.mT)", ValueError, "0 above the diagonal"),
        ("MultivariateNormal(x, scale_tril=m).log_prob(x[:, :1])", ag.ShapeError, r"end in shape \(3,\)"),
        ("MixtureSameFamily(Categorical(p), Normal(x.T, 1))", ag.ShapeError, "number of classes"),
        ("kl_divergence(Normal(0, 1), Poisson(1))", NotImplementedError, "register_kl"),
        ("Poisson(1).rsample()", NotImplementedError, r"use sample\(\)"),
    ],
)
def test_invalid_call_raises(line, error, message):
    with pytest.raises(error, match=message):
        make_distribution(D, line, map(ag.tensor, PARAMETERS.values()))


def test_validation_can_be_disabled():
    assert D.Normal(1.0, 0.0, validate_args=False).sample().item() == 1
