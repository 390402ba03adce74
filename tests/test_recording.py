"""`fit(record=...)` against reference implementations in NumPy."""

import numpy as np
import pandas as pd
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    call_at_epoch,
    compute_gradient,
    compute_residuals,
    create_classifier,
    create_regressor,
    get_flat_params,
)  # fmt: skip

import minigrad as mg
from minigrad import optim, recording

SCALAR_NAMES = ["loss", "lr", "grad_norm", "update_norm", "layer_norms"]
ALL_NAMES = [
    *SCALAR_NAMES,
    "weights",
    "state",
    "effective_step",
    "gradient_noise",
    "top_eigenvalue",
]
A = np.column_stack([X, np.ones(50)])
norm = np.linalg.norm


def compute_lr(step):
    return 0.05 / (1 + step)


def run_reference_adam(w, steps):
    m = v = 0
    for k in range(steps):
        rows = slice(16 * (k % 4), 16 * (k % 4) + 16)
        g, loss = compute_gradient(w, rows), np.mean(compute_residuals(w, rows) ** 2)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        effective = compute_lr(k) / (np.sqrt(v / (1 - 0.999 ** (k + 1))) + 1e-8)
        move = effective * m / (1 - 0.9 ** (k + 1))
        w = w - move
        yield {
            "step": k, "loss": loss, "lr": compute_lr(k),
            "grad_norm": norm(g), "update_norm": norm(move),
            "grad_norm/weight": norm(g[:4]), "grad_norm/bias": abs(g[4]),
            "update_norm/weight": norm(move[:4]), "update_norm/bias": abs(move[4]),
            "weights": w, "effective_step": effective, "first_moment": m, "second_moment": v,
        }  # fmt: skip


@both_paths
@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("vectors", [[], ["weights", "effective_step", "state"]])
def test_records_match_the_numpy_reference_of_adam(vectors, every, compile):
    trainer = create_regressor(compute_lr, optim.Adam, shuffle=False, compile=compile)
    rows = list(run_reference_adam(get_flat_params(trainer), 12))[::every]
    history = trainer.fit(X, VALUES, epochs=3, record=SCALAR_NAMES + vectors, record_every=every)
    actual = {**history.records, **history.records.vectors}
    assert history.compiled == bool(compile)
    for name in list(rows[0])[: None if vectors else 9]:
        np.testing.assert_allclose(actual[name], [row[name] for row in rows], 1e-9, err_msg=name)
    if vectors:
        rms = [norm(row["first_moment"][:4]) / 2 for row in rows]
        np.testing.assert_allclose(actual["first_moment/weight"], rms, 1e-9)


@both_paths
def test_recording_preserves_the_run_and_converts_to_a_frame(compile):
    plain, recorded = create_classifier(compile=compile), create_classifier(compile=compile)
    expected = plain.fit(X, LABELS, epochs=2, validation=0.2)
    history = recorded.fit(X, LABELS, epochs=2, validation=0.2, record=ALL_NAMES, record_every=2)
    assert_same(recorded, plain)
    assert history.loss == expected.loss
    assert history.compiled == expected.compiled
    frame = pd.DataFrame(history.records)
    assert frame["step"].tolist() == [0, 2, 4]
    assert np.isfinite(frame.to_numpy()).all()


def test_probes_match_the_closed_forms_of_least_squares():
    trainer = create_regressor(0.0, batch_size=10)
    row_gradients = 2 * compute_residuals(get_flat_params(trainer))[:, None] * A
    records = trainer.fit(X, VALUES, epochs=12, record=recording.PROBE_NAMES).records
    np.testing.assert_allclose(records["top_eigenvalue"], np.linalg.eigvalsh(A.T @ A / 25)[-1])
    # The variance of a mean of 10 rows, drawn from 50 without replacement
    variance = row_gradients.var(0, ddof=1).sum() / 10 * (1 - 10 / 50)
    squares = records["gradient_noise"] ** 2
    assert abs(squares.mean() - variance) < 4 * squares.std() / len(squares) ** 0.5 < variance / 2


@both_paths
def test_lbfgs_records_match_its_iterates(compile):
    trainer = create_regressor(None, optim.LBFGS, batch_size=None, compile=compile)
    start = get_flat_params(trainer)
    records = trainer.fit(X, VALUES, epochs=4, record=[*SCALAR_NAMES, "weights"]).records
    path = np.vstack([start, records.vectors["weights"]])
    np.testing.assert_allclose(
        records["loss"], [np.mean(compute_residuals(w) ** 2) for w in path[:-1]]
    )
    np.testing.assert_allclose(records["grad_norm"], [norm(compute_gradient(w)) for w in path[:-1]])
    np.testing.assert_allclose(records["update_norm"], norm(np.diff(path, axis=0), axis=1))
    assert np.isnan(records["lr"]).all()


@both_paths
def test_the_gradient_is_recorded_after_clipping(compile):
    trainer = create_regressor(0.01, clip_grad_norm=0.5, compile=compile)
    records = trainer.fit(X, VALUES, epochs=1, record=SCALAR_NAMES).records
    np.testing.assert_allclose(records["grad_norm"], 0.5, rtol=1e-5)
    np.testing.assert_allclose(records["update_norm"], 0.005, rtol=1e-5)


@both_paths
def test_records_reflect_changes_by_a_callback(compile):
    def change_lr_and_freeze(trainer):
        trainer.optimizer.lr = 0.002
        trainer.model.weight.requires_grad = False

    trainer = create_regressor(compile=compile)
    records = trainer.fit(
        X, VALUES, 2, callbacks=call_at_epoch(1, change_lr_and_freeze), record=SCALAR_NAMES
    ).records
    assert records["lr"].tolist() == [0.01] * 4 + [0.002] * 4
    for name in "grad_norm/weight", "update_norm/weight":
        assert (records[name] > 0).tolist() == [True] * 4 + [False] * 4


@both_paths
def test_diverged_run_records_every_completed_step(compile):
    with pytest.warns(mg.TrainingWarning):
        history = create_regressor(1e3, compile=compile).fit(X, VALUES, 100, record=SCALAR_NAMES)
    assert history.records["step"].tolist() == list(range(history.steps))
    assert np.isfinite(history.records["loss"]).all()


@pytest.mark.parametrize("names", [SCALAR_NAMES, ["loss", "weights"]])
def test_memory_limit_subsamples_rows_uniformly(names, monkeypatch):
    complete = create_regressor().fit(X, VALUES, epochs=150, record=names).records
    monkeypatch.setattr(recording, "RECORD_BYTES", 4000)
    subsampled = create_regressor().fit(X, VALUES, epochs=150, record=names).records
    assert (
        2000 <= sum(x.nbytes for x in (*subsampled.values(), *subsampled.vectors.values())) <= 4000
    )
    every = subsampled["step"][1]
    np.testing.assert_equal(dict(subsampled), {name: x[::every] for name, x in complete.items()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": "velocity"}, "cannot record 'velocity'.*first_moment"),
        ({"record": "loss", "record_every": 0}, "record_every"),
    ],
)
def test_invalid_record_arguments_raise_before_training(options, message):
    with pytest.raises(ValueError, match=message):
        (trainer := create_classifier()).fit(X, LABELS, **options)
    assert trainer.steps == 0
