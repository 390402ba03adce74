"""The iteration of `minimize`: test for termination, step, evaluate, and extend the trace."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..autodiff import Tensor
from ..autodiff.context import override_context
from ..autodiff.tensor import wrap_array
from ..autodiff.tree import Tree
from ..optim import LBFGS, Objective, Optimizer
from ..optim.line_search import Point
from ..optim.result import Records, Result
from ..optim.solver import Solver
from ..optim.trace_builder import TraceBuilder
from ..stopwatch import Stopwatch
from .compiled_loop import CompiledSolverLoop, Step, make_native_objective
from .gradient_check import check_connected, check_gradient
from .objectives import Evaluation, Objectives
from .observer import Observer
from .termination import MESSAGES, TerminationCriterion

COLUMNS = ("loss", "grad_norm", "step_norm", "nfev", "njev", "nhev", "seconds")
MAX_ZERO_STEPS = 100  # consecutive steps that do not change x, after which the run has stalled

type Callback = Callable[[Tree], object]


@dataclass
class MinimizeLoop:
    """One call of `minimize`.

    The optimizer steps from `position`. The reported iterate, `criterion.x`, is the same array,
    except under Nesterov momentum, and under averaging from the step `average_after` on.
    """

    objectives: Objectives
    optimizer: Optimizer
    tol: float
    average_after: int | None
    observer: Observer | None
    stopwatch: Stopwatch

    def __post_init__(self) -> None:
        full, cls = self.objectives.full, type(self.optimizer)
        # An optimizer that overrides none of these methods is stepped without a closure.
        update = cls.update if cls.step is Optimizer.step else None
        self.overrides_iterate = cls.iterate is not Optimizer.iterate
        self.is_solver = update is Solver.update and not self.overrides_iterate
        self.needs_gradient = self.is_solver or update is Optimizer.update
        # With bounds the look-ahead point is reported, since only it is projected onto them.
        self.overrides_iterate &= full.bounds is None
        self.position = x = full.position()
        x = self._get_optimizer_iterate(x)
        self.criterion = TerminationCriterion(full, self.tol, x, *full.value_and_gradient(x))
        self.is_deterministic = self.objectives.batches is None and not full.is_stochastic
        if isinstance(self.optimizer, Solver):
            self.optimizer.uses_exact_curvature = True  # x has arbitrary units, unlike weights
            self.criterion.is_monotone = self.is_deterministic
        self.compiled_loop: CompiledSolverLoop | None = None
        self.trace_builder = TraceBuilder(COLUMNS, self.objectives.parameter.shape)
        self._extend_trace()

    def run(self, max_iter: int, callback: Callback | None) -> str:
        """Iterate until termination, and return the status."""
        criterion = self.criterion
        if not (math.isfinite(criterion.value) and criterion.grad_norm < math.inf):
            return "not-finite"
        if not criterion.gradient.any() and self.objectives.jac is None:
            check_connected(criterion)
        full, is_plain = criterion.objective, self.is_deterministic and self.average_after is None
        if is_plain and type(self.optimizer) is LBFGS and (native := make_native_objective(full)):
            self.compiled_loop = CompiledSolverLoop(
                self.optimizer, native, criterion, self.trace_builder, self.stopwatch
            )
        status = self._iterate(max_iter, callback)
        if status in ("max-iter", "stalled", "flat") and criterion.has_exploded():
            return "diverged"
        if self.tol and status not in ("diverged", "unbounded", "callback"):
            check_gradient(criterion)
        return status

    def _iterate(self, max_iter: int, callback: Callback | None) -> str:
        criterion, observer, objectives = self.criterion, self.observer, self.objectives
        can_escape = self.is_deterministic and getattr(self.optimizer, "escapes_saddles", False)
        can_stall = self.is_deterministic and criterion.tol > 0
        # An observed run uses the same compiled code, one step per call, to be bit-identical.
        is_observed = callback is not None or observer is not None
        zero_step_count, is_stalled = 0, False
        while criterion.iteration < max_iter:
            if status := criterion.get_status(is_stalled):
                if not (status == "saddle" and can_escape):
                    return status
                check_gradient(criterion)  # a missing term makes any stationary point a "saddle"
            step_limit = 1 if is_observed else max_iter - criterion.iteration
            x, f, g, step_info = self._take_step(step_limit, is_saddle=bool(status))
            if is_stalled := bool(can_stall and step_info.get("stalled")):
                continue  # x did not change, and `get_status` will return the reason
            if not criterion.update(x, f, g):
                return "diverged"
            if observer is not None:
                observer.after_step(self.position)
            zero_step_count = 0 if criterion.step_norm else zero_step_count + 1
            is_stalled = zero_step_count >= MAX_ZERO_STEPS and objectives.batches is None
            self.trace_builder.add_step(step_info)
            self._extend_trace()
            if callback is not None and _call_callback(callback, objectives.variables.restore(x)):
                return "callback"
            if callback is not None and not objectives.check_guards():
                self.compiled_loop = None  # it calls the executable of the old f
        return criterion.get_status(is_stalled, is_last=True) or "max-iter"

    def _take_step(
        self, step_limit: int, is_saddle: bool
    ) -> tuple[np.ndarray, float, np.ndarray, dict[str, object]]:
        """Step the optimizer, or escape from a saddle point. Return the next iterate, f and ∇f
        there, and the step info. The compiled loop may take up to `step_limit` steps at once."""
        objectives, criterion, position = self.objectives, self.criterion, self.position
        batches = objectives.batches
        objective = objectives.full if batches is None else objectives.load_batch(next(batches))
        if not self.needs_gradient:
            start = None
        elif self.is_deterministic and position is criterion.x:
            start = criterion.value, criterion.gradient
        else:
            start = objective.value_and_gradient(position)
        if self.observer is not None:
            self.observer.before_step(criterion.iteration, objective, position, start)

        if is_saddle and criterion.lower_point is not None:
            self.position = x = criterion.lower_point
            end, step_info = None, {"direction": x - criterion.x, "step_length": 1.0}
        else:
            step = self.compiled_loop.run(step_limit) if self.compiled_loop else None
            x, end, step_info = step or self._step_optimizer(objective, start)
            self.position = x
            if self.overrides_iterate or self.average_after is not None:
                x = self._compute_iterate(x)
        if end is None or x is not self.position or not self.is_deterministic:
            end = objectives.evaluate_iterate(x, is_counted=x is self.position and batches is None)
        return x, end[0], end[1], step_info

    def _step_optimizer(self, objective: Objective, start: Evaluation | None) -> Step:
        """Step from `position`: with f and ∇f in `start`, or else with `objective` as closure."""
        optimizer, parameter = self.optimizer, self.objectives.parameter
        if start and self.is_solver:  # which works on vectors, and evaluates the new point itself
            trial = optimizer.step_from(Point(objective, self.position, *start))
            optimizer.__dict__["steps"] += 1  # bypasses `Optimizer.__setattr__`, which is slow
            if trial is None:
                return self.position, start, optimizer.report
            return trial.x, (trial.value, trial.gradient), optimizer.report
        objective.move_to(self.position)  # the criterion may have evaluated other points
        if start is None:
            optimizer.step(objective)
        else:
            parameter.grad = wrap_array(start[1].reshape(parameter.shape))
            optimizer.step()
        step_info = {name: _copy_value(value) for name, value in optimizer.report.items()}
        return self._project(parameter.array.flatten()), None, step_info

    def _project(self, x: np.ndarray) -> np.ndarray:
        return x if self.objectives.bounds is None else self.objectives.bounds.project(x)

    def _get_optimizer_iterate(self, x: np.ndarray) -> np.ndarray:
        if not self.overrides_iterate:
            return x
        iterate = self.optimizer.iterate(self.objectives.parameter).ravel()
        return x if iterate.tobytes() == x.tobytes() else iterate

    def _compute_iterate(self, x: np.ndarray) -> np.ndarray:
        """Return the point to report for the position `x`: `x` itself if the two are equal."""
        x = self._get_optimizer_iterate(x)
        mean, iteration = self.criterion.x, self.criterion.iteration
        if self.average_after is not None and iteration > self.average_after:
            x = mean + (x - mean) / (iteration + 1 - self.average_after)
        return x

    def _extend_trace(self) -> None:
        criterion, seconds = self.criterion, self.stopwatch.get_elapsed_seconds()
        nfev, njev, nhev = self.objectives.count_evaluations()
        row = criterion.value, criterion.grad_norm, criterion.step_norm, nfev, njev, nhev, seconds
        self.trace_builder.add_point(criterion.x, row)

    def make_result(self, status: str, method_name: str) -> Result:
        criterion, variables = self.criterion, self.objectives.variables
        trace, reason = self.trace_builder.build_trace(), self.objectives.full.fallback_reason
        nfev, njev, nhev = self.objectives.count_evaluations()  # including the termination test
        trace.nfev[-1], trace.njev[-1], trace.nhev[-1] = nfev, njev, nhev
        return Result(
            x=variables.restore(criterion.x),
            fun=criterion.value,
            jac=variables.restore(criterion.gradient),
            status=status,
            message=MESSAGES[status] + (f" f ran in Python: {reason}." if reason else ""),
            method=method_name,
            nit=criterion.iteration,
            nfev=nfev,
            njev=njev,
            nhev=nhev,
            seconds=self.stopwatch.get_elapsed_seconds(),
            trace=trace,
            records=self.observer.collector.get_records() if self.observer else Records(),
            compiled=self.objectives.full.compiled,
            fallback_reason=reason,
        )


def _copy_value(value: object) -> object:
    if isinstance(value, Tensor):
        return value.numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


def _call_callback(callback: Callback, x: Tree) -> bool:
    """Call `callback` with `x`, and return whether it requests termination."""
    try:
        with override_context(in_transform=False):
            should_stop = callback(x)
    except StopIteration:
        return True
    return should_stop is True or should_stop is np.True_
