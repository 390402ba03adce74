"""L-BFGS with `compile=True` takes its fast-path steps in a compiled loop, with the same results.

The reference is a subclass of `LBFGS`, which never uses the compiled loop.
"""

import importlib.util
import signal
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import optim, problems
from minigrad.kernels import compilation
from minigrad.minimization import compiled_loop
from minigrad.optim import trace_builder
from minigrad.optim.line_search import Line

T = np.linspace(300, 400, 12)
RATES = 2e13 * np.exp(-8e4 / (8.314 * T))

CASES = {
    "a valley": (problems.Rosenbrock(), [-1.2, 1], {}),
    "many variables": (problems.Rosenbrock(60), np.resize([-1.2, 1], 60), {"history": 3}),
    "a matrix": (lambda x: ((x @ x - np.eye(2) - 1) ** 2).sum(), [[2, 0.1], [0.3, 1]], {}),
    "badly scaled": (
        lambda p: np.sum((p[0] * np.exp(-p[1] / (8.314 * T)) / RATES - 1) ** 2), [1e12, 7e4], {},
    ),
    "a domain": (lambda x: (x - np.log(x) * [1e-3, 5]).sum(), [20, 0.1], {}),
    "a saddle": (problems.Saddle(), [1, 0], {}),
    "a kink": (lambda x: abs(x - [1, 2]).sum() + x[0] ** 2, [3, -1], {}),
    "unbounded": (lambda x: x[0] ** 2 - np.sqrt(1 + x[1] ** 2) ** 3, [1, 0.1], {}),
    "an asymptote": (lambda x: np.exp(-x).sum(), [0, 1], {}),
    "max_iter": (problems.Rosenbrock(10), np.zeros(10), {"max_iter": 17}),
    "tol=0": (problems.Beale(), [1, 1], {"tol": 0, "max_iter": 150}),
    "no rescaling": (problems.Rosenbrock(30), np.zeros(30), {"rescale": False}),
}  # fmt: skip


class PythonLBFGS(optim.LBFGS):
    pass


@pytest.fixture
def step_counts(monkeypatch):
    """The number of steps in each compiled call."""
    counts, loop = [], compiled_loop._run_steps

    def run_and_count(*arguments):
        counts.append((result := loop(*arguments))[0])
        return result

    monkeypatch.setattr(compiled_loop, "_run_steps", run_and_count)
    return counts


def assert_same_run(result, expected):
    assert (result.status, result.nit, result.nhev) == (
        expected.status,
        expected.nit,
        expected.nhev,
    )
    assert list(result.trace) == list(expected.trace)
    for name in set(expected.trace) - {"seconds"}:
        assert_array_equal(result.trace[name], expected.trace[name], err_msg=name, strict=True)
    assert_array_equal(result.jac, expected.jac)


@pytest.mark.parametrize("name", CASES)
def test_interpreted_loop_is_bit_identical_to_python_solver(name, monkeypatch):
    def evaluate_uncached(line, eta, evaluate=Line.evaluate):
        """Python does not count a trial point that repeats the last one, and the loop does."""
        if isinstance(line.objective, optim.Objective):
            line.objective.begin_step()
        return evaluate(line, eta)

    f, x0, options = CASES[name]
    monkeypatch.setattr(Line, "evaluate", evaluate_uncached)
    monkeypatch.setattr(
        compiled_loop, "_run_steps", loop := Mock(wraps=compiled_loop._run_steps.py_func)
    )
    expected = mg.minimize(f, x0, PythonLBFGS, compile=True, **options)
    assert not loop.called
    assert_same_run(mg.minimize(f, x0, compile=True, **options), expected)
    assert loop.called or expected.nit < 3


@pytest.mark.parametrize("name", CASES)
def test_compiled_loop_matches_python_solver_to_rounding(name):
    f, x0, options = CASES[name]
    result, expected = (
        mg.minimize(f, x0, m, compile=True, **options) for m in ("lbfgs", PythonLBFGS)
    )
    assert result.status == expected.status
    assert_allclose(result.trace.x[:8], expected.trace.x[:8], rtol=1e-7, atol=1e-9)
    if expected.success:
        assert_allclose(result.x, expected.x, rtol=1e-6, atol=1e-9)
    assert (np.diff(result.trace.seconds) >= 0).all()
    assert result.trace.seconds[-1] <= result.seconds


def test_compiled_loop_runs_98_percent_of_iterations(step_counts):
    result = mg.minimize(problems.Rosenbrock(100), compile=True)
    assert result.success
    assert sum(step_counts) > 0.98 * result.nit > 20 * len(step_counts)
    assert_allclose(result.x, 1, rtol=1e-7)


def test_callback_and_record_leave_run_bit_identical():
    problem, iterates = problems.Rosenbrock(10), []
    expected = mg.minimize(problem, compile=True)
    assert_same_run(mg.minimize(problem, compile=True, callback=iterates.append), expected)
    assert_array_equal(iterates, expected.trace.x[1:])
    assert_same_run(recorded := mg.minimize(problem, compile=True, record=["loss"]), expected)
    assert_array_equal(recorded.records["loss"], expected.trace.loss[:-1])


@pytest.mark.parametrize("limit", [300, 2000, 9000])
def test_downsampled_trace_keeps_matching_rows(monkeypatch, limit):
    full_trace = mg.minimize(problems.Rosenbrock(12), compile=True).trace
    monkeypatch.setattr(trace_builder, "MAX_TRACE_BYTES", limit)
    downsampled = mg.minimize(problems.Rosenbrock(12), compile=True).trace
    assert downsampled.x.nbytes + downsampled.direction.nbytes <= limit + 2 * 96
    assert_array_equal(downsampled.x, full_trace.x[downsampled.kept])
    assert_array_equal(downsampled.direction, full_trace.direction[downsampled.kept[:-1]])
    assert_array_equal(downsampled.step_length, full_trace.step_length)


def test_out_of_range_index_in_compiled_loop_raises(step_counts):
    def f(x):  # the table ends before the minimum
        return problems.Rosenbrock()(x) + mg.tensor(np.zeros(5))[(2 * x[0] + 4).astype(int)]

    with pytest.raises(IndexError):
        mg.minimize(f, [-1.2, 1], compile=True)
    assert sum(step_counts) > 5


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("method", ["lbfgs", "cg"])
def test_sigint_raises_keyboard_interrupt(method):
    def solve(steps):
        mg.minimize(problem, None, method, compile=True, tol=0, max_iter=steps)

    problem, previous_handler = problems.Rosenbrock(3000), signal.getsignal(signal.SIGALRM)
    solve(20)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.02, 0.05, 8):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 5)  # repeats, if a finalizer ignored it
                solve(10**6)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def test_dependency_edit_changes_cache_name(tmp_path):
    names = []
    for version in "old", "new":
        (path := tmp_path / f"{version}.py").write_text(f"VERSION = {version!r}")
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("m", path))
        names.append(compilation.njit_with_dependencies(module)(lambda: 0).py_func.__qualname__)
    assert names[0] != names[1]
