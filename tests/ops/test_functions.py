"""The public functions and methods, compared with PyTorch on the same line of code."""

import random
import re

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from autograd_core.functions.registry import FUNCTIONS, METHODS
from nn import torchlike
from tests.cases.creation import SEEDED_LINES
from tests.cases.functions import FUNCTION_INPUTS, FUNCTION_LINES, STEP_TEMPLATES
from tests.cases.ops import PUBLIC_OPS, TORCH_OVERRIDES, count_operands
from tests.helpers.assertions import assert_close, assert_matches_torch, make_normal, split_table
from tests.helpers.torch_checks import check_line_matches_pytorch


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", FUNCTION_LINES)
def test_line_matches_pytorch(line):
    check_line_matches_pytorch(line)


# Scalar, empty and non-contiguous inputs. Each is passed to every elementwise op and reduction.
EDGE_CASE_INPUTS = ["s", "e", "x.T", "x[::2, 1:]", "v.expand(2, 4)", "c.permute(2, 0, 1)"]
REDUCTIONS = [
    "sum",
    "mean",
    "prod",
    "cumsum",
    "cumprod",
    "softmax",
    "log_softmax",
    "logsumexp",
    "sort",
    "amax",
    "argmin",
]


@pytest.mark.parametrize("expression", EDGE_CASE_INPUTS)
def test_edge_case_inputs_match_pytorch(expression):
    for op in PUBLIC_OPS:
        if (
            op.is_elementwise
            and hasattr(torch, op.name)
            and "bitwise" not in op.name
            and op.name not in TORCH_OVERRIDES
        ):
            operand_count = count_operands(op)
            call = f"L.{op.name}({expression}.sigmoid() + {int(op.name == 'acosh')}" + ", s" * (operand_count - 1) + ")"
            check_line_matches_pytorch(call)
    for name in REDUCTIONS:
        check_line_matches_pytorch(f"{expression}.{name}(-1)")


