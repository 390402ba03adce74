"""Calls written for PyTorch have PyTorch's meaning, or raise."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim


@pytest.mark.parametrize(
    ("optimizer_class", "arguments"),
    [
        (optim.LBFGS, (1,)),  # lr
        (optim.LBFGS, (1, 20)),  # lr, max_iter
        (optim.SGD, (0.1, 0.9, 0.5)),  # the last is dampening
        (optim.RMSprop, (0.1, 0.99, 1e-8, 1e-4)),  # weight_decay
        (optim.Adagrad, (0.1, 0.01)),  # lr_decay
    ],
)
def test_positional_argument_with_another_meaning_raises(optimizer_class, arguments):
    with pytest.raises(TypeError, match="positional argument"):
        optimizer_class([mg.tensor([1.0], requires_grad=True)], *arguments)


def test_clip_grad_norm_raises_if_the_norm_of_finite_gradients_overflows():
    p = mg.tensor(np.zeros(2), requires_grad=True)
    p.grad = mg.tensor(np.full(2, 1.5e308))
    with pytest.raises(mg.GradientError, match="overflows"):
        optim.clip_grad_norm_([p], 1.0)
