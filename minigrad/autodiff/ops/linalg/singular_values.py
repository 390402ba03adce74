"""The singular value decomposition, and what is computed from it: least squares and matrix
norms."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...multi_output import MultiOutputPrimitive
from ...primitive import Primitive, Value
from ...promotion import Operand, promote
from ...tensor import Tensor, as_tensor
from .. import reductions
from ..creation import zeros
from ..piecewise import select
from ..shape import expand_dims, moveaxis
from . import lapack
from .factorizations import Results, complete_basis, divide_by_gaps, symmetrize
from .systems import as_matrices, solve_system

# A = U S Vᵀ. With P = Uᵀ dA V,
#
#     ds = diag(P),    dU = U ((P S + S Pᵀ)ᵢⱼ / (sⱼ² - sᵢ²)) + (I - U Uᵀ) dA V S⁻¹.
#
# The rules of V are those of U for Aᵀ = V S Uᵀ.


def _compute_u_jvp(t: Value, u: Value, s: Value, v: Value) -> Value:
    p = u.mT @ (tv := t @ v)
    tangent = u @ divide_by_gaps(2 * symmetrize(p * s[..., None, :]), s * s)
    return tangent if u.shape[-2] == u.shape[-1] else tangent + (tv - u @ p) / s[..., None, :]


def _compute_u_vjp(g: Value, u: Value, s: Value, v: Value) -> Value:
    p = u.mT @ g
    left = u @ (2 * symmetrize(divide_by_gaps(p, s * s)) * s[..., None, :])
    return (left if u.shape[-2] == u.shape[-1] else left + (g - u @ p) / s[..., None, :]) @ v.mT


@lapack.require_arrays
def _compute_svd(a: np.ndarray, complete: bool) -> Results:
    """Return the reduced U, s and V, and with `complete`, the remaining columns of U or of V."""
    u, s, vh = np.linalg.svd(lapack.check_finite(a), complete)
    k, larger = s.shape[-1], u if a.shape[-2] > a.shape[-1] else vh.mT
    reduced = u[..., :k], s, vh.mT[..., :k]
    return (*reduced, larger[..., k:]) if complete else reduced


svd_p = MultiOutputPrimitive(
    "svd",
    _compute_svd,
    vjp=[
        [lambda g, usv, a, complete: _compute_u_vjp(g, *usv[:3])],
        [lambda g, usv, a, complete: (usv[0] * g[..., None, :]) @ usv[2].mT],
        [lambda g, usv, a, complete: _compute_u_vjp(g, *usv[2::-1]).mT],
    ],
    jvp=[
        [lambda t, usv, a, complete: _compute_u_jvp(t, *usv[:3])],
        [lambda t, usv, a, complete: (usv[0] * (t @ usv[2])).sum(-2)],
        [lambda t, usv, a, complete: _compute_u_jvp(t.mT, *usv[2::-1])],
    ],
)


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Tensor:
    """Return U, the singular values s in descending order, and Vᵀ, such that A = U diag(s) Vᵀ.

    The singular vectors of a repeated singular value have no derivative: theirs is infinite or NaN.

    Args:
        a: A, of shape (..., m, n).
        full_matrices: Whether U and V are square, or have min(m, n) columns. The additional
            columns are differentiable only as a subspace.
        compute_uv: False returns s alone.

    Raises:
        LinAlgError: A is not finite.
    """
    if not compute_uv:
        return svdvals(a)
    a = as_matrices(a, "svd", is_square=False)
    m, n = a.shape[-2:]
    u, s, v, *complement = svd_p(a, complete=bool(full_matrices) and m != n)
    if complement:
        u, v = (complete_basis(u, *complement), v) if m > n else (u, complete_basis(v, *complement))
    return SVDResult(u, s, v.mT)


def svdvals(a: Operand) -> Tensor:
    """Return the singular values of A in descending order."""
    return svd_p(as_matrices(a, "svdvals", is_square=False), complete=False)[1]


def _compute_pinv_jvp(t: Value, p: Value, a: Value, _: Value) -> Value:
    """dP = -P dA P + P Pᵀ dAᵀ (I - A P) + (I - P A) dAᵀ Pᵀ P, for a tall A of constant rank
    (Golub and Pereyra, 1973). No product has the m × m shape of A P."""
    left, right = p @ p.mT @ t.mT, t.mT @ p.mT @ p
    return -(p @ t) @ p + left - (left @ a) @ p + right - (p @ a) @ right


def _compute_pinv_vjp(g: Value, p: Value, a: Value, _: Value) -> Value:
    left, right = g.mT @ (p @ p.mT), p.mT @ (p @ g.mT)
    return -p.mT @ (g @ p.mT) + left - a @ (p @ left) + right - right @ (p @ a)


# The pseudoinverse P of A, given its value. Unlike the rules of the singular vectors from which P
# is computed, these hold for repeated and zero singular values.
pinv_p = Primitive(
    "pinv", lambda a, p: p.copy(), [_compute_pinv_vjp, None], [_compute_pinv_jvp, None]
)


def _compute_pinv(a: Tensor, rcond: float | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pseudoinverse, the rank and the singular values of A."""
    m, n = a.shape[-2:]
    if m < n:
        p, rank, s = _compute_pinv(a.mT, rcond)
        return p.mT, rank, s
    epsilon = float(np.finfo(a.dtype).eps)
    cutoff = m * epsilon if rcond is None else rcond if rcond >= 0 else epsilon
    u, s, v = svd_p(a, complete=False)
    is_nonzero = s > cutoff * s[..., :1]
    p = (v / select(is_nonzero, s, np.inf)[..., None, :]) @ u.mT
    return pinv_p(a, p), reductions.sum(is_nonzero, -1), s


