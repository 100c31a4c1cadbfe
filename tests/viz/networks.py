"""Small float64 graphs for the tests of `explain`: layers and losses with their options, and whole networks."""

# ruff: noqa: E501
import autograd_core as ag
import nn
import nn.functional as F
from nn import distributions


def make_input(*shape):
    return ag.randn(shape, dtype=ag.float64)


def make_leaf(*shape):
    return make_input(*shape).requires_grad_()


def make_bits(*shape):
    return (make_input(*shape) > 0).double()


def make_labels(count, class_count=3):
    return ag.randint(0, class_count, (count,))


def run_layers(x, *layers):
    return nn.Sequential(*layers).double()(x)


def run_linear(*shape, out_features=3):
    return run_layers(make_input(*shape), nn.Linear(shape[-1], out_features))


def run_recurrence(layer, state_count=1):
    state = [make_leaf(1, 2, 2) for _ in range(state_count)]
    return layer.double()(make_input(3, 2, 2), tuple(state) if state_count > 1 else state[0])[0]


def run_residual_block():
    x = make_leaf(2, 2, 3, 3)
    return (x + run_layers(x, nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2))).relu()


def run_self_attention():
    x = make_leaf(3, 2)
    return F.scaled_dot_product_attention(x, x, x)


def run_regularized_svm():
    w = make_leaf(3, 4)
    return F.svm_loss(make_input(5, 4) @ w.T, make_labels(5)) + 0.1 * (w**2).sum()


def compute_gradient_penalty(layer, differentiates_weight=False):
    x = make_leaf(2, 2, 4, 4)
    score = run_layers(x, layer).tanh().sum()
    (grad,) = ag.autograd.grad(score, layer.weight if differentiates_weight else x, create_graph=True)
    return (grad**2).sum()


