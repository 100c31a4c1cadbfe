"""The definitions of the functions and notation that a list of identities uses."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autograd_core.op import OPS
from autograd_core.ops.activations import SELU_ALPHA, SELU_SCALE
from autograd_core.viz.explain.formulas import Identity, make_indicator
from autograd_core.viz.explain.symbols import Head, Symbol, walk_symbols
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.number_format import format_shape

NO_BREAK_SPACE = "\xa0"
MAX_LISTED_LEAVES = 40  # of each kind
FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "relu": lambda z: OPS["maximum"](0, z),
    "leaky_relu": lambda z, a: OPS["maximum"](0, z) + a * OPS["minimum"](0, z),
    "elu": lambda z, a: OPS["maximum"](0, z) + a * (np.exp(OPS["minimum"](0, z)) - 1),
    "softplus": lambda z: np.log(1 + np.exp(z)),
    "log_sigmoid": lambda z: -np.log(1 + np.exp(-z)),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "gelu": lambda z: z / 2 * (1 + OPS["erf"](z / Symbol("sqrt", (2,), math.sqrt(2)))),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))),
    "celu": lambda z, a: OPS["maximum"](0, z) + a * (np.exp(OPS["minimum"](0, z) / a) - 1),
    "selu": lambda z: SELU_SCALE * (OPS["maximum"](0, z) + SELU_ALPHA * (np.exp(OPS["minimum"](0, z)) - 1)),
    "mish": lambda z: z * np.tanh(np.log(1 + np.exp(z))),
    "hardtanh": lambda z, a, b: OPS["minimum"](OPS["maximum"](z, a), b),
    "hardsigmoid": lambda z: OPS["minimum"](OPS["maximum"](z + 3, 0), 6) / 6,
    "hardswish": lambda z: z * OPS["minimum"](OPS["maximum"](z + 3, 0), 6) / 6,
    "hardshrink": lambda z, a: make_indicator(abs(z) > a) * z,
    "softshrink": lambda z, a: z - OPS["minimum"](OPS["maximum"](z, -a), a),
    "threshold": lambda z, a, b: make_indicator(z > a) * z + make_indicator(z <= a) * b,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "huber": lambda z, a: z**2 / 2 - make_indicator(abs(z) > a) * (abs(z) - a) ** 2 / 2,
}
DESCRIPTIONS: dict[Any, str] = {
    "hadamard": "⊙ is the elementwise product.",
    "indicator": "A condition in square brackets is 1 where it holds, and 0 elsewhere.",
    "where": "where(c, a, b) is a where c holds, and b elsewhere.",
    "softmax": "softmax divides each exponential by their sum over the last dim, or over the given dims.",
    "sum": "A sum or mean is over all elements, or over the given dims, which count from 0.",
    Head.ONES: "𝟏 is an array of ones.",
    Head.ONE_HOT: "one_hot turns each index into a row that is 1 at that index, and 0 elsewhere.",
    Head.PICK: "A subscript of class indices selects the element of each row at its class.",
    Head.GROUP_MEAN: "A mean over a group covers all pixels of its channels, in one sample.",
    Head.PREVIOUS: "previous gives an array one time step earlier, and its second argument at the first step.",
    Head.NEXT: "next gives an array one time step later, and 0 at the last step.",
    "index_put": "replace(a, [i], b) is a copy of a after the assignment a[i] = b.",
    "index_add": "index_add(a, b, [i]) is a copy of a with b added at the indices i. Repeated indices accumulate.",
    "scatter_add": "scatter_add(b, [i], shape) is an array of zeros with b added at the indices i.",
    "pad": "pad(a, widths, c) adds elements equal to c, in the numbers (before, after) that widths gives for each dim.",
    "reshape": "reshape keeps the elements in row-major order. A size of -1 is inferred from the others.",
    "broadcast": "broadcast repeats an array along new leading dims and dims of size 1.",
    "cat": "cat joins arrays along a dim.",
    Head.INDEX: "An index starts at 0, and a sum runs over its whole range. A dim of size 1 has no index.",
    Head.CORRELATE: (
        "⋆ slides the image on its right over the image on its left, and sums the products at each position "
        "(cross-correlation). Its subscript, if any, is the stride."
    ),
    Head.PAD: "pad adds that many zeros on each side, or (before, after) each dim. A negative number crops.",
    Head.DILATE: "dilate spreads the elements that far apart, with zeros between them.",
    Head.FLIP: "flip rotates a filter by 180 degrees.",
    Head.POOL: "maxpool and avgpool replace each window of the given size with its maximum or mean.",
    Head.UPSAMPLE: "upsample copies each element to a window of the given size.",
    "opaque": "A function whose name ends in backward applies the chain rule through that op.",
}
LEAF_TITLES = {VertexKind.INPUT: "Inputs", VertexKind.PARAMETER: "Parameters", VertexKind.CONSTANT: "Constants"}


def _classify_symbol(symbol: Symbol) -> Any:
    """Return the key of `symbol` in `FUNCTIONS` or `DESCRIPTIONS`, if it has one."""
    match symbol:
        case Symbol("mul", (Symbol() as left, Symbol() as right)) if left.size > 1 < right.size:
            return "hadamard"
        case Symbol("where", (_, int() | float() as a, int() | float() as b)) if {a, b} == {0, 1}:
            return "indicator"
        case Symbol("mean"):
            return "sum"
        case Symbol(Head.FUNCTION, (name, *_)) if name.endswith("_backward"):
            return "opaque"
    return symbol.head


def make_function_definition(name: str) -> Identity:
    vertices = [Vertex(VertexKind.LOCAL, (), np.float64, name=letter) for letter in "zab"]
    arguments = [Symbol(Head.VALUE, (x,), 1.0) for x in vertices[: FUNCTIONS[name].__code__.co_argcount]]
    return Identity(Symbol(name, tuple(arguments)), [FUNCTIONS[name](*arguments)])


class Glossary:
    """The leaves, functions and notation in `identities`."""

    def __init__(self, identities: Iterable[Identity]) -> None:
        symbols = list(walk_symbols(*(x for identity in identities for x in (identity.left, *identity.formulas))))
        keys = {_classify_symbol(symbol) for symbol in symbols}
        self.functions = [make_function_definition(name) for name in FUNCTIONS if name in keys]
        keys |= {_classify_symbol(x) for function in self.functions for x in walk_symbols(*function.formulas)}
        self.descriptions = [description for key, description in DESCRIPTIONS.items() if key in keys]
        self.has_loss_grad = any(symbol.head is Head.GRAD and symbol.arguments[0].is_loss for symbol in symbols)
        self._vertices = {symbol.arguments[0] for symbol in symbols if symbol.is_atom}

    def describe_leaves(self, leaves: list[Vertex]) -> list[str]:
        """Return a sentence for each kind of leaf, with the names and shapes of those that the identities use."""
        sentences: list[str] = []
        for kind, title in LEAF_TITLES.items():
            shown = [leaf for leaf in leaves if leaf.kind is kind and leaf.name and leaf in self._vertices]
            entries = [
                f"{x.name}{NO_BREAK_SPACE}({format_shape(x.shape)})" if x.shape else x.name
                for x in shown[:MAX_LISTED_LEAVES]
            ]
            if shown:
                ending = f" and {len(shown) - len(entries)} more" if len(shown) > len(entries) else ""
                suffix = ", with their shapes" if any(x.shape for x in shown) and not sentences else ""
                sentences.append(f"{title}{suffix}: {', '.join(entries)}{ending}.")
        return sentences
