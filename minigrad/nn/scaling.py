"""Layers that store a table's means and scales in the model, which then works in raw units.

The means and scales are float64, and so is the arithmetic with them: float32 resolves a timestamp
of 1.7e9 only to 128 seconds. Only standardized values are rounded to the model's dtype.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from .. import conversion
from ..autodiff import Tensor, as_tensor
from .module import Module
from .parameter import Buffer


class _Scaling(Module):
    columns: np.ndarray | None = None  # the column names of `table`; not part of the saved state

    def __init__(self, table: ArrayLike) -> None:
        name = f"the table of {type(self).__name__}"
        mean, deviation = _compute_moments(conversion.to_finite_array(table, name))
        self.mean = Buffer(mean)
        # A column that is constant, to rounding, is shifted but not scaled.
        self.scale = Buffer(np.where(deviation > 4 * np.spacing(np.abs(mean)), deviation, 1))
        if (columns := conversion.get_column_names(table)) is not None:
            self.columns = np.array(columns)

    def _cast_tensors(self, dtype: np.dtype) -> None:
        """Leave the buffers in float64."""

    def _check_state(self, state: Mapping[str, np.ndarray], prefix: str) -> None:
        # The state has no column names, but the same table in another order has permuted means.
        if self.columns is None or (saved := state.get(f"{prefix}mean")) is None:
            return
        is_equal = np.isclose(saved[:, None], self.mean.array, 1e-9, 1e-9 * self.scale.array)
        if not is_equal.diagonal().all() and is_equal.any(0).all() and is_equal.any(1).all():
            order = self.columns[is_equal.argmax(1)].tolist()
            raise ValueError(
                f"{type(self).__name__} was built from the columns {self.columns.tolist()}, but "
                f"{prefix}mean was saved for the order {order}. Build the layer in that order."
            )

    def _convert_input(self, x: Tensor | ArrayLike) -> Tensor:
        if self.columns is not None and (columns := conversion.get_column_names(x)) is not None:
            array = conversion.to_numeric_array(x)
            x = conversion.reorder_columns(array, "the input", columns, self.columns.tolist())
        x = as_tensor(x, np.float64)
        if x.shape[x.ndim - self.mean.ndim :] != self.mean.shape:
            raise ValueError(
                f"{type(self).__name__} was built for rows of shape {self.mean.shape}, "
                f"but its input has shape {x.shape}"
            )
        return x


class Standardize(_Scaling):
    """(x - mean) / scale, in the model's dtype.

    Args:
        table: The rows from which each column's mean and standard deviation are computed. If it is
            a data frame, the columns of later frames are matched to it by name.
    """

    dtype = "float32"  # of the result

    def _cast_tensors(self, dtype: np.dtype) -> None:
        self.dtype = dtype.name

    def forward(self, x: Tensor | ArrayLike) -> Tensor:
        return as_tensor((self._convert_input(x) - self.mean) / self.scale, self.dtype)


class Unstandardize(_Scaling):
    """x · scale + mean, in float64: a last layer that gives outputs the units of the target.

    Args:
        table: The targets from which each column's mean and standard deviation are computed.
    """

    def forward(self, x: Tensor | ArrayLike) -> Tensor:
        return self._convert_input(x) * self.scale + self.mean


def _compute_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation. A memory map is converted in chunks."""
    chunks = [chunk for _, chunk in conversion.iterate_chunks(rows)]
    # Relative to the first row, a constant column is exactly 0 and a large mean loses no digits.
    origin = rows[0].astype(np.float64)
    mean = origin + sum((x.astype(np.float64) - origin).sum(0) for x in chunks) / len(rows)
    variance = sum(np.square(x.astype(np.float64) - mean).sum(0) for x in chunks) / len(rows)
    return np.asarray(mean), np.sqrt(variance)
