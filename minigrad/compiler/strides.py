"""Layouts: the order in which an array's axes lie in memory."""

import numpy as np

type Layout = tuple[int, ...]  # the axes, from the outermost in memory to the innermost


def is_contiguous_along(array: np.ndarray, axis: int) -> bool:
    return array.shape[axis] == 1 or array.strides[axis] == array.itemsize


def is_broadcast(array: np.ndarray) -> bool:
    return any(length > 1 and stride == 0 for length, stride in zip(array.shape, array.strides))


def move_innermost(layout: Layout, axis: int) -> Layout:
    axis %= len(layout)
    return (*[other for other in layout if other != axis], axis)


def find_innermost_axis(layout: Layout, shape: tuple[int, ...]) -> int | None:
    """Return the innermost axis that is longer than 1, or None."""
    return next((axis for axis in reversed(layout) if shape[axis] > 1), None)
