"""A test case for every registered op: a call of it, its PyTorch equivalent and its inputs."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as TF

import autograd_core as ag
from autograd_core.backends.window import Window
from autograd_core.functions.generated import get_forward_parameters
from autograd_core.op import OPS, Family
from autograd_core.ops import losses, normalization
from autograd_core.ops.recurrent import CELLS
from autograd_core.ops.resampling import ResamplingMatrix
from autograd_core.ops.sparse import make_pattern
from tests.helpers.assertions import make_normal

X, Y, ROW = make_normal(3, 4), make_normal(3, 4, seed=1), make_normal(4)
POSITIVE, UNIT = abs(X) + 0.3, np.tanh(X) * 0.9
MASK, INTEGERS = X > 0, np.arange(12).reshape(3, 4)
WINDOW = Window((3, 2), (2, 1), (1, 1), (1, 2))
GEOMETRY = WINDOW[1:4]
IMAGES, FILTERS, FEATURE_MAPS = make_normal(2, 2, 5, 4), make_normal(3, 2, 3, 2), make_normal(2, 3, 3, 4)
POOL = Window((2, 3), (2, 1))
INDEX = (np.array([0, 2, 0]), slice(1, 3))
SQUARE_MATRICES = make_normal(2, 3, 3) + 2 * np.eye(3)
CHANNEL = make_normal(2)
MIXING = ResamplingMatrix(np.array([0, 0, 1]), np.array([0, 2, 2]), np.array([0.25, 2, 1]), (2, 3))
PATTERN = make_pattern(np.array([1, 0, 1, 1]), np.array([2, 0, 1, 2]), (2, 3))
COORDINATES = torch.tensor(PATTERN.rows), torch.tensor(PATTERN.columns)

DOMAINS = dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "pow", "lgamma", "digamma"], POSITIVE)
DOMAINS |= dict.fromkeys(["asin", "acos", "atanh", "erfinv"], UNIT) | {"logit": abs(UNIT), "acosh": POSITIVE + 1}
DOMAINS |= dict.fromkeys(
    ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "bitwise_left_shift", "bitwise_right_shift"], INTEGERS
)
TORCH_OVERRIDES = {  # references for ops whose PyTorch function lacks an exact derivative
    "floor_divide": lambda x, y: torch.floor(x / y),
    "heaviside": lambda x, values: torch.where(x == 0, values, x.sign().relu()),
    "hardsigmoid": lambda x: TF.relu6(x + 3) / 6,
    "threshold": lambda x: TF.threshold(x, 0, 0),
    "leaky_relu": lambda x, gradient: torch.where(x > 0, x, x * gradient),
}
PUBLIC_OPS = [op for op in OPS.values() if op.doc]
DIFFERENTIABLE_ELEMENTWISE_OPS = [op for op in PUBLIC_OPS if op.is_elementwise and op.differentiable]


def find_torch_function(name):
    return getattr(torch, name, None) or getattr(TF, name, None) or getattr(TF, name.replace("_", ""), None)


def make_default_case(op):
    """Call a public op according to its family, and pair it with PyTorch's function of the same name, if any."""
    x, torch_function = DOMAINS.get(op.name, X), TORCH_OVERRIDES.get(op.name) or find_torch_function(op.name)
    if op.family in (Family.REDUCTION, Family.SLICEWISE):
        return partial(getattr(ag, op.name), dim=1), torch_function and partial(torch_function, dim=1), [x]
    others = [INTEGERS[1]] if x is INTEGERS else [ROW, Y[:, :1]] if op.is_elementwise else [Y, POSITIVE]
    return getattr(ag, op.name), torch_function, [x, *others][: count_operands(op)]


def count_operands(op):
    return len(op.vjps) or sum(parameter.default is parameter.empty for parameter in get_forward_parameters(op))


def make_case(name, static_arguments, torch_function, *arrays):
    return lambda *tensors: OPS[name](*tensors, *static_arguments), torch_function, arrays


def extract_torch_windows(x):
    patches = TF.unfold(x, WINDOW.size, WINDOW.dilation, WINDOW.padding, WINDOW.stride)
    return patches.reshape(2, 2, 3, 2, 3, 4).permute(0, 1, 4, 5, 2, 3)


