"""On a constant slope, momentum α speeds up until its step is 1/(1 - α) times the plain one."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot

RATE = 0.01


def compute_results():
    """For each α, the length of every step, in units of rate × gradient."""
    options = {"lr": RATE, "max_iter": 1000, "tol": 0}
    return {
        alpha: mg.minimize(lambda x: -x, 0.0, "sgd", momentum=alpha, **options).trace.step_norm[1:]
        / RATE
        for alpha in [0, 0.5, 0.9, 0.99]
    }


def draw_figure(speeds):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    for (alpha, speed), color in zip(speeds.items(), plot.COLORS):
        ax.loglog(np.arange(1, len(speed) + 1), speed, color=color, label=f"α = {alpha}")
        ax.axhline(1 / (1 - alpha), color=color, linestyle=":")
    ax.set(xlabel="steps", ylabel="step length / (rate × gradient)")
    ax.set_title("The speed tends to 1/(1 − α), dotted")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
