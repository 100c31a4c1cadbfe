"""Einstein summation and `tensordot`, decomposed into diagonals, sums and batched matrix products."""

import math
import re
from functools import lru_cache
from itertools import combinations
from typing import Any

from autograd_core.errors import ShapeError
from autograd_core.functions.registry import function
from autograd_core.functions.validation import normalize_dim, to_integers
from autograd_core.ops.shapes import Shape, permute, reshape
from autograd_core.tensors import Tensor, apply, as_tensor

Term = tuple[Tensor, str]  # a tensor, and a one-letter label for each of its dims
ELLIPSIS_LABELS = "αβγδεζηθικλμνξοπ"  # labels for the dims that "..." covers


@lru_cache(maxsize=256)
def _parse_equation(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """Return the labels of each operand, the labels of the output, and the size of each label."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    subscripts = inputs.split(",")
    is_well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*subscripts, output))
    if not is_well_formed:
        raise ValueError(
            f"einsum: equation {equation!r} is invalid: each term must consist of letters and at most one '...'"
        )
    if len(subscripts) != len(shapes):
        raise ValueError(
            f"einsum: equation {equation!r} has {len(subscripts)} input terms, but got {len(shapes)} operands"
        )
    ellipsis_ndims = [len(shape) - len(subscript.replace("...", "")) for shape, subscript in zip(shapes, subscripts)]
    for index, (count, subscript) in enumerate(zip(ellipsis_ndims, subscripts)):
        if count < 0 or (count and "..." not in subscript):
            raise ShapeError(
                f"einsum: term {subscript!r} of equation {equation!r} does not match operand {index} of shape "
                f"{shapes[index]}: each dim needs exactly one label, unless '...' covers it"
            )
    ellipsis_labels = ELLIPSIS_LABELS[: max(ellipsis_ndims)]
    if not arrow:
        output = "..." + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    subscripts = [
        subscript.replace("...", ellipsis_labels[len(ellipsis_labels) - count :])
        for subscript, count in zip(subscripts, ellipsis_ndims)
    ]
    output = output.replace("...", ellipsis_labels)
    for label in output:
        if output.count(label) > 1:
            raise ValueError(f"einsum: label {label} occurs more than once in the output of equation {equation!r}")
        if label not in "".join(subscripts):
            raise ValueError(f"einsum: output label {label} of equation {equation!r} does not occur in an input term")
    return subscripts, output, _infer_label_sizes(equation, subscripts, shapes)


def _reduce_term(term: Term, required_labels: str) -> Term:
    """Take the diagonal over each repeated label of `term`, and sum over the labels not in `required_labels`."""
    x, labels = term
    if len(set(labels).intersection(required_labels)) == len(labels):
        return term
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, last = labels.index(repeated), labels.rindex(repeated)
        x = x.diagonal(0, first, last)
        labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + repeated
    summed_axes = [axis for axis, label in enumerate(labels) if label not in required_labels]
    return x.sum(summed_axes) if summed_axes else x, "".join(label for label in labels if label in required_labels)


def _permute_and_reshape(x: Tensor, axes: list[int], shape: list[int]) -> Tensor:
    """Return `x.permute(axes).reshape(shape)`, skipping either step if it is the identity."""
    x = x if axes == sorted(axes) else apply(permute, x, tuple(axes))
    return x if list(x.shape) == shape else apply(reshape, x, tuple(shape))


def _contract_pair(left: Term, right: Term, required_labels: str, sizes: dict[str, int]) -> Term:
    """Multiply two terms, and sum over the labels not in `required_labels`."""
    a, a_labels = _reduce_term(left, required_labels + right[1])
    b, b_labels = _reduce_term(right, required_labels + left[1])
    batch = [label for label in a_labels if label in b_labels and label in required_labels]
    inner = [label for label in a_labels if label in b_labels and label not in required_labels]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def merge_dims(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        """Reshape `x` to one dim for each batch label, and one for each of `groups`."""
        groups = (*([label] for label in batch), *groups)
        shape = [math.prod([sizes[label] for label in group]) for group in groups]
        return _permute_and_reshape(x, [labels.index(label) for group in groups for label in group], shape)

    if batch and inner and not rows and not columns:  # batched inner products, for which matmul would be slow
        product = (merge_dims(a, a_labels, inner) * merge_dims(b, b_labels, inner)).sum(-1)
    else:
        a, b = merge_dims(a, a_labels, rows, inner), merge_dims(b, b_labels, inner, columns)
        product = a @ b if inner else a * b
    labels = "".join(batch + rows + columns)
    return _permute_and_reshape(product, [], [sizes[label] for label in labels]), labels


def _infer_label_sizes(equation: str, subscripts: list[str], shapes: tuple[Shape, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for shape, subscript in zip(shapes, subscripts):
        for label, size in zip(subscript, shape):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                subject = "a dim that '...' covers" if label in ELLIPSIS_LABELS else f"label {label}"
                raise ShapeError(
                    f"einsum: {subject} in equation {equation!r} has both size {sizes[label]} and size {size}; "
                    f"the operand shapes are {list(shapes)}"
                )
    return sizes


@function
def einsum(equation: str, *operands: Any) -> Tensor:
    """Evaluate a sum of products in Einstein notation, such as "ij,jk->ik".

    `equation` labels each dim of each operand with a letter, and "..." covers any number of dims. Labels that are
    absent from the output are summed over. Without "->", the output has the labels that occur once, in sorted order.

    Example:
        >>> a = ag.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> ag.einsum("ij,jk->ik", a, a)
        tensor([[ 7., 10.],
                [15., 22.]])
        >>> ag.einsum("ii", a)
        tensor(5.)
    """
    inputs = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    tensors = [as_tensor(operand) for operand in inputs]
    subscripts, output, sizes = _parse_equation(equation, tuple([x.shape for x in tensors]))
    shapes = [tuple(sizes[label] for label in subscript) for subscript in subscripts]
    terms = [
        (x if x.shape == shape else x.expand(shape), subscript)
        for x, shape, subscript in zip(tensors, shapes, subscripts)
    ]

    while len(terms) > 1:  # greedy order: contract the cheapest pair first
        pairs = combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[c] for c in {*terms[pair[0]][1], *terms[pair[1]][1]}))
        right, left = terms.pop(j), terms.pop(i)
        terms.append(_contract_pair(left, right, output + "".join(labels for _, labels in terms), sizes))
    x, labels = _reduce_term(terms[0], output)
    return x if labels == output and x is not tensors[0] else x.permute([labels.index(label) for label in output])


@function
def tensordot(x: Any, other: Any, dims: Any = 2) -> Tensor:
    """Contract dims of `x` with dims of `other`, by multiplying and summing over them.

    Args:
        dims: A count n, for the last n dims of `x` and the first n of `other`; or a list of dims for each tensor.
    """
    x, other = as_tensor(x), as_tensor(other)
    contracted_dims = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = (
        [normalize_dim(dim, t.ndim) for dim in to_integers((dim_list,), "dims")]
        for t, dim_list in zip((x, other), contracted_dims)
    )
    if [x.shape[axis] for axis in left] != [other.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: {dims=} selects sizes {[x.shape[axis] for axis in left]} from shape {x.shape} and "
            f"{[other.shape[axis] for axis in right]} from shape {other.shape}, but they must be equal"
        )
    if len(set(left)) < len(left) or len(set(right)) < len(right):
        raise ValueError(f"tensordot: dims={dims} contains the same axis twice")
    rows, columns = ([axis for axis in range(t.ndim) if axis not in axes] for t, axes in ((x, left), (other, right)))
    row_shape, column_shape = [x.shape[axis] for axis in rows], [other.shape[axis] for axis in columns]
    inner_size = math.prod([x.shape[axis] for axis in left])
    x = _permute_and_reshape(x, rows + left, [math.prod(row_shape), inner_size])
    other = _permute_and_reshape(other, right + columns, [inner_size, math.prod(column_shape)])
    return _permute_and_reshape(x @ other, [], row_shape + column_shape)
