"""Many L-BFGS steps on a compiled objective, without returning to Python.

On a small problem, the Python overhead of a step is ten times its arithmetic. Most steps take the
fast path: the line search finds a lower point, and no safeguard or termination test is due. The
compiled loop runs those, by calling the same functions as `optim.LBFGS` and `TerminationCriterion`.
Any other step runs in Python.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..compiler import executable
from ..compiler.executable import ExecutableHandle
from ..kernels.compilation import make_jitable, njit_with_dependencies
from ..objective import CompiledObjective, Objective
from ..optim import LBFGS, blas, lbfgs, line_search
from ..optim.line_search import Line, TrialPoint, search_wolfe
from ..optim.trace_builder import TraceBuilder
from ..runtime import dispatch_loop
from ..stopwatch import Stopwatch
from . import termination
from .objectives import Evaluation
from .termination import TerminationCriterion

MAX_STEPS_PER_CALL = 64  # so that Python handles Ctrl-C promptly
MAX_VARIABLES, MAX_CYCLES = 5000, 200_000  # of f; above these, the Python overhead is negligible

type Step = tuple[np.ndarray, Evaluation | None, dict[str, object]]  # x, f and ∇f there, step info


@make_jitable
class NativeObjective(NamedTuple):
    """The part of `Objective` that a line search uses, callable from Numba code."""

    gradient: ExecutableHandle
    size: int  # of its output: f, ∇f, and any buffers
    epsilon: float
    counts: np.ndarray  # of all evaluations, and of the failed ones

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        output = np.empty(self.size)
        self.counts[0] += 1
        if not self.gradient.call(x, output):
            self.counts[1] += 1
            output[0] = math.nan
        return output[0], output[1 : 1 + x.size]


def make_native_objective(objective: Objective) -> NativeObjective | None:
    """Return `objective` for Numba code, or None if the compiled loop is not worthwhile."""
    # The loop takes seconds to compile, so it is used only with compile=True.
    if not (isinstance(objective, CompiledObjective) and objective.is_required):
        return None
    if objective.size > MAX_VARIABLES or objective.bounds is not None:
        return None
    gradient = objective.get_executable("gradient")
    if not isinstance(gradient, executable.KernelExecutable) or gradient.cycles > MAX_CYCLES:
        return None
    if (handle := gradient.get_handle(0)) is None:
        return None
    return NativeObjective(handle, gradient.output_size, objective.epsilon, np.zeros(2, np.int64))


class _StepLog(NamedTuple):
    """The output of one compiled call: a row for each step, which describes its end point."""

    x: np.ndarray
    direction: np.ndarray
    step_length: np.ndarray
    value: np.ndarray
    grad_norm: np.ndarray
    step_norm: np.ndarray
    evaluation_count: np.ndarray  # since the start of the call


@dataclass
class CompiledSolverLoop:
    """Runs fast-path steps in compiled code, and reports all but the last of each call to
    `criterion` and `trace_builder`."""

    solver: LBFGS
    native: NativeObjective
    criterion: TerminationCriterion
    trace_builder: TraceBuilder
    stopwatch: Stopwatch

    def __post_init__(self) -> None:
        x, p = np.empty((2, MAX_STEPS_PER_CALL, self.criterion.x.size))
        eta, f, grad_norm, step_norm = np.empty((4, MAX_STEPS_PER_CALL))
        self.log = _StepLog(x, p, eta, f, grad_norm, step_norm, np.empty(len(x), np.int64))
        self.gradients = np.empty((2, self.criterion.x.size))  # before and after the last step

    def run(self, step_limit: int) -> Step | None:
        """Take up to `step_limit` fast-path steps. Return the last, or None if there is none."""
        solver, criterion, log = self.solver, self.criterion, self.log
        state, safeguards = solver.memory.get("method"), solver.memory.get("safeguards")
        if state is None or safeguards is None or not state.pair_count:
            return None
        start_time = self.stopwatch.get_elapsed_seconds()
        step_count, state.pair_count = _run_steps(
            self.native,
            (criterion.x, criterion.value, criterion.gradient, criterion.grad_norm),
            (state.s, state.y, state.rho, state.pair_count, safeguards.scale),
            (criterion.initial_value, float(criterion.tol), criterion.max_abs_x),
            criterion.next_progress_check - criterion.objective.nfev,
            int(min(step_limit, len(log.x), safeguards.count_fast_path_steps(criterion.value))),
            log,
            self.gradients,
        )
        if not step_count:
            return None

        last, (previous_g, g) = step_count - 1, self.gradients.copy()
        if last:
            self._report_steps(last, previous_g, start_time)
        criterion.objective.nfev += log.evaluation_count.item(last)
        criterion.objective.njev += log.evaluation_count.item(last)
        x, f = log.x[last].copy(), log.value.item(last)
        safeguards.accept_step(criterion.x, x, f, g, step_count)
        solver.steps += step_count
        p, eta = log.direction[last].copy(), log.step_length.item(last)
        return x, (f, g), {"stalled": False, "direction": p, "step_length": eta}

    def _report_steps(self, count: int, g: np.ndarray, start_time: float) -> None:
        """Report the first `count` rows of `log`. `g` is the gradient at the last of them."""
        objective = self.criterion.objective
        duration = self.stopwatch.get_elapsed_seconds() - start_time
        x, p, eta, f, grad_norm, step_norm, evaluations = (column[:count] for column in self.log)
        nfev, njev = objective.nfev + evaluations, objective.njev + evaluations
        seconds = start_time + duration / self.log.evaluation_count.item(count) * evaluations
        step_info = {"stalled": np.zeros(count, bool), "direction": p, "step_length": eta}
        columns = f, grad_norm, step_norm, nfev, njev, np.full(count, objective.nhev), seconds
        self.trace_builder.add_iterations(step_info, x, columns)
        self.criterion.skip_iterations(count, x[-1].copy(), f.item(-1), g, grad_norm.item(-1))


@njit_with_dependencies(blas, lbfgs, line_search, executable, dispatch_loop, termination)
def _run_steps(
    objective: NativeObjective,
    start: tuple[np.ndarray, float, np.ndarray, float],
    solver_state: tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray],
    criterion_state: tuple[float, float, np.ndarray],
    evaluation_limit: int,
    step_limit: int,
    log: _StepLog,
    gradients: np.ndarray,
) -> tuple[int, int]:
    """Fill `log` and `gradients`. Return the number of steps taken, and the new pair count."""
    x, f, g, grad_norm = start
    s, y, rho, k, d = solver_state
    initial_value, tol, max_abs_x = criterion_state
    step_count, previous_g, objective.counts[0], objective.counts[1] = 0, g, 0, 0
    for row in range(step_limit):
        p = -g
        lbfgs.apply_inverse_hessian(p, s, y, rho, k, d)
        line = Line(objective, TrialPoint(0.0, 0.0, blas.dot(g, p), x, f, g), p)  # type: ignore[arg-type]
        trial = search_wolfe(line, 1.0) if line.is_descending() else None
        if trial is None or objective.counts[1] or not trial.value < f:
            break  # Python repeats this step, with its safeguards and errors
        k = lbfgs.store_curvature_pair(s, y, rho, k, trial.x - x, trial.gradient - g)
        grad_norm, step_norm, inf_norm, decrease, distance = termination.measure_step(
            trial.x, trial.gradient, x, g, grad_norm, max_abs_x
        )
        x, f, g, previous_g, step_count = trial.x, trial.value, trial.gradient, g, row + 1
        blas.copy(x, log.x[row])
        blas.copy(p, log.direction[row])
        log.step_length[row], log.evaluation_count[row] = trial.step_length, objective.counts[0]
        log.value[row], log.grad_norm[row], log.step_norm[row] = f, grad_norm, step_norm
        total_decrease = abs(initial_value - f)
        if not grad_norm < math.inf or termination.is_near_overflow(inf_norm, total_decrease):
            break
        if tol and termination.is_within_tolerance(decrease, distance, f, total_decrease, tol):
            break
        if tol and objective.counts[0] >= evaluation_limit:
            break
    blas.copy(previous_g, gradients[0])
    blas.copy(g, gradients[1])
    return step_count, k
