"""Make `import torch` and `import torchvision` resolve to this library, in this process and in its children."""

import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from nn.data import workers
from nn.torchlike.namespaces import get_namespace
from nn.torchlike.patches import apply_patches

ALIASED_PACKAGES = ("torch", "torchvision")
STUB_DIRECTORY = str(Path(__file__).with_name("import_stubs"))
LIBRARY_DIRECTORY = str(Path(__file__).parents[2])


class AliasImporter(MetaPathFinder, Loader):
    """Imports every module of the aliased packages from `namespaces`, so that none comes from an installed PyTorch."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname.partition(".")[0] in ALIASED_PACKAGES else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        try:
            return get_namespace(spec.name)
        except AttributeError as error:
            # Without `name=`, because `from torch import x` would then replace this message with its own.
            raise ModuleNotFoundError(*error.args) from None

    def exec_module(self, module: ModuleType) -> None:
        pass


_importer = AliasImporter()


def install_aliases() -> None:
    """Make `torch`, `torchvision` and their submodules import as autograd-core, here and in child processes.

    Call it before the first `import torch`. It lasts until the process exits, and a second call does nothing.
    """
    if _importer in sys.meta_path:
        return
    for name in ALIASED_PACKAGES:
        if name in sys.modules and not str(getattr(sys.modules[name], "__file__", "")).startswith(STUB_DIRECTORY):
            raise RuntimeError(
                f"install_aliases: {name} is already imported: call install_aliases() before `import {name}`, "
                "after restarting the kernel if this is a notebook"
            )
    apply_patches()
    workers.initializers.append(install_aliases)
    sys.meta_path.insert(0, _importer)
    # A child process starts without the importer. It inherits `sys.path` from multiprocessing, or else PYTHONPATH, and
    # finds a stub there that calls this function.
    sys.path[:] = dict.fromkeys([STUB_DIRECTORY, *sys.path, LIBRARY_DIRECTORY])
    inherited_paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([STUB_DIRECTORY, *inherited_paths]))


def replace_stub(name: str) -> None:
    """Install the aliases, and replace the stub module `name`, which is being imported, with its alias."""
    install_aliases()
    del sys.modules[name]
    __import__(name)
