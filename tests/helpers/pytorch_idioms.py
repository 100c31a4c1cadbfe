"""Idioms of PyTorch programs. Each returns plain data, which must be the same under PyTorch and under the aliases."""

import argparse
import io
import json
import math
import warnings
from pathlib import Path

import einops
import einops.layers.torch
import torch
import torch.backends.cudnn as cudnn
import torch.distributed
import torch.multiprocessing
import torch.nn.functional as F
import torch.nn.parallel
import torch.onnx
from torch import nn
from torch.autograd import Variable
from torch.autograd.functional import hessian, hvp, jacobian, jvp, vjp
from torch.distributions.normal import Normal
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.loss import _Loss
from torch.nn.modules.utils import _pair
from torch.nn.parameter import Parameter
from torch.optim.lr_scheduler import _LRScheduler
from torch.optim.optimizer import Optimizer, required
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.data.dataloader import DataLoader
from torch.utils.data.dataset import TensorDataset

IDIOMS = {}


def register_idiom(function):
    IDIOMS[function.__name__] = function
    return function


class Net(nn.Module):
    def __init__(self, activation=F.relu):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.last.weight, self.activation = self.first.weight, activation
        self.register_buffer("scale", torch.full((4,), 2.0), persistent=False)

    def forward(self, x):
        return self.last(self.activation(self.norm(self.first(x)))) * self.scale


def train_model(model, optimizer, compute_loss=F.mse_loss):
    x, y, losses = torch.randn(6, 4), torch.randn(6, 4), []
    for _ in range(4):
        optimizer.zero_grad()
        (loss := compute_loss(model(x), y)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
        optimizer.step()
        losses.append(loss)
    return torch.tensor(losses)


def save_and_load(state, **options):
    torch.save(state, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False, **options)


@register_idiom
def configure_devices():
    cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    torch.cuda.manual_seed_all(0)
    torch.cuda.empty_cache()
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")
    x = torch.ones(1).to(device, torch.float64, True)
    versions = [torch.__version__ >= "2.8", torch.__version__ < (2, 9), torch.__version__ > "10.0"]
    return versions, torch.backends.mps.is_available(), torch.cuda.device_count(), x.is_xpu, x.device.index, x.type()


@register_idiom
def use_seeds():
    with torch.random.fork_rng():
        first = torch.rand(2)
    return torch.initial_seed(), first, torch.rand(2), Normal(0.0, 1.0).log_prob(first)


@register_idiom
def use_performance_hints():
    model = nn.DataParallel(Net().to(memory_format=torch.contiguous_format))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False, fused=None, differentiable=False)
    scaler = torch.amp.GradScaler("cpu")
    for (x,) in DataLoader(TensorDataset(torch.randn(8, 4)), 4):
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=False):
            loss = model(x.to("cpu", non_blocking=True)).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    return loss, list(model.state_dict()), torch.zeros(2, layout=torch.strided, pin_memory=False)


@register_idiom
def compile_model():
    model = torch.compile(Net(), backend="eager", dynamic=False)
    return train_model(model, torch.optim.SGD(model.parameters(), 0.1)), torch.compiler.disable(torch.sin)(
        torch.ones(1)
    )


@register_idiom
def log_losses():
    loss = nn.Linear(2, 1)(torch.ones(2)).sum()
    return float(loss), "%.3f" % loss, math.exp(loss), torch.tensor([[loss, 2 * loss]]).requires_grad  # noqa: UP031


@register_idiom
def use_sizes_and_dtypes():
    x = torch.zeros(2, 3, 4)
    sizes = [str(x.shape), x.size()[1:].numel(), str(x.shape[:1] + (5,)), isinstance(x.shape, torch.Size)]  # noqa: RUF005
    shapes = [torch.Tensor(argument).shape for argument in (x.shape, (2, 3), 5)]
    dtypes = [x.dtype.is_floating_point, torch.long.is_floating_point, isinstance(x.dtype, torch.dtype)]
    limits = [torch.finfo(x.dtype).eps, torch.iinfo(torch.int8).max, torch.result_type(x.long(), 0.5) == torch.float]
    return sizes, shapes, dtypes, limits, x.nbytes, x.ndimension()


@register_idiom
def use_legacy_tensor_methods():
    x = Variable(torch.FloatTensor([[1, 2], [3, 4]]), requires_grad=True)
    y = x.data.new(2, 2).fill_(1).add_(-0.5, x.data).addcmul_(2, x.data, x.data)
    converted = [y.type(torch.LongTensor), y.type("torch.DoubleTensor").type(), y.clone().resize_(3)]
    return y, converted, isinstance(y, Variable), F.upsample(y[None, None], scale_factor=2), F.relu_(-y + 3)


@register_idiom
def pass_keywords():
    a, out = torch.randn(3, 3), torch.empty(0)
    torch.mm(input=a, mat2=a, out=out)
    results = [a.pow(exponent=2), a.addcmul(tensor1=a, tensor2=a), a.expand(size=(2, 3, 3)), torch.linalg.det(A=a)]
    return out, results, F.relu(input=a), F.mse_loss(a, -a, size_average=False), nn.L1Loss(reduce=False)(a, -a)


@register_idiom
def use_synonyms():
    a = torch.randn(3, 3)
    u, s, v = torch.svd(a)
    results = [torch.concat([a, a]), a.arctan().multiply_(2), a.inverse(), torch.sqrt_(a.abs()), u * s @ v.t()]
    return results, torch.special.ndtr(a), torch.rsub(a, 1, alpha=2), torch.cosine_similarity(a, a.flip(0))


