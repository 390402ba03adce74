"""On a quadratic, stopping gradient descent after k steps is much like an L2 penalty of 1/(kη)."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import optim, plot, problems

QUADRATIC = problems.Quadratic([1, 8], minimizer=[3, 2])
RATE = 0.01
MARKED_STEPS = [5, 15, 50, 150]


def compute_results():
    """Row k - 1 of each: the point after k steps, and the minimum under the matching penalty."""
    stopped = mg.minimize(QUADRATIC, [0, 0], "sgd", lr=RATE, max_iter=600, tol=0).trace.x[1:]
    weights = 1 / (RATE * np.arange(1, len(stopped) + 1))
    penalised = [
        optim.solve_cg(QUADRATIC.A + weight * np.eye(2), QUADRATIC.b).x for weight in weights
    ]
    return stopped, np.array(penalised)


def draw_figure(results):
    stopped, penalised = results
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    paths = {
        "gradient descent, stopped at step k": stopped,
        "minimum with the L2 weight 1/(kη)": penalised,
    }
    paths = {name: np.vstack([[0, 0], path]) for name, path in paths.items()}
    plot.trajectories(QUADRATIC, paths, [(-0.6, 3.5), (-0.3, 2.6)], ax=ax)
    for k in MARKED_STEPS:
        ax.plot(*np.transpose([stopped[k - 1], penalised[k - 1]]), "ko:", markersize=4, linewidth=1)
        ax.annotate(f"k = {k}", stopped[k - 1], (-5, 5), textcoords="offset points", ha="right")
    ax.set(xlabel="w₁", ylabel="w₂", title="Two ways to keep the weights small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
