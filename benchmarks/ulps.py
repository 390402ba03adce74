"""The error of the SIMD transcendental functions at every float32. It takes minutes."""

import sys

import numpy as np
from scipy.special import erf

from minigrad.kernels.elementwise import make_elementwise_call
from minigrad.runtime.command_buffer import CommandBuffer

FUNCTIONS = [np.exp, np.expm1, np.log, np.log1p, np.tanh, erf]
MAX_ULP_ERROR = 4
BLOCK_SIZE = 2**18


@np.errstate(all="ignore")
def measure_max_ulp_error(function, x):
    """Return the largest error of the kernel for `function` on `x`, in ulp of the exact value."""
    actual = np.empty_like(x)
    CommandBuffer([make_elementwise_call(function, actual, [x])]).run()
    use_long_double = (
        x.dtype == np.float64 and function is not erf
    )  # erf has no long double version
    expected = function(x.astype(np.longdouble if use_long_double else np.float64))
    rounded = expected.astype(x.dtype)
    differs = (actual != rounded) & ~(np.isnan(actual) & np.isnan(expected))
    error = np.abs(actual[differs] - expected[differs]) / np.spacing(np.abs(rounded[differs]))
    return np.nan_to_num(error, nan=np.inf).max(initial=0)


def main():
    max_error, bits = 0, np.arange(BLOCK_SIZE, dtype=np.uint32)
    for function in FUNCTIONS:
        blocks = ((bits + start).view(np.float32) for start in range(0, 2**32, BLOCK_SIZE))
        error = max(measure_max_ulp_error(function, x) for x in blocks)
        print(f"{function.__name__:6} {error:.2f} ulp", flush=True)
        max_error = max(max_error, error)
    sys.exit(int(max_error > MAX_ULP_ERROR))


if __name__ == "__main__":
    main()
