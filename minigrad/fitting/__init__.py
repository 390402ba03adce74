"""Nonlinear least squares: minimize ½ ‖r(x)‖², and estimate the uncertainty of x.

linear_model.py  ‖r + J p‖², and the Levenberg-Marquardt step that minimizes it in a trust region
solver.py        the iteration, and its termination test
residuals.py     r and its Jacobian J
robust.py        losses that limit the influence of outliers
covariance.py    standard errors, and the parameters that the data cannot determine
driver.py        `least_squares`
curves.py        `curve_fit`
"""

from .curves import FitError, FitWarning, curve_fit
from .driver import LeastSquaresResult, least_squares
