"""`least_squares`, against closed forms, published minima and SciPy."""

import math

import numpy as np
import pytest
import scipy.optimize
from mgh_problems import PROBLEMS
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg

T = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, T.size)
Y = 2 * np.exp(-0.7 * T) + 0.5 + NOISE
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def compute_residuals(p, y=Y):
    return p[0] * np.exp(-p[1] * T) + p[2] - y


EXPECTED = scipy.optimize.least_squares(compute_residuals, [1, 1, 0], jac="cs", **TIGHT)


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_published_problem_converges_to_a_listed_minimum(problem):
    result = mg.least_squares(problem.residuals, problem.start)
    assert result.success
    assert problem.is_minimum(2 * result.cost)


@pytest.mark.parametrize("compile", [False, "auto", True])
def test_result_matches_scipy(compile):
    result = mg.least_squares(compute_residuals, [1, 1, 0], compile=compile)
    assert result.compiled == bool(compile)
    assert_allclose(result.x, EXPECTED.x, rtol=1e-7)
    assert_allclose(result.cost, EXPECTED.cost)
    assert_allclose(result.residuals, EXPECTED.fun, atol=1e-8)
    assert_allclose(result.jacobian, EXPECTED.jac, rtol=1e-6)


def test_covariance_of_linear_problem_matches_closed_form():
    A = np.vander(T, 3)
    x, (sum_of_squares,), *_ = np.linalg.lstsq(A, Y)
    result = mg.least_squares(lambda p: A @ p - Y, np.zeros(3))
    assert_allclose(result.x, x)
    assert_allclose(result.covariance, sum_of_squares / (len(Y) - 3) * np.linalg.inv(A.T @ A))
    assert_allclose(result.standard_errors**2, result.covariance.diagonal())


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_iterates_are_independent_of_units(scale):
    units = np.array([scale, 1, 1 / scale])
    scaled = mg.least_squares(lambda p: scale * compute_residuals(p / units), [1, 1, 1] * units)
    assert_allclose(scaled.trace.x / units, mg.least_squares(compute_residuals, [1, 1, 1]).trace.x)


@pytest.mark.parametrize("seed", range(12))
def test_bounded_linear_problem_matches_bvls(seed):
    rng, points = np.random.default_rng(seed), []
    A, b = rng.normal(size=(20, 8)) + 2 * (seed % 2), rng.normal(size=20)
    lower, upper = rng.uniform(-0.3, 0, 8), rng.uniform(0, 0.3, 8)

    def compute_linear_residuals(x):
        points.append(x.numpy())
        return A @ x - b

    result = mg.least_squares(compute_linear_residuals, np.zeros(8), (lower, upper), compile=False)
    expected = scipy.optimize.lsq_linear(A, b, (lower, upper), "bvls")
    assert result.success
    assert_allclose(result.x, expected.x, atol=1e-9)
    assert_array_equal(result.active_mask, expected.active_mask)
    assert_array_equal(np.clip(points, lower, upper), points)


def test_equal_bounds_fix_a_parameter():
    fixed = mg.least_squares(compute_residuals, [1, 1, 0.4], ([0, 0, 0.4], [9, 9, 0.4]))
    reduced = mg.least_squares(lambda p: compute_residuals([*p, 0.4]), [1, 1])
    assert_allclose(fixed.x, [*reduced.x, 0.4], rtol=1e-7)
    assert_allclose(fixed.covariance, np.pad(reduced.covariance, (0, 1)), rtol=1e-6)


def test_minimum_on_a_bound_with_infinite_derivative_converges():
    result = mg.least_squares(lambda p: [np.sqrt(p[0]) + 1, p[1] - 2], [1, 1], (0, None))
    assert result.success
    assert_allclose(result.x, [0, 2], atol=1e-12)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_loss_matches_scipy(loss):
    options = {"loss": loss, "f_scale": 0.2, "args": (Y + 3 * (np.arange(T.size) % 9 == 4),)}
    result = mg.least_squares(compute_residuals, [2, 1, 0.4], **options)
    expected = scipy.optimize.least_squares(compute_residuals, [2, 1, 0.4], **options, **TIGHT)
    assert result.success
    assert_allclose(result.x, expected.x, rtol=1e-6)
    assert_allclose(result.cost, expected.cost)


def test_robust_standard_error_matches_the_scatter_of_repeated_fits():
    samples = np.random.default_rng(0).standard_t(2, (200, 100))
    results = [mg.least_squares(lambda p, y: p - y, 0, loss="huber", args=y) for y in samples]
    estimates, errors = np.transpose([(result.x, result.standard_errors) for result in results])
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.12)


@pytest.mark.parametrize("jac", [None, "3-point"])
def test_redundant_parameters_are_reported(jac):
    def compute_redundant(p):
        return compute_residuals([p[0] * p[1], p[2], p[3]])

    result = mg.least_squares(compute_redundant, [1, 1, 1, 0, 5], jac=jac)
    errors = mg.least_squares(compute_residuals, [1, 1, 0]).standard_errors
    assert result.success
    assert result.undetermined.tolist() == [True, True, False, False, True]
    assert "cannot determine x[0], x[1], x[4]" in result.message
    assert_allclose(result.standard_errors, [np.inf, np.inf, *errors[1:], np.inf], rtol=1e-5)


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("term_count", [2, 3])
def test_symmetric_start_leaves_the_saddle_point(term_count, bounds):
    rates = [0.2, 1, 4][:term_count]
    y = np.exp(-np.outer(T, rates)).sum(1)
    result = mg.least_squares(
        lambda p: np.exp(-np.outer(T, p[1])) @ p[0] - y, np.ones((2, term_count)), bounds
    )
    assert_allclose(np.sort(result.x[1]), rates, rtol=1e-6)


