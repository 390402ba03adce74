"""`LevenbergMarquardt`, against its equations and in `Trainer`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import minigrad as mg
from minigrad import nn, optim

X = np.linspace(-2, 2, 60)[:, None]
Y = np.sin(2 * X)


def create_trainer():
    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
    return mg.Trainer(model, optim.LevenbergMarquardt(model.parameters()), nn.mse_loss)


def test_steps_follow_the_damped_normal_equations():
    A, b = np.vander(X.ravel(), 4), Y.ravel()
    result = mg.minimize(lambda w: nn.mse_loss(A @ w, b, "sum"), np.zeros(4), "lm", max_iter=3)
    G, x = 2 * A.T @ A, [np.zeros(4)]
    for mu in 1e-2 * G.diagonal().max() / 3.0 ** np.arange(3):  # ρ is 1 on a linear problem
        x.append(x[-1] - np.linalg.solve(G + mu * np.eye(4), 2 * A.T @ (A @ x[-1] - b)))
    assert_allclose(result.trace.x, x, atol=1e-12)


def test_rejected_steps_never_raise_the_loss():
    def compute_loss(x):
        return nn.mse_loss(mg.stack([10 * (x[1] - x[0] ** 2), x[0]]), [0.0, 1.0])

    result = mg.minimize(compute_loss, [-1.2, 1], "lm", damping=1e-9)
    assert_allclose(result.x, 1)
    assert (np.diff(result.trace.loss) <= 0).all()


def test_bounded_minimum_matches_bvls():
    A, b = np.vander(X.ravel(), 4), Y.ravel()
    result = mg.minimize(lambda w: nn.mse_loss(A @ w, b), np.zeros(4), "lm", bounds=(-0.2, 1))
    assert result.success
    assert_allclose(result.x, lsq_linear(A, b, (-0.2, 1), "bvls").x, atol=1e-7)


def test_trainer_fits_a_regression_network_to_high_accuracy():
    trainer = create_trainer()
    trainer.fit(X, Y, epochs=100, progress=False)
    assert np.mean((trainer.predict(X) - Y) ** 2) < 1e-6


def test_resumed_fit_is_identical(tmp_path):
    whole, path = create_trainer(), tmp_path / "run.safetensors"
    whole.fit(X, Y, epochs=8, progress=False)
    create_trainer().fit(X, Y, epochs=4, checkpoint=path, progress=False)
    resumed = create_trainer()
    resumed.fit(X, Y, epochs=8, checkpoint=path, resume=True, progress=False)
    assert_array_equal(resumed.predict(X), whole.predict(X))


@pytest.mark.parametrize(
    ("size", "damping", "message"), [(5001, 1, "at most 5000"), (1, 0, "damping must be positive")]
)
def test_invalid_argument_raises(size, damping, message):
    with pytest.raises(ValueError, match=message):
        optim.LevenbergMarquardt([mg.zeros(size, requires_grad=True)], damping=damping)
