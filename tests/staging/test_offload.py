"""Heavy layers on kernels in eager code, against the same layers on NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.offload import Offloader
from minigrad.autodiff.tape import sort_topologically


class SelfAttention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, 2 * x, is_causal=True)


LAYERS = {
    "convolution": (lambda: nn.Conv2d(4, 2, 3, 2, 1), (16, 4, 16, 17)),
    "max pooling": (lambda: nn.MaxPool2d(2), (32, 4, 16, 17)),
    "batch normalization": (lambda: nn.BatchNorm1d(64), (300, 64)),
    "layer normalization": (lambda: nn.LayerNorm(30), (300, 30)),
    "GELU": (nn.GELU, (300, 30)),
    "attention": (SelfAttention, (40, 2, 13, 8)),
    "LSTM": (lambda: nn.Sequential(nn.LSTM(3, 4), nn.AllOutputs()), (20, 9, 3)),
}


def compute_derivatives(name):
    mg.manual_seed(0)
    layer, x = LAYERS[name][0]().to(np.float64), mg.randn(LAYERS[name][1], requires_grad=True)
    loss = (layer(x) ** 3).sum()
    primitives = {y.op.name for y in sort_topologically([loss]) if y.op}
    loss.backward()
    (gradient,) = mg.autograd.grad(loss, x, create_graph=True)
    second = mg.autograd.grad((gradient**2).sum(), x)
    results = [loss, x.grad, *second, *[p.grad for p in layer.parameters()], *layer.buffers()]
    return [x.numpy() for x in results], primitives


@pytest.mark.parametrize("name", LAYERS)
def test_large_layer_gives_the_values_and_derivatives_of_numpy(name, monkeypatch):
    actual, primitives = compute_derivatives(name)
    monkeypatch.setattr(Offloader, "compile", None)
    for a, b in zip(actual, compute_derivatives(name)[0], strict=True):
        assert_allclose(a, b, 1e-8, 1e-9)
    assert "jit_result" in primitives


def fit_stateful_model():
    class Model(nn.Sequential):
        def forward(self, x):
            y = super().forward(x)
            primitives.extend(node.op.name for node in sort_topologically([y]) if node.op)
            return y

    mg.manual_seed(0)
    primitives, layers = [], [nn.LayerNorm(30), nn.Dropout(0.2), nn.Linear(30, 1)]
    model = Model(*layers).to(np.float64)
    trainer = mg.Trainer(model, mg.optim.Adam(model.parameters()), nn.mse_loss, 300, seed=0)
    X = np.random.default_rng(0).normal(size=(600, 30))
    losses = trainer.fit(X, X[:, :1], epochs=3).loss
    assert trainer.history.fallback_reason
    return losses, primitives


def test_fit_that_falls_back_to_python_runs_large_layers_on_kernels(monkeypatch):
    actual, primitives = fit_stateful_model()
    monkeypatch.setattr(Offloader, "compile", None)
    assert_allclose(actual, fit_stateful_model()[0], 1e-10)
    assert "jit_result" in primitives
