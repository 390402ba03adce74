"""Batched matrix products out = addend + a @ b on strided matrices.

The outer-product variant needs contiguous rows of b. The dot-product variant needs a and b to be
contiguous along the reduction axis k. This module does the cache blocking and the packing, and
`microkernels` multiplies the blocks.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import microkernels, simd
from .calls import KernelCall, Workspace, compute_offsets, get_element_strides, split_range
from .compilation import Kernel, compile_kernel
from .host import HAS_MASKS, VECTOR_BYTES, get_lane_count
from .microkernels import MAX_NR_VECTORS, Spans, clamp_indices, for_each_panel
from .simd import Arguments, Index, Matrix, SimdValue, as_simd

# An MC × KC block of a should fit in the L2 cache, and a KC × NR panel of b in the L1 cache.
MC = KC = 192 if VECTOR_BYTES < 64 else 144
DOT_KC = 1024
_PACKED_A_STRIDE = KC + 16


def _for_each_block(
    args: Arguments, dtype: np.dtype, kc: int
) -> Iterator[tuple[SimdValue, SimdValue, SimdValue, Matrix, Matrix, Matrix, Matrix]]:
    """Yield (m, n, k, out, addend, a, b) for each matrix of the batch and each `kc` block of k."""
    m, n, k = args.read_integers(3)
    for out, addend, a, b in args.for_each_batch_item([dtype] * 4):
        for p in simd.for_range(k, kc):
            partial_sum, block_k = Matrix.select(p > 0, out, addend), np.minimum(k - p, kc)
            yield m, n, block_k, out, partial_sum, a.get_submatrix(0, p), b.get_submatrix(p, 0)


def emit_outer_product_gemm(args: Arguments, dtype: np.dtype) -> None:
    lane_count = get_lane_count(dtype)
    nr = MAX_NR_VECTORS * lane_count
    workspace = args.read_pointer(dtype)
    packed_b = Matrix(workspace, as_simd(nr), as_simd(1))
    packed_a = Matrix(workspace + KC * nr, as_simd(_PACKED_A_STRIDE), as_simd(1))
    for row_count, n, k, out, addend, a_panel, b in _for_each_block(args, dtype, KC):
        for i in simd.for_range(row_count, MC):
            # Rows with a large stride cause cache conflict misses, so they are packed.
            m, a = np.minimum(row_count - i, MC), a_panel.get_submatrix(i, 0)
            is_transposed = a.column_stride != 1
            row_major = Matrix.select(is_transposed, a.transpose(), a)
            pack_a = (row_major.row_stride > 2 * KC) & (row_major.column_stride == 1) & (n > 128)
            shape = np.where(is_transposed, k, m), np.where(is_transposed, m, k)
            row_major = _pack_if(pack_a, row_major, *shape, packed_a)
            a = Matrix.select(is_transposed, row_major.transpose(), row_major)
            for j, width in for_each_panel(n, dtype):
                stride = b.row_stride
                pack_b = (stride > 2 * nr) & (k * stride * dtype.itemsize > 2**14) & (m > 24)
                needs_padding = (width & (lane_count - 1)) != 0 if not HAS_MASKS else False
                panel = b.get_submatrix(0, j)
                panel = _pack_if(pack_b | needs_padding, panel, k, width, packed_b)
                terms = functools.partial(_iterate_outer_product_terms, a, panel, k)
                panels = out.get_submatrix(i, j), addend.get_submatrix(i, j)
                microkernels.emit_outer_product_panel(m, width, *panels, a, terms)


def _iterate_outer_product_terms(
    a: Matrix, b: Matrix, k: SimdValue, spans: Spans
) -> Iterator[tuple[SimdValue, list[SimdValue]]]:
    for p in simd.for_range(k):
        yield p * a.column_stride, microkernels.load_row(b.get_pointer(p, 0), spans, not HAS_MASKS)


def _pack_if(
    condition: SimdValue, x: Matrix, row_count: Index, column_count: Any, packed: Matrix
) -> Matrix:
    """If `condition` is true, copy `x` into `packed`, with its rows zero-padded to full vectors,
    and return `packed`. Otherwise return `x`."""
    lane_count = get_lane_count(x.pointer.dtype)
    with simd.if_then(condition):
        for i in simd.for_range(row_count):
            for j, count in simd.for_each_vector(column_count, lane_count):
                (x.get_pointer(i, 0) + (j + column_count)).prefetch()  # the next block
                packed.get_pointer(i, j).store((x.get_pointer(i, 0) + j).load(lane_count, count))
    return Matrix.select(condition, packed, x)


def emit_dot_product_gemm(args: Arguments, dtype: np.dtype) -> None:
    for m, n, k, out, addend, a, b in _for_each_block(args, dtype, DOT_KC):

        def iterate_terms(k: SimdValue = k) -> Iterator[Any]:
            return ((p, p, count) for p, count in simd.for_each_vector(k, get_lane_count(dtype)))

        for is_matvec in simd.if_else(n == 1):
            mr, nr = (8, 1) if is_matvec else microkernels.DOT_TILE_SHAPE
            for i in simd.for_range(m, mr):
                rows = [(r, a.get_pointer(r, 0)) for r in clamp_indices(i, mr, m)]
                for j in simd.for_range(n, nr):
                    columns = [(c, b.get_pointer(0, c)) for c in clamp_indices(j, nr, n)]
                    microkernels.emit_dot_product_tile(rows, columns, out, addend, iterate_terms)


@functools.cache
def _compile_variants(dtype: np.dtype) -> tuple[Kernel, ...]:
    """Both variants are compiled together, so that a new shape never triggers compilation."""
    return tuple(compile_kernel(x, dtype) for x in (emit_outer_product_gemm, emit_dot_product_gemm))


def estimate_cycles(m: int, n: int, k: int, dtype: np.dtype, use_dot: bool) -> float:
    """Estimate the CPU cycles of an m × k by k × n product, at two vector multiply-adds a cycle.

    `use_dot` selects the dot-product variant.
    """
    lane_count = get_lane_count(dtype)
    padded_m = -(-m // 4) * 4
    if use_dot:
        b_fits_in_cache = n * min(k, DOT_KC) * dtype.itemsize < 2**19
        cycles_per_element = (0.5 if b_fits_in_cache else 0.6) * -(-k // lane_count) + 4
        return padded_m * (n if n == 1 else -(-n // 4) * 4) * cycles_per_element
    padding_cycles = 5 * (k + padded_m) if n % lane_count and not HAS_MASKS else 0
    return padded_m * -(-n // lane_count) * (0.53 * k + 2) + padding_cycles


def make_matmul_call(
    out: np.ndarray,
    addend: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    use_dot: bool,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call for out = addend + a @ b. All four arrays have the same batch axes.

    Args:
        out: The result. In the outer-product variant, its rows are contiguous.
        addend: The addend, with the shape of `out`. In the outer-product variant, its rows are
            contiguous or broadcast.
        a: The left operand.
        b: The right operand.
        use_dot: Whether to use the dot-product variant.
        thread_count: The maximum number of tasks.
    """
    *batch_shape, m, n = out.shape
    k, arrays = a.shape[-1], (out, addend, a, b)
    batch_strides = list(zip(*[get_element_strides(x)[:-2] for x in arrays]))
    offsets = compute_offsets(batch_shape, batch_strides, 4)
    cost = len(offsets) * estimate_cycles(m, n, k, out.dtype, use_dot)

    # The packing buffers take hundreds of kilobytes, which can exceed a thread's stack.
    packed_size = KC * MAX_NR_VECTORS * get_lane_count(out.dtype) + MC * _PACKED_A_STRIDE
    workspace = [] if use_dot else [Workspace(packed_size * out.itemsize)]

    def make_task(offsets: np.ndarray, rows: slice, columns: slice) -> list[Any]:
        tile = ..., rows, columns
        views = out[tile], addend[tile], a[..., rows, :], b[..., columns]
        matrices = [item for x in views for item in (x, *get_element_strides(x)[-2:])]
        return [*workspace, *views[0].shape[-2:], k, len(offsets), offsets, *matrices]

    full, min_panel_width = slice(None), 2 * get_lane_count(out.dtype)
    if len(offsets) >= thread_count:
        chunks = split_range(len(offsets), cost, thread_count)
        tasks = [make_task(offsets[chunk], full, full) for chunk in chunks]
    elif n > m and (use_dot or (n >= thread_count * min_panel_width and (n > 8 * m or k > m))):
        chunks = split_range(n, cost, thread_count, 4 if use_dot else min_panel_width)
        tasks = [make_task(offsets, full, chunk) for chunk in chunks]
    else:
        tasks = [make_task(offsets, chunk, full) for chunk in split_range(m, cost, thread_count, 4)]
    variant = _compile_variants(out.dtype)[bool(use_dot)]
    return KernelCall(variant, tasks, cost, f"matmul {m}×{k} · {k}×{n}")
