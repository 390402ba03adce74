"""Eigenvalues, the trace and the spectral density of a symmetric operator, from its products."""

from typing import Any

import numpy as np
lazy from scipy.linalg import eigh_tridiagonal
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from ..checks import check_count
from ..objective import MatVec

MAX_DENSE = 5000  # parameters: 200 MB
_MAX_DIRECT_SIZE = 200  # up to this size, forming the matrix costs no more than iterating


def dense(H: LinearOperator) -> np.ndarray:
    """Return `H` as an array, computed with one product for each column.

    Raises:
        ValueError: `H` has more than `MAX_DENSE` columns.
    """
    if (n := H.shape[0]) > MAX_DENSE:
        raise ValueError(
            f"a dense matrix for {n:,} parameters would take {8e-9 * n * n:.1f} GB; the limit is "
            f"{MAX_DENSE:,}. Use matrix-free methods, such as H @ v or curvature.largest(H)."
        )
    matrix = np.eye(n)
    for row in matrix:
        row[:] = H @ row
    return (matrix + matrix.T) / 2


def largest(H: LinearOperator, k: int = 1, tol: float = 1e-8) -> tuple[np.ndarray, np.ndarray]:
    """Compute the `k` largest eigenvalues, each as many times as its multiplicity.

    Args:
        H: a symmetric operator.
        k: the number of eigenvalues.
        tol: the tolerance of the Lanczos iteration, relative to the spectral norm of `H`.

    Returns:
        The eigenvalues in descending order, and orthonormal eigenvectors as columns.

    Raises:
        ValueError: `k` is not between 1 and the size of `H`.
    """
    if not 1 <= k <= (n := H.shape[0]):
        raise ValueError(f"k must lie between 1 and {n}, not {k}")
    if n <= _MAX_DIRECT_SIZE or 2 * k >= n:
        values, vectors = np.linalg.eigh(dense(H))
        return values[::-1][:k], vectors[:, ::-1][:, :k]

    rng = np.random.default_rng(0)
    scale = 2 * np.abs(_compute_ritz_values(H, rng.standard_normal(n), 10)[0]).max() or 1.0
    # A Krylov space contains one vector of each eigenspace, so Lanczos can miss copies of a
    # repeated eigenvalue. Restart in the orthogonal complement until that has no larger eigenvalue.
    values, vectors = _run_arpack(H, k, tol, scale, 40, np.empty((n, 0)), rng)
    for _ in range(k - 1):
        (value,), vector = _run_arpack(H, 1, tol, scale, 40, vectors, rng)
        index = values.argmin()
        if value <= values[index] + tol * scale:
            break
        values[index], vectors[:, index] = value, vector[:, 0]
    order = np.argsort(-values)
    return values[order], vectors[:, order]


def compute_top_eigenvalue(product: MatVec, size: int) -> float:
    """Return λmax of the symmetric operator `product`, to about 6 digits, or NaN if it is not
    finite. This needs about half the products of `largest`, so it can run at every step."""
    H, rng = LinearOperator((size, size), product, dtype=np.float64), np.random.default_rng(0)
    v = rng.standard_normal(size)
    scale = float(np.linalg.norm(H @ v) / np.linalg.norm(v))  # the eigenvalues' root mean square
    if not 0 < scale < np.inf:
        return np.nan if scale else 0.0
    if size <= 20:  # the size of the Lanczos basis
        return float(largest(H)[0][0])
    return float(_run_arpack(H, 1, 1e-6, 2 * scale, 20, np.empty((size, 0)), rng)[0][0])


