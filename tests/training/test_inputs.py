"""Inputs reach the model with their precision, their column order and their row pairing."""

import numpy as np
import pandas as pd
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    create_classifier,
    create_regressor,
)

import minigrad as mg
from minigrad import nn, optim

FRAME = pd.DataFrame(X * [1, 10, 100, 1000], columns=["a", "b", "c", "d"])
TIMES = 1.7e9 + np.arange(100.0)[:, None]


class Preprocessed(nn.Module):
    def __init__(self, preprocess, *layers):
        self.preprocess, self.layers = preprocess, nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(self.preprocess(x))


def create_mse_trainer(model, **options):
    return mg.Trainer(model, optim.Adam(model.parameters()), nn.mse_loss, seed=0, **options)


# Dtypes


@pytest.mark.parametrize("compile", ["auto", True])
@pytest.mark.parametrize(
    ("preprocess", "x"),
    [
        (lambda x: (x - 1.7e9) / 100, TIMES),
        (lambda x: (x - 1_700_000_000) / 100, TIMES.astype(np.int64)),
        (lambda x: mg.log(x) / 100, 10.0 ** np.arange(100)[:, None]),
        (lambda x: x / 255, np.arange(100, dtype=np.uint8)[:, None]),
        (lambda x: mg.tensor(np.arange(100.0))[x] / 100, np.arange(100, dtype=np.int8)[:, None]),
    ],
    ids=["timestamps", "integer timestamps", "beyond float32", "pixels", "indices"],
)
def test_predict_equals_the_model(preprocess, x, compile):
    mg.manual_seed(0)
    trainer = create_mse_trainer(Preprocessed(preprocess, nn.Linear(1, 1)), compile=compile)
    trainer.fit(x, np.ones((100, 1)), epochs=1)
    np.testing.assert_allclose(trainer.predict(x), trainer.model(x).numpy(), atol=1e-6)
    assert len(np.unique(trainer.predict(x))) == 100


def test_arithmetic_on_pixels_does_not_wrap():
    trainer = create_mse_trainer(Preprocessed(lambda x: (x - 128) / 128, nn.Linear(4, 1)))
    np.testing.assert_equal(trainer.predict(X.astype(np.uint8)), trainer.predict(X))


def test_normalization_without_weights_sees_float64():
    x = 1.7e9 + X
    model = nn.Sequential(nn.LayerNorm(4, elementwise_affine=False), nn.Linear(4, 1))
    np.testing.assert_allclose(create_mse_trainer(model).predict(x), model(x).numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": lambda output, target: nn.mse_loss(output, target - 1.7e9)},
        {"objective": lambda model, x, target: nn.mse_loss(model(x), target - 1.7e9)},
    ],
)
def test_user_loss_sees_float64_targets(options):
    trainer = create_classifier(nn.Linear(4, 1), **options)
    expected = np.mean((trainer.predict(X)[:, 0] - VALUES) ** 2)
    assert trainer.evaluate(X, 1.7e9 + VALUES)["loss"] == pytest.approx(expected, rel=1e-5)


@both_paths
@pytest.mark.parametrize("y", [TIMES[:, 0], -3e12 + 7 * np.arange(100)], ids=["1.7e9", "-3e12"])
def test_unstandardize_keeps_the_resolution_of_the_target(y, compile):
    mg.manual_seed(0)
    x = np.linspace(-1, 1, 100)[:, None]
    model = nn.Sequential(nn.Linear(1, 1), nn.Unstandardize(y))
    trainer = mg.Trainer(model, optim.LBFGS(model.parameters()), nn.mse_loss, compile=compile)
    assert trainer.fit(x, y, epochs=20).loss[0] > 100
    np.testing.assert_allclose(trainer.predict(x), y, rtol=0, atol=0.01)


# Columns


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("columns", ["dcba", "bacd"])
def test_first_fit_matches_columns_to_standardize(columns, is_nested):
    def create_trainer():
        mg.manual_seed(0)
        layers = nn.Standardize(FRAME), nn.Linear(4, 3)
        return create_classifier(
            Preprocessed(abs, *layers) if is_nested else nn.Sequential(*layers)
        )

    trainer, expected, reordered = create_trainer(), create_trainer(), FRAME[list(columns)]
    np.testing.assert_equal(trainer.predict(reordered), expected.predict(FRAME))
    trainer.fit(reordered, LABELS, epochs=1)
    expected.fit(FRAME, LABELS, epochs=1)
    assert_same(trainer, expected)


