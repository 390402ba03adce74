"""The result of `compare`: its trials, and tables of them."""

import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..checks import check_choice
from ..nn import Module
from ..optim import Result
from ..optim.registry import Method, get_method_name
from .curves import Batching, Run, get_status, has_diverged
lazy from .. import plot

COST_NAMES = ("steps", "work", "rows_processed", "seconds")


@dataclass(eq=False)
class Trial:
    """One run of `compare`: a method, one combination of its settings, and a seed."""

    label: str
    name: str = field(repr=False)  # the label without the grid values
    method: Method
    settings: dict[str, Any] = field(repr=False)
    grid_values: dict[str, Any] = field(repr=False)  # the settings that came from a list
    seed: int = 0
    result: Run | None = field(default=None, repr=False)  # of `minimize`, or the history of `fit`
    model: Module | None = field(default=None, repr=False)  # after training
    error: Exception | None = None  # if the run raised; `result` is then None
    batching: Batching | None = field(default=None, repr=False)  # if the problem has rows

    @property
    def status(self) -> str:
        """The result's `status` or the history's `stop_reason`; or "diverged"; or "error"."""
        if self.result is None:
            return "error"
        status = get_status(self.result)
        is_diverged = has_diverged(self.result) and status not in ("not-finite", "unbounded")
        return "diverged" if is_diverged else status

    @property
    def diverged(self) -> bool:
        """Whether the run diverged or raised."""
        return self.result is None or has_diverged(self.result)

    @property
    def compiled(self) -> bool:
        """Whether the steps ran as compiled code."""
        return bool(getattr(self.result, "compiled", False))

    def get_metrics(self) -> dict[str, float]:
        """Return the final losses and validation metrics, and the costs in `COST_NAMES`.

        A diverged run's losses are infinite. After early stopping, the losses are those of the
        best step, whose weights were restored.
        """
        if (run := self.result) is None:
            return {"loss": np.inf}
        if isinstance(run, Result):
            scores = {"loss": run.fun}
            costs = {"steps": run.nit, "work": run.njev + run.nhev, "seconds": run.seconds}
        else:
            is_restored = self.settings.get("patience") and run.best_step is not None
            final_step = int(run.best_step or 0) if is_restored else run.steps
            scores = {"loss": _get_value_at(final_step, run.epoch_steps, run.loss)}
            if len(run.val_loss):
                for name, values in {"loss": run.val_loss, **run.val_metrics}.items():
                    scores[f"val_{name}"] = _get_value_at(final_step, run.val_steps, values)
            work, seconds = (run.work[-1], run.seconds[-1]) if len(run.work) else (0, 0)
            costs = {"steps": run.steps, "work": work, "seconds": seconds}
        if self.batching is not None:
            row_counts = self.batching.count_rows(run, np.array([costs["steps"]]))
            costs["rows_processed"] = int(row_counts[0])
        if self.diverged:
            scores = {name: _get_failure_value(name) for name in scores}
        return scores | costs


def _get_value_at(step: int, steps: list[int], values: list[float]) -> float:
    """Return the value of the epoch or evaluation that includes `step`."""
    return values[min(bisect_left(steps, step), len(values) - 1)] if len(values) else np.nan


def _get_failure_value(name: str) -> float:
    return np.inf if name in ("loss", "val_loss") else np.nan


