"""Along a search direction, the Wolfe conditions accept steps that are neither long nor short."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

ROSENBROCK = problems.Rosenbrock()


def compute_results():
    return mg.minimize(ROSENBROCK, method="lbfgs"), mg.minimize(ROSENBROCK, method="cg")


def draw_figure(runs):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.8), layout="constrained")
    plot.line_search(ROSENBROCK, runs[0], step=6, c2=0.9, ax=left).set_title(
        "L-BFGS takes a rough step"
    )
    plot.line_search(ROSENBROCK, runs[1], step=6, c2=0.1, ax=right).set_title(
        "CG needs a close one"
    )
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
