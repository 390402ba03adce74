"""Shared by all plots: axes, colors, labels, and scales that are robust to a diverged run."""

from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from typing import Any, TypeIs

import numpy as np
from matplotlib import pyplot as plt
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..lab.curves import Run
from ..optim import Result
from ..training.history import History

# Okabe and Ito's palette, which is distinguishable under the common color vision deficiencies.
# Its yellow is omitted, because a thin yellow line has too little contrast on white.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
GREY = "0.35"

type Runs = Run | ArrayLike | Sequence[Run] | Mapping[Any, Run | ArrayLike]


def get_or_create_axes(ax: Axes | None, projection: str | None = None) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or plt.figure(layout="constrained").add_subplot(projection=projection)


def get_next_style(ax: Axes) -> dict[str, Any]:
    """Return the first color and line style that no line on `ax` has, so calls can share `ax`."""
    used = {(str(line.get_color()), line.get_linestyle()) for line in ax.lines}
    for line_style, color in product(LINE_STYLES, COLORS):
        if (color, line_style) not in used:
            return {"color": color, "linestyle": line_style}
    return {"color": GREY, "linestyle": "-"}


def draw_curve(ax: Axes, curve: Any, label: str, max_marked: int = 0, **options: Any) -> Line2D:
    """Draw `curve`, which has an array for each coordinate, in the next unused style. It has
    markers if its point count is at most `max_marked`. `options` are passed to `Axes.plot`."""
    marker = "o" if len(curve[0]) <= max_marked else ""
    options = {**get_next_style(ax), "marker": marker, "markersize": 3, **options}
    return ax.plot(*curve, label=escape_text(label), **options)[0]


def escape_text(text: object) -> str:
    """Escape `text` for Matplotlib, which parses $...$ as math and omits a label that starts with
    an underscore from the legend.
    """
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def label_axes(ax: Axes, xlabel: str, ylabel: str, grid: bool = True) -> Axes:
    """Set the axis labels, and add a legend if any artist has a label (outside, if it is long)."""
    ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "log":
            _label_log_axis(axis)
    if grid:
        ax.grid(color="0.9", linewidth=0.6)
        ax.set_axisbelow(True)
    if len(labels := ax.get_legend_handles_labels()[1]) > 8:
        columns = -(-len(labels) // 22)
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    elif labels:
        ax.legend(fontsize="small", loc="best", framealpha=0.9)
    return ax


def _label_log_axis(axis: Axis) -> None:
    """Within two decades, use the ticks 0.2, 0.5, 1, 2: labels like "3 × 10⁻¹" would overlap."""
    low, high = sorted(axis.get_view_interval())
    if 5 * low < high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    elif high < 100 * low:
        axis.set_major_locator(ticker.AutoLocator())
    else:
        axis.set_major_locator(ticker.LogLocator())
    axis.set_major_formatter("{x:g}" if high < 100 * low else ticker.LogFormatterSciNotation())
    axis.set_minor_formatter(ticker.NullFormatter())


def label_runs(runs: Runs) -> list[tuple[str, Any]]:
    """Return (label, run) pairs for one run, or a list or dict of runs. An array is one run."""
    if isinstance(runs, list | tuple) and all(is_run(run) for run in runs):
        names = [getattr(run, "method", "run") for run in runs]
        labels = [x if names.count(x) == 1 else f"{x} {i + 1}" for i, x in enumerate(names)]
        runs = dict(zip(labels, runs))
    if not isinstance(runs, Mapping):
        return [(getattr(runs, "method", ""), runs)]
    if not runs:
        raise ValueError("runs is empty: there are no runs to plot")
    return [(str(label), run) for label, run in runs.items()]


def is_run(run: object) -> TypeIs[Run]:
    return isinstance(run, Result | History)


def format_label(name: str, diverged: bool) -> str:
    return (f"{name} (diverged)" if name else "diverged") if diverged else name


def annotate_if_empty(ax: Axes, values: np.ndarray, name: str) -> None:
    """Add a note to `ax` if none of `values` is finite."""
    if not np.isfinite(values).any():
        ax.text(0.5, 0.7, f"{name} is not finite here", ha="center", transform=ax.transAxes)


def to_plottable(values: ArrayLike) -> np.ndarray:
    """Return float64 values, with NaN for any that would overflow in Matplotlib's arithmetic."""
    values = np.asarray(values, np.float64)
    return np.where(np.abs(values) < 1e150, values, np.nan)


def set_y_scale(
    ax: Axes, curves: Sequence[np.ndarray], log: bool | None = None, diverged: Sequence[bool] = ()
) -> None:
    """Set the y limits and scale for `curves`, before they are drawn. A diverging curve is clipped.

    Args:
        ax: the axes.
        curves: the y values of each curve.
        log: whether the scale is logarithmic. By default it is if no value is negative and the
            values span more than a factor of 10.
        diverged: a flag for each curve. A training run may diverge before its first point, which
            its values alone do not show.
    """
    finite = [curve[np.isfinite(curve)] for curve in curves]
    if not (pairs := [pair for pair in zip_longest(finite, diverged) if pair[0].size]):
        return
    values = np.concatenate(finite)
    start = max([c[0] for c, is_diverged in pairs if not is_diverged] or [c[0] for c, _ in pairs])
    low, positive = values.min(), values[values > 0]
    if log is None:
        log = low >= 0 and positive.size > 0 and values.max() > 10 * positive.min()
    log = bool((log or ax.get_yscale() == "log") and positive.size)
    span = max(start - low, abs(start)) or values.max() - low
    high, clip_value = -np.inf, start + (100 if log else 2) * span
    for curve, is_diverged in pairs:
        is_clipped = is_diverged or curve[-1] > start + 100 * span
        high = max(high, min(curve.max(), clip_value) if is_clipped else curve.max())
    if log:
        low = max(positive.min(), 1e-36 * high)  # smaller values are rounding error, even squared
        margin = (high / low) ** 0.05 if high > low else 2.0
        low, high = low / margin, high * margin
    else:
        margin = 0.05 * (high - low or abs(high)) or 1.0
        low, high = low - margin, high + margin
    if ax.lines:  # include the limits of the existing lines
        bottom, top = ax.get_ylim()
        low, high = low if log and bottom <= 0 else min(low, bottom), max(high, top)
    ax.set_ylim(low, high)
    if log:
        ax.set_yscale("log", nonpositive="mask")
