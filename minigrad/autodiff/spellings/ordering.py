"""Sorting and order statistics, with PyTorch's arguments and results."""

from typing import Any

import numpy as np

from .. import ops
from ..primitive import Primitive
from ..promotion import Operand, promote
from ..tensor import Tensor, as_tensor
from .ambiguous import ValuesAndIndices, select_entries
from .keywords import accept_keywords
from .shapes import narrow

# Up to this many values a row, or entries a sequence, `searchsorted` compares all the pairs, which
# compiles. A binary search is a host callback.
MAX_PAIRWISE_LENGTH = 16


@accept_keywords
def argsort(x: Operand, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that sort `x` along `dim`. Ties keep their order; NaN is the largest."""
    if not descending:
        return ops.argsort(x, axis)
    x = as_tensor(x)
    return x.shape[axis] - 1 - ops.flip(ops.argsort(ops.flip(x, axis), axis), axis)


def sort(
    x: Operand, dim: int = -1, descending: bool = False, stable: bool = True, **numpy: Any
) -> Any:
    """Sort `x` along `dim`.

    Returns:
        `(values, indices)`; or with NumPy's keyword `axis`, the values.
    """
    if numpy:
        values = ops.sort(x, **numpy)
        return ops.flip(values, numpy["axis"]) if descending else values
    return select_entries(x, argsort(x, dim, descending), dim)


def topk(
    x: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Return the `k` largest entries along `dim` in order, or the smallest, and their indices."""
    x = as_tensor(x)
    if not 0 <= k <= x.size(dim):
        raise ValueError(f"k={k} is out of range for dim={dim} of shape {x.shape}")
    return select_entries(x, narrow(argsort(x, dim, largest), dim, 0, k), dim)


def kthvalue(x: Operand, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the `k`-th smallest entry along `dim`, counted from 1, and its index."""
    x = as_tensor(x)
    if not 1 <= k <= x.size(dim):
        raise ValueError(f"k={k} is out of range for dim={dim} of shape {x.shape}")
    return select_entries(x, narrow(ops.argsort(x, dim), dim, k - 1, 1), dim, keepdim)


def median(x: Operand, dim: int | None = None, keepdim: bool = False, **numpy: Any) -> Any:
    """Return the median of all entries, or along NumPy's `axis`: the mean of the two middle values.
    With `dim`, return PyTorch's pair of the lower one and its index."""
    return ops.median(x, **numpy) if dim is None else lower_median(x, dim, keepdim, **numpy)


def lower_median(x: Operand, dim: int | None = None, keepdim: bool = False) -> Any:
    """`x.median`: return the lower of the two middle values; with `dim`, `(values, indices)`."""
    if dim is None:
        return lower_median(ops.ravel(x), 0).values
    x = as_tensor(x)
    middle = kthvalue(x, (x.size(dim) + 1) // 2, dim, keepdim=True).indices
    is_nan = ops.isnan(x)
    first_nan = ops.argmax(is_nan.astype(np.int64), dim, True)
    return select_entries(x, ops.where(ops.any(is_nan, dim, True), first_nan, middle), dim, keepdim)


@accept_keywords
def quantile(x: Operand, q: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the quantiles `q` along `dim`, by linear interpolation. The axes of `q` come first."""
    x, fractions = as_tensor(x), as_tensor(q, np.float64).numpy()
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"q must be in [0, 1], not {fractions}")
    rows = ops.moveaxis(ops.sort(x, axis), axis or 0, 0)
    position = fractions * (len(rows) - 1)
    below, above = rows[np.floor(position).astype(int)], rows[np.ceil(position).astype(int)]
    weight = np.reshape(position % 1, fractions.shape + (1,) * (rows.ndim - 1))
    values = ops.where(ops.isnan(rows[-1]), np.nan, below + (above - below) * weight)
    if not keepdims:
        return values
    shape = [1 if axis is None or i == axis % x.ndim else n for i, n in enumerate(x.shape)]
    return ops.reshape(values, (*fractions.shape, *shape))


def _search_rows(sequences: np.ndarray, values: np.ndarray, side: Any) -> np.ndarray:
    search = np.vectorize(
        lambda a, v: a.searchsorted(v, side), [np.int64], signature="(n),(m)->(m)"
    )
    return search(np.asarray(sequences), np.asarray(values))


search_p = Primitive("searchsorted", _search_rows)


def searchsorted(
    sorted_sequence: Operand, values: Operand, *, right: bool = False, side: str = "left"
) -> Tensor:
    """Return the indices at which `values` would be inserted into the rows of `sorted_sequence`:
    before equal entries, or with `right` after them."""
    sequence, values = promote(sorted_sequence, values)
    right = right or side == "right"
    rows = ops.ravel(values) if sequence.ndim == 1 else values
    if min(sequence.shape[-1], rows.shape[-1]) > MAX_PAIRWISE_LENGTH:
        indices = search_p.apply((sequence, rows), {"side": "right" if right else "left"})
    else:
        is_after = (ops.greater if right else ops.greater_equal)(
            sequence[..., None, :], rows[..., None]
        )
        indices = ops.sum(~is_after, -1)
    return ops.reshape(indices, values.shape)


def bucketize(x: Operand, boundaries: Operand, *, right: bool = False) -> Tensor:
    """Return the index of the interval between `boundaries` that holds each entry of `x`."""
    return searchsorted(boundaries, x, right=right)


def unique(
    x: Operand,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the sorted distinct values of `x`, and on request each entry's index among them and
    their counts. The shape depends on the values, so this does not compile."""
    result = np.unique(np.asarray(x), False, return_inverse, return_counts, dim)  # type: ignore
    return tuple(map(as_tensor, result)) if isinstance(result, tuple) else as_tensor(result)
