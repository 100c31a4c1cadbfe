"""Exported models, run by ONNX's reference evaluator."""

import functools
import io
import json
import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.blocks import tree_leaves
from autograd_core.export.compositions import COMPOSITIONS
from autograd_core.export.lowering import RULES
from autograd_core.op import OPS
from tests.cases.layers import LAYER_INPUTS, LAYER_LINES, split_layer_line
from tests.cases.ops import CASES


def export_model(model, example_input, **options):
    nn.export_onnx(model, example_input, file := io.BytesIO(), **options)
    return onnx.load_from_string(file.getvalue())


def assert_same_outputs(exported, model, *inputs, tolerance=2e-5):
    feeds = {port.name: np.array(x.numpy()) for port, x in zip(exported.graph.input, inputs, strict=True)}
    with np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(exported).run(None, feeds)
    expected_outputs = [x for x in tree_leaves(model(*inputs)) if x is not None]
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), tolerance, tolerance, strict=True)


def get_shapes(ports):
    return {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in ports}


def make_cnn():
    model = nn.ConvNet((3, 6, 6), 4, channels=(3,), hidden=(5,), batch_norm=True)
    model(ag.randn(8, 3, 6, 6) + 1)  # gives the running statistics values other than 0 and 1
    return model


MODELS = {  # name: (constructor, input of a batch size); each input has another dim of size 3
    "mlp": (lambda: nn.MLP([3, 8, 3]), lambda n: ag.randn(n, 3)),
    "cnn": (make_cnn, lambda n: ag.randn(n, 3, 6, 6)),
    "lstm": (lambda: nn.LSTM(3, 3, 2, batch_first=True, dropout=0.5, bidirectional=True), lambda n: ag.randn(n, 3, 3)),
    "gpt": (lambda: nn.GPT(7, context=4, width=6, layers=1, heads=3, dropout=0.5), lambda n: ag.randint(7, (n, 3))),
}


