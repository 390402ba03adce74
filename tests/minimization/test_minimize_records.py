"""`minimize(record=...)`, against closed forms and the trace."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import optim, problems, recording, schedules

CHEAP = ["loss", "lr", "grad_norm", "update_norm", "layer_norms"]
ALL = [*CHEAP, "weights", "state", "effective_step", "gradient_noise", "top_eigenvalue"]
rng = np.random.default_rng(0)
X = rng.standard_normal((60, 3))
Y = X @ [1.0, -2.0, 0.5] + rng.standard_normal(60)


class PlainDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, lr=lr)

    def update(self, objective):
        objective.backward()
        for p in self.params:
            p -= self.lr * p.grad


def noisy_quadratic(x):
    return np.sum((x - 1 - 0.5 * mg.randn(3, dtype=np.float64)) ** 2) / 2


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    "method", ["adam", "steepest-descent", "cg", "newton", "newton-cg", "lbfgs"]
)
def test_records_hold_loss_before_and_weights_after_step(method, compile):
    f = problems.Rosenbrock()
    result = mg.minimize(f, method=method, max_iter=12, record=ALL, compile=compile)
    records, x = result.records, result.trace.x
    assert_array_equal(records["step"], np.arange(12))
    assert_array_equal(records["loss"], result.trace.loss[:-1])
    assert_array_equal(records.vectors["weights"], x[1:])
    assert_allclose(records["grad_norm"], result.trace.grad_norm[:-1], rtol=1e-12)
    assert_allclose(records["update_norm/x"], np.linalg.norm(np.diff(x, axis=0), axis=1))
    hessians = [[[1200 * a * a - 400 * b + 2, -400 * a], [-400 * a, 200]] for a, b in x[:-1]]
    assert_allclose(records["top_eigenvalue"], np.linalg.eigvalsh(hessians)[:, 1], rtol=1e-6)
    assert not records["gradient_noise"].any()
    assert len(pd.DataFrame(records)) == 12


def test_nesterov_records_match_the_recurrence():
    rate, curvatures = schedules.LinearDecay(0.05, steps=8), np.array([1.0, 10.0])
    result = mg.minimize(
        lambda x: np.sum(curvatures * x**2) / 2,
        [1, 1],
        "nesterov",
        lr=rate,
        max_iter=10,
        record=ALL,
    )
    x, v, records = np.ones(2), np.zeros(2), result.records
    for k in range(10):
        g = curvatures * (x + 0.9 * v)
        v = 0.9 * v - rate(k) * g
        x = x + v
        assert_allclose([records["lr"][k], records["grad_norm"][k]], [rate(k), np.linalg.norm(g)])
        assert_allclose([records.vectors[name][k] for name in ("velocity", "weights")], [v, x])


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("method", ["sgd", PlainDescent])
@pytest.mark.parametrize("source", ["batches", "noise"])
def test_recorded_gradient_is_that_of_the_step(method, source, compile):
    f, size = (problems.LeastSquares(X, Y), 8) if source == "batches" else (noisy_quadratic, None)
    options = {
        "lr": 0.1,
        "batch_size": size,
        "seed": 0,
        "max_iter": 20,
        "tol": 0,
        "compile": compile,
    }
    records = mg.minimize(f, np.zeros(3), method, record=CHEAP, **options).records
    assert_allclose(records["update_norm"], 0.1 * records["grad_norm"])
    if source == "noise":
        assert_allclose(records["loss"], records["grad_norm"] ** 2 / 2)


@pytest.mark.parametrize("method", ["nesterov", "adam", "lbfgs", "newton-cg", PlainDescent])
@pytest.mark.parametrize("source", ["exact", "batches", "noise", "average"])
def test_recording_leaves_run_bit_identical(method, source):
    options = {"seed": 1, "max_iter": 15, "average": source == "average"}
    options |= {} if method in ("lbfgs", "newton-cg") else {"lr": 0.05}
    options |= {"batch_size": 16} if source == "batches" else {}
    f = noisy_quadratic if source == "noise" else problems.LeastSquares(X, Y)
    plain, recorded = (mg.minimize(f, np.zeros(3), method, record=r, **options) for r in ((), ALL))
    for name in "x", "loss", "nfev", "njev", "nhev":
        assert_array_equal(recorded.trace[name], plain.trace[name])
    assert len(recorded.records["loss"]) == recorded.nit
    assert plain.records == {}


def test_gradient_noise_matches_batch_variance():
    options = {
        "lr": 0,
        "tol": 0,
        "max_iter": 40,
        "seed": 0,
        "batch_size": 5,
        "sampling": "replacement",
    }
    f = problems.LeastSquares(X, Y)
    noise = mg.minimize(f, np.zeros(3), "sgd", record="gradient_noise", **options).records
    expected = np.var(X * Y[:, None], axis=0).sum() / 5
    assert np.mean(noise["gradient_noise"] ** 2) == pytest.approx(expected, rel=0.2)


def test_record_every_and_memory_limit_select_steps(monkeypatch):
    def run(**options):
        f = problems.Rosenbrock()
        return mg.minimize(f, method="adam", max_iter=100, record=["loss", "weights"], **options)

    assert_array_equal(run(record_every=30).records["step"], [0, 30, 60, 90])
    monkeypatch.setattr(recording, "RECORD_BYTES", 1000)
    result = run()
    steps = result.records["step"]
    assert_array_equal(steps, np.arange(0, 100, 4))
    assert_array_equal(result.records["loss"], result.trace.loss[steps])


def test_saddle_escape_is_recorded_and_non_finite_step_is_not():
    result = mg.minimize(problems.Saddle(), [0, 0], record=["loss", "weights"])
    assert_array_equal(result.records.vectors["weights"], result.trace.x[1:])
    result = mg.minimize(problems.Rosenbrock(), method="sgd", lr=1, record=["loss"])
    assert result.status == "diverged"
    assert len(result.records["loss"]) == result.nit


def test_invalid_record_arguments_raise():
    with pytest.raises(ValueError, match=r"cannot record 'velocity'.*first_moment"):
        mg.minimize(problems.Beale(), method="adam", record=["velocity"])
    with pytest.raises(ValueError, match="record_every"):
        mg.minimize(problems.Beale(), record=["loss"], record_every=0)
