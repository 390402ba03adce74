"""Checkpoints of each format version resume. Never regenerate the fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoint_scenarios import LABELS, SCENARIOS, X, collect_results, create_model

import minigrad as mg
from minigrad import nn, optim, serialization

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "checkpoints_v1"
VERSION_2_PATH = FIXTURE_DIRECTORY.with_name("checkpoint-v2.safetensors")


@pytest.mark.parametrize("resumes_twice", [False, True])
@pytest.mark.parametrize("name", SCENARIOS)
def test_version_1_resumes_to_the_released_result(tmp_path, name, resumes_twice):
    run, saved_step = SCENARIOS[name]
    path = shutil.copy(FIXTURE_DIRECTORY / f"{name}.safetensors", tmp_path)
    if resumes_twice:
        run(checkpoint=path, resume=True, max_steps=saved_step + 3)
    actual = collect_results(run(checkpoint=path, resume=True))
    expected = mg.load(FIXTURE_DIRECTORY / f"{name}.expected.safetensors")
    assert actual.keys() == expected.keys()
    for key in expected:
        # The bias before BatchNorm has a zero gradient, whose rounding errors Adam amplifies.
        np.testing.assert_allclose(actual[key], expected[key], rtol=1e-6, atol=1e-6, err_msg=key)
    assert serialization.read_arrays(path)[1]["version"] == "2"


def test_version_1_restores_classes_and_columns(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "frame_with_records.safetensors", tmp_path)
    trainer = SCENARIOS["frame_with_records"][0](checkpoint=path, resume=True)
    assert trainer.classes.tolist() == ["ant", "bee", "cat"]


def test_load_returns_the_best_weights_of_version_1():
    expected = mg.load(FIXTURE_DIRECTORY / "early_stopping.expected.safetensors")
    actual = mg.load(FIXTURE_DIRECTORY / "early_stopping.safetensors")
    np.testing.assert_array_equal(actual["4.weight"], expected["model/4.weight"])


def fit_version_2_scenario(path, epochs, X=X, activation=mg.sin, penalty=0.1, dropout=0.2):
    """With `epochs=2`, the run that wrote `VERSION_2_PATH`."""

    class Network(nn.Module):
        def __init__(self):
            self.layers = create_model(3)
            self.layers[3].p = dropout

        def forward(self, x):
            return self.layers(activation(x))

    def compute_loss(output, target):
        return nn.cross_entropy(output, target) + penalty * (output**2).mean()

    model = Network()
    trainer = mg.Trainer(model, optim.Adam(model.parameters(), 0.03), compute_loss, 16, seed=0)
    return trainer.fit(X, LABELS, epochs, 0.2, patience=9, checkpoint=path, resume=True)


def test_version_2_with_user_code_resumes(tmp_path):
    expected = fit_version_2_scenario(tmp_path / "uninterrupted", 4)
    actual = fit_version_2_scenario(shutil.copy(VERSION_2_PATH, tmp_path), 4)
    np.testing.assert_allclose(actual.loss, expected.loss, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[::-1]}, "X has different values"),
        ({"activation": mg.tanh}, "the output on a sample"),
        ({"penalty": 0.11}, "the loss on a sample"),
        ({"dropout": 0.3}, "model.layers.3.p was 0.2, and is now 0.3"),
    ],
)
def test_version_2_refuses_a_different_run(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        fit_version_2_scenario(shutil.copy(VERSION_2_PATH, tmp_path), 4, **changes)
