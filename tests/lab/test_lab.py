"""`compare`, `probe_rates`, and custom optimizers."""

import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import curvature, datasets, nn, optim, problems
from minigrad.lab.curves import compute_band

QUADRATIC = problems.Quadratic([1, 10])
X, Y = datasets.moons(96)
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_optimizer.py"


def create_network():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 2))


def get_table_without_seconds(comparison):
    return {name: column for name, column in comparison.table().items() if name != "seconds"}


# compare


def test_trial_matches_direct_minimize_call():
    problem = problems.LeastSquares.random(40)
    methods = {
        "sgd": {"lr": [0.1, 0.2], "momentum": np.array([0, 0.5])},
        optim.Adam: {"betas": (0.5, 0.9)},
    }
    options = {"batch_size": 4, "max_iter": 20}
    comparison = mg.compare(
        problem, methods, x0=lambda rng: rng.normal(size=2), seeds=[3, 7], **options
    )
    assert list(comparison.groups())[2:] == [
        "sgd lr=0.2 momentum=0",
        "sgd lr=0.2 momentum=0.5",
        "Adam",
    ]
    assert len(comparison.runs) == 10
    for run in comparison.runs:
        start = np.random.default_rng(run.seed).normal(size=2)
        expected = mg.minimize(problem, start, run.method, seed=run.seed, **run.settings)
        np.testing.assert_array_equal(run.result.trace.x, expected.trace.x)


def test_trial_matches_direct_trainer_fit():
    methods = {"nesterov": {"lr": 0.05, "batch_size": [16, 32]}, "adam": {}}
    comparison = mg.compare(
        create_network, methods, data=(X, Y), seeds=2, epochs=3, validation=0.25
    )
    mg.manual_seed(1)
    model = create_network()
    sgd = optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True)
    history = mg.Trainer(model, sgd, batch_size=16, seed=1).fit(X, Y, epochs=3, validation=0.25)
    run = comparison["nesterov batch_size=16"][1]
    assert run.result.loss == history.loss
    assert run.compiled == history.compiled
    np.testing.assert_equal(run.model.state_dict(), model.state_dict())
    row = pd.DataFrame(comparison.table()).iloc[1]
    assert (row.val_loss, row.steps, row.work) == (history.val_loss[-1], 15, 15)
    assert row.val_accuracy == history.val_metrics["accuracy"][-1]


def test_table_reports_loss_of_restored_weights():
    options = {"epochs": 100, "validation": (X, 1 - Y), "patience": 2, "lr": 0.05}
    comparison = mg.compare(create_network, "adam", data=(X, Y), **options)
    history = comparison.runs[0].result
    assert comparison.table()["val_loss"] == [min(history.val_loss)] != [history.val_loss[-1]]


def test_model_and_global_generator_are_unchanged():
    model = create_network()
    before = model.state_dict()
    mg.manual_seed(5)
    mg.compare(model, ["adam"], data=(X, Y), epochs=1, seeds=2)
    mg.compare(create_network, ["adam"], data=(X, Y), epochs=1)
    mg.compare(QUADRATIC, ["cg"])
    mg.probe_rates(QUADRATIC, steps=5)
    actual = mg.rand(1).item()
    mg.manual_seed(5)
    assert actual == mg.rand(1).item()
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.filterwarnings("error")
def test_diverged_trial_is_reported_and_never_best():
    on_function = mg.compare(QUADRATIC, {"sgd": {"lr": [1e9, 0.3, 0.1]}}, max_iter=30, seeds=2)
    methods = {"sgd": {"lr": [1e30, 5.0, 0.1]}}
    on_model = mg.compare(
        lambda: nn.Linear(2, 1), methods, data=(X, Y), loss=nn.mse_loss, epochs=20, validation=0.2
    )
    for comparison in (on_function, on_model):
        summary = comparison.summary()
        assert summary["status"][:2] == ["diverged"] * 2
        assert summary["loss"][:2] == [np.inf] * 2
        assert comparison.best() == "sgd lr=0.1"
        with pytest.warns(UserWarning, match="edge of its grid"):
            assert list(comparison.tuned().groups()) == ["sgd lr=0.1"]
        assert len(str(comparison).splitlines()) == 4


def test_exception_fails_only_its_trial():
    def f(x):
        if abs(x.item()) > 100:
            raise OverflowError("too far")
        return x**2

    with pytest.warns(UserWarning, match="sgd lr=5, seed 0, raised OverflowError"):
        comparison = mg.compare(f, {"sgd": {"lr": [5, 0.3]}}, x0=1.0)
    assert comparison.table()["status"] == ["error", "converged"]
    with pytest.raises(OverflowError):
        mg.compare(f, {"sgd": {"lr": 5}}, x0=1.0)


def test_keyboard_interrupt_aborts_all_trials():
    calls = []

    def interrupt(trainer):
        calls.append(trainer.steps)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mg.compare(create_network, ["sgd", "adam"], data=(X, Y), callbacks=interrupt)
    assert len(calls) == 1


