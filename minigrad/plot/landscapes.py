"""A model's loss, or any function, on a line or a plane through a point."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from ..autodiff import Tensor
from ..nn import Module
from ..optim import Objective
from ..optim.linear_system import to_finite_float64
from ..training.encoding import Encoding
from ..training.model_with_loss import ModelWithLoss
from ..training.reading import DataReader
from .grid import compute_contour_levels, evaluate_on_grid, evaluate_points
from .style import annotate_if_empty, get_next_style, get_or_create_axes, label_axes, set_y_scale


def landscape(
    model: Any,
    loss: Any,
    X: Any = None,
    y: Any = None,
    *,
    directions: int | Sequence[Any] = 2,
    radius: float = 1.0,
    resolution: int = 31,
    seed: int = 0,
    classes: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot `loss(model(X), y)`, in evaluation mode, on a line or a plane through the weights.

    For a plain function, write `landscape(f, x)`. The model is not modified.

    Args:
        model: A module, or the function f.
        loss: A function of (output, target), or the point x.
        X: The inputs, in any form that `Trainer` accepts as one table.
        y: The targets. Text labels are numbered in sorted order, unless `classes` lists them.
        directions: 1 or 2, for that many random directions. These are filter-normalized: each
            unit's part has the norm of that unit's weights (Li et al., 2018). Or one or two vectors
            over the trainable parameters, such as eigenvectors of the Hessian.
        radius: The extent of the plot each way, in multiples of the directions.
        resolution: The number of grid points along each side of a plane.
        seed: The seed of the random directions.
        classes: All class labels, in the order of the outputs.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if isinstance(model, Module):
        f, parts = _create_loss_function(model, loss, X, y, classes)
        center = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
    else:
        f, center = model, to_finite_float64(loss, "x")
        parts = [np.ones(center.size)]  # x may be 0, so it cannot set the scale
    if isinstance(directions, int):
        rng = np.random.default_rng(seed)
        vectors = np.array([_draw_direction(parts, rng) for _ in range(directions)])
    else:
        vectors = to_finite_float64(directions, "directions")
    if len(vectors) not in (1, 2) or vectors[0].size != center.size:
        raise ValueError(f"directions must be 1, 2, or that many vectors of {center.size} numbers")
    if not 0 < radius < np.inf:
        raise ValueError(f"radius must be positive, not {radius}")

    def evaluate_slice(coordinates: Tensor) -> Any:
        offset = np.tensordot(coordinates.numpy(), vectors, 1)
        return f(Tensor(center + offset.reshape(center.shape)))

    if len(vectors) == 1:
        distances = np.linspace(-radius, radius, 4 * resolution + 1)
        values, ax = evaluate_points(evaluate_slice, distances[:, None]), get_or_create_axes(ax)
        set_y_scale(ax, [np.sort(values)[::-1]])
        ax.plot(distances, values, **get_next_style(ax))
        ax.set_xlim(-radius, radius)
        annotate_if_empty(ax, values, "the loss")
        return label_axes(ax, "distance along the direction", "loss")
    a, b, z = evaluate_on_grid(evaluate_slice, np.array([[-radius, radius]] * 2), resolution)
    ax = get_or_create_axes(ax)
    if len(levels := compute_contour_levels(z, 12)) > 1:
        filled = ax.contourf(a, b, z, levels, cmap="viridis", norm=BoundaryNorm(levels, 256))
        ax.figure.colorbar(filled, ax=ax, label="loss", format="%.3g")
    ax.plot(0, 0, "+", color="white", markersize=10)
    ax.set(xlim=(-radius, radius), ylim=(-radius, radius), aspect="equal")
    ax.locator_params(nbins=4)
    annotate_if_empty(ax, z, "the loss")
    return label_axes(ax, "direction 1", "direction 2", grid=False)


def _create_loss_function(
    model: Module, loss: Any, X: Any, y: Any, classes: Any
) -> tuple[Any, list[np.ndarray]]:
    """Return the loss as a function of a flat weight vector, and copies of the current weights."""
    if X is None or y is None:
        raise TypeError("a model's landscape needs a loss and data: landscape(model, loss, X, y)")
    model = copy.deepcopy(model).eval()
    model_with_loss = ModelWithLoss(model, loss, objective=None, compile=False)
    model_with_loss.refresh()
    encoding = Encoding(None if classes is None else np.asarray(classes))
    data = DataReader(model_with_loss, encoding).read_arrays(X, y)
    batch = data.gather_tensors(data.get_row_indices())
    weights = Objective(None, [p for p in model.parameters() if p.requires_grad])
    if not weights.params:
        raise ValueError("the model has no parameters that are not frozen")

    def f(x: Tensor) -> Any:
        weights.move_to(x.numpy())
        return model_with_loss.batch_loss(batch, data.input_count, weighted=False)

    return f, [p.numpy().copy() for p in weights.params]


def _draw_direction(parts: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    pieces = []
    for weights in parts:
        units = weights.reshape(len(weights) if weights.ndim > 1 else 1, -1)
        piece = rng.standard_normal(units.shape)
        piece *= (np.linalg.norm(units, axis=1) / np.linalg.norm(piece, axis=1))[:, None]
        pieces.append(piece.ravel())
    return np.concatenate(pieces)
