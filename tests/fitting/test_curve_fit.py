"""`curve_fit`, against NIST's certified values and SciPy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
import scipy.stats
from nist_problems import FITS
from numpy.testing import assert_allclose

import minigrad as mg

X = np.linspace(0, 5, 30)
SIGMA = 0.05 + 0.02 * X
Y = np.random.default_rng(0).normal(2 * np.exp(-0.7 * X) + 0.5, SIGMA)
CORRELATED = np.outer(SIGMA, SIGMA) * np.exp(-5 * abs(X[:, None] - X))


def compute_decay(x, amplitude, rate, offset):
    return amplitude * np.exp(-rate * x) + offset


def compute_jacobian(x, amplitude, rate, offset):
    return np.column_stack([np.exp(-rate * x), -amplitude * x * np.exp(-rate * x), x**0])


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit.name)
def test_nist_certified_values(fit):
    parameters, covariance = mg.curve_fit(
        lambda x, *b: fit.model(np.stack(b), x), fit.x, fit.y, fit.start
    )
    assert_allclose(parameters, fit.certified, rtol=1e-6)
    # Lanczos1's residuals are 1e-13 of its values, so float64 resolves only three of their digits.
    rtol = 3e-3 if fit.name.startswith("Lanczos1") else 1e-6
    assert_allclose(np.sqrt(covariance.diagonal()), fit.standard_deviations, rtol=rtol)


@pytest.mark.parametrize("jac", [None, compute_jacobian])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": SIGMA},
        {"sigma": SIGMA, "absolute_sigma": True},
        {"sigma": CORRELATED},
        {"bounds": (0, [1.5, 2, np.inf])},
        {"bounds": scipy.optimize.Bounds([0, 0, 0.6], 4), "p0": [1, 1, 1]},
    ],
)
def test_parameters_and_covariance_match_scipy(options, jac):
    actual = mg.curve_fit(compute_decay, X, Y, jac=jac, **options)
    expected = scipy.optimize.curve_fit(
        compute_decay, X, Y, jac=compute_jacobian, ftol=1e-14, xtol=1e-14, **options
    )
    assert_allclose(np.vstack(actual), np.vstack(expected), rtol=1e-5)


def test_number_as_sigma_applies_to_every_point():
    actual, expected = (mg.curve_fit(compute_decay, X, Y, None, s, True) for s in (0.1, 0.1 * X**0))
    assert_allclose(np.vstack(actual), np.vstack(expected))


def test_series_of_fits_sees_each_change():
    """A repeated model is not traced again, unless xdata or the state that it reads has changed."""
    x, y, sigma, state = X.copy(), Y.copy(), SIGMA.copy(), np.ones(1)

    def compute_scaled_decay(x, amplitude, rate, offset):
        return compute_decay(x, amplitude * state[0], rate, offset)

    for array in y, sigma, x, state, y:
        array **= 1.1
        array *= 1.2
        actual = mg.curve_fit(compute_scaled_decay, x, y, sigma=sigma)
        expected = scipy.optimize.curve_fit(compute_scaled_decay, x, y, sigma=sigma, ftol=1e-14)
        assert_allclose(np.vstack(actual), np.vstack(expected), rtol=1e-5)


def test_large_fit_runs_on_kernels_and_matches_scipy():
    x = np.linspace(0, 5, 10_000)
    for seed in range(2):
        y = np.random.default_rng(seed).normal(compute_decay(x := x + 0.1, 2, 0.7, 0.5), 0.1)
        *actual, result = mg.curve_fit(compute_decay, x, y, full_output=True)
        expected = scipy.optimize.curve_fit(compute_decay, x, y, ftol=1e-14)
        assert result.compiled
        assert_allclose(np.vstack(actual), np.vstack(expected), rtol=1e-5)


@pytest.mark.parametrize("convert", [list, tuple, pd.Series, pl.Series, mg.tensor, np.ma.array])
def test_data_container_does_not_change_the_fit(convert):
    actual, _ = mg.curve_fit(compute_decay, convert(X), convert(Y), sigma=convert(SIGMA))
    assert_allclose(actual, mg.curve_fit(compute_decay, X, Y, sigma=SIGMA)[0])


@pytest.mark.parametrize(
    ("xdata", "keys"),
    [
        ((X, X**2), (0, 1)),
        ({"u": X, "v": X**2}, "uv"),
        (pd.DataFrame({"u": X, "v": X**2}), "uv"),
        (pl.DataFrame({"u": X, "v": X**2}), "uv"),
    ],
    ids=["tuple", "dict", "pandas", "polars"],
)
def test_several_independent_variables(xdata, keys):
    actual, _ = mg.curve_fit(lambda x, a, b: a * x[keys[0]] + x[keys[1]] * b, xdata, Y)
    assert_allclose(actual, np.linalg.lstsq(np.column_stack([X, X**2]), Y)[0])


def test_image_is_fitted_on_an_open_grid():
    def compute_plane(grid, a, b):
        return a * grid[0] + b * grid[1]

    grid = np.ogrid[:3, :4]
    assert_allclose(mg.curve_fit(compute_plane, grid, compute_plane(grid, 2, 3))[0], [2, 3])


def test_column_of_measurements_does_not_broadcast():
    actual, _ = mg.curve_fit(compute_decay, X, Y[:, None])
    assert_allclose(actual, mg.curve_fit(compute_decay, X, Y)[0])


def test_scipy_function_as_model_needs_jac():
    y = scipy.stats.norm.pdf(X, 2, 0.7)
    with pytest.raises(mg.GradientError, match="3-point"):
        mg.curve_fit(scipy.stats.norm.pdf, X, y, [1, 1])
    assert_allclose(mg.curve_fit(scipy.stats.norm.pdf, X, y, [1, 1], jac="3-point")[0], [2, 0.7])


def test_warning_names_the_undetermined_parameters():
    with pytest.warns(mg.FitWarning, match="cannot determine gain, slope:"):
        mg.curve_fit(lambda x, gain, slope, offset: gain * slope * x + offset, X, Y)


def test_interpolation_has_infinite_covariance():
    with pytest.warns(mg.FitWarning, match="no degrees of freedom"):
        _, covariance = mg.curve_fit(compute_decay, X[::12], Y[::12])
    assert np.isinf(covariance).all()


def test_failure_raises_with_the_result():
    with pytest.raises(RuntimeError, match="max_iter") as error:
        mg.curve_fit(compute_decay, X, Y, max_iter=1)
    assert error.value.result.nit == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ydata": np.where(X > 1, np.nan, Y)}, "ydata.*6"),
        ({"xdata": np.ma.masked_greater(X, 1)}, "mask"),
        ({"xdata": X.astype("datetime64[D]")}, "xdata"),
        ({"ydata": Y[1:]}, r"f returned shape \(30,\), but ydata has shape \(29,\)"),
        ({"sigma": X}, "sigma must be positive, but its entry 0"),
        ({"sigma": SIGMA[1:]}, "sigma must be a number"),
        ({"sigma": -CORRELATED}, "positive definite"),
        ({"p0": [1, -1, 1], "bounds": (0, 2)}, "-1.0 of rate is outside"),
        ({"xdata": pd.Series(X), "ydata": pd.Series(Y)[::-1]}, "different orders"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        mg.curve_fit(**{"f": compute_decay, "xdata": X, "ydata": Y} | options)
