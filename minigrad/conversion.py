"""The conversion of users' data to numeric arrays.

Tensors, losses, layers and `Trainer` all convert through `to_array` and `to_real_array`, so they
accept and refuse the same inputs. `np.asarray` alone would discard a mask, and would convert the
dates of a polars frame to day numbers.
"""

import datetime
import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn
lazy from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

BYTES_PER_PASS = 4 * 2**20  # the size of the chunks in which a large array is scanned or converted
_MAX_DOT_LENGTH = 8192  # a longer dot product starts the threads of NumPy's BLAS
_TENSOR_DATA = "the data of a Tensor"
_UNMASKED_TYPES = frozenset([float, int, bool, str, np.float32, np.float64, np.int64, np.ndarray])

type ColumnNames = Sequence[str] | None
type FloatType = np.dtype[np.floating] | type[np.floating]


class NonNumericError(TypeError, ValueError):
    """The data contains a value that is not a real number, such as text or a date."""


def to_numeric_array(data: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a row-major copy of `data` in a dtype that a Tensor supports. NaN and ±inf are kept.

    Raises:
        NonNumericError: An entry is not a real number or a boolean.
        ValueError: An entry is masked.
    """
    array = data if type(data) is np.ndarray else to_array(data, _TENSOR_DATA)
    if array.dtype.kind not in "fiub":
        array = to_real_array(array, _TENSOR_DATA, get_column_names(data))
    # `char` names NumPy's one object for the native dtype, which fast paths compare by identity.
    array = array.astype(array.dtype.char if dtype is None else dtype, order="C")
    if array.dtype.char in "eg":  # half and extended precision
        return array.astype(np.float32 if array.itemsize < 4 else np.float64)
    return array


def to_finite_array(data: ArrayLike, name: str, dtype: FloatType = np.float64) -> np.ndarray:
    """Return `data` as a non-empty array of finite numbers. A numeric array is not copied or cast.

    Args:
        data: An array, a data frame or nested lists, with a row for each example.
        name: The name of the argument, for error messages.
        dtype: The floating dtype in which every value must be finite.

    Raises:
        ValueError: An entry is masked, missing, infinite or not a number. The message names its
            row and column.
    """
    columns = get_column_names(data)
    return check_finite(to_real_array(to_rows(data, name), name, columns), name, columns, dtype)


def to_array(data: Any, name: str) -> np.ndarray:
    """Return `data` as an array of any dtype, without a copy if it is an array already."""
    if type(data) in _UNMASKED_TYPES:
        return np.asarray(data)
    if isinstance(data, (list, tuple)):
        _check_nested_masks(data, name)
    elif hasattr(type(data), "toarray"):
        raise TypeError(f"{name} is a sparse matrix; convert it with .toarray()")
    elif hasattr(type(data), "schema"):  # polars and Arrow cast all columns to a common dtype
        first_row = data.slice(0, 1)
        for column in get_column_names(data) or ():
            values = np.asarray(first_row[column])
            if values.dtype.kind in "mM" or any(isinstance(x, datetime.time) for x in values):
                to_real_array(values[:, None], name, [column])
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {name} must all have the same shape: {error}") from None
    if type(array) is not np.ndarray:
        _check_mask(array, name)
        return np.asarray(array)
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, object)  # NumPy has converted any numbers beside the text to text
    return array


def to_rows(data: ArrayLike, name: str) -> np.ndarray:
    """Return `to_array(data, name)`, which must have at least one row and one column."""
    array = to_array(data, name)
    if array.ndim == 0:
        raise NonNumericError(f"{name} must be an array with a row for each example, not {data!r}")
    if array.size == 0:
        raise ValueError(f"{name} has no {'columns' if len(array) else 'rows'}: {array.shape}")
    return array


def to_real_array(array: np.ndarray, name: str, columns: ColumnNames = None) -> np.ndarray:
    """Return a numeric array unchanged, and an array of number objects as float64."""
    if array.dtype.kind in "fiub":
        return array
    if array.dtype != object:
        invalid = np.ones(array.shape, bool)
    elif all(map(is_real_type, set(map(type, array.flat)))):
        return array.astype(np.float64)
    else:
        invalid = np.vectorize(lambda value: not is_real_type(type(value)), [bool])(array)
    if array.size == 0:
        raise NonNumericError(f"{name} must contain real numbers, not {array.dtype}")
    _raise_invalid_entry(NonNumericError, array, invalid, name, columns)


def is_real_type(value_type: type) -> bool:
    """Return whether instances are real numbers. NumPy registers timedelta64 as an integer."""
    if issubclass(value_type, Real | np.bool_):
        return value_type is not np.timedelta64
    return issubclass(value_type, Decimal)


def check_finite(
    array: np.ndarray, name: str, columns: ColumnNames, dtype: FloatType
) -> np.ndarray:
    """Return the numeric `array`, or raise ValueError if an entry is not finite in `dtype`."""
    if array.dtype.kind == "f":
        max_value = float(np.finfo(dtype).max)
        for start, chunk in iterate_chunks(array):
            # NaN and infinity propagate, so one dot product clears nearly all data.
            if not sum_of_squares(chunk) ** 0.5 < max_value:
                invalid = ~(np.abs(chunk, dtype=np.float64) <= max_value)
                if invalid.any():
                    _raise_invalid_entry(ValueError, chunk, invalid, name, columns, start)
    return array


def sum_of_squares(array: np.ndarray) -> float:
    """Return Σ x², from short dot products. After a long one, the BLAS threads spin for 0.1 s on
    the cores that training needs."""
    if array.size <= _MAX_DOT_LENGTH:
        return float(np.vdot(array, array))
    flat = array.ravel("K")
    remainder = flat.size % _MAX_DOT_LENGTH
    rows = flat[remainder:].reshape(-1, _MAX_DOT_LENGTH)
    with np.errstate(all="ignore"):
        return float(np.vecdot(rows, rows).sum()) + sum_of_squares(flat[:remainder])


def iterate_chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (index of the first row, rows), about `BYTES_PER_PASS` bytes at a time."""
    size = max(1, BYTES_PER_PASS * len(array) // array.nbytes)
    return ((start, array[start : start + size]) for start in range(0, len(array), size))


# Data frames


def get_column_names(data: Any) -> list[str] | None:
    """Return the column names of a pandas, polars or Arrow table, or None for other data."""
    if hasattr(type(data), "column_names"):
        return list(data.column_names)
    return [str(name) for name in data.columns] if hasattr(type(data), "columns") else None


def reorder_columns(
    array: np.ndarray, name: str, columns: list[str], expected: list[str]
) -> np.ndarray:
    """Return `array`, whose columns are named `columns`, with its columns in `expected` order."""
    if columns == expected:
        return array
    if sorted(columns) != sorted(expected) or len(set(expected)) < len(expected):
        missing = [column for column in expected if column not in columns]
        new = [column for column in columns if column not in expected]
        raise ValueError(
            f"the columns of {name} differ from those that the model was built for or fitted to: "
            f"{missing} are missing, and {new} are new. Pass the columns {expected}."
        )
    return array[:, [columns.index(column) for column in expected]]


def check_row_order(arguments: Mapping[str, Any]) -> None:
    """Raise ValueError if two pandas arguments have the same index labels in different orders.

    Rows are paired by position, so such arguments were almost surely sorted or shuffled separately.
    """
    indexes = {name: x.index for name, x in arguments.items() if hasattr(type(x), "iloc")}
    for (name, index), (other_name, other) in itertools.combinations(indexes.items(), 2):
        is_different = len(index) == len(other) and not index.equals(other)
        if is_different and set(index) == set(other):
            pairs = enumerate(zip(index, other))
            if (row := next((i for i, (a, b) in pairs if a != b), None)) is not None:
                raise ValueError(
                    f"the indexes of {name} and {other_name} have the same labels in different "
                    f"orders: row {row} is {index[row]} in {name} and {other[row]} in "
                    f"{other_name}. Align them with {other_name}.loc[{name}.index]. Only if the "
                    "rows already correspond by position, use .reset_index(drop=True) on both."
                )


# Error messages

format_labels = reprlib.Repr(maxlist=12).repr


def describe_entry(name: str, index: Sequence[int], columns: ColumnNames = None) -> str:
    """Return the location of an entry, such as "X, row 3, column 'age',"."""
    match [int(i) for i in index]:
        case []:
            return name
        case [row]:
            return f"{name}, row {row},"
        case [row, column]:
            return f"{name}, row {row}, column {columns[column] if columns else column!r},"
        case full_index:
            return f"{name}, row {full_index[0]}, at {full_index[1:]},"


def _raise_invalid_entry(
    error_type: type[ValueError],
    array: np.ndarray,
    invalid: np.ndarray,
    name: str,
    columns: ColumnNames,
    first_row: int = 0,
) -> NoReturn:
    index = np.argwhere(invalid)[0]
    value = array[tuple(index)]
    index[:1] += first_row
    if isinstance(value, str | bytes):
        problem = (
            f"the text {str(value)!r}, but real numbers are required. Parse quantities as numbers, "
            "and encode categories (pandas.get_dummies). Trainer.fit encodes a column that feeds "
            "an nn.Embedding; without a fit, pass Trainer(categories=)"
        )
    elif isinstance(value, np.floating) and math.isfinite(value):
        problem = f"{value}, which is too large for the model's dtype. Rescale the column"
    elif isinstance(value, np.floating):
        problem = f"{value}, but a finite number is required. Fill or drop missing values (NaN)"
    else:
        problem = (
            f"{value} ({type(value).__name__}), but real numbers are required. Fill or drop "
            "missing values, and convert dates and durations to a unit such as days"
        )
    raise error_type(f"{describe_entry(name, index, columns)} holds {problem}.")


def _check_mask(array: np.ndarray, name: str, outer_index: tuple[int, ...] = ()) -> None:
    if np.ma.is_masked(array):
        index = [*outer_index, *np.argwhere(np.ma.getmaskarray(array))[0]]
        raise ValueError(
            f"{describe_entry(name, index)} is masked, and minigrad has no missing values. Drop "
            "the masked entries or rows, or impute them with .filled(value)."
        )


def _check_nested_masks(items: Sequence[Any], name: str, index: tuple[int, ...] = ()) -> None:
    if not _UNMASKED_TYPES.issuperset(map(type, items)):
        for i, item in enumerate(items):
            if isinstance(item, list | tuple):
                _check_nested_masks(item, name, (*index, i))
            elif isinstance(item, np.ndarray):
                _check_mask(item, name, (*index, i))
