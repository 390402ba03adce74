"""The gap between true and empirical risk falls as 1/√m. The excess risk can fall as 1/m."""

import matplotlib.pyplot as plt
import numpy as np

from minigrad import optim, plot, problems

SAMPLE_SIZES = np.array([64, 256, 1024, 4096, 16384])


def measure_risks(m, rng):
    """Fit a line to m noisy rows. X is standard normal, so the true risk has a closed form."""
    X, true_weights = rng.standard_normal((m, 3)), np.ones(3)
    y = X @ true_weights + rng.standard_normal(m)
    w = optim.solve_cg(X.T @ X, X.T @ y).x
    excess = 0.5 * np.sum((w - true_weights) ** 2)  # over the minimum true risk, which is ½
    return abs(0.5 + excess - problems.LeastSquares(X, y)(w).item()), excess


def compute_results(seed=0):
    rng = np.random.default_rng(seed)
    return np.array(
        [np.mean([measure_risks(m, rng) for _ in range(100)], 0) for m in SAMPLE_SIZES]
    ).T


def draw_figure(results):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    lines = [
        ("|true risk − empirical risk|", 0.5, "1/√m"),
        ("true risk − the best possible", 1, "1/m"),
    ]
    for values, (name, power, law), color in zip(results, lines, plot.COLORS):
        ax.loglog(SAMPLE_SIZES, values, "o", color=color, label=name)
        ax.loglog(
            SAMPLE_SIZES,
            np.mean(values * SAMPLE_SIZES**power) / SAMPLE_SIZES**power,
            ":",
            color=color,
            label=law,
        )
    ax.set(xlabel="rows m", ylabel="mean over 100 samples", title="Least squares on m rows")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
