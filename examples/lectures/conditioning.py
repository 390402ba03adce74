"""Iterations against the condition number κ: in proportion to κ, or to √κ."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import optim, plot, problems

KAPPAS = np.array([10, 30, 100, 300, 1000])


def count_iterations(kappa):
    """Count the iterations to reduce the error by 1e4, with optimal hyperparameters."""
    quadratic = problems.Quadratic(np.linspace(1, kappa, 400), minimizer=np.ones(400))
    start, root = np.zeros(400), np.sqrt(kappa)

    def has_converged(x):
        return np.linalg.norm(x - 1) < 1e-4 * np.linalg.norm(start - 1)

    def count_sgd_iterations(**options):
        return mg.minimize(quadratic, start, "sgd", tol=0, callback=has_converged, **options).nit

    return {
        "gradient descent": count_sgd_iterations(lr=2 / (1 + kappa)),
        "momentum": count_sgd_iterations(
            lr=(2 / (1 + root)) ** 2, momentum=((root - 1) / (root + 1)) ** 2
        ),
        "conjugate gradients": [
            has_converged(x) for x in optim.solve_cg(quadratic.A, quadratic.b).trace.x
        ].index(True),
    }


def compute_results():
    rows = [count_iterations(kappa) for kappa in KAPPAS]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def draw_figure(counts):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    for (name, count), color, marker in zip(counts.items(), plot.COLORS, "os^"):
        slope = np.polyfit(np.log(KAPPAS), np.log(count), 1)[0]
        ax.loglog(KAPPAS, count, marker=marker, color=color, label=f"{name}: slope {slope:.2f}")
    ax.set(xlabel="condition number κ", ylabel="iterations", title="The price of ill-conditioning")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
