"""`check_gradient` on a derivation by hand of a network with two hidden layers, with one typical error at a time."""

import numpy as np
import pytest
import scipy.special

import autograd_core as ag
import nn.functional as F

ACTIVATIONS = {
    "sigmoid": (scipy.special.expit, lambda s: scipy.special.expit(s) * scipy.special.expit(-s)),
    "tanh": (np.tanh, lambda s: 1 / np.cosh(s) ** 2),
    "relu": (lambda s: np.maximum(s, 0), lambda s: 1.0 * (s > 0)),
}
DERIVATION = """
d3 = 2 * (s3 - y) / y.size
d2 = (d3 @ w3) * df(s2)
d1 = (d2 @ w2) * df(s1)
dw3, dw2, dw1 = d3.T @ x2, d2.T @ x1, d1.T @ x0
db1 = d1.sum(0)
"""
SMOOTH = ("sigmoid", "tanh")  # some errors do not change the gradient of a ReLU
# The edits of DERIVATION, the tensor that is checked, the expected slip and text, and the activations.
SLIPS = {
    "sign of the error": ({"(s3 - y)": "(y - s3)"}, "w1", "sign", "sign", ACTIVATIONS),
    "no factor 2": ({"2 * (": "("}, "w1", "factor", "factor 2", ACTIVATIONS),
    "no 1/N": ({" / y.size": ""}, "w1", "factor", "1/12 is missing", ACTIVATIONS),
    "mean over the batch twice": ({"d1.sum": "d1.mean"}, "b1", "factor", "factor 6", ACTIVATIONS),
    "no sum over the batch": ({"d1.sum(0)": "d1"}, "b1", "broadcast", "dim 0", ACTIVATIONS),
    "outer product reversed": ({"d1.T @ x0": "x0.T @ d1"}, "w1", "transpose", "transpose it", ACTIVATIONS),
    "no target": ({"(s3 - y)": "s3"}, "w1", "loss", "does not subtract y from s3", ACTIVATIONS),
    "w not transposed": ({"d2 @ w2": "d2 @ w2.T"}, "w1", "transpose", "does not transpose w2", ACTIVATIONS),
    "no w": ({"d2 @ w2": "d2"}, "w1", "operand", "leaves out the product with w2", ACTIVATIONS),
    "wrong layer's w": ({"d2 @ w2": "d2 @ w1"}, "b1", "operand", "w1 in place of w2", ACTIVATIONS),
    "no slope": ({" * df(s1)": ""}, "w1", "activation", "that gives x1", ACTIVATIONS),
    "no slope above": ({" * df(s2)": ""}, "w1", "activation", "that gives x2", ACTIVATIONS),
    "no slope anywhere": ({" * df(s1)": "", " * df(s2)": ""}, "w1", "activation", "other layers", ACTIVATIONS),
    "slope at the output": ({"df(s1)": "df(x1)"}, "w1", "activation", "at x1, and not at s1", SMOOTH),
    "slope at each output": ({"df(s": "df(x"}, "w1", "activation", "other layers", SMOOTH),
    "slope of the wrong layer": ({"df(s1)": "df(s2)"}, "w1", "activation", "at s2, and not at s1", ACTIVATIONS),
    "slope twice": ({"df(s2)": "df(s2) ** 2"}, "w2", "activation", "twice", SMOOTH),
    "activation for slope": ({"df(s1)": "x1"}, "w1", "activation", "itself", ACTIVATIONS),
    "sigmoid's slope": ({"df(s2)": "x2 * (1 - x2)"}, "w2", "activation", "slope of sigmoid", ("tanh", "relu")),
    "tanh's slope": ({"df(s1)": "(1 - np.tanh(s1) ** 2)"}, "w1", "activation", "slope of tanh", ("sigmoid", "relu")),
    "s(1 - s)": ({"df(s1)": "s1 * (1 - s1)"}, "w1", "activation", "s1 in place of x1", ("sigmoid",)),
    "no square": ({"df(s1)": "(1 - x1)"}, "w1", "activation", "1 - x1", ("tanh",)),
    "mask of the gradient": ({"df(s1)": "(d2 @ w2 > 0)"}, "w1", "activation", "where that is positive", ("relu",)),
    "own activations": ({"d2.T @ x1": "d2.T @ x2"}, "w2", "operand", "x2 in place of x1", ACTIVATIONS),
    "earlier activations": ({"d2.T @ x1": "d2.T @ x0"}, "w2", "operand", "x0 in place of x1", ACTIVATIONS),
    "pre-activations": ({"d3.T @ x2": "d3.T @ s2"}, "w3", "operand", "s2 in place of x2", ACTIVATIONS),
    "outputs of another width": ({"d3.T @ x2": "d3.T @ s3"}, "w3", "operand", "s3 in place of x2", ACTIVATIONS),
    "first sample only": ({"d1.T @ x0": "np.outer(d1[0], x0[0])"}, "w1", "sample", "only sample 0", SMOOTH),
    "last sample only": ({"d1.sum(0)": "d1[-1] * 6"}, "b1", "sample", "only sample 5", SMOOTH),
    "another layer's gradient": ({"d1.sum": "d2.sum"}, "b1", "operand", "gradient of b2", ACTIVATIONS),
    "sign in tanh's slope": ({"df(s1)": "(1 + x1**2)"}, "w1", "activation", "+ in place of -", ("tanh",)),
    "sign in sigmoid's slope": ({"df(s1)": "x1 * (1 + x1)"}, "w1", "activation", "+ in place of -", ("sigmoid",)),
    "wrong layer's output": ({"df(s2)": "(1 - x1**2)"}, "w2", "activation", "slope", ("tanh",)),
    "slope before w": ({"(d2 @ w2) * df(s1)": "(d2 * df(s1)) @ w2"}, "w1", "activation", "product with w2", SMOOTH),
    "slope at a linear output": ({"y.size": "y.size * df(s3)"}, "w1", "activation", "has no activation", SMOOTH),
    "two slips": ({"2 * (": "(", "d2 @ w2": "d2 @ w2.T"}, "w1", "transpose", "a factor 2 is missing", ACTIVATIONS),
}
LAYERS = {"linear": F.linear, "matmul": lambda x, w, b: x @ w.T + b}


