"""`CommandBuffer`: a list of kernel calls, encoded as words for the dispatch loop."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, Self

import numpy as np

from ..kernels.calls import KernelCall, Workspace
from . import dispatch_loop
from .dispatch_loop import (
    HOST_CALLBACK,
    LOOP_END,
    LOOP_START,
    PARALLEL_REGION,
    STATUS,
    STOPPED_COMMAND,
)
from .memory import AddressMap, allocate_aligned, create_view, get_address
from .thread_pool import get_thread_pool


class ParallelRegion(NamedTuple):
    """Independent lists of single-task calls, each of which runs on one thread."""

    shards: Sequence[Sequence[KernelCall]]


class HostCallback(NamedTuple):
    """A call of a Python function on contiguous arrays, which it may read and write."""

    function: Callable[..., None]
    arrays: Sequence[np.ndarray]
    label: str


class Window(NamedTuple):
    """An array whose views the calls in a loop mention, but whose memory is never used. In
    iteration i, its first element is `((i + phase) & mask) * stride` bytes after that of
    `first`."""

    array: np.ndarray
    first: np.ndarray
    stride: int
    phase: int = 0
    mask: int = -1


class Loop(NamedTuple):
    """Commands that run `length` times, on windows that move with each iteration."""

    body: Sequence[Command]
    length: int
    windows: Sequence[Window]


class Placeholder(NamedTuple):
    """An array whose views the calls mention, but whose memory is never used. At run time its
    first element is `offset` bytes after the address that is bound to the slot number `slot`."""

    array: np.ndarray
    slot: int
    offset: int = 0


type Status = int | Exception  # 0, the status of a kernel that failed, or a host callback's error
type Command = KernelCall | ParallelRegion | HostCallback | Loop


class CommandBuffer:
    """Encoded commands. `dispatch_loop` describes the format. One thread may run it at a time.

    addresses  for each slot: the address that is bound to it.
    strides    for each slot: the bytes by which that address advances with each step.
    """

    def __init__(
        self,
        commands: Sequence[Command],
        placeholders: Sequence[Placeholder] = (),
        slot_count: int = 0,
    ) -> None:
        encoder = _Encoder(placeholders, slot_count)
        self.listing = encoder.encode_commands(0, commands)
        self.cycles, self.parallel_cycles = encoder.cycles, encoder.parallel_cycles
        self.task_count, self.callbacks = encoder.task_count, encoder.callbacks
        self._constants, self._workspace_bytes = encoder.constants, encoder.workspace_bytes
        self._slot_count = slot_count + 1  # the last one is the workspace's
        self.words, self._pointers = encoder.finish()
        self.address = 0  # to which the pointers within `words` are relative
        self._initialize()

    def _initialize(self) -> None:
        address = get_address(self.words)
        self.words[self._pointers] += address - self.address
        self.address = address
        slots = self.words[dispatch_loop.HEADER_WORDS :]
        slots = slots[: self._slot_count * dispatch_loop.SLOT_WORDS].reshape(self._slot_count, -1)
        self.addresses, self.strides = (
            slots[:, dispatch_loop.ADDRESS],
            slots[:, dispatch_loop.STRIDE],
        )
        if self._workspace_bytes:
            self._workspace = allocate_aligned([self._workspace_bytes], np.uint8)
            self.addresses[-1] = get_address(self._workspace)

    def clone(self) -> Self:
        """Return a copy with the same bindings, which another thread can run."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), words=self.words.copy())
        clone._initialize()
        return clone

    def run(self) -> Status:
        """Execute the commands once. Return the status."""
        if self.task_count > 1:
            arguments = self.address, 0, 1, 0, self.task_count, self.parallel_cycles
            is_complete = get_thread_pool().run_steps(*arguments)
        else:
            is_complete = dispatch_loop.run_steps(self.address, 0, 1, 0, 0)
        return 0 if is_complete else _run_host_callbacks([self], np.zeros(1, np.intp), 0)[1]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a command buffer holds raw addresses, so it cannot be pickled")


def run_steps(buffers: Sequence[CommandBuffer], indices: np.ndarray) -> tuple[int, Status]:
    """Execute `buffers[choices[step]]` for each step.

    Return the number of completed steps, and the status that stopped the next one, or 0.
    """
    return _run_host_callbacks(buffers, indices, _dispatch(buffers, indices, 0, 0))


