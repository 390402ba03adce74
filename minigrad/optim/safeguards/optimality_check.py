"""A search around a stationary point for what its first two derivatives do not show.

The gradient also vanishes at a saddle point, at an inflection point and on a plateau. The check
evaluates f along the few directions whose curvature does not prove a minimum. A singular Hessian is
normal at a minimum with a symmetry: f is then constant or increases along them, and x stays.
"""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from .quadratic_model import QuadraticModel

WEAK_CURVATURE = 1e-4  # after diagonal scaling, which makes the typical curvature 1
MAX_SCALED_VARIABLES = 4
SHRINK_FACTORS = 0.5 ** np.array([1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 48])
GROWTH_FACTORS = 2.0 ** np.array([1, 4, 8, 16, 32, 48])


class OptimalityCheck:
    """Search around the point of `model`, where f has the magnitude `f_scale`.

    Attributes:
        lower_point: a point where f is lower by more than rounding error can explain, or None.
        is_plateau: whether f is constant on one side of x in a variable that affects it on the
        other.
        is_constant: whether no evaluation changed f.
    """

    def __init__(self, model: QuadraticModel, f_scale: float) -> None:
        self.model, self.f_scale, (objective, x, _, g) = model, f_scale, model.point
        # Terms of up to Σ Hᵢᵢ xᵢ² may cancel in f, and leave their rounding error.
        noise = 4096 * f_scale + min(16 * model.squared_norm, 1e8 * f_scale)
        self.tolerance = max(10 * model.decrease, objective.epsilon * noise)
        self.lower_point: np.ndarray | None = None
        self.is_plateau, self.is_constant = False, True
        # By the model, changing a variable by its magnitude, or by 1, changes f by about this.
        d, is_free = model.measured_scale, model.scale > 0
        sensitivity = np.where(d > 0, np.maximum(np.abs(x), 1) / d, 0) ** 2
        if (has_no_effect := is_free & (sensitivity <= self.tolerance)).any():
            self._rescale_variables(has_no_effect)

        weak = model.scale * model.eigenvectors[model.eigenvalues < WEAK_CURVATURE]
        if len(weak):
            self._search_direction(weak[0], model.eigenvalues[0])
        if len(weak) > 1:  # x y z is constant along each axis, so also try a combination
            self._search_direction(0.9 ** np.arange(len(weak)) @ weak)
        # Scaling hides weak curvature in one variable, as of x³ near 0. And a slope of exactly 0
        # may be a convention, as for |x| at 0, in which case H is one too.
        is_weak = is_free & (sensitivity < WEAK_CURVATURE * f_scale)
        for mask in is_weak | model.is_redundant, is_free & (g == 0) & (d > 0):
            if mask.any():
                self._search_direction(mask * self._radius * (1.5 + np.cos(np.arange(x.size))))

    def _rescale_variables(self, has_no_effect: np.ndarray) -> None:
        """Multiply each such variable by powers of 2, since it may be wrong by a large factor."""
        model, x = self.model, self.model.point.x
        # It may instead have converged: to 0, as in x⁴, or under a large constant in f.
        has_converged = (np.abs(x) <= 1e-3) | (np.abs(model.step) <= 1e-5 * np.abs(x))
        indices = np.flatnonzero(
            has_no_effect & (x != 0) & ~(has_converged & (model.measured_scale > 0))
        )
        masks = [np.arange(x.size) == i for i in indices[:MAX_SCALED_VARIABLES]]
        below, above = (
            [self._is_constant_at(np.where(mask, k * x, x) for k in factors) for mask in masks]
            for factors in (SHRINK_FACTORS, GROWTH_FACTORS)
        )
        self.is_plateau = below != above

    @cached_property
    def _radius(self) -> np.ndarray:
        """How far the search moves each variable: by |x|, or near 0 by its natural length."""
        natural_length = np.minimum(self.model.scale * math.sqrt(self.f_scale), 1)
        radius = np.maximum(np.abs(self.model.point.x), natural_length)
        return radius + (radius == 0)

    def _search_direction(self, p: np.ndarray, curvature: float = 0.0) -> None:
        """Try up to four step lengths on each side of x. `curvature` is pᵀH p, if it is known."""
        longest = 0.5 / (np.abs(p / self._radius).max() or 1.0)
        shortest = 1e-3 * longest
        if curvature < 0 < self.tolerance:  # the well may be narrow
            shortest = min(shortest, 10 * math.sqrt(self.tolerance / -curvature))
        lengths = [shortest * (longest / shortest) ** (k / 3) for k in range(4)]
        for step in p, -p:
            self._is_constant_at((self.model.point.x + eta * step for eta in lengths), is_ray=True)

    def _is_constant_at(self, points: Iterable[np.ndarray], is_ray: bool = False) -> bool:
        """Evaluate f at `points`, and set `lower_point` to the lowest if f decreases. On a ray,
        stop where f increases. Evaluate nothing if there already is a `lower_point`."""
        objective, _, f, _ = self.model.point
        threshold, is_constant = f - self.tolerance, self.lower_point is None
        for x in points if is_constant else ():
            x = x if objective.bounds is None else objective.bounds.project(x)
            value = objective.value(x)
            self.is_constant &= value == f
            is_constant &= abs(value - f) <= self.tolerance
            if -math.inf < value < threshold:
                self.lower_point, threshold = x, value
            elif is_ray and not is_constant:
                break
        return is_constant