@register_idiom
def omit_softmax_dim():
    inputs = [torch.randn(*(2,) * ndim) for ndim in (1, 2, 3, 4)]
    return [(F.softmax(x), F.log_softmax(x), nn.Softmax()(x), nn.LogSoftmax()(x)) for x in inputs]


@register_idiom
def make_probable_mistakes():
    x = torch.randn(3, 2, requires_grad=True)
    loss = F.cross_entropy(x.softmax(1), torch.tensor([0, 1, 0])) + nn.MSELoss()(x[:, :1], torch.arange(3.0))
    loss.backward()
    return loss, x.grad


@register_idiom
def drop_in_eval_mode():
    class MonteCarloDropout(nn.Module):
        def forward(self, x):
            return F.dropout(x)

    return MonteCarloDropout().eval()(torch.ones(100)).unique()


@register_idiom
def use_module_internals():
    model = Net()
    model._modules["last"] = nn.Tanh()
    model.state_dict()["first.bias"].copy_(torch.arange(4.0))
    names = [list(model._modules), list(model.first._parameters), model._buffers["scale"], model._get_name()]
    fans = nn.init._calculate_fan_in_and_fan_out(torch.ones(2, 3, 5))
    return names, model(torch.randn(3, 4)), isinstance(model.norm, _BatchNorm), _pair(3), fans


@register_idiom
def subclass_optimizer_scheduler_and_loss():
    class SignDescent(Optimizer):
        def __init__(self, params, lr=required):
            super().__init__(params, {"lr": lr})

        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p.data.add_(-group["lr"], p.grad.data.sign())

    class Warmup(_LRScheduler):
        def get_lr(self):
            return [lr * (self.last_epoch + 1) / 10 for lr in self.base_lrs]

    class QuarticLoss(_Loss):
        def forward(self, input, target):
            return getattr((input - target) ** 4, self.reduction)()

    model = nn.Linear(4, 4)
    model.bias = Parameter(torch.Tensor(4).zero_())
    scheduler = Warmup(optimizer := SignDescent(model.parameters(), 0.5))
    return train_model(model, optimizer, QuarticLoss(size_average=False)), scheduler.get_last_lr()


@register_idiom
def save_whole_model():
    model, x = Net().eval(), torch.randn(3, 4)
    model.last.bias.requires_grad_(False)
    state = {"model": model, "args": argparse.Namespace(lr=0.1, root=Path("data"), device=torch.device("cpu"))}
    loaded = save_and_load(state, map_location=lambda storage, location: storage)
    copy, flags = loaded["model"], [p.requires_grad for p in loaded["model"].parameters()]
    is_tied = copy.first.weight is copy.last.weight
    return copy(x), copy.training, is_tied, flags, list(copy.state_dict()), loaded["args"] == state["args"]


@register_idiom
def save_models_that_hold_functions():
    models = [nn.TransformerEncoderLayer(4, 2, 8), Net(torch.tanh), Net(F.softmax)]
    return [model.eval()(torch.randn(3, 4)) for model in save_and_load(models)]


@register_idiom
def compute_derivatives():
    x, y, v = torch.randn(3), torch.randn(2), torch.randn(3)

    def compute_energy(x, y):
        return x.sin().sum() * y.square().sum()

    products = [f(lambda x: x.exp() * x.sum(), x, v) for f in (vjp, jvp)], hvp(lambda x: (x**3).sum(), x, v)
    jacobians = jacobian(lambda x, y: (x * y[0], y.exp()), (x, y)), hessian(compute_energy, (x, y))
    with_graph = jacobian(torch.sin, x.requires_grad_(), create_graph=True)
    flags = with_graph.requires_grad, jacobian(torch.sin, x).requires_grad
    return products, jacobians, flags, torch.func.grad_and_value(compute_energy)(x.detach(), y)


@register_idiom
def recompute_activations():
    model, x = nn.Sequential(*(nn.Linear(2, 2) for _ in range(5))), torch.randn(3, 2, requires_grad=True)
    with torch.autograd.set_detect_anomaly(True):
        y = checkpoint_sequential(model, 2, x, use_reentrant=False)
        checkpoint(torch.mul, y, other=3, use_reentrant=False).sum().backward()
    return x.grad


@register_idiom
def assert_closeness():
    outcomes, x = [], torch.ones(2)
    for other in (x + 1e-6, x + 1e-3, x.double(), x[None]):
        try:
            outcomes.append(torch.testing.assert_close({"x": x}, {"x": other}))
        except AssertionError:
            outcomes.append("failed")
    return outcomes


@register_idiom
def use_einops():
    x = torch.randn(2, 4, 6, requires_grad=True)
    layers = einops.layers.torch
    model = nn.Sequential(
        layers.Rearrange("b (h p) w -> b h (p w)", p=2),
        layers.EinMix("b h i -> b h o", weight_shape="i o", bias_shape="o", i=12, o=3),
        layers.Reduce("b h o -> b o", "max"),
    )
    y = einops.repeat(model(x), "b o -> b o n", n=2)
    packed, _ = einops.pack([y, y], "b * n")
    einops.reduce(einops.einsum(packed, packed, "b i n, b j n -> i j"), "i j ->", "mean").backward()
    return y, x.grad


def run_idiom(name):
    """Return the result of the idiom `name` as JSON data."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return json.loads(json.dumps(IDIOMS[name](), default=lambda tensor: tensor.tolist()))


if __name__ == "__main__":
    import traceback

    results = {}
    for name in IDIOMS:
        try:
            results[name] = run_idiom(name)
        except Exception:
            results[name] = traceback.format_exc()
    print(json.dumps(results))
