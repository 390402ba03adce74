"""Nesterov's method takes the gradient after the momentum step, which reduces overshooting."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

QUADRATIC = problems.Quadratic([1, 8])
RATE, ALPHA = 0.06, 0.9


def compute_results():
    options = {"lr": RATE, "momentum": ALPHA, "max_iter": 40, "tol": 0}
    runs = {
        "classical": mg.minimize(QUADRATIC, [-4, 1.5], "momentum", **options),
        "Nesterov": mg.minimize(QUADRATIC, [-4, 1.5], "nesterov", **options),
    }
    # Both take the same first step. They differ from the second.
    start, theta = runs["classical"].trace.x[:2]
    momentum_step = ALPHA * (theta - start)
    gradient_steps = {
        "classical": -RATE * mg.grad(QUADRATIC)(theta).numpy(),
        "Nesterov": -RATE * mg.grad(QUADRATIC)(theta + momentum_step).numpy(),
    }
    return runs, theta, momentum_step, gradient_steps


def draw_figure(results):
    runs, theta, momentum_step, gradient_steps = results
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(12, 5.2), width_ratios=[2, 3], layout="constrained"
    )

    def draw_arrow(start, vector, color, label, width=0.008):
        left.quiver(
            *start, *vector, color=color, width=width, angles="xy", scale_units="xy", scale=1
        )
        left.plot([], [], color=color, linewidth=200 * width, label=label)

    plot.contours(QUADRATIC, [(-3.95, -2.45), (-0.4, 0.95)], ax=left).set_title("The second step")
    draw_arrow(theta, momentum_step, "black", "αv")
    for (name, gradient_step), color, point in zip(
        gradient_steps.items(), plot.COLORS, ["θ", "θ + αv"]
    ):
        draw_arrow(theta + momentum_step, gradient_step, color, f"−ε∇f({point})", width=0.005)
        draw_arrow(theta, momentum_step + gradient_step, color, f"{name} step", width=0.011)
    left.locator_params(nbins=4)
    left.annotate("θ", theta, xytext=(-12, 2), textcoords="offset points")
    left.legend(fontsize="small", loc="upper right")
    plot.trajectories(QUADRATIC, runs, [(-4.5, 2.5), (-2, 2)], ax=right).set_title("Forty steps")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