def check_derivation(activation, layer, edits, name, derivation=DERIVATION, compute_loss=F.mse_loss):
    generator, (f, df) = np.random.default_rng(1), ACTIVATIONS[activation]
    arrays = {"x0": generator.normal(size=(6, 4)), "y": np.eye(2)[generator.integers(2, size=6)]}
    tensors = {key: ag.tensor(array).named(key) for key, array in arrays.items()}
    for i, width in (1, 4), (2, 4), (3, 2):
        for key, shape in (f"w{i}", (width, 4)), (f"b{i}", (width,)):
            arrays[key] = generator.normal(size=shape)
            tensors[key] = ag.tensor(arrays[key], requires_grad=True).named(key)
        arrays[f"s{i}"] = arrays[f"x{i - 1}"] @ arrays[f"w{i}"].T + arrays[f"b{i}"]
        arrays[f"x{i}"] = f(arrays[f"s{i}"])
        tensors[f"s{i}"] = LAYERS[layer](tensors[f"x{i - 1}"], tensors[f"w{i}"], tensors[f"b{i}"]).named(f"s{i}")
        tensors[f"x{i}"] = getattr(tensors[f"s{i}"], activation)().named(f"x{i}")
    for old, new in edits.items():
        assert old in derivation
        derivation = derivation.replace(old, new)
    exec(derivation, {"np": np, "df": df, "special": scipy.special}, arrays)
    return ag.check_gradient(tensors[name], arrays[f"d{name}"], compute_loss(tensors["s3"], tensors["y"]))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("slip", SLIPS)
def test_slip_is_named(slip, layer):
    edits, name, expected_slip, expected_text, activations = SLIPS[slip]
    for activation in activations:
        verdict = check_derivation(activation, layer, edits, name)
        assert (verdict.slip, expected_text in str(verdict)) == (expected_slip, True), f"{activation}: {verdict}"
        assert str(verdict).startswith(f"Not right for {name}: ")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_correct_and_unrelated_gradients_get_no_slip(activation):
    assert check_derivation(activation, "linear", {}, "w1")
    assert check_derivation(activation, "linear", {"d1.T @ x0": "d1.T @ np.sin(x0)"}, "w1").slip == "unknown"


def test_verdict_names_the_step_and_gives_its_formula():
    verdict = check_derivation("sigmoid", "linear", {"d2 @ w2": "d2 @ w2.T"}, "w1")
    assert "at s2 = x1 w2ᵀ + b2, it does not transpose w2. That step is dl/dx1 = dl/ds2 w2." in str(verdict)


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [("p", "does not subtract"), ("s3 - y", "in place of their softmax"), ("(p - y) * p * (1 - p)", "slope again")],
)
def test_cross_entropy_slip_is_named(error, expected_text):
    derivation = "p = special.softmax(s3, 1)" + DERIVATION.replace("2 * (s3 - y) / y.size", f"({error}) / len(y)")
    verdict = check_derivation("tanh", "linear", {}, "w1", derivation, lambda s, y: F.cross_entropy(s, y.argmax(1)))
    assert expected_text in str(verdict)
