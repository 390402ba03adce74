"""Train a variational autoencoder on handwritten digits, and save a picture of its samples.

The encoder maps an image x to a normal distribution q(z | x) over a code z, and the decoder maps z
back to an image. The loss is the negative evidence lower bound (Kingma and Welling, 2014):

    -E[log p(x | z)] + KL(q(z | x) ‖ N(0, I))

The second term keeps the codes near N(0, I), so decoding a draw from N(0, I) gives a new digit.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import datasets, nn, optim, schedules

CODE_SIZE = 2  # so that the codes can be drawn
GRID_SIZE = 12  # images along each side of a panel
PIXEL_VARIANCE = 0.04  # of p(x | z)


class VAE(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(64, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(),
            nn.Linear(width, 2 * CODE_SIZE),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Linear(CODE_SIZE, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(),
            nn.Linear(width, 64), nn.Sigmoid(),
        )  # fmt: skip

    def encode(self, x):
        """Return the mean and the logarithm of the variance of q(z | x)."""
        return self.encoder(x).chunk(2, dim=1)

    def forward(self, x):
        mean, log_variance = self.encode(x)
        z = mean + mg.exp(log_variance / 2) * mg.randn_like(mean)  # differentiable in both
        return self.decoder(z), mean, log_variance


def compute_loss(model, x):
    reconstruction, mean, log_variance = model(x)
    nll = F.gaussian_nll_loss(reconstruction, x, PIXEL_VARIANCE, full=True, reduction="sum")
    divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
    return (nll + divergence) / len(x)


def draw_images(axes, images, title):
    """Draw GRID_SIZE² images of 8 × 8 pixels as one mosaic."""
    tiles = F.pad(images.reshape(GRID_SIZE, GRID_SIZE, 8, 8), (1, 1, 1, 1))
    mosaic = tiles.transpose(1, 2).reshape(10 * GRID_SIZE, -1).numpy()
    axes.imshow(mosaic, cmap="gray_r", vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])


@mg.no_grad()
def create_figure(model, X, y):
    figure = Figure(figsize=(14, 5.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    draw_images(left, model.decoder(mg.randn(GRID_SIZE**2, CODE_SIZE)), "Samples: z from N(0, I)")
    quantiles = ndtri((np.arange(GRID_SIZE) + 0.5) / GRID_SIZE)
    grid = np.stack(np.meshgrid(quantiles, quantiles[::-1]), -1).reshape(-1, CODE_SIZE)
    draw_images(middle, model.decoder(grid), "The decoder on a grid of quantiles of z")
    codes = model.encode(X)[0].numpy()
    for digit in range(10):
        right.scatter(*codes[y == digit].T, s=40, marker=f"${digit}$", linewidths=0.3)
    right.set(title="The codes of held-out digits", xlabel="$z_1$", ylabel="$z_2$", box_aspect=1)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--picture", default="vae.png", help="'' for none")
    args = parser.parse_args()

    (X_train, _), (X_test, y_test) = datasets.split(*datasets.digits(), test=0.2, seed=0)
    mg.manual_seed(0)
    model = VAE()
    adam = optim.Adam(model.parameters(), lr=schedules.LinearDecay(5e-3, steps=args.steps))
    trainer = mg.Trainer(model, adam, objective=compute_loss, batch_size=64, seed=0)
    history = trainer.fit(X_train, max_steps=args.steps)

    print(f"{history.steps} steps in {history.seconds[-1]:.1f} s")
    print(f"held-out negative ELBO: {trainer.evaluate(X_test)['loss']:.2f}")
    if args.picture:
        create_figure(model, X_test, y_test).savefig(args.picture, dpi=100)
        print(f"samples: {args.picture}")


if __name__ == "__main__":
    main()
