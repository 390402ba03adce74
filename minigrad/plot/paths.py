"""The paths of optimizers, on a contour plot and on a surface."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..autodiff.transforms import grad
from . import grid, style
from .grid import Function
from .style import Runs


def contours(
    f: Function,
    bounds: ArrayLike | None = None,
    *,
    levels: int = 16,
    resolution: int = 120,
    ax: Axes | None = None,
) -> Axes:
    """Draw the contours of a function, shaded darker where it is higher.

    The axes have equal scales, so that angles are true, unless the aspect ratio would be extreme.
    The minimizers of one of `problems` are marked with stars.

    Args:
        f: a function of two variables.
        bounds: a (low, high) pair for each variable. By default, `f.bounds`.
        levels: the number of contour levels.
        resolution: the number of grid points along each axis.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    limits = grid.compute_bounds(f, [], bounds)
    x, y, z = grid.evaluate_on_grid(f, limits, resolution)
    ax = style.get_or_create_axes(ax)
    if len(level_values := grid.compute_contour_levels(z, levels)) > 1:
        shades = [(shade,) * 3 for shade in np.linspace(1, 0.86, len(level_values) - 1)]
        ax.contourf(x, y, z, level_values, colors=shades, zorder=0)
        inner_levels = level_values[1:-1]
        ax.contour(x, y, z, inner_levels, colors="0.55", linewidths=0.6, linestyles="-", zorder=1)
    if (minimizers := getattr(f, "minimizers", None)) is not None:
        ax.scatter(*minimizers.T, s=130, marker="*", c="white", edgecolors="black", zorder=4)
    style.annotate_if_empty(ax, z, "f")
    width, height = np.ptp(limits, axis=1)
    ax.set(xlim=limits[0], ylim=limits[1], aspect="equal" if 0.2 < height / width < 3 else "auto")
    return style.label_axes(ax, "x₁", "x₂", grid=False)


def trajectories(
    f: Function,
    runs: Runs,
    bounds: ArrayLike | None = None,
    *,
    gradients: int = 0,
    levels: int = 16,
    resolution: int = 120,
    ax: Axes | None = None,
) -> Axes:
    """Draw the iterates of each run on the contours of f, or on its graph if it has one variable.

    Args:
        f: a function of one or two variables.
        runs: a result of `minimize` or an array of points; or a list or dict of them.
        bounds: a (low, high) pair for each variable. By default they include the paths.
        gradients: the number of initial iterates at which to draw -∇f as an arrow.
        levels, resolution, ax: as in `contours`.

    Returns:
        The axes.
    """
    paths = grid.extract_paths(f, runs)
    limits = grid.compute_bounds(f, paths, bounds)
    if len(limits) == 2:
        ax = contours(f, limits, levels=levels, resolution=resolution, ax=ax)
    else:
        ax = draw_graph(f, limits[0], paths[0].shape, style.get_or_create_axes(ax))
    view = np.array([ax.get_xlim(), ax.get_ylim()])
    for index, path in enumerate(paths):
        points = path.points
        if len(limits) == 1:
            values = grid.evaluate_points(f, points.reshape(-1, *path.shape))
            points = np.column_stack([points, values])
        points = grid.clip_distant_points(points, view)
        # Earlier paths are slightly wider, so that they stay visible under an identical one.
        width = 1.2 + 0.9 * (len(paths) - 1 - index) / max(len(paths) - 1, 1)
        label = style.format_label(path.name, path.diverged)
        style.draw_curve(ax, points.T, label, max_marked=200, lw=width, markersize=1.5 + width)
        ax.scatter(points[0, 0], points[0, 1], s=35, c="white", edgecolors="black", zorder=4)
    if gradients and len(limits) == 2:
        _draw_gradients(f, np.vstack([path.points[:gradients] for path in paths]), limits, ax)
    return style.label_axes(ax, *(("x₁", "x₂") if len(limits) == 2 else ("x", "f(x)")), grid=False)


