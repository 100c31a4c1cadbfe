"""`torch.jit`, `torch.fx` and `torch.compiler`. Scripted and traced code runs as the Python that it is."""

from types import SimpleNamespace
from typing import Any, Final

from nn.torchlike.classes import Module as ScriptModule
from nn.torchlike.modules.backends import ignore_hint

__all__ = [
    "Final", "ScriptModule", "annotate", "export", "ignore", "is_scripting", "is_tracing", "script", "script_method",
    "trace", "unused",
]  # fmt: skip


def script(obj: Any = None, *args: Any, **options: Any) -> Any:
    """Return `obj` unchanged. Without `obj`, return a decorator that does so."""
    return script if obj is None else obj


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


export = ignore = script_method = trace = unused = script
is_tracing = is_scripting
fx = SimpleNamespace(wrap=script)
compiler = SimpleNamespace(
    allow_in_graph=script, disable=script, is_compiling=is_scripting, reset=ignore_hint, config=SimpleNamespace()
)
