"""Gradient descent with a step that is too small, right, and too large."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

QUADRATIC = problems.Quadratic([1, 5])  # it converges for η < 2/5, and fastest at η = 2/(1 + 5)
RATES = {"too small": 0.03, "right": 1 / 3, "too large": 0.42}


def compute_results():
    return {
        name: mg.minimize(QUADRATIC, [-2.5, 0.7], "sgd", lr=lr, max_iter=20, tol=0)
        for name, lr in RATES.items()
    }


def draw_figure(runs):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")
    for ax, (name, run) in zip(axes, runs.items()):
        plot.trajectories(QUADRATIC, run.trace.x, [(-3, 1.5), (-1.8, 1.8)], ax=ax)
        ax.set_title(f"{name}: η = {RATES[name]:.2f}")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
