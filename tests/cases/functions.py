"""One-line programs that cover the public functions and methods, and their inputs."""

import numpy as np

from tests.helpers.assertions import make_normal, split_table

FUNCTION_INPUTS = {
    "s": np.float64(0.7),
    "e": np.zeros((0, 3)),
    "v": make_normal(4),
    "u": make_normal(3),
    "x": make_normal(3, 4),
    "y": make_normal(3, 4, seed=1),
    "c": make_normal(2, 3, 4),
    "d": make_normal(2, 4, 5),
    "f": make_normal(3, 4).astype(np.float32),
    "i": np.array([2, 0, 2]),
    "im": make_normal(2, 4, 7, 6),
    "vol": make_normal(2, 4, 5, 4, 3),
    "w3": make_normal(4, 2, 2, 3, 2),
    "w": make_normal(6, 4, 3, 2),
    "b": make_normal(6),
    "a": make_normal(2, 3, 3) + 2 * np.eye(3),
    "p": np.random.default_rng(0).uniform(0.1, 0.9, (3, 4)),
    "odd": np.array([np.nan, 1, np.inf, -np.inf, 0, 1]),
    "big": make_normal(70, 130),
}

TABLE = """
L.view_as_real(L.polar(p, x)); L.imag(L.complex(x, y) ** 2 + x.cdouble() * y.cfloat().detach()); L.view_as_complex(x.reshape(6, 2)).abs(); L.linalg.eigvals(a).real.sum(); L.linalg.eig(a)[1].abs().sum()
v.vdot(v); x.mH + x.H + x.adjoint(); x.conj() + x.sgn() + x.angle() + L.real(x) * x.is_complex()
x + v; v - x; s * x; x / y; 2 - x; 2 / x; 2**x; x**2; x**3; x.abs() ** y; x.abs() ** -0.5; -x; +x; abs(x); x % 0.7
x.add(y, alpha=2); L.sub(x, 1, alpha=3); s + 1; s * s; e * 2; e + u; x.T * u; (x > 0) * x; (x > 0) & (y < 0); ~(x > y)
f * 2.5; f * s; f * x; f / i[:, None]; i / 2; i * 2.5; i + 1; i // 2; i**2; i.exp(); f.sum() / i.sum(); f.sum() * s
i == 2; x != y; i * s; f.double(); x.float(); (x * 3).long(); x.bool(); x.int(); x.to(f); x.to(L.float32); x.to('cpu')
L.where(x > 0, x, v); L.where(f > 0, f, 0); L.where(x > 0, 1.0, 0.0); L.where(i > 0, i, 7); x.where(y > 0, y)
x.masked_fill(v > 0, 3); x.clamp(-0.5, 0.5); x.clamp(min=0); x.clamp(max=v); L.max(x, y); x.min(v); s.relu(); s.sigmoid()
c.sum(); c.sum(1); c.sum((0, -1), keepdim=True); c.sum(axis=1, keepdims=True); s.sum(); s.sum(0); e.sum(0); i.sum()
(x > 0).sum(1); f.sum(dtype=L.float64); c.mean(); c.mean(-1); c.mean([0, 2], True); s.mean(); e.mean(1)
c.prod(); c.prod(1); c.prod(-1, keepdim=True); s.prod(); e.prod(0); i.prod(); c.cumsum(1); i.cumsum(0); s.cumsum(0)
c.var(); c.var(1); c.var((0, 2), keepdim=True); c.var(1, unbiased=False); c.var(False); c.std(-1); c.std(0, correction=0)
x.norm(); x.norm(1); x.norm(3, dim=1); x.norm(float('inf'), dim=0); x.norm(dim=1, keepdim=True)
c.max(); c.min(); c.max(1); c.min(-1, keepdim=True); s.max(); s.max(0); c.amax((0, 1)); c.amin(2, True); i.max()
c.argmax(); c.argmax(1); c.argmin(-1, keepdim=True); (c > 0).all(); (c > 1).any(1); (c > -2).all(0, keepdim=True)
c.logsumexp(1); c.logsumexp((0, 2), True); c.softmax(1); c.softmax(-1); c.log_softmax(0); s.softmax(0); e.softmax(1)
big.softmax(1); big.log_softmax(-1); big.softmax(0); big.sum(0); big.sum(1); big.mean(); big.T.sum(1); big.var(0)
big * big[0]; big / big[:, :1]; big.T.tanh() + big.T[:, 0, None]; big[3] * big[5] + big[3]; big[i].sum(0) + big[::2]
big @ big[0]; big[:, 0] @ big; big.repeat(4, 4) @ big[0].repeat(4); big[:, 0].repeat(4) @ big.repeat(4, 4); big[big > 0]; big.view(70, 10, 13)[:, i, i]; (big > 1).nonzero(); big.sort()[0]; big.median(); big.topk(3, 0, False)[0]; big.triu(3); big.repeat(3, 3).roll(-5, 1); big.gather(1, big.argsort(1)); big.scatter(0, big.argsort(0), big * 2); big.amax(1); (big > 0).sum()
big.T.reshape(-1); big @ big.T; big.T @ big; L.where(big > 0, big, big[0]); big[:, 5:].relu(); big.flip(0).exp(); big**3; big.flip(0).cumsum(1); (1 + big / 9).cumprod(0); big.T.cumsum(0); big**-2; big[:, i.repeat(9)]
c.reshape(4, -1); c.reshape((24,)); c.view(2, 12); c.permute(2, 0, 1).reshape(-1); s.reshape(1, 1); e.reshape(3, 0)
x.view_as(x.T); x.reshape_as(x.T); c.flatten(); c.flatten(1); c.flatten(0, 1); s.flatten(); c.unflatten(2, (2, -1))
c[:1].squeeze(); c[:1, :1].squeeze(1); x.squeeze(0); x.unsqueeze(-1); s.unsqueeze(0); c.permute(0, -1, 1)
c.transpose(0, -1); x.t(); v.t(); x.T; c.mT; c.movedim(0, 2); v.expand(2, 3, -1); v.expand_as(x); s.broadcast_to((2, 2))
x.repeat(2, 1, 3); x.T.contiguous().view(-1); c.narrow(1, -2, 2); c.split(3, 2); c.split([1, 2], 1); c.chunk(2, 1)
c.unbind(1); c.flip(0, 2); x.clone(); x.detach() * x; L.cat([x, y, x]); L.cat((x, u[:, None]), -1); L.cat([f, x], 1)
L.cat([e, x.T]); L.stack([x, y], 2); L.stack([s, s * 2]); L.stack(list(x), -1); L.cat([L.tensor([]).double(), x])
x[1]; x[-1, 2]; x[:, 1:3]; x[None, ..., 1]; x[i]; x[i, i]; x[:, [0, 0, 3]]; x[x > 0]; x[u > 0]; c[:, i, 1:]; x[i[0]]
c[[0, 1], :, [1, 1]]; x[1:1]; x[[]]; s[...]; s[None]; x[: i[0]]; x.gather(1, i[:, None]); c.gather(-2, i.expand(2, 4, 3).mT)
x.index_select(1, i); x @ v; u @ x; v @ v; x @ y.T; c @ d; c @ v; u @ c; c @ x.T; x @ d; e @ x; e.T @ e; i @ i
x.mm(y.T); x.mv(v); c.bmm(d); v.dot(v); L.outer(u, v); L.matmul(c[:, None], d)
L.zeros(2, 3); L.ones((2,)); L.full((2,), 7); L.full([2], 0.5); L.eye(2, 3); L.arange(4); L.arange(1, 2, 0.25)
L.linspace(-1, 1, 5); L.zeros_like(i); L.ones_like(x); L.full_like(f, 3); x.new_zeros(2); i.new_ones((1, 2))
x.new_full((2,), 3); L.tensor([1, 2]); L.tensor([1, 2.5]); L.tensor(True); L.as_tensor([[1.0]]); L.Tensor([1, 2])
F.linear(x, y); F.linear(c, y, u); F.linear(v, y, u); F.linear(e, x.T, v)
F.leaky_relu(x, 0.2); F.elu(x, 2); F.gelu(x); F.silu(x); F.softplus(x, 2); F.relu(x * 1, inplace=True)
F.elu(x * 1, inplace=True); F.dropout(x, 0.5, False); F.dropout(x, 1, True); F.pad(c, (1, 2, -1, 1), value=3)
F.conv2d(im, w); F.conv2d(im, w, b, 2, 1); F.conv2d(im, w, b, (1, 2), (2, 0), (2, 3)); F.conv2d(im[0], w, b)
F.conv2d(im, w[:, :2], b, groups=2); F.conv2d(im, w, padding='valid'); F.conv2d(im, w, padding='same', dilation=(2, 3))
F.conv2d(im[:0], w, b); F.conv2d(im.mT, w.mT); F.max_pool2d(im, 2); F.max_pool2d(im, 3, 2, 1); F.max_pool2d(im[0], (2, 3))
F.max_pool2d(im, 2, 1, 0, 2); F.max_pool2d(im[:0], 2); F.avg_pool2d(im, 2); F.avg_pool2d(im, (3, 2), 1, 1)
F.batch_norm(im, None, None, v, v * 2, True); F.batch_norm(x, None, None, training=True, eps=0.1)
F.batch_norm(im, v.detach(), v.detach().exp(), v, v * 3); F.batch_norm(c, None, None, u, None, True)
F.mse_loss(x, y); F.mse_loss(x, y, reduction='sum'); F.mse_loss(s, s * 2, reduction='none')
F.cross_entropy(x, i); F.cross_entropy(x, i, reduction='none'); F.cross_entropy(x, i, reduction='sum')
F.cross_entropy(x, i, v.detach().exp()); F.cross_entropy(x, i, ignore_index=2); F.cross_entropy(x, i.masked_fill(i == 0, -100))
F.cross_entropy(x, i, v.detach().exp(), ignore_index=0, label_smoothing=0.1); F.cross_entropy(v, i[0])
F.cross_entropy(x, y.softmax(1)); F.cross_entropy(x, y.softmax(1), v.detach().exp(), label_smoothing=0.2)
F.cross_entropy(c, (c[:, 0] > 0).long()); F.cross_entropy(big, L.arange(70)); F.nll_loss(x, i); F.nll_loss(v, i[0])
x.div(y, rounding_mode='floor'); x.div(y, rounding_mode='trunc'); (i - 1).div(-2, rounding_mode='trunc'); x.round(decimals=1)
x.addcmul(y, v, value=2); x.addcdiv(y, v, value=2); x.lerp(y, 0.3); x.lerp(y, p); x.xlogy(p); (i * 1.0).xlogy(i / 2); x.clip(0, 1)
odd.nan_to_num(); odd.nan_to_num(1, 2, 3); f.nan_to_num(); odd.detach()[1:].heaviside(s.detach()); x.isclose(x + 1e-6 * y); L.where(i > 0)
x.allclose(y) * s; x.equal(x) * s; x.type(L.float32); x.type(L.LongTensor); x.type_as(f); x.cpu(); x.ravel(); c.size(1) * c.numel() * c.nelement() * c.dim() * s
c.cumprod(2); (x * (x > 0)).cumprod(1); i.cumprod(0); s.cumprod(0); c.sort(); c.sort(0, descending=True); odd.sort(stable=True); s.sort()
odd.argsort(descending=True, stable=True); i.argsort(stable=True); c.topk(2); c.topk(1, 1, largest=False); c.topk(0); e.sort(0)
big.float().topk(3); big.float().round().sort(dim=0, descending=True, stable=True); odd.repeat(300).float().argsort(stable=True)
c.median(); c.median(1); c.median(-1, keepdim=True); odd.detach().median(); (v * 0).median(); x.detach().histogram(4); x.detach().histogram(3, range=(0, 1), density=True)
x.tile(2); x.tile((2, 1, 2)); x.tile(dims=(2,)); x.repeat_interleave(2); x.repeat_interleave(2, 0); x.repeat_interleave(i, dim=0); s.repeat_interleave(3)
x.roll(1); x.roll(-5, 1); c.roll((1, 2), (0, -1)); c.tril(); c.triu(1); x.tril(-1); (x > 0).triu(); v.diag(); v.diag(-1); x.diag(1)
c.diagonal(); c.diagonal(-1, 2, 1); x.diagonal(9); x.trace(); L.meshgrid(u, v, indexing='ij'); L.meshgrid([u, v, s], indexing='xy')
c.movedim((0, 1), (2, 0)); x.flip(dims=[0]); L.reshape(x, shape=(2, 6)); c.permute(dims=(1, 0, 2)); L.sum(input=x); L.zeros(size=(1, 2))
x.scatter(1, i[:, None], y[:, :1]); x.scatter(1, i[:, None], 5); x.scatter(-1, i[:, None], value=5); x.scatter_add(0, i.expand(4, 3).T, y)
x.index_add(0, i, y); x.index_add(1, i, y[:, :3], alpha=2); big.index_add(0, i.repeat(9), big[:27]); i.nonzero(); (x > 0).nonzero(as_tuple=True)
x.clone().scatter_(1, i[:, None], 0).index_add_(0, i, y).mul_(2).clamp_(max=1).tril_(); x.clone().masked_fill_(y > 0, 1).neg_().add_(y, alpha=2)
x.clone().unsqueeze_(0).transpose_(0, 2).squeeze_().t_(); (x * 2)[1].unsqueeze_(0).mul_(3); x.detach().t_(); (x * 2).detach_() * x; x.detach().clone().cumsum_(0).clip_(0, 1).cumprod_(1)
x.clone().narrow(1, 1, 2).fill_(3); x.clone().diagonal().zero_(); x.clone().copy_(v); x.new_tensor([1, 2]); L.FloatTensor([1]); L.LongTensor([1])
x.new_empty(0); L.empty(0, 2); L.empty_like(e); L.from_numpy(x.detach().numpy()); L.is_tensor(x) * x.is_floating_point() * x.T.is_contiguous() + s
L.tensordot(c, d, ([2], [1])); L.tensordot(c, x); L.tensordot(u, v, 0); L.tensordot(c, d, ([0, 2], [0, 1])); L.einsum('ij,kj->ik', x, y)
L.einsum('bij,bjk', c, d); L.einsum('...ii->...i', a); L.einsum('ij->', x); L.einsum('ij->ji', [x]); L.einsum('i,j,ij->j', u, v, x)
L.einsum('...j,j...->...', c, x.T); L.einsum('bii,bij,k->kj', a, c, u); L.einsum(',i->i', s, v); L.einsum('ij,ij->ij', x, y[:1]); L.einsum('ij,jk', e, x)
L.linalg.norm(c); L.linalg.norm(x, 1); L.linalg.norm(x, 2); L.linalg.norm(x, 'nuc'); L.linalg.norm(c, -L.inf, (2, 1), True); L.linalg.norm(x, 3, 1)
L.linalg.inv(a); L.linalg.solve(a, x); L.linalg.solve(a, u); L.linalg.solve(a, c[..., 0]); L.linalg.det(a); L.linalg.slogdet(-a)
L.linalg.cholesky(a @ a.mT); L.linalg.cholesky(x @ x.T, upper=True); [t**2 for t in L.linalg.eigh(a + a.mT)]; L.linalg.eigh(a @ a.mT, 'U')[0]
[t**2 for t in L.linalg.svd(c, full_matrices=False)]; [t**2 for t in L.linalg.svd(x.T, False)]; L.linalg.svd(x).Vh[:3] ** 2; L.linalg.svdvals(c)
L.linalg.qr(c); L.linalg.qr(c.mT); L.linalg.qr(a[0]).R
L.conv3d(vol[:, :2], w3, v, (2, 1, 1), 1); L.conv3d(vol[0], w3, None, 1, 'same', (3, 1, 2), 2); L.conv_transpose3d(vol, w3, v, 2, 1, 1, 2); L.conv_transpose3d(vol[0], w3, dilation=(2, 1, 1))
F.max_pool3d(vol, 2); F.max_pool3d(big.view(2, 5, 7, 10, 13), 3, 2, return_indices=True); F.max_pool3d(vol[0], 3, 2, 1, ceil_mode=True, return_indices=True); F.avg_pool3d(vol, (3, 2, 2), 2, 1, True, False); F.avg_pool3d(vol, 2, divisor_override=3)
F.max_pool2d(im, 3, 2, 1, return_indices=True); F.max_pool2d(im, (4, 2), 1, 0, (1, 2), return_indices=True); F.max_pool1d(c, 2, return_indices=True); F.max_pool2d(im, 7, 2, ceil_mode=True)
F.avg_pool2d(im, 3, 2, 1, True); F.avg_pool2d(im, 3, 2, 1, count_include_pad=False); F.avg_pool1d(c, 3, 2, 0, True)
F.fold(c.repeat(1, 4, 1), (3, 4), (2, 3)); F.fold(F.unfold(im[0], 2, 2, 1, 2), (7, 6), 2, 2, 1, 2)
c.prod(1, dtype=L.float32).double().round(); i.cumsum(0, dtype=L.float64); i.cumprod(0, dtype=L.int32); f.softmax(1, dtype=L.float64); x.to(L.float64, False, True); i.half().byte().char().short()
x.norm(0); x.norm(-1.5, 1); x.norm(-L.inf, 0); c.norm('nuc', (1, 2)); f.norm(dtype=L.float64); x.dist(v, 3); x.renorm(2, 0, 1.5); L.cdist(c, x, compute_mode='use_mm_for_euclid_dist'); L.cdist(big[:30, :3], a); L.searchsorted(big[:, :9].sort()[0], big); L.isin(big.round(), i)
L.var_mean(c, 1); L.std_mean(c, (0, 2), keepdim=True); x.aminmax(dim=1); i.count_nonzero(); x.masked_fill(y > 0.5, L.nan).nansum(1); x.masked_fill(y > 1, L.nan).nanmean(); x.cov(); x.T.cov(fweights=i + 1); x.corrcoef()
c.cummax(1); big.cummin(1); big.cummax(0); c.logcumsumexp(1); (c * 90).logcumsumexp(2).exp().log(); c.diff(); x.diff(2, 0, y); L.trapezoid(x); L.trapezoid(c, u, dim=1); c.kthvalue(2, 1, True); i.mode()[0]; c.mode(1)
c.quantile(0.3); c.quantile(p[0].detach(), 1, True); c.quantile(0.6, -1, interpolation='nearest'); p.logit(0.2); (i << 3 >> i) + (1 << i)
i.unique(return_inverse=True, return_counts=True); (x > 0).long().repeat(2, 1).unique(dim=0, return_counts=True); i.sort()[0].unique_consecutive(True, True); i.bincount(minlength=5); i.bincount(u.detach()); x.detach().histc(4)
L.searchsorted(v.sort()[0], x); L.searchsorted(x.sort()[0], y, right=True); L.bucketize(x, v.sort()[0], out_int32=True); L.isin(i, i[:1], invert=True); i.argwhere()
s.gather(0, i[1]); s.scatter(0, i[1], s * 2); s.index_add(0, i[1:2], s); s.index_select(0, i[1]); s.scatter_add(0, i[1], s); i.scatter(0, i, i, reduce='multiply')
v.scatter_reduce(0, i, u, 'amax'); v.scatter_reduce(0, i, u, 'mean', include_self=False); x.scatter_reduce(0, i.expand(4, 3).T, y, 'amin', include_self=False)
x.masked_select(v > 0); x.masked_scatter(y > 0, c); x.take(i - 1); x.take_along_dim(i[None], 1); x.index_fill(1, i - 1, 5); x.index_fill(0, i[:2], s); x.index_copy(0, i[:2], y[:2]); x.index_put((i, i), u, True); x.index_put([i[:2]], v)
c.select(1, -1); c.unfold(2, 2, 1); big.unfold(0, 9, 4); big.unfold(1, 5, 3); x.clone().fill_diagonal_(2); c.mT.stride(1) * c.stride()[0] * c.element_size() * s; c.rot90(3, (1, 2)); x.fliplr().flipud(); x.diag_embed(1, 0, 2)
L.hstack([u, v]); L.vstack([x, v]); L.dstack([x, y]); L.column_stack([u, x]); L.atleast_1d(s); L.atleast_2d(v, x); L.atleast_3d(v); L.broadcast_tensors(x, v); s.expand(L.broadcast_shapes((2, 1), (3,)))
x.tensor_split(3, 1); x.tensor_split([1, 2]); L.block_diag(x, v); L.cartesian_prod(u, v); L.tril_indices(3, 4, -1); L.triu_indices(4, 3, 1); L.logspace(-1, 1, 3)
u.addmm(x, y.T, beta=2, alpha=3); u.addmv(x, v); s.baddbmm(c, d); c.inner(x); x.kron(c); x.cross(y); L.linalg.cross(a, u[None, None]); (a @ a.mT).logdet(); x.cholesky_solve(a[0].tril())
L.linalg.vector_norm(c, 3, (0, 1)); L.linalg.matrix_norm(c, 1); L.linalg.eigvalsh(a + a.mT); L.linalg.pinv(c); L.linalg.matrix_rank(x); L.linalg.lstsq(x.T, y.T)[0]; L.linalg.matrix_power(a, -5); L.linalg.matrix_exp(a)
L.linalg.multi_dot([u, x, y.T, x]); L.linalg.solve_triangular(a, x.T, upper=False, left=False, unitriangular=True); L.linalg.solve_triangular(big[:, :70] / 9, big, upper=True, unitriangular=True)
L.mm(L.sparse_coo_tensor(L.stack([i, i.flip(0) // 2]), u.detach(), (4, 3)), x); L.mm(x.detach().relu().to_sparse().t(), y); y @ x.detach().T.to_sparse(); L.sparse_coo_tensor(i.expand(2, 3), u.detach()).coalesce().to_dense()
F.linear(i, i.expand(2, 3), i[:2])
F.gelu(x, approximate='tanh'); F.prelu(c, u); F.prelu(s, v[:1]); F.logsigmoid(x); F.sigmoid(x); F.tanh(x); F.softmax(x, 1); F.log_softmax(x, dim=0)
F.pad(im, (2, 1, 0, 3), 'reflect'); F.pad(im, (2, 1, 0, 3), 'replicate'); F.pad(im, (2, 1, 0, 3), 'circular'); F.pad(c, (-1, 2), mode='replicate')
F.one_hot(i); F.one_hot(i, 5); F.embedding(i, x); F.embedding(i[None], x, padding_idx=-1); F.embedding(i.repeat(9), big); F.normalize(c); F.normalize(c, 1, -1)
F.unfold(im, 3); F.unfold(im[0], (2, 3), 2, 1, (1, 2)); F.conv1d(im[:, :, 0], w[..., 0], b, 2, 1); F.conv1d(im[0, :, 0], w[:, :2, 0], None, 1, 'same', 3, 2)
F.conv_transpose2d(im, w[:4], v); F.conv_transpose2d(im[0], w[:4], None, 2, 1, 1, 2, (1, 2)); F.conv_transpose1d(c, w[:3, :, 0], v, 3, 1, 2)
F.max_pool2d(im, 2, ceil_mode=True); F.max_pool2d(im, 3, 3, 1, ceil_mode=True); F.max_pool1d(c, 2); F.max_pool1d(x, 3, 2, 1, 1, True); F.avg_pool1d(c, 3, 1, 1)
F.adaptive_avg_pool2d(im, 1); F.adaptive_avg_pool2d(im, (3, 4)); F.adaptive_avg_pool2d(im[0], (None, 9)); F.dropout2d(im, 0.5, False)
F.interpolate(im, scale_factor=2); F.interpolate(im, (5, 13)); F.interpolate(im, scale_factor=1.7); F.interpolate(c, 7, mode='linear'); F.interpolate(big.view(2, 5, -1), 300, mode='linear')
F.interpolate(im, scale_factor=(2, 0.6), mode='bilinear'); F.interpolate(im, (9, 4), mode='bilinear', align_corners=True)
F.layer_norm(c, (4,)); F.layer_norm(c, (3, 4), x, y, 0.1); F.layer_norm(big, [130], big[0], big[1]); F.layer_norm(big.T, [70]); F.layer_norm(e, [3])
F.rms_norm(c, (4,), v); F.rms_norm(big, (130,), eps=0.1); F.group_norm(im, 2, v, v * 2); F.group_norm(x, 1, eps=0.1)
F.scaled_dot_product_attention(c, c * 2, c[..., :2]); F.scaled_dot_product_attention(c, c, c, is_causal=True, scale=0.3)
F.scaled_dot_product_attention(c, c, c, a[0] > 0); F.scaled_dot_product_attention(c, c, c, a); F.scaled_dot_product_attention(c, c, c, (u > 0)[:, None].expand(3, 3))
F.l1_loss(x, y); F.huber_loss(x, y, 'sum', 0.5); F.smooth_l1_loss(x, y, beta=0.5); F.smooth_l1_loss(x, y, beta=0, reduction='none')
F.binary_cross_entropy(p, p.detach().flip(0)); F.binary_cross_entropy(p, (x > 0).double(), v.detach(), reduction='sum')
F.binary_cross_entropy_with_logits(x, p); F.binary_cross_entropy_with_logits(x, p, v.detach(), pos_weight=v.detach().exp(), reduction='none')
F.gaussian_nll_loss(x, y, p); F.gaussian_nll_loss(x, y, p[:, 0], True, 0.3, 'sum'); F.gaussian_nll_loss(x, y, 1.0)
F.kl_div(x, p, reduction='batchmean'); F.kl_div(x, y, log_target=True, reduction='sum'); F.kl_div(x, (y > 0).double())
F.interpolate(im, scale_factor=1.1); F.interpolate(im, scale_factor=2.1); big.repeat(4, 4).flatten() @ big.T.repeat(4, 4).flatten(); (x > 0).any(()); (x > 0).all([])
L.tensor([float('inf'), -7.5]).div(2, rounding_mode='trunc'); L.zeros(2).xlogy(L.tensor([float('inf'), -1.0]))
D.Normal(x, p).log_prob(y); D.Normal(0, p).entropy(); D.Normal(v, p).cdf(y); D.Normal(x, p).stddev; D.kl_divergence(D.Normal(x, p), D.Normal(0, 2))
D.Bernoulli(p).log_prob((x > 0).double()); D.Bernoulli(logits=x).entropy(); D.Bernoulli(logits=x).variance; D.kl_divergence(D.Bernoulli(p), D.Bernoulli(logits=x))
D.Categorical(p).log_prob(i); D.Categorical(logits=v).log_prob(i); D.Categorical(logits=x).entropy(); D.kl_divergence(D.Categorical(p), D.Categorical(logits=x))
F.relu6(x * 5) + F.softsign(x) + F.tanhshrink(x) + F.softmin(x, 0) + F.rrelu(x) + F.alpha_dropout(x) + F.dropout1d(x, 0); F.glu(x); F.dropout3d(vol, 0); F.dropout2d(x, 0)
F.pixel_unshuffle(F.pixel_shuffle(F.channel_shuffle(im, 2), 2), 2); F.bilinear(x, x[:, :3], c.mT); F.cosine_similarity(x, y[:, :1]) + F.pairwise_distance(x, y)
F.instance_norm(im, weight=v, bias=v) + F.local_response_norm(im, 3, 0.5); F.lp_pool1d(c, 2, 2); F.lp_pool2d(im, 2, 3, 2); F.embedding_bag(i[None], x, padding_idx=0)
F.adaptive_avg_pool1d(c, 3) + F.adaptive_max_pool1d(c, 3); F.adaptive_max_pool2d(im, 1); F.adaptive_avg_pool3d(vol, 1) + F.adaptive_max_pool3d(vol, 1)
F.max_unpool1d(*F.max_pool1d(c, 2, return_indices=True), 2); F.max_unpool2d(*F.max_pool2d(im, 2, return_indices=True), 2, output_size=im.shape); F.max_unpool3d(*F.max_pool3d(vol, 2, return_indices=True), 2, output_size=vol.shape)
F.interpolate(im, (3, 9), mode='bicubic', antialias=True); F.interpolate(im, scale_factor=0.6, mode='bilinear', recompute_scale_factor=True, antialias=True)
F.grid_sample(im, F.affine_grid(a[:, :2] / 2, (2, 4, 3, 5), True), align_corners=False); F.scaled_dot_product_attention(im, im[:, :2], im[:, 2:], enable_gqa=True)
F.mse_loss(x, y, weight=p) + F.l1_loss(x, y, weight=p) + F.huber_loss(x, y, weight=p) + F.poisson_nll_loss(x, p) + F.multilabel_soft_margin_loss(x, p) + F.soft_margin_loss(x, y.detach())
F.margin_ranking_loss(u, u.flip(0), i - 1) + F.hinge_embedding_loss(u, i - 1) + F.cosine_embedding_loss(x, y, i - 1) + F.triplet_margin_loss(x, y, p, p=1) + F.triplet_margin_with_distance_loss(x, y, p)
F.gumbel_softmax(x).sum(1).detach(); F.ctc_loss(d.log_softmax(2).transpose(0, 1), L.tensor([1, 1, 3]), [4, 3], [2, 1]).detach()
"""


