"""Fit a mixture of three Gaussians with full covariances by maximum likelihood.

    python examples/mixture_model.py [--plot FILE]

The weights are a softmax, and each covariance is L Lᵀ for a triangular L with a positive diagonal,
so no parameter is constrained. The linear algebra runs on all three components at once.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import linalg, special

WEIGHTS = 0.5, 0.3, 0.2
MEANS = [0, 0], [4, 1], [1, 4]
COVARIANCES = [[1, 0.7], [0.7, 1]], [[0.4, -0.3], [-0.3, 1.2]], [[1.5, 0], [0, 0.2]]


def create_factors(parameters):
    """Return each component's L. Its diagonal is stored as logarithms."""
    return np.tril(parameters["factors"], -1) + np.exp(parameters["factors"]) * np.eye(2)


def compute_log_joint(parameters, X):
    """Return log wₖ + log N(x | μₖ, Lₖ Lₖᵀ), with a row for each component k."""
    z = linalg.solve_triangular(
        create_factors(parameters), X.T - parameters["means"][:, :, None], lower=True
    )
    log_scale = np.trace(parameters["factors"], axis1=1, axis2=2) + np.log(2 * np.pi)
    return (special.log_softmax(parameters["logits"]) - log_scale)[:, None] - 0.5 * (z**2).sum(1)


def compute_negative_log_likelihood(parameters, X):
    return -special.logsumexp(compute_log_joint(parameters, X), axis=0).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the components")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    components = zip(MEANS, COVARIANCES, rng.multinomial(600, WEIGHTS))
    X = np.concatenate([rng.multivariate_normal(*component) for component in components])

    start = {"logits": np.zeros(3), "means": rng.choice(X, 3), "factors": np.zeros((3, 2, 2))}
    result = mg.minimize(compute_negative_log_likelihood, start, args=X)
    print(f"{result.status} after {result.nit} iterations")
    weights = special.softmax(result.x["logits"]).numpy()
    for index, weight in enumerate(sorted(weights, reverse=True), 1):
        print(f"weight {index}: {weight:.3f}")

    if args.plot:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(6, 4.5), layout="constrained")
        labels = compute_log_joint(result.x, X).numpy().argmax(0)
        angle = np.linspace(0, 2 * np.pi, 100)
        circle = np.array([np.cos(angle), np.sin(angle)])
        for k, (mean, L) in enumerate(zip(result.x["means"], create_factors(result.x))):
            ax.plot(*X[labels == k].T, ".", color=f"C{k}", markersize=3, alpha=0.6)
            ellipse = mean[:, None] + np.sqrt(-2 * np.log(0.05)) * L @ circle
            ax.plot(*ellipse, color=f"C{k}", label=f"weight {weights[k]:.2f}")
        ax.set(aspect="equal", xlabel="x₁", ylabel="x₂", title="Each component's 95% ellipse")
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
