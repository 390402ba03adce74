"""Fit the predator-prey equations to noisy counts, by differentiating through their integration.

    python examples/fit_ode.py [--picture fit_ode.png]

    prey'      = α prey - β prey predators
    predators' = δ prey predators - γ predators

`mg.scan` runs the Runge-Kutta steps, so the compiled loss and its gradient are loops.
"""

import argparse

import numpy as np

import minigrad as mg

TRUE_RATES, INITIAL_STATE = np.array([1.1, 0.4, 0.1, 0.4]), np.array([10.0, 5.0])
STEP_SIZE, STEP_COUNT, STEPS_PER_OBSERVATION = 0.05, 400, 10


def compute_slope(state, rates):
    (prey, predators), (alpha, beta, delta, gamma) = state, rates
    return state * mg.stack([alpha - beta * predators, delta * prey - gamma])


def integrate(rates):
    """Return the state after each step of the classical Runge-Kutta method."""

    def run_step(state, _):
        k1 = compute_slope(state, rates)
        k2 = compute_slope(state + STEP_SIZE / 2 * k1, rates)
        k3 = compute_slope(state + STEP_SIZE / 2 * k2, rates)
        k4 = compute_slope(state + STEP_SIZE * k3, rates)
        state = state + STEP_SIZE / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, state

    return mg.scan(run_step, INITIAL_STATE, length=STEP_COUNT)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--picture", default="fit_ode.png", help='the output file, or "" for none')
    args = parser.parse_args()

    times = STEP_SIZE * np.arange(1, STEP_COUNT + 1)
    exact = integrate(mg.tensor(TRUE_RATES)).numpy()[::STEPS_PER_OBSERVATION]
    counts = exact * np.random.default_rng(0).lognormal(0, 0.1, exact.shape)

    def compute_loss(log_rates):
        states = integrate(mg.exp(log_rates))[::STEPS_PER_OBSERVATION]
        return (mg.log(states / counts) ** 2).mean()

    initial_rates = np.array([1.0, 0.3, 0.15, 0.5])
    result = mg.minimize(compute_loss, np.log(initial_rates))
    rates = np.exp(result.x)
    print(result.message)
    print("rates:", rates.round(3), "true:", TRUE_RATES)
    print(f"largest relative error: {np.abs(rates / TRUE_RATES - 1).max():.1%}")

    if args.picture:
        import matplotlib.pyplot as plt

        figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
        fitted, initial = (integrate(mg.tensor(x)).numpy() for x in (rates, initial_rates))
        for i, name in enumerate(["prey", "predators"]):
            ax.plot(
                times[::STEPS_PER_OBSERVATION], counts[:, i], f"C{i}.", label=f"{name}, counted"
            )
            ax.plot(times, initial[:, i], f"C{i}:", linewidth=1, label="initial guess")
            ax.plot(times, fitted[:, i], f"C{i}", label="fit")
        ax.set(xlabel="time", ylabel="population")
        figure.legend(loc="outside right center")
        figure.savefig(args.picture)


if __name__ == "__main__":
    main()
