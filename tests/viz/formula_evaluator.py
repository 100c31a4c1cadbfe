"""Evaluation of the expressions that `explain` prints, as a reader would do it: with loops, NumPy and SciPy.

It never reads the array that a symbol holds. Inputs come from the graph, local symbols from their definitions, and
index variables are looked up by their printed letter.
"""

import itertools
import math

import numpy as np
import scipy.signal
import scipy.special

from autograd_core.op import OPS
from autograd_core.viz.explain.formulas import get_subject
from autograd_core.viz.explain.symbols import Head, Symbol, walk_symbols


def pad(image, widths):
    padded = np.pad(image, np.maximum(widths, 0))
    return padded[tuple(slice(max(-a, 0), size - max(-b, 0)) for (a, b), size in zip(widths, padded.shape))]


def dilate(image, factors):
    out = np.zeros([(size - 1) * factor + 1 for size, factor in zip(image.shape, factors)])
    out[:: factors[0], :: factors[1]] = image
    return out


def pool(name, x, size):
    windows = x.reshape(*x.shape[:-2], -1, size[0], x.shape[-1] // size[1], size[1])
    return {"maxpool": np.max, "avgpool": np.mean}[name](windows, (-3, -1))


def compute_group_mean(x, group_size):
    groups = [
        np.broadcast_to(g.mean(tuple(range(1, x.ndim)), keepdims=True), g.shape)
        for g in np.split(x, x.shape[1] // group_size, 1)
    ]
    return np.concatenate(groups, 1)[:, :, *[slice(1)] * (x.ndim - 2)]


def differentiate(name, x, *parameters):
    function, x, step = OPS[name], np.float64(x), 1e-6
    return (function(x + step, *parameters) - function(x - step, *parameters)) / (2 * step)


NOTATION = {
    Head.DERIVATIVE: differentiate,
    Head.PI: lambda: math.pi,
    Head.TRANSPOSE: lambda x: x.mT,
    Head.OUTER: np.outer,
    Head.PICK: lambda x, labels: np.take_along_axis(x, labels[..., None], -1),
    Head.GROUP_MEAN: compute_group_mean,
    Head.PREVIOUS: lambda x, initial: np.concatenate([initial[None], x[:-1]]),
    Head.NEXT: lambda x: np.concatenate([x[1:], np.zeros_like(x[:1])]),
    Head.QUOTIENT: lambda index, divisor: index / divisor,
    Head.CORRELATE: lambda x, w, stride: scipy.signal.correlate2d(x, w, "valid")[:: stride[0], :: stride[1]],
    Head.PAD: pad,
    Head.DILATE: dilate,
    Head.FLIP: lambda w: w[::-1, ::-1],
    Head.POOL: pool,
    Head.UPSAMPLE: lambda x, size: x.repeat(size[0], -2).repeat(size[1], -1),
}


def iter_assignments(variables, indices):
    letters, sizes = zip(*(variable.arguments for variable in variables)) if variables else ((), ())
    assert len({*letters, *indices}) == len(letters) + len(indices), "an index variable is bound twice"
    for values in itertools.product(*map(range, sizes)):
        yield indices | dict(zip(letters, values))


class Evaluator:
    """Evaluates the identities of one derivation."""

    def __init__(self, derivation):
        self.derivation = derivation
        identities = derivation.definitions + derivation.local_grads
        self.locals = {self.get_key(x.left): np.zeros(get_subject(x.left).shape) for x in identities}
        # Recursive definitions, as of a recurrent layer, reach their fixed point by iteration.
        for _ in range(20 if derivation.vertex.op_name == "recur" else 1):
            for identity in identities:
                self.locals[self.get_key(identity.left)] = self.solve(identity, identity.formulas[0])

    @staticmethod
    def get_key(left):
        subject = get_subject(left)
        return subject.head, subject.arguments[0].name

    def solve(self, identity, formula):
        """Return the array that `identity.left` = `formula` defines. The elements that it does not mention are 0."""
        left, result = identity.left, np.zeros(get_subject(identity.left).shape, complex)
        variables = [symbol for symbol in walk_symbols(left) if symbol.head is Head.INDEX]
        for indices in iter_assignments(variables, {}):
            value = self.evaluate(formula, indices)
            if left.head is Head.ELEMENT:
                index = tuple(self.evaluate(x, indices) for x in left.arguments[1:])
                assert min(index, default=0) >= 0
                result.squeeze()[index] = np.squeeze(value)
            else:
                assert np.shape(value) == left.shape or np.size(value) == 1 == left.size, "the shapes do not fit"
                result[left.arguments[1] if left.head == "index" else ...] = np.reshape(value, left.shape)
        return result if result.imag.any() else result.real

    def evaluate_element(self, x, indices, fill_value):
        array, *index = (self.evaluate(argument, indices) for argument in x.arguments)
        array = np.squeeze(array)
        if not all(i == int(i) and 0 <= i < size for i, size in zip(index, array.shape)):
            assert any("out of range" in remark for remark in self.derivation.remarks)
            return fill_value
        return array[tuple(map(int, index))].reshape(x.shape)[()]

    def evaluate(self, x, indices, fill_value=0.0):
        if type(x) is not Symbol:
            return x
        if x.is_atom:
            vertex = x.arguments[0]
            value = self.locals.get(self.get_key(x), vertex.value if x.head is Head.VALUE else vertex.grad)
            return np.reshape(value, x.shape)[()]
        if x.head is Head.INDEX:
            return indices[x.arguments[0]]
        if x.head is Head.ELEMENT:
            return self.evaluate_element(x, indices, fill_value)
        if x.head is Head.SUM_OVER:
            return sum(self.evaluate(x.arguments[1], inner) for inner in iter_assignments(x.arguments[0], indices))
        if x.head is Head.MAX_OVER:
            return max(
                self.evaluate(x.arguments[1], inner, -np.inf) for inner in iter_assignments(x.arguments[0], indices)
            )
        arguments = [self.evaluate(argument, indices) for argument in x.arguments]
        match x.head:
            case Head.ONES:
                return np.ones(x.shape)
            case Head.ONE_HOT:
                return np.eye(x.shape[-1])[arguments[0]]
            case Head.ALIGN:
                assert np.squeeze(arguments[0]).shape == np.empty(x.shape).squeeze().shape
                return np.reshape(arguments[0], x.shape)
            case Head.CODE:
                source = arguments[0].template.format(*(f"arguments[{i}]" for i in range(1, len(arguments))))
                return eval(source, {"np": np, "scipy": scipy, "arguments": arguments})
        return (NOTATION.get(x.head) or OPS[x.head])(*arguments)
