"""Line searches on φ(η) = f(x + η p), where φ'(0) < 0.

    Armijo          φ(η) ≤ φ(0) + c₁ η φ'(0)     sufficient decrease
    strong Wolfe    also |φ'(η)| ≤ c₂ |φ'(0)|    the curvature condition: η is not too short
    exact           φ'(η) = 0

Each search takes a `Line` and an initial step length. It returns the accepted `TrialPoint`, or None
if it finds no lower point. See Nocedal and Wright, *Numerical Optimization*, chapter 3.

The `make_jitable` functions are plain Python, which `minimization.compiled_loop` also compiles.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from ..checks import check_choice
from ..kernels.compilation import make_jitable, njit_cached
from ..objective import Objective
from ..objective.bounds import Bounds
from .blas import dot

LINE_SEARCHES = ("wolfe", "armijo", "exact")
MAX_TRIALS = 60
MAX_MAGNITUDE = 1e150  # above this, squares overflow
NOISE_ULPS = 2**22  # values of f that differ by at most this many ulps are treated as equal


class Point(NamedTuple):
    """The start of a step: x, with the value f and the gradient g of `objective` there."""

    objective: Objective
    x: np.ndarray
    f: float
    g: np.ndarray


class TrialPoint(NamedTuple):
    """A point on a line."""

    step_length: float  # η
    change: float  # φ(η) - φ(0); infinite where f or its gradient is not finite
    slope: float  # φ'(η)
    x: np.ndarray
    value: float
    gradient: np.ndarray


@make_jitable
class Line(NamedTuple):
    """The objective along the direction p."""

    objective: Objective
    start: TrialPoint
    p: np.ndarray

    def is_descending(self) -> bool:
        return -math.inf < self.start.slope < 0

    def evaluate(self, eta: float) -> TrialPoint:
        """Return the point x + η p. Its `x` is `start.x` itself if η is too small to change x."""
        start = self.start
        x = np.empty(len(self.p))
        if not _compute_point(start.x, eta, self.p, x):
            return TrialPoint(eta, 0.0, start.slope, start.x, start.value, start.gradient)
        return _evaluate_trial(self.objective, start, eta, self.p, x)


class ProjectedLine(Line):
    """The objective along P(x + η p), where P projects onto its bounds. The path bends at each
    breakpoint, which is an η at which a variable reaches its bound."""

    def evaluate(self, eta: float) -> TrialPoint:
        (objective, start, p), bounds = self, cast(Bounds, self.objective.bounds)
        x = bounds.project(start.x + eta * p)
        if not (is_blocked := bounds.find_blocked(x, p)).any():
            return super().evaluate(eta)
        chord = (x - start.x) / eta
        start = start._replace(slope=dot(start.gradient, chord))
        trial = _evaluate_trial(objective, start, eta, chord, x)
        # The minimum may be at a breakpoint, where φ' jumps over 0. So any φ' ≥ 0 counts as 0.
        return trial._replace(slope=min(dot(trial.gradient, p * ~is_blocked), 0.0))

    def backtrack(self, eta: float, c1: float = 1e-4) -> TrialPoint | float:
        """Return a point with sufficient decrease from `eta` down to the first breakpoint, which
        puts at least one more variable on its bound (Bertsekas, 1982). If there is none, return
        an η for a search before that breakpoint, where φ is smooth."""
        (_, start, p), bounds = self, cast(Bounds, self.objective.bounds)
        breakpoints = (np.where(p < 0, bounds.lower, bounds.upper) - start.x) / p
        first = float(breakpoints.min(where=p != 0, initial=math.inf)) * (1 + 1e-14)
        while first <= eta < math.inf:
            predicted = dot(start.gradient, bounds.project(start.x + eta * p) - start.x)
            if predicted < 0 and (trial := self.evaluate(eta)).change <= c1 * predicted:
                return trial
            if eta == first:
                return 0.5 * eta
            eta = max(0.25 * eta, first)
        return eta


def make_line(point: Point, p: np.ndarray) -> Line:
    """Return the line from `point` along `p`, within the objective's bounds."""
    objective, x, f, g = point
    if objective.bounds is None:
        return Line(objective, TrialPoint(0.0, 0.0, dot(g, p), x, f, g), p)
    p = np.where(objective.bounds.find_blocked(x, p), 0.0, p)
    return ProjectedLine(objective, TrialPoint(0.0, 0.0, dot(g, p), x, f, g), p)


