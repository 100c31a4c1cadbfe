"""Comparisons with PyTorch that run both on the CPU and on the GPU."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from nn import torchlike
from tests.cases.functions import FIRST_ORDER_IN_PYTORCH, FUNCTION_INPUTS
from tests.cases.layers import LAYER_INPUTS, split_layer_line
from tests.helpers.assertions import assert_matches_torch, flatten_outputs, make_normal


def check_line_matches_pytorch(line, library=torchlike, device=None):
    code = compile(line, line, "eval")
    names = [name for name in FUNCTION_INPUTS if name in code.co_names]

    def bind_library(L):
        return lambda *xs: eval(code, {"L": L, "F": L.nn.functional, "D": L.distributions} | dict(zip(names, xs)))

    orders = [1] if line in FIRST_ORDER_IN_PYTORCH else [1, 2]
    assert_matches_torch(
        bind_library(library), bind_library(torch), [FUNCTION_INPUTS[name] for name in names], orders, device=device
    )


def check_layer_matches_pytorch(line, device=None):
    constructor, call = split_layer_line(line)
    names = [name for name in LAYER_INPUTS if name in compile(f"f{call}", line, "eval").co_names]
    modules = {L: eval(constructor, {"N": L.nn, "L": L}).double() for L in (torchlike, torch)}
    modules[torchlike].to(device=device)
    weights = {
        name: make_normal(*p.shape, seed=index) / 3 for index, (name, p) in enumerate(modules[torch].named_parameters())
    }
    assert list(modules[torchlike].state_dict()) == list(modules[torch].state_dict())

    def bind_library(L):
        def function(*tensors):
            def f(*args, **kwargs):
                return L.func.functional_call(modules[L], dict(zip(weights, tensors[len(names) :])), args, kwargs)

            with sdpa_kernel(SDPBackend.MATH):  # this backend has second derivatives
                return flatten_outputs(eval(f"f{call}", {"f": f} | dict(zip(names, tensors))))

        return function

    arrays = [LAYER_INPUTS[name] for name in names] + list(weights.values())
    assert_matches_torch(
        bind_library(torchlike), bind_library(torch), arrays, [1] if "Margin" in line else [1, 2], 1e-8, device
    )
    assert repr(modules[torchlike]).startswith(line.partition("(")[0])
