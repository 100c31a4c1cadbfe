"""Modules that contain other modules or parameters."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from weakref import WeakKeyDictionary

from autograd_core import Tensor
from nn.module import Module, Parameter


def _get_layers(container: Module) -> dict[str, Module]:
    return {name: value for name, value in vars(container).items() if isinstance(value, Module)}


def _suggest_fix(value: Any) -> str:
    if isinstance(value, type):
        return ": instantiate the class, as in nn.ReLU()"
    if isinstance(value, list | tuple):
        return ": unpack it with *"
    return ": use a layer, such as nn.ReLU() for F.relu" if callable(value) else ""


# Maps each ModuleList to its attribute count and its layer names, so that indexing and appending take constant time.
# Stored outside the instance because it is not part of the module's state.
_layer_name_cache: WeakKeyDictionary[Module, tuple[int, list[str]]] = WeakKeyDictionary()


class ModuleList(Module):
    """A list of modules, registered under the names "0", "1" and so on.

    An `nn.Module` also registers the modules in a built-in list; a `torchlike.nn.Module` needs this class.

    Example:
        >>> layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(3))
        >>> len(layers), layers[-1]
        (3, Linear(2, 2))
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _get_layer_names(self) -> list[str]:
        if (cached := _layer_name_cache.get(self)) is None or cached[0] != len(vars(self)):
            cached = _layer_name_cache[self] = len(vars(self)), list(_get_layers(self))
        return cached[1]

    def __setattr__(self, name: str, value: Any) -> None:
        names, is_new, was_layer = (
            self._get_layer_names(),
            name not in vars(self),
            isinstance(vars(self).get(name), Module),
        )
        super().__setattr__(name, value)
        if is_new:
            if isinstance(value, Module):
                names.append(name)
            _layer_name_cache[self] = len(vars(self)), names
        elif was_layer != isinstance(value, Module):
            del _layer_name_cache[self]

    def add_module(self, name: str, module: Module) -> None:
        """Add `module`, which must be a Module instance, under `name`."""
        if not isinstance(module, Module):
            raise TypeError(
                f"{type(self).__name__}: item {name!r} must be a Module instance, got {module!r}{_suggest_fix(module)}"
            )
        super().add_module(name, module)

    def append(self, module: Module) -> Self:
        """Add `module` at the end, and return the list."""
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add each of `modules` at the end, and return the list."""
        index = len(self)
        for module in modules:
            while hasattr(self, str(index)):  # a slice of a Sequential keeps the original names
                index += 1
            self.add_module(str(index), module)
        return self

    def _replace_layers(self, modules: list[Module]) -> None:
        """Make `modules` the layers, numbered from "0"."""
        layers = ModuleList(modules)  # validates them before anything is removed
        for name in list(_get_layers(self)):
            delattr(self, name)
        _layer_name_cache.pop(self, None)
        self.extend(layers)

    def insert(self, index: int, module: Module) -> Self:
        """Insert `module` before position `index`, renumber the layers, and return the list."""
        modules = list(self)
        modules.insert(index, module)
        self._replace_layers(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove the layer or the slice at `key`, renumber the others, and return it."""
        removed = self[key]
        del self[key]
        return removed

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._replace_layers(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(list(modules))

    def __add__(self, modules: Iterable[Module]) -> "ModuleList":
        return (Sequential() if isinstance(self, Sequential) else ModuleList()).extend([*self, *modules])

    def __len__(self) -> int:
        return len(self._get_layer_names())

    def __iter__(self) -> Iterator[Module]:
        return iter(_get_layers(self).values())

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(list(self)[index]) if isinstance(index, slice) else vars(self)[self._get_layer_names()[index]]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._get_layer_names()[index], module)


