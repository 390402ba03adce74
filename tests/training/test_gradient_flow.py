"""A step that cannot train the model raises before anything changes."""

import functools

import numpy as np
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    copy_state,
    create_network,
    create_regressor,
)

import minigrad as mg
from minigrad import nn, optim


class VectorDescent(optim.Optimizer):
    def update(self, objective):
        x = objective.position()
        objective.move_to(0.9 * x - 0.01 * objective.value_and_gradient(x)[1])


class RandomSearch(optim.Optimizer):
    def update(self, objective):
        x = objective.position()
        trial = x + np.random.default_rng(self.steps).normal(0, 0.1, x.shape)
        objective.move_to(min(x, trial, key=objective.value))


METHODS = [
    functools.partial(optim.SGD, lr=0.1, weight_decay=0.1),
    optim.AdamW,
    optim.LBFGS,
    optim.ConjugateGradient,
    optim.Newton,
    optim.NewtonCG,
]
DETACHED_LOSSES = [
    lambda output, target: np.mean(output.numpy() ** 2),
    lambda output, target: mg.Tensor(nn.cross_entropy(output, target).item()),
    lambda output, target: nn.cross_entropy(output.detach(), target),
    lambda output, target: (output.argmax(1) != target).astype(np.float32).mean(),
]


def assert_fit_raises(trainer, message):
    expected = copy_state(trainer)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"no parameter of the model gets a grad.*{message}"):
            trainer.fit(X, LABELS)
        assert_same(trainer, expected)


@both_paths
@pytest.mark.parametrize("method", METHODS)
def test_replaced_model_raises(method, compile):
    model = create_network()
    trainer = mg.Trainer(model, method(model.parameters()), compile=compile)
    trainer.model = create_network()
    assert_fit_raises(trainer, "trainer.optimizer")


@pytest.mark.parametrize("loss", DETACHED_LOSSES)
@pytest.mark.parametrize("method", METHODS)
def test_detached_loss_raises(method, loss):
    model = create_network()
    assert_fit_raises(mg.Trainer(model, method(model.parameters()), loss), "numpy")


def test_detached_loss_leaves_the_model_unchanged_with_a_custom_update():
    model = create_network()
    expected = model.state_dict()
    with pytest.raises(ValueError, match="no parameter of the model gets a gradient"):
        mg.Trainer(model, VectorDescent(model.parameters()), DETACHED_LOSSES[0]).fit(X, LABELS)
    np.testing.assert_equal(model.state_dict(), expected)


def test_gradient_of_an_extra_parameter_does_not_hide_a_detached_model():
    model, gain = create_network(), nn.Parameter(np.ones(1))
    optimizer = optim.Adam([*model.parameters(), gain])

    def compute_loss(model, x, y):
        return nn.cross_entropy(gain * model(x).numpy(), y)

    assert_fit_raises(mg.Trainer(model, optimizer, objective=compute_loss), "numpy")


@pytest.mark.parametrize("is_frozen", [True, False])
def test_training_only_an_extra_parameter_is_allowed(is_frozen):
    model, gain = create_network().requires_grad_(not is_frozen), nn.Parameter(np.ones(1))

    def compute_loss(model, x, y):
        return nn.cross_entropy(gain * model(x), y)

    mg.Trainer(model, optim.Adam([gain]), objective=compute_loss).fit(X, LABELS, epochs=1)
    assert gain.item() != 1


def test_derivative_free_optimizer_accepts_a_detached_loss():
    def compute_loss(output, target):
        return np.abs(output.numpy().ravel() - target.numpy().ravel()).mean()

    trainer = create_regressor(None, RandomSearch, loss=compute_loss, batch_size=None)
    history = trainer.fit(X, VALUES, epochs=30)
    assert history.loss[-1] < history.loss[0]
