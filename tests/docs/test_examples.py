"""The examples on models and data run and learn, with fewer epochs."""

import re
import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from minigrad import datasets

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Run an example, and return the metrics that it prints as "name: number"."""

    def run_example(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        matches = re.findall(r"(?m)^(\w[\w -]*): ([-\d.e+]+)%?$", capsys.readouterr().out)
        return {name: float(value) for name, value in matches}

    return run_example


def test_train_digits_reaches_97_percent(run_example, tmp_path):
    image_path = tmp_path / "curves.png"
    accuracies = [
        run_example("train_digits.py", "--seed", seed, "--picture", "" if seed else image_path)
        for seed in range(5)
    ]
    assert np.mean([metrics["held-out accuracy"] for metrics in accuracies]) >= 97
    assert image_path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", ["mlp", "lenet"])
def test_fashion_mnist_example_learns(run_example, model, tmp_path):
    X, y = datasets.digits()  # upscaled to 28×28 as a substitute for the real files
    images = np.pad(np.kron(255 * X.reshape(-1, 8, 8), np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    for part, rows in ("train", slice(640)), ("t10k", slice(640, 768)):
        for name, values in ("images-idx3", images[rows]), ("labels-idx1", y[rows]):
            header = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape)
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + values.astype("u1").tobytes())
    results = run_example("fashion_mnist.py", model, "--epochs", 3, "--folder", tmp_path)
    assert results["test accuracy"] > 60


def test_char_rnn_example_learns(run_example):
    results = run_example("char_rnn.py", "--epochs", 2, "--hidden", 16)
    assert results["held-out bits per character"] < 2


def test_char_transformer_example_learns(run_example):
    results = run_example("char_transformer.py", "--steps", 150, "--width", 16)
    assert results["held-out bits per character"] < 3.9  # the letter frequencies alone give 4.4


def test_vae_example_learns(run_example, tmp_path):
    results = run_example("vae.py", "--steps", 400, "--picture", tmp_path / "vae.png")
    assert results["held-out negative ELBO"] < 5  # decoding every code to the mean image gives 14
    assert (tmp_path / "vae.png").read_bytes().startswith(b"\x89PNG")


def test_pandas_example_fits_regression_and_classification(run_example, tmp_path):
    assert run_example("pandas_table.py", "--epochs", 15)["test r2"] > 0.95
    X, y = datasets.iris()
    species = np.array(["setosa", "versicolor", "virginica"])[y]
    pd.DataFrame(X).assign(species=species).to_csv(tmp_path / "iris.csv", index=False)
    results = run_example("pandas_table.py", tmp_path / "iris.csv", "--epochs", 40)
    assert results["test accuracy"] > 0.85


@pytest.mark.torch
def test_pytorch_round_trip_preserves_outputs(run_example):
    pytest.importorskip("torch")
    metrics = run_example("pytorch_round_trip.py", "--epochs", 2)
    assert metrics["test accuracy in PyTorch"] == metrics["test accuracy in minigrad"] > 90
    assert metrics["largest difference in a logit"] < 1e-4


def test_per_sample_gradients_find_wrong_labels(run_example):
    assert run_example("per_sample_gradients.py")["mislabelled among the largest norms"] > 80


def test_maml_example_learns_to_adapt(run_example):
    errors = run_example("maml.py", "--steps", 1000)
    assert errors["error after one step"] < errors["error before adapting"] / 2


def test_gan_example_covers_every_mode(run_example, tmp_path):
    results = run_example("gan.py", "--steps", 4000, "--picture", tmp_path / "gan.png")
    assert results["centers with samples"] == 8
    assert results["samples within three deviations of a center"] > 50


def test_ode_example_recovers_the_rates(run_example, tmp_path):
    assert (
        run_example("fit_ode.py", "--picture", tmp_path / "ode.png")["largest relative error"] < 5
    )


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("fit_curve.py", {"bottom": 0, "top": 90, "EC50": 3, "slope": 1.2}),
        ("gaussian_process.py", {"noise": 0.15, "true function within the band": 95}),
        ("mixture_model.py", {"weight 1": 0.5, "weight 2": 0.3, "weight 3": 0.2}),
    ],
)
def test_fitting_example_recovers_the_simulated_parameters(run_example, script, expected, tmp_path):
    metrics = run_example(script, "--plot", tmp_path / "fit.png")
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=0.2)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
