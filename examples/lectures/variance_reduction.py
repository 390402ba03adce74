"""SVRG has SGD's cheap steps and gradient descent's linear convergence."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import problems, schedules

ROWS, BATCH_SIZE, EPOCHS = 200, 4, 40
STEPS = EPOCHS * ROWS // BATCH_SIZE
STANDARD = problems.Logistic.random(ROWS, n=10)
LOGISTIC = problems.Logistic(STANDARD.X * np.geomspace(0.3, 1, 10), STANDARD.y, l2=0.01)
STOCHASTIC = {"batch_size": BATCH_SIZE, "sampling": "replacement", "max_iter": STEPS}
METHODS = {
    "gradient descent": {"method": "sgd", "lr": 5.0, "max_iter": EPOCHS},
    "SGD, constant rate": {"method": "sgd", "lr": 0.5, **STOCHASTIC},
    "SGD, rate 1/k": {"method": "sgd", "lr": schedules.InverseTime(0.5, 100), **STOCHASTIC},
    # Each step takes two gradients, and every 100 steps there is one on all rows.
    "SVRG": {"method": "svrg", "lr": 0.5, **STOCHASTIC, "max_iter": int(STEPS / 2.5)},
}


def compute_results(seeds=3):
    return mg.compare(LOGISTIC, METHODS, seeds=seeds, tol=0)


def draw_figure(comparison):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    comparison.plot("work", minimum=LOGISTIC.minimum, ax=left)
    left.set(xlabel="gradients", title="Counting gradients of any size")
    comparison.plot("epochs", minimum=LOGISTIC.minimum, ax=right).set_title("Counting their rows")
    left.get_legend().remove()
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
