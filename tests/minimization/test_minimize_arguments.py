"""The arguments and result fields of `minimize` that concern the call rather than the answer."""

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import problems, stopwatch


def raise_stop():
    raise StopIteration


@pytest.mark.parametrize("stop", [lambda: True, lambda: np.True_, raise_stop])
def test_callback_stops_run_at_its_iterate(stop):
    iterates = []

    def callback(x):
        iterates.append(x)
        return stop() if len(iterates) == 3 else None

    result = mg.minimize(problems.Rosenbrock(), callback=callback)
    assert (result.status, result.nit, result.success) == ("callback", 3, False)
    assert "callback" in result.message
    assert_array_equal(result.x, iterates[-1])


@pytest.mark.parametrize(("args", "center"), [((2, 3), 6), (5.0, 5), (np.array([4.0]), 4)])
def test_args_are_passed_to_f(args, center):
    result = mg.minimize(lambda x, a, b=1: np.sum((x - a * b) ** 2), [0], args=args)
    assert_allclose(result.x, [center])


def test_gradient_descent_counts_and_seconds():
    calls = []

    def f(x):
        calls.append(x.numpy())
        return x @ x

    result = mg.minimize(f, [1, 2], "sgd", lr=0.1, tol=0, max_iter=7)
    assert (result.nfev, result.njev, result.nhev, len(calls)) == (8, 8, 0, 8)
    assert result.status == "max-iter"
    assert "max_iter" in result.message
    assert (np.diff([0, *result.trace.seconds, result.seconds]) >= 0).all()
    assert result.seconds > 0


def test_seconds_exclude_compilation(monkeypatch):
    clock = [0.0]

    def advance_clock(x):
        clock[0] += 1
        with global_compiler_lock:  # which Numba holds while it compiles
            clock[0] += 100

    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clock[0])
    assert mg.minimize(problems.Rosenbrock(), max_iter=3, callback=advance_clock).seconds == 3


@pytest.mark.parametrize("method", ["lbfgs", "adam"])
@pytest.mark.parametrize("compile", ["auto", False])
def test_seeded_run_preserves_global_generator(method, compile):
    mg.manual_seed(0)
    expected = mg.rand(3).tolist()
    mg.manual_seed(0)
    mg.minimize(problems.Rosenbrock(), method=method, max_iter=3, seed=1, compile=compile)
    assert mg.rand(3).tolist() == expected


@pytest.mark.parametrize(
    ("x0", "message"),
    [
        (np.ma.masked_array([1.0, 2.0], [False, True]), "x0, row 1, is masked"),
        ([np.ma.masked_array([1.0, 2.0], [True, False])], "leaf 0 of x0, row 0, is masked"),
        (["1", 2], "x0, row 0, holds the text '1'"),
    ],
)
def test_invalid_entry_error_names_x0(x0, message):
    with pytest.raises(ValueError, match=message):
        mg.minimize(lambda x: np.sum(x**2), x0)
