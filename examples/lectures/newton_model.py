"""Newton's method goes to the minimum of a Taylor model. Damping makes its convergence linear."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot

START = 1.5


def f(x):
    return mg.exp(x) - x


def evaluate_taylor_model(center, x):
    value, slope = mg.value_and_grad(f)(center)
    step = x - center
    return value.item() + slope.item() * step + 0.5 * mg.hessian(f)(center).item() * step**2


def compute_results():
    return {
        lr: mg.minimize(f, START, "newton", lr=lr, max_iter=6 if lr == 1 else 25, tol=0)
        for lr in [1, 0.7, 0.3]
    }


def draw_figure(runs):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.8), layout="constrained")
    x, points = np.linspace(-1, 1.9, 200), runs[1].trace.x
    left.plot(x, f(x).numpy(), "k", label="f = eˣ − x")
    for k, color in zip(range(2), plot.COLORS[3:]):
        x_current, x_next = points[k : k + 2]
        left.plot(
            x, evaluate_taylor_model(x_current, x), "--", color=color, label=f"model at step {k}"
        )
        left.plot(
            [x_next, x_next],
            [evaluate_taylor_model(x_current, x_next), f(x_next).item()],
            ":v",
            color=color,
            markevery=[0],
        )
    left.plot(points[:3], runs[1].trace.loss[:3], "ko")
    left.set(
        xlabel="x", ylabel="f(x)", ylim=(-0.1, 4.5), title="Each step ends at a model's minimum"
    )
    left.legend(fontsize="small", loc="lower center", ncols=2)
    labelled_runs = {f"η = {lr}": run for lr, run in runs.items()}
    plot.convergence(labelled_runs, minimizer=0, rate={"η = 0.7": 0.3, "η = 0.3": 0.7}, ax=right)
    right.set_title("A damped step leaves 1 − η of the error")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