def pinv(a: Operand, rcond: float | None = None, *, rtol: float | None = None) -> Tensor:
    """Return the pseudoinverse of A. Its derivative assumes that the rank of A stays constant.

    Args:
        a: A, of shape (..., m, n).
        rcond: Singular values below this fraction of the largest count as 0; by default
            max(m, n) times the machine epsilon.
        rtol: Another name for `rcond`.
    """
    return _compute_pinv(as_matrices(a, "pinv", is_square=False), rtol if rcond is None else rcond)[
        0
    ]


def lstsq(
    a: Operand, b: Operand, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Minimize ‖A X - B‖. If the minimizer is not unique, choose the one with the least norm.

    Args:
        a: A, of shape (..., m, n).
        b: B, of shape (m,) or (..., m, k).
        rcond: As in `pinv`.

    Returns:
        X; the sum of squared residuals for each column of B, which is empty unless m > n; the rank
        of A; and its singular values.

    Raises:
        LinAlgError: A is not finite.
    """
    a, b = promote(a, b)
    a = as_matrices(a, "lstsq", is_square=False)
    p, rank, s = _compute_pinv(a, rcond)
    x = solve_system(lambda a, b: p @ b, a, b, "lstsq", is_square=False)
    if a.shape[-2] <= a.shape[-1]:
        return x, zeros(*a.shape[:-2], 0, dtype=a.dtype), rank, s
    residuals = a @ x[..., None] - b[:, None] if b.ndim == 1 else a @ x - b
    return x, reductions.sum(residuals**2, -2), rank, s


def norm(
    x: Operand, ord: float | str | None = None, axis: reductions.Axes = None, keepdims: bool = False
) -> Tensor:
    """Return a vector norm, or for two axes a matrix norm: "fro", "nuc", ±1, ±2 or ±inf."""
    if ord is None or ord == "fro":
        return reductions.norm(x, ord, axis, keepdims)
    x = as_tensor(x)
    if len(axes := normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)) != 2:
        return reductions.norm(x, ord, axis, keepdims)
    a = as_matrices(moveaxis(x, axes, (-2, -1)), "norm", is_square=False)
    if ord == "nuc":
        result = reductions.sum(svdvals(a), -1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        values = (
            svdvals(a) if abs(ord) == 2 else reductions.sum(abs(a), -2 if abs(ord) == 1 else -1)
        )
        result = (reductions.max if ord > 0 else reductions.min)(values, -1)
    else:
        raise ValueError(f"ord={ord!r} is not a matrix norm: use 'fro', 'nuc', ±1, ±2 or ±inf")
    return expand_dims(result, axes) if keepdims else result
