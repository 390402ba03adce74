"""The addresses of arrays, and aligned allocation."""

import bisect
import ctypes
import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64

_get_first_byte = ctypes.c_char.from_buffer


def get_address(array: np.ndarray) -> int:
    """Return the address of the first element of `array`."""
    try:
        return ctypes.addressof(_get_first_byte(array))  # type: ignore[arg-type]
    except TypeError, ValueError:  # the fast path takes only contiguous, writable arrays
        return array.ctypes.data


def allocate_aligned(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -get_address(memory) % CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)


def create_placeholder(shape: Sequence[int], dtype: np.dtype, strides: Sequence[int]) -> np.ndarray:
    """Return an uninitialized array that has the given strides, and addresses of its own."""
    extents = [(n - 1) * stride for n, stride in zip(shape, strides) if n]
    memory = np.empty(sum(map(abs, extents)) + dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -sum(x for x in extents if x < 0), strides)


def create_view(
    source: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype
) -> np.ndarray:
    """Return any view of the memory around `source`, from `offset` bytes after its first
    element."""
    data = get_address(source) + offset, False
    interface = {
        "data": data,
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}, base=source))


class AddressMap:
    """Finds which of some disjoint arrays, the owners, a view points into."""

    def __init__(self, owners: Sequence[np.ndarray]) -> None:
        self._ranges = sorted(
            (*byte_bounds(x), index, get_address(x)) for index, x in enumerate(owners) if x.size
        )
        self._starts = [start for start, *_ in self._ranges]

    def find_owner(self, view: np.ndarray) -> tuple[int, int] | None:
        """Return the owner's index and the byte offset of `view` in it, or None if it has none."""
        address = get_address(view)
        if position := bisect.bisect(self._starts, address):
            _, stop, index, origin = self._ranges[position - 1]
            if address < stop:
                return index, address - origin
        return None
