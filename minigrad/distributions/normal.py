"""The normal distribution."""

import math
from collections.abc import Sequence

from ..autodiff import Tensor, ops
from ..autodiff.promotion import Operand, promote
from ..autodiff.random import randn
from ..autodiff.spellings import check_range, finfo
from .distribution import Distribution, broadcast_parameters

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The density exp(-z² / 2) / (σ √(2π)), where z = (x - μ) / σ.

    Args:
        loc: The mean μ.
        scale: The standard deviation σ.
        validate_args: If False, `scale` is not checked.

    Raises:
        ValueError: `scale` is not positive.
    """

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self.mean, self.stddev = broadcast_parameters(loc, scale)
        if validate_args is not False:
            check_range("scale", self.scale, finfo(self.scale.dtype).tiny, math.inf)
        super().__init__(self.loc.shape)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn(self._extend_shape(sample_shape), dtype=self.loc.dtype)

    def log_prob(self, value: Operand) -> Tensor:
        return -0.5 * self._standardize(value) ** 2 - ops.log(self.scale) - LOG_SQRT_TWO_PI

    def cdf(self, value: Operand) -> Tensor:
        """Return the probability of a sample below `value`."""
        return 0.5 * (1 + ops.erf(self._standardize(value) / math.sqrt(2)))

    def icdf(self, value: Operand) -> Tensor:
        """Return the quantile at the probability `value`: the inverse of `cdf`."""
        probability, scale = promote(value, self.scale)
        return self.loc + scale * ops.special.ndtri(probability)

    def entropy(self) -> Tensor:
        return ops.log(self.scale) + (LOG_SQRT_TWO_PI + 0.5)

    def _standardize(self, value: Operand) -> Tensor:
        return ops.subtract(value, self.loc) / self.scale
