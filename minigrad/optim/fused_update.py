"""Applies an optimizer's elementwise rule to all its parameters, in one kernel for each group."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from operator import countOf, getitem, is_
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import schedules
from ..autodiff import Tensor, as_tensor
from ..autodiff.assertions import NonFiniteError
from ..autodiff.context import context
from ..autodiff.tensor import latest_version, next_sequence_number
from ..compiler import CompiledFunction, CompileOptions, TracedFunction, Tracer
from ..compiler.executable import KernelExecutable
from ..compiler.purity.guard import Guard, Variable
from ..runtime.memory import allocate_aligned
from .hyperparameters import check_hyperparameter

if TYPE_CHECKING:
    from .optimizer import Optimizer

type Memos = Mapping[int, Callable[[int], float]]  # memoized schedules, by their originals' IDs


class UpdateGroup:
    """Parameters that one kernel call updates: of one group, one dtype and one step count.

    hyperparameters  the kernel's argument: a value for each of `rule.update.argument_names`.
    storage          the arrays that it writes: each θ, and then each state by its name.
    """

    def __init__(self, optimizer: Optimizer, group_index: int, params: list[Tensor]) -> None:
        self.optimizer, self.group_index, self.params = optimizer, group_index, params
        self.group = optimizer.param_groups[group_index]
        self.group_params = list(self.group["params"])
        self.rule = optimizer.get_rule(self.group)[0]
        self.hyperparameters = np.zeros(len(self.rule.update.argument_names))
        self._read_group()
        self.states = [optimizer.state[p] for p in params]
        for p, state in zip(params, self.states):
            state.setdefault("step", 0)
            for name in self.rule.state:
                old = state.get(name)
                if (
                    type(old) is not np.ndarray
                    or (old.dtype, old.shape) != (p.dtype, p.shape)
                    or not old.flags.carray
                ):
                    state[name] = allocate_aligned(p.shape, p.dtype)
                    state[name][...] = 0 if old is None else old
        self.storage = [p.array for p in params]
        self.storage += [state[name] for name in self.rule.state for state in self.states]
        self.step_count = self.states[0]["step"]
        variables: list[tuple[Any, Any, Any]] = [
            (getattr, optimizer, "state"),
            *[(getattr, p, "array") for p in params],
        ]
        variables += [(dict.get, optimizer.state, p) for p in params]
        variables += [(getitem, state, name) for name in self.rule.state for state in self.states]
        self._guard = Guard([Variable(get, x, key, get(x, key), "") for get, x, key in variables])

    def _read_group(self) -> bool:
        """Find a number or a schedule for each hyperparameter. Return False if the rule or the
        group's parameters have changed."""
        rule, values = self.optimizer.get_rule(self.group)
        if rule is not self.rule or not all(map(is_, self.group["params"], self.group_params)):
            return False
        known: dict[str, Any] = {"weight_decay": 0, **values, "skip_nonfinite": 1, "t": 0}
        self._sources: dict[str, Any] = {
            name: known.get(name) for name in rule.update.argument_names
        }
        self._varying = []
        self._checked_values = [object()]  # matches nothing, until every value has been checked
        for index, (name, source) in enumerate(self._sources.items()):
            if callable(source) or name in ("t", "skip_nonfinite"):
                self._varying.append((index, name, source))
            elif source is None or isinstance(source, tuple | list | str):
                raise TypeError(
                    f"the rule asks for {name!r}, which must be among the optimizer's "
                    f"hyperparameters, as a number or a schedule, not {source!r}"
                )
            else:
                check_hyperparameter(name, source)
                self.hyperparameters[index] = source
        # A list or an array can change in place, and a user's `get_rule` may depend on anything.
        # Then each step reads the group again.
        if self.optimizer.get_rule.__module__.startswith("minigrad.") and not any(
            isinstance(x, list | np.ndarray) for name, x in self.group.items() if name != "params"
        ):
            self._checked_values = list(self.group.values())
        return True

    def is_current(self) -> bool:
        """Return whether the group, the rule and the storage are still the optimizer's."""
        groups, group, states = self.optimizer.param_groups, self.group, self.states
        return (
            self.group_index < len(groups)
            and groups[self.group_index] is group
            and len(group["params"]) == len(self.group_params)
            and (all(map(is_, group.values(), self._checked_values)) or self._read_group())
            and self._guard.holds()
            and countOf(map(dict.get, states, repeat("step")), self.step_count) == len(states)
        )

    def get_schedules(self) -> list[Callable[[int], float]]:
        return list(filter(callable, self._sources.values()))

    def get_arrays(self, index: int) -> list[np.ndarray]:
        """Return θ and the state of parameter number `index`."""
        return self.storage[index :: len(self.params)]

    def get_gradients(self) -> list[np.ndarray]:
        """Return each `grad` as the kernel needs it, whatever the user has assigned."""
        gradients = []
        for p in self.params:
            g, theta = (p.grad if type(p.grad) is Tensor else as_tensor(p.grad)).array, p.array
            if g.shape != theta.shape:
                raise ValueError(
                    f"a parameter of shape {p.shape} has a gradient of shape {g.shape}"
                )
            gradients.append(np.asarray(g, theta.dtype, "C"))
        return gradients

    def write_hyperparameters(
        self, out: np.ndarray, skip_nonfinite: bool, step_offset: int = 0, update_offset: int = 0
    ) -> None:
        """Fill `out` for the step that follows `step_offset` more steps of the optimizer, and
        `update_offset` more updates of this group."""
        if out is not self.hyperparameters:
            out[...] = self.hyperparameters
        for index, name, source in self._varying:
            if callable(source):
                check_hyperparameter(name, value := source(self.optimizer.steps + step_offset))
            else:
                value = self.step_count + update_offset + 1 if name == "t" else skip_nonfinite
            out[index] = value

    def tabulate_hyperparameters(self, step_count: int, memos: Memos) -> np.ndarray:
        """Return a row of `hyperparameters` for each of the next steps, with `skip_nonfinite`."""
        table = np.empty((step_count, len(self.hyperparameters)))
        for index, (name, source) in enumerate(self._sources.items()):
            if name == "t":
                source = np.arange(step_count) + (self.step_count + 1)
            elif callable(source):
                source = schedules.values(
                    memos.get(id(source), source), self.optimizer.steps, step_count
                )
            check_hyperparameter(name, source)
            table[:, index] = source
        return table

    def advance_steps(self, step_count: int) -> None:
        """Add `step_count` completed steps, and increment the versions of the parameters."""
        self.step_count += step_count
        version = latest_version[0] = next_sequence_number()  # `increment_version`, for all
        for p, state in zip(self.params, self.states):
            p.version, state["step"] = version, self.step_count


