"""Every formula that `explain` displays, in both notations, evaluated against the engine's values and gradients."""

# ruff: noqa: E501
import random
import re

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.op import OPS
from autograd_core.viz.explain.equations import NOTATIONS, derive_step
from autograd_core.viz.explain.formulas import get_subject
from autograd_core.viz.explain.glossary import FUNCTIONS, make_function_definition
from autograd_core.viz.explain.latex_printer import LatexPrinter
from autograd_core.viz.explain.merge import merge_steps
from autograd_core.viz.explain.symbols import Head, Symbol, walk_symbols
from autograd_core.viz.explain.text_printer import TextPrinter
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.nodes import Vertex, VertexKind
from tests.cases.ops import CASES
from tests.viz.formula_evaluator import Evaluator
from tests.viz.networks import NETWORKS, make_leaf

INTERNAL_NAMES = re.compile(
    r"reshape|permute|broadcast\(|scatter_add|overlap_add|windows\(|first_maximum|clone|cast\(|resample|sparse_matmul|index_add|multiply_add|standardize|"
    r"conv2d|pool2d|_norm|_backward|_loss|_sum|_nll|_entropy|log_prob|attention|recur|merged|dropout\(|where\("
)


def assert_close(actual, expected, identity):
    text = " = ".join(map(TextPrinter().format_formula, [identity.left, *identity.formulas]))
    tolerance = 1e-7 if np.asarray(expected).dtype == np.float64 else 1e-4
    np.testing.assert_allclose(actual, expected, 100 * tolerance, tolerance, err_msg=text)


def assert_derivation_holds(derivation, may_be_opaque=False):
    evaluator = Evaluator(derivation)
    assert list(derivation.grads) == [position for position, _ in derivation.vertex.get_edges()]
    for identity in derivation.identities:
        expected = derivation.get_array(identity)
        is_recursive = derivation.vertex.op_name == "recur" and any(identity is x for x in derivation.local_grads)
        for formula in [] if is_recursive else identity.formulas:
            if not (may_be_opaque and getattr(formula, "head", None) is Head.FUNCTION):
                assert_close(evaluator.solve(identity, formula), expected, identity)


def assert_formulas_hold(output, notation, may_be_opaque=False):
    """Check the merged steps, which `explain` shows, and the single ops, which the stepper shows."""
    snapshot = take_snapshot(output, "explain")
    snapshot.replay_backward(None if output.numel() == 1 else np.random.default_rng(0).normal(size=output.shape))
    merged = merge_steps(snapshot)
    signatures = {(x.name, x.op_name, len(x.operands), *(y.name for y in x.inputs)) for x in merged.vertices}
    unmerged = [
        x
        for x in snapshot.computed_vertices
        if (x.name, x.op_name, len(x.operands), *(y.name for y in x.inputs)) not in signatures
    ]
    with np.errstate(all="ignore"):
        for vertex in merged.computed_vertices + unmerged:
            assert_derivation_holds(derive_step(vertex, notation, {x.name for x in snapshot.vertices}), may_be_opaque)
    for vertex in merged.vertices:
        if vertex.uses and vertex.node is not None:
            total = sum(user.get_operand_grad(position) for user, position in vertex.uses)
            np.testing.assert_allclose(total, vertex.grad, 1e-4, 1e-6)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", NETWORKS)
def test_network_formulas_equal_engine_gradients(name, notation):
    assert_formulas_hold(NETWORKS[name](), notation)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", sorted(OPS))
def test_op_formulas_equal_engine_gradients(name, notation):
    function, _, arrays = CASES[name]
    out = function(*(ag.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays))
    assert_formulas_hold(out * make_leaf(), notation, may_be_opaque=True)


