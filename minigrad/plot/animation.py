"""Animated trajectories, as a GIF or in a notebook."""

import os
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .grid import Function, extract_paths
from .paths import trajectories
from .style import Runs


class Animation(FuncAnimation):
    """A `FuncAnimation` that plays when it is the last value of a notebook cell."""

    ax: Axes

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def animate(
    f: Function,
    runs: Runs,
    file: str | os.PathLike[str] | None = None,
    *,
    bounds: ArrayLike | None = None,
    frames: int = 60,
    fps: float = 12,
    dpi: float = 80,
    levels: int = 16,
    resolution: int = 120,
    ax: Axes | None = None,
) -> Animation:
    """Animate `trajectories`. Each frame shows all runs at the same step.

    Args:
        f, runs, bounds, levels, resolution, ax: as in `trajectories`.
        file: the GIF file to write, if any.
        frames: the maximum number of frames.
        fps: frames per second.
        dpi: the resolution of the GIF.

    Returns:
        The animation. Its `ax` attribute holds the axes.
    """
    if frames < 2 or not fps > 0:
        raise ValueError(f"frames must be at least 2 and fps positive, not {frames} and {fps}")
    paths = extract_paths(f, runs)
    target_ax = trajectories(f, runs, bounds, levels=levels, resolution=resolution, ax=ax)
    lines = target_ax.lines[-len(paths) :]
    full_paths = [np.asarray(line.get_xydata()) for line in lines]
    markers = [target_ax.plot([], [], "o", color=line.get_color(), zorder=5)[0] for line in lines]
    last_step = max(path.steps[-1] for path in paths)
    title = target_ax.set_title(f"step {last_step}")

    # Freeze the layout and the legend at the last frame. Otherwise they move as the paths grow.
    figure: Any = target_ax.figure.figure
    figure.draw_without_rendering()
    if ax is None:
        figure.set_layout_engine("none")
    if (legend := target_ax.get_legend()) is not None:
        corner = legend.get_window_extent().transformed(target_ax.transAxes.inverted()).p0
        legend.set_bbox_to_anchor(None)
        legend.set_loc(tuple(corner))

    def draw_frame(step: int) -> list[Any]:
        for path, points, line, marker in zip(paths, full_paths, lines, markers):
            visible = points[path.steps <= step]
            line.set_data(*visible.T)
            marker.set_data(*visible[-1:].T)
        title.set_text(f"step {step}")
        return [*lines, *markers, title]

    # Most of the movement is in the early steps, so a long run's frames are spaced quadratically.
    steps = np.arange(last_step + 1)
    if last_step >= frames:
        steps = np.unique(np.ceil(last_step * np.linspace(0, 1, frames) ** 2).astype(int))
    animation = Animation(figure, draw_frame, steps, interval=1000 / fps)
    animation.ax = target_ax
    if file is not None:
        animation.save(os.fspath(file), writer="pillow", fps=fps, dpi=dpi)  # type: ignore[arg-type]
    if ax is None and "inline" in plt.get_backend():
        plt.close(figure)  # otherwise a notebook also shows the static figure
    return animation
