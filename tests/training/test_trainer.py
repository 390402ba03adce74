"""`Trainer`: its steps, early stopping, callbacks and scores, against NumPy and scikit-learn."""

import copy
import itertools
import sys

import numpy as np
import pytest
from sklearn import metrics
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    call_at_epoch,
    compute_gradient,
    compute_residuals,
    copy_state,
    create_classifier,
    create_network,
    create_regressor,
    get_flat_params,
    raise_os_error,
)

import minigrad as mg
from minigrad import nn, optim, schedules


@both_paths
def test_steps_and_epoch_losses_match_a_numpy_loop(compile):
    trainer = create_regressor(lambda step: 0.02 / (1 + step), shuffle=False, compile=compile)
    w, losses = get_flat_params(trainer), np.zeros(3)
    for step, (epoch, start) in enumerate(itertools.product(range(3), range(0, 50, 16))):
        rows = slice(start, start + 16)
        losses[epoch] += (compute_residuals(w, rows) ** 2).sum() / 50
        w = w - 0.02 / (1 + step) * compute_gradient(w, rows)
    history = trainer.fit(X, VALUES, epochs=3)
    np.testing.assert_allclose(history.loss, losses, rtol=1e-12)
    np.testing.assert_allclose(get_flat_params(trainer), w, rtol=1e-12)
    assert (history.steps, history.epoch_steps, history.stop_reason) == (12, [4, 8, 12], "epochs")
    assert history.compiled == bool(compile)


def create_spy_trainer(seen, **options):
    """Return a trainer whose loss appends its training targets to `seen`."""

    def loss(output, target):
        if output.requires_grad and trainer.model.training:
            seen.append(target.numpy())
        return nn.mse_loss(output, target)

    trainer = create_regressor(0.0, loss=loss, **options)
    return trainer


def test_each_epoch_sees_each_row_once_in_a_new_order():
    create_spy_trainer(seen := []).fit(X, np.arange(50.0), epochs=3)
    epochs = np.concatenate(seen).reshape(3, 50)
    assert [len(batch) for batch in seen] == [16, 16, 16, 2] * 3
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len(np.unique(epochs, axis=0)) == 3


def test_validation_rows_are_never_trained_on_and_stay_the_same():
    trainer = create_spy_trainer(seen := [])
    for _ in range(2):
        history = trainer.fit(X, np.arange(50.0), epochs=2, validation=0.2)
    held_out = np.setdiff1d(np.arange(50), np.concatenate(seen)).astype(int)
    assert len(held_out) == 10
    expected = np.mean((trainer.predict(X[held_out]) - held_out) ** 2)
    assert history.val_loss[-1] == pytest.approx(expected, rel=1e-12)


def test_validation_rows_are_stratified():
    counts, y = [], np.repeat([0, 1, 2], [35, 10, 5])
    for seed in range(5):
        trainer = create_classifier(
            seed=seed, metrics=lambda _, t: counts.append(np.bincount(t)) or 0
        )
        trainer.fit(X, y, epochs=1, validation=0.2)
    assert np.array(counts).tolist() == [[7, 2, 1]] * 5


@both_paths
def test_seed_determines_the_run_across_several_fits(compile):
    single_fit, split_fit, other, reseeded = (
        create_classifier(seed=s, compile=compile) for s in (1, 1, 2, 1)
    )
    reseeded.seed = 2
    history = single_fit.fit(X, LABELS, epochs=4, validation=0.2)
    first = split_fit.fit(X, LABELS, epochs=2, validation=0.2)
    first_losses, saved = copy.deepcopy(first.loss), copy_state(split_fit)
    frozen = copy.deepcopy(saved)
    mg.manual_seed(9)
    assert first.loss + split_fit.fit(X, LABELS, epochs=2, validation=0.2).loss == history.loss
    assert_same(split_fit, single_fit)
    np.testing.assert_equal([first.loss, saved], [first_losses, frozen])
    assert other.fit(X, LABELS, epochs=4, validation=0.2).loss != history.loss
    assert reseeded.fit(X, LABELS, epochs=4, validation=0.2).loss == other.history.loss


def test_default_seed_follows_manual_seed():
    first, second = (create_classifier(seed=None).fit(X, LABELS, epochs=2).loss for _ in range(2))
    assert first == second


