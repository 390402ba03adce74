"""At a constant rate SGD stalls at a noise floor. A decaying rate lowers that floor."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems, schedules

REGRESSION = problems.LeastSquares.random(rows=1000, n=50, noise=1.0)
STEPS = 4000
RATES = {
    "constant": 0.6,
    "linear decay to 1%": schedules.LinearDecay(0.6, steps=100),
    "1/k": schedules.InverseTime(0.6, steps=3),
}


def compute_results(seed=0):
    options = {"batch_size": 128, "sampling": "replacement", "max_iter": STEPS, "tol": 0}
    return {
        name: mg.minimize(REGRESSION, method="sgd", lr=lr, seed=seed, **options)
        for name, lr in RATES.items()
    }


def draw_figure(runs):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.8), layout="constrained")
    plot.schedules(RATES, STEPS, log=True, ax=left).set(title="The rate", xscale="log")
    plot.convergence(runs, minimum=REGRESSION.minimum, power={"1/k": -1}, ax=right)
    right.set_title("The loss follows it down")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
