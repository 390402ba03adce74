"""The termination criterion of `minimize`, and the status that it reports.

The norm of the gradient depends on the units of f and x, so it is no test of convergence. The
criterion takes from a quadratic model the Newton step s = -H⁻¹g and the predicted decrease
δ = ½ gᵀH⁻¹g, and compares each with a quantity in the same units (`is_within_tolerance`). Along the
null space of H, the slope itself must vanish. An `OptimalityCheck` then searches for a lower point.
All this runs only when an estimate of δ from the last step is small, and on a budget.
"""

import math

import numpy as np

from ..kernels.compilation import make_jitable, njit_cached
from ..objective import Objective
from ..optim.line_search import MAX_MAGNITUDE, Point
from ..optim.safeguards.optimality_check import OptimalityCheck
from ..optim.safeguards.quadratic_model import QuadraticModel, make_hessian_product
from ..optim.safeguards.scaling import MAX_DENSE_SIZE

DEFAULT_TOL = 1e-8
UNDERFLOW = 1e-250
MIN_PRODUCTS, MIN_EXTENDED_PRODUCTS = 2, 10  # the model's smallest budgets
MIN_PROGRESS_INTERVAL = 100  # evaluations between the checks for a kink or for unbounded growth
MARGIN = 5  # on the estimate of δ, since a test that fails costs more than another step
STALLED_TOL_FACTOR = 1000  # once rounding error prevents progress, `tol` is relaxed by this factor
EXPLOSION_FACTOR = 1e6  # f has exploded if f - f(x₀) exceeds the scale of f by this factor
MAX_TENFOLD_INCREASES = 4  # of an exploded f - f(x₀), after which the run has diverged

MESSAGES = {
    "converged": "x is stationary within tol, and the optimality check found no lower point.",
    "max-iter": "Reached max_iter. If f is still decreasing, increase max_iter or tol. If it is "
    "increasing or oscillating, decrease lr or try another method.",
    "rounding": "Rounding error stopped progress near a minimum, before tol was met. Increase tol, "
    'try method="newton", or rewrite f to avoid cancellation.',
    "kink": "f has stopped decreasing at a kink, where its gradient jumps, as that of abs(x) does "
    "at 0. x may be short of the minimum. Smooth the kink, or replace it by bounds.",
    "stalled": "The method cannot move, yet x is not stationary. f may have a discontinuity, noise "
    "or the boundary of its domain here; or jac is wrong, or lr is too small.",
    "saddle": "x is stationary but not a minimum: the optimality check found a lower point. Change "
    'x0, or use a method that escapes from saddle points, such as "lbfgs".',
    "flat": "f has stopped decreasing without a minimum: x is on a plateau, or a variable tends to "
    "infinity. Change x0 or add a penalty, and check that f depends on x.",
    "unbounded": "f seems to be unbounded below. Check its sign, or add a penalty.",
    "diverged": "The iterates diverged or left the domain of f; x is the last finite one. "
    "Decrease lr.",
    "not-finite": "f or its gradient is NaN or infinite at x0. Change x0.",
    "callback": "The callback stopped the run.",
}


@njit_cached
def measure_step(
    x: np.ndarray,
    g: np.ndarray,
    previous_x: np.ndarray,
    previous_g: np.ndarray,
    previous_norm: float,
    max_abs_x: np.ndarray,
) -> tuple[float, float, float, float, float]:
    """Update `max_abs_x`, the largest |xᵢ| so far. Return ‖g‖, ‖x - previous_x‖, ‖x‖∞, and
    estimates that need no evaluation of the first two arguments of `is_within_tolerance`."""
    gg = ss = predicted_change = inf_norm = distance = 0.0
    for i in range(x.size):
        step = x[i] - previous_x[i]
        gg += g[i] * g[i]
        ss += step * step
        predicted_change += previous_g[i] * step
        max_abs_x[i] = max(max_abs_x[i], abs(x[i]))
        inf_norm = max(inf_norm, abs(x[i]))
        if step:
            distance = max(distance, abs(step) / max(abs(x[i]), min(max_abs_x[i], 1.0)))
    grad_norm, step_norm = np.sqrt(gg), np.sqrt(ss)
    if gg < 1e-280 or gg == np.inf:  # the squares underflowed or overflowed
        grad_norm = 0.0
        for i in range(x.size):
            grad_norm = math.hypot(grad_norm, g[i])
    # δ is proportional to ‖g‖², and before this step it was about the step's decrease.
    ratio = grad_norm / previous_norm if grad_norm < previous_norm else 1.0
    decrease = (abs(predicted_change) * ratio) * ratio
    return grad_norm, step_norm, inf_norm, MARGIN * decrease, distance * ratio


