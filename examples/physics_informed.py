"""Solve a damped spring's equation, u'' + u' + 25u = 0 with u(0) = 1 and u'(0) = 0, by training a network on it."""

import argparse
import math

import autograd_core as ag
import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30)
steps = parser.parse_args().steps
ag.manual_seed(0)

network = nn.MLP([1, 24, 24, 1], nn.Tanh).double()
times = ag.linspace(0, 2, 64, dtype=ag.float64)


def u(t):
    return 1 + t.tanh() ** 2 * network(3 * (t[None] - 1))[0]  # this form meets both starting conditions


def residual(t):
    return ag.grad(ag.grad(u))(t) + ag.grad(u)(t) + 25 * u(t)


optimizer = nn.optim.LBFGS(network.parameters(), max_iter=40, line_search_fn="strong_wolfe")


def closure():
    optimizer.zero_grad()
    loss = ag.vmap(residual)(times).square().mean()
    loss.backward()
    return loss


for _ in range(steps):
    optimizer.step(closure)

omega = math.sqrt(25 - 0.25)
exact = (-times / 2).exp() * ((omega * times).cos() + (omega * times).sin() / (2 * omega))
print(f"largest error: {(ag.vmap(u)(times) - exact).abs().max():.2g}")
