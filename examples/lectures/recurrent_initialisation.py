"""A recurrent net multiplies by one matrix at every step, so its spectral radius must be near 1."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import nn, optim, plot

LENGTH, FEATURES, UNITS = 24, 4, 32
RADII = {"radius 0.3": 0.3, "radius 1.1": 1.1, "radius 4": 4.0}


class Recall(nn.Module):
    def __init__(self, recurrent_weights):
        self.rnn = nn.RNN(FEATURES, UNITS, bias=False, batch_first=True)
        self.output = nn.Linear(UNITS, FEATURES)
        self.rnn.weight_hh_l0.data[...] = recurrent_weights

    def forward(self, x):
        return self.output(self.rnn(x)[0][:, -1])


def compute_results(seed=0):
    """The task is to output the first input, after 23 steps of noise. For each start: the norm of
    the gradient with respect to each input, the latest first; and the history."""
    rng = np.random.default_rng(seed)
    X = (0.05 * rng.standard_normal((512, LENGTH, FEATURES))).astype(np.float32)
    X[:, 0] = y = rng.standard_normal((512, FEATURES)).astype(np.float32)
    random = rng.standard_normal((UNITS, UNITS))
    random /= np.abs(np.linalg.eigvals(random)).max()
    starts = {name: radius * random for name, radius in RADII.items()}
    starts["constant, radius 1.1"] = np.full((UNITS, UNITS), 1.1 / UNITS)
    results = {}
    for name, weights in starts.items():
        mg.manual_seed(seed)
        model = Recall(weights)
        gradient = mg.grad(lambda x, model=model: nn.mse_loss(model(x), y))(X).numpy()
        optimizer = optim.SGD(model.parameters(), lr=0.003, momentum=0.9)
        trainer = mg.Trainer(
            model, optimizer, nn.mse_loss, seed=seed, clip_grad_norm=5.0, compile=True
        )
        history = trainer.fit(X, y, epochs=60, progress=False)
        results[name] = np.linalg.norm(gradient.astype(np.float64), axis=(0, 2))[::-1], history
    return results


def draw_figure(results):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    plot.convergence({name: norms / norms[0] for name, (norms, _) in results.items()}, ax=left)
    left.set(xlabel="steps back in time", ylabel="relative norm of the gradient")
    left.set(title="At the start", ylim=(1e-13, 1e6))
    plot.convergence({name: history for name, (_, history) in results.items()}, ax=right)
    right.set_title("Learning to recall the first input")
    right.get_legend().remove()
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
