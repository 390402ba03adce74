"""What `Trainer` and `minimize` do with users' code: when they trace it, and what they notice."""

import bdb
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import coverage
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn, optim, schedules
from minigrad.compiler import Tracer, cache

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(16, 3)), RNG.normal(size=(16, 2))
COMPILE_MODES = pytest.mark.parametrize("compile", ["auto", True])


class Network(nn.Module):
    def __init__(self):
        mg.manual_seed(0)
        self.layer, self.gains, self.log = nn.Linear(3, 2).to(np.float64), [1.0, 2.0], []

    def forward(self, x):
        return self.layer(x) * self.gains[0]


def create_trainer(loss=nn.mse_loss, compile="auto", model=None):
    model = model or Network()
    return mg.Trainer(model, optim.SGD(model.parameters(), 0.01), loss, 4, seed=0, compile=compile)


@pytest.fixture
def traces(monkeypatch):
    mock, finish = Mock(), Tracer.finish
    monkeypatch.setattr(Tracer, "finish", lambda *args, **kw: mock() and finish(*args, **kw))
    return mock


def create_late_penalty(compile):
    calls = []

    def compute_loss(output, target):
        calls.append(None)
        return nn.mse_loss(output, target) + (len(calls) > 20) * (output**2).mean()

    return create_trainer(compute_loss, compile)


def create_random_branch(compile):
    random.seed(0)
    return create_trainer(lambda a, b: nn.mse_loss(a, b if random.random() < 0.5 else -b), compile)


def create_step_penalty(compile):
    trainer = create_trainer(lambda a, b: nn.mse_loss(a, b) * (1 + trainer.steps), compile)
    return trainer


def create_epoch_penalty(compile):
    trainer = create_trainer(lambda a, b: nn.mse_loss(a, b) * (1 + trainer.epoch), compile)
    return trainer


def create_reflective_penalty(compile):
    trainer = create_trainer(lambda a, b: nn.mse_loss(a, b) * getattr(trainer, "steps", 0), compile)
    return trainer


def create_rate_penalty(compile):
    trainer = create_trainer(lambda a, b: nn.mse_loss(a, b) * get_setting("lr"), compile)
    trainer.optimizer.lr, get_setting = schedules.LinearDecay(0.5, 20), trainer.optimizer.setting
    return trainer


@pytest.mark.parametrize(
    "create",
    [
        create_late_penalty,
        create_random_branch,
        create_step_penalty,
        create_reflective_penalty,
        create_rate_penalty,
    ],
)
def test_impure_loss_falls_back_by_default_and_is_refused_on_request(create):
    expected, history = (create(compile).fit(X, Y) for compile in (False, "auto"))
    assert history.loss == expected.loss
    assert __file__ in history.fallback_reason
    with pytest.raises(mg.CompilationError, match=r"test_automatic_compilation.py:\d+"):
        create(True).fit(X, Y)


@COMPILE_MODES
def test_loss_may_read_the_epoch(compile):
    history = create_epoch_penalty(compile).fit(X, Y)
    assert history.compiled
    assert_allclose(history.loss, create_epoch_penalty(False).fit(X, Y).loss, 1e-12)


def test_progress_bar_shows_the_fallback(capsys):
    history = create_random_branch("auto").fit(X, Y, progress=True)
    assert history.fallback_reason in capsys.readouterr().err


@COMPILE_MODES
def test_callback_and_second_fit_that_change_nothing_it_reads_cause_no_trace(compile, traces):
    trainer = create_trainer(compile=compile)
    options = {"validation": (X, Y), "callbacks": lambda trainer: trainer.model.log.append(1)}
    trainer.fit(X, Y, 2, **options)
    traces.reset_mock()
    trainer.fit(X, Y, 3, **options)
    assert traces.call_count == 0


def test_changed_coefficient_causes_no_planning(monkeypatch):
    trainer = create_trainer(compile=True)
    trainer.fit(X, Y, 1)
    monkeypatch.setattr(cache, "compile_graph", Mock(side_effect=AssertionError))
    trainer.model.gains[0] = 0.0
    assert trainer.fit(X, Y, 1).loss == pytest.approx([(Y**2).mean()])


