"""Choosing a rate: take 100 steps with each candidate, from the same start."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import datasets, nn, optim


def compute_results(seed=0):
    mg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    trainer = mg.Trainer(model, optim.SGD(model.parameters()), batch_size=128, seed=seed)
    X, y = (part[: 14 * 128] for part in datasets.digits())
    return mg.probe_rates(trainer, X, y, rates=[0.03, 0.1, 0.2, 0.5, 1, 2, 5])


def draw_figure(probe):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 6.2), layout="constrained")
    probe.plot("steps", ax=left).set_title("SGD on digits, at each rate")
    probe.plot("rate", ax=right).set_title("Where each rate got to")
    for ax, column_count in (left, 3), (right, 1):
        ax.legend(
            fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=column_count
        )
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
