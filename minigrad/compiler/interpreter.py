"""Runs a graph on NumPy, one operation after another.

That is slower than kernels, but it is ready at once, so it suits a small function that is
evaluated a few hundred times.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Self

import numpy as np

from ..autodiff.primitive import has_nan, multiply_no_nan
from .executable import Executable
from .ir import ARGUMENT, BODY, CAPTURED, CONSTANT, Graph, Node

# NumPy's inner loop follows the contiguous axis, so a matrix with short rows is stored by columns.
MAX_COLUMNS, MIN_ROWS = 8, 256

# A function, what selects its operands from the list of registers, and its result's register.
type Instruction = tuple[Callable[..., Any], Callable[[list[Any]], Any], int]


class Interpreter(Executable):
    """For a graph with at most one argument and no writes.

    Its registers hold the captured arrays, then the argument, the constants and the temporaries.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        registers = {node: node.params["name"] for node in graph.nodes if node.op is CAPTURED}
        self._argument = self._captured_count = max(registers.values(), default=-1) + 1
        registers |= {node: self._argument for node in graph.nodes if node.op is ARGUMENT}
        self._initial_values: list[Any] = [None]
        self._graph = graph

        def add_register(value: np.ndarray | None) -> int:
            self._initial_values.append(value)
            return self._captured_count + len(self._initial_values) - 1

        registers |= {x: add_register(x.params["value"]) for x in graph.nodes if x.op is CONSTANT}
        self._coefficients = [
            (registers[x] - self._captured_count, x.shape, x.dtype, x.params["offset"])
            for x in graph.nodes
            if x.op is CONSTANT and "offset" in x.params
        ]
        # A register is reused after its value's last use, which also frees the value's memory.
        last_users = {
            x: node for node in graph.nodes for x in node.inputs if x not in graph.outputs
        }
        free: list[int] = []
        self._prologue: list[Instruction] = []
        self._body: list[Instruction] = []
        self._fast_body: list[Instruction] = []
        for node in (node for node in graph.nodes if node.inputs):
            select_operands = _create_selector([registers[x] for x in node.inputs])
            free += [registers[x] for x in dict.fromkeys(node.inputs) if last_users.get(x) is node]
            registers[node] = free.pop() if free else add_register(None)
            instruction = _get_function(node, node.op.forward), select_operands, registers[node]
            (self._body if node.stage == BODY else self._prologue).append(instruction)
            if node.op is multiply_no_nan:
                instruction = _get_function(node, np.multiply), select_operands, registers[node]
            if node.stage == BODY:
                self._fast_body.append(instruction)
        self._select_outputs = _create_selector([registers[node] for node in graph.outputs])

    def __str__(self) -> str:
        return str(self._graph)

    def clone(self) -> Self:
        return copy.copy(self)

    def bind_captured(self, arrays: Sequence[np.ndarray]) -> None:
        self.captured = arrays
        self._registers = [*arrays[: self._captured_count], *self._initial_values]

    def bind_coefficients(self, coefficients: bytes) -> None:
        self._initial_values = values = self._initial_values.copy()
        for index, shape, dtype, offset in self._coefficients:
            values[index] = np.ndarray(shape, dtype, coefficients, offset)
        self.bind_captured(self.captured)

    @np.errstate(all="ignore")
    def run_prologue(self) -> None:
        _execute(self._prologue, self._registers)

    def __call__(self, argument: np.ndarray | None = None) -> np.ndarray:
        if argument is None:  # the hot path of `minimize`, which has switched off NumPy's warnings
            return self._run_body()
        self._registers[self._argument] = np.asarray(argument, np.float64)
        with np.errstate(all="ignore"):
            return self._run_body()

    def _run_body(self) -> np.ndarray:
        # `multiply_no_nan` is a plain product unless a NaN appears, and a NaN that matters reaches
        # the outputs. So the plain products are tried first.
        for body in self._fast_body, self._body:
            parts = self._select_outputs(_execute(body, self._registers.copy()))
            result = parts[0].flatten() if len(parts) == 1 else np.concatenate(parts, axis=None)
            if not has_nan(result):
                break
        return result


def _get_function(node: Node, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Between built-in operations, a single number is a NumPy scalar, which is faster. A user's
    primitive gets arrays."""
    params = node.params
    if not node.op.is_builtin:
        return lambda *operands: np.asarray(forward(*map(np.asarray, operands), **params))
    function = functools.partial(forward, **params) if params else forward
    is_tall = (
        len(node.shape) == 2 and node.shape[0] >= MIN_ROWS and 1 < node.shape[1] <= MAX_COLUMNS
    )
    if node.op.view or not is_tall:
        return function
    if isinstance(forward, np.ufunc):
        return functools.partial(function, order="F")
    return lambda *operands: np.asfortranarray(function(*operands))


def _create_selector(registers: list[int]) -> Callable[[list[Any]], Any]:
    if len(registers) == 1:  # `itemgetter` of a single index gives no sequence
        return itemgetter(slice(registers[0], registers[0] + 1))
    return itemgetter(*registers)


def _execute(instructions: Sequence[Instruction], registers: list[Any]) -> list[Any]:
    for function, select_operands, result in instructions:
        registers[result] = function(*select_operands(registers))
    return registers
