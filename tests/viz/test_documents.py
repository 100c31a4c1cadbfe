"""The options of `explain`, typeset names, and the documents that it saves."""

# ruff: noqa: E501
import copy
import pickle
import re
import subprocess

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.viz.networks import NETWORKS

SPECIAL_NAMES = [
    r"\input{missing}",
    "100% $a_b^c & #1 ~",
    "权重 вес 😀 þ é",
    "long_name." * 30,
    "a + b - c",
    "}{",
    "\\",
]


def compile_latex(path):
    """Return the page count, after asserting that pdflatex reports no error, overfull box or missing glyph."""
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
    result = subprocess.run(command, cwd=path.parent, capture_output=True)
    log = path.with_suffix(".log").read_text(errors="replace")
    assert result.returncode == 0, log[-2000:]
    assert not re.findall(r"(?m)^(?:Overfull|Missing character).*", log)
    return int(re.search(r"\((\d+) pages?", log)[1])


@pytest.mark.parametrize(("notation", "values"), [("matrix", True), ("index", False)])
def test_document_of_every_network_compiles_without_overfull_boxes(notation, values, tmp_path):
    loss = sum(make_output().sum() for make_output in NETWORKS.values())
    ag.explain(loss, values=values, notation=notation).save(tmp_path / "all.tex")
    assert "left out" not in (tmp_path / "all.tex").read_text(encoding="utf-8")
    assert compile_latex(tmp_path / "all.tex") > 20


def test_document_keeps_names_literal_and_fits_wide_numbers(tmp_path):
    leaves = [(ag.randn(1, 12, dtype=ag.float64) * 1e-9).requires_grad_().named(name) for name in SPECIAL_NAMES]
    loss = sum((x * leaves[0] / leaves[3]).tanh() for x in leaves).sum()
    for notation in "matrix", "index":
        ag.explain(loss, digits=17, notation=notation).save(tmp_path / "names.tex")
        assert r"\input" not in (tmp_path / "names.tex").read_text(encoding="utf-8")
        compile_latex(tmp_path / "names.tex")


def test_markdown_has_a_display_block_for_each_step(tmp_path):
    x = ag.randn(2).named("<b>$x$</b>")
    ag.explain(nn.Linear(2, 3)(x).tanh(), values=False).save(tmp_path / "layer.md")
    text = (tmp_path / "layer.md").read_text(encoding="utf-8")
    assert text.startswith(r"The gradient of the loss $\ell$ with respect to $x^{(1)}$ is given.")
    assert len(re.findall(r"(?s)\$\$\n\\begin{aligned}.*?\\end{aligned}\n\$\$", text)) == 2
    assert "<b>" not in text


def test_save_rejects_other_extensions(tmp_path):
    with pytest.raises(ValueError, match=r"\.tex or \.md.*x\.pdf"):
        ag.explain(ag.scalar(1.0) * 2).save(tmp_path / "x.pdf")
    assert not list(tmp_path.iterdir())


def make_lecture_layer():
    x = ag.tensor([1.0, -2.0], requires_grad=True).named("x", latex="x^{(l-1)}")
    w = ag.tensor([[0.5, 1.0], [2.0, 0.25], [1.0, 1.0]], requires_grad=True).named("w", latex="w^{(l)}")
    s = F.linear(x, w, ag.zeros(3, requires_grad=True).named("b", latex="b^{(l)}")).named("s", latex="s^{(l)}")
    return s.sigmoid().named("x", latex="x^{(l)}"), x


def test_one_layer_reads_as_on_the_slide():
    explanation = ag.explain(make_lecture_layer()[0], values=False, notation="index")
    assert "dl/dx⁽ˡ⁻¹⁾[j] = Σ[i] dl/ds⁽ˡ⁾[i] · w⁽ˡ⁾[i,j]\n" in str(explanation)
    assert not re.search(r"\d\.\d", str(explanation))
    expected = r"\frac{\partial \ell}{\partial x^{(l-1)}_{j}} = \sum_{i} \frac{\partial \ell}{\partial s^{(l)}_{i}} \, w^{(l)}_{ij}"
    assert expected in explanation.latex()


def test_given_gradient_seeds_the_pass():
    out, x = make_lecture_layer()
    explanation, program = ag.explain(out, [1.0, 0.0, -3.0], digits=2), {}
    exec(explanation.numpy_source(), program)
    out.backward(ag.tensor([1.0, 0.0, -3.0]))
    assert "dl/dx⁽ˡ⁾ = [1, 0, -3]" in str(explanation)
    assert "= [{:.2g}, {:.2g}]\n".format(*x.grad.tolist()) in str(explanation)
    np.testing.assert_allclose(program["gradients"]["x⁽ˡ⁻¹⁾"], x.grad.numpy(), 1e-6)


def test_given_gradient_of_scalar_multiplies_the_loss_formula():
    s = ag.tensor([1.0, 2.0], requires_grad=True)
    text = str(ag.explain((s**2).sum().named("r"), 3.0))
    assert "dl/dr = 3" in text
    assert "dl/ds = dl/dr · 2 · s = [6, 12]" in text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"notation": "einstein"}, ValueError, "notation='einstein'"),
        ({"digits": 0}, ValueError, "digits=0"),
        ({"digits": 2.5}, ValueError, "digits=2.5"),
        ({"gradient": [1.0]}, ValueError, r"shape of tensor, \(3,\), got shape \(1,\)"),
        ({"gradient": "abc"}, TypeError, "gradient must contain real numbers"),
    ],
)
def test_invalid_option_is_rejected_by_name(options, error, message):
    with pytest.raises(error, match=message):
        ag.explain(make_lecture_layer()[0], **options)


def test_typeset_name_survives_copies_and_falls_back_to_the_plain_name():
    w = ag.ones(2, requires_grad=True).named("weights", latex=r"\mathbf{w}_{\text{in}}")
    for duplicate in w, copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        explanation = ag.explain(duplicate.sin().sum())
        assert duplicate.name == "weights"
        assert "dl/dweights" in str(explanation)
        assert r"\partial \mathbf{w}_{\text{in}}" in explanation.latex()


@pytest.mark.parametrize("latex", ["", "$x$", "x^{2", "}x{", "\theta", "x % y", "x \\\\ y", "x\\"])
def test_latex_that_would_break_a_document_is_rejected(latex):
    with pytest.raises(ValueError, match="latex="):
        ag.ones(1).named("x", latex=latex)
