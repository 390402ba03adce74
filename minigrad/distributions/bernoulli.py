"""The distribution on 0 and 1."""

from collections.abc import Sequence

from ..autodiff import Tensor, ops
from ..autodiff.promotion import Operand, as_floating, promote
from ..autodiff.spellings import bernoulli, check_range, logit
from .distribution import Distribution, check_one_parameterization, clip_probabilities


class Bernoulli(Distribution):
    """1 with the probability p, and otherwise 0.

    Args:
        probs: p.
        logits: log(p / (1 - p)).
        validate_args: If False, `probs` is not checked.

    Raises:
        ValueError: Both or neither of `probs` and `logits` is given, or p is outside [0, 1].
    """

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_one_parameterization(probs, logits)
        if probs is not None:
            self.probs = as_floating(probs)
            if validate_args is not False:
                check_range("probs", self.probs, 0, 1)
            self.logits = logit(clip_probabilities(self.probs))
        elif logits is not None:
            self.logits = as_floating(logits)
            self.probs = ops.sigmoid(self.logits)
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(ops.broadcast_to(self.probs.detach(), self._extend_shape(sample_shape)))

    def log_prob(self, value: Operand) -> Tensor:
        """Return x log p + (1 - x) log(1 - p). `value` x may lie between 0 and 1, as pixels do."""
        x, logits = promote(value, self.logits)
        check_range("value", x, 0, 1)
        return x * ops.log_sigmoid(logits) + (1 - x) * ops.log_sigmoid(-logits)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)
