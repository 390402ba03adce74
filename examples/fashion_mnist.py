"""Train an MLP or a LeNet on Fashion-MNIST, and report its accuracy on the test set.

    python examples/fashion_mnist.py mlp
    python examples/fashion_mnist.py lenet

On Debian, `apt-get install dataset-fashion-mnist` provides the data; elsewhere, pass `--folder`.
The images stay in memory as bytes, and are converted a batch at a time.
"""

import argparse
import math

import numpy as np

import minigrad as mg
from minigrad import datasets, nn, optim, schedules

BATCH_SIZE = 64


def create_mlp_layers():
    return [
        nn.Flatten(),
        nn.Linear(784, 256), nn.ReLU(), nn.Dropout(0.1),
        nn.Linear(256, 128), nn.ReLU(),
        nn.Linear(128, 10),
    ]  # fmt: skip


def create_lenet_layers():
    """LeNet-5 (LeCun et al., 1998), with ReLU and max pooling."""
    return [
        nn.Conv2d(1, 6, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(),
        nn.Linear(400, 120), nn.ReLU(), nn.Dropout(0.1),
        nn.Linear(120, 84), nn.ReLU(),
        nn.Linear(84, 10),
    ]  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=["mlp", "lenet"])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--rows", type=int, help="use only this many images of each set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="the directory of the four IDX files")
    args = parser.parse_args()

    splits = datasets.fashion_mnist(args.folder) if args.folder else datasets.fashion_mnist()
    (X, y), (X_test, y_test) = ((X[: args.rows], y[: args.rows]) for X, y in splits)

    mg.manual_seed(args.seed)
    # One mean and scale for all pixels: those in the corners are almost always black, and their
    # tiny standard deviation would turn a rare bright pixel into a huge input.
    scaling = nn.Standardize(np.ravel(X[:1000]))
    model = nn.Sequential(
        scaling, *{"mlp": create_mlp_layers, "lenet": create_lenet_layers}[args.model]()
    )
    print(model)

    steps = args.epochs * math.ceil(len(X) / BATCH_SIZE)
    adamw = optim.AdamW(
        model.parameters(), lr=schedules.LinearDecay(3e-3, steps), weight_decay=0.05
    )
    trainer = mg.Trainer(model, adamw, nn.cross_entropy, batch_size=BATCH_SIZE, seed=args.seed)
    trainer.fit(X, y, epochs=args.epochs)
    print(f"test accuracy: {trainer.evaluate(X_test, y_test)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
