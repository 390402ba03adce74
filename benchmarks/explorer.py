"""Time the explorer's redraw of 200 steps, in Matplotlib's default backend (Agg without a display).

python benchmarks/explorer.py
"""

import statistics
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np

from minigrad import plot, problems

METHODS = {"momentum": {"lr": 5e-4}, "adam": {"lr": 0.05}, "lbfgs": {}}


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def measure_redraw(explorer, change, values):
    """Return the median milliseconds from `change(value)` until the canvas shows the result."""
    seconds = []
    for value in values:
        start_time = perf_counter()
        change(value)
        explorer.figure.canvas.flush_events()
        seconds.append(perf_counter() - start_time)
    return 1000 * statistics.median(seconds)


if __name__ == "__main__":
    for name, f in {
        "built-in problem": problems.Rosenbrock(),
        "plain function": rosenbrock,
    }.items():
        explorer = plot.explore(f, METHODS, [-1.2, 1], bounds=[(-2, 2), (-1, 3)])
        explorer.figure.canvas.draw()
        if explorer.figure.canvas.required_interactive_framework:
            plt.pause(0.5)
        rates, starts = np.linspace(1e-4, 9e-4, 40), np.linspace([-1.2, 1], [0.5, 1], 40)
        slider = measure_redraw(explorer, explorer.sliders["momentum"]["lr"].set_val, rates)
        drag = measure_redraw(explorer, explorer.set_start, starts)
        print(
            f"{plt.get_backend()}, {name}: slider {slider:.0f} ms, start of 3 methods {drag:.0f} ms"
        )