def run_concurrently(buffers: Sequence[CommandBuffer], step_count: int) -> int:
    """Execute independent steps on clones of a single-task buffer, one on each thread."""
    encoder, counter = _Encoder((), 0), np.zeros(1, np.int64)
    tasks = [[buffer.address, step_count, counter] for buffer in buffers]
    encoder.write_commands(0, [encoder.encode_tasks(PARALLEL_REGION, tasks)])
    words, pointers = encoder.finish()
    words[pointers] += (address := get_address(words))
    cycles = buffers[0].cycles * step_count
    get_thread_pool().run_steps(address, 0, 1, 0, len(tasks), cycles)
    return words.item(STATUS)


def _dispatch(
    buffers: Sequence[CommandBuffer], indices: np.ndarray, step: int, first_command: int
) -> int:
    buffer_addresses = np.array([buffer.address for buffer in buffers], np.int64).take(indices)
    arguments = get_address(buffer_addresses), step, len(indices), first_command
    if (task_count := buffers[0].task_count) == 1:
        return dispatch_loop.run_steps(*arguments, 0)
    cycles = buffers[0].parallel_cycles * len(indices)
    return get_thread_pool().run_steps(*arguments, task_count, cycles)


def _run_host_callbacks(
    buffers: Sequence[CommandBuffer], indices: np.ndarray, step: int
) -> tuple[int, Status]:
    """Run host callbacks from `step` on, until the steps are complete or a command fails."""
    while step < len(indices):
        buffer = buffers[indices[step]]
        status, command = buffer.words.item(STATUS), buffer.words.item(STOPPED_COMMAND)
        if status != HOST_CALLBACK:
            return step, status
        function, first_word, types = buffer.callbacks[command]
        addresses = buffer.words[first_word : first_word + len(types)].tolist()
        try:
            function(*[_view_memory(address, *type) for address, type in zip(addresses, types)])
        except Exception as error:  # the caller must still count the completed steps
            return step, error
        step = _dispatch(buffers, indices, step, command + 1)
    return step, 0