class Sequential(ModuleList):
    """A container that passes the output of each layer to the next.

    Args:
        layers: The modules in order, or one dict that maps names to modules.

    Example:
        >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        >>> model(ag.ones(5, 4)).shape
        (5, 2)
        >>> model[0]
        Linear(4, 8)
    """

    def __init__(self, *layers: Any) -> None:
        is_mapping = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if is_mapping else enumerate(layers):
            self.add_module(str(name), layer)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(_get_layers(self).items())[index]))
        return super().__getitem__(index)

    def forward(self, x: Any) -> Any:
        for layer in tuple(self.__dict__.values()):  # three times as fast as `for layer in self`
            if isinstance(layer, Module):
                x = layer(x)
        return x


class ParameterList(Module):
    """A list of parameters, which wraps any other tensor in a Parameter.

    An `nn.Module` also registers the parameters in a built-in list; a `torchlike.nn.Module` needs this class.
    """

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self._count = 0
        self.extend(() if values is None else values)

    def append(self, value: Tensor) -> Self:
        """Add `value` at the end, and return the list."""
        self._count += 1
        self[-1] = value
        return self

    def extend(self, values: Iterable[Tensor]) -> Self:
        """Add each of `values` at the end, and return the list."""
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[Tensor]) -> Self:
        return self.extend(values)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Parameter]:
        return (self[index] for index in range(self._count))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return vars(self)[str(range(self._count)[index])]

    def __setitem__(self, index: int, value: Tensor) -> None:
        setattr(self, str(range(self._count)[index]), value if isinstance(value, Parameter) else Parameter(value))


class MemberDict(Module):
    """The base class of dicts whose items are the attributes of type `member_type`."""

    member_type: type

    def _get_items(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, self.member_type)}

    def update(self, members: Any) -> None:
        """Add or replace items from a mapping, or from (name, value) pairs."""
        for name, member in dict(members).items():
            self[name] = member

    def __setitem__(self, name: str, member: Any) -> None:
        class_name = type(self).__name__
        if not isinstance(member, self.member_type):
            raise TypeError(
                f"{class_name}: the value for key {name!r} must be a {self.member_type.__name__} instance, "
                f"got {member!r}"
            )
        if hasattr(type(self), name):
            raise TypeError(f"{class_name}: key {name!r} conflicts with an attribute of the class: use another key")
        setattr(self, name, member)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return vars(self)[name]

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __contains__(self, name: str) -> bool:
        return isinstance(vars(self).get(name), self.member_type)

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_items())

    def __len__(self) -> int:
        return len(self._get_items())

    def pop(self, key: str) -> Any:
        """Remove the item `key`, and return its value."""
        member = self[key]
        delattr(self, key)
        return member

    def clear(self) -> None:
        """Remove all items."""
        for name in self:
            delattr(self, name)

    def keys(self) -> Iterable[str]:
        """Return the names."""
        return self._get_items().keys()

    def values(self) -> Iterable[Any]:
        """Return the values."""
        return self._get_items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Return the (name, value) pairs."""
        return self._get_items().items()


class ModuleDict(MemberDict):
    """A dict of modules, each registered under its key.

    An `nn.Module` also registers the modules in a built-in dict; a `torchlike.nn.Module` needs this class.

    Example:
        >>> heads = nn.ModuleDict({"mean": nn.Linear(4, 2), "log_var": nn.Linear(4, 2)})
        >>> heads["mean"](ag.ones(4)).shape
        (2,)
    """

    member_type = Module

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(() if modules is None else modules)


class ParameterDict(MemberDict):
    """A dict of parameters, which wraps any other tensor in a Parameter.

    An `nn.Module` also registers the parameters in a built-in dict; a `torchlike.nn.Module` needs this class.
    """

    member_type = Parameter

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        self.update(() if parameters is None else parameters)

    def update(self, members: Any) -> None:
        """Add or replace parameters. As in PyTorch, the keys of a mapping other than an OrderedDict are sorted."""
        needs_sort = isinstance(members, Mapping) and not isinstance(members, OrderedDict)
        super().update({name: members[name] for name in sorted(members)} if needs_sort else members)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(
            name, Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value
        )

    def get(self, key: str, default: Any = None) -> Any:
        """Return the parameter `key`, or `default` if there is none."""
        return self._get_items().get(key, default)