@pytest.mark.parametrize("seed", range(15))
def test_random_window_formulas_equal_engine_gradients(seed):
    generator = random.Random(seed)

    def draw_pair(low, high):
        return generator.randint(low, high), generator.randint(low, high)

    size, stride, dilation, groups = draw_pair(1, 3), draw_pair(1, 3), draw_pair(1, 2), generator.randint(1, 2)
    batch_shape, (in_count, out_count) = generator.choice([(), (1,), (2,)]), draw_pair(1, 2)
    x = make_leaf(
        *batch_shape, in_count * groups, *((n - 1) * d + generator.randint(1, 3) for n, d in zip(size, dilation))
    )
    pool_padding = tuple(generator.randint(0, n // 2) for n in size)
    outputs = [
        F.conv2d(x, make_leaf(out_count * groups, in_count, *size), make_leaf(out_count * groups), stride, draw_pair(0, 2), dilation, groups),
        F.conv_transpose2d(x, make_leaf(in_count * groups, out_count, *size), None, stride, groups=groups),
        F.max_pool2d(x, size, stride, pool_padding, dilation, ceil_mode=seed % 2),
        F.avg_pool2d(x, size, stride, pool_padding),
    ]  # fmt: skip
    for output in outputs[:1] + outputs[1 + (seed % 3 > 0) :]:
        for notation in NOTATIONS:
            assert_formulas_hold(output, notation)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", NETWORKS)
def test_symbols_are_defined_and_no_internal_name_appears(name, notation):
    explanation = ag.explain(NETWORKS[name](), values=False, notation=notation)
    text, (derivations, _) = explanation.text(None), explanation._derive_steps(None)
    assert not INTERNAL_NAMES.search(text)
    legend = (
        " ".join(re.findall(r"(?ms)^(?:Inputs|Parameters|Constants)[^:]*: .*?\.$", text))
        .replace(",", " ")
        .replace(".", " ")
    )
    outputs = {derivation.vertex.name for derivation in derivations}
    for derivation in derivations:
        defined = outputs | {get_subject(identity.left).arguments[0].name for identity in derivation.definitions}
        defined |= {"N", ""} | {remark.split()[0] for remark in derivation.remarks}
        atoms = [
            x for x in walk_symbols(*(f for identity in derivation.identities for f in identity.formulas)) if x.is_atom
        ]
        for name in {atom.arguments[0].name for atom in atoms} - defined:
            assert f" {name.replace('.', ' ')} " in legend.replace("\n", " ")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_glossary_defines_the_function_that_the_engine_computes(name):
    definition, z = make_function_definition(name), np.linspace(-3, 3, 14) + 3.1 * (name == "rsqrt")
    snapshot = take_snapshot(make_leaf() * 2, "explain")
    evaluator = Evaluator(derive_step(snapshot.root))
    for value in z:
        evaluator.locals = {(Head.VALUE, "z"): value, (Head.VALUE, "a"): 0.7, (Head.VALUE, "b"): 1.9}
        expected = OPS[name].forward(*[value, 0.7, 1.9][: len(definition.left.arguments)])
        assert evaluator.evaluate(definition.formulas[0], {}) == pytest.approx(expected)


def make_random_expression(generator, depth):
    if not depth:
        name, value = generator.choice([("a", 1.3), ("b", 0.7), ("c", 2.1)])
        return Symbol(Head.VALUE, (Vertex(VertexKind.LOCAL, (), float, name=name),), value)
    left, right = (make_random_expression(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(
        [left + right, left - right, left * right, left / right, -left, left**2, 2 / left, left * -2.0]
    )


@pytest.mark.parametrize("printer", [TextPrinter(), LatexPrinter()], ids=["text", "latex"])
def test_printed_brackets_preserve_the_value(printer):
    generator = random.Random(0)
    replacements = {r"\left": "", r"\right": "", r"\cdot": "*", r"\,": "*", "·": "*", "²": "**2", "^": "**", "}{": ")/(", r"\frac": "", "{": "(", "}": ")"}  # fmt: skip
    for _ in range(300):
        with np.errstate(all="ignore"):
            expression = make_random_expression(generator, 4)
        source = printer.format_formula(expression)
        for old, new in replacements.items():
            source = source.replace(old, new)
        if all(np.isfinite(symbol.array) for symbol in walk_symbols(expression)):
            assert eval(source, {"a": 1.3, "b": 0.7, "c": 2.1}) == pytest.approx(float(expression.array)), source


EXPECTED_FORMULAS = [
    ("one sample", "matrix", ["dl/dx⁽¹⁾ = w⁽²⁾ᵀ dl/ds⁽²⁾", "dl/dw⁽¹⁾ = dl/ds⁽¹⁾ x⁽⁰⁾ᵀ", "dl/db⁽¹⁾ = dl/ds⁽¹⁾\n"]),
    ("one sample", "index", ["s⁽²⁾[i] = Σ[j] w⁽²⁾[i,j] · x⁽¹⁾[j] + b⁽²⁾[i]", "dl/dx⁽¹⁾[j] = Σ[i] dl/ds⁽²⁾[i] · w⁽²⁾[i,j]"]),
    ("mse", "matrix", ["s⁽²⁾ = x⁽¹⁾ w⁽²⁾ᵀ + b⁽²⁾", "dl/dw⁽²⁾ = (dl/ds⁽²⁾)ᵀ x⁽¹⁾", "= 2/N · (s⁽³⁾ - y)"]),
    ("half squared error", "matrix", ["dl/ds = s - y\n"]),
    ("normal", "matrix", ["dl/dμ = (μ - y) / σ²\n"]),
    ("bernoulli", "index", ["= p - y\n"]),
    ("bernoulli logits", "matrix", ["dl/ds = 1/N · (p - y)"]),
    ("cross entropy, one sample", "matrix", ["p = softmax(s)", "dl/ds = p - one_hot(y)"]),
    ("svm", "index", ["m[n,i] = [y[n] ≠ i] · max(0, s[n,i] - s[n, y[n]] + 1)"]),
    ("convolution", "matrix", ["dl/dx = pad(dl/ds, 2) ⋆ flip(w)", "dl/dw = x ⋆ dl/ds"]),
    ("convolution", "index", ["dl/dx[i,j] = Σ[u,v] dl/ds[i - u, j - v] · w[u,v]"]),
    ("cnn", "matrix", ["⊙ upsample(dl/dv₁, 2×2)", "dl/dγ = Σ[dims 0,2,3] dl/dz ⊙ x̂", "dl/dβ = Σ[dims 0,2,3] dl/dz\n"]),
    ("attention", "matrix", ["a = 1/√d · Q Kᵀ + M", "dl/dV = pᵀ dl/do", "dl/dK = 1/√d · (dl/da)ᵀ Q"]),
    ("embedding", "index", ["= Σ[n,r] [t[n,r] = k] · dl/dv₁[n,r,i]"]),
]  # fmt: skip


@pytest.mark.parametrize(("name", "notation", "formulas"), EXPECTED_FORMULAS)
def test_formulas_read_as_in_a_textbook(name, notation, formulas):
    text = ag.explain(NETWORKS[name](), values=False, notation=notation).text() + "\n"
    for formula in formulas:
        assert formula in text


def test_named_value_is_not_merged_into_a_loss():
    log_p = nn.Linear(2, 3)(ag.randn(4, 2)).log_softmax(1)
    text = str(ag.explain(F.nll_loss(log_p, ag.tensor([0, 1, 2, 0]))))
    assert "dl/dlog_p = -1/N · one_hot(y)" in text


def test_input_of_residual_connection_has_one_name():
    text = str(ag.explain(NETWORKS["encoder"](), values=False))
    assert "= x⁽⁰⁾ + s⁽²⁾" in text
