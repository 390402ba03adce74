"""`compare` against rows and epochs, and the edges of its grids."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, problems
from minigrad.lab import RateProbe
from minigrad.lab.curves import get_curve

REGRESSION, QUADRATIC = problems.LeastSquares.random(rows=22), problems.Quadratic([1, 10])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "sgd"}, [0, 22, 44, 66, 88]),
        ({"method": "nesterov"}, [0, 22, 44, 66, 88]),
        ({"method": "sgd", "batch_size": 1}, [0, 1, 2, 3, 4]),
        ({"method": "sgd", "batch_size": 10}, [0, 10, 20, 22, 32]),
        ({"method": "sgd", "batch_size": 50}, [0, 22, 44, 66, 88]),
        ({"method": "sgd", "batch_size": 10, "sampling": "replacement"}, [0, 10, 20, 30, 40]),
        ({"method": "svrg", "batch_size": 2}, [0, 22 + 2, 28, 32, 36]),
    ],
)
def test_rows_of_minimize(settings, expected):
    (trial,) = mg.compare(REGRESSION, {"run": settings}, max_iter=4, tol=0).runs
    assert get_curve(trial.result, "rows", "loss", trial.batching)[0].tolist() == expected
    assert trial.get_metrics()["rows_processed"] == expected[-1]


@pytest.mark.parametrize(("validation", "row_count"), [(None, 22), (0.25, 16)])
def test_rows_of_training_exclude_validation(validation, row_count):
    options = {"loss": nn.mse_loss, "epochs": 3, "validation": validation}
    data, methods = (REGRESSION.X, REGRESSION.y), {"sgd": {"batch_size": [5, "auto", None]}}
    comparison = mg.compare(nn.Linear(2, 1), methods, data=data, **options)
    assert comparison.table()["rows_processed"] == [3 * row_count] * 3
    plt.switch_backend("agg")
    assert [line.get_xdata().tolist() for line in comparison.plot("epochs").lines] == [
        [1, 2, 3]
    ] * 3
    plt.close("all")


def test_rows_of_a_plain_function_raise():
    with pytest.raises(ValueError, match="FiniteSum"):
        mg.compare(QUADRATIC, "cg").plot("rows")


@pytest.mark.parametrize(
    ("rates", "message"),
    [([0.03, 0.001, 0.01], "lr, 0.03, .* higher"), ([0.19, 0.199, 0.5], "lr, 0.19, .* lower")],
)
def test_tuned_reports_a_best_value_on_the_edge(rates, message):
    with pytest.warns(UserWarning, match=message):
        tuned = mg.compare(QUADRATIC, {"sgd": {"lr": rates}}, max_iter=20).tuned()
    assert "edge of its grid" in repr(tuned)


@pytest.mark.parametrize(
    "methods",
    [
        {"sgd": {"lr": [0.01, 0.15, 0.5]}},
        {"sgd": {"lr": [0.1], "momentum": [0, 0.99]}},
        {"cg": {"line_search": ["wolfe", "exact"], "rescale": [False, True]}},
    ],
)
def test_tuned_is_silent_otherwise(methods):
    with warnings.catch_warnings(action="error"):
        assert mg.compare(QUADRATIC, methods, max_iter=20).tuned().notes == []


def test_initial_velocity_is_one_value():
    comparison = mg.compare(QUADRATIC, "momentum", lr=0, initial_velocity=[1, 2], max_iter=1)
    np.testing.assert_allclose([run.result.x for run in comparison.runs], [[1.9, 2.8]])


def test_large_rate_that_learns_nothing_is_unstable():
    losses = np.linspace(2.0, [1.999, 0.2, 1.0, 1.99], 50).T
    probe = RateProbe(np.array([0.001, 0.1, 1, 2]), losses, 1.0)
    assert probe.stable.tolist() == [True, True, True, False]
