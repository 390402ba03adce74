"""Default settings on published problems: Moré, Garbow and Hillstrom's, and NIST's curve fits."""

import further
import numpy as np
import pytest
from mgh import classify_result, run_scipy
from mgh_problems import PROBLEMS, count
from nist_problems import FITS
from numpy.testing import assert_allclose

import minigrad as mg

INITIAL_VALUES = """24.2 400.5 1.135261717 9.99998e11 14.203125 4171.306162 2500 41.68169586
3.888106991e-6 1693607809 12.11070583 1031.153811 215 19192 0.005313172272 7926693.337 0.8790262935
0.7790700757 2.093419514 30 121 645 148032.5653 162.6527766 2198551.163 0.007075759466 273.2480478
0.0007885191013 0.06341684158 21 360 25 84985 15886 0.03861769829"""

OTHER_SIZES = [
    PROBLEMS[number - 1]._replace(start=start, minima=(minimum,))
    for number, start, minimum in [
        (20, np.zeros(6), 2.28767e-3),
        (23, count(4), 2.24997e-5),
        (24, np.full(4, 0.5), 9.37629e-6),
        (35, count(7) / 8, 0),
        (35, count(10) / 11, 6.50395e-3),
    ]
]


def test_problems_match_published_values():
    assert_allclose(
        [p(p.start) for p in PROBLEMS], np.array(INITIAL_VALUES.split(), float), rtol=1e-9
    )
    assert_allclose([fit(fit.certified) for fit in FITS], [fit.rss for fit in FITS], 1e-8, 1e-19)


@pytest.mark.parametrize("method", ["newton", "newton-cg", "lbfgs"])
@pytest.mark.parametrize(
    "problem", PROBLEMS + OTHER_SIZES, ids=lambda p: f"{p.name} {p.start.size}"
)
def test_solver_reaches_published_minimum(problem, method):
    result = mg.minimize(problem, problem.start, method, compile=True)
    assert result.success
    assert problem.is_minimum(result.fun)


@pytest.mark.parametrize("method", ["newton", "newton-cg"])
def test_watson_with_near_singular_hessian_converges(method):
    result = mg.minimize(PROBLEMS[19], np.zeros(12), method, compile=True)
    assert result.success
    assert result.fun == pytest.approx(4.72238e-10, rel=1e-5, abs=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's steps overflow
def test_cg_solves_more_than_scipy_without_false_success():
    outcomes = [
        classify_result(p, mg.minimize(p, p.start, "cg", max_iter=1000, compile=True))
        for p in PROBLEMS
    ]
    scipy_outcomes = [classify_result(p, run_scipy(p, p.start, "CG")) for p in PROBLEMS]
    assert outcomes.count("solved") > scipy_outcomes.count("solved")
    assert "false success" not in outcomes


BADLY_SCALED_FITS = (
    "Bennett5 2",
    "Hahn1 2",
    "Kirby2 1",
    "MGH10 2",
    "Misra1a 1",
    "Nelson 1",
    "Thurber 1",
)


@pytest.mark.parametrize("method", ["newton", "newton-cg", "lbfgs"])
@pytest.mark.parametrize(
    "fit", [fit for fit in FITS if fit.name in BADLY_SCALED_FITS], ids=lambda fit: fit.name
)
def test_badly_scaled_fit_reaches_certified_values(fit, method):
    result = mg.minimize(fit, fit.start, method, compile=True)
    assert result.success
    assert_allclose(result.x, fit.certified, rtol=1e-6)


@pytest.mark.parametrize("method", ["newton", "newton-cg", "lbfgs", "cg"])
def test_badly_scaled_arrhenius_fit_converges(method):
    T = np.linspace(300, 400, 12)
    rates = 2e13 * np.exp(-8e4 / (8.314 * T))

    def misfit(p):
        return np.sum((p[0] * np.exp(-p[1] / (8.314 * T)) / rates - 1) ** 2)

    result = mg.minimize(misfit, [1e12, 7e4], method, compile=True)
    assert result.success
    assert_allclose(result.x, [2e13, 8e4], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's steps overflow
@pytest.mark.parametrize("problem", further.PROBLEMS, ids=lambda p: p.name)
def test_lbfgs_solves_further_problem(problem):
    result = mg.minimize(problem.f, problem.start, bounds=problem.bounds, compile=False)
    assert further.classify_result(problem, result) == "success"
