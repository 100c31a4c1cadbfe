"""NumPy ufuncs for Vec, so that an expression written for arrays can be traced into a kernel.

Each function supports float32 and float64, is accurate to a few ULP, and propagates NaN.
"""

from autograd_core.backends.cpu.builder import Vec, select
from autograd_core.backends.cpu.vector_math import basics, exponentials, special, trigonometry
from autograd_core.backends.cpu.vector_math.basics import wrap_instruction, wrap_intrinsic

for _module, _names in [
    (basics, "sign remainder floor_divide copysign fmod hypot"),
    (exponentials, "exp exp2 expm1 log log2 log10 log1p power logaddexp sinh cosh tanh arcsinh arccosh arctanh"),
    (trigonometry, "sin cos tan arcsin arccos arctan arctan2"),
    (special, "erf erfc erfinv gammaln psi polygamma"),
]:
    Vec.UFUNCS.update({name: getattr(_module, name) for name in _names.split()})

Vec.UFUNCS.update(
    add=wrap_instruction("fadd"),
    subtract=wrap_instruction("fsub"),
    multiply=wrap_instruction("fmul"),
    divide=wrap_instruction("fdiv"),
    negative=wrap_instruction("fneg"),
    less=wrap_instruction("fcmp_ordered", "<"),
    less_equal=wrap_instruction("fcmp_ordered", "<="),
    greater=wrap_instruction("fcmp_ordered", ">"),
    greater_equal=wrap_instruction("fcmp_ordered", ">="),
    equal=wrap_instruction("fcmp_ordered", "=="),
    not_equal=wrap_instruction("fcmp_unordered", "!="),
    bitwise_and=wrap_instruction("and_"),
    bitwise_or=wrap_instruction("or_"),
    bitwise_xor=wrap_instruction("xor"),
    logical_and=wrap_instruction("and_"),
    logical_or=wrap_instruction("or_"),
    logical_xor=wrap_instruction("xor"),
    logical_not=wrap_instruction("not_"),
    invert=wrap_instruction("not_"),
    maximum=lambda x, y: select((x > y) | (x != x), x, y),
    minimum=lambda x, y: select((x < y) | (x != x), x, y),
    fmax=lambda x, y: select((x > y) | (y != y), x, y),
    fmin=lambda x, y: select((x < y) | (y != y), x, y),
    absolute=wrap_intrinsic("fabs"),
    sqrt=wrap_intrinsic("sqrt"),
    floor=wrap_intrinsic("floor"),
    ceil=wrap_intrinsic("ceil"),
    trunc=wrap_intrinsic("trunc"),
    rint=basics.rint,
)
