"""The curvature of a loss as a SciPy operator, and matrix-free spectral estimates.

>>> H = hessian(lambda x: x[0] ** 2 + 10 * x[1] ** 2, [1.0, 1.0])
>>> H @ [1.0, 1.0], condition_number(H)
(array([ 2., 20.]), 10.0)
"""

from .operators import gauss_newton, hessian
from .spectral import (
    MAX_DENSE,
    compute_top_eigenvalue,
    condition_number,
    dense,
    largest,
    smallest,
    spectral_density,
    spectrum,
    trace,
)

__all__ = [
    "condition_number",
    "dense",
    "gauss_newton",
    "hessian",
    "largest",
    "smallest",
    "spectral_density",
    "spectrum",
    "trace",
]
