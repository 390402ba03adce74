"""A checkpoint resumes with the same data, model and loss in any form, and with no others."""

import functools
import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    call_at_epoch,
    copy_state,
    create_classifier,
    create_network,
    create_regressor,
)

import minigrad as mg
from minigrad import nn, optim, schedules
from minigrad.training.data_fingerprint import compute_fingerprints, find_data_differences
from minigrad.training.dataset import Dataset

FEATURES = X / 7  # not exact in float32
WEIGHTS = np.linspace(0.1, 3, len(X))
DATA = {"X": FEATURES, "y": LABELS, "sample_weight": WEIGHTS, "validation": (X[:9], LABELS[:9])}
BATCHES = [(X[i : i + 16], LABELS[i : i + 16]) for i in range(0, 50, 16)]


@pytest.fixture
def fit(tmp_path):
    """Return a function that starts or resumes a run with one checkpoint file."""

    def fit_with_checkpoint(trainer, epochs, X=X, y=LABELS, **options):
        return trainer.fit(X, y, epochs, checkpoint=tmp_path / "run", resume=True, **options)

    return fit_with_checkpoint


def assert_refused(fit, trainer, message, **data):
    expected = copy_state(trainer)
    with pytest.raises(ValueError, match=message):
        fit(trainer, 2, **data)
    assert_same(trainer, expected)


def replace_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def replace_layer(index, layer):
    return nn.Sequential(*[layer if i == index else old for i, old in enumerate(create_network())])


# Data


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": (LABELS + 1) % 3}, "training data, y has different values"),
        ({"y": replace_value(LABELS, 17, (LABELS[17] + 1) % 3)}, "training data, y has"),
        ({"X": replace_value(FEATURES, (31, 2), FEATURES[31, 2] + 1e-6)}, "X has .* column 2"),
        ({"X": FEATURES[::-1], "y": LABELS[::-1]}, "X has .* row order"),
        ({"X": FEATURES[:, ::-1]}, "training data, X has"),
        ({"sample_weight": WEIGHTS[::-1]}, "sample_weight has different values"),
        ({"sample_weight": None}, "sample_weight is missing"),
        ({"validation": (X[1:10], LABELS[:9])}, "validation data, X has"),
        ({"validation": (X[:9], LABELS[1:10])}, "validation data, y has"),
        ({"validation": 0.18}, "validation was 'separate data'"),
    ],
)
def test_different_data_is_refused(fit, changes, message):
    fit(create_classifier(), 1, **DATA)
    assert_refused(fit, create_classifier(), message, **DATA | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"X": FEATURES.astype(np.float32), "sample_weight": WEIGHTS.astype(np.float32)},
        {"X": np.asfortranarray(FEATURES), "y": LABELS.astype(np.int8)},
        {"X": FEATURES.astype(">f8"), "y": LABELS.astype(np.float32)},
        {"X": FEATURES.tolist(), "y": LABELS.tolist()},
        {"X": np.nextafter(FEATURES, 1)},
        {"X": pd.DataFrame(FEATURES).astype({0: np.float32}), "y": pd.Series(LABELS)},
        {"X": pl.DataFrame(FEATURES), "y": pl.Series(LABELS)},
        {"X": mg.Tensor(FEATURES), "validation": (X[:9].astype(np.uint8), LABELS[:9])},
    ],
)
def test_same_data_in_another_form_resumes(fit, changes):
    fit(create_classifier(), 1, **DATA)
    fit(create_classifier(), 2, **DATA | changes)
    assert fit(create_classifier(), 3, **DATA).steps == 12


def test_targets_that_differ_below_float32_resolution_are_refused(fit):
    fit(create_regressor(method=optim.Adam), 1, y=1.7e9 + VALUES)
    assert_refused(fit, create_regressor(method=optim.Adam), "y has different", y=1.7e9 - VALUES)


def test_list_of_batches_is_compared_in_any_order(fit):
    fit(create_classifier(), 1, BATCHES, None)
    relabelled = [(x, (y + 1) % 3) for x, y in BATCHES]
    assert_refused(fit, create_classifier(), "y has different values", X=relabelled, y=None)
    assert fit(create_classifier(), 2, BATCHES[::-1], None).steps == 8


def test_batch_function_is_called_once_per_epoch(fit):
    calls = []
    for epochs in 1, 2:
        fit(create_classifier(), epochs, lambda: calls.append(None) or iter(BATCHES), None)
    assert len(calls) == 2


def test_fingerprint_finds_one_changed_pixel_in_bounded_memory():
    pixels = np.random.default_rng(0).integers(0, 255, (20_000, 784), np.uint8)
    tracemalloc.start()
    saved = compute_fingerprints(Dataset([pixels], 1))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 2**20
    pixels[12_345, 678] += 1
    (difference,) = find_data_differences(saved, compute_fingerprints(Dataset([pixels], 1)))
    assert difference.endswith("column 678")


