"""out[...] = x, between any two memory layouts."""

import numpy as np

from . import simd
from .calls import KernelCall, LoopNest
from .compilation import Kernel, compile_kernel
from .host import get_lane_count
from .simd import Arguments, Matrix, Pointer, SimdValue, as_simd


def emit_copy(args: Arguments, dtype: np.dtype) -> None:
    lane_count, tile_height = get_lane_count(dtype), 16 // max(dtype.itemsize, 4)
    row_count, column_count = args.read_integers(2)

    def copy_rows(out: Matrix, x: Matrix, is_broadcast: SimdValue) -> None:
        for i in simd.for_range(row_count):
            target, source = out.get_pointer(i, 0), x.get_pointer(i, 0)
            for is_fill in simd.if_else(is_broadcast):
                for j, count in simd.for_each_vector(column_count, lane_count):
                    if is_fill:
                        vector = as_simd(source[0], dtype, lane_count)
                    else:
                        vector = (source + j).load(lane_count, count)
                    (target + j).store(vector, count)

    def transpose_tiles(out: Matrix, x: Matrix) -> None:
        block_height = 4 * tile_height  # one cache line of each source row
        for block in simd.for_range(row_count, block_height):
            for j in simd.for_range(column_count, lane_count):
                block_end = np.minimum(block + block_height, row_count)
                for i in simd.for_range(block_end, tile_height, block):
                    # An edge tile is shifted inside the matrix, and overlaps the previous tile.
                    top = np.minimum(i, row_count - tile_height)
                    left = np.minimum(j, column_count - lane_count)
                    origin = x.pointer + (left * x.column_stride + top)
                    for k, row in enumerate(_load_transposed(origin, x.column_stride, tile_height)):
                        (out.pointer + ((top + k) * out.row_stride + left)).store(row)

    for out, x in args.for_each_batch_item([dtype, dtype]):
        is_contiguous = (out.column_stride == 1) & (x.column_stride == 1)
        is_broadcast = (out.column_stride == 1) & (x.column_stride == 0)
        is_transpose = (out.column_stride == 1) & (x.row_stride == 1) & ~is_contiguous
        is_transpose &= ~is_broadcast
        is_transpose &= (row_count >= tile_height) & (column_count >= lane_count)
        with simd.if_then(is_contiguous | is_broadcast):
            copy_rows(out, x, is_broadcast)
        with simd.if_then(is_transpose):
            transpose_tiles(out, x)
        with simd.if_then(~(is_contiguous | is_broadcast | is_transpose)):
            for i in simd.for_range(row_count):
                for j in simd.for_range(column_count):
                    element = x.get_pointer(i, j).load()
                    out.get_pointer(i, j).store(element)


def _load_transposed(source: Pointer, stride: SimdValue, size: int) -> list[SimdValue]:
    """Load one row of `size` elements for each lane, and return the transpose as `size` vectors.

    Each 16-byte part of the vectors holds one `size` × `size` block, because shuffles within 16
    bytes are the fastest. log₂(size) rounds of interleaving transpose all the blocks.
    """
    lane_count, half = get_lane_count(source.dtype), size // 2
    tile = []
    for i in range(size):
        parts = [(source + j * stride).load(size) for j in range(i, lane_count, size)]
        while len(parts) > 1:
            parts = [a.shuffle(b, range(2 * a.lane_count)) for a, b in zip(parts[::2], parts[1::2])]
        tile += parts
    blocks = range(0, lane_count, size)
    low = [block + i + k for block in blocks for i in range(half) for k in (0, lane_count)]
    high = [lane + half for lane in low]
    for _ in range(size.bit_length() - 1):
        tile = [a.shuffle(b, indices) for a, b in zip(tile, tile[half:]) for indices in (low, high)]
    return tile


def compile_copy_kernel(dtype: np.dtype) -> Kernel:
    """Return the copy kernel for `dtype`. All dtypes of one item size share a kernel."""
    return compile_kernel(emit_copy, np.dtype(f"u{dtype.itemsize}"))


def make_copy_call(out: np.ndarray, x: np.ndarray, thread_count: int = 1) -> KernelCall:
    """Return the call for out[...] = x. `x` has the dtype of `out`, and broadcasts to its shape."""
    nest = LoopNest.from_arrays([out, x])
    is_transpose = nest.strides[-1][1] not in (0, 1)
    # A tiled transpose needs the contiguous loop of x to be one of the two innermost loops.
    for i, (_, stride) in enumerate(nest.strides[:-1]):
        if is_transpose and stride == 1:
            nest.lengths.insert(-1, nest.lengths.pop(i))
            nest.strides.insert(-1, nest.strides.pop(i))
            break
    cycles = out.size * (5 if is_transpose else 3) / get_lane_count(out.dtype)
    tasks = nest.make_tasks([out, x], cycles, thread_count)
    return KernelCall(compile_copy_kernel(out.dtype), tasks, cycles)
