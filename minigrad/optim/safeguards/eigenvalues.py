"""Eigenvalue modification for Newton's method (Nocedal and Wright, section 3.4).

The Hessian is decomposed after diagonal scaling, as D H D = Q Λ Qᵀ. Without the scaling, its small
eigenvalues would be lost in the rounding error of the large ones.
"""

from dataclasses import dataclass

import numpy as np

from ..line_search import Point
from .active_set import find_active
from .scaling import complete_scale, compute_dense_scale

MAX_SCALE_GROWTH = 1.5  # per step, so that a variable that has just lost its curvature stays put
MAX_RIDGE_STEPS = 5


@dataclass
class ModificationState:
    previous_scale: np.ndarray  # d of the last step
    ridge_step_count: int = 0  # consecutive steps orthogonal to the negative curvature


def solve_modified(H: np.ndarray, point: Point, state: ModificationState) -> np.ndarray:
    """Return p = -B⁻¹g, where B is `H` with each eigenvalue λ replaced by |λ| + max(0, -λmin)."""
    d, is_redundant = complete_scale(compute_dense_scale(H), point)
    d = np.minimum(d, MAX_SCALE_GROWTH * state.previous_scale)
    state.previous_scale = np.where(is_redundant, state.previous_scale, d)
    d, eigenvalues, Q = _decompose(H, d, is_redundant, point)
    modified = np.abs(eigenvalues) + max(-eigenvalues[0], 0.0)
    z = -(d * point.g) @ Q / np.maximum(modified, point.objective.epsilon * (modified.max() or 1.0))

    # On a ridge, g has no component along the negative curvature. Add one after a few steps.
    is_on_ridge = eigenvalues[0] < -1e-3 and abs(z[0]) < 1e-8 * abs(z).max()
    state.ridge_step_count = state.ridge_step_count + 1 if is_on_ridge else 0
    if state.ridge_step_count > MAX_RIDGE_STEPS:
        z[0] = abs(z).max()
    return d * (Q @ z)


def solve_unmodified(H: np.ndarray, point: Point) -> np.ndarray:
    """Return p = -H⁺g. The pseudoinverse ignores the eigenvalues that are numerically 0."""
    d, eigenvalues, Q = _decompose(H, *complete_scale(compute_dense_scale(H), point), point)
    eigenvalues[abs(eigenvalues) <= len(H) * point.objective.epsilon] = np.inf
    return d * (Q @ (-(d * point.g) @ Q / eigenvalues))


def _decompose(
    H: np.ndarray, d: np.ndarray, is_fixed: np.ndarray, point: Point
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return d, Λ and Q. A variable that `is_fixed` or that a bound holds gets a curvature of 1."""
    if (is_active := find_active(point)) is not None:
        d, is_fixed = d * ~is_active, is_fixed | is_active
    return d, *np.linalg.eigh(H * d * d[:, None] + np.diag(is_fixed))
