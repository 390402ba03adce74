"""Properties of the target CPU, and the number of threads that kernels may use."""

import os

import numba
import numpy as np
from llvmlite import binding

from .cgroups import read_cpu_limit
from .numba_internals import get_target_features

JIT_ENABLED = not numba.config.DISABLE_JIT

# Unlike `platform.machine()`, the triple describes this process even if it runs under emulation.
_TRIPLE, _FEATURES = binding.get_process_triple(), get_target_features()

IS_X86 = _TRIPLE.startswith("x86_64")
IS_WINDOWS = "windows" in _TRIPLE
# Whether masked loads and stores are as fast as unmasked ones. AVX2 has masked instructions too,
# but on some processors they take ten times as long.
HAS_MASKS = "+avx512bw" in _FEATURES
VECTOR_BYTES = 64 if HAS_MASKS else 32 if "+avx2" in _FEATURES else 16
# AArch64 always has 32 NEON registers. LLVM reports no features on macOS, so "+neon" is no test.
REGISTER_COUNT = 32 if HAS_MASKS or _TRIPLE.startswith(("aarch64", "arm64")) else 16
MAX_THREADS = 64


def get_lane_count(dtype: np.dtype) -> int:
    """Return the number of `dtype` elements in a vector register.

    Narrower dtypes have the lane count of float32, so that they can be combined with it.
    """
    return VECTOR_BYTES // max(dtype.itemsize, 4)


def get_thread_count() -> int:
    """Return `NUMBA_NUM_THREADS`, limited by the CPU affinity, the cgroup quota and MAX_THREADS."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpu_limit = read_cpu_limit() or MAX_THREADS
    return max(1, min(numba.config.NUMBA_NUM_THREADS, cpu_count or 1, cpu_limit, MAX_THREADS))
