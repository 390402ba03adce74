"""Plots of a model at its current weights: the Hessian's spectrum and the decision boundary."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .. import curvature
from ..autodiff import Tensor, no_grad
from ..conversion import check_row_order
from ..nn import Module
from ..optim.linear_system import to_finite_float64, to_symmetric_matrix
from .grid import compute_bounds
from .style import COLORS, escape_text, get_next_style, get_or_create_axes, label_axes

_MARKERS = "os^vDPX<>"
_EMPTY_BIN = 1e-12  # the height of an empty bin, which stays off the axes if a caller lowers ylim


def spectrum(H: Any, *, bins: int = 60, ax: Axes | None = None, **options: Any) -> Axes:
    """Draw a histogram of eigenvalues, as fractions of their number on a logarithmic scale.

    Args:
        H: an operator from `curvature`, a symmetric matrix, or the pair that `curvature.spectrum`
            returns; or a dict of them.
        bins: the approximate number of bins.
        ax: the axes to draw on. By default, those of a new figure.
        **options: passed to `curvature.spectrum`.

    Returns:
        The axes.
    """
    operators = H if isinstance(H, Mapping) else {"": H}
    spectra = {name: _compute_spectrum(operator, options) for name, operator in operators.items()}
    all_values = np.concatenate([[0.0], *(values for values, _ in spectra.values())])
    width = np.ptp(all_values) / bins or 1.0
    # One bin is centered on 0, so that rounding error is not shown as negative curvature.
    first, last = np.rint(np.array([all_values.min(), all_values.max()]) / width)
    edges = width * (np.arange(first - 1, last + 3) - 0.5)
    fractions = {n: np.histogram(v, edges, weights=w)[0] for n, (v, w) in spectra.items()}
    y_min = max(min(s[s > 0].min(initial=1) for s in fractions.values()), 1e-6) / 2

    ax = get_or_create_axes(ax)
    for name, (values, _) in spectra.items():
        note = f"λ from {values.min():.2g} to {values.max():.3g}" if values.size else "not finite"
        style, heights = get_next_style(ax), np.maximum(np.append(fractions[name], 0), _EMPTY_BIN)
        label = escape_text(f"{name}: {note}" if name != "" else note)
        ax.step(edges, heights, where="post", **style, linewidth=1.3, label=label)
        ax.fill_between(edges, _EMPTY_BIN, heights, step="post", color=style["color"], alpha=0.15)
    ax.set(yscale="log", ylim=(y_min, 1.5))
    return label_axes(ax, "eigenvalue λ", "fraction of the eigenvalues")


def _compute_spectrum(H: Any, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(H, tuple):
        return np.asarray(H[0]), np.asarray(H[1])
    if not hasattr(H, "matvec"):
        values = np.linalg.eigvalsh(to_symmetric_matrix(H, len(H), "H"))
        return values, np.full(len(values), 1 / len(values))
    with np.errstate(all="ignore"):
        if not np.isfinite(H @ np.ones(H.shape[0])).all():  # the model has diverged
            return np.empty(0), np.empty(0)
    return curvature.spectrum(H, **options)


def decision_boundary(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    bounds: ArrayLike | None = None,
    resolution: int = 250,
    ax: Axes | None = None,
) -> Axes:
    """Shade the plane by predicted class, and draw the rows of X on it.

    Args:
        model: a `Trainer`, a scikit-learn classifier, or a Module that returns logits: one for each
            class, or a single one for class 1.
        X: points of shape (n, 2).
        y: their labels, which select the color and the marker.
        bounds: a (low, high) pair for each column. By default they include all the points.
        resolution: the number of grid points along each axis.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    check_row_order({"X": X, "y": y})
    points = to_finite_float64(X, "X")
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"X must have two columns, not shape {points.shape}")
    y = None if y is None else np.asarray(y).ravel()
    if y is not None and len(y) != len(points):
        raise ValueError(f"X has {len(points)} rows, but y has {len(y)} labels")
    if bounds is None:
        margin = 0.08 * np.where((span := np.ptp(points, axis=0)) > 0, span, 1.0)
        bounds = np.column_stack([points.min(0) - margin, points.max(0) + margin])
    limits = compute_bounds(None, [], bounds)
    a, b = np.meshgrid(*(np.linspace(low, high, resolution) for low, high in limits))
    predicted = _predict_labels(model, np.column_stack([a.ravel(), b.ravel()]), X, y)

    ax = get_or_create_axes(ax)
    for index, name in enumerate(np.unique(predicted if y is None else np.append(y, predicted))):
        color, region = COLORS[index % len(COLORS)], (predicted == name).reshape(a.shape)
        if region.any():
            ax.contourf(a, b, region, [0.5, 1.5], colors=[color], alpha=0.2)
        if region.any() and not region.all():
            ax.contour(a, b, region, [0.5], colors="0.3", linewidths=0.6)
        rows = points[(y == name) if y is not None else slice(0)]
        marker, label = _MARKERS[index % len(_MARKERS)], escape_text(name)
        ax.scatter(*rows.T, s=16, c=color, marker=marker, ec="white", lw=0.4, label=label)
    if y is None:
        ax.scatter(*points.T, s=6, c="black")
    ax.set(xlim=limits[0], ylim=limits[1])
    xlabel, ylabel = getattr(X, "columns", ("x₁", "x₂"))
    return label_axes(ax, xlabel, ylabel, grid=False)


def _predict_labels(model: Any, grid: np.ndarray, X: Any, y: np.ndarray | None) -> np.ndarray:
    """Return the label of each row of `grid`. A fitted model gets them in a frame if `X` is one."""
    if not isinstance(model, Module):
        rows = type(X)(dict(zip(X.columns, grid.T))) if hasattr(X, "columns") else grid
        return np.asarray((getattr(model, "predict_labels", None) or model.predict)(rows))
    with no_grad(), np.errstate(all="ignore"):
        logits = copy.deepcopy(model).eval()(Tensor(grid)).numpy().reshape(len(grid), -1)
    index = (logits[:, 0] > 0).astype(int) if logits.shape[1] == 1 else logits.argmax(1)
    if y is None or (y.dtype.kind in "iuf" and y.min() >= 0):
        return index
    if len(classes := np.unique(y)) != max(logits.shape[1], 2):  # text labels, or -1 and 1
        raise ValueError(f"y has {len(classes)} labels, but the model has {logits.shape[1]} logits")
    return classes[index]
