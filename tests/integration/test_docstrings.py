"""Every public callable has a docstring of its own, and the examples in them run."""

import doctest
import inspect
from importlib import import_module

import numpy as np
import pytest

import autograd_core as ag
import nn

NAMESPACES = {"ag": ag, "Tensor": ag.Tensor, "nn": nn, "Module": nn.Module, "F": nn.functional}
NAMESPACES |= {f"ag.{name}": getattr(ag, name) for name in ("autograd", "blocks", "compiler", "cuda", "linalg")}
NAMESPACES |= {f"nn.{name}": getattr(nn, name) for name in ("data", "datasets", "distributions", "init", "models")}
NAMESPACES |= {f"nn.{name}": getattr(nn, name) for name in ("optim", "parallel", "plots", "utils")}
NN_SUBMODULES = "course optim.lr_scheduler optim.swa_utils sklearn tensorboard utils.parametrizations utils.parametrize"
NN_SUBMODULES += " utils.rnn vision.datasets vision.io vision.models vision.transforms vision.utils"
NAMESPACES |= {f"nn.{name}": import_module(f"nn.{name}") for name in NN_SUBMODULES.split()}


def find_public_callables():
    for prefix, namespace in NAMESPACES.items():
        for name in getattr(namespace, "__all__", dir(namespace)):
            member = getattr(namespace, name)
            is_callable = inspect.isfunction(member) or inspect.isclass(member)
            if name[0] != "_" and is_callable and member.__module__.startswith(("autograd_core", "nn")):
                yield f"{prefix}.{name}", member


CALLABLES = dict(find_public_callables())
NAME_BY_DOCSTRING = {member.__doc__: name for name, member in reversed(CALLABLES.items())}
EXAMPLE_NAMES = sorted(name for docstring, name in NAME_BY_DOCSTRING.items() if ">>>" in (docstring or ""))


@pytest.mark.parametrize("prefix", NAMESPACES)
def test_each_public_callable_has_one_sentence_summary(prefix):
    summaries = {name: (member.__doc__ or "").partition("\n")[0] for name, member in CALLABLES.items()}
    incomplete = [name for name, summary in summaries.items() if not summary.endswith(".")]
    assert [name for name in incomplete if name.rpartition(".")[0] == prefix] == []


def test_at_least_100_docstrings_have_example():
    assert len(EXAMPLE_NAMES) >= 100


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_example_output_matches_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"ag": ag, "nn": nn, "F": nn.functional, "np": np}
    test = doctest.DocTestParser().get_doctest(CALLABLES[name].__doc__, variables, name, None, None)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
