"""Our signatures, compared with PyTorch's or, for its built-in functions, with their ATen schemas."""

import inspect
from inspect import Parameter
from operator import attrgetter

import pytest
import torch

from nn import torchlike
from nn.torchlike.patches.arguments import FIXED_ARGUMENTS, translate_arguments

MODULE_PATHS = [
    "torch", "torch.Tensor", "torch.autograd", "torch.autograd.functional", "torch.distributions", "torch.func",
    "torch.linalg", "torch.nn", "torch.nn.Module", "torch.nn.functional", "torch.nn.init", "torch.nn.utils",
    "torch.optim", "torch.optim.lr_scheduler", "torch.utils.data",
]  # fmt: skip
POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Callable -> the parameters that a call may pass in PyTorch, and that raise a TypeError here.
REJECTED_PARAMETERS = {
    "backward": "inputs grad_variables disallow_implicit_grad_accumulation",
    "compile": "name isolate_recompiles recompile_limit dynamic_shapes",
    "embedding": "sparse padding_idx scale_grad_by_freq",
    "expand": "implicit",
    "fill_diagonal_": "wrap",
    "from_dlpack": "copy device",
    "get_total_norm": "dtype",
    "grad": "disallow_implicit_grad_accumulation",
    "gradcheck": "masked nondet_tol check_backward_ad check_forward_ad check_undefined_grad check_grad_dtypes "
    "check_batched_grad check_batched_forward_grad",
    "gumbel_softmax": "eps",
    "Hardtanh": "min_value max_value",
    "jacfwd": "randomness",
    "jacrev": "_preallocate_and_copy",
    "load": "pickle_module",
    "modules": "remove_duplicate",
    "named_modules": "memo",
    "register_forward_hook": "always_call",
    "save": "pickle_module _disable_byteorder_record",
    "state_dict": "destination",
    "svd": "compute_uv",
    "to_sparse": "sparse_dim",
    "vmap": "randomness",
}
BASE_CLASSES = ("RNNBase", "RNNCellBase")  # exported only for `isinstance`


def is_library_callable(function):
    return str(getattr(function, "__module__", "")).partition(".")[0] in ("nn", "autograd_core")


def list_schemas(op_name):
    """Return the parameters of each overload of an ATen op, other than the `out=` ones."""
    packet = getattr(torch.ops.aten, op_name, None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return [
        [
            Parameter(
                {"self": "input", "from": "from_"}.get(argument.name, argument.name),
                Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else Parameter.empty,
            )
            for argument in overload._schema.arguments
        ]
        for overload in overloads
        if torch._C._dispatch_has_kernel(overload.name()) and not any(a.is_out for a in overload._schema.arguments)
    ]


def list_overloads(path, name, function):
    try:
        return [list(inspect.signature(function).parameters.values())]
    except ValueError:
        return list_schemas(f"linalg_{name}" if path == "torch.linalg" else name)


def are_defaults_equal(actual, expected):
    """None stands for a default that is computed. A schema has a list for a number, and `norm` has "fro" for 2."""
    if any(default is None or default is Parameter.empty for default in (actual, expected)) or expected in ([], "fro"):
        return True
    if isinstance(expected, list):
        return actual == tuple(expected) or set(expected) == {actual}
    return actual == expected or getattr(actual, "__name__", actual) == getattr(expected, "__name__", expected)


def find_differences(function, expected_parameters):
    """Return PyTorch's parameters that `function` lacks, or has at another index or with another default."""
    parameters = inspect.signature(function).parameters
    positional = [name for name, parameter in parameters.items() if parameter.kind in POSITIONAL_KINDS]
    differences, is_variadic = set(), any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    for index, expected in enumerate(expected_parameters):
        keyword = expected.name.removesuffix("_") if expected.name == "from_" else expected.name
        value = FIXED_ARGUMENTS.get(keyword, object())
        own_name = next(iter(translate_arguments(function, (None,), {keyword: value})[1]), None)
        if expected.kind in POSITIONAL_KINDS and 0 < index < len(positional) and positional[index] != own_name:
            differences.add(expected.name)
        if own_name in parameters and not are_defaults_equal(parameters[own_name].default, expected.default):
            differences.add(expected.name)
        if own_name not in (None, *parameters) and index and expected.kind not in VARIADIC_KINDS and not is_variadic:
            differences.add(expected.name)
    return differences


@pytest.mark.parametrize("path", MODULE_PATHS)
def test_names_positions_and_defaults_match_pytorch(path):
    ours, theirs = (attrgetter(path[6:])(library) if path[6:] else library for library in (torchlike, torch))
    differences, compared_count = {}, 0
    for name in dir(ours):
        function, expected = getattr(ours, name), getattr(theirs, name, None)
        if name[0] == "_" or name in BASE_CLASSES or not callable(expected) or not is_library_callable(function):
            continue
        if overloads := list_overloads(path, name, expected):
            compared_count += 1
            closest = min((find_differences(function, overload) for overload in overloads), key=len)
            if unexpected := closest - set(REJECTED_PARAMETERS.get(name, "").split()):
                differences[name] = unexpected
    assert not differences, str(differences)
    assert compared_count >= 4
