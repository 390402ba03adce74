"""Differentiable linear algebra, with the arguments and results of `numpy.linalg`.

Each function takes a matrix or a stack of matrices, whose leading axes broadcast. A factorization
that fails raises `LinAlgError`. The rules follow Giles, *An extended collection of matrix
derivative results for forward and reverse mode algorithmic differentiation* (2008).

lapack.py          the computations on arrays
systems.py         linear systems, inverses and determinants
factorizations.py  Cholesky, QR, and the symmetric eigenvalue decomposition
singular_values.py the singular value decomposition, and least squares
"""

from numpy.linalg import LinAlgError

from ..products import matmul
from .factorizations import cho_solve, cholesky, eigh, eigvalsh, qr
from .singular_values import lstsq, norm, pinv, svd, svdvals
from .systems import det, inv, matrix_power, slogdet, solve, solve_triangular

__all__ = [
    "LinAlgError", "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_power", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals",
]  # fmt: skip
