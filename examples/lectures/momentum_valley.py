"""In a narrow valley the gradient oscillates. Momentum accumulates its consistent component."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

VALLEY = problems.Quadratic([1, 40])
RATE, ALPHA = 0.048, 0.5  # plain descent diverges from the rate 2/40
BOUNDS = [(-10.8, 2), (-2, 2)]


def compute_results():
    options = {"lr": RATE, "max_iter": 25, "tol": 0}
    return {
        "gradient descent": mg.minimize(VALLEY, [-10, 1.5], "sgd", **options),
        f"momentum {ALPHA}": mg.minimize(VALLEY, [-10, 1.5], "sgd", momentum=ALPHA, **options),
    }


def draw_figure(runs):
    figure, axes = plt.subplots(2, 1, figsize=(9, 6.75), layout="constrained")
    for ax, (name, run) in zip(axes, runs.items()):
        plot.trajectories(VALLEY, run.trace.x, BOUNDS, gradients=10, ax=ax)
        ax.set_title(f"25 steps of {name}")
    figure.get_layout_engine().set(hspace=0.08)
    return figure


def save_animation(runs, file):
    _, ax = plt.subplots(figsize=(10, 4.2), layout="constrained")
    plot.animate(VALLEY, runs, file, bounds=BOUNDS, fps=6, dpi=64, ax=ax)


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
