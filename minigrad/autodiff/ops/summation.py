"""The sum, and the linear maps that are built directly on it."""

import math
from collections.abc import Callable

import numpy as np

from ..primitive import Linear, SliceGradient, Value
from .shape import Shape, broadcast

# NumPy sums pairwise only along the contiguous axis. Along the others it adds sequentially, and the
# rounding error grows with the number of terms. Longer float32 sums accumulate in float64.
MAX_SEQUENTIAL_TERMS = 1024


def _compute_sum(x: np.ndarray, axis: Shape, keepdims: bool) -> np.ndarray:
    reduce: Callable[..., np.ndarray] = np.add.reduce
    if x.size > MAX_SEQUENTIAL_TERMS and x.dtype.char == "f":
        is_pairwise = len(axis) == x.ndim and x.flags.forc
        term_count = math.prod([x.shape[i] for i in axis if x.strides[i] != x.itemsize])
        if term_count > MAX_SEQUENTIAL_TERMS and not is_pairwise:
            return reduce(x, axis, np.float64, keepdims=keepdims).astype(x.dtype)
    return reduce(x, axis, keepdims=keepdims)


def restore_axes(y: Value, x: Value, axis: Shape) -> Value:
    """Reshape `y`, a reduction of `x` over `axis`, so that it broadcasts against `x`."""
    if y.ndim in (0, x.ndim):
        return y
    return y.reshape([1 if i in axis else n for i, n in enumerate(x.shape)])


def _transpose_sum(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    return broadcast.apply_in_rule(restore_axes(g, x, axis), shape=x.shape)


sum_p = Linear("sum", _compute_sum, _transpose_sum)


def unbroadcast(g: Value, shape: Shape) -> Value:
    """Sum `g` over every axis along which `shape` was broadcast: the transpose of broadcasting."""
    if type(g) is SliceGradient or g.shape == shape:
        return g
    extra = g.ndim - len(shape)
    if extra < 0:
        raise ValueError(f"a derivative rule gave shape {g.shape} for an input of shape {shape}")
    axes = (*range(extra), *[i for i, n in enumerate(shape, extra) if n != g.shape[i]])
    return sum_p.apply_in_rule(g, axis=axes, keepdims=True).reshape(shape)


def _subtract_mean(x: Value, axis: Shape) -> Value:
    count = math.prod([x.shape[i] for i in axis])
    return x - sum_p.apply_in_rule(x, axis=axis, keepdims=True) / float(count or 1)


def _compute_centered(x: Value, axis: Shape) -> Value:
    # Subtracting the first entry changes nothing mathematically. It makes the rounding error of the
    # mean proportional to the spread of x rather than to its magnitude.
    first = x[tuple([slice(1 if i in axis else None) for i in range(x.ndim)])]
    return _subtract_mean(x - first, axis)


# x minus its mean over `axis`. This is an orthogonal projection, so it is its own transpose.
center = Linear("center", _compute_centered, lambda g, y, x, axis: _subtract_mean(g, axis))