def test_band_includes_finished_and_diverged_runs():
    runs = [
        mg.minimize(lambda x: x**2, 1.0, "sgd", lr=lr, max_iter=n, tol=0)
        for lr, n in [(0.25, 1), (0.1, 3), (1e200, 3)]
    ]
    steps, low, median, high = compute_band(runs, "steps", "loss")
    np.testing.assert_array_equal(steps, [0, 1, 2, 3])
    np.testing.assert_allclose([low, median], [[1, 0.25, 0.25, 0.25], 0.64 ** np.arange(4)])
    np.testing.assert_array_equal(high, [1, np.inf, np.inf, np.inf])


def test_table_reports_curvature_products_and_compilation():
    comparison = mg.compare(QUADRATIC, {"newton-cg": {"compile": [True, False]}})
    result = comparison.runs[0].result
    assert result.nhev > 0
    assert comparison.table()["work"][0] == result.njev + result.nhev
    assert comparison.table()["replayed"] == [True, False]


def test_list_option_is_grid_for_every_method():
    methods = {"sgd": {}, "momentum": {}, "adam": {"lr": 0.5}}
    comparison = mg.compare(QUADRATIC, methods, lr=[0.01, 0.05], max_iter=5)
    combinations = [(method, lr) for method in ("sgd", "momentum") for lr in (0.01, 0.05)]
    assert list(comparison.groups()) == [
        *(f"{method} lr={lr}" for method, lr in combinations),
        "adam",
    ]
    for run, (method, lr) in zip(comparison.runs, [*combinations, ("adam", 0.5)], strict=True):
        assert run.result.fun == mg.minimize(QUADRATIC, method=method, lr=lr, max_iter=5).fun


def test_close_hyperparameters_get_distinct_labels():
    assert len(mg.compare(QUADRATIC, {"sgd": {"lr": [0.10001, 0.10002]}}, max_iter=1).groups()) == 2


@pytest.mark.parametrize(
    "methods, options, message",
    [
        (["cg", "adan"], {}, "no method 'adan'"),
        ({"cg": {}, "sgd": {"rate": 1}}, {}, "rate"),
        ({"cg": {}, "sgd": {"lr": [0.1, -1]}}, {}, "not negative"),
        ({"sgd": {"lr": []}}, {}, "no values of lr"),
        ({"sgd": [0.1]}, {}, "must be a dict"),
        (["cg", "cg"], {}, "each once"),
        (["cg"], {"seeds": 0}, "seeds must"),
        (["cg"], {"seed": 1}, "seeds="),
    ],
)
def test_invalid_arguments_raise_before_first_trial(methods, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mg.compare(lambda x: pytest.fail("the function was called"), methods, x0=1.0, **options)


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
    elif request.param == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        distributed = pytest.importorskip("distributed")
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "n_workers": 2,
            "threads_per_worker": 1,
        }
        local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
            yield client.get_executor()


def test_executor_results_match_serial_results(executor):
    def run_experiments(**options):
        methods = {"sgd": {"lr": [0.1, 1e30]}, "adam": {}}
        regression, data = problems.LeastSquares.random(40), (X, Y)
        return (
            mg.compare(regression, methods, batch_size=4, max_iter=20, seeds=2, **options),
            mg.compare(
                lambda: create_network(),
                methods,
                data=data,
                epochs=2,
                validation=0.2,
                seeds=2,
                **options,
            ),
            mg.multi_start(problems.Himmelblau(), starts=6, seed=0, **options),
        )

    (*serial, search), (*parallel, parallel_search) = (
        run_experiments(),
        run_experiments(executor=executor),
    )
    for a, b in zip(serial, parallel):
        np.testing.assert_equal(get_table_without_seconds(a), get_table_without_seconds(b))
    for a, b in zip(serial[1].runs, parallel[1].runs):
        np.testing.assert_equal(a.model.state_dict(), b.model.state_dict())
    np.testing.assert_equal(
        [r.trace.x for r in search.runs], [r.trace.x for r in parallel_search.runs]
    )


# probe_rates


@pytest.mark.parametrize("scale", [1e-7, 1e-2, 1, 3e2, 1e9])
def test_suggested_rate_is_optimal_below_stability_limit(scale):
    probe = mg.probe_rates(problems.Quadratic(scale * np.array([1, 20, 300])), steps=50)
    assert probe.limit == pytest.approx(2 / (300 * scale))
    # Each step multiplies the error along an eigenvector by 1 - ηλ, so the best rate is known.
    curvatures, k = scale * np.array([1, 20, 300]), np.arange(40, 50)[:, None]
    allowed = probe.rates[probe.rates < probe.limit]
    final_losses = [(curvatures * (1 - rate * curvatures) ** (2 * k)).sum() for rate in allowed]
    assert probe.limit / 5 < probe.suggested == allowed[np.argmin(final_losses)]
    assert "suggested" in str(probe)


def test_probe_losses_match_closed_form():
    probe = mg.probe_rates(lambda x, a: a * x**2, 1.0, rates=[5, 0.05], steps=4, args=2.0)
    np.testing.assert_allclose(probe.losses, 2 * np.array([[0.8], [19]]) ** (2 * np.arange(4)))
    assert (probe.suggested, probe.limit, probe.stable.tolist()) == (0.05, 0.5, [True, False])


