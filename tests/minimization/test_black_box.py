"""`minimize(jac=...)`, and SciPy's solvers on minigrad's derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import rosen, rosen_der

import minigrad as mg
from minigrad import problems

GRADIENTS = {
    "function": (rosen, rosen_der),
    "pair": (lambda x: (rosen(x), rosen_der(x)), True),
    "3-point": (rosen, "3-point"),
    "tensor": (rosen, mg.grad(problems.Rosenbrock(3))),
}


@pytest.mark.parametrize("method", ["lbfgs", "newton", "newton-cg", "cg"])
@pytest.mark.parametrize("name", GRADIENTS)
def test_black_box_converges(name, method):
    f, jac = GRADIENTS[name]
    result = mg.minimize(f, [-1.2, 1, 0], method, jac=jac)
    assert result.success
    assert_allclose(result.x, 1, rtol=1e-6)


@pytest.mark.parametrize("jac", [rosen_der, "3-point"])
def test_nfev_counts_the_calls_on_plain_arrays(jac):
    types = []
    result = mg.minimize(lambda x: types.append(type(x)) or rosen(x), [0, 0], jac=jac)
    assert types == [np.ndarray] * result.nfev


def test_first_order_iterates_and_records_match_autodiff():
    options = {"lr": 0.1, "max_iter": 5, "record": ["loss", "top_eigenvalue"]}
    result = mg.minimize(rosen, [0, 0], "adam", jac=rosen_der, **options)
    expected = mg.minimize(problems.Rosenbrock(), [0, 0], "adam", **options)
    assert_allclose(result.trace.x, expected.trace.x)
    assert_allclose(result.records["top_eigenvalue"], expected.records["top_eigenvalue"], 1e-5)


def test_black_box_may_modify_x_and_reuse_its_gradient_buffer():
    buffer = np.empty((2, 2))

    def f(x, center):
        x -= center
        return np.sum(x * x), np.multiply(2, x, out=buffer)

    assert_allclose(mg.minimize(f, np.eye(2), args=(3,), jac=True).x, np.full((2, 2), 3))


@pytest.mark.parametrize("jac", [lambda x: [2 * (x[0] + x[1] - 1)] * 2, "3-point"])
def test_singular_black_box_converges(jac):
    result = mg.minimize(lambda x: (x[0] + x[1] - 1) ** 2 + 1, [3, 4], jac=jac)
    assert result.success
    assert_allclose(result.x, [0, 1], atol=1e-6)


@pytest.mark.parametrize("jac", [lambda x: 2 * (x - 2.9), lambda x: -2 * (x - 3), np.zeros_like])
def test_wrong_gradient_raises(jac):
    with pytest.raises(mg.GradientError, match="jac is not the gradient of f"):
        mg.minimize(lambda x: np.sum((x - 3) ** 2), [1, 2], jac=jac)


@pytest.mark.parametrize(
    ("f", "options", "error", "message"),
    [
        (rosen, {"jac": "2-point"}, ValueError, "3-point"),
        (rosen, {"jac": True}, TypeError, r"return \(value, gradient\)"),
        (GRADIENTS["pair"][0], {"jac": rosen_der}, TypeError, "pass jac=True"),
        (rosen, {"jac": lambda x: x[:1]}, ValueError, "1 values, but x0 has 2"),
        (rosen, {"jac": lambda x: None}, TypeError, "returned None"),
        (np.exp, {"jac": "3-point"}, ValueError, "single number"),
        (rosen, {"jac": rosen_der, "compile": True}, ValueError, "omit compile=True"),
    ],
)
def test_invalid_black_box_raises(f, options, error, message):
    with pytest.raises(error, match=message):
        mg.minimize(f, [0, 0], **options)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "BFGS"])
def test_scipy_minimize_accepts_wrapped_derivatives(method):
    f = mg.numpy_function(mg.value_and_grad(problems.Rosenbrock()))
    result = optimize.minimize(f, [-1.2, 1], jac=True, method=method, tol=1e-12)
    assert type(result.x) is np.ndarray
    assert_allclose(result.x, 1, rtol=1e-5)


@pytest.mark.parametrize("method", ["trf", "lm", "dogbox"])
def test_scipy_least_squares_accepts_wrapped_jacobian(method):
    def compute_residuals(x, center):
        return np.exp(x) - center

    jac = mg.numpy_function(mg.jacobian(compute_residuals))
    result = optimize.least_squares(compute_residuals, [1, 1], jac, method=method, args=([2, 3],))
    assert_allclose(result.x, np.log([2, 3]))
