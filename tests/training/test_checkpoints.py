"""A resumed run equals an uninterrupted one, and a checkpoint survives crashes and I/O errors."""

import errno
import functools
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from training_kit import (
    LABELS,
    X,
    assert_same,
    both_paths,
    call_at_epoch,
    copy_state,
    create_classifier,
    create_network,
)

import minigrad as mg
from minigrad import nn, optim, schedules, serialization

TESTS = Path(__file__).parents[1]
FRAME = pd.DataFrame(X, columns=["age", "height", "weight", "pulse"])
NAMES = np.array(["ant", "bee", "cat"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def get_comparable_history(history):
    """Return the fields of `history`, without the wall-clock times."""
    return {**vars(history), "seconds": len(history.seconds), "vectors": history.records.vectors}


def create_scheduled_trainer(**options):
    return create_classifier(lr=schedules.LinearDecay(0.1, steps=60), **options)


def fit_with_early_stopping(trainer, *callbacks, **options):
    """Three steps to an epoch and two to an evaluation, so that saves also fall within epochs."""
    callbacks = [mg.ReduceOnPlateau(0.5, patience=2), *callbacks]
    options |= {"patience": 5, "eval_every": 2, "record": ["loss", "lr", "state"]}
    return trainer.fit(
        X, X[:, :3].argmax(1), 100, 0.2, min_delta=0.02, callbacks=callbacks, **options
    )


@both_paths
def test_resume_from_any_save_is_bit_identical(path, compile):
    saves = set()
    collect_save = lambda trainer: saves.add(path.read_bytes()) if path.exists() else None  # noqa: E731
    uninterrupted, plain = (
        create_scheduled_trainer(compile=compile),
        create_scheduled_trainer(compile=compile),
    )
    history = fit_with_early_stopping(uninterrupted, collect_save, checkpoint=path)
    np.testing.assert_equal(
        get_comparable_history(fit_with_early_stopping(plain)), get_comparable_history(history)
    )
    # So some of the saves are mid-schedule, mid-patience and after a cut in the rate.
    assert history.stop_reason == "patience"
    assert 10 < history.best_step < history.steps < 60
    assert len(saves) >= 10
    for saved in [*saves, path.read_bytes()]:
        path.write_bytes(saved)
        resumed = create_scheduled_trainer(compile=compile, seed=None)
        resumed.model.apply(lambda m: [nn.init.normal_(p) for p in m.parameters()])
        np.testing.assert_equal(
            get_comparable_history(fit_with_early_stopping(resumed, checkpoint=path, resume=True)),
            get_comparable_history(history),
        )
        assert_same(resumed, uninterrupted)


@pytest.mark.parametrize(
    "method",
    [
        functools.partial(optim.SGD, lr=0.03, momentum=schedules.NesterovMomentum(), nesterov=True),
        optim.ConjugateGradient,
        optim.LBFGS,
        optim.Newton,
        optim.NewtonCG,
    ],
)
def test_every_optimizer_type_resumes(path, method):
    def create_trainer():
        model = nn.Sequential(*[layer for i, layer in enumerate(create_network(3)) if i != 3])
        return mg.Trainer(model, method(model.parameters()), seed=0, compile=False)

    uninterrupted, resumed = create_trainer(), create_trainer()
    expected = uninterrupted.fit(X, LABELS, epochs=6)
    create_trainer().fit(X, LABELS, epochs=3, checkpoint=path)
    assert resumed.fit(X, LABELS, epochs=6, checkpoint=path, resume=True).loss == expected.loss
    assert_same(resumed, uninterrupted)


def test_an_iterable_resumes_within_an_epoch(path):
    batches = [(X[i : i + 16], LABELS[i : i + 16]) for i in range(0, 50, 16)]
    uninterrupted, resumed = create_classifier(), create_classifier()
    expected = uninterrupted.fit(batches, epochs=3)
    create_classifier().fit(batches, max_steps=6, checkpoint=path)
    assert resumed.fit(batches, epochs=3, checkpoint=path, resume=True).loss == expected.loss
    assert_same(resumed, uninterrupted)


@pytest.mark.parametrize("training", [True, False])
def test_attribute_overrides_are_resumed(path, training):
    def change_attributes(trainer):
        trainer.optimizer.lr, trainer.model[3].p = 0.01, 0.5
        trainer.model[0].requires_grad_(False)
        trainer.model[1].eval()

    uninterrupted = create_classifier()
    uninterrupted.fit(X, LABELS, epochs=4, callbacks=call_at_epoch(1, change_attributes))
    for epochs in 2, 3, 4:
        resumed = create_classifier(create_network().train(training))
        resumed.fit(
            X,
            LABELS,
            epochs,
            callbacks=call_at_epoch(1, change_attributes),
            checkpoint=path,
            resume=True,
        )
    assert_same(resumed, uninterrupted)


def test_callback_state_is_keyed_by_class_and_occurrence(path):
    class Counter:
        calls = 0

        def __call__(self, trainer):
            self.calls += 1

        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]

    create_classifier().fit(X, LABELS, 2, callbacks=Counter(), checkpoint=path)
    callbacks = [mg.ReduceOnPlateau(), Counter(), Counter()]
    create_classifier().fit(X, LABELS, 3, callbacks=callbacks, checkpoint=path, resume=True)
    assert [counter.calls for counter in callbacks[1:]] == [3, 1]


def test_patience_added_on_resume_restores_the_weights_of_best_step(path):
    data, validation = (X[:30], LABELS[:30]), (X[30:], LABELS[30:])
    first = create_classifier().fit(*data, 60, validation, checkpoint=path)
    trainer = create_classifier()
    history = trainer.fit(*data, 500, validation, patience=3, checkpoint=path, resume=True)
    assert first.best_step < first.steps < history.best_step
    assert trainer.evaluate(*validation)["loss"] == min(history.val_loss[60:])


def test_classes_and_columns_are_restored(path):
    first, resumed, reversed_frame = (
        create_classifier(),
        create_classifier(),
        FRAME[FRAME.columns[::-1]],
    )
    first.fit(FRAME, NAMES[LABELS], epochs=2, checkpoint=path)
    resumed.fit(reversed_frame, NAMES[LABELS], epochs=2, checkpoint=path, resume=True)
    assert resumed.predict_labels(reversed_frame).tolist() == first.predict_labels(FRAME).tolist()


@pytest.mark.parametrize("patience", [None, 3])
def test_load_returns_the_final_weights_of_the_run(path, patience):
    trainer = create_classifier()
    history = trainer.fit(X, LABELS, 40, 0.2, patience, checkpoint=path)
    assert history.best_step < history.steps
    np.testing.assert_equal(mg.load(path), trainer.model.state_dict())


# Failures

SIGKILL_SCRIPT = """
import os, sys, threading
from test_checkpoints import create_scheduled_trainer, fit_with_early_stopping

def kill(*_):
    os.kill(os.getpid(), 9)

def kill_after_calls(calls, function):
    def count_call(*args):
        calls.pop() if calls else kill()
        return function(*args)
    return count_call

fit_with_early_stopping(create_scheduled_trainer())  # loads the kernels before forking
for kill_point in sys.argv[2:]:
    if os.fork() == 0:
        name, number = kill_point.split("=")
        if name == "seconds":
            threading.Timer(float(number), kill).start()
        else:
            setattr(os, name, kill_after_calls([0] * int(number), getattr(os, name)))
        path = f"{sys.argv[1]}/{kill_point}"
        fit_with_early_stopping(create_scheduled_trainer(), checkpoint=path, resume=True)
        kill()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_resume_after_sigkill_is_bit_identical(tmp_path):
    save_points = ["fsync=0", "unlink=0", "fsync=3", "replace=0", "replace=6", "unlink=4"]
    kill_points = save_points + [f"seconds={t:.4f}" for t in np.geomspace(0.005, 0.3, 12)]
    uninterrupted = create_scheduled_trainer()
    expected = get_comparable_history(fit_with_early_stopping(uninterrupted))
    directories = TESTS / "support", TESTS / "training", Path(mg.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, directories))}
    command = [sys.executable, "-c", SIGKILL_SCRIPT, tmp_path, *kill_points]
    output = subprocess.check_output(command, env=environment, text=True, timeout=600)
    assert output.split() == [str(-signal.SIGKILL)] * len(kill_points)
    assert len(list(tmp_path.glob(".*.tmp"))) >= 4
    for kill_point in kill_points:
        resumed = create_scheduled_trainer()
        history = fit_with_early_stopping(resumed, checkpoint=tmp_path / kill_point, resume=True)
        np.testing.assert_equal(get_comparable_history(history), expected)
        assert_same(resumed, uninterrupted)
    assert sorted(file.name for file in tmp_path.iterdir()) == sorted(kill_points)


def test_full_disk_preserves_the_previous_checkpoint(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    uninterrupted, trainer = create_classifier(), create_classifier()
    uninterrupted.fit(X, LABELS, epochs=4)
    simulate_full_disk = call_at_epoch(
        3, lambda _: monkeypatch.setattr(os, "fsync", raise_disk_full)
    )
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        trainer.fit(X, LABELS, epochs=4, callbacks=simulate_full_disk, checkpoint=path)
    assert list(path.parent.iterdir()) == [path]
    assert len(trainer.history.loss) == 3
    monkeypatch.undo()
    trainer.fit(X, LABELS, epochs=4, checkpoint=path, resume=True)
    assert_same(trainer, uninterrupted)


def assert_fit_raises(
    path, error, message, create_trainer=create_classifier, data=(X, LABELS), **options
):
    """`fit` raises, and changes neither the trainer nor the file."""
    trainer, contents = create_trainer(), path.read_bytes()
    before = copy_state(trainer)
    with pytest.raises(error, match=message):
        trainer.fit(*data, **{"checkpoint": path, "resume": True, **options})
    assert_same(trainer, before)
    assert trainer.steps == 0
    assert path.read_bytes() == contents


def test_invalid_checkpoint_file_raises(path):
    create_classifier().fit(X, LABELS, epochs=1, checkpoint=path)
    data, (arrays, metadata) = path.read_bytes(), serialization.read_arrays(path)
    for contents in b"", data[:7], data[:500], data[:-1], pickle.dumps({}), b"a,b\n1,2\n":
        path.write_bytes(contents)
        assert_fit_raises(path, ValueError, "not a safetensors file, or is truncated")
    mg.save(create_network(), path)
    assert_fit_raises(path, ValueError, "not a checkpoint")
    serialization.write_arrays(path, arrays, {**metadata, "version": "3"})
    assert_fit_raises(path, ValueError, "version 3")
    serialization.write_arrays(path, dict(list(arrays.items())[1:]), metadata)
    assert_fit_raises(path, ValueError, "corrupt")


def create_sgd_trainer():
    return mg.Trainer(model := create_network(), optim.SGD(model.parameters()), batch_size=16)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        (
            r"0.weight has shape \(8, 4\), but .* \(9, 4\)",
            {"create_trainer": lambda: create_classifier(create_network(9))},
        ),
        (
            "0.weight is not in the model",
            {"create_trainer": lambda: create_classifier(nn.Linear(4, 3))},
        ),
        ("Adam, not SGD", {"create_trainer": create_sgd_trainer}),
        (
            "dtype was 'float32'",
            {"create_trainer": lambda: create_classifier(create_network().to(np.float64))},
        ),
        ("batch_size was 16", {"create_trainer": lambda: create_classifier(batch_size=8)}),
        ("shuffle was True", {"create_trainer": lambda: create_classifier(shuffle=False)}),
        ("training_row_count was 50", {"data": (X[:40], LABELS[:40])}),
        ("validation_row_count was None", {"validation": (X, LABELS)}),
        ("record was", {"record": "loss"}),
    ],
)
def test_mismatch_raises_and_changes_nothing(path, message, changes):
    create_classifier().fit(X, LABELS, epochs=1, checkpoint=path)
    assert_fit_raises(path, ValueError, message, **changes)


def test_existing_checkpoint_without_resume_raises(path):
    create_classifier().fit(X, LABELS, epochs=1, checkpoint=path)
    assert_fit_raises(path, FileExistsError, "resume=True", resume=False)


def test_missing_directory_raises_before_training(path):
    with pytest.raises(OSError, match="directory"):
        (trainer := create_classifier()).fit(X, LABELS, checkpoint=path / "inner")
    assert trainer.steps == 0


# The format


def fit_version_1_scenario(trainer, **options):
    """With `max_steps=8`, the run that wrote the fixture. Never regenerate it: it represents
    the files that users have."""
    options |= {"patience": 50, "record": "loss", "callbacks": mg.ReduceOnPlateau(patience=1)}
    return trainer.fit(FRAME, NAMES[LABELS], 5, 0.2, **options)


def test_version_1_with_a_float32_model_resumes(path):
    shutil.copy(TESTS / "fixtures" / "checkpoint-v1.safetensors", path)
    uninterrupted, resumed = create_scheduled_trainer(), create_scheduled_trainer(seed=7)
    saved_losses = serialization.read_arrays(path)[0]["history/loss"].tolist()
    expected, history = (
        fit_version_1_scenario(uninterrupted),
        fit_version_1_scenario(resumed, checkpoint=path, resume=True),
    )
    assert len(saved_losses) == 2
    assert history.loss[:2] == saved_losses
    # Another processor rounds differently.
    np.testing.assert_allclose(history.records["loss"], expected.records["loss"], rtol=1e-3)
    assert (history.best_step, resumed.seed) == (expected.best_step, 0)
