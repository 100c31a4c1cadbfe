"""The typical errors of a hand derivation, each as one changed step of the backward pass, and their replay."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from autograd_core.op import OPS, Value
from autograd_core.ops.shapes import unbroadcast_and_cast
from autograd_core.viz.explain.equations import format_forward_formula, make_backward_equations
from autograd_core.viz.explain.text_printer import TextPrinter
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.snapshot import Snapshot

REPLAY_BUDGET = 50_000_000  # elements that all replays together may process
OP_OVERHEAD = 3000  # the time of an op's Python code, in elements
MIN_REPLAYS, MAX_REPLAYS = 16, 600
MAX_SAMPLES = 32  # of a batch, that are tested as the only one
LOSS_OPS = ("cross_entropy", "logistic_loss", "square", "pow")
COMMON_ACTIVATIONS = ("sigmoid", "tanh", "relu")


class Slip(NamedTuple):
    """An error in the step that gives the gradient of the operand at `position` of `vertex`."""

    kind: str  # a value of `Verdict.slip`
    vertex: Vertex
    position: int
    apply: Callable[[Value], Value]  # replaces the VJP
    description: str
    label: str = ""  # equal for the same error in different layers, which a derivation can repeat in all of them


def _compute_slope(op_name: str, out: Value, s: Value, *parameters: Value) -> Value:
    return OPS[op_name].vjps[0](np.ones_like(s), out, s, *parameters)  # type: ignore[misc]


def _generate_wrong_slopes(vertex: Vertex, layer_values: list[Vertex]) -> Iterator[tuple[Value, str, str]]:
    """Yield each wrong derivative of an activation, its description, and its label."""
    name, s, x = vertex.op_name, vertex.operands[0], vertex
    parameters = [getattr(operand, "value", operand) for operand in vertex.operands[1:]]
    yield 1, f"it leaves out the slope of the {name} that gives {x.name}", "omitted"
    if any(value is None for value in (s.value, x.value, *parameters)):
        return

    def compute_slope_at(value: Value) -> Value:
        return _compute_slope(name, OPS[name](value, *parameters), value, *parameters)

    slope, s_value, x_value = compute_slope_at(s.value), np.asarray(s.value), np.asarray(x.value)
    yield slope**2, f"it applies the slope of the {name} twice", "twice"
    yield x_value, f"it multiplies by the {name} itself, and not by its slope", "itself"
    yield compute_slope_at(x_value), f"it takes the slope of the {name} at {x.name}, and not at {s.name}", "at output"
    in_output_form = _compute_slope(name, s_value, s_value, *parameters)
    yield in_output_form, f"its formula for the slope has {s.name} in place of {x.name}", "input as output"
    for other in (other for other in COMMON_ACTIVATIONS if other != name):
        for out, label in (OPS[other](s_value), "at input"), (x_value, "in output form"):
            yield _compute_slope(other, out, s_value), f"it uses the slope of {other}, not of {name}", other + label
    yield 1 / slope, f"it divides by the slope of the {name}", "reciprocal"
    yield 1 - slope, f"it uses 1 minus the slope of the {name}", "complement"
    if name in ("sigmoid", "tanh"):
        yield 1 - x_value, f"it takes the slope of the {name} to be 1 - {x.name}", "missing factor"
        wrong_sign = x_value * (1 + x_value) if name == "sigmoid" else 1 + x_value**2
        yield wrong_sign, f"its formula for the slope of the {name} has + in place of -", "inner sign"
    for other_value in (value for value in layer_values if value.shape == s.shape and value not in (s, x)):
        description = f"it takes the slope of the {name} at {other_value.name}, and not at {s.name}"
        yield compute_slope_at(other_value.value), description, ""
        if other_value.is_activation:
            description = f"its formula for the slope has {other_value.name} in place of {x.name}"
            yield _compute_slope(name, other_value.value, other_value.value, *parameters), description, ""


def _generate_activation_slips(vertex: Vertex, layer_values: list[Vertex]) -> Iterator[Slip]:
    for slope, description, label in _generate_wrong_slopes(vertex, layer_values):
        yield Slip("activation", vertex, 0, partial(np.multiply, slope), description, label)
    if vertex.op_name == "relu":
        description = f"it passes the gradient where that is positive, and not where {vertex.operands[0].name} is"
        yield Slip("activation", vertex, 0, lambda g: np.maximum(g, 0), description, "gradient mask")
    if len(vertex.uses) == 1 and vertex.first_user.op_name in ("linear", "matmul"):
        product, position = vertex.uses[0]
        if product.shape == vertex.shape and product.grad is not None:

            def apply_slope_first(g: Value) -> Value:
                return product.compute_operand_grad(position, vertex.compute_operand_grad(0, product.grad))

            weight_name = _skip_transpose(product.operands[1 - position]).name
            description = f"it applies the slope before the product with {weight_name}, and not after it"
            yield Slip("activation", vertex, 0, apply_slope_first, description)


def _skip_transpose(x: Vertex) -> Vertex:
    return x.operands[0] if x.op_name == "permute" and not x.is_named else x


def _is_leaf(x: Vertex) -> bool:
    return _skip_transpose(x).op is None


def _generate_product_slips(vertex: Vertex, position: int, layer_values: list[Vertex]) -> Iterator[Slip]:
    """The gradient of one factor of a product is the upstream gradient times the other factor, transposed."""
    operand, factor = vertex.operands[position], vertex.operands[1 - position]
    name = _skip_transpose(factor).name

    def replace_factor(value: Value) -> Callable[[Value], Value]:
        def apply(g: Value) -> Value:
            # A VJP reads only the shape of its own operand.
            arrays = [np.broadcast_to(0.0, operand.shape), value][:: 1 - 2 * position]
            if vertex.op_name == "matmul":
                grad = OPS["matmul"].vjps[position](g, None, *arrays)  # type: ignore[misc]
                return unbroadcast_and_cast(grad, operand.shape, grad.dtype) if value.shape == factor.shape else grad
            return g.reshape(-1, g.shape[-1]).T @ value.reshape(-1, value.shape[-1]) if position else g @ value

        return apply

    is_batch = vertex.op_name == "linear" and position == 1
    if factor.value is not None and len(factor.shape) == 2 and len(set(factor.shape)) == 1 and not is_batch:
        yield Slip("transpose", vertex, position, replace_factor(factor.value.T), f"it does not transpose {name}", "T")
        if operand.shape == vertex.shape:
            yield Slip("operand", vertex, position, lambda g: g, f"it leaves out the product with {name}", "no factor")
    for other in layer_values:
        is_comparable = len(other.shape) == len(factor.shape) and (other.shape == factor.shape or _is_leaf(operand))
        if is_comparable and other is not factor:
            description = f"it uses {_skip_transpose(other).name} in place of {name}"
            yield Slip("operand", vertex, position, replace_factor(other.value), description)


def _generate_loss_slips(vertex: Vertex) -> Iterator[Slip]:
    s = vertex.operands[0]
    if s.value is None:
        return
    if vertex.op_name == "cross_entropy":
        p, description = OPS["softmax"](s.value, (1,)), "the softmax and the logarithm together give p - y"
        yield Slip(
            "loss", vertex, 0, lambda g: g * p / len(p), f"it does not subtract the one-hot labels: {description}"
        )
        slopes = vertex.compute_operand_grad(0, np.ones((), vertex.dtype)) * p * (1 - p)
        yield Slip(
            "activation", vertex, 0, lambda g: g * slopes, f"it applies the softmax's slope again: {description}"
        )
        if (labels := vertex.operands[1]).value is not None:
            errors = (s.value - np.eye(s.shape[1])[labels.value]) / len(p)
            yield Slip(
                "loss", vertex, 0, lambda g: g * errors, f"it uses the scores {s.name} in place of their softmax"
            )
    elif vertex.op_name == "logistic_loss":
        slopes = _compute_slope("sigmoid", OPS["sigmoid"](s.value), s.value)
        description = "it applies the slope of the sigmoid again: the sigmoid and the logarithm together give p - y"
        yield Slip("activation", vertex, 0, lambda g: vertex.compute_operand_grad(0, g) * slopes, description)
    elif vertex.op_name in ("square", "pow") and s.op_name == "sub" and (prediction := s.operands[0]).shape == s.shape:
        description = f"it does not subtract {s.operands[1].name or 'the target'} from {prediction.name}"
        if prediction.value is not None and (vertex.op_name == "square" or vertex.operands[1].literal == 2):
            yield Slip("loss", vertex, 0, lambda g: 2 * g * prediction.value, description)
            for name in () if prediction.is_activation else COMMON_ACTIVATIONS:
                slope = _compute_slope(name, OPS[name](prediction.value), prediction.value)
                description = f"it applies the slope of {name} at {prediction.name}, which has no activation"
                yield Slip("activation", vertex, 0, partial(np.multiply, 2 * s.value * slope), description)


def _generate_sample_slips(vertex: Vertex, position: int) -> Iterator[Slip]:
    """The gradient of a parameter is a sum over the samples, which are the rows of `vertex`."""
    count = vertex.shape[0]

    def apply_to_sample(sample: int, g: Value) -> Value:
        mask = (np.arange(count) == sample).reshape(-1, *[1] * (len(vertex.shape) - 1))
        return vertex.compute_operand_grad(position, g * mask)

    for sample in dict.fromkeys([0, count - 1, *range(min(count, MAX_SAMPLES))]):
        description = f"it counts only sample {sample}, and not the sum over all {count} samples"
        yield Slip("sample", vertex, position, partial(apply_to_sample, sample), description)


class SlipSearch:
    """Replays the backward pass from the root of `snapshot` to the first of `descendants`, with a slip each time."""

    def __init__(self, snapshot: Snapshot, descendants: list[Vertex]) -> None:
        self.snapshot, self.descendants, self._descendant_set = snapshot, descendants, set(descendants)
        layers = [x for x in snapshot.computed_vertices if x.is_activation or x.op_name in ("linear", "matmul")]
        values = {value for layer in layers for value in (layer, *layer.inputs[:2])}
        values |= {user for layer in layers for user in layer.users if user.op_name == "add"}  # as in x @ w + b
        self._layer_values = [x for x in snapshot.vertices if x in values and x.value is not None and x.name]

    def _generate_slips(self, vertex: Vertex) -> Iterator[Slip]:
        if vertex.is_activation and vertex.operands[0] in self._descendant_set:
            yield from _generate_activation_slips(vertex, self._layer_values)
        elif vertex.op_name in LOSS_OPS and vertex.operands[0] in self._descendant_set:
            yield from _generate_loss_slips(vertex)
        for position, operand in vertex.get_edges():
            if operand in self._descendant_set:
                if vertex.op_name in ("linear", "matmul") and position < 2:
                    yield from _generate_product_slips(vertex, position, self._layer_values)
                is_shared = position > 0 and (not vertex.is_elementwise or operand.size < vertex.size)
                if _is_leaf(operand) and is_shared and len(vertex.shape) > 1 and vertex.shape[0] > 1:
                    yield from _generate_sample_slips(vertex, position)

    def _replay(self, slips: list[Slip]) -> Value:
        """Return the target's gradient with the VJPs of `slips`, or None if their shapes do not fit."""
        replacements = {(slip.vertex, slip.position): slip.apply for slip in slips}
        grads, changed = {self.snapshot.root: self.snapshot.seed}, set()
        try:
            for vertex in reversed(self.descendants):
                g = grads.pop(vertex)
                for position, operand in vertex.get_edges():
                    if operand not in self._descendant_set:
                        continue
                    if apply := replacements.get((vertex, position)):
                        term = apply(np.asarray(g))
                    elif vertex.op_name == "permute":  # a slip can have changed the shape of g
                        term = np.transpose(g, np.argsort(vertex.operands[1]))
                    else:
                        term = (
                            vertex.compute_operand_grad(position, g)
                            if vertex in changed
                            else vertex.get_operand_grad(position)
                        )
                    changed.update([operand] if apply or vertex in changed else [])
                    grads[operand] = grads[operand] + term if operand in grads else term
        except ValueError:
            return None
        return np.asarray(g, np.float64)

    def _describe(self, slips: list[Slip]) -> str:
        _, vertex, position, _, description, _ = slips[0]
        equations = make_backward_equations(vertex, TextPrinter, self.snapshot.loss_name)
        formulas = equations[[edge_position for edge_position, _ in vertex.get_edges()].index(position)].formulas
        repetition = ", and the same in the other layers" if len(slips) > 1 else ""
        # The user's code has no name for these operands.
        definitions = " and ".join(format_forward_formula(x) for x in vertex.inputs if x.op and not x.is_named)
        step = format_forward_formula(vertex) + (f", where {definitions}" if definitions else "")
        return f"at {step}, {description}{repetition}. That step is {' = '.join(formulas)}."

    def generate_results(self) -> Iterator[tuple[Value, str, Callable[[], str]]]:
        """Yield the gradient for each slip, its kind, and a function that describes it. The commonest come first."""
        cost = sum(vertex.size + OP_OVERHEAD for vertex in self.descendants)
        limit = min(max(REPLAY_BUDGET // cost, MIN_REPLAYS), MAX_REPLAYS)
        by_rank = zip_longest(*map(self._generate_slips, self.descendants[1:]))
        slips_by_label: dict[Any, list[Slip]] = {}

        def generate_single_slips() -> Iterator[list[Slip]]:
            for slip in islice(filter(None, chain.from_iterable(by_rank)), limit):
                slips_by_label.setdefault(slip.label or object(), []).append(slip)
                yield [slip]

        def generate_repeated_slips() -> Iterator[list[Slip]]:
            yield from (slips for slips in slips_by_label.values() if len(slips) > 1)

        for slips in chain(generate_single_slips(), generate_repeated_slips()):
            if (gradient := self._replay(slips)) is not None:
                yield gradient, slips[0].kind, partial(self._describe, slips)
