"""A batch in compiled code: its rows are gathered from the whole data set, within the graph."""

import numpy as np

from ..autodiff import Tensor
from ..compiler import Tracer
from ..compiler.rules.gather import gather_batch_p
from .dataset import Dataset


def trace_batch(tracer: Tracer, data: Dataset, batch_size: int) -> list[Tensor]:
    """Add the arguments "rows", "array 0", "array 1", ..., and return the batch of each array."""
    rows = tracer.add_argument("rows", np.arange(batch_size))
    arrays = [tracer.add_argument(f"array {i}", x) for i, x in enumerate(data.gather(rows.array))]
    return [gather_batch_p.apply((array, rows), {}) for array in arrays]


def get_batch_bindings(data: Dataset, rows: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the data's arrays by argument name, and the indices of `rows` in those arrays."""
    arrays, rows = data.get_kernel_arrays(rows)
    return {f"array {i}": array for i, array in enumerate(arrays)}, rows
