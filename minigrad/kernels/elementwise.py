"""out = formula(*inputs), for any elementwise NumPy formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import simd
from .calls import KernelCall, LoopNest
from .compilation import compile_kernel
from .host import get_lane_count
from .simd import FLOAT32, FLOAT64, Arguments, Pointer, SimdValue, as_simd

# A function, or an expression tree (function, *arguments) whose leaves are indices of inputs.
type Formula = Callable[..., Any] | tuple[Any, ...]


@dataclass(frozen=True)
class Cast:
    """The formula that converts its input to `dtype`."""

    dtype: np.dtype

    def __call__(self, x: SimdValue) -> SimdValue:
        return x.astype(self.dtype)


def evaluate_formula(formula: Formula | int, inputs: Sequence[SimdValue]) -> SimdValue:
    if isinstance(formula, int):
        return inputs[formula]
    if callable(formula):
        return formula(*inputs)
    return formula[0](*[evaluate_formula(argument, inputs) for argument in formula[1:]])


def choose_lane_count(dtypes: tuple[np.dtype, ...]) -> int:
    """Set the dtype in which a formula of `dtypes` computes, and return its lane count."""
    is_float32 = FLOAT32 in dtypes and FLOAT64 not in dtypes
    simd.codegen_context.float_dtype = FLOAT32 if is_float32 else FLOAT64
    return get_lane_count(simd.codegen_context.float_dtype)


def prepare_row(x: Pointer, stride: SimdValue, lane_count: int) -> Pointer:
    """Return the address to load a row from. For stride 0, that is a stack slot that holds its
    broadcast value, which keeps branches out of the inner loop."""
    slot = simd.allocate_stack(x.dtype, lane_count)
    slot.store(as_simd(x[0], x.dtype, lane_count))
    return Pointer.select(np.equal(stride, 0), slot, x)


def emit_elementwise(args: Arguments, formula: Formula, dtypes: tuple[np.dtype, ...]) -> None:
    lane_count = choose_lane_count(dtypes)
    row_count, column_count = args.read_integers(2)
    for matrices in args.for_each_batch_item(dtypes):
        for row in simd.for_range(row_count):
            out, *inputs = [matrix.get_pointer(row, 0) for matrix in matrices]
            strides = [matrix.column_stride for matrix in matrices[1:]]
            sources = [(prepare_row(x, s, lane_count), s) for x, s in zip(inputs, strides)]
            for i, count in simd.for_each_vector(column_count, lane_count):
                vectors = [(x + i * stride).load(lane_count, count) for x, stride in sources]
                result = as_simd(evaluate_formula(formula, vectors), out.dtype, lane_count)
                (out + i).store(result, count)


def has_compatible_layout(out: np.ndarray, x: np.ndarray) -> bool:
    """Return whether `x` is contiguous or broadcast along the contiguous axis of `out`."""
    for axis in range(-1, -x.ndim - 1, -1):
        if out.strides[axis] == out.itemsize and x.shape[axis] > 1:
            return x.strides[axis] in (0, x.itemsize)
    return True


def make_elementwise_call(
    formula: Formula, out: np.ndarray, inputs: Sequence[np.ndarray], thread_count: int = 1
) -> KernelCall:
    """Return the call for out = formula(*inputs), in at most `thread_count` tasks.

    `out` must have a contiguous axis, and `has_compatible_layout(out, x)` must hold for each input.
    `out` may be one of the inputs.

    Raises:
        CodegenError: If `formula` uses an operation that cannot be compiled.
    """
    arrays = [out, *inputs]
    cycles = out.size * (1 + len(arrays)) / get_lane_count(out.dtype)
    tasks = LoopNest.from_arrays(arrays).make_tasks(arrays, cycles, thread_count)
    dtypes = tuple(x.dtype for x in arrays)
    return KernelCall(compile_kernel(emit_elementwise, formula, dtypes), tasks, cycles)
