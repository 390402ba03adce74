"""Traces one call of a jitted function, and builds the `Plan` that repeats it."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from operator import setitem
from typing import Any

import numpy as np

from ..autodiff import Tensor
from ..autodiff.context import override_context
from ..autodiff.loop import UnrollError
from ..autodiff.random import RandomState
from ..autodiff.symbol import Symbol, SymbolTable
from ..autodiff.tensor import wrap_array
from ..autodiff.traversal import sort_topologically
from ..autodiff.tree import flatten_tree
from ..compiler import CompilationError, CompiledFunction, CompileOptions, Tracer
from ..compiler.ir import CAPTURED, Node, pack_outputs
from ..compiler.mutation import get_owner
from ..compiler.purity import check_aliases
from ..compiler.purity.guard import Record, Variable
from .monitor import JitMonitor, create_alias
from .plan import Call, Getter, Input, Plan, Setter, Update
from .results import Dependencies

NUMBER_TYPES = (int, float, np.floating, np.integer)
_CONSTANT_TYPES = (*NUMBER_TYPES, np.generic, str, bytes, np.dtype)


def trace_plan(function: Callable[..., Any], call: Call, previous: Plan | None) -> Plan:
    """Return the plan of `call`, without changing any state.

    Args:
        previous: A plan for arguments of the same types, if there is one.

    Raises:
        CompilationError: No plan can repeat the function.
    """
    # An integer is usually a size or a count. It becomes a symbol once it has been seen to vary.
    integers = {i: x for i, x in enumerate(call.leaves) if isinstance(x, int | np.integer)}
    if previous is not None:
        integers = {i: x for i, x in integers.items() if previous.first_integers.get(i) == x}
    static: set[int] = set()
    variables: list[Variable] = []
    while True:  # each repetition has learned of more of those two
        trace = _CallTrace(function, call, integers, static, variables)
        try:
            changes = trace.run()
            shared = trace.find_shared_arguments()
            rebound = [x for x in changes if _is_rebound_tensor(x)]
            if changes and not (shared or rebound):
                trace.monitor.evaluate_substitutes()
                _check_initialization(_CallTrace(function, call, integers, static, variables))
        finally:
            trace.undo()
        if not (shared or rebound):
            return trace.create_plan(runs_in_python=bool(changes))
        static |= shared
        variables += [x for x in rebound if isinstance(x, Variable)]


def _is_rebound_tensor(change: Record) -> bool:
    """Return whether the function did `x = f(x)`, which keeps the type of a Tensor."""
    if not isinstance(change, Variable) or type(old := change.value) is not Tensor:
        return False
    new = change.get_value()
    return type(new) is Tensor and (new.shape, new.dtype) == (old.shape, old.dtype)


def _check_initialization(second_trace: _CallTrace) -> None:
    """Raise unless a second call, from the state that the first one left, changes no more."""
    try:
        for change in second_trace.run():
            if not _is_rebound_tensor(change):
                raise second_trace.monitor.create_change_error(change)
    finally:
        second_trace.undo()


class _CallTrace:
    """One call of the function on substitutes for its arguments.

    Args:
        integers: The integer arguments, by index, that are passed as they are.
        static: The indices of the Tensor arguments that are passed as they are.
        variables: Those that the function binds to a new Tensor.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        call: Call,
        integers: dict[int, Any],
        static: Collection[int],
        variables: Sequence[Variable],
    ) -> None:
        self.function, self.call, self.integers, self.static = function, call, integers, static
        self.leaves = list(call.leaves)  # the plan's: each call replaces its contents
        key = wrap_array(np.zeros(1, np.uint64))
        self.random_state, self.tracer = RandomState(key), _JitTracer(allows_writes=True)
        self.symbols = SymbolTable(self.tracer.capture_array)
        self.aliases: dict[int, tuple[Tensor, Tensor | None]] = {}  # of an argument and its `grad`
        self.arguments = call.replace_leaves(list(map(self._substitute, range(len(self.leaves)))))
        others = {
            f"argument {i}": x for i, x in enumerate(self.arguments.leaves) if i not in self.aliases
        }
        self.monitor = JitMonitor({"function": function, **others}, self.tracer, self.symbols)
        for variable in variables:
            self.monitor.add_tensor_variable(variable._replace(value=variable.get_value()))

    def _substitute(self, index: int) -> Any:
        leaves, x = self.leaves, self.leaves[index]
        if isinstance(x, NUMBER_TYPES) and type(x) is not bool:
            symbol = Symbol(self.symbols, lambda: leaves[index], x)
            return symbol.specialize() if index in self.integers else symbol
        if index in self.static:
            self.symbols.guards.append((lambda: leaves[index], x))
        if index in self.static or not isinstance(x, Tensor | np.ndarray):
            return x
        alias = wrap_array(x.array if isinstance(x, Tensor) else x)
        alias.sequence_number = 0  # older than the tracer, which therefore captures it
        if isinstance(x, Tensor) and x.requires_grad:
            alias.requires_grad, alias.__class__ = True, type(x)
            alias.grad = None if x.grad is None else create_alias(x.grad)
            self.symbols.guards.append((lambda: type(leaves[index].grad), type(x.grad)))
        self.aliases[index] = alias, alias.grad
        return alias

    def run(self) -> list[Record]:
        """Call the function, and return the changes of state that a plan would not repeat."""
        args, kwargs, leaves, _ = self.arguments
        structure = flatten_tree((args, kwargs))[1]
        with self.monitor, self.tracer.activate(), override_context(random_state=self.random_state):
            self.results, self.structure = flatten_tree(self.function(*args, **kwargs))
        new_leaves, new_structure = flatten_tree((args, kwargs))
        if new_structure != structure or any(a is not b for a, b in zip(leaves, new_leaves)):
            raise CompilationError("it changes a list or a dict among its arguments")
        self.final_tensors = [x.get_value() for x, _ in self.monitor.tensor_variables]
        self.final_counters = [x.get_value() for x, _ in self.monitor.counters]
        return self.monitor.find_changes()

    def undo(self) -> None:
        self.monitor.restore()
        self.monitor.remove_substitutes()

    def find_shared_arguments(self) -> set[int]:
        """Return the Tensor arguments that the function also reaches by another name."""
        tensors = {i: x for i in self.aliases if isinstance(x := self.call.leaves[i], Tensor)}
        reached = set(self.monitor.tensors)
        return {i for i, x in tensors.items() if x in reached} if self._has_effects() else set()

    def _has_effects(self) -> bool:
        """Without any, a Tensor and an alias of it are interchangeable."""
        return bool(self.tracer.backward_outputs or self.tracer.get_captured_assignments())

    def _binds_variables(self) -> bool:
        pairs = zip(self.monitor.tensor_variables, self.final_tensors)
        return any(final is not alias for (_, alias), final in pairs)

    # Building the plan

    def create_plan(self, runs_in_python: bool) -> Plan:
        guard = self.monitor.create_guard()
        plan = Plan(self.function, self.leaves, guard, self.symbols, first_integers=self.integers)
        self._guard_substituted_variables()
        is_step = bool(self.tracer.backward_outputs or self.tracer.updates)
        # PyTorch frees the tape of a loss, so no program goes on to differentiate one.
        losses = {x for x in sort_topologically(self.tracer.backward_outputs) if x.size == 1}
        taped = {i: x for i, x in enumerate(self.results) if _requires_grad(x) and x not in losses}
        has_effects = self._has_effects() or self._binds_variables()
        if runs_in_python or (taped and has_effects and not is_step) or self._needs_older_tape():
            return plan
        self.outputs: dict[Tensor, int] = {}
        plan.results, plan.structure = list(map(self._add_result, self.results)), self.structure
        sources, plan.assignments = self._describe_variables()
        with self.tracer.activate():
            traced = self.tracer.finish(list(self.outputs), assign=True)
        check_aliases(guard, traced.written)
        executable = CompiledFunction(is_required=True).get_executable(
            None, lambda: traced, CompileOptions()
        )
        written, captured = self.tracer.get_captured_assignments(), self.tracer.captured_tensors
        plan.executable, plan.updates = executable, self._describe_updates()
        assert executable is not None
        hyperparameters = {f"hyperparameters {i}": x[1] for i, x in enumerate(plan.updates)}
        executable.bind(hyperparameters, {})
        plan.key = self.random_state.key.array if self.random_state.offset else None
        arguments = {x for x, _ in self.aliases.values()}
        plan.inputs = [
            Input(sources[x], index, None if x in arguments else _get_layout(x.array), x in written)
            for index, x in enumerate(captured)
            if x in sources and executable.reads_captured(index)
        ]
        updated = {id(array) for x in plan.updates for array in x.group.storage}
        plan.written = [x for x in written if x not in sources and id(x.array) not in updated]
        plan.output_types = [
            (x.shape, x.dtype, offset)
            for x, offset in zip(self.outputs, pack_outputs(traced.graph.outputs)[1])
        ]
        counters: list[tuple[Setter, Getter]] = [
            (_create_setter(variable), _create_getter(final))
            for (variable, symbol), final in zip(self.monitor.counters, self.final_counters)
            if final is not symbol
        ]
        plan.counters = counters + [
            (functools.partial(_set_requires_grad, self.leaves, i), _create_getter(x.requires_grad))
            for i, (x, _) in self.aliases.items()
            if x.requires_grad != getattr(self.leaves[i], "requires_grad", x.requires_grad)
        ]
        plan.dependencies = {
            i: None
            if is_step
            else self._find_dependencies(x, traced.graph.outputs[self.outputs[x]])
            for i, x in taped.items()
        }
        if self._has_effects():
            self._guard_distinct_arguments(written)
        return plan

    def _find_dependencies(self, result: Tensor, output: Node) -> Dependencies:
        nodes, visited = [output], {output}
        for node in nodes:
            nodes += (new := [x for x in dict.fromkeys(node.inputs) if x not in visited])
            visited.update(new)
        captured = [
            self.tracer.captured_tensors[x.params["name"]] for x in nodes if x.op is CAPTURED
        ]
        tape, arguments = (
            set(sort_topologically([result])),
            {x: i for i, (x, _) in self.aliases.items()},
        )
        return Dependencies(
            [arguments.get(x, x) for x in captured if x in tape],
            [arguments.get(x, x) for x in captured if x not in tape],
        )

    def _guard_substituted_variables(self) -> None:
        """Guard the types of the gradients and the counters, and the layouts of other Tensors."""
        variables = [x for x, _ in self.monitor.tensor_variables]
        tensors = [x.owner for x in variables if _is_gradient(x)]
        counters = [(x.owner, x.key) for x, _ in self.monitor.counters]
        others = [x for x in variables if not _is_gradient(x)]

        def describe_variables() -> object:
            return (
                [type(x.grad) for x in tensors],
                [type(owner.get(key)) for owner, key in counters],
                [_describe_value(x.get_value()) for x in others],
            )

        expected = describe_variables()
        self.symbols.guards.insert(0, (lambda: describe_variables() == expected, True))

    def _guard_distinct_arguments(self, written: Collection[Tensor]) -> None:
        """An argument must not be, or be a view of, another Tensor that the function modifies."""
        leaves, reached = self.leaves, set(self.monitor.tensors)
        modified = {get_owner(x) for x in reached if x.requires_grad or x in written}
        indices = [i for i in self.aliases if isinstance(leaves[i], Tensor)]
        is_modified = any(x in written or x.grad is not g for x, g in self.aliases.values())

        def are_distinct() -> bool:
            owners = {get_owner(leaves[i]) for i in indices}
            return modified.isdisjoint(owners) and not (is_modified and len(owners) < len(indices))

        if indices:
            self.symbols.guards.append((are_distinct, True))

    def _needs_older_tape(self) -> bool:
        """Return whether `backward` would go on, through an argument, to what computed it."""
        pairs = ((self.call.leaves[i], x, g) for i, (x, g) in self.aliases.items())
        return any(getattr(x, "op", None) and alias.grad is not g for x, alias, g in pairs)

    def _add_output(self, x: Tensor) -> int:
        return self.outputs.setdefault(x, len(self.outputs))

    def _add_result(self, x: object) -> int | Getter:
        if isinstance(x, Tensor):
            return self._add_output(x)
        if isinstance(x, np.ndarray):
            return x.copy().copy
        if isinstance(x, _CONSTANT_TYPES):
            return _create_getter(x)
        raise CompilationError(
            f"it returns a {type(x).__name__}, not a tree of Tensors and numbers"
        )

    def _describe_variables(self) -> tuple[dict[Tensor, Getter], list[tuple[Setter, int | None]]]:
        """Return what each alias stands for, and the variables that the function has set."""
        leaves = self.leaves
        sources: dict[Tensor, Getter] = {}
        variables: list[tuple[Getter, Setter, Tensor | None, Any]] = [
            (x.get_value, _create_setter(x), alias, final)
            for (x, alias), final in zip(self.monitor.tensor_variables, self.final_tensors)
        ]
        for i, (argument, gradient) in self.aliases.items():
            sources[argument] = functools.partial(leaves.__getitem__, i)
            if isinstance(leaves[i], Tensor):
                variables.append((*_create_gradient_accessors(leaves, i), gradient, argument.grad))
        sources |= {alias: get for get, _, alias, _ in variables if alias is not None}
        captured = {*self.tracer.captured_tensors}
        assignments: list[tuple[Setter, int | None]] = []
        for get, set_value, alias, final in variables:
            if alias in captured and (_requires_grad(get()) or _requires_grad(final)):
                raise CompilationError(
                    "it carries a Tensor's tape from call to call, with no detach()"
                )
            if final is alias:
                continue
            if not isinstance(final, Tensor | None) or (final in captured and final not in sources):
                raise CompilationError("it makes a variable an alias of an older Tensor or array")
            assignments.append((set_value, None if final is None else self._add_output(final)))
        return sources, assignments

    def _describe_updates(self) -> list[Update]:
        updates, counts = [], Counter[Any]()
        for group, (offset, values) in zip(self.tracer.updates, self.monitor.update_states):
            changes = [(variable, _create_getter(value)) for variable, value in values]
            updates.append(
                Update(group, group.hyperparameters.copy(), offset, counts[group], changes)
            )
            counts[group] += 1
        states = [id(state) for group in counts for state in group.states]
        if len(set(states)) < len(states):
            raise CompilationError(
                "an optimizer's steps in it give gradients to different parameters"
            )
        return updates


