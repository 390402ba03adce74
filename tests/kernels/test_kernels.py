"""Each kernel against NumPy at every small size, with canary values around its buffers."""

import itertools
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.special
from ulps import FUNCTIONS, measure_max_ulp_error

import minigrad as mg
from minigrad.autodiff import ops
from minigrad.kernels import convolution, copy, elementwise, gather, gemm, reduction, update
from minigrad.kernels.calls import BAD_INDEX, NONFINITE
from minigrad.kernels.host import get_thread_count
from minigrad.runtime.command_buffer import CommandBuffer, run_steps
from minigrad.runtime.thread_pool import get_thread_pool

FLOAT_DTYPES = [np.float32, np.float64]
PACKED_SIZES = [(200, 150, 451), (451, 150, 200)]  # these sizes make GEMM pack a
CANARY, MARGIN = 77, 80
rng = np.random.default_rng(0)


class CanaryAllocator:
    """Allocates arrays between canary values, and checks the canaries after running kernels."""

    def __init__(self):
        self.buffers = []

    def __call__(self, values):
        values = np.asarray(values)
        buffer = np.full(values.size + 2 * MARGIN, CANARY, values.dtype)
        self.buffers.append(buffer)
        view = buffer[MARGIN:-MARGIN].reshape(values.shape)
        view[...] = values
        return view

    def draw_normal(self, dtype, *shape):
        return self(rng.standard_normal(shape).astype(dtype))

    def run(self, *calls):
        status = CommandBuffer(calls).run()
        for buffer in self.buffers:
            assert np.all(np.r_[buffer[:MARGIN], buffer[-MARGIN:]] == buffer.dtype.type(CANARY))
        self.buffers.clear()
        return status


@pytest.fixture
def allocator():
    return CanaryAllocator()


def assert_close(actual, expected):
    tolerance = 1e-4 if actual.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_elementwise_broadcasts_at_every_small_size(allocator, dtype):
    for n, row_count, shape_index in itertools.product(range(1, 36), (1, 3), range(4)):
        shape = [(2, row_count, n), (n,), (row_count, 1), (2, 1, n)][shape_index]
        out, a, b = (
            allocator.draw_normal(dtype, *s) for s in [(2, row_count, n), (2, row_count, n), shape]
        )
        allocator.run(elementwise.make_elementwise_call(np.subtract, out, [a, b]))
        np.testing.assert_array_equal(out, a - b)


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, np.uint8])
def test_copy_handles_transposed_strided_and_broadcast_sources(allocator, dtype):
    for m, n in itertools.product([*range(1, 19), 33], repeat=2):
        base = rng.integers(0, 70, (2 * n, 2 * m)).astype(dtype)
        for x in (allocator(base)[:n, :m].T, allocator(base)[::2, ::-2].T, allocator(base)[:1, :1]):
            out = allocator(np.zeros((m, n), dtype))
            allocator.run(copy.make_copy_call(out, x))
            np.testing.assert_array_equal(out, np.broadcast_to(x, (m, n)))


def test_copy_permutes_axes_on_two_threads(allocator):
    x = allocator.draw_normal(np.float32, 40, 3, 37, 50)
    for order in itertools.permutations(range(4)):
        out = allocator(np.zeros_like(x.transpose(order)))
        allocator.run(copy.make_copy_call(out, x.transpose(order), thread_count=2))
        np.testing.assert_array_equal(out, x.transpose(order))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("combine", [np.add, np.maximum, np.minimum, np.multiply])
