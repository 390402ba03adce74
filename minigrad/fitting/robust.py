"""Robust losses. The cost is ½ Σ C² ρ(uᵢ), where uᵢ = (rᵢ / C)² and C is `f_scale`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# ρ(u), ρ'(u), and the curvature of the cost in a residual, ρ' + 2 u ρ''.
LOSSES: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]] = {
    "soft_l1": lambda u: (2 * u / ((root := np.sqrt(1 + u)) + 1), 1 / root, root**-3),
    "huber": lambda u: (
        np.minimum(u, 2 * (root := np.sqrt(np.maximum(u, 1))) - 1),
        1 / root,
        u <= 1,
    ),
    "cauchy": lambda u: (np.log1p(u), w := 1 / (1 + u), w * (2 * w - 1)),
    "arctan": lambda u: (np.arctan(u), w := 1 / (1 + u * u), w * (4 * w - 3)),
}
MIN_CURVATURE_FRACTION = 0.01  # of ρ'; an outlier's own curvature is 0 or negative


class RobustLoss(NamedTuple):
    name: str
    scale: float  # C

    def reweight(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the cost, and scaled `rows` = [J, r]ᵀ whose linear least-squares model has the
        gradient and the curvature of the cost (Triggs et al., 2000)."""
        rho, slope, curvature = LOSSES[self.name]((rows[-1] / self.scale) ** 2)
        weight = np.sqrt(np.maximum(curvature, MIN_CURVATURE_FRACTION * slope))
        scaled = rows * weight
        scaled[-1] = rows[-1] * np.divide(slope, weight, np.zeros_like(slope), where=weight != 0)
        return 0.5 * self.scale**2 * float(rho.sum()), scaled

    def compute_influence(self, residuals: np.ndarray) -> tuple[np.ndarray, float]:
        """Return ψ(r) = r ρ', the derivative of the cost in each residual, and the mean of ψ'."""
        _, slope, curvature = LOSSES[self.name]((residuals / self.scale) ** 2)
        return residuals * slope, float(curvature.mean())
