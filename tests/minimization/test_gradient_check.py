"""`minimize` on functions that read the values of x, which have no gradient."""

import math
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

METHODS = {"lbfgs": {}, "newton": {}, "cg": {}, "sgd": {"lr": 0.1}}

DISCONNECTED = {
    "numpy": lambda x: np.sum((x.numpy() - 3) ** 2),
    "item": lambda x: math.cosh(x[0].item() - 1) + x[1].item() ** 2,
    "result": lambda x: np.sum((x - 3) ** 2).item(),
    "detach": lambda x: mg.tensor(x.detach().numpy() - 3).abs().sum(),
    "stationary start": lambda x: np.sum(np.cos(x.numpy() - [1, 2])),
    "plateau start": lambda x: sum(max(0, -v) for v in x.tolist()),
}
PARTLY_CONNECTED = {
    "penalty": lambda x: np.sum((x.numpy() - 3) ** 2) + 0.1 * np.sum(x**2),
    "weak term": lambda x: 1e-3 * x[0].item() + np.sum((x - 3) ** 2),
    "one variable": lambda x: (x[0] - 3) ** 2 + (x[1].item() - 3) ** 2,
    "factor": lambda x: np.exp(x[0].item()) * (1 + np.sum((x - 3) ** 2)),
    "zero weight": lambda x: np.sum((x.numpy() - 3) ** 2) + 0 * x.sum(),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tol", [None, 0])
@pytest.mark.parametrize("name", DISCONNECTED)
def test_result_without_gradient_raises(name, tol, method):
    with pytest.raises(mg.GradientError, match=r"no gradient for x.*\.numpy\(\).*jac"):
        mg.minimize(DISCONNECTED[name], [1, 2], method, tol=tol, **METHODS[method])


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *product(PARTLY_CONNECTED, ["lbfgs", "newton", "cg"]),
        ("weak term", "sgd"),
        ("one variable", "sgd"),
    ],
)
def test_term_without_gradient_raises(name, method):
    with pytest.raises(mg.GradientError, match=r"misses a term.*\.numpy\(\).*jac"):
        mg.minimize(PARTLY_CONNECTED[name], [1, 2], method, **METHODS[method])


@pytest.mark.parametrize("name", ["penalty", "factor"])
def test_term_without_gradient_raises_at_max_iter(name):
    with pytest.raises(mg.GradientError, match=r"misses a term.*tol=0"):
        mg.minimize(PARTLY_CONNECTED[name], [1, 2], "adam", lr=0.1, max_iter=20)


@pytest.mark.parametrize("x0", [[1, 2], [-5, -5]])
def test_detached_term_of_compiled_function_raises(x0):
    with pytest.raises(mg.GradientError, match="misses a term"):
        mg.minimize(lambda x: np.sum((x.detach() - 3) ** 2 + x**2), x0, compile=True)


def test_tol_zero_allows_a_stop_gradient():
    def f(x):
        return np.sum((x - 0.5 * x.detach() - 1) ** 2) + x.detach().sum()

    assert_allclose(mg.minimize(f, [0, 1], "sgd", lr=0.5, tol=0, max_iter=60).x, 2)


@pytest.mark.parametrize("method", METHODS)
def test_logging_x_is_allowed(method):
    log = []

    def f(x):
        log.append(x.numpy())
        return np.sum((x - 3) ** 2)

    assert_allclose(mg.minimize(f, [1, 2], method, **METHODS[method]).x, 3, rtol=1e-7)


def shifted_logsumexp(x):
    shift = x.numpy().max()
    return shift + np.log(np.sum(np.exp(x - shift))) + np.sum((x - 3.25) ** 2)


@pytest.mark.parametrize(
    ("f", "minimizer"),
    [
        (shifted_logsumexp, 3),
        (lambda x: np.sum((x - 3) ** 2) if x[0].item() > 0 else 1e10, 3),
        (lambda x: np.sum(np.sign(x.numpy() - 3) * (x - 3)), 3),
        (lambda x: np.sum((x.astype(np.float32) - 3) ** 2) + 1e-6 * np.sum(x**2), 3),
    ],
    ids=["shift", "branch", "sign", "float32"],
)
def test_correct_gradient_is_accepted(f, minimizer):
    assert_allclose(mg.minimize(f, [1, 2]).x, minimizer, rtol=1e-5)


def test_constant_branch_at_x0_is_accepted():
    assert mg.minimize(lambda x: (1 - x) ** 2 if x.item() < 1 else 0.0, 2).success


@pytest.mark.parametrize("seed", range(10))
def test_external_noise_is_not_reported_as_a_missing_term(seed):
    rng = np.random.default_rng(seed)
    result = mg.minimize(lambda x: np.sum((x - 3) ** 2) + 1e-9 * rng.random(), [1, 2], max_iter=50)
    assert_allclose(result.x, 3, atol=1e-3)
