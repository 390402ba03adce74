"""Linear conjugate gradients, conjugate directions, and the truncated solve."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator

from minigrad import optim, problems
from minigrad.optim.linear_cg import solve_truncated_cg

A2, B2 = [[3, 2], [2, 6]], [2, -8]


def make_system(n, seed, condition=10):
    A = problems.Quadratic(np.geomspace(1, condition, n), seed=seed).A
    return A, np.random.default_rng(seed).standard_normal(n)


def test_solve_cg_matches_shewchuk_example():
    result = optim.solve_cg(A2, B2, x0=[-2, -2])
    assert_allclose(result.trace.x, [[-2, -2], [2 / 25, -46 / 75], [2, -2]], rtol=1e-13)
    assert_allclose(result.trace.step_length, [13 / 75, 75 / 182], rtol=1e-13)
    assert_allclose(result.trace.beta, [0, 784 / 5625], rtol=1e-13)
    assert result.success


@pytest.mark.parametrize("solve", [optim.solve_cg, optim.conjugate_directions])
@pytest.mark.parametrize("seed", range(3))
def test_each_iterate_minimizes_over_previous_directions(solve, seed):
    A, b = make_system(8, seed)
    result = solve(A, b)
    assert result.success
    assert result.nit == 8
    assert_allclose(result.x, np.linalg.solve(A, b), atol=1e-10)
    P = result.trace.direction / np.linalg.norm(result.trace.direction, axis=1, keepdims=True)
    assert_allclose(np.triu(P @ A @ P.T, 1), 0, atol=1e-9)
    for k in range(1, 9):
        expected = P[:k].T @ np.linalg.solve(P[:k] @ A @ P[:k].T, P[:k] @ b)
        assert_allclose(result.trace.x[k], expected, atol=1e-9)
    assert_allclose(result.fun, -0.5 * b @ result.x)


def test_iteration_count_equals_distinct_eigenvalue_count():
    assert optim.solve_cg(np.diag([1.0, 4, 9] * 10), np.ones(30)).nit == 3


def test_ill_conditioned_system_needs_more_than_n_steps():
    A, b = make_system(40, 0, condition=1e5)
    result = optim.solve_cg(A, b)
    assert result.success
    assert result.nit > 40
    assert np.linalg.norm(A @ result.x - b) <= 1e-10 * np.linalg.norm(b)
    assert optim.solve_cg(A, b, max_iter=5).status == "max-iter"
    assert optim.solve_cg(A, b, rtol=1e-17, max_iter=5000).status == "rounding"


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, aslinearoperator, lambda A: A.dot, list])
def test_matrix_and_preconditioner_forms_are_accepted(form):
    A, b = make_system(6, 1)
    assert_allclose(optim.solve_cg(form(A), b).x, np.linalg.solve(A, b), atol=1e-9)
    assert optim.solve_cg(A, b, M=form(np.linalg.inv(A))).nit == 1


@pytest.mark.parametrize("solve", [optim.solve_cg, optim.conjugate_directions])
def test_zero_indefinite_and_extreme_systems(solve):
    zero = solve(A2, [0, 0], x0=[1, 1])
    assert zero.success
    assert zero.nit == 0
    assert not zero.x.any()
    indefinite = solve([[1, 0], [0, -1]], [1, 2])
    assert indefinite.status == "indefinite"
    assert not indefinite.success
    assert np.isfinite(indefinite.x).all()
    for size in (1e-200, 1e200):
        assert_allclose(solve(A2, size * np.array(B2)).x, [2 * size, -2 * size])


def test_incomplete_basis_reports_subspace():
    result = optim.conjugate_directions(A2, B2, basis=[[1, 0]])
    assert result.status == "subspace"
    assert_allclose(result.x, [2 / 3, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optim.solve_cg([[1, 2], [0, 1]], B2), "symmetric"),
        (lambda: optim.solve_cg(A2, [1, 2, 3]), "shape"),
        (lambda: optim.solve_cg(A2, [1, np.nan]), r"NaN or infinity at \[1\]"),
        (lambda: optim.solve_cg(A2, B2, x0=[1]), "x0 has 1"),
        (lambda: optim.conjugate_directions(A2, B2, basis=[[1, 1], [2, 2]]), "independent"),
        (lambda: optim.conjugate_directions(lambda v: v, np.ones(5001)), "solve_cg"),
    ],
)
def test_invalid_systems_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("radius", [0.01, 0.5, 100])
def test_truncated_cg_stays_in_trust_region(shift, radius):
    A, g = make_system(10, 2)
    H = A - shift * np.eye(10)
    solution = solve_truncated_cg(H.dot, g, 1e-10, 50, radius)
    s = solution.step
    assert_allclose(solution.decrease, -(g @ s + 0.5 * s @ H @ s))
    if shift == 0 and radius == 100:
        assert_allclose(s, -np.linalg.solve(H, g), atol=1e-9)
    else:
        assert_allclose(np.linalg.norm(s), radius)
        assert solution.decrease > 0