def fold_torch_patches(patches):
    columns = patches.permute(0, 1, 4, 5, 2, 3).reshape(2, 12, 12)
    return TF.fold(columns, (5, 4), WINDOW.size, WINDOW.dilation, WINDOW.padding, WINDOW.stride)


def find_torch_first_maximum(x):
    patches = x.unfold(2, 2, 2).unfold(3, 3, 1)
    return patches == patches.amax((4, 5), keepdim=True)


def assign_torch_slice(x, values):
    x = x.clone()
    x[1:, ::2] = values
    return x


def apply_batch_norm(x, weight, bias):
    return OPS["batch_norm"](x, weight, bias, *normalization.compute_moments(x.numpy()), 1e-5)


def compute_torch_logistic_loss(logits, y):
    return TF.softplus(logits) - logits * y


def compute_torch_hinges(scores, labels):
    is_label = TF.one_hot(torch.tensor(labels), scores.shape[1]).bool()
    return (scores - scores[is_label][:, None] + 1).relu() * ~is_label


def compute_torch_causal_attention(q, v, k):
    return (q @ k.T * 0.3).masked_fill(torch.ones(3, 3).triu(1).bool(), -math.inf).softmax(1) @ v


def run_torch_lstm(input_projection, state, w, b):
    (h, c), states = state.chunk(2, 1), []
    for inputs in input_projection:
        h, c = torch.lstm_cell(inputs, (h, c), torch.eye(8).double(), w, b * 0, b)
        states.append(torch.cat([h, c], 1))
    return torch.stack(states)


def compute_det_hvp(a, v):
    b = a.inverse().mT
    return a.det()[:, None, None] * ((b * v).sum((1, 2), keepdim=True) * b - b @ v.mT @ b)


def make_factorization_cases(function, names, prepare, **options):
    """Return a case for each factor. Factors are squared, since the sign of a vector is arbitrary."""

    def make_factor_case(index, name):
        def compute_factor(x):
            a = prepare(x)
            return OPS[name](a, tuple(getattr(np.linalg, function)(a._value, **options))) ** 2

        return compute_factor, lambda x: getattr(torch.linalg, function)(prepare(x), **options)[index] ** 2, (X,)

    return {name: make_factor_case(index, name) for index, name in enumerate(names)}


def make_complex_case(function):
    """Return a case that applies `function(library, z)` to a complex z, with real inputs and a real output."""

    def apply_function(library, x, y):
        out = function(library, library.complex(x, y))
        return library.view_as_real(out) if out.is_complex() else out

    return partial(apply_function, ag), partial(apply_function, torch), (X, Y)


COMPLEX_CASES = {
    name: make_complex_case(function)
    for name, function in {
        "complex": lambda library, z: z * z,
        "conj": lambda library, z: z.conj() * z.exp(),
        "real": lambda library, z: z.exp().real,
        "imag": lambda library, z: z.exp().imag,
        "complex_abs": lambda library, z: z.abs(),
        "angle": lambda library, z: z.angle(),
        "sgn": lambda library, z: z.sgn(),
        "view_as_real": lambda library, z: library.view_as_real(z.T).sin(),
        "view_as_complex": lambda library, z: library.view_as_complex(z.real.reshape(6, 2).sin()) * z[0, 0],
        "fft": lambda library, z: library.fft.fft2(z),
        "rfft": lambda library, z: library.fft.rfft(z.real * z.imag, dim=0),
        "irfft": lambda library, z: library.fft.irfft2(z),
        "det_sign": lambda library, z: library.linalg.slogdet(z[:, :3])[0],
        "eig_values": lambda library, z: library.linalg.eigvals(z[:, :3]).exp().sum(),
        "eig_vectors": lambda library, z: library.linalg.eig(z[:, :3])[1].abs().sum(1),
    }.items()
}

