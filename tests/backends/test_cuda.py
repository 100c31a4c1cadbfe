"""The op, function and layer tables, and training, on "cuda": the fake CuPy or, with --gpu, a real GPU."""

# ruff: noqa: E501
import copy
import re
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_core as ag
import nn
from autograd_core.backends.cuda import driver
from autograd_core.backends.cuda.array import DeviceArray
from autograd_core.backprop.saved_values import FreedArray
from nn.parallel import communicator, data_parallel
from tests.cases.functions import FUNCTION_LINES
from tests.cases.layers import LAYER_LINES
from tests.cases.ops import CASES, COMPLEX_CASES, OP_NAMES
from tests.helpers import fake_cupy
from tests.helpers.assertions import assert_close, assert_matches_torch, compute_derivatives, make_normal, split_table
from tests.helpers.gpu_namespaces import CPU_ONLY_PATTERN, GPU_TORCH
from tests.helpers.torch_checks import check_layer_matches_pytorch, check_line_matches_pytorch

F = nn.functional
pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.parametrize("gpu", ["cupy", "kernels"], indirect=True)]


@pytest.mark.parametrize("name", [name for name in OP_NAMES if name not in COMPLEX_CASES])
def test_op_matches_pytorch(name):
    assert_matches_torch(*CASES[name], device="cuda")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", [line for line in FUNCTION_LINES if not re.search(CPU_ONLY_PATTERN, line)])
def test_function_matches_pytorch(line):
    check_line_matches_pytorch(line, GPU_TORCH, "cuda")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", LAYER_LINES)
def test_layer_matches_pytorch(line):
    check_layer_matches_pytorch(line, "cuda")


class Cube(ag.autograd.Function):
    @staticmethod
    def forward(ctx, x, unused):
        ctx.save_for_backward(x)
        return x**3, x + 1

    @staticmethod
    def backward(ctx, g, h):
        return g * 3 * ctx.saved_tensors[0] ** 2 + h, None


def apply_writes(x):
    y = x.clone()
    y[1:, ::2] = 3
    y[y > 1] = 0
    y.T[0] += x[:, 1]
    y[[0, 2], 1] = x[0, :2].cpu()
    y[[1, 2]] = x[None, :1]
    return y


def apply_hook(x):
    y = x * 2
    y.register_hook(lambda g: g * 3)
    return ag.where(x > 0, y.abs().sqrt(), 0)


PROGRAMS = """
apply_writes(x); apply_hook(x); Cube.apply(x, x)[0]; ag.checkpoint(lambda x: x.sin() * ag.rand_like(x), x); (x.cpu().exp() * 2).to(x.device) * x
x * x.sum().cpu(); ag.vmap(lambda r: (r.cpu() * 2).to(x.device) @ r)(x); ag.vmap(lambda r, i: r[i])(x, x.argmax(1))
ag.jacobian(lambda x: (x.sin().sum(0), x * x))(x)[0]; ag.hessian(lambda r: (r**3).sum())(x[0]); ag.jvp(ag.sin, (x,), (x * 2,))[1]
ag.vmap(ag.grad(lambda r: r.logsumexp(0)))(x); x + ag.randn_like(x); x.detach().clone().uniform_(); x.sigmoid().bernoulli()
x.exp().multinomial(2); ag.normal(x, 2.0); x.detach().clone().bernoulli_(0.3); nn.distributions.Normal(x, 2.0).rsample()
nn.distributions.Categorical(logits=x).sample(); np.sum(np.sin(x) ** 2, axis=0)
ag.where(x[0, 0] > 0, x[x.argmax(0) % 3].exp().log(), x[0]); nn.init.orthogonal_(x.detach().clone()); x.abs().to(ag.uint8) == -100
nn.data.normalize(nn.data.random_crop(nn.data.random_flip(x.reshape(2, 1, 2, 3)), padding=1), 0.5, 2)
x.long().index_add(0, ag.tensor([0, 0, 1]), x.long() - 3); x.repeat(400, 9).float().sort(0).values[::50].double()
ag.where(x.repeat(40, 90) > 0, x.repeat(40, 90).log(), 0)[3:5].sum(0) + sum(x.repeat(40, 90)[:12])
"""