def _view_memory(address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


class _Encoder:
    """Builds the words. Until a buffer is initialized, a pointer into them is a byte offset."""

    def __init__(self, placeholders: Sequence[Placeholder], slot_count: int) -> None:
        self.placeholders = placeholders
        self.address_map = AddressMap([placeholder.array for placeholder in placeholders])
        self.relocations: list[list[tuple[int, int]]] = [[] for _ in range(slot_count + 1)]
        slot_words = len(self.relocations) * dispatch_loop.SLOT_WORDS
        self.words = [0] * (dispatch_loop.HEADER_WORDS + slot_words)
        self.pointers = [
            dispatch_loop.SELF_ADDRESS
        ]  # the indices of the words that are such pointers
        self.constants: list[np.ndarray] = []  # the other arrays that the words point into
        self.callbacks: dict[int, tuple[Callable[..., None], int, list[tuple]]] = {}
        # The open loops, each with the words that point into its windows
        self.loops: list[tuple[Loop, AddressMap, list[tuple[int, Window, int]]]] = []
        self.workspaces: dict[tuple[int, Workspace], int] = {}  # offsets, by thread and size
        self.workspace_bytes, self.task_count, self.cycles, self.parallel_cycles = 0, 1, 0.0, 0.0

    def encode_commands(self, header: int, commands: Sequence[Command], thread: int = 0) -> str:
        """Encode the list of the buffer whose header is at index `header`; return its listing."""
        encoded: list[list[int]] = []
        listing = "\n".join(self._encode_sequence(commands, encoded, thread))
        self.write_commands(header, encoded)
        return listing

    def _encode_sequence(
        self, commands: Sequence[Command], encoded: list[list[int]], thread: int
    ) -> list[str]:
        """Append the words of each command to `encoded`, and return the lines of the listing."""
        lines, shard_lines, repetitions = [], [], math.prod(x.length for x, _, _ in self.loops)
        for command in commands:
            index, task_count = len(encoded), 1
            if isinstance(command, Loop):
                lines.append(f"{index:4}  loop of {command.length} steps")
                lines += [f"{x[:6]}  {x[6:]}" for x in self._encode_loop(command, encoded, thread)]
                continue
            if isinstance(command, HostCallback):
                types = [(array.shape, array.dtype) for array in command.arrays]
                self.callbacks[index] = command.function, len(self.words), types
                encoded.append(self.encode_tasks(HOST_CALLBACK, [list(command.arrays)]))
                label = command.label
            elif isinstance(command, ParallelRegion):
                headers, listings, cycles_before = [], [], self.cycles
                for shard, calls in enumerate(command.shards):
                    headers.append(len(self.words))
                    self.words += [0] * dispatch_loop.HEADER_WORDS
                    listings.append(self.encode_commands(headers[-1], calls, shard))
                self.pointers += range(len(self.words), len(self.words) + 3 * len(headers), 3)
                encoded.append(self.encode_tasks(PARALLEL_REGION, [[8 * i, 1, 0] for i in headers]))
                self.parallel_cycles += self.cycles - cycles_before
                label, task_count, shard_lines = "shards", len(headers), ["Shard 0:", listings[0]]
            else:
                encoded.append(self.encode_tasks(command.kernel.address, command.tasks, thread))
                label, task_count = command.label or command.kernel.name, len(command.tasks)
                self.cycles += repetitions * command.cycles
                self.parallel_cycles += repetitions * command.cycles * (task_count > 1)
            self.task_count = max(self.task_count, task_count)
            lines.append(f"{index:4}  {label}" + f"  [{task_count} threads]" * (task_count > 1))
        return lines + shard_lines

    def _encode_loop(self, loop: Loop, encoded: list[list[int]], thread: int) -> list[str]:
        encoded.append([])
        start, uses = len(encoded) - 1, list[tuple[int, Window, int]]()
        self.loops.append((loop, AddressMap([window.array for window in loop.windows]), uses))
        lines = self._encode_sequence(loop.body, encoded, thread)
        self.loops.pop()
        block: list = [0, loop.length, len(encoded) - start, len(uses)]
        for word, window, offset in uses:
            self.pointers.append(len(self.words) + len(block))
            first = create_view(window.first, offset, (), (), window.first.dtype)
            block += 8 * word, first, window.stride, window.phase, window.mask
        encoded.append(end := self.encode_tasks(LOOP_END, [block]))
        encoded[start] = [LOOP_START, *end[1:]]
        return lines

    def encode_tasks(self, kernel: int, tasks: Sequence[list], thread: int = 0) -> list[int]:
        """Append the argument blocks of `tasks`, and return the words of their command."""
        first_word = len(self.words)
        for task, block in enumerate(tasks, thread):
            for argument in block:
                if type(argument) is np.ndarray:
                    argument = self._encode_array(argument)
                elif type(argument) is Workspace:
                    if (task, argument) not in self.workspaces:
                        self.workspaces[task, argument] = self.workspace_bytes
                        self.workspace_bytes += argument.byte_count
                    self.relocations[-1].append((len(self.words), self.workspaces[task, argument]))
                    argument = 0
                self.words.append(argument)
        return [kernel, len(tasks), 8 * first_word, 8 * len(tasks[0])]

    def write_commands(self, header: int, commands: Sequence[list[int]]) -> None:
        self._set_pointer(header + dispatch_loop.COMMANDS, len(self.words))
        for command in commands:
            self.pointers.append(len(self.words) + dispatch_loop.FIRST_BLOCK)
            self.words += command
        self._set_pointer(header + dispatch_loop.COMMANDS_END, len(self.words))

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Append the relocations. Return the words, and the indices of the pointers among them."""
        slot = dispatch_loop.HEADER_WORDS
        self._set_pointer(dispatch_loop.SLOTS, slot)
        for relocations in self.relocations:
            self._set_pointer(slot + dispatch_loop.RELOCATIONS, len(self.words))
            for word, offset in relocations:
                self.pointers.append(len(self.words))
                self.words += 8 * word, offset
            self._set_pointer(slot + dispatch_loop.RELOCATIONS_END, len(self.words))
            slot += dispatch_loop.SLOT_WORDS
        self._set_pointer(dispatch_loop.SLOTS_END, slot)
        return np.array(self.words, np.int64), np.array(self.pointers)

    def _encode_array(self, array: np.ndarray) -> int:
        for loop, address_map, uses in self.loops:
            if (found := address_map.find_owner(array)) is not None:
                uses.append((len(self.words), loop.windows[found[0]], found[1]))
                return 0
        if (found := self.address_map.find_owner(array)) is None:
            self.constants.append(array)
            return get_address(array)
        _, slot, offset = self.placeholders[found[0]]
        self.relocations[slot].append((len(self.words), offset + found[1]))
        return 0

    def _set_pointer(self, word: int, target_word: int) -> None:
        self.words[word] = 8 * target_word
        self.pointers.append(word)