@both_paths
def test_batch_norm_accepts_a_last_batch_of_one_row(compile):
    trainer = create_classifier(compile=compile)
    history = trainer.fit(X[:33], LABELS[:33], epochs=3)
    assert history.stop_reason == "epochs"
    assert np.isfinite(history.loss).all()
    assert all(np.isfinite(x).all() for x in trainer.model.state_dict().values())


# Early stopping


def create_scripted_run(errors, ending=None, compile="auto", **options):
    """Return a trainer with the given validation errors, its fit, and its evaluated states."""
    script, states = iter([0, *errors]), []  # `fit` tries the monitor once before it trains
    trainer = create_classifier(metrics={"error": lambda *_: next(script)}, compile=compile)
    options = {"epochs": 100, "patience": 3, "eval_every": 5, **options}

    def callback(trainer):
        states.append(copy_state(trainer))
        return ending(trainer) if ending and len(states) == 3 else None

    def fit():
        options.update(monitor="error", maximize=False, callbacks=callback)
        return trainer.fit(X, LABELS, validation=0.2, **options)

    return trainer, fit, states


@pytest.mark.parametrize(
    ("errors", "min_delta", "evaluations", "best"),
    [
        ([5, 4, 6, 6, 3, 7, 7, 7, 1], 0, 8, 4),
        ([5, 5, 5, 5, 1], 0, 4, 0),
        ([np.nan, 4, np.nan, np.inf, np.nan, 1], 0, 5, 1),
        ([5, 4.9, 4.8, 4.85, 1], 0.5, 4, 2),
    ],
)
def test_early_stopping_is_algorithm_7_1(errors, min_delta, evaluations, best):
    trainer, fit, states = create_scripted_run(errors, min_delta=min_delta)
    history = fit()
    assert history.stop_reason == "patience"
    assert history.best_step == 5 * (best + 1)
    assert history.val_steps == list(range(5, 5 * evaluations + 1, 5))
    assert_same(trainer, states[best])


def raise_interrupt(trainer):
    raise KeyboardInterrupt


def set_overflowing_rate(trainer):
    trainer.optimizer.lr = 1e38


@both_paths
@pytest.mark.filterwarnings("ignore::minigrad.TrainingWarning")
@pytest.mark.parametrize(
    ("reason", "ending", "options"),
    [
        ("epochs", None, {"epochs": 6}),
        ("max_steps", None, {"max_steps": 17}),
        ("callback", lambda trainer: True, {}),
        ("callback", mg.Trainer.stop, {}),
        ("interrupted", raise_interrupt, {}),
        ("diverged", set_overflowing_rate, {}),
        ("error", raise_os_error, {}),
    ],
)
def test_the_best_state_is_restored_however_the_run_ends(reason, ending, options, compile):
    trainer, fit, states = create_scripted_run([5, 4, 6, 7, 8], ending, compile, **options)
    if reason == "error":
        with pytest.raises(OSError):
            fit()
    else:
        fit()
    assert trainer.history.stop_reason == reason
    assert trainer.history.best_step == 10
    assert_same(trainer, states[1])


@pytest.mark.parametrize(("monitor", "best"), [("loss", min), ("val_accuracy", max)])
def test_restored_model_has_the_best_score(monitor, best):
    trainer, held_out = create_classifier(), (X[30:], LABELS[30:])
    history = trainer.fit(X[:30], LABELS[:30], 500, held_out, patience=4, monitor=monitor)
    name = monitor.removeprefix("val_")
    scores = {"loss": history.val_loss, **history.val_metrics}[name]
    assert trainer.evaluate(*held_out)[name] == best(scores) == scores[-5]


@both_paths
@pytest.mark.parametrize("method", [optim.SGD, optim.Newton])
def test_divergence_stops_the_run_and_leaves_finite_weights(method, compile):
    trainer = create_regressor(1e3, method, compile=compile, batch_size=None)
    with pytest.warns(mg.TrainingWarning, match="diverged") as caught:
        history = trainer.fit(X, VALUES, epochs=10_000)
    assert history.stop_reason == "diverged"
    assert history.steps < 100
    assert f"step {history.steps}" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert np.isfinite(get_flat_params(trainer)).all()
    assert np.isfinite(history.loss).all()


