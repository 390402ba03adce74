"""Convolution, and the two products that are its transposes.

With images x of shape (G, C, ..., N) and filters w of shape (G, O, C, ...), each of G groups has

    y[o, p, n] = Σ over c and k of w[o, c, k] · x[c, p·s + k·d, n]

for a position p, a tap k, a stride s and a dilation d. Now Σ g·y is linear in each of g, w and x,
and its three gradients are the three primitives here. So each one's derivatives are the other two.

NumPy computes them as matrix products, with each window of x laid out as a column.
"""

import math

import numpy as np

from ..primitive import Linear, Value
from .shape import Shape
from .sliding import add_windows, create_window_view

type Geometry = tuple[Shape, Shape, Shape]  # the kernel's size, the stride and the dilation


def _im2col(x: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Shape]:
    """Return each group's windows as the columns of a matrix, and the output shape (..., N)."""
    windows = create_window_view(x.reshape(len(x) * x.shape[1], *x.shape[2:]), *geometry)
    rows = windows.shape[: x.ndim - 2]
    output_shape = windows.shape[len(rows) :]
    return windows.reshape(len(x), math.prod(rows) // len(x), -1), output_shape


def _flatten_to_matrices(a: np.ndarray) -> np.ndarray:
    return a.reshape(*a.shape[:2], -1)


def _convolve(w: np.ndarray, x: np.ndarray, geometry: Geometry) -> np.ndarray:
    columns, output_shape = _im2col(x, geometry)
    return (_flatten_to_matrices(w) @ columns).reshape(*w.shape[:2], *output_shape)


def _compute_image_gradient(
    w: np.ndarray, g: np.ndarray, geometry: Geometry, shape: Shape
) -> np.ndarray:
    channels, columns = shape[0] * shape[1], _flatten_to_matrices(w).mT @ _flatten_to_matrices(g)
    windows = columns.reshape(channels, *geometry[0], *g.shape[2:])
    return add_windows(windows, (channels, *shape[2:]), *geometry).reshape(shape)


def _compute_filter_gradient(g: np.ndarray, x: np.ndarray, geometry: Geometry) -> np.ndarray:
    product = _flatten_to_matrices(g) @ _im2col(x, geometry)[0].mT
    return product.reshape(*g.shape[:2], x.shape[1], *geometry[0])


def _apply_image_gradient(w: Value, g: Value, x: Value, geometry: Geometry) -> Value:
    return convolution_images_p.apply_in_rule(w, g, geometry=geometry, shape=x.shape)


convolution: Linear = Linear(
    "convolution",
    _convolve,
    lambda g, y, w, x, geometry: convolution_filters_p.apply_in_rule(g, x, geometry=geometry),
    lambda g, y, w, x, geometry: _apply_image_gradient(w, g, x, geometry),
)
convolution_images_p: Linear = Linear(
    "convolution_images",
    _compute_image_gradient,
    lambda x, y, w, g, geometry, **_: convolution_filters_p.apply_in_rule(g, x, geometry=geometry),
    lambda x, y, w, g, geometry, **_: convolution.apply_in_rule(w, x, geometry=geometry),
)
convolution_filters_p: Linear = Linear(
    "convolution_filters",
    _compute_filter_gradient,
    lambda w, y, g, x, geometry: convolution.apply_in_rule(w, x, geometry=geometry),
    lambda w, y, g, x, geometry: _apply_image_gradient(w, g, x, geometry),
)
