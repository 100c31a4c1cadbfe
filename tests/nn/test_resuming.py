"""Validation splits, early stopping, callbacks and checkpoints of `fit`."""

import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import autograd_core as ag
import nn
from tests.helpers.subprocesses import run_python
from tests.nn.test_parallel import run_mpiexec

fit = partial(nn.fit, progress=False, compile=False)
X = np.random.default_rng(0).normal(size=(50, 4))
Y = np.repeat([0, 1, 2], [39, 10, 1])


def test_validation_split_is_stratified_and_disjoint():
    model, rows = nn.Linear(1, 3), {True: [], False: []}

    def record_rows(output, y):
        rows[model.training].append((output.detach().numpy()[:, 0], y.numpy()))
        return nn.functional.cross_entropy(output, y)

    fit(model, (np.arange(50.0)[:, None], Y), record_rows, lr=0, epochs=1, validation=0.2)
    ((train_outputs, train_y),), ((validation_outputs, validation_y),) = rows.values()
    assert (np.bincount(train_y).tolist(), np.bincount(validation_y).tolist()) == ([31, 8, 1], [8, 2])
    assert len({*train_outputs, *validation_outputs}) == 50


def test_early_stopping_restores_best_weights():
    model, validation = nn.MLP([4, 32, 3]), (X[1::2], Y[1::2])
    history = fit(model, (X[::2], Y[::2]), lr=0.03, validation=validation, early_stopping=4)
    assert len(history.loss) == history.best_epoch + 4 > 5
    assert nn.evaluate(model, validation).loss == min(history.validation_loss) < history.validation_loss[-1]


def test_callback_ends_run_only_by_returning_true():
    callbacks = [lambda model, history: history.loss, lambda model, history: len(history.loss) == 3]
    assert len(fit(nn.Linear(4, 3), (X, Y), callbacks=callbacks).loss) == 3


@pytest.mark.parametrize(("mode", "metric"), [("min", "validation_loss"), ("max", "validation_accuracy")])
def test_plateau_scheduler_gets_validation_metric(mode, metric):
    optimizer = nn.optim.SGD((model := nn.Linear(4, 3)).parameters(), 0)
    scheduler = nn.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode)
    history = fit(model, (X, Y), optimizer=optimizer, scheduler=scheduler, validation=0.2, epochs=1)
    assert [scheduler.best] == getattr(history, metric)


class Crash(Exception):
    pass


