"""The Levenberg-Marquardt iteration: Algorithm 4.1 of Nocedal and Wright, on the linear model.

It has converged when the residuals are orthogonal to the span of the Jacobian's free columns (Bates
and Watts, 1981), so that the Gauss-Newton step is negligible. That test is independent of the units
of x and of r.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..optim.bounds import Bounds
from .linear_model import (
    EPSILON,
    LinearModel,
    Subproblem,
    compute_norm,
    compute_trial_point,
    factorize,
)
from .robust import RobustLoss

STALL_TOL = 1e-4  # replaces `tol` once no step decreases the cost
MIN_RADIUS = 1e-200
PROBE_STEP = 1e-5  # ‖D p‖ / ‖r‖ of the step that crosses a kink
SADDLE_STEPS = (0.1, 0.01, 0.001) * 3  # relative to |x|, each in a random direction


class Iterate(NamedTuple):
    x: np.ndarray
    cost: float
    rows: np.ndarray  # [J, r]ᵀ
    model: LinearModel


def make_iterate(x: np.ndarray, rows: np.ndarray, loss: RobustLoss | None) -> Iterate | None:
    """Return the iterate at `x`, or None if a residual or a derivative is not finite."""
    cost, scaled_rows = (None, rows) if loss is None else loss.reweight(rows)
    if (model := factorize(scaled_rows)) is None:
        return None
    return Iterate(x, 0.5 * model.residual_norm**2 if cost is None else cost, rows, model)


class TrustRegionSolver:
    """The state of one fit.

    Attributes:
        d: The scaling D = diag(d): the largest norm that each column of J has had.
        radius: The bound Δ on ‖D p‖.
        kink_normals: The normals of the kinks that x lies on. Steps are orthogonal to them.
    """

    def __init__(
        self,
        evaluate: Callable[[np.ndarray], Iterate | None],
        start: Iterate,
        bounds: Bounds | None,
        tol: float,
    ) -> None:
        self.evaluate, self.iterate, self.bounds, self.tol = evaluate, start, bounds, tol
        self.kink_normals: list[np.ndarray] = []
        self.cost_at_kink = math.inf
        self.max_abs_x, self.max_column_norms = abs(start.x), start.model.column_norms
        self.initial_norm = compute_norm(start.x) or 1.0
        self.report: dict[str, float] = {}
        self._reset_trust_region(start.model.column_norms)

    def step(self, may_move: bool) -> str | None:
        """Move `iterate` to a point of lower cost and return None, or return the final status.
        Unless `may_move`, only test for convergence."""
        status = self._search_trust_region(may_move)
        is_restricted = self._subproblem.is_singular or self.kink_normals
        if status == "stalled" or (status == "converged" and is_restricted):
            status = self._recover(may_move)
        if status == "converged" and (trial := self._find_exit_from_saddle()) is not None:
            if not may_move:
                return "max-iter"
            self._accept(trial, 0.0)
            self._reset_trust_region(trial.model.column_norms)
            return None
        return status

    def _reset_trust_region(self, d: np.ndarray) -> None:
        x, _, _, model = self.iterate
        self.d, self.radius = d, compute_norm(d * x) or model.residual_norm

    def _search_trust_region(self, may_move: bool) -> str | None:
        """Test for convergence, and then shrink the radius until a step is acceptable."""
        x, cost, _, model = self.iterate
        free = model.column_norms > 0
        if self.bounds is not None:
            free &= ~self.bounds.find_blocked(x, -model.gradient)
        self.d = np.maximum(self.d, model.column_norms)
        subproblem = Subproblem(model, self.d, free, self.kink_normals)
        self._subproblem = subproblem
        x_error = EPSILON * np.maximum(abs(x), EPSILON * self.max_abs_x)  # of rounding
        r_error = float(model.column_norms.dot(x_error))
        if self._has_converged(r_error):
            return "converged"
        if not may_move:
            return "max-iter"
        cost_error = 8 * (EPSILON * cost + model.residual_norm * r_error)

        while True:
            point, mu = compute_trial_point(subproblem, x, self.radius, self.bounds)
            predicted = model.predict_decrease(p := point - x)
            rho, trial = -math.inf, self._evaluate_trial(point) if predicted > 0 else None
            if trial is not None:
                actual = cost - trial.cost
                if not mu and max(abs(actual), predicted) <= cost_error:
                    # Rounding error hides the change, so integrate the gradient along the step.
                    actual = -0.5 * p.dot(model.gradient + trial.model.gradient)
                rho = actual / predicted
            step_norm = compute_norm(self.d * p)
            if rho < 0.25:
                self.radius = (0.5 if rho > 0 else 0.1) * min(self.radius, step_norm)
            elif rho > 0.75:  # the radius grows faster where r is linear in x
                self.radius = max(self.radius, (100 if abs(rho - 1) < 1e-6 else 2) * step_norm)
            if trial is not None and rho > 1e-4:
                self._accept(trial, mu)
                return None
            if 0 <= predicted <= cost_error and self._is_nearly_orthogonal():
                return "converged"
            if (abs(p) <= x_error).all() or not self.radius > MIN_RADIUS:
                break
        # A model with cancellation has a larger rounding error than its parameters cause.
        return "converged" if STALL_TOL * subproblem.reducible_norm <= r_error else "stalled"

    def _has_converged(self, r_error: float) -> bool:
        """Return whether the Gauss-Newton step barely changes r; or changes r little, and x
        barely."""
        x, _, _, model = self.iterate
        change = self._subproblem.reducible_norm
        if change <= self.tol * model.residual_norm + r_error:
            return True
        if change > math.sqrt(self.tol) * model.residual_norm:
            return False
        return bool((abs(self._subproblem.solve(math.inf)[0]) <= 10 * self.tol * abs(x)).all())

    def _accept(self, trial: Iterate, mu: float) -> None:
        self.iterate, self.report = trial, {"damping": mu, "radius": self.radius}
        self.max_abs_x = np.maximum(self.max_abs_x, abs(trial.x))
        self.max_column_norms = np.maximum(self.max_column_norms, trial.model.column_norms)

    # Safeguards, which a first reading can skip

    def _evaluate_trial(self, point: np.ndarray) -> Iterate | None:
        """Evaluate `point`. If it is on a bound where r or J is not finite, as for √x at 0, move
        that bound inwards by a rounding error."""
        if (trial := self.evaluate(point)) is None and self.bounds is not None:
            x, (lower, upper) = self.iterate.x, self.bounds
            inner = np.nextafter(point + EPSILON * (x - point), x)
            self.bounds = Bounds(
                np.where(point == lower, inner, lower), np.where(point == upper, inner, upper)
            )
        return trial

    def _is_nearly_orthogonal(self) -> bool:
        """Return whether r is nearly orthogonal to the span of J's free columns, or more strictly
        to each column. Only the latter holds at a minimum where J is singular; but it also holds
        far out along an asymptote."""
        model, subproblem = self.iterate.model, self._subproblem
        max_norm = STALL_TOL * model.residual_norm
        is_orthogonal = abs(model.gradient) <= 0.01 * max_norm * model.column_norms
        has_run_away = compute_norm(self.iterate.x) > 1e3 * self.initial_norm
        return subproblem.reducible_norm <= max_norm or (
            bool(is_orthogonal[subproblem.free].all()) and not has_run_away
        )

    def _recover(self, may_move: bool) -> str | None:
        """Try to continue from a doubtful end: with other scalings, and then along a kink."""
        x, cost, _, model = self.iterate
        if cost < (1 - self.tol) * self.cost_at_kink:
            self.kink_normals = []  # x has moved along the kinks, so it may be able to leave them
        # In the second scaling, a column of J that is almost 0 cannot cause a huge step.
        norms, relative = model.column_norms, model.residual_norm / np.where(x, abs(x), np.inf)
        while True:
            self._reset_trust_region(norms)
            if (status := self._search_trust_region(may_move)) != "stalled":
                return status
            self._reset_trust_region(np.maximum(norms, relative))
            if self._search_trust_region(may_move) is None:
                return None
            if (normal := self._find_kink()) is None:
                is_saturated = (norms > 0) & (norms < math.sqrt(EPSILON) * relative)
                return "flat" if is_saturated.any() else "stalled"
            self.kink_normals, self.cost_at_kink = [*self.kink_normals, normal], cost

    def _find_exit_from_saddle(self) -> Iterate | None:
        """Return a lower point along the null space of J, where the linear model is flat.

        A sum of two equal terms, such as two exponentials that both start from ones, stays
        symmetric at every step, and converges to the saddle point that is the best single term.
        """
        x, cost, _, model = self.iterate
        if model.is_well_conditioned:
            return None
        magnitude = np.where(x, abs(x), 1.0)
        d = np.where(model.column_norms, model.column_norms, model.residual_norm / magnitude)
        if not d.all():  # the cost is 0
            return None
        _, s, Vt = np.linalg.svd(model.R / d)
        if not len(null_space := Vt[np.count_nonzero(s > math.sqrt(EPSILON)) :]):
            return None
        # The cost must fall by more than its rounding error, even where it is almost 0.
        r_error = 100 * EPSILON * model.column_norms.dot(abs(x))
        max_cost = (1 - math.sqrt(EPSILON)) * cost - r_error * model.residual_norm
        rng = np.random.default_rng(0)
        for relative_length in SADDLE_STEPS:
            p = rng.standard_normal(len(null_space)).dot(null_space) / d
            point = x + p * (relative_length / abs(p / magnitude).max())
            trial = self.evaluate(point if self.bounds is None else self.bounds.project(point))
            if trial is not None and trial.cost < max_cost:
                return trial
        return None

    def _find_kink(self) -> np.ndarray | None:
        """Return the jump in the gradient over a tiny step, if it turns a descent into an ascent.

        The linear model cannot represent such a minimum: a kink, as when a breakpoint lies on a
        data point, or a point where a column of J vanishes, as that of b² does at 0.
        """
        x, _, _, model = self.iterate
        subproblem = Subproblem(model, model.column_norms, self._subproblem.free, self.kink_normals)
        p, _ = subproblem.solve(radius := PROBE_STEP * model.residual_norm)
        point = x + p * (radius / compute_norm(self.max_column_norms * p))
        point = point if self.bounds is None else self.bounds.project(point)
        if (probe := self.evaluate(point)) is None:
            return None
        p = point - x
        jump = probe.model.gradient - model.gradient - model.R.dot(p).dot(model.R)
        return jump if jump.dot(p) > -model.gradient.dot(p) > 0 else None
