"""The peak multiply-add throughput of this machine's cores, with no loads or stores."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from timing import measure_seconds

from minigrad.kernels.calls import KernelCall
from minigrad.kernels.compilation import compile_kernel
from minigrad.kernels.host import get_lane_count, get_thread_count
from minigrad.kernels.simd import Variable, for_range
from minigrad.runtime.command_buffer import CommandBuffer

ACCUMULATOR_COUNT = 12  # enough independent dependency chains to hide the multiply-add latency
ITERATION_COUNT = 10**7


def emit_multiply_adds(args, dtype):
    buffer, lane_count = args.read_pointer(dtype), get_lane_count(dtype)
    vectors = [(buffer + i * lane_count).load(lane_count) for i in range(1 + ACCUMULATOR_COUNT)]
    factor, accumulators = vectors[0], list(map(Variable, vectors[1:]))
    for _ in for_range(ITERATION_COUNT):
        for total in accumulators:
            total.set(total.get() * factor + factor)
    buffer.store(sum(total.get() for total in accumulators))


@functools.cache
def measure_peak_flops():
    """Return the FLOP/s of all threads together, in float32."""
    dtype, thread_count = np.dtype(np.float32), get_thread_count()
    code = compile_kernel(emit_multiply_adds, dtype)
    calls = [KernelCall(code, [[np.zeros(1024, dtype)]], 0) for _ in range(thread_count)]
    command_buffers = [CommandBuffer([call]) for call in calls]
    with ThreadPoolExecutor(thread_count) as pool:

        def run():
            list(pool.map(CommandBuffer.run, command_buffers))

        min_seconds = min(measure_seconds(run) for _ in range(9))
    return (
        thread_count * 2 * ACCUMULATOR_COUNT * ITERATION_COUNT * get_lane_count(dtype) / min_seconds
    )
