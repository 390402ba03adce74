"""The register-tiled inner loops of matrix products and convolutions.

A tile of the result stays in accumulator registers for the whole reduction, so each load feeds
several multiply-adds. There are two ways to vectorise a tile:

    outer product   The lanes span a row of the result. Each step adds a[i, k] · b[k, :].
    dot product     The lanes span k, and are summed at the end.

The caller supplies the reduction loop as a generator of terms, so GEMM and convolution share the
microkernels. As in BLIS, a tile has MR rows and NR columns.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from . import simd
from .host import REGISTER_COUNT, VECTOR_BYTES, get_lane_count
from .simd import Matrix, Pointer, SimdValue, Variable, as_simd

# MR for each NR, in vectors. The accumulators and one row of b must fit in the registers.
MR_BY_VECTOR_COUNT = {1: 8, 2: 8, 3: 8, 4: 6} if REGISTER_COUNT == 32 else {1: 8, 2: 6, 3: 4}
REMAINDER_MR = 4
MAX_NR_VECTORS = max(MR_BY_VECTOR_COUNT)
DOT_TILE_SHAPE = (4, 4) if REGISTER_COUNT == 32 else (3, 4)

# For each vector of a tile's row: (column offset, element count, or None for a full vector).
type Spans = Sequence[tuple[int, SimdValue | None]]
# Emits the reduction loop, and yields (offset in each row of a, the vectors of a row of b).
type OuterProductTerms = Callable[[Spans], Iterable[tuple[SimdValue, list[SimdValue]]]]
# Emits the reduction loop, and yields (offset in a, offset in b, element count or None).
type DotProductTerms = Callable[[], Iterable[tuple[SimdValue, SimdValue, SimdValue | None]]]


def for_each_panel(n: SimdValue, dtype: np.dtype) -> Iterator[tuple[SimdValue, SimdValue]]:
    """Emit a loop over panels of `n` columns, and yield (first column, column count).

    If the last panel would be one vector wide, it takes a second vector from the previous panel.
    """
    lane_count = get_lane_count(dtype)
    width = MAX_NR_VECTORS * lane_count

    def adjust_boundary(j: SimdValue) -> SimdValue:
        return np.where((j > 0) & (j < n) & (n - j <= lane_count), j - lane_count, j)  # type: ignore[return-value]

    for j in simd.for_range(n, width):
        yield adjust_boundary(j), np.minimum(adjust_boundary(j + width), n) - adjust_boundary(j)


def load_row(pointer: Pointer, spans: Spans, is_padded: bool = False) -> list[SimdValue]:
    """Load the vectors of a tile's row. If `is_padded`, the last one can be loaded in full."""
    lane_count = get_lane_count(pointer.dtype)
    return [(pointer + j).load(lane_count, None if is_padded else count) for j, count in spans]


def clamp_indices(start: SimdValue, count: int, length: SimdValue) -> list[SimdValue]:
    """Return `count` indices from `start`, clamped to `length - 1`. An edge tile therefore
    recomputes the last row or column, and needs no separate code."""
    return [np.minimum(start + i, length - 1) for i in range(count)]


def emit_outer_product_panel(
    m: SimdValue,
    column_count: SimdValue,
    out: Matrix,
    addend: Matrix | None,
    a: Matrix,
    iterate_terms: OuterProductTerms,
) -> None:
    """Compute `m` rows of `out`, at most `MAX_NR_VECTORS` vectors wide.

    The column stride of `addend` is 0 or 1.
    """
    lane_count, operands = get_lane_count(out.pointer.dtype), (out, addend, a, iterate_terms)
    for vector_count, mr in MR_BY_VECTOR_COUNT.items():
        last = (vector_count - 1) * lane_count  # the first column of the last vector
        with simd.if_then((column_count > last) & (column_count <= last + lane_count)):
            spans = [*((j, None) for j in range(0, last, lane_count)), (last, column_count - last)]
            next_row = Variable(as_simd(0))
            if mr > REMAINDER_MR:
                # If tiles of 6 leave 1 or 2 rows, 4 + 4 recomputes fewer rows than 6 + 4.
                reserved_rows = np.where((m - 1) % 6 < 2, 6, 0) if mr == 6 else 0
                for i in simd.for_range(m - reserved_rows - mr + 1, mr):
                    emit_outer_product_tile(clamp_indices(i, mr, m), spans, *operands)
                    next_row.set(i + mr)
            for i in simd.for_range(m, REMAINDER_MR, next_row.get()):
                emit_outer_product_tile(clamp_indices(i, REMAINDER_MR, m), spans, *operands)


def emit_outer_product_tile(
    rows: Sequence[SimdValue],
    spans: Spans,
    out: Matrix,
    addend: Matrix | None,
    a: Matrix,
    iterate_terms: OuterProductTerms,
) -> None:
    """Compute the tile of `out` with the row indices `rows` and the columns `spans`."""
    dtype = out.pointer.dtype
    lane_count = get_lane_count(dtype)
    accumulators = [[Variable(as_simd(0, dtype, lane_count)) for _ in spans] for _ in rows]
    if addend is not None:
        for is_broadcast in simd.if_else(addend.column_stride == 0):
            for i, row in zip(rows, accumulators):
                source = addend.get_pointer(i, 0)
                for (j, count), total in zip(spans, row):
                    total.set(source[0] if is_broadcast else (source + j).load(lane_count, count))
    with simd.if_then(out.row_stride > 128):  # a stride too large for the hardware prefetcher
        for i in rows:
            for j, _ in spans[:: -(-64 // VECTOR_BYTES)]:
                (out.get_pointer(i + len(rows), 0) + j).prefetch()
    a_rows = [a.get_pointer(i, 0) for i in rows]
    for offset, b_row in iterate_terms(spans):
        for a_row, row in zip(a_rows, accumulators):
            a_element = as_simd(a_row[offset], dtype, lane_count)
            for b_vector, total in zip(b_row, row):
                total.set(total.get() + a_element * b_vector)
    for i, row in zip(rows, accumulators):
        for (j, count), total in zip(spans, row):
            (out.get_pointer(i, 0) + j).store(total.get(), count)


def emit_dot_product_tile(
    rows: Sequence[tuple[SimdValue, Pointer]],
    columns: Sequence[tuple[SimdValue, Pointer]],
    out: Matrix,
    addend: Matrix,
    iterate_terms: DotProductTerms,
) -> None:
    """Compute one tile of `out`, given (index, pointer) for its `rows` of a and `columns` of b."""
    dtype = out.pointer.dtype
    lane_count = get_lane_count(dtype)
    accumulators = [[Variable(as_simd(0, dtype, lane_count)) for _ in rows] for _ in columns]
    for a_offset, b_offset, count in iterate_terms():
        a_vectors = [(a + a_offset).load(lane_count, count) for _, a in rows]
        for (_, b), column in zip(columns, accumulators):
            b_vector = (b + b_offset).load(lane_count, count)
            for a_vector, total in zip(a_vectors, column):
                total.set(total.get() + a_vector * b_vector)
    # `addend` may alias `out`, and an edge tile repeats elements, so all loads precede all stores.
    results = [
        (out.get_pointer(i, j), addend.get_pointer(i, j)[0] + total.get().reduce_lanes(np.add))
        for (j, _), column in zip(columns, accumulators)
        for (i, _), total in zip(rows, column)
    ]
    for target, result in results:
        target[0] = result
