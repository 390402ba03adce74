"""Solve a damped oscillator's equation with a network: Adam first, then a second-order method.

    python examples/physics_informed.py [--polish newton-cg] [--plot FILE]

The equation is u'' + 2 δ u' + ω² u = 0 on [0, 1], with u(0) = 1 and u'(0) = 0. The loss is the mean
squared residual, so it contains the network's second derivative, and needs no data.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim

DELTA, OMEGA = 1.0, 10.0
SECOND_STAGE_OPTIMIZERS = {
    "lbfgs": lambda params: optim.LBFGS(params, history=50),
    "newton-cg": lambda params: optim.NewtonCG(params, curvature="gauss-newton"),
}


def compute_exact_solution(t):
    w = np.sqrt(OMEGA**2 - DELTA**2)
    return np.exp(-DELTA * t) * (np.cos(w * t) + DELTA / w * np.sin(w * t))


def compute_solution(model, t):
    """This form satisfies both initial conditions for any weights."""
    return 1 + np.tanh(3 * t) ** 2 * model(6 * t - 3)


def compute_residual_loss(model, t):
    def u(t):
        return compute_solution(model, t)

    velocity = mg.elementwise_grad(u)
    acceleration = mg.elementwise_grad(velocity)
    return nn.mse_loss((acceleration(t) + 2 * DELTA * velocity(t)) / OMEGA**2 + u(t), 0 * t)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--polish", choices=SECOND_STAGE_OPTIMIZERS, default="lbfgs")
    parser.add_argument("--adam-steps", type=int, default=1000)
    parser.add_argument("--polish-steps", type=int, help="by default 1000, or 50 for newton-cg")
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the solution")
    args = parser.parse_args()
    polish_steps = args.polish_steps or (1000 if args.polish == "lbfgs" else 50)

    mg.manual_seed(0)
    layers = nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    model = nn.Sequential(*layers).to(np.float64)  # float32 would limit the second stage
    points, grid = np.linspace(0, 1, 64)[:, None], np.linspace(0, 1, 401)[:, None]

    losses, errors = {}, {}
    for name, optimizer, steps in [
        ("adam", optim.Adam(model.parameters(), lr=0.01), args.adam_steps),
        (args.polish, SECOND_STAGE_OPTIMIZERS[args.polish](model.parameters()), polish_steps),
    ]:
        trainer = mg.Trainer(model, optimizer, objective=compute_residual_loss, batch_size=None)
        losses[name] = trainer.fit(points, epochs=steps, progress=False).loss
        errors[name] = np.abs(compute_solution(model, grid).numpy() - compute_exact_solution(grid))
        print(f"largest error after {name}: {errors[name].max():.1e}")

    if args.plot:
        import matplotlib.pyplot as plt

        figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
        left.plot(grid, compute_exact_solution(grid), color="0.7", linewidth=4, label="exact")
        left.plot(grid, compute_solution(model, grid).numpy(), "k--", label="network")
        step_offset = 0
        for name, loss in losses.items():
            middle.semilogy(step_offset + np.arange(len(loss)), loss, label=name)
            right.semilogy(grid[1:], errors[name][1:], label=f"after {name}")
            step_offset += len(loss)
        for ax, x, y in (left, "t", "u"), (middle, "step", "loss"), (right, "t", "error"):
            ax.set(xlabel=x, ylabel=y)
            ax.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
