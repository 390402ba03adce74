"""The method of conjugate directions, from which conjugate gradients derives.

Gram-Schmidt in the inner product uᵀA v turns a basis v₁, v₂, ... into conjugate directions, and an
exact step along each preserves optimality along the earlier ones:

    pₖ = vₖ - Σⱼ (pⱼᵀA vₖ / pⱼᵀA pⱼ) pⱼ        over j < k
    η = -pₖᵀg / pₖᵀA pₖ
    x ← x + η pₖ
"""

import numpy as np
from numpy.typing import ArrayLike

from .linear_cg import update_iterate
from .linear_system import LinearSystem, MatrixLike, to_finite_float64
from .result import Result

MAX_SIZE = 5000


def conjugate_directions(
    A: MatrixLike, b: ArrayLike, x0: ArrayLike | None = None, basis: ArrayLike | None = None
) -> Result:
    """Solve A x = b with one step for each row of `basis`.

    Args:
        A, b, x0: as for `solve_cg`.
        basis: linearly independent rows; by default the coordinate axes.

    Returns:
        A `Result`. Its status is "subspace" if the span of `basis` does not contain the solution.

    Raises:
        ValueError: if `basis` is invalid, or there are more than 5000 unknowns. The method stores
            every direction, whereas `solve_cg` stores only the last.

    >>> conjugate_directions([[3, 2], [2, 6]], [2, -8]).x
    array([ 2., -2.])
    """
    system = LinearSystem(A, b, x0, "conjugate-directions")
    n = system.b.size
    if n > MAX_SIZE:
        raise ValueError(f"b has {n} entries, above the limit of {MAX_SIZE}: use optim.solve_cg")
    vectors = np.eye(n) if basis is None else to_finite_float64(basis, "basis")
    if vectors.ndim != 2 or vectors.shape[1] != n:
        raise ValueError(f"basis must have rows of {n} numbers, not shape {vectors.shape}")
    if basis is not None and np.linalg.matrix_rank(vectors) < len(vectors):
        raise ValueError("the rows of basis must be linearly independent")

    x, g = system.initialize()
    if not g.any():
        return system.make_result("converged")
    tolerance = 1e-8 * max(np.linalg.norm(system.b), np.linalg.norm(g))
    directions, duals = np.empty_like(vectors), np.empty_like(vectors)  # pⱼ, and A pⱼ / pⱼᵀA pⱼ
    for k, p in enumerate(vectors):
        for _ in range(2):  # a second pass removes the rounding error of the first
            p = p - (duals[:k] @ p) @ directions[:k]
        Ap = system.multiply(p)
        if not (curvature := float(p.dot(Ap))) > 0:
            return system.make_result("indefinite" if curvature <= 0 else "not-finite")
        directions[k], duals[k] = p, Ap / curvature
        update_iterate(x, g, p, Ap, eta := -float(p.dot(g)) / curvature)
        system.add_iterate(x, g, p / system.scale, step_length=eta * system.scale)
    if np.linalg.norm(system.compute_gradient(x)) <= tolerance:
        return system.make_result("converged")
    return system.make_result("rounding" if len(vectors) == n else "subspace")
