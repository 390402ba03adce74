"""The plain Newton step seeks a zero gradient, so a saddle attracts it."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

SADDLE = problems.Saddle()


def compute_results():
    start = [1.8, 0.3]
    return {
        "Newton, fixed step 0.5": mg.minimize(SADDLE, start, "newton", lr=0.5),
        "Newton, safeguarded": mg.minimize(SADDLE, start, "newton"),
        "gradient descent": mg.minimize(SADDLE, start, "sgd", lr=0.2),
    }


def draw_figure(runs):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    plot.trajectories(SADDLE, runs, [(-1, 3), (-1.3, 1.3)], levels=24, ax=ax)
    ax.annotate("saddle", (0, 0), (-8, 0), textcoords="offset points", ha="right", va="center")
    ax.set_title("Two minima and a saddle")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
