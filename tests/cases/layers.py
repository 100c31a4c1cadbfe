"""One-line programs that construct and call each layer and loss, and their inputs."""

import numpy as np

from tests.helpers.assertions import make_normal, split_table

LAYER_INPUTS = {
    "x": make_normal(3, 4),
    "y": make_normal(3, 4, seed=1),
    "p": np.random.default_rng(0).uniform(0.1, 0.9, (3, 4)),
    "i": np.array([2, 0, 2]),
    "seq": make_normal(5, 3, 4),
    "h": make_normal(4, 3, 6),
    "im": make_normal(2, 4, 7, 6),
    "vol": make_normal(2, 4, 5, 4, 3),
    "tokens": np.array([3, 0, 2, 2, 4, 1, 0]),
    "long": make_normal(6, 20, 33),
    "photos": make_normal(6, 20, 15, 14),
}

LAYER_TABLE = """
Linear(4, 2)(seq); Linear(4, 2, bias=False)(x[0]); Embedding(3, 5)(i); Embedding(3, 5, padding_idx=0)(i); Identity()(x)
Flatten()(im); Flatten(0, 2)(im); Unflatten(1, (2, 2))(x); Upsample(scale_factor=2)(im); Upsample((5, 9), mode='bilinear', align_corners=True)(im)
Sigmoid()(x); Tanh()(x); ReLU(inplace=True)(x * 1); LeakyReLU(0.2, True)(x * 1); PReLU()(x); PReLU(4, 0.1)(im); ELU(0.5)(x)
GELU()(x); GELU('tanh')(x); SiLU()(x); Softplus(2)(x); Softmax(-1)(seq); LogSoftmax(dim=0)(x); Dropout(0)(x); Dropout2d(0.5).eval()(im)
Conv1d(3, 2, 2)(seq); Conv1d(3, 6, 3, 2, 2, 2, 3, False, 'circular')(seq); Conv1d(20, 17, 5, padding='same')(long)
Conv2d(4, 2, 3, padding=1, padding_mode='reflect')(im); Conv2d(4, 2, (2, 4), padding='same', padding_mode='replicate')(im)
Conv2d(4, 4, 3, (2, 1), (1, 2), (1, 2), 4, padding_mode='circular')(im[0]); Conv2d(20, 20, 3, 2, 1, groups=20)(photos); Conv2d(20, 24, 1)(photos)
Conv2d(20, 20, (2, 5), dilation=2, groups=20, bias=False)(photos); Conv2d(20, 40, 3, groups=20)(photos); Conv2d(20, 6, 3, groups=2)(photos)
ConvTranspose1d(3, 2, 3, 2, 1, 1)(seq); ConvTranspose2d(4, 6, (2, 3), 2, 0, (1, 0), 2, False, 2)(im); ConvTranspose2d(20, 18, 3, padding=1)(photos)
ConvTranspose2d(20, 5, 4, 2, 1)(photos); ConvTranspose2d(20, 5, 2, 3, output_padding=2)(photos)
MaxPool1d(2)(seq); MaxPool2d(3, 2, 1, ceil_mode=True)(photos); MaxPool2d(2, dilation=2)(im); AvgPool1d(2, 1)(long); AvgPool2d(3, 2, 1)(photos)
AdaptiveAvgPool2d(1)(photos); AdaptiveAvgPool2d((2, 4))(im); BatchNorm1d(3)(seq); BatchNorm1d(4, 0.1, None, False, False)(x)
BatchNorm2d(20)(photos); BatchNorm2d(20).eval()(photos); LayerNorm(4)(seq); LayerNorm([20, 33], 0.1, bias=False)(long)
LayerNorm(4, elementwise_affine=False)(x); GroupNorm(5, 20)(photos); GroupNorm(4, 4, affine=False)(im); RMSNorm(33)(long); RMSNorm(4, 0.1, False)(x)
RNN(4, 6)(seq); RNN(4, 6, 2, 'relu', False, True)(seq); RNN(33, 17)(long); GRU(4, 6, 2, bidirectional=True)(seq, h); GRU(4, 6)(x, h[:1, 0])
GRU(33, 19, 2, dropout=0.5).eval()(long); LSTM(4, 6, 2, bidirectional=True)(seq, (h, h * 2)); LSTM(4, 6, bias=False)(x); LSTM(33, 21, batch_first=True)(long)
GRU(4, 210)(seq)
RNNCell(4, 6, nonlinearity='relu')(x, h[0]); GRUCell(4, 6, False)(x[0]); LSTMCell(4, 6)(x, (h[0], h[1])); LSTMCell(33, 9)(long[0])
MultiheadAttention(4, 2)(seq, seq[:2], seq[2:4]); MultiheadAttention(4, 1, bias=False, batch_first=True)(seq, seq, seq, average_attn_weights=False)
MultiheadAttention(4, 2)(x, y, y, i == 0, False); MultiheadAttention(4, 2)(seq, seq[:4], seq[:4], y > 1, True, seq[:, 0] > 1)
MultiheadAttention(4, 2)(seq, seq, seq, attn_mask=long[:, :5, :5]); TransformerEncoderLayer(4, 2, 7, 0)(seq)
TransformerEncoderLayer(33, 3, 7, 0, 'gelu', 0.1, True, True, False)(long, (long[0, :, :20] < 99).triu(1), is_causal=True)
TransformerEncoder(N.TransformerEncoderLayer(4, 2, 7, 0), 2, N.LayerNorm(4))(seq, src_key_padding_mask=seq[..., 0].T > 1)
Sequential(N.Linear(4, 4), N.Tanh(), N.Linear(4, 1))[1:](x)
MSELoss(reduction='sum')(x, y); L1Loss()(x, y); SmoothL1Loss(beta=0.5)(x, y); HuberLoss('none', 0.3)(x, y); NLLLoss(ignore_index=0)(x, i)
CrossEntropyLoss(L.arange(4.0) + 1, label_smoothing=0.1)(x, i); BCELoss(L.arange(4.0))(p, (x > 0).double()); GaussianNLLLoss(full=True)(x, y, p)
CrossEntropyLoss(label_smoothing=0.3)(x, i); MultiMarginLoss(margin=0.5)(x, i); NLLLoss()(x, i)
BCEWithLogitsLoss(pos_weight=L.arange(4.0))(x, p); KLDivLoss(reduction='batchmean')(x, p); MultiMarginLoss(2, 0.5)(x, i)
ReLU6(True)(x * 5); Hardtanh(-0.5, 0.2)(x); Hardswish()(x * 3); Hardshrink()(x); Softshrink(0.3)(x); Threshold(0.1, 2)(x); RReLU().eval()(x)
SELU()(x); CELU(0.5)(x); Mish()(x); LogSigmoid()(x); Softsign()(x); Tanhshrink()(x); GLU(1)(im); Softmin(0)(x); Softmax2d()(im); Softplus(2, 1)(x)
Dropout1d().eval()(seq); Dropout3d(0)(vol[0]); AlphaDropout().eval()(x); PixelShuffle(2)(im); PixelUnshuffle(2)(im[0, :, 1:]); ChannelShuffle(2)(im)
Unfold(2, 1, 1, 2)(im); Fold((3, 3), 2)(seq[:2, :1].repeat(1, 4, 1)); Bilinear(4, 4, 2)(x, y); CosineSimilarity(-1)(seq, x); PairwiseDistance(3)(x, y)
ZeroPad1d(1)(seq); ZeroPad2d((1, 0, 2, -1))(im); ZeroPad3d(1)(vol); ConstantPad1d((2, 1), 3.5)(x); ConstantPad2d(1, -1)(im); ConstantPad3d((0, 1, 0, 1, 2, 0), 2)(vol)
ReflectionPad1d(2)(seq); ReflectionPad2d((1, 2, 3, 0))(im); ReflectionPad3d(2)(vol); ReplicationPad1d((3, 1))(seq); ReplicationPad2d(2)(im[0]); ReplicationPad3d(1)(vol)
ReflectionPad2d((1, -2, 3, 0))(photos); AdaptiveAvgPool3d((3, 4, 5))(photos); CircularPad1d(2)(seq); CircularPad2d((1, 2, 3, 0))(im); CircularPad3d(1)(vol); UpsamplingNearest2d((9, 4))(im); UpsamplingBilinear2d(scale_factor=2)(im)
Upsample(scale_factor=1.5, mode='bicubic')(im); Upsample((3, 6, 4), mode='trilinear')(vol); Upsample(scale_factor=0.7, mode='nearest-exact')(im); Upsample(3, mode='area')(seq)
Conv3d(4, 2, (2, 3, 2), padding=1, padding_mode='replicate')(vol); ConvTranspose3d(4, 2, 2, 2)(vol); ConvTranspose2d(4, 2, 3, 2)(im, output_size=(16, 13))
MaxPool3d(2)(vol); MaxPool2d(2, return_indices=True)(im); AvgPool3d(2, 1)(vol); AvgPool2d(3, 2, 1, True, False)(im); AvgPool1d(3, 2, 1, True, False)(seq)
AdaptiveAvgPool1d(3)(seq); AdaptiveAvgPool3d((2, None, 2))(vol); AdaptiveMaxPool1d(1, True)(seq); AdaptiveMaxPool2d((3, 4), True)(im); AdaptiveMaxPool2d((7, 2))(im); AdaptiveMaxPool3d(2)(vol)
MaxUnpool1d(3)(x[:, :1], i[:, None]); MaxUnpool2d(2)(im[..., :1, :1], i[:1].expand(2, 4, 1, 1), (3, 2)); MaxUnpool3d(2)(vol[..., :1, :1, :1], i[:1].expand(2, 4, 1, 1, 1))
LPPool1d(2, 2)(seq); LPPool2d(3, 2, ceil_mode=True)(im.abs()); LocalResponseNorm(2, 0.5)(im); BatchNorm3d(4, bias=False)(vol); GroupNorm(2, 4, bias=False)(im)
InstanceNorm1d(3, affine=True)(seq); InstanceNorm2d(4, track_running_stats=True)(im); InstanceNorm2d(4, affine=True, track_running_stats=True).eval()(im); InstanceNorm3d(4)(vol[0])
Embedding(5, 2, scale_grad_by_freq=True)(tokens); EmbeddingBag(5, 2)(tokens[None]); EmbeddingBag(5, 2, mode='max')(tokens[1:].view(2, 3))
MultiheadAttention(4, 2, kdim=6, vdim=4)(seq, h, seq[:4]); MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)(seq, seq, seq, seq[..., 0].T > 1)
TransformerDecoderLayer(4, 2, 7, 0, norm_first=True)(seq, seq[:2] * 2, seq[:, 0, :1].expand(5, 5).tril()); TransformerDecoder(N.TransformerDecoderLayer(4, 1, 3, 0), 1)(x, y)
Transformer(4, 2, 1, 1, 3, 0, batch_first=True)(seq, seq[:, :2], memory_key_padding_mask=seq[..., 0] > 1)
MarginRankingLoss(0.5)(x, y, (p > 0.5) * 2 - 1); HingeEmbeddingLoss()(x, (y > 0) * 2 - 1); CosineEmbeddingLoss(-0.5)(x, y, i - 1); SoftMarginLoss()(x, (y > 0) * 2.0 - 1)
MultiLabelSoftMarginLoss(L.arange(4.0))(x, p); TripletMarginLoss(swap=True)(x, y, p); TripletMarginWithDistanceLoss(distance_function=N.CosineSimilarity())(x, y, p); PoissonNLLLoss(False, True)(p, y.abs() * 2)
"""
LAYER_LINES = split_table(LAYER_TABLE)


def split_layer_line(line):
    """Split `line` into the constructor expression and the call's argument list."""
    depth = 0
    for index in reversed(range(len(line))):
        depth += (line[index] == ")") - (line[index] == "(")
        if not depth:
            return f"N.{line[:index]}", line[index:]
