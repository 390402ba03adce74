"""Distances between vectors, and the losses of metric learning that are built on them."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.promotion import Operand, as_floating
from . import targets
from .losses import reduce_losses
from .module import Module


def normalize(x: Operand, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Return x / max(‖x‖, `eps`), with the `p`-norm along `dim`."""
    x = as_floating(x)
    return x / ops.clip(ops.norm(x, None if p == 2 else p, dim, keepdims=True), eps)


def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return x₁·x₂ / (‖x₁‖ ‖x₂‖) along `dim`, after broadcasting. Each norm is at least `eps`."""
    x1, x2 = as_floating(x1), as_floating(x2)
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    axis = normalize_axis_index(dim, len(shape)) - len(shape)
    if any(x.ndim < -axis or x.shape[axis] != shape[axis] for x in (x1, x2)):
        x1, x2 = ops.broadcast_arrays(x1, x2)
    return (normalize(x1, 2, axis, eps) * normalize(x2, 2, axis, eps)).sum(axis)


def pairwise_distance(
    x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return ‖x₁ - x₂ + `eps`‖, with the `p`-norm along the last axis."""
    return ops.norm(ops.subtract(x1, x2) + eps, p, -1, keepdim)


def margin_ranking_loss(
    x1: Operand, x2: Operand, target: Operand, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """max(0, `margin` - y (x₁ - x₂)). The target y is 1 if x₁ should be larger, and otherwise
    -1."""
    difference = as_floating(ops.subtract(x1, x2))
    y = as_tensor(target, difference.dtype)
    if y.size != 1:
        y = targets.match_output(difference, y, "margin_ranking_loss")
    return reduce_losses(ops.clip(margin - y * difference, 0), reduction)


def triplet_margin_loss(
    anchor: Operand,
    positive: Operand,
    negative: Operand,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(0, d(anchor, positive) - d(anchor, negative) + `margin`), for d = `pairwise_distance`.

    With `swap`, the second distance is d(positive, negative) where that is smaller.
    """
    negative_distance = pairwise_distance(anchor, negative, p, eps)
    if swap:
        swapped_distance = pairwise_distance(positive, negative, p, eps)
        negative_distance = ops.minimum(negative_distance, swapped_distance)
    excess = pairwise_distance(anchor, positive, p, eps) - negative_distance + margin
    return reduce_losses(ops.clip(excess, 0), reduction)


def cosine_embedding_loss(
    x1: Operand, x2: Operand, target: Operand, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cos(x₁, x₂) where the target is 1, and max(0, cos(x₁, x₂) - `margin`) where it is -1."""
    cosine, y = cosine_similarity(x1, x2, -1), as_tensor(target)
    if y.size != 1:
        y = targets.match_output(cosine, y, "cosine_embedding_loss")
    targets.check_signs(y, "cosine_embedding_loss")
    return reduce_losses(ops.select(y > 0, 1 - cosine, ops.clip(cosine - margin, 0)), reduction)


class CosineSimilarity(Module):
    """`cosine_similarity`, with the same arguments."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Operand, x2: Operand) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)
