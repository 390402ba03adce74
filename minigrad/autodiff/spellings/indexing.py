"""PyTorch's gathers and scatters. Each reads or adds at indices into the flattened Tensor."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import ops
from ..assertions import find_in_range
from ..primitive import Primitive
from ..promotion import Operand
from ..tensor import Tensor, as_tensor, wrap_array


def _check_index(index: Operand, x: Tensor, dim: int) -> Tensor:
    """Return `index` as int64. Unlike in `x[index]`, a negative value is out of range."""
    index = as_tensor(index)
    if index.dtype.kind not in "iu":
        raise TypeError(f"index must hold integers, not {index.dtype}; write index.long()")
    if not (is_valid := find_in_range(index, 0, x.size(dim) - 1)).all():
        value = index.array[~is_valid][0]
        raise IndexError(f"index {value} is out of range for dim={dim} of shape {x.shape}")
    return as_tensor(index, np.int64)


def flatten_index(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the flat index of x[i, index[i, j, k], k], and likewise for a `dim` other than 1.
    The values of `index` must be in range."""
    dim = normalize_axis_index(dim, x.ndim)
    other_axes = [i for i in range(x.ndim) if i != dim]
    if index.ndim != x.ndim or any(index.shape[i] > x.shape[i] for i in other_axes):
        raise ValueError(
            f"index of shape {index.shape} must have as many axes as the input of shape {x.shape}, "
            f"and be no longer along any but dim={dim}"
        )
    strides = [math.prod(x.shape[i + 1 :]) for i in range(x.ndim)]
    grid = np.indices(index.shape, sparse=True)
    offsets = np.asarray(sum(grid[i] * strides[i] for i in other_axes))
    return (index if strides[dim] == 1 else index * strides[dim]) + wrap_array(offsets)


def _crop_source(source: Operand, index: Tensor, dtype: np.dtype) -> Tensor:
    source = as_tensor(source, dtype)
    if source.ndim != index.ndim or any(n < m for n, m in zip(source.shape, index.shape)):
        raise ValueError(f"src of shape {source.shape} does not cover index of shape {index.shape}")
    return source if source.shape == index.shape else source[tuple(map(slice, index.shape))]


def _sum_by_index(values: Tensor, flat_index: Tensor, shape: tuple[int, ...]) -> Tensor:
    inputs = ops.ravel(values), ops.ravel(flat_index)
    return ops.reshape(ops.scatter_p.apply(inputs, {"length": math.prod(shape)}), shape)


def gather(x: Tensor, dim: int, index: Operand) -> Tensor:
    """Return out[i, j, k] = x[i, index[i, j, k], k], and likewise for a `dim` other than 1.

    Raises:
        IndexError: an index is negative or too large.
        ValueError: `index` has another number of axes than `x`, or is longer along another axis.
    """
    return ops.take(x, flatten_index(x, dim, _check_index(index, x, dim)))


def scatter_add(x: Tensor, dim: int, index: Operand, src: Operand) -> Tensor:
    """Return `x` with `src` added at the entries that `gather(x, dim, index)` reads."""
    flat_index = flatten_index(x, dim, _check_index(index, x, dim))
    return x + _sum_by_index(_crop_source(src, flat_index, x.dtype), flat_index, x.shape)


def _find_last_writes(flat_index: np.ndarray, length: int) -> np.ndarray:
    """Return, for each of `length` entries, its last position in `flat_index`, or -1."""
    positions, flat_index = np.full(length, -1), np.asarray(flat_index).ravel()
    np.maximum.at(positions, flat_index, np.arange(flat_index.size))
    return positions


find_last_writes_p = Primitive("find_last_writes", _find_last_writes)


