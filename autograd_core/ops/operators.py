"""Python's operators, each with its ufunc and its op. Every operand type defines its operators from these tables."""

from typing import Any, NamedTuple

import numpy as np


class Operator(NamedTuple):
    ufunc: Any
    op_name: str


# By the name in `__add__`. These have reflected and in-place forms too.
ARITHMETIC_OPERATORS = {
    "add": Operator(np.add, "add"),
    "sub": Operator(np.subtract, "sub"),
    "mul": Operator(np.multiply, "mul"),
    "truediv": Operator(np.divide, "div"),
    "pow": Operator(np.power, "pow"),
    "mod": Operator(np.remainder, "remainder"),
    "floordiv": Operator(np.floor_divide, "floor_divide"),
    "and": Operator(np.bitwise_and, "bitwise_and"),
    "or": Operator(np.bitwise_or, "bitwise_or"),
    "xor": Operator(np.bitwise_xor, "bitwise_xor"),
}
MATMUL_OPERATORS = {"matmul": Operator(np.matmul, "matmul")}
COMPARISON_OPERATORS = {
    "lt": Operator(np.less, "lt"),
    "le": Operator(np.less_equal, "le"),
    "gt": Operator(np.greater, "gt"),
    "ge": Operator(np.greater_equal, "ge"),
    "eq": Operator(np.equal, "eq"),
    "ne": Operator(np.not_equal, "ne"),
}
UNARY_OPERATORS = {
    "neg": Operator(np.negative, "neg"),
    "abs": Operator(np.absolute, "abs"),
    "invert": Operator(np.invert, "bitwise_not"),
}
ELEMENTWISE_OPERATORS = ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS
OP_NAME_BY_UFUNC = dict((ELEMENTWISE_OPERATORS | MATMUL_OPERATORS).values())
