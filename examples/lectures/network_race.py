"""SGD, Adam, L-BFGS and Hessian-free optimization on one network, by steps and by rows."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import datasets, nn, schedules

STEPS = 24_000  # 1500 epochs of 16 batches
METHODS = {
    "SGD": {"method": "sgd", "lr": schedules.LinearDecay(0.1, STEPS), "max_steps": STEPS},
    "Adam": {"method": "adam", "lr": schedules.LinearDecay(0.003, STEPS), "max_steps": STEPS},
    "L-BFGS": {"method": "lbfgs", "max_steps": 400},
    "Hessian-free": {
        "method": "newton-cg",
        "curvature": "gauss-newton",
        "max_inner": 30,
        "max_steps": 150,
    },
}


def create_network():
    return nn.Sequential(
        nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    )


def compute_results(seeds=3):
    data = datasets.noisy_regression(512, noise=0)
    return mg.compare(create_network, METHODS, data=data, loss=nn.mse_loss, seeds=seeds)


def draw_figure(comparison):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.2), layout="constrained")
    comparison.plot("steps", logx=True, ax=left).set_title("Fitting a sine: by steps")
    comparison.plot("epochs", logx=True, ax=right).set_title("By rows processed")
    left.get_legend().remove()
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
