"""Check that values lie in a range: labels, indices, probabilities, or a finite loss."""

import numpy as np

from . import simd
from .calls import BAD_INDEX, NONFINITE, KernelCall
from .compilation import compile_kernel
from .host import get_lane_count
from .simd import BOOL, FLOAT64, Arguments, as_simd


def emit_range_check(args: Arguments, dtype: np.dtype) -> None:
    lane_count = get_lane_count(dtype)
    length, integers, finite = args.read_integers(3)
    x, bounds = args.read_pointer(dtype), args.read_pointer(FLOAT64)
    limit = np.inf if dtype.kind == "f" else 2.0**62  # an integer cannot hold an infinite bound
    low, high = (as_simd(np.clip(bounds[i], -limit, limit), dtype, lane_count) for i in (0, 1))
    for i, count in simd.for_each_vector(length, lane_count):
        values = (x + i).load(lane_count, count)
        is_invalid = ~((values >= low) & (values <= high))
        if dtype.kind == "f":
            is_invalid |= (values != np.floor(values)) & as_simd(integers, BOOL, lane_count)
            is_invalid |= ~np.isfinite(values) & as_simd(finite, BOOL, lane_count)
        if count is not None:
            is_invalid &= simd.make_prefix_mask(count, lane_count)
        with simd.if_then(is_invalid.any()):
            simd.return_status_if(finite.astype(BOOL), NONFINITE)
            simd.return_status_if(~finite.astype(BOOL), BAD_INDEX)


def make_range_check_call(
    x: np.ndarray, bounds: np.ndarray, integers: bool = False, finite: bool = False
) -> KernelCall:
    """Return the call that fails unless the contiguous `x` is within the two float64 `bounds`.

    With `integers`, `x` must be integral too. With `finite`, it must be finite, and the status is
    NONFINITE instead of BAD_INDEX.
    """
    task, cycles = [x.size, integers, finite, x, bounds], x.size / get_lane_count(x.dtype)
    return KernelCall(compile_kernel(emit_range_check, x.dtype), [task], cycles)
