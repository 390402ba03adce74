"""Fit a Gaussian process by maximizing its marginal likelihood.

    python examples/gaussian_process.py [--plot FILE]

The gradient of the likelihood passes through a Cholesky factorization. The equations are those of
Algorithm 2.1 in Rasmussen and Williams, *Gaussian Processes for Machine Learning*.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import linalg


def compute_kernel(parameters, a, b):
    distance = (a[:, None] - b) / parameters["length scale"]
    return parameters["amplitude"] ** 2 * np.exp(-0.5 * distance**2)


def factorize_covariance(parameters, x):
    noise = parameters["noise"] ** 2 * np.eye(len(x))
    return np.linalg.cholesky(compute_kernel(parameters, x, x) + noise)


def compute_negative_log_likelihood(parameters, x, y):
    """½ yᵀK⁻¹y + ½ log det K + (n / 2) log 2π, where K = L Lᵀ."""
    L = factorize_covariance(parameters, x)
    z = linalg.solve_triangular(L, y, lower=True)
    return 0.5 * z @ z + np.sum(np.log(np.diag(L))) + 0.5 * len(y) * np.log(2 * np.pi)


def predict(parameters, x, y, grid):
    """Return the posterior mean and standard deviation of the function on `grid`."""
    L = factorize_covariance(parameters, x)
    v = linalg.solve_triangular(L, compute_kernel(parameters, x, grid), lower=True).numpy()
    mean = v.T @ linalg.solve_triangular(L, y, lower=True).numpy()
    return mean, np.sqrt(parameters["amplitude"] ** 2 - np.sum(v**2, axis=0))


def compute_signal(x):
    return np.sin(x) + 0.5 * np.sin(2.3 * x)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the posterior")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 5, 40), rng.uniform(7.5, 10, 20)])
    y = rng.normal(compute_signal(x), 0.15)

    start = {"amplitude": 1.0, "length scale": 0.5, "noise": 0.5}
    result = mg.minimize(compute_negative_log_likelihood, start, args=(x, y), bounds=(1e-3, None))
    print(f"{result.status} after {result.nit} iterations")
    for name, value in result.x.items():
        print(f"{name}: {value:.3f}")

    grid = np.linspace(-1, 11, 300)
    mean, deviation = predict(result.x, x, y, grid)
    is_covered = abs(compute_signal(grid) - mean) < 1.96 * deviation
    print(f"true function within the band: {is_covered.mean():.0%}")

    if args.plot:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
        band = mean - 1.96 * deviation, mean + 1.96 * deviation
        ax.fill_between(grid, *band, alpha=0.25, label="95% credible band")
        ax.plot(grid, mean, label="posterior mean")
        ax.plot(grid, compute_signal(grid), "--", color="C1", label="true function")
        ax.plot(x, y, "o", color="0.2", markersize=3, label="measured")
        ax.set(xlim=grid[[0, -1]], xlabel="x", ylabel="y")
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
