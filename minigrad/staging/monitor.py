"""The purity check of a jitted function, which may also set gradients and step optimizers.

Those are changes of state that a plan can repeat. For the duration of the trace, the variables
that are involved hold substitutes: the function then reads inputs of the graph, not constants.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any, NoReturn

from ..autodiff import Tensor
from ..autodiff.symbol import Symbol, SymbolTable
from ..autodiff.tensor import wrap_array
from ..compiler import CompilationError, Tracer
from ..compiler.mutation import get_owner
from ..compiler.purity import PurityMonitor, Roots
from ..compiler.purity.guard import Record, Variable
from ..optim import Optimizer


def create_alias(tensor: Tensor) -> Tensor:
    """Return a leaf on the same storage, which a tracer captures as an input of its own."""
    alias = wrap_array(tensor.array)
    alias.sequence_number, alias.base = tensor.sequence_number, get_owner(tensor)
    return alias


class JitMonitor(PurityMonitor):
    """Call `remove_substitutes` after the `with` block.

    Attributes:
        tensor_variables: Each `.grad`, and each variable that the function binds to a new Tensor,
            with its alias or None.
        counters: The numbers in optimizers, which the function may change, with their symbols.
        update_states: For each fused update: the steps that its optimizer took earlier in the call,
            and the hyperparameters that the call has set, with their values.
    """

    untraced_fields = PurityMonitor.untraced_fields - {"grad"}

    def __init__(self, roots: Roots, tracer: Tracer, symbols: SymbolTable) -> None:
        super().__init__(roots, is_required=True)
        self.tensor_variables: list[tuple[Variable, Tensor | None]] = []
        self.counters: list[tuple[Variable, Symbol]] = []
        self.update_states: list[tuple[int, list[tuple[Variable, Any]]]] = []
        self._tracer, self._symbols = tracer, symbols
        self._optimizers: dict[int, Optimizer] = {}
        self._hidden: list[Variable] = []  # what the library's own update must see as it really is
        self._variable_keys: set[tuple[int, Any]] = set()

    def add_tensor_variable(self, variable: Variable) -> None:
        if not isinstance(variable.value, Tensor | None):
            raise CompilationError(f"`{variable.name}` is a {type(variable.value).__name__}")
        alias = None if variable.value is None else create_alias(variable.value)
        variable.set_value(alias)
        self.tensor_variables.append((variable, alias))
        self._variable_keys.add((id(variable.owner), variable.key))

    def find_changes(self) -> list[Record]:
        return [x for x in super().find_changes() if not self._is_repeated(x)]

    def evaluate_substitutes(self) -> None:
        """Leave the state as a call in Python would, so that it can be traced again."""
        values = [variable.get_value() for variable, _ in self.counters]
        for variable in self._hidden:
            variable.restore()
        for (variable, _), value in zip(self.counters, values):
            variable.set_value(value.value if type(value) is Symbol else value)

    def remove_substitutes(self) -> None:
        """Restore the substituted variables, and leave them out of the guard."""
        substituted = [*self._hidden, *[x for x, _ in (*self.tensor_variables, *self.counters)]]
        for variable in substituted:
            variable.restore()
        keys = {(id(x.owner), x.key) for x in substituted}
        self.records = [
            x
            for x in self.records
            if not (isinstance(x, Variable) and (id(x.owner), x.key) in keys)
        ]

    def _is_repeated(self, record: Record) -> bool:
        return (
            isinstance(record, Variable) and (id(record.owner), record.key) in self._variable_keys
        )

    def _visit(self, value: Any, name: str) -> None:
        if not isinstance(value, _TracedUpdate | _HiddenState):
            super()._visit(value, name)

    def _add_tensor(self, tensor: Tensor, name: str) -> None:
        if not any(tensor is alias for _, alias in self.tensor_variables):
            self.add_tensor_variable(Variable(getattr, tensor, "grad", tensor.grad, f"{name}.grad"))
            super()._add_tensor(tensor, name)

    def _add_stateful(self, value: Any, names: Iterable[str]) -> None:
        if not isinstance(value, Optimizer):
            return super()._add_stateful(value, names)
        if self._optimizers.get(id(value)) is value:
            return None
        self._optimizers[id(value)], attributes = value, vars(value)
        for group in value.param_groups:
            for name in [name for name, x in group.items() if type(x) is float]:
                self._add_counter(group, name, is_hidden=True)
        self._add_counter(attributes, "steps", is_hidden=True)
        self._hide(attributes, "fused_update", _TracedUpdate(self._apply_update))
        if value.rule is not None or type(value).get_rule is not Optimizer.get_rule:
            self._hide(attributes, "state", _HiddenState())
        else:
            for state in (*value.state.values(), value.memory):
                for name in [name for name, x in state.items() if type(x) in (int, float)]:
                    self._add_counter(state, name)
        return self._add_instance(value, type(value).__name__)

    def _add_counter(self, owner: dict[str, Any], key: str, is_hidden: bool = False) -> None:
        variable, symbol = (
            Variable(getitem, owner, key, owner[key], key),
            Symbol(self._symbols, functools.partial(getitem, owner, key), owner[key]),
        )
        self.counters.append((variable, symbol))
        self._variable_keys.add((id(owner), key))
        self._hidden += [variable] * is_hidden
        owner[key] = symbol

    def _hide(self, owner: dict[str, Any], key: str, substitute: object) -> None:
        self._hidden.append(Variable(getitem, owner, key, owner[key], key))
        owner[key] = substitute

    def _apply_update(self, optimizer: Optimizer) -> None:
        steps, first_update = optimizer.steps, len(self._tracer.updates)
        groups = set(map(id, optimizer.param_groups))
        values = [
            (x, x.get_value(), symbol) for x, symbol in self.counters if id(x.owner) in groups
        ]
        changed = [(x, value) for x, value, symbol in values if value is not symbol]
        with self._reveal_variables():
            optimizer.fused_update.apply(optimizer)
            offset = getattr(steps, "value", steps) - optimizer.steps
        self.update_states += [(offset, changed)] * (len(self._tracer.updates) - first_update)

    @contextmanager
    def _reveal_variables(self) -> Iterator[None]:
        substitutes = [variable.get_value() for variable in self._hidden]
        for variable in self._hidden:
            variable.restore()
        try:
            yield
        finally:
            for variable, substitute in zip(self._hidden, substitutes):
                variable.set_value(substitute)


class _TracedUpdate:
    """Stands in for an optimizer's `FusedUpdate`."""

    def __init__(self, apply: Callable[[Optimizer], None]) -> None:
        self.apply = apply


class _HiddenState:
    """Stands in for the state of an update rule. It is arrays, which would be traced as
    constants."""

    def __getitem__(self, key: object) -> NoReturn:
        raise CompilationError("it reads the `state` of an optimizer that has an update rule")

    __getattr__ = __contains__ = __getitem__