def test_start_on_a_maximum_is_no_success():
    assert abs(mg.least_squares(lambda p: p**2 - 4, 0).x) == pytest.approx(2)


def test_random_numbers_are_the_same_in_every_evaluation():
    eager, compiled = (
        mg.least_squares(lambda p: p - mg.randn(2), [0, 0], compile=c) for c in (False, "auto")
    )
    assert eager.success
    assert_allclose(eager.x, compiled.x)


def test_underdetermined_problem_is_solved():
    result = mg.least_squares(lambda p: p @ p - 1, [1, 2, 3])
    assert result.success
    assert np.linalg.norm(result.x) == pytest.approx(1)


@pytest.mark.parametrize(
    ("residuals", "start", "expected"),
    [
        (lambda p: [abs(p[0] - 1) + 1, p[1] - 2], [3, 0], [1, 2]),
        (lambda p: [abs(p[0] - p[1]) + 1, 0.3 * p[0] - 0.3, 0.3 * p[1] - 0.9], [5, -4], [2, 2]),
        (lambda p: [p[0] ** 2 + 1, p[1] - 2], [3, 0], [0, 2]),
    ],
    ids=["kink", "oblique kink", "vanishing column"],
)
def test_minimum_without_a_linear_model_converges(residuals, start, expected):
    result = mg.least_squares(residuals, start)
    assert result.success
    assert_allclose(result.x, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("residuals", "options", "status"),
    [
        (lambda p: np.exp(-((T - 1e3 * p[0]) ** 2)) - Y, {}, "flat"),
        (lambda p: 1 + np.exp(-p), {}, "flat"),
        (lambda p: np.where(p > 0.5, p, np.nan), {}, "stalled"),
        (compute_residuals, {"max_iter": 2}, "max-iter"),
    ],
)
def test_failure_has_its_own_status(residuals, options, status):
    assert mg.least_squares(residuals, [1, 1, 1], **options).status == status


@pytest.mark.parametrize("compile", [False, "auto"])
def test_failed_factorization_shortens_the_step(compile):
    def compute_log_factor(p):
        return np.log(np.linalg.cholesky((p - 99) * np.eye(1))) + 3

    result = mg.least_squares(compute_log_factor, 100, compile=compile)
    assert result.x == pytest.approx(99 + math.exp(-6), abs=1e-12)


def test_tree_keeps_its_structure():
    result = mg.least_squares(
        lambda p: compute_residuals([*p["decay"], p["offset"]]),
        {"decay": [1, 1], "offset": 0},
        bounds=({"decay": 0, "offset": None}, {"decay": [1.5, 9], "offset": 1}),
    )
    flat = mg.least_squares(compute_residuals, [1, 1, 0], ([0, 0, None], [1.5, 9, 1]))
    assert_allclose([*result.x["decay"], result.x["offset"]], flat.x)
    assert result.standard_errors["offset"] == pytest.approx(flat.standard_errors[2])


def test_impure_function_runs_in_python():
    calls = []
    result = mg.least_squares(lambda p: calls.append(0) or compute_residuals(p), [1, 1, 0])
    assert "calls" in result.fallback_reason
    assert len(calls) == result.nfev


def test_repeated_fit_uses_the_new_data():
    for shift in 0, 1, 2:
        result = mg.least_squares(compute_residuals, [1, 1, 0], args=(Y + shift,))
        assert_allclose(result.x, np.add(EXPECTED.x, [0, 0, shift]), rtol=1e-7)


def compute_jacobian(p):
    return np.column_stack([np.exp(-p[1] * T), -p[0] * T * np.exp(-p[1] * T), np.ones(T.size)])


@pytest.mark.parametrize("jac", ["3-point", compute_jacobian])
def test_black_box_gets_arrays(jac):
    result = mg.least_squares(lambda p: compute_residuals(p.tolist()), [1, 1, 0], jac=jac)
    assert_allclose(result.x, EXPECTED.x, rtol=1e-7)


@pytest.mark.parametrize(
    ("residuals", "jac"),
    [
        (lambda p: compute_residuals(p.numpy()), None),
        (lambda p: compute_residuals([p[0], p[1].item(), p[2]]), None),
        (lambda p: compute_residuals([p[0], p[1].detach(), p[2]]), None),
        (lambda p: compute_residuals([p[0], math.exp(p[1]), p[2]]), None),
        (compute_residuals, lambda p: compute_jacobian(p) * [1, -1, 1]),
    ],
)
def test_wrong_jacobian_raises(residuals, jac):
    with pytest.raises(mg.GradientError, match="jac"):
        mg.least_squares(residuals, [1, 1, 0], jac=jac)


def test_logging_a_value_is_no_error():
    log = []
    result = mg.least_squares(lambda p: log.append(p.tolist()) or compute_residuals(p), [1, 1, 0])
    assert result.success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [1, np.nan, 0]}, "x0 must be finite"),
        ({"bounds": (0, 0.5)}, r"initial value 1.0 of x\[0\] is outside its bounds"),
        ({"bounds": [(0, 2)] * 3}, r"must be \(lower, upper\)"),
        ({"loss": "l1"}, "loss must be one of"),
        ({"f_scale": 0}, "f_scale must be positive"),
        ({"jac": "cs"}, "jac must be None"),
        ({"jac": lambda p: compute_jacobian(p).T}, r"jac must return shape \(40, 3\)"),
        ({"residuals": lambda p: np.log(p)}, "^residual 2 is -inf"),
        ({"residuals": lambda p: np.sqrt(p)}, r"derivative by x\[2\] of residual 2 is inf"),
        ({"residuals": lambda p: p[:0]}, "no residuals"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        mg.least_squares(**{"residuals": compute_residuals, "x0": [1, 1, 0]} | options)
