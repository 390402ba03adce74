"""Plots of training: losses, recorded quantities, schedules and the learning-rate range test."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..checks import check_choice
from ..lab import RateProbe
from ..lab.curves import Curve, Run, get_curve, has_diverged
from ..optim import Result
from ..schedules import values as schedule_values
from ..training.history import History
from . import style
from .style import COLORS, GREY

type Schedule = float | Callable[[int], float]


def learning_curves(
    history: History | Mapping[Any, History],
    *,
    metric: str = "loss",
    log: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the training and validation loss against steps, and mark the best step.

    Args:
        history: the result of `Trainer.fit`, or a dict of them.
        metric: "loss", or the name of a validation metric such as "accuracy".
        log: whether the y axis is logarithmic. By default it is for a loss that varies tenfold.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    pairs = style.label_runs(history)
    curves = [_get_learning_curves(run, metric) for _, run in pairs]
    ax = style.get_or_create_axes(ax)
    all_curves = [values for parts in curves for _, values in parts.values()]
    diverged = [has_diverged(run) for (_, run), parts in zip(pairs, curves) for _ in parts]
    style.set_y_scale(ax, all_curves, False if log is None and metric != "loss" else log, diverged)
    for (name, run), parts in zip(pairs, curves):
        prefix, color = f"{name}: " if name else "", GREY
        options: dict[str, Any] = {}
        for part, curve in parts.items():
            line = style.draw_curve(ax, curve, prefix + part, max_marked=20, **options)
            if len(pairs) > 1:  # each run has a single color
                color = str(line.get_color())
                options = {"color": color, "linestyle": "--"}
        if run.best_step is not None:
            label = style.escape_text(f"{prefix}best, at step {run.best_step}")
            ax.axvline(run.best_step, color=color, linewidth=1, linestyle=":", label=label)
            steps, values = parts.get("validation", (np.empty(0), np.empty(0)))
            best = steps == run.best_step
            ax.scatter(steps[best], values[best], c="white", edgecolors="black", zorder=3)
        if has_diverged(run):
            label = style.escape_text(f"{prefix}diverged after step {run.steps}")
            ax.axvline(run.steps, color=color, linewidth=1, linestyle="-.", label=label)
    return style.label_axes(ax, "steps", metric)


def _get_learning_curves(history: History, metric: str) -> dict[str, Curve]:
    curves = {"training": get_curve(history)} if metric == "loss" else {}
    if len(history.val_loss) or metric != "loss":
        curves["validation"] = get_curve(history, y=f"val_{metric}")
    return {part: (steps, style.to_plottable(values)) for part, (steps, values) in curves.items()}


def records(
    run: Run, names: str | Sequence[str], *, log: bool | None = None, ax: Axes | None = None
) -> Axes:
    """Draw recorded quantities against steps.

    Args:
        run: a result of `minimize` or a history of `fit`.
        names: one or several names, which may have wildcards, such as "grad_norm*".
        log: whether the y axis is logarithmic. By default it is if the values vary tenfold.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: if a name matches nothing that was recorded.
    """
    columns = run.trace if isinstance(run, Result) else run.records
    recorded = [x for x in columns if x not in ("step", "kept") and columns[x].ndim == 1]
    patterns, selected_names = [names] if isinstance(names, str) else list(names), []
    for pattern in patterns:
        matches = [name for name in recorded if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(
                f"{pattern!r} was not recorded; the run has {recorded or 'no records'}"
            )
        selected_names += matches
    ax = style.get_or_create_axes(ax)
    style.set_y_scale(ax, [style.to_plottable(columns[name]) for name in selected_names], log)
    for name in selected_names:
        values = style.to_plottable(columns[name])
        steps = columns.get("step", np.arange(len(values)))
        measured = ~np.isnan(values)  # an expensive quantity is not recorded at every step
        label = style.format_label(name if len(selected_names) > 1 else "", has_diverged(run))
        style.draw_curve(ax, (steps[measured], values[measured]), label, linewidth=1.2)
    return style.label_axes(ax, "steps", ", ".join(pattern.strip("*./") for pattern in patterns))


def schedules(
    schedules: Schedule | Sequence[Schedule] | Mapping[Any, Schedule],
    steps: int,
    *,
    log: bool = False,
    ylabel: str = "learning rate",
    ax: Axes | None = None,
) -> Axes:
    """Draw schedules against steps.

    Args:
        schedules: a schedule or a constant, or a list or dict of them.
        steps: the number of steps.
        log: whether the y axis is logarithmic.
        ylabel: the label of the y axis.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    pairs = schedules.items() if isinstance(schedules, Mapping) else _label_schedules(schedules)
    curves = [(name, style.to_plottable(schedule_values(x, 0, steps))) for name, x in pairs]
    ax = style.get_or_create_axes(ax)
    for name, values in curves:
        style.draw_curve(ax, (np.arange(steps), values), name)
    if log:
        ax.set_yscale("log", nonpositive="mask")
    return style.label_axes(ax, "steps", ylabel)