@pytest.mark.parametrize("line", split_table(PROGRAMS))
def test_program_matches_cpu(line):
    results = []
    for device in ("cuda", "cpu"):
        ag.manual_seed(0)
        results.append(
            compute_derivatives(
                ag, eval(f"lambda x: {line}"), [make_normal(3, 4)], 1 if "checkpoint" in line else 2, device
            )
        )
    for actual, expected in zip(*results, strict=True):
        assert actual.is_cuda
        assert_close(actual, expected, 1e-6)


def make_convnet(dropout=0.1):
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.LazyLinear(2)).double()


IMAGES = make_normal(96, 1, 8, 8)
LABELS = (IMAGES.mean((1, 2, 3)) > 0).astype(np.int64)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LBFGS"])
def test_fit_matches_cpu(name):
    results = []
    for device in ("cuda", "cpu"):
        ag.manual_seed(0)
        model = make_convnet(dropout=0).to(device)  # the devices draw different masks
        model(ag.tensor(IMAGES, device=device))
        optimizer = getattr(nn.optim, name)(model.parameters(), lr=0.02, **({"max_iter": 2} if name == "LBFGS" else {}))
        data = IMAGES, LABELS
        history = nn.fit(
            model, data, optimizer=optimizer, epochs=3, validation=data, progress=False, compile=device == "cuda"
        )
        assert {x.device.type for x in model.state_dict().values()} == {device}
        results.append([history.loss, history.validation_loss, model[-1].weight, nn.evaluate(model, data).accuracy])
    for actual, expected in zip(*results):
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize(
    ("make_model", "x"),
    [
        (make_convnet, IMAGES),
        (lambda: nn.GPT(11, context=8, width=16, layers=1, heads=2), np.arange(96 * 8).reshape(96, 8) % 11),
    ],
)
def test_step_copies_only_scalars_to_host(make_model, x):
    model, x, y = make_model().cuda(), ag.tensor(x, device="cuda"), ag.tensor(LABELS).cuda()
    optimizer = nn.optim.Adam(model.parameters())
    fake_cupy.copies.clear()
    loss = F.cross_entropy(model(x).flatten(1), y)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    assert fake_cupy.copies["to_host"] < 30
    assert all(p.grad.is_cuda for p in model.parameters())


@pytest.mark.parametrize(
    "line",
    [
        "ag.draw(loss, backward=True).source", "ag.explain(loss)", "ag.why(loss, x)", "ag.stepper(loss)._repr_html_()",
        "ag.check_gradient(x, -x.grad)", "ag.check_gradient(x, x, loss=loss)", "nn.summary(model, (2, 3))",
    ],
)  # fmt: skip
def test_visualization_output_matches_cpu(line):
    def render_output(device):
        ag.manual_seed(0)
        model, x = (
            nn.MLP([3, 4, 2]).double().to(device),
            ag.tensor(make_normal(2, 3), requires_grad=True, device=device),
        )
        (loss := F.cross_entropy(model(x) + x[:, :2].tanh() * 2, ag.tensor([0, 1], device=device))).backward()
        return re.sub(r"[0-9a-f]{12,}", "", str(eval(line, {"ag": ag, "nn": nn, "loss": loss, "x": x, "model": model})))

    assert render_output("cuda") == render_output("cpu")


def test_detect_anomaly():
    x = ag.zeros(3, device="cuda", requires_grad=True)
    with ag.detect_anomaly():
        with pytest.raises(ag.AnomalyError, match=r"first at \[0\]: log\(-1\)"):
            (x - 1).log()
        with pytest.raises(ag.AnomalyError, match="sqrt returned NaN in the backward pass"):
            (x.sqrt() * 0).sum().backward()


