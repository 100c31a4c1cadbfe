"""Replacements for `torch`, `ag` and `nn` that create tensors and layers on the GPU."""

import inspect
from functools import partial
from types import SimpleNamespace

import autograd_core as ag
import nn
from nn import torchlike

CPU_ONLY_PATTERN = r"cpu|FloatTensor|LongTensor|from_numpy"  # matches a line that creates a CPU tensor
CPU_ONLY_PATTERN += r"|polar|\.complex|view_as_complex|linalg\.eig(vals)?\("  # or a complex one
FACTORY_NAMES = "tensor as_tensor zeros ones empty full eye arange linspace rand randn randint randperm"
FACTORY_NAMES += " logspace tril_indices triu_indices"
FACTORIES = {name: partial(getattr(ag, name), device="cuda") for name in FACTORY_NAMES.split()}


def replace_members(module, **members):
    return SimpleNamespace(**{name: getattr(module, name) for name in dir(module)} | members)


LAYERS = {
    name: partial(cls, device="cuda")
    for name, cls in vars(nn).items()
    if isinstance(cls, type) and issubclass(cls, nn.Module) and "device" in inspect.signature(cls).parameters
}
GPU_AG, GPU_NN = replace_members(ag, **FACTORIES), replace_members(nn, **LAYERS)
GPU_TORCH = replace_members(torchlike, **FACTORIES, Tensor=partial(ag.Tensor, device="cuda"))