INDEX_PARTS = [1, slice(None), slice(1, 3), None, ..., [2, 0], np.array([True, False, True]), np.eye(3, k=1) > 0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_indexing_matches_pytorch_and_numpy():
    generator, x = random.Random(0), make_normal(3, 3, 3, 3, 3)

    def read_and_write(t):
        # PyTorch miscounts the dims of an array index.
        tensor = torch.tensor if isinstance(t, torch.Tensor) else ag.tensor
        tensor_index, written = tuple(tensor(part) if type(part) is np.ndarray else part for part in index), t.clone()
        written[tensor_index] = t[tensor_index].flip(0) * 2
        return t[tensor_index], written

    for _ in range(400):
        index = tuple(generator.choices(INDEX_PARTS, [3, 2, 1, 1, 1, 3, 1, 1], k=generator.randint(2, 4)))
        try:
            expected = x[index]
        except IndexError:
            continue
        assert_close(ag.vjp(lambda t: t[index], x)[0], expected)  # noqa: B023
        if expected.ndim:
            assert_matches_torch(read_and_write, read_and_write, [x], orders=[1])


def test_compiled_product_checks_for_zeros_at_each_call():
    step = ag.grad(lambda x: x.cumprod(1).sum() + x.prod(1).sum())
    compiled, x = ag.compile(step), ag.tensor(1 + make_normal(100, 100) / 50)
    for has_zero in False, False, True, False:
        x[3, 4] = 0.0 if has_zero else 1.1
        assert_close(compiled(x), step(x))
    assert compiled.report().replayed >= 3


def test_kl_divergence_from_zero_probability_is_infinite():
    D, p, q = nn.distributions, ag.tensor([[0.5, 0.5], [1, 0]]), ag.tensor([1.0, 0])
    assert D.kl_divergence(D.Categorical(p), D.Categorical(q)).tolist() == [np.inf, 0]
    assert D.kl_divergence(D.Bernoulli(p), D.Bernoulli(q)).tolist() == [[np.inf, np.inf], [0, 0]]


@pytest.mark.parametrize("shape", [(1, 400, 400), (30, 70, 80), (900, 9, 20)])
def test_batched_outer_product_and_its_sum(shape):
    columns, rows = make_normal(*shape[:2], 1), make_normal(shape[0], 1, shape[2])
    compiled = ag.compile(lambda a, b: ((a @ b).mT ** 2 * b.mT).sum())
    assert_close(ag.tensor(columns) @ ag.tensor(rows), columns @ rows)
    for _ in range(2):
        assert_close(compiled(ag.tensor(columns), ag.tensor(rows)), ((columns @ rows) ** 2 * rows).sum())


def test_uint8_index_is_rejected_as_ambiguous():
    with pytest.raises(IndexError, match=r"\.bool\(\) or \.long\(\)"):
        ag.ones(3)[ag.tensor([1, 0, 1], dtype=ag.uint8)]


@pytest.mark.parametrize(
    "line",
    [
        *("x.mean()", "x.norm()", "(x / 2).var(1)", "x.std()", "F.normalize(x)", "F.layer_norm(x, [40], x[0] / 300)"),
        *(
            "F.rms_norm(x, [40])",
            "F.group_norm(x, 2, x[0] / 300)",
            "F.batch_norm(x, x[0] * 0, x[1] * 0, training=True)",
        ),
    ],
)
def test_float16_intermediates_do_not_overflow(line):
    x = ag.tensor(make_normal(20, 40) * 300 + 200).to(ag.float16)
    half, double = (eval(line, {"x": x, "F": nn.functional}) for x in (x, x.double()))
    assert half.dtype == ag.float16
    assert_close(half, double, 2e-3)


def test_tables_cover_every_public_function():
    """Functions that PyTorch lacks, random functions and indirectly called ones have separate tests."""
    not_in_pytorch = "as_floats astype copy feature_dropout named requires_grad retain_grad scalar snapshot update"
    tested_elsewhere = (
        "backward bernoulli bernoulli_ cuda data exponential_ from_dlpack is_cuda multinomial normal randint_like "
        "random_ register_hook"
    )
    covered = set(
        re.findall(r"\w+", " ".join([*FUNCTION_LINES, *SEEDED_LINES, not_in_pytorch, tested_elsewhere, "svm_loss"]))
    )
    covered |= {op.name for op in PUBLIC_OPS}
    public = [*FUNCTIONS, *METHODS, *dir(nn.functional)]
    assert [name for name in public if name[0] != "_" and not {name, name.removesuffix("_")} & covered] == []


@pytest.mark.parametrize("seed", range(60))
def test_random_program_matches_pytorch(seed):
    generator, steps, lines = random.Random(seed), split_table(STEP_TEMPLATES), []
    for count in range(3, 3 + generator.randint(5, 30)):
        lines.append(
            generator.choice(steps).format(
                a=f"t[{generator.randrange(max(0, count - 3), count)}]", b=f"t[{generator.randrange(count)}]"
            )
        )

    def bind_library(L):
        def program(*inputs):
            t = list(inputs)
            for line in lines:
                t.append(eval(line, {"L": L, "F": L.nn.functional, "t": t}))
            return t[-3:]

        return program

    assert_matches_torch(
        bind_library(torchlike),
        bind_library(torch),
        [make_normal(4, 4, seed=seed * 3 + n) for n in range(3)],
        tolerance=1e-7,
    )


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("x + u", ag.ShapeError, r"add: shapes \(3, 4\) and \(3,\) do not broadcast"),
        ("big * u", ag.ShapeError, r"mul: shapes \(70, 130\) and \(3,\)"),
        ("x @ y", ag.ShapeError, r"\(3, 4\) and \(3, 4\) are incompatible: the inner dim is 4 in x, but 3 in other"),
        ("x @ s", ag.ShapeError, r"use \*"),
        ("c @ im.mT[:1, :3, :4]", ag.ShapeError, r"matmul.*\(2, 3, 4\) and \(1, 3, 4, 7\)"),
        ("L.Tensor(3, 4)", TypeError, "never a shape"),
        ("L.einsum('ij,jk', x, y)", ag.ShapeError, "label j .* has both size 4 and size 3"),
        ("L.linalg.inv(x)", ag.ShapeError, "square"),
        ("L.linalg.inv(a * 0)", ag.linalg.LinAlgError, "Singular"),
        ("F.embedding(i, x[:2])", IndexError, "embedding: index 2 is out of range"),
        ("F.one_hot(i, 2)", IndexError, "from 0 to 1"),
        ("F.avg_pool2d(im, 2, divisor_override=0)", ValueError, "divisor_override must be nonzero"),
        ("L.sparse_coo_tensor([[0], [3]], [1.0], (2, 3))", IndexError, r"size=\(2, 3\) must be a matrix shape"),
        ("x.to_sparse() @ x", ag.ShapeError, "dense vector or matrix with 4 rows"),
        ("L.relu(x.to_sparse())", TypeError, r"\.to_dense\(\)"),
        ("(i - 1).bincount()", ValueError, "x must be non-negative, but contains -1"),
        ("x.quantile(1.5)", ValueError, "q must be .* from 0 to 1, got 1.5"),
        ("x.masked_scatter(x == x, v)", ag.ShapeError, "selects 12 elements, but source has only 4"),
        ("x.index_fill(0, i + 1, 0)", IndexError, "index 3 is out of range .* from -3 to 2"),
        ("L.cdist(x, x.T)", ag.ShapeError, "rows of one length"),
        ("L.conv3d(vol, w3)", ag.ShapeError, r"requires an input of shape \(N, 2, D, H, W\)"),
        ("L.max_pool3d(vol, (2, 2))", ValueError, "kernel_size must be one or three integers"),
        ("F.pad(c, (4, 0), 'reflect')", ag.ShapeError, "too wide"),
        ("F.binary_cross_entropy(x, p)", ValueError, "BCEWithLogitsLoss"),
        ("v.multinomial(1)", ValueError, "non-negative"),
        ("i // i", ZeroDivisionError, "by zero"),
        ("i % 0", ZeroDivisionError, "by zero"),
        ("L.tensor(np.ma.masked_less(x.numpy(), 0))", ValueError, "filled"),
        ("x.mm(v)", ag.ShapeError, "x must be 2-d and other 2-d"),
        ("x.reshape(5, -1)", ag.ShapeError, r"12 elements and cannot be reshaped to \(5, -1\)"),
        ("x.reshape(2.0, 6)", TypeError, "must be integers"),
        ("x.T.view(-1)", ag.ShapeError, "use reshape"),
        ("x.sum(2)", IndexError, "dim 2 is out of range for a 2-d tensor"),
        ("x.sum((0, -2))", ValueError, "twice"),
        ("x.sum(dim=0, axis=1)", TypeError, "not both"),
        ("x.sum(out=y)", TypeError, "out"),
        ("x.permute(0, 0)", ag.ShapeError, "each dim"),
        ("x.expand(3, 8)", ag.ShapeError, "only dims of size 1"),
        ("x.split([1, 1])", ag.ShapeError, "must sum to 3"),
        ("L.cat([x, x.T])", ag.ShapeError, r"\(3, 4\) and \(4, 3\)"),
        ("L.stack([u, v])", ag.ShapeError, r"\(3,\) and \(4,\)"),
        ("L.stack([])", ValueError, "at least one"),
        ("x[3]", IndexError, "3 is out of bounds for axis 0 with size 3"),
        ("x[u]", IndexError, r"\.long\(\)"),
        ("x.gather(0, i[:, None] - 1)", IndexError, "index -1 is out of range"),
        ("e.max()", ag.ShapeError, "cannot reduce over zero elements"),
        ("L.where(x, x, y)", TypeError, "must be boolean"),
        ("x & y", TypeError, "bitwise_and requires boolean or integer operands, got float64"),
        ("bool(x)", ag.ShapeError, r"\.any\(\)"),
        ("x.item()", ag.ShapeError, "expected a tensor with one element"),
        ("L.tensor([[1, 2], [3]])", ValueError, "equal length"),
        ("L.tensor(['a'])", TypeError, "real numbers"),
        ("L.tensor([1j]).double()", TypeError, "imaginary part"),
        ("x + None", TypeError, "real numbers"),
        ("L.zeros(-1)", ValueError, "negative"),
        ("x.to('gpu')", ValueError, "the devices are 'cpu' and 'cuda'"),
        ("i.add_(0.5)", TypeError, "cannot be written in place to a tensor of dtype int64"),
        ("v.detach().add_(x)", ag.ShapeError, r"cannot be written in place to a tensor of shape \(4,\)"),
        ("F.conv2d(im, w, stride=0)", ValueError, "stride must be"),
        ("F.conv2d(im, w, u)", ag.ShapeError, r"bias must have shape \(6,\)"),
        ("F.max_pool2d(x, 2)", ag.ShapeError, r"\(N, C, H, W\)"),
        ("F.max_pool2d(im, 2, padding=2)", ValueError, "more than half"),
    ],
)
def test_invalid_call_raises_and_preserves_inputs(line, error, message):
    tensors = {name: ag.tensor(array) for name, array in FUNCTION_INPUTS.items()}
    with pytest.raises(error, match=message):
        eval(line, {"L": ag, "F": nn.functional, "np": np} | tensors)
    assert all(
        np.array_equal(tensor.numpy(), FUNCTION_INPUTS[name], equal_nan=True) for name, tensor in tensors.items()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.roll((1, 2), 0)", r"shifts=\(1, 2\) and dims=\(0,\)"),
        ("x.movedim((0, 1), 0)", r"source=\(0, 1\) and destination=0"),
        ("ag.group_norm(x, 0)", "num_groups=0"),
    ],
)
def test_invalid_length_or_count_is_reported(line, message):
    with pytest.raises(ValueError, match=message):
        eval(line, {"ag": ag, "x": ag.ones(2, 4)})


