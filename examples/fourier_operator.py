"""Train a Fourier neural operator (Li et al., 2021) to solve Burgers' equation, and test it on a finer grid."""

import autograd_core as ag
import nn
import nn.functional as F

WIDTH, MODE_COUNT, VISCOSITY, DURATION = 16, 12, 0.2, 0.7
ag.manual_seed(0)


def make_solutions(count, size):
    """Return random periodic u(0) and the exact u(DURATION): exp(-∫u / 2ν) obeys the heat equation (Cole-Hopf)."""
    k = ag.arange(size // 2 + 1, dtype=ag.float64)
    potential = F.pad(ag.randn(count, 4, dtype=ag.complex128) / k[1:5] ** 2.5, (1, len(k) - 5)) * size / 4
    heat = ag.fft.rfft((-ag.fft.irfft(potential) / (2 * VISCOSITY)).exp()) * (-VISCOSITY * k * k * DURATION).exp()
    final = -2 * VISCOSITY * ag.fft.irfft(1j * k * heat) / ag.fft.irfft(heat)
    return ag.fft.irfft(1j * k * potential).float()[..., None], final.float()[..., None]


class FourierLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(ag.randn(MODE_COUNT, WIDTH, WIDTH, dtype=ag.complex64) / WIDTH)
        self.pointwise = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):  # (batch, position, channel)
        modes = ag.einsum("bki,kio->bko", ag.fft.rfft(x, dim=1)[:, :MODE_COUNT], self.weight)
        return F.relu(ag.fft.irfft(modes, x.shape[1], dim=1) + self.pointwise(x))


model = nn.Sequential(nn.Linear(1, WIDTH), FourierLayer(), FourierLayer(), FourierLayer(), nn.Linear(WIDTH, 1))
optimizer = nn.optim.Adam(model.parameters(), lr=0.005)


@ag.compile
def run_step(initial, final):
    optimizer.zero_grad()
    F.mse_loss(model(initial), final).backward()
    optimizer.step()


for _ in range(250):
    run_step(*make_solutions(32, 64))

initial, final = make_solutions(100, 256)
error = ((model(initial) - final).norm() / final.norm()).item()
print(f"relative error on a grid 4 times as fine: {error:.2g}")
assert error < 0.06
