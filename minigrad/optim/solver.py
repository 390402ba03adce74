"""`Solver`: the base of the line-search and Newton methods.

A subclass provides the textbook method, as `init_state` and `compute_step`, on all the parameters
as one float64 vector. Around each step, `Solver` applies `optim.safeguards`: diagonal scaling, a
step limit on mini-batches, and recovery from a failed step before it reports `stalled`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..objective import MatVec, Objective
from .line_search import Point, TrialPoint, make_line
from .optimizer import Optimizer, Params
from .safeguards.active_set import find_active
from .safeguards.optimality_check import OptimalityCheck
from .safeguards.quadratic_model import QuadraticModel, make_hessian_product
from .safeguards.scaling import MAX_DENSE_SIZE, update_scale
from .safeguards.state import MAX_STAGNANT_STEPS, SafeguardState
from .safeguards.step_limit import limit_step, update_step_limit

SLOW_STEP_COUNT = 2000  # after which a small problem gets a Newton step with each new scale

# The flat `memory` of checkpoint format version 1: each key's field name, by dataclass.
VERSION_1_KEYS = {
    "safeguards": {
        "x": "x", "value": "value", "previous_x": "previous_x", "lowest": "best_value",
        "scale": "scale", "rescaled": "is_rescaled", "phantoms": "redundant_variables",
        "age": "step_count", "rescale_at": "next_rescale_step", "stalled": "is_stalled",
        "idle": "stagnant_step_count", "flattest": "min_gradient_norm",
        "retried_at": "value_at_restart", "limit": "max_step_norm",
    },
    "method": {
        "promised": "predicted_change", "direction": "direction", "gradient": "gradient",
        "units": "previous_scale", "ridge_steps": "ridge_step_count",
        "radius": "radius", "steepest": "max_gradient_norm",
        "s": "s", "y": "y", "rho": "rho", "pairs": "pair_count",
    },
}  # fmt: skip


class Solver[State](Optimizer):
    """An optimizer that evaluates the objective at several points per step.

    After the first step, `memory["method"]` is the subclass's `State`, a dataclass, and
    `memory["safeguards"]` is a `SafeguardState`.
    """

    full_batch = True
    escapes_saddles: bool = True  # whether to continue from a stationary point that is no minimum
    keeps_state_across_batches = False  # whether `State` stays valid for a new batch or scale
    # Whether the safeguards use exact curvature products above `MAX_DENSE_SIZE` variables. These
    # hold several times the activations of a gradient, so the default is to difference gradients.
    uses_exact_curvature = False

    def __init__(self, params: Params, **defaults: Any) -> None:
        super().__init__(params, **defaults)
        self._check_groups()

    @property
    def safeguards(self) -> SafeguardState:
        """The safeguards' state. Its `scale` is d of the diagonal scaling D = diag(d)."""
        return self.memory["safeguards"]

    def init_state(self, size: int) -> State:
        """Return the method's state before its first step, for `size` variables."""
        raise NotImplementedError

    def compute_step(self, point: Point, state: State) -> TrialPoint | None:
        """Take one step of the method, update `state`, and set `report["direction"]`.

        `search_line(make_line(point, direction), ...)` finds the step length and gives the result.

        Args:
            point: the objective, the current x, and the value and gradient there.
            state: the result of `init_state`, as updated by earlier steps.

        Returns:
            The next point, or None if there is no acceptable one.
        """
        raise NotImplementedError

    def make_scaling_product(self, point: Point) -> MatVec:
        """Return the curvature product at `point` from which the diagonal scaling is measured."""
        return self._make_hessian_product(point)

    def get_scale(self, point: Point) -> np.ndarray:
        """Return d of the diagonal scaling, with 0 for each variable that a bound holds."""
        is_active = find_active(point)
        return self.safeguards.scale if is_active is None else self.safeguards.scale * ~is_active

    def _make_hessian_product(self, point: Point) -> MatVec:
        is_exact = self.uses_exact_curvature or point.x.size <= MAX_DENSE_SIZE
        return make_hessian_product(point, is_exact)

    def update(self, objective: Objective) -> None:
        if len(self.param_groups) > 1:
            self._check_groups()
        if not objective.params:  # every parameter is frozen
            self.report = {"stalled": True}
            return
        x, trial = objective.position(), None
        point = Point(objective, x, *objective.value_and_gradient(x))
        try:
            with np.errstate(all="ignore"):  # trial points may overflow
                trial = self.step_from(point)
        finally:  # never leave the parameters at a rejected trial point, even after an interrupt
            objective.move_to(x if trial is None else trial.x)

    def step_from(self, point: Point) -> TrialPoint | None:
        """Take one safeguarded step, and set `report`. Return the next point, or None if the
        solver has stalled."""
        self.__dict__["report"] = {"stalled": False}  # bypasses the slow `__setattr__`
        trial = self._compute_safeguarded_step(point) if math.isfinite(point.f) else None
        if trial is None:
            self.report.update(stalled=True, direction=np.zeros_like(point.x))
        self.report["step_length"] = 0.0 if trial is None else trial.step_length
        return trial

    def _compute_safeguarded_step(self, point: Point) -> TrialPoint | None:
        memory, x, f = self.memory, point.x, point.f
        safeguards: SafeguardState | None = memory.get("safeguards")
        if safeguards is None or safeguards.x.size != x.size:
            safeguards = SafeguardState(x, f, previous_x=x, best_value=f, scale=np.ones(x.size))
            memory.update(safeguards=safeguards, method=self.init_state(x.size))
        elif (f != safeguards.value or safeguards.is_stalled) and _has_changed(safeguards, point):
            safeguards.reset_progress(f)  # the batch is new, or the caller moved x
            self._reset_method_state(x.size)
            update_step_limit(safeguards, point)
        elif safeguards.is_stalled:
            return None
        trial = None
        if safeguards.step_count >= safeguards.next_rescale_step:
            self._update_scale(point, force=False)
            if x.size <= MAX_DENSE_SIZE and safeguards.step_count >= SLOW_STEP_COUNT:
                trial = self._take_fallback_step(point)

        if trial is None and safeguards.stagnant_step_count < MAX_STAGNANT_STEPS:
            trial = self.compute_step(point, memory["method"])
        if safeguards.max_step_norm == math.inf:
            trial = trial or self._restart(point) or self._take_fallback_step(point)
        elif trial:
            trial = limit_step(safeguards, point, trial)

        if trial is None:
            safeguards.reject_step(x, f)
        else:
            bounds, g = point.objective.bounds, trial.gradient
            g = g if bounds is None else bounds.project_gradient(trial.x, g)
            safeguards.accept_step(x, trial.x, trial.value, g)
        return trial

    def _reset_method_state(self, size: int) -> None:
        if not self.keeps_state_across_batches:
            self.memory["method"] = self.init_state(size)

    def _update_scale(self, point: Point, force: bool) -> None:
        if not self.param_groups[0].get("rescale"):
            self.safeguards.next_rescale_step = math.inf
            return
        update_scale(self.safeguards, self.make_scaling_product, point, force)
        if self.safeguards.is_rescaled:
            self._reset_method_state(point.x.size)

    def _restart(self, point: Point) -> TrialPoint | None:
        """Repeat a failed step with a new scale and state, once for each `best_value`."""
        safeguards = self.safeguards
        if not (safeguards.best_value < safeguards.value_at_restart and point.g.any()):
            return None
        safeguards.value_at_restart, safeguards.stagnant_step_count = safeguards.best_value, 0
        self._update_scale(point, force=True)
        state = self.memory["method"] = self.init_state(point.x.size)
        return self.compute_step(point, state)

    def _take_fallback_step(self, point: Point) -> TrialPoint | None:
        """Escape from a saddle point if `point` is one. Otherwise try the Newton step, which can
        follow a valley too narrow for the method's direction; it must get below `best_value`."""
        if not self.escapes_saddles:
            return None
        model = QuadraticModel(point, self._make_hessian_product(point))
        lower_point = OptimalityCheck(model, abs(point.f)).lower_point
        step = model.step if lower_point is None else lower_point - point.x
        trial = make_line(point, step).evaluate(1.0)
        is_best = -math.inf < trial.value < self.safeguards.best_value
        if not (is_best if lower_point is None else trial.change < 0):
            return None
        self.memory["method"], self.report["direction"] = self.init_state(point.x.size), step
        return trial

    def _check_groups(self) -> None:
        for name in self.defaults:
            if any(group[name] != self.param_groups[0][name] for group in self.param_groups):
                raise ValueError(
                    f"{type(self).__name__} updates all the parameters as one vector, so its "
                    f"groups cannot differ in {name!r}: {[g[name] for g in self.param_groups]}"
                )

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        if "safeguards" in (memory := saved["memory"]):
            memory.update(safeguards=vars(memory["safeguards"]), method=vars(memory["method"]))
        return saved

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._restore_memory()

    def _restore_memory(self) -> None:
        memory = self.memory
        if "previous_x" in memory:
            for section, names in VERSION_1_KEYS.items():
                memory[section] = {names[key]: memory.pop(key) for key in names if key in memory}
        if "safeguards" in memory:
            safeguards = memory["safeguards"] = SafeguardState(**memory["safeguards"])
            initial_state: Any = self.init_state(safeguards.x.size)
            memory["method"] = replace(initial_state, **memory["method"])


def _has_changed(safeguards: SafeguardState, point: Point) -> bool:
    """Return whether x or the function differs from the end of the last step. A resumed run may
    round f differently, which is no change."""
    is_same_value = math.isclose(point.f, safeguards.value, rel_tol=16 * point.objective.epsilon)
    return not is_same_value or bool((point.x != safeguards.x).any())
