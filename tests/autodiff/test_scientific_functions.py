"""Linear algebra, special functions and functions of sampled data, against NumPy, SciPy, finite
differences and closed forms."""

from functools import partial

import numpy as np
import pytest
import scipy.special
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from scientific_functions import CASE_IDS, CASES, TALL, X, evaluate, join, make_positive_definite

import minigrad as mg
from minigrad.autodiff.ops.linalg import lapack
from minigrad.compiler import CompileOptions, Tracer
from minigrad.compiler.pipeline import compile_graph

for_each_case = pytest.mark.parametrize(("expression", "x"), CASES, ids=CASE_IDS)
LARGE = np.random.default_rng(1).standard_normal((lapack.MIN_REUSED_ORDER + 1,) * 2)


@for_each_case
def test_value_matches_numpy(expression, x):
    actual, expected = evaluate(expression, mg.tensor(x)).numpy(), evaluate(expression, x)
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-13, strict=True)


@for_each_case
def test_derivatives_match_finite_differences_to_second_order(expression, x):
    assert mg.gradcheck(partial(evaluate, expression), x, order=2)


@for_each_case
def test_float32_is_preserved(expression, x):
    assert evaluate(expression, mg.tensor(x, dtype=np.float32)).dtype == np.float32


@for_each_case
def test_traced_gradient_is_valid_at_another_point(expression, x):
    compute_gradient = mg.grad(lambda x: np.sin(evaluate(expression, x)).sum())
    with Tracer().activate() as tracer:
        traced = tracer.finish([compute_gradient(tracer.add_argument("x", x))])
    executable = compile_graph(traced.graph, CompileOptions(interpret=True))
    executable.bind_captured(traced.captured)
    other = np.flip(x).copy()
    assert_allclose(executable(other), compute_gradient(other).numpy().ravel(), atol=1e-10)


@pytest.mark.parametrize(
    "matrix",
    [LARGE, LARGE[::-1], LARGE + LARGE.T, make_positive_definite(LARGE)],
    ids=["general", "opposite determinant", "indefinite", "positive definite"],
)
def test_reused_factorization_matches_numpy(matrix):
    def compute_all(a):
        solutions = np.linalg.solve(a, LARGE[0]), np.linalg.solve(a, LARGE.T.reshape(3, -1, 11))
        return join(*solutions, *np.linalg.slogdet(a), np.linalg.inv(a), np.linalg.inv(a.T))

    assert_allclose(compute_all(mg.tensor(matrix)).numpy(), compute_all(matrix), atol=1e-10)


def test_large_cholesky_factor_matches_numpy():
    a = make_positive_definite(LARGE)
    assert_allclose(mg.linalg.cholesky(a).numpy(), np.linalg.cholesky(a), atol=1e-12)


def test_factorization_is_not_reused_after_in_place_change():
    a = mg.tensor(LARGE)
    np.linalg.inv(a)
    a[0, 0] = 5.0
    assert_allclose(np.linalg.inv(a).numpy(), np.linalg.inv(a.numpy()), atol=1e-10)


def test_log_determinant_by_cholesky_has_symmetric_gradient():
    a = make_positive_definite(X[0])
    gradient = mg.grad(lambda a: 2 * np.log(np.diag(np.linalg.cholesky(a))).sum())(a)
    assert_allclose(gradient.numpy(), np.linalg.inv(a))


@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.eigvalsh])
def test_symmetric_factorization_passes_gradcheck_in_any_direction(function):
    assert mg.gradcheck(function, make_positive_definite(X))


def test_gradient_of_det_at_singular_matrix_is_cofactor_matrix():
    assert_allclose(mg.grad(np.linalg.det)([[1, 2], [2, 4]]).numpy(), [[4, -2], [-2, 1]])


def test_repeated_eigenvalues_have_a_gradient():
    gradient = mg.grad(lambda a: np.exp(np.linalg.eigvalsh(a)).sum())(np.eye(3))
    assert_allclose(gradient.numpy(), np.e * np.eye(3))