def _run_arpack(
    H: LinearOperator,
    k: int,
    tol: float,
    scale: float,
    basis_size: int,
    deflated: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest eigenpairs that are orthogonal to the columns of `deflated`.

    ARPACK's tolerance is relative to the eigenvalue, so it never converges to 0. It therefore gets
    H / scale + I, whose eigenvalues are at least 1/2 where those of H are at least -scale / 2.
    """

    def project(v: np.ndarray) -> np.ndarray:
        return v - deflated @ (deflated.T @ v)

    def matvec(v: np.ndarray) -> np.ndarray:
        v = project(v)
        return project(H @ v / scale + v)

    shifted = LinearOperator(H.shape, matvec, dtype=np.float64)
    basis_size = min(H.shape[0], max(2 * k + 1, basis_size))
    values, vectors = eigsh(shifted, k, which="LA", ncv=basis_size, tol=tol, rng=rng)
    return (values - 1) * scale, vectors


def smallest(H: LinearOperator, k: int = 1, tol: float = 1e-6) -> tuple[np.ndarray, np.ndarray]:
    """Compute the `k` smallest eigenvalues, ascending, and their eigenvectors. See `largest`."""
    values, vectors = largest(-H, k, tol)
    return -values, vectors


def condition_number(H: LinearOperator) -> float:
    """Return λmax / λmin, or infinity unless `H` is numerically positive definite."""
    if H.shape[0] <= 5 * _MAX_DIRECT_SIZE:
        values, resolution = np.linalg.eigvalsh(dense(H)), 1e-15
    else:
        values, resolution = np.append(smallest(H, tol=1e-8)[0], largest(H)[0]), 1e-8
    return float(values[-1] / values[0]) if values[0] > resolution * abs(values[-1]) else np.inf


def trace(H: LinearOperator, samples: int = 100, seed: int = 0) -> float:
    """Return the trace of `H`: exact for a small `H`, and otherwise Hutchinson's (1989) estimate.

    Args:
        H: a square operator.
        samples: the number of random sign vectors v in the mean of vᵀH v. The error is
            proportional to 1/√samples.
        seed: the seed of those vectors.
    """
    check_count("samples", samples)
    if (n := H.shape[0]) <= max(samples, _MAX_DIRECT_SIZE):
        return float(sum((H @ np.eye(1, n, i)[0])[i] for i in range(n)))
    rng = np.random.default_rng(seed)
    signs = (rng.choice([-1.0, 1.0], n) for _ in range(samples))
    return float(np.mean([v @ (H @ v) for v in signs]))


def spectrum(
    H: LinearOperator, steps: int = 60, samples: int = 8, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the distribution of eigenvalues by Lanczos quadrature; exact for a small `H`.

    Args:
        H: a symmetric operator.
        steps: the Lanczos iterations for each start vector, which match 2 × steps moments.
        samples: the number of random start vectors.
        seed: the seed of those vectors.

    Returns:
        The nodes in ascending order, and the fraction of the eigenvalues that each represents.
    """
    check_count("steps", steps)
    check_count("samples", samples)
    if (n := H.shape[0]) <= _MAX_DIRECT_SIZE:
        return np.linalg.eigvalsh(dense(H)), np.full(n, 1 / n)
    rng = np.random.default_rng(seed)
    starts = (rng.standard_normal(n) for _ in range(samples))
    nodes, weights = np.hstack([_compute_ritz_values(H, v, steps) for v in starts])
    order = np.argsort(nodes)
    return nodes[order], weights[order] / samples


def spectral_density(
    H: LinearOperator, points: int = 512, width: float | None = None, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the density of eigenvalues: `spectrum(H, **options)` convolved with a Gaussian.

    Args:
        H: a symmetric operator.
        points: the size of the grid.
        width: the standard deviation of the Gaussian; by default 1% of the spectrum's range.

    Returns:
        The grid, and the density at each of its points.
    """
    nodes, weights = spectrum(H, **options)
    if width is None:
        width = 0.01 * (max(np.ptp(nodes), 1e-6 * np.abs(nodes).max()) or 1.0)
    if not width > 0:
        raise ValueError(f"width must be positive, not {width}")
    grid = np.linspace(nodes[0] - 5 * width, nodes[-1] + 5 * width, points)
    gaussians = np.exp(-0.5 * ((grid[:, None] - nodes) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    return grid, gaussians @ weights


def _compute_ritz_values(H: LinearOperator, v: np.ndarray, steps: int) -> np.ndarray:
    """Run the Lanczos iteration from `v`, and return the Ritz values and quadrature weights."""
    v, previous, diagonal, off_diagonal = v / np.linalg.norm(v), 0 * v, [], [0.0]
    for _ in range(steps):
        w = H @ v - off_diagonal[-1] * previous
        diagonal.append(w @ v)
        off_diagonal.append(float(np.linalg.norm(w := w - diagonal[-1] * v)))
        if off_diagonal[-1] <= 1e-12 * np.abs(diagonal).max():
            break
        previous, v = v, w / off_diagonal[-1]
    values, vectors = eigh_tridiagonal(diagonal, off_diagonal[1:-1])
    return np.array([values, vectors[0] ** 2])