@pytest.mark.parametrize("example_size", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_model_runs_at_other_batch_sizes(name, example_size):
    make_model, make_input = MODELS[name]
    model = make_model()
    exported = export_model(model, make_input(example_size))
    assert all(module.training for module in model.modules())
    assert all(
        shape.count("batch") == 1 for shape in get_shapes([*exported.graph.input, *exported.graph.output]).values()
    )
    for batch_size in 1, 2, 3, 13:
        assert_same_outputs(exported, model.eval(), make_input(batch_size))


TOKEN = ag.tensor([[1.0, 2.0, 3.0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(0)) / len(x),
        lambda x: ag.cat([TOKEN.expand(len(x), 3), x, ag.full((len(x), 1), 2.0)], 1),
        lambda x: x[ag.arange(len(x)), x.argmax(1)],
        lambda x: x.gather(1, x.argsort(1)) + ag.arange(len(x))[:, None],
        lambda x: (x @ x.T).softmax(1).reshape(len(x), 1, len(x)),
        lambda x: x.repeat(2, 1)[1:].flip(0),
        lambda x: ag.zeros(len(x), 4).index_add(1, ag.tensor([0, 0, 2]), x),
        lambda x: ag.ones(len(x)),
    ],
)
def test_batch_size_in_shapes_and_constants_is_free(function):
    exported = export_model(function, ag.randn(3, 3))
    for batch_size in 1, 5:
        assert_same_outputs(exported, function, ag.randn(batch_size, 3))


def test_inputs_outputs_and_weights_are_named():
    class Tagger(nn.Module):
        def __init__(self):
            self.gru = nn.GRU(2, 4)

        def forward(self, x, state, scale, offset):
            self.last_output, state = self.gru(x, state)
            return {"logits": self.last_output.mul_(scale) + offset, "state": state, "absent": None}

    model = Tagger()
    exported = export_model(
        model, (ag.randn(5, 1, 2), np.ones((1, 1, 4), "f"), 2, ag.ones(4)), batch_dim=(1, 1, 0, None)
    )
    assert not hasattr(model, "last_output")
    assert get_shapes(exported.graph.input) == {"input_0": [5, "batch", 2], "input_1": [1, "batch", 4], "input_3": [4]}
    assert get_shapes(exported.graph.output) == {"output_logits": [5, "batch", 4], "output_state": [1, "batch", 4]}
    assert {tensor.name for tensor in exported.graph.initializer} >= model.state_dict().keys()
    inputs = ag.randn(5, 6, 2), ag.randn(1, 6, 4), ag.randn(4)
    assert_same_outputs(exported, lambda x, state, offset: model(x, state, 2, offset), *inputs)


def test_parameter_names_do_not_collide_with_value_names():
    class Affine(nn.Module):
        def __init__(self):
            self.input, self.output, self.v0 = (nn.Parameter(ag.randn(3)) for _ in range(3))

        def forward(self, x):
            return x * self.input + self.output / self.v0.add(x)

    model = Affine()
    assert_same_outputs(export_model(model, ag.ones(1, 3)), model, ag.randn(2, 3))


def test_labels_from_fit_are_in_the_metadata():
    model = nn.MLP([1, 2])
    nn.fit(model, ([[0.0], [1.0]], ["low", "high"]), epochs=1, progress=False, compile=False)
    (entry,) = export_model(model, [[0.5]]).metadata_props
    assert (entry.key, json.loads(entry.value)["classes"]) == ("autograd_core.schema", ["high", "low"])


class RunningSum(nn.Module):
    def __init__(self):
        self.register_buffer("total", ag.zeros(3))

    def forward(self, x):
        return x + self.total.add_(x.sum(0))


class Counter(nn.Module):
    def __init__(self):
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x * self.count


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"test_onnx\.py, line \d+: the model branches on a tensor's values"),
        (lambda x: x[:, : int(x[0, 0])], "branches on a tensor's values"),
        (lambda x: x * float(x.max()), "converted to a Python float"),
        (lambda x: ag.tensor(np.sort(x.numpy())), r"np\.sort"),
        (lambda x: x[x > 0], "a mask is used as an index"),
        (lambda x: x + ag.randn_like(x), "draws random numbers"),
        (lambda x: x + np.random.rand(), "a different result on each call"),
        (RunningSum(), "keeps state between calls"),
        (Counter(), "keeps state between calls"),
        (lambda x: x.lgamma(), "the op 'lgamma'"),
        (lambda x: ag.linalg.inv(x[:, :1, None]), "the op 'inv'"),
        (lambda x: "text", r"must return tensors.*\['str'\]"),
    ],
)
def test_unrepresentable_model_raises_and_keeps_old_file(model, message, path):
    path.write_bytes(b"old")
    with pytest.raises(RuntimeError, match=message):
        nn.export_onnx(model, ag.ones(2, 3), path, batch_dim=None)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(2, 3),
        lambda x: x + ag.eye(len(x))[:, :1],
        lambda x: x * len(x) ** -0.5,
        lambda x: x[: len(x) // 2],
        lambda x: x if len(x) > 1 else -x,
        lambda x: x if len(x) < 500 else x - x.mean(0),
        lambda x: x if len(x) % 2 else x.relu(),
        lambda x: ag.cat([x[start : start + 4096] for start in range(0, len(x), 4096)]),
    ],
)
def test_batch_dependent_model_raises_or_exports_with_fixed_shapes(function):
    x = ag.randn(2, 3)
    with pytest.raises(RuntimeError, match=r"cannot have a free batch dimension.*batch_dim=None"):
        export_model(function, x)
    exported = export_model(function, x, batch_dim=None)
    assert get_shapes(exported.graph.input) == {"input": [2, 3]}
    assert_same_outputs(exported, function, x + 1)


@pytest.mark.parametrize(
    ("example_input", "batch_dim", "message"),
    [
        (ag.ones(2, 3), 2, r"batch_dim must be None or a dim of the input of shape \(2, 3\), got 2"),
        ((ag.ones(2), ag.ones(3)), 0, r"one positive size along batch_dim=0, got \[2, 3\]"),
        (ag.ones(0, 3), 0, r"got \[0\]"),
        ((1, 3), 0, "must contain a tensor"),
    ],
)
def test_invalid_arguments_raise(example_input, batch_dim, message):
    with pytest.raises((TypeError, ValueError), match=message):
        export_model(ag.add, example_input, batch_dim=batch_dim)


def test_unmapped_op_on_weights_is_evaluated():
    weight = ag.randn(3, 3)
    exported = export_model(lambda x: x @ ag.linalg.inv(weight), ag.ones(1, 3))
    assert_same_outputs(exported, lambda x: x @ ag.linalg.inv(weight), ag.randn(4, 3), tolerance=1e-4)


