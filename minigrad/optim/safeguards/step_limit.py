"""The maximum step norm on mini-batches.

A full step overfits its batch. The next batch gives an unbiased test of that step: the limit grows
if the step reduced the loss on the new batch too, and shrinks otherwise.
"""

import math

import numpy as np

from ..line_search import Point, TrialPoint, make_line
from .state import SafeguardState

GROWTH_FACTOR, SHRINK_FACTOR = 1.1, 0.87


def update_step_limit(state: SafeguardState, point: Point) -> None:
    """Update `state.max_step_norm`, given the first `point` on a new batch."""
    objective, x, f, _ = point
    if not np.allclose(x, state.x, rtol=objective.epsilon, atol=0):
        return  # f changed because the caller moved the parameters
    state.next_rescale_step = math.inf
    if norm := float(np.linalg.norm((x - state.previous_x) / state.scale)):
        factor = GROWTH_FACTOR if f < objective.value(state.previous_x) else SHRINK_FACTOR
        limit = state.max_step_norm if state.max_step_norm < math.inf else 0.5 * norm
        state.max_step_norm = min(limit, 2 * norm) * factor


def limit_step(state: SafeguardState, point: Point, trial: TrialPoint) -> TrialPoint:
    """Shorten the step from `point` to `trial` to `state.max_step_norm`, if it then reduces f."""
    step = trial.x - point.x
    fraction = state.max_step_norm / float(np.linalg.norm(step / state.scale))
    if fraction < 0.99 and (shortened := make_line(point, step).evaluate(fraction)).change < 0:
        return shortened._replace(step_length=trial.step_length * fraction)
    return trial
