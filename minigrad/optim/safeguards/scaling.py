"""Diagonal scaling of the variables, measured from the curvature.

In the variables xᵢ / dᵢ with dᵢ = 1/√|Hᵢᵢ|, the Hessian is D H D with D = diag(d), and its diagonal
entries are ±1. A method that works in these variables is invariant to the units of x.
"""

import math
from collections.abc import Callable

import numpy as np

from ...kernels.compilation import njit_cached
from ...objective import MatVec
from ..line_search import Point
from .active_set import find_active
from .state import SafeguardState

MAX_DENSE_SIZE = 50  # the largest number of variables for which the safeguards form the Hessian
MAX_SCALE_RATIO = 300  # scaling is enabled once the entries of d differ by this factor


def make_random_vectors(count: int, size: int) -> np.ndarray:
    """Return `count` rows of standard normal values, which are the same at every call."""
    return np.random.default_rng(0).standard_normal((count, size))


def form_dense_matrix(product: MatVec, size: int) -> np.ndarray:
    """Return the symmetric matrix of `product`. Non-finite entries, as at a cusp, become 0."""
    return _symmetrize(np.array([product(axis) for axis in np.eye(size)]).reshape(size, size))


@njit_cached
def _symmetrize(H: np.ndarray) -> np.ndarray:
    for i in range(len(H)):
        for j in range(i + 1):
            mean = 0.5 * H[i, j] + 0.5 * H[j, i]
            H[i, j] = H[j, i] = mean if np.isfinite(mean) else 0.0
    return H


@njit_cached
def compute_dense_scale(H: np.ndarray) -> np.ndarray:
    """Return d such that no entry of D H D exceeds about 1; dᵢ = 0 if row i of `H` is zero."""
    n = len(H)
    d = np.zeros(n)
    for i in range(n):
        if abs(H[i, i]) > 1e-300:
            d[i] = 1 / np.sqrt(abs(H[i, i]))
    # If H is indefinite, off-diagonal entries can dominate a row: equilibrate (Ruiz, 2001).
    for _ in range(10):
        row_max = np.zeros(n)
        for i in range(n):
            for j in range(n):
                row_max[i] = max(row_max[i], abs(H[i, j]) * d[j])
        is_equilibrated = True
        for i in range(n):
            if d[i] == 0 and row_max[i] > 1e-150:
                d[i], is_equilibrated = 1 / row_max[i], False
            elif d[i] * row_max[i] > 2:
                d[i], is_equilibrated = np.sqrt(d[i] / row_max[i]), False
        if is_equilibrated:
            break
    return d


