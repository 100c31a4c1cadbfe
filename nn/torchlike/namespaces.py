"""PyTorch's module tree, assembled from our modules. A name that is added to one of them appears here by itself."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Module path -> the modules that supply its names; a later one overrides an earlier one. A leading dot denotes
# `modules/`, and `module:name` one object in a module. Our own submodules, such as `nn.init`, need no row.
SOURCES = {
    "torch": "autograd_core .random .settings .synonyms .synonyms:inplace .functional:root ..classes:cpu_types .root",
    "torch.accelerator": ".accelerator",
    "torch.amp": ".amp",
    "torch.autograd": "autograd_core.autograd .autograd",
    "torch.autograd.function": "autograd_core.autograd .autograd",
    "torch.autograd.functional": ".autograd_functional",
    "torch.autograd.profiler": ".backends:profiler",
    "torch.backends": "",
    "torch.backends.cuda": ".backends:cuda",
    "torch.backends.cudnn": ".backends:cudnn",
    "torch.backends.mkl": ".backends:unavailable",
    "torch.backends.mkldnn": ".backends:unavailable",
    "torch.backends.mps": ".backends:unavailable",
    "torch.compiler": ".jit:compiler",
    "torch.cpu": ".backends:cpu",
    "torch.cpu.amp": ".amp",
    "torch.cuda": "autograd_core.cuda .accelerator .cuda ..classes:cuda_types",
    "torch.cuda.amp": ".amp .amp:cuda_amp",
    "torch.distributed": ".distributed",
    "torch.distributions": "nn.distributions",
    "torch.distributions.kl": "nn.distributions",
    "torch.func": ".func",
    "torch.fx": ".jit:fx",
    "torch.hub": "",
    "torch.jit": ".jit",
    "torch.mps": ".backends:unavailable",
    "torch.multiprocessing": "multiprocessing .multiprocessing",
    "torch.nn": "nn .layers",
    "torch.nn.attention": ".backends:attention",
    "torch.nn.common_types": ".layers:common_types",
    "torch.nn.functional": "nn.functional .functional",
    "torch.nn.init": "nn.init .layers:init",
    "torch.nn.modules": "nn .layers",
    "torch.nn.parallel": ".parallel",
    "torch.nn.parallel.distributed": ".parallel",
    "torch.nn.utils.clip_grad": "nn.utils",
    "torch.onnx": ".onnx",
    "torch.optim": "nn.optim",
    "torch.optim.lr_scheduler": "nn.optim.lr_scheduler .optim",
    "torch.optim.optimizer": "nn.optim .optim",
    "torch.profiler": ".backends:profiler",
    "torch.random": ".random",
    "torch.serialization": ".serialization",
    "torch.sparse": "autograd_core.sparse .synonyms:sparse",
    "torch.special": "autograd_core.special",
    "torch.testing": ".testing",
    "torch.types": ".root:types",
    "torch.utils": "",
    "torch.utils.checkpoint": ".checkpoint",
    "torch.utils.data": "nn.data",
    "torch.utils.data.distributed": "nn.data",
    "torch.utils.model_zoo": "",
    "torch.utils.tensorboard": "nn.tensorboard",
    "torch.utils.tensorboard.writer": "nn.tensorboard",
    "torch.version": ".backends:version",
    "torch.xpu": ".backends:unavailable",
    "torch._dynamo": ".jit:compiler",
    "torchvision": "nn.vision .backends:torchvision",
}
SOURCES |= {
    f"torch.nn.modules.{name}": SOURCES["torch.nn"]
    for name in ("activation", "batchnorm", "container", "conv", "instancenorm", "loss", "normalization", "padding",
                 "pooling", "sparse", "upsampling", "utils")
}  # fmt: skip
# In these packages, PyTorch defines a class in a submodule of the same name, such as `torch.optim.adam.Adam`.
PACKAGES_WITH_CLASS_MODULES = (
    "torch.amp", "torch.autograd", "torch.distributions", "torch.nn", "torch.nn.modules", "torch.optim",
    "torch.utils.data", "torchvision.datasets", "torchvision.models",
)  # fmt: skip


def describe_missing_name(owner: str, name: str, candidates: Iterable[str]) -> str:
    """Return the error message for `owner.name`, which suggests the most similar of `candidates`."""
    public_names = {candidate.lower(): candidate for candidate in candidates if not candidate.startswith("_")}
    matches = [f"{owner}.{public_names[match]}" for match in get_close_matches(name.lower(), public_names, 3)]
    suggestion = f"; the nearest that it has: {', '.join(matches)}" if matches else ""
    return f"autograd-core, which is running in place of PyTorch, does not implement {owner}.{name}{suggestion}"


def _make_namespace(path: str, sources: list[Any]) -> ModuleType:
    """Return a module that has the public names of `sources`, and finds any other on first access."""
    members = {name: getattr(source, name) for source in sources for name in _list_public_names(source)}
    members = {
        name: member
        for name, member in members.items()
        if not isinstance(member, ModuleType) and f"{path}.{name}" not in SOURCES
    }
    module = ModuleType(path)
    missing: dict[str, str] = {}  # error messages by name, since hasattr may ask in a loop

    def load_member(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {path!r} has no attribute {name!r}")
        if name not in missing:
            try:
                member = vars(module)[name] = _find_member(module, sources, name)
                return member
            except AttributeError as error:
                missing[name] = str(error)
        raise AttributeError(missing[name], name="")

    vars(module).update(members, __all__=list(members), __getattr__=load_member, __path__=[], __package__=__package__)
    return module


def _find_member(module: ModuleType, sources: list[Any], name: str) -> Any:
    parent_path, path = module.__name__, f"{module.__name__}.{name}"
    if path in SOURCES:
        return _load_namespace(path)
    for source in reversed(sources):
        if not hasattr(source, name) and hasattr(source, "__path__") and find_spec(f"{source.__name__}.{name}"):
            import_module(f"{source.__name__}.{name}")
        if hasattr(source, name):
            member = getattr(source, name)
            if isinstance(member, ModuleType) and member.__name__ in sys.stdlib_module_names:  # the source's own import
                continue
            return _make_namespace(path, [member]) if isinstance(member, ModuleType) else member
    class_names = [member.lower() for member in module.__all__ if member[0].isupper()]
    if parent_path in PACKAGES_WITH_CLASS_MODULES and name.islower() and name.replace("_", "") in class_names:
        return _make_namespace(path, sources)
    submodules = [row.rpartition(".")[2] for row in SOURCES if row.rpartition(".")[0] == parent_path]
    # `name` stops Python from appending a suggestion of its own.
    raise AttributeError(describe_missing_name(parent_path, name, [*module.__all__, *submodules]), name="")


def _list_public_names(source: Any) -> list[str]:
    return getattr(source, "__all__", None) or [name for name in vars(source) if not name.startswith("_")]


def _import_source(source: str) -> Any:
    module_name, _, attribute = source.partition(":")
    module = import_module(module_name, f"{__package__}.modules")
    return getattr(module, attribute) if attribute else module


@cache
def _load_namespace(path: str) -> ModuleType:
    return _make_namespace(path, [_import_source(source) for source in SOURCES[path].split()])


def get_namespace(path: str) -> ModuleType:
    """Return the module that has the dotted `path` in PyTorch. Raises AttributeError if there is none."""
    parent_path, _, name = path.rpartition(".")
    if not parent_path:
        return _load_namespace(path)
    member = getattr(get_namespace(parent_path), name)
    if isinstance(member, ModuleType):
        return member
    raise AttributeError(f"{path} is not a module in autograd-core: use `from {parent_path} import {name}`")
