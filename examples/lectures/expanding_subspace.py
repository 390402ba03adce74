"""Each gradient of CG is orthogonal to all the earlier directions, and not only to the last."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import optim, problems

QUADRATIC = problems.Quadratic(np.linspace(1, 20, 8), minimizer=np.ones(8), seed=0)
STEPS = 7  # after the eighth, CG's gradient is zero


def compute_results():
    """For each method, the point after each step, and |cos| of the angle of gₖ and pᵢ at [k-1,
    i]."""
    options = {"line_search": "exact", "max_iter": STEPS}
    runs = {
        "Steepest descent": mg.minimize(QUADRATIC, method="steepest-descent", **options),
        "Conjugate gradients": optim.solve_cg(QUADRATIC.A, QUADRATIC.b, QUADRATIC.x0),
    }
    results = {}
    for name, run in runs.items():
        x = run.trace.x[: STEPS + 1]
        g, p = x[1:] @ QUADRATIC.A - QUADRATIC.b, np.diff(x, axis=0)
        norms = np.outer(np.linalg.norm(g, axis=1), np.linalg.norm(p, axis=1))
        results[name] = x, np.abs(g @ p.T) / norms
    return results


def draw_figure(results):
    figure, axes = plt.subplots(1, 2, figsize=(12, 5.2), layout="constrained")
    i, k = np.arange(STEPS), np.arange(1, STEPS + 1)
    for ax, (name, (_, cosines)) in zip(axes, results.items()):
        earlier = np.ma.masked_where(i >= k[:, None], cosines)
        mesh = ax.pcolormesh(i, k, earlier, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
        for row, column in zip(*np.tril_indices(STEPS)):
            value = cosines[row, column]
            text, color = "0" if value < 1e-6 else f"{value:.2f}", "white" if value > 0.55 else "k"
            ax.text(column, row + 1, text, color=color, size="small", ha="center", va="center")
        ax.set(xlabel="earlier direction i", ylabel="gradient after k steps", title=name)
        ax.set(xticks=i, yticks=k, facecolor="0.85")
        ax.invert_yaxis()
    figure.colorbar(mesh, ax=axes, label="|cosine| of their angle")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
