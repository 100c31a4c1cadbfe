"""Run a PyTorch program on autograd-core: `python -m nn.torchlike script.py [arguments]`."""

import argparse
import builtins
import os
import runpy
import socket
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import nn
from nn.parallel.communicator import all_gather_objects, rank, world_size
from nn.torchlike.aliases import install_aliases
from nn.torchlike.namespaces import describe_missing_name
from nn.torchlike.patches.tensors import LIBRARY_PREFIXES


def add_library_note(error: AttributeError | TypeError) -> None:
    """Name autograd-core in an error about an attribute or a keyword that PyTorch may have."""
    if isinstance(error, TypeError):
        if "unexpected keyword argument" in str(error):
            error.add_note("autograd-core is running in place of PyTorch, and may not implement this argument")
    elif error.name:
        cls = error.obj if isinstance(error.obj, type) else type(error.obj)
        # On a program's own Module, most missing attributes are the program's mistakes.
        is_module_method = issubclass(cls, nn.Module) and error.name.startswith(("_", "register_", "share_", "to_"))
        if is_module_method or cls.__module__.startswith(LIBRARY_PREFIXES):
            error.add_note(describe_missing_name(cls.__name__, error.name, dir(cls)))


def reject_shadowed_import(directory: str) -> None:
    """If `directory` has its own module `nn`, make the program's `import nn` raise instead of returning ours."""
    spec = PathFinder.find_spec("nn", [directory])
    if spec is None or spec.origin is None or Path(spec.origin).samefile(nn.__file__):
        return
    original_import = builtins.__import__

    def import_module(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        importer = (globals or {}).get("__name__", "nn")
        if level == 0 and name.partition(".")[0] == "nn" and not f"{importer}.".startswith(LIBRARY_PREFIXES):
            raise ImportError(f"{spec.origin} has the same name as autograd-core's package nn: rename it")
        return original_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_module


def run_program() -> None:
    parser = argparse.ArgumentParser(prog="python -m nn.torchlike", description=__doc__.partition(":")[0] + ".")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [arguments]")
    options = parser.parse_args()
    if not options.command:
        parser.error("the path of a script is required")
    program = options.command[0]
    if program.endswith(".ipynb"):
        parser.error(f"{program} is a notebook: call nn.torchlike.install_aliases() in its first cell")
    if not options.is_module:
        if not Path(program).exists():
            parser.error(f"the script {program} does not exist")
        if not sys.flags.safe_path:  # as `python script.py` does, in place of the working directory
            sys.path[0] = str(Path(program).resolve().parent)
    sys.argv, program_directory = options.command, sys.path[0]
    if world_size() > 1:  # the variables that torchrun sets
        hosts = all_gather_objects(socket.gethostname())
        local_rank, local_size = hosts[: rank()].count(hosts[rank()]), hosts.count(hosts[rank()])
        variables = {"RANK": rank(), "WORLD_SIZE": len(hosts), "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": local_size}
        os.environ.update({name: str(value) for name, value in variables.items()})
    install_aliases()
    reject_shadowed_import(program_directory)
    try:
        if options.is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except (AttributeError, TypeError) as error:
        add_library_note(error)
        raise


if __name__ == "__main__":
    run_program()
