"""Momentum α converges along an eigenvector with curvature λ exactly if 0 < ηλ < 2 + 2α."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems

CURVATURES = np.linspace(0.02, 4.2, 150)  # each is one variable of a single quadratic, and η = 1
ALPHAS = np.linspace(0, 0.99, 50) ** 2


def compute_results():
    """The factor by which a step multiplies the error, for each α and ηλ."""
    quadratic, factors = problems.Quadratic(CURVATURES), []
    for alpha in ALPHAS:
        x = mg.minimize(quadratic, method="sgd", lr=1, momentum=alpha, max_iter=100, tol=0).trace.x
        early, late = np.abs(x[30:50]).max(0), np.abs(x[80:100]).max(0)  # oscillation amplitudes
        factors.append((late / early) ** (1 / 50))
    return np.array(factors)


def draw_figure(factors):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    bands = ax.contourf(CURVATURES, ALPHAS, factors, np.linspace(0, 1, 11), cmap="Blues_r")
    figure.colorbar(bands, label="measured factor on the error, per step")
    ax.plot(2 + 2 * ALPHAS, ALPHAS, color=plot.COLORS[1], linewidth=3, label="ηλ = 2 + 2α")
    ax.plot((1 - np.sqrt(ALPHAS)) ** 2, ALPHAS, "k--", label="ηλ = (1 ± √α)²")
    ax.plot((1 + np.sqrt(ALPHAS)) ** 2, ALPHAS, "k--")
    ax.text(1.55, 0.62, "oscillates,\nwith the factor √α", ha="center")
    ax.text(3.65, 0.4, "diverges", ha="center")
    ax.set(xlabel="rate × curvature, ηλ", ylabel="momentum α", title="Where momentum converges")
    ax.set_xlim(0, CURVATURES[-1])
    ax.legend(loc="lower right", fontsize="small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
