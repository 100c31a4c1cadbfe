"""NumPy's functions and SciPy's ufuncs in terms of our ops, with NumPy's arguments and defaults.

Importing a module registers its functions in the tables of numpy_api/protocols.py.
"""

from autograd_core.numpy_api.functions import (
    calculus,
    elementwise,
    fourier,
    indexing,
    linear_algebra,
    products,
    reductions,
    shapes,
)
