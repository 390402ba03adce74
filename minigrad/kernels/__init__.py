"""Compiled SIMD kernels on NumPy arrays. This package imports nothing from the rest of minigrad.

    elementwise, reduction, copy, gather, gemm, convolution, update, check    the kernels
    microkernels       the register-tiled inner loops of gemm and convolution
    simd/              the language in which kernels are written
    calls              `KernelCall`, loop nests, and the partitioning of work into tasks
    compilation        `compile_kernel`, which also caches the code, and the `njit` decorators
    host, cgroups      the vector width, the register count and the thread count
    numba_internals    every use of Numba's private API

A kernel is a C function `int64 kernel(int64 *arguments)` that returns 0 or an error status. Sizes,
strides and addresses are run-time arguments, so one compiled kernel serves every shape.

Adding a kernel
---------------
A new elementwise operation needs no kernel: `elementwise` compiles any NumPy formula. For anything
else, add a module with two functions. The *emitter* runs at compile time and generates the code.
Its parameters after `args` are compile-time constants. The *call builder* returns a `KernelCall`
with one argument list for each task, in the order in which the emitter reads them:

    import numpy as np

    from minigrad.kernels import simd
    from minigrad.kernels.calls import KernelCall, split_range
    from minigrad.kernels.compilation import compile_kernel
    from minigrad.kernels.host import get_lane_count

    def emit_double(args, dtype):
        x, length = args.read_pointer(dtype), args.read_integer()
        for i, count in simd.for_each_vector(length, get_lane_count(dtype)):
            (x + i).store(2 * (x + i).load(get_lane_count(dtype), count), count)

    def make_double_call(x, thread_count=1):
        cycles = x.size / get_lane_count(x.dtype)
        tasks = [[x[chunk], len(x[chunk])] for chunk in split_range(len(x), cycles, thread_count)]
        return KernelCall(compile_kernel(emit_double, x.dtype), tasks, cycles)

`CommandBuffer([make_double_call(x)]).run()`, from `runtime.command_buffer`, executes the call. To
use it in compiled graphs, emit it from the primitive's lowering rule. Compare it with NumPy at
every small size in tests/kernels/test_kernels.py. Every kernel follows these rules:

- It takes the vector width from `get_lane_count(dtype)`, and has one emitter for all dtypes.
- It never accesses memory past a buffer: it passes `count` to each load and store.
- It propagates NaN and infinity as NumPy does.
- Its tasks depend only on shapes and the thread count, so results are reproducible.
- It keeps little on the stack, which may be 128 KiB. Larger buffers are `Workspace` arguments.
"""
