"""Exact line searches turn at right angles and zigzag. Conjugate directions finish in n steps."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import optim, plot, problems

A, B = np.array([[3.0, 2.0], [2.0, 6.0]]), np.array([2.0, -8.0])  # Shewchuk's example
QUADRATIC, START = problems.Quadratic.from_matrix(A, B), [-2.0, -2.0]


def compute_results():
    return {
        "steepest descent": mg.minimize(
            QUADRATIC, START, "steepest-descent", line_search="exact", max_iter=12
        ),
        "conjugate directions, from the axes": optim.conjugate_directions(
            A, B, START, [[0, 1], [1, 0]]
        ),
        "conjugate gradients": optim.solve_cg(A, B, START),
    }


def draw_figure(runs):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")
    for ax, (name, run) in zip(axes, runs.items()):
        plot.trajectories(QUADRATIC, run.trace.x, [(-2.6, 3), (-3.8, 0.8)], ax=ax).set_title(name)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