def test_coefficient_that_changes_at_every_step_falls_back():
    def increase_gain(trainer):
        trainer.model.gains[0] *= 1.001

    options = {"epochs": 10, "validation": (X, Y), "eval_every": 1, "callbacks": increase_gain}
    expected, history = (create_trainer(compile=x).fit(X, Y, **options) for x in (False, "auto"))
    assert "`gains`" in history.fallback_reason
    assert_allclose(history.loss, expected.loss, 1e-12)


@pytest.mark.parametrize("compile", [False, "auto", True])
def test_scheduled_coefficient_has_its_value_at_every_step(compile, traces):
    trainer = create_trainer(lambda output, target: 0 * output.sum() + beta, compile)
    beta = trainer.add_coefficient(schedules.Warmup(1.0, steps=8))
    history = trainer.fit(X, Y, 3)
    expected = schedules.values(schedules.Warmup(1.0, steps=8), 0, 12).reshape(3, 4).mean(1)
    assert_allclose(history.loss, expected)
    assert traces.call_count <= 3


def test_short_fit_and_short_solve_compile_no_kernel_of_their_own(monkeypatch):
    monkeypatch.setattr(cache, "compile_graph", compile_graph := Mock(wraps=cache.compile_graph))
    assert create_trainer(lambda a, b: mg.arcsinh(a - b).sum()).fit(X, Y, 2).compiled
    assert mg.minimize(lambda x: mg.cosh(x - 3).sum(), [0.0, 1.0]).compiled
    graphs = [call.args[0] for call in compile_graph.call_args_list if not call.args[1].interpret]
    assert not any("sinh" in str(graph) for graph in graphs)


def test_long_fit_uses_kernels():
    (trainer := create_trainer()).fit(X, Y, 500)
    assert "update by sgd" in trainer.program


@COMPILE_MODES
def test_predict_sees_a_rebound_array_and_a_changed_list_item(compile):
    trainer = create_trainer(compile=compile)
    model = trainer.model
    trainer.predict(X), trainer.predict(X)
    model.layer.weight.array = np.ones((2, 3))
    assert_allclose(trainer.predict(X), X.sum(1)[:, None] + model.layer.bias.numpy())
    model.gains[0] = 0.0
    assert_allclose(trainer.predict(X), 0)


@COMPILE_MODES
def test_computed_label_out_of_range_raises_the_eager_error(compile):
    def compute_loss(output, target):
        return nn.cross_entropy(output, (target[:, 0] > 100).astype(np.int64) * 5)

    targets = np.where(np.arange(16)[:, None] == 13, 101.0, Y)
    with pytest.raises(ValueError, match="5"):
        create_trainer(compute_loss, compile).fit(X, targets, 1)


@COMPILE_MODES
def test_minimize_sees_what_a_callback_changes(compile):
    config = SimpleNamespace(center=1.0)
    result = mg.minimize(
        lambda x: ((x - config.center) ** 2).sum(),
        [0.0],
        "sgd",
        lr=0.25,
        callback=lambda x: setattr(config, "center", 3.0),
        compile=compile,
    )
    assert_allclose(result.x, 3.0, 1e-6)


def test_data_frame_is_a_constant_only_on_request():
    frame = pd.DataFrame({"center": [1.0, 2.0]})
    for compile in "auto", True:
        result = mg.minimize(
            lambda x: ((x - frame["center"].to_numpy()) ** 2).sum(), [0, 0], "cg", compile=compile
        )
        assert_allclose(result.x, [1, 2], 1e-6)
        assert result.compiled == (compile is True)


