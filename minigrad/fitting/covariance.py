"""The covariance of least-squares estimates, σ² (JᵀJ)⁻¹, from the linear model at the solution."""

from typing import NamedTuple

import numpy as np

from .linear_model import LinearModel, factorize
from .robust import RobustLoss


class Uncertainty(NamedTuple):
    covariance: np.ndarray
    undetermined: np.ndarray  # the mask of the parameters that can change with no effect on r
    degrees_of_freedom: int


def estimate_uncertainty(
    rows: np.ndarray,
    model: LinearModel,
    loss: RobustLoss | None,
    is_fixed: np.ndarray,
    absolute_sigma: bool,
    rank_tolerance: float,
) -> Uncertainty:
    """Return the covariance, in which an undetermined parameter's row and column are infinite.

    σ² is 1 with `absolute_sigma`, and otherwise Σ r² / (m - rank J). For a robust loss it is
    Huber's Σ ψ² / (m - rank J) / mean(ψ')², which is the same if ψ(r) = r.

    Args:
        rows: [J, r]ᵀ at the solution.
        model: Their factorization, if there is no `loss`.
        loss: The robust loss, if any.
        is_fixed: The mask of the parameters with equal bounds, whose variance is 0.
        absolute_sigma: Whether the residuals are known to have variance 1.
        rank_tolerance: The relative accuracy of J, below which a singular value is 0.
    """
    sum_of_squares, mean_curvature = model.residual_norm**2, 1.0
    if loss is not None:
        influence, mean_curvature = loss.compute_influence(rows[-1])
        sum_of_squares, model = float(influence.dot(influence)), factorize(rows) or model
    # Columns of norm 1 make the rank independent of the parameters' units.
    norms = np.where(is_fixed | (model.column_norms == 0), np.inf, model.column_norms)
    _, s, Vt = np.linalg.svd(model.R / norms)
    rank = int(np.count_nonzero(s > rank_tolerance * s[0]))
    undetermined = ((Vt[rank:] ** 2).sum(0) > rank_tolerance) & ~is_fixed
    degrees_of_freedom = rows.shape[1] - rank

    variance = np.inf
    if mean_curvature > 0 and absolute_sigma:
        variance = 1 / mean_curvature
    elif mean_curvature > 0 and degrees_of_freedom:
        variance = sum_of_squares / degrees_of_freedom / mean_curvature**2
    root = Vt[:rank] / s[:rank, None] / norms
    covariance = variance * (root.T @ root)
    is_unknown = undetermined | (variance == np.inf)
    if is_unknown.any():
        covariance[is_unknown] = covariance[:, is_unknown] = np.inf
        covariance[is_fixed] = covariance[:, is_fixed] = 0
    return Uncertainty(covariance, undetermined, degrees_of_freedom)
