"""The likelihood, the cross-entropy and the KL divergence have the same optimum."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import nn, plot

TOSSES = np.array([1.0, 1, 0, 1, 1, 1, 0, 1, 0, 1])  # 1 is heads
P = TOSSES.mean()  # the empirical distribution's probability of heads
ENTROPY = -P * np.log(P) - (1 - P) * np.log(1 - P)
Q = np.linspace(0.05, 0.98, 94)  # the model's probability of heads


def compute_loss(logit):
    return nn.binary_cross_entropy_with_logits(logit * np.ones(len(TOSSES)), TOSSES)


def compute_results():
    """The likelihood and the loss at each of `Q`, and gradient descent on the loss."""
    likelihood = np.where(TOSSES, Q[:, None], 1 - Q[:, None]).prod(1)
    losses = np.array([compute_loss(mg.tensor(logit)).item() for logit in np.log(Q / (1 - Q))])
    return likelihood, losses, mg.minimize(compute_loss, -2.0, "sgd", lr=1.5, max_iter=30)


def draw_figure(results):
    likelihood, losses, run = results
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    left.plot(Q, 1000 * likelihood, color=plot.COLORS[0])
    left.set(ylabel="likelihood × 1000", title="A coin shows 7 heads in 10 tosses")
    right.plot(Q, losses, color=plot.COLORS[0], label="cross-entropy H(p, q)")
    right.fill_between(Q, ENTROPY, losses, color=plot.COLORS[0], alpha=0.2, label="KL(p ‖ q)")
    right.axhline(ENTROPY, color="black", linestyle="--", label="entropy H(p)")
    iterates = mg.sigmoid(run.trace.x).numpy()
    right.plot(iterates, run.trace.loss, "o", color=plot.COLORS[1], label="gradient descent")
    right.set(ylabel="loss = −log likelihood / 10", ylim=(0, 2.2), title="The same, as a loss")
    right.legend(fontsize="small", loc=(0.2, 0.64), framealpha=1)
    for ax in left, right:
        ax.axvline(P, color="0.4", linestyle=":")
        ax.set(xlabel="the model's probability of heads, q", xlim=(0, 1), xticks=[0, 0.5, P, 1])
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
