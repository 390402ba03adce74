"""Evaluating a function of one or two variables on a grid; the paths of runs; plot limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..objective import CompiledObjective
from ..optim import Result
from ..optim.linear_system import to_finite_float64
from .style import Runs, label_runs, to_plottable

type Function = Callable[..., Any]


def evaluate_points(f: Function, points: np.ndarray) -> np.ndarray:
    """Return f at each row of `points`, with NaN where it is not finite."""
    with np.errstate(all="ignore"):
        if len(points) > 500:
            x = Tensor(points[0], requires_grad=True)
            objective = CompiledObjective(
                lambda: f(ops.copy(x)), [x], is_required=False, interpreted_seconds=np.inf
            )
            objective.begin_step(np.zeros(1, np.uint64))
            if objective.get_forward_trace() and not objective.is_stochastic:
                return to_plottable([objective.value(point.ravel()) for point in points])
        with no_grad():
            return to_plottable([as_tensor(f(Tensor(point))).item() for point in points])


def evaluate_on_grid(f: Function, bounds: np.ndarray, resolution: int) -> tuple[np.ndarray, ...]:
    """Return grids of x, y and f, each of shape (resolution, resolution)."""
    if resolution < 2:
        raise ValueError(f"resolution must be at least 2, not {resolution}")
    x, y = np.meshgrid(*(np.linspace(low, high, resolution) for low, high in bounds))
    return x, y, evaluate_points(f, np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)


def compute_contour_levels(z: np.ndarray, count: int) -> np.ndarray:
    """Return levels that space the contours evenly, however steep f is: level k encloses the
    fraction (k / count)² of the area, as evenly spaced concentric circles do.
    """
    finite = z[np.isfinite(z)]
    fractions = np.linspace(0, 1, count + 1) ** 2
    return np.unique(np.quantile(finite, fractions)) if finite.size else finite


@dataclass
class Path:
    name: str
    points: np.ndarray  # a row for each iterate
    steps: np.ndarray  # the step index of each iterate
    shape: tuple[int, ...]  # of the x that f takes
    diverged: bool


def extract_paths(f: Function, runs: Runs) -> list[Path]:
    """Return the path of each result, or of each array with a point in each row."""
    paths = []
    for name, run in label_runs(runs):
        points = to_plottable(run.trace.x if isinstance(run, Result) else run)
        if points.ndim == 0 or len(points) == 0 or points[0].size not in (1, 2):
            raise ValueError(
                f"a path needs one or two variables, but its points have shape {points.shape}. "
                "For more variables, use plot.convergence or plot.landscape."
            )
        shape, points = points.shape[1:], points.reshape(len(points), -1)
        finite = np.logical_and.accumulate(np.isfinite(points).all(1))
        if not finite[0]:
            raise ValueError(f"a path must start at a finite point, not {points[0]}")
        first, last = evaluate_points(f, points[finite][[0, -1]].reshape(2, *shape))
        diverged = not finite.all() or not last <= first + 10 * (abs(first) or np.inf)
        steps = np.arange(len(points))
        if isinstance(run, Result):
            steps, diverged = run.trace.kept, diverged or run.status in ("diverged", "unbounded")
        paths.append(Path(name, points[finite], steps[finite], shape, diverged))
    return paths


def compute_bounds(f: Function | None, paths: list[Path], bounds: ArrayLike | None) -> np.ndarray:
    """Return a (low, high) row for each variable: `bounds`, or else limits that include `paths`
    and `f.bounds`, if it exists. Of a diverged path, only the start is included.
    """
    if bounds is not None:
        limits = np.atleast_2d(to_finite_float64(bounds, "bounds"))
        variable_count = paths[0].points.shape[1] if paths else 2
        if limits.shape != (variable_count, 2) or not (limits[:, 0] < limits[:, 1]).all():
            raise ValueError(f"bounds must hold {variable_count} pair(s) (low, high), not {bounds}")
        return limits
    default_bounds = getattr(f, "bounds", None)
    if not paths:
        if default_bounds is None:
            raise TypeError("bounds is required for this function, such as [(-2, 2), (-1, 3)]")
        return compute_bounds(f, paths, default_bounds)
    points = np.vstack([path.points[: 1 if path.diverged else None] for path in paths])
    if default_bounds is None and all(path.diverged for path in paths):
        points = np.vstack([path.points[:3] for path in paths])
    span = np.ptp(points, axis=0)
    margin = 0.15 * np.where(span > 0, span, 2 * span.max() or 6.0)
    if span.max() < 100 * span.min():  # comparable scales, so use the same margin on every side
        margin = np.maximum(margin, 0.15 * span.max())
    low, high = points.min(0) - margin, points.max(0) + margin
    if default_bounds is not None:
        low = np.minimum(low + margin / 2, default_bounds[:, 0])
        high = np.maximum(high - margin / 2, default_bounds[:, 1])
    return np.column_stack([low, high])


def clip_distant_points(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Move the points that are far outside `bounds` towards the center, along their rays. Lines
    then leave the axes in the right direction, without overflowing the renderer.
    """
    center, size = bounds.mean(1), np.ptp(bounds, axis=1)
    distance = np.abs((points - center) / size).max(1, keepdims=True)
    return np.where(distance > 1e3, center + (points - center) * 1e3 / distance.clip(1), points)