class NoisySamples(nn.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + np.random.normal(), Y[index]


def test_resuming_restores_scheduler_and_generators(path):
    def run_fit(seed, crash_epoch=None, checkpoint=None):
        def raise_crash(model, history):
            if len(history.loss) == crash_epoch:
                raise Crash

        ag.manual_seed(seed)
        np.random.seed(seed)
        model = nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
        optimizer = nn.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        scheduler = nn.optim.lr_scheduler.StepLR(optimizer, 2)
        loader = nn.DataLoader(NoisySamples(), 10, shuffle=True, generator=ag.Generator().manual_seed(seed))
        options = {"scheduler": scheduler, "checkpoint": checkpoint, "callbacks": [raise_crash]}
        return fit(model, loader, optimizer=optimizer, epochs=6, **options), nn.predict(model, X, output="raw").tolist()

    with pytest.raises(Crash):
        run_fit(0, 4, path)
    assert run_fit(1, checkpoint=path) == run_fit(2, checkpoint=path) == run_fit(0)


def test_checkpoint_of_another_run_is_rejected_and_kept(path):
    fit(nn.Linear(4, 3), (X, Y), epochs=2, checkpoint=path)
    contents = path.read_bytes()
    for arguments, message in [
        ({"data": (X[::-1], Y)}, "its data is '50 samples with CRC-32"),
        ({"lr": 0.5}, "its lr is .*, but this run's is 0.5"),
        ({"validation": 0.2}, "its validation is"),
        ({"epochs": 1}, "has 2 epochs"),
        ({"model": nn.Linear(4, 5)}, "does not match"),
        ({"model": nn.Sequential(nn.Linear(4, 3))}, "its model is .Linear.,"),
    ]:
        with pytest.raises((ValueError, ag.ShapeError), match=message):
            fit(**{"model": nn.Linear(4, 3), "data": (X, Y), "epochs": 3, "checkpoint": path} | arguments)
    assert path.read_bytes() == contents
    nn.save(nn.Linear(4, 3).state_dict(), path)
    with pytest.raises(ValueError, match="was not written by fit"):
        fit(nn.Linear(4, 3), (X, Y), checkpoint=path)


# Arguments: the checkpoint, the seed, and the epoch in which the process kills itself.
PROGRAM = """
import os, signal, sys, numpy as np, autograd_core as ag, nn

def kill_process(model, history):
    if len(history.loss) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

ag.manual_seed(int(sys.argv[2]))
x = np.random.default_rng(0).normal(100, 30, (60, 3))
model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
options = {"validation": 0.2, "early_stopping": 3, "lr": 0.05, "callbacks": [kill_process], "progress": False}
history = nn.fit(model, (x, x[:, 0] * 50), epochs=12, batch_size=16, checkpoint=sys.argv[1], **options)
if nn.parallel.rank() == 0:
    print(history, nn.predict(model, x).tolist(), history.validation_r2[history.best_epoch - 1] > 0.8)
"""


def test_killed_process_resumes_bit_for_bit(tmp_path):
    process = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "killed", "0", "4"])
    assert process.returncode == -signal.SIGKILL
    expected = run_python("-c", PROGRAM, tmp_path / "uninterrupted", "0", "-1")
    assert run_python("-c", PROGRAM, tmp_path / "killed", "1", "-1") == expected
    assert expected.endswith("True\n")


def test_killed_mpi_job_resumes_bit_for_bit(tmp_path):
    program = PROGRAM.replace('"progress": False', '"progress": False, "compile": False')
    assert run_mpiexec(2, "-c", program, tmp_path / "killed", "0", "4").returncode != 0
    expected = run_mpiexec(2, "-c", program, tmp_path / "uninterrupted", "0", "-1")
    assert expected.stdout.endswith("True\n"), expected.stderr
    assert run_mpiexec(2, "-c", program, tmp_path / "killed", "1", "-1").stdout == expected.stdout


class ArrayDataset(nn.data.Dataset):
    def __init__(self, rows):
        self.x, self.y = X[rows], Y[rows]

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda rows: {"data": nn.data.Subset(nn.data.TensorDataset(X, Y), rows)},
        lambda rows: {"data": nn.DataLoader((X, Y), 8, sampler=nn.data.SubsetRandomSampler(rows))},
        lambda rows: {"data": ArrayDataset(rows) + ArrayDataset([0])},
        lambda rows: {"data": (X, Y), "validation": (X[rows], Y[rows])},
        lambda rows: {"data": nn.DataLoader((X, Y), 8 + rows[0])},
    ],
)
def test_checkpoint_of_another_fold_is_rejected(path, make_arguments):
    for epochs in 1, 2:
        history = fit(nn.Linear(4, 3), **make_arguments(range(0, 50, 2)), epochs=epochs, checkpoint=path)
    assert len(history.loss) == 2
    with pytest.raises(ValueError, match=r"from another run.*needs a seed"):
        fit(nn.Linear(4, 3), **make_arguments(range(1, 50, 2)), epochs=2, checkpoint=path)


def test_checkpoint_with_other_optimizer_hyperparameters_is_rejected(path):
    model = nn.Linear(4, 3)
    fit(model, (X, Y), optimizer=nn.optim.SGD(model.parameters(), 0.1), epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match=r"its optimizer is .*0\.1.*0\.5"):
        fit(model, (X, Y), optimizer=nn.optim.SGD(model.parameters(), 0.5), epochs=2, checkpoint=path)