@make_jitable
def _evaluate_trial(
    objective: Objective, start: TrialPoint, eta: float, p: np.ndarray, x: np.ndarray
) -> TrialPoint:
    """Evaluate `objective` at `x`, which is η p from `start`."""
    value, g = objective.value_and_gradient(x)
    change, slope = value - start.value, dot(g, p)
    if not math.isfinite(change + slope):
        change = math.inf
    elif abs(change) <= 1e-5 * abs(value):
        # Near a minimum, rounding error dominates the change in f long before the slopes. The
        # trapezoid rule on the slopes then gives the change (Hager and Zhang, 2005).
        integral = 0.5 * eta * (start.slope + slope)
        if max(abs(change), abs(integral)) <= NOISE_ULPS * objective.epsilon * abs(value):
            change = integral
    return TrialPoint(eta, change, slope, x, value, g)


@njit_cached
def _compute_point(x: np.ndarray, eta: float, p: np.ndarray, point: np.ndarray) -> bool:
    """Set `point` to x + η p, and return whether that differs from `x`."""
    has_moved = False
    for i in range(x.size):
        point[i] = x[i] + eta * p[i]
        has_moved |= point[i] != x[i]
    return has_moved


def _choose_initial_step_length(line: Line) -> float:
    """Return an initial η that needs no earlier step and is invariant to the scale of f."""
    start, max_abs_p = line.start, np.abs(line.p).max()
    from_value = 2 * abs(start.value) / -start.slope  # the minimizer of a parabola with minimum 0
    from_x = float(0.5 * np.abs(start.x).max() / max_abs_p)
    return min([eta for eta in (from_value, from_x) if 0 < eta < math.inf] or [1 / max_abs_p])


def search_line(
    line: Line, is_scaled: bool, name: str = "wolfe", c2: float = 0.9, predicted_change: float = 0.0
) -> TrialPoint | None:
    """Choose an initial η (section 3.5) and run the search `name`. Return None unless φ'(0) < 0.

    Args:
        line: the line to search.
        is_scaled: whether p is scaled by the curvature, as the Newton step is, so that η = 1 fits.
        name: one of `LINE_SEARCHES`.
        c2: the constant of the Wolfe curvature condition.
        predicted_change: the last step's η φ'(0). If it is given, the initial η reproduces it.
    """
    if not line.is_descending():
        return None
    eta = predicted_change / line.start.slope
    if not eta:
        eta = 1.0 if is_scaled else _choose_initial_step_length(line)
    if isinstance(line, ProjectedLine):
        if isinstance(found := line.backtrack(eta), TrialPoint):
            return found
        eta = found
    if name == "wolfe":
        return search_wolfe(line, eta, c2=c2)
    if name == "armijo":
        return search_armijo(line, 2 * eta)  # backtracking cannot increase η
    check_choice("line_search", name, LINE_SEARCHES)
    return search_exact(line, eta)


def take_fixed_step(line: Line, eta: float) -> TrialPoint | None:
    """Return the point at `eta`, even if f increases. Halve `eta` while f is not finite."""
    for _ in range(MAX_TRIALS):
        if (trial := line.evaluate(eta)).change < math.inf:
            return None if trial.x is line.start.x else trial
        eta /= 2
    return None


def search_armijo(line: Line, eta: float, c1: float = 1e-4) -> TrialPoint | None:
    """Backtrack until the decrease is sufficient (Algorithm 3.1)."""
    start = line.start
    for _ in range(MAX_TRIALS):
        trial = line.evaluate(eta)
        if trial.x is start.x:
            break
        if trial.change <= c1 * eta * start.slope:
            return trial
        eta = min(_interpolate_step(start, trial), 0.5 * eta)
    return None


