"""The start decides which minimum a run finds. Restarts from random points find them all."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot


def tilted_himmelblau(x):
    """Himmelblau's function plus a linear term, so that its four minima have different values."""
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2 + 3 * x[0] + x[1]


BOUNDS = [(-5, 5), (-5, 5)]


def compute_results(seed=0):
    return mg.multi_start(
        tilted_himmelblau, BOUNDS, "sgd", lr=0.004, starts=40, tol=1e-6, seed=seed, compile=True
    )


def draw_figure(search):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.4), layout="constrained")
    plot.contours(tilted_himmelblau, BOUNDS, ax=left).set_title("Forty starts, four basins")
    values = np.array([run.fun for run in search.runs])
    restarts = np.arange(1, len(values) + 1)
    for minimum, color, marker in zip(search.minima(), plot.COLORS, "os^D"):
        found = np.isclose(values, minimum.fun)
        for index in np.flatnonzero(found):
            path = search.runs[index].trace.x
            left.plot(*path.T, color=color, linewidth=1, marker=marker, markersize=4, markevery=[0])
        left.plot(*minimum.x, "*", color="white", markeredgecolor="black", markersize=12, zorder=3)
        right.plot(restarts[found], values[found], marker, color=color)
    right.step(
        restarts, np.minimum.accumulate(values), "k", where="post", zorder=1, label="best so far"
    )
    right.set(xlabel="restart", ylabel="f at the end", title="Keep the best", ymargin=0.15)
    right.legend(loc="center right", fontsize="small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
