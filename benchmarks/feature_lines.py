"""One-line programs that run in this library and in PyTorch. Those written here are joined by one for each other public
name that both libraries can call in some usual way, so a new function is timed without being listed."""

import re
from contextlib import suppress

import numpy as np

# x, y, p (in 0 to 1) and m (a mask) are matrices, v a row, i labels, a square, im images, seq sequences,
# vol volumes, labels a long vector of integers, adjacency a sparse matrix.
# Capitals are sizes. A line that starts with a constructor, N.Name(...)(...), builds it once.
SIZES = {
    "small": {"R": 8, "C": 16, "B": 2, "K": 4, "S": 8, "T": 5, "E": 8, "Q": 4},
    "large": {"R": 500, "C": 700, "B": 24, "K": 48, "S": 22, "T": 48, "E": 96, "Q": 150},
}
LINES = """
x + y; x * v; x / p[:, :1]; x**2; x**3; p**y; x.abs(); p.sqrt(); p.rsqrt(); x.exp(); x.expm1(); p.log(); p.log2(); p.log1p()
x.sin(); x.tan(); p.asin(); x.atan(); x.atan2(y); x.sinh(); x.asinh(); x.erf(); p.lgamma(); x.logaddexp(y); x.remainder(0.7)
x.floor(); x.round(); x.clamp(-1, 1); x.maximum(y); L.where(m, x, y); x.masked_fill(m, 0); x.lerp(y, 0.3); x.nan_to_num(); x.xlogy(p)
x > y; x.isnan(); x.clone().mul_(2).add_(y); x.double(); x.float()
x.sum(); x.sum(0); x.sum(1); x.mean(1); x.var(1); x.std(0); x.norm(); x.norm(dim=1); (p + 0.52).prod(1); x.max(); x.max(1)[0]; x.amax(0)
x.argmax(1); x.median(1)[0]; x.logsumexp(1); x.softmax(1); x.softmax(0); x.log_softmax(1); x.cumsum(1); (p + 0.52).cumprod(1)
x.sort()[0]; x.topk(5)[0]; m.any(1); x.detach().histogram(20)[0]
x.T.reshape(-1); x.T.contiguous(); x.view(-1); v.expand(R, C); x.repeat(2, 1); x.repeat_interleave(2, 1); L.cat([x, y], 1); L.stack([x, y])
x.chunk(2, 1)[1]; x.flip(1); x.roll(3, 1); x.tril(); x.diagonal(); v.diag(); x[3]; x[i % R]; x[m]; sum(x[n] for n in range(8))
x.gather(1, i[:, None]); x.scatter(1, i[:, None], y[:, :1]); x.scatter_add(1, i[:, None], y[:, :1]); x.index_select(1, i); x.index_add(0, i % R, y); m.nonzero()
x @ y.T; x @ v; v.dot(v); L.outer(v, v); seq @ seq.mT; L.einsum('tbe,sbe->bts', seq, seq); L.tensordot(im, im, ([1, 2], [1, 2])); a.trace()
L.linalg.inv(a); L.linalg.solve(a, a); L.linalg.det(a); L.linalg.slogdet(a)[1]; L.linalg.cholesky(a); L.linalg.eigh(a)[1]; L.linalg.svd(a)[0]; L.linalg.qr(a)[0]
L.rand(R, C); L.randn(R, C); L.randint(9, (R, C)); L.randperm(R * 20); p.detach().bernoulli(); p.detach().multinomial(1); L.zeros(R, C)
F.relu(x); F.sigmoid(x); F.tanh(x); F.leaky_relu(x); F.elu(x); F.gelu(x); F.gelu(x, approximate='tanh'); F.silu(x); F.softplus(x); N.PReLU(K)(im)
N.Linear(E, E)(seq); N.Embedding(C, E)(i); N.Dropout()(x); N.Dropout2d()(im); F.one_hot(i, C); F.normalize(x); F.unfold(im, 3)
N.Conv1d(B, K, 5)(seq); N.Conv2d(K, K, 3, 2)(im); N.Conv2d(K, K, 1)(im); N.Conv2d(K, K, 3, dilation=2)(im); N.Conv2d(K, K, 3, groups=2)(im)
N.Conv2d(K, K, 3, padding=1, groups=K)(im); N.Conv2d(K, K, 3, padding=1, padding_mode='reflect')(im); N.ConvTranspose1d(B, K, 4, 2)(seq); N.ConvTranspose2d(K, K, 4, 2, 1)(im)
N.MaxPool1d(2)(seq); N.MaxPool2d(3, 2, 1)(im); N.AvgPool1d(2)(seq); N.AvgPool2d(2)(im); N.AdaptiveAvgPool2d(1)(im); N.AdaptiveAvgPool2d(5)(im)
N.Upsample(scale_factor=2)(im); N.Upsample(scale_factor=2, mode='bilinear')(im); F.pad(im, (1, 1, 1, 1)); F.pad(im, (1, 1, 1, 1), 'circular')
N.BatchNorm1d(C)(x); N.BatchNorm2d(K)(im); N.BatchNorm2d(K).eval()(im); N.LayerNorm(E)(seq); N.GroupNorm(2, K)(im); N.RMSNorm(E)(seq)
N.RNN(E, E)(seq)[0]; N.GRU(E, E)(seq)[0]; N.LSTM(E, E)(seq)[0]; N.GRUCell(C, E)(x); N.LSTMCell(C, E)(x)[0]
F.scaled_dot_product_attention(im, im, im, is_causal=True); N.MultiheadAttention(E, 4)(seq, seq, seq)[0]; N.TransformerEncoderLayer(E, 4, 4 * E)(seq)
F.mse_loss(x, y); F.l1_loss(x, y); F.smooth_l1_loss(x, y); F.huber_loss(x, y); F.cross_entropy(x, i); F.cross_entropy(x, i, label_smoothing=0.1); F.nll_loss(x, i)
F.binary_cross_entropy(p, p.detach()); F.binary_cross_entropy_with_logits(x, p); F.gaussian_nll_loss(x, y, p); F.kl_div(x, p); F.multi_margin_loss(x, i)
D.Normal(x, p).log_prob(y); D.Normal(x, p).rsample(); D.Bernoulli(logits=x).log_prob(m.to(x.dtype)); D.Categorical(logits=x).log_prob(i)
optimize('SGD', momentum=0.9); optimize('Adagrad'); optimize('Adadelta'); optimize('RMSprop'); optimize('Adam'); optimize('AdamW'); optimize('LBFGS'); clip()
x.mm(y.T); x.mv(v); seq.bmm(seq.mT); x.addcmul(y, p); x.addcdiv(y, p); (p + 1).acosh(); x.clamp_min(0); x.clamp_max(0); x.amin(1); x.tile(2, 1); x.split(4, 1)[1]; x.unbind()[1]
im.permute(0, 2, 3, 1); x.transpose(0, 1); im.movedim(1, 3); x.narrow(1, 2, 5); x.unflatten(1, (2, -1)); x.unsqueeze(1); v.broadcast_to((R, C)); x.reshape_as(y); L.meshgrid(v, v, indexing='ij')[0]
p.detach().floor_divide(y.detach()); p.detach().heaviside(y.detach()); L.full((R, C), 2.0); L.eye(R); L.arange(R * C); L.linspace(0, 1, R * C); L.normal(x.detach(), p.detach()); L.randint_like(x, 9); x.new_full((R, C), 2.0); x.new_zeros(R, C); x.new_ones(R, C)
N.RNNCell(C, E)(x); N.TransformerEncoder(N.TransformerEncoderLayer(E, 4, 4 * E), 2)(seq); N.Conv2d(K, K, 3, padding=1)(im); N.MaxPool2d(2)(im); D.kl_divergence(D.Normal(x, p), D.Normal(y, p))
N.ReLU6()(x); N.Hardtanh()(x); N.Hardsigmoid()(x); N.Hardswish()(x); N.Hardshrink()(x); N.Softshrink()(x); N.Threshold(0.1, 2)(x); N.RReLU()(x); N.SELU()(x); N.CELU()(x); N.Mish()(x); N.Softsign()(x); N.Tanhshrink()(x); N.GLU()(x); N.Softmin(1)(x); N.Softmax2d()(im); F.gumbel_softmax(x)
N.Dropout1d()(seq); N.Dropout3d()(vol); N.AlphaDropout()(x); N.PixelShuffle(2)(im); N.PixelUnshuffle(2)(im); N.ChannelShuffle(2)(im); N.Bilinear(E, E, 8)(seq, seq); N.CosineSimilarity()(x, y); N.PairwiseDistance()(x, y)
N.ZeroPad2d(1)(im); N.ConstantPad1d(2, 1.0)(seq); N.ReflectionPad1d(2)(seq); N.ReflectionPad2d(1)(im); N.ReplicationPad2d(1)(im); N.ReplicationPad3d(1)(vol); N.CircularPad2d(1)(im); N.UpsamplingBilinear2d(scale_factor=2)(im)
N.Upsample(scale_factor=2, mode='bicubic')(im); N.Upsample(scale_factor=2, mode='trilinear')(vol); F.interpolate(im, 5, mode='bilinear', antialias=True); F.grid_sample(im, im[:, :2].movedim(1, 3), align_corners=False); F.affine_grid(seq[0, :, :6].view(B, 2, 3), im.shape, False)
N.AdaptiveAvgPool1d(3)(seq); N.AdaptiveAvgPool3d(2)(vol); N.AdaptiveMaxPool1d(1)(seq); N.AdaptiveMaxPool2d(1)(im); N.AdaptiveMaxPool2d(5)(im); N.AdaptiveMaxPool3d(2)(vol); F.max_unpool2d(*F.max_pool2d(im, 2, return_indices=True), 2); N.LPPool2d(2, 2)(im)
N.InstanceNorm1d(B)(seq); N.InstanceNorm2d(K)(im); N.InstanceNorm2d(K, affine=True, track_running_stats=True)(im); N.BatchNorm3d(B)(vol); N.LocalResponseNorm(5)(im); N.EmbeddingBag(C, E)(i.view(-1, 4)); N.EmbeddingBag(C, E)(i, L.arange(0, R, 4)); N.EmbeddingBag(C, E, mode='max')(i, L.arange(0, R, 4))
N.TransformerDecoderLayer(E, 4, 4 * E)(seq, seq); N.Transformer(E, 4, 1, 1, 4 * E)(seq, seq); F.scaled_dot_product_attention(im, im[:, :2], im[:, :2], enable_gqa=True); N.LSTM(E, E, bidirectional=True)(N.utils.rnn.pack_padded_sequence(seq, i[:B] % T + 1, enforce_sorted=False))[0].data; L.nn.utils.rnn.pad_sequence(seq.unbind(1))
N.utils.weight_norm(N.Conv2d(K, K, 3))(im); N.utils.spectral_norm(N.Conv2d(K, K, 3))(im); N.utils.parametrizations.spectral_norm(N.Linear(C, E))(x)
F.margin_ranking_loss(x, y, m * 2 - 1); F.hinge_embedding_loss(x, m * 2 - 1); F.cosine_embedding_loss(x, y, i % 2 * 2 - 1); F.soft_margin_loss(x, y.detach()); F.multilabel_soft_margin_loss(x, p.detach()); F.triplet_margin_loss(x, y, p); F.poisson_nll_loss(x, p); F.ctc_loss(seq.log_softmax(2), i[:B, None].expand(B, T // 4) % 7 + 1, [T] * B, [T // 4] * B)
D.MultivariateNormal(a[0], a).log_prob(a); D.Beta(p, p).log_prob(p); D.Beta(p, p).rsample(); D.Gamma(p, p).rsample(); D.Uniform(x, x + p).rsample(); D.Poisson(p).log_prob(m.to(p.dtype)); D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(y, p)).log_prob(x[:, 0])
optimize('NAdam'); optimize('RAdam'); optimize('Adamax'); optimize('Rprop'); optimize('ASGD')
L.func.vjp(scalar, x.detach())[1](L.ones(()))[0]; L.func.grad(scalar)(x.detach()); L.func.jvp(L.tanh, (x.detach(),), (y.detach(),))[1]; L.func.hessian(scalar)(v.detach()); L.func.jacrev(L.tanh)(v.detach())
L.func.vmap(scalar)(x); per_sample(); L.utils.checkpoint.checkpoint(scalar, x, use_reentrant=False); Square.apply(x)
F.conv3d(vol, filters, padding=1); F.conv_transpose3d(vol, filters, stride=2); F.max_pool3d(vol, 2); F.avg_pool3d(vol, 2)
F.max_pool2d(im, 2, return_indices=True)[0]; F.avg_pool2d(im, 3, 2, 1, True, False); F.fold(im.flatten(2), (S + 1, S + 1), 2); x.softmax(1, dtype=L.float64); x.norm(3, 1); x.norm(-1, 1); a.norm('nuc')
x.exp2(); p.erfinv(); p.logit(); x.sinc(); x.hypot(y); x.frac(); x.fmod(0.7); x.copysign(y); x.fmax(y); x.fmin(y); i << 2; i >> 1
L.var_mean(x, 1)[0]; L.std_mean(x, 1)[0]; x.aminmax(dim=1)[0]; x.count_nonzero(); x.nansum(1); x.nanmean(1); x.cov(); x.corrcoef(); x.dist(y); x.renorm(2, 0, 1); L.cdist(x, y); L.cdist(seq, seq, 1)
x.cummax(1)[0]; x.cummin(0)[0]; x.logcumsumexp(1); x.diff(); L.trapezoid(x); x.kthvalue(3)[0]; x.round().mode()[0]; x.quantile(0.3, 1)
labels.unique(); x.detach().unique(return_inverse=True)[1]; labels.unique_consecutive(); labels.bincount(); x.detach().histc(20); L.searchsorted(edges, x); L.bucketize(x, edges); L.isin(labels, i[:5]); m.argwhere()
x.scatter_reduce(1, labels.view(R, C), y, 'amax'); x.scatter_reduce(1, labels.view(R, C), y, 'mean'); x.masked_select(m); x.masked_scatter(m, y); x.take(labels); x.take_along_dim(i[:, None], 1); x.index_fill(1, i, 0.5)
x.index_copy(0, L.arange(4), y[:4]); x.index_put((i % R, i), y[:, 0], True); x.select(1, 2); x.unfold(1, 4, 2); x.clone().fill_diagonal_(0); x.rot90(); seq.diag_embed()
L.hstack([x, y]); L.vstack([x, v]); L.dstack([x, y]); L.column_stack([v, v]); L.atleast_3d(x); L.broadcast_tensors(x, v)[1]; x.tensor_split(3, 1)[1]; L.block_diag(x, y); L.cartesian_prod(v, v); L.tril_indices(R, C); L.triu_indices(R, C); L.logspace(0, 1, R * C)
v.addmm(x.T, y); v.addmv(x.T, y[:, 0]); seq.baddbmm(seq @ seq.mT, seq); x.inner(y); a.kron(x[:3, :3]); im[:, :3].cross(im[:, 1:4], 1); a.logdet(); a.cholesky_solve(a.tril())
L.linalg.matrix_norm(x); L.linalg.vector_norm(x); L.linalg.eigvalsh(a); L.linalg.pinv(a); L.linalg.matrix_rank(a); L.linalg.lstsq(a, a)[0]; L.linalg.matrix_power(a, 5); L.linalg.matrix_exp(a); L.linalg.multi_dot([a, a, a]); L.linalg.solve_triangular(a, a, upper=True)
L.sparse.mm(adjacency, x); L.empty(R, C).exponential_(); L.empty(R, C).random_(9); x.half()
"""


