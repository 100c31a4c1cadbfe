"""Invent names with an MLP that predicts each letter from the three before it (Bengio et al., 2003)."""

from names import command_line

import autograd_core as ag
import nn
import nn.functional as F

CONTEXT = 3
names, steps = command_line(__doc__, steps=20_000)
ag.manual_seed(0)


def windows(coded):
    rows = ag.tensor(
        [([0] * CONTEXT + name + [0])[at : at + CONTEXT + 1] for name in coded for at in range(len(name) + 1)]
    )
    return rows[:, :-1], rows[:, -1]


x, y = windows(names.training)
letters = len(names.letters)
model = nn.Sequential(nn.Embedding(letters, 12), nn.Flatten(), nn.MLP([12 * CONTEXT, 200, letters], nn.Tanh))
optimizer = nn.optim.AdamW(model.parameters())
schedule = nn.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
for _ in range(steps):
    batch = ag.randint(len(x), (128,))
    optimizer.zero_grad()
    F.cross_entropy(model(x[batch]), y[batch]).backward()
    optimizer.step()
    schedule.step()
print(f"validation loss: {nn.evaluate(model, windows(names.validation)).loss:.3f}")

tokens = ag.zeros(10, CONTEXT, dtype=ag.long)
for _ in range(names.longest):
    tokens = ag.cat([tokens, model(tokens[:, -CONTEXT:]).softmax(1).multinomial(1)], 1)
print(*map(names.spell, tokens[:, CONTEXT:].tolist()))
