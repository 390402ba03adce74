"""Train a classifier on handwritten digits, and save its learning curves as an image."""

import argparse

import minigrad as mg
from minigrad import datasets, nn, optim, schedules


def train_classifier(seed):
    """Return the history, and the accuracy on the held-out test digits."""
    X, y = datasets.digits()
    (X_train, y_train), (X_test, y_test) = datasets.split(X, y, test=0.2, seed=seed, stratify=True)

    mg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
    adam = optim.Adam(model.parameters(), lr=schedules.LinearDecay(1e-2, steps=3000))
    trainer = mg.Trainer(model, adam, loss=nn.cross_entropy, batch_size=32, seed=seed)
    history = trainer.fit(X_train, y_train, epochs=100, validation=0.15, patience=15)
    return history, trainer.evaluate(X_test, y_test)["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="digits.png", help="'' for none")
    arguments = parser.parse_args()

    history, accuracy = train_classifier(arguments.seed)
    print(history.message)
    print(f"{history.steps} steps in {history.seconds[-1]:.3f} s")
    print(f"held-out accuracy: {accuracy:.2%}")
    if arguments.picture:
        history.plot().figure.savefig(arguments.picture, dpi=120)
        print(f"learning curves: {arguments.picture}")
