"""A function along a search direction, with the steps that the Wolfe conditions accept."""

import functools

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..autodiff.transforms import value_and_grad
from ..optim import Result
from ..optim.linear_system import to_finite_float64
from .grid import Function, evaluate_points
from .style import COLORS, GREY, get_or_create_axes, label_axes, set_y_scale


def line_search(
    f: Function,
    x: ArrayLike | Result,
    direction: ArrayLike | None = None,
    *,
    step: int = 0,
    length: float | None = None,
    c1: float = 1e-4,
    c2: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw φ(η) = f(x + η p), shaded where the strong Wolfe conditions hold:

        φ(η) ≤ φ(0) + c₁ η φ'(0)        sufficient decrease
        |φ'(η)| ≤ c₂ |φ'(0)|            curvature

    Args:
        f: the function.
        x: the point; or a result of `minimize`, to draw one of its steps and mark its length.
        direction: p, by default -∇f(x).
        step: the index of the step, if `x` is a result.
        length: the largest η. By default it includes the step, and the first η that fails the
            first condition.
        c1, c2: the constants c₁ and c₂.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    step_length = None
    if isinstance(x, Result):
        x, direction, step_length = _get_step(x, step)
    x = to_finite_float64(x, "x")
    value, gradient = (part.numpy() for part in value_and_grad(f)(x))
    p = -gradient if direction is None else to_finite_float64(direction, "direction")
    if p.shape != x.shape:
        raise ValueError(f"direction must have the shape of x, {x.shape}, not {p.shape}")
    slope = float(np.vdot(gradient, p))
    if length is None:
        length = (
            max(_choose_max_length(f, x, p, value, c1 * slope), 1.25 * (step_length or 0)) or 1.0
        )
    eta = np.linspace(0, length, 300)
    with np.errstate(all="ignore"):
        pairs = [value_and_grad(f)(x + t * p) for t in eta]
        phi = np.array([v.item() for v, _ in pairs])
        slopes = np.array([np.vdot(g.numpy(), p) for _, g in pairs])
    phi[~np.isfinite(phi)] = np.nan

    ax = get_or_create_axes(ax)
    decrease = value - phi[~np.isnan(phi)].min(initial=np.inf)
    # The decrease fills the lower half of the axes, however large φ becomes after its minimum.
    y_range = (
        np.array([value + 1.3 * decrease, value - decrease]) if decrease > 0 else np.sort(phi)[::-1]
    )
    set_y_scale(ax, [y_range], log=False)
    ax.plot(eta, phi, color=COLORS[0], label="f along the line")
    ax.plot(eta, value + slope * eta, ":", color=GREY, label="tangent")
    armijo_bound = value + c1 * slope * eta
    ax.plot(eta, armijo_bound, "--", color=GREY, label=f"sufficient decrease, c₁ = {c1:g}")
    is_acceptable = (phi <= armijo_bound) & (np.abs(slopes) <= c2 * abs(slope))
    # The bands end at the bound, which leaves the upper half of the axes to the legend.
    shade_band = functools.partial(ax.fill_between, eta, ax.get_ylim()[0], armijo_bound, lw=0)
    shade_band(is_acceptable, color=COLORS[2], alpha=0.25, label=f"strong Wolfe, c₂ = {c2:g}")
    if (is_too_long := phi > armijo_bound).any():
        shade_band(is_too_long, color="0.85", label="too little decrease")
    if step_length:
        step_value = evaluate_points(f, np.array([x + step_length * p]))
        label, top = f"step taken, η = {step_length:.3g}", ax.get_ylim()[1]
        if step_value[0] <= top:
            ax.plot([step_length], step_value, "o", color=COLORS[1], label=label)
        else:
            label += ", off the scale"
            ax.plot([step_length], [top], "^", color=COLORS[1], clip_on=False, label=label)
    ax.set_xlim(0, length)
    ax.locator_params(axis="x", nbins=6)
    label_axes(ax, "step length η", "f(x + η p)").legend(fontsize="small", loc="upper left")
    return ax


def _get_step(result: Result, step: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the starting point, the direction and the length of one step."""
    trace, stored_steps = result.trace, result.trace.kept.tolist()
    if not 0 <= step < result.nit:
        raise ValueError(f"the run has steps 0 to {result.nit - 1}, and no step {step}")
    if step in stored_steps and "direction" in trace:
        row = stored_steps.index(step)
        return trace.x[row], trace.direction[row], float(trace.step_length[step])
    if len(stored_steps) <= result.nit:
        raise ValueError(f"step={step} is not stored: the trace was subsampled to save memory")
    return trace.x[step], trace.x[step + 1] - trace.x[step], 1.0


def _choose_max_length(
    f: Function, x: np.ndarray, p: np.ndarray, value: np.ndarray, bound_slope: float
) -> float:
    """Return a step length a little beyond those that lie under `value + bound_slope * η`. If f
    levels off instead, return one beyond its first local minimum along p."""
    lengths = 2.0 ** np.arange(-40, 40, 0.25)
    values = evaluate_points(f, np.array([x + t * p for t in lengths]))
    minima = np.flatnonzero((values[:-1] < values[0]) & ~(values[1:] <= values[:-1]))
    if not minima.size:
        return 0.0
    minimizer = lengths[minima[0]]
    is_too_long = ~(values <= value + bound_slope * lengths) & (lengths > minimizer)
    first_failure = lengths[is_too_long].min(initial=np.inf)
    return 1.15 * first_failure if first_failure < 10 * minimizer else 2.5 * minimizer