def test_reductions_propagate_nan(allocator, dtype, combine):
    for length, inner in itertools.product(range(1, 35), (1, 2, 15, 16, 17, 33)):
        x, out = (
            allocator.draw_normal(dtype, 3, length, inner),
            allocator.draw_normal(dtype, 3, inner),
        )
        x[1, rng.integers(length), 0] = np.nan
        allocator.run(reduction.make_reduce_call(combine, out, [x]))
        assert_close(out, combine.reduce(x, axis=1))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_sum_of_a_formula_with_broadcast_inputs(allocator, dtype):
    for length, inner in itertools.product([1, 7, 8, 19], [1, 3, 8, 17]):
        x, out = (
            allocator.draw_normal(dtype, 3, length, inner),
            allocator.draw_normal(dtype, 3, inner),
        )
        for shape in itertools.product([1, 3], [1, length], [1, inner]):
            y = np.broadcast_to(allocator.draw_normal(dtype, *shape), x.shape)
            allocator.run(reduction.make_reduce_call(np.add, out, [x, y], (np.subtract, 0, 1)))
            assert_close(out, (x - y).sum(1))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_normal_distribution_function_keeps_its_relative_accuracy_in_the_tail(dtype):
    x = np.r_[np.linspace(-12, 12, 20_001), np.nan, np.inf, -np.inf].astype(dtype)
    actual, expected = mg.jit(mg.special.ndtr)(x).numpy(), scipy.special.ndtr(x.astype(float))
    tolerance = np.finfo(dtype).eps * (6 + np.nan_to_num(x.clip(-12, 0)) ** 2) * expected
    assert np.isnan(actual[-3])
    assert not (abs(actual - expected) > tolerance).any()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("use_dot_product", [False, True])
def test_matmul_matches_numpy_at_every_small_size(allocator, dtype, use_dot_product):
    sizes = [(m, n, int(rng.integers(1, 40))) for m in range(1, 15) for n in range(1, 70)]
    for m, n, k in [
        *sizes,
        (31, 200, 300),
        (5, 3, 2500),
        (130, 131, 129),
        (6, 900, 25),
        *PACKED_SIZES,
    ]:
        a, b = allocator.draw_normal(dtype, m, k), allocator.draw_normal(dtype, k, n)
        if use_dot_product:
            b = allocator(b.T).T
        elif m % 2:
            a = allocator(a.T).T
        addend = np.broadcast_to(
            allocator.draw_normal(dtype, *[(m, n), (m, 1), (n,)][k % 3]), (m, n)
        )
        out = allocator.draw_normal(dtype, m, n)
        allocator.run(gemm.make_matmul_call(out, addend, a, b, use_dot_product, thread_count=2))
        assert_close(out, addend + a.astype(np.float64) @ b)


@pytest.mark.skipif(get_thread_count() < 2, reason="needs two cores")
def test_parallel_matmul_is_bitwise_equal_to_serial(allocator):
    a, b, serial, parallel = (allocator.draw_normal(np.float32, 200, 200) for _ in range(4))
    allocator.run(gemm.make_matmul_call(serial, a, a, b, False))
    run_steps(
        [CommandBuffer([gemm.make_matmul_call(parallel, a, a, b, False, 2)])],
        np.zeros(50, np.uint8),
    )
    for _ in range(3000):
        if get_thread_pool().is_awake[0]:
            time.sleep(0.01)
    assert not get_thread_pool().is_awake[0]  # the worker loop returned without an error
    np.testing.assert_array_equal(parallel, serial)


EXIT_SCRIPT = """
import atexit, threading
import numpy as np
from minigrad.kernels import gemm
from minigrad.runtime.command_buffer import CommandBuffer, run_steps

def run_matmul(steps):
    a, out = np.ones((200, 200), np.float32), np.zeros((200, 200), np.float32)
    run_steps([CommandBuffer([gemm.make_matmul_call(out, a, a, a, False, 2)])], np.zeros(steps,
    np.uint8))
    return out.min()

run_matmul(1)
atexit.register(lambda: print(run_matmul(9)))
threading.Thread(target=run_matmul, args=[10**7], daemon=True).start()
threading.Event().wait(0.1)
"""


