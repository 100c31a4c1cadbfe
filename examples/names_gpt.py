"""Invent names with a small GPT, which predicts each letter from all those before it."""

from names import command_line

import autograd_core as ag
import nn
import nn.functional as F

IGNORED = -100  # the label of the positions after a name's end
names, steps = command_line(__doc__, steps=3000)
ag.manual_seed(0)


def padded(coded):
    x = [[0, *name] + [0] * (names.longest - len(name)) for name in coded]
    y = [[*name, 0] + [IGNORED] * (names.longest - len(name)) for name in coded]
    return ag.tensor(x), ag.tensor(y)


def loss_on(x, y):
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten(), ignore_index=IGNORED)


x, y = padded(names.training)
model = nn.GPT(len(names.letters), context=names.longest + 1, width=64, layers=3, heads=4)
optimizer = nn.optim.AdamW(model.parameters())
schedule = nn.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, steps)
for _ in range(steps):
    batch = ag.randint(len(x), (48,))
    optimizer.zero_grad()
    loss_on(x[batch], y[batch]).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()

with ag.no_grad():
    print(f"validation loss: {loss_on(*padded(names.validation)):.3f}")
print(*map(names.spell, model.generate(ag.zeros(10, 1, dtype=ag.long), names.longest)[:, 1:].tolist()))
