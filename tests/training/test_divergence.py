"""`fit` stops a run whose loss explodes, and no other run."""

import functools

import numpy as np
import pytest
from training_kit import (
    VALUES,
    X,
    assert_same,
    both_paths,
    compute_residuals,
    create_regressor,
    get_flat_params,
)

import minigrad as mg
from minigrad import nn, optim

DESIGN = np.column_stack([X, np.ones(len(X))])
TOP_EIGENVALUE = np.linalg.eigvalsh(2 * DESIGN.T @ DESIGN / len(X))[-1]


def compute_lr(loss_growth):
    """Return the rate at which gradient descent multiplies the loss by `loss_growth` each step."""
    return (1 + np.sqrt(loss_growth)) / TOP_EIGENVALUE


def fit_until_diverged(trainer, *data, **options):
    with pytest.warns(mg.TrainingWarning, match="diverged"):
        return trainer.fit(*(data or (X, VALUES)), **options)


@both_paths
@pytest.mark.parametrize(("loss_growth", "epochs"), [(100, 11), (1.1, 500), (1e10, 3)])
def test_growth_by_20_orders_of_magnitude_is_divergence(loss_growth, epochs, compile):
    trainer = create_regressor(compute_lr(loss_growth), batch_size=None, compile=compile)
    history = fit_until_diverged(trainer, epochs=epochs)
    assert history.stop_reason == "diverged"
    assert history.loss[-1] / history.loss[-2] == pytest.approx(loss_growth, rel=0.1)


@both_paths
def test_slow_divergence_stops_within_10_orders_of_magnitude(compile):
    trainer = create_regressor(compute_lr(1.1), batch_size=None, compile=compile)
    history = fit_until_diverged(trainer, epochs=5000)
    assert 1e8 < history.loss[-1] / history.loss[0] < 1e10


@pytest.mark.parametrize(("lr", "batch_size"), [(compute_lr(1.1), None), (0.045, 16), (0.05, 2)])
def test_stop_step_is_the_same_compiled_eager_and_resumed(tmp_path, lr, batch_size):
    create_trainer = functools.partial(create_regressor, lr, batch_size=batch_size)
    compiled, eager, resumed = create_trainer(), create_trainer(compile=False), create_trainer()
    expected = fit_until_diverged(compiled, epochs=5000).steps
    assert fit_until_diverged(eager, epochs=5000).steps == expected
    np.testing.assert_allclose(get_flat_params(compiled), get_flat_params(eager), rtol=1e-9)
    options = {"epochs": 5000, "checkpoint": tmp_path / "run", "resume": True}
    fit_until_diverged(create_trainer(), max_steps=expected - 1, **options)
    assert fit_until_diverged(resumed, **options).steps == expected
    assert_same(resumed, compiled)


@both_paths
def test_loss_that_jumps_and_then_decays_slowly_is_divergence(compile):
    """Unscaled inputs kill the ReLU units, after which only the output bias trains."""
    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)).to(np.float64)
    optimizer = optim.SGD(model.parameters(), 0.01)
    trainer = mg.Trainer(model, optimizer, nn.mse_loss, 16, seed=0, compile=compile)
    assert fit_until_diverged(trainer, 1000 * X, 10 * VALUES, epochs=100).steps < 50


@both_paths
def test_transient_spike_is_not_divergence(compile):
    stable_lr = 1 / TOP_EIGENVALUE
    trainer = create_regressor(
        lambda k: 1e4 if k == 1 else stable_lr, batch_size=None, compile=compile
    )
    history = trainer.fit(X, VALUES, epochs=2000)
    assert max(history.loss) > 1e8 * history.loss[0]
    assert history.stop_reason == "epochs"


@pytest.mark.parametrize("outlier_rows", [slice(49, 50), slice(8, 50)])
def test_outliers_are_not_divergence_and_skip_no_step(outlier_rows):
    targets = VALUES.copy()
    targets[outlier_rows] = 1e12
    results = []
    for compile in "auto", False:
        trainer = create_regressor(0.01, optim.Adam, batch_size=4, shuffle=False, compile=compile)
        assert trainer.fit(X, targets, epochs=20).stop_reason == "epochs"
        results.append(get_flat_params(trainer))
    np.testing.assert_allclose(*results, rtol=1e-9)


@both_paths
@pytest.mark.parametrize("noise", [0.0, 1e-12])
def test_first_loss_near_zero_is_not_divergence(noise, compile):
    trainer = create_regressor(0.1, optim.Adam, compile=compile)
    targets = compute_residuals(get_flat_params(trainer)) + VALUES + noise
    assert trainer.fit(X, targets, epochs=50).stop_reason == "epochs"


def test_negative_loss_is_not_divergence():
    trainer = create_regressor(1e6, loss=lambda output, target: (output - target).mean() - 100)
    assert trainer.fit(X, VALUES, epochs=50).stop_reason == "epochs"


def test_rate_range_test_runs_past_the_stability_limit():
    trainer = create_regressor(lambda k: 1e-5 * 1.1**k, batch_size=None)
    history = fit_until_diverged(trainer, epochs=150, record="lr")
    assert history.records["lr"][-1] > 2 * (2 / TOP_EIGENVALUE)
