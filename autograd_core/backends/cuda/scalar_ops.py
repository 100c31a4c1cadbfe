"""C expressions for NumPy's ufuncs. {0} and {1} are operands of one type, and {f} is "f" for float32."""

import numpy as np

_MATH_FUNCTIONS = {
    **{name: name for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "floor", "ceil", "trunc")},
    **{name: name for name in ("rint", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "exp2")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "absolute": "fabs",
    "gammaln": "lgamma",
}
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
    "logical_and": "&&", "logical_or": "||",
}  # fmt: skip
_ANY_TYPE = {name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()} | {
    "negative": "-{0}",
    "logical_not": "!{0}",
    "logical_xor": "!{0} != !{1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",  # fmax would drop a NaN
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "isnan": "{0} != {0}",
    "isinf": "{0} == {0} && {0} - {0} != 0",
    "isfinite": "{0} - {0} == 0",
}
_FLOAT = {name: f"{function}{{f}}({{0}})" for name, function in _MATH_FUNCTIONS.items()} | {
    **{name: f"{name}{{f}}({{0}}, {{1}})" for name in ("hypot", "fmod", "copysign", "fmax", "fmin")},
    "signbit": "copysign{f}(1.0{f}, {0}) < 0",
    "divide": "{0} / {1}",
    "power": "pow{f}({0}, {1})",
    "arctan2": "atan2{f}({0}, {1})",
    "logaddexp": "{0} == {1} ? {0} + 0.6931471805599453{f} : fmax{f}({0}, {1}) + log1p{f}(exp{f}(-fabs{f}({0} - {1})))",
}
_INTEGER = _ANY_TYPE | {"absolute": "{0} < 0 ? -{0} : {0}", "invert": "~{0}"}
EXPRESSIONS = {"f": _ANY_TYPE | _FLOAT, "i": _INTEGER, "u": _INTEGER, "b": _ANY_TYPE | {"invert": "!{0}"}}


def get_expression(name: str, dtype: np.dtype) -> str:
    """The format string of the ufunc or SciPy function `name`, for operands of `dtype`."""
    if name not in EXPRESSIONS[dtype.kind]:
        raise NotImplementedError(f"no CUDA expression for {name} with dtype={dtype}")
    return EXPRESSIONS[dtype.kind][name].replace("{f}", "f" * (dtype == np.float32))
