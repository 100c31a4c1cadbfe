"""Training jobs for test_parallel.py, which runs this file under mpiexec and compares with a single process."""

import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np

import autograd_core as ag
import nn
import nn.functional as F
from nn.parallel import DataParallel, average, rank, save, world_size

X = np.random.default_rng(0).normal(size=(25, 4))
Y = X[:, :3].argmax(1)
PADDED_LABELS = np.where(np.arange(25) % 3, Y, -100)
EQUIVALENCE_JOBS, MULTI_RANK_JOBS = {}, {}


def register_equivalence_job(job):
    EQUIVALENCE_JOBS[job.__name__] = job


def register_multi_rank_job(job):
    MULTI_RANK_JOBS[job.__name__] = job


def make_network():
    ag.manual_seed(rank())  # only rank 0 has the initial weights of a single process
    return nn.MLP([4, 5, 3], nn.Tanh).double()


def flatten_weights(model):
    return np.concatenate([tensor.numpy().ravel() for tensor in model.state_dict().values()])


def compute_local_loss(model, rows=range(24)):
    local_rows = list(rows)[rank() :: world_size()]
    return F.cross_entropy(model(X[local_rows]), Y[local_rows])


@register_equivalence_job
def train_with_clipping():
    model, norms = make_network(), []
    optimizer = DataParallel(nn.optim.SGD(model.parameters(), 0.5, momentum=0.9))
    scheduler = nn.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(4):
        optimizer.zero_grad()
        compute_local_loss(model).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.05).item())
        optimizer.step()
        scheduler.step()
    assert min(norms) > 0.05
    return np.r_[flatten_weights(model), norms]


@register_equivalence_job
def train_with_unused_parameters():
    model = make_network()
    model.rank_1_only, model.unused = nn.Parameter(ag.randn(3).double()), nn.Parameter(ag.randn(2))
    optimizer = DataParallel(nn.optim.AdamW(model.parameters(), 0.1, weight_decay=0.1))
    for _ in range(3):
        optimizer.zero_grad()
        rows = range(rank(), 6, world_size())
        scores = ag.stack([model(X[row]) + model.rank_1_only if row == 1 else model(X[row]) for row in rows])
        F.cross_entropy(scores, Y[rows]).backward()
        assert model.unused.grad is None
        optimizer.step()
    return np.r_[flatten_weights(model), model.rank_1_only.grad.numpy()]


def train_with_accumulation(no_sync_count):
    model = make_network()
    optimizer = DataParallel(nn.optim.SGD(model.parameters(), 0.5))
    for _ in range(2):
        optimizer.zero_grad()
        for micro_batch in range(3):
            with optimizer.no_sync() if micro_batch < no_sync_count else nullcontext():
                compute_local_loss(model, range(6 * micro_batch, 6 * micro_batch + 6)).backward()
        optimizer.step()
    return flatten_weights(model)


EQUIVALENCE_JOBS |= {
    f"accumulation with {count} under no_sync": partial(train_with_accumulation, count) for count in (0, 2, 3)
}


