"""The training runs behind tests/fixtures/solvers-v1.

Commit c4e15e9 wrote the fixtures by running this file. For each case it saved a checkpoint after
`SAVED_EPOCHS`, resumed a copy until `TOTAL_EPOCHS`, and stored the final weights in expected.json.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn, optim

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "fixtures" / "solvers-v1"
SAVED_EPOCHS, TOTAL_EPOCHS = 4, 7

# Case name -> (optimizer class, batch size, scale of the second feature).
CASES = {
    "steepest-descent": (optim.SteepestDescent, None, 1.0),
    "cg": (optim.ConjugateGradient, None, 1.0),
    "newton": (optim.Newton, None, 1.0),
    "newton-cg": (optim.NewtonCG, None, 1.0),
    "lbfgs": (optim.LBFGS, None, 1.0),
    "lbfgs-rescaled": (optim.LBFGS, None, 1e-4),
    "lbfgs-mini-batch": (optim.LBFGS, 20, 1.0),
    "newton-cg-mini-batch": (optim.NewtonCG, 20, 1.0),
}


def fit_case(name, epochs, **fit_options):
    """Train the model of case `name`, and return its weights as one vector."""
    optimizer_class, batch_size, feature_scale = CASES[name]
    X = np.random.default_rng(0).uniform(-2, 2, (60, 2))
    y = np.sin(X[:, 0]) * X[:, 1]
    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).to(np.float64)
    optimizer = optimizer_class(model.parameters())
    trainer = mg.Trainer(model, optimizer, loss=nn.mse_loss, batch_size=batch_size, seed=0)
    trainer.fit(X * [1, feature_scale], y, epochs=epochs, **fit_options)
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


def resume_case(name, working_directory):
    """Resume a copy of the checkpoint of case `name`, and return the final weights."""
    path = shutil.copy(FIXTURE_DIRECTORY / f"{name}.safetensors", working_directory)
    return fit_case(name, TOTAL_EPOCHS, checkpoint=path, resume=True)


if __name__ == "__main__":
    expected = {}
    for name in CASES:
        fit_case(name, SAVED_EPOCHS, checkpoint=FIXTURE_DIRECTORY / f"{name}.safetensors")
        with tempfile.TemporaryDirectory() as directory:
            expected[name] = resume_case(name, directory).tolist()
    (FIXTURE_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
