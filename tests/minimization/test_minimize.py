"""`minimize`: solutions, statuses, the trace, and the built-in problems."""

import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import optim, problems, schedules
from minigrad.optim import trace_builder

FAST_SOLVERS = ["newton", "newton-cg", "lbfgs", "cg"]
SOLVERS = [*FAST_SOLVERS, "steepest-descent"]
FIRST_ORDER = {
    "sgd": 0.1,
    "momentum": 0.05,
    "nesterov": 0.05,
    "adagrad": 1.0,
    "rmsprop": schedules.LinearDecay(0.05, steps=400, final=1e-5),
    "rmsprop-nesterov": schedules.LinearDecay(0.01, steps=400, final=1e-5),
    "adam": 0.1,
    "adamw": 0.1,
}


def convex_quartic(x):
    return (x[0] - 1) ** 2 + 2 * (x[1] + 2) ** 2 + 0.1 * (x[0] - 1) ** 4


@pytest.mark.parametrize("method", FAST_SOLVERS)
@pytest.mark.parametrize(
    "problem",
    [
        problems.Quadratic([1, 30, 900], minimizer=[1, 0, -3], seed=1),
        problems.Rosenbrock(),
        problems.Beale(),
        problems.Himmelblau(),
        problems.Saddle(),
        problems.Valley(),
        problems.LeastSquares.random(n=4),
        problems.Logistic.random(n=4),
    ],
    ids=repr,
)
def test_problem_converges_to_its_declared_minimum(problem, method):
    result = mg.minimize(problem, method=method)
    assert result.success
    assert np.abs(problem.minimizers - result.x).max(axis=1).min() < 1e-6
    assert result.fun == pytest.approx(problem.minimum, abs=1e-12)
    assert max(np.abs(mg.grad(problem)(x).numpy()).max() for x in problem.minimizers) < 1e-7


@pytest.mark.parametrize(("method", "lr"), FIRST_ORDER.items())
def test_first_order_method_converges(method, lr):
    options = {"weight_decay": 0} if method == "adamw" else {}
    result = mg.minimize(convex_quartic, [0, 0], method, lr=lr, max_iter=1000, **options)
    assert_allclose(result.x, [1, -2], atol=1e-6)
    assert result.success
    assert result.nit < 1000


def measure_rate(method, **options):
    """Return the asymptotic error ratio per step on Goh's quadratic."""
    problem = problems.Quadratic([0.01, 0.1, 1])
    x = mg.minimize(problem, method=method, tol=0, max_iter=600, **options).trace.x
    return (np.linalg.norm(x[600]) / np.linalg.norm(x[400])) ** (1 / 200)


def test_convergence_rates_and_stability_limits_on_a_quadratic():
    assert measure_rate("sgd", lr=1.980198) == pytest.approx(0.980198, abs=1e-6)
    assert 0.818182 < measure_rate("momentum", lr=3.305785, momentum=0.669421) < 0.8205
    assert measure_rate("sgd", lr=1.99) < 1 < measure_rate("sgd", lr=2.01)
    assert (
        measure_rate("momentum", lr=2.99, momentum=0.5)
        < 1
        < measure_rate("momentum", lr=3.01, momentum=0.5)
    )


def test_nesterov_equals_momentum_with_reduced_coefficient():
    def compute_iterates(method, momentum):
        options = {"lr": 0.1, "momentum": momentum, "tol": 0, "max_iter": 30}
        return mg.minimize(problems.Quadratic([3.0]), method=method, **options).trace.x

    assert_allclose(
        compute_iterates("nesterov", 0.9),
        compute_iterates("momentum", 0.9 * (1 - 0.1 * 3)),
        atol=1e-14,
    )


def test_momentum_on_valley_matches_the_recurrence():
    x, v = np.array([-1.21, 0.853]), 0
    for _ in range(150):
        residual = 3 * x[1] - x[0] ** 2
        v = 0.8 * v - 0.003 * np.array([2 * (x[0] - 1) - 80 * x[0] * residual, 120 * residual])
        x = x + v
    run = mg.minimize(problems.Valley(), None, "momentum", lr=0.003, momentum=0.8, max_iter=150)
    assert_allclose(run.x, x, rtol=1e-10)
    assert run.status == "max-iter"
    assert not run.success


# Hard starts and scales


