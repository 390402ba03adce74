"""The faster a loss grows around its minimum, the faster SGD can converge.

Σ|x|ᵖ/p has the Hölderian error bound with γ = 1/p, and with noise on its gradient it meets the
Bernstein condition with exponent 2/p. Both give the rate T^(-p/(2p - 2)).
"""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems, schedules

POWERS = [2, 3, 6]


def compute_exponent(p):
    return p / (2 * p - 2)


def run_sgd(p, decay, seed=0):
    """SGD on Σ|x|ᵖ/p, with a rate that falls as k^(-decay)."""
    noise = np.random.default_rng(seed).uniform(-1, 1, (100, 100))
    loss = problems.FiniteSum(
        lambda x, noise: (mg.abs(x) ** p).sum() / p + (noise @ x).mean(), noise - noise.mean(0)
    )
    lr = schedules.InverseTime(0.2, steps=8, power=decay)
    options = {"batch_size": 1, "sampling": "replacement", "max_iter": 3000, "tol": 0}
    return mg.minimize(loss, np.ones(100), "sgd", lr=lr, seed=seed, compile=True, **options)


def compute_results(seed=0):
    return {p: run_sgd(p, compute_exponent(p), seed) for p in POWERS}


def draw_figure(runs):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.8), layout="constrained")
    x = np.linspace(-0.9, 0.9, 200)
    for p, color in zip(POWERS, plot.COLORS):
        left.plot(x, np.abs(x) ** p / p, color=color, label=f"p = {p}")
    left.set(xlabel="x", ylabel="|x|ᵖ / p", title="Growth around the minimum")
    left.legend(fontsize="small")
    theory = {f"p = {p}": -compute_exponent(p) for p in POWERS}
    relative_losses = {f"p = {p}": run.trace.loss / run.trace.loss[0] for p, run in runs.items()}
    plot.convergence(relative_losses, power=theory, ax=right)
    right.set(ylabel="loss / loss at the start", title="SGD, with the decay that suits each")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
