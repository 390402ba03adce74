"""The product of a constant SciPy sparse matrix and a Tensor, as in a graph network.

For a matrix A whose k-th nonzero is aₖ, at row rₖ and column cₖ, the product Y = A X is

    Y[rₖ] += aₖ X[cₖ]    for each k

which is a gather and a scatter-add. Time and memory are linear in the number of nonzeros. The
transpose is the same product with r and c exchanged.
"""

import math
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.sparse import coo_array

from ..primitive import Linear, Value
from ..promotion import Operand, as_floating
from ..tensor import Tensor, as_tensor, wrap_array
from .indexing import scatter_p, take_p
from .shape import reshape, swapaxes
lazy from .sparse_tensor import SparseTensor

__all__ = ["mm", "sparse_coo_tensor"]

type SparseMatrix = Any  # a SciPy sparse array or matrix, in any format


class SparseShapeError(ValueError):
    """The dense factor does not fit the sparse one, as when it has only some of a graph's nodes."""


def _compute_product(x: Value, values: Value, rows: Value, columns: Value, row_count: int) -> Value:
    if type(x) is np.ndarray:  # SciPy's loop is many times faster than `np.add.at`
        return coo_array((values, (rows, columns)), (row_count, len(x))) @ x
    return scatter_p.apply(
        (values[:, None] * take_p.apply((x, columns), {}), rows), {"length": row_count}
    )


def _transpose_product(
    g: Value, y: Value, x: Value, values: Value, rows: Value, columns: Value, row_count: int
) -> Value:
    return sparse_matmul_p.apply_in_rule(g, values, columns, rows, row_count=len(x))


sparse_matmul_p: Linear = Linear(
    "sparse_matmul", _compute_product, _transpose_product, None, None, None
)


def mm(a: SparseMatrix | Operand, b: SparseMatrix | Operand) -> Tensor:
    """Return `a @ b`, where one factor is a SciPy sparse matrix, in the dtype of the other.

    The dense factor is a vector, a matrix or a stack of matrices. Only it gets a gradient.

    Raises:
        TypeError: Both factors are sparse, or the sparse one is complex.
        ValueError: The shapes do not match.
    """
    is_left_sparse = is_sparse(a)
    if not is_left_sparse and not is_sparse(b):
        return as_tensor(a) @ b
    matrix: SparseMatrix = a if is_left_sparse else b
    x = as_floating(b if is_left_sparse else a)
    if matrix.dtype.kind not in "fiub":
        raise TypeError(f"a sparse matrix must contain real numbers, not {matrix.dtype}")
    left, right = (matrix.shape, x.shape) if is_left_sparse else (x.shape, matrix.shape)
    if matrix.ndim != 2 or not x.ndim or left[-1] != right[-min(len(right), 2)]:
        raise SparseShapeError(
            f"the sparse product cannot multiply shapes {left} and {right}. If the rows of X are "
            "the nodes of a graph, Trainer needs all of them in one batch: batch_size=None."
        )
    if is_left_sparse:
        return _multiply_along_axis(matrix, x, max(x.ndim - 2, 0))
    return _multiply_along_axis(matrix.T, x, x.ndim - 1)


def _multiply_along_axis(matrix: SparseMatrix, x: Tensor, axis: int) -> Tensor:
    entries, row_count = matrix.tocoo(), matrix.shape[0]
    arrays = entries.data.astype(x.dtype), *[index.astype(np.int64) for index in entries.coords]
    x = swapaxes(x, 0, axis) if axis else x
    inputs = reshape(x, (len(x), math.prod(x.shape[1:]))), *map(wrap_array, arrays)
    y = reshape(sparse_matmul_p.apply(inputs, {"row_count": row_count}), (row_count, *x.shape[1:]))
    return swapaxes(y, 0, axis) if axis else y


def sparse_coo_tensor(
    indices: Operand,
    values: Operand,
    size: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> SparseMatrix:
    """Return a `scipy.sparse.coo_array`, from the arguments of PyTorch's function.

    Args:
        indices: The rows and the columns of the nonzeros, with shape (2, count).
        values: Their values, which are constants. Values at the same position add up.
        size: The shape; by default the smallest that holds `indices`.
        dtype: By default that of `values`.

    Raises:
        GradientError: `values` requires a gradient.
        ValueError: The shapes of the arguments do not match.
    """
    positions, data = np.asarray(as_tensor(indices)), np.asarray(as_tensor(values), dtype)
    if data.ndim != 1 or positions.shape != (2, len(data)):
        raise ValueError(
            f"indices must have shape (2, count) and values (count,), not {positions.shape} and "
            f"{data.shape}"
        )
    return SparseTensor((data, tuple(positions)), None if size is None else tuple(size))


def is_sparse(x: object) -> bool:
    """Return whether `x` is a SciPy sparse matrix, without importing SciPy."""
    return not isinstance(x, Tensor) and hasattr(x, "tocoo")


def is_scipy_product(frame: FrameType) -> bool:
    """Return whether `frame` is SciPy's code for `sparse @ operand`.

    SciPy ignores NumPy's override protocols. It converts the operand to an array, and defers to
    `operand.__rmatmul__` only if that gives an object array without axes.
    """
    return (
        frame.f_code.co_name == "_matmul_dispatch"
        and frame.f_back is not None
        and frame.f_back.f_code.co_name == "__matmul__"
    )
