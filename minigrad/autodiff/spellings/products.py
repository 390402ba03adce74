"""PyTorch's matrix products, distances and statistics."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from .. import ops
from ..promotion import Operand, as_floating, promote
from ..tensor import Tensor, as_tensor
from .ambiguous import std, var
from .keywords import accept_keywords, accept_reduction_keywords, mean

inverse, pinverse, matrix_power = ops.linalg.inv, ops.linalg.pinv, ops.linalg.matrix_power
det, slogdet = ops.linalg.det, ops.linalg.slogdet


def logdet(x: Operand) -> Tensor:
    """Return the logarithm of the determinant, which is NaN if that is negative."""
    sign, log_magnitude = slogdet(x)
    return ops.select(sign < 0, math.nan, log_magnitude)


def _multiply_exactly(name: str, a: Operand, b: Operand, ndims: tuple[int, int]) -> Tensor:
    """Return `a @ b` for operands with `ndims` axes, without broadcasting."""
    if ops.sparse.is_sparse(a):
        return ops.matmul(a, b)
    a, b = promote(a, b)
    if (a.ndim, b.ndim) != ndims or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"{name} needs operands of {ndims[0]} and {ndims[1]} axes and equal batch sizes, not "
            f"shapes {a.shape} and {b.shape}. `a @ b` takes any number of axes, and broadcasts."
        )
    return ops.matmul(a, b)


def mm(a: Operand, b: Operand) -> Tensor:
    """Return the product of two matrices."""
    return _multiply_exactly("mm", a, b, (2, 2))


def mv(a: Operand, b: Operand) -> Tensor:
    """Return the product of a matrix and a vector."""
    return _multiply_exactly("mv", a, b, (2, 1))


def bmm(a: Operand, b: Operand) -> Tensor:
    """Return the products of two batches of matrices."""
    return _multiply_exactly("bmm", a, b, (3, 3))


def _add_scaled(x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return alpha * product + beta * x if beta else alpha * product  # with beta = 0, x may be NaN


def addmm(x: Tensor, a: Operand, b: Operand, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta` · x + `alpha` · mm(a, b)."""
    return _add_scaled(x, mm(a, b), beta, alpha)


def baddbmm(x: Tensor, a: Operand, b: Operand, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta` · x + `alpha` · bmm(a, b)."""
    return _add_scaled(x, bmm(a, b), beta, alpha)


def einsum(subscripts: str, *operands: Any, optimize: object = False) -> Tensor:
    """NumPy's `einsum`. As in PyTorch, the operands may also be one list of Tensors."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple) and "," in subscripts:
        operands = tuple(operands[0])
    return ops.einsum(subscripts, *operands)


def kron(a: Operand, b: Operand) -> Tensor:
    """Return the Kronecker product: each entry of `a` times a block `b`."""
    a, b = promote(a, b)
    ndim = max(a.ndim, b.ndim)
    outer_shape, inner_shape = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    blocks = a.reshape([k for n in outer_shape for k in (n, 1)])
    blocks = blocks * b.reshape([k for n in inner_shape for k in (1, n)])
    return blocks.reshape([n * m for n, m in zip(outer_shape, inner_shape)])


@accept_keywords
def cross(a: Operand, b: Operand, axis: int | None = None) -> Tensor:
    """Return the cross products along `dim`; by default, along the only axis of length 3."""
    a, b = ops.broadcast_arrays(*promote(a, b))
    if axis is None and a.shape.count(3) == 1:
        axis = a.shape.index(3)
    if axis is None or a.size(axis) != 3:
        raise ValueError(f"cross needs a dim of length 3, not dim={axis} for shape {a.shape}")
    return ops.roll(a * ops.roll(b, -1, axis) - ops.roll(a, -1, axis) * b, -1, axis)


def norm(x: Operand, p: Any = None, dim: Any = None, keepdim: bool = False, **numpy: Any) -> Tensor:
    """Return the `p`-norm of all the entries along `dim`, as of one vector; by default, Euclidean.

    With NumPy's keywords `ord` or `axis`, two axes are a matrix. The gradient at 0 is 0.
    """
    keepdim = numpy.pop("keepdims", keepdim)
    if numpy or p is None or isinstance(p, str):
        return ops.linalg.norm(x, **{"ord": p, "axis": dim, "keepdims": keepdim} | numpy)
    x = as_tensor(x)
    axes = range(x.ndim) if dim is None else normalize_axis_tuple(dim, x.ndim)
    if p == 2 or len(axes) == 1:
        return ops.norm(x, None if p == 2 else p, dim, keepdim)
    moved = ops.moveaxis(x, axes, range(len(axes)))
    rows = moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
    norms = ops.norm(rows, p, 0)
    return ops.expand_dims(norms, tuple(axes)) if keepdim else norms


def vector_norm(x: Operand, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Return the `ord`-norm of all the entries along `dim`, as of one vector."""
    return norm(x, ord, dim, keepdim)


def dist(a: Operand, b: Operand, p: float = 2) -> Tensor:
    """Return the `p`-norm of a - b."""
    return norm(ops.subtract(a, b), p)


def cdist(x1: Tensor, x2: Tensor, p: float = 2) -> Tensor:
    """Return the `p`-norm distance between each row of `x1` and each row of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"cdist needs rows of one length, not shapes {x1.shape} and {x2.shape}")
    return ops.norm(x1[..., None, :] - x2[..., None, :, :], p, -1)


@accept_reduction_keywords
def count_nonzero(x: Operand, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the number of nonzero entries along `dim`."""
    return ops.sum(as_tensor(x, bool), axis, keepdims)


def var_mean(x: Operand, dim: Any = None, *, keepdim: bool = False, **options: Any) -> Any:
    """Return the variance, by default divided by n - 1, and the mean."""
    return var(x, dim=dim, keepdim=keepdim, **options), mean(x, dim, keepdim)


def std_mean(x: Operand, dim: Any = None, *, keepdim: bool = False, **options: Any) -> Any:
    """Return the square root of `var_mean`'s variance, and the mean."""
    return std(x, dim=dim, keepdim=keepdim, **options), mean(x, dim, keepdim)


def cov(x: Operand, *, correction: int = 1) -> Tensor:
    """Return the covariance matrix of the rows of `x`, divided by n - `correction`."""
    rows = ops.atleast_2d(as_floating(x))
    if rows.ndim > 2:
        raise ValueError(f"cov needs a vector or a matrix, not shape {rows.shape}")
    deviations = ops.center(rows, axis=(1,))
    return ops.squeeze(deviations @ deviations.T / max(rows.shape[1] - correction, 0))


def corrcoef(x: Operand) -> Tensor:
    """Return the matrix of the correlation coefficients of the rows of `x`."""
    covariance = ops.atleast_2d(cov(x))
    deviations = ops.sqrt(ops.diagonal(covariance))
    return ops.squeeze(ops.clip(covariance / ops.outer(deviations, deviations), -1, 1))
