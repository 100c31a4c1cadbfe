"""The layers and losses as stateless functions: `import nn.functional as F`."""

from autograd_core import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    batch_norm,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fold,
    gelu,
    group_norm,
    hardshrink,
    layer_norm,
    linear,
    log_softmax,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    one_hot,
    rms_norm,
    sigmoid,
    softmax,
    tanh,
    unfold,
)
from autograd_core import log_sigmoid as logsigmoid
from nn.layers.activations import (
    celu,
    elu,
    glu,
    leaky_relu,
    mish,
    prelu,
    relu,
    selu,
    silu,
    softplus,
    softsign,
    tanhshrink,
)
from nn.layers.adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from nn.layers.attention import scaled_dot_product_attention
from nn.layers.distance import cosine_similarity, pairwise_distance
from nn.layers.dropout import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d
from nn.layers.embedding import embedding, embedding_bag
from nn.layers.grid_sampling import affine_grid, grid_sample
from nn.layers.interpolation import interpolate
from nn.layers.linear import bilinear
from nn.layers.normalization import instance_norm, local_response_norm, normalize
from nn.layers.padding import pad
from nn.layers.piecewise import hardsigmoid, hardswish, hardtanh, relu6, rrelu, softshrink, threshold
from nn.layers.pooling import lp_pool1d, lp_pool2d, max_unpool1d, max_unpool2d, max_unpool3d
from nn.layers.reshape import channel_shuffle, pixel_shuffle, pixel_unshuffle
from nn.layers.softmax import gumbel_softmax, softmin
from nn.losses.classification import cross_entropy, multi_margin_loss, nll_loss, svm_loss
from nn.losses.ctc import ctc_loss
from nn.losses.margin import (
    cosine_embedding_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multilabel_soft_margin_loss,
    soft_margin_loss,
    triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from nn.losses.pointwise import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    gaussian_nll_loss,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "affine_grid", "alpha_dropout", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm",
    "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "channel_shuffle", "conv1d",
    "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_embedding_loss",
    "cosine_similarity", "cross_entropy", "ctc_loss", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu",
    "embedding", "embedding_bag", "fold", "gaussian_nll_loss", "gelu", "glu", "grid_sample", "group_norm",
    "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hinge_embedding_loss", "huber_loss",
    "instance_norm", "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "local_response_norm",
    "log_softmax", "logsigmoid", "lp_pool1d", "lp_pool2d", "margin_ranking_loss", "max_pool1d", "max_pool2d",
    "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d", "mish", "mse_loss", "multi_margin_loss",
    "multilabel_soft_margin_loss", "nll_loss", "normalize", "one_hot", "pad", "pairwise_distance", "pixel_shuffle",
    "pixel_unshuffle", "poisson_nll_loss", "prelu", "relu", "relu6", "rms_norm", "rrelu",
    "scaled_dot_product_attention", "selu", "sigmoid", "silu", "smooth_l1_loss", "soft_margin_loss", "softmax",
    "softmin", "softplus", "softshrink", "softsign", "svm_loss", "tanh", "tanhshrink", "threshold",
    "triplet_margin_loss", "triplet_margin_with_distance_loss", "unfold",
]  # fmt: skip
