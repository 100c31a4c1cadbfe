"""Annotations on a graph that do not affect gradient values: tensor names, and the layer call that made each node."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import finalize, ref

from numpy import ndarray

from autograd_core.graph import Node
from autograd_core.op import Tracer, Value


class TypesetName(str):
    """A name that also has a LaTeX form. It is a `str`, so it is stored, copied and pickled wherever a name is."""

    latex: str

    def __new__(cls, text: str, latex: str = "") -> "TypesetName":
        name = super().__new__(cls, text)
        name.latex = latex
        return name


def set_metadata(node: Node, **entries: Any) -> None:
    node.metadata = entries if node.metadata is None else node.metadata | entries


def get_metadata(node: Node, key: str) -> Any:
    return None if node.metadata is None else node.metadata.get(key)


def note_call(output: Any, layer: object, since: int) -> None:
    """Record that a call of `layer` produced `output`, so that `draw` can collapse the call's ops into one box.

    Args:
        output: A tensor, or nested tuples, lists and dicts of tensors.
        since: The sequence number that `ag.blocks.tick()` returned before the call.
    """
    if isinstance(output, Tracer):
        node = output._node  # type: ignore[attr-defined]
        if node is not None and node.order < since:
            if node.metadata is None:
                node.metadata = {"call": (ref(layer), type(layer), since, None)}
            else:  # the last field links to the call of an inner layer that returned the same output
                node.metadata["call"] = (ref(layer), type(layer), since, node.metadata.get("call"))
    elif isinstance(output, tuple | list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            note_call(item, layer, since)


def iter_layer_calls(node: Node) -> Iterator[tuple[Any, type, int]]:
    """Yield (layer, its class, the call's start sequence number) for each layer that returned `node`.

    The layer is None if it has been garbage-collected.
    """
    call = get_metadata(node, "call")
    while call:
        layer_ref, cls, start_sequence_number, call = call
        yield layer_ref(), cls, start_sequence_number


# A tensor that does not require grad has no node, and a graph saves only its value. So its name is keyed by the value.
# An array is identified by its memory, which a reshape of it shares and keeps alive.


class MemoryRegion(NamedTuple):
    """The location of an array's elements. Arrays that differ only by a reshape have the same region."""

    address: int
    size: int
    strides: tuple[int, ...] | None  # None if C-contiguous


_array_names: dict[int, dict[MemoryRegion, dict[tuple[int, ...], str | None]]] = {}  # by base array id, region, shape
_scalar_names: deque[tuple[Value, str | None]] = deque(maxlen=1024)  # bounded, as scalars support no weak references


def _get_base_array(array: ndarray) -> ndarray:
    return array.base if type(array.base) is ndarray else array


def _get_memory_region(array: ndarray) -> MemoryRegion:
    interface = array.__array_interface__
    return MemoryRegion(interface["data"][0], array.size, interface["strides"])


def set_display_name(node: Node | None, value: Value, name: str | None) -> None:
    """Attach `name` to `node`, or to `value` if there is no node."""
    if node is not None:
        set_metadata(node, name=name)
    elif type(value) is ndarray:
        base = _get_base_array(value)
        if id(base) not in _array_names:
            _array_names[id(base)] = {}
            finalize(base, _array_names.pop, id(base))
        _array_names[id(base)].setdefault(_get_memory_region(value), {})[value.shape] = name
    else:
        _scalar_names.append((value, name))


def _find_array_name(array: ndarray) -> tuple[str | None, tuple[int, ...]]:
    regions = _array_names.get(id(_get_base_array(array)))
    names = regions.get(_get_memory_region(array)) if regions else None
    if not names:
        return None, ()
    shape = array.shape if array.shape in names else next(iter(names))
    return names[shape], shape


def propagate_name(value: Value, converted: Value) -> None:
    if _array_names and converted is not value and type(value) is ndarray and (name := _find_array_name(value)[0]):
        set_display_name(None, converted, name)


class ConstantNames:
    """The current names of the tensors that have no node."""

    def __init__(self) -> None:
        self._scalars = {id(scalar): (scalar, name) for scalar, name in tuple(_scalar_names)}

    def find(self, value: Value) -> tuple[str | None, tuple[int, ...]]:
        """Return the name of `value`, or of the array that it is a reshape of, and the shape of the named array."""
        if type(value) is ndarray:
            return _find_array_name(value)
        return self._scalars[id(value)][1] if id(value) in self._scalars else None, ()


def shift_layer_calls(metadata: dict[str, Any] | None, offset: int) -> dict[str, Any] | None:
    """Return a copy of a node's `metadata` with `offset` added to the start sequence number of each layer call."""
    return metadata and metadata | {"call": _shift_call(metadata.get("call"), offset)}


def _shift_call(call: Any, offset: int) -> Any:
    return call and (*call[:2], call[2] + offset, _shift_call(call[3], offset))
