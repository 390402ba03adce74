"""A small problem and model for the tests of `Trainer`. They share it to share its kernels."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

both_paths = pytest.mark.parametrize("compile", ["auto", False])

_rng = np.random.default_rng(0)
X = _rng.integers(0, 6, (50, 4)).astype(np.float64)  # integers, so every dtype holds them exactly
LABELS = (X[:, :3] + _rng.normal(0, 2, (50, 3))).argmax(1)
VALUES = X @ [1.0, -2.0, 0.5, 0.0] + _rng.normal(size=50)


def create_network(hidden=8):
    """Return a network with three outputs, buffers and dropout."""
    mg.manual_seed(0)
    layers = nn.Linear(4, hidden), nn.BatchNorm1d(hidden), nn.Tanh(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(hidden, 3))


def create_classifier(model=None, lr=0.03, **options):
    model = create_network() if model is None else model
    options = {"batch_size": 16, "seed": 0, **options}
    return mg.Trainer(model, optim.Adam(model.parameters(), lr), **options)


def create_regressor(lr=0.01, method=optim.SGD, **options):
    """Return a trainer of a float64 linear model, whose steps NumPy can reproduce."""
    mg.manual_seed(0)
    model = nn.Linear(4, 1).to(np.float64)
    optimizer = method(model.parameters(), *([] if lr is None else [lr]))
    options = {"loss": nn.mse_loss, "batch_size": 16, "seed": 0, **options}
    return mg.Trainer(model, optimizer, **options)


def get_flat_params(trainer):
    return np.concatenate([p.numpy().ravel() for p in trainer.optimizer.params])


def copy_state(trainer):
    return {"model": trainer.model.state_dict(), "optimizer": trainer.optimizer.state_dict()}


def assert_same(trainer, other):
    """Weights, buffers and optimizer state are equal to the bit. `other` may be from
    `copy_state`."""
    np.testing.assert_equal(
        copy_state(trainer), other if isinstance(other, dict) else copy_state(other)
    )


def compute_residuals(weights, rows=slice(None)):
    return X[rows] @ weights[:4] + weights[4] - VALUES[rows]


def compute_gradient(weights, rows=slice(None)):
    """Return the gradient of the regressor's mean squared error."""
    r = compute_residuals(weights, rows)
    return 2 * np.append(r @ X[rows], r.sum()) / len(r)


def call_at_epoch(epoch, action):
    """Return a callback that calls `action` after `epoch`."""
    return lambda trainer: action(trainer) if trainer.epoch == epoch else None


def raise_os_error(trainer):
    raise OSError("simulated failure")
