"""Trials that share a trainer, on several threads, give the results of separate fits."""

import threading
from unittest.mock import Mock

import numpy as np
import pytest

import minigrad as mg
from minigrad import datasets, nn, schedules
from minigrad.lab import sharing, trials
from minigrad.training.step_runner import StepRunner

X, Y = datasets.moons(100)
METHODS = {
    "sgd": {"lr": [0.1, 1e30, 0.3], "momentum": [0.9, 0]},
    "adam": {"lr": [0.01, schedules.Cosine(0.1, 10)], "betas": [(0.9, 0.99), (0.5, 0.9)]},
}


def create_network():
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2))


def assert_matches_separate_fits(create_model, comparison):
    for run in comparison.runs:
        mg.manual_seed(run.seed)
        expected = trials.run_trial(None, (X, Y), run, create_model())
        np.testing.assert_array_equal(run.result.loss, expected.result.loss)
        np.testing.assert_array_equal(run.result.val_loss, expected.result.val_loss)
        np.testing.assert_equal(run.model.state_dict(), expected.model.state_dict())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("options", [{}, {"validation": 0.2, "patience": 1}])
def test_results_match_separate_fits(threads, options):
    options = {"data": (X, Y), "seeds": 2, "epochs": 3, "threads": threads, **options}
    assert_matches_separate_fits(create_network, mg.compare(create_network, METHODS, **options))


def test_models_of_different_structure_are_not_shared():
    def create_model():
        width, slope = mg.rand(2).tolist()
        width = 8 if width < 0.5 else 4
        return nn.Sequential(nn.Linear(2, width), nn.LeakyReLU(slope), nn.Linear(width, 2))

    comparison = mg.compare(create_model, "sgd", lr=[0.1, 0.2], data=(X, Y), seeds=4, epochs=1)
    assert_matches_separate_fits(create_model, comparison)


class ScaledByFirstBatch(nn.Module):
    def __init__(self):
        self.linear, self.flags = nn.Linear(2, 2), {"is_initialized": False}

    def forward(self, x):
        if not self.flags["is_initialized"]:
            self.flags["is_initialized"] = True
            with mg.no_grad():
                self.linear.weight[...] = self.linear.weight / x.std()
        return self.linear(x)


def test_model_that_initializes_itself_is_not_shared():
    options = {"data": (X, Y), "epochs": 1, "compile": True}
    comparison = mg.compare(ScaledByFirstBatch, "sgd", lr=[0.1, 0.2], **options)
    assert_matches_separate_fits(ScaledByFirstBatch, comparison)


def test_step_is_traced_once_for_all_rates_and_seeds(monkeypatch):
    trace, spy = StepRunner._trace, Mock()
    monkeypatch.setattr(StepRunner, "_trace", lambda *args: spy() and trace(*args))
    options = {"data": (X, Y), "seeds": 3, "epochs": 2, "batch_size": 25, "threads": 1}
    mg.compare(create_network, "adam", lr=[0.01, 0.1], **options)
    assert spy.call_count == 1


@pytest.mark.parametrize("name", ["callbacks", "lr", "metrics", "loss"])
def test_unchecked_user_code_runs_on_the_calling_thread(name):
    threads = set()

    def log_thread(*args):
        threads.add(threading.current_thread())
        return nn.cross_entropy(*args) if name == "loss" else 0.1

    options = {name: [log_thread] if name == "metrics" else log_thread, "validation": 0.2}
    mg.compare(create_network, "sgd", data=(X, Y), seeds=4, epochs=1, threads=2, **options)
    assert threads == {threading.current_thread()}


def test_interrupt_stops_the_other_threads(monkeypatch):
    run_member, is_training = sharing.TrialFamily.run_member, threading.Event()

    def run_or_interrupt(family, trial, start):
        if trial.seed == 1:
            is_training.wait()
            raise KeyboardInterrupt
        if trial.seed == 2:
            trial.settings = trial.settings | {"epochs": 10**9}
            is_training.set()
        return run_member(family, trial, start)

    monkeypatch.setattr(sharing.TrialFamily, "run_member", run_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        mg.compare(create_network, "sgd", data=(X, Y), seeds=3, epochs=1, threads=2)
