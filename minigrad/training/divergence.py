"""Detection of a loss that grows by many orders of magnitude without overflowing.

The test is a one-sided cumulative sum (CUSUM) over the steps' losses, on a logarithmic scale:

    score ← max(0, score + min(log₁₀(loss / loss_limit), max_increment))

`max_increment` is large for a loss that is a new peak and small otherwise, so reaching `MAX_SCORE`
takes 4 rising steps, or 50 steps without recovery; a spike or an outlier batch does not reach it.
A run has diverged when the score reaches it and the parameters have grown too. If they have not,
the data causes the large losses, and `loss_limit` is raised. The result depends only on the
sequence of steps, so it is the same for compiled, eager and resumed runs.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..autodiff import Tensor

LOSS_LIMIT_FACTOR = 1e8  # times max(|first loss|, 1)
PARAMETER_LIMIT_FACTOR = 10.0  # times max(largest initial |θ|, 1)
MAX_INCREMENT_AT_PEAK = 5.0
MAX_INCREMENT_BELOW_PEAK = 0.4
MAX_SCORE = 20.0


@dataclass
class DivergenceDetector:
    """The state of the test. The first step of a run sets `loss_limit`."""

    parameter_limit: float
    loss_limit: float = math.inf
    score: float = 0.0
    peak_loss: float = 0.0  # since `score` was last 0

    @classmethod
    def from_params(cls, params: Iterable[Tensor]) -> DivergenceDetector:
        return cls(PARAMETER_LIMIT_FACTOR * max(_compute_max_abs(params), 1.0))

    def update(self, loss: float, params: Iterable[Tensor]) -> bool:
        """Process one step's loss, and return whether the run has diverged.

        While `score` is 0, a loss within `loss_limit` has no effect and may be skipped.
        """
        if self.loss_limit == math.inf:
            self.loss_limit = LOSS_LIMIT_FACTOR * max(abs(loss), 1.0)
        increment = math.log10(max(loss, 1.0) / self.loss_limit)
        max_increment = MAX_INCREMENT_AT_PEAK if loss > self.peak_loss else MAX_INCREMENT_BELOW_PEAK
        self.score = max(0.0, self.score + min(increment, max_increment))
        self.peak_loss = max(self.peak_loss, loss) if self.score else 0.0
        if self.score < MAX_SCORE:
            return False
        if _compute_max_abs(params) > self.parameter_limit:
            return True
        self.loss_limit, self.score, self.peak_loss = 100 * self.peak_loss, 0.0, 0.0
        return False

    def is_diverging(self, params: Iterable[Tensor]) -> bool:
        """Return whether a run that ends now has diverged: more than one step raised the score."""
        return (
            self.score > MAX_INCREMENT_AT_PEAK and _compute_max_abs(params) > self.parameter_limit
        )


def _compute_max_abs(params: Iterable[Tensor]) -> float:
    return max((float(np.abs(p.array).max()) for p in params if p.array.size), default=0.0)
