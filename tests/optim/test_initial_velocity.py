"""The initial velocity of Algorithms 8.2, 8.3 and 8.6."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, problems

QUADRATIC, START, VELOCITY = problems.Quadratic([1, 4]), np.array([1.0, 2.0]), np.array([0.5, -1.0])


@pytest.mark.parametrize("method", ["momentum", "nesterov", "rmsprop-nesterov"])
def test_iterates_match_the_textbook(method):
    expected, v, r = [START], VELOCITY, 0
    for _ in range(10):
        g = QUADRATIC.A @ (expected[-1] + (0.9 * v if "nesterov" in method else 0))
        r = 0.9 * r + 0.1 * g * g
        v = 0.9 * v - 0.1 * g / (np.sqrt(1e-6 + r) if "rmsprop" in method else 1)
        expected.append(expected[-1] + v)
    options = {"lr": 0.1, "initial_velocity": VELOCITY, "max_iter": 10, "tol": 0}
    trace = mg.minimize(QUADRATIC, START, method, **options).trace
    np.testing.assert_allclose(trace.x, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("shapes", "velocity"),
    [
        ([(2,)], [2, 2]),
        ([(1,)], [2]),
        ([(2,)], [mg.Tensor([2.0, 2.0])]),
        ([(2,), (1, 3)], 2),
        ([(2,), (1, 3)], [[2, 2], np.full((1, 3), 2)]),
    ],
)
def test_each_form_sets_the_first_step(shapes, velocity):
    params = [nn.Parameter(np.zeros(shape, np.float32)) for shape in shapes]
    optimizer = optim.SGD(params, lr=0, momentum=0.5, initial_velocity=velocity)
    optimizer.step(lambda: sum(p.sum() for p in params))
    assert all((p.numpy() == 1).all() for p in params)


@pytest.mark.parametrize("velocity", [[1, 2, 3], [np.nan, 0]])
def test_invalid_velocity_raises(velocity):
    with pytest.raises(ValueError, match="initial_velocity"):
        mg.minimize(QUADRATIC, START, "momentum", initial_velocity=velocity)