NETWORKS = {
    "one sample": lambda: run_layers(make_input(2), nn.Linear(2, 3), nn.Sigmoid(), nn.Linear(3, 2)).sum(),
    "mse": lambda: F.mse_loss(nn.MLP([2, 3, 3, 1]).double()(make_input(5, 2)), make_input(5, 1)),
    "half squared error": lambda: 0.5 * ((make_input(3) - run_linear(2)) ** 2).sum(),
    "l1": lambda: F.l1_loss(make_leaf(2, 3), make_leaf(2, 3)),
    "huber": lambda: F.smooth_l1_loss(run_linear(4, 2), make_input(4, 3), beta=0.5),
    "gaussian": lambda: F.gaussian_nll_loss(run_linear(4, 2), make_input(4, 3), make_leaf(4, 3).exp()),
    "gaussian, clamped": lambda: F.gaussian_nll_loss(run_linear(4, 2), make_input(4, 3), make_input(4, 3).exp(), eps=1.0),
    "gaussian, unreduced": lambda: F.gaussian_nll_loss(run_linear(4, 2), make_input(4, 3), make_leaf(1, 3).exp(), reduction="none"),
    "normal": lambda: -distributions.Normal(run_linear(2, out_features=1), 2.0).log_prob(make_input(1)).sum(),
    "normal, learned scale": lambda: -distributions.Normal(run_linear(4, 2), make_leaf(3).exp()).log_prob(make_input(4, 3)).sum(1).mean(),
    "bernoulli": lambda: F.binary_cross_entropy(run_layers(make_input(2), nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1), nn.Sigmoid()), make_bits(1)),
    "bernoulli, batch": lambda: 3 * F.binary_cross_entropy(run_linear(4, 2).sigmoid(), make_leaf(4, 3).sigmoid()) + make_leaf(),
    "bernoulli, saturated": lambda: F.binary_cross_entropy(ag.tensor([0.0, 1.0, 0.3], dtype=ag.float64, requires_grad=True), ag.ones(3)),
    "bernoulli logits": lambda: F.binary_cross_entropy_with_logits(run_linear(4, 2), make_bits(4, 3)),
    "bernoulli logits, large": lambda: F.binary_cross_entropy_with_logits(make_leaf(4) * 50, make_bits(4)),
    "bernoulli distribution": lambda: -distributions.Bernoulli(logits=run_linear(4, 2)).log_prob(make_bits(4, 3)).sum(),
    "kl": lambda: F.kl_div(make_leaf(2, 3).log_softmax(1), make_leaf(2, 3).softmax(1), reduction="sum"),
    "cross entropy, one sample": lambda: F.cross_entropy(run_linear(2), ag.tensor(1)),
    "cross entropy, sum": lambda: F.cross_entropy(run_linear(4, 2), make_labels(4), reduction="sum"),
    "cross entropy, unreduced": lambda: F.cross_entropy(run_linear(4, 2), make_labels(4), reduction="none"),
    "cross entropy, smoothed": lambda: F.cross_entropy(run_linear(4, 2), make_labels(4), label_smoothing=0.1),
    "cross entropy, weighted": lambda: F.cross_entropy(run_linear(4, 2), ag.tensor([0, -100, 2, 1]), ag.tensor([1.0, 2.0, 3.0])),
    "cross entropy, probabilities": lambda: F.cross_entropy(run_linear(4, 2), make_input(4, 3).softmax(1)),
    "nll": lambda: F.nll_loss(run_linear(4, 2).log_softmax(1), make_labels(4)) / 4,
    "svm": lambda: F.svm_loss(run_linear(4, 2), make_labels(4)),
    "svm, one sample": lambda: F.svm_loss(run_linear(2), ag.tensor(2)),
    "svm, fused": lambda: F.svm_loss(run_linear(12, 2), make_labels(12), margin=0.5),
    "svm, squared": lambda: F.multi_margin_loss(run_linear(4, 2), make_labels(4), p=2),
    "svm, regularized": run_regularized_svm,
    "convolution": lambda: F.conv2d(make_leaf(1, 5, 5), make_leaf(1, 1, 3, 3)),
    "convolution, 1-d": lambda: run_layers(make_leaf(2, 2, 6), nn.Conv1d(2, 3, 2), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2)),
    "convolution, transposed": lambda: run_layers(make_leaf(1, 2, 2, 2), nn.ConvTranspose2d(2, 2, 3, 2, 1, 1)),
    "cnn": lambda: F.cross_entropy(run_layers(make_input(2, 1, 4, 4), nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2), nn.Flatten(), nn.Linear(8, 3)), make_labels(2)),
    "average pool": lambda: run_layers(make_leaf(2, 2, 4, 4), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)),
    "average pool, unpadded count": lambda: F.avg_pool2d(make_leaf(1, 1, 4, 4), 3, 2, 1, count_include_pad=False),
    "average pool, one row": lambda: F.avg_pool2d(make_leaf(2, 2, 1, 3), 2, 1, 1, count_include_pad=False),
    "upsample": lambda: run_layers(make_leaf(1, 2, 2, 3), nn.Upsample((3, 4), mode="bilinear"), nn.ReflectionPad2d(1)),
    "float32 layer": lambda: nn.Linear(3, 2)(make_leaf(2, 3)),
    "residual block": run_residual_block,
    "batch norm": lambda: run_layers(make_leaf(4, 3), nn.BatchNorm1d(3)),
    "batch norm, eval": lambda: nn.BatchNorm2d(2).double().eval()(make_leaf(2, 2, 2, 2)),
    "layer norm": lambda: run_layers(make_leaf(2, 3), nn.LayerNorm(3), nn.RMSNorm(3), nn.LayerNorm(3, elementwise_affine=False)),
    "layer norm, 2-d": lambda: run_layers(make_leaf(2, 2, 3), nn.LayerNorm((2, 3))),
    "layer norm, fused": lambda: run_layers(make_leaf(3, 4, 3), nn.LayerNorm((4, 3)), nn.RMSNorm(3)),
    "group norm": lambda: run_layers(make_leaf(2, 4, 2), nn.GroupNorm(2, 4)),
    "group norm, fused": lambda: run_layers(make_leaf(2, 6, 2, 2), nn.GroupNorm(2, 6), nn.GroupNorm(1, 6)),
    "embedding": lambda: nn.Embedding(5, 3).double()(ag.tensor([[0, 1], [1, 4]])),
    "attention": lambda: F.scaled_dot_product_attention(make_leaf(3, 4), make_leaf(3, 4), make_leaf(3, 2), is_causal=True),
    "attention, masked": lambda: F.scaled_dot_product_attention(make_leaf(2, 4), make_leaf(3, 4), make_leaf(3, 2), ag.tensor([[True, False, True], [False, True, True]]), scale=0.3),
    "attention, fused": lambda: F.scaled_dot_product_attention(*(make_leaf(2, 2, 3, 3) for _ in range(3)), dropout_p=0.3, is_causal=True),
    "attention, one input": run_self_attention,
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True).double()(make_input(1, 3, 4)),
    "gpt": lambda: nn.GPT(5, 3, 4, 1, 2).double()(ag.randint(0, 5, (1, 3))),
    "rnn": lambda: run_recurrence(nn.RNN(2, 2)),
    "gru": lambda: run_recurrence(nn.GRU(2, 2)),
    "lstm": lambda: run_recurrence(nn.LSTM(2, 2), state_count=2),
    "lstm cell": lambda: nn.LSTMCell(2, 2).double()(make_input(2, 2))[0],
    "batched product": lambda: ((make_leaf(2, 3, 4) @ make_leaf(4, 2)).relu() ** 2).mean(),
    "vector products": lambda: make_leaf(2) @ make_leaf(2, 3) @ (make_leaf(3, 4) @ make_leaf(4)),
    "reductions": lambda: make_leaf(2, 3, 4).amax(1).logsumexp(0).sum() + make_leaf(2, 3).mean(1).amin(),
    "unfold": lambda: F.unfold(make_leaf(1, 2, 3, 4), 2, (1, 2), 1, 2),
    "fold": lambda: nn.Fold((3, 4), 2, padding=(0, 1), stride=(1, 2))(make_leaf(2, 4, 6)),
    "embedding bag": lambda: nn.EmbeddingBag(5, 2).double()(ag.tensor([0, 3, 2, 2, 4]), ag.tensor([0, 2, 2])),
    "embedding bag, one token": lambda: nn.EmbeddingBag(3, 1).double()(ag.tensor([2]), ag.tensor([0])),
    "sliding window": lambda: make_leaf(2, 5).unfold(1, 3, 2),
    "max unpool": lambda: nn.MaxUnpool1d(2)(make_leaf(2, 2, 2), ag.tensor([[[0, 3], [1, 2]], [[1, 3], [0, 3]]])),
    "batch norm, no parameters": lambda: F.batch_norm(make_leaf(4, 3), None, None, training=True),
    "batch norm, no bias": lambda: F.batch_norm(make_leaf(4, 3), None, None, make_leaf(3), training=True),
    "penalty, filter": lambda: compute_gradient_penalty(nn.Conv2d(2, 2, 3, 2, 1), differentiates_weight=True),
    "penalty, average pool": lambda: compute_gradient_penalty(nn.AvgPool2d(2)),
    "penalty, reflection": lambda: compute_gradient_penalty(nn.ReflectionPad2d((1, 0, 0, 1))),
    "slices": lambda: ag.cat([make_leaf(3, 4)[1:, ::2], make_leaf(2, 2)], 1).softmax(0),
}  # fmt: skip
