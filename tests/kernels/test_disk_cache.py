"""A corrupt cache file causes a recompilation that repairs it, and a failed write is ignored."""

import builtins
import errno
import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

from minigrad.kernels import check, compilation
from minigrad.kernels.calls import BAD_INDEX, KernelCall
from minigrad.runtime.command_buffer import CommandBuffer


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def double(x):
    return 2 * x


def run_njit_function(x=1.5):
    """Run a new dispatcher, check its result, and return its number of cache hits."""
    dispatcher = compilation.njit_cached(double)
    assert repr(dispatcher(x)) == repr(2 * x)
    return dispatcher.stats.cache_hits.total()


def run_kernel():
    """Run a kernel that bypasses the in-memory cache, and return its number of cache hits."""
    kernel = compilation.compile_kernel.__wrapped__(check.emit_range_check, np.dtype(np.float32))
    for value, status in (2.5, 0), (3.5, BAD_INDEX):
        task = [1, 0, 0, np.float32([value]), np.array([0.0, 3.0])]
        assert CommandBuffer([KernelCall(kernel, [task], 0)]).run() == status
    return kernel.cfunc.cache_hits


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "last byte missing": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "one bit flipped": lambda content: flip_bit(content, len(content) // 8),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("run", [run_njit_function, run_kernel])
def test_corrupt_file_is_recompiled_and_repaired(cache_directory, run, pattern, corruption):
    run()
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert run() == 0
    assert run() == 1


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_unreadable_file_runs_uncached(cache_directory, pattern):
    run_njit_function()
    (path,) = cache_directory.rglob(pattern)
    path.unlink()
    path.mkdir()
    assert run_njit_function() == 0


def inject_write_error(monkeypatch, suffix, error_code):
    original_open = open

    def open_or_fail(path, mode="r", *args, **kwargs):
        if "w" in mode and suffix in str(path):
            raise OSError(error_code, os.strerror(error_code), path)
        return original_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(builtins, "open", open_or_fail)


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS, errno.EDQUOT])
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("run", [run_njit_function, run_kernel])
def test_failed_write_runs_uncached(cache_directory, monkeypatch, run, suffix, error_code):
    with monkeypatch.context() as patch:
        inject_write_error(patch, suffix, error_code)
        run()
    assert run() == 0
    assert run() == 1


def test_index_entry_for_code_of_another_signature_is_a_miss(cache_directory, monkeypatch):
    run_njit_function(3)
    next(cache_directory.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:
        inject_write_error(patch, ".nbc", errno.ENOSPC)
        run_njit_function(1.5)  # the new index maps float64 to the file with the code for int64
    assert run_njit_function(1.5) == 0


def test_file_of_another_numba_version_is_a_miss(cache_directory, monkeypatch):
    run_njit_function()
    monkeypatch.setattr(numba, "__version__", "0.0")
    assert run_njit_function() == 0


def test_cache_directory_deleted_after_import_is_recreated(cache_directory):
    dispatcher = compilation.njit_cached(double)
    shutil.rmtree(cache_directory)
    dispatcher(1.5)
    assert run_njit_function() == 1


SGD_STEP = """
import resource, sys
import minigrad as mg

if len(sys.argv) > 1:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
weight = mg.tensor([1.0], requires_grad=True)
(weight * weight).sum().backward()
mg.optim.SGD([weight], lr=0.25).step()
print(weight.item())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_optimizer_step_survives_partial_writes_and_empty_files(tmp_path):
    def run_step(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-B", "-c", SGD_STEP, *arguments]
        return subprocess.check_output(command, env=environment, text=True)

    assert run_step("4096") == "0.5\n"  # enough for an index file, but not for a data file
    assert not list(tmp_path.rglob("*.nbc*"))
    index_paths = list(tmp_path.rglob("*.nbi"))
    assert index_paths
    for path in index_paths:
        path.write_bytes(b"")
    assert run_step() == "0.5\n"
    assert all(path.stat().st_size for path in index_paths)
