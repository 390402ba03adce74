"""Kernels compile and run in a thread with a small stack. An overflow kills the process, so each
test uses a subprocess."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from minigrad.kernels import convolution, copy, elementwise, gather, gemm, reduction
from minigrad.runtime.command_buffer import CommandBuffer

def assert_result(call, out, expected):
    out[...] = 0
    CommandBuffer([call]).run()
    np.testing.assert_array_equal(out, expected)

def check_kernels(dtype):
    # These sizes make GEMM pack both operands.
    a, b, out = np.ones((200, 451), dtype), np.ones((451, 150), dtype), np.zeros((200, 150), dtype)
    assert_result(gemm.make_matmul_call(out, out, a, b, False, thread_count=2), out, 451)
    assert_result(gemm.make_matmul_call(out, out, a, np.asfortranarray(b), True, thread_count=2),
    out, 451)
    assert_result(copy.make_copy_call(out, b.T[:1, :150]), out, 1)
    assert_result(elementwise.make_elementwise_call((np.add, 0, (np.exp, 1)), out, [b[:200], out]),
    out, 2)
    assert_result(gather.make_gather_call(out, b, np.arange(200), len(b)), out, 1)
    assert_result(reduction.make_reduce_call(np.add, out[:1], [b[None]]), out[:1], 451)

    w, x = np.ones((1, 8, 4, 3, 3), dtype), np.ones((1, 4, 12, 12, 40), dtype)
    y = np.zeros((1, 8, 10, 10, 40), dtype)
    assert_result(convolution.make_forward_call(y, w, x, (1, 1), (1, 1), thread_count=2), y, 36)
    assert_result(convolution.make_filter_gradient_call(w[0], y[0], x[0], (1, 1), (1, 1),
    thread_count=2),
    w, 36 * 4000)

threading.stack_size(int(sys.argv[1]) * 1024)  # this applies to the thread pool's workers too
with ThreadPoolExecutor(1) as executor:
    for dtype in sys.argv[2:]:
        executor.submit(check_kernels, dtype).result()
"""


@pytest.mark.parametrize("stack_kib", [128, 256])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernels_run_on_a_small_stack(stack_kib, dtype):
    subprocess.run([sys.executable, "-c", SCRIPT, str(stack_kib), dtype], check=True)


def test_kernels_compile_on_a_small_stack(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SCRIPT, "128", "float64"], check=True, env=environment)