def test_lstsq_is_differentiable_at_repeated_singular_values():
    assert mg.gradcheck(lambda a: np.linalg.lstsq(a, TALL[1])[0], np.eye(5, 3))


@pytest.mark.parametrize("order", [2, lapack.MIN_REUSED_ORDER])
@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.solve(x, x[0])",
        "np.linalg.inv(x)",
        "np.linalg.cholesky(-x)",
        "np.linalg.cholesky(x * np.nan)",
        "np.linalg.eigh(x * np.inf)",
        "np.linalg.svd(x * np.inf)",
        "la.solve_triangular(x - 1, x)",
        "np.linalg.eigh(np.tril(x))",
        "np.linalg.cholesky(np.tril(x))",
    ],
)
def test_failed_factorization_raises_linalg_error(expression, order):
    with pytest.raises(LinAlgError):
        evaluate(expression, mg.ones(order, order))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("np.linalg.inv(x)", r"inv needs a matrix of shape \(..., n, n\), not \(2, 5, 3\)"),
        ("np.linalg.qr(x[0, 0])", "qr needs a matrix"),
        ("np.linalg.solve(x[:, :3], x[:, 0])", r"b\[..., None\]"),
        ("np.linalg.qr(x, 'raw')", "mode must be one of"),
        ("np.linalg.norm(x[0], 3)", "not a matrix norm"),
        ("np.interp(x, x[0, 0], x[0, :, 0])", "vectors of one length"),
        ("np.convolve(x[0], x[0, 0])", "non-empty vectors"),
        ("special.polygamma(-1, x)", "n must be an integer"),
    ],
)
def test_invalid_argument_raises_value_error(expression, message):
    with pytest.raises(ValueError, match=message):
        evaluate(expression, mg.tensor(TALL))


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.solve(x, x[0])",
        "np.linalg.det(x)",
        "np.median(x)",
        "np.trapezoid(x)",
        "np.interp(x, x[0], x[1])",
        "np.convolve(x[0], x[1])",
        "scipy.special.gammaln(x)",
    ],
)
def test_integer_input_matches_numpy(expression):
    x = np.array([[1, 4], [3, 2]])
    assert_allclose(
        evaluate(expression, mg.tensor(x)).numpy(), evaluate(expression, x), strict=True
    )


@pytest.mark.parametrize(
    "expression",
    [
        "np.median(np.stack([x, np.where(np.isnan(x), 1, x)]), 1)",
        "np.interp(x, [0, 0.5, 1], [3, 1, 2])",
        "np.interp(x, [0, 0, 0.5, 0.5, 1, 1], [3, 1, 2, 5, 7, 4])",
        "scipy.special.logit(x)",
        "scipy.special.xlogy(x[:, None], x)",
        "scipy.special.xlog1py(x[:, None], x)",
    ],
)
def test_boundary_values_match_numpy(expression):
    x = np.array([-np.inf, -1, 0, 1e-300, 0.5, 0.5 - 1e-12, 1 - 1e-12, 1, np.inf, np.nan])
    assert_allclose(evaluate(expression, mg.tensor(x)).numpy(), evaluate(expression, x), rtol=1e-14)


def test_log_ndtr_has_accurate_slope_in_both_tails():
    slopes = mg.elementwise_grad(scipy.special.log_ndtr)([-1e4, 50.0])
    assert_allclose(slopes.numpy(), [1e4 + 1e-4, 0], rtol=1e-14)  # -x - 1/x, by Mills's ratio


def test_xlogy_has_zero_gradient_for_zero_weight():
    gradient = mg.elementwise_grad(lambda y: scipy.special.xlogy([0, 2], y))([0.0, 4.0])
    assert_array_equal(gradient.numpy(), [0, 0.5])


def test_compiled_likelihood_matches_eager_likelihood():
    def compute_loss(x):
        factor = np.linalg.cholesky(make_positive_definite(x))
        return scipy.special.gammaln(factor[1, 1]) + np.linalg.slogdet(factor + x).logabsdet

    eager, compiled = (
        mg.minimize(compute_loss, X[0], max_iter=0, compile=c) for c in (False, True)
    )
    assert_allclose(compiled.jac, eager.jac)
