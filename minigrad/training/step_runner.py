"""Runs `train_step` on the batches of a chunk: compiled where that is allowed, or in Python."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from .. import schedules
from ..autodiff import Tensor, no_grad, random
from ..autodiff.assertions import NonFiniteError
from ..autodiff.context import override_context
from ..autodiff.tensor import wrap_array
from ..compiler import CompilationError, CompiledFunction, CompileOptions, TracedFunction, Tracer
from ..compiler.cache import MAX_VARIANTS
from ..compiler.cost_model import estimate_eager_seconds
from ..compiler.executable import KernelExecutable, run_steps
from ..compiler.purity import Guard, is_equivalent, trace_pure
from ..kernels.host import get_thread_count
from ..objective import CompiledObjective, Objective
from ..objective.compiled import INTERPRETED_SECONDS
from ..optim import Optimizer, clip_grad_norm_
from ..optim.fused_update import Memos, UpdateGroup
from .batch_arguments import get_batch_bindings, trace_batch
from .batches import StepChunk
from .dataset import Dataset
from .full_gradient import attach_full_data
from .gradient_flow import GradientFlowCheck
from .model_with_loss import ModelWithLoss
from .train_step import is_rule_based, train_step

# A fit of a user's model is short if it would take less than this in Python.
MAX_SHORT_FIT_SECONDS, MAX_SHORT_FIT_STEPS = 0.1, 1000
MAX_RETRACES, MIN_STEPS_PER_TRACE = 16, 8  # a trace takes as long as a few eager steps


class StepResults(NamedTuple):
    """What the completed steps of a chunk did.

    stop_reason    "diverged", "stalled", or "repeat": the next step must be a chunk of its own.
    squared_norms  ‖g‖² and ‖Δθ‖² by step and by parameter, if they were measured.
    """

    losses: np.ndarray
    derivative_evaluation_count: int
    stop_reason: str | None = None
    squared_norms: np.ndarray | None = None


class Coefficient(NamedTuple):
    """A scalar that follows a schedule; see `Trainer.add_coefficient`."""

    tensor: Tensor
    schedule: Callable[[int], float]

    def set_step(self, step: int) -> None:
        self.tensor[...] = float(self.schedule(step))


class StepRunner:
    """With a rule-based optimizer, the whole step is one executable for each batch size, which
    reads and writes the weights and the optimizer's state in place.

    Any other optimizer runs in Python, on a compiled objective. So does a short fit of a user's
    model, whose objective is interpreted.

    Call `configure` after other code has run, `begin_fit` once, and then `prepare` and `run` for
    each chunk.

    runs_chunks  whether the prepared steps run compiled, many at a time.
    compiled     whether the latest step, or its objective, was compiled.
    is_long      whether a fit has been long enough to compile the kernels of a user's model.
    """

    def __init__(self, model_with_loss: ModelWithLoss) -> None:
        self.model_with_loss = model_with_loss
        self.compiled = self.runs_chunks = self.is_long = self._is_random = False
        self._function = CompiledFunction(is_required=model_with_loss.compile != "auto")
        self._configuration: list[object] = []
        self._groups: list[UpdateGroup] = []
        self._objectives: dict[Hashable, tuple[list[Tensor], Objective]] = {}
        self._total_step_count: float | None = None  # until `_choose_tier` has seen it
        self._retrace_count = self._step_count = 0  # of this fit

    def __str__(self) -> str:
        objectives = (x for _, x in self._objectives.values() if isinstance(x, CompiledObjective))
        programs = [
            *self._function.executables,
            *[x.get_executable("gradient") for x in objectives],
        ]
        return str(programs[0]) if programs and self.compiled else ""

    @property
    def fallback_reason(self) -> str | None:
        reasons = (objective.fallback_reason for _, objective in self._objectives.values())
        return self._function.fallback_reason or next(filter(None, reasons), None)

    @property
    def reads_epoch(self) -> bool:
        """Whether the compiled step may read `trainer.epoch`, so that a chunk must end with it."""
        return any("epoch" in guard.names for guard in self._function.guards)

    def configure(
        self, optimizer: Optimizer, clip_norm: float | None, coefficients: list[Coefficient]
    ) -> None:
        """Call this after other code has run, which may have changed the optimizer."""
        configuration: list[object] = [optimizer, clip_norm, *optimizer.trainable(), *coefficients]
        if not is_equivalent(tuple(configuration), tuple(self._configuration)):
            self.optimizer, self.clip_norm, self._configuration = (
                optimizer,
                clip_norm,
                configuration,
            )
            self._coefficients, self._objectives, self._groups = list(coefficients), {}, []
        if not (self._groups and all(map(UpdateGroup.is_current, self._groups))):
            self._function.invalidate()
            self._groups = []
        self._is_batch_loaded = False

    def begin_fit(self, total_step_count: float) -> None:
        """`total_step_count` includes the earlier fits' steps."""
        if self.fallback_reason:
            self._objectives = {}
        self._function.reset()
        self._retrace_count = self._step_count = 0
        model_with_loss = self.model_with_loss
        is_optional = model_with_loss.compile == "auto" and not model_with_loss.is_builtin
        self._total_step_count = total_step_count if is_optional else math.inf

    def prepare(self, chunk: StepChunk, first_step: int, record_norms: bool) -> None:
        """Compile the chunk's batch sizes if that is allowed; `runs_chunks` then has the result."""
        self.update_coefficients(first_step)
        self.runs_chunks = False
        if not self._may_compile():
            return
        self._check_guards()
        if not self.is_long and self._total_step_count is not None:
            self._choose_tier(chunk, self._total_step_count)
        if self.is_long and self._may_compile() and is_rule_based(self.optimizer):
            sizes = sorted(set(chunk.sizes.tolist()), reverse=True)
            executables = (self._get_executable(chunk.data, n, record_norms) for n in sizes)
            self._executables = [x for x in itertools.takewhile(bool, executables) if x]
            self._executable_indices = (chunk.sizes < sizes[0]).view(np.uint8)
            self.runs_chunks = len(self._executables) == len(sizes)

    def update_coefficients(self, step: int) -> None:
        for coefficient in self._coefficients:
            coefficient.set_step(step)

    def _may_compile(self) -> bool:
        return self.model_with_loss.may_compile() and not self._function.fallback_reason

    def _check_guards(self) -> None:
        """Fall back to Python if the state changes so often that tracing costs more than it."""
        objectives = [objective for _, objective in self._objectives.values()]
        guards = [*self._function.guards, *[x.guard for x in objectives if x.guard]]
        if all([self._function.check_guards(), *[x.check_guards() for x in objectives]]):
            return
        self._retrace_count += 1
        max_count = MAX_RETRACES + self._step_count // MIN_STEPS_PER_TRACE
        if self._retrace_count > max_count and not self._function.is_required:
            reasons = filter(None, (guard.describe_change() for guard in guards))
            self._function.fallback_reason, self._objectives = next(reasons, None), {}

    def _choose_tier(self, chunk: StepChunk, step_count: float) -> None:
        """Decide from estimates, never from timings, so that a run repeats exactly."""
        if step_count <= MAX_SHORT_FIT_STEPS:
            objective = self._load_batch(chunk, np.zeros(1, np.uint64))
            assert isinstance(objective, CompiledObjective)
            if (forward := objective.get_forward_trace()) is None:
                self._function.fallback_reason = objective.fallback_reason
                return
            if estimate_eager_seconds(forward.graph) * step_count < MAX_SHORT_FIT_SECONDS:
                self._total_step_count = None
                return
        self.is_long, self._objectives, self._is_batch_loaded = True, {}, False

    def run(
        self, chunk: StepChunk, seed: int, first_step: int, record_norms: bool, loss_limit: float
    ) -> StepResults:
        """Run the prepared chunk, up to a step whose loss exceeds `loss_limit`; the caller repeats
        that one as a chunk of its own. With `record_norms`, the results have `squared_norms`.

        The steps' random numbers follow from `seed` and their indices, from `first_step` on.
        """
        step_count = len(chunk.sizes)
        self._step_count += step_count if self.runs_chunks else 1
        if self.runs_chunks:
            keys = random.derive_keys(seed, first_step, step_count) if self._is_random else None
            results = self._run_compiled(
                chunk, keys, first_step, record_norms, loss_limit if step_count > 1 else math.inf
            )
            if results.stop_reason != "repeat" or step_count > 1:
                return results
            # A check failed in compiled code. The eager step raises the error with its details.
        return self._run_eagerly(chunk, random.derive_keys(seed, first_step, 1), record_norms)

    def _create_objective(self, batch: list[Tensor], data: Dataset, compile: bool) -> Objective:
        model_with_loss, params = self.model_with_loss, self.optimizer.trainable()
        batch_loss = functools.partial(
            model_with_loss.batch_loss, batch, data.input_count, data.weighted
        )
        gradient_flow = GradientFlowCheck(model_with_loss.model, self.optimizer, batch_loss)
        loss = gradient_flow.compute_loss
        objective = (
            CompiledObjective(
                loss,
                params,
                is_required=self._function.is_required,
                roots=model_with_loss.roots,
                interpreted_seconds=0 if self.is_long else INTERPRETED_SECONDS,
            )
            if compile
            else Objective(loss, params)
        )
        objective.on_first_gradient = gradient_flow.check_gradient
        if self.clip_norm is not None:
            objective.after_backward = functools.partial(
                clip_grad_norm_, params, self.clip_norm, error_if_nonfinite=False
            )
        return objective

    # Compiled

    def _get_executable(
        self, data: Dataset, size: int, record_norms: bool
    ) -> KernelExecutable | None:
        trace = functools.partial(self._trace, data, size, record_norms)
        trace = functools.partial(
            trace_pure, trace, self.model_with_loss.roots, self._function.is_required
        )
        variant = size, record_norms, *data.signature
        return self._function.get_executable(variant, trace, CompileOptions())

    def _trace(self, data: Dataset, batch_size: int, record_norms: bool) -> TracedFunction:
        optimizer, update = self.optimizer, self.optimizer.fused_update
        step_count, gradients = optimizer.steps, [p.grad for p in optimizer.params]
        try:
            with Tracer(allows_writes=True).activate() as tracer, no_grad():
                for index, coefficient in enumerate(self._coefficients):
                    tracer.add_argument(f"coefficient {index}", coefficient.tensor)
                objective = self._create_objective(
                    trace_batch(tracer, data, batch_size), data, False
                )
                objective.set_key(tracer.add_argument("key", np.zeros(1, np.uint64)))
                if record_norms:
                    update.squared_norms = tracer.add_argument(
                        "squared norms", self._allocate_norms(1)[0]
                    )
                bounds = tracer.add_argument("loss bounds", np.zeros(2))
                loss = train_step(optimizer, objective, self.model_with_loss.buffers, bounds)
                traced = tracer.finish([loss], assign=True)
        finally:  # tracing takes no step
            optimizer.steps, update.squared_norms = step_count, None
            for p, gradient in zip(optimizer.params, gradients):
                p.grad = gradient
        if not self._groups:
            self._groups, self._is_random = update.groups, False
        if _get_params(self._groups) != _get_params(update.groups):
            raise CompilationError("which parameters get a gradient depends on the batch size")
        self._is_random |= objective.is_stochastic
        coefficients = {x.tensor for x in self._coefficients}
        if any(x.base in coefficients for x in tracer.captured_tensors):
            raise CompilationError("it uses a view of a coefficient instead of the coefficient")
        self._written = list(tracer.get_captured_assignments())
        return traced

    def _allocate_norms(self, step_count: int) -> np.ndarray:
        return np.zeros((step_count, len(self.optimizer.params), get_thread_count(), 2))

    def _count_guarded_steps(self, first_step: int, max_count: int) -> tuple[int, Memos]:
        """Return how many steps can run before a user's schedule changes what the trace read; and
        those schedules, memoized, so that tabulating them repeats no call."""
        guards = [guard for guard in self._function.guards if guard.has_user_code]
        # Each with the step for which it is called between the first two forward passes.
        calls = [(x, self.optimizer.steps) for g in self._groups for x in g.get_schedules()]
        calls += [(x.schedule, first_step + 1) for x in self._coefficients]
        calls = [(x, step) for x, step in calls if guards and _has_user_code(x)]
        memos: Memos = {id(x): functools.cache(x) for x, _ in calls}
        for index in range(max_count - 1 if calls else 0):
            for schedule, step in calls:
                memos[id(schedule)](step + index)
            if not all(map(Guard.holds, guards)):
                return index + 1, memos
        return max_count, memos

    def _run_compiled(
        self,
        chunk: StepChunk,
        keys: np.ndarray | None,
        first_step: int,
        record_norms: bool,
        loss_limit: float,
    ) -> StepResults:
        step_count, memos = self._count_guarded_steps(first_step, len(chunk.sizes))
        fixed, rows = get_batch_bindings(chunk.data, chunk.rows)
        fixed["loss bounds"] = np.array([-math.inf, loss_limit])
        losses = np.empty(step_count, self._executables[0].output_dtype)
        per_step = {"rows": rows, "output": losses}
        if keys is not None:
            per_step["key"] = keys
        for index, group in enumerate(self._groups):
            per_step[f"hyperparameters {index}"] = group.tabulate_hyperparameters(step_count, memos)
        for index, (tensor, schedule) in enumerate(self._coefficients):
            values = schedules.values(memos.get(id(schedule), schedule), first_step, step_count)
            per_step[f"coefficient {index}"] = values.astype(tensor.dtype)
        if record_norms:
            per_step["squared norms"] = self._allocate_norms(step_count)
        for executable in self._executables:
            executable.bind(fixed, per_step)
        count, error = run_steps(self._executables, self._executable_indices[:step_count])
        for group in self._groups:
            group.advance_steps(count)
        for tensor in self._written:
            tensor.increment_version()
        self.optimizer.steps, self.compiled = self.optimizer.steps + count, True
        stop_reason = "repeat" if error or step_count < len(chunk.sizes) else None
        if isinstance(error, NonFiniteError) and not losses[count] > loss_limit:
            stop_reason = "diverged"
        norms = per_step["squared norms"][:count].sum(2) if record_norms else None
        return StepResults(losses[:count].astype(np.float64), count, stop_reason, norms)

    # Eager

    @np.errstate(all="ignore")  # overflow is reported once, as divergence
    def _run_eagerly(self, chunk: StepChunk, key: np.ndarray, record_norms: bool) -> StepResults:
        """Run the first step of the chunk."""
        optimizer, objective = self.optimizer, self._load_batch(chunk, key)
        initial_evaluation_count, max_loss = objective.njev + objective.nhev, math.inf
        if optimizer.full_batch:  # a line search avoids overflow, so a huge loss is divergence
            max_loss = float(np.finfo(self.model_with_loss.dtype).max) ** 0.9
        old_params = [p.array.copy() for p in optimizer.params] if record_norms else []
        gradients = self._compute_gradients(objective) if record_norms else None
        attach_full_data(objective, self.model_with_loss, chunk)
        try:
            bounds = wrap_array(np.array([-math.inf, max_loss]))
            offloads = bool(self.fallback_reason) and is_rule_based(optimizer)
            with override_context(is_first_order=True) if offloads else nullcontext():
                loss = train_step(optimizer, objective, self.model_with_loss.buffers, bounds)
        except NonFiniteError:
            return StepResults(
                np.zeros(0), objective.njev + objective.nhev - initial_evaluation_count, "diverged"
            )
        finally:
            self.compiled, objective.evaluate_all_rows = objective.compiled, None
        norms = None
        if record_norms:  # a frozen parameter's `grad` is an old one
            gradients = gradients or {p: p.grad for p in objective.params}
            pairs = [
                (gradients.get(p), p.array - old) for p, old in zip(optimizer.params, old_params)
            ]
            norms = np.array([[list(map(_compute_squared_norm, pair)) for pair in pairs]])
        is_stalled = (
            chunk.is_full_batch and not objective.is_stochastic and optimizer.report.get("stalled")
        )
        return StepResults(
            np.array([float(loss.array.item())]),
            objective.njev + objective.nhev - initial_evaluation_count,
            "stalled" if is_stalled else None,
            norms,
        )

    def _compute_gradients(self, objective: Objective) -> dict[Tensor, Tensor | None] | None:
        """Return the gradients at the start of the step; None if `grad` will still hold them."""
        if type(self.optimizer).update is Optimizer.update:
            return None
        if self.optimizer.full_batch:  # the step reuses this evaluation
            return dict(
                zip(objective.params, objective.unflatten(objective.value_and_gradient()[1]))
            )
        objective.backward()
        return {p: p.grad.copy() for p in objective.params if p.grad is not None}

    def _load_batch(self, chunk: StepChunk, key: np.ndarray) -> Objective:
        data, batch_size = chunk.data, chunk.sizes[0]
        is_same_batch = chunk.is_full_batch and self._is_batch_loaded
        arrays = [] if is_same_batch else data.gather(chunk.rows[0, :batch_size])
        if (variant := (batch_size, *data.signature)) not in self._objectives:
            if len(self._objectives) == MAX_VARIANTS:
                del self._objectives[next(iter(self._objectives))]
            batch = list(map(wrap_array, arrays))
            compile = self._may_compile() and not (self.is_long and is_rule_based(self.optimizer))
            self._objectives[variant] = batch, self._create_objective(batch, data, compile)
        batch, objective = self._objectives[variant]
        for index, array in enumerate(arrays):
            if isinstance(objective, CompiledObjective):  # its executables are bound to the batch
                batch[index].array[...] = array
            else:
                batch[index] = wrap_array(array)
        self._is_batch_loaded = True
        # An evaluation that is reused from the last step would update no running statistics.
        objective.begin_step(
            key, same_data=is_same_batch and not self.model_with_loss.tracks_statistics
        )
        return objective


def _has_user_code(schedule: object) -> bool:
    if not (
        isinstance(schedule, schedules.Schedule) and schedule.__module__.startswith("minigrad.")
    ):
        return True
    return any(map(_has_user_code, filter(callable, vars(schedule).values())))


def _get_params(groups: list[UpdateGroup]) -> set[Tensor]:
    return {p for group in groups for p in group.params}


def _compute_squared_norm(x: Tensor | np.ndarray | None) -> float:
    array = x.array if isinstance(x, Tensor) else x
    return 0.0 if array is None else float(np.square(array, dtype=np.float64).sum())
