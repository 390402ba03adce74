"""Adadelta and Muon, against their papers' equations and against PyTorch."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import datasets, nn, optim, problems

rng = np.random.default_rng(0)


def run_steps(optimizer_class, start, gradients, **options):
    p = mg.Tensor(start.copy(), requires_grad=True)
    optimizer = optimizer_class([p], **options)
    for g in gradients:
        p.grad = mg.Tensor(g)
        optimizer.step()
    return p.numpy()


def test_adadelta_matches_algorithm_1():
    start, gradients = rng.standard_normal(5), rng.standard_normal((30, 5))
    x, mean_g2, mean_dx2 = start, 0, 0
    for g in gradients:
        mean_g2 = 0.95 * mean_g2 + 0.05 * g**2
        dx = -np.sqrt(mean_dx2 + 1e-6) / np.sqrt(mean_g2 + 1e-6) * g
        mean_dx2 = 0.95 * mean_dx2 + 0.05 * dx**2
        x = x + dx
    np.testing.assert_allclose(run_steps(optim.Adadelta, start, gradients, rho=0.95), x, 1e-12)


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (6, 2), (4, 2, 3, 3)])
def test_muon_applies_the_quintic_to_the_singular_values(shape, nesterov):
    start, gradients = rng.standard_normal(shape), rng.standard_normal((4, *shape))
    W, B = start.reshape(shape[0], -1), 0
    for G in gradients.reshape(4, *W.shape):
        B = 0.95 * B + G
        U, sigma, Vt = np.linalg.svd(G + 0.95 * B if nesterov else B, full_matrices=False)
        sigma /= np.linalg.norm(sigma)
        for _ in range(5):
            sigma = 3.4445 * sigma - 4.7750 * sigma**3 + 2.0315 * sigma**5
        W = (1 - 0.02 * 0.1) * W - 0.02 * max(1, W.shape[0] / W.shape[1]) ** 0.5 * (U * sigma @ Vt)
    actual = run_steps(optim.Muon, start, gradients, lr=0.02, nesterov=nesterov)
    np.testing.assert_allclose(actual, W.reshape(shape), atol=1e-12)


@pytest.mark.parametrize(("shape", "orthogonalize"), [((), True), ((4,), True), ((2, 3), False)])
def test_muon_uses_adamw_for_other_parameters(shape, orthogonalize):
    start, gradients = rng.standard_normal(shape), rng.standard_normal((5, *shape))
    actual = run_steps(optim.Muon, start, gradients, orthogonalize=orthogonalize)
    np.testing.assert_allclose(actual, run_steps(optim.AdamW, start, gradients, weight_decay=0.1))


def test_muon_takes_no_step_for_a_zero_gradient():
    actual = run_steps(optim.Muon, np.ones((2, 2)), np.zeros((1, 2, 2)), weight_decay=0)
    np.testing.assert_array_equal(actual, 1)


@pytest.mark.parametrize(
    "options", [{"ns_steps": -1}, {"adjust_lr_fn": "rms"}, {"ns_coefficients": (1, 2)}]
)
def test_invalid_muon_option_raises(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        optim.Muon([nn.Parameter(np.ones((2, 2)))], **options)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("Adadelta", {"lr": 0.7, "weight_decay": 0.1}, 1e-12),
        ("Muon", {}, 0.05),  # PyTorch orthogonalizes in bfloat16
        ("Muon", {"adjust_lr_fn": "match_rms_adamw", "nesterov": False}, 0.05),
    ],
)
def test_total_step_matches_pytorch(name, options, tolerance):
    torch = pytest.importorskip("torch")
    start, gradients = rng.standard_normal((8, 4)), rng.standard_normal((6, 8, 4))
    p = torch.tensor(start, requires_grad=True)
    optimizer = getattr(torch.optim, name)([p], **options)
    for g in gradients:
        p.grad = torch.tensor(g)
        optimizer.step()
    expected, actual = (
        p.detach().numpy(),
        run_steps(getattr(optim, name), start, gradients, **options),
    )
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected - start)


def test_minimize_accepts_the_method_names():
    target = rng.standard_normal((3, 4))
    options = {"lr": mg.schedules.Cosine(0.2, 150), "weight_decay": 0, "max_iter": 150}
    result = mg.minimize(lambda W: ((W - target) ** 2).sum(), np.zeros((3, 4)), "muon", **options)
    np.testing.assert_allclose(result.x, target, atol=0.01)
    assert mg.minimize(problems.Quadratic([1, 2]), method="adadelta", max_iter=1500).fun < 1e-4


@pytest.mark.parametrize(("optimizer_class", "lr"), [(optim.Muon, 0.05), (optim.Adadelta, 3.0)])
def test_trainer_learns_and_resumes_identically(optimizer_class, lr, tmp_path):
    def fit_model(epochs, **options):
        mg.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
        trainer = mg.Trainer(model, optimizer_class(model.parameters(), lr), seed=0)
        trainer.fit(X, y, epochs=epochs, **options)
        return trainer

    (X, y), path = datasets.moons(128), tmp_path / "run.safetensors"
    expected = fit_model(8)
    fit_model(2, checkpoint=path)
    resumed = fit_model(8, checkpoint=path, resume=True)
    assert expected.evaluate(X, y)["accuracy"] > 0.8
    np.testing.assert_array_equal(resumed.predict(X), expected.predict(X))
