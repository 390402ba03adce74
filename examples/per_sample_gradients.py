"""Find mislabelled digits by the norms of their per-sample gradients.

    python examples/per_sample_gradients.py [--plot FILE]

`backward()` gives only the sum of the rows' gradients. `vmap(grad(loss))` gives each row's own, as
differential privacy, influence functions and Fisher matrices need. A network learns the regular
rows first, so early in training a wrong label has a large gradient.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import datasets, nn, optim

MISLABELLED_COUNT, BATCH_SIZE = 90, 256


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--plot", metavar="FILE", help="save a histogram of the norms")
    args = parser.parse_args()

    X, y = datasets.digits()
    rng = np.random.default_rng(0)
    is_mislabelled = rng.permutation(len(y)) < MISLABELLED_COUNT
    y = np.where(is_mislabelled, (y + rng.integers(1, 10, len(y))) % 10, y)

    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    trainer = mg.Trainer(model, optim.Adam(model.parameters(), lr=0.003), nn.cross_entropy)
    trainer.fit(X, y, epochs=args.epochs, progress=False)

    def compute_loss(parameters, image, label):  # of one row
        return nn.cross_entropy(nn.functional_call(model, parameters, image), label)

    def compute_gradient_norm(parameters, image, label):
        gradient = mg.grad(compute_loss)(parameters, image, label)
        return mg.sqrt(sum((g**2).sum() for g in gradient.values()))

    # All the rows share the parameters, and each has its own image and label.
    compute_norms = mg.jit(mg.vmap(compute_gradient_norm, in_axes=(None, 0, 0)))
    parameters = {name: p.detach() for name, p in model.named_parameters()}
    batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(y), BATCH_SIZE)]
    norms = np.concatenate([compute_norms(parameters, X[i], y[i]).numpy() for i in batches])

    largest = np.argsort(norms)[-MISLABELLED_COUNT:]
    print(f"mislabelled among all rows: {is_mislabelled.mean():.0%}")
    print(f"mislabelled among the largest norms: {is_mislabelled[largest].mean():.0%}")

    if args.plot:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
        bins = np.linspace(0, norms.max(), 50)
        for label, rows in ("correct label", ~is_mislabelled), ("wrong label", is_mislabelled):
            ax.hist(norms[rows], bins, log=True, alpha=0.7, label=label)
        ax.set(xlabel="norm of the row's gradient", ylabel="rows")
        ax.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