FIRST_ORDER_IN_PYTORCH = "L.cdist(x, y[:2]); L.cdist(big[:5], big[5:9], 1); L.cdist(c, x, 3); F.multi_margin_loss(x, i); F.multi_margin_loss(x, i, 2, 0.5, v.detach(), reduction='none'); F.multi_margin_loss(v, i[0])"
FUNCTION_LINES = split_table(TABLE + FIRST_ORDER_IN_PYTORCH)

STEP_TEMPLATES = """
{a} + {b}; {a} * {b}; {a} - {b}[0]; {a} / (2 + {b}.sin()); {a}.tanh(); {a}.sigmoid(); {a}.relu() + {b} / 3; ({a} ** 2 + 1).sqrt()
{a} @ {b} / 4; {a}.T; {a}.softmax(0); {a}.log_softmax(1); {a} - {b}.mean(1, keepdim=True); L.where({a} > 0.123, {b}, {a} / 2)
L.cat([{a}[2:], {b}[:2]]); {a}[[0, 0, 3, 1]]; {a}.cumsum(1) / 2; {a}.flip(0); {a}.reshape(2, 8).T.reshape(4, 4); F.gelu({a})
{a} * {b}.logsumexp((0, 1)) / 4; F.layer_norm({a}, [4], eps=0.1); {a}.clone().mul_(0.5).add_({b}); L.einsum('ij,kj->ki', {a}, {b}) / 4
F.conv2d({a}[None], {b}[None, None, :3, :3], padding=1)[0] / 3; {a}.tril() + {b}.var(0); L.stack([{a}, {b}]).prod(0).atan()
"""
