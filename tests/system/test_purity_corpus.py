"""The cases of `purity_corpus` behave eagerly as their tables say."""

import numpy as np
import pytest
from purity_corpus import CALL_COUNT, MODELS, MUTATIONS, NONDETERMINISTIC, SIDE_EFFECTS, STATEFUL

import minigrad as mg

X = np.random.default_rng(0).standard_normal((5, 3), np.float32)


def collect_results(function):
    return np.stack([function(mg.tensor(X)).numpy() for _ in range(CALL_COUNT)])


@pytest.mark.parametrize("name", STATEFUL | NONDETERMINISTIC)
def test_results_change_between_calls(name):
    results = collect_results((STATEFUL | NONDETERMINISTIC)[name]())
    assert np.ptp(results, axis=0).max() > 1e-3


@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_results_are_reproducible(name):
    assert np.array_equal(collect_results(STATEFUL[name]()), collect_results(STATEFUL[name]()))


@pytest.mark.parametrize("name", SIDE_EFFECTS)
def test_each_call_has_an_effect(name):
    function, get_effect = SIDE_EFFECTS[name]()
    function(mg.tensor(X))
    first_effect = get_effect()
    function(mg.tensor(2 * X))
    assert get_effect() != first_effect


@pytest.mark.parametrize("name", MUTATIONS)
def test_only_mutations_change_the_result(name):
    function, mutate = MUTATIONS[name]()
    for _ in range(3):
        results = collect_results(function)
        assert (results == results[0]).all()
        mutate()
        assert not np.allclose(function(mg.tensor(X)).numpy(), results[0], atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_model_output_has_the_target_shape(name):
    inputs, targets = MODELS[name].create_data()
    assert MODELS[name]()(mg.tensor(inputs)).shape == targets.shape
