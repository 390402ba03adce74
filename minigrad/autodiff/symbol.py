"""`Symbol`: a Python number that may differ from call to call of a traced function.

A float argument of a jitted function is one, and so is a learning rate. Arithmetic on symbols is
repeated in Python before each call, and the results that meet a Tensor are inputs of the graph. Any
other use, such as a comparison, adds a guard on its outcome.
"""

import operator
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class SymbolTable:
    """What a trace did with its symbols.

    inputs  0-d arrays that the graph captures, each with the function that gives its value.
    guards  functions, each with the result that the trace relies on.
    """

    def __init__(self, capture_array: Callable[[np.ndarray], Any]) -> None:
        self.inputs: list[tuple[np.ndarray, Callable[[], Any]]] = []
        self.guards: list[tuple[Callable[[], Any], Any]] = []
        self.capture_array = capture_array


class Symbol:
    """The result of `compute()`, which is `value` in this trace."""

    __slots__ = ("compute", "table", "value")

    def __init__(self, table: SymbolTable, compute: Callable[[], Any], value: Any) -> None:
        self.table, self.compute, self.value = table, compute, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance(rate, float)`
        return type(self.value)

    def to_tensor(self, dtype: DTypeLike | None) -> Any:
        self.table.inputs.append((array := np.array(self.value, dtype), self.compute))
        return self.table.capture_array(array)

    def specialize(self) -> Any:
        """Return the value, and make the trace valid for this value alone."""
        self.table.guards.append((self.compute, self.value))
        return self.value

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # a failed lookup needs no guard
        return getattr(self.specialize(), name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.specialize(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and all(isinstance(x, _NUMBERS) for x in inputs):
            return apply_symbolically(ufunc, *inputs)
        values = [x.specialize() if type(x) is Symbol else x for x in inputs]
        return getattr(ufunc, method)(*values, **kwargs)


_NUMBERS = (int, float, np.number)


def apply_symbolically(function: Callable[..., Any], *operands: Any) -> Any:
    """Return `function(*operands)`, as a Symbol if any operand is one."""
    symbols = [x for x in operands if type(x) is Symbol]
    if not symbols:
        return function(*operands)
    getters = [x.compute if type(x) is Symbol else repeat(x).__next__ for x in operands]
    value = function(*[x.value if type(x) is Symbol else x for x in operands])
    result = Symbol(symbols[0].table, lambda: function(*map(operator.call, getters)), value)
    is_number = isinstance(value, _NUMBERS) and not isinstance(value, bool)
    return result if is_number else result.specialize()


def _create_operator(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def apply(*operands: Any) -> Any:
        if not all(isinstance(x, _NUMBERS) for x in operands):
            return NotImplemented  # so that a Tensor's or an array's operator runs
        return apply_symbolically(function, *operands[:: -1 if is_reflected else 1])

    return apply


def _create_conversion(function: Callable[..., Any]) -> Any:
    return lambda self, *args: function(self.specialize(), *args)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
):
    setattr(Symbol, f"__{_name.rstrip('_')}__", _create_operator(getattr(operator, _name)))
    setattr(Symbol, f"__r{_name.rstrip('_')}__", _create_operator(getattr(operator, _name), True))
for _name in "neg", "pos", "invert", "abs", "lt", "le", "gt", "ge", "eq", "ne":
    setattr(Symbol, f"__{_name}__", _create_operator(getattr(operator, _name)))
for _function in float, int, hash, round, divmod, repr, format, operator.index:
    setattr(Symbol, f"__{_function.__name__}__", _create_conversion(_function))
Symbol.__bool__ = _create_operator(bool)  # type: ignore[attr-defined]