@register_equivalence_job
def train_with_lbfgs():
    model = make_network()
    optimizer = DataParallel(nn.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe"))

    def closure():
        optimizer.zero_grad()
        (loss := compute_local_loss(model)).backward()
        return loss

    return np.r_[[optimizer.step(closure).item() for _ in range(2)], flatten_weights(model)]


@register_equivalence_job
def train_with_two_optimizers_and_assigned_gradients():
    model = make_network()
    first, second, *rest = model.parameters()
    optimizers = [DataParallel(nn.optim.SGD([p], 0.5)) for p in (first, second)]
    optimizers[1].add_param_group({"params": rest, "lr": 0.1})
    compute_local_loss(model).backward()
    for optimizer in optimizers:
        optimizer.step()
    (first.grad,) = ag.autograd.grad(compute_local_loss(model), first)
    optimizers[0].step()
    return flatten_weights(model)


@register_equivalence_job
def train_with_gradient_penalty():
    model = make_network()
    optimizer = DataParallel(nn.optim.SGD(model.parameters(), 0.5))
    compute_local_loss(model).backward(create_graph=True)
    penalty = sum(p.grad.square().sum() for p in model.parameters())
    optimizer.zero_grad()
    penalty.backward()
    optimizer.step()
    return flatten_weights(model)


@register_equivalence_job
def resume_from_rank_0():
    model = make_network()
    adam = nn.optim.Adam(model.parameters(), 0.1)
    if rank() == 0:
        nn.fit(model, (X, Y), optimizer=adam, epochs=2, progress=False, parallel=False)
    nn.fit(model, (X, Y), optimizer=DataParallel(adam), epochs=2, progress=False)
    return np.r_[flatten_weights(model), ag.rand(2).numpy()]


@register_equivalence_job
def run_rank_0_backward_after_fit_and_close():
    model = make_network()
    optimizer = DataParallel(nn.optim.SGD(model.parameters(), 0.1))
    optimizer.close()
    for _ in range(2):
        if rank() == 0:
            compute_local_loss(model).backward()
        nn.fit(model, (X, Y), optimizer=optimizer, epochs=1, progress=False)
    return flatten_weights(model)


def fit_model(
    data=(X, Y), loss=F.cross_entropy, optimizer=None, batch_size=11, make_model=make_network, validation=None
):
    model = make_model()
    optimizer = (optimizer or partial(nn.optim.SGD, lr=0.05))(model.parameters())
    history = nn.fit(model, data, loss, optimizer, 2, batch_size, validation, progress=False)
    return np.concatenate([flatten_weights(model), *vars(history).values()])


def make_partly_frozen_network():
    model = make_network()
    next(model.children()).requires_grad_(False)
    return model


class TwoInputs(nn.Module):
    def __init__(self):
        self.network = make_network()

    def forward(self, x):
        return self.network(x["a"] - x["b"][0])


def make_shuffled_loader(samples, **options):
    return nn.DataLoader(samples, 7, shuffle=True, generator=ag.Generator().manual_seed(rank()), **options)


EQUIVALENCE_JOBS |= {
    "fit, uneven batches": fit_model,
    "fit, a last batch of one": partial(fit_model, batch_size=8),
    "fit, one batch to validate on": partial(fit_model, validation=(X[:5], Y[:5])),
    "fit, shuffled validation": lambda: fit_model(validation=make_shuffled_loader((X, Y))),
    "fit, L-BFGS": partial(fit_model, optimizer=partial(nn.optim.LBFGS, max_iter=3), batch_size=25),
    "fit, ignored labels": partial(fit_model, (X, PADDED_LABELS), batch_size=4),
    "fit, ignored labels in a function": partial(fit_model, (X, PADDED_LABELS), lambda out, y: F.cross_entropy(out, y)),
    "fit, class weights": partial(fit_model, loss=nn.CrossEntropyLoss([1.0, 5.0, 0.2], ignore_index=1)),
    "fit, soft targets": partial(fit_model, (X, np.eye(3)[Y]), nn.CrossEntropyLoss([1.0, 5.0, 0.2])),
    "fit, a summed loss": partial(fit_model, (X, X[:, :3]), nn.MSELoss(reduction="sum")),
    "fit, a summed partial": partial(fit_model, loss=partial(F.cross_entropy, reduction="sum")),
    "fit, a frozen layer": partial(fit_model, make_model=make_partly_frozen_network),
    "fit, a loader of dicts": lambda: fit_model(
        make_shuffled_loader([({"a": x, "b": (x * x,)}, y) for x, y in zip(X, Y)], drop_last=True), make_model=TwoInputs
    ),
}


@register_multi_rank_job
def train_with_lazy_layers_batch_norm_and_dropout():
    ag.manual_seed(0)
    model, masks = nn.Sequential(nn.LazyLinear(64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 3)), []
    model[2].register_forward_hook(lambda layer, x, out: masks.append((out[0] == 0).tolist()))
    history = nn.fit(model, (X, Y), epochs=3, batch_size=11)
    return {"weights": flatten_weights(model), "loss": history.loss, "mask": masks[-1]}


def capture_error(job):
    try:
        job()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@register_multi_rank_job
def collect_input_errors():
    model = make_network()
    nn.fit(model, (X, Y), epochs=0, progress=False)
    before = flatten_weights(model)
    fit = partial(nn.fit, model, progress=False)
    errors = {
        "label": capture_error(lambda: fit(nn.DataLoader((X, np.r_[Y[:24], 7]), 13))),
        "nan": capture_error(lambda: fit(nn.DataLoader((np.r_[X[:24], [[np.nan] * 4]], Y), 13))),
        "data": capture_error(lambda: fit((X, (Y + rank()) % 3))),
        "loss": capture_error(lambda: fit((X, Y), lambda out, y: out.square().sum())),
        "model": capture_error(lambda: DataParallel(nn.optim.SGD(nn.Linear(2, 2 + rank()).parameters()))),
        "lazy": capture_error(lambda: DataParallel(nn.optim.SGD(nn.LazyLinear(2).parameters()))),
        "save": capture_error(lambda: save({}, "absent/file")),
    }
    return errors | {"undone": (flatten_weights(model) == before).all()}


@register_multi_rank_job
def collect_resource_usage():
    from threadpoolctl import threadpool_info

    from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT

    save({"rank": rank()}, "saved")
    blas_thread_count = next(library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"])
    child_output = subprocess.check_output(
        [sys.executable, "-c", "import nn.parallel as p; print(p.world_size())"], text=True
    )
    usage = {"threads": THREAD_COUNT, "blas": blas_thread_count, "child": child_output.strip()}
    return usage | {"saved": nn.load("saved")["rank"], "mean": average(rank()).item()}


if __name__ == "__main__":
    nn.save({name: job() for name, job in (EQUIVALENCE_JOBS | MULTI_RANK_JOBS).items()}, f"{sys.argv[1]}/{rank()}")