@pytest.mark.parametrize("method", FAST_SOLVERS)
@pytest.mark.parametrize("x0", [[1.5, 0.1], [1, 0], [0, 0]], ids=["indefinite", "ridge", "saddle"])
def test_solver_escapes_saddle(method, x0):
    result = mg.minimize(problems.Saddle(), x0, method)
    assert result.success
    assert result.nit < 20
    assert_allclose(np.abs(result.x), [0, 1], atol=1e-7)


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_solver_escapes_saddle_with_80_variables(method):
    result = mg.minimize(lambda x: (x[0] ** 2 - 1) ** 2 + np.sum(x[1:] ** 2), np.arange(80), method)
    assert result.success
    assert result.fun < 1e-10


@pytest.mark.parametrize("method", ["steepest-descent", "sgd"])
def test_gradient_descent_reports_saddle(method):
    options = {"lr": 0.5} if method == "sgd" else {}
    assert mg.minimize(problems.Saddle(), [1, 0], method, **options).status == "saddle"


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    ("f_scale", "x_scale"), [(1e-30, 1), (1e30, 1), (1, [1e12, 1]), (1, [1, 1e-12]), (1e9, 1e-15)]
)
def test_result_is_scale_invariant(method, f_scale, x_scale):
    x_scale = np.ones(2) * x_scale
    options = {"rescale": True} if method == "steepest-descent" else {}
    result = mg.minimize(
        lambda x: f_scale * (convex_quartic(x / x_scale) + 1), [3, 1] * x_scale, method, **options
    )
    assert result.success
    assert_allclose(result.x / x_scale, [1, -2], rtol=1e-7)


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_result_is_scale_invariant_with_80_variables(method):
    x_scale = np.logspace(-8, 8, 80)
    problem = problems.Quadratic(np.linspace(1, 5, 80), minimizer=np.ones(80), seed=0)
    result = mg.minimize(lambda x: problem(x / x_scale), np.zeros(80), method)
    assert result.success
    assert_allclose(result.x / x_scale, 1, rtol=1e-6)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("outside", [np.nan, np.inf, -np.inf])
def test_line_search_backtracks_into_the_domain(method, outside):
    points = []

    def f(x):
        points.append(x.item())
        return np.where(x > 0, x - np.log(x), outside) + 1000

    result = mg.minimize(f, 30, method)
    assert result.success
    assert min(points) <= 0
    assert result.x == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    ("f", "x0", "minimum"),
    [
        (lambda x: np.sum(x**4), [1, 2], 0),
        (lambda x: np.sum((x - 1) ** 4) + 5, [3, 2], 5),
        (lambda x: -np.sum(np.cos(x)), [0.5, 1e-30], -2),
        (lambda x: np.sum(np.maximum(0, 1 - x) ** 2), [-1, -2], 0),
        (lambda x: (x[0] - 1) ** 2 + 1, [0, 2], 1),
        (lambda x: (x[0] + x[1] - 1) ** 2, [3, 4], 0),
        (lambda x: -np.exp(-x @ x), [5, 3], -1),
    ],
    ids=["quartic", "raised quartic", "at 0", "hinge", "unused", "line of minima", "far tail"],
)
def test_degenerate_minimum_converges(method, f, x0, minimum):
    result = mg.minimize(f, x0, method)
    assert result.success
    assert result.fun == pytest.approx(minimum, abs=1e-13)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    ("f", "x0", "status"),
    [
        (lambda x: x * np.nan, 1, "not-finite"),
        (lambda x: np.sum(x), [1, 2], "unbounded"),
        (lambda x: -x @ x, [1, 2], "unbounded"),
        (lambda x: 1 + np.exp(-x), 0, "flat"),
        (lambda x: np.exp(-x), 0, "flat"),
        (lambda x: 1 - np.exp(-x @ x), [50, 30], "flat"),
        (lambda x: 3.0, [1, 2], "flat"),
        (lambda x: np.where(x > 1, x**2, np.inf), 3, "stalled"),
        (lambda x: np.sqrt(x), 2, "stalled"),
    ],
    ids=["nan", "plane", "dome", "asymptote", "underflow", "plateau", "constant", "wall", "cusp"],
)
def test_function_without_minimum_reports_failure(method, f, x0, status):
    result = mg.minimize(f, x0, method)
    assert result.status == status
    assert not result.success
    assert np.isfinite(result.x).all()
    assert status == "not-finite" or np.isfinite(result.fun)


def test_inflection_point_is_not_converged():
    assert mg.minimize(lambda x: x**3, 0, "newton").status == "unbounded"
    assert mg.minimize(lambda x: x**3, 0, "sgd").status == "saddle"


