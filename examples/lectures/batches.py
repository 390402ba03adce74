"""Gradient descent, mini-batches and single rows, on the loss of a linear regression."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems

REGRESSION = problems.LeastSquares.random(rows=200, noise=1.0, seed=1)
START = REGRESSION.minimizer - [3, 2]
BATCH_SIZES = {"gradient descent": None, "mini-batches of 10": 10, "SGD, one row a step": 1}


def compute_results(seed=0):
    options = {"lr": 0.1, "max_iter": 150, "tol": 0, "seed": seed}
    return {
        name: mg.minimize(REGRESSION, START, "sgd", batch_size=size, **options)
        for name, size in BATCH_SIZES.items()
    }


def draw_figure(runs):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")
    bounds = np.column_stack([START - 0.4, REGRESSION.minimizer + 1.2])
    for ax, (name, run) in zip(axes, runs.items()):
        plot.trajectories(REGRESSION, run.trace.x, bounds, ax=ax)
        ax.set(title=name, xlabel="w₁", ylabel="w₂")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
