"""The batching rule of each primitive. `operands.py` describes their signature."""

from typing import Any

import numpy as np

from .. import ops
from ..ops.linalg import factorizations, singular_values, systems
from ..ops.sparse import sparse_matmul_p
from ..ops.special import SpecialFunction
from ..primitive import Elementwise, Primitive, Reduction, SliceGradient
from ..spellings.indexing import find_last_writes_p
from ..spellings.ordering import search_p
from ..tensor import Tensor
from .convolution import CONVOLUTION_RULES
from .operands import (
    Batch,
    BatchingRule,
    batch_by_broadcasting,
    batch_by_looping,
    batch_by_shifting_axis,
    merge_axes,
    split_axis,
)

type Shape = tuple[int, ...]


def get_batching_rule(op: Primitive) -> BatchingRule:
    """Return the rule of `op`: its own, that of its class, or else a loop over the examples."""
    if op in _RULES:
        return _RULES[op]
    if isinstance(op, Elementwise | SpecialFunction) or op.core_ndims is not None:
        return batch_by_broadcasting
    return batch_by_shifting_axis if isinstance(op, Reduction) else batch_by_looping


# Shapes and slices


def _batch_reshape(op: Primitive, x: Batch, shape: Shape) -> Tensor:
    return ops.reshape(x.values, (x.size, *shape))


def _batch_transpose(op: Primitive, x: Batch, axes: Shape) -> Tensor:
    return ops.transpose(x.values, (0, *[axis + 1 for axis in axes]))


def _batch_broadcast(op: Primitive, x: Batch, shape: Shape) -> Tensor:
    return op.apply((x.align(len(shape)),), {"shape": (x.size, *shape)})


def _batch_slice(op: Primitive, x: Batch, key: tuple[Any, ...]) -> Tensor:
    return op.apply((x.values,), {"key": (slice(None), *key)})


def _batch_scatter_slices(op: Primitive, *slices: Batch, keys: Any, shape: Shape) -> Tensor:
    parts = [SliceGradient(x.stack(), (slice(None), *key)) for x, key in zip(slices, keys)]
    return ops.scatter_slices(parts, (slices[0].size, *shape))


# Indexing by arrays. If the indices are batched, the examples' tables are laid end to end.


def _offset_indices(index: Batch, length: int) -> Tensor:
    """Return the indices into the joined tables. Raise IndexError for one beyond its own table."""
    offsets = np.arange(index.size).reshape(-1, *[1] * len(index.shape)) * length
    return ops.take(np.arange(length), index.values) + offsets


def _batch_take(op: Primitive, x: Batch, index: Batch) -> Tensor:
    if not x.is_batched:
        return op.apply((x.values, index.values), {})
    if not index.is_batched:
        rows = op.apply((ops.swapaxes(x.values, 0, 1), index.values), {})
        return ops.moveaxis(rows, len(index.shape), 0)
    return op.apply((merge_axes(x.values, 0), _offset_indices(index, x.shape[0])), {})


def _batch_scatter(op: Primitive, rows: Batch, index: Batch, length: int) -> Tensor:
    if not index.is_batched:
        inputs = ops.moveaxis(rows.values, 0, len(index.shape)), index.values
        return ops.swapaxes(op.apply(inputs, {"length": length}), 0, 1)
    inputs = rows.stack(), _offset_indices(index, length)
    return split_axis(op.apply(inputs, {"length": rows.size * length}), 0, rows.size)


