"""Minimise Rosenbrock's function, written in plain NumPy, with SciPy's Newton method and our derivatives."""

import numpy as np
from scipy.optimize import minimize

import autograd_core as ag


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


result = minimize(
    ag.value_and_grad(rosenbrock),
    np.zeros(20),
    jac=True,
    hessp=lambda x, v: ag.hvp(rosenbrock, x, v),
    method="trust-ncg",
    tol=1e-9,
)
print(f"{result.nit} iterations; distance to the minimum: {np.linalg.norm(result.x - 1):.1e}")