def namespace(L, size, dtype):
    """The tensors that get gradients, and all the names that a line may use, in the library L."""
    L.set_default_dtype(getattr(L, dtype))
    R, C, B, K, S, T, E, Q = SIZES[size].values()
    random, N = np.random.default_rng(0), L.nn
    square = random.standard_normal((Q, Q)) / Q
    arrays = {name: random.standard_normal(shape) for name, shape in {"x": (R, C), "y": (R, C), "v": C}.items()}
    arrays |= {"im": random.standard_normal((B, K, S, S)), "seq": random.standard_normal((T, B, E))}
    arrays |= {"p": random.uniform(0.1, 0.9, (R, C)), "a": square + square.T + np.eye(Q)}
    arrays |= {"vol": random.standard_normal((2, B, S // 2, S, S)), "filters": random.standard_normal((B, B, 3, 3, 3))}
    inputs = {name: L.tensor(array.astype(dtype), requires_grad=True) for name, array in arrays.items()}
    model = N.Sequential(N.Conv2d(K, 8, 3), N.ReLU(), N.MaxPool2d(2), N.Flatten(), N.Linear(2 * (S - 2) ** 2, 10))
    weights, optimizers = [L.nn.Parameter(inputs[name].detach().clone()) for name in "xyv"], {}

    def scalar(x):
        return (x.tanh() * x).sum()

    def closure():
        for weight in weights:
            weight.grad = None
        loss = sum(scalar(weight) for weight in weights)
        loss.backward()
        return loss

    def optimize(name, **settings):
        if name not in optimizers:
            limits = {"max_iter": 1, "history_size": 5} if name == "LBFGS" else {}
            optimizers[name] = getattr(L.optim, name)(weights, lr=1e-6, **settings, **limits)
            closure()
        optimizers[name].step(*[closure] * (name == "LBFGS"))

    def per_sample():
        def loss(state, image):
            return scalar(L.func.functional_call(model, state, image[None]))

        return L.func.vmap(L.func.grad(loss), (None, 0))(model.state_dict(), inputs["im"].detach())

    class Square(L.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x * x)
        backward = staticmethod(lambda ctx, g: 2 * g * ctx.saved_tensors[0])

    closure()
    helpers = {"scalar": scalar, "optimize": optimize, "per_sample": per_sample, "Square": Square}
    helpers["clip"] = lambda: N.utils.clip_grad_norm_(weights, 1e-3)
    constants = {"m": L.tensor(arrays["y"] > 0), "i": L.tensor(random.integers(0, C, R))}
    constants |= {"labels": L.tensor(random.integers(0, C, R * C)), "edges": L.linspace(-2, 2, 20)}
    constants["adjacency"] = L.tensor((random.random((R, R)) < 4 / R).astype(dtype)).to_sparse()
    modules = {"L": L, "N": N, "F": N.functional, "D": L.distributions}
    return inputs, SIZES[size] | inputs | constants | helpers | modules


USUAL_CALLS = {
    "L": ["L.{}(p)", "L.{}(p, y)", "L.{}(m)", "L.{}(m, m)", "L.{}(R, C)"],
    "L.Tensor": ["p.{}()", "p.{}(y)"],
    "L.linalg": ["L.linalg.{}(a)"],
    "F": ["F.{}(x)"],
    "N": ["N.{}()(x)", "N.{}()(p, p.detach())", "N.{}()(x, i)", "N.{}()(x, y, p)", "N.{}(1)(x)"],
}


def as_function(line, names):
    """The line, and the parameters of the layer that it builds."""
    if not line.startswith("N."):
        return eval(f"lambda: {line}", names), []
    constructor, _, rest = line.rpartition(")(")
    layer = eval(constructor + ")", names)
    return eval(f"lambda layer: lambda: layer({rest}", names)(layer), list(layer.parameters())


def list_lines(ours, theirs):
    spaces = [namespace(library, "small", "float32")[1] for library in (ours, theirs)]

    def runs_in_both(line):
        with suppress(Exception):
            results = [as_function(line, names)[0]() for names in spaces]
            for result in filter(lambda result: result.requires_grad, results):
                result.sum().backward()
            return len({tuple(result.shape) for result in results}) == 1

    lines, written = LINES.strip().replace("\n", "; ").split("; "), set(re.findall(r"\w+", LINES))
    owners = {path: eval(path, spaces[0]) for path in USUAL_CALLS}
    timed = [getattr(owner, name, None) for owner in owners.values() for name in written]
    for path, owner in owners.items():
        for name in dir(owner):
            member = getattr(owner, name)
            is_result = callable(member) and not re.search("^_|_$|^set_|seed|backward|save|load|compile|Tensor", name)
            if is_result and name not in written and not any(member is alias for alias in timed):
                calls = (call.format(name) for call in USUAL_CALLS[path])
                if line := next(filter(runs_in_both, calls), None):
                    lines.append(line)
                    timed.append(member)
                    written.add(name)
    return lines