class FusedUpdate:
    """Updates the parameters from their `grad`. Within a trace, it adds the update to the graph.

    groups          the `UpdateGroup`s of the last update.
    skip_nonfinite  leave a value that would become NaN or infinite as it is, and raise
                    `NonFiniteError`. `Trainer` sets it.
    squared_norms   in a trace: an argument that receives parts of ‖g‖² and ‖Δθ‖², with the shape
                    (parameters, threads, 2); or None.
    """

    def __init__(self) -> None:
        self.groups: list[UpdateGroup] = []
        self.skip_nonfinite = False
        self.squared_norms: Tensor | None = None
        self._params: list[Tensor] = []
        self._function = CompiledFunction(is_required=True)
        self._executable: KernelExecutable | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FusedUpdate, ()  # a copy binds its own storage

    def apply(self, optimizer: Optimizer) -> None:
        groups = optimizer.param_groups
        params = [p for g in groups for p in g["params"] if p.grad is not None and p.requires_grad]
        if not (
            len(params) == len(self._params)
            and all(map(is_, params, self._params))
            and all(map(UpdateGroup.is_current, self.groups))
        ):
            self.groups = _partition_params(optimizer, params)
            self._params, self._executable = params, None
        if (tracer := context.tracer) is not None:
            assert isinstance(tracer, Tracer)
            gradients = [[as_tensor(p.grad, p.dtype) for p in g.params] for g in self.groups]
            return self._record_updates(tracer, gradients, self.squared_norms)
        arguments: list[np.ndarray] = []
        for group in self.groups:
            arguments += group.get_gradients()
            group.write_hyperparameters(group.hyperparameters, self.skip_nonfinite)
        is_complete = False
        try:
            if executable := self._executable or self._compile():
                executable.run(arguments)
            elif any(list(map(_update_in_python, self.groups))):
                raise NonFiniteError("an updated parameter or its state is NaN or infinite")
            is_complete = True
        finally:
            for group in self.groups:
                group.advance_steps(is_complete)

    def _compile(self) -> KernelExecutable | None:
        def trace() -> TracedFunction:
            with Tracer().activate() as tracer:
                gradients = [
                    [
                        tracer.add_argument(f"gradient {i}.{j}", np.empty_like(p.array, order="C"))
                        for j, p in enumerate(g.params)
                    ]
                    for i, g in enumerate(self.groups)
                ]
                self._record_updates(tracer, gradients, None)
            return tracer.finish([], assign=True)

        self._function.invalidate()
        if executable := self._function.get_executable(None, trace, CompileOptions(shard=False)):
            executable.bind(
                {f"hyperparameters {i}": g.hyperparameters for i, g in enumerate(self.groups)}, {}
            )
        self._executable = executable
        return executable

    def _record_updates(
        self, tracer: Tracer, gradients: Sequence[Sequence[Tensor]], squared_norms: Tensor | None
    ) -> None:
        for group, group_gradients in zip(self.groups, gradients):
            name = f"hyperparameters {len(tracer.updates)}"
            inputs = [tracer.add_argument(name, group.hyperparameters)]
            tracer.updates.append(group)
            rows = None
            if squared_norms is not None:
                inputs.append(squared_norms)
                all_rows = {p: row for row, p in enumerate(group.optimizer.params)}
                rows = tuple(all_rows[p] for p in group.params)
            for i, (p, gradient) in enumerate(zip(group.params, group_gradients)):
                inputs += gradient, p, *map(tracer.capture_array, group.get_arrays(i)[1:])
            tracer.record_update(inputs, {"rule": group.rule.update, "norm_rows": rows})