def test_standardize_matches_columns_when_called_directly():
    expected = (FRAME - FRAME.mean()) / FRAME.std(ddof=0)
    np.testing.assert_allclose(nn.Standardize(FRAME)(FRAME[list("cdab")]), expected, atol=1e-6)


def test_columns_unknown_to_standardize_raise():
    trainer = create_classifier(nn.Sequential(nn.Standardize(FRAME), nn.Linear(4, 3)))
    with pytest.raises(ValueError, match=r"\['a'\] are missing, and \['e'\] are new"):
        trainer.fit(FRAME.rename(columns={"a": "e"}), LABELS)


def test_target_columns_are_matched_to_unstandardize():
    trainer = create_mse_trainer(nn.Sequential(nn.Linear(4, 4), nn.Unstandardize(FRAME)))
    assert trainer.evaluate(X, FRAME[list("dcba")]) == trainer.evaluate(X, FRAME)


def test_column_names_are_not_saved_state():
    model = nn.Sequential(nn.Standardize(FRAME), nn.Unstandardize(FRAME))
    assert list(model.state_dict()) == ["0.mean", "0.scale", "1.mean", "1.scale"]


# Rows

SERIES = pd.Series(VALUES)
SORTED = SERIES.sort_values()


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"X": FRAME, "y": SORTED}, "X and y"),
        ({"X": FRAME[::-1], "y": SERIES.to_frame()}, "X and y"),
        ({"X": FRAME, "y": VALUES, "sample_weight": abs(SORTED)}, "X and sample_weight"),
        ({"X": X, "y": SERIES, "sample_weight": abs(SORTED)}, "y and sample_weight"),
        ({"X": (FRAME, FRAME[::-1]), "y": VALUES}, r"X\[0\] and X\[1\]"),
        ({"X": X, "y": VALUES, "validation": (FRAME, SORTED)}, "X and y"),
        ({"X": [(FRAME, SORTED)]}, "X and y"),
    ],
)
def test_indexes_in_different_orders_raise(arguments, names):
    trainer = create_regressor()
    with pytest.raises(ValueError, match=f"indexes of {names}"):
        trainer.fit(**arguments)
    assert_same(trainer, create_regressor())


@pytest.mark.parametrize("index", [SORTED.index, range(100, 150)], ids=["equal", "unrelated"])
def test_other_indexes_are_paired_by_position(index):
    scores = create_regressor().evaluate(FRAME.set_axis(SORTED.index), SERIES.set_axis(index))
    assert scores == create_regressor().evaluate(FRAME.to_numpy(), VALUES)


# Recurrent layers

SEQUENCES = np.random.default_rng(0).normal(size=(20, 7, 2))


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "options",
    [{}, {"compile": False}, {"objective": lambda model, x, y: ((model(x) - y) ** 2).mean()}],
)
def test_recurrence_across_rows_raises(layer, options):
    trainer = create_mse_trainer(nn.Sequential(layer(2, 2), nn.AllOutputs()), **options)
    with pytest.raises(ValueError, match="batch_first=True"):
        trainer.fit(SEQUENCES, SEQUENCES)
    with pytest.raises(ValueError, match="batch_first=True"):
        trainer.predict(SEQUENCES)


def test_table_read_as_one_sequence_raises():
    trainer = create_mse_trainer(nn.Sequential(nn.GRU(4, 1, batch_first=True), nn.AllOutputs()))
    with pytest.raises(ValueError, match=r"\(rows, time, features\)"):
        trainer.fit(X, VALUES)


def test_time_major_layer_between_transposes_is_accepted():
    model = nn.Sequential(nn.Transpose(0, 1), nn.RNN(2, 2), nn.AllOutputs(), nn.Transpose(0, 1))
    predicted = create_mse_trainer(model, compile=False).predict(SEQUENCES)
    np.testing.assert_allclose(predicted, model(SEQUENCES).numpy(), atol=1e-6)