@pytest.mark.parametrize("count", [39, 700])
def test_many_inputs_fit_kernel_argument_limit(count):
    x = ag.tensor(make_normal(count, 3, 5))
    for join in (lambda x: ag.stack(x.mT.unbind(), 1), ag.compile(lambda x: ag.cat(x.unbind(), 1))):
        assert_close(join(x.cuda()), join(x))


def test_backward_frees_large_saved_arrays():
    y = ag.ones(10_000, requires_grad=True, device="cuda").exp()
    assert type(y.grad_fn.saved[0]) is DeviceArray
    y.sum().backward()
    assert type(y.grad_fn.saved[0]) is FreedArray


def test_checkpoint_resumes_on_another_device(tmp_path):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(ag.ones(2, 3, device=model[0].weight.device)).square().sum().backward()
        optimizer.step()

    model = nn.MLP([3, 4, 1])
    optimizer = nn.optim.Adam(model.parameters())  # created before the model moves to the GPU
    step(model.cuda(), optimizer)
    nn.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "run")
    step(model, optimizer)
    for location, device in [(None, "cpu"), (None, "cuda"), ("cuda", "cpu"), ("cuda", "cuda")]:
        state, restored = nn.load(tmp_path / "run", map_location=location), nn.MLP([3, 4, 1]).to(device)
        assert {x.device.type for x in state["model"].values()} == {location or "cpu"}
        restored.load_state_dict(state["model"])
        (restored_optimizer := nn.optim.Adam(restored.parameters())).load_state_dict(state["optimizer"])
        step(restored, restored_optimizer)
        assert restored[0].weight.device.type == device
        assert_close(restored[0].weight, model[0].weight)
    assert copy.deepcopy(model)[0].weight.grad.is_cuda
    assert not model.cpu()[0].weight.grad.is_cuda


@pytest.mark.parametrize(
    "line",
    ["Linear(2, 3", "Conv2d(1, 2, 3", "Embedding(3, 2, 0", "BatchNorm1d(2", "LayerNorm(2", "GroupNorm(1, 2", "LSTM(2, 3", "TransformerEncoderLayer(4, 2, 5"],
)  # fmt: skip
def test_layer_initialization_matches_cpu(line):
    actual = eval(f"nn.{line}, device='cuda')").state_dict()
    ag.manual_seed(0)
    for name, expected in eval(f"nn.{line})").state_dict().items():
        assert actual[name].is_cuda
        assert_close(actual[name], expected)


def test_dropout_mask_repeats_in_checkpoint_and_drops_whole_channels():
    x = ag.ones(4, 9, 2, 3, device="cuda", requires_grad=True)
    y = ag.checkpoint(nn.Dropout2d(0.5), x)
    y.sum().backward()
    assert x.grad.equal(y)
    assert set(y.sum((2, 3)).flatten().tolist()) == {0, 12}


@pytest.mark.parametrize(
    ("variable", "local_rank", "expected"),
    [
        ("OMPI_COMM_WORLD_LOCAL_RANK", "0", 0),
        ("MPI_LOCALRANKID", "3", 3),
        ("MPI_LOCALRANKID", "5", 1),
        ("RANK", "2", None),
    ],
)
def test_each_rank_picks_its_gpu_by_local_rank(variable, local_rank, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy.cupy)  # reports four devices
    monkeypatch.setattr(driver, "_thread_state", threading.local())
    monkeypatch.setenv(variable, local_rank)
    driver.get_cupy()
    assert fake_cupy.used_devices[-1] == expected


def test_data_parallel_averages_through_host(monkeypatch):
    monkeypatch.setattr(data_parallel, "world_size", lambda: 2)
    monkeypatch.setattr(communicator, "all_reduce_mean", lambda values: (values + np.ones_like(values)) / 2)
    used, unused = (ag.zeros(2, requires_grad=True, device="cuda") for _ in range(2))
    (3 * used).sum().backward()
    data_parallel.average_gradients([used, unused])
    assert [(p.grad.is_cuda, p.grad.tolist()) for p in (used, unused)] == [(True, [2, 2]), (True, [0.5, 0.5])]
    assert nn.parallel.average(used).is_cuda