def test_sparse_product_has_the_gradients_of_the_dense_one():
    indices = np.random.default_rng(0).integers(0, 20, (2, 90))  # with repeated coordinates

    def multiply_sparse(values, x):
        matrix = ag.sparse_coo_tensor(indices, values, (25, 20))
        return ag.sparse.mm(matrix, x), x.T @ matrix.coalesce().t(), matrix @ x[:, 0]

    def multiply_dense(values, x):
        matrix = torch.zeros(25, 20).double().index_put(tuple(torch.tensor(indices)), values, accumulate=True)
        return matrix @ x, x.T @ matrix.T, matrix @ x[:, 0]

    assert_matches_torch(multiply_sparse, multiply_dense, [make_normal(90), make_normal(20, 37)])


def test_unfolded_view_follows_its_base_and_rejects_writes():
    x = ag.arange(4.0)
    windows = x.unfold(0, 2, 1)
    x[1] = 9
    assert windows.tolist() == [[0, 9], [9, 2], [2, 3]]
    with pytest.raises(RuntimeError, match="result of unfold"):
        windows[0, 1] = 5


def test_product_with_captured_sparse_matrix_is_compiled():
    dense = ag.tensor(make_normal(30, 30)).relu()
    matrix = dense.to_sparse()
    compiled = ag.compile(ag.grad(lambda x: (matrix @ x).square().sum()))
    for seed in range(3):
        x = ag.tensor(make_normal(30, 7, seed=seed))
        assert_close(compiled(x), 2 * dense.T @ dense @ x)
    assert not compiled.report().eager
