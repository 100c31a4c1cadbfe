"""Generate the stubs for editors and type checkers, and the reference pages.

Run it after adding an op or a public function. A test fails until you have.
"""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import autograd_core as ag
import nn
from autograd_core.functions.registry import FUNCTIONS, METHODS
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS

ROOT = Path(__file__).parent.parent
INTERNAL = {"Array", "unwrap_tensor", "Distribution", "Handle", "reset_affine_parameters", "override_variable"}
NN_MODULES = [
    "optim", "optim.lr_scheduler", "optim.swa_utils", "init", "utils", "utils.rnn", "utils.parametrize",
    "utils.parametrizations", "distributions", "data", "datasets", "vision.datasets", "vision.transforms",
    "vision.transforms.functional", "vision.utils", "vision.models", "plots", "parallel", "course",
]  # fmt: skip
HEADER = """# Written by scripts/write_stubs.py.
import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_core.backprop.hooks import Handle
from autograd_core.functions.layers import Size2d
from autograd_core.functions.validation import Dims
from autograd_core.functions.reductions import Histogram, ValuesAndIndices
from autograd_core.eager.generator import Generator
from autograd_core.tensors import Tensor
"""
# Annotations that were evaluated print as full paths; and inside the class, `float` and `int` are methods.
SHORTER = {
    "autograd_core.tensors.": "",
    "autograd_core.functions.reductions.": "",
    "autograd_core.eager.generator.": "",
    "autograd_core.backprop.hooks.": "",
    "collections.abc.": "",
    "typing.": "",
    "numpy.": "np.",
    "Optional[Tensor]": "Tensor | None",
}


def format_annotation(annotation, in_class):
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    for long, short in SHORTER.items():
        text = text.replace(long, short)
    for name in ("float", "int", "bool") if in_class else ():
        text = text.replace(name, f"builtins.{name}")
    return text


class Text(str):
    __repr__ = str.__str__


def format_declaration(name, function, in_class=False):
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(
            annotation=Text(format_annotation(parameter.annotation, in_class)),
            default=parameter.default if parameter.default is parameter.empty else Text("..."),
        )
        for parameter in signature.parameters.values()
    ]
    if in_class:
        parameters[0] = inspect.Parameter("self", parameters[0].kind)
    if {"dim", "keepdim"} <= signature.parameters.keys():
        extra = [("axis", "Dims"), ("keepdims", format_annotation(bool, in_class))]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters += [inspect.Parameter(n, keyword, default=Text("..."), annotation=Text(kind)) for n, kind in extra]
    returns = Text(format_annotation(signature.return_annotation, in_class))
    return f"def {name}{signature.replace(parameters=parameters, return_annotation=returns)}: ..."


def format_member(name, value):
    if isinstance(value, property):
        return f"{name}: Tensor"
    return format_declaration(name, value, in_class=True) + (
        "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
    )


def format_reference_row(names, obj):
    parameters = inspect.signature(obj).parameters.values()
    arguments = str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))
    arguments = re.sub(
        r"<(?:class '(?:[\w.]*\.)?|function )(\w+).*?>", r"\1", arguments.replace("dtype('int64')", "int64")
    )
    summary = (obj.__doc__ or "").strip().partition("\n")[0].replace("|", r"\|")
    summary = re.sub(r"`.*?`|\*", lambda match: r"\*" if match[0] == "*" else match[0], summary)
    return f"| {', '.join(f'`{name}`' for name in names)} | `{arguments}` | {summary} |"


def format_section(title, rows):
    return [f"\n## {title}\n", "| name | arguments | meaning |", "| --- | --- | --- |", *rows]


def list_member_rows(prefix, owner, home=""):
    """The public functions and classes of a module or class that were defined under `home`."""
    for name, obj in sorted(vars(owner).items()):
        is_ours = (inspect.isfunction(obj) or inspect.isclass(obj)) and obj.__module__.startswith(
            home or owner.__name__
        )
        if (
            is_ours
            and name in getattr(owner, "__all__", [name])
            and name[0] != "_"
            and name not in INTERNAL
            and not (inspect.isclass(obj) and issubclass(obj, tuple | Exception))
        ):
            yield format_reference_row([f"{prefix}.{name}"], obj)


def list_tensor_function_rows():
    for name, function in sorted((METHODS | FUNCTIONS).items()):
        if callable(function) and name[0] != "_" and not (name.endswith("_") and name[:-1] in METHODS):
            methods = [f"t.{form}" for form in (name, f"{name}_") if form in METHODS]
            yield format_reference_row([f"ag.{name}"] * (name in FUNCTIONS) + methods, function)


def build_engine_reference():
    engine = [row for row in list_member_rows("ag", ag) if row.split("`")[1][3:] not in FUNCTIONS]
    numpy_names = sorted(
        f"{function.__module__}.{function.__name__}".removeprefix("numpy.") for function in ARRAY_FUNCTIONS
    )
    return [
        "# Reference: `autograd_core`\n",
        "Arguments and meanings are PyTorch's. `axis` and `keepdims` are accepted for `dim` and `keepdim`.",
        "A method takes its tensor as `x`, and one that ends in `_` works in place.",
        "`scripts/write_stubs.py` writes this page from the source.",
        *format_section(
            "Tensors, modes, transforms and files",
            [*engine, *list_member_rows("ag.autograd", ag.autograd, "autograd_core")],
        ),
        *format_section("Functions and methods", list_tensor_function_rows()),
        *format_section("Linear algebra", list_member_rows("ag.linalg", ag.linalg)),
        *format_section("Fourier transforms", list_member_rows("ag.fft", ag.fft)),
        *format_section("Special functions", list_member_rows("ag.special", ag.special, "autograd_core")),
        *format_section("What `nn` is built on", list_member_rows("ag.blocks", ag.blocks, "autograd_core")),
        "\n`ag.blocks` also has `tick()`, the next node's sequence number; the elementwise ops `logistic_loss` and",
        "`normal_log_prob`; and helpers that only `nn` needs.",
        "\n## NumPy's functions\n",
        "These are differentiated, as is each ufunc of NumPy or scipy.special that matches a function above:\n",
        textwrap.fill(", ".join(f"`{name}`" for name in numpy_names) + ".", 120),
    ]


def build_nn_reference():
    parts = {name: importlib.import_module(f"nn.{name}") for name in NN_MODULES}
    return [
        "# Reference: `nn`\n",
        "Arguments and meanings are PyTorch's. `scripts/write_stubs.py` writes this page from the source.",
        *format_section("Layers, losses, models and training", list_member_rows("nn", nn)),
        *format_section("A Module's methods", list_member_rows("module", nn.Module, "nn")),
        *format_section("`nn.functional`", list_member_rows("F", nn.functional, ("nn", "autograd_core"))),
        *(
            line
            for name, module in parts.items()
            for line in format_section(f"`nn.{name}`", list_member_rows(f"nn.{name}", module))
        ),
    ]


def build_files():
    functions = [format_declaration(name, function) for name, function in sorted(FUNCTIONS.items())]
    methods = [f"    {format_member(name, value)}" for name, value in sorted(METHODS.items())]
    return {
        ROOT / "autograd_core/functions/__init__.pyi": [HEADER, *functions],
        ROOT / "autograd_core/eager/methods.pyi": [HEADER, "class Methods:", *methods],
        ROOT / "docs/reference.md": build_engine_reference(),
        ROOT / "docs/reference-nn.md": build_nn_reference(),
    }


if __name__ == "__main__":
    for path, lines in build_files().items():
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
