"""A deep, narrow autoencoder that plain SGD fails to train at any rate, and momentum trains."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import datasets, nn, plot, schedules

LAYER_SIZES = [64, 32, 16, 8, 16, 32, 64]
RATES = [0.3, 1.0, 3.0, 10.0, 30.0]
METHODS = {
    "plain SGD": {"method": "sgd", "lr": RATES},
    "with momentum": {
        "method": "nesterov",
        "lr": RATES,
        "momentum": schedules.NesterovMomentum(0.98),
    },
}


def create_autoencoder():
    layers = []
    for depth in range(1, len(LAYER_SIZES)):
        linear = nn.Linear(LAYER_SIZES[depth - 1], LAYER_SIZES[depth])
        nn.init.xavier_normal_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.Sigmoid()]
    return nn.Sequential(*layers[:-1])


def compute_results(seeds=3):
    X = datasets.digits()[0][:640]
    X = X - X.mean(0)
    options = {"loss": nn.mse_loss, "batch_size": 128, "epochs": 400}
    return mg.compare(create_autoencoder, METHODS, data=(X, X), seeds=seeds, **options)


def draw_figure(comparison):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    lr = comparison[comparison.best()][0].settings["lr"]
    mg.lab.Comparison([run for run in comparison.runs if run.settings["lr"] == lr]).plot(ax=left)
    left.set(yscale="linear", ylim=(0, 0.1), title="A sigmoid autoencoder")
    losses = np.reshape(comparison.summary()["loss"], (len(METHODS), len(RATES)))
    for name, row, color, marker in zip(METHODS, losses, plot.COLORS, "os"):
        right.semilogx(RATES, row, color=color, marker=marker, label=name)
    right.set(
        xlabel="learning rate", ylabel="median final loss", ylim=(0, 0.1), title="At each rate"
    )
    right.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
