"""Derivatives through SciPy's solvers. A whole solve is one node, whose VJP solves a second, linear problem."""

from autograd_core.solvers.function import ConvergenceError
from autograd_core.solvers.ode import solve_ivp
from autograd_core.solvers.roots import find_root

__all__ = ["ConvergenceError", "find_root", "solve_ivp"]
