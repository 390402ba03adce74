"""On non-quadratic functions Fletcher-Reeves can stall, while Polak-Ribière restarts itself."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

ROSENBROCK = problems.Rosenbrock()
METHODS = {
    "Fletcher-Reeves": {"method": "cg", "beta": "fletcher-reeves"},
    "Polak-Ribière": {"method": "cg", "beta": "polak-ribiere"},
}


def compute_results(seeds=15):
    standard_start = {name: mg.minimize(ROSENBROCK, **options) for name, options in METHODS.items()}
    random_starts = mg.compare(
        ROSENBROCK, METHODS, x0=lambda rng: rng.uniform(-2, 2, 2), seeds=seeds, max_iter=150
    )
    return standard_start, random_starts


def draw_figure(results):
    standard_start, random_starts = results
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    paths = {f"{name}, {run.nit} steps": run for name, run in standard_start.items()}
    plot.trajectories(ROSENBROCK, paths, resolution=400, ax=left)
    left.set_title("Rosenbrock's valley")
    random_starts.plot(minimum=0, ax=right).set_title("From 15 random starts: median and range")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
