"""Optimizers and schedulers against PyTorch: over a trajectory, through a saved state, and compiled."""

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close, make_normal, split_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIMIZER_LINES = split_table("""
SGD(w, 0.01, 0.9, weight_decay=0.1, maximize=True); Adam(w, 0.1, weight_decay=0.1, maximize=True)
Adam(w, 0.1, weight_decay=0.1, decoupled_weight_decay=True); AdamW(w, 0.1, maximize=True); RMSprop(w, maximize=True)
Adagrad(w, maximize=True); Adadelta(w, maximize=True); Adamax(w, 0.1, weight_decay=0.1); Rprop(w, 0.3, (0.4, 1.5))
NAdam(w, 0.1, weight_decay=0.1, momentum_decay=0.5); NAdam(w, 0.1, weight_decay=0.1, decoupled_weight_decay=True)
RAdam(w, 0.1, eps=0.01, weight_decay=0.1); RAdam(w, 0.1, weight_decay=0.1, decoupled_weight_decay=True, maximize=True)
ASGD(w, 0.1, 0.1, t0=3, weight_decay=0.1); Muon(w, 0.05); Muon(w, 0.05, nesterov=False, adjust_lr_fn='match_rms_adamw')
""")


def make_training_step(library, optim, line):
    weights = [library.tensor(make_normal(*shape), requires_grad=True) for shape in [(5, 3), (3, 4)]]
    optimizer = eval(line, vars(optim) | {"w": weights})

    def step():
        optimizer.zero_grad()
        (weights[0] @ weights[1]).sin().square().sum().backward()
        optimizer.step()

    return weights, optimizer, step


@pytest.mark.parametrize("line", OPTIMIZER_LINES)
def test_optimizer_matches_pytorch_and_resumes(line, tmp_path):
    expected, _, torch_step = make_training_step(torch, torch.optim, line)
    actual, optimizer, step = make_training_step(ag, nn.optim, line)
    for step_index in range(9):
        if step_index == 4:
            nn.save([actual, optimizer.state_dict()], tmp_path / "state")
            actual, optimizer, step = make_training_step(ag, nn.optim, line)
            saved_weights, state = nn.load(tmp_path / "state")
            nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(saved_weights), actual)
            optimizer.load_state_dict(state)
        torch_step()
        step()
    # PyTorch runs Muon's iteration in bfloat16, and keeps the scalars of NAdam and ASGD in float32.
    tolerance = {"Muon": 1e-2, "NAdam": 1e-6, "ASGD": 1e-6}.get(line.partition("(")[0], 1e-9)
    for a, b in zip(actual, expected):
        assert_close(a, b, tolerance)


@pytest.mark.parametrize("line", dict(zip((line[:5] for line in OPTIMIZER_LINES), OPTIMIZER_LINES)).values())
def test_compiled_optimizer_matches_eager(line):
    (expected, _, eager_step), (actual, _, step) = (make_training_step(ag, nn.optim, line) for _ in range(2))
    step = ag.compile(step)
    for _ in range(9):
        eager_step()
        step()
    assert not step.report().eager
    for a, b in zip(actual, expected):
        assert_close(a, b)


