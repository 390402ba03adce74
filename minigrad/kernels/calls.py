"""Kernel calls, their partitioning into tasks, and queries about memory layout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .compilation import Kernel

BAD_INDEX, NONFINITE = 1, 2  # the error statuses of kernels

# The approximate cost of dispatching a task to another core and reading the result from its cache.
# No task is made smaller than this.
MIN_CYCLES_PER_TASK = 20_000


class Workspace(NamedTuple):
    """A placeholder argument for the address of scratch memory that is private to the task."""

    byte_count: int


class KernelCall(NamedTuple):
    """A kernel with its arguments. The tasks are independent, and may run on different threads."""

    kernel: Kernel
    tasks: list[list[Any]]  # one argument list each; an array is passed as its address
    cycles: float  # the estimated total cost
    label: str = ""  # the label in program listings; by default, the name of the kernel


def split_range(length: int, cycles: float, thread_count: int, multiple: int = 1) -> list[slice]:
    """Split range(length), whose total cost is `cycles`, into at most `thread_count` chunks.
    Each chunk starts at a multiple of `multiple`."""
    chunk_count = max(1, min(thread_count, int(cycles // MIN_CYCLES_PER_TASK)))
    size = max(multiple, -(-length // (chunk_count * multiple)) * multiple)
    return [slice(start, start + size) for start in range(0, max(length, 1), size)]


def get_element_strides(array: np.ndarray) -> list[int]:
    """Return the strides of `array` in elements."""
    return [stride // array.itemsize for stride in array.strides]


def get_memory_order(array: np.ndarray) -> tuple[int, ...]:
    """Return the axes from outermost to innermost in memory. Axes of length 1 come first."""
    strides, shape = array.strides, array.shape
    return tuple(sorted(range(array.ndim), key=lambda i: (shape[i] > 1, -abs(strides[i]))))


def find_contiguous_axis(array: np.ndarray) -> int | None:
    """Return the axis of length > 1 that has unit stride, or None."""
    for axis, (length, stride) in enumerate(zip(array.shape, array.strides)):
        if length > 1 and stride == array.itemsize:
            return axis
    return None


class LoopNest(NamedTuple):
    """Nested loops over several arrays, outermost first. There are at least two loops."""

    lengths: list[int]
    strides: list[list[int]]  # strides[loop][array], in elements

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> LoopNest:
        """Return a minimal nest that traverses `arrays[0]` in memory order. The other arrays
        broadcast to its shape."""
        out = arrays[0]
        nest = cls([], [])
        for axis in get_memory_order(out):
            if (length := out.shape[axis]) == 1:
                continue
            axis -= out.ndim  # broadcasting aligns the trailing axes
            strides = [
                x.strides[axis] // x.itemsize if x.ndim >= -axis and x.shape[axis] > 1 else 0
                for x in arrays
            ]
            if nest.strides and nest.strides[-1] == [stride * length for stride in strides]:
                length *= nest.lengths.pop()
                nest.strides.pop()
            nest.lengths.append(length)
            nest.strides.append(strides)
        while len(nest.lengths) < 2:
            nest.lengths.insert(0, 1)
            nest.strides.insert(0, [0] * len(arrays))
        return nest

    def make_tasks(
        self, arrays: Sequence[np.ndarray], cycles: float, thread_count: int
    ) -> list[list[Any]]:
        """Partition the loops into at most `thread_count` tasks.

        A plane is one iteration of all but the two innermost loops. A task's arguments are its row,
        column and plane counts, the planes' offsets, and each array with its two innermost strides.
        A kernel reads all but the first two with `Arguments.for_each_batch_item`.
        """
        *outer_lengths, row_count, column_count = self.lengths
        offsets = compute_offsets(outer_lengths, self.strides[:-2], len(arrays))
        matrices = [item for matrix in zip(arrays, *self.strides[-2:]) for item in matrix]
        if thread_count == 1 or cycles < 2 * MIN_CYCLES_PER_TASK:
            return [[row_count, column_count, len(offsets), offsets, *matrices]]
        if len(offsets) >= thread_count:
            chunks = [offsets[chunk] for chunk in split_range(len(offsets), cycles, thread_count)]
            return [[row_count, column_count, len(chunk), chunk, *matrices] for chunk in chunks]
        split_rows = row_count >= max(thread_count, min(column_count, 32)) or column_count < 256
        axis = -2 if split_rows else -1
        length, tasks = self.lengths[axis], []
        for chunk in split_range(length, cycles, thread_count, 16 if length >= 32 else 1):
            shape = [row_count, column_count]
            shape[axis] = len(range(length)[chunk])
            chunk_offsets = offsets + chunk.start * np.array(self.strides[axis])
            tasks.append([*shape, len(offsets), chunk_offsets, *matrices])
        return tasks


def compute_offsets(
    lengths: Sequence[int], strides: Sequence[Sequence[int]], array_count: int
) -> np.ndarray:
    """Return offsets[iteration, array] for nested loops with `lengths` and strides[loop][array]."""
    if not lengths:
        return np.zeros((1, array_count), np.int64)
    indices = np.indices(lengths, np.int64).reshape(len(lengths), -1).T
    return np.ascontiguousarray(indices @ np.array(strides, np.int64))
