"""Fit a dose-response curve within bounds, and draw its 95% confidence band.

    python examples/fit_curve.py [--plot FILE]

The response is a percentage, so both of its plateaus must lie in [0, 100]. The measurements are
synthetic, and the doses stop short of the upper plateau.
"""

import argparse

import numpy as np
from scipy import stats

import minigrad as mg

NAMES = "bottom", "top", "EC50", "slope"
BOUNDS = [0, 0, 1e-3, 0.1], [100, 100, 1e3, 10]


def compute_response(dose, bottom, top, ec50, slope):
    """The Hill equation."""
    return bottom + (top - bottom) / (1 + (ec50 / dose) ** slope)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit")
    args = parser.parse_args()

    dose = np.repeat(np.geomspace(0.03, 30, 8), 3)
    expected = compute_response(dose, 0, 90, 3, 1.2)
    sigma = 3 + 0.08 * expected
    response = np.random.default_rng(2).normal(expected, sigma)

    parameters, covariance, result = mg.curve_fit(
        compute_response, dose, response, [10, 50, 1, 1], sigma, bounds=BOUNDS, full_output=True
    )
    for name, value, error in zip(NAMES, parameters, result.standard_errors):
        print(f"{name}: {value:.3g}\nstandard error of {name}: {error:.2g}")
    print("On a bound:", [name for name, side in zip(NAMES, result.active_mask) if side])

    # The delta method: the curve has the variance J C Jᵀ, where J is its Jacobian.
    grid = np.geomspace(0.01, 300, 200)
    curve = compute_response(grid, *parameters)
    J = mg.jacobian(lambda p: compute_response(grid, *p))(parameters).numpy()
    quantile = stats.t.ppf(0.975, result.degrees_of_freedom)
    half_width = quantile * np.sqrt(np.sum(J @ covariance * J, axis=1))

    if args.plot:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
        band = np.clip([curve - half_width, curve + half_width], 0, 100)
        ax.fill_between(grid, *band, alpha=0.25, label="95% confidence band")
        ax.plot(grid, curve, label="fitted curve")
        ax.errorbar(dose, response, sigma, fmt="o", color="0.2", markersize=3, label="measured")
        ax.hlines([0, 100], grid[0], grid[-1], "0.5", "dashed", label="bounds of the plateaus")
        ax.set(xscale="log", xlim=grid[[0, -1]], xlabel="dose (µM)", ylabel="response (%)")
        ax.legend(loc="center left")
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