def find_rejected_cases(cases, tolerance):
    """Check that each (function, inputs) is exported exactly, and return the names of those that raise instead."""
    rejected = set()
    for name, (function, inputs) in cases.items():
        try:
            exported = export_model(function, inputs, batch_dim=None)
        except RuntimeError:
            rejected.add(name)
            continue
        nodes = [node for node in exported.graph.node if node.op_type == "ConvTranspose"]
        if not any(a.name == "group" and a.i > 1 for node in nodes for a in node.attribute):  # the evaluator raises
            assert_same_outputs(exported, function, *inputs, tolerance=tolerance)
    return rejected


def test_ops_are_exported_exactly_or_rejected():
    cases = {name: (case[0], tuple(map(ag.tensor, case[2]))) for name, case in CASES.items() if name in OPS}
    rejected = find_rejected_cases(cases, 1e-6)
    assert (RULES | COMPOSITIONS).keys() - OPS.keys() == {"fmod", "exact_divide"} - OPS.keys()
    assert rejected.isdisjoint(RULES | COMPOSITIONS)
    assert len(cases) - len(rejected) >= 170  # most of the others are special functions and factorizations


def test_layers_are_exported_exactly_or_rejected():
    cases = {}
    for line in LAYER_LINES:
        constructor, call = split_layer_line(line)
        names = [name for name in LAYER_INPUTS if re.search(rf"\b{name}\b", call)]
        if names and all(LAYER_INPUTS[name].size < 1000 for name in names):  # the evaluator pools in Python loops
            scope = {"N": nn, "L": ag, "F": F}
            scope["layer"] = eval(constructor, scope).double().eval().requires_grad_(False)
            function = eval(f"lambda {', '.join(names)}: layer{call}", scope)
            cases[line] = function, tuple(ag.tensor(LAYER_INPUTS[name]) for name in names)
    rejected = find_rejected_cases(cases, 1e-5)
    assert len(rejected) < len(cases) / 10


UNARY_OPS = "expm1", "log1p", "exp2", "trunc", "isfinite"


@pytest.mark.parametrize(
    "name", [*UNARY_OPS, "atan2", "remainder", "floor_divide", "ne", "logaddexp", "hypot", "fmax", "fmin", "copysign"]
)
def test_composed_op_at_special_values(name):
    values = ag.tensor([0.0, -0.0, 1e-20, -1e-9, 1, -1, 2.5, -7, np.inf, -np.inf, np.nan])
    inputs = (values,) if name in UNARY_OPS else (values[:, None], values)
    exported = export_model(getattr(ag, name), inputs, batch_dim=None)
    with np.errstate(all="ignore"):
        (actual,) = ReferenceEvaluator(exported).run(
            None, {p.name: x.numpy() for p, x in zip(exported.graph.input, inputs)}
        )
    np.testing.assert_allclose(actual, getattr(ag, name)(*inputs).numpy(), 1e-6, 1e-7 * (len(inputs) - 1), strict=True)


def test_random_indices_read_and_write_as_in_eager_mode():
    generator, x = np.random.default_rng(0), ag.randn(3, 4, 3, 4)
    rows, mask = np.array([[2], [-3]]), np.array([True, False, True])
    parts = [0, -1, None, ..., slice(None), slice(1, 9), slice(None, None, -2), slice(-9, None, -1), rows, [1, 0], mask]

    def read_and_write(x, index):
        written = x.clone()
        written[index] = x[index] * 2
        return x[index], written

    checked_count = 0
    while checked_count < 60:
        index = tuple(parts[choice] for choice in generator.integers(len(parts), size=generator.integers(1, 6)))
        try:
            x[index]
        except IndexError:
            continue
        function = functools.partial(read_and_write, index=index)
        assert_same_outputs(export_model(function, x, batch_dim=None), function, x)
        checked_count += 1


def test_max_pooling_keeps_its_padding():
    model, x = nn.MaxPool2d(3, 2, 1), ag.randn(2, 3, 7, 6) - 5
    exported = export_model(model, x)
    assert "Pad" not in [node.op_type for node in exported.graph.node]
    assert_same_outputs(exported, model, x)