def scatter(
    x: Tensor, dim: int, index: Operand, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """Return `x` with `src`, a Tensor or a number, at the entries that `gather(x, dim, index)`
    reads. Of the values for one entry, the last is kept."""
    flat_index = flatten_index(x, dim, _check_index(index, x, dim))
    source = as_tensor(value if src is None else src, x.dtype)
    if not flat_index.array.size:
        return ops.copy(x)
    if source.ndim == 0:
        counts = _sum_by_index(ops.ones(flat_index.shape), flat_index, x.shape)
        return ops.select(counts > 0, source, x)
    positions = find_last_writes_p.apply((flat_index,), {"length": x.array.size}).reshape(x.shape)
    return ops.where(
        positions >= 0, ops.take(_crop_source(source, flat_index, x.dtype), positions), x
    )


def _check_vector_index(index: Operand, x: Tensor, dim: int) -> Tensor:
    if (index := _check_index(index, x, dim)).ndim > 1:
        raise ValueError(f"index must be a vector, not of shape {index.shape}")
    return ops.ravel(index)


def index_select(x: Tensor, dim: int, index: Operand) -> Tensor:
    """Return the slices of `x` along `dim` at the vector `index`."""
    return ops.take(x, _check_vector_index(index, x, dim), dim)


def _check_slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    expected = list(x.shape)
    expected[dim] = len(index)
    if source.shape != tuple(expected):
        raise ValueError(f"source must have shape {tuple(expected)}, not {source.shape}")


def index_add(x: Tensor, dim: int, index: Operand, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Return `x` with `alpha` times the slices of `source` along `dim` added at `index`."""
    index = _check_vector_index(index, x, dim)
    _check_slices(x, dim, index, source)
    rows = ops.moveaxis(source if alpha == 1 else alpha * source, dim, 0)
    sums = ops.scatter_p.apply((as_tensor(rows, x.dtype), index), {"length": x.shape[dim]})
    return x + ops.moveaxis(sums, 0, dim)


def _broadcast_index(x: Tensor, dim: int, index: Tensor) -> Tensor:
    dim = normalize_axis_index(dim, x.ndim)
    column = index.reshape(-1, *[1] * (x.ndim - dim - 1))
    return ops.broadcast_to(column, (*x.shape[:dim], len(index), *x.shape[dim + 1 :]))


def index_copy(x: Tensor, dim: int, index: Operand, source: Tensor) -> Tensor:
    """Return `x` with the slices of `source` along `dim` at `index`."""
    index = _check_vector_index(index, x, dim)
    _check_slices(x, dim, index, source)
    return scatter(x, dim, _broadcast_index(x, dim, index), source)


def index_fill(x: Tensor, dim: int, index: Operand, value: Operand) -> Tensor:
    """Return `x` with the number `value` in its slices along `dim` at `index`."""
    return scatter(x, dim, _broadcast_index(x, dim, _check_vector_index(index, x, dim)), value)


def _check_mask(mask: Operand) -> Tensor:
    if (mask := as_tensor(mask)).dtype != bool:
        raise TypeError(f"mask must be boolean, not {mask.dtype}; write mask != 0 or mask.bool()")
    return mask


def masked_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    """Return `x` with `value` where the boolean `mask` is true."""
    return ops.where(_check_mask(mask), as_tensor(value, x.dtype), x)


def masked_select(x: Tensor, mask: Operand) -> Tensor:
    """Return the vector of the entries of `x` where `mask` is true. This does not compile."""
    x, mask = ops.broadcast_arrays(x, _check_mask(mask))
    return x[mask]


def argwhere(x: Operand) -> Tensor:
    """Return a row of indices for each nonzero entry of `x`. This does not compile."""
    return as_tensor(np.argwhere(as_tensor(x).numpy()))


def nonzero(x: Operand, *, as_tuple: bool = False) -> Any:
    """Return `argwhere(x)`, or with `as_tuple` its columns, which can index `x`."""
    return tuple(argwhere(x).T) if as_tuple else argwhere(x)


def where(condition: Operand, *branches: Operand, **named_branches: Operand) -> Any:
    """Return `a` where `condition` is true and `b` elsewhere. The unselected branch contributes
    nothing to the derivative, even where it is NaN. Without branches, return the indices of the
    true entries along each axis."""
    if branches or named_branches:
        return ops.where(condition, *branches, **named_branches)
    return nonzero(condition, as_tuple=True)


def bincount(x: Operand, weights: Operand | None = None, minlength: int = 0) -> Tensor:
    """Return the number of occurrences of each integer in `x`, or the sum of their `weights`. The
    length depends on the values, so this does not compile; `index_add` does."""
    x = as_tensor(x)
    weights = ops.ones(len(x), dtype=np.int64) if weights is None else as_tensor(weights)
    length = max(int(x.numpy().max(initial=-1)) + 1, minlength)
    return index_add(ops.zeros(length, dtype=weights.dtype), 0, x, weights)
