"""Two optimizers that the library lacks: Lion as a compiled rule, and SAM in plain Python.

    python examples/own_optimizer.py

To step through Lion's rule, put `breakpoint()` into it and disable the compiler:

    NUMBA_DISABLE_JIT=1 python examples/own_optimizer.py
"""

import numpy as np

import minigrad as mg
from minigrad import datasets, nn, optim, problems, schedules


@optim.rule("average")
def lion(theta, g, m, lr, beta1, beta2):
    """Lion (Chen et al., 2023), for one value: every step has the length lr.

    θ ← θ - ε sign(β₁ m + (1 - β₁) g)
    m ← β₂ m + (1 - β₂) g
    """
    theta = theta - lr * np.sign(beta1 * m + (1 - beta1) * g)
    return theta, beta2 * m + (1 - beta2) * g


class Lion(optim.Optimizer):
    rule = lion

    def __init__(self, params, lr=1e-3, beta1=0.9, beta2=0.99):
        super().__init__(params, lr=lr, beta1=beta1, beta2=beta2)


class SAM(optim.Optimizer):
    """Sharpness-aware minimisation (Foret et al., 2021): use the gradient at the nearby point with
    the highest loss. That needs a norm over all parameters and a second gradient, so it is not an
    elementwise rule.

    θ ← θ - ε ∇f(θ + r g / ‖g‖)
    """

    def __init__(self, params, lr=0.1, radius=0.05):
        super().__init__(params, lr=lr, radius=radius)

    def update(self, objective):
        theta = objective.position()
        _, g = objective.value_and_gradient(theta)
        perturbed = theta + self.setting("radius") * g / (np.linalg.norm(g) or 1.0)
        _, g = objective.value_and_gradient(perturbed)  # on the same batch, with the same dropout
        objective.move_to(theta - self.setting("lr") * g)


def create_network():
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))


def main():
    decay = schedules.Cosine(0.05, steps=500)
    result = mg.minimize(problems.Himmelblau(), method=Lion, lr=decay, max_iter=500, tol=0)
    print(f"Lion on Himmelblau's function: x = {result.x.round(3)}, f = {result.fun:.1e}\n")

    methods = {"adam": {"lr": 0.01}, Lion: {"lr": 0.003}, SAM: {"lr": 0.05}}
    print(
        mg.compare(
            create_network, methods, data=datasets.iris(), validation=0.3, epochs=60, seeds=3
        )
    )


if __name__ == "__main__":
    main()
