"""The forward computations of `linalg`, on arrays.

NumPy loops over a stack of matrices in C, but factorizes anew for every call. A likelihood and its
gradient need two solves, the determinant and the inverse of one matrix, so a single large matrix
goes to LAPACK directly, and its factorization is reused.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
lazy from scipy.linalg import get_lapack_funcs
lazy from threadpoolctl import ThreadpoolController

MIN_REUSED_ORDER = 32  # below it, a factorization costs less than the calls that would reuse it
MAX_CACHED_ORDER = 1024  # limits the memory that stays allocated after a call
# NumPy and SciPy each have a BLAS whose threads spin after a call. Up to this order, their
# competition for the cores costs several times what threads gain.
MAX_SERIAL_ORDER = 500
_thread_limit_lock = threading.RLock()  # the limit is the process's
MAX_ASYMMETRY = 1e-3  # relative to the largest entry; far above any rounding error


def require_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as the `forward` of a primitive that compiled code calls in Python.

    The compiler first calls a `forward` on Tensors, which NumPy would dispatch back to the same
    primitive. Converting them to arrays ends that attempt.
    """

    @functools.wraps(function)
    def forward(*operands: np.ndarray, **params: object) -> Any:
        arrays = list(map(np.asarray, operands))
        if arrays[0].ndim < 2 or not MIN_REUSED_ORDER <= arrays[0].shape[-1] <= MAX_SERIAL_ORDER:
            return function(*arrays, **params)
        with _thread_limit_lock, _get_blas_controller().limit(limits=1):
            return function(*arrays, **params)

    return forward


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    get_lapack_funcs("potrf")  # loads SciPy's library, so that the controller finds it
    return ThreadpoolController().select(user_api="blas")


class Factorization(NamedTuple):
    """P A = L U; or, if there are no `pivots`, A = Uᵀ U."""

    matrix: np.ndarray
    factors: np.ndarray
    pivots: np.ndarray | None


_last_factorization: list[Factorization] = []  # a cache of at most one entry


def _factorize(a: np.ndarray) -> Factorization | None:
    """Factorize a single large matrix. Return None for any other `a`, or if it is singular."""
    if a.ndim != 2 or len(a) < MIN_REUSED_ORDER:
        return None
    for last in _last_factorization.copy():
        if last.matrix.dtype == a.dtype and np.array_equal(last.matrix, a):
            return last
    potrf, getrf = get_lapack_funcs(("potrf", "getrf"), (a,))
    pivots, status = None, 1
    if np.array_equal(a, a.T):
        factors, status = potrf(a.T)
    if status:
        factors, pivots, status = getrf(a)
    if status:
        return None
    if len(a) > MAX_CACHED_ORDER:
        return Factorization(a, factors, pivots)
    _last_factorization[:] = [factorization := Factorization(a.copy(), factors, pivots)]
    return factorization


def _apply_to_columns(solve_columns: Callable[..., np.ndarray], b: np.ndarray) -> np.ndarray:
    """Solve for a stack `b` in one call, with the columns of all its matrices side by side."""
    columns = b.swapaxes(0, -2)
    return solve_columns(columns.reshape(len(columns), -1)).reshape(columns.shape).swapaxes(0, -2)


@require_arrays
def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not b.size or (factorization := _factorize(a)) is None:
        return np.linalg.solve(a, b)
    _, factors, pivots = factorization
    potrs, getrs = get_lapack_funcs(("potrs", "getrs"), (a,))
    if pivots is None:
        return _apply_to_columns(lambda columns: potrs(factors, columns)[0], b)
    # SciPy's wrapper changes the pivots during the call, and other threads may be reading them.
    return _apply_to_columns(lambda columns: getrs(factors, pivots.copy(), columns)[0], b)


@require_arrays
def invert(a: np.ndarray) -> np.ndarray:
    if (factorization := _factorize(a)) is None or factorization.pivots is not None:
        return solve(a, np.eye(a.shape[-1], dtype=a.dtype))
    upper = get_lapack_funcs("potri", (a,))(factorization.factors)[0]
    inverse = np.add(upper, upper.T, order="C")
    np.fill_diagonal(inverse, upper.diagonal())
    return inverse


@require_arrays
def compute_slogdet(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (factorization := _factorize(a)) is None:
        return np.linalg.slogdet(a)
    diagonal, pivots = factorization.factors.diagonal(), factorization.pivots
    logarithm = np.log(abs(diagonal)).sum()
    if pivots is None:
        return np.ones((), a.dtype), 2 * logarithm
    swap_count = int(np.count_nonzero(pivots != np.arange(len(a))))
    return (-1) ** swap_count * np.sign(diagonal).prod(), logarithm


@require_arrays
def compute_cofactors(a: np.ndarray) -> np.ndarray:
    """Return det(A) A⁻ᵀ, or its limit if A is singular."""
    try:
        return np.linalg.det(a)[..., None, None] * invert(a).mT
    except LinAlgError:
        u, s, vh = np.linalg.svd(check_finite(a))
        others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
        return np.linalg.det(u @ vh)[..., None, None] * (u * others) @ vh


@require_arrays
def solve_triangular(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    if not a.diagonal(0, -2, -1).all():
        raise LinAlgError("the triangular matrix is singular: its diagonal contains 0")
    if a.ndim == 2 and b.size:
        trtrs = get_lapack_funcs("trtrs", (a,))
        # LAPACK is column-major, so a row-major matrix is passed as its transpose.
        options = {"lower": not lower, "trans": 1} if a.flags.c_contiguous else {"lower": lower}
        matrix = a.T if a.flags.c_contiguous else a
        return _apply_to_columns(lambda columns: trtrs(matrix, columns, **options)[0], b)
    if lower:  # reversing the rows and the columns makes it upper triangular
        return solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[
            ..., ::-1, :
        ].copy()
    return np.linalg.solve(np.triu(a), b)  # which needs no pivoting, so it is back substitution


@require_arrays
def compute_cholesky(a: np.ndarray) -> np.ndarray:
    a = check_symmetric(check_finite(a))
    if (factorization := _factorize(a)) is None or factorization.pivots is not None:
        return np.linalg.cholesky(a)
    return factorization.factors.T.copy()


def check_finite(a: np.ndarray) -> np.ndarray:
    """Return `a`. LAPACK's iterations may not terminate on NaN or ∞."""
    if not np.isfinite(a).all():
        raise LinAlgError(f"cannot factorize a matrix of shape {a.shape} that contains NaN or inf")
    return a


def check_symmetric(a: np.ndarray) -> np.ndarray:
    """Return (A + Aᵀ) / 2, which may differ from A only by rounding or by finite differences."""
    if np.array_equal(a, a.mT):
        return a
    if np.any(abs(a - a.mT) > MAX_ASYMMETRY * abs(a).max((-2, -1), keepdims=True)):
        raise LinAlgError(
            f"the matrix must be symmetric, but max |a - a.mT| is {abs(a - a.mT).max():.3g}. To "
            "use only its lower triangle, pass np.tril(a) + np.tril(a, -1).mT."
        )
    return (a + a.mT) / 2