# Model and loss


class TanhNetwork(nn.Module):
    def __init__(self, temperature=1.0, activation=mg.sin):
        self.linear, self.temperature, self.activation = nn.Linear(4, 3), temperature, activation
        self.creation_time, self.call_count = time.perf_counter(), 0

    def forward(self, x):
        self.call_count += 1
        return self.activation(self.compute_hidden(x)) / self.temperature

    def compute_hidden(self, x):
        return mg.tanh(self.linear(x))


class ReluNetwork(TanhNetwork):
    def compute_hidden(self, x):
        return mg.relu(self.linear(x))


class RenamedNetwork(TanhNetwork):
    def compute_hidden(self, inputs):
        hidden = self.linear(inputs)
        print("hidden shape", hidden.shape)
        return mg.tanh(hidden)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: replace_layer(2, nn.ReLU()), "model.2 was Tanh, and is now ReLU"),
        (lambda: replace_layer(3, nn.Dropout(0.5)), "model.3.p was 0.2, and is now 0.5"),
        (lambda: replace_layer(1, nn.BatchNorm1d(8, eps=0.01)), "model.1.eps was"),
        (lambda: create_network().append(nn.Sigmoid()), "output on a sample of the rows was"),
    ],
)
def test_different_layer_is_refused(fit, create_model, message):
    fit(create_classifier(), 1)
    assert_refused(fit, create_classifier(create_model()), message)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (ReluNetwork, "the output .* a layer or `forward` has changed"),
        (lambda: TanhNetwork(temperature=2), "the output .* has changed"),
        (lambda: TanhNetwork(activation=mg.relu), "the output .* has changed"),
    ],
)
def test_different_user_module_is_refused(fit, create_model, message):
    fit(create_classifier(TanhNetwork()), 1)
    assert_refused(fit, create_classifier(create_model()), message)


def test_renaming_logging_and_counters_in_a_user_module_resume(fit):
    fit(create_classifier(TanhNetwork()), 1)
    trainer = create_classifier(RenamedNetwork())
    fit(trainer, 2)
    assert fit(trainer, 3).steps == 12


def create_power_loss(power):
    return lambda output, target: (abs(output - target) ** power).mean()


@pytest.mark.parametrize(
    ("saved_loss", "loss", "message"),
    [
        (nn.mse_loss, nn.l1_loss, "loss was mse_loss, and is now l1_loss"),
        (nn.huber_loss, nn.HuberLoss(delta=2), "loss.delta was 1, and is now 2"),
        (lambda z, y: nn.mse_loss(z, y), lambda z, y: nn.l1_loss(z, y), "the loss on a sample"),
        (lambda z, y: ((z - y) ** 2).mean(), lambda z, y: ((z - y) ** 4).mean(), "the loss on a"),
        (create_power_loss(1.5), create_power_loss(1.2), "the loss on a sample"),
        (nn.mse_loss, lambda z, y: 1.01 * nn.mse_loss(z, y), "the loss on a sample"),
    ],
)
def test_different_loss_is_refused(fit, saved_loss, loss, message):
    fit(create_regressor(loss=saved_loss), 1, y=VALUES)
    assert_refused(fit, create_regressor(loss=loss), message, y=VALUES)


def compute_squared_error(output, target):
    residuals = output[:, 0] - target
    print("largest residual", 100 * abs(residuals).max().item())
    return (residuals * residuals).sum() / len(residuals)


@pytest.mark.parametrize(
    "loss", [compute_squared_error, nn.MSELoss(), lambda z, y: ((z - y) ** 2).mean()]
)
@pytest.mark.parametrize("method", [optim.Adam, optim.LBFGS])
def test_equivalent_loss_resumes(fit, loss, method):
    y = X @ [1.0, -2.0, 0.5, 0.0]  # L-BFGS reduces the loss to rounding errors
    options = {"lr": None, "method": method, "batch_size": None, "compile": False}
    fit(create_regressor(**options), 30, y=y)
    assert fit(create_regressor(loss=loss, **options), 31, y=y).stop_reason in ("epochs", "stalled")


def test_builtin_layer_replaced_by_an_equivalent_module_resumes(fit):
    class Tanh(nn.Module):
        def forward(self, x):
            return 2 * mg.sigmoid(2 * x) - 1

    fit(create_classifier(), 1)
    assert fit(create_classifier(replace_layer(2, Tanh())), 2).steps == 8


