"""`Plan`: an executable, and what Python must do around it to repeat a traced call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from ..autodiff import Tensor
from ..autodiff.random import generate_key
from ..autodiff.symbol import SymbolTable
from ..autodiff.tensor import wrap_array
from ..autodiff.tree import Structure, unflatten_tree
from ..compiler import ExecutionError
from ..compiler.executable import KernelExecutable
from ..compiler.purity import Guard, is_equivalent
from ..compiler.purity.guard import Variable
from ..optim.fused_update import UpdateGroup
from .results import Dependencies, attach_tape

MISS: Any = sentinel("MISS")  # the plan does not apply to the call

type Getter = Callable[[], Any]
type Setter = Callable[[Any], None]


class Call(NamedTuple):
    """The arguments of a call. `structure` is None if `args` are the `leaves` themselves."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    leaves: list[Any]
    structure: Structure | None

    def replace_leaves(self, leaves: list[Any]) -> Call:
        if self.structure is None:
            return Call(tuple(leaves), {}, leaves, None)
        args, kwargs = unflatten_tree(self.structure, leaves)
        return Call(args, kwargs, leaves, self.structure)

    def run_in_python(self, function: Callable[..., Any]) -> Any:
        leaves = [wrap_array(x) if type(x) is np.ndarray else x for x in self.leaves]
        call = self if all(map(is_, leaves, self.leaves)) else self.replace_leaves(leaves)
        return function(*call.args, **call.kwargs)


class Input(NamedTuple):
    """A captured input of the executable that is another Tensor or array at each call."""

    get_value: Getter
    captured_index: int
    layout: tuple[object, ...] | None  # shape, strides and dtype; the signature has an argument's
    is_written: bool


class Update(NamedTuple):
    """A fused update, which follows `earlier_count` of its group and `step_offset` steps."""

    group: UpdateGroup
    hyperparameters: np.ndarray
    step_offset: int
    earlier_count: int
    changes: Sequence[tuple[Variable, Getter]]  # the hyperparameters that the call sets before it

    def write_hyperparameters(self) -> None:
        group, out, step_offset, earlier_count, changes = self
        if not changes:
            return group.write_hyperparameters(out, False, step_offset, earlier_count)
        saved = [variable._replace(value=variable.get_value()) for variable, _ in changes]
        try:
            for variable, value in [(variable, compute()) for variable, compute in changes]:
                variable.set_value(value)
            if not group.is_current():  # which reads the new values
                raise ExecutionError("a new hyperparameter needs another update rule")
            return group.write_hyperparameters(out, False, step_offset, earlier_count)
        finally:
            for variable in saved:
                variable.restore()
            group.is_current()


@dataclass
class Plan:
    """Its getters and setters refer to the call in progress through `leaves`.

    Attributes:
        executable: None runs the function in Python, as a call that initializes state must.
        key: The random key that the executable reads, if it draws random numbers.
        assignments: For each variable that the call sets: the index of its output, or None.
        counters: For each number that the call changes: its new value.
        results: For each leaf of the result: the index of its output, or a function that gives it.
        dependencies: By the index of each differentiable result: what it is computed from.
        pullbacks: By the same index: its compiled reverse pass, once that has been needed.
    """

    function: Callable[..., Any]
    leaves: list[Any]
    guard: Guard
    symbols: SymbolTable
    executable: KernelExecutable | None = None
    key: np.ndarray | None = None
    inputs: Sequence[Input] = ()
    updates: Sequence[Update] = ()
    written: Sequence[Tensor] = ()
    output_types: Sequence[tuple[tuple[int, ...], np.dtype, int]] = ()  # with their byte offsets
    assignments: Sequence[tuple[Setter, int | None]] = ()
    counters: Sequence[tuple[Setter, Getter]] = ()
    results: Sequence[int | Getter] = ()
    structure: Structure | None = None
    dependencies: dict[int, Dependencies | None] = field(default_factory=dict)
    pullbacks: dict[int, Callable[..., Any]] = field(default_factory=dict)
    first_integers: dict[int, int] = field(default_factory=dict)  # the arguments that never varied

    def run(self, call: Call) -> Any:
        """Return the result of the call, or MISS if a guard fails."""
        self.leaves[:] = call.leaves
        try:
            if not self._check_guards():
                return MISS
            if (outputs := self._execute()) is None:
                return call.run_in_python(self.function)
            results = [outputs[x] if type(x) is int else x() for x in self.results]  # type: ignore[operator]
            self._finish_call(outputs)
            if self.dependencies:
                attach_tape(self, call, results)
        finally:
            self.leaves.clear()
        return results[0] if self.structure is None else unflatten_tree(self.structure, results)

    def _check_guards(self) -> bool:
        if not self.guard.holds():
            return False
        for compute, expected in self.symbols.guards:
            if (value := compute()) is not expected and not is_equivalent(value, expected):
                return False
        for update in self.updates:  # noqa: SIM110, as a generator is slower
            if not update.group.is_current():
                return False
        return True

    def _execute(self) -> list[Tensor] | None:
        """Return the outputs. None leaves the call to Python, and nothing has changed."""
        if (executable := self.executable) is None:
            return None
        for get_value, index, layout, is_written in self.inputs:
            array = x if type(x := get_value()) is np.ndarray else x.array
            if layout is not None and layout != (array.shape, array.strides, array.dtype):
                return None
            if is_written and not array.flags.writeable:
                return None
            executable.bind_input(index, array)
        for array, compute in self.symbols.inputs:
            array[()] = compute()
        if self.key is not None:
            self.key[...] = generate_key()
        try:
            for update in self.updates:
                update.write_hyperparameters()
            output = executable.run_into_new_output()
        except ExecutionError:  # Python raises the error, with its details
            return None
        return [wrap_array(np.ndarray(s, dtype, output, i)) for s, dtype, i in self.output_types]

    def _finish_call(self, outputs: list[Tensor]) -> None:
        for update in self.updates:
            update.group.advance_steps(1)
        for tensor in self.written:
            tensor.increment_version()
        for x in self.inputs:
            if x.is_written and isinstance(tensor := x.get_value(), Tensor):
                tensor.increment_version()
        for set_value, value in [(set_value, compute()) for set_value, compute in self.counters]:
            set_value(value)
        for set_value, index in self.assignments:
            set_value(None if index is None else outputs[index])
