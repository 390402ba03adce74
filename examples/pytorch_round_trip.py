"""Load a PyTorch model's weights, train them in minigrad, and load them back. Needs PyTorch.

python examples/pytorch_round_trip.py
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import minigrad as mg
from minigrad import datasets, optim


def create_network(nn):
    """The same code builds the model in either library."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(128, 10),
    )  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    (X, y), (X_test, y_test) = datasets.split(*datasets.digits(), stratify=True)
    torch.manual_seed(0)
    torch_model, minigrad_model = create_network(torch.nn), create_network(mg.nn)

    with tempfile.TemporaryDirectory() as directory:
        initial_path, trained_path = (
            Path(directory, "start.safetensors"),
            Path(directory, "trained.safetensors"),
        )
        save_file(torch_model.state_dict(), initial_path)
        minigrad_model.load_state_dict(mg.load(initial_path))

        trainer = mg.Trainer(
            minigrad_model, optim.Adam(minigrad_model.parameters(), lr=0.01), seed=0
        )
        trainer.fit(X, y, epochs=args.epochs)

        mg.save(minigrad_model, trained_path)
        torch_model.load_state_dict(load_file(trained_path))

    with torch.no_grad():
        logits = torch_model.eval()(torch.from_numpy(X_test)).numpy()
    print(f"test accuracy in minigrad: {trainer.evaluate(X_test, y_test)['accuracy']:.2%}")
    print(f"test accuracy in PyTorch: {np.mean(logits.argmax(1) == y_test):.2%}")
    print(f"largest difference in a logit: {np.abs(logits - trainer.predict(X_test)).max():.1e}")


if __name__ == "__main__":
    main()
