"""Fingerprints of a run's data, by which a checkpoint recognizes the data that it belongs to.

A column's fingerprint is a linear hash: its dot product with fixed pseudorandom coefficients.
Unlike a hash of the bytes, it can be compared with a tolerance, so a float32 copy of the data has
the same fingerprint. Changing the coefficients requires a new checkpoint format version.
"""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from ..autodiff import random
from .batches import Stream
from .dataset import Dataset

BLOCK_VALUE_COUNT = 2**18  # values converted to float64 at a time
FLOAT32_TOLERANCE, FLOAT64_TOLERANCE = 5e-7, 1e-11  # relative to a column's norm


class Fingerprint(TypedDict):
    """The shape of an array, and a projection and its absolute tolerance for each column."""

    shape: list[int]
    projection: np.ndarray
    tolerance: np.ndarray


def compute_fingerprints(data: Dataset | Stream | None) -> dict[str, Fingerprint]:
    """Return the fingerprint of each array of `data`, by argument name.

    A list of batches gets fingerprints that do not depend on the order of the batches. Any other
    iterable gets none: it may yield different batches in each epoch, and reading it may advance a
    random generator.
    """
    if isinstance(data, Dataset):
        return {name: _fingerprint_array(x, name) for name, x in _get_named_arrays(data)}
    totals: dict[str, Fingerprint] = {}
    if data is not None and isinstance(data.source, list | tuple):
        for batch in data:
            for name, x in _get_named_arrays(batch):
                term = _fingerprint_array(x.reshape(-1), name)  # the widths of batches may differ
                if (total := totals.setdefault(name, term)) is not term:
                    total["shape"][0] += x.size
                    total["projection"] += term["projection"]
                    total["tolerance"] = np.hypot(total["tolerance"], term["tolerance"])
    return totals


def find_data_differences(
    saved: dict[str, Fingerprint], current: dict[str, Fingerprint]
) -> Iterator[str]:
    """Describe each array that differs. There are none if either side has no fingerprints."""
    for name in saved | current if saved and current else ():
        if name not in saved or name not in current:
            yield f"{name} is {'missing' if name in saved else 'new'}"
            continue
        old, new = saved[name], current[name]
        if old["shape"] != new["shape"]:
            yield f"{name} had shape {tuple(old['shape'])}, and now has {tuple(new['shape'])}"
            continue
        error = np.abs(old["projection"] - new["projection"])
        columns = np.flatnonzero(error > np.maximum(old["tolerance"], new["tolerance"]))
        if len(columns):
            location = f" in column {columns[0]}" if len(columns) < len(error) else ""
            yield f"{name} has different values or a different row order{location}"


def _get_named_arrays(data: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    names = ["X"] if data.input_count == 1 else [f"X[{i}]" for i in range(data.input_count)]
    names += ["y"] * (data.target is not None) + ["sample_weight"] * data.weighted
    return zip(names, data.arrays)


@np.errstate(all="ignore")
def _fingerprint_array(array: np.ndarray, name: str) -> Fingerprint:
    column_count = array.size // len(array)
    projection, squared_norm = np.zeros(column_count), np.zeros(column_count)
    is_float32 = np.full(column_count, array.dtype.kind == "f")
    block_rows = max(1, BLOCK_VALUE_COUNT // column_count)
    for start in range(0, len(array), block_rows):
        block = np.asarray(array[start : start + block_rows], np.float64).reshape(-1, column_count)
        uniform = random.derive_keys(0, start, len(block)) / 2.0**63 - 1
        coefficients = uniform + np.copysign(1, uniform)  # 1 ≤ |c| ≤ 2, so every row counts
        projection += np.einsum("i,ij->j", coefficients, block)
        squared_norm += np.einsum("ij,ij->j", block, block)
        is_float32 &= (block == block.astype(np.float32)).all(0)
    is_float32 |= name == "sample_weight"  # normalization hides the precision of the original
    tolerance = np.where(is_float32, FLOAT32_TOLERANCE, FLOAT64_TOLERANCE) * np.sqrt(squared_norm)
    shape = [len(array)] if column_count == 1 else [len(array), column_count]
    return Fingerprint(shape=shape, projection=projection, tolerance=tolerance)