@pytest.mark.parametrize("method", FAST_SOLVERS)
@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize(
    ("f", "size", "minimum"),
    [
        (lambda u: u[0] * u[1] * u[2] + np.sum(u**4), 3, -1 / 256),
        (lambda u: np.sum(1e4 * u**6 - u**4), 1, -4e-8 / 27),
    ],
    ids=["between the axes", "close by"],
)
def test_solver_escapes_start_with_zero_gradient_and_hessian(method, center, f, size, minimum):
    result = mg.minimize(lambda x: f(x - center), np.full(size, center), method)
    assert result.success
    assert result.fun == pytest.approx(minimum, rel=1e-6, abs=0)


def test_extreme_lr_reports_diverged_or_stalled():
    result = mg.minimize(problems.Rosenbrock(), method="sgd", lr=1.0)
    assert result.status == "diverged"
    assert math.isfinite(result.fun)
    assert_array_equal(result.x, result.trace.x[-1])
    assert mg.minimize(problems.Rosenbrock(), method="sgd", lr=1e-30).status == "stalled"


def test_cancellation_reports_rounding():
    result = mg.minimize(lambda x: ((x + 1e13) - 1e13 - np.pi) ** 2, 0, "newton")
    assert result.status == "rounding"
    assert result.x == pytest.approx(np.pi, abs=2e-3)


@pytest.mark.parametrize("method", [*SOLVERS, "adam"])
def test_start_at_minimum_takes_no_step(method):
    result = mg.minimize(problems.Rosenbrock(), [1, 1], method)
    assert result.success
    assert result.nit == 0


@pytest.mark.parametrize("method", FAST_SOLVERS)
def test_restart_from_solution_converges(method):
    for problem in (problems.Rosenbrock(), problems.Logistic.random(n=3)):
        assert mg.minimize(problem, mg.minimize(problem, method=method).x, method).success


@pytest.mark.parametrize("x0", [3, [3], np.float32([[3, 4], [5, 6]]), mg.tensor([3, 4]), range(3)])
def test_result_has_the_shape_of_x0(x0):
    result = mg.minimize(lambda x, c: np.sum((x - c) ** 2), x0, args=(2,))
    assert result.x.shape == result.jac.shape == result.trace.x.shape[1:] == np.shape(x0)
    assert result.x.dtype == np.float64
    assert_allclose(result.x, 2)


# The result and the arguments


@pytest.mark.parametrize("method", [*SOLVERS, "nesterov"])
def test_trace_matches_recomputed_values(method):
    problem, points = problems.Beale(), []
    result = mg.minimize(problem, method=method, max_iter=5, callback=points.append)
    trace = pickle.loads(pickle.dumps(result)).trace
    assert_array_equal(trace.x, [problem.x0, *points])
    assert_allclose(trace.loss, [problem(x).item() for x in trace.x])
    assert_allclose(trace.grad_norm, [np.linalg.norm(mg.grad(problem)(x).numpy()) for x in trace.x])
    assert_allclose(trace.step_norm[1:], np.linalg.norm(np.diff(trace.x, axis=0), axis=1))
    assert (trace.nfev[-1], trace.nhev[-1], len(points)) == (result.nfev, result.nhev, result.nit)
    if method != "nesterov":
        assert_allclose(np.diff(trace.x, axis=0), trace.step_length[:, None] * trace.direction)


def test_trace_is_downsampled_at_memory_limit(monkeypatch):
    full_trace = mg.minimize(problems.Rosenbrock(10)).trace
    monkeypatch.setattr(trace_builder, "MAX_TRACE_BYTES", 2000)
    downsampled = mg.minimize(problems.Rosenbrock(10)).trace
    assert downsampled.x.nbytes + downsampled.direction.nbytes <= 2200
    assert (downsampled.kept[0], downsampled.kept[-1]) == (0, len(full_trace.x) - 1)
    assert_array_equal(downsampled.x, full_trace.x[downsampled.kept])
    assert_array_equal(downsampled.direction, full_trace.direction[downsampled.kept[:-1]])
    assert_array_equal(downsampled.loss, full_trace.loss)


@pytest.mark.parametrize("method", [*SOLVERS, "adam"])
def test_tol_zero_runs_every_step(method):
    result = mg.minimize(problems.Quadratic(), method=method, tol=0, max_iter=60)
    assert result.nit == 60
    assert len(result.trace.x) == 61


def test_larger_tol_stops_sooner():
    problem = problems.Quadratic([1, 5], minimizer=[1, 2])
    loose, tight = (mg.minimize(problem, None, "sgd", lr=0.2, tol=tol) for tol in (1e-3, 1e-9))
    assert loose.success
    assert tight.success
    assert 2 * loose.nit < tight.nit
    assert_allclose(loose.x, [1, 2], rtol=1e-3)
    assert_allclose(tight.x, [1, 2], rtol=1e-9)


