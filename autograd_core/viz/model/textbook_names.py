"""The names that a textbook gives to the values of a network, such as s⁽ˡ⁾ = w⁽ˡ⁾ x⁽ˡ⁻¹⁾ + b⁽ˡ⁾."""

from collections.abc import Iterable, Iterator
from typing import Any

from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.patterns import find_attention_operands, is_unit_reshape, skip_unit_reshapes
from autograd_core.viz.model.snapshot import LOSS_NAME, Snapshot
from autograd_core.viz.model.typesetting import SUPERSCRIPTS

NORM_OPS = ("batch_norm", "fixed_norm", "layer_norm")
LABELED_LOSS_OPS = (
    "cross_entropy", "cross_entropy_rows", "picked_sum", "hinge_sum", "binary_cross_entropy", "logistic_loss",
    "mean_loss",
)  # fmt: skip
RESIDUAL_LOSS_OPS = ("square", "abs", "huber", "gaussian_nll", "normal_log_prob")
SPREAD_NAMES = {"gaussian_nll": "σ²", "normal_log_prob": "σ"}  # of the second operand
SPREAD_NAMES_WITH_SIGMOID = {"gaussian_nll": "var", "normal_log_prob": "std"}  # where σ denotes the sigmoid
Proposals = Iterator[tuple[Any, str]]  # an operand, which may be None or a static argument, and a name for it


def _format_layer_number(number: int) -> str:
    return "".join(SUPERSCRIPTS[character] for character in f"({number})")


def _number_layers(vertices: list[Vertex]) -> Iterator[tuple[Vertex, str]]:
    """Yield each vertex with its superscript, which is empty if there is only one."""
    for number, vertex in enumerate(vertices, 1):
        yield vertex, _format_layer_number(number) if len(vertices) > 1 else ""


def _propose_for_leaves(operands: list[Any], letters: Iterable[str], suffix: str) -> Proposals:
    pairs = zip(map(skip_unit_reshapes, operands), letters)
    return ((x, letter + suffix) for x, letter in pairs if type(x) is Vertex and x.op is None)


def _propose_loss_names(vertex: Vertex, has_sigmoid: bool) -> Proposals:
    first = vertex.operands[0]
    if vertex.op_name in LABELED_LOSS_OPS and vertex.operands[1].node is None and vertex.operands[1].shape:
        yield vertex.operands[1], "y"
    if vertex.op_name == "binary_cross_entropy" and first.op_name == "sigmoid":
        yield first, "p"
    is_square = vertex.op_name == "pow" and vertex.operands[1].literal == 2
    if (is_square or vertex.op_name in RESIDUAL_LOSS_OPS) and first.op_name == "sub":
        prediction, target = sorted(first.operands, key=lambda x: x.node is None)
        if target.node is None and target.shape:
            yield target, "y"
            if vertex.op_name in SPREAD_NAMES:
                yield prediction, "μ"
    if vertex.op_name in SPREAD_NAMES and vertex.operands[1].shape:
        yield vertex.operands[1], (SPREAD_NAMES_WITH_SIGMOID if has_sigmoid else SPREAD_NAMES)[vertex.op_name]


def _propose_layer_names(snapshot: Snapshot) -> Proposals:
    layers = [vertex for vertex in snapshot.vertices if vertex.op_name in ("linear", "conv2d")]
    for number, (s, suffix) in enumerate(_number_layers(layers), 1):
        yield from _propose_for_leaves(s.operands, "x", suffix and _format_layer_number(0))
        yield from _propose_for_leaves(s.operands[1:], "wb", suffix)
        is_reshaped = s.op_name == "conv2d" and len(s.uses) == 1 and is_unit_reshape(s.first_user)
        s = s.first_user if is_reshaped and s.first_user.op_name == "reshape" else s  # as after a 1-d convolution
        yield s, "s" + suffix
        preactivation = s.first_user if len(s.uses) == 1 and s.first_user.op_name in NORM_OPS else s
        if len(preactivation.uses) == 1 and preactivation.first_user.is_activation:
            yield preactivation.first_user, "x" + _format_layer_number(number)


def _find_affine_parameters(vertex: Vertex) -> list[Any]:
    """Return the scale and shift of a normalization layer whose result is `vertex`, or [] for another vertex."""
    if vertex.op_name in NORM_OPS:
        return vertex.operands[1:3]
    if vertex.op_name == "multiply_add" and vertex.operands[1].op_name == "standardize":
        return vertex.operands[::-2]
    return []


def _find_queries_keys_values(vertex: Vertex) -> list[Any]:
    if vertex.op_name == "attention":
        return [vertex.operands[position] for position in (0, 2, 1)]
    return (find_attention_operands(vertex) or [])[:3]


def propose_textbook_names(snapshot: Snapshot) -> Proposals:
    """Yield names in order of priority. The caller skips a vertex that has a name, and a name that is in use."""
    vertices = snapshot.computed_vertices
    if snapshot.root.size == 1:
        yield snapshot.root, LOSS_NAME
    has_sigmoid = any(vertex.op_name == "sigmoid" for vertex in vertices)
    for vertex in vertices:
        if vertex.has_registered_op:
            yield from _propose_loss_names(vertex, has_sigmoid)
    yield from _propose_layer_names(snapshot)
    for norm, suffix in _number_layers([vertex for vertex in vertices if _find_affine_parameters(vertex)]):
        yield from _propose_for_leaves(norm.operands, "x" if norm.op_name in NORM_OPS else "", "")
        yield from _propose_for_leaves(_find_affine_parameters(norm), "γβ", suffix)
        yield norm, "z" + suffix
    for attention, suffix in _number_layers([vertex for vertex in vertices if _find_queries_keys_values(vertex)]):
        yield from zip([*_find_queries_keys_values(attention), attention], [letter + suffix for letter in "QKVo"])
    for recurrence, suffix in _number_layers([vertex for vertex in vertices if vertex.op_name == "recur"]):
        yield from _propose_for_leaves(recurrence.operands[1:], ["h₀", "U", "d"], suffix)
    for dropout, suffix in _number_layers([vertex for vertex in vertices if vertex.op_name == "dropout"]):
        yield dropout.operands[1], "m" + suffix
