"""Vector operations in the style of level-1 BLAS, for Numba code.

Each array expression in Numba allocates a temporary and adds to the compile time. These do not.
"""

import numpy as np

from ..kernels.compilation import njit_cached


@njit_cached
def dot(x: np.ndarray, y: np.ndarray) -> float:
    """Return xᵀy."""
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@njit_cached
def dot_scaled(x: np.ndarray, y: np.ndarray, d: np.ndarray) -> float:
    """Return xᵀD²y, where D = diag(d)."""
    total = 0.0
    for i in range(x.size):
        total += (d[i] * x[i]) * (d[i] * y[i])
    return total


@njit_cached
def axpy(a: float, x: np.ndarray, y: np.ndarray) -> None:
    """y ← a x + y."""
    for i in range(y.size):
        y[i] += a * x[i]


@njit_cached
def scale(a: float, d: np.ndarray, x: np.ndarray) -> None:
    """x ← a D² x, where D = diag(d)."""
    for i in range(x.size):
        x[i] = a * d[i] * (d[i] * x[i])


@njit_cached
def subtract_scaled(b: float, y: np.ndarray, d: np.ndarray, x: np.ndarray) -> None:
    """y ← b y - D² x, where D = diag(d)."""
    for i in range(y.size):
        y[i] = b * y[i] - d[i] * (d[i] * x[i])


@njit_cached
def copy(x: np.ndarray, y: np.ndarray) -> None:
    """y ← x. Numba takes seconds to compile the equivalent slice assignment."""
    for i in range(y.size):
        y[i] = x[i]
