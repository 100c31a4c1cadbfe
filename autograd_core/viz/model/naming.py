"""Naming of vertices. In order of priority: user names, module paths, textbook names, automatic names."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import on_host
from autograd_core.dtypes import is_floating
from autograd_core.eager.metadata import ConstantNames, TypesetName, get_metadata
from autograd_core.op import NUMBER_TYPES
from autograd_core.tensors import Tensor
from autograd_core.viz.model.call_site import Variables, find_caller_variables, is_module
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.number_format import escape_unprintable, format_subscript
from autograd_core.viz.model.snapshot import Snapshot
from autograd_core.viz.model.textbook_names import propose_textbook_names
from autograd_core.viz.model.typesetting import convert_latex_to_text

MAX_COMPARISONS = 100  # limits matching by value: constants at each end of a graph, and rows of an array
OPS_WITH_INTERNAL_CONSTANTS = ("dropout", "batch_norm", "fixed_norm", "normalize")
AUTOMATIC_PREFIXES = {
    VertexKind.COMPUTED: "v",
    VertexKind.PARAMETER: "p",
    VertexKind.INPUT: "a",
    VertexKind.CONSTANT: "c",
}


def take_snapshot(tensor: Tensor, function_name: str) -> Snapshot:
    """Return a snapshot of the graph of `tensor` with its vertices named. `function_name` prefixes error messages."""
    snapshot, variables = Snapshot(tensor, function_name), find_caller_variables()
    for vertex in snapshot.vertex_by_node.values():
        owner = vertex.tensor
        _set_name_if_unnamed(vertex, (owner is not None and owner.name) or get_metadata(vertex.node, "name"))
    for name, obj in [("", tensor), *variables]:
        if isinstance(obj, Tensor) and obj._node in snapshot.vertex_by_node:
            vertex = snapshot.vertex_by_node[obj._node]
            _set_name_if_unnamed(vertex, obj.name or name)
            vertex.value = on_host(obj._value) if vertex.value is None else vertex.value
    for vertex in snapshot.vertices:
        vertex.is_user_named = vertex.is_named
    snapshot.hide_linear_reshapes()
    parameter_paths = _assign_module_paths(snapshot, variables)
    _name_constants(snapshot, variables, parameter_paths)
    _assign_textbook_names(snapshot, parameter_paths)
    _name_parameters(snapshot, parameter_paths)
    _assign_automatic_names(snapshot)
    return snapshot


def _set_name_if_unnamed(vertex: Vertex, name: Any) -> None:
    if name and not vertex.is_named:
        vertex.name, vertex.is_named = escape_unprintable(name), True
        if isinstance(name, TypesetName):
            vertex.name = TypesetName(convert_latex_to_text(name.latex) or vertex.name, name.latex)


def _assign_module_paths(snapshot: Snapshot, variables: Variables) -> dict[int, str]:
    """Set the path of each module call. Return the path of each parameter, by the id of its node or value."""
    outermost = {id(x.calls[0].module): x.calls[0].module for x in snapshot.vertices if x.calls}
    outermost.pop(id(None), None)
    models = [(name, obj) for name, obj in variables if is_module(obj)]
    models += [("", module) for module in outermost.values()]
    models.sort(key=lambda entry: -len(list(entry[1].named_modules())))  # a model precedes its submodules
    node_ids = {id(node) for node in snapshot.vertex_by_node}
    modules: dict[int, tuple[str, str]] = {}
    parameters: dict[int, tuple[str, str]] = {}
    for name, model in models:
        for path, module in model.named_modules():
            modules.setdefault(id(module), (name, path))
        for path, parameter in model.named_parameters():
            parameters.setdefault(id(parameter._node or parameter._value), (name, path))
    is_single_model = len({name for key, (name, _) in parameters.items() if key in node_ids}) == 1

    def join_path(model_name: str, path: str) -> str:
        return escape_unprintable(path if path and is_single_model else ".".join(filter(None, (model_name, path))))

    for call in snapshot.calls:
        call.path = join_path(*modules.get(id(call.module), ("", "")))
    return {key: join_path(*entry) for key, entry in parameters.items()}


def _is_user_data(constant: Vertex) -> bool:
    """Guess whether an unnamed constant is the user's data, as opposed to an array that the library created."""
    user, position = constant.uses[0]
    if position == 0 and user.op_name in ("linear", "conv2d"):
        recurrent_ops = [x for x in user.users if x.op_name == "recur"]
        # A flip marks the reversed copy that a bidirectional layer makes of its input.
        return not any(successor.op_name == "flip" for x in recurrent_ops for successor in x.users)
    if user.op_name == "cross_entropy":
        return True
    return bool(constant.shape) and not user.calls and user.op_name not in OPS_WITH_INTERNAL_CONSTANTS


