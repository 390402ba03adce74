"""The rates of convergence, each on a problem where it holds."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems, schedules

# Curvatures over eight decades: for a million steps, it is convex but not strongly so.
ILL_CONDITIONED = problems.Quadratic(np.geomspace(1e-8, 1, 100))
QUADRATIC = problems.Quadratic(np.linspace(1, 10, 20))


def noisy_l1_norm(x, noise):
    """Σ|x|, with noise on the gradient of each row."""
    return mg.abs(x).sum() + (noise @ x).mean()


def run_sublinear_methods(seed=0):
    noise = np.random.default_rng(seed).standard_normal((100, 100))
    noisy = problems.FiniteSum(noisy_l1_norm, noise - noise.mean(0))
    options = {"max_iter": 2000, "tol": 0, "compile": True, "seed": seed}
    momentum, lr = schedules.NesterovMomentum(), schedules.InverseTime(0.3, steps=1, power=0.5)
    return {
        "SGD, not smooth": mg.minimize(
            noisy,
            np.full(100, 0.3),
            "sgd",
            lr=lr,
            batch_size=1,
            sampling="replacement",
            **options,
        ),
        "gradient descent, smooth": mg.minimize(ILL_CONDITIONED, method="sgd", lr=1, **options),
        "Nesterov, smooth": mg.minimize(
            ILL_CONDITIONED, method="nesterov", lr=1, momentum=momentum, **options
        ),
    }


def compute_results():
    linear = mg.minimize(QUADRATIC, method="sgd", lr=2 / 11, max_iter=100, tol=0)
    newton = mg.minimize(lambda x: mg.exp(x) - x, 1.5, "newton", lr=1, max_iter=6, tol=0)
    return run_sublinear_methods(), linear, newton


def draw_figure(results):
    sublinear, linear, newton = results
    figure, axes = plt.subplots(
        1, 3, figsize=(12, 6.75), width_ratios=[3, 2, 2], layout="constrained"
    )
    plot.convergence(sublinear, minimum=0, power=dict(zip(sublinear, [-0.5, -1, -2])), ax=axes[0])
    plot.convergence(
        {"gradient descent": linear}, minimizer=QUADRATIC.minimizer, rate=9 / 11, ax=axes[1]
    )
    plot.convergence({"Newton on eˣ − x": newton}, minimizer=0, ax=axes[2])
    for ax, title in zip(
        axes, ["Convex: sublinear", "Strongly convex: linear", "Newton: quadratic"]
    ):
        ax.set_title(title)
        ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2))
    # Each run beside its theory, so that the legend fits under the panel.
    handles, _ = axes[0].get_legend_handles_labels()
    axes[0].legend(
        handles=handles[::2] + handles[1::2],
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.45, -0.2),
        ncols=2,
        columnspacing=0.8,
        handlelength=1.2,
    )
    axes[2].set_xticks([0, 2, 4, 6])
    figure.get_layout_engine().set(h_pad=0.12)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