@pytest.mark.parametrize("data", [{}, {"X": BATCHES, "y": None}], ids=["arrays", "batches"])
def test_changed_captured_coefficient_is_refused(fit, data):
    def create_trainer(coefficients):
        model = create_network()
        return create_classifier(
            model,
            loss=lambda z, y: nn.cross_entropy(z, y) + coefficients[0] * model[0].weight.var(),
        )

    fit(create_trainer([0.1]), 1, **data)
    assert_refused(fit, create_trainer([0.2]), "the loss on a sample", **data)
    assert fit(create_trainer([0.1]), 2, **data).steps == 8


@pytest.mark.parametrize("is_same_trainer", [False, True])
def test_loss_that_depends_on_the_epoch_resumes(fit, is_same_trainer):
    def create_trainer():
        trainer = create_classifier(
            loss=lambda z, y: nn.cross_entropy(z, y) + trainer.epoch * z.var()
        )
        return trainer

    (expected := create_trainer()).fit(X, LABELS, 3)
    trainer = create_trainer()
    for epochs in 1, 2, 3:
        fit(trainer := trainer if is_same_trainer else create_trainer(), epochs)
    assert_same(trainer, expected)


def test_loss_with_unseeded_noise_resumes(fit):
    def compute_noisy_loss(output, target):
        return nn.cross_entropy(output + np.random.default_rng().normal(size=3), target)

    for epochs in 1, 2, 3:
        assert fit(create_classifier(loss=compute_noisy_loss), epochs).steps == 4 * epochs


def test_checkpoint_does_not_advance_a_call_counter(fit):
    trainer, expected = create_classifier(TanhNetwork()), create_classifier(TanhNetwork())
    fit(trainer, 2)
    expected.fit(X, LABELS, 2)
    assert trainer.model.call_count == expected.model.call_count


def test_class_weights_are_compared_by_value(fit):
    fit(create_classifier(loss=nn.CrossEntropyLoss([1, 2, 0.1])), 1)
    assert_refused(fit, create_classifier(), "loss.weight was .* None")
    loss = functools.partial(nn.cross_entropy, weight=np.float32([1, 2, 0.1]))
    assert fit(create_classifier(loss=loss), 2).steps == 8


def test_loss_that_a_callback_replaced_comes_from_the_script(fit):
    def replace_loss(trainer):
        trainer.loss = nn.l1_loss

    expected = create_regressor()
    expected.fit(X, VALUES, 4, callbacks=replace_loss)
    fit(create_regressor(), 2, y=VALUES, callbacks=replace_loss)
    fit(create_regressor(loss=nn.l1_loss), 3, y=VALUES)
    fit(resumed := create_regressor(loss=nn.l1_loss), 4, y=VALUES)
    assert_same(resumed, expected)


def test_override_survives_a_resume_by_the_same_trainer(fit):
    callback = call_at_epoch(1, lambda trainer: setattr(trainer.model[3], "p", 0.5))
    first, second = create_classifier(), create_classifier()
    for trainer, epochs in (first, 2), (first, 3), (second, 4):
        fit(trainer, epochs, callbacks=callback)
    assert second.model[3].p == 0.5


# Schedules


def create_sgd_trainer(**hyperparameters):
    defaults = {"lr": 0.002, "momentum": 0.5, "weight_decay": 0.1}
    return create_regressor(None, functools.partial(optim.SGD, **defaults | hyperparameters))


@pytest.mark.parametrize("name", ["lr", "momentum", "weight_decay"])
@pytest.mark.parametrize("is_saved_constant", [True, False])
def test_script_decides_between_a_schedule_and_a_constant(fit, name, is_saved_constant):
    values = [0.001, schedules.Cosine(0.003, steps=20)]
    saved_value, value = values if is_saved_constant else values[::-1]
    expected = create_sgd_trainer(**{name: saved_value})
    expected.fit(
        X, VALUES, 4, callbacks=call_at_epoch(2, lambda t: setattr(t.optimizer, name, value))
    )
    fit(first := create_sgd_trainer(**{name: saved_value}), 2, y=VALUES)
    fit(resumed := create_sgd_trainer(**{name: value}), 4, y=VALUES)
    assert_same(resumed, expected)
    optimizer = create_sgd_trainer(**{name: value}).optimizer
    optimizer.load_state_dict(first.optimizer.state_dict())
    assert getattr(optimizer, name) is value


def test_constant_that_a_callback_put_in_place_of_a_schedule_is_resumed(fit):
    callback = call_at_epoch(1, lambda trainer: setattr(trainer.optimizer, "lr", 0.001))
    schedule = schedules.Cosine(0.03, steps=20)
    (expected := create_classifier(lr=schedule)).fit(X, LABELS, 4, callbacks=callback)
    for epochs in 2, 3, 4:
        fit(resumed := create_classifier(lr=schedule), epochs, callbacks=callback)
    assert_same(resumed, expected)
