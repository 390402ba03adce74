"""Linear systems, inverses and determinants. In each rule, t is a tangent and g a gradient."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...multi_output import MultiOutputPrimitive
from ...primitive import Primitive, Value
from ...promotion import Operand, promote
from ...tensor import Tensor, as_tensor
from ..piecewise import select
from ..shape import broadcast_to, copy
from . import lapack


def as_matrices(a: Operand, function_name: str, *, is_square: bool = True) -> Tensor:
    """Return `a` as a floating matrix, or a stack of them. Raise ValueError for another shape."""
    a = as_tensor(a)
    if a.ndim < 2 or (is_square and a.shape[-2] != a.shape[-1]):
        expected = "(..., n, n)" if is_square else "(..., m, n)"
        raise ValueError(f"{function_name} needs a matrix of shape {expected}, not {a.shape}")
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def solve_system(
    solve_matrices: Callable[[Tensor, Tensor], Tensor],
    a: Operand,
    b: Operand,
    function_name: str,
    *,
    is_square: bool = True,
) -> Tensor:
    """Check the operands of A X = B, and return `solve_matrices(A, B)`. A vector is a column."""
    a, b = promote(a, b)
    a = as_matrices(a, function_name, is_square=is_square)
    b = as_tensor(b, a.dtype)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != (row_count := a.shape[-2]):
        raise ValueError(
            f"{function_name} with a of shape {a.shape} needs b of shape ({a.shape[-2]},) or (..., "
            f"{a.shape[-2]}, k), not {b.shape}. Write a stack of vectors as b[..., None]."
        )
    if b.ndim == 1:
        return solve_matrices(a, b.reshape(row_count, 1))[..., 0]
    return solve_matrices(a, b)


def _multiply_transposed(a: Value, b: Value) -> Value:
    """Return A Bᵀ. For two columns, broadcasting is several times as fast as `matmul`."""
    return a * b.mT if a.shape[-1] == 1 else a @ b.mT


# A X = B gives dX = A⁻¹ (dB - dA X).
solve_p: Primitive = Primitive(
    "solve",
    lapack.solve,
    vjp=[
        lambda g, x, a, b: _multiply_transposed(-solve_p.apply_in_rule(a.mT, g), x),
        lambda g, x, a, b: solve_p.apply_in_rule(a.mT, g),
    ],
    jvp=[
        lambda t, x, a, b: -solve_p.apply_in_rule(a, t @ x),
        lambda t, x, a, b: solve_p.apply_in_rule(a, t),
    ],
)


def solve(a: Operand, b: Operand) -> Tensor:
    """Return the solution X of A X = B.

    Args:
        a: A, of shape (..., n, n).
        b: B, of shape (n,) or (..., n, k).

    Raises:
        LinAlgError: A is singular.
    """
    return solve_system(solve_p, a, b, "solve")


def substitute(a: Value, b: Value, lower: bool) -> Value:
    """Return A⁻¹ B for a triangular A, by forward or back substitution."""
    return solve_triangular_p.apply_in_rule(a, b, lower=lower)


def _get_triangle(a: Value, lower: bool) -> Value:
    return np.tril(a) if lower else np.triu(a)


# The rules of `solve`, restricted to the triangle that is read.
solve_triangular_p = Primitive(
    "solve_triangular",
    lapack.solve_triangular,
    vjp=[
        lambda g, x, a, b, lower: _get_triangle(
            _multiply_transposed(-substitute(a.mT, g, not lower), x), lower
        ),
        lambda g, x, a, b, lower: substitute(a.mT, g, not lower),
    ],
    jvp=[
        lambda t, x, a, b, lower: -substitute(a, _get_triangle(t, lower) @ x, lower),
        lambda t, x, a, b, lower: substitute(a, t, lower),
    ],
)


def solve_triangular(
    a: Operand, b: Operand, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """Return the solution X of A X = B for a triangular A, as `scipy.linalg.solve_triangular`.

    Args:
        a: A, of shape (..., n, n). The other triangle is ignored.
        b: B, of shape (n,) or (..., n, k).
        trans: 1 or "T" solves Aᵀ X = B.
        lower: Whether A is lower triangular, as the result of `cholesky` is.
        unit_diagonal: Whether to take the diagonal of A as 1.

    Raises:
        LinAlgError: The diagonal of A contains 0.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 'N' or 'T', not {trans!r}")

    def solve_matrices(a: Tensor, b: Tensor) -> Tensor:
        if unit_diagonal:
            a = select(np.eye(a.shape[-1], dtype=bool), 1, a)
        return (
            substitute(a, b, bool(lower)) if trans in (0, "N") else substitute(a.mT, b, not lower)
        )

    return solve_system(solve_matrices, a, b, "solve_triangular")


inv_p = Primitive(
    "inv", lapack.invert, vjp=[lambda g, y, a: -y.mT @ g @ y.mT], jvp=[lambda t, y, a: -y @ t @ y]
)


def inv(a: Operand) -> Tensor:
    """Return A⁻¹. Raise LinAlgError if A is singular. `solve` is more accurate than A⁻¹ B."""
    return inv_p(as_matrices(a, "inv"))


def matrix_power(a: Operand, n: int) -> Tensor:
    """Return Aⁿ for an integer `n`, by repeated squaring."""
    a, n = as_matrices(a, "matrix_power"), operator.index(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n <= 1:
        return copy(a if n else broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    power = matrix_power(a @ a, n // 2)
    return power @ a if n % 2 else power


def _compute_inner_product(a: Value, b: Value) -> Value:
    """Return tr(Aᵀ B)."""
    return (a * b).sum((-2, -1))


def _differentiate_cofactors(t: Value, c: Value, a: Value) -> Value:
    """This is a product with the Hessian of det, which is symmetric, so it serves both passes."""
    inverse = inv_p.apply_in_rule(a).mT
    return _compute_inner_product(c, t)[..., None, None] * inverse - c @ t.mT @ inverse


cofactors_p = Primitive(
    "cofactors", lapack.compute_cofactors, [_differentiate_cofactors], [_differentiate_cofactors]
)
# Jacobi's formula: the gradient of det A is the matrix of cofactors.
det_p = Primitive(
    "det",
    lapack.require_arrays(np.linalg.det),
    vjp=[lambda g, y, a: g[..., None, None] * cofactors_p.apply_in_rule(a)],
    jvp=[lambda t, y, a: _compute_inner_product(cofactors_p.apply_in_rule(a), t)],
)
slogdet_p = MultiOutputPrimitive(
    "slogdet",
    lapack.compute_slogdet,
    vjp=[[], [lambda g, results, a: g[..., None, None] * inv_p.apply_in_rule(a.mT)]],
    jvp=[[], [lambda t, results, a: _compute_inner_product(inv_p.apply_in_rule(a.mT), t)]],
)


def det(a: Operand) -> Tensor:
    """Return det A. At a singular A, it has a gradient, and higher derivatives raise
    LinAlgError."""
    return det_p(as_matrices(a, "det"))


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(a: Operand) -> SlogdetResult:
    """Return the sign of det A and log |det A|, which does not overflow. For a singular A they are
    0 and -∞, and the derivative raises LinAlgError."""
    return SlogdetResult(*slogdet_p(as_matrices(a, "slogdet")))
