"""SVRG: stochastic gradient descent with a control variate, so that a constant rate converges.

Figure 1 of Johnson and Zhang, "Accelerating Stochastic Gradient Descent using Predictive Variance
Reduction" (2013), with its option I: the snapshot is the latest iterate.

    every m steps   θ̃ ← θ,  μ ← ∇f(θ̃) on all rows
    every step      θ ← θ - ε (∇fᵢ(θ) - ∇fᵢ(θ̃) + μ),  where fᵢ is the loss of the batch

The correction μ - ∇fᵢ(θ̃) has mean 0, so the step is unbiased. As θ and θ̃ approach the minimum,
the two batch gradients cancel, and the noise vanishes.
"""

from ..checks import check_count
from ..objective import Objective
from .optimizer import Hyperparameter, Optimizer, Params
from .sgd import sgd


class SVRG(Optimizer):
    """Stochastic variance-reduced gradient. A step costs two batch gradients.

    In a hand-written loop, call `step(batch_loss, full_closure=full_loss)`.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        snapshot_every: m, the steps between snapshots. By default it is two epochs, as in the
            paper's convex experiments. A hand-written loop must give it.
        weight_decay: λ; λ θ is added to the gradient.
    """

    rule = sgd

    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.01,
        snapshot_every: int | None = None,
        *,
        weight_decay: Hyperparameter = 0,
    ) -> None:
        check_count("snapshot_every", snapshot_every, optional=True)
        super().__init__(params, lr=lr, snapshot_every=snapshot_every, weight_decay=weight_decay)

    def update(self, objective: Objective) -> None:
        memory, theta = self.memory, objective.position()
        _, g = objective.value_and_gradient(theta)
        if self._is_snapshot_due(objective):
            _, mu = objective.full_value_and_gradient(theta)
            memory.update(snapshot=theta, full_gradient=mu, snapshot_step=self.steps)
        _, g_snapshot = objective.value_and_gradient(memory["snapshot"])
        objective.move_to(theta)
        objective.set_gradients(objective.unflatten(g - g_snapshot + memory["full_gradient"]))
        self.fused_update.apply(self)

    def _is_snapshot_due(self, objective: Objective) -> bool:
        if (m := self.snapshot_every or 2 * (objective.batch_count or 0)) == 0:
            raise ValueError(
                "snapshot_every=None is two epochs, but the length of an epoch is unknown: "
                "pass snapshot_every, or give Trainer.fit arrays rather than an iterable of batches"
            )
        # A snapshot of another size is from before a parameter was frozen, unfrozen or added.
        if len(self.memory.get("snapshot", ())) != objective.size:
            return True
        return self.steps - self.memory["snapshot_step"] >= m
