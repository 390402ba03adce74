"""Under gradient descent a network's top curvature rises to 2/η, and stays there."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import datasets, nn, optim, plot

PIXELS, LABELS = (part[:200] for part in datasets.digits())
X, Y = PIXELS - PIXELS.mean(0), np.eye(10)[LABELS]
RATES, STEPS = [2, 3], 2000


def train_network(lr, seed, name, every):
    """The steps and the values of one recorded quantity."""
    mg.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(64, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 10)
    )
    optimizer = optim.SGD(model.parameters(), lr=lr)
    trainer = mg.Trainer(model, optimizer, nn.mse_loss, batch_size=None, seed=seed)
    history = trainer.fit(X, Y, max_steps=STEPS, record=[name], record_every=every, progress=False)
    return history.records["step"], history.records[name]


def compute_results(seed=0):
    return {
        lr: (train_network(lr, seed, "loss", 1), train_network(lr, seed, "top_eigenvalue", 40))
        for lr in RATES
    }


def draw_figure(results):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    for (lr, (losses, eigenvalues)), color in zip(results.items(), plot.COLORS):
        left.plot(*eigenvalues, color=color, label=f"η = {lr}")
        left.axhline(
            2 / lr, color=color, linestyle="--", linewidth=1.2, label=f"2/η = {2 / lr:.2g}"
        )
        right.semilogy(*losses, color=color, linewidth=1, label=f"η = {lr}")
    left.set(
        xlabel="steps",
        ylabel="λmax of the Hessian",
        ylim=(0.3, 1.2),
        title="The curvature rises to 2/η",
    )
    right.set(xlabel="steps", ylabel="loss", title="The loss falls, but not at every step")
    left.legend(fontsize="small", ncols=2, loc="lower right")
    right.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
