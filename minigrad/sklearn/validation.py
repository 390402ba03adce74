"""Input validation: scikit-learn's `validate_data`, and the checks that it lacks. It discards
masks, converts dates to numbers, and pairs the rows of pandas objects by position even if their
indexes disagree."""

import datetime
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ..conversion import check_row_order, get_column_names, to_array, to_finite_array, to_real_array
from .objective import Samples

type FitData = tuple[ArrayLike, ArrayLike, ArrayLike | None]  # X, y and sample_weight, as passed

X_OPTIONS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
_DATE_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def check_arguments(arguments: dict[str, Any]) -> None:
    """Raise ValueError for a masked entry, a date or misaligned indexes, as `Trainer` does.

    All other invalid input is left to scikit-learn, whose estimator checks fix the messages.
    """
    check_row_order(arguments)
    for name, data in arguments.items():
        if data is None or sparse.issparse(data):
            continue
        # One row shows the columns' types. All of a frame of mixed types would become objects.
        array = to_array(data.iloc[:1] if hasattr(type(data), "iloc") else data, name)
        types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
        if any(issubclass(entry_type, _DATE_TYPES) for entry_type in types):
            to_real_array(array, name, get_column_names(data))


def convert_labels(y: Any) -> Any:
    """Return a `StringDType` array, which scikit-learn rejects, as objects, and other `y` as is."""
    return y.astype(object) if isinstance(y, np.ndarray) and y.dtype.kind == "T" else y


def validate_samples(mlp: BaseEstimator, data: FitData, reset: bool, suffix: str = "") -> Samples:
    """Convert `data` to arrays. `suffix` completes the argument names in error messages."""
    (X, y, sample_weight), name = data, f"sample_weight{suffix}"
    check_arguments({f"X{suffix}": X, f"y{suffix}": y, name: sample_weight})
    y = convert_labels(y)
    try:
        features, target = validate_data(mlp, X, y, reset=reset, multi_output=True, **X_OPTIONS)
        target = target.toarray() if sparse.issparse(target) else target
        if is_regressor(mlp) and target.dtype.kind in "OSU":
            target = to_finite_array(target.astype(np.float64), f"y{suffix}")
    except ValueError as error:
        if "could not convert string" in str(error):  # add the argument, the row and the column
            for argument, values in ("X", X), ("y", y):
                if not sparse.issparse(values):
                    to_finite_array(values, argument + suffix)
        raise
    if target.shape[1:] == (1,):
        target = column_or_1d(target, warn=True)
    if sample_weight is None:
        return Samples(features, target, None)

    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(target), sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name=name)
    if weights.shape != (len(target),):
        raise ValueError(f"{name} has shape {weights.shape}, but there are {len(target)} rows")
    if weights.min() < 0:
        raise ValueError(f"{name}, row {weights.argmin()}, is negative: {weights.min()}")
    if not weights.any():
        raise ValueError(f"{name} is all zero: at least one weight must be positive")
    return Samples(features, target, weights)
