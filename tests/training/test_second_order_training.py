"""The second-order methods in `Trainer`."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn, optim

X = np.random.default_rng(0).uniform(-2, 2, (200, 2))
Y = np.sin(X[:, 0]) * X[:, 1]
FAST_SOLVERS = {
    "cg": optim.ConjugateGradient,
    "newton": optim.Newton,
    "newton-cg": optim.NewtonCG,
    "gauss-newton": partial(optim.NewtonCG, curvature="gauss-newton"),
    "lbfgs": optim.LBFGS,
}
SOLVERS = {**FAST_SOLVERS, "steepest-descent": optim.SteepestDescent}


def make_network(*middle):
    mg.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 6), *middle, nn.Tanh(), nn.Linear(6, 1))


def make_trainer(model, optimizer_factory, **options):
    return mg.Trainer(
        model, optimizer_factory(model.parameters()), loss=nn.mse_loss, seed=0, **options
    )


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("batch_size", "atol"), [("auto", 1e-5), (50, 0.05)])
def test_linear_model_reaches_least_squares_solution(name, batch_size, atol):
    mg.manual_seed(0)
    model, y = nn.Linear(2, 1), X @ [2, -1] + 3 + 0.2 * Y
    make_trainer(model, SOLVERS[name], batch_size=batch_size).fit(X, y, epochs=30)
    expected = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y, rcond=None)[0]
    assert_allclose(np.append(model.weight.numpy(), model.bias.numpy()), expected, atol=atol)


@pytest.mark.parametrize("name", FAST_SOLVERS)
def test_early_stopping_restores_the_best_weights(name):
    noisy = Y + np.random.default_rng(1).standard_normal(len(Y))
    trainer, held_out = make_trainer(make_network(), FAST_SOLVERS[name]), (X[30:], noisy[30:])
    history = trainer.fit(X[:30], noisy[:30], epochs=200, validation=held_out, patience=3)
    assert history.stop_reason == "patience"
    assert trainer.evaluate(*held_out)["loss"] == pytest.approx(min(history.val_loss), rel=1e-5)


@pytest.mark.parametrize("name", FAST_SOLVERS)
def test_solver_reduces_loss_after_adam(name):
    adam = make_trainer(model := make_network(), partial(optim.Adam, lr=0.02))
    adam.fit(X, Y, epochs=40)
    before = adam.evaluate(X, Y)["loss"]
    history = make_trainer(model, FAST_SOLVERS[name]).fit(X, Y, epochs=100)
    assert history.loss[0] == pytest.approx(before, rel=1e-5)
    assert np.all(np.diff(history.loss) <= 0)
    assert history.loss[-1] < 0.5 * before


@pytest.mark.parametrize("name", FAST_SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_redundant_bias_before_batch_norm_is_unchanged(name, dtype):
    """It has no effect on the loss, so its derivatives are rounding error."""
    model = make_network(nn.BatchNorm1d(6)).to(dtype)
    bias = model[0].bias.numpy()
    history = make_trainer(model, FAST_SOLVERS[name], compile=False).fit(X, Y, epochs=30)
    assert history.loss[-1] < 0.1 * Y.var()
    assert_allclose(model[0].bias.numpy(), bias, atol=1e-3)


@pytest.mark.parametrize("validation", [None, (X, Y)], ids=["alone", "validated"])
@pytest.mark.parametrize("compile", ["auto", False])
def test_batch_norm_statistics_match_final_weights(validation, compile):
    model = make_network(nn.BatchNorm1d(6))
    trainer = make_trainer(model, optim.LBFGS, compile=compile)
    history = trainer.fit(X, Y, epochs=8, validation=validation)
    hidden, norm = model[0](X).numpy(), model[1]
    assert_allclose(norm.running_mean.numpy(), hidden.mean(0), atol=1e-5)
    assert_allclose(norm.running_var.numpy(), hidden.var(0, ddof=1), rtol=1e-5)
    assert (norm.momentum, norm.num_batches_tracked.item(), norm.training) == (0.1, 8, True)
    if validation:  # they differ only by the n - 1 in the running variance
        assert_allclose(history.val_loss[:-1], history.loss[1:], rtol=0.02)


def test_batch_norm_in_evaluation_mode_keeps_its_statistics():
    model = make_network(nn.BatchNorm1d(6))
    model[1].eval()
    make_trainer(model, optim.LBFGS).fit(X, Y, epochs=2)
    assert (model[1].running_var.numpy() == 1).all()
    assert not model[1].training


def test_fixed_step_newton_reports_diverged():
    """On √(1 + w²), Newton's step is -w (1 + w²): half of it takes 3 to -12, 858 and -3e8."""
    model = nn.Linear(1, 1, bias=False).to(np.float64)
    model.load_state_dict({"weight": [[3.0]]})
    newton = optim.Newton(model.parameters(), lr=0.5)
    trainer = mg.Trainer(model, newton, loss=lambda z, y: mg.sqrt(1 + (z - y) ** 2).mean())
    with pytest.warns(mg.TrainingWarning, match="diverged at step 4"):
        history = trainer.fit([[1.0]], [[0.0]], epochs=50)
    assert history.stop_reason == "diverged"
    assert np.isfinite(model.weight.numpy()).all()
    assert_allclose(history.loss[:3], np.hypot(1, [3, 12, 858]))