def test_muon_step_is_the_polynomial_of_the_singular_values():
    weight = nn.Parameter(ag.zeros(5, 3, dtype=ag.float64))
    weight.grad = ag.tensor(make_normal(5, 3))
    nn.optim.Muon([weight], lr=1).step()
    u, s, vh = np.linalg.svd(make_normal(5, 3), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert_close(weight, -((5 / 3) ** 0.5) * (u * s) @ vh)
    with pytest.raises(ValueError, match=r"only 2-d parameters, got shape \(1,\)"):
        nn.optim.Muon(nn.Linear(1, 1).parameters())


def test_lbfgs_maximizes_with_a_compiled_closure():
    weight = nn.Parameter(make_normal(4))
    optimizer = nn.optim.LBFGS([weight], max_iter=5, line_search_fn="strong_wolfe", maximize=True)

    @ag.compile
    def closure():
        optimizer.zero_grad()
        objective = -(weight - 2).cosh().sum()
        objective.backward()
        return objective

    for _ in range(4):
        optimizer.step(closure)
    assert weight.tolist() == pytest.approx([2] * 4, abs=1e-3)
    assert not closure.report().eager
    assert closure.report().programs <= 2


def test_optimizer_accepts_named_parameters_an_empty_group_and_a_state_without_flags():
    layer = nn.Linear(1, 1)
    optimizer = nn.optim.Adam([{"params": layer.named_parameters()}, {"params": []}], maximize=True)
    state = optimizer.state_dict()
    assert state["param_groups"][0]["param_names"] == ["weight", "bias"]
    for group in state["param_groups"]:
        del group["maximize"], group["decoupled_weight_decay"]
    optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["maximize"] is False
    with pytest.raises(ValueError, match="every group of params is empty"):
        nn.optim.SGD([{"params": []}])


SINGLE_SCHEDULER_LINES = split_table("""
StepLR(o, 3, 0.5); MultiStepLR(o, [0, 4, 4, 7]); ExponentialLR(o, 0.9); CosineAnnealingLR(o, 6, 0.01)
ConstantLR(o, 0.25, 4); LinearLR(o, 0.1, 0.8, 6); LinearLR(o, 1, 0, 3); PolynomialLR(o, 7, 2)
MultiplicativeLR(o, lambda t: 1 - 1 / (t + 2)); CosineAnnealingWarmRestarts(o, 3); CyclicLR(o, 0.1, [1, 2], 2, 3)
CosineAnnealingWarmRestarts(o, 2, 2, 0.01); CyclicLR(o, 0.1, 1, 2, mode='triangular2', base_momentum=[0.5, 0.6])
CyclicLR(o, 0.1, 1, 3, mode='exp_range', gamma=0.9); CyclicLR(o, 0.1, 1, 2, scale_fn=lambda cycle: 1 / cycle)
OneCycleLR(o, [1, 2], 16, three_phase=True, max_momentum=[0.9, 0.99])
""")
SCHEDULER_LINES = SINGLE_SCHEDULER_LINES + split_table("""
SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 6), ExponentialLR(o, 0.5)], [3, 8])
SequentialLR(o, [LambdaLR(o, lambda t: t / 4), CosineAnnealingWarmRestarts(o, 3)], [4]); SWALR(o, 0.05, 8)
ChainedScheduler([ConstantLR(o, 0.1, 2), ExponentialLR(o, 0.9)]); ReduceLROnPlateau(o, patience=1, min_lr=[0, 0.01])
ReduceLROnPlateau(o, 'max', 0.5, 0, 0.3, 'abs', cooldown=2)
""")


def make_scheduler(library, optim, line, optimizer=None):
    groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.3)]
    optimizer = optimizer or optim.SGD(groups, momentum=0.9)
    return optimizer, eval(line, vars(optim.swa_utils) | vars(optim.lr_scheduler) | {"o": optimizer})


def get_hyperparameters(optimizer):
    return [group[name] for group in optimizer.param_groups for name in ("lr", "momentum")]


@pytest.mark.parametrize("line", SCHEDULER_LINES)
def test_scheduler_matches_pytorch_and_resumes(line, tmp_path):
    torch_optimizer, torch_scheduler = make_scheduler(torch, torch.optim, line)
    optimizer, scheduler = make_scheduler(ag, nn.optim, line)
    for step_index, metric in enumerate(make_normal(14)):
        if step_index in (0, 5):
            nn.save(scheduler.state_dict(), tmp_path / "state")
            optimizer, scheduler = make_scheduler(ag, nn.optim, line)
            scheduler.load_state_dict(nn.load(tmp_path / "state"))
        assert get_hyperparameters(optimizer) == pytest.approx(get_hyperparameters(torch_optimizer)), step_index
        torch_scheduler.step(*[metric] * ("Plateau" in line))
        scheduler.step(*[ag.tensor(metric, requires_grad=True)] * ("Plateau" in line))


@pytest.mark.parametrize("line", SINGLE_SCHEDULER_LINES)
def test_last_epoch_and_explicit_epoch_match_pytorch(line):
    def yield_hyperparameters(library, optim):
        optimizer, scheduler = make_scheduler(library, optim, line)
        scheduler.step()
        optimizer, scheduler = make_scheduler(library, optim, line[:-1] + ", last_epoch=1)", optimizer)
        for epoch in [None] * 5 + [9, 2, None] + [4.5] * ("Restarts" in line):
            yield from get_hyperparameters(optimizer)
            scheduler.step(epoch)
        yield from get_hyperparameters(optimizer)

    assert list(yield_hyperparameters(ag, nn.optim)) == pytest.approx(list(yield_hyperparameters(torch, torch.optim)))


@pytest.mark.parametrize("options", ["{}", "{'multi_avg_fn': S.get_ema_multi_avg_fn(0.7)}"])
def test_averaged_model_matches_pytorch(options):
    states = []
    for library, N, S in (ag, nn, nn.optim.swa_utils), (torch, torch.nn, torch.optim.swa_utils):
        library.manual_seed(0)
        model = N.Sequential(N.Linear(3, 2), N.BatchNorm1d(2))
        averaged = S.AveragedModel(model, **eval(options))
        for _ in range(3):
            model[0].reset_parameters()
            averaged.update_parameters(model)
        S.update_bn([(library.rand(4, 3), None) for _ in range(2)], averaged)
        states.append(averaged.state_dict())
    assert list(states[0]) == list(states[1])
    for name in states[0]:
        assert_close(states[0][name], states[1][name])