def test_the_progress_bar_shows_only_on_request_or_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # imported, but no kernel is running
    create_classifier().fit(X, LABELS, epochs=2)
    assert capsys.readouterr() == ("", "")
    create_classifier().fit(X, LABELS, epochs=2, validation=0.2, progress=True)
    assert "6/6" in (bar := capsys.readouterr().err)
    assert "val_loss=" in bar


# Callbacks


@pytest.mark.parametrize("lr", [0.5, schedules.Exponential(0.5, steps=1000, factor=0.5)])
def test_reduce_on_plateau_scales_the_rate(lr):
    trainer, rates = create_regressor(lr), []
    plateau = mg.ReduceOnPlateau(factor=0.5, patience=2, min_delta=1e300)

    def record_rate(trainer):
        rates.append(trainer.optimizer.setting("lr") / schedules.values(lr, trainer.steps, 1)[0])

    trainer.fit(X / 100, VALUES, epochs=6, validation=0.2, callbacks=[plateau, record_rate])
    assert rates == pytest.approx([1, 1, 0.5, 0.5, 0.25, 0.25])


def test_reduce_on_plateau_without_validation_counts_epochs_and_stops_at_min_lr():
    trainer, rates = create_regressor(), []
    plateau = mg.ReduceOnPlateau(factor=0.5, patience=1, min_delta=1e300, min_lr=0.002)
    callbacks = [plateau, lambda t: rates.append(t.optimizer.lr)]
    trainer.fit(X, VALUES, epochs=4, eval_every=2, callbacks=callbacks)
    assert rates == [0.01, 0.01, 0.01, 0.005, 0.005, 0.0025, 0.0025, 0.002]


def test_reduce_on_plateau_needs_a_rate():
    with pytest.raises(ValueError, match="LBFGS has no learning rate"):
        create_regressor(None, optim.LBFGS).fit(X, VALUES, callbacks=mg.ReduceOnPlateau())


def test_numpy_noise_in_a_users_loss_is_drawn_at_every_step():
    def compute_losses(compile):
        rng = np.random.default_rng(0)
        trainer = create_regressor(
            loss=lambda o, t: nn.mse_loss(o, t + rng.normal()), compile=compile
        )
        return trainer.fit(X, VALUES, epochs=3).loss

    assert compute_losses("auto") == compute_losses(False)


# What is trained


@both_paths
def test_frozen_layer_and_its_optimizer_state_are_unchanged(compile):
    trainer, before = create_classifier(compile=compile), []

    def freeze(trainer):
        trainer.model[0].requires_grad_(False)
        before.append(trainer.optimizer.state_dict()["state"][:2])
        before.append(trainer.model.state_dict())

    trainer.fit(X, LABELS, epochs=3, callbacks=call_at_epoch(1, freeze))
    np.testing.assert_equal(trainer.optimizer.state_dict()["state"][:2], before[0])
    after = trainer.model.state_dict()
    assert (after["0.weight"] == before[1]["0.weight"]).all()
    assert (after["4.weight"] != before[1]["4.weight"]).all()


@both_paths
def test_parameter_groups_have_separate_hyperparameters(compile):
    model = create_regressor().model
    groups = [{"params": model.weight, "weight_decay": 0.5}, {"params": model.bias, "lr": 0.1}]
    trainer = mg.Trainer(model, optim.SGD(groups, 0.01), nn.mse_loss, None, compile=compile)
    w = get_flat_params(trainer)
    trainer.fit(X, VALUES, epochs=1)
    step = np.array([0.01] * 4 + [0.1]) * (compute_gradient(w) + np.array([0.5] * 4 + [0]) * w)
    np.testing.assert_allclose(get_flat_params(trainer), w - step, rtol=1e-12)


def test_a_parameter_without_a_gradient_is_not_decayed():
    trainer = create_regressor(
        method=optim.AdamW, objective=lambda model, x: (model.weight**2).sum()
    )
    before = get_flat_params(trainer)
    trainer.fit(X, epochs=1)
    assert (get_flat_params(trainer) != before).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("compile", ["auto", True])
