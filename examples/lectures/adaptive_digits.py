"""The adaptive methods on handwritten digits, at their best rates and at all the others."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import datasets, nn, plot

METHODS = ["sgd", "adagrad", "rmsprop", "rmsprop-nesterov", "adam"]
RATES = [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]


def create_network():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def compute_results(seeds=3):
    methods = {name: {"lr": RATES} for name in METHODS}
    return mg.compare(create_network, methods, data=datasets.digits(), seeds=seeds, epochs=10)


def draw_figure(comparison):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.8), layout="constrained")
    comparison.tuned().plot(ax=left).set_title("Each method at its best rate")
    losses = np.reshape(comparison.summary()["loss"], (len(METHODS), len(RATES)))
    for row, color, marker in zip(losses, plot.COLORS, "os^Dv"):
        right.loglog(RATES, row, color=color, marker=marker)
    right.set(
        xlabel="learning rate", ylabel="median loss in epoch 10", title="The rate matters more"
    )
    names = [text.get_text() for text in left.get_legend().get_texts()]
    left.get_legend().remove()
    figure.legend(right.lines, names, fontsize="small", loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