@make_jitable
def is_within_tolerance(
    decrease: float, distance: float, f: float, total_decrease: float, tol: float
) -> bool:
    """Return whether the remaining `decrease` δ and `distance` are negligible.

    Where f or a variable tends to 0, its earlier magnitude is the reference, but at most 1: a start
    far from the minimum must not loosen the test.

    Args:
        decrease: δ.
        distance: the largest |sᵢ|, relative to |xᵢ| or to its reference.
        f, total_decrease: f(x), and f(x₀) - f(x).
        tol: the relative tolerance t.
    """
    if decrease <= tol * tol * min(abs(f), total_decrease):
        return True  # f has converged
    limit = tol * tol * min(total_decrease, 1.0)
    if distance <= tol:
        return decrease <= limit  # x has converged
    # At a singular zero, as of x⁴, f is 0 long before x is. A smaller f makes up for the distance.
    return distance <= 1e-3 and abs(f) * distance <= limit * tol


@make_jitable
def is_near_overflow(inf_norm: float, total_decrease: float) -> bool:
    return inf_norm > MAX_MAGNITUDE or abs(total_decrease) > MAX_MAGNITUDE * MAX_MAGNITUDE


class TerminationCriterion:
    """Tracks the iterates of a run, and decides when it ends.

    Attributes:
        x, value, gradient: the latest iterate, with f and ∇f.
        iteration: its index; 0 for x₀.
        next_progress_check: the evaluation count at which `get_status` looks for a kink.
        lower_point: after the status "saddle", a point with a lower objective value.
    """

    def __init__(self, objective: Objective, tol: float, x: np.ndarray, f: float, g: np.ndarray):
        self.objective, self.tol = objective, tol
        self.x, self.value, self.gradient, self.iteration = x, f, g, 0
        self.initial_x, self.initial_value, self.best_value, self.max_abs_x = x, f, f, np.abs(x)
        self.max_abs_x[x == 0] = 1  # a start at 0 gives no magnitude
        measured = measure_step(x, self._project_gradient(x, g), x, g, 0.0, self.max_abs_x)
        self.grad_norm, self.step_norm, self.inf_norm = measured[:3]
        self.initial_inf_norm = self.inf_norm
        self.lower_point: np.ndarray | None = None
        self.next_progress_check, self._checked_value = MIN_PROGRESS_INTERVAL, f
        self.is_monotone = False  # whether every step reduces f, as a line search does
        self._retest_decrease, self._retest_iteration = math.inf, 0
        self._early_increase = 0.0  # the largest f - f(x₀) of the first three steps
        self._exploded_increases: list[float] = []
        # The estimates of δ and ‖s‖. They start at 0, which triggers a test of x₀, if x barely
        # affects f or if f is almost 0.
        sensitivity = float(np.abs(x).dot(np.abs(g)))
        is_regular = 1e-6 * abs(f) < sensitivity < 1e6 * abs(f) if x.all() else g.any()
        self._decrease, self._distance = math.inf if is_regular and self.grad_norm else 0.0, 0.0

    def update(self, x: np.ndarray, f: float, g: np.ndarray) -> bool:
        """Advance to the iterate `x`. Return False, and ignore it, unless it is finite."""
        grad_norm, step_norm, inf_norm, decrease, distance = measure_step(
            x, self._project_gradient(x, g), self.x, self.gradient, self.grad_norm, self.max_abs_x
        )
        if not (math.isfinite(f) and grad_norm + inf_norm < math.inf and step_norm == step_norm):
            return False
        self._decrease, self._distance = decrease, distance
        self.x, self.value, self.gradient = x, f, g
        self.grad_norm, self.step_norm, self.inf_norm = grad_norm, step_norm, inf_norm
        self.iteration += 1
        if f < self.best_value:
            self.best_value = f
        return True

    def _project_gradient(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        bounds = self.objective.bounds
        return g if bounds is None else bounds.project_gradient(x, g)

    def get_magnitude(self) -> np.ndarray:
        """Return |x|, or for a variable near 0 its largest magnitude so far, up to 1."""
        return np.maximum(np.abs(self.x), np.minimum(self.max_abs_x, 1))

    def skip_iterations(
        self, count: int, x: np.ndarray, f: float, g: np.ndarray, grad_norm: float
    ) -> None:
        """Advance by `count` iterates that the compiled loop measured. `update` must follow."""
        self.x, self.value, self.gradient, self.grad_norm = x, f, g, grad_norm
        self.iteration += count

    def get_status(self, is_stalled: bool = False, is_last: bool = False) -> str | None:
        """Return the reason to terminate at the latest iterate, or None to continue."""
        total_decrease = self.initial_value - self.value
        if total_decrease < 0 and self._is_diverging() and self.tol:
            return "diverged"
        if is_near_overflow(self.inf_norm, total_decrease):
            if self.value < min(self.initial_value, 0):
                return "unbounded"
            if self.inf_norm > MAX_MAGNITUDE and self.iteration:
                return "diverged" if total_decrease < 0 else "flat"
        tol, decrease, abs_decrease = self.tol, self._decrease, abs(total_decrease)
        if not tol:
            return None
        if is_stalled or is_last:
            is_due = is_stalled or decrease <= tol * abs_decrease
        else:
            is_near = is_within_tolerance(decrease, self._distance, self.value, abs_decrease, tol)
            is_due = is_near and self._schedule_test()
        if is_due and (status := self._test_stationarity(is_stalled)):
            return status
        if is_last and self._have_x_and_f_diverged():
            return "unbounded"
        return self._check_progress() if self.objective.nfev >= self.next_progress_check else None

    def _check_progress(self) -> str | None:
        """Return "kink" if f has barely decreased since the last check, because of a kink."""
        count, total_decrease = self.objective.nfev, self.initial_value - self.value
        progress, self._checked_value = self._checked_value - self.value, self.value
        self.next_progress_check = count + max(MIN_PROGRESS_INTERVAL, count // 4)
        limit = max(1e-4 * min(abs(self.value), total_decrease), 1e-12 * min(total_decrease, 1))
        # A line search that ends on a kink takes tens of evaluations to locate it.
        is_slow = progress <= limit or count > 500 + 10 * self.iteration
        return "kink" if self.is_monotone and is_slow and self._is_at_kink() else None

    def has_exploded(self) -> bool:
        """Return whether f - f(x₀) exceeds the scale of f by `EXPLOSION_FACTOR`.

        From a minimum with f ≈ 0, noise or a stable method may increase f by any factor. The scale
        is then at least the increase of the first steps, and at least 1 unless x has exploded too.
        """
        scale = max(abs(self.initial_value), self.initial_value - self.best_value)
        if scale < 1:
            has_x_exploded = self.inf_norm > 1000 * max(self.initial_inf_norm, 1)
            scale = max(scale, self._early_increase, 0 if has_x_exploded else 1)
        return self.value - self.initial_value > EXPLOSION_FACTOR * scale

    def _is_diverging(self) -> bool:
        """Return whether f has exploded and keeps growing, unlike a transient overshoot."""
        increase, increases = self.value - self.initial_value, self._exploded_increases
        if self.iteration <= 3:
            self._early_increase = max(self._early_increase, increase)
        if (not increases or increase > 10 * increases[-1]) and self.has_exploded():
            increases.append(increase)
        return len(increases) > MAX_TENFOLD_INCREASES

    def _schedule_test(self) -> bool:
        """Return whether the stationarity test is due, and if so schedule the next one."""
        decrease, iteration = self._decrease, self.iteration
        is_too_soon = decrease >= self._retest_decrease and iteration < self._retest_iteration
        if is_too_soon and abs(self.value) > UNDERFLOW:
            return False
        # If this test fails, repeat it once δ is 100 times smaller, or after some iterations.
        self._retest_decrease = decrease / 100
        self._retest_iteration = iteration + 5 + iteration // 8
        return True

    def _test_stationarity(self, is_stalled: bool) -> str | None:
        objective, tol = self.objective, self.tol
        point = Point(objective, self.x, self.value, self.gradient)
        model = QuadraticModel(point, make_hessian_product(point), self._choose_budget(is_stalled))
        if self._have_x_and_f_diverged() and (model.is_singular or self._is_descending_outwards()):
            return "unbounded"
        is_underflow = 0 < abs(self.value) < UNDERFLOW < 1e-50 * abs(self.initial_value)
        if is_stalled:
            tol = max(tol, min(STALLED_TOL_FACTOR * tol, 1e-4))
        if self._is_stationary(model, tol, is_stalled) and not (is_underflow and model.is_singular):
            return self._classify_point(model)
        if is_underflow:
            return "flat"
        if not is_stalled:
            return None
        if self._is_stationary(model, 1e-3, is_stalled):
            return "rounding"
        return "kink" if self._is_at_kink() else "stalled"

    def _choose_budget(self, is_stalled: bool) -> int:
        """Return the number of curvature products for the model: 5% of the run's evaluations,
        and more if the gradient gives a reason for doubt.

        It does if a step of the size of x could still reduce f. And it does if two slopes are equal
        or one is 0: only a symmetry keeps a descent method on course for a saddle point.
        """
        if not self.iteration or self.x.size <= MIN_PRODUCTS + 2:
            return MAX_DENSE_SIZE
        slopes, f = np.abs(self._project_gradient(self.x, self.gradient)), abs(self.value)
        has_small_slope = (
            slopes @ self.get_magnitude() <= 1e-5 * f or f <= 1e-14 * self._get_f_scale()
        )
        slopes = np.sort(np.abs(self.gradient))
        has_symmetry = not slopes[0] or (slopes[1:] <= (1 + 1e-7) * slopes[:-1]).any()
        is_generic = has_small_slope and not (has_symmetry or is_stalled)
        budget = min((self.objective.nfev + self.objective.nhev) // 20, MAX_DENSE_SIZE)
        return max(budget, MIN_PRODUCTS if is_generic else MIN_EXTENDED_PRODUCTS)

    def _get_f_scale(self) -> float:
        return max(abs(self.value), min(self.initial_value - self.value, 1.0))

    def _is_stationary(self, model: QuadraticModel, tol: float, is_stalled: bool) -> bool:
        x, f, decrease, epsilon = self.x, self.value, model.decrease, self.objective.epsilon
        magnitude, f_scale = self.get_magnitude(), self._get_f_scale()
        step = np.abs(model.regular_step)
        if model.is_singular:  # rounding error does not relax this test
            radius = np.maximum(np.abs(x), np.minimum(magnitude, model.scale * math.sqrt(f_scale)))
            max_slope = max(self.tol, self.objective.curvature_error) * f_scale
            if not np.abs(model.null_gradient) @ radius <= max_slope:
                return False
        distance = float((step / magnitude).max())
        if is_within_tolerance(decrease, distance, f, max(self.initial_value - f, 0.0), tol):
            # If Newton's step would remove nearly all of f, the zero is regular and x can converge.
            return distance <= tol or decrease < 0.8 * abs(f) or not decrease or is_stalled
        # Otherwise rounding error must be what limits x or f. Next to a pole, as of log(x - 1), the
        # step is tiny too, but the curvature is negative.
        if model.eigenvalues.min(initial=0) < -0.01:
            return False
        if not is_stalled:
            return bool((step <= 8 * epsilon * np.abs(x)).all())
        x_noise = (1e4 * epsilon) ** 2 * model.squared_norm
        is_x_rounding = distance <= 10 * tol and decrease <= x_noise
        is_f_rounding = decrease <= 100 * epsilon * f_scale
        return bool(is_x_rounding or is_f_rounding or (step <= tol * np.abs(x)).all())

    def _classify_point(self, model: QuadraticModel) -> str:
        """Return the status of the stationary point x."""
        check = OptimalityCheck(model, self._get_f_scale())
        if check.lower_point is not None:
            self.lower_point = check.lower_point
            return "saddle"
        if model.eigenvalues.size and model.eigenvalues[-1] < -0.5:
            return "stalled"  # f is concave, as √x is where its domain ends
        if not (model.measured_scale.any() or self.gradient.any()):
            is_flat = (check.is_constant or check.is_plateau) and not self._is_exact_zero()
        else:  # unused parts of a model are no fault once f is 0
            is_flat = check.is_plateau and abs(self.value) > self.tol * check.f_scale
        is_flat |= (model.is_singular or bool(model.is_redundant.any())) and self._has_x_diverged()
        return "flat" if is_flat or self._is_asymptotic(model.regular_step) else "converged"

    def _is_asymptotic(self, step: np.ndarray) -> bool:
        """Return whether x is on an asymptote, as of e⁻ˣ: the Newton `step` is long, and at 32
        times that step the slope is smaller but has not changed sign; or f(2x) is nearer to 0."""
        objective, x, f = self.objective, self.x, self.value
        if not (step := step * (np.abs(step) > 1e-6 * self.get_magnitude())).any():
            return False
        distant_x = x + 32 * step
        if (
            objective.bounds is not None
            and (objective.bounds.project(distant_x) != distant_x).any()
        ):
            return False
        slope = objective.value_and_gradient(distant_x)[1] @ step
        if 0.5 * self.gradient @ step < slope <= 0:
            return True
        return 0 < f < self.tol * self._get_f_scale() and objective.value(2 * x) < 0.01 * f

    def _has_x_diverged(self) -> bool:
        return self.inf_norm > 1e10 * max(self.initial_inf_norm, 1)

    def _have_x_and_f_diverged(self) -> bool:
        """Return whether x and -f have both grown by ten orders of magnitude."""
        return self._has_x_diverged() and self.value < -1e10 * abs(self.initial_value)

    def _is_descending_outwards(self) -> bool:
        return self.objective.value(self.x + (self.x - self.initial_x)) < self.value

    def _is_at_kink(self) -> bool:
        """Return whether the slope jumps across x. If f is smooth, the change in the slope is
        proportional to the length of the interval; at a kink it is independent of it."""
        objective, x, g = self.objective, self.x, self._project_gradient(self.x, self.gradient)
        p = np.sign(g) * self.get_magnitude() * (1 + 0.5 * np.cos(np.arange(x.size)))
        slopes = []
        for h in -1e-6, 1e-6, -1e-5, 1e-5:
            value, gradient = objective.value_and_gradient(x + h * p)
            slopes.append(gradient @ p if math.isfinite(value) else math.nan)
        short, long = slopes[1] - slopes[0], slopes[3] - slopes[2]
        return bool(1e-3 * (p @ g) < short and 0.5 * short < long < 3 * short)

    def _is_exact_zero(self) -> bool:
        """Return whether f is exactly 0, as a hinge loss can be, and not by underflow. Bisection
        towards x₀ finds the boundary of the plateau, where an underflow is gradual."""
        if self.value != 0 or self.gradient.any():
            return False
        inside, outside, boundary_value = self.x, self.initial_x, self.initial_value
        for _ in range(12):
            if value := self.objective.value(midpoint := 0.5 * (inside + outside)):
                outside, boundary_value = midpoint, value
            else:
                inside = midpoint
        return not 0 < abs(boundary_value) < UNDERFLOW
