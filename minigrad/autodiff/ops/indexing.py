"""Indexing, by NumPy's rules.

It consists of two pairs of linear maps that are each other's transposes. `slice_p` reads a slice,
and `scatter_slices` adds slices into an array of zeros. `take_p` gathers rows by index, and
`scatter_p` adds rows by index.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..primitive import Linear, Primitive, SliceGradient, Value, VariadicRules
from ..promotion import Operand
from ..tensor import Tensor, as_tensor, wrap_array
from .piecewise import where
from .shape import Shape, moveaxis, ravel, reshape

type Key = tuple[Any, ...]
_STATIC_TYPES = frozenset([int, type(None)])

slice_p = Linear(
    "slice", lambda x, key: x[key], lambda g, y, x, key: SliceGradient(g, key), view=True
)


def _add_slices(*slices: np.ndarray, keys: tuple[Key, ...], shape: Shape) -> np.ndarray:
    out = np.zeros(shape, slices[0].dtype)
    for values, key in zip(slices, keys):
        out[key] += values
    return out


scatter_slices_p = Primitive(
    "scatter_slices",
    _add_slices,
    vjp=VariadicRules(lambda i, g, *values, keys, shape: g[keys[i]]),
    jvp=VariadicRules(lambda i, t, *values, keys, shape: SliceGradient(t, keys[i])),
    saves_tensors=False,
)


def scatter_slices(slices: Sequence[SliceGradient], shape: Shape) -> Value:
    """Return zeros of `shape`, with each of `slices` added at its basic-indexing key."""
    values, keys = zip(*slices)
    return scatter_slices_p.apply_in_rule(*values, keys=keys, shape=shape)


def _add_rows(rows: np.ndarray, index: np.ndarray, length: int) -> np.ndarray:
    out = np.zeros((length, *rows.shape[index.ndim :]), rows.dtype)
    np.add.at(out, index, rows)  # unlike out[index] += rows, this counts a repeated index twice
    return out


take_p: Linear = Linear(
    "take",
    lambda x, index: x.take(index, axis=0),
    lambda g, y, x, index: scatter_p.apply_in_rule(g, index, length=len(x)),
    None,
)
scatter_p: Linear = Linear(
    "scatter", _add_rows, lambda g, y, rows, index, length: take_p.apply_in_rule(g, index), None
)


def take(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """Return the entries at `indices` along `axis`, or of the flattened `x` if `axis` is None."""
    if axis is None:
        return getitem(ravel(x), indices)
    x = as_tensor(x)
    return getitem(x, (*[slice(None)] * normalize_axis_index(axis, x.ndim), indices))


def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """Return the entries at `indices` of each one-dimensional slice of `x` along `axis`."""
    if axis is None:
        return take(x, indices)
    x = as_tensor(x)
    key: list[Any] = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return getitem(x, tuple(key))


def getitem(x: Tensor, key: Any) -> Tensor:
    """Return x[key]."""
    if type(key) is int or (type(key) is slice and _is_static(key)):
        return slice_p.apply((x,), {"key": (key, ...)})
    parts = key if type(key) is tuple else (key,)
    basic, has_ellipsis = [], False
    for k in parts:
        if type(k) is slice:
            if not _is_static(k):
                bounds = k.start, k.stop, k.step
                k = slice(*[None if n is None else operator.index(n) for n in bounds])
        elif k is Ellipsis:
            has_ellipsis = True
        elif k is not None and type(k) is not int and not isinstance(k, np.integer):
            return _index_advanced(x, parts)
        basic.append(k)
    # With an Ellipsis, NumPy gives a view even of a single element.
    return slice_p.apply((x,), {"key": (*basic,) if has_ellipsis else (*basic, ...)})


def _is_static(k: slice) -> bool:
    """Return whether no bound is a Tensor or an array, which could be modified on the tape."""
    return {type(k.start), type(k.stop), type(k.step)} <= _STATIC_TYPES


def _index_advanced(x: Tensor, parts: Key) -> Tensor:
    """Index by arrays: slice first, merge the indexed axes into one, and `take` along that."""
    parts = tuple(k if k is None or k is ... or type(k) is slice else _as_index(k) for k in parts)
    if len(parts) == 1 and x.ndim and not _is_mask(parts[0]):
        return take_p.apply((x, parts[0]), {})
    axis_count = sum(k.ndim if _is_mask(k) else 1 for k in parts if k is not None and k is not ...)
    basic: list[Any] = []
    indices: dict[int, Tensor] = {}  # by their axis in the sliced array
    for k in parts:
        if k is ...:
            basic += [slice(None)] * (x.ndim - axis_count)
        elif not isinstance(k, Tensor):
            basic.append(k)
        elif _is_mask(k):
            axis = sum(b is not None for b in basic)
            if k.shape != x.shape[axis : axis + k.ndim]:
                raise IndexError(f"mask shape {k.shape} does not match axis {axis} of {x.shape}")
            for positions in np.nonzero(np.atleast_1d(k.numpy())):
                indices[len(basic)] = wrap_array(positions.copy())
                basic.append(slice(None) if k.ndim else None)
        else:
            indices[len(basic)] = k
            basic.append(slice(None))

    axes = list(indices)
    x = moveaxis(getitem(x, tuple(basic)), axes, range(len(axes)))
    lengths, trailing_shape = x.shape[: len(axes)], x.shape[len(axes) :]
    flat, *others = indices.values()
    if others:
        flat = _normalize_index(flat, lengths[0])
        for index, length in zip(others, lengths[1:]):
            flat = flat * length + _normalize_index(index, length)
    out = take_p.apply((reshape(x, (math.prod(lengths), *trailing_shape)), flat), {})
    if out.requires_grad and any(map(_is_mask, parts)):
        out = where(True, out, 0)  # makes the reverse pass ignore NaN in the excluded entries

    # The axes of adjacent advanced indices keep their position; otherwise they come first.
    index_positions = [i for i, k in enumerate(parts) if isinstance(k, Tensor)]
    if axes[0] > 0 and index_positions[-1] - index_positions[0] == len(index_positions) - 1:
        return moveaxis(out, range(flat.ndim), range(axes[0], axes[0] + flat.ndim))
    return out


def _normalize_index(index: Tensor, length: int) -> Tensor:
    """Return `index` with negative values wrapped. Raise IndexError if one is out of range."""
    return take_p.apply((wrap_array(np.arange(length)), index), {})


def _as_index(key: Any) -> Tensor:
    index = as_tensor(key)
    if index.dtype.kind == "f" and index.array.size:
        raise IndexError(f"an index must hold integers or booleans, not {index.dtype}")
    return index if _is_mask(index) else as_tensor(index, np.int64)


def _is_mask(key: Any) -> bool:
    return isinstance(key, Tensor) and key.dtype == bool
