"""An interactive figure: paths and loss curves that follow sliders and a draggable start."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton
from matplotlib.transforms import Bbox
from matplotlib.widgets import Slider
from numpy.typing import ArrayLike

from ..autodiff import Tensor
from ..checks import check_count
from ..lab import Trial
from ..lab.curves import has_diverged
from ..lab.sweep import Methods, expand_grid
from ..minimization import minimize
from ..optim import Result
from ..optim.linear_system import to_finite_float64
from . import grid, style
from .blitting import Blitter
from .paths import contours, draw_graph
from .sliders import Ranges, SliderSpec, find_slider_specs, get_hyperparameters

WIDTH, PLOT_HEIGHT, ROW_HEIGHT = 11.0, 4.4, 0.26  # in inches
MAX_COLUMNS = 3
DRAG_MILLISECONDS = 20  # for which a drag in a browser collects motion events
LOSS_DECADES = 12  # the loss axis is fixed, so that curves can be compared between redraws


def explore(
    f: grid.Function,
    methods: Methods,
    x0: ArrayLike | Tensor | None = None,
    *,
    bounds: ArrayLike | None = None,
    steps: int = 200,
    ranges: Ranges | None = None,
    minimum: float | None = None,
    levels: int = 16,
    resolution: int = 120,
    seed: int = 0,
    **options: Any,
) -> Explorer:
    """Draw each method's path and loss, with a slider for each of its hyperparameters. A click or
    a drag on the contours moves the start.

    Call `plt.show()` in a script. A notebook needs `%matplotlib widget`, from the package ipympl.

    Args:
        f: a function of one or two variables.
        methods: as in `compare`. A method's settings are the initial values of its sliders.
        x0: the start. By default `f.x0`, or else a point within `bounds`.
        bounds: a (low, high) pair for each variable. By default they include the initial paths and
            the minimizer that L-BFGS finds.
        steps: the initial number of steps.
        ranges: (low, high) of the sliders, by hyperparameter name or "steps".
        minimum: f*, to draw f - f* on a logarithmic axis. By default it is `f.minimum`, or else
            the lowest value found.
        levels, resolution: as in `contours`.
        seed: seeds the batches, and any random numbers in f; every redraw uses the same ones.
        **options: settings of all the methods, such as `lr`, or `batch_size` for `minimize`.

    Returns:
        The explorer, with its figure, its sliders and its current results.

    Raises:
        TypeError, ValueError: if an argument or a hyperparameter is invalid.
    """
    check_count("steps", steps)
    trials = expand_grid(methods, options)
    for name, replacement in {"max_iter": "steps=", "args": "functools.partial"}.items():
        if any(name in trial.settings for trial in trials):
            raise TypeError(f"explore does not take {name}: use {replacement}")
    if x0 is None and (x0 := getattr(f, "x0", None)) is None:
        if bounds is None:
            raise TypeError("explore needs x0 or bounds, such as bounds=[(-2, 2), (-1, 3)]")
        x0 = np.atleast_2d(to_finite_float64(bounds, "bounds")) @ [0.8, 0.2]
    if (start := to_finite_float64(x0, "x0")).size not in (1, 2):
        raise ValueError(f"explore needs one or two variables, but x0 has shape {start.shape}")
    contour_options = {"levels": levels, "resolution": resolution}
    explorer = Explorer(
        f, trials, start, steps, seed, bounds, ranges or {}, minimum, contour_options
    )
    if "inline" in plt.get_backend():
        warnings.warn(
            "the inline backend shows a static picture. For working sliders, install ipympl and "
            "run %matplotlib widget.",
            stacklevel=2,
        )
    return explorer


class Explorer:
    """The figure of `explore`. Setting a slider with `set_val` redraws it, as dragging does.

    Attributes:
        figure, path_ax, loss_ax: the figure and its two plots.
        sliders: `sliders[label][name]` is the `matplotlib.widgets.Slider` of a hyperparameter.
        steps_slider: the slider of the number of steps.
        settings: each method's current keyword arguments of `minimize`, by label.
        results: each method's current `Result`, by label; None if its settings raised an error.
        start: the current start; see `set_start`.
        minimum: the f* of the loss axis, or None if f has no known minimum.
    """

    def __init__(
        self,
        f: grid.Function,
        trials: list[Trial],
        start: np.ndarray,
        steps: int,
        seed: int,
        bounds: ArrayLike | None,
        ranges: Ranges,
        minimum: float | None,
        contour_options: dict[str, Any],
    ) -> None:
        self.f, self.start, self._steps, self._seed = f, start, steps, seed
        self._compile: bool | str = "auto"
        self._methods = {trial.label: trial.method for trial in trials}
        self.settings = {trial.label: get_hyperparameters(trial) for trial in trials}
        specs = {trial.label: list(find_slider_specs(trial)) for trial in trials}
        all_specs = [spec for column in specs.values() for spec in column]
        names = {"steps", *(name for spec in all_specs for name in (spec.name, spec.label))}
        if unknown := sorted(set(ranges) - names):
            raise ValueError(f"ranges has {unknown[0]!r}, but the sliders are {sorted(names)}")
        runs = {label: self._run_method(label) for label in specs}
        if all(run.compiled for run in runs.values()):
            # f is proven pure. One short run would not repay its kernels, but all the redraws do.
            self._compile = True
            runs = {label: self._run_method(label) for label in specs}
        self.results: dict[str, Result | None] = dict(runs)
        self._errors: dict[str, Exception] = {}

        reference = minimize(f, start, max_iter=200, seed=seed)
        paths = grid.extract_paths(f, [reference, *runs.values()])
        self._limits = grid.compute_bounds(f, paths, bounds)
        self.minimum = getattr(f, "minimum", None) if minimum is None else minimum
        self._is_minimum_given = self.minimum is not None

        labels = list(specs)
        rows = [labels[i : i + MAX_COLUMNS] for i in range(0, len(labels), MAX_COLUMNS)]
        row_counts = [1.5 + max(len(specs[label]) for label in row) for row in rows]
        self._height = PLOT_HEIGHT + ROW_HEIGHT * (1.5 + sum(row_counts))
        self.figure = plt.figure(figsize=(WIDTH, self._height), layout="none")
        self._blitter = Blitter(self.figure)
        self._create_plots(contour_options)

        top = self._height - PLOT_HEIGHT
        steps_spec = SliderSpec("steps", None, steps, is_integer=True)
        steps_ax = self._add_slider_axes(WIDTH / 2, top, WIDTH / 2)
        self.steps_slider = steps_spec.create_slider(steps_ax, ranges, style.GREY)
        self.steps_slider.on_changed(lambda value: self._set_steps(round(value)))
        self.sliders: dict[str, dict[str, Slider]] = {}
        self._headers: dict[str, tuple[Any, int]] = {}  # the text and its region, by label
        top, width = top - 1.5 * ROW_HEIGHT, WIDTH / max(len(rows[0]), 2)
        for row, row_count in zip(rows, row_counts):
            for column, label in enumerate(row):
                self._create_controls(label, specs[label], ranges, column * width, top, width)
            top -= row_count * ROW_HEIGHT

        self._is_dragging = False
        self._pending_start: list[float] | None = None
        self._drag_timer = self.figure.canvas.new_timer(interval=DRAG_MILLISECONDS)
        self._drag_timer.single_shot = True
        self._drag_timer.add_callback(self._apply_pending_start)
        # Matplotlib holds methods weakly. These lambdas keep the explorer alive with its figure.
        for name in "button_press_event", "motion_notify_event", "button_release_event":
            self.figure.canvas.mpl_connect(name, lambda event: self._handle_mouse_event(event))
        self._update_artists(self.results)

    def __repr__(self) -> str:
        return f"Explorer({', '.join(self.results)}, start={self.start.round(4).tolist()})"

    def set_start(self, x0: ArrayLike) -> None:
        """Run every method again from `x0`, and redraw."""
        if (start := to_finite_float64(x0, "x0")).size != self.start.size:
            raise ValueError(f"x0 must have shape {self.start.shape}, not {start.shape}")
        self.start = start.reshape(self.start.shape)
        self._blitter.redraw_regions(self._rerun_methods(self.results))

    # Construction. Positions are in inches from the lower left corner.

    def _get_box(self, left: float, top: float, width: float, height: float) -> Bbox:
        size = [WIDTH, self._height] * 2
        return Bbox.from_bounds(*np.divide([left, top - height, width, height], size))

    def _add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        return self.figure.add_axes(self._get_box(left, top, width, height).bounds)

    def _add_slider_axes(self, left: float, top: float, width: float) -> Axes:
        """Leave space for the name on the left, and for the value on the right."""
        return self._add_axes(left + 1.3, top - 0.03, width - 2.1, ROW_HEIGHT - 0.06)

    def _create_plots(self, contour_options: dict[str, Any]) -> None:
        f, limits, top = self.f, self._limits, self._height
        self.path_ax = self._add_axes(0.75, top - 0.35, 4.8, PLOT_HEIGHT - 0.9)
        self.loss_ax = self._add_axes(6.5, top - 0.35, 4.2, PLOT_HEIGHT - 0.9)
        if len(limits) == 2:
            contours(f, limits, ax=self.path_ax, **contour_options)
        else:
            draw_graph(f, limits[0], self.start.shape, self.path_ax).set(xlabel="x", ylabel="f(x)")
        self.path_ax.locator_params(nbins=6)
        self.path_ax.set_title("Click or drag to move the start", fontsize="medium")

        points = np.stack(np.meshgrid(*(np.linspace(low, high, 9) for low, high in limits)), -1)
        points = np.append(points, self.start).reshape(-1, *self.start.shape)
        values = grid.evaluate_points(f, points)
        if self.minimum is None and np.isfinite(values).any():
            search = minimize(f, points[np.nanargmin(values)], max_iter=200, seed=self._seed)
            self.minimum = search.fun if search.success else None
        if self.minimum is None:
            style.set_y_scale(self.loss_ax, [np.sort(values)[::-1]], log=False)
        else:
            high = 3 * (np.nanmax(values, initial=self.minimum) - self.minimum) or 1.0
            self.loss_ax.set_ylim(high / 10**LOSS_DECADES, high)
            self.loss_ax.set_yscale("log")
        self.loss_ax.set_xlim(0, self._steps)
        y_label = "f − f*" if self._is_minimum_given else "f − the lowest f found"
        style.label_axes(self.loss_ax, "steps", "f" if self.minimum is None else y_label)

        self._lines = {}
        for label in self.results:
            line_style = style.get_next_style(self.loss_ax)
            (path,) = self.path_ax.plot([], [], marker="o", markersize=2.5, lw=1.2, **line_style)
            self._lines[label] = path, *self.loss_ax.plot([], [], **line_style)
        (self._start_marker,) = self.path_ax.plot(
            [], [], "wo", mec="black", markersize=10, zorder=5
        )
        artists = [*(line for pair in self._lines.values() for line in pair), self._start_marker]
        self._plot_region = self._blitter.add_region(
            self._get_box(0, top, WIDTH, PLOT_HEIGHT), artists
        )

    def _create_controls(
        self,
        label: str,
        specs: list[SliderSpec],
        ranges: Ranges,
        left: float,
        top: float,
        width: float,
    ) -> None:
        """Add a method's column: a header, which is also its legend entry, and its sliders."""
        line, box = self._lines[label][1], self._get_box(left, top, width, ROW_HEIGHT)
        header_ax = self._add_axes(left + 0.15, top - 0.02, width - 0.2, ROW_HEIGHT - 0.04)
        header_ax.set(xlim=(0, width - 0.2), ylim=(-1, 1), navigate=False)
        header_ax.set_axis_off()
        header_ax.plot([0.02, 0.3], [0, 0], color=line.get_color(), ls=line.get_linestyle(), lw=2.5)
        text = header_ax.text(0.4, 0, "", va="center", clip_on=True)
        self._headers[label] = text, self._blitter.add_region(box, [text])
        self.sliders[label] = {}
        for row, spec in enumerate(specs, 1):
            row_top = top - row * ROW_HEIGHT
            ax = self._add_slider_axes(left, row_top, width)
            slider = spec.create_slider(ax, ranges, str(line.get_color()))
            box = self._get_box(left, row_top, width, ROW_HEIGHT)
            region = self._blitter.add_region(box, [slider.poly, *ax.lines, slider.valtext])
            slider.on_changed(functools.partial(self._set_hyperparameter, label, spec, region))
            self.sliders[label][spec.label] = slider

    # Interaction

    def _set_hyperparameter(self, label: str, spec: SliderSpec, region: int, value: float) -> None:
        spec.write_value(self.settings[label], value)
        self._blitter.redraw_regions([region, *self._rerun_methods([label])])

    def _set_steps(self, steps: int) -> None:
        self._steps = steps
        self._rerun_methods(self.results)
        self.loss_ax.set_xlim(0, steps)
        self._blitter.redraw_figure()

    def _handle_mouse_event(self, event: Any) -> None:
        canvas, is_on_paths = self.figure.canvas, event.inaxes is self.path_ax
        if event.name == "button_press_event":
            is_zooming = canvas.widgetlock.locked()  # by the toolbar; or panning
            self._is_dragging = is_on_paths and event.button == MouseButton.LEFT and not is_zooming
        if not self._is_dragging:
            return
        is_timer_running = self._pending_start is not None
        if event.name == "button_release_event":
            self._is_dragging = False
        elif is_on_paths:
            self._pending_start = [event.xdata, event.ydata][: self.start.size]
        # A window merges the motion events that queue up during a redraw. A browser's canvas,
        # which does not advertise blitting, does not; there the timer merges them.
        if canvas.supports_blit or event.name != "motion_notify_event":
            self._apply_pending_start()
        elif not is_timer_running:
            self._drag_timer.start()

    def _apply_pending_start(self) -> None:
        start, self._pending_start = self._pending_start, None
        if start is not None:
            self.set_start(start)

    def _run_method(self, label: str) -> Result:
        options: dict[str, Any] = {"tol": 0, "seed": self._seed, "compile": self._compile}
        options |= {"max_iter": self._steps, **self.settings[label]}
        return minimize(self.f, self.start, self._methods[label], **options)

    def _rerun_methods(self, labels: Iterable[str]) -> list[int]:
        """Update the results and the artists of `labels`. Return the regions that changed."""
        for label in labels:
            try:
                self.results[label] = self._run_method(label)
            except Exception as error:  # a slider may reach an invalid value; its header says so
                self.results[label], self._errors[label] = None, error
        self._update_artists(labels)
        return [self._plot_region, *(self._headers[label][1] for label in labels)]

    def _update_artists(self, labels: Iterable[str]) -> None:
        results = {label: result for label, result in self.results.items() if result is not None}
        if self.minimum is not None and not self._is_minimum_given:
            bounded = [result for result in results.values() if not has_diverged(result)]
            self.minimum = min([self.minimum, *(result.fun for result in bounded)])
        for label, (path, curve) in self._lines.items():
            losses = style.to_plottable(results[label].trace.loss if label in results else [])
            curve.set_data(np.arange(len(losses)), losses - (self.minimum or 0))
            points = results[label].trace.x if label in results else np.empty((0, self.start.size))
            path.set_data(*self._convert_to_plane(points, losses).T)
        start_value = grid.evaluate_points(self.f, self.start[None])
        self._start_marker.set_data(*self._convert_to_plane(self.start[None], start_value).T)
        for label in labels:
            self._headers[label][0].set_text(style.escape_text(self._describe_outcome(label)))

    def _convert_to_plane(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return coordinates on `path_ax`: (x₁, x₂), or (x, f) for one variable."""
        points = style.to_plottable(points).reshape(-1, self.start.size)
        if self.start.size == 1:
            points = np.column_stack([points, values])
        view = np.array([self.path_ax.get_xlim(), self.path_ax.get_ylim()])
        return grid.clip_distant_points(points, view)

    def _describe_outcome(self, label: str) -> str:
        if (result := self.results[label]) is None:
            return f"{label}: {self._errors[label]}"
        return f"{label}: diverged" if has_diverged(result) else f"{label}: f = {result.fun:.3g}"
