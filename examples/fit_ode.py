"""Fit the four rates of a predator-prey model to noisy counts, by differentiating through the ODE solver."""

import autograd_core as ag
import nn

ag.manual_seed(0)
ag.set_default_dtype(ag.float64)
times = ag.linspace(0, 5, 11)


@ag.compile
def compute_growth(t, populations, rates):
    prey, predators = populations
    return ag.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])


def simulate(rates):
    return ag.solve_ivp(compute_growth, (0, 5), ag.ones(2), t_eval=times, args=(rates,), rtol=1e-5).y


true_rates = ag.tensor([1.5, 1.0, 1.0, 3.0])
log_counts = simulate(true_rates).log() + 0.01 * ag.randn(2, len(times))

log_rates = ag.tensor([1.0, 1.4, 0.7, 2.0]).log().requires_grad_()
optimizer = nn.optim.LBFGS([log_rates], max_iter=25, tolerance_change=1e-6, line_search_fn="strong_wolfe")


def compute_loss():
    optimizer.zero_grad()
    loss = (simulate(log_rates.exp()).log() - log_counts).square().mean()
    loss.backward()
    return loss


optimizer.step(compute_loss)

error = (log_rates.exp() / true_rates - 1).abs().max().item()
print(f"rates: {log_rates.exp():.3f}; largest relative error: {error:.2g}")
assert error < 0.05
