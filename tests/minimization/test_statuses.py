"""The termination test: its statuses on hard kinds of functions, and its cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import minigrad as mg
from minigrad import nn, optim

SOLVERS = ["lbfgs", "newton", "newton-cg", "cg"]
RNG = np.random.default_rng(0)
A = RNG.standard_normal((100, 60))
B = A[:, :8] @ [1, 0, 0, -2, 0, 0.5, 0, 0] + 0.3 * RNG.standard_normal(100)


def minimize(f, x0, method="lbfgs", **options):
    return mg.minimize(f, x0, method, compile=False, **options)


def zakharov(x):
    s = np.sum(0.5 * np.arange(1, len(x) + 1) * x)
    return np.sum(x**2) + s**2 + s**4


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("x0", [1e8 * A[0, :6], np.full(6, 1e8), 1e12 * A[1, :12]])
def test_far_start_does_not_loosen_the_tolerance(x0, method):
    result = minimize(zakharov, x0, method)
    assert result.success
    assert result.fun < 1e-14


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(("size", "rank"), [(60, 1), (5, 1), (8, 5)])
def test_linear_term_in_the_null_space_is_unbounded(size, rank, method):
    def f(x):
        return A[-1, :size] @ x + np.sum((A[:rank, :size] @ x) ** 2)

    assert minimize(f, np.ones(size), method, max_iter=1000).status == "unbounded"


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    ("f", "size", "minimum"),
    [
        (lambda x: np.exp(-(np.linalg.norm(x) ** 2)) + 0.01 * (x @ x), 3, 0.01 + np.log(100) / 100),
        (
            lambda x: np.exp(-(np.linalg.norm(x) ** 2)) + 0.01 * (x @ x),
            70,
            0.01 + np.log(100) / 100,
        ),
        (lambda x: x @ x - np.sum(abs(x)), 2, -0.5),
    ],
    ids=["norm", "large norm", "abs"],
)
def test_start_on_a_maximum_with_conventional_derivatives_is_left(f, size, minimum, method):
    result = minimize(f, np.zeros(size), method)
    assert result.success
    assert result.fun == pytest.approx(minimum, rel=1e-12)


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.cosh(x - 2)) - 2 + 1e-6,
        lambda x: 1 + 1e-6 - np.exp(-np.sum((x - 2) ** 2)),
        lambda x: x @ x + x[0] * x[1] - 6 * np.sum(x) + 12 + 1e-6,
    ],
    ids=["cosh", "gaussian", "expanded square"],
)
def test_small_minimum_from_cancelling_terms_converges(f, method):
    result = minimize(f, [1.5, 2.7], method)
    assert result.success
    assert_allclose(result.x, 2, rtol=1e-7)


@pytest.mark.parametrize("method", SOLVERS)
def test_mixture_logits_stay_on_their_invariant_direction(method):
    data = np.concatenate([0.5 * A[:, 0] - 2, A[:60, 1] + 1, 0.7 * A[:80, 2] + 5])

    def compute_loss(p):
        z = (data[:, None] - p["means"]) * np.exp(-p["log_widths"])
        log_weights = p["logits"] - mg.logsumexp(p["logits"])
        return -mg.logsumexp(log_weights - 0.5 * z * z - p["log_widths"], axis=1).sum()

    x0 = {"logits": np.zeros(3), "means": [-1, 0, 3], "log_widths": np.zeros(3)}
    result = minimize(compute_loss, x0, method)
    assert result.success
    assert np.abs(result.x["logits"]).max() < 2
    assert result.nit < 60


def test_rotation_symmetry_costs_about_as_much_as_lbfgsb():
    points, (i, j) = A[:20, :2], np.triu_indices(20, 1)
    distances = np.linalg.norm(points[i] - points[j], axis=1) * (1 + 0.05 * A.ravel()[-190:])

    def compute_stress(x):
        x = x.reshape(20, 2)
        return np.sum((np.sqrt(np.sum((x[i] - x[j]) ** 2, axis=1)) - distances) ** 2)

    x0 = (points + 0.3 * A[:20, 2:4]).ravel()
    result = minimize(compute_stress, x0)
    expected = optimize.minimize(
        mg.numpy_function(mg.value_and_grad(compute_stress)),
        x0,
        method="L-BFGS-B",
        jac=True,
        options={"ftol": 1e-15, "gtol": 1e-10},
    )
    assert result.success
    assert result.fun == pytest.approx(expected.fun, rel=1e-12)
    assert result.nfev + result.nhev < 1.5 * expected.nfev


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(abs(A[:, :8] @ x - B)),
        lambda x: np.mean((A[:, :8] @ x - B) ** 2) + 0.2 * np.sum(abs(x)),
        lambda x: np.max(abs(A[:, :8] @ x - B)),
    ],
    ids=["least absolute deviations", "lasso", "minimax"],
)
def test_nonsmooth_fit_ends_soon_at_a_kink(f, method):
    result = minimize(f, np.zeros(8), method)
    assert result.status == "kink"
    assert result.nfev < 1500


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("power", [4, 6])
def test_singular_zero_converges_before_f_underflows(power, method):
    result = minimize(lambda x: np.sum((A[:9, :5] @ (x - 1)) ** power), np.zeros(5), method)
    assert result.success
    assert 1e-27 < result.fun < 1e-17


def test_newton_cg_inner_limit_follows_the_size():
    result = minimize(lambda x: x @ x - x[1:] @ x[:-1] - x.sum(), np.zeros(1000), "newton-cg")
    i = np.arange(1, 1001)
    assert_allclose(result.x, i * (1001 - i) / 2, rtol=1e-7)
    assert result.nhev < 7000


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("size", [2, 20])
def test_separable_logistic_regression_is_flat(size, method):
    margins = A[:, :size] * np.sign(A[:, :size].sum(1, keepdims=True))
    result = minimize(
        lambda x: np.mean(np.logaddexp(0, -margins @ x)), np.zeros(size), method, tol=1e-3
    )
    assert result.status == "flat"


@pytest.mark.parametrize("method", SOLVERS)
def test_inflection_point_approached_from_above_is_passed(method):
    assert minimize(lambda x: 1 + x[0] ** 3 + x[1] ** 2, [1, 1], method).status == "unbounded"


@pytest.mark.parametrize("method", SOLVERS)
def test_pole_is_not_converged(method):
    assert minimize(lambda x: np.log(x - 1), 2, method).status == "stalled"


@pytest.mark.parametrize("method", SOLVERS)
def test_symmetric_start_does_not_end_on_a_saddle(method):
    """Equal columns stay equal, which leads to the best approximation of rank 1."""
    S = A[:, :15].T @ A[:, :15] / 100
    result = minimize(lambda U: np.sum((U @ U.T - S) ** 2), np.tile(A[:15, 20:21], 2), method)
    assert result.success
    assert result.fun == pytest.approx(np.sum(np.linalg.eigvalsh(S)[:-2] ** 2), rel=1e-10)


@pytest.mark.parametrize("method", SOLVERS)
def test_start_on_a_circle_of_minima_is_not_moved(method):
    assert_array_equal(minimize(lambda x: (x @ x - 25) ** 2 + 1, [3, 4], method).x, [3, 4])


def compute_cholesky_loss(x):
    """The minimum is at 0.9, and the factorization fails beyond 1."""
    matrix = np.eye(2) + x * (1 - np.eye(2))
    return -2 * np.log(np.linalg.cholesky(matrix)[1, 1]) - x * 1.8 / 0.19


@pytest.mark.parametrize("compile", [False, "auto"])
@pytest.mark.parametrize("method", [*SOLVERS, "steepest-descent"])
def test_failed_factorization_shortens_the_step(method, compile):
    result = mg.minimize(compute_cholesky_loss, 0, method, compile=compile)
    assert result.success
    assert result.x == pytest.approx(0.9)


def test_failed_factorization_shortens_the_step_of_a_hand_written_loop():
    x = mg.tensor(0.0, dtype=np.float64, requires_grad=True)
    solver = optim.LBFGS([x])
    for _ in range(20):
        solver.step(lambda: compute_cholesky_loss(x))
    assert x.item() == pytest.approx(0.9)


def test_failed_factorization_after_a_fixed_step_is_divergence():
    assert minimize(compute_cholesky_loss, 0, "sgd", lr=1).status == "diverged"


def test_failed_factorization_at_x0_raises():
    with pytest.raises(np.linalg.LinAlgError):
        minimize(compute_cholesky_loss, 2)


@pytest.mark.parametrize("solver_class", [optim.LBFGS, optim.ConjugateGradient])
def test_gradient_solver_on_a_network_builds_no_curvature_graph(solver_class):
    """That graph would hold several times the activations of the gradient, for every row."""
    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    solver, X = solver_class(model.parameters()), A[:, :8] * np.logspace(-4, 2, 8)
    objective = optim.Objective(lambda: nn.mse_loss(model(X), B[:, None]), solver.params)
    solver.step(objective)
    assert solver.safeguards.is_rescaled
    assert objective.nhev == 0
