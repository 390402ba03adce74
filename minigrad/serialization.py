"""Weights on disk, as safetensors: a JSON header and raw arrays, so loading runs no code."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import filelock
lazy import safetensors.numpy

from .autodiff import Tensor
from .nn import Module

CHECKPOINT_FORMAT = "minigrad-checkpoint"  # the metadata's "format" in a Trainer's checkpoint
MODEL_PREFIXES = "best/model/", "model/"  # of a checkpoint's best weights and its latest weights

type FilePath = str | os.PathLike[str]


def save(model: Module | Mapping[str, ArrayLike | Tensor], path: FilePath) -> None:
    """Write weights atomically, in a format that `safetensors.torch.load_file` reads too.

    Args:
        model: A module, whose `state_dict()` is saved, or a dict of numeric arrays.
        path: The file to create or replace.

    Raises:
        TypeError: A key is not a string, or a value is not a numeric array.
    """
    state = model.state_dict() if isinstance(model, Module) else model
    if not isinstance(state, Mapping):
        raise TypeError(f"save takes a Module or a dict of arrays, not {type(model).__name__}")
    write_arrays(path, state)


def load(path: FilePath) -> dict[str, np.ndarray]:
    """Read weights for `model.load_state_dict`.

    Args:
        path: A safetensors file, or a checkpoint of any format version.

    Returns:
        The arrays by name. For a checkpoint, these are the best weights if its run had `patience`,
        and otherwise the latest.

    Raises:
        ValueError: The file is truncated, is not in safetensors format, or has a dtype that NumPy
            does not support.
    """
    arrays, metadata = read_arrays(path)
    if metadata.get("format") != CHECKPOINT_FORMAT:
        return arrays
    for prefix in MODEL_PREFIXES:
        if state := {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}:
            break
    return state


def write_arrays(
    path: FilePath, arrays: Mapping[str, ArrayLike | Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically: `path` always holds a complete old or new file."""
    contiguous = {name: _to_contiguous_array(name, values) for name, values in arrays.items()}
    data = safetensors.numpy.save(contiguous, metadata or None)
    try:
        _replace_file(Path(path).expanduser().resolve(), data)  # a symlink stays a symlink
    except OSError as error:  # name `path` instead of the temporary file
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def read_arrays(path: FilePath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the arrays and the metadata of a safetensors file."""
    path = Path(path).expanduser()
    path.open("rb").close()  # Python's errors for a missing file or a directory are clearer
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: _read_array(file, name, path) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is not a safetensors file, or is truncated ({error}). From PyTorch, write "
            "weights with safetensors.torch.save_file(model.state_dict(), path)."
        ) from error


@contextmanager
def lock_path(target: Path) -> Iterator[None]:
    """Lock the resolved path `target` against other threads and processes, and delete the temporary
    files of a holder that was killed. The operating system unlocks when the process ends.

    Raises:
        FileExistsError: `target` is locked already.
    """
    prefix = _get_temporary_prefix(target)
    lock_file = target.with_name(f"{prefix}lock")
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"checkpoint={str(target)!r} is in use by another run. Wait for that run to end, or "
            "choose another path."
        ) from None
    try:
        for temporary_path in target.parent.glob(f"{prefix}*.tmp"):
            temporary_path.unlink(missing_ok=True)
        yield
    finally:
        if lock.is_locked:  # false in a forked child, which does not inherit the lock
            # Unlinking before the release is safe: filelock rejects a lock on an unlinked file.
            with suppress(OSError):  # Windows refuses; there, `release` deletes the file
                lock_file.unlink()
            lock.release()


def _to_contiguous_array(name: str, values: ArrayLike | Tensor) -> np.ndarray:
    if not isinstance(name, str) or name == "__metadata__":
        raise TypeError(f"an array's name must be a string other than '__metadata__', not {name!r}")
    # safetensors writes an array's buffer and ignores its strides.
    array = np.asarray(values.numpy() if isinstance(values, Tensor) else values, order="C")
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise TypeError(
            f"cannot save {name!r}: it must be an array of numbers, not of {array.dtype}"
        )
    return array


def _read_array(file: Any, name: str, path: Path) -> np.ndarray:
    try:
        return np.array(file.get_tensor(name))
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"{name!r} in {path} has dtype {file.get_slice(name).get_dtype()}, which NumPy does "
            "not support. Convert the model to float32 before saving it."
        ) from error


def _replace_file(target: Path, data: bytes) -> None:
    """Write a temporary file in the directory of `target`, fsync it, and rename it to `target`."""
    temporary_path = target.with_name(f"{_get_temporary_prefix(target)}{uuid.uuid4().hex[:12]}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_temporary_prefix(target: Path) -> str:
    return f".minigrad-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
