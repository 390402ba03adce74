"""Matrix products."""

import functools
import math

import numpy as np

from ..primitive import Linear, Primitive, Value
from ..promotion import Operand, promote
from ..tensor import Tensor
from . import sparse
from .joining import diagonal
from .reductions import sum
from .shape import expand_dims, moveaxis, ravel, reshape, squeeze
from .summation import sum_p

# For Y = A B, the gradient of A is G Bᵀ and that of B is Aᵀ G.
matmul_p = Linear("matmul", np.matmul, lambda g, y, a, b: g @ b.mT, lambda g, y, a, b: a.mT @ g)


_get_cached_ones = functools.lru_cache(16)(np.ones)


def _sum_rows(g: Value) -> Value:
    """Sum over axis 0. For small arrays, a product with ones is three times as fast as a sum."""
    if type(g) is np.ndarray and len(g) < 512:
        return _get_cached_ones(len(g), g.dtype).dot(g)
    return sum_p.apply_in_rule(g, axis=(0,), keepdims=False)


# x Wᵀ + b for a batch of rows x. It dominates a network, so it is a single node on the tape.
affine_p = Primitive(
    "affine",
    lambda x, w, b: x.dot(w.T) + b,
    vjp=[
        lambda g, y, x, w, b: g.dot(w),
        lambda g, y, x, w, b: g.T.dot(x),
        lambda g, y, x, w, b: _sum_rows(g),
    ],
    jvp=[
        lambda t, y, x, w, b: t.dot(w.T),
        lambda t, y, x, w, b: x.dot(t.T),
        lambda t, y, x, w, b: t,
    ],
)


def matmul(a: Operand, b: Operand) -> Tensor:
    """Return `a @ b` by NumPy's rules: a vector is a row or a column, and batch axes broadcast.
    Either factor may be a SciPy sparse matrix."""
    if sparse.is_sparse(a) or sparse.is_sparse(b):
        return sparse.mm(a, b)
    a, b = promote(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul cannot multiply shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.ndim == 1:
        return squeeze(matmul_p.apply((expand_dims(a, 0), b), {}), -2)
    if a.ndim > 2 and b.ndim == 2 and a.array.size:  # one GEMM is faster than a batch of small ones
        rows = matmul_p.apply((reshape(a, (-1, len(b))), b), {})
        return reshape(rows, (*a.shape[:-1], b.shape[1]))
    return matmul_p.apply((a, b), {})


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x Wᵀ + b over the last axis of `x`, for a `weight` W of shape (out, in)."""
    if bias is None:
        return matmul(x, weight.T)
    if x.array.ndim == 2:
        return affine_p.apply((x, weight, bias), {})
    rows = reshape(x, (-1, weight.shape[1]))
    return reshape(linear(rows, weight, bias), (*x.shape[:-1], len(weight)))


def dot(a: Operand, b: Operand) -> Tensor:
    """Sum products over the last axis of `a` and the second-to-last of `b`, as NumPy's `dot`."""
    a, b = promote(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    columns = moveaxis(b, -2, 0)
    matrix = reshape(columns, (len(columns), math.prod(columns.shape[1:])))
    return reshape(matmul(a, matrix), a.shape[:-1] + columns.shape[1:])


def outer(a: Operand, b: Operand) -> Tensor:
    """Return the outer product of the flattened `a` and `b`."""
    a, b = promote(a, b)
    return reshape(a, (-1, 1)) * ravel(b)


def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum of diagonal number `offset` in the plane of `axis1` and `axis2`."""
    return sum(diagonal(x, offset, axis1, axis2), -1)
