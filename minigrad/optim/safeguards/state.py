"""The state that the safeguards keep between the steps of any `Solver`."""

import math
from dataclasses import dataclass, field

import numpy as np

# Consecutive steps that reduce neither f nor ‖∇f‖, after which rounding error dominates.
MAX_STAGNANT_STEPS = 30


@dataclass
class SafeguardState:
    x: np.ndarray  # the end point of the last step
    value: float  # f(x)
    previous_x: np.ndarray  # the start point of the last step
    best_value: float  # the lowest f on the current batch
    scale: np.ndarray  # d of the diagonal scaling D = diag(d); all ones until `is_rescaled`
    is_rescaled: bool = False
    redundant_variables: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # indices
    step_count: int = 0
    next_rescale_step: float = 0  # the `step_count` at which the scale is measured again
    is_stalled: bool = False  # whether the last step failed
    stagnant_step_count: int = 0
    min_gradient_norm: float = math.inf  # the lowest ‖D ∇f‖ since `best_value` last decreased
    value_at_restart: float = math.inf  # `best_value` at the last restart after a failed step
    max_step_norm: float = math.inf  # the limit on ‖D⁻¹ step‖; finite only on mini-batches

    def accept_step(
        self, previous_x: np.ndarray, x: np.ndarray, f: float, g: np.ndarray, step_count: int = 1
    ) -> None:
        """Advance by `step_count` steps. The last led from `previous_x` to `x`, with f and ∇f."""
        self.step_count, previous_value = self.step_count + step_count, self.value
        self.previous_x, self.x, self.value, self.is_stalled = previous_x, x, f, False
        if f < self.best_value:
            self.best_value, self.min_gradient_norm, self.stagnant_step_count = f, math.inf, 0
        elif (norm := float(np.linalg.norm(g * self.scale))) < 0.9 * self.min_gradient_norm:
            self.min_gradient_norm, self.stagnant_step_count = norm, 0
        elif f - previous_value <= 1e-4 * abs(f):  # a larger increase is not rounding error
            self.stagnant_step_count += 1

    def reject_step(self, x: np.ndarray, f: float) -> None:
        """Count a step that found no acceptable point and stayed at `x`."""
        self.step_count += 1
        self.previous_x, self.x, self.value, self.is_stalled = x, x, f, True

    def reset_progress(self, f: float) -> None:
        """Measure progress from `f`, because earlier values belong to another batch or point."""
        self.best_value, self.stagnant_step_count = f, 0
        self.min_gradient_norm = self.value_at_restart = math.inf

    def count_fast_path_steps(self, f: float) -> float:
        """Return how many steps from the value `f` need no safeguard, if each one reduces f."""
        if self.is_stalled or self.stagnant_step_count or self.max_step_norm < math.inf:
            return 0
        return self.next_rescale_step - self.step_count if f == self.value == self.best_value else 0
