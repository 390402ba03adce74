"""Reductions and cumulative sums along the middle axis of an (outer, length, inner) array."""

from collections.abc import Callable, Sequence

import numpy as np

from . import simd
from .calls import KernelCall, get_element_strides, split_range
from .compilation import compile_kernel
from .elementwise import Formula, choose_lane_count, evaluate_formula, prepare_row
from .host import get_lane_count
from .simd import Arguments, Matrix, Pointer, SimdValue, Variable, as_simd

# The error of a sequential sum grows with its length, so long sums are computed in blocks.
_BLOCK_LENGTH = 512


def _get_identity(combine: np.ufunc, dtype: np.dtype) -> float:
    if combine.identity is not None:
        return combine.identity
    if dtype.kind == "b":
        return combine is np.minimum
    info = None if dtype.kind == "f" else np.iinfo(dtype)
    low, high = (-np.inf, np.inf) if info is None else (info.min, info.max)
    return low if combine is np.maximum else high


def emit_reduce(
    args: Arguments, combine: np.ufunc, formula: Formula | int, dtypes: tuple[np.dtype, ...]
) -> None:
    dtype, lane_count = dtypes[0], choose_lane_count(dtypes)
    identity = as_simd(_get_identity(combine, dtype), dtype, lane_count)
    outer, length, inner = args.read_integers(3)
    out, out_stride = args.read_pointer(dtype), args.read_integer()
    inputs = [(args.read_integer(), args.read_matrix(x)) for x in dtypes[1:]]

    def compute_terms(vectors: list[SimdValue]) -> SimdValue:
        return as_simd(evaluate_formula(formula, vectors), dtype, lane_count)

    def reduce_in_blocks(stop: SimdValue, step: int, load: Callable[..., SimdValue]) -> SimdValue:
        """Reduce `load(i)` over i in range(0, stop, step), in two levels."""
        total = Variable(identity)
        for start in simd.for_range(stop, step * _BLOCK_LENGTH):
            block = Variable(identity)
            for i in simd.for_range(np.minimum(start + step * _BLOCK_LENGTH, stop), step, start):
                terms = load(i)
                block.set(combine(block.get(), terms))
            total.set(combine(total.get(), block.get()))
        return total.get()

    def reduce_horizontally(matrices: list[Matrix], target: Pointer) -> None:
        rows = [(prepare_row(x.pointer, x.row_stride, lane_count), x.row_stride) for x in matrices]

        def load(i: SimdValue, count: SimdValue | None = None) -> SimdValue:
            return compute_terms([(x + i * stride).load(lane_count, count) for x, stride in rows])

        stop = length & -lane_count  # the end of the full vectors
        total = Variable(reduce_in_blocks(stop, lane_count, load))
        with simd.if_then(stop < length):
            tail, mask = load(stop, length - stop), simd.make_prefix_mask(length - stop, lane_count)
            total.set(combine(total.get(), np.where(mask, tail, identity)))
        target[0] = total.get().reduce_lanes(combine)

    def reduce_vertically(matrices: list[Matrix], target: Pointer, count: SimdValue | None) -> None:
        def load_row(x: Matrix, k: SimdValue) -> SimdValue:
            row = x.get_pointer(k, 0)
            vector = Variable(as_simd(0, row.dtype, lane_count))
            for is_broadcast in simd.if_else(x.column_stride == 0):
                vector.set(row[0] if is_broadcast else row.load(lane_count, count))
            return vector.get()

        total = reduce_in_blocks(
            length, 1, lambda k: compute_terms([load_row(x, k) for x in matrices])
        )
        target.store(total, count)

    is_horizontal = inner == 1
    for _, x in inputs:
        is_horizontal &= x.row_stride <= 1
    for is_contiguous in simd.if_else(is_horizontal):
        for o in simd.for_range(outer):
            matrices = [x._replace(pointer=x.pointer + o * stride) for stride, x in inputs]
            if is_contiguous:
                reduce_horizontally(matrices, out + o * out_stride)
            else:
                for i, count in simd.for_each_vector(inner, lane_count):
                    columns = [x.get_submatrix(0, i) for x in matrices]
                    reduce_vertically(columns, out + o * out_stride + i, count)


def make_reduce_call(
    combine: np.ufunc,
    out: np.ndarray,
    inputs: Sequence[np.ndarray],
    formula: Formula | int = 0,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call for out = combine.reduce(formula(*inputs), axis=1); by default, of the input.

    The inputs have one shape, no negative strides, and are contiguous or broadcast along their last
    axis. `out` is contiguous along its last axis.
    """
    outer, _, inner = inputs[0].shape
    cycles = (1 + len(inputs)) * inputs[0].size / get_lane_count(out.dtype)
    if outer >= thread_count:
        keys = [(chunk, ...) for chunk in split_range(outer, cycles, thread_count)]
    else:
        keys = [(..., chunk) for chunk in split_range(inner, cycles, thread_count, 16)]  # type: ignore[misc]
    tasks = []
    for key in keys:
        tasks.append([*inputs[0][key].shape, out[key], get_element_strides(out)[0]])
        for x in inputs:
            outer_stride, *strides = get_element_strides(x)
            tasks[-1] += outer_stride, x[key], *strides
    dtypes = tuple(x.dtype for x in (out, *inputs))
    return KernelCall(compile_kernel(emit_reduce, combine, formula, dtypes), tasks, cycles)


def emit_cumsum(args: Arguments, dtype: np.dtype) -> None:
    outer, length, inner = args.read_integers(3)
    out, x = args.read_pointer(dtype), args.read_pointer(dtype)
    for o in simd.for_range(outer):
        for i in simd.for_range(inner):
            total = Variable(as_simd(0, dtype))
            for k in simd.for_range(length):
                offset = (o * length + k) * inner + i
                total.set(total.get() + x[offset])
                out[offset] = total.get()


def make_cumsum_call(out: np.ndarray, x: np.ndarray) -> KernelCall:
    """Return the call for out = x.cumsum(axis=1), on contiguous arrays."""
    return KernelCall(compile_kernel(emit_cumsum, x.dtype), [[*x.shape, out, x]], 2 * x.size)
