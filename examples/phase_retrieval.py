"""Recover a complex image from the magnitudes of its diffraction patterns, each taken through a random phase mask."""

import autograd_core as ag
import nn

ag.manual_seed(0)
ag.set_default_dtype(ag.float64)
x, y = ag.linspace(-1, 1, 64), ag.linspace(-1, 1, 64)[:, None]
true_image = ag.polar((x * x + y * y < 0.6) + 0.5, 6 * x * y)
masks = (2j * ag.pi * ag.rand(8, 64, 64)).exp()


def measure_magnitudes(image):
    return ag.fft.fft2(masks * image, norm="ortho").abs()


magnitudes = measure_magnitudes(true_image)
image = ag.randn(64, 64, dtype=ag.complex128, requires_grad=True)
optimizer = nn.optim.Adam([image], lr=0.3)


@ag.compile
def run_step():
    optimizer.zero_grad()
    loss = (measure_magnitudes(image) - magnitudes).square().mean()
    loss.backward()
    optimizer.step()


for _ in range(300):
    run_step()

phase = (image.conj() * true_image).sum().angle()  # magnitudes cannot show a phase that all pixels share
error = ((image * (1j * phase).exp() - true_image).norm() / true_image.norm()).item()
print(f"relative error: {error:.2g}")
assert error < 0.01
