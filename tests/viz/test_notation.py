"""The symbols of formulas and diagrams: each is defined, has one meaning, and is not the name of an internal op."""

import re

import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.viz.explain.glossary import FUNCTIONS
from tests.cases.layers import LAYER_INPUTS, LAYER_LINES
from tests.helpers.drawings import get_texts
from tests.viz.networks import compute_gradient_penalty

STANDARD_FUNCTIONS = {"exp", "log", "tanh", "erf", "sign", "max", "min", "mean"}
NOTATION_FUNCTIONS = {"softmax", "one_hot", "where", "replace", "previous", "next"}
NOTATION_FUNCTIONS |= {"pad", "dilate", "flip", "maxpool", "avgpool", "upsample"}


def explain_symbolically(tensor, **options):
    return str(ag.explain(tensor, values=False, **options))


def compute_gaussian_loss(activation):
    mean = nn.MLP([2, 3, 2], activation)(ag.ones(2))
    return -nn.distributions.Normal(mean, 2.0).log_prob(ag.zeros(2)).sum()


def assert_functions_are_defined(tensor, user_functions=()):
    steps, _, glossary = ag.explain(tensor, values=False).text(None).partition("Notation:")
    names = set(re.findall(r"([A-Za-z]\w+)′?\(", steps)) - STANDARD_FUNCTIONS
    assert names <= {*FUNCTIONS, *NOTATION_FUNCTIONS, *user_functions}
    assert names <= set(re.findall(r"\w+", glossary))


@pytest.mark.parametrize("line", LAYER_LINES)
def test_layer_shows_only_defined_functions(line):
    inputs = {name: ag.tensor(x, requires_grad=x.dtype.kind == "f") for name, x in LAYER_INPUTS.items() if name in line}
    output = eval(f"N.{line}", {"N": nn, "L": ag, **inputs})
    user_functions = ("reshape", "broadcast") if re.search(r"\.(repeat|expand)\(", line) else ()
    assert_functions_are_defined(output[0] if isinstance(output, tuple) else output, user_functions)


@pytest.mark.parametrize(
    "layer",
    ["Conv2d(2, 2, 3, 2, 1)", "ConvTranspose2d(2, 2, 2)", "MaxPool2d(2)", "MaxPool2d(3, 2, 1)", "AvgPool2d(3, 2, 1)"],
)
def test_gradient_penalty_shows_only_defined_functions(layer):
    assert_functions_are_defined(compute_gradient_penalty(eval(f"nn.{layer}")))


def test_glu_is_written_with_the_sigmoid():
    assert "G = σ(" in explain_symbolically(F.glu(ag.ones(2, 4, requires_grad=True)))


def test_batch_norm_without_parameters_shows_no_constants():
    x = ag.eye(3, requires_grad=True)
    y = F.batch_norm(x, None, None, training=True)
    assert "y = (x - μ) / √(σ² + ε)" in explain_symbolically(y)
    assert not {"γ", "β", "constant"} & set(get_texts(ag.draw(y, backward=True)))


def test_addition_of_negative_constant_is_drawn_as_subtraction():
    assert "− 0.2" in get_texts(ag.draw(ag.scalar(1.0) + -0.2))


def test_rnn_has_no_identity_step():
    h = nn.RNN(2, 3)(ag.ones(4, 2, 2))[0]
    assert "h = tanh(a)" in explain_symbolically(h)


def test_assignment_is_shown_as_replace():
    x = ag.ones(3, requires_grad=True)
    h = x * 2
    h[1:] = x[:2]
    text, labels = explain_symbolically(h), get_texts(ag.draw(h, backward=True, values=False))
    assert "h = replace(v₁, [1:], v₂)" in text and "dl/dv₁ = replace(dl/dh, [1:], 0)" in text
    assert "replace(a, [i], b) is" in text and "replace" in labels
    assert "index_put" not in text + "".join(labels)


def test_boolean_index_is_not_shown_as_integers():
    h = ag.ones(2, requires_grad=True) * 2
    h[ag.tensor([True, False])] = ag.ones(1, requires_grad=True)
    assert "[[True, False]]" in explain_symbolically(h)


def test_gaussian_likelihood_has_an_index_form():
    assert "Σ[i] ((μ[i] - y[i])² / σ[i]²" in explain_symbolically(compute_gaussian_loss(nn.Tanh), notation="index")


def test_standard_deviation_is_not_named_like_the_sigmoid():
    text = explain_symbolically(compute_gaussian_loss(nn.Sigmoid))
    assert "(μ - y) / std²" in text and not re.search("σ[^(′]", text)


def test_label_smoothing_and_batch_norm_have_distinct_constants():
    scores = nn.BatchNorm1d(2)(ag.eye(2))
    text = explain_symbolically(F.cross_entropy(scores, ag.tensor([0, 1]), label_smoothing=0.1))
    assert "α = 0.1" in text and text.count("ε = ") == 1
    assert "Parameters: γ" in text


@pytest.mark.parametrize(("shape", "expected"), [((3,), ["× w", "× wᵀ"]), ((4, 3), ["× wᵀ", "× w"])])
def test_dense_layer_is_transposed_in_exactly_one_row(shape, expected):
    output = nn.Linear(3, 2)(ag.ones(shape, requires_grad=True))
    labels = get_texts(ag.draw(output, backward=True, values=False))
    assert [label for label in labels if label.startswith("× ")] == expected


def test_verdict_defines_unnamed_operands():
    x, w = ag.ones(1, 2, requires_grad=True), ag.tensor([[1.0, 2.0], [5.0, 3.0]], requires_grad=True)
    verdict = ag.check_gradient(x, ag.ones(1, 2) @ w.T, loss=(x @ w.T).sum())
    assert verdict.slip == "transpose" and "where v₁ = wᵀ" in verdict.text


def test_division_by_literal_zero_is_explained():
    assert "inf" in str(ag.explain(ag.scalar(1.0) / 0))
