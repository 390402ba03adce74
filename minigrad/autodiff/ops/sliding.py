"""Sliding windows, for convolution and pooling."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..primitive import Linear, SliceGradient, Value
from .indexing import scatter_slices
from .shape import Shape


def create_window_view(x: np.ndarray, kernel: Shape, stride: Shape, dilation: Shape) -> np.ndarray:
    channel_step, *steps, batch_step = x.strides
    counts = [
        (n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(x.shape[1:], kernel, stride, dilation)
    ]
    tap_strides = [step * d for step, d in zip(steps, dilation)]
    window_strides = [step * s for step, s in zip(steps, stride)]
    shape = (len(x), *kernel, *counts, x.shape[-1])
    strides = (channel_step, *tap_strides, *window_strides, batch_step)
    return as_strided(x, shape, strides, writeable=False)


def add_windows(g: Value, shape: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Value:
    """Add the gradient of each kernel tap to the strided slice of the input that it read."""
    counts = g.shape[1 + len(kernel) : -1]
    slices = []
    for tap in np.ndindex(*kernel):
        tap_slices = map(get_tap_slice, tap, counts, stride, dilation)
        slices.append(SliceGradient(g[(slice(None), *tap)], (slice(None), *tap_slices, ...)))
    return scatter_slices(slices, shape)


def get_tap_slice(tap: int, count: int, stride: int, dilation: int) -> slice:
    """Return the input indices that one `tap` of a kernel reads in `count` windows."""
    return slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride)


# For x of shape (C, H, W, N), y[c, i, j, h, w, n] = x[c, h·s₀ + i·d₀, w·s₁ + j·d₁, n], with strides
# s and dilations d; likewise for any number of axes between C and N. Nothing is copied.
windows = Linear(
    "windows",
    create_window_view,
    lambda g, y, x, **geometry: add_windows(g, x.shape, **geometry),
    view=True,
)
