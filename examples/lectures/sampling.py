"""The order of the rows matters: shuffling beats independent draws, and dependent rows say less."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import minigrad as mg
from minigrad import plot, problems, schedules

BATCH_SIZE, BATCH_COUNT, EPOCHS = 10, 20, 60
REGRESSION = problems.LeastSquares.random(rows=BATCH_SIZE * BATCH_COUNT, n=20, noise=1.0)
CORRELATIONS, SAMPLE_SIZES = [0, 0.9, 0.99], 4 ** np.arange(7)


def run_sgd(sampling, seed):
    """The excess loss at the end of each epoch, with a rate that falls as 1/k."""
    options = {"batch_size": BATCH_SIZE, "max_iter": EPOCHS * BATCH_COUNT, "tol": 0, "seed": seed}
    lr = schedules.InverseTime(0.2, steps=20)
    run = mg.minimize(REGRESSION, method="sgd", lr=lr, sampling=sampling, **options)
    return run.trace.loss[::BATCH_COUNT] - REGRESSION.minimum


def measure_gradient_errors(correlation, rng):
    """The error of the gradient of mean ½ (w - y)² on m consecutive rows of a time series y, which
    has mean 0, variance 1, and the given correlation between neighbours."""
    noise = rng.standard_normal((300, SAMPLE_SIZES[-1]))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    y = lfilter([1], [1, -correlation], noise)
    compute_gradients = mg.grad(lambda w, y: ((w[:, None] - y) ** 2 / 2).mean(axis=1).sum())
    gradients = [compute_gradients(np.zeros(len(y)), y[:, :m]).numpy() for m in SAMPLE_SIZES]
    return np.sqrt(np.mean(np.square(gradients), axis=1))  # the true gradient at w = 0 is 0


def compute_results(seed=0):
    rng = np.random.default_rng(seed)
    seeds = rng.integers(2**32, size=4)
    losses = {
        name: np.mean([run_sgd(sampling, seed) for seed in seeds], axis=0)
        for name, sampling in {"independent": "replacement", "shuffled": "shuffle"}.items()
    }
    return losses, {c: measure_gradient_errors(c, rng) for c in CORRELATIONS}


def draw_figure(results):
    losses, errors = results
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    plot.convergence(losses, minimum=0, power=-1, ax=left)
    left.set(xlabel="epochs, k", title="Two ways to draw batches")
    for (correlation, error), color, marker in zip(errors.items(), plot.COLORS[2:], "os^"):
        right.loglog(SAMPLE_SIZES, error, color=color, marker=marker, label=f"ρ = {correlation}")
    right.set(xlabel="consecutive rows, m", ylabel="error of the gradient")
    right.set_title("Rows of a time series")
    right.legend(fontsize="small", title="correlation")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
