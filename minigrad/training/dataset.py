"""`Dataset`: the checked arrays of one data set, from which batches are gathered."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..autodiff.tensor import Tensor, wrap_array


@dataclass
class Dataset:
    """Arrays with the same rows: `input_count` inputs, then any target, then any sample weights."""

    arrays: list[np.ndarray]
    input_count: int
    weighted: bool = False
    rows: np.ndarray | None = None  # the selected rows, if not all: a split copies nothing

    def __len__(self) -> int:
        return len(self.arrays[0] if self.rows is None else self.rows)

    def __iter__(self) -> Iterator[Dataset]:
        """Yield the data as a single batch, so that it can be used in place of a `Stream`."""
        yield self

    @property
    def target(self) -> np.ndarray | None:
        has_target = len(self.arrays) - self.weighted > self.input_count
        return self.arrays[self.input_count] if has_target else None

    @property
    def signature(self) -> tuple[object, ...]:
        """The properties of the data that compiled code depends on."""
        return self.input_count, self.weighted, *[(x.shape[1:], x.dtype) for x in self.arrays]

    @property
    def is_native(self) -> bool:
        """Whether kernels can read every array in place."""
        return all(map(_is_native, self.arrays))

    @property
    def row_bytes(self) -> int:
        return sum(x[:1].nbytes for x in self.arrays)

    def get_row_indices(self) -> np.ndarray:
        """Return the indices of the selected rows."""
        return np.arange(len(self)) if self.rows is None else self.rows

    def select_rows(self, rows: np.ndarray | None) -> Dataset:
        """Return the subset `rows`, with its sample weights scaled to a mean of 1."""
        arrays = list(self.arrays)
        if self.weighted:
            arrays[-1] = normalize_weights(arrays[-1], rows)
        return replace(self, arrays=arrays, rows=rows)

    def gather(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return a contiguous copy of `rows` of each array."""
        return [x.take(rows, 0) if _is_native(x) else _copy_native(x[rows]) for x in self.arrays]

    def copy_rows(self, rows: np.ndarray) -> Dataset:
        return Dataset(self.gather(rows), self.input_count, self.weighted)

    def gather_tensors(self, rows: np.ndarray) -> list[Tensor]:
        return list(map(wrap_array, self.gather(rows)))

    def get_kernel_arrays(self, rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return arrays that a kernel can read, and the indices of `rows` in them."""
        if self.is_native:
            return self.arrays, rows
        return self.gather(rows.ravel()), np.arange(rows.size).reshape(rows.shape)


def normalize_weights(weights: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the sample weights scaled to a mean of 1 over `rows`."""
    if not (mean := np.mean(weights if rows is None else weights[rows])) > 0:
        raise ValueError("sample_weight is zero in every row")
    return weights / mean


def is_array_like(data: object) -> bool:
    return hasattr(data, "shape") or hasattr(data, "__array__")


def to_native_layout(array: np.ndarray) -> np.ndarray:
    """Return `array` in a layout that kernels can read, unless that would copy a memory map."""
    return array if _is_native(array) or _is_memory_mapped(array) else _copy_native(array)


def _is_native(x: np.ndarray) -> bool:
    flags, dtype = x.flags, x.dtype
    return flags.c_contiguous and flags.aligned and dtype.isnative and dtype.char not in "eg"


def _copy_native(x: np.ndarray) -> np.ndarray:
    dtype = {"e": np.float32, "g": np.float64}.get(x.dtype.char, x.dtype.newbyteorder("="))
    return np.require(x, dtype, ["C", "A"])


def _is_memory_mapped(x: object) -> bool:
    while isinstance(x, np.ndarray):
        x = x.base
    return isinstance(x, mmap.mmap)