MIXED_DEVICES = "two devices, cuda and cpu"
INVALID_CALLS = {
    **dict.fromkeys(
        ["x + host", "host @ x", "ag.cat([host, x])", "nn.Linear(3, 3)(x)", "host[i]", "host.add_(x)"], MIXED_DEVICES
    ),
    **dict.fromkeys(["host[0, 0].add_(x.sum())", "F.cross_entropy(host, i)", "F.embedding(i, host)"], MIXED_DEVICES),
    **dict.fromkeys(["setattr(host, 'grad', x)", "ag.update(lambda p, g: (p - g,), [host], x)"], MIXED_DEVICES),
    **dict.fromkeys(["x.index_add(0, i, host)", "ag.vmap(ag.add)(x, host)"], MIXED_DEVICES),
    "ag.update(lambda p, g: (p - g,), [ag.ones(9000)], ag.ones(9000).cuda())": MIXED_DEVICES,
    "np.asarray(x)": r"\.cpu\(\)",
    "x[i + 1]": "index 3 is out of bounds for axis 0",
    "x[..., [0, -4]]": "index -4 is out of bounds for axis 1",
    "x[i[:2] > 0]": "boolean index",
    "x.__setitem__(i + 1, 0)": "out of bounds",
    "x.gather(0, i[:, None] - 1)": "index -1 is out of range",
    "F.cross_entropy(x, i + 1)": "3",
    "F.binary_cross_entropy(x * 2, x)": "BCEWithLogitsLoss",
    "ag.linalg.inv(x)": "inv",
    "ag.linalg.cholesky(-x)": "cholesky",
    "F.pad(i, (1, 1), value=ag.inf)": "inf",
    "i // i": "by zero",
    "i ** -i": "no result",
    "x + x[:2, :2]": r"shapes \(3, 3\) and \(2, 2\) do not broadcast",
}


@pytest.mark.parametrize("line", INVALID_CALLS)
def test_invalid_call_raises_and_preserves_inputs(line):
    names = {"x": ag.ones(3, 3).cuda(), "host": ag.ones(3, 3), "i": ag.tensor([0, 1, 2]).cuda()}
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError, ZeroDivisionError), match=INVALID_CALLS[line]):
        eval(line, globals() | names)
    assert names["x"].tolist() == names["host"].tolist() == [[1] * 3] * 3
    assert not names["host"].is_cuda


@pytest.mark.parametrize(
    ("cupy", "cause"), [(None, r"install '.\[cuda13\]"), (SimpleNamespace(is_available=bool), "no NVIDIA GPU")]
)
def test_unavailable_gpu_error_names_cause(cupy, cause, monkeypatch):
    assert ag.cuda.is_available()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert not ag.cuda.is_available()
    for use_gpu in (ag.ones(2).cuda, nn.Linear(2, 2).cuda, partial(ag.zeros, 2, device="cuda"), ag.cuda.synchronize):
        with pytest.raises(ValueError, match=f"'cuda' is not available.*{cause}"):
            use_gpu()


def test_repr_shows_device_and_values():
    x = ag.tensor([1.0, 2.0], device="cuda:0")
    assert (repr(x), f"{x:.1f}", x.device) == ("tensor([1., 2.], device='cuda')", "[1.0 2.0]", ag.device("cuda"))
    assert x.cuda() is x


@pytest.mark.parametrize(
    "call", ["x * 1j", "ag.complex(x, x)", "ag.fft.rfft(x)", "ag.view_as_complex(x)", "ag.linalg.eig(x)"]
)
def test_complex_results_are_rejected(call):
    with pytest.raises(TypeError, match="complex tensors are not supported on the GPU"):
        eval(call, {"ag": ag, "x": ag.ones(2, 2, device="cuda")})