def test_predict_labels_holds_few_outputs_at_a_time():
    trainer = create_trainer(nn.cross_entropy, model=nn.Linear(3, 2000))
    rows = RNG.normal(size=(40_000, 3)).astype(np.float32)  # 320 MB of outputs
    expected = trainer.predict(rows[-1000:]).argmax(1)
    tracemalloc.start()
    labels = trainer.predict_labels(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert labels[-1000:].tolist() == expected.tolist()


def run_random_changes(seed):
    """Change a random part of a function's state between its calls, and return the errors."""
    rng = np.random.default_rng(seed)
    state = SimpleNamespace(gain=1.0, rows=[[1.0, 2.0]], array=np.ones(3), options={"power": 2})
    offset, tensor = 0.0, mg.ones(3)

    def compute(x):
        total = sum(map(sum, state.rows)) * state.gain + offset
        return (x * state.array) ** state.options.get("power", 1) * tensor + total

    jitted, errors = mg.jit(compute), []
    for change, value in zip(rng.integers(9, size=30), rng.normal(size=30).tolist()):
        match change:
            case 0:
                state.gain = value
            case 1:
                state.rows[-1][0] = value
            case 2:
                state.rows.append([value])
            case 3:
                state.array[1] = value
            case 4:
                state.options = {} if value > 0 else {"power": 2}
            case 5:
                offset = value
            case 6:
                tensor[0] = value
            case 7:
                tensor = mg.ones(3) * value
        errors.append(abs(jitted(X) - compute(mg.tensor(X))).max().item())
    return errors


def test_random_changes_of_state_are_noticed_in_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert np.max(list(pool.map(run_random_changes, range(8)))) < 1e-9


class SteppingDebugger(bdb.Bdb):
    """Stops at every line of this file, and inspects the variables."""

    def stop_here(self, frame):
        return frame.f_code.co_filename == __file__

    def user_line(self, frame):
        self.names = list(frame.f_locals)


@pytest.mark.parametrize("backend", ["settrace", "monitoring"])
def test_checks_hold_under_a_debugger(backend):
    debugger = SteppingDebugger(backend=backend)
    assert max(debugger.runcall(run_random_changes, 0)) < 1e-9
    assert not debugger.runcall(create_random_branch("auto").fit, X, Y, 1).compiled
    assert debugger.runcall(create_trainer().fit, X, Y, 1).compiled


def test_fit_at_a_debugger_prompt_falls_back():
    histories, trainer = [], create_random_branch("auto")
    previous = sys.gettrace()
    sys.settrace(lambda *event: histories.append(trainer.fit(X, Y, 1)))
    (lambda: None)()
    sys.settrace(previous)
    assert "debugger" in histories[0].fallback_reason


@pytest.mark.parametrize("core", ["ctrace", "sysmon"])
def test_checks_hold_under_coverage(core, monkeypatch):
    monkeypatch.setenv("COVERAGE_CORE", core)
    with coverage.Coverage(None, include=[__file__]).collect():
        assert max(run_random_changes(1)) < 1e-9
        assert not create_random_branch("auto").fit(X, Y, 1).compiled
        assert create_trainer().fit(X, Y, 1).compiled


@COMPILE_MODES
@pytest.mark.parametrize("role", ["lr", "wrapped lr", "coefficient"])
def test_schedule_that_changes_what_the_model_reads_gives_the_eager_result(compile, role):
    def fit(compile):
        def schedule(step):
            trainer.model.gains[0] = 1.0 if step < 37 else 0.5
            return 0.01

        trainer = create_trainer(compile=compile)
        if role == "coefficient":
            trainer.add_coefficient(schedule)
        else:
            trainer.optimizer.lr = schedule if role == "lr" else schedules.Warmup(schedule, 5)
        return trainer.fit(X, Y, epochs=300)

    history = fit(compile)
    assert history.compiled
    assert_allclose(history.loss, fit(False).loss, 1e-9)


def test_schedule_is_called_once_for_each_step():
    steps, trainer = [], create_trainer(compile=True)
    trainer.optimizer.lr = lambda step: steps.append(step) or 0.01
    steps.clear()
    trainer.fit(X, Y, epochs=20)
    assert steps == list(range(80))
