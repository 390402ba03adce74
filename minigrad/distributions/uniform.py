"""The continuous uniform distribution."""

import math
from collections.abc import Sequence

from ..autodiff import Tensor, ops
from ..autodiff.promotion import Operand
from ..autodiff.random import rand
from ..autodiff.spellings import check_range, finfo
from .distribution import Distribution, broadcast_parameters


class Uniform(Distribution):
    """The density 1 / (high - low) on [low, high), and 0 elsewhere.

    Args:
        low, high: The bounds.
        validate_args: If False, the bounds are not checked.

    Raises:
        ValueError: `high` does not exceed `low`.
    """

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_parameters(low, high)
        if validate_args is not False:
            check_range("high - low", self.high - self.low, finfo(self.low.dtype).tiny, math.inf)
        super().__init__(self.low.shape)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def stddev(self) -> Tensor:
        return (self.high - self.low) / math.sqrt(12)

    @property
    def variance(self) -> Tensor:
        return self.stddev**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        fractions = rand(self._extend_shape(sample_shape), dtype=self.low.dtype)
        return self.low + (self.high - self.low) * fractions

    def log_prob(self, value: Operand) -> Tensor:
        return ops.select((self.low <= value) & (self.high > value), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        return ops.log(self.high - self.low)
