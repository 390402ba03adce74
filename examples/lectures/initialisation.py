"""Tiny weights make gradients vanish, and large ones saturate units. Equal ones stay equal."""

from functools import partial
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import datasets, nn, optim, plot

X, Y = datasets.digits()
GAINS = {"too small": 0.01, "Glorot": 1, "too large": 50}


def create_network(sizes, initialize):
    layers = [nn.Linear(a, b, bias=False) for a, b in pairwise(sizes)]
    for layer in layers:
        initialize(layer.weight)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])


def train_network(model, seed):
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), lr=0.05), seed=seed)
    return trainer.fit(X, Y, epochs=30, progress=False), trainer.evaluate(X, Y)["accuracy"]


def compute_results(seed=0):
    """For each scale, each layer's gradient norm and the history. For a constant and a random
    start, the hidden weights and the accuracy after training."""
    mg.manual_seed(seed)
    by_scale, by_symmetry = {}, {}
    for name, gain in GAINS.items():
        model = create_network([64, *[32] * 5, 10], partial(nn.init.xavier_normal_, gain=gain))
        nn.cross_entropy(model(X), Y).backward()
        norms = [np.linalg.norm(p.grad.numpy()) for p in model.parameters()]
        by_scale[name] = norms, train_network(model, seed)[0]
    starts = {"Constant": lambda w: nn.init.constant_(w, 0.05), "Random": nn.init.xavier_normal_}
    for name, initialize in starts.items():
        _, accuracy = train_network(model := create_network([64, 8, 10], initialize), seed)
        by_symmetry[name] = model[0].weight.numpy(), accuracy
    return by_scale, by_symmetry


def draw_figure(results):
    by_scale, by_symmetry = results
    figure, ((left, right), lower_axes) = plt.subplots(
        2, 2, figsize=(12, 6.75), height_ratios=[2, 1], layout="constrained"
    )
    for (name, (norms, _)), color, marker in zip(by_scale.items(), plot.COLORS, "os^"):
        left.semilogy(range(1, 7), norms, color=color, marker=marker, label=name)
    left.set(xlabel="layer", ylabel="norm of the gradient", title="Six tanh layers, at the start")
    left.legend(fontsize="small", loc=(0.05, 0.15))
    plot.convergence({name: history for name, (_, history) in by_scale.items()}, ax=right)
    right.set(title="Their training on digits")
    right.get_legend().remove()
    for ax, (name, (weights, accuracy)) in zip(lower_axes, by_symmetry.items()):
        pixels, units = np.arange(1, 65), np.arange(1, 9)
        mesh = ax.pcolormesh(pixels, units, weights, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set(xlabel="pixel", ylabel="hidden unit", yticks=[1, 4, 8])
        ax.set_title(f"{name} start, trained: {accuracy:.0%} correct")
    figure.colorbar(mesh, ax=lower_axes[1], label="weight", extend="both", aspect=8)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
