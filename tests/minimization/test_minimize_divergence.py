"""The status "diverged" for an f that explodes without overflowing."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import problems


def quadratic(x):
    """Gradient descent multiplies x by 1 - 2 lr, so it is stable for lr < 1."""
    return np.sum(x**2)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("lr", [1.00115, 1.13, 3.0])
def test_unstable_sgd_stops_before_f_grows_by_1e13(lr, compile):
    result = mg.minimize(quadratic, [30, 10], "sgd", lr=lr, compile=compile)
    assert result.status == "diverged"
    assert result.trace.loss[-2] < 1e3 * 1e13


@pytest.mark.parametrize(
    ("f", "x0", "method", "options"),
    [
        (quadratic, [30, 10], "momentum", {"lr": 1.91}),
        (quadratic, [30, 10], "nesterov", {"lr": 0.7}),
        (quadratic, [30, 10], "newton", {"lr": 2.1}),
        (quadratic, [1e-20], "sgd", {"lr": 1.1}),
        (lambda x: 1e-40 * quadratic(x), [3], "sgd", {"lr": 1.1e40}),
        (lambda x: quadratic(1e20 * x), [3e-20], "sgd", {"lr": 1.1e-40}),
        (lambda x: quadratic(x) - 1e3, [30, 10], "sgd", {"lr": 1.1}),
        (problems.LeastSquares.random(), None, "sgd", {"lr": 2.0, "batch_size": 4, "seed": 0}),
        (quadratic, [30, 10], "sgd", {"lr": 1.1, "average": True}),
    ],
)
def test_unstable_fixed_step_method_diverges_early(f, x0, method, options):
    result = mg.minimize(f, x0, method, **options)
    assert result.status == "diverged"
    assert result.nit < 400


@pytest.mark.parametrize("x0", [1e-12, 1e-24])
def test_single_explosive_step_reports_diverged(x0):
    result = mg.minimize(lambda x: x - np.log(x), x0, "sgd", lr=0.1, max_iter=200)
    assert result.status == "diverged"


def test_tol_zero_runs_every_step_of_a_diverging_run():
    result = mg.minimize(quadratic, [30, 10], "sgd", lr=1.13, tol=0, max_iter=100)
    np.testing.assert_allclose(result.trace.loss, 1e3 * 1.26 ** (2 * np.arange(101)))
    assert result.status == "diverged"


def test_momentum_overshoot_is_not_divergence():
    """Polyak's optimal parameters for a condition number of 1e6 first raise f over 1e5-fold."""
    options = {"lr": 4 / 1001**2, "momentum": (999 / 1001) ** 2, "max_iter": 30_000}
    result = mg.minimize(problems.Quadratic([1, 1e6]), [1, 1], "momentum", **options)
    assert result.trace.loss.max() > 1e5 * result.trace.loss[0]
    assert result.success


@pytest.mark.parametrize("method", ["adam", "rmsprop", "rmsprop-nesterov", "adagrad"])
@pytest.mark.parametrize("max_iter", [4, 300])
def test_increase_from_f_near_zero_is_not_divergence(method, max_iter):
    result = mg.minimize(problems.Rosenbrock(), [1 + 1e-12, 1], method, lr=0.1, max_iter=max_iter)
    assert result.trace.loss.max() > 1e15 * result.trace.loss[0]
    assert result.status != "diverged"


def test_adam_recovers_from_a_first_step_that_is_far_too_long():
    result = mg.minimize(lambda x: quadratic(1e8 * x), [1e-8], "adam", lr=0.1)
    assert result.trace.loss.max() > 1e13
    assert result.success


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_batch_noise_at_the_minimum_is_not_divergence(scale):
    y = scale * np.array([-1.0, 1.0] * 20)
    f = problems.FiniteSum(lambda x, y: np.mean(x * x - 2 * x * y), y)
    result = mg.minimize(f, 1e-9, "sgd", lr=0.1, batch_size=3, max_iter=300, seed=0)
    assert result.status == "max-iter"
