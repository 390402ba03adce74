"""The Cholesky, QR and symmetric eigenvalue decompositions.

`cholesky` and `eigh` are functions of (A + Aᵀ) / 2, so their gradients are symmetric.
"""

from typing import NamedTuple

import numpy as np

from ....checks import check_choice
from ...multi_output import MultiOutputPrimitive
from ...primitive import Primitive, Value, multiply_no_nan
from ...promotion import Operand
from ...tensor import Tensor
from ..joining import concatenate, pad
from ..piecewise import select, triu
from . import lapack
from .systems import as_matrices, solve_system, substitute

type Results = tuple[Value, ...]


def symmetrize(a: Value) -> Value:
    return 0.5 * (a + a.mT)


# Cholesky: A = L Lᵀ gives L⁻¹ dA L⁻ᵀ = L⁻¹ dL + (L⁻¹ dL)ᵀ, and L⁻¹ dL is lower triangular.


def _take_lower_half(a: Value) -> Value:
    """Return Φ(A): the lower triangle of A, with half of its diagonal."""
    n = a.shape[-1]
    return a * (np.tri(n, dtype=a.dtype) - np.eye(n, dtype=a.dtype) / 2)


def _compute_cholesky_jvp(t: Value, L: Value, a: Value) -> Value:
    return L @ _take_lower_half(substitute(L, substitute(L, symmetrize(t), True).mT, True))


def _compute_cholesky_vjp(g: Value, L: Value, a: Value) -> Value:
    half = _take_lower_half(L.mT @ g)
    return symmetrize(substitute(L.mT, substitute(L.mT, half, False).mT, False))


cholesky_p = Primitive(
    "cholesky", lapack.compute_cholesky, [_compute_cholesky_vjp], [_compute_cholesky_jvp]
)


