"""`minimize(bounds=...)`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import minigrad as mg
from minigrad import problems
from minigrad.optim.safeguards.active_set import apply_reduced_inverse

SOLVERS = ["lbfgs", "newton", "newton-cg", "cg", "steepest-descent"]


def require_feasible(f, lower, upper):
    def evaluate(x):
        values = x if isinstance(x, np.ndarray) else x.numpy()
        assert ((lower <= values) & (values <= upper)).all()
        return f(x)

    return evaluate


@pytest.mark.parametrize("method", SOLVERS[:4])
@pytest.mark.parametrize("seed", range(8))
def test_bounded_least_squares_matches_bvls(seed, method):
    rng = np.random.default_rng(seed)
    size = [3, 10, 30, 70][seed % 4]
    units = 10 ** rng.uniform(-3, 3, size) if seed >= 4 else np.ones(size)
    A, b = rng.standard_normal((2 * size, size)) / units, 5 * rng.standard_normal(2 * size)
    lower = rng.choice([-np.inf, -0.3, 0], size) * units
    upper = rng.choice([np.inf, 0.1, 1], size) * units
    f = require_feasible(lambda x: np.sum((A @ x - b) ** 2), lower, upper)
    bounds = optimize.Bounds(lower, upper)
    result = mg.minimize(f, rng.standard_normal(size) * units, method, bounds=bounds)
    expected = optimize.lsq_linear(A * units, b, (lower / units, upper / units), "bvls", 1e-14).x
    assert result.success
    assert_allclose(result.x / units, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *[(method, {}) for method in SOLVERS],
        *[(method, {"lr": 0.05}) for method in ("sgd", "momentum", "nesterov", "adam", "svrg")],
        ("cg", {"line_search": "exact"}),
        ("cg", {"line_search": "armijo"}),
        ("lbfgs", {"jac": "3-point"}),
        ("newton", {"jac": "3-point"}),
    ],
)
def test_minimum_on_a_bound_is_a_success(method, options):
    f = require_feasible(lambda x: (x[0] + 1) ** 2 + (x[1] - x[0] - 2) ** 2 + x[2], 0, 3)
    result = mg.minimize(f, [2, 5, 1], method, bounds=(0, 3), **options)
    assert result.success
    assert_allclose(result.x, [0, 2, 0], rtol=1e-6)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    ("f", "x0", "bounds", "expected"),
    [
        (lambda x: x[0] - 2 * x[1], [0.3, 0.4], (0, 1), [0, 1]),
        (lambda x: x[0] - 2 * x[1], [0, 1], (0, 1), [0, 1]),
        (lambda x: x[0], [5], (-1e6, None), [-1e6]),
        (lambda x: -x @ x, [0.1, 1], (0, 2), [2, 2]),
        (lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [2, 2], (0, None), [0, 1]),
        (lambda x: np.sum(x * np.log(x)), [3, 9], (0, None), [1 / np.e] * 2),
        (lambda x: np.sum(np.exp(-x)), [0, 1], (None, 10), [10, 10]),
        (lambda x: (x[0] - x[1]) ** 2 + x[1], [0, 0], [(None, None), (3, 3)], [3, 3]),
        (lambda x: x @ x, [1, 2], (0, None), [0, 0]),
        (lambda x: x @ x, [1, 2], (1, 1), [1, 1]),
    ],
    ids=[
        "linear", "start on the vertex", "far bound", "concave", "infinite slope", "entropy",
        "asymptote", "fixed variable", "degenerate", "all fixed",
    ],
)  # fmt: skip
def test_special_case_converges(f, x0, bounds, expected, method):
    result = mg.minimize(f, x0, method, bounds=bounds, compile=False)
    assert result.success
    assert_allclose(result.x, expected, atol=1e-7)


@pytest.mark.parametrize("method", SOLVERS)
def test_function_that_is_unbounded_in_the_box_is_reported(method):
    result = mg.minimize(lambda x: x[0] - x[1], [1, 1], method, bounds=(0, None))
    assert result.status == "unbounded"


@pytest.mark.parametrize("method", SOLVERS[:4])
def test_maximum_on_a_vertex_is_left(method):
    assert_array_equal(mg.minimize(lambda x: -x @ x, [0, 0], method, bounds=(-2, 0)).x, [-2, -2])


@pytest.mark.parametrize("compile", [True, "auto"])
def test_compiled_function_respects_bounds(compile):
    result = mg.minimize(problems.Rosenbrock(), bounds=[(None, 0.5), (None, None)], compile=compile)
    assert_allclose(result.x, [0.5, 0.25])
    assert result.trace.x[:, 0].max() == 0.5


def test_mini_batch_iterates_respect_bounds():
    line = problems.LeastSquares.random(rows=40, n=3)
    run = mg.minimize(line, None, "sgd", lr=0.1, batch_size=4, max_iter=50, bounds=(0, 0.1), seed=0)
    assert (run.trace.x.min(), run.trace.x.max()) == (0, 0.1)


def test_infinite_bounds_change_nothing():
    free, bounded = (mg.minimize(problems.Beale(), bounds=b) for b in (None, (None, np.inf)))
    assert_array_equal(bounded.trace.x, free.trace.x)


def test_multi_start_can_constrain_its_runs():
    best = mg.multi_start(lambda x: np.cos(x[0]) - x[0] / 9, [(0, 8)], constrained=True, seed=0)
    assert_allclose([run.x[0] for run in best.minima()], [np.pi + np.arcsin(1 / 9), 8])


def test_reduced_inverse_matches_dense_bfgs():
    rng = np.random.default_rng(0)
    s, q, d = rng.standard_normal((3, 6)), rng.standard_normal(6), rng.uniform(1, 3, 6)
    y, is_free = s * np.arange(1, 7), np.arange(6) % 3 > 0
    B = np.diag(d**-2.0) * (y[0] @ (d * d * y[0])) / (s[0] @ y[0])
    for i in 1, 2, 0:  # the fourth pair has overwritten row 0
        B += np.outer(y[i], y[i]) / (s[i] @ y[i]) - np.outer(B @ s[i], B @ s[i]) / (s[i] @ B @ s[i])
    expected = np.zeros(6)
    expected[is_free] = np.linalg.solve(B[np.ix_(is_free, is_free)], q[is_free])
    apply_reduced_inverse(q, s, y, 4, d, ~is_free)
    assert_allclose(q, expected)
