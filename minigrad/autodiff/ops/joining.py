"""Joining, padding and repeating, all made of slices, `scatter_slices` and `take`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from ..primitive import SliceGradient
from ..promotion import Operand, promote
from ..tensor import Tensor, as_tensor
from .indexing import scatter_slices, take
from .piecewise import select
from .shape import atleast_1d, atleast_2d, copy, moveaxis, ravel, reshape, swapaxes


def _create_key(axis: int, key: int | slice) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, key, ...)


def _promote_all(tensors: Iterable[Operand]) -> tuple[Tensor, ...]:
    if not (items := list(tensors)):
        raise ValueError("`tensors` is empty: there must be at least one Tensor to join")
    return promote(*items)


def concatenate(tensors: Iterable[Operand], axis: int | None = 0) -> Tensor:
    """Join `tensors` along the existing `axis`, or flattened if `axis` is None."""
    if axis is None:
        return concatenate(map(ravel, _promote_all(tensors)))
    parts = _promote_all(tensors)
    axis = normalize_axis_index(axis, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    slices, end = [], 0
    for x in parts:
        if x.ndim != parts[0].ndim or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"cannot concatenate {parts[0].shape} and {x.shape} along axis {axis}")
        slices.append(SliceGradient(x, _create_key(axis, slice(end, end := end + x.shape[axis]))))
    return scatter_slices(slices, (*before, end, *after))


def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join `tensors`, which have one shape, along a new `axis`."""
    parts = _promote_all(tensors)
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise ValueError(f"cannot stack shapes {shape} and {x.shape}")
    axis = normalize_axis_index(axis, len(shape) + 1)
    slices = [SliceGradient(x, _create_key(axis, i)) for i, x in enumerate(parts)]
    return scatter_slices(slices, (*shape[:axis], len(parts), *shape[axis:]))


def hstack(tensors: Iterable[Operand]) -> Tensor:
    """Concatenate `tensors` along axis 1, or along axis 0 if they are vectors."""
    parts = [atleast_1d(x) for x in _promote_all(tensors)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tensors: Iterable[Operand]) -> Tensor:
    """Concatenate `tensors` along axis 0, with vectors as rows."""
    return concatenate(map(atleast_2d, _promote_all(tensors)))


def column_stack(tensors: Iterable[Operand]) -> Tensor:
    """Concatenate `tensors` along axis 1, with vectors as columns."""
    return concatenate([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in _promote_all(tensors)], 1)


def append(x: Operand, values: Operand, axis: int | None = None) -> Tensor:
    """Concatenate `x` and `values` along `axis`, or flattened if `axis` is None."""
    return concatenate([x, values], axis)


def split(x: Operand, sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Split `x` along `axis` into `sections` equal parts, or at the indices `sections`."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    spans = np.split(np.arange(x.shape[axis]), sections)
    return [x[_create_key(axis, slice(s[0], s[-1] + 1) if len(s) else slice(0))] for s in spans]


def pad(
    x: Operand, pad_width: ArrayLike, mode: str = "constant", constant_values: float = 0
) -> Tensor:
    """NumPy's `pad`, for the modes "constant", "edge", "reflect", "symmetric" and "wrap"."""
    x = as_tensor(x)
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError(f"pad widths cannot be negative: {pad_width!r}")
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            if any(width):
                x = take(x, np.pad(np.arange(x.shape[axis]), width, mode), axis)  # type: ignore
        return x
    if mode != "constant":
        raise ValueError(f"pad has no rule for mode {mode!r}")
    interior = (*[slice(a, a + n) for n, (a, _) in zip(x.shape, widths)], ...)
    shape = tuple(a + n + b for n, (a, b) in zip(x.shape, widths))
    out = scatter_slices([SliceGradient(x, interior)], shape)
    if np.all(np.equal(constant_values, 0)):
        return out
    border = np.pad(np.zeros(x.shape, x.dtype), widths, constant_values=constant_values)
    return select(np.pad(np.ones(x.shape, bool), widths), out, border)


def flip(x: Operand, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverse `x` along `axis`, or along all axes if `axis` is None."""
    x = as_tensor(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def diff(x: Operand, n: int = 1, axis: int = -1) -> Tensor:
    """Return the `n`-th differences of adjacent entries along `axis`."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    for _ in range(n):
        x = x[_create_key(axis, slice(1, None))] - x[_create_key(axis, slice(-1))]
    return x


def _define_gather(function: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    """Wrap a NumPy function that only moves or repeats entries, by applying it to indices."""

    def gather(x: Operand, *args: Any, **kwargs: Any) -> Tensor:
        x = as_tensor(x)
        return take(x, function(np.arange(x.size).reshape(x.shape), *args, **kwargs))

    gather.__doc__ = f"NumPy's `{function.__name__}`."
    return gather


roll = _define_gather(np.roll)
tile = _define_gather(np.tile)
repeat = _define_gather(np.repeat)


def protect_copy(result: Tensor, source: Tensor) -> Tensor:
    """Return `result`, which is a view of `source` in PyTorch. If it is a copy here, make it
    read-only, so that a write raises instead of leaving `source` unchanged."""
    if result.array.size and not np.may_share_memory(result.array, source.array):
        result.array.flags.writeable = False
    return result


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return diagonal number `offset` in the plane of `axis1` and `axis2`, as the last axis. It is
    a view of a row-major or column-major matrix, so `x.diagonal().add_(1)` changes `x`. For any
    other memory layout it is a read-only copy.
    """
    x = as_tensor(x)
    length = x.array.diagonal(offset, axis1, axis2).shape[-1]  # this also checks the arguments
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    if abs(x.array.strides[-2]) < abs(x.array.strides[-1]):  # column-major
        x, offset = swapaxes(x, -2, -1), -offset
    *batch_shape, row_count, column_count = x.shape
    entries = protect_copy(reshape(x, (*batch_shape, row_count * column_count)), x)
    return entries[..., _slice_diagonal(offset, length, column_count)]


def _slice_diagonal(offset: int, length: int, column_count: int) -> slice:
    """Row by row, a diagonal is every (`column_count` + 1)-th entry of a matrix."""
    first = offset if offset >= 0 else -offset * column_count
    return slice(first, first + length * (column_count + 1), column_count + 1)


def diag(x: Operand, k: int = 0) -> Tensor:
    """Return the `k`-th diagonal of a matrix, or the matrix with a vector on that diagonal."""
    x = as_tensor(x)
    if x.ndim == 2:
        return copy(diagonal(x, k))
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {x.shape}")
    n = len(x) + abs(k)
    diagonal_slice = _slice_diagonal(k, len(x), n)
    return reshape(scatter_slices([SliceGradient(x, (diagonal_slice, ...))], (n * n,)), (n, n))
