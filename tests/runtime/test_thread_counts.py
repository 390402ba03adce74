"""Training on more threads than the machine may have, against NumPy."""

import os

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.offload import Offloader
from minigrad.kernels import host
from minigrad.runtime.thread_pool import get_thread_pool


def create_cnn():
    block = nn.Conv2d(3, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*block, nn.Flatten(), nn.Linear(24 * 7 * 7, 3))


def create_transformer():
    encoder = nn.TransformerEncoderLayer(24, 2, 48, dropout=0.1, batch_first=True)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(13 * 24, 3))


def create_lstm():
    lstm = nn.LSTM(5, 32, batch_first=True)
    return nn.Sequential(lstm, nn.AllOutputs(), nn.Flatten(), nn.Linear(30 * 32, 3))


MODELS = {create_cnn: (3, 14, 14), create_transformer: (13, 24), create_lstm: (30, 5)}


@pytest.fixture(params=[3, 7, 16])
def thread_count(request, monkeypatch):
    def replace_thread_pool():
        get_thread_pool().stop_workers()
        get_thread_pool.cache_clear()

    replace_thread_pool()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(request.param), raising=False)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", request.param)
    monkeypatch.setattr(host, "read_cpu_limit", lambda: None)
    yield request.param
    replace_thread_pool()


def fit_model(create_model, compile):
    mg.manual_seed(0)
    rng, model = np.random.default_rng(0), create_model().to(np.float64)
    X, labels = rng.normal(size=(203, *MODELS[create_model])), rng.integers(3, size=203)
    optimizer = mg.optim.SGD(model.parameters(), 0.01, momentum=0.5)
    trainer = mg.Trainer(model, optimizer, nn.cross_entropy, 97, seed=0, compile=compile)
    trainer.fit(X, labels, epochs=1)
    return trainer


@pytest.mark.parametrize("create_model", MODELS)
def test_fit_matches_numpy_on_any_number_of_threads(create_model, thread_count, monkeypatch):
    monkeypatch.setattr(Offloader, "compile", None)
    actual, expected = fit_model(create_model, True), fit_model(create_model, False)
    assert any(f"[{n} threads]" in str(actual.program) for n in range(3, thread_count + 1))
    for name, value in expected.model.state_dict().items():
        assert_allclose(actual.model.state_dict()[name], value, 1e-9, 1e-12, err_msg=name)