def _label_schedules(schedules: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (label, schedule). The label is the class name, unless that is ambiguous."""
    schedules = schedules if isinstance(schedules, list | tuple) else [schedules]
    names = [getattr(s, "__name__", type(s).__name__) if callable(s) else s for s in schedules]
    for name, schedule in zip(names, schedules):
        is_unambiguous = names.count(name) == 1 or hasattr(schedule, "__name__")
        yield name if is_unambiguous else schedule, schedule


def rate_probe(probe: RateProbe, against: str = "rate", *, ax: Axes | None = None) -> Axes:
    """Draw the result of a learning-rate range test.

    Args:
        probe: the result of `probe_rates`.
        against: "rate" for each rate's final loss, with 2/λmax marked; "steps" for its loss curve.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    check_choice("against", against, ("rate", "steps"))
    ax = style.get_or_create_axes(ax)
    if against == "steps":
        losses = style.to_plottable(probe.losses)
        clipped = np.minimum(losses, probe.instability_threshold)
        style.set_y_scale(ax, [*losses[probe.stable], *clipped])
        styles = ((line, color) for line in cycle(["-", "--", "-."]) for color in COLORS[:-1])
        for rate, row, stable in zip(probe.rates, losses, probe.stable):
            if rate == probe.suggested:
                ax.plot(row, color="black", linewidth=2, label=f"{rate:.2g} (suggested)", zorder=3)
                continue
            line, color = next(styles)
            label = f"{rate:.2g}" if stable else f"{rate:.2g} (unstable)"
            ax.plot(row, line if stable else ":", color=color, linewidth=1.5, label=label)
        return style.label_axes(ax, "steps", "loss")

    scores = np.minimum(probe.scores, probe.instability_threshold)
    style.set_y_scale(ax, [np.append(probe.instability_threshold, scores)])
    ax.set_xscale("log")
    ax.plot(probe.rates, np.where(probe.stable, scores, np.nan), "o-", color=COLORS[0], ms=4)
    is_clipped = probe.scores > probe.instability_threshold
    for rows, marker, note in (~is_clipped, "x", ""), (is_clipped, "^", ", off the scale"):
        if (rows := rows & ~probe.stable).any():
            ax.plot(
                probe.rates[rows], scores[rows], marker, color=COLORS[1], label=f"unstable{note}"
            )
    if probe.suggested is not None:
        ax.axvline(probe.suggested, color="black", label=f"suggested: {probe.suggested:.2g}")
    if 0 < probe.limit < np.inf:
        label = f"2/λmax at the start: {probe.limit:.2g}"
        ax.axvline(probe.limit, color=GREY, linestyle="--", label=label)
    return style.label_axes(ax, "learning rate", f"loss after {probe.losses.shape[1]} steps")
