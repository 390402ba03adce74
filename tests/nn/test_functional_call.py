"""`nn.functional_call`, against a model into which the same values are loaded."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from purity_corpus import MODELS

import minigrad as mg
from minigrad import nn

X = np.random.default_rng(0).standard_normal((5, 3), np.float32)


@pytest.mark.parametrize("name", MODELS)
def test_gradient_equals_that_of_a_model_with_the_same_weights(name):
    inputs = mg.tensor(MODELS[name].create_data(4)[0])
    model, expected = MODELS[name]().eval(), MODELS[name]().eval().requires_grad_()
    expected.load_state_dict({k: v / 2 for k, v in expected.named_parameters()}, strict=False)
    parameters = {k: v.numpy() for k, v in expected.named_parameters()}
    (expected(inputs) ** 2).sum().backward()
    gradient = mg.grad(lambda p: (nn.functional_call(model, p, inputs) ** 2).sum())(parameters)
    for key, p in expected.named_parameters():
        np.testing.assert_allclose(gradient[key], 0 if p.grad is None else p.grad, 1e-4, 1e-6)


@pytest.mark.parametrize("width", [3, 4], ids=["returns", "raises"])
def test_model_is_unchanged(width):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(width, 2))
    tensors, state = model.parameters() + model.buffers(), model.state_dict()
    try:
        nn.functional_call(model, {k: v * 2 for k, v in model.named_parameters()}, X)
    except ValueError:
        assert width == 4
    assert list(map(id, model.parameters() + model.buffers())) == list(map(id, tensors))
    np.testing.assert_equal(model.state_dict(), state)


def test_running_statistics_are_updated_in_the_buffers_that_are_passed():
    model, mean = nn.BatchNorm1d(3), mg.zeros(3, dtype=np.float32)
    nn.functional_call(model, ({}, {"running_mean": mean}), X)
    np.testing.assert_allclose(mean, 0.1 * X.mean(0), rtol=1e-5)
    np.testing.assert_equal(model.state_dict(), nn.BatchNorm1d(3).state_dict())


class Tied(nn.Module):
    def __init__(self):
        self.a = nn.Parameter(2.0)
        self.b = (self.a,)

    def forward(self, x, shift=0.0):
        return self.a * self.b[0] * x + shift + sum(self.parameters())


def test_shared_parameter_is_replaced_everywhere():
    assert mg.grad(lambda p: nn.functional_call(Tied(), p, 1.0))({"b.0": 3.0})["b.0"].item() == 7


def test_gradient_by_the_models_own_parameters():
    model = Tied()
    gradient = mg.grad(lambda p: nn.functional_call(model, p, 1.0))(dict(model.named_parameters()))
    assert gradient["a"].item() == 5


def test_calling_the_model_instead_raises():
    model = Tied()
    with pytest.raises(mg.GradientError, match="functional_call"):
        mg.grad(lambda p: model(1.0))(dict(model.named_parameters()))


def test_inputs_may_be_packed_or_named():
    assert nn.functional_call(Tied(), {}, (1.0, 10.0)).item() == 16
    assert nn.functional_call(Tied(), {}, 1.0, shift=10.0).item() == 16


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"c": 1.0}, "'c'"),
        ({"a": [1.0]}, r"shape \(1,\)"),
        ({"a": 1.0, "b.0": 2.0}, "shared"),
        ([mg.tensor(1.0)], "dict by name"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.functional_call(Tied(), parameters, 1.0)


def test_concurrent_calls_use_their_own_parameters():
    model = nn.Linear(200, 200, bias=False)
    weight, x = copy.deepcopy(model.weight), np.ones((200, 200))

    def compute_output(value):
        return nn.functional_call(model, {"weight": value * x}, x)[0, 0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_output, range(40))) == list(range(0, 8000, 200))
    assert model.weight.tolist() == weight.tolist()
