"""The API reference: a page for each public module, which mkdocstrings renders from the docstrings.

Many public functions are created at import from op definitions, so static analysis of the source would miss them.
mkdocstrings reads stubs instead, which are written from the imported objects.
"""

import importlib
import inspect
import textwrap

from annotationlib import Format

from scripts.write_stubs import INTERNAL, NN_MODULES, Text
from website.tools import write_text

MODULE_NAMES = [
    "autograd_core", "autograd_core.autograd", "autograd_core.linalg", "autograd_core.blocks", "nn", "nn.functional",
    *(f"nn.{name}" for name in NN_MODULES),
]  # fmt: skip
HOOK_NAMES = {"format_hyperparameters", "reset_parameters"}  # methods of many layers that users rarely call


def is_documented(name, obj):
    is_callable = inspect.isfunction(obj) or inspect.isclass(obj)
    is_in_project = is_callable and obj.__module__.partition(".")[0] in ("autograd_core", "nn")
    return is_in_project and bool(obj.__doc__) and not name.startswith("_") and name not in INTERNAL


def format_default(value):
    if value is inspect.Parameter.empty or value is None or type(value) in (bool, int, float, str, tuple):
        return value
    return Text(getattr(value, "__name__", "") if getattr(value, "__name__", "").isidentifier() else "...")


def format_signature(function):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return inspect.Signature([x.replace(annotation=x.empty, default=format_default(x.default)) for x in parameters])


def format_docstring(obj):
    # Griffe parses doctests under "Examples", and takes "Example" for an admonition.
    return repr(inspect.cleandoc(obj.__doc__ or "").replace("\nExample:\n", "\nExamples:\n"))


def format_stub(name, obj, public_objects):
    """Return the source of a function or class. A member that has an entry elsewhere is omitted."""
    if inspect.isfunction(obj):
        return f"def {name}{format_signature(obj)}:\n    {format_docstring(obj)}"
    members = [format_docstring(obj)]
    if inspect.isfunction(obj.__init__):
        members.append(f"def __init__{format_signature(obj.__init__)}: ...")
    inherited_names = {key for base in obj.__mro__[1:] if base in public_objects for key in dir(base)}
    for key in sorted(set(dir(obj)) - inherited_names - HOOK_NAMES):
        member = inspect.getattr_static(obj, key, None)
        if isinstance(member, property) and is_documented(key, member.fget):
            members.append(f"@property\ndef {key}(self):\n    {format_docstring(member)}")
        elif is_documented(key, member) and member not in public_objects:
            members.append(format_stub(key, member, public_objects))
    return f"class {name}:\n" + textwrap.indent("\n".join(members), "    ")


def write_api_pages(pages_directory, stubs_directory):
    """Write the pages and their stubs. Return the navigation entries."""
    modules = {name: importlib.import_module(name) for name in MODULE_NAMES}
    members = {
        name: {
            key: obj
            for key in getattr(module, "__all__", dir(module))
            if is_documented(key, obj := getattr(module, key))
        }
        for name, module in modules.items()
    }
    public_objects = {obj for objects in members.values() for obj in objects.values()}
    for name, objects in members.items():
        stubs = [format_stub(key, objects[key], public_objects) for key in sorted(objects, key=str.lower)]
        source = "\n".join([format_docstring(modules[name]), *stubs])
        write_text(stubs_directory.joinpath(*name.split("."), "__init__.py"), source)
        write_text(pages_directory / f"api/{name}.md", f"# {name}\n\n::: {name}\n")
    for directory in list(stubs_directory.glob("**/*/")):  # such as nn/vision, which has only submodules here
        (directory / "__init__.py").touch()
    return [{name: f"api/{name}.md"} for name in modules]
