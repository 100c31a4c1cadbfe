"""Reverse-mode automatic differentiation for scalars and tensors.

To see how it works, read op.py, graph.py and tensors.py, in that order.
"""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from autograd_core import autograd, blocks, compiler, cuda, fft, functions, linalg, sparse, special
from autograd_core.backprop.gradcheck import GradcheckError, gradcheck
from autograd_core.backprop.hooks import Handle
from autograd_core.compiler import compile
from autograd_core.devices import device
from autograd_core.dtypes import boolean as bool
from autograd_core.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from autograd_core.eager.generator import Generator, default_generator, get_rng_state, manual_seed, set_rng_state
from autograd_core.errors import FileFormatError, ShapeError
from autograd_core.functions import *
from autograd_core.modes import enable_grad, is_grad_enabled, is_recomputing, no_grad, set_grad_enabled
from autograd_core.numpy_api import functions as _numpy_functions  # importing it registers NumPy's functions
from autograd_core.serialization import load, save
from autograd_core.solvers import ConvergenceError, find_root, solve_ivp
from autograd_core.tensors import Tensor
from autograd_core.transforms.checkpoint import checkpoint
from autograd_core.transforms.derivatives import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from autograd_core.transforms.vmap import vmap
from autograd_core.viz.debug.anomaly import AnomalyError, detect_anomaly
from autograd_core.viz.debug.check_gradient import check_gradient
from autograd_core.viz.debug.why import why
from autograd_core.viz.draw.drawing import draw
from autograd_core.viz.draw.stepping.stepper import stepper
from autograd_core.viz.explain.explanation import explain

float, double, int, long = float32, float64, int32, int64
cfloat, cdouble = complex64, complex128
inference_mode, Size = no_grad, tuple

# Type checkers cannot evaluate `functions.__all__`, and would omit those names from `from autograd_core import *`.
if not TYPE_CHECKING:
    __all__ = [
        "autograd", "blocks", "compiler", "cuda", "fft", "linalg", "sparse", "special",
        "Tensor", "Size", "Handle", "device",
        "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64",
        "int", "long", "float", "double", "get_default_dtype", "set_default_dtype",
        "complex64", "complex128", "cfloat", "cdouble",
        "e", "inf", "nan", "pi",
        "enable_grad", "inference_mode", "is_grad_enabled", "is_recomputing", "no_grad", "set_grad_enabled",
        "checkpoint", "compile", "grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp", "vmap",
        "Generator", "default_generator", "get_rng_state", "manual_seed", "set_rng_state",
        "load", "save",
        "find_root", "solve_ivp", "ConvergenceError",
        "check_gradient", "detect_anomaly", "draw", "explain", "gradcheck", "stepper", "why",
        "AnomalyError", "FileFormatError", "GradcheckError", "ShapeError",
        *functions.__all__,
    ]  # fmt: skip
