"""Training with signals, threads, forks, copies and read-only directories, and its memory use."""

import contextlib
import copy
import gc
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    call_at_epoch,
    copy_state,
    create_classifier,
    create_network,
    create_regressor,
    get_flat_params,
)

import minigrad as mg
from minigrad import nn, optim, schedules
from minigrad.training import fit_loop

TESTS, PACKAGE = Path(__file__).parents[1], Path(mg.__file__).parent
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, fork or permissions")


def start_python(script, package=PACKAGE, **variables):
    """Run `script` in a subprocess, after importing `training_kit`."""
    directories = os.pathsep.join(
        [str(package.parent), str(TESTS / "support"), str(TESTS / "system")]
    )
    environment = {**os.environ, "PYTHONPATH": directories, **variables}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from training_kit import *\n{script}"],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        text=True,
    )


def read_printed_numbers(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return [float(word) for word in output.split()]


# Ctrl-C


def fit_until_interrupted(trainer, *data, **options):
    with pytest.warns(mg.TrainingWarning, match="Interrupted at step"):
        history = trainer.fit(*data, epochs=10**9, **options)
    assert history.stop_reason == "interrupted"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return history


@pytest.fixture
def raise_sigint():
    """A background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *_: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@requires_posix
def test_sigint_ends_a_compiled_run_with_every_step_counted(raise_sigint):
    def send_sigint():
        while trainer.steps < 1000 and not finished.wait(0.001):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    trainer, uninterrupted, finished = create_classifier(), create_classifier(), threading.Event()
    threading.Thread(target=send_sigint, daemon=True).start()
    history = fit_until_interrupted(trainer, X, LABELS, record="loss")
    expected = uninterrupted.fit(X, LABELS, max_steps=history.steps)
    assert history.compiled
    assert history.loss == expected.loss
    assert len(history.records["loss"]) == history.steps
    assert_same(trainer, uninterrupted)


@both_paths
def test_sigint_at_any_line_of_the_loop_leaves_a_consistent_history(raise_sigint, compile):
    def trace_line(frame, event, _):
        if frame.f_code.co_filename != fit_loop.__file__:
            return None
        if event == "line" and trainer.steps >= 2 and next(countdown) == 0:
            raise_sigint()
        return trace_line

    for line in range(0, 130, 3):
        trainer, tracer = create_regressor(compile=compile), sys.gettrace()
        countdown = itertools.count(line, -1)
        sys.settrace(trace_line)
        try:
            history = fit_until_interrupted(
                trainer, X, VALUES, validation=0.2, patience=10**6, record="loss"
            )
        finally:
            sys.settrace(tracer)
        assert history.epoch_steps[-1] == history.steps == len(history.records["loss"])
        assert len(history.loss) == len(history.epoch_steps) == -(-history.steps // 3)
        assert (
            len(history.val_steps)
            == len(history.val_loss)
            == len(history.val_metrics.get("r2", ()))
        )
        if history.val_loss:
            assert history.best_step == history.val_steps[np.argmin(history.val_loss)]
            assert trainer.optimizer.steps == history.best_step


def test_sigint_in_a_line_search_leaves_the_last_accepted_weights(raise_sigint):
    def loss(output, target):
        if (
            trainer.steps == 2
            and (get_flat_params(trainer) != get_flat_params(uninterrupted)).any()
        ):
            raise_sigint()
        return nn.mse_loss(output, target)

    uninterrupted = create_regressor(None, optim.LBFGS, batch_size=None, compile=False)
    uninterrupted.fit(X, VALUES, epochs=2)
    trainer = create_regressor(None, optim.LBFGS, batch_size=None, loss=loss)
    assert fit_until_interrupted(trainer, X, VALUES).steps == 2
    np.testing.assert_equal(get_flat_params(trainer), get_flat_params(uninterrupted))


def test_sigint_stops_the_run_even_if_the_exception_is_suppressed(raise_sigint):
    def suppress_interrupt(trainer):
        with contextlib.suppress(KeyboardInterrupt):
            raise_sigint()

    assert (
        fit_until_interrupted(create_classifier(), X, LABELS, callbacks=suppress_interrupt).steps
        == 4
    )


def test_user_sigint_handler_stays_installed(raise_sigint):
    trainer = create_classifier()
    signal.signal(signal.SIGINT, handler := lambda *_: trainer.stop())
    assert trainer.fit(X, LABELS, callbacks=raise_sigint).stop_reason == "callback"
    assert signal.getsignal(signal.SIGINT) is handler


# Code that runs between and within steps

CHANGES = {
    "rate": lambda t: setattr(t.optimizer, "lr", 0.1),
    "a group's rate": lambda t: t.optimizer.param_groups[0].update(lr=schedules.Cosine(0.1, 20)),
    "dropout": lambda t: setattr(t.model[3], "p", 0.6),
    "frozen": lambda t: t.model[4].requires_grad_(False),
    "mode": lambda t: t.model[1].eval(),
    "weights": lambda t: t.model.load_state_dict(create_network().state_dict()),
    "loss": lambda t: setattr(t, "loss", nn.CrossEntropyLoss(reduction="sum")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_callback_changes_have_the_same_effect_compiled_and_eager(change):
    def compute_losses(compile, *callbacks):
        trainer = create_classifier(compile=compile)
        trainer.model[0].bias.requires_grad = False  # before BatchNorm, its gradient is rounding
        history = trainer.fit(X[:48], LABELS[:48], epochs=3, callbacks=callbacks)
        assert history.compiled == bool(compile)
        return history.loss

    callback = call_at_epoch(1, CHANGES[change])
    assert compute_losses("auto", callback) == pytest.approx(
        compute_losses(False, callback), rel=1e-4
    )
    assert compute_losses("auto", callback) != pytest.approx(compute_losses("auto"), rel=1e-3)


def test_numpy_noise_in_a_forward_is_drawn_at_every_step():
    class Jitter(nn.Module):
        def forward(self, x):
            return x + rng.normal(size=x.shape) if self.training else x

    runs = []
    for compile in "auto", False:
        rng = np.random.default_rng(0)
        trainer = create_classifier(nn.Sequential(Jitter(), create_network()), compile=compile)
        runs.append([trainer.fit(X, LABELS, epochs=2).loss, rng.random()])
    reference_rng = np.random.default_rng(0)
    reference_rng.normal(size=2 * X.size)
    assert runs[0] == runs[1]
    assert runs[0][1] == reference_rng.random()


# Copies and threads


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("method", [optim.Adam, optim.LBFGS])
def test_a_copy_of_a_fitted_trainer_works_and_is_independent(duplicate, method):
    model, y = create_network(), np.array(["a", "b", "c"])[LABELS]
    trainer = mg.Trainer(model, method(model.parameters()), seed=0)
    trainer.fit(X, y, epochs=2, validation=0.2, record="loss")
    outputs, before = trainer.predict(X), copy_state(trainer)
    trainer_copy, model_copy = duplicate(trainer), duplicate(model)
    history = trainer_copy.fit(X, y, epochs=2, validation=0.2)
    assert_same(trainer, before)
    assert trainer.fit(X, y, epochs=2, validation=0.2).loss == history.loss
    assert_same(trainer, trainer_copy)
    np.testing.assert_equal(trainer_copy.predict_labels(X), trainer.predict_labels(X))
    np.testing.assert_equal(create_classifier(model_copy).predict(X), outputs)


def create_wide_trainer():
    """Return a trainer whose matrix products are large enough to use several threads."""
    mg.manual_seed(0)
    layers = nn.Linear(4, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 3)
    return create_classifier(nn.Sequential(*layers), 1e-3, batch_size=None)


def test_concurrent_fits_equal_sequential_fits():
    def create_trainers():
        return [
            create_wide_trainer(),
            create_wide_trainer(),
            create_classifier(),
            create_classifier(seed=1),
            create_classifier(compile=False),
        ]

    def train(trainer):
        for _ in range(3):
            history = trainer.fit(X, LABELS, epochs=10, validation=0.2, patience=50)
        return history.val_loss, trainer.predict(X), copy_state(trainer)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(5) as pool:
            concurrent_results = list(pool.map(train, create_trainers()))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_equal(concurrent_results, list(map(train, create_trainers())))


def test_threads_may_share_a_trainer_to_predict_and_evaluate():
    def predict_and_evaluate(n):
        return trainer.predict(X[:n]), trainer.evaluate(X[:n], LABELS[:n])

    trainer, sizes = create_classifier(), [1, 1, 7, 7, 20, 50] * 30
    trainer.fit(X, LABELS, epochs=1)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(
            list(pool.map(predict_and_evaluate, sizes)), list(map(predict_and_evaluate, sizes))
        )
    assert all(module.training for module in trainer.model.modules())


# Other processes

SMALL_FIT = (
    "t = create_regressor(); t.fit(X, VALUES, epochs=2); "
    "print(*get_flat_params(t), t.predict(X)[0])"
)


def run_small_fit():
    trainer = create_regressor()
    trainer.fit(X, VALUES, epochs=2)
    return [*get_flat_params(trainer), trainer.predict(X)[0]]


FORK = """
import multiprocessing
from test_process import create_wide_trainer

def continue_fit(_):
    return trainer.fit(X, LABELS, epochs=20).loss[-1]

trainer = create_wide_trainer()
continue_fit(0)
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    print(*pool.map_async(continue_fit, range(2), 1).get(300), continue_fit(0))
"""


@requires_posix
def test_forked_worker_continues_a_fit():
    first, second, parent = read_printed_numbers(start_python(FORK))
    assert first == second == parent


# Root may write anywhere, so an audit hook simulates read-only directories.
READ_ONLY = """
import errno, os, sys
def refuse(event, args):
    writes = event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(args[0]).startswith(os.environ["LOCKED"]):
        raise PermissionError(errno.EACCES, "Permission denied", args[0])
sys.addaudithook(refuse)
"""


@requires_posix
def test_cold_start_works_concurrently_and_in_read_only_directories(tmp_path):
    locked = tmp_path / "locked"
    shutil.copytree(PACKAGE, locked / "minigrad", ignore=shutil.ignore_patterns("__pycache__"))
    (locked / "sitecustomize.py").write_text(READ_ONLY)
    contents = sorted(locked.rglob("*"))
    variables = {"HOME": locked, "LOCKED": locked, "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}
    runs = [start_python(SMALL_FIT, locked / "minigrad", PYTHONDONTWRITEBYTECODE=1, **variables)]
    runs += [start_python(SMALL_FIT, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    assert list(map(read_printed_numbers, runs)) == [run_small_fit()] * 3
    assert sorted(locked.rglob("*")) == contents
    assert list((tmp_path / "cache").rglob("*.nbi"))
    assert (
        read_printed_numbers(start_python(SMALL_FIT, NUMBA_CACHE_DIR=tmp_path / "cache"))
        == run_small_fit()
    )


WITHOUT_JIT = """
for compile in "auto", True:
    trainer = create_classifier(compile=compile)
    trainer.model[0].bias.requires_grad = False
    history = trainer.fit(X[:48], LABELS[:48], 3, (X, LABELS), record="grad_norm")
    print(int(history.compiled), *history.loss, *history.val_loss, history.records["grad_norm"][-1])
print(*mg.minimize(lambda x: ((x - 2) ** 2).sum(), [0.0]).x)
"""


def test_without_the_jit_everything_runs_in_python():
    trainer = create_classifier()
    trainer.model[0].bias.requires_grad = False  # before BatchNorm, its gradient is rounding error
    history = trainer.fit(X[:48], LABELS[:48], 3, (X, LABELS), record="grad_norm")
    expected = [0, *history.loss, *history.val_loss, history.records["grad_norm"][-1]] * 2 + [2]
    assert read_printed_numbers(start_python(WITHOUT_JIT, NUMBA_DISABLE_JIT=1)) == pytest.approx(
        expected, rel=1e-3
    )


# Memory

MANY_FITS = """
import gc, resource, sys, threading
for i in range(1151):
    if i in (150, 1150):
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(peak * (1 if sys.platform == "darwin" else 1024), sys.getallocatedblocks())
    model = nn.Sequential(nn.Linear(4, n := 200 + i % 150), nn.Tanh(), nn.Linear(n, 3))
    create_classifier(model, batch_size=None).fit(X, LABELS, 1, None if i % 10 else 0.2)
"""


@requires_posix
def test_memory_is_bounded_over_a_thousand_fits():
    peak, objects, later_peak, later_objects = read_printed_numbers(start_python(MANY_FITS))
    # Each fit has over 100 kB of buffers, and makes thousands of objects.
    assert later_peak - peak < 5e6
    assert later_objects - objects < 1000


@both_paths
def test_memory_is_bounded_over_epochs(compile, monkeypatch):
    def record_memory(trainer):
        if trainer.epoch in (5, 25):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])

    # A guard generates its fast test once. That must precede the first measurement.
    monkeypatch.setattr("minigrad.compiler.purity.guard.CHECKS_BEFORE_GENERATING", 2)
    trainer, sizes = create_classifier(batch_size=20_000, compile=compile), []
    data = np.tile(X, (1000, 1)), np.tile(LABELS, 1000)
    trainer.fit(*data, epochs=1, validation=0.2)
    tracemalloc.start()
    try:
        trainer.fit(*data, epochs=25, validation=0.2, patience=100, callbacks=record_memory)
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20 * 2000  # the history's numbers; one activation has 640 kB


def test_interrupt_at_thread_start_does_not_corrupt_later_predictions(monkeypatch):
    trainer, rows = create_classifier(), np.random.default_rng(0).normal(size=(400_000, 4))
    expected, start_thread = trainer.predict(rows), threading.Thread.start

    def start_and_interrupt(thread):
        start_thread(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", start_and_interrupt)
        trainer.predict(rows)
    np.testing.assert_array_equal(trainer.predict(rows), expected)
