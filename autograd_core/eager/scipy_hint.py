"""The hint for a tensor that one of SciPy's Python functions converts to an array, which would drop its gradient."""

import sys
from importlib import import_module
from types import FrameType


def get_scipy_hint() -> str:
    """Return a hint that names the SciPy function that the user called, or "" if the conversion is not SciPy's."""
    frame: FrameType | None = sys._getframe(1)
    name = module = ""
    while frame is not None:
        module_parts = str(frame.f_globals.get("__name__")).split(".")
        if module_parts[0] == "scipy":
            name, module = frame.f_code.co_name, ".".join(module_parts[:2])
        elif name or module_parts[0] not in ("autograd_core", "numpy"):
            break
        frame = frame.f_back
    if module == "scipy.special" and name in import_module("autograd_core.special").__all__:
        return f"; scipy.special.{name} converts its arguments to NumPy arrays, so call ag.special.{name} instead"
    return f"; {module} converts its arguments to NumPy arrays, so it cannot be differentiated" if name else ""
