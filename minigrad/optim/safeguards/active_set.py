"""The active set: the variables that are on a bound, with a gradient that points into the box.

A step leaves them where they are, and minimizes over the free variables. The line search then
projects the step onto the box (`line_search.ProjectedLine`), which can activate many bounds at
once.
A variable is free again as soon as its gradient changes sign.
"""

from contextlib import suppress

import numpy as np

from ..line_search import Point


def find_active(point: Point) -> np.ndarray | None:
    """Return the mask of the active set, or None if it is empty."""
    if (bounds := point.objective.bounds) is None:
        return None
    is_active = bounds.find_active(point.x, point.g)
    return is_active if is_active.any() else None


def apply_reduced_inverse(
    q: np.ndarray, s: np.ndarray, y: np.ndarray, k: int, d: np.ndarray, is_active: np.ndarray
) -> None:
    """Multiply the free part of `q` by the inverse of the free block of L-BFGS's Hessian estimate,
    and set the rest to 0. This is L-BFGS-B's subspace step (Byrd, Lu, Nocedal and Zhu, 1995).

    With the pairs as the columns of S and Y, the estimate has the compact form

        θ I - W K⁻¹ Wᵀ,    W = [Y  θS],    K = [-E  Lᵀ]
                                               [ L  θSᵀS]

    where E and L are the diagonal and the strict lower triangle of SᵀY. For the free rows V of W,
    the Woodbury identity gives the block's inverse: (I + V (θ K - VᵀV)⁻¹ Vᵀ) / θ.
    """
    rows = np.arange(max(k - len(s), 0), k) % len(s)  # oldest first
    S, Y, is_free = s[rows] / d, y[rows] * d, ~is_active
    norms = np.sqrt(np.sum(S * Y, 1, keepdims=True))  # normalizing a pair keeps K well scaled
    S, Y = S / norms, Y / norms
    theta, L = Y[-1] @ Y[-1], np.tril(S @ Y.T, -1)
    K = np.block([[-np.eye(len(rows)), L.T], [L, theta * (S @ S.T)]])
    Vt, r = np.vstack([Y, theta * S])[:, is_free], (d * q)[is_free]
    with suppress(np.linalg.LinAlgError):  # linearly dependent pairs: use the initial estimate θ I
        r += np.linalg.solve(theta * K - Vt @ Vt.T, Vt @ r) @ Vt
    q[is_active], q[is_free] = 0.0, d[is_free] * r / theta
