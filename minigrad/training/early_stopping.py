"""Early stopping: Algorithm 7.1 of *Deep Learning*.

    every n steps:
        v' ← the validation error
        if v' < v:  j ← 0,  θ* ← θ,  i* ← i,  v ← v'
        else:       j ← j + 1
    until j = p

n is `eval_every` and p is `patience`.
"""

import math
from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Counts the evaluations since the error last decreased by more than `min_delta`."""

    min_delta: float = 0.0
    best: float = math.inf  # v
    threshold: float = math.inf  # v at the last decrease of more than `min_delta`
    bad_evaluation_count: int = 0  # j

    def update(self, error: float) -> bool:
        """Process one evaluation, and return whether `error` is the lowest so far. NaN never is."""
        if error < self.threshold - self.min_delta:
            self.threshold, self.bad_evaluation_count = error, 0
        else:
            self.bad_evaluation_count += 1
        if is_best := error < self.best:
            self.best = error
        return is_best