def cholesky(a: Operand, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L with A = L Lᵀ, or with `upper`, Lᵀ.

    Raises:
        LinAlgError: A is not symmetric positive definite.
    """
    L = cholesky_p(as_matrices(a, "cholesky"))
    return L.mT if upper else L


def cho_solve(c_and_lower: tuple[Operand, bool], b: Operand) -> Tensor:
    """Return A⁻¹ B from a Cholesky factor of A, as in `cho_solve((cholesky(a), True), b)`.

    Args:
        c_and_lower: The factor, and whether it is lower triangular, as in SciPy.
        b: B, of shape (n,) or (..., n, k).
    """
    if not isinstance(c_and_lower, tuple) or len(c_and_lower) != 2:
        raise TypeError("c_and_lower must be a tuple, as in cho_solve((cholesky(a), True), b)")
    factor, lower = c_and_lower

    def solve_matrices(factor: Tensor, b: Tensor) -> Tensor:
        L = factor if lower else factor.mT
        return substitute(L.mT, substitute(L, b, True), False)

    return solve_system(solve_matrices, factor, b, "cho_solve")


# Eigenvalues: A = V diag(w) Vᵀ. With M = Vᵀ dA V, dw = diag(M) and dV = V (Mᵢⱼ / (wⱼ - wᵢ)).


def divide_by_gaps(m: Value, w: Value) -> Value:
    """Return Mᵢⱼ / (wⱼ - wᵢ), with 0 on the diagonal and wherever Mᵢⱼ is 0."""
    gaps = w[..., None, :] - w[..., :, None] + np.diag(np.full(w.shape[-1], np.inf, w.dtype))
    return multiply_no_nan.apply_in_rule(m, 1 / gaps)


def _compute_eigenvector_jvp(t: Value, results: Results, a: Value) -> Value:
    w, v = results
    return v @ divide_by_gaps(v.mT @ symmetrize(t) @ v, w)


def _compute_eigenvector_vjp(g: Value, results: Results, a: Value) -> Value:
    w, v = results
    return v @ symmetrize(divide_by_gaps(v.mT @ g, w)) @ v.mT


eigh_p = MultiOutputPrimitive(
    "eigh",
    lapack.require_arrays(lambda a: np.linalg.eigh(lapack.check_symmetric(lapack.check_finite(a)))),
    vjp=[[lambda g, wv, a: (wv[1] * g[..., None, :]) @ wv[1].mT], [_compute_eigenvector_vjp]],
    jvp=[[lambda t, wv, a: (wv[1] * (t @ wv[1])).sum(-2)], [_compute_eigenvector_jvp]],
)


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(a: Operand, UPLO: str | None = None) -> EighResult:
    """Return the eigenvalues of a symmetric A in ascending order, and its eigenvectors as columns.

    The eigenvectors of a repeated eigenvalue have no derivative: theirs is infinite or NaN.

    Args:
        a: A, of shape (..., n, n).
        UPLO: "L" or "U" reads only the lower or the upper triangle of `a`.

    Raises:
        LinAlgError: A is not finite; or it is not symmetric, and `UPLO` is None.
    """
    a = as_matrices(a, "eigh")
    if UPLO is not None:
        check_choice("UPLO", UPLO := UPLO.upper(), ("L", "U"))
        is_lower = np.tri(a.shape[-1], dtype=bool)
        a = select(is_lower if UPLO == "L" else is_lower.T, a, a.mT)
    return EighResult(*eigh_p(a))


def eigvalsh(a: Operand, UPLO: str | None = None) -> Tensor:
    """Return the eigenvalues of `eigh`."""
    return eigh(a, UPLO).eigenvalues


# QR: A = Q R, for a tall A. With X = dA R⁻¹, QᵀX = QᵀdQ + dR R⁻¹, which is the sum of a
# skew-symmetric matrix and an upper triangular one.


def _take_upper_part(m: Value) -> Value:
    """Return the upper triangular U for which M - U is skew-symmetric."""
    return _take_lower_half(m + m.mT).mT


def _compute_q_jvp(t: Value, results: Results, a: Value, complete: bool) -> Value:
    q, r, *_ = results
    x = substitute(r.mT, t.mT, True).mT
    return x - q @ _take_upper_part(q.mT @ x)


def _compute_r_jvp(t: Value, results: Results, a: Value, complete: bool) -> Value:
    q, r, *_ = results
    return _take_upper_part(substitute(r.mT, t.mT @ q, True).mT) @ r


def _compute_q_vjp(g: Value, results: Results, a: Value, complete: bool) -> Value:
    q, r, *_ = results
    return substitute(r, (g - 2 * q @ symmetrize(_take_lower_half(g.mT @ q))).mT, False).mT


def _compute_r_vjp(g: Value, results: Results, a: Value, complete: bool) -> Value:
    q, r, *_ = results
    return 2 * q @ substitute(r, symmetrize(_take_lower_half(r @ g.mT)), False).mT


@lapack.require_arrays
def _compute_qr(a: np.ndarray, complete: bool) -> Results:
    """Return the reduced Q and R, and with `complete`, the remaining columns of the square Q."""
    (q, r), n = np.linalg.qr(a, "complete" if complete else "reduced"), a.shape[-1]
    return (q[..., :n], r[..., :n, :], q[..., n:]) if complete else (q, r)


qr_p = MultiOutputPrimitive(
    "qr", _compute_qr, [[_compute_q_vjp], [_compute_r_vjp]], [[_compute_q_jvp], [_compute_r_jvp]]
)

# The orthogonal complement C of Q, which a factorization has computed. QᵀC = 0 gives
# dC = -Q dQᵀ C, up to a rotation of C within its own span.
complement_p = Primitive(
    "complement",
    lambda q, c: c.copy(),
    vjp=[lambda g, c, q, _: -c @ (g.mT @ q), None],
    jvp=[lambda t, c, q, _: -q @ (t.mT @ c), None],
)


def complete_basis(q: Tensor, complement: Tensor) -> Tensor:
    """Return the square orthogonal matrix [Q, C], with the derivative of the constant C."""
    return concatenate([q, complement_p(q, complement)], -1)


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(a: Operand, mode: str = "reduced") -> QRResult | Tensor:
    """Return Q with orthonormal columns and an upper triangular R, such that A = Q R.

    Args:
        a: A, of shape (..., m, n). For derivatives, its first min(m, n) columns must be
            linearly independent.
        mode: "reduced" gives Q min(m, n) columns, and "r" returns R alone. "complete" gives Q m
            columns; the additional ones are differentiable only as a subspace.
    """
    check_choice("mode", mode, ("reduced", "complete", "r"))
    a = as_matrices(a, "qr", is_square=False)
    m, n = a.shape[-2:]
    q, r, *complement = qr_p(a[..., :m] if m < n else a, complete=mode == "complete" and m > n)
    if m < n:
        r = triu(q.mT @ a)
    if complement:
        q, r = (
            complete_basis(q, *complement),
            pad(r, [(0, 0)] * (a.ndim - 2) + [(0, m - n), (0, 0)]),
        )
    return r if mode == "r" else QRResult(q, r)
