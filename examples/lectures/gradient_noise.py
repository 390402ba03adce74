"""A mini-batch's gradient is unbiased, and its error falls as 1/√(batch size)."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems

REGRESSION = problems.LeastSquares.random(rows=2000, noise=1.0, seed=1)
BATCH_SIZES = [1, 4, 16, 64, 256, 1024]


def compute_results(seed=0):
    rng, w = np.random.default_rng(seed), REGRESSION.x0

    def estimate_gradient(size):
        rows = rng.integers(REGRESSION.rows, size=size)
        return mg.grad(lambda w: REGRESSION.batch(w, rows))(w).numpy()

    exact = mg.grad(REGRESSION)(w).numpy()
    estimates = {
        size: np.array([estimate_gradient(size) for _ in range(150)]) for size in BATCH_SIZES
    }
    errors = [np.sqrt(((g - exact) ** 2).sum(1).mean()) for g in estimates.values()]
    return exact, estimates, np.array(errors)


def draw_figure(results):
    exact, estimates, errors = results
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.8), layout="constrained")
    for size, color, marker in zip([4, 16, 256], plot.COLORS, "os^"):
        left.scatter(*estimates[size].T, s=10, c=color, marker=marker, label=f"batches of {size}")
    left.plot(*exact, "k+", markersize=14, label="all the rows")
    left.set(xlabel="∂f/∂w₁", ylabel="∂f/∂w₂", title="Estimates of one gradient")
    left.set_xlim(left=-6.3)
    left.legend(fontsize="small", loc="upper left")
    right.loglog(BATCH_SIZES, errors, "o", color=plot.COLORS[0], label="measured")
    right.loglog(
        BATCH_SIZES,
        errors[-1] * np.sqrt(BATCH_SIZES[-1] / np.array(BATCH_SIZES)),
        "k:",
        label="1/√m",
    )
    right.set(xlabel="batch size m", ylabel="root mean square error", title="Their error")
    right.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