def _name_constants(snapshot: Snapshot, variables: Variables, parameter_paths: dict[int, str]) -> None:
    """Name the vertices that have no node, which can be identified only by their data."""
    arrays = [(x.name or name, x._value) for name, x in variables if isinstance(x, Tensor) and x._node is None]
    arrays += [(name, x) for name, x in variables if type(x) is np.ndarray and x.dtype.kind in "fiubc"]
    explicit_names, variable_names = ConstantNames(), {id(value): name for name, value in reversed(arrays)}
    constants = [vertex for vertex in snapshot.vertices if vertex.node is None]
    for index, vertex in enumerate(constants):
        if path := parameter_paths.get(id(vertex.value)):  # a frozen parameter
            _set_name_if_unnamed(vertex, path)
            continue
        name, shape = explicit_names.find(vertex.value)
        if shape == vertex.shape:
            _set_name_if_unnamed(vertex, name)
        _set_name_if_unnamed(vertex, variable_names.get(id(vertex.value)))
        if name and not vertex.is_named:
            _set_name_if_unnamed(vertex, name)
            vertex.original_shape = shape
        is_data = _is_user_data(vertex)
        is_literal = type(vertex.value) in NUMBER_TYPES or (not vertex.shape and bool(vertex.first_user.shape))
        is_identifiable = not is_literal and (is_data or vertex.value is not None)
        if not vertex.is_named and is_identifiable and min(index, len(constants) - index) < MAX_COMPARISONS:
            _name_by_value(vertex, arrays, is_data)
        if vertex.is_named or is_data:
            vertex.kind = VertexKind.INPUT


def _name_by_value(vertex: Vertex, arrays: Variables, is_data: bool) -> None:
    """Name `vertex` after the array, or the row of an array, that has the same elements, if the match is unique."""
    value = vertex.value
    matches = [
        (name, x) for name, x in arrays if np.shape(x) == vertex.shape and (value is None or _has_elements(x, value))
    ]
    if not matches and is_data and value is not None:
        matches = [(name, x) for name, x in arrays if np.size(x) == vertex.size and _has_elements(x, value)]
        matches = matches or [row for name, x in arrays for row in _find_matching_rows(value, name, np.asarray(x))]
    if len(matches) > 1 and value is not None:
        matches = [(name, x) for name, x in matches if np.may_share_memory(x, value)]
    if len(matches) == 1:
        _set_name_if_unnamed(vertex, matches[0][0])
        vertex.original_shape = np.shape(matches[0][1])


def _find_matching_rows(value: np.ndarray, name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for axis, index_prefix in zip(range(array.ndim - 1), ("", ":, ")):
        rows = np.moveaxis(array, axis, 0)
        if 0 < array.size == value.size * len(rows) and len(rows) <= MAX_COMPARISONS:
            for index, row in enumerate(rows):
                if _has_elements(row, value):
                    yield f"{name}[{index_prefix}{index}]", row


def _has_elements(candidate: Any, expected: Any) -> bool:
    """Return whether `candidate` equals `expected`, ignoring a reshape and a cast to the float dtype of `expected`."""
    candidate, expected = np.ravel(candidate), np.ravel(expected)
    with np.errstate(all="ignore"):
        return np.array_equal(candidate.astype(expected.dtype) if is_floating(expected.dtype) else candidate, expected)


def _assign_textbook_names(snapshot: Snapshot, parameter_paths: dict[int, str]) -> None:
    used_names = {vertex.name for vertex in snapshot.vertices}
    for vertex, name in propose_textbook_names(snapshot):
        if type(vertex) is not Vertex or vertex.is_named or name in used_names:
            continue
        path = parameter_paths.get(id(vertex.node), "")
        if re.fullmatch(r"(\d+\.)*(weight|bias)|", path):  # the user did not choose a path like "0.weight"
            vertex.name, vertex.is_named = name, True
            used_names.add(name)


def _name_parameters(snapshot: Snapshot, parameter_paths: dict[int, str]) -> None:
    """Name the leaves that require grad by their paths, and reclassify those that are inputs."""
    leaves = [vertex for vertex in snapshot.vertices if vertex.kind is VertexKind.PARAMETER]
    has_modules = any(id(leaf.node) in parameter_paths for leaf in leaves)
    for leaf in leaves:
        _set_name_if_unnamed(leaf, parameter_paths.get(id(leaf.node)))
    # Without modules, only the name distinguishes an input from a parameter. A wrong guess affects only the drawing.
    has_weights = has_modules or any(re.match(r"[wWb]|theta|[θγβ]|$", leaf.name) for leaf in leaves)
    for leaf in leaves:
        is_input = not has_weights or re.fullmatch(r"(x|X|inputs?)[\d_]*(⁽.*⁾)?", leaf.name)
        if id(leaf.node) not in parameter_paths and (is_input or (has_modules and type(leaf.tensor) is Tensor)):
            leaf.kind = VertexKind.INPUT


def _assign_automatic_names(snapshot: Snapshot) -> None:
    """Name the remaining vertices v₁, v₂ and so on, and add a subscript to duplicate names."""
    name_counts = Counter(vertex.name for vertex in snapshot.vertices if vertex.is_named)
    latex_counts = Counter(vertex.latex for vertex in snapshot.vertices if isinstance(vertex.name, TypesetName))

    def generate_names(prefix: str) -> Iterator[str]:
        return (name for number in count(1) if (name := prefix + format_subscript(number)) not in name_counts)

    generators: dict[str, Iterator[str]] = {}
    for vertex in snapshot.vertices:
        if vertex.is_named and (name_counts[vertex.name] == 1 or (vertex.node is None and not vertex.shape)):
            continue
        if vertex.kind is VertexKind.CONSTANT and not vertex.shape:
            continue  # a scalar constant is shown as a literal
        prefix = vertex.name or AUTOMATIC_PREFIXES[vertex.kind]
        if not vertex.name and vertex.node is None and vertex.first_user.op_name == "cross_entropy":
            prefix = "y"
        if prefix not in generators:
            generators[prefix] = generate_names(prefix)
        name = next(generators[prefix])
        has_unique_latex = isinstance(vertex.name, TypesetName) and latex_counts[vertex.latex] == 1
        vertex.name = TypesetName(name, vertex.latex) if has_unique_latex else name
        name_counts[vertex.name] = 1
