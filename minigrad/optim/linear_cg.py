"""Linear conjugate gradients: solve A x = b by minimizing ½ xᵀA x - bᵀx.

Hestenes and Stiefel, 1952. With the gradient g = A x - b and a preconditioner M ≈ A⁻¹, and
starting from p = -M g:

    η = gᵀM g / pᵀA p
    x ← x + η p
    g' = g + η A p
    β = g'ᵀM g' / gᵀM g
    p ← -M g' + β p
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.compilation import njit_cached
from ..objective import MatVec
from .linear_system import LinearSystem, MatrixLike, make_product
from .result import Result


@njit_cached
def update_iterate(
    x: np.ndarray, g: np.ndarray, p: np.ndarray, Ap: np.ndarray, eta: float
) -> float:
    """x ← x + η p and g ← g + η A p, in place. Return the new gᵀg."""
    gg = 0.0
    for i in range(x.size):
        x[i] += eta * p[i]
        g[i] += eta * Ap[i]
        gg += g[i] * g[i]
    return gg


def solve_cg(
    A: MatrixLike,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    rtol: float = 1e-10,
    max_iter: int | None = None,
    M: MatrixLike | None = None,
) -> Result:
    """Solve A x = b for a symmetric positive definite A, until ‖A x - b‖ ≤ rtol ‖b‖.

    Args:
        A: a dense or sparse matrix, a SciPy operator, or a function v ↦ A v.
        b: the right-hand side, with n entries.
        x0: the initial guess; by default 0.
        rtol: the tolerance on the residual norm, relative to ‖b‖.
        max_iter: the iteration limit. Exact arithmetic needs at most n iterations; the default
            is 10 n + 100, to allow for rounding error.
        M: a preconditioner M ≈ A⁻¹, in any of the forms of `A`.

    Returns:
        A `Result` with the solution `x`. Its status is "indefinite" on non-positive curvature.

    Raises:
        ValueError: if the shapes differ, an entry is not finite, or a matrix is not symmetric.

    >>> result = solve_cg([[3, 2], [2, 6]], [2, -8])
    >>> result.x, result.nit
    (array([ 2., -2.]), 2)
    """
    if not rtol >= 0 or (max_iter is not None and max_iter < 0):
        raise ValueError(f"rtol and max_iter must not be negative, not {rtol} and {max_iter}")
    system = LinearSystem(A, b, x0, "linear-cg")
    precondition = None if M is None else make_product(M, system.b.size, "M")
    x, g = system.initialize()
    tolerance = rtol * np.linalg.norm(system.b)
    max_iter = 10 * x.size + 100 if max_iter is None else max_iter

    p, gz, previous_residual = np.zeros_like(x), math.inf, math.inf
    for k in range(max_iter + 1):
        if np.linalg.norm(g) <= tolerance:
            # The recurrence accumulates rounding error: recompute g, and restart if needed.
            g, gz = system.compute_gradient(x), math.inf
            if (residual := float(np.linalg.norm(g))) <= tolerance:
                return system.make_result("converged")
            if residual > 0.5 * previous_residual:
                return system.make_result("rounding")
            previous_residual = residual
        if k == max_iter:
            break
        z = g if precondition is None else precondition(g)
        previous, gz = gz, float(g.dot(z))
        beta = gz / previous
        p = beta * p - z
        Ap = system.multiply(p)
        curvature = float(p.dot(Ap))
        if not math.isfinite(curvature):
            return system.make_result("not-finite")
        if curvature <= 0 or gz <= 0:
            return system.make_result("indefinite" if g.dot(g) > 1e-250 else "rounding")
        update_iterate(x, g, p, Ap, eta := gz / curvature)
        system.add_iterate(x, g, p, step_length=eta, beta=beta)
    return system.make_result("max-iter")


class TruncatedSolution(NamedTuple):
    """An approximate minimizer of the model m(s) = gᵀs + ½ sᵀH s."""

    step: np.ndarray
    decrease: float  # -m(step)
    iteration_count: int
    has_negative_curvature: bool
    direction: np.ndarray  # the last search direction


def solve_truncated_cg(
    product: MatVec, g: np.ndarray, rtol: float, max_iter: int, radius: float = math.inf
) -> TruncatedSolution:
    """Run CG on H s = -g within the trust region ‖s‖ ≤ `radius` (Steihaug, 1983).

    ‖s‖ increases monotonically, so the first step that leaves the region is truncated at the
    boundary. A direction of negative curvature is followed to the boundary, if `radius` is finite.
    """
    s, g, p = np.zeros(g.size), g.copy(), -g
    gg = float(g.dot(g))
    tolerance, decrease, iterations, curvature = rtol * rtol * gg, 0.0, 0, 1.0
    while gg > tolerance and iterations < max_iter:
        gg, step_decrease, curvature = _run_truncated_iteration(s, g, p, product(p), gg, radius)
        decrease, iterations = decrease + step_decrease, iterations + 1
    return TruncatedSolution(s, decrease, iterations, not curvature > 0, p)


@njit_cached
def _run_truncated_iteration(
    s: np.ndarray, g: np.ndarray, p: np.ndarray, Hp: np.ndarray, gg: float, radius: float
) -> tuple[float, float, float]:
    """Update s, g and p in place. Return gᵀg (0 to stop), the model's decrease, and pᵀH p."""
    curvature = ss = sp = pp = 0.0
    for i in range(s.size):
        curvature += p[i] * Hp[i]
        ss += s[i] * s[i]
        sp += s[i] * p[i]
        pp += p[i] * p[i]
    if not np.isfinite(curvature):
        curvature = 0.0
    max_eta = np.sqrt((sp / pp) ** 2 + max(radius * radius - ss, 0.0) / pp) - sp / pp
    eta = min(gg / curvature, max_eta) if curvature > 0 else max_eta
    if not eta < np.inf:
        return 0.0, 0.0, curvature
    step_decrease, new_gg = eta * (gg - 0.5 * eta * curvature), update_iterate(s, g, p, Hp, eta)
    if eta == max_eta:
        return 0.0, step_decrease, curvature
    beta = new_gg / gg
    for i in range(s.size):
        p[i] = beta * p[i] - g[i]
    return new_gg, step_decrease, curvature