@pytest.mark.parametrize("rates", [[0.21, 0.3], [0.201], [1e200]])
def test_no_rate_is_suggested_if_all_are_unstable(rates):
    probe = mg.probe_rates(QUADRATIC, rates=rates)
    assert probe.suggested is None
    assert probe.best is None


def test_probe_leaves_trainer_unchanged():
    mg.manual_seed(0)
    model = create_network()
    trainer = mg.Trainer(model, optim.Adam(model.parameters(), lr=0.003))
    trainer.fit(X, Y, epochs=1)
    trainer_copy = pickle.loads(pickle.dumps(trainer))
    probe = mg.probe_rates(trainer, X, Y, steps=50)
    assert 0.003 < probe.suggested < 1
    assert probe.losses.shape[1] == 50
    assert np.ptp(probe.losses[:, 0]) == 0  # the same weights, batch and dropout
    assert trainer.fit(X, Y, epochs=2).loss == trainer_copy.fit(X, Y, epochs=2).loss
    np.testing.assert_equal(trainer.optimizer.state_dict(), trainer_copy.optimizer.state_dict())


def test_probe_eigenvalue_matches_linear_regression_hessian():
    model = nn.Linear(2, 1, bias=False)
    trainer = mg.Trainer(model, optim.SGD(model.parameters()), loss=nn.mse_loss, batch_size=None)
    probe = mg.probe_rates(trainer, X, X @ [1, 2])
    assert probe.top_eigenvalue == pytest.approx(
        np.linalg.eigvalsh(2 * X.T @ X / len(X))[-1], rel=1e-4
    )
    assert probe.limit / 5 < probe.suggested < probe.limit


def test_probe_accepts_frames_text_labels_and_objectives():
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
    expected = curvature.largest(curvature.hessian(model, nn.cross_entropy, X, Y))[0][0]
    by_loss = mg.Trainer(model, optim.SGD(model.parameters()))
    by_objective = mg.Trainer(
        model, optim.SGD(model.parameters()), objective=lambda m, X, y: nn.cross_entropy(m(X), y)
    )
    for probe in [
        mg.probe_rates(
            by_loss,
            pd.DataFrame(X, columns=["a", "b"]),
            np.array(["no", "yes"])[Y],
            rates=[0.1],
            steps=5,
        ),
        mg.probe_rates(by_objective, X, Y, rates=[0.1], steps=5),
    ]:
        assert probe.top_eigenvalue == pytest.approx(expected, rel=1e-3)


def test_invalid_probe_arguments_raise():
    model = create_network()
    with pytest.raises(TypeError, match="Trainer"):
        mg.probe_rates(model, X, Y)
    with pytest.raises(TypeError, match="no learning rate"):
        mg.probe_rates(mg.Trainer(model, optim.LBFGS(model.parameters())), X, Y)
    with pytest.raises(ValueError, match="positive"):
        mg.probe_rates(QUADRATIC, rates=[0, 1])
    with pytest.raises(ValueError, match="at the start"):
        mg.probe_rates(mg.log, -1.0)
    with pytest.raises(ValueError, match="gradient is zero"):
        mg.probe_rates(QUADRATIC, [0, 0], steps=2)


# examples/own_optimizer.py


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def test_lion_and_sam_follow_their_equations(example):
    lion, sam, m, A = np.ones(2), np.ones(2), np.zeros(2), QUADRATIC.A
    for _ in range(40):
        g = A @ lion
        lion, m = lion - 0.07 * np.sign(0.9 * m + 0.1 * g), 0.99 * m + 0.01 * g
        sam = sam - 0.07 * A @ (sam + 0.05 * A @ sam / np.linalg.norm(A @ sam))
    for name, expected in {"Lion": lion, "SAM": sam}.items():
        result = mg.minimize(QUADRATIC, method=example[name], lr=0.07, max_iter=40, tol=0)
        np.testing.assert_allclose(result.x, expected, atol=1e-12)


def test_lion_is_compiled_and_both_optimizers_train(example):
    methods = {example["Lion"]: {"lr": 0.003}, example["SAM"]: {"lr": 0.05}}
    table = mg.compare(example["create_network"], methods, data=datasets.iris(), epochs=60).table()
    assert max(table["loss"]) < 0.4
    assert table["replayed"][0]
    assert table["work"][1] == 2 * table["work"][0]


def test_breakpoint_works_inside_update_rule(tmp_path):
    source = EXAMPLE.read_text("utf-8").replace(
        "    theta = theta - lr", "    breakpoint()\n    theta = theta - lr"
    )
    (tmp_path / "stepping.py").write_text(source, "utf-8")
    process = subprocess.run(
        [sys.executable, str(tmp_path / "stepping.py")],
        input="p theta.tolist(), g.tolist(), m.tolist()\nquit\ny\n",
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONBREAKPOINT": "pdb.set_trace"},
        capture_output=True,
        text=True,
    )
    assert "([0.0, 0.0], [-14.0, -22.0], [0.0, 0.0])" in process.stdout  # Himmelblau's ∇f(0)