@dataclass(repr=False, eq=False)
class Comparison:
    """The trials of `compare`. `comparison[label]` lists one label's trials, one for each seed."""

    runs: list[Trial]
    notes: list[str] = field(default_factory=list)  # printed below the summary

    def groups(self) -> dict[str, list[Trial]]:
        """Return the trials of each label, in the order in which they were given."""
        return _group_trials(self.runs, "label")

    def __getitem__(self, label: str) -> list[Trial]:
        check_choice("label", label, tuple(groups := self.groups()))
        return groups[label]

    def table(self) -> dict[str, list[Any]]:
        """Return a row for each trial, as a dict of columns for `pandas.DataFrame`."""
        runs, metrics = self.runs, [run.get_metrics() for run in self.runs]
        table: dict[str, list[Any]] = {
            "label": [run.label for run in runs],
            "method": [get_method_name(run.method) for run in runs],
        }
        for name in dict.fromkeys(name for run in runs for name in run.grid_values):
            column = "loss_function" if name == "loss" else name
            table[column] = [run.settings.get(name) for run in runs]
        table |= {"seed": [run.seed for run in runs], "status": [run.status for run in runs]}
        for name in _get_metric_names(metrics):
            table[name] = _get_column(metrics, name)
        return table | {"replayed": [run.compiled for run in runs]}

    def summary(self) -> dict[str, list[Any]]:
        """Return a row for each label: the medians over its seeds, and its trials' statuses."""
        groups = self.groups()
        metrics = [[run.get_metrics() for run in runs] for runs in groups.values()]
        summary: dict[str, list[Any]] = {"label": list(groups)}
        for name in _get_metric_names([row for rows in metrics for row in rows]):
            summary[name] = [_compute_median(_get_column(rows, name)) for rows in metrics]
        summary["replayed"] = [all(run.compiled for run in runs) for runs in groups.values()]
        summary["status"] = [_summarize_statuses(runs) for runs in groups.values()]
        return summary

    def best(self) -> str:
        """Return the label with the fewest failed seeds and, among those, the lowest median
        validation loss (or loss, without validation).

        Raises:
            ValueError: if every trial diverged.
        """
        summary = self.summary()
        scores = np.nan_to_num(summary.get("val_loss", summary["loss"]), nan=np.inf, posinf=np.inf)
        failure_counts = [sum(run.diverged for run in runs) for runs in self.groups().values()]
        if all(run.diverged for run in self.runs):
            raise ValueError("every run diverged, so none is best: try a lower lr")
        return summary["label"][np.lexsort(np.array([scores, failure_counts]))[0]]

    def tuned(self) -> Comparison:
        """Return a comparison of each method at its `best` settings, unless all diverged.

        Warns:
            UserWarning: if a best value is the lowest or the highest of its grid, so that a better
                one may lie outside. The result's `notes` have the same messages.
        """
        runs, notes = list[Trial](), list[str]()
        for trials in _group_trials(self.runs, "name").values():
            if not all(trial.diverged for trial in trials):
                runs += (best := (candidates := Comparison(trials))[candidates.best()])
                notes += _describe_grid_edges(best[0], trials)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return Comparison(runs, notes)

    def plot(self, against: str = "steps", **options: Any) -> Axes:
        """Call `plot.comparison(self, against, **options)`."""
        return plot.comparison(self, against, **options)

    def __repr__(self) -> str:
        columns = []
        for name, values in self.summary().items():
            cells = [name, *(_format_cell(value) for value in values)]
            align = str.ljust if name in ("label", "replayed", "status") else str.rjust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*columns)), *self.notes])


def _describe_grid_edges(best: Trial, trials: list[Trial]) -> Iterator[str]:
    """Yield a message for each numeric grid value of `best` that is an extreme among `trials`."""
    for name, value in best.grid_values.items():
        values = [trial.grid_values[name] for trial in trials]
        numbers = [x for x in values if isinstance(x, Real) and not isinstance(x, bool)]
        # Nothing lies below a best value of 0, such as no momentum or no weight decay.
        if isinstance(value, Real) and value != 0 and len(set(numbers)) > 1:
            for extreme, side in (min(numbers), "lower"), (max(numbers), "higher"):
                if value == extreme:
                    yield (
                        f"{best.name}: the best {name}, {value:g}, is on the edge of its grid. "
                        f"Try {side} values."
                    )


def _group_trials(trials: list[Trial], attribute: str) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(getattr(trial, attribute), []).append(trial)
    return groups


def _get_column(metrics: list[dict[str, float]], name: str) -> list[float]:
    return [row.get(name, _get_failure_value(name)) for row in metrics]


def _get_metric_names(metrics: list[dict[str, float]]) -> list[str]:
    """Return the distinct names, with the costs last."""
    names = dict.fromkeys(name for row in metrics for name in row)
    return sorted(names, key=lambda name: COST_NAMES.index(name) if name in COST_NAMES else -1)


def _compute_median(values: list[float]) -> float:
    valid = [value for value in values if not np.isnan(value)]
    return float(np.median(valid)) if valid else np.nan


def _summarize_statuses(trials: list[Trial]) -> str:
    counts = Counter(trial.status for trial in trials)
    return ", ".join(f"{n} {status}" if len(counts) > 1 else status for status, n in counts.items())


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"
    return str(value)
