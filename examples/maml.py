"""Learn initial weights from which one gradient step fits a new sine wave (Finn et al., 2017).

    python examples/maml.py [--steps 10000] [--plot FILE]

Model-agnostic meta-learning minimizes the loss after adaptation, averaged over tasks t:

    Σₜ Lₜ(θ - α ∇Lₜ(θ))

The inner gradient is `mg.grad`, the tasks are `mg.vmap`, and `backward()` differentiates through
both. `mg.jit` compiles the whole step.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim

INNER_LR, TASK_COUNT, POINT_COUNT = 0.01, 25, 10


def sample_tasks(rng, count):
    """Return x and y, with each task's points for adapting and then those for evaluating."""
    amplitude, phase = rng.uniform(0.1, 5, (count, 1, 1)), rng.uniform(0, np.pi, (count, 1, 1))
    x = rng.uniform(-5, 5, (count, 2 * POINT_COUNT, 1))
    return x.astype(np.float32), (amplitude * np.sin(x + phase)).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of three adapted networks")
    args = parser.parse_args()

    mg.manual_seed(0)
    rng = np.random.default_rng(0)
    layers = nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1)
    model = nn.Sequential(*layers)
    parameters = dict(model.named_parameters())
    optimizer = optim.Adam(model.parameters(), lr=0.003)

    def compute_loss(parameters, x, y):
        return nn.mse_loss(nn.functional_call(model, parameters, x), y)

    def adapt_parameters(x, y):
        gradient = mg.grad(compute_loss)(parameters, x[:POINT_COUNT], y[:POINT_COUNT])
        return {name: p - INNER_LR * gradient[name] for name, p in parameters.items()}

    def compute_adapted_loss(x, y):  # of one task
        return compute_loss(adapt_parameters(x, y), x[POINT_COUNT:], y[POINT_COUNT:])

    @mg.jit
    def take_step(x, y):
        optimizer.zero_grad()
        mg.vmap(compute_adapted_loss)(x, y).mean().backward()
        optimizer.step()

    for _ in range(args.steps):
        take_step(*sample_tasks(rng, TASK_COUNT))

    x, y = sample_tasks(rng, 500)
    print(f"error before adapting: {compute_loss(parameters, x, y):.3f}")
    print(f"error after one step: {mg.vmap(compute_adapted_loss)(x, y).mean():.3f}")

    if args.plot:
        import matplotlib.pyplot as plt

        figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), sharey=True, layout="constrained")
        grid = np.linspace(-5, 5, 200)[:, None]
        for ax, task_x, task_y in zip(axes, x, y):
            adapted = nn.functional_call(model, adapt_parameters(task_x, task_y), grid)
            ax.plot(grid, model(grid).numpy(), color="0.7", label="before adapting")
            ax.plot(grid, adapted.numpy(), label="after one step")
            ax.plot(task_x[:POINT_COUNT], task_y[:POINT_COUNT], "ko", label="points of that step")
            ax.plot(task_x[POINT_COUNT:], task_y[POINT_COUNT:], "kx", label="held-out points")
            ax.set(xlabel="x")
        axes[0].set(ylabel="y")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
