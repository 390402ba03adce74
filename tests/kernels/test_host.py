"""CPU detection, C library symbols and cgroup quotas, on simulated platforms."""

import importlib.util
import os
import re

import numba
import numpy as np
import pytest
from llvmlite import binding, ir

from minigrad.kernels import cgroups, elementwise, host
from minigrad.kernels.simd import build_function, functions, values


@pytest.fixture
def load_host(monkeypatch):
    """A function that executes a new copy of the `host` module for a triple and its features."""

    def load(triple, features):
        spec = importlib.util.find_spec(host.__name__)
        module = importlib.util.module_from_spec(spec)
        with monkeypatch.context() as patch:
            patch.setattr(numba.config, "CPU_FEATURES", None)
            patch.setattr(numba.config, "ENABLE_AVX", True)
            patch.setattr(binding, "get_process_triple", lambda: triple)
            feature_map = binding.FeatureMap(dict.fromkeys(features, True))
            patch.setattr(binding, "get_host_cpu_features", lambda: feature_map)
            spec.loader.exec_module(module)
        return module

    return load


@pytest.mark.parametrize(
    ("triple", "features", "vector_bytes", "register_count", "is_x86"),
    [
        ("arm64-apple-darwin24.1.0", [], 16, 32, False),
        ("aarch64-unknown-linux-gnu", ["neon", "fp-armv8"], 16, 32, False),
        ("aarch64-pc-windows-msvc", ["neon", "crc"], 16, 32, False),
        ("x86_64-apple-darwin24.1.0", ["sse2"], 16, 16, True),
        ("x86_64-pc-windows-msvc", ["avx2"], 32, 16, True),
        ("x86_64-unknown-linux-gnu", ["avx2", "avx512bw"], 64, 32, True),
    ],
)
def test_target_is_detected(load_host, triple, features, vector_bytes, register_count, is_x86):
    target = load_host(triple, features)
    assert vector_bytes == target.VECTOR_BYTES
    assert register_count == target.REGISTER_COUNT
    assert is_x86 == target.IS_X86


# The functions that 64-bit api-ms-win-crt-math-l1-1-0.dll exports in both precisions, as `name` and
# `namef`, among those that NumPy has. Source: the import library definition of mingw-w64.
UCRT_NAMES = """_hypot acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2
expm1 floor fmax fmin fmod log log10 log1p log2 nextafter pow rint sin sinh sqrt tan tanh trunc"""
UCRT_EXPORTS = {name + suffix for name in UCRT_NAMES.split() for suffix in ("", "f")} | {"hypot"}


def list_c_symbols(ufunc, dtype):
    """Return the external symbols, other than LLVM intrinsics, in the kernel for `ufunc`."""
    module, dtypes = ir.Module(), (np.dtype(dtype),) * (1 + ufunc.nin)
    build_function(module, "kernel", lambda args: elementwise.emit_elementwise(args, ufunc, dtypes))
    return {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_windows_kernels_call_only_ucrt_exports(load_host, monkeypatch, dtype):
    is_windows = load_host("x86_64-pc-windows-msvc", []).IS_WINDOWS
    monkeypatch.setattr(functions, "IS_WINDOWS", is_windows)
    ufuncs = [getattr(np, name, None) for name in values.NUMPY_FUNCTIONS]
    ufuncs = [f for f in ufuncs if isinstance(f, np.ufunc) and re.search("f->f", str(f.types))]
    symbols = set().union(*[list_c_symbols(ufunc, dtype) for ufunc in ufuncs])
    assert ("_hypotf" if dtype is np.float32 else "hypot") in symbols
    assert symbols <= UCRT_EXPORTS


def test_other_platforms_call_hypotf(load_host, monkeypatch):
    monkeypatch.setattr(functions, "IS_WINDOWS", load_host("arm64-apple-darwin", []).IS_WINDOWS)
    assert list_c_symbols(np.hypot, np.float32) == {"hypotf"}


def write_cgroup_tree(directory, version, cgroup, mount_root, quotas):
    """Simulate /proc/self and a cgroup mount. `quotas` maps a subdirectory to µs per 100 ms."""
    mount_point = directory / "cgroup fs"
    for subdirectory, quota in quotas.items():
        (path := mount_point / subdirectory).mkdir(parents=True, exist_ok=True)
        if version == 1:
            (path / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (path / "cpu.cfs_period_us").write_text("100000\n")
        else:
            (path / "cpu.max").write_text(f"{quota or 'max'} 100000\n")
    v1_memberships = f"4:cpu,cpuacct:{cgroup}\n3:cpuset:/other\n0::/\n"
    (directory / "cgroup").write_text(v1_memberships if version == 1 else f"0::{cgroup}\n")
    paths = [str(x).replace("\\", r"\134").replace(" ", r"\040") for x in (mount_root, mount_point)]
    file_system = "cgroup cgroup rw,cpu,cpuacct" if version == 1 else "cgroup2 cgroup2 rw"
    (directory / "mountinfo").write_bytes(
        b"22 1 8:1 / /media/caf\xe9 rw,relatime - ext4 /dev/sda1 rw\n"  # not UTF-8
        + f"30 22 0:26 {' '.join(paths)} rw,nosuid shared:4 - {file_system}\n".encode()
    )


@pytest.mark.skipif(os.name != "posix", reason="simulates POSIX paths")
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("cgroup", "mount_root", "quotas", "expected"),
    [
        pytest.param("/", "/", {".": 200_000}, 2, id="cgroup namespace"),
        pytest.param("/", "/", {".": 250_000}, 3, id="fractional quota"),
        pytest.param("/", "/", {".": 10_000}, 1, id="less than one CPU"),
        pytest.param("/", "/", {".": None}, None, id="unlimited"),
        pytest.param("/a", "/", {}, None, id="controller disabled"),
        pytest.param("/docker/a", "/docker/a", {".": 400_000}, 4, id="subtree mount"),
        pytest.param(r"/a\x2db", r"/a\x2db", {".": 400_000}, 4, id="escaped mount root"),
        pytest.param("/a/b", "/", {"a": None, "a/b": 300_000}, 3, id="nested"),
        pytest.param("/a/b", "/", {"a": 200_000, "a/b": 800_000}, 2, id="ancestor's quota"),
        pytest.param("/a", "/", {"a": None, "b": 100_000}, None, id="sibling's quota"),
        pytest.param("/a", "/b", {".": 100_000}, None, id="mount of another subtree"),
    ],
)
def test_cpu_limit_is_read(tmp_path, version, cgroup, mount_root, quotas, expected):
    write_cgroup_tree(tmp_path, version, cgroup, mount_root, quotas)
    assert cgroups.read_cpu_limit(tmp_path) == expected


def test_cpu_limit_is_none_without_procfs(tmp_path):
    assert cgroups.read_cpu_limit(tmp_path) is None


@pytest.mark.parametrize(
    ("requested", "cpu_count", "cpu_limit", "expected"),
    [(32, 32, 3, 3), (2, 32, 3, 2), (32, 2, 3, 2), (32, 32, None, 32), (96, 96, 80, 64)],
)
def test_thread_count_is_the_smallest_limit(monkeypatch, requested, cpu_count, cpu_limit, expected):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", requested)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cpu_count), raising=False)
    monkeypatch.setattr(host, "read_cpu_limit", lambda: cpu_limit)
    assert host.get_thread_count() == expected


def test_thread_count_reads_the_cgroup_files_once():
    host.get_thread_count()
    miss_count = cgroups.read_cpu_limit.cache_info().misses
    host.get_thread_count()
    assert cgroups.read_cpu_limit.cache_info().misses == miss_count
