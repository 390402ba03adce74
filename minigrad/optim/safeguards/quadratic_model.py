"""The quadratic model of f around a point, from a limited number of curvature products."""

import math

import numpy as np

from ...objective import MatVec
from ..line_search import Point
from . import scaling
from .active_set import find_active


def make_hessian_product(point: Point, is_exact: bool = True) -> MatVec:
    """Return v ↦ H v at `point`: exact if `is_exact` and every primitive has a second
    derivative."""
    if is_exact:
        try:
            return point.objective.curvature(point.x)
        except NotImplementedError:
            pass
    magnitude = np.maximum(np.abs(point.x), np.abs(point.x).mean() or 1.0)
    return make_difference_product(point, math.sqrt(point.objective.epsilon) * magnitude)


def make_difference_product(point: Point, max_step: np.ndarray) -> MatVec:
    """Return v ↦ (∇f(x + h v) - ∇f(x)) / h ≈ H v, with the largest h for which |h v| ≤ `max_step`.
    The variables that would cross a bound take a backward difference."""
    objective, x, _, g = point

    def compute_difference(step: np.ndarray) -> np.ndarray:
        return objective.value_and_gradient(x + step)[1] - g if step.any() else 0 * g

    def approximate_product(v: np.ndarray) -> np.ndarray:
        h = 1 / (np.abs(v / max_step).max() or 1.0)
        if objective.bounds is None:
            return compute_difference(h * v) / h
        is_inside = objective.bounds.project(x + h * v) == x + h * v
        return (compute_difference(h * v * is_inside) - compute_difference(-h * v * ~is_inside)) / h

    return approximate_product


class QuadraticModel:
    """m(s) = f + gᵀs + ½ sᵀH s in the free variables, with |λ| for each eigenvalue λ of D H D.

    With at most `max_products` free variables, `product` forms H. With more, the model is
    restricted to a Krylov subspace of that many dimensions.

    Attributes:
        scale: d of the diagonal scaling; 0 for a variable that is active or redundant.
        measured_scale: d as measured, which is 0 for a variable without curvature.
        squared_norm: Σ Hᵢᵢ xᵢ², the squared norm of the scaled x.
        eigenvalues, eigenvectors: of D H D, in ascending order; each eigenvector is a row.
        step: the Newton step s = -H⁻¹g, in which no |λ| is below the rounding error.
        regular_step, decrease: s and ½ gᵀH⁻¹g without the null space of H.
        is_singular, null_gradient: whether there is a null space, and if so the part of g in it.
    """

    def __init__(
        self, point: Point, product: MatVec, max_products: int = scaling.MAX_DENSE_SIZE
    ) -> None:
        self.point, (objective, x, _, g) = point, point
        is_active = find_active(point)
        free = np.arange(x.size) if is_active is None else np.flatnonzero(~is_active)

        def multiply_free(v: np.ndarray) -> np.ndarray:
            return product(v) if is_active is None else product(np.bincount(free, v, x.size))[free]

        self.measured_scale = measured = np.zeros(x.size)
        if is_dense := free.size <= max_products + 2:  # estimating the scale would take two
            H = scaling.form_dense_matrix(multiply_free, free.size)
            measured[free] = scaling.compute_dense_scale(H)
        elif (uniform := scaling.estimate_uniform_scale(multiply_free, free.size)) is not None:
            measured[free] = uniform
        else:
            measured[free] = scaling.estimate_scale(multiply_free, free.size)
        d, self.is_redundant = scaling.complete_scale(measured, point)
        is_fixed = self.is_redundant if is_active is None else self.is_redundant | is_active
        self.scale = d = d * ~is_fixed
        self.squared_norm = float(np.square(x / (d + is_fixed)) @ (~is_fixed & (measured > 0)))

        if is_dense:
            basis, free_d = free[:, None] == np.arange(x.size), d[free]
            T = H * free_d * free_d[:, None] + np.diag(is_fixed[free])
        else:
            basis, T = _run_lanczos(lambda v: d * product(d * v), d * g, ~is_fixed, max_products)
        self.eigenvalues, Q = np.linalg.eigh(T)
        self.eigenvectors = U = Q.T @ basis

        error = max(objective.epsilon, objective.curvature_error)
        curvature, components = np.abs(self.eigenvalues), U @ (d * g)
        z = -components / np.maximum(curvature, error)
        is_regular = curvature > 10 * error * curvature.max(initial=1.0)
        self.is_singular = not is_regular.all()
        self.step = self.regular_step = d * (z @ U)
        if self.is_singular:
            z *= is_regular
            self.regular_step = d * (z @ U)
            self.null_gradient = (components * ~is_regular @ U) / (d + is_fixed)
        self.decrease = -0.5 * float(z @ components)


def _run_lanczos(
    product: MatVec, g: np.ndarray, is_free: np.ndarray, max_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal rows V, and V H Vᵀ. A third of the rows span g, H g, H²g, ..., which
    contain the Newton step. The others start from a random vector, to find negative curvature."""
    V, T, k = np.zeros((max_size, g.size)), np.zeros((max_size, max_size)), 0
    random_start = scaling.make_random_vectors(1, g.size)[0] * is_free
    for w, limit in (g / (np.abs(g).max() or 1.0), max(max_size // 3, 2)), (random_start, max_size):
        while k < limit:
            v = w - (V[:k] @ w) @ V[:k]
            v -= (V[:k] @ v) @ V[:k]  # a second pass removes the rounding error of the first
            if not (norm := np.linalg.norm(v)) > 1e-10 * np.linalg.norm(w):
                break  # the subspace is invariant
            V[k] = v / norm
            w = np.nan_to_num(product(V[k]), posinf=0, neginf=0)
            T[k, : k + 1] = T[: k + 1, k] = V[: k + 1] @ w
            k += 1
    return V[:k], T[:k, :k]
