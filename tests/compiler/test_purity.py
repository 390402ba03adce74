"""Automatic compilation gives the eager result, on a corpus that was written without the
checker."""

import re
from contextlib import suppress

import numpy as np
import pytest
from purity_corpus import CALL_COUNT, MODELS, MUTATIONS, NONDETERMINISTIC, SIDE_EFFECTS, STATEFUL

import minigrad as mg
from minigrad import nn, optim

X = np.random.default_rng(0).uniform(0.5, 1.5, (4, 3))


class Wrapper(nn.Module):
    def __init__(self, function):
        self.weight, self.function = nn.Parameter(np.ones(3)), function

    def forward(self, x):
        return self.function(x * self.weight)


def create_trainer(function, compile="auto"):
    model = Wrapper(function)
    optimizer = optim.SGD(model.parameters(), 1e-4)
    return mg.Trainer(model, optimizer, nn.mse_loss, shuffle=False, seed=0, compile=compile)


def fit_function(function, compile="auto", **options):
    return create_trainer(function, compile).fit(X, X / 2, epochs=CALL_COUNT, **options)


def minimize_function(function, compile="auto", **options):
    def compute_loss(x):
        return ((function(x) - X / 2) ** 2).mean()

    options |= {"lr": 1e-3, "max_iter": CALL_COUNT, "tol": 0, "seed": 0, "compile": compile}
    return mg.minimize(compute_loss, X, "sgd", **options)


def fit_and_get_losses(function, compile="auto", **options):
    return fit_function(function, compile, **options).loss


def minimize_and_get_losses(function, compile="auto", **options):
    return minimize_function(function, compile, **options).trace.loss


DRIVERS = pytest.mark.parametrize("run", [fit_and_get_losses, minimize_and_get_losses])


@DRIVERS
@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_function_gives_the_eager_result(name, run):
    expected = run(STATEFUL[name](), False)
    np.testing.assert_allclose(run(STATEFUL[name]()), expected, 1e-9)


@DRIVERS
@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_function_is_refused_or_exact_when_compilation_is_required(name, run):
    expected = run(STATEFUL[name](), False)
    with suppress(mg.CompilationError):
        np.testing.assert_allclose(run(STATEFUL[name](), True), expected, 1e-9)


@pytest.mark.parametrize("name", NONDETERMINISTIC)
def test_nondeterministic_function_falls_back_and_names_its_line(name):
    history = fit_function(NONDETERMINISTIC[name]())
    assert not history.compiled
    assert re.match(r".*purity_corpus.\w+\.py:\d+: it ", history.fallback_reason)
    assert history.fallback_reason in history.message
    with pytest.raises(mg.CompilationError):
        minimize_function(NONDETERMINISTIC[name](), True)


@DRIVERS
@pytest.mark.parametrize("name", SIDE_EFFECTS)
def test_side_effects_happen_as_often_as_in_python(name, run):
    effects = []
    for compile in False, "auto":
        function, get_effect = SIDE_EFFECTS[name]()
        run(function, compile)
        effects.append(get_effect())
    np.testing.assert_equal(*effects)


@pytest.mark.parametrize("name", MUTATIONS)
def test_state_that_a_callback_changes_is_noticed(name):
    losses = []
    for compile in False, "auto":
        function, mutate = MUTATIONS[name]()
        trainer = create_trainer(function, compile)
        history = trainer.fit(X, X / 2, 8, eval_every=2, callbacks=lambda _, f=mutate: f() and None)
        losses.append(history.loss)
    np.testing.assert_allclose(*losses, 1e-9)


@pytest.mark.parametrize("name", MUTATIONS)
def test_state_that_changes_between_predictions_is_noticed(name):
    function, mutate = MUTATIONS[name]()
    trainer = create_trainer(function)
    for _ in range(3):
        trainer.predict(X)
        mutate()
        np.testing.assert_allclose(trainer.predict(X), trainer.model(mg.tensor(X)).numpy(), 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_pure_model_is_compiled_by_default(name):
    histories = []
    for compile in False, "auto":
        model = MODELS[name]()
        optimizer = optim.SGD(model.parameters(), 1e-2)
        trainer = mg.Trainer(model, optimizer, nn.mse_loss, 4, seed=0, compile=compile)
        histories.append(trainer.fit(*MODELS[name].create_data(8), epochs=2))
    assert histories[1].fallback_reason is None
    assert histories[1].compiled
    np.testing.assert_allclose(histories[1].loss, histories[0].loss, 1e-4)
