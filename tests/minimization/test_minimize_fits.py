"""Ill-conditioned curve fits: long valleys, and unidentifiable parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import minigrad as mg

FAST_SOLVERS = ["newton", "newton-cg", "lbfgs", "cg"]
T = np.linspace(0, 10, 30)
NOISE = 1 + 0.01 * np.sin(np.arange(30.0) ** 2)


def decay(p, t):
    return p[0] + p[1] * np.exp(-p[2] * t)


def fit(residuals, x0, method):
    return mg.minimize(lambda p: np.sum(residuals(p) ** 2), x0, method, compile=True)


def solve_with_scipy(residuals, x0):
    return least_squares(residuals, x0, "cs", method="lm", xtol=1e-14, ftol=1e-14).x


@pytest.mark.parametrize("method", FAST_SOLVERS)
@pytest.mark.parametrize("scale", [np.ones(3), np.array([2e3, 2e4, 2e-5])], ids=["plain", "scaled"])
def test_decay_fit_from_near_linear_start_has_no_false_success(method, scale):
    """From this start, b tends to minus infinity, and the minimum is at a positive b."""
    t, expected = T / scale[2], [1, 3, 0.5] * scale

    def residuals(p):
        return decay(p, t) - decay(expected, t) * NOISE

    result = fit(residuals, [10, -3, 0.001] * scale, method)
    assert not result.success or np.allclose(result.x, solve_with_scipy(residuals, expected))


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_valley_without_minimum_is_not_converged(method):
    """As above, but b = -p₁² cannot change its sign."""
    y = decay([1, 3, 0.5], T)
    result = fit(lambda p: decay([p[0], -(p[1] ** 2), p[2]], T) - y, [1e5, 316.2, -2e-6], method)
    assert not result.success


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_ill_conditioned_cubic_fit_converges(method):
    year = np.linspace(1900, 2020, 30)
    powers = year[:, None] ** np.arange(4)
    y = np.sin(year / 30) * NOISE
    result = fit(lambda p: powers @ p - y, np.ones(4), method)
    assert result.success
    assert_allclose(powers @ result.x, np.polynomial.Polynomial.fit(year, y, 3)(year), atol=1e-5)


@pytest.mark.parametrize("method", FAST_SOLVERS)
@pytest.mark.parametrize("noise", [1, NOISE], ids=["exact", "noisy"])
def test_fit_with_unidentifiable_product_converges(method, noise):
    y = 2 * np.exp(-T) * noise
    result = fit(lambda p: decay([0, p[0] * p[1], p[2]], T) - y, [5, 7, 2], method)
    assert result.success
    expected = solve_with_scipy(lambda p: decay([0, *p], T) - y, [2, 1])
    assert_allclose([result.x[0] * result.x[1], result.x[2]], expected, rtol=1e-6)


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_redundant_parameter_is_unchanged(method):
    def residuals(p):
        misfit = decay(p, T) - 2 * np.exp(-T) * NOISE
        return misfit - misfit.mean()

    result = fit(residuals, [7, 5, 2], method)
    assert result.success
    assert_allclose(
        result.x, [7, *solve_with_scipy(lambda p: residuals([0, *p]), [2, 1])], rtol=1e-6
    )


def peak_residuals(p):
    return p[0] * np.exp(-(((T - p[1]) / p[2]) ** 2)) - 2 * np.exp(-((T - 5) ** 2) / 4) * NOISE


def fit_peak(method, index, factor):
    """Fit from a start with variable `index` multiplied by `factor`. The peak may then be too
    narrow to overlap the data, or so wide that it is a constant."""
    x0 = np.array([2.0, 5, 2])
    x0[index] *= factor
    return fit(peak_residuals, x0, method)


@pytest.mark.parametrize(
    ("method", "index", "factor"),
    [
        *[(m, *start) for m in ("newton", "lbfgs") for start in [(2, 1e-3), (2, 1e4), (2, 1e-15)]],
        ("lbfgs", 1, 10),
        ("lbfgs", 2, 1e15),
    ],
)
def test_start_wrong_by_orders_of_magnitude_converges(method, index, factor):
    result = fit_peak(method, index, factor)
    assert result.success
    expected = solve_with_scipy(peak_residuals, [2.0, 5, 2])
    assert_allclose(np.abs(result.x), expected, rtol=1e-6)  # the sign of the width is arbitrary


@pytest.mark.parametrize(
    ("method", "index", "factor"),
    [("newton", 0, 1e15), ("newton", 2, 1e15), ("lbfgs", 0, 1e4), ("lbfgs", 1, 1e9)],
)
def test_degenerate_peak_reports_flat(method, index, factor):
    assert fit_peak(method, index, factor).status == "flat"
