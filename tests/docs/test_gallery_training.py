"""The claims of the gallery's captions on initialisation, adaptive rates and early stopping."""

import numpy as np
import pytest
from gallery import for_each_seed, get_final_losses, get_losses_by_method, get_results, load_script

import minigrad as mg


@for_each_seed
def test_glorot_initialization_trains_best(seed):
    results, _ = get_results("initialisation", seed)
    (small, glorot, large), histories = zip(*results.values())
    assert 1e6 * max(small) < min(glorot) < max(glorot) < 2 * min(glorot)
    assert max(small) < 2 * min(small)
    assert large[0] > 30 * large[-1]
    small, glorot, large = (history.loss[-1] for history in histories)
    assert small == pytest.approx(np.log(10))
    assert glorot < min(small, large) / 5


@for_each_seed
def test_constant_start_keeps_units_equal(seed):
    (constant, low), (random, high) = get_results("initialisation", seed)[1].values()
    assert np.ptp(constant, axis=0).max() < 1e-5
    assert np.ptp(constant[0]) > 0.1  # they have been trained
    assert np.linalg.matrix_rank(random, tol=0.1) == 8
    assert low < 0.3 < 0.9 < high


def test_recurrent_network_needs_a_random_matrix_of_radius_near_one():
    norms, histories = zip(*get_results("recurrent_initialisation", 0).values())
    small, near_one, large, constant = (x[-1] / x[0] for x in norms)
    assert (
        small < 1e-10 < 0.1 < min(near_one, constant) < max(near_one, constant) < 10 < large / 100
    )
    small, near_one, large, constant = (history.loss[-1] for history in histories)
    assert near_one < 0.2 < 0.95 < min(small, large)
    assert constant == pytest.approx(3 / 4, abs=0.05)


@for_each_seed
def test_multi_start_finds_all_four_minima(seed):
    search = get_results("basins", seed)
    assert len(search.minima()) == 4
    x = np.array(np.meshgrid(*[np.linspace(-5, 5, 1001)] * 2))
    assert search.fun == pytest.approx(load_script("basins").tilted_himmelblau(x).min(), abs=0.01)


def test_momentum_trains_the_deep_net():
    losses = get_final_losses(get_results("deep_momentum"))
    plain = np.min([v for label, v in losses.items() if label.startswith("plain")], axis=0)
    momentum = np.min([v for label, v in losses.items() if not label.startswith("plain")], axis=0)
    assert (momentum < plain / 2).all()


def test_deep_net_leaves_the_mean_image_only_with_momentum_at_rates_1_and_3():
    mean_image_loss = mg.datasets.digits()[0][:640].var(0).mean()
    plain, momentum = np.reshape(get_results("deep_momentum").summary()["loss"], (2, -1))
    np.testing.assert_allclose(plain, mean_image_loss, rtol=0.02)
    rates = np.array(load_script("deep_momentum").RATES)
    assert list(rates[momentum < 0.9 * mean_image_loss]) == [1, 3]


@for_each_seed
def test_adaptive_methods_beat_sgd_on_badly_scaled_features(seed):
    comparison, minimum = get_results("adaptive_convex", seed)
    excess = {
        name: losses[0] - minimum for name, losses in get_losses_by_method(comparison).items()
    }
    plain = excess.pop("gradient descent")
    assert len(excess) == 4
    assert max(excess.values()) < plain / 2
    assert excess["AdaGrad"] < excess["RMSProp"]
    assert comparison.notes == []  # no best rate is on the edge of the grid


def test_nesterov_speeds_up_rmsprop_and_adam_ends_lowest():
    losses = get_losses_by_method(get_results("adaptive_convex", 0)[0])
    assert losses["RMSProp with Nesterov"] < losses["RMSProp"]
    assert min(losses, key=losses.get) == "Adam"


def test_best_rates_on_digits_differ_300_fold():
    rates = [run.settings["lr"] for run in get_results("adaptive_digits").tuned().runs]
    assert max(rates) / min(rates) == pytest.approx(300, rel=0.15)


def test_every_tuned_method_fits_digits():
    comparison = get_results("adaptive_digits")
    best = get_losses_by_method(comparison.tuned())
    assert all((losses < 0.2).all() for losses in best.values())
    common = get_final_losses(comparison)
    for name in set(best) - {"sgd"}:
        assert (common[f"{name} lr=0.01"] < common["sgd lr=0.01"] / 2).all()


@for_each_seed
def test_early_stopping_lowers_test_loss(seed):
    history, stopped, overfitted, training = get_results("early_stopping", seed)
    best = min(history.val_loss)
    assert history.val_loss[0] > 1.15 * best
    assert history.val_loss[-1] > 2 * best
    assert history.val_steps[np.argmin(history.val_loss)] == history.best_step
    assert overfitted.evaluate(*training)["loss"] < stopped.evaluate(*training)["loss"]
    test_data = mg.datasets.moons(2000, noise=0.3, seed=999)
    assert stopped.evaluate(*test_data)["loss"] < overfitted.evaluate(*test_data)["loss"] / 2


def test_early_stopping_is_close_to_a_penalty():
    stopped, penalised = get_results("early_stopping_path")
    # With z = kηλ, they reach the fractions 1 - exp(-z) and z / (1 + z), at most 0.204 apart.
    gap = (stopped - penalised) / load_script("early_stopping_path").QUADRATIC.minimizer
    assert gap.min() >= 0
    assert gap.max() < 0.22
