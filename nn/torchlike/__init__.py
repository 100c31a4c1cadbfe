"""The library under PyTorch's module paths and with PyTorch's semantics: `from nn import torchlike as torch`.

All code that exists only for compatibility with PyTorch is in this package. `namespaces` maps PyTorch's module paths to
our modules and to those in `modules/`; `aliases` makes `import torch` resolve to them.
"""

from typing import TYPE_CHECKING, Any

from nn.torchlike.aliases import install_aliases
from nn.torchlike.namespaces import get_namespace

if TYPE_CHECKING:
    from autograd_core import *
    from nn.torchlike.modules.root import *  # type: ignore[assignment]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name not in ("__all__", "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    member = globals()[name] = getattr(get_namespace("torch"), name)
    return member


def __dir__() -> list[str]:
    submodules = ["autograd", "cuda", "distributions", "func", "linalg", "nn", "optim", "utils"]
    return [*get_namespace("torch").__all__, *submodules, "install_aliases"]