@pytest.mark.skipif(get_thread_count() < 2, reason="needs two cores")
def test_kernels_run_in_atexit_while_a_daemon_thread_computes():
    command = [sys.executable, "-c", EXIT_SCRIPT]
    assert subprocess.check_output(command, text=True, timeout=60) == "201.0\n"


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_convolutions_match_eager_at_random_shapes(allocator, dtype):
    for batch in [*range(1, 36), 64, 300]:
        axes, (groups, filters, channels) = rng.integers(1, 3), rng.integers(1, [3, 14, 4])
        kernel, stride, dilation = map(tuple, rng.integers(1, [[5], [4], [3]], (3, axes)).tolist())
        pixels = np.multiply(kernel, dilation) + rng.integers(0, 7, axes)
        w = allocator.draw_normal(dtype, groups, filters, channels, *kernel)
        x = allocator.draw_normal(dtype, groups, channels, *pixels, batch)
        leaves = [mg.tensor(a, requires_grad=True, dtype=np.float64) for a in (w, x)]
        expected = ops.convolution(*leaves, geometry=(kernel, stride, dilation))
        y, g = (allocator.draw_normal(dtype, *expected.shape) for _ in range(2))
        expected.backward(g)
        dw, dx = allocator(w), allocator(x)
        allocator.run(
            convolution.make_forward_call(y, w, x, stride, dilation, thread_count=2),
            convolution.make_input_gradient_call(dx, w, g, stride, dilation, thread_count=2),
            *[
                convolution.make_filter_gradient_call(*group, stride, dilation, thread_count=2)
                for group in zip(dw, g, x)
            ],
        )
        assert_close(y, expected.numpy())
        assert_close(dw, leaves[0].grad.numpy())
        assert_close(dx, leaves[1].grad.numpy())


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
@pytest.mark.parametrize("function", [np.floor_divide, np.remainder])
def test_floor_divide_and_remainder_match_numpy(function, dtype):
    operands = np.array([-7, -2.5, -1, 0, 0.1, 1, 2, 3, 7.5, 100]).astype(np.float32)
    a, b = (x.ravel() for x in np.meshgrid(*[abs(operands) if dtype is np.uint8 else operands] * 2))
    out, a, b = np.empty(a.shape, dtype), a.astype(dtype), b.astype(dtype)
    CommandBuffer([elementwise.make_elementwise_call(function, out, [a, b])]).run()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, function(a, b))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_gather_and_scatter_match_numpy_and_report_invalid_indices(allocator, dtype):
    for columns in range(1, 36):
        table, out = (
            allocator.draw_normal(dtype, 5, columns),
            allocator.draw_normal(dtype, 4, columns),
        )
        index = np.array([4, 0, -5, 4])
        assert allocator.run(gather.make_gather_call(out, table, index, 5)) == 0
        np.testing.assert_array_equal(out, table[index])
        total, expected = allocator(table), table.copy()
        np.add.at(expected, index, out)
        allocator.run(gather.make_scatter_add_call(total, out, index))
        assert_close(total, expected)
    for invalid_index in (5, -6, 2**40):
        assert (
            allocator.run(
                gather.make_gather_call(out, table, np.array([0, 1, invalid_index, 2]), 5)
            )
            == BAD_INDEX
        )
        assert (
            allocator.run(
                gather.make_scatter_add_call(table, out, np.array([0, 1, invalid_index, 2]))
            )
            == BAD_INDEX
        )


def normalized_sgd(theta, g, r, lr):
    return theta - lr * g / abs(g), r + g * g  # 0/0 in the inactive lanes


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_update_skips_nonfinite_elements_and_ignores_inactive_lanes(allocator, dtype):
    rule, settings = update.UpdateRule(normalized_sgd, 1, ("lr",)), np.array([0.5, 0.0, 1.0])
    for n, has_infinity in itertools.product(range(1, 36), (False, True)):
        g, theta, r = (allocator.draw_normal(dtype, n) for _ in range(3))
        expected, squares = theta - 0.5 * np.sign(g), np.zeros((1, 2))
        if has_infinity:
            g[-1], expected[-1] = np.inf, theta[-1]
        status = allocator.run(update.make_update_call(rule, settings, [(g, theta, r)], [squares]))
        assert status == (NONFINITE if has_infinity else 0)
        assert_close(theta, expected)
        if not has_infinity:
            assert_close(squares[0].astype(dtype), [g @ g, n / 4])


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_transcendental_functions_are_within_4_ulp(function, dtype):
    """A sample of the whole range; `benchmarks/ulps.py` checks every float32."""
    bits_dtype = np.dtype(f"u{np.dtype(dtype).itemsize}")
    info = np.finfo(dtype)
    special_values = [
        0,
        np.inf,
        np.nan,
        1,
        info.tiny,
        info.smallest_subnormal,
        info.max,
        np.log(info.max),
    ]
    x = np.concatenate(
        [
            rng.integers(0, np.iinfo(bits_dtype).max, 300_000, bits_dtype).view(dtype),
            (rng.standard_normal(200_000) * rng.choice([0.5, 30, 400], 200_000)).astype(dtype),
            np.array(special_values, dtype),
            -np.array(special_values, dtype),
        ]
    )
    assert measure_max_ulp_error(function, x) <= 4
