"""The distribution on the integers 0, ..., K - 1."""

import math
from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.promotion import Operand, as_floating
from ..autodiff.spellings import check_range, finfo, gather, multinomial
from .distribution import Distribution, check_one_parameterization, clip_probabilities


class Categorical(Distribution):
    """The index k with the probability `probs[..., k]`.

    Args:
        probs: Non-negative weights along the last axis, which are normalized.
        logits: Their logarithms, up to a constant. -∞ excludes an index.
        validate_args: If False, `probs` is not checked.

    Raises:
        ValueError: Both or neither of `probs` and `logits` is given, or a weight is negative.
    """

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_one_parameterization(probs, logits)
        if probs is not None:
            weights = as_floating(probs)
            self.probs = weights / weights.sum(-1, keepdims=True)
            self.logits = ops.log(clip_probabilities(self.probs))
            if validate_args is not False:
                check_range("probs", self.probs, 0, 1)
        elif logits is not None:
            self.logits = ops.log_softmax(logits, -1)
            self.probs = ops.exp(self.logits)
        super().__init__(self.probs.shape[:-1])

    @property
    def mode(self) -> Tensor:
        return ops.argmax(self.probs, -1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = multinomial(self.probs, math.prod(sample_shape), replacement=True)
        return ops.moveaxis(draws, -1, 0).reshape(self._extend_shape(sample_shape))

    def log_prob(self, value: Operand) -> Tensor:
        indices = as_tensor(value)
        if indices.dtype.kind == "f":
            check_range("the fractional part of value", indices - ops.floor(indices), 0, 0)
        shape = np.broadcast_shapes(indices.shape, self.batch_shape)
        logits = ops.broadcast_to(self.logits, (*shape, self.logits.shape[-1]))
        indices = ops.broadcast_to(as_tensor(indices, np.int64), shape)
        return gather(logits, -1, indices[..., None])[..., 0]

    def entropy(self) -> Tensor:
        finite_logits = ops.clip(self.logits, finfo(self.logits.dtype).min)  # 0 · log 0 is 0
        return -ops.sum(self.probs * finite_logits, -1)
