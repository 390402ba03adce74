"""Direct convolution of images whose batch axis is innermost.

At each output position, the result is a (filters × channels) by (channels × batch) matrix product,
summed over the filter taps. Offset tables locate the input of each tap, so there is no im2col copy.
Adjacent positions with adjacent inputs are merged into a *segment*, which acts as one position with
a larger batch.

Every array is C-contiguous. Images have the shape (groups, channels, *positions, batch), and
filters have the shape (groups, filters, channels, *taps).
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import microkernels, simd
from .calls import KernelCall, get_element_strides, split_range
from .compilation import compile_kernel
from .host import get_lane_count
from .microkernels import DOT_TILE_SHAPE, Spans, clamp_indices, for_each_panel
from .simd import INT64, Arguments, Matrix, SimdValue, as_simd

type Shape = tuple[int, ...]

_BLOCK_LENGTH = 1024  # the cache block along the batch and position axes, in elements


def emit_direct_convolution(args: Arguments, dtype: np.dtype) -> None:
    """out[:, segment] = Σ over channels c and taps t of w[:, c, t] ⊗ x[c, segment + t]."""
    m, channel_count, segment_count = args.read_integers(3)
    segments, taps = args.read_pointer(INT64), args.read_pointer(INT64)
    out, w, x = (args.read_matrix(dtype) for _ in range(3))

    def iterate_terms(
        offset: SimdValue, tap_start: SimdValue, tap_stop: SimdValue, spans: Spans
    ) -> Iterator[tuple[SimdValue, list[SimdValue]]]:
        for c in simd.for_range(channel_count):
            for t in simd.for_range(2 * tap_stop, 2, 2 * tap_start):
                row = microkernels.load_row(x.get_pointer(c, offset) + taps[t + 1], spans)
                yield c * w.column_stride + taps[t], row

    for index in simd.for_range(segment_count):
        segment = Arguments(segments + 6 * index)
        length, out_offset, w_offset, x_offset, tap_start, tap_stop = segment.read_integers(6)
        for j, width in for_each_panel(length, dtype):
            terms = functools.partial(iterate_terms, x_offset + j, tap_start, tap_stop)
            group_w = w._replace(pointer=w.pointer + w_offset)
            panel = out.get_submatrix(0, out_offset + j)
            microkernels.emit_outer_product_panel(m, width, panel, None, group_w, terms)


def emit_filter_gradient(args: Arguments, dtype: np.dtype) -> None:
    """out[f, t] = Σ over segments of g[f, segment] · x[segment + t], for filter f and tap t."""
    m, n, segment_count, segments_per_block = args.read_integers(4)
    segments, taps, x = args.read_pointer(INT64), args.read_pointer(INT64), args.read_pointer(dtype)
    out, g = (args.read_matrix(dtype) for _ in range(2))
    zeros = Matrix(simd.allocate_stack(dtype, 1), as_simd(0), as_simd(0))
    zeros.pointer[0] = 0
    mr, nr = DOT_TILE_SHAPE
    for start in simd.for_range(segment_count, segments_per_block):

        def iterate_terms(start: SimdValue = start) -> Iterator[Any]:
            stop = np.minimum(start + segments_per_block, segment_count)
            for index in simd.for_range(stop, 1, start):
                length, g_offset, x_offset = Arguments(segments + 3 * index).read_integers(3)
                for i, count in simd.for_each_vector(length, get_lane_count(dtype)):
                    yield g_offset + i, x_offset + i, count

        for i in simd.for_range(m, mr):
            rows = [(f, g.get_pointer(f, 0)) for f in clamp_indices(i, mr, m)]
            for j in simd.for_range(n, nr):
                columns = [(t, x + taps[t]) for t in clamp_indices(j, nr, n)]
                addend = Matrix.select(start > 0, out, zeros)
                microkernels.emit_dot_product_tile(rows, columns, out, addend, iterate_terms)


def _compute_grid_offsets(shape: Shape, strides: Any) -> np.ndarray:
    """Return the offset of each point of a strided grid, in row-major order."""
    return np.asarray(strides, np.int64) @ np.indices(shape).reshape(len(shape), -1)


def _find_segments(
    batch_size: int, x_offsets: np.ndarray, tap_set_ids: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Merge adjacent positions that have adjacent `x_offsets` and equal `tap_set_ids`.

    Return each segment's first position, and its length in elements.
    """
    is_start = np.diff(x_offsets, prepend=-1 - batch_size) != batch_size
    is_start[1:] |= np.diff(np.broadcast_to(tap_set_ids, len(x_offsets))) != 0
    is_start[:: max(1, _BLOCK_LENGTH // batch_size)] = True
    starts = is_start.nonzero()[0]
    return starts, np.diff(starts, append=len(x_offsets)) * batch_size


def _make_direct_convolution_call(
    out: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    x_offsets: np.ndarray,
    tap_set_ids: np.ndarray,
    tap_sets: list[np.ndarray],
    thread_count: int,
) -> KernelCall:
    """Position p of `out` sums over the taps `tap_sets[tap_set_ids[p]]`. Each tap is a pair: an
    offset into w, and an offset into x relative to `x_offsets[p]`."""
    batch_size, tap_bounds = out.shape[-1], np.cumsum([0, *map(len, tap_sets)])
    starts, lengths = _find_segments(batch_size, x_offsets, tap_set_ids)
    tap_range = tap_bounds[tap_set_ids[starts]], tap_bounds[tap_set_ids[starts] + 1]
    first_group = [lengths, starts * batch_size, 0 * starts, x_offsets[starts], *tap_range]
    out_strides, w_strides, x_strides = map(get_element_strides, (out, w, x))
    group_strides = np.array([0, out_strides[0], w_strides[0], x_strides[0], 0, 0])
    group_offsets = np.arange(len(out))[:, None, None] * group_strides
    segments = (group_offsets + np.stack(first_group, 1)).reshape(-1, 6)
    cumulative_cost = np.cumsum(segments[:, 0] * (1 + segments[:, 5] - segments[:, 4]))
    cycles = cumulative_cost[-1] * math.prod(w.shape[1:3]) / (2 * get_lane_count(out.dtype))
    task_bounds = [
        np.searchsorted(cumulative_cost, [chunk.start, chunk.stop], "right")
        for chunk in split_range(cumulative_cost[-1], cycles, thread_count)
    ]
    taps = np.concatenate(tap_sets)
    matrices = [out, out_strides[1], 1, w, *w_strides[1:3], x, x_strides[1], 1]
    tasks = [
        [*w.shape[1:3], stop - start, segments[start:], taps, *matrices]
        for start, stop in task_bounds
    ]
    return KernelCall(compile_kernel(emit_direct_convolution, out.dtype), tasks, cycles)


def make_forward_call(
    out: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    stride: Shape,
    dilation: Shape,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call that convolves the images `x` with the filters `w`."""
    spatial_strides = np.array(get_element_strides(x)[2:-1])
    tap_offsets = _compute_grid_offsets(w.shape[3:], spatial_strides * dilation)
    taps = np.stack([np.arange(len(tap_offsets)), tap_offsets], 1)
    x_offsets = _compute_grid_offsets(out.shape[2:-1], spatial_strides * stride)
    return _make_direct_convolution_call(out, w, x, x_offsets, 0 * x_offsets, [taps], thread_count)


def make_input_gradient_call(
    out: np.ndarray,
    w: np.ndarray,
    g: np.ndarray,
    stride: Shape,
    dilation: Shape,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call for the gradient of the images, given the output gradient `g`.

    Pixel q sums over each position p and tap k with p · stride + k · dilation = q. The set of such
    taps depends on q near the edges, and on q modulo the stride.
    """
    g_offsets, tap_set_ids = np.zeros(1, np.int64), np.zeros(1, np.int64)
    tap_sets = [np.zeros((1, 2), np.int64)]
    sizes = out.shape[2:], g.shape[2:], w.shape[3:]
    strides = stride, dilation, get_element_strides(w)[3:], get_element_strides(g)[2:]
    for pixel_count, position_count, tap_count, s, d, w_stride, g_stride in zip(*sizes, *strides):
        q, k = np.arange(pixel_count)[:, None], np.arange(tap_count)
        p, remainder = np.divmod(q - k * d, s)
        is_valid = (remainder == 0) & (p >= 0) & (p < position_count)
        _, firsts, axis_ids = np.unique(is_valid, return_index=True, return_inverse=True, axis=0)
        axis_tap_sets = [
            np.stack([k * w_stride, (p[i] - i // s) * g_stride], 1)[is_valid[i]] for i in firsts
        ]
        g_offsets = np.add.outer(g_offsets, q // s * g_stride).ravel()
        tap_set_ids = np.add.outer(tap_set_ids * len(axis_tap_sets), axis_ids).ravel()
        tap_sets = [(a[:, None] + b).reshape(-1, 2) for a in tap_sets for b in axis_tap_sets]
    w = w.swapaxes(1, 2)
    return _make_direct_convolution_call(out, w, g, g_offsets, tap_set_ids, tap_sets, thread_count)


def make_filter_gradient_call(
    out: np.ndarray,
    g: np.ndarray,
    x: np.ndarray,
    stride: Shape,
    dilation: Shape,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call for the gradient of one group's filters. The arrays have no group axis."""
    channel_stride, *spatial_strides, _ = get_element_strides(x)
    x_offsets = _compute_grid_offsets(g.shape[1:-1], np.multiply(spatial_strides, stride))
    starts, lengths = _find_segments(x.shape[-1], x_offsets)
    segments = np.stack([lengths, starts * x.shape[-1], x_offsets[starts]], 1)
    tap_strides = [channel_stride, *np.multiply(spatial_strides, dilation)]
    taps = _compute_grid_offsets(out.shape[1:], tap_strides)
    matrix, cycles = out.reshape(len(out), -1), g.size * len(taps) / (2 * get_lane_count(out.dtype))
    segment_counts = len(segments), max(1, _BLOCK_LENGTH * len(segments) // g[0].size)
    tasks = []
    for chunk in split_range(len(taps), cycles, thread_count, DOT_TILE_SHAPE[1]):
        columns = matrix[:, chunk]
        matrices = [columns, len(taps), 1, g, g[0].size, 1]
        tasks.append([*columns.shape, *segment_counts, segments, taps[chunk], x, *matrices])
    return KernelCall(compile_kernel(emit_filter_gradient, out.dtype), tasks, cycles)