@pytest.mark.parametrize("method", [*FAST_SOLVERS, "adam"])
def test_compiled_iterates_match_eager(method):
    eager, compiled = (
        mg.minimize(convex_quartic, [3, 1], method, max_iter=4, compile=compile)
        for compile in (False, True)
    )
    assert_allclose(compiled.trace.x, eager.trace.x, rtol=1e-9)


def test_user_defined_optimizer_converges():
    class SignDescent(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, lr=lr)

        def update(self, objective):
            objective.backward()
            for p in self.params:
                p -= self.lr * np.sign(p.grad.numpy())

    result = mg.minimize(convex_quartic, [0, 0], SignDescent, lr=0.5)
    assert result.success
    assert result.method == "SignDescent"
    assert_array_equal(result.trace.x, [[0, 0], [0.5, -0.5], [1, -1], [1, -1.5], [1, -2]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "bfgs"}, ValueError, "choose from"),
        ({"lr": 0.1}, TypeError, "Its options are history"),
        ({"x0": [1, np.nan]}, ValueError, "x0 must be finite"),
        ({"x0": []}, ValueError, "empty"),
        ({"max_iter": -1}, ValueError, "max_iter"),
        ({"tol": -1}, ValueError, "tol"),
        ({"batch_size": 4}, TypeError, "FiniteSum"),
        ({"f": lambda x: x**2}, ValueError, "single number"),
        ({"f": lambda x: math.exp(x[0])}, mg.GradientError, "math.exp"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        mg.minimize(**{"f": convex_quartic, "x0": [0, 0], **options})


# Finite sums


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
def test_sampling_is_seeded_and_averaging_reduces_noise(sampling):
    problem = problems.LeastSquares.random()
    options = {"lr": 0.1, "batch_size": 4, "max_iter": 500, "sampling": sampling, "seed": 1}
    plain, repeated = (mg.minimize(problem, method="sgd", **options) for _ in range(2))
    averaged = mg.minimize(problem, method="sgd", average=100, **options)
    assert_array_equal(plain.trace.x, repeated.trace.x)
    assert_allclose(averaged.x, plain.trace.x[101:].mean(axis=0))
    assert averaged.fun - problem.minimum < 0.3 * (plain.trace.loss[100:].mean() - problem.minimum)


def test_shuffled_epoch_visits_every_row_once():
    mean = problems.FiniteSum(lambda x, y: 0.5 * np.mean((x - y) ** 2), np.arange(12.0) ** 2)
    run = mg.minimize(mean, 0, "sgd", lr=lambda k: 1 / (k + 1), batch_size=3, max_iter=4, seed=0)
    assert run.x == pytest.approx(np.mean(np.arange(12.0) ** 2))


@pytest.mark.parametrize("method", SOLVERS)
def test_solver_converges_on_mini_batches(method):
    problem = problems.Logistic.random(rows=400, n=5)
    run = mg.minimize(problem, method=method, batch_size=40, max_iter=150, seed=0)
    assert run.fun - problem.minimum < 0.02 * (run.trace.loss[0] - problem.minimum)


# Many starts


def test_multi_start_finds_all_four_minima():
    problem = problems.Himmelblau()
    result = mg.multi_start(problem, seed=0)
    found = sorted(run.x.tolist() for run in result.minima())
    assert_allclose(found, sorted(problem.minimizers.tolist()), rtol=1e-7)
    assert result.success
    assert result.fun == min(run.fun for run in result.runs)


def test_multi_start_ignores_failed_runs():
    result = mg.multi_start(lambda x: x - np.log(x), starts=[-1, 5])
    assert result.success
    assert [run.status for run in result.runs] == ["not-finite", "converged"]


@pytest.mark.parametrize(
    "pool",
    [
        lambda: ThreadPoolExecutor(2),
        lambda: ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "processes"],
)
def test_executor_gives_the_same_runs(pool):
    serial = mg.multi_start(problems.Himmelblau(), starts=4, seed=3)
    with pool() as executor:
        parallel = mg.multi_start(problems.Himmelblau(), starts=4, seed=3, executor=executor)
    for a, b in zip(serial.runs, parallel.runs, strict=True):
        assert_allclose(a.x, b.x, rtol=1e-7)
        assert_array_equal(a.trace.x[0], b.trace.x[0])
