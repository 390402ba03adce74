"""AdaGrad, RMSProp and Adam on a convex problem whose variables have very unequal scales."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import problems

METHODS = {
    "gradient descent": "sgd",  # on all the rows, as the others are
    "AdaGrad": "adagrad",
    "RMSProp": "rmsprop",
    "RMSProp with Nesterov": "rmsprop-nesterov",
    "Adam": "adam",
}
RATES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]


def compute_results(seed=0):
    """Logistic regression, on equally informative features with scales from 0.03 to 10."""
    standard = problems.Logistic.random(rows=200, n=10, seed=seed)
    badly_scaled = problems.Logistic(standard.X * np.geomspace(0.03, 10, 10), standard.y, l2=0)
    methods = {name: {"method": method, "lr": RATES} for name, method in METHODS.items()}
    return mg.compare(badly_scaled, methods, max_iter=200, tol=0).tuned(), badly_scaled.minimum


def draw_figure(results):
    comparison, minimum = results
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    comparison.plot(minimum=minimum, ax=ax)
    ax.lines[-1].set_color("black")  # Adam's default orange is too close to AdaGrad's
    ax.legend(fontsize="small", loc="lower left")
    ax.set_title("Badly scaled logistic regression, at the best rates")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