def estimate_uniform_scale(product: MatVec, size: int) -> np.ndarray | None:
    """Return a constant d if two random products show rows of H of similar norms, or else None."""
    norms = np.sort(sum(np.abs(product(v)) for v in make_random_vectors(2, size)))
    median = norms[size // 2]
    # By chance alone, the smallest of n such estimates is about 1/√n of their median.
    is_uniform = norms[-1] < 30 * median < 1000 * math.sqrt(size) * norms[0]
    return np.full(size, math.sqrt(2 / median)) if is_uniform else None


def estimate_scale(product: MatVec, size: int) -> np.ndarray:
    """Estimate d from a few products: for random v, |(D H D v)ᵢ| estimates the norm of row i."""
    d, rng = np.ones(size), np.random.default_rng(0)
    for _ in range(8):
        norms = d * sum(np.abs(product(d * rng.standard_normal(size))) for _ in range(4)) / 4
        has_curvature = (norms > 0) & (norms < np.inf)
        norms = norms[has_curvature]
        d[has_curvature] /= np.sqrt(norms)
        if not norms.size or norms.max() < 100 * norms.min():
            break
    return d * has_curvature


@njit_cached
def _fill_zero_scales(d: np.ndarray, x: np.ndarray, f: float, g: np.ndarray) -> np.ndarray:
    """Return a copy of `d` in which |xᵢ| and |gᵢ| set the scale wherever the curvature is 0."""
    d = d.copy()
    for i in range(d.size):
        if d[i] == 0:
            magnitude = abs(x[i]) if x[i] else 1.0
            sensitivity = abs(g[i]) * magnitude if g[i] else abs(f)
            d[i] = magnitude / np.sqrt(sensitivity) if sensitivity > 0 else magnitude
        d[i] = min(max(d[i], 1e-150), 1e150)
    return d


def complete_scale(measured: np.ndarray, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """Return a positive scale d from the `measured` one, and the mask of redundant variables.

    A redundant variable cancels out of f, as a bias before batch normalization does. Its
    derivatives are rounding error, which the measured scale would amplify, so its dᵢ is almost 0.
    A badly scaled variable has small derivatives too, but they are stable when x is perturbed.
    """
    objective, x, f, g = point
    d, epsilon = _fill_zero_scales(measured, x, f, g), objective.epsilon
    magnitude = np.maximum(np.abs(x), 1)
    max_scaled = max(float(np.abs(x / d).max()), math.sqrt(abs(f)))
    # A curvature that matters to f is no rounding error, even if the other variables have far more.
    limit = min(
        10 * math.sqrt(epsilon) * max_scaled, 0.1 * math.sqrt(abs(f)) + 100 * epsilon * max_scaled
    )
    is_candidate = (measured == 0) | (magnitude < limit * d)
    is_candidate &= np.abs(g) * magnitude <= math.sqrt(epsilon) * max_scaled * max_scaled
    if (is_active := find_active(point)) is not None:
        is_candidate &= ~is_active
    if not (is_candidate.any() and max_scaled):
        return d, np.zeros(x.size, bool)
    is_unstable = (g == 0) & (measured > 0)
    for perturbation in make_random_vectors(6, x.size):
        perturbed_g = objective.value_and_gradient(x * (1 + 30 * epsilon * perturbation))[1]
        is_unstable |= np.abs(perturbed_g - g) > 0.1 * np.abs(g)
    is_redundant = is_candidate & is_unstable
    return np.where(is_redundant, epsilon * magnitude / max_scaled, d), is_redundant


def update_scale(
    state: SafeguardState, make_product: Callable[[Point], MatVec], point: Point, force: bool
) -> None:
    """Measure the scale with a curvature product, and schedule the next measurement.

    Scaling is enabled if `force` is set or the variables are badly scaled, and then stays enabled.
    """
    size = point.x.size
    if is_dense := size <= MAX_DENSE_SIZE:
        interval = max(3 * size, 10 if state.is_rescaled else 40)
    else:
        interval = max(state.step_count, 100 if state.is_rescaled else 200)
    state.next_rescale_step = state.step_count + interval
    if not (force or state.step_count):
        abs_g = np.abs(point.g)
        if abs_g.max() < 100 * abs_g.min():  # in badly scaled variables, the slopes differ too
            return
    product = make_product(point)
    if size > 4 and not (force or state.is_rescaled):
        d = estimate_uniform_scale(product, size)
        if d is not None and 1e-30 < d[0] < 1e30:
            return
    if is_dense:
        measured = compute_dense_scale(form_dense_matrix(product, size))
    else:
        measured = estimate_scale(product, size)
    d, is_redundant = complete_scale(measured, point)
    state.redundant_variables = is_redundant.nonzero()[0]
    if not (force or state.is_rescaled):
        scales = sorted(measured[(measured > 0) & ~is_redundant].tolist()) or [1.0]
        # A large model always has some weights with little curvature, so use the median there.
        upper = scales[-1 if is_dense else len(scales) // 2]
        if upper < MAX_SCALE_RATIO * scales[0] and 1e-30 < upper < 1e30:
            return
    state.scale, state.is_rescaled = d, True


def scale_product(state: SafeguardState, d: np.ndarray, H: MatVec) -> tuple[np.ndarray, MatVec]:
    """Return the scale `d` for a linear solve, and v ↦ D H D v."""
    if not state.is_rescaled and state.redundant_variables.size:
        d = d.copy()
        d[state.redundant_variables] = 0  # the solve would amplify their rounding error
    is_identity = d is state.scale and not state.is_rescaled
    return d, H if is_identity else lambda v: d * H(d * v)
