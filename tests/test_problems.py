"""The problems that are built from data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import minigrad as mg
from minigrad import problems


@pytest.mark.parametrize("l2", [0, 1e-3])
@pytest.mark.parametrize("scale", [1, [1e-3, 1, 1e3]])
def test_logistic_minimizer_matches_sklearn(l2, scale):
    data = problems.Logistic.random(rows=100, n=3)
    X = data.X * scale
    expected = LogisticRegression(
        alpha=100 * l2, fit_intercept=False, solver="newton-cholesky", tol=1e-14
    )
    actual = problems.Logistic(X, data.y, l2).minimizer
    np.testing.assert_allclose(actual, expected.fit(X, data.y).coef_[0], rtol=1e-6)


@pytest.mark.parametrize(
    "create_problem", [problems.LeastSquares, lambda X, y: problems.FiniteSum(np.sum, X, y)]
)
def test_misaligned_indexes_raise(create_problem):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0]})
    with pytest.raises(ValueError, match="different orders"):
        create_problem(frame, frame["a"][::-1])


def test_logistic_minimum_is_unchanged_by_duplicate_column():
    data = problems.Logistic.random(l2=0)
    duplicated = problems.Logistic(data.X[:, [0, 1, 1]], data.y, l2=0)
    assert duplicated.minimum == pytest.approx(data.minimum)


@pytest.mark.parametrize(
    ("X", "y"),
    [([[1], [2], [-1]], [1, 1, 0]), ([[1, 0], [1, 0], [1, 0], [1, 1], [1, 2]], [0, 1, 1, 1, 1])],
    ids=["complete", "quasi-complete"],
)
def test_logistic_minimizer_raises_under_separation(X, y):
    with pytest.raises(ValueError, match="separable"):
        _ = problems.Logistic(X, y, l2=0).minimizer


def test_logistic_minimizer_does_not_advance_global_generator():
    mg.manual_seed(0)
    expected = mg.rand(1).item()
    mg.manual_seed(0)
    _ = problems.Logistic.random().minimizer
    assert mg.rand(1).item() == expected
