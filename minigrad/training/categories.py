"""Categorical columns of pandas, polars and Arrow tables, as indices for an `Embedding`."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .. import conversion

type Category = str | int | float  # what a checkpoint can store
type Categories = dict[str, list[Category]]  # by column name


def get_columns(data: Any, name: str, known_names: list[str] | None = None) -> dict[str, Any]:
    """Return the columns of a data frame by name, or nothing for an array.

    A Series or a `pandas.Categorical` is one column. It keeps the name in `known_names` that the
    argument `name` had before.
    """
    if (names := conversion.get_column_names(data)) is not None:
        is_pandas = hasattr(type(data), "iloc")
        return {n: data.iloc[:, i] if is_pandas else data[n] for i, n in enumerate(names)}
    if not hasattr(type(data), "name") and not hasattr(type(data), "categories"):
        return {}
    if known_names is not None and len(known_names) == 1:
        return {known_names[0]: data}
    series_name = getattr(data, "name", None)
    return {name if series_name in (None, "") else str(series_name): data}


def find_categories(column: Any) -> list[Category] | None:
    """Return the categories that the dtype of `column` declares, or else its sorted distinct texts.
    Return None for a column of any other values."""
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):  # of pandas, and of polars
        return list(map(_to_category, dtype.categories))  # type: ignore[union-attr]
    values = np.asarray(column)
    if values.dtype.kind not in "OUT" or not all(isinstance(x, Hashable) for x in values[:1]):
        return None
    present = [x for x in set(values.tolist()) if _to_category(x) is not None]
    return (
        sorted(map(str, present)) if present and all(isinstance(x, str) for x in present) else None
    )


def convert_categories(categories: Mapping[Any, Iterable[Any]] | None) -> Categories | None:
    """Validate and convert the `categories` argument of `Trainer`."""
    if categories is None:
        return None
    if not isinstance(categories, Mapping):
        raise TypeError(f"categories must be a dict of lists by column name, not {categories!r}")
    converted = {str(name): list(map(_to_category, values)) for name, values in categories.items()}
    for name, values in converted.items():
        if isinstance(categories.get(name), str | set) or not 0 < len(set(values)) == len(values):
            raise ValueError(
                f"categories[{name!r}] must be a list of distinct values, not {values}"
            )
    return converted


def encode_columns(columns: Mapping[str, Any], categories: Categories, name: str) -> np.ndarray:
    """Return the table of `columns`, with each value of a categorical one replaced by its index.

    Raises:
        ValueError: A value is missing, or is not among its column's categories.
    """
    arrays = []
    for column_name, column in columns.items():
        if column_name in categories:
            arrays.append(_find_indices(column, categories[column_name], name, column_name))
        else:
            values = conversion.to_array(column, name)[:, None]
            arrays.append(conversion.to_real_array(values, name, [column_name])[:, 0])
    return conversion.to_rows(np.stack(arrays, 1), name)


def _find_indices(column: Any, categories: list[Category], name: str, column_name: str) -> Any:
    indices = {category: index for index, category in enumerate(categories)}
    values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    found = {value: indices.get(_to_category(value), -1) for value in set(values)}
    result = np.array([found.get(value, -1) for value in values], np.int64)
    if result.min(initial=0) < 0:
        row = int(result.argmin())
        raise ValueError(
            f"{name}, row {row}, column {column_name!r}, holds {values[row]!r}, which is not among "
            f"the categories {conversion.format_labels(categories)}. Fill missing values, and list "
            "all categories in Trainer(categories=), or in the column's dtype at the first fit."
        )
    return result


def _to_category(value: Any) -> Any:
    """Return a Python number or string, or None for a missing value. An interval becomes text."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    return value if isinstance(value, str | int | float) else str(value)