def _partition_params(optimizer: Optimizer, params: Sequence[Tensor]) -> list[UpdateGroup]:
    """Return `params` in as few update groups as possible."""
    selected, partition = set(params), dict[tuple[int, np.dtype, int], list[Tensor]]()
    for index, group in enumerate(optimizer.param_groups):
        for p in filter(selected.__contains__, group["params"]):
            step_count = optimizer.state.setdefault(p, {}).get("step", 0)
            partition.setdefault((index, p.dtype, step_count), []).append(p)
    return [UpdateGroup(optimizer, key[0], group_params) for key, group_params in partition.items()]


@np.errstate(all="ignore")
def _update_in_python(group: UpdateGroup) -> bool:
    """Do what the kernel does, for `NUMBA_DISABLE_JIT=1`: a debugger can step into the rule.

    Return whether a non-finite value was skipped.
    """
    hyperparameters = dict(zip(group.rule.update.argument_names, group.hyperparameters.tolist()))
    found_nonfinite = False
    for index, g in enumerate(group.get_gradients()):
        arrays = group.get_arrays(index)
        results, is_skipped = group.rule.update.apply(_call_on_arrays, arrays, g, hyperparameters)
        is_skipped &= bool(hyperparameters["skip_nonfinite"])
        for array, values in zip(arrays, results):
            np.copyto(array, values, where=~is_skipped)
        found_nonfinite |= bool(np.any(is_skipped))
    return found_nonfinite


def _call_on_arrays(
    function: Any, *arrays: np.ndarray, **hyperparameters: float
) -> tuple[Any, ...]:
    try:
        result = function(*[x.copy() for x in arrays], **hyperparameters)
    except TypeError, ValueError:  # the rule uses `if` or `math`, so it needs single values
        result = np.vectorize(function, "d" * (len(arrays) - 1))(*arrays, **hyperparameters)
    return result if isinstance(result, tuple) else (result,)