def _batch_last_writes(op: Primitive, index: Batch, length: int) -> Tensor:
    positions = op.apply((_offset_indices(index, length),), {"length": index.size * length})
    starts = np.arange(index.size)[:, np.newaxis] * (index.values.size // index.size)
    return ops.maximum(split_axis(positions, 0, index.size) - starts, -1)


def _batch_interval(op: Primitive, x: Batch, xp: Batch) -> Tensor:
    if not xp.is_batched:
        return op.apply((x.values, xp.values), {})
    rows = ops.reshape(x.stack(), (x.size, -1))
    return search_p(xp.values[:, 1:-1], rows, side="right").reshape(x.size, *x.shape)


# Products. With one shared operand, a batch of products is one large product.


def _batch_matmul(op: Primitive, a: Batch, b: Batch) -> Tensor:
    ndim = max(len(a.shape), len(b.shape))
    left, right = a.align(ndim), b.align(ndim)
    if a.shape[-1] == 1:  # outer products, such as the per-sample gradients of a weight
        return left * right
    if left.ndim == 2:
        return ops.matmul(right.mT, left.mT).mT
    return ops.matmul(left, right)  # it merges the rows of all the examples if `right` is shared


def _batch_affine(op: Primitive, x: Batch, w: Batch, b: Batch) -> Tensor:
    if not w.is_batched and not b.is_batched:
        return split_axis(op.apply((merge_axes(x.values, 0), w.values, b.values), {}), 0, x.size)
    if not x.is_batched and not w.is_batched:
        return x.values @ w.values.T + b.align(2)
    return _batch_matmul(ops.matmul_p, x, w._replace(values=w.values.mT)) + b.align(2)


def _batch_columns(op: Primitive, *operands: Batch, **params: Any) -> Tensor:
    """The rule of a map that treats the columns of its only batched operand independently."""
    inputs = [merge_axes(x.values, -1) if x.is_batched else x.values for x in operands]
    return split_axis(op.apply(tuple(inputs), params), -1, operands[0].size)


def _batch_solve(op: Primitive, a: Batch, b: Batch, **params: Any) -> Tensor:
    """A shared matrix is factorized once."""
    return (batch_by_broadcasting if a.is_batched else _batch_columns)(op, a, b, **params)


def _batch_nll_loss(op: Primitive, x: Batch, log_p: Batch, q: Batch, scale: float) -> Tensor:
    """The primitive sums over all axes. Here its derivative passes through log p instead."""
    terms = ops.select(q.values, log_p.values, 0)
    return ops.sum(terms, range(1, terms.ndim)) * -scale


# All the operands of one of these have the same number of trailing axes that do not broadcast.
_BROADCASTING = [
    ops.identity, ops.detach, ops.copy_p, ops.cast_p, ops.truncate_p, ops.middle_indices_p,
    search_p, systems.inv_p, systems.cofactors_p, systems.det_p, systems.slogdet_p,
    factorizations.cholesky_p, factorizations.eigh_p, factorizations.qr_p, singular_values.svd_p,
    factorizations.complement_p, singular_values.pinv_p,
]  # fmt: skip
_ALONG_AXIS = [
    ops.sum_p, ops.center, ops.euclidean_norm, ops.log_softmax_p, ops.softmax_p, ops.cumsum_p,
    ops.argsort_p,
    ops.argmax_p, ops.argmin_p,
]  # fmt: skip

_RULES: dict[Primitive, BatchingRule] = {
    **dict.fromkeys(_BROADCASTING, batch_by_broadcasting),
    **dict.fromkeys(_ALONG_AXIS, batch_by_shifting_axis),
    **CONVOLUTION_RULES,
    ops.reshape_p: _batch_reshape,
    ops.transpose_p: _batch_transpose,
    ops.broadcast: _batch_broadcast,
    ops.slice_p: _batch_slice,
    ops.scatter_slices_p: _batch_scatter_slices,
    ops.take_p: _batch_take,
    ops.scatter_p: _batch_scatter,
    find_last_writes_p: _batch_last_writes,
    ops.interval_p: _batch_interval,
    ops.matmul_p: _batch_matmul,
    ops.affine_p: _batch_affine,
    sparse_matmul_p: _batch_columns,
    systems.solve_p: _batch_solve,
    systems.solve_triangular_p: _batch_solve,
    ops.nll_loss_p: _batch_nll_loss,
}
