"""Write docs/gallery.md and its pictures, by running the code of each item."""

import textwrap
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import autograd_core as ag
import nn

DOCS = Path(__file__).resolve().parent.parent / "docs"
INTRODUCTION = """# Gallery

Each picture and derivation is the unedited output of the code above it. [Drawing](drawing.md) and
[Visualization and debugging](seeing.md) explain the options. `python scripts/write_gallery.py` writes this page.

```python
import autograd_core as ag
import nn
import nn.functional as F
```
"""


class Item(NamedTuple):
    """`code` assigns a `Drawing` to `picture`, or an `Explanation` to each name that ends in "derivation", or both."""

    name: str
    title: str
    code: str


ITEMS = [
    Item(
        "layer",
        "One layer, with its four equations in both notations",
        """
        x = ag.randn(3, requires_grad=True).named("x", latex="x^{(l-1)}")
        w = nn.Parameter(ag.randn(2, 3)).named("w", latex="w^{(l)}")
        b = nn.Parameter(ag.randn(2)).named("b", latex="b^{(l)}")
        s = F.linear(x, w, b).named("s", latex="s^{(l)}")
        y = s.sigmoid().named("y", latex="x^{(l)}")
        picture = ag.draw(y, backward=True, values=False)
        matrix_derivation = ag.explain(y, ag.randn(2), values=False)
        index_derivation = ag.explain(y, ag.randn(2), values=False, notation="index")
        """,
    ),
    Item(
        "sigmoid-circuit",
        "The sigmoid circuit of Stanford's CS231n",
        """
        w0, x0, w1, x1, w2 = map(ag.scalar, (2.0, -1.0, -3.0, -2.0, -3.0))
        f = 1 / (1 + ag.exp(-(w0 * x0 + w1 * x1 + w2)))
        picture = ag.draw(f, backward=True, digits=3)
        """,
    ),
    Item(
        "svm",
        "The SVM loss plus regularization",
        """
        x, W = ag.tensor([[1.0, 2.0], [-1.0, 0.5]]), nn.Parameter(ag.tensor([[0.5, -1.0], [1.0, 0.0], [0.0, 2.0]]))
        s = x @ W.T
        data_loss = F.svm_loss(s, ag.tensor([0, 2])).named("data", latex=r"L_{\\mathrm{data}}")
        R = 0.1 * (W**2).sum()
        L = data_loss + R
        picture = ag.draw(L, backward=True)
        """,
    ),
    Item("mlp", "A 3072-100-10 network", "picture = ag.draw(nn.MLP([3072, 100, 10]))"),
    Item("volumes", "A convolutional network, in the dark theme", 'picture = ag.draw(nn.LeNet5(), theme="dark")'),
    Item(
        "gaussian",
        "Two hidden layers and a Gaussian likelihood",
        """
        x, y = ag.randn(3), ag.randn(2)
        μ = nn.MLP([3, 4, 4, 2], nn.Tanh)(x)
        loss = -nn.distributions.Normal(μ, 1.0).log_prob(y).sum()
        derivation = ag.explain(loss, values=False, notation="index")
        """,
    ),
    Item(
        "bernoulli",
        "One hidden layer and a Bernoulli likelihood",
        """
        x, y = ag.randn(3), ag.tensor([1.0, 0.0])
        model = nn.MLP([3, 4, 2], nn.Sigmoid)
        loss = -nn.distributions.Bernoulli(logits=model(x)).log_prob(y).sum()
        derivation = ag.explain(loss, values=False, notation="index")
        """,
    ),
    Item(
        "convolution",
        "A convolution, backward",
        """
        x = ag.randint(0, 5, (1, 1, 4, 4)).float().requires_grad_()
        w = nn.Parameter(ag.tensor([[[[1.0, 0.0], [-1.0, 2.0]]]]))
        y = F.conv2d(x, w)
        gradient = ag.randint(-2, 4, y.shape).float()
        picture = ag.draw(y, backward=True, gradient=gradient)
        derivation = ag.explain(y, gradient, values=False)
        """,
    ),
    Item(
        "max-pool",
        "A max pool, backward",
        """
        x = ag.tensor([[[[1.0, 3, 2, 0], [4, 9, 7, 5], [8, 2, 1, 0], [3, 5, 6, 4]]]], requires_grad=True)
        y = F.max_pool2d(x, 2)
        gradient = ag.tensor([[[[0.1, 0.2], [0.3, 0.4]]]])
        picture = ag.draw(y, backward=True, gradient=gradient)
        derivation = ag.explain(y, gradient, values=False)
        """,
    ),
    Item(
        "batch-norm",
        "Batch norm",
        """
        x, γ, β = ag.randn(8, 3, requires_grad=True), nn.Parameter(ag.ones(3)), nn.Parameter(ag.zeros(3))
        μ = x.mean(0)
        d = x - μ
        σ = ((d**2).mean(0) + 1e-5).sqrt()
        y = γ * (d / σ).named("x_hat", latex=r"\\hat{x}") + β
        picture = ag.draw(y, backward=True, values=False)
        derivation = ag.explain(nn.BatchNorm1d(3)(x).named("y"), ag.randn(8, 3), values=False)
        """,
    ),
    Item(
        "attention",
        "Attention",
        """
        Q, K, V = (ag.randn(3, 4, requires_grad=True) for _ in range(3))
        S = Q @ K.T
        a = S / 4**0.5
        p = a.softmax(-1)
        o = p @ V
        picture = ag.draw(o, backward=True, values=False)
        derivation = ag.explain(F.scaled_dot_product_attention(Q, K, V), ag.randn(3, 4), values=False)
        """,
    ),
    Item(
        "residual-block",
        "A residual block",
        """
        x = ag.randn(8, 16, 32, 32, requires_grad=True)
        branch = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1))
        y = (branch(x) + x).relu()
        picture = ag.draw(y, backward=True, values=False)
        derivation = ag.explain(y, ag.randn(y.shape), values=False)
        """,
    ),
]


def get_code(item):
    return textwrap.dedent(item.code).strip()


def run_item(item):
    """Return the drawing of `item`, or None, and its explanations."""
    ag.manual_seed(0)
    variables = {"ag": ag, "nn": nn, "F": nn.functional}
    exec(get_code(item), variables)
    return variables.get("picture"), [value for name, value in variables.items() if name.endswith("derivation")]


def write_gallery(docs_directory):
    """Write gallery.md and images/gallery/ in `docs_directory`. Return the result of `run_item` for each item."""
    sections, results = [INTRODUCTION], [run_item(item) for item in ITEMS]
    (docs_directory / "images/gallery").mkdir(parents=True, exist_ok=True)
    with chdir(docs_directory):
        for item, (drawing, explanations) in zip(ITEMS, results):
            sections.append(f"## {item.title}\n\n```python\n{get_code(item)}\n```\n")
            if drawing is not None:
                drawing.save(image_path := f"images/gallery/{item.name}.svg")
                sections.append(f"![{item.title}]({image_path})\n")
            for explanation in explanations:
                explanation.save("gallery.md")  # overwritten below
                sections.append(Path("gallery.md").read_text(encoding="utf-8"))
        Path("gallery.md").write_text("\n".join(sections), encoding="utf-8")
    return results


if __name__ == "__main__":
    write_gallery(DOCS)