class _JitTracer(Tracer):
    backward_outputs: tuple[Tensor, ...] = ()

    def record_backward(self, output: Tensor, leaves: Sequence[Tensor]) -> None:
        if self.open_loops:  # `.grad` is not carried from step to step
            raise UnrollError
        self.backward_outputs += (output,)


def _create_gradient_accessors(leaves: list[Any], index: int) -> tuple[Getter, Setter]:
    return lambda: leaves[index].grad, lambda gradient: setattr(leaves[index], "grad", gradient)


def _set_requires_grad(leaves: list[Any], index: int, requires_grad: bool) -> None:
    leaves[index].requires_grad = requires_grad


def _describe_value(x: object) -> object:
    return _get_layout(x.array) if type(x) is Tensor else type(x)


def _get_layout(array: np.ndarray) -> tuple[object, ...]:
    return array.shape, array.strides, array.dtype


def _requires_grad(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _is_gradient(variable: Variable) -> bool:
    return isinstance(variable.owner, Tensor) and variable.key == "grad"


def _create_setter(variable: Variable) -> Setter:
    if _is_gradient(variable):  # these two are the common ones, which skip a call in Python
        return functools.partial(setattr, variable.owner, "grad")
    if type(variable.owner) is dict:
        return functools.partial(setitem, variable.owner, variable.key)
    return variable.set_value


def _create_getter(x: Any) -> Getter:
    return x.compute if type(x) is Symbol else lambda: x
