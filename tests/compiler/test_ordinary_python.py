"""The Python that training scripts have around a step compiles, or else warns."""

import argparse
import math
import warnings
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

import autograd_core as ag
import nn
from nn.optim import lr_scheduler


@dataclass(frozen=True)
class Config:
    scale: float = 2.0


@pytest.mark.parametrize(
    "body",
    [
        "return x * options.scale * config.scale * Config(3.0).scale * table['scale']",
        "return layer(x) * options.scale * ('scale' in options) * len(layer.__dict__)",
        "\n if options.verbose: import pdb; pdb.set_trace()\n return x * 2",
        "\n with nullcontext(), context: return x * 2",
        "recent.append(x.sum().item())",
        "history.append(x.sum().item())",
        "history.append((round(x.mean().item(), 1), round(x[0].item())))",
        "\n if options.verbose: open(x)\n return x * 2",
        "print(f'loss {x.sum().item():.3f}, {x[0]:+.1e}', x.shape, sep='|', end=f'{x[1]:.0f}\\n')",
        "print('loss: ' + f'{x.sum():.3f}', '{:8.2f} {}'.format(x[0], x.argmax().item()))",
        "y = x * w; print(y, y.sum(), (x + 1).named('z'), x.max().item()); y += 1; print(y)",
        "\n if x.sum() > 0: print('positive')",
        "print('%f' % x.sum(), 'loss: %.3f.' % x.sum().item() + '!')",
        "print('[%d/%3d] %.2f %+9.4f%% %s %g' % (x.argmax(), 5, 0.25, x[0].item(), 'a', x[1]))",
        "print('%(a).2e, %(b).2e' % {'b': x[0], 'a': x[1]})",
    ],
)
def test_idiom_is_compiled(body, capsys):
    def run_calls(wrap):
        ag.manual_seed(0)
        scope = {"options": argparse.Namespace(scale=2.0, verbose=False), "config": Config(), "Config": Config}
        scope |= {"table": frozendict(scale=0.5), "nullcontext": nullcontext, "context": nullcontext()}  # noqa: F821
        scope |= {"recent": deque([0.0] * 3, 3), "history": deque(), "w": ag.ones(4, requires_grad=True)}
        exec(f"def f(x): {body}", scope := scope | {"layer": nn.ReLU()})
        f = wrap(scope["f"])
        results = [f(ag.randint(-8, 8, (4,)) / 4) for _ in range(6)]
        return f, [repr(results), scope["recent"], scope["history"], capsys.readouterr().out]

    (_, expected), (f, actual) = run_calls(lambda f: f), run_calls(ag.compile)
    assert (actual, f.report().eager) == (expected, {})


@pytest.mark.parametrize(
    "body",
    [
        "print(f'{x[0]:.1f}'.rjust(30))",
        "print(len(f'{x[0]:.1f}'))",
        "text = f'{x[0]:.1f}'; print(text, text.startswith('-'))",
        "print(text := f'{x[0]:.1f}', text.startswith('-'))",
        "print(max(x[0].item(), x[1].item(), key='{:.1f}'.format))",
        "print(('%f' % x[0])[:4], len('%d' % x[0]))",
        "print('%9.1e|%.1e|%.0f%.0f' % (1.0, x[0], x[0], x[1]))",
        "print('%%%s' % 'f' % x[0]); print(x[0] % 3, 7 % int(x[0]))",
        "items = [1]; print(items); items.append(2)",
        "print('before'); return x[x > 0]",
        "print(x); print(math.log(x[0].item() + 100)); math.sqrt(x[0].item())",
    ],
)
def test_text_that_code_inspects_matches_eager(body, capsys):
    def run_calls(wrap):
        exec(f"def f(x): {body}", scope := {"math": math})
        f = wrap(scope["f"])
        for value in (1.0, 20.0, -3.0, 4.0):
            try:
                f(ag.tensor([value, 2.0]))
            except ValueError as error:
                print(error)
        return capsys.readouterr().out

    assert run_calls(ag.compile) == run_calls(lambda f: f)


@pytest.mark.parametrize(
    "make_scheduler",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 12),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 20),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda n: min(n / 3, math.cos(n / 20))),
    ],
)
def test_scheduler_step_is_compiled(make_scheduler):
    def run_training(wrap):
        w = ag.ones(3, dtype=ag.float64, requires_grad=True)
        scheduler = make_scheduler(optimizer := nn.optim.SGD([w], 0.1))

        @wrap
        def step():
            optimizer.zero_grad()
            w.square().sum().backward()
            optimizer.step()
            scheduler.step()

        return step, [step() or w[0].item() for _ in range(12)]

    (_, expected), (step, actual) = run_training(lambda f: f), run_training(ag.compile)
    assert (actual, step.report().eager) == (pytest.approx(expected, rel=1e-12), {})


def test_unused_loader_of_a_model_is_no_obstacle():
    class Model(nn.Sequential):
        @classmethod
        def from_pretrained(cls):
            try:
                return open("weights")
            except OSError:
                return None

    model = ag.compile(Model(nn.Embedding(3, 2)))
    assert (model(ag.arange(3)).shape, model.report().eager) == ((3, 2), {})


def test_function_that_keeps_running_eagerly_warns_once():
    select = ag.compile(lambda x: x[x > 0])
    with pytest.warns(UserWarning, match=r"test_ordinary_python.py, line \d+: .* use ag.where") as records:
        for _ in range(100):
            select(ag.ones(2))
    assert [record.filename for record in records] == [__file__]


def test_fit_does_not_warn_about_a_model_that_runs_eagerly():
    model, x = nn.Linear(2, 2), ag.randn(64, 2)
    model.register_forward_hook(lambda *_: ag.compiler.run_eagerly("it is being debugged"))
    with warnings.catch_warnings(action="error"):
        assert len(nn.fit(model, (x, (x[:, 0] > 0).long()), epochs=4, batch_size=8, progress=False).loss) == 4
