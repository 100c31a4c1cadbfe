"""A variational autoencoder (Kingma and Welling, 2014) that learns to draw 8×8 digits."""

import argparse

import autograd_core as ag
import nn
from nn.distributions import Bernoulli, Normal, kl_divergence

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200)
epochs = parser.parse_args().epochs
ag.manual_seed(0)

LATENT = 6
encoder, decoder = nn.MLP([64, 128, 2 * LATENT]), nn.MLP([LATENT, 128, 64])
train, test = ((ag.tensor(images).flatten(1) > 0.5).float() for images, _ in nn.datasets.digits())


def negative_elbo(pixels):
    mean, log_std = encoder(pixels).chunk(2, dim=1)
    code = Normal(mean, log_std.exp())
    fit = Bernoulli(logits=decoder(code.rsample())).log_prob(pixels)
    return (kl_divergence(code, Normal(0, 1)).sum(1) - fit.sum(1)).mean()


optimizer = nn.optim.Adam([*encoder.parameters(), *decoder.parameters()], 2e-3)
for _ in range(epochs):
    for (batch,) in nn.DataLoader(nn.data.TensorDataset(train), batch_size=64, shuffle=True):
        optimizer.zero_grad()
        negative_elbo(batch).backward()
        optimizer.step()
print(f"negative ELBO: {negative_elbo(test):.2f} nats a test image")

drawings = decoder(ag.randn(8, LATENT)).sigmoid().view(8, 8, 8)
for row in drawings.transpose(0, 1).tolist():
    print(" ".join("".join(" .+#"[min(int(ink * 4), 3)] for ink in digit) for digit in row))
