"""Optimizer classes and keywords written for PyTorch take PyTorch's steps."""

import numpy as np
import pytest
from torch_optimizers import define_adam, define_muon, define_sam

import minigrad as mg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

FACTORIES = {
    "sam": lambda t, groups: define_sam(t)(groups, t.optim.SGD, lr=0.05, momentum=0.9),
    "adaptive sam": lambda t, groups: define_sam(t)(groups, t.optim.AdamW, 2.0, True, lr=0.05),
    "muon": lambda t, groups: define_muon(t, "double")(groups),
    "adam": lambda t, groups: define_adam(t)(groups),
    "amsgrad": lambda t, groups: t.optim.Adam(groups, 0.3, (0.5, 0.5), 1e-8, 0.1, True),
    "amsgradw": lambda t, groups: t.optim.AdamW(groups, 0.3, (0.5, 0.5), amsgrad=True),
    "hints": lambda t, groups: t.optim.SGD(groups, dampening=0, foreach=True, maximize=False),
}


def train_parameters(library, create_optimizer, decorate=lambda step: step):
    rng = np.random.default_rng(0)
    W, b = (library.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(3, 2), 2])
    X = library.tensor(rng.normal(size=(5, 3)))
    groups = [{"params": [W], "lr_scale": 0.5}, {"params": [b], "lr": 0.03}]
    optimizer = create_optimizer(library, groups)

    def compute_loss():
        optimizer.zero_grad()
        loss = (X @ W + b).square().mean()
        loss.backward()
        return loss

    @decorate
    def take_step():
        compute_loss()
        optimizer.step(compute_loss)

    for _ in range(8):
        take_step()
    return np.append(W.detach().numpy(), b.detach().numpy())


@pytest.mark.parametrize("name", FACTORIES)
def test_optimizer_takes_pytorch_steps(name):
    actual, expected = (train_parameters(library, FACTORIES[name]) for library in (mg, torch))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_bfloat16_method_computes_in_float32():
    actual = train_parameters(mg, lambda t, groups: define_muon(t, "bfloat16")(groups))
    expected = train_parameters(torch, lambda t, groups: define_muon(t, "float")(groups))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("library", [mg, torch])
def test_base_optimizer_shares_the_groups_of_its_wrapper(library):
    wrapper = define_adam(library)([library.zeros(2, requires_grad=True)])
    base = library.optim.SGD(wrapper.param_groups)
    wrapper.param_groups[0]["lr"] = 0.5
    assert base.param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("library", [mg, torch])
def test_state_dict_restores_a_key_without_a_default(library):
    muon_class, p = define_muon(library, "double"), library.zeros(2, requires_grad=True)
    optimizer = muon_class([{"params": [p]}])
    optimizer.load_state_dict(muon_class([{"params": [p], "lr": 0.5}]).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_wrapper_cannot_replace_the_decay_rate_of_rmsprop():
    with pytest.raises(ValueError, match="Rename the key"):
        define_sam(mg)([mg.zeros(2, requires_grad=True)], mg.optim.RMSprop)


@pytest.mark.parametrize("key", ["weight_decy", "learning_rate", "momentum"])
def test_group_key_that_resembles_a_hyperparameter_raises(key):
    with pytest.raises(ValueError, match=key):
        mg.optim.Adam([{"params": [mg.zeros(2, requires_grad=True)], key: 0.1}])
