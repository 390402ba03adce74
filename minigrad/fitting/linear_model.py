"""The linear model of the residuals, and the Levenberg-Marquardt step in its trust-region form
(Moré, 1978; section 10.3 of Nocedal and Wright).

With J = Q R and z = Qᵀr, ‖r + J p‖² is ‖z + R p‖² plus a constant. So after one pass over the m
residuals, all the work is on an n × n matrix.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import lapack

from ..optim.bounds import Bounds

EPSILON = float(np.finfo(np.float64).eps)
# Forming JᵀJ squares the condition number. It is used while each column of J has at least this
# fraction of its norm outside the span of the columns before it.
MIN_INDEPENDENT_FRACTION = 1e-2


class LinearModel(NamedTuple):
    """m(p) = ½ ‖z + R p‖²."""

    R: np.ndarray
    z: np.ndarray
    gradient: np.ndarray  # Jᵀr
    column_norms: np.ndarray  # of J
    residual_norm: float
    is_well_conditioned: bool

    def predict_decrease(self, p: np.ndarray) -> float:
        change = self.R.dot(p)
        return -float(change.dot(self.z)) - 0.5 * float(change.dot(change))


def factorize(rows: np.ndarray) -> LinearModel | None:
    """Return the model for `rows` = [J, r]ᵀ, or None if their squares are not all finite."""
    gram, n = rows.dot(rows.T), len(rows) - 1
    norms, gradient = np.sqrt(gram.diagonal()), gram[n, :n]
    if not math.isfinite(norms.dot(norms)):
        return None
    R, status = lapack.dpotrf(gram[:n, :n])
    is_well_conditioned = (
        not status and min((R.diagonal() / norms[:n]).tolist()) > MIN_INDEPENDENT_FRACTION
    )
    if is_well_conditioned:
        z = lapack.dtrtrs(R, gradient, trans=1)[0]
    else:  # Householder QR, which takes several times as long
        triangle = np.triu(lapack.dgeqrf(rows.T)[0][:n])
        R, z = triangle[:, :n], triangle[:, n]
    return LinearModel(R, z, gradient, norms[:n], norms.item(n), is_well_conditioned)


def compute_norm(v: np.ndarray) -> float:
    """Return ‖v‖ for a short vector, without overflow or underflow."""
    return math.hypot(*v.tolist())


@dataclass
class Subproblem:
    """Minimize ‖z + R p‖ subject to ‖D p‖ ≤ Δ, for any radius Δ.

    The solution is p = -(RᵀR + μ D²)⁻¹ Rᵀz for some damping μ ≥ 0. With R D⁻¹ = U S Vᵀ and
    c = Uᵀz, that is D p = -V (s c / (s² + μ)).

    Attributes:
        d: The diagonal of D.
        free: The mask of the variables that may change.
        normals: Vectors to which p must be orthogonal.
        reducible_norm: ‖c‖, the norm of the part of r that the Gauss-Newton step removes.
    """

    model: LinearModel
    d: np.ndarray
    free: np.ndarray
    normals: list[np.ndarray]

    def __post_init__(self) -> None:
        free_count = np.count_nonzero(self.free)
        # In the usual case, the Gauss-Newton step -R⁻¹z needs no decomposition.
        self.is_regular = (
            self.model.is_well_conditioned and free_count == self.d.size and not self.normals
        )
        c = self.model.z if self.is_regular else self._decomposition[1]
        self.is_singular, self.reducible_norm = len(c) < free_count, compute_norm(c)

    @functools.cached_property
    def _decomposition(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return s, c and Vᵀ, without the singular values that are rounding error."""
        d = self.d[self.free]
        A, basis = self.model.R[:, self.free] / d, None
        if self.normals:
            basis = np.linalg.svd(np.array(self.normals)[:, self.free] / d).Vh[len(self.normals) :]
            A = A @ basis.T
        U, s, Vt = lapack.dgesdd(A, full_matrices=0)[:3] if A.size else np.linalg.svd(A, False)
        rank = np.count_nonzero(s > 4 * EPSILON * len(s) * s[:1])
        return s[:rank], self.model.z.dot(U)[:rank], (Vt if basis is None else Vt @ basis)[:rank]

    def solve(self, radius: float) -> tuple[np.ndarray, float]:
        """Return p and μ, by Newton's method on 1/‖D p(μ)‖ = 1/Δ (Algorithm 4.3). That equation
        is concave in μ, so the iteration rises to the root from μ = 0."""
        if self.is_regular:
            p = -lapack.dtrtrs(self.model.R, self.model.z)[0]
            if compute_norm(self.d * p) <= 1.1 * radius:
                return p, 0.0
        s, c, Vt = self._decomposition
        mu, q, squares = 0.0, c / s, s * s
        for _ in range(30):
            if not (norm := compute_norm(q)) > 1.1 * radius:
                break
            mu += (norm / radius - 1) / np.square(q / norm).dot(1 / (squares + mu))
            q = s * c / (squares + mu)
        p = np.zeros(len(self.d))
        p[self.free] = q.dot(Vt) / -self.d[self.free]
        return p, mu


def compute_trial_point(
    subproblem: Subproblem, x: np.ndarray, radius: float, bounds: Bounds | None
) -> tuple[np.ndarray, float]:
    """Return a feasible trial point near `x`, and the damping μ.

    Each round fixes the variables that cross a bound on it, and solves again for the others. The
    first round is the projected step, which decreases the model if the radius is small enough.
    """
    p, mu = subproblem.solve(radius)
    if bounds is None:
        return x + p, mu
    model, free, candidates = subproblem.model, subproblem.free, [bounds.project(x + p)]
    while (is_crossing := free & (candidates[-1] != x + p)).any():
        free = free & ~is_crossing
        z = model.z + model.R.dot(np.where(free, 0, candidates[-1] - x))
        p, _ = replace(subproblem, model=model._replace(z=z), free=free).solve(radius)
        candidates.append(np.where(free, bounds.project(x + p), candidates[-1]))
    return max(candidates, key=lambda point: model.predict_decrease(point - x)), mu
