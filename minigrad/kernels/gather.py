"""Gather and scatter-add of matrix rows. An index out of range returns the status BAD_INDEX."""

import numpy as np

from . import simd
from .calls import BAD_INDEX, KernelCall, split_range
from .compilation import compile_kernel
from .host import get_lane_count
from .simd import INT64, Arguments

_PREFETCH_DISTANCE = 3  # in rows; the hardware prefetcher cannot predict indirect accesses


def emit_gather_or_scatter(args: Arguments, dtype: np.dtype, is_scatter: bool) -> None:
    lane_count = get_lane_count(dtype)
    row_count, column_count, length = args.read_integers(3)
    index, rows, table = map(args.read_pointer, (INT64, dtype, dtype))
    for is_scalar in simd.if_else(column_count == 1):
        for r in simd.for_range(row_count):
            simd.return_status_if((index[r] < -length) | (index[r] >= length), BAD_INDEX)
            row = rows + r * column_count
            table_row = table + np.where(index[r] < 0, index[r] + length, index[r]) * column_count
            prefetch_index = index[np.minimum(r + _PREFETCH_DISTANCE, row_count - 1)]
            prefetch_row = table + prefetch_index * column_count
            load_lanes = 0 if is_scalar else lane_count
            spans = [(0, None)] if is_scalar else simd.for_each_vector(column_count, lane_count)
            for i, count in spans:
                (prefetch_row + i).prefetch()
                if is_scatter:
                    target = table_row + i
                    current = target.load(load_lanes, count)
                    target.store(current + (row + i).load(load_lanes, count), count)
                else:
                    (row + i).store((table_row + i).load(load_lanes, count), count)


def make_gather_call(
    out: np.ndarray, table: np.ndarray, index: np.ndarray, length: int, thread_count: int = 1
) -> KernelCall:
    """Return the call for out[r] = table[index[r]], on contiguous matrices.

    `table` has `length` rows. A negative index counts from the end.
    """
    cycles = 6 * out.size / get_lane_count(out.dtype)  # the rows are rarely in the cache
    tasks = [
        [*out[chunk].shape, length, index[chunk], out[chunk], table]
        for chunk in split_range(len(out), cycles, thread_count)
    ]
    kernel = compile_kernel(emit_gather_or_scatter, np.dtype(f"u{out.itemsize}"), False)
    return KernelCall(kernel, tasks, cycles, "take")


def make_scatter_add_call(table: np.ndarray, rows: np.ndarray, index: np.ndarray) -> KernelCall:
    """Return the call for table[index[r]] += rows[r], on contiguous matrices."""
    task = [*rows.shape, len(table), index, rows, table]
    kernel = compile_kernel(emit_gather_or_scatter, rows.dtype, True)
    return KernelCall(kernel, [task], rows.size / 4, "scatter")
