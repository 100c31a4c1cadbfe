"""Training steps in the style of course code. Each factory returns a function of the step index."""

import math
import time
from dataclasses import dataclass

import autograd_core as ag
from nn import torchlike as torch

nn, F = torch.nn, torch.nn.functional


def take_optimizer_step(optimizer, loss):
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    return loss.item()


def make_transformer_step():
    @dataclass
    class Config:
        width: int = 16
        heads: int = 2
        device: str = "cpu"

    class Model(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.config, self.drop = config, nn.Dropout(0.1)
            self.parts = nn.ModuleDict(
                {"tokens": nn.Embedding(9, 16), "positions": nn.Embedding(8, 16), "qkv": nn.Linear(16, 48)}
            )
            self.register_buffer("mask", torch.tril(torch.ones(8, 8)).view(1, 1, 8, 8))

        def forward(self, tokens, targets):
            B, T = tokens.size()
            if T > 8:
                print(f"{T} is too long", time.time())
            x = self.parts.tokens(tokens) + self.parts["positions"](torch.arange(0, T, device=self.config.device))
            q, k, v = (
                t.view(B, T, self.config.heads, -1).transpose(1, 2)
                for t in self.parts.qkv(x).split(self.config.width, dim=2)
            )
            scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
            attention_weights = self.drop(
                F.softmax(scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf")), dim=-1)
            )
            logits = (attention_weights @ v).transpose(1, 2).contiguous().view(B, T, -1) @ self.parts.tokens.weight.T
            return F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=0)

    model, data = Model(Config()), torch.randint(9, (50, 7))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)

    def step(n):
        optimizer.param_groups[0]["lr"] = 0.01 / (1 + n)
        batch = data[torch.randint(len(data), (4,))]
        optimizer.zero_grad()
        (loss := model(batch[:, :-1], batch[:, 1:].contiguous())).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    return step


def make_manual_mlp_step():
    generator, words = torch.Generator().manual_seed(1), torch.randint(9, (50, 4))
    parameters = [torch.randn(shape, generator=generator, requires_grad=True) for shape in [(9, 2), (6, 20), (20, 9)]]
    (C, W1, W2), losses = parameters, []

    def step(n):
        rows = torch.randint(0, words.shape[0], (16,), generator=generator)
        h = C[words[rows, :3]].view(-1, 6) @ W1
        counts = (torch.tanh((h - h.mean(0, keepdim=True)) / h.std(0, keepdim=True)) @ W2).exp()
        loss = -(counts / counts.sum(1, keepdims=True))[torch.arange(16), words[rows, 3]].log().mean()
        for p in parameters:
            p.grad = None
        loss.backward()
        for p in parameters:
            p.data += -(0.1 if n < 4 else 0.01) * p.grad
        losses.append(loss.log10().item())
        return loss.item()

    return step


def make_vae_step():
    encoder, decoder, x = nn.Linear(6, 4), nn.Sequential(nn.Linear(2, 6), nn.Sigmoid()), torch.rand(10, 6)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(n):
        mean, log_variance = encoder(x).chunk(2, dim=1)
        z = torch.distributions.Normal(mean, (0.5 * log_variance).exp()).rsample()
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        loss = take_optimizer_step(
            optimizer, F.binary_cross_entropy(decoder(z), x, reduction="sum") + min(1, n / 10) * divergence
        )
        scheduler.step()
        return loss

    return step


def make_gan_step():
    generator, discriminator = (
        nn.Linear(2, 3),
        nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(0.2, inplace=True), nn.Linear(8, 1), nn.Sigmoid()),
    )
    optimizers, criterion = [torch.optim.Adam(m.parameters(), 0.01) for m in (generator, discriminator)], nn.BCELoss()
    real, average = torch.randn(10, 3), torch.zeros(3, 2)

    def step(n):
        fake, ones = generator(torch.randn(10, 2)), torch.ones(10, 1)
        take_optimizer_step(
            optimizers[1], criterion(discriminator(real), ones) + criterion(discriminator(fake.detach()), 1 - ones)
        )
        loss = take_optimizer_step(optimizers[0], criterion(discriminator(fake), ones))
        with torch.no_grad():
            average.mul_(0.9).add_(generator.weight, alpha=0.1)
        return loss + average.sum().item()

    return step


def make_stateful_rnn_step():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.hidden = nn.GRUCell(3, 5), torch.zeros(2, 5)

        def forward(self, sequence):
            h, outputs = self.hidden, []
            for x in sequence:
                outputs.append(h := self.cell(x, h))
            self.hidden = h.detach()
            return torch.einsum("tbi,tbi->", torch.stack(outputs), torch.stack(outputs[::-1]))

    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    return lambda n: take_optimizer_step(optimizer, model(torch.randn(4, 2, 3)))


def make_scalar_neuron_step():
    weights = [[ag.scalar(math.sin(3 * i + j)) for j in range(3)] for i in range(40)]

    def step(n):
        loss = sum(
            (sum(w * math.cos(k + j) for j, w in enumerate(unit)).tanh() - 0.5) ** 2
            for k in range(5)
            for unit in weights
        )
        loss.backward()
        for w in (w for unit in weights for w in unit):
            w.data -= 0.01 * w.grad
            w.grad = None
        return loss.item()

    return step


TENSOR_STEP_FACTORIES = [
    make_transformer_step,
    make_manual_mlp_step,
    make_vae_step,
    make_gan_step,
    make_stateful_rnn_step,
]
