"""Convergence plots: single runs with theoretical rates, and the bands of a comparison."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..lab import Comparison
from ..lab.curves import COST_LABELS, Curve, compute_band, get_curve, has_diverged
from ..optim import Result
from . import style
from .style import Runs

_Y_LABELS = {"grad_norm": "gradient norm", "step_norm": "step norm", "val_loss": "validation loss"}

type ValueByRun = float | Mapping[str, float] | None


def convergence(
    runs: Runs,
    *,
    y: str = "loss",
    against: str = "steps",
    minimum: float | None = None,
    minimizer: ArrayLike | None = None,
    rate: ValueByRun = None,
    power: ValueByRun = None,
    logx: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the loss, or another quantity, of each run against a measure of cost.

    Args:
        runs: a result, a history or an array with a value for each step; or a list or dict of them.
        y: the quantity, such as "grad_norm".
        against: "steps", "work" or "seconds".
        minimum: f*, to draw f - f*.
        minimizer: x*, to draw ‖x - x*‖ instead.
        rate: ρ, to overlay ρᵏ. A number applies to the first run; a dict maps labels to numbers.
        power: p, to overlay kᵖ, such as -1 for 1/k. A number or a dict, as for `rate`.
        logx: whether the x axis is logarithmic. By default it is if `power` is given.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    pairs = style.label_runs(runs)
    curves = {name: _compute_errors(run, against, y, minimum, minimizer) for name, run in pairs}
    rates, powers = _assign_to_runs(rate, curves), _assign_to_runs(power, curves)
    if not all(value > 0 for value in rates.values()):
        raise ValueError(f"rate (the error's factor per step) must be positive, not {rate}")
    ax = style.get_or_create_axes(ax)
    is_error = rates or powers or minimum is not None or minimizer is not None
    diverged = [style.is_run(run) and has_diverged(run) for _, run in pairs]
    log = True if is_error else None
    style.set_y_scale(ax, [values for _, values in curves.values()], log, diverged)
    if bool(powers) if logx is None else logx:
        ax.set_xscale("log", nonpositive="mask")
    for (name, (cost, values)), is_diverged in zip(curves.items(), diverged):
        line = style.draw_curve(
            ax, (cost, values), style.format_label(name, is_diverged), max_marked=30
        )
        if name in rates:
            label = f"theory: {rates[name]:.4g}ᵏ"
            _draw_reference_line(ax, line, cost * np.log(rates[name]), label)
        if name in powers:
            label = f"theory: $k^{{{powers[name]:.3g}}}$"
            _draw_reference_line(ax, line, powers[name] * np.log(cost.clip(1e-300)), label)
    y_label = "‖x − x*‖" if minimizer is not None else _format_y_label(y, minimum)
    return style.label_axes(ax, COST_LABELS[against], y_label)


def _format_y_label(y: str, minimum: float | None) -> str:
    name = _Y_LABELS.get(y, y.replace("val_", "validation ", 1))
    return name if minimum is None else f"{name} − minimum"


def _compute_errors(
    run: Any, against: str, y: str, minimum: float | None, minimizer: ArrayLike | None
) -> Curve:
    if style.is_run(run):
        cost, values = get_curve(run, against, y)
    elif against != "steps" or np.ndim(run) != 1:
        raise ValueError('a run must be a result, a history, or a 1-D array with against="steps"')
    else:
        cost, values = np.arange(len(run)), np.asarray(run)
    if minimizer is None:
        return cost, style.to_plottable(values) - (minimum or 0)
    if not isinstance(run, Result):
        raise ValueError("minimizer needs a result of minimize, which stores the iterates")
    errors = style.to_plottable(run.trace.x) - np.asarray(minimizer)
    return cost[run.trace.kept], np.linalg.norm(errors.reshape(len(errors), -1), axis=1)


def _assign_to_runs(value_by_run: ValueByRun, curves: Mapping[str, Curve]) -> dict[str, float]:
    """Return a value for each label. A single number applies to the first run."""
    if not isinstance(value_by_run, Mapping):
        return {} if value_by_run is None else {next(iter(curves)): value_by_run}
    if unknown := [name for name in value_by_run if str(name) not in curves]:
        raise ValueError(f"there is no run {unknown[0]!r}; the runs are {list(curves)}")
    return {str(name): value for name, value in value_by_run.items()}


def _draw_reference_line(ax: Axes, line: Line2D, log_curve: np.ndarray, label: str) -> None:
    """Draw C exp(log_curve) where the cost is positive. Theory gives only the slope, so C puts it
    just above the middle half of `line`, after the initial transient and before rounding error
    dominates.
    """
    cost, values = np.transpose(line.get_xydata())
    k, values, log_curve = cost[cost > 0], values[cost > 0], log_curve[cost > 0]
    if (indices := np.flatnonzero(values > 0)).size:
        indices = indices[: np.argmax(values[indices] <= 2 * values[indices].min()) + 1]
        middle = indices[len(indices) // 4 : 3 * len(indices) // 4 + 1]
        gap = 0.03 * np.log(np.divide(*ax.get_ylim()[::-1]))
        offset = np.max(np.log(values[middle]) - log_curve[middle]) + gap
        reference = np.exp(np.clip(log_curve + offset, -300, 300))
        ax.plot(k, reference, color=line.get_color(), linestyle=":", linewidth=1.3, label=label)


def comparison(
    compared: Comparison,
    against: str = "steps",
    *,
    y: str = "loss",
    minimum: float | None = None,
    logx: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each label's median over the seeds, in a band from the minimum to the maximum.

    Args:
        compared: the result of `compare`.
        against: "steps", "work", "rows", "epochs" or "seconds". For "seconds", the legend marks
            compiled runs.
        y, minimum, logx, ax: as in `convergence`.

    Returns:
        The axes.
    """
    groups, bands, diverged = compared.groups(), {}, []
    for label, runs in groups.items():
        if results := [run.result for run in runs if run.result is not None]:
            batching = next(run.batching for run in runs if run.result is not None)
            cost, *values = compute_band(results, against, y, batching)
            bands[label] = cost, *(np.clip(v - (minimum or 0), -1e150, 1e150) for v in values)
            fraction = sum(map(has_diverged, results)) / len(results)
            diverged += [fraction == 1, fraction >= 0.5, fraction > 0]  # minimum, median, maximum
    ax = style.get_or_create_axes(ax)
    all_curves = [style.to_plottable(values) for _, *band in bands.values() for values in band]
    style.set_y_scale(ax, all_curves, True if minimum is not None else None, diverged)
    if logx:
        ax.set_xscale("log", nonpositive="mask")
    bottom, top = ax.get_ylim()
    for label, (cost, low, median, high) in bands.items():
        runs, notes = groups[label], []
        if against == "seconds":
            notes.append("compiled" if all(run.compiled for run in runs) else "eager")
        if failure_count := sum(run.diverged for run in runs):
            notes.append(f"{failure_count} of {len(runs)} diverged")
        text = f"{label} ({', '.join(notes)})" if notes else label
        line = style.draw_curve(ax, (cost, style.to_plottable(median)), text, max_marked=10)
        low, high = np.clip([low, high], bottom, top)
        ax.fill_between(cost, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    return style.label_axes(ax, COST_LABELS[against], _format_y_label(y, minimum))