# name: (function, PyTorch function, input arrays). An op without a `doc` needs an entry here.
CASES = {op.name: make_default_case(op) for op in PUBLIC_OPS} | {
    **COMPLEX_CASES,
    "where": make_case("where", (), torch.where, MASK, X, ROW),
    "elu": make_case("elu", (0.7,), lambda x: TF.elu(x, 0.7), X),
    "gelu": make_case("gelu", (), TF.gelu, X),
    "dropout": make_case("dropout", (MASK * 1.0, 2.0), lambda x: x * torch.tensor(MASK) * 2, X),
    "normalize": make_case("normalize", (), lambda x, m, a, b: (x - m) * a + b, X, ROW, Y, ROW + 1),
    "reshape": make_case("reshape", ((2, 6),), lambda x: x.reshape(2, 6), X),
    "permute": make_case("permute", ((2, 0, 3, 1),), lambda x: x.permute(2, 0, 3, 1), IMAGES),
    "broadcast": make_case("broadcast", ((2, 3, 4),), lambda x: x.expand(2, 3, 4), X[:, :1]),
    "cast": make_case("cast", (ag.float64,), torch.Tensor.double, X.astype(np.float32)),
    "clone": make_case("clone", (), torch.clone, X),
    "sum": make_case("sum", ((0, 2), False), lambda x: x.sum((0, 2)), IMAGES),
    "index": make_case("index", (INDEX,), lambda x: x[[0, 2, 0], 1:3], X),
    "scatter_add": make_case(
        "scatter_add", (INDEX[:1], (3, 4)), lambda x: torch.zeros_like(x).index_add(0, torch.tensor(INDEX[0]), x), X
    ),
    "index_put": make_case("index_put", (np.s_[1:, ::2],), assign_torch_slice, X, ROW[:2]),
    "index_add": make_case("index_add", (INDEX[:1],), lambda x, y: x.index_add(0, torch.tensor(INDEX[0]), y), X, Y),
    "median": make_case("median", ((1,),), lambda x: x.median(1, True).values, X),
    "indicators": make_case("indicators", (12,), TF.one_hot, INTEGERS),
    "pad": make_case("pad", (((1, 0), (2, 1)), 5.0), lambda x: TF.pad(x, (2, 1, 1, 0), value=5), X),
    "cat": (lambda x, y: OPS["cat"](1, (4, 2), x, y), lambda x, y: torch.cat([x, y], 1), (X, Y[:, :2])),
    "stack": (lambda x, y: OPS["stack"](1, x, y, x), lambda x, y: torch.stack([x, y, x], 1), (X, Y)),
    "cumsum": make_case("cumsum", (1,), lambda x: x.cumsum(1), X),
    "amin": make_case("amin", ((0, 1),), lambda x: x.amin((0, 1), True), X),
    "argmax": make_case("argmax", (1, False), lambda x: x.argmax(1), X),
    "argmin": make_case("argmin", (0, True), lambda x: x.argmin(0, True), X),
    "all": make_case("all", ((1,), False), lambda x: x.all(1), X > -1),
    "any": make_case("any", ((0,), False), lambda x: x.any(0), X > 1),
    "log_softmax": make_case("log_softmax", ((0,),), lambda x: x.log_softmax(0), X),
    "cross_entropy_rows": make_case(
        "cross_entropy_rows", (INDEX[0],), lambda x: TF.cross_entropy(x, torch.tensor(INDEX[0]), reduction="none"), X
    ),
    "cross_entropy": make_case("cross_entropy", (INDEX[0],), lambda x: TF.cross_entropy(x, torch.tensor(INDEX[0])), X),
    "matmul": make_case("matmul", (), torch.matmul, make_normal(2, 1, 2, 3), make_normal(2, 3, 2)),
    "linear": make_case("linear", (), TF.linear, X, make_normal(2, 4), make_normal(2)),
    "windows": make_case("windows", (WINDOW,), extract_torch_windows, IMAGES),
    "overlap_add": make_case("overlap_add", (WINDOW, IMAGES.shape), fold_torch_patches, make_normal(2, 2, 3, 4, 3, 2)),
    "conv2d": make_case(
        "conv2d", (WINDOW,), lambda x, w, b: TF.conv2d(x, w, b, *GEOMETRY), IMAGES, FILTERS, make_normal(3)
    ),
    "conv2d_input_gradient": make_case(
        "conv2d_input_gradient",
        (WINDOW, IMAGES.shape),
        lambda g, w: torch.nn.grad.conv2d_input(IMAGES.shape, w, g, *GEOMETRY),
        *(FEATURE_MAPS, FILTERS),
    ),
    "conv2d_weight_gradient": make_case(
        "conv2d_weight_gradient",
        (WINDOW,),
        lambda g, x: torch.nn.grad.conv2d_weight(x, FILTERS.shape, g, *GEOMETRY),
        *(FEATURE_MAPS, IMAGES),
    ),
    "first_maximum": make_case("first_maximum", (POOL,), find_torch_first_maximum, IMAGES),
    "argmax_offsets": make_case(
        "argmax_offsets", (POOL, 3), lambda x: x.unfold(2, 2, 2).unfold(3, 3, 1).flatten(4).argmax(4), IMAGES
    ),
    "max_pool2d": make_case("max_pool2d", (POOL,), lambda x: TF.max_pool2d(x, (2, 3), (2, 1)), IMAGES),
    "avg_pool2d": make_case("avg_pool2d", (POOL, 1 / 6), lambda x: TF.avg_pool2d(x, (2, 3), (2, 1)), IMAGES),
    "resample": make_case("resample", (-2, MIXING), lambda x: torch.stack([x[0] / 4 + x[2] * 2, x[2]]), X),
    "resample_flat": make_case(
        "resample_flat",
        (MIXING, (2, 2, 2)),
        lambda x: torch.stack([x[..., 0] / 4 + x[..., 2] * 2, x[..., 2]], -1),
        X.reshape(2, 2, 3),
    ),
    "take": make_case("take", (INTEGERS[:2] % 5,), lambda x: x.take(torch.tensor(INTEGERS[:2] % 5)), X),
    "glu": make_case("glu", (), TF.glu, X),
    "signed_resample": make_case(
        "signed_resample",
        (-2, MIXING._replace(weights=-MIXING.weights)),
        lambda x: -torch.stack([x[0] / 4 + x[2] * 2, x[2]]),
        X,
    ),
    "root": make_case("root", (), torch.sqrt, POSITIVE),
    "sum_squares": make_case(
        "sum_squares", ((1, 3), False, 0.25, True), lambda x: x.var((1, 3)) * (x[0, :, 0].numel() - 1) / 4, IMAGES
    ),
    "scaled_square": make_case("scaled_square", (0.25,), lambda x: 0.25 * x * x, X),
    "multiply_add": make_case("multiply_add", (), torch.addcmul, ROW, X, Y[:, :1]),
    "gelu_tanh": make_case("gelu_tanh", (), lambda x: TF.gelu(x, approximate="tanh"), X),
    "nan_to_num": make_case("nan_to_num", (1.0, 2.0, 3.0), torch.nan_to_num, X),
    "mean": make_case("mean", ((1, 3), True), lambda x: x.mean((1, 3), True), IMAGES),
    "flip": make_case("flip", ((0, 2),), lambda x: x.flip(0, 2), IMAGES),
    "roll": make_case("roll", ((1,), 3), lambda x: x.roll(3, 1), X),
    "prod": make_case("prod", ((1,),), lambda x: x.prod(1, True), X),
    "cumprod": make_case("cumprod", (0,), lambda x: x.cumprod(0), X),
    "polygamma": make_case("polygamma", (2,), lambda x: torch.polygamma(2, x), POSITIVE),
    "gamma": make_case("gamma", (), lambda x: x.lgamma().exp(), POSITIVE[0]),
    "rgamma": make_case("rgamma", (), lambda x: 1 / x.lgamma().exp(), POSITIVE[0] + 3),
    "gammasgn": make_case("gammasgn", (), torch.sign, UNIT[0]),
    "beta": make_case("beta", (), lambda a, b: (a.lgamma() + b.lgamma() - (a + b).lgamma()).exp(), *POSITIVE[:2]),
    "betaln": make_case("betaln", (), lambda a, b: a.lgamma() + b.lgamma() - (a + b).lgamma(), *POSITIVE[:2]),
    "zeta": make_case("zeta", (2.5,), lambda q: torch.special.zeta(2.5, q), POSITIVE[0]),
    "gammainc": make_case("gammainc", (2,), lambda x: 1 - (1 + x) / x.exp(), POSITIVE[0]),
    "gammaincc": make_case("gammaincc", (0.5,), lambda x: x.sqrt().erfc(), POSITIVE[0]),
    "betainc": make_case("betainc", (2, 3), lambda x: 6 * x**2 - 8 * x**3 + 3 * x**4, abs(UNIT[0])),
    "erfcx": make_case("erfcx", (), torch.special.erfcx, ROW),
    "ndtri": make_case("ndtri", (), torch.special.ndtri, abs(UNIT[0])),
    "log_ndtr": make_case("log_ndtr", (), torch.special.log_ndtr, ROW),
    # The Bessel functions of order 1/2 are elementary.
    "jv": make_case("jv", (0.5,), lambda x: x.sin() / (x * math.pi / 2).sqrt(), POSITIVE[0]),
    "yv": make_case("yv", (0.5,), lambda x: -x.cos() / (x * math.pi / 2).sqrt(), POSITIVE[0]),
    "iv": make_case("iv", (0.5,), lambda x: x.sinh() / (x * math.pi / 2).sqrt(), POSITIVE[0]),
    "ive": make_case("ive", (0.5,), lambda x: x.sinh() / x.exp() / (x * math.pi / 2).sqrt(), POSITIVE[0]),
    "kv": make_case("kv", (0.5,), lambda x: (math.pi / 2 / x).sqrt() / x.exp(), POSITIVE[0]),
    "kve": make_case("kve", (0.5,), lambda x: (math.pi / 2 / x).sqrt(), POSITIVE[0]),
    "cbrt": make_case("cbrt", (), lambda x: x.sign() * x.abs() ** (1 / 3), ROW),
    "convolve": make_case(
        "convolve", (True,), lambda a, v: TF.conv1d(a[None], v.flip(0)[None, None], padding=1)[0], ROW, CHANNEL
    ),
    "argsort": make_case("argsort", (1, True, 3), lambda x: x.topk(3).indices, X),
    "diagonal": make_case("diagonal", (1,), lambda x: x.diagonal(1, -2, -1), IMAGES),
    "standardize": make_case("standardize", (0.1, 1.0), lambda x: TF.layer_norm(x, (4,), eps=0.1), X),
    "binary_cross_entropy": make_case(
        "binary_cross_entropy", (), lambda p, y: compute_torch_logistic_loss(p.logit(), y), abs(UNIT), Y
    ),
    "logistic_loss": make_case("logistic_loss", (), compute_torch_logistic_loss, X, Y),
    "huber": make_case("huber", (0.7,), lambda x: TF.huber_loss(x, x.detach() * 0, "none", 0.7), X),
    "relative_entropy": make_case("relative_entropy", (), lambda log_q, p: p * (p.log() - log_q), X, POSITIVE),
    "gaussian_nll": make_case("gaussian_nll", (1e-6,), lambda d, var: (var.log() + d * d / var) / 2, X, POSITIVE),
    "picked_sum": make_case("picked_sum", (INDEX[0], -1 / 3), lambda x: TF.nll_loss(x, torch.tensor(INDEX[0])), X),
    "hinge_sum": make_case("hinge_sum", (INDEX[0], 2.0, 1.0), lambda x: compute_torch_hinges(x, INDEX[0]).sum() * 2, X),
    "layer_norm": make_case(
        "layer_norm",
        ((1, 2, 20), 0.1, 1.0),
        lambda *xs: TF.group_norm(xs[0], 1, *xs[1:], 0.1),
        IMAGES,
        CHANNEL,
        ROW[:2],
    ),
    "attention": make_case("attention", (None, None, 0.3, True), compute_torch_causal_attention, X, Y, UNIT),
    "tanh_gradient": make_case("tanh_gradient", (), torch.ops.aten.tanh_backward, X, Y),
    "scaled_product": make_case("scaled_product", (-2.0,), lambda a, b, c: -2 * a * b * c, X, Y, UNIT),
    "normal_log_prob": make_case(
        "normal_log_prob", (), lambda d, s: torch.distributions.Normal(0, s).log_prob(d), X, POSITIVE
    ),
    "mean_loss": make_case(
        "mean_loss", (losses.make_fused_loss(losses.huber, True), 0.7), partial(TF.huber_loss, delta=0.7), X, Y
    ),
    "fixed_norm": make_case(
        "fixed_norm",
        (ROW, POSITIVE[0], 1e-5),
        lambda x, w, b: TF.batch_norm(x, torch.tensor(ROW), torch.tensor(POSITIVE[0]), None, None) * w + b,
        *(X, Y[0], Y[1]),
    ),
    "recur": make_case(
        "recur",
        (CELLS["lstm"],),
        run_torch_lstm,
        make_normal(3, 2, 8),
        make_normal(2, 4),
        make_normal(8, 2),
        make_normal(8),
    ),
    "solve_triangular": make_case(
        "solve_triangular", (True,), partial(torch.linalg.solve_triangular, upper=True), SQUARE_MATRICES, X
    ),
    "pinv": make_case("pinv", (0.0, 1e-12), torch.linalg.pinv, X),
    "matrix_exp": make_case("matrix_exp", (), torch.linalg.matrix_exp, SQUARE_MATRICES),
    "cross": make_case("cross", (-2,), partial(torch.linalg.cross, dim=0), X, Y[:, :1]),
    "slide": make_case("slide", ((2, 3, 2),), lambda x: x.unfold(2, 3, 2), IMAGES),
    "searchsorted": make_case("searchsorted", ("left",), torch.searchsorted, np.sort(X), Y),
    "isin": make_case("isin", (), torch.isin, INTEGERS, INDEX[0]),
    "running_extrema": make_case("running_extrema", (1, True), lambda x: x.cummax(1).indices, X),
    "mode_index": make_case("mode_index", (1,), lambda x: x.mode(1).indices, X),
    "index_combine": make_case(
        "index_combine",
        (INDEX[:1], np.maximum),
        lambda x, y: x.scatter_reduce(0, torch.tensor(INDEX[0])[:, None].expand(3, 4), y, "amax"),
        X,
        Y,
    ),
    "sparse_matmul": make_case(
        "sparse_matmul",
        (PATTERN,),
        lambda v, x: torch.zeros(2, 3).double().index_put(COORDINATES, v, True) @ x,
        ROW,
        make_normal(3, 30),
    ),
    "sampled_product": make_case(
        "sampled_product", (PATTERN,), lambda a, b: (a @ b.T)[COORDINATES], make_normal(2, 23), make_normal(3, 23)
    ),
    "absolute_power": make_case("absolute_power", (1.5,), lambda x: x.abs() ** 1.5, X),
    "limit_scale": make_case("limit_scale", (1.0,), lambda x: torch.where(x > 1, 1 / (x + 1e-7), 1), POSITIVE),
    "distances": make_case("distances", (2,), lambda a, b: (a[:, None] - b).norm(dim=2), X, Y[:2]),
    "block_diag": (ag.block_diag, torch.block_diag, (X, Y[:2])),
    "inv": make_case("inv", (), torch.linalg.inv, SQUARE_MATRICES),
    "solve": make_case("solve", (), torch.linalg.solve, SQUARE_MATRICES, X),
    "det": make_case("det", (), torch.linalg.det, SQUARE_MATRICES),
    "cofactors": make_case("cofactors", (), lambda a: a.det()[:, None, None] * a.inverse().mT, SQUARE_MATRICES),
    "det_hvp": make_case("det_hvp", (), compute_det_hvp, SQUARE_MATRICES, SQUARE_MATRICES[::-1].copy()),
    "logabsdet": (lambda a: ag.linalg.slogdet(a)[1], lambda a: a.slogdet()[1], (SQUARE_MATRICES,)),
    "cholesky": (lambda x: OPS["cholesky"](x @ x.T), lambda x: torch.linalg.cholesky(x @ x.T), (X,)),
    **make_factorization_cases("eigh", ["eigenvalues", "eigenvectors"], lambda x: x @ x.T),
    **make_factorization_cases("svd", ["svd_u", "svd_s", "svd_vh"], lambda x: x, full_matrices=False),
    **make_factorization_cases("qr", ["qr_q", "qr_r"], lambda x: x.T),
    "batch_norm": (
        apply_batch_norm,
        lambda x, w, b: TF.batch_norm(x, None, None, w, b, training=True),
        (IMAGES, CHANNEL, CHANNEL + 1),
    ),
}
OP_NAMES = sorted(OPS)
# `linalg` batches these ops itself.
FACTOR_OP_NAMES = ("eigenvalues", "eigenvectors", "svd_u", "svd_s", "svd_vh", "qr_q", "qr_r")
FACTOR_OP_NAMES += ("eig_values", "eig_vectors", "det_sign")