@make_jitable
def search_wolfe(line: Line, eta: float, c1: float = 1e-4, c2: float = 0.9) -> TrialPoint | None:
    """Increase η until it brackets a minimum, then shrink the bracket (Algorithms 3.5 and 3.6).

    `low` is the lowest trial with sufficient decrease, and f decreases from there towards `high`.
    """
    start = low = line.start
    high, growth, widths = None, 4.0, (math.inf, math.inf)
    for _ in range(MAX_TRIALS):
        trial = line.evaluate(eta)
        is_sufficient = trial.change <= c1 * eta * start.slope
        if is_sufficient and abs(trial.slope) <= -c2 * start.slope:
            return trial
        previous = low
        if high is None and trial.x is start.x:  # η is too small to change x
            eta, growth = eta * growth, growth * 4
            continue
        if not is_sufficient or (trial.change > low.change and not _are_tied(trial, low)):
            high = trial
        else:
            if trial.slope * (trial.step_length - low.step_length) >= 0:  # past the minimum
                high = low
            low = trial

        if high is None:
            if low.value < -(MAX_MAGNITUDE**2):
                break
            eta = _extrapolate_step(previous, low, growth * eta)
            growth = min(2 * growth, 1e3)
        else:
            width = abs(high.step_length - low.step_length)
            if width <= 1e-13 * eta or trial.x is start.x:
                break
            # Bisect if two interpolations have barely shrunk the bracket (Moré and Thuente, 1994).
            is_slow, widths = width > 0.66 * widths[0], (widths[1], width)
            midpoint = 0.5 * (low.step_length + high.step_length)
            eta = midpoint if is_slow else _interpolate_step(low, high)
            if trial.value == previous.value and trial.slope == previous.slope:
                break  # the bracket has reached floating-point resolution
    return low if low.step_length else None


def search_exact(line: Line, eta: float) -> TrialPoint | None:
    """Minimize along the line. The first trial is η = -gᵀp / pᵀHp, exact on a quadratic."""
    curvature = float(line.p.dot(line.objective.curvature(line.start.x)(line.p)))
    if 0 < curvature < math.inf:
        eta = -line.start.slope / curvature
    return search_wolfe(line, eta, c1=1e-12, c2=max(1e-10, 100 * line.objective.epsilon))


@make_jitable
def _are_tied(a: TrialPoint, b: TrialPoint) -> bool:
    """Return whether two values are equal to rounding error, so that the slopes must decide."""
    return abs(a.change - b.change) <= 1e-14 * abs(b.change)


@make_jitable
def _extrapolate_step(previous: TrialPoint, latest: TrialPoint, max_eta: float) -> float:
    """Return the next η while f is still decreasing."""
    eta = _minimize_cubic(previous, latest)
    if eta > latest.step_length:
        return min(max(eta, 1.1 * latest.step_length), max_eta)
    # If the slope has more than halved, a minimum is near, and `max_eta` could overshoot it.
    return 2 * latest.step_length if latest.slope > 0.5 * previous.slope else max_eta


@make_jitable
def _interpolate_step(low: TrialPoint, high: TrialPoint) -> float:
    """Return the next η within the bracket, by interpolation, bounded away from both ends."""
    width = high.step_length - low.step_length
    if high.change == math.inf:
        return low.step_length + (0.1 if low.step_length == 0 else 0.5) * width
    fraction = (_minimize_cubic(low, high) - low.step_length) / width
    increase, decrease = high.change - low.change, -low.slope * width
    if increase > 0 and decrease > 0:
        # Where f rises steeply, the cubic shrinks η too little and the quadratic too much.
        quadratic = 0.5 * decrease / (increase + decrease)
        if not fraction <= quadratic:
            is_moderate = increase < 100 * decrease
            fraction = 0.5 * (fraction + quadratic) if is_moderate else max(quadratic, 0.1)
    if math.isnan(fraction):
        fraction = 0.5
    return low.step_length + width * min(max(fraction, 0.01 if low.step_length else 1e-3), 0.95)


@make_jitable
def _minimize_cubic(a: TrialPoint, b: TrialPoint) -> float:
    """Return the minimizer of the cubic through both points' values and slopes (3.59), or NaN."""
    width, max_slope = b.step_length - a.step_length, max(abs(a.slope), abs(b.slope))
    if not width or not max_slope:
        return math.nan
    slope_a, slope_b = a.slope / max_slope, b.slope / max_slope
    d1 = slope_a + slope_b - 3 * (b.change - a.change) / width / max_slope
    discriminant = d1 * d1 - slope_a * slope_b
    if not discriminant >= 0:
        return math.nan
    d2 = math.copysign(math.sqrt(discriminant), width)
    denominator = slope_b - slope_a + 2 * d2
    return b.step_length - width * (slope_b + d2 - d1) / denominator if denominator else math.nan
