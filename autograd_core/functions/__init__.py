"""The public functions and Tensor methods, which validate PyTorch-style arguments and apply primitive ops.

`scripts/write_stubs.py` generates `__init__.pyi`, which declares them for editors and type checkers.
"""

from autograd_core.functions import (
    assembly,
    autograd_methods,
    casting,
    complex_numbers,
    convolution,
    creation,
    einsum,
    elementwise,
    factorization,
    gather_scatter,
    generated,
    indexing,
    inplace,
    layers,
    manipulation,
    matmul,
    normalization,
    norms,
    pooling,
    random,
    ranges,
    reductions,
    scans,
    scatter_reduce,
    searching,
    selection,
    shapes,
    sorting,
    sparse,
    split_concat,
    statistics,
    volumes,
)
from autograd_core.functions.registry import FUNCTIONS

globals().update(FUNCTIONS)
__all__ = sorted(FUNCTIONS)
