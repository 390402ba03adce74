"""A run of `minimize` or of a `Trainer` as a curve: a quantity against a measure of cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checks import check_choice
from ..optim import Result
from ..training.history import History, exceeds_first_loss

# Value of `against` -> axis label.
COST_LABELS = {
    "steps": "steps",
    "work": "gradients + curvature products",
    "rows": "rows processed",
    "epochs": "epochs (passes over the data)",
    "seconds": "seconds, without compiling",
}
MAX_BAND_POINTS = 500

type Run = Result | History
type Curve = tuple[np.ndarray, np.ndarray]  # costs and values


@dataclass(frozen=True)
class Batching:
    """How a run reads its data, which converts its evaluations to rows."""

    row_count: int
    batch_size: int
    is_shuffled: bool = True  # the last batch of an epoch is then the remainder

    def count_rows(self, run: Run, steps: np.ndarray) -> np.ndarray:
        """Return the rows that the gradients and curvature products of `run` have read after each
        of `steps`. A gradient on all rows has counted as one evaluation for each batch."""
        if isinstance(run, Result):  # its first evaluation is that of the start, on all rows
            work = run.trace.njev + run.trace.nhev
            evaluations = np.maximum(work[steps] - work[0], steps)
        else:
            evaluations = np.interp(steps, [0, *run.epoch_steps], [0, *run.work]).round()
        if not self.is_shuffled:
            return evaluations * self.batch_size
        epochs, batches = np.divmod(evaluations, -(-self.row_count // self.batch_size))
        return epochs * self.row_count + batches * self.batch_size


def get_status(run: Run) -> str:
    return run.status if isinstance(run, Result) else str(run.stop_reason)


def has_diverged(run: Run) -> bool:
    """Return whether `run` reported divergence, or its last loss is far above its first."""
    if get_status(run) in ("diverged", "not-finite", "unbounded"):
        return True
    loss = run.trace.loss if isinstance(run, Result) else run.loss
    return len(loss) > 1 and exceeds_first_loss(loss[-1], loss[0])


def get_curve(
    run: Run, against: str = "steps", y: str = "loss", batching: Batching | None = None
) -> Curve:
    """Return the costs and the values of one quantity of `run`.

    Args:
        run: a result of `minimize` or a history of `fit`.
        against: the measure of cost, a key of `COST_LABELS`.
        y: for a result, a column of its trace. For a history, "loss", "val_loss", "val_" followed
            by a metric's name, or a recorded name.
        batching: the run's batches, which "rows" and "epochs" need.
    """
    check_choice("against", against, tuple(COST_LABELS))
    if against in ("rows", "epochs"):
        if batching is None:
            raise ValueError(
                f"against={against!r} needs the row count, which only compare records, and only "
                'for a problems.FiniteSum or a model on arrays. Use against="work".'
            )
        steps, values = get_curve(run, "steps", y)
        rows = batching.count_rows(run, steps)
        return rows if against == "rows" else rows / batching.row_count, values
    if not isinstance(run, Result):
        steps, values = _get_history_curve(run, y)
        if against == "steps":
            return steps, values
        return np.interp(steps, [0, *run.epoch_steps], [0, *getattr(run, against)]), values
    trace = run.trace
    names = [name for name in trace if trace[name].ndim == 1 and name not in ("x", "kept")]
    check_choice("y", y, tuple(names))
    steps, values = np.arange(len(trace[y])), np.array(trace[y], np.float64)
    if against == "steps":
        return steps, values
    if against == "work":
        return (trace.get("njev", 0) + trace.nhev)[steps], values
    return trace.get("seconds", np.linspace(0, run.seconds, len(trace.loss)))[steps], values


def _get_history_curve(history: History, y: str) -> Curve:
    records = history.records
    columns: dict[str, tuple] = {n: (records["step"], records[n]) for n in records if n != "step"}
    columns["loss"] = history.epoch_steps, history.loss
    if len(history.val_loss):
        for name, values in {"loss": history.val_loss, **history.val_metrics}.items():
            columns[f"val_{name}"] = history.val_steps, values
    elif y.startswith("val_") and has_diverged(history):  # before its first evaluation
        columns[y] = [], []
    check_choice("y", y, tuple(columns))
    return np.array(columns[y][0], np.int64), np.array(columns[y][1], np.float64)


def compute_band(
    runs: Sequence[Run], against: str, y: str, batching: Batching | None = None
) -> tuple[np.ndarray, ...]:
    """Return a grid of costs, and the minimum, median and maximum of `y` over `runs` at each.

    Each run is a step function. After its end it keeps its last value, or is infinite if it
    diverged: omitting it would bias the band downwards.
    """
    curves = [get_curve(run, against, y, batching) for run in runs]
    grid = np.unique(np.concatenate([[], *(cost for cost, _ in curves)]))
    grid = grid[grid >= max((cost[0] for cost, _ in curves if len(cost)), default=0)]
    if len(grid) > MAX_BAND_POINTS:  # half of the points are spaced for a logarithmic axis
        positions = [f(1, len(grid), MAX_BAND_POINTS // 2) for f in (np.linspace, np.geomspace)]
        grid = grid[np.unique(np.rint(positions).astype(int)) - 1]
    rows = np.full((len(runs), len(grid)), np.inf)
    for row, run, (cost, values) in zip(rows, runs, curves):
        if len(cost):
            row[:] = values[np.searchsorted(cost, grid, side="right") - 1]
            row[np.isnan(row) | (has_diverged(run) & (grid > cost[-1]))] = np.inf
    return grid, rows.min(0), np.median(rows, axis=0), rows.max(0)
