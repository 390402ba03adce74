"""The normal distribution of vectors."""

from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor, ops
from ..autodiff.promotion import Operand, as_floating, promote
from ..autodiff.random import randn
from .distribution import Distribution
from .normal import LOG_SQRT_TWO_PI


class MultivariateNormal(Distribution):
    """The distribution of μ + L z, for a standard normal vector z. Its covariance is Σ = L Lᵀ.

    Args:
        loc: The mean μ, along the last axis.
        covariance_matrix: Σ.
        scale_tril: L, a lower triangular matrix with a positive diagonal.

    Raises:
        ValueError: Both or neither of the matrices is given, or its shape does not match `loc`.
        LinAlgError: `covariance_matrix` is not positive definite.
    """

    def __init__(
        self,
        loc: Operand,
        covariance_matrix: Operand | None = None,
        *,
        scale_tril: Operand | None = None,
    ) -> None:
        matrices = [m for m in (covariance_matrix, scale_tril) if m is not None]
        if len(matrices) != 1:
            raise ValueError("pass exactly one of `covariance_matrix` and `scale_tril`")
        mean, matrix = map(as_floating, promote(loc, *matrices))
        if not mean.ndim or matrix.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError(f"loc of shape {mean.shape} does not match the matrix {matrix.shape}")
        super().__init__(np.broadcast_shapes(mean.shape[:-1], matrix.shape[:-2]), mean.shape[-1:])
        self.loc = self.mean = ops.broadcast_to(mean, self._extend_shape(()))
        self.scale_tril = ops.linalg.cholesky(matrix) if scale_tril is None else ops.tril(matrix)

    @property
    def covariance_matrix(self) -> Tensor:
        shape = (*self.loc.shape, *self.event_shape)
        return ops.broadcast_to(self.scale_tril @ self.scale_tril.mT, shape)

    @property
    def variance(self) -> Tensor:
        return ops.broadcast_to(ops.sum(self.scale_tril**2, -1), self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        z = randn(*self._extend_shape(sample_shape), 1, dtype=self.loc.dtype)
        return self.loc + (self.scale_tril @ z)[..., 0]

    def log_prob(self, value: Operand) -> Tensor:
        deviations = ops.subtract(value, self.loc)[..., None]
        z = ops.linalg.solve_triangular(self.scale_tril, deviations, lower=True)
        return -0.5 * ops.sum(z**2, (-2, -1)) - self._compute_log_normalizer()

    def entropy(self) -> Tensor:
        entropy = self._compute_log_normalizer() + self.event_shape[0] / 2
        return ops.broadcast_to(entropy, self.batch_shape)

    def _compute_log_normalizer(self) -> Tensor:
        """Return log √det(2π Σ)."""
        return ops.sum(ops.log(ops.diagonal(self.scale_tril, 0, -2, -1)) + LOG_SQRT_TWO_PI, -1)
