"""The layers as functions, with the arguments of `torch.nn.functional`."""

import functools

from ..autodiff import missing
from ..autodiff.ops import gelu, sigmoid, tanh
from ..autodiff.ops import log_sigmoid as logsigmoid
from . import equivalents, pooling
from .activations import (
    celu,
    elu,
    glu,
    gumbel_softmax,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
)
from .attention import scaled_dot_product_attention
from .convolution import convolve, convolve_transposed
from .dropout import dropout, dropout1d, dropout2d
from .embedding import embedding, one_hot
from .linear import linear
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    gaussian_nll_loss,
    hinge_loss,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    poisson_nll_loss,
    smooth_l1_loss,
)
from .normalization import group_norm, layer_norm, rms_norm
from .padding import pad
from .resampling import interpolate, pixel_shuffle
from .similarity import (
    cosine_embedding_loss,
    cosine_similarity,
    margin_ranking_loss,
    normalize,
    pairwise_distance,
    triplet_margin_loss,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu",
    "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "cosine_embedding_loss",
    "cosine_similarity", "cross_entropy", "dropout", "dropout1d", "dropout2d", "elu", "embedding",
    "gaussian_nll_loss", "gelu", "glu", "group_norm", "gumbel_softmax", "hardsigmoid", "hardswish",
    "hardtanh", "hinge_loss", "huber_loss", "interpolate", "kl_div", "l1_loss", "layer_norm",
    "leaky_relu", "linear", "log_softmax", "logsigmoid", "margin_ranking_loss", "max_pool1d",
    "max_pool2d", "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad",
    "pairwise_distance", "pixel_shuffle", "poisson_nll_loss", "prelu", "relu", "relu6", "rms_norm",
    "scaled_dot_product_attention", "selu", "sigmoid", "silu", "smooth_l1_loss", "softmax",
    "softplus", "softsign", "tanh", "triplet_margin_loss",
]  # fmt: skip

# `weight.ndim` determines the number of spatial axes.
conv1d = conv2d = convolve
conv_transpose1d = conv_transpose2d = convolve_transposed

max_pool1d = functools.partial(pooling.max_pool, 1)
max_pool2d = functools.partial(pooling.max_pool, 2)
avg_pool1d = functools.partial(pooling.avg_pool, 1)
avg_pool2d = functools.partial(pooling.avg_pool, 2)
adaptive_avg_pool1d = functools.partial(pooling.adaptive_avg_pool, 1)
adaptive_avg_pool2d = functools.partial(pooling.adaptive_avg_pool, 2)
adaptive_max_pool1d = functools.partial(pooling.adaptive_max_pool, 1)
adaptive_max_pool2d = functools.partial(pooling.adaptive_max_pool, 2)


__getattr__ = missing.define_module_getattr(__name__, equivalents.FUNCTION_EQUIVALENTS)
