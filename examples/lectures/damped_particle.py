"""Momentum is a particle in the potential εf, with the viscous friction 1 - α."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

import minigrad as mg
from minigrad import plot

RATE, STEPS = 0.01, 150
ALPHAS = {"overdamped": 0.5, "critical": (1 - np.sqrt(RATE)) ** 2, "underdamped": 0.95}


def double_well(x):
    return (x**2 - 1) ** 2 / 4 - 0.1 * x


def simulate_particle(alpha):
    """Solve m x″ = -(1 - α) x′ - ε x. With m = (1 + α)/2, its central differences are momentum."""

    def compute_derivative(time, state):
        x, speed = state
        return speed, (-(1 - alpha) * speed - RATE * x) / ((1 + alpha) / 2)

    times = np.arange(STEPS + 1)
    return solve_ivp(compute_derivative, (0, STEPS), [1, -RATE / 2], t_eval=times, rtol=1e-6).y[0]


def compute_results():
    options = {"method": "momentum", "lr": RATE, "max_iter": STEPS, "tol": 0}
    springs = {
        name: (
            mg.minimize(lambda x: x**2 / 2, 1.0, momentum=alpha, **options).trace.x,
            simulate_particle(alpha),
        )
        for name, alpha in ALPHAS.items()
    }
    wells = {v: mg.minimize(double_well, -1.3, initial_velocity=v, **options) for v in [0, 0.25]}
    return springs, wells


def draw_figure(results):
    springs, wells = results
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    for (name, (iterates, particle)), color in zip(springs.items(), plot.COLORS):
        left.plot(particle, color=color, label=f"α = {ALPHAS[name]:.2g}: {name}")
        left.plot(iterates, "o", color=color, markersize=5, markevery=5)
    left.set(xlabel="steps, or time", ylabel="x", title="Momentum (dots) and a particle (lines)")
    left.legend(fontsize="small")
    runs = {f"initial velocity {v}": run for v, run in wells.items()}
    plot.trajectories(double_well, runs, (-1.6, 1.6), ax=right).set_title("Two wells, α = 0.9")
    for run, color in zip(wells.values(), plot.COLORS):
        right.plot(run.x, run.fun, "o", color=color, markersize=13, markeredgecolor="black")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
