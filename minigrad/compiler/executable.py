"""`Executable`: a compiled graph, which runs on arrays that are bound to it by name."""

import copy
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..autodiff.assertions import NonFiniteError
from ..kernels.calls import NONFINITE
from ..kernels.compilation import make_jitable
from ..runtime import command_buffer, dispatch_loop
from ..runtime.command_buffer import Command, CommandBuffer, Placeholder, Status
from ..runtime.memory import allocate_aligned, get_address
from .ir import ARGUMENT, CAPTURED, CONSTANT, Graph

MAX_STAGED_SIZE = 1500  # values: copying a vector this long is quicker than finding its address
MAX_RELEASED_BYTES = 2**16  # of an arena that stays in the cache

type Bindings = Mapping[str, np.ndarray]


class ExecutionError(RuntimeError):
    """A check, an index or a host callback failed, before anything was written.

    The caller runs the function in Python instead, which raises the error with all its details.
    """


class Executable(ABC):
    """A function from captured arrays and arguments to one flat vector.

    It has one set of buffers, so one thread may run it at a time.
    """

    captured: Sequence[np.ndarray] = ()  # the arrays that are bound
    cycles = math.inf  # the estimated cost of one run of the body

    def __init__(self, graph: Graph) -> None:
        constants = (node.params["value"] for node in graph.nodes if node.op is CONSTANT)
        # About how much memory it takes, with its signature, while nothing is bound to it.
        self.byte_count = sum(x.nbytes for x in constants) + 500 * len(graph.nodes)
        self._released: deque[Any] = deque(maxlen=1)  # shared by all the clones

    @abstractmethod
    def clone(self) -> Self:
        """Return an executable with the same code and captured arrays, and its own buffers."""

    def acquire(self) -> Self:
        """Return a clone for `bind_captured`: a released one if there is any, which is quicker."""
        try:
            return self._released.pop()
        except IndexError:
            return self.clone()

    def release(self) -> None:  # noqa: B027
        """Unbind this clone, and offer it to `acquire`. The caller must not use it again."""

    @abstractmethod
    def bind_captured(self, arrays: Sequence[np.ndarray]) -> None:
        """Read the captured inputs from `arrays`, which have the layouts that were traced."""

    @abstractmethod
    def bind_coefficients(self, coefficients: bytes) -> None:
        """Use the coefficients of a trace that has this executable's signature."""

    @abstractmethod
    def run_prologue(self) -> None:
        """Compute what depends on no argument. It holds until a captured array changes."""

    @abstractmethod
    def __call__(self, argument: np.ndarray | None = None) -> np.ndarray:
        """Return the outputs in a new vector, for a graph with at most one argument."""