def test_objective_trains_a_parameter_outside_the_model(compile):
    model, shift = create_regressor().model, mg.tensor(0.0, requires_grad=True)

    def objective(model, x, y):
        return nn.mse_loss(model(x), y) + (shift - 3) ** 2 + 0.1 * (model.weight**2).sum()

    lbfgs = optim.LBFGS([*model.parameters(), shift])
    trainer = mg.Trainer(model, lbfgs, objective=objective, compile=compile)
    assert trainer.fit(X, VALUES, epochs=500).stop_reason == "stalled"
    A = np.column_stack([X, np.ones(50)])
    ridge = np.linalg.solve(A.T @ A / 50 + np.diag([0.1] * 4 + [0]), A.T @ VALUES / 50)
    np.testing.assert_allclose(get_flat_params(trainer), [*ridge, 3], atol=1e-7)
    expected = np.mean(compute_residuals(ridge) ** 2) + 0.1 * (ridge[:4] ** 2).sum()
    assert trainer.evaluate(X, VALUES) == {"loss": pytest.approx(expected)}


# Scores


def test_classifier_scores_match_scikit_learn():
    trainer = create_classifier()
    trainer.fit(X, LABELS, epochs=3)
    before, weights = copy_state(trainer), np.arange(50.0)
    p, labels = trainer.predict_proba(X), trainer.predict_labels(X)
    for w in (None, weights):
        assert trainer.evaluate(X, LABELS, sample_weight=w) == pytest.approx(
            {
                "loss": metrics.log_loss(LABELS, p, sample_weight=w),
                "accuracy": metrics.accuracy_score(LABELS, labels, sample_weight=w),
            }
        )
    assert trainer.model.training
    assert_same(trainer, before)
    np.testing.assert_allclose(trainer.predict(X), trainer.model.eval()(X).numpy(), atol=1e-5)


def test_regressor_scores_match_scikit_learn():
    trainer = create_regressor(metrics=["rmse", "r2"])
    trainer.fit(X, VALUES, epochs=3)
    mse = metrics.mean_squared_error(VALUES, predicted := trainer.predict(X))
    assert predicted.shape == (50,)
    expected = {"loss": mse, "rmse": mse**0.5, "r2": metrics.r2_score(VALUES, predicted)}
    assert trainer.evaluate(X, VALUES) == pytest.approx(expected)


def test_user_metric_receives_matching_shapes():
    trainer = create_regressor(
        metrics={"mae": lambda output, target: np.abs(output - target).mean()}
    )
    expected = np.abs(compute_residuals(get_flat_params(trainer))).mean()
    assert trainer.evaluate(X, VALUES)["mae"] == pytest.approx(expected)


def test_predictions_do_not_alias_internal_buffers():
    trainer = create_regressor()
    outputs = [trainer.predict(X[:3]) for _ in range(2)]
    expected = copy.deepcopy(outputs)
    trainer.fit(X, VALUES, epochs=1)
    np.testing.assert_allclose(
        trainer.predict(X[:3]), compute_residuals(get_flat_params(trainer))[:3] + VALUES[:3]
    )
    np.testing.assert_equal(outputs, expected)


def test_a_repeated_prediction_has_the_shape_and_values_of_the_first():
    trainer = create_classifier(create_network().eval())
    trainer.fit(X, LABELS, epochs=1)
    assert not trainer.model.training
    assert trainer.model[1].num_batches_tracked.item() == 4
    np.testing.assert_equal(trainer.predict(X), trainer.predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patience": 3}, "need validation"),
        ({"patience": 0, "validation": 0.2}, "patience must"),
        ({"epochs": 1.5}, "epochs must"),
        ({"validation": 20}, "between 0 and 1"),
        ({"validation": 0.2, "monitor": "r2"}, "monitor must"),
        ({"validation": 0.2, "min_delta": -1}, "min_delta"),
        ({"resume": True}, "needs the checkpoint"),
        ({"progress": "off"}, "progress must"),
    ],
)
def test_invalid_fit_argument_raises(options, message):
    trainer = create_classifier()
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, LABELS, **options)
    assert_same(trainer, create_classifier())


@pytest.mark.parametrize("options", [{"lr": -0.1}, {"momentum": 1.0}])
def test_invalid_hyperparameter_raises(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        optim.SGD(create_network().parameters(), **options)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_copy_predicts_before_any_further_fit(method):
    trainer = create_classifier(loss=lambda output, target: nn.cross_entropy(output, target))
    trainer.fit(X, LABELS, epochs=1)
    expected = getattr(trainer, method)(X)
    np.testing.assert_equal(getattr(copy.deepcopy(trainer), method)(X), expected)
