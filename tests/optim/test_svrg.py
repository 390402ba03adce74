"""SVRG, and the full-data gradient that it needs, in each of the three drivers."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, problems

PROBLEM = problems.LeastSquares.random(rows=22, n=3)
X, Y = PROBLEM.X, PROBLEM.y
BATCHES = [np.arange(22)[start : start + 5] for start in range(0, 22, 5)]


def compute_gradient(w, rows=slice(None)):
    return X[rows].T @ (X[rows] @ w - Y[rows]) / len(Y[rows])


def run_reference(lr, snapshot_every, epochs):
    w = np.zeros(3)
    for step, rows in enumerate(BATCHES * epochs):
        if step % snapshot_every == 0:
            snapshot, mu = w, compute_gradient(w)
        w = w - lr * (compute_gradient(w, rows) - compute_gradient(snapshot, rows) + mu)
    return w


def create_trainer(lr=0.05, **options):
    model = nn.Linear(3, 1, bias=False).to(np.float64)
    model.load_state_dict({"weight": np.zeros((1, 3))})
    optimizer = optim.SVRG(model.parameters(), lr)
    return mg.Trainer(model, optimizer, nn.mse_loss, batch_size=5, shuffle=False, **options)


def test_hand_written_loop_matches_the_paper():
    w = mg.Tensor(np.zeros(3), requires_grad=True)
    optimizer = optim.SVRG([w], lr=0.1, snapshot_every=7)
    for rows in BATCHES * 3:
        optimizer.step(lambda rows=rows: PROBLEM.batch(w, rows), full_closure=lambda: PROBLEM(w))
    np.testing.assert_allclose(w.numpy(), run_reference(0.1, 7, 3), rtol=1e-12)


@pytest.mark.parametrize("compile", [False, "auto"])
def test_trainer_matches_the_paper(compile):
    trainer = create_trainer(compile=compile)  # mse_loss is twice the problem's loss
    trainer.fit(X, Y, epochs=5)
    np.testing.assert_allclose(trainer.model.weight.numpy()[0], run_reference(0.1, 10, 5), 1e-12)


def test_full_gradient_counts_as_one_evaluation_per_batch():
    # Two gradients per step, except at a snapshot, where the two points are the same.
    assert create_trainer().fit(X, Y, epochs=2).work[-1] == 2 * 10 - 1 + 5
    result = mg.minimize(PROBLEM, method="svrg", batch_size=5, max_iter=10, tol=0)
    assert result.njev - result.trace.njev[0] == 2 * 10 - 1 + 5


@pytest.mark.parametrize("batch_size", [1, 5, None])
def test_minimize_converges_at_a_constant_rate(batch_size):
    result = mg.minimize(PROBLEM, method="svrg", lr=0.05, batch_size=batch_size, seed=0)
    assert result.success
    np.testing.assert_allclose(result.x, PROBLEM.minimizer, atol=1e-6)


def test_resumed_run_is_identical(tmp_path):
    expected, resumed, path = create_trainer(), create_trainer(), tmp_path / "run.safetensors"
    expected.fit(X, Y, epochs=4)
    create_trainer().fit(X, Y, epochs=1, checkpoint=path)
    resumed.fit(X, Y, epochs=4, checkpoint=path, resume=True)
    np.testing.assert_array_equal(resumed.model.weight.numpy(), expected.model.weight.numpy())


def test_trainer_clips_the_corrected_gradient():
    trainer = create_trainer(lr=1.0, clip_grad_norm=1e-3)
    trainer.fit(X, Y, max_steps=1)
    assert np.linalg.norm(trainer.model.weight.numpy()) == pytest.approx(1e-3, rel=1e-4)


def test_running_statistics_update_once_per_step():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
    trainer = mg.Trainer(model, optim.SVRG(model.parameters()), nn.mse_loss, batch_size=11)
    trainer.fit(X, Y, epochs=3)
    assert model[0].num_batches_tracked.item() == 6


def test_missing_full_data_raises():
    w = mg.Tensor(np.zeros(3), requires_grad=True)
    with pytest.raises(ValueError, match="full_closure"):
        optim.SVRG([w], snapshot_every=5).step(lambda: PROBLEM.batch(w, [0]))
    with pytest.raises(ValueError, match="iterable of batches"):
        create_trainer().fit([(X[rows], Y[rows]) for rows in BATCHES])


def test_hand_written_loop_needs_snapshot_every():
    w = mg.Tensor(np.zeros(3), requires_grad=True)
    with pytest.raises(ValueError, match="pass snapshot_every"):
        optim.SVRG([w]).step(lambda: PROBLEM.batch(w, [0]), full_closure=lambda: PROBLEM(w))
