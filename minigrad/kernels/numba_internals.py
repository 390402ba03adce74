"""Every use of Numba's private API in this package. Review this module when Numba is upgraded."""

import hashlib
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import config, types
from numba.core import codegen
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

_CHECKSUM_SIZE = hashlib.sha256().digest_size

if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that never ends
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def get_target_features() -> list[str]:
    """Return the LLVM features of the CPU that Numba compiles for, such as "+avx2"."""
    features = config.CPU_FEATURES
    return (codegen.get_host_cpu_features() if features is None else features).split(",")


def compile_cfunc(function: Callable[..., int], use_disk_cache: bool) -> Any:
    """Compile `function` to the C signature `int64 (int64 *)`."""
    cfunc = CFunc(function, ((types.CPointer(types.int64),), types.int64), locals={}, options={})
    if use_disk_cache:
        enable_disk_cache(cfunc, function)
    cfunc.compile()
    return cfunc


def enable_disk_cache(compiled: Any, function: Callable[..., Any]) -> None:
    """The equivalent of `cache=True` for `compiled`, the dispatcher or cfunc of `function`."""
    with suppress(RuntimeError):  # no cache directory is writable
        compiled._cache = _DiskCache(function)


class _DiskCache(FunctionCache):
    """Numba's cache, except that an invalid file is a cache miss and a failed write is ignored."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class imports the whole compiler and SciPy's BLAS first, which takes longer than
        # training a small network. Cached machine code needs only Numba's runtime.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):  # a full disk, an exceeded quota, a read-only file system
            self._save_overload(signature, compile_result)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """The index file and data files of one function. Each is a pickle followed by its checksum.

    Corrupt machine code can unpickle without an error, and then crash or compute wrong results.
    """

    def save(self, key: Hashable, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Hashable) -> Any:
        # The index is written before the data. After a failed write, or concurrent writes by two
        # processes, it can map `key` to a file that holds the code of another signature.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> dict[Hashable, str]:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: dict[Hashable, str]) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        # Besides OSError, unpickling can raise anything, for example if a class has been renamed.
        with suppress(Exception):
            content = Path(self._data_path(name)).read_bytes()
            payload, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
            if checksum == self._compute_checksum(name, payload):
                return pickle.loads(payload)
        return None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(payload + self._compute_checksum(name, payload))

    def _compute_checksum(self, name: str, payload: bytes) -> bytes:
        """The checksum also covers the Numba version and the source, so a stale file is invalid."""
        header = repr((name, self._version, self._source_stamp)).encode()
        return hashlib.sha256(header + payload).digest()
