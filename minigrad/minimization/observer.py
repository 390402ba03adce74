"""`minimize(record=...)`: observes each step without changing the run."""

from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor
from ..curvature import compute_top_eigenvalue
from ..optim import Objective, Optimizer
from ..recording import RecordCollector, estimate_gradient_noise
from .objectives import Evaluation, Loss, Objectives


class Observer:
    """Feeds a `RecordCollector`. Its evaluations use separate objectives, so that the run's
    evaluation counts, batches and random keys are unaffected."""

    def __init__(
        self, objectives: Objectives, optimizer: Optimizer, names: Sequence[str], every: int
    ) -> None:
        self.objectives = objectives
        labels = {objectives.parameter: "x"}
        self.collector = RecordCollector(names, every, lambda: optimizer, labels)
        self.needs_gradient = self.collector.needs_norms or "loss" in self.collector.names

    def before_step(
        self, iteration: int, objective: Objective, x: np.ndarray, start: Evaluation | None
    ) -> None:
        """Observe a step on `objective` from `x`. `start` is f and ∇f there, if they are known."""
        self.is_due = iteration % self.collector.every == 0
        if not self.is_due:
            return
        assert objective.key is not None
        self.iteration, self.loss, self.key = iteration, objective.loss, objective.key.array.copy()
        self.x, self.start = x, start
        probes = {"gradient_noise": self._estimate_noise, "top_eigenvalue": self._find_eigenvalue}
        self.collector.begin_chunk(iteration, 1, probes)

    def after_step(self, x: np.ndarray) -> None:
        """Record the step, which was accepted and led to `x`."""
        if not self.is_due:
            return
        value, squared_norms = np.nan, None
        if self.needs_gradient:
            value, g = self.start or self._make_objective(self.loss, self.key).value_and_gradient()
            step = x - self.x
            squared_norms = np.array([[[g.dot(g), step.dot(step)]]])
        self.objectives.full.move_to(x)
        self.collector.end_chunk(self.iteration, np.array([value]), squared_norms)

    def _make_objective(self, loss: Loss | None, key: np.ndarray) -> Objective:
        """Return a new objective for `loss` and the random `key`, at the start of the step."""
        objectives = self.objectives
        objective = objectives.create_black_box() or Objective(loss, [objectives.parameter])
        objective.begin_step(key)
        objective.move_to(self.x)
        return objective

    def _find_eigenvalue(self) -> float:
        objective = self._make_objective(self.objectives.full.loss, self.key)
        return compute_top_eigenvalue(objective.curvature(), objective.size)

    def _estimate_noise(self) -> float:
        objectives, size = self.objectives, self.objectives.batch_size or 0
        if not size and not objectives.full.is_stochastic:
            return 0.0

        def create_objective(rows: np.ndarray, key: np.ndarray) -> Objective:
            index = Tensor(rows, dtype=np.int64) if size else None
            return self._make_objective(objectives.make_loss(index), key)

        row_count, seed, sampling = objectives.row_count, objectives.seed, objectives.sampling
        step = self.iteration
        return estimate_gradient_noise(create_objective, row_count, size, seed, step, sampling)
