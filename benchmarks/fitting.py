"""Benchmarks of whole fits, with minigrad's default settings.

Each `set_up_*` function returns {implementation: a function that runs it once}. The curve fits are
compared with SciPy's `curve_fit` at its defaults. The likelihoods are compared with L-BFGS-B on
HIPS autograd's gradient, at the loosest `ftol` that reaches the minimum to within `ACCURACY`.
"""

from functools import partial

import numpy as np
import scipy.optimize
from timing import Benchmark

import minigrad as mg

ACCURACY = 1e-9  # of the value, relative to the minimum
POINT_COUNT = 10_000


def compute_decay(x, amplitude, rate, offset):
    return amplitude * np.exp(-rate * x) + offset


def compute_peak(x, height, center, width, offset):
    return height * np.exp(-0.5 * ((x - center) / width) ** 2) + offset


def compute_two_peaks(x, *p):
    return compute_peak(x, *p[:4]) + compute_peak(x, *p[4:], 0)


CURVES = {  # the model, its true parameters, and the start
    "decay": (compute_decay, [2, 0.7, 0.5], [1, 1, 0]),
    "peak": (compute_peak, [3, 5, 1, 0.2], [2, 4.5, 1.5, 0]),
    "two peaks": (compute_two_peaks, [3, 3, 1, 0.2, 2, 7, 0.5], [2, 3.5, 1.2, 0, 1, 6.8, 0.7]),
}


def set_up_curve_fit(f, parameters, p0):
    x = np.linspace(0, 10, POINT_COUNT)
    y = np.random.default_rng(0).normal(f(x, *parameters), 0.1)
    runs = {
        "minigrad": lambda: mg.curve_fit(f, x, y, p0)[0],
        "SciPy curve_fit": lambda: scipy.optimize.curve_fit(f, x, y, p0)[0],
    }
    np.testing.assert_allclose(*[run() for run in runs.values()], rtol=1e-5)
    return runs


# Each of these returns an objective and its start. `xp`, `special` and `linalg` are one library's.


def make_mixture(xp, special, linalg):
    """Three Gaussians on a line, with softmax weights, and 1,000 observations."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 1000, p=[0.5, 0.3, 0.2])
    data = rng.normal(np.array([-3.0, 0, 4])[labels], np.array([1, 0.5, 1.5])[labels])

    def compute_loss(p):
        logits, means, log_scales = p[:3], p[3:6], p[6:]
        z = (data[:, None] - means) * xp.exp(-log_scales)
        log_joint = logits - special.logsumexp(logits) - log_scales - 0.5 * z**2
        return -xp.mean(special.logsumexp(log_joint, axis=1))

    return compute_loss, np.array([0.0, 0, 0, -2, 1, 3, 0, 0, 0])


def make_gaussian_process(xp, special, linalg, uses_cholesky):
    """The marginal likelihood of 200 observations, by the logarithms of three hyperparameters."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y, squared_distances, identity = rng.normal(np.sin(x), 0.1), (x[:, None] - x) ** 2, np.eye(200)

    def compute_loss(p):
        K = xp.exp(p[0] - 0.5 * xp.exp(-2 * p[1]) * squared_distances) + xp.exp(p[2]) * identity
        if not uses_cholesky:
            return 0.5 * (xp.dot(y, xp.linalg.solve(K, y)) + xp.linalg.slogdet(K)[1])
        L = xp.linalg.cholesky(K)
        z = linalg.solve_triangular(L, y, lower=True)
        return 0.5 * xp.dot(z, z) + xp.sum(xp.log(xp.diag(L)))

    return compute_loss, np.array([0.0, 0, -2])


def make_ode_fit(xp, special, linalg):
    """The four rates of the Lotka-Volterra equations, from 50 steps of RK4."""

    def integrate(p):
        def compute_slope(u):
            return xp.stack([u[0] * (p[0] - p[1] * u[1]), u[1] * (p[2] * u[0] - p[3])])

        u, h, states = np.array([2.0, 1]), 0.1, []
        for _ in range(50):
            k1 = compute_slope(u)
            k2 = compute_slope(u + h / 2 * k1)
            k3 = compute_slope(u + h / 2 * k2)
            k4 = compute_slope(u + h * k3)
            states.append(u := u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
        return xp.stack(states)

    data = np.random.default_rng(0).normal(integrate([1.1, 0.9, 0.7, 1.2]), 0.05)
    return lambda p: xp.sum((integrate(p) - data) ** 2), np.ones(4)


def set_up_likelihood(make_problem):
    import autograd.scipy.linalg
    import autograd.scipy.special

    f, x0 = make_problem(np, mg.special, mg.linalg)
    peer_f, _ = make_problem(autograd.numpy, autograd.scipy.special, autograd.scipy.linalg)
    value_and_gradient = autograd.value_and_grad(peer_f)

    def solve_with_scipy(ftol):
        options = {"ftol": ftol, "gtol": 0}
        return scipy.optimize.minimize(
            value_and_gradient, x0, jac=True, method="L-BFGS-B", options=options
        ).fun

    def is_accurate(value):
        return value - minimum <= ACCURACY * abs(minimum)

    minimum, result = solve_with_scipy(0), mg.minimize(f, x0)
    if not (result.success and is_accurate(result.fun)):
        raise RuntimeError(f"minimize has not reached the minimum {minimum}:\n{result}")
    ftol = next(x for x in 10.0 ** -np.arange(6, 17) if is_accurate(solve_with_scipy(x)))
    return {
        "minigrad": lambda: mg.minimize(f, x0).fun,
        "SciPy L-BFGS-B + autograd": lambda: solve_with_scipy(ftol),
    }


def make_benchmarks(rng):
    for name, curve in CURVES.items():
        title = f"curve_fit, {POINT_COUNT:,} points, {name}"
        yield Benchmark("model fitting", title, partial(set_up_curve_fit, *curve))
    for title, make_problem in {
        "mixture of three Gaussians": make_mixture,
        "Gaussian process, cholesky": partial(make_gaussian_process, uses_cholesky=True),
        "Gaussian process, solve and slogdet": partial(make_gaussian_process, uses_cholesky=False),
        "Lotka-Volterra by RK4": make_ode_fit,
    }.items():
        yield Benchmark("model fitting", title, partial(set_up_likelihood, make_problem))