def draw_graph(f: Function, limits: np.ndarray, shape: tuple[int, ...], ax: Axes) -> Axes:
    """Draw a function of one variable, whose x has `shape`, between `limits`."""
    x = np.linspace(limits[0], limits[1], 400)
    y = grid.evaluate_points(f, x.reshape(-1, *shape))
    style.set_y_scale(ax, [np.sort(y)[::-1]], log=False)  # descending, so that nothing is clipped
    ax.plot(x, y, color="0.55")
    ax.set_xlim(limits[0], limits[1])
    return ax


def _draw_gradients(f: Function, points: np.ndarray, limits: np.ndarray, ax: Axes) -> None:
    """Draw -∇f at the points within `limits`, scaled so that the longest spans 1/5 of the axes."""
    points = points[_is_inside(points, limits)]
    descent = -np.array([grad(f)(point).numpy() for point in points]).reshape(-1, 2)
    if 0 < (longest := np.abs(descent / np.ptp(limits, axis=1)).max(initial=0)) < np.inf:
        arrow_options = {"angles": "xy", "scale_units": "xy", "scale": 5 * longest, "width": 0.004}
        ax.quiver(*points.T, *descent.T, **arrow_options, zorder=3)  # type: ignore[arg-type]
        ax.scatter([], [], s=120, c="black", marker=r"$\rightarrow$", linewidths=0, label="−∇f")


def _is_inside(points: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return ((limits[:, 0] <= points) & (points <= limits[:, 1])).all(axis=1)


def surface(
    f: Function,
    runs: Runs | None = None,
    bounds: ArrayLike | None = None,
    *,
    log: bool = False,
    resolution: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """Draw f as a 3-D surface, with the paths of `runs` on it.

    Args:
        f: a function of two variables.
        runs, bounds, resolution: as in `trajectories`.
        log: whether to draw log₁₀(1 + f - min f), which shows more detail near the minimum.
        ax: 3-D axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if ax is not None and ax.name != "3d":
        raise ValueError('ax must be 3-D axes: figure.add_subplot(projection="3d")')
    paths = [] if runs is None else grid.extract_paths(f, runs)
    if len(limits := grid.compute_bounds(f, paths, bounds)) != 2:
        raise ValueError(f"f must have two variables for a surface, not {len(limits)}")
    x, y, z = grid.evaluate_on_grid(f, limits, resolution)
    z_min = z[np.isfinite(z)].min(initial=np.inf)

    def transform_z(values: np.ndarray) -> np.ndarray:
        return np.log10(1 + np.maximum(values - z_min, 0)) if log else values

    ax3d = style.get_or_create_axes(ax, projection="3d")
    ax3d.computed_zorder = False  # otherwise the surface covers the paths
    surface_options = {"cmap": "Greys", "alpha": 0.45, "edgecolor": "0.5", "linewidth": 0.15}
    ax3d.plot_surface(x, y, transform_z(z), rstride=1, cstride=1, **surface_options, zorder=1)
    for path in paths:
        points = np.where(_is_inside(path.points, limits)[:, None], path.points, np.nan)
        curve = *points.T, transform_z(grid.evaluate_points(f, path.points))
        label = style.format_label(path.name, path.diverged)
        style.draw_curve(ax3d, curve, label, max_marked=200, markersize=2.5, zorder=2)
    ax3d.set(xlim=limits[0], ylim=limits[1], zlabel="log₁₀(1 + f − min f)" if log else "f")
    if np.isfinite(z_min) and np.nanmax(z) > z_min:
        ax3d.set_zlim(transform_z(z_min), transform_z(np.nanmax(z)))
    ax3d.locator_params(nbins=4)
    ax3d.ticklabel_format(axis="z", scilimits=(-2, 3))  # long numbers would overlap the label
    ax3d.view_init(elev=40, azim=-60)
    ax3d.set_box_aspect(None, zoom=0.8)  # leaves space for the z label
    return style.label_axes(ax3d, "x₁", "x₂", grid=False)
