"""Products of independent distributions."""

from collections.abc import Sequence
from typing import Any

from ..autodiff import Tensor, ops
from ..autodiff.promotion import Operand
from .distribution import Distribution


class Independent(Distribution):
    """The joint distribution over the last axes of a batch: their log densities are summed.

    Args:
        base_distribution: A batch of distributions.
        reinterpreted_batch_ndims: The number of its batch axes that become event axes.

    Raises:
        ValueError: `base_distribution` has fewer batch axes than that.
    """

    def __init__(self, base_distribution: Distribution, reinterpreted_batch_ndims: int) -> None:
        shape = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(shape):
            raise ValueError(
                f"reinterpreted_batch_ndims={reinterpreted_batch_ndims} is out of range for the "
                f"batch shape {shape}"
            )
        self.base_dist: Any = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        split = len(shape) - reinterpreted_batch_ndims
        super().__init__(shape[:split], shape[split:] + base_distribution.event_shape)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def stddev(self) -> Tensor:
        return self.base_dist.stddev

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Operand) -> Tensor:
        return self.sum_event_axes(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self.sum_event_axes(self.base_dist.entropy())

    def sum_event_axes(self, terms: Tensor) -> Tensor:
        """Sum `terms`, of the base distribution's batch shape, over the reinterpreted axes."""
        return ops.sum(terms, tuple(range(-self.reinterpreted_batch_ndims, 0)))