class KernelExecutable(Executable):
    """Two command buffers, the prologue and the body.

    Their slots are the arguments, the captured inputs, the output, the arena and the coefficients,
    in this order.
    """

    def __init__(self, graph: Graph, prologue: list[Command], body: list[Command]) -> None:
        super().__init__(graph)
        arguments = [node for node in graph.nodes if node.op is ARGUMENT]
        captured = {node.params["name"]: node for node in graph.nodes if node.op is CAPTURED}
        (output,), inputs = graph.outputs, [*arguments, *captured.values()]
        self._slots = {node.params["name"]: slot for slot, node in enumerate(arguments)}
        self._slots["output"] = self._output_slot = len(inputs)
        self._captured_slots = {index: slot for slot, index in enumerate(captured, len(arguments))}
        placeholders = [Placeholder(x.buffer, slot) for slot, x in enumerate([*inputs, output])]
        temporaries = [
            Placeholder(x, len(inputs) + 1, start or 0) for x, start in graph.allocations
        ]
        self._arena_bytes = max((x.offset + x.array.nbytes for x in temporaries), default=0)
        constants = (x for x in graph.nodes if x.op is CONSTANT and "offset" in x.params)
        coefficients = [
            Placeholder(x.buffer, len(inputs) + 2, x.params["offset"]) for x in constants
        ]
        layout = [*placeholders, *temporaries, *coefficients], len(inputs) + 3
        self._body = CommandBuffer(body, *layout)
        self._prologue = CommandBuffer(prologue, *layout) if prologue else None
        self._argument_type = (arguments[0].shape, arguments[0].dtype) if arguments else None
        self._arena: np.ndarray | None = None  # only a clone has one
        self._clones: list[Self] = []
        self._staged_output: np.ndarray | None = None
        self.output_size, self.output_dtype = output.size, output.dtype
        self.cycles = self._body.cycles
        self.is_serial = self._body.task_count == 1 and not self._body.callbacks

    def __str__(self) -> str:
        return self._body.listing

    def clone(self) -> Self:
        clone = copy.copy(self)
        clone._body, clone._prologue = self._body.clone(), self._prologue and self._prologue.clone()
        clone._arena, clone._staged_output = allocate_aligned([self._arena_bytes], np.uint8), None
        clone._body.addresses[self._output_slot + 1] = get_address(clone._arena)
        clone._clones = []
        clone._bind_prologue()
        return clone

    def release(self) -> None:
        if self._arena_bytes <= MAX_RELEASED_BYTES:
            self.captured, self._clones = (), []
            self._released.append(self)

    def get_replicas(self, count: int) -> list[Self]:
        """Return this executable and `count - 1` clones, which last until `bind_captured`."""
        self._clones += [self.clone() for _ in range(count - 1 - len(self._clones))]
        return [self, *self._clones[: count - 1]]

    def bind_captured(self, arrays: Sequence[np.ndarray]) -> None:
        self._clones = []
        self.captured, indices, end = arrays, self._captured_slots, self._output_slot
        self._body.addresses[end - len(indices) : end] = [get_address(arrays[i]) for i in indices]
        self._bind_prologue()

    def reads_captured(self, index: int) -> bool:
        return index in self._captured_slots

    def bind_input(self, index: int, array: np.ndarray) -> None:
        """Bind one captured input of the body; the caller keeps `array` alive."""
        self._body.addresses[self._captured_slots[index]] = get_address(array)

    def bind_coefficients(self, coefficients: bytes) -> None:
        self._coefficients, self._clones = np.frombuffer(bytearray(coefficients), np.uint8), []
        self._body.addresses[self._output_slot + 2] = get_address(self._coefficients)
        self._bind_prologue()

    def _bind_prologue(self) -> None:
        if self._prologue is not None:  # the last slot is each command buffer's own workspace
            self._prologue.addresses[:-1] = self._body.addresses[:-1]

    def run_prologue(self) -> None:
        if self._prologue is not None and (status := self._prologue.run()):
            raise _create_error(status)

    def __call__(self, argument: np.ndarray | None = None) -> np.ndarray:
        if self._staged_output is None:
            return self._call_unstaged(argument)
        if argument is not None:
            self._staged_argument[...] = argument
        if status := self._body.run():
            raise _create_error(status)
        return self._staged_output.copy()

    def _call_unstaged(self, argument: np.ndarray | None) -> np.ndarray:
        output, arguments = np.empty(self.output_size, self.output_dtype), []
        is_small = output.size <= MAX_STAGED_SIZE and np.size(argument) <= MAX_STAGED_SIZE  # type: ignore[arg-type]
        if self._argument_type is not None:
            shape, dtype = self._argument_type
            arguments = [np.array(argument, dtype, copy=is_small or None, order="C").reshape(shape)]
        self._body.addresses[self._output_slot] = get_address(output)
        self.run(arguments)
        if is_small:  # keep these two arrays bound, and copy through them from now on
            self._staged_argument = arguments[0] if arguments else output[:0]
            self._staged_output = output
        return output.copy() if is_small else output

    def run_into_new_output(self) -> np.ndarray:
        """Run the body once, on the arguments that are bound, and return the result."""
        output = np.empty(self.output_size, self.output_dtype)
        self._body.addresses[self._output_slot] = get_address(output)
        if status := self._body.run():
            raise _create_error(status)
        return output

    def run(self, arguments: Sequence[np.ndarray] = (), with_prologue: bool = False) -> None:
        """Run the body once. The first `arguments` are row-major, in the order of the trace."""
        if with_prologue and self._prologue is not None:
            self.run_prologue()
        if arguments:
            self._body.addresses[: len(arguments)] = list(map(get_address, arguments))
        if status := self._body.run():
            raise _create_error(status)

    def bind(self, fixed: Bindings, per_step: Bindings) -> None:
        """Bind arguments and the "output" by name, for `run_steps`; the caller keeps them alive.

        Step i sees the whole of each array in `fixed`, and row i of each array in `per_step`.
        """
        addresses, strides, self._staged_output = self._body.addresses, self._body.strides, None
        for name, array in fixed.items():
            slot = self._slots[name]
            addresses[slot], strides[slot] = get_address(array), 0
        for name, array in per_step.items():
            slot = self._slots[name]
            addresses[slot], strides[slot] = get_address(array), array.strides[0]

    def get_handle(self, captured_index: int) -> ExecutableHandle | None:
        """Return a handle that is valid while the executable lives; or None, if the executable is
        not serial or does not read that captured input."""
        if not self.is_serial or not self.reads_captured(captured_index):
            return None
        slot = self._captured_slots[captured_index]
        return ExecutableHandle(self._body.address, self._body.addresses, slot, self._output_slot)


@make_jitable
class ExecutableHandle(NamedTuple):
    """Lets a Numba function call an executable."""

    command_buffer: int
    addresses: np.ndarray
    input_slot: int
    output_slot: int

    def call(self, x: np.ndarray, output: np.ndarray) -> bool:
        """Run with `x` in place of the chosen captured input. Return whether that succeeded."""
        addresses, i, j = self.addresses, self.input_slot, self.output_slot
        saved = addresses[i], addresses[j]
        addresses[i], addresses[j] = x.ctypes.data, output.ctypes.data
        step_count = dispatch_loop.run_steps(self.command_buffer, 0, 1, 0, 0)
        addresses[i], addresses[j] = saved
        return step_count == 1


def run_steps(
    executables: Sequence[KernelExecutable], indices: np.ndarray
) -> tuple[int, Exception | None]:
    """Run `executables[choices[i]]` for each step i, without returning to Python in between.

    Return the number of completed steps, and the error that stopped the next one, or None.
    """
    step_count, status = command_buffer.run_steps([x._body for x in executables], indices)
    return step_count, _create_error(status) if status else None


def run_concurrently(executables: Sequence[KernelExecutable], step_count: int) -> None:
    """Run independent steps on serial replicas with the same bindings, one on each thread."""
    if status := command_buffer.run_concurrently([x._body for x in executables], step_count):
        raise _create_error(status)


def _create_error(status: Status) -> Exception:
    if status == NONFINITE:
        return NonFiniteError("a value in compiled code is NaN or infinite")
    error = ExecutionError("a range check, an index or a host callback failed in compiled code")
    error.__cause__ = status if isinstance(status, Exception) else None
    return error
