"""A mixture density network (Bishop, 1994): where one x has several right answers, predict a distribution over them."""

import argparse

import autograd_core as ag
import nn
from nn.distributions import Normal

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=3000)
steps = parser.parse_args().steps
ag.manual_seed(0)

y = ag.rand(600, 1)
x = y + 0.3 * (2 * ag.pi * y).sin() + 0.05 * ag.randn(600, 1)  # an S lying on its side
network = nn.MLP([1, 32, 3 * 3], nn.Tanh)


def mixture(x):
    scores, means, log_stds = network(4 * x - 2).chunk(3, dim=1)
    return scores.log_softmax(1), Normal(means, log_stds.exp())


optimizer = nn.optim.Adam(network.parameters(), 0.01)
for _ in range(steps):
    optimizer.zero_grad()
    log_shares, components = mixture(x)
    loss = -(log_shares + components.log_prob(y)).logsumexp(1).mean()
    loss.backward()
    optimizer.step()
print(f"negative log-likelihood: {loss:.2f}")

log_shares, components = mixture(ag.tensor([[0.5]]))
print(f"at x = 0.5, y is near {components.mean[0]:.2f} with probabilities {log_shares[0].exp():.2f}")
