"""Raises an error if f depends on x outside the autodiff tape, where the gradient misses it.

A value computed from `x.numpy()` or `x.item()` enters the tape as a constant. Reading x is not
itself an error: f may log it, branch on it, or subtract a shift that cancels out.
"""

import math

import numpy as np

from ..autodiff.tensor import GradientError
from ..autodiff.traversal import sort_topologically
from ..objective import Objective
from .black_box import BlackBoxObjective
from .termination import TerminationCriterion

# Of the finite difference. A gradient from `jac` may be approximate, so its test is coarser.
RELATIVE_STEP, BLACK_BOX_STEP = 1e-6, 1e-3
REMEDY = (
    "Values computed from .numpy(), .item(), .tolist() or .detach() have no gradient. Compute the "
    "result from the Tensor x itself, which NumPy's functions accept: np.sum((x - 3) ** 2). "
    'For code that needs plain arrays, pass its gradient as jac, or jac="3-point".'
)


def check_connected(criterion: TerminationCriterion) -> None:
    """Raise GradientError if f varies around `criterion.x` although x is not on its tape."""
    objective, x = criterion.objective, criterion.x
    direction, values = _make_direction(criterion), set()
    for step_length in (0, 1e-3, -1e-3, 0.1, -0.1, 10, -10, 100, -100):
        value, _, is_connected = _inspect_tape(objective, x + step_length * direction)
        if is_connected:
            return
        if math.isfinite(value):
            values.add(value)
        if len(values) > 2:  # a branch of f may return a constant, such as a penalty
            raise GradientError(f"f(x) changes with x, but has no gradient for x. {REMEDY}")


def check_gradient(criterion: TerminationCriterion) -> None:
    """Raise GradientError if the gradient at `criterion.x` misses a term of f.

    That is the case if finite differences show the same error in the slope on both sides of x,
    and, under autodiff, a constant on the tape changes with x. A correct f needs one evaluation.
    """
    objective, x, f, g = criterion.objective, criterion.x, criterion.value, criterion.gradient
    if objective.compiled and not objective.has_stop_gradient:  # and tracing forbids reading x
        return
    is_black_box = isinstance(objective, BlackBoxObjective)
    if is_black_box and objective.jac == "3-point":  # type: ignore[attr-defined]
        return
    length = BLACK_BOX_STEP if is_black_box else RELATIVE_STEP
    step = length * _make_direction(criterion)
    steps = [step, step / 4, -step / 4]
    if (bounds := objective.bounds) is not None:  # stay on the side that is feasible
        step = bounds.project(x + np.where(bounds.project(x + step) == x + step, step, -step)) - x
        steps = [step, step / 4, step / 16]
    value, next_g = objective.value_and_gradient(x + step)
    predicted = 0.5 * (g + next_g) @ step
    error = value - f - predicted
    # The change in the slope bounds the error that a kink or the third derivative can cause.
    margin = abs((next_g - g) @ step) + 100 * objective.epsilon * abs(f)
    if not abs(error) > margin + is_black_box * 0.1 * abs(predicted):
        return
    points = [x + s for s in steps[1:]]
    for point in points:
        fraction = (point - x) @ step / (step @ step)
        point_error = objective.value(point) - f - g @ (point - x)
        if not abs(point_error / fraction - error) < 0.2 * abs(error):
            return
    slopes = (
        f"at x = {np.array2string(x, threshold=6)}, it gives the slope {predicted / length:.3g} "
        f"along a direction where finite differences give {(predicted + error) / length:.3g}"
    )
    if is_black_box:
        raise GradientError(f"jac is not the gradient of f: {slopes}. tol=0 skips this check.")
    first, repeated, other = (_inspect_tape(objective, points[i]) for i in (0, 0, 1))
    if first == repeated and first[1] != other[1]:  # if `repeated` differs, f is random or stateful
        raise GradientError(
            f"the gradient of f misses a term: {slopes}. {REMEDY} For a deliberate stop-gradient, "
            "pass tol=0."
        )


def _make_direction(criterion: TerminationCriterion) -> np.ndarray:
    """Return a direction with no symmetry, scaled by the magnitudes of the variables."""
    return np.cos(np.arange(criterion.x.size)) * criterion.get_magnitude()


def _inspect_tape(objective: Objective, x: np.ndarray) -> tuple[float, list[bytes], bool]:
    """Return f(x), the values of the constants on its tape, and whether x is on the tape."""
    objective.move_to(x)
    objective.nfev += 1
    loss, (parameter,) = objective.compute_loss(update_buffers=False), objective.params
    tape = sort_topologically([loss])
    tensors = [loss, *[operand for y in tape if y.op is not None for operand in y.inputs]]
    constants = [t.array.tobytes() for t in tensors if t.op is None and t is not parameter]
    return float(loss.item()), constants, any(y is parameter for y in tape)
