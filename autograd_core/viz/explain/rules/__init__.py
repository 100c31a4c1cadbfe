"""The textbook form of the ops whose VJPs are written for speed. Any other op's formulas are traced from its VJPs.

A rule fills in a `Derivation`. tests/viz/test_formulas.py evaluates each formula against the engine's gradient.
"""

from collections.abc import Callable

from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.rules import convolution, layout, losses, normalization, products, recurrent, sparse

RULES: dict[str, Callable[[Derivation], None]] = {
    **convolution.RULES,
    **layout.RULES,
    **losses.RULES,
    **normalization.RULES,
    **products.RULES,
    **recurrent.RULES,
    **sparse.RULES,
}
