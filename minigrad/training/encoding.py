"""`Encoding`: a trainer's class labels, column names and categories, which later data must
match."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from .. import conversion, nn
from ..autodiff import Tensor
from .categories import Categories, encode_columns, get_columns
from .dataset import Dataset, is_array_like, to_native_layout
from .model_with_loss import ModelWithLoss


@dataclass
class Encoding:
    classes: np.ndarray | None = None  # output i scores the label classes[i]
    columns: dict[str, list[str]] = field(default_factory=dict)  # by argument, for data frames
    flat_target: bool = False  # the regression target was one-dimensional
    signed_labels: bool = False  # a user's hinge loss received the labels -1 and 1 unencoded
    has_version_1_split: bool = False  # it stratified by integer targets for every user's loss
    categories: Categories | None = None  # index i in a column stands for categories[column][i]

    def copy(self) -> Encoding:
        return replace(self, columns=dict(self.columns))

    def encode(
        self, model_with_loss: ModelWithLoss, X: Any, y: Any = None, weights: Any = None
    ) -> Dataset:
        """Check and convert the arguments. Classes and columns that are not yet known are taken
        from them."""
        inputs = get_named_inputs(X)
        arrays = {name: self._convert_input(model_with_loss, x, name) for name, x in inputs.items()}
        if "X" in arrays and arrays["X"].ndim == 1 and model_with_loss.takes_one_feature:
            arrays["X"] = arrays["X"][:, None]
        if y is not None:
            arrays["y"] = self._convert_target(model_with_loss, y)
        if weights is not None:
            arrays["sample_weight"] = _convert_weights(weights)
        (first_name, first), *others = arrays.items()
        for name, other in others:
            if len(other) != len(first):
                raise ValueError(f"{first_name} has {len(first)} rows, but {name} has {len(other)}")
        if others:
            conversion.check_row_order({**inputs, "y": y, "sample_weight": weights})
        return Dataset(list(arrays.values()), len(inputs), weights is not None)

    def _convert_input(self, model_with_loss: ModelWithLoss, data: Any, name: str) -> np.ndarray:
        """Convert one input, with the index of each category in place of its value."""
        if self.categories:
            columns = get_columns(data, name, self.columns.get(name))
            if not self.categories.keys().isdisjoint(columns):
                rows = encode_columns(columns, self.categories, name)
                if conversion.get_column_names(data) is None:  # a Series
                    self.columns[name] = list(columns)
                    rows = rows[:, 0]
                return self._convert_numbers(model_with_loss, data, name, rows)
            known = [column for column in self.columns.get(name, ()) if column in self.categories]
            if known and not columns:
                raise TypeError(
                    f"{name} must be a data frame or a Series, not {type(data).__name__}, since "
                    f"its columns {known} are categorical"
                )
        return self._convert_numbers(model_with_loss, data, name)

    def _convert_numbers(
        self, model_with_loss: ModelWithLoss, data: Any, name: str, rows: np.ndarray | None = None
    ) -> np.ndarray:
        array = _to_rows(data, name) if rows is None else rows
        if (columns := conversion.get_column_names(data)) is not None:
            if name not in self.columns:
                self.columns[name] = _find_scaled_columns(model_with_loss, name, columns)
            array = conversion.reorder_columns(array, name, columns, self.columns[name])
            columns = self.columns[name]
        elif array.ndim == 1 and (series_name := getattr(data, "name", None)):
            conversion.to_real_array(array[:, None], name, [series_name])  # to name the column
        array = to_native_layout(conversion.to_real_array(array, name, columns))
        dtype = model_with_loss.dtype if name == "y" else model_with_loss.input_dtype
        return conversion.check_finite(array, name, columns, dtype)

    def _convert_target(self, model_with_loss: ModelWithLoss, y: Any) -> np.ndarray:
        array = _to_rows(y, "y")
        if array.dtype.kind == "T":  # StringDType, which can hold a missing value
            array = array.astype(object)
        types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
        is_text = any(issubclass(t, str | bytes) for t in types)
        builtin_type = model_with_loss.task.type if model_with_loss.loss_is_builtin else None
        if builtin_type != "regression" and (is_text or self.classes is not None):
            return self._encode_labels(array, is_text)
        if array.dtype == object and all(issubclass(t, Integral) for t in types):
            array = np.array(array.tolist())
        array = self._convert_numbers(model_with_loss, y, "y", array)
        is_signed = builtin_type == "hinge" and has_signed_labels(array)
        return self._encode_labels(array, is_text=False) if is_signed else array

    def _encode_labels(self, labels: np.ndarray, is_text: bool) -> np.ndarray:
        """Return the index of each label in `classes`."""
        if labels.dtype == object:
            for i, label in enumerate(labels.flat):
                is_valid = is_text and isinstance(label, str | bytes)
                if not (is_valid or (not is_text and conversion.is_real_type(type(label)))):
                    row = i * len(labels) // labels.size
                    raise ValueError(f"y, row {row}, holds {label}, but a class label is required")
            labels = np.array(labels.tolist())
        labels = labels.astype(str) if labels.dtype.kind == "S" else labels
        present, inverse = np.unique(labels, return_inverse=True)
        if self.classes is None:
            self.classes = present
        indices = {label: i for i, label in enumerate(self.classes.tolist())}
        for i, label in enumerate(present.tolist()):
            if label not in indices:
                row = np.argwhere(inverse == i)[0, 0]
                raise ValueError(
                    f"y, row {row}, holds {label!r}, which is not among the classes "
                    f"{self.classes.tolist()}. Correct it, or list all labels in Trainer(classes=)."
                )
        return np.array([indices[label] for label in present.tolist()])[inverse]


def get_named_inputs(X: Any) -> dict[str, Any]:
    """Return the model's inputs by the names that errors and `Encoding.columns` use."""
    is_tuple = isinstance(X, tuple) and len(X) > 0 and all(map(is_array_like, X))
    return {f"X[{i}]": x for i, x in enumerate(X)} if is_tuple else {"X": X}


def has_signed_labels(target: np.ndarray) -> bool:
    return target.size == len(target) and set(np.unique(target)) == {-1, 1}


def _to_rows(data: Any, name: str) -> np.ndarray:
    return conversion.to_rows(data.array if isinstance(data, Tensor) else data, name)


def _find_scaled_columns(
    model_with_loss: ModelWithLoss, name: str, columns: list[str]
) -> list[str]:
    """Return the columns of the frame from which the model's scaling layer for the argument `name`
    was built, or `columns` if there is no such layer."""
    first_layer = model_with_loss.model
    while type(first_layer) is nn.Sequential and len(first_layer):
        first_layer = first_layer[0]
    layer_type = nn.Unstandardize if name == "y" else nn.Standardize
    for layer in model_with_loss.modules:
        if isinstance(layer, layer_type) and layer.columns is not None:
            expected = layer.columns.tolist()
            receives_argument = layer is first_layer and model_with_loss.objective is None
            if receives_argument or sorted(expected) == sorted(columns):
                return expected
    return columns


def _convert_weights(data: Any) -> np.ndarray:
    values = data.array if isinstance(data, Tensor) else data
    weights = conversion.to_finite_array(values, "sample_weight").astype(np.float64)
    if weights.size != len(weights):
        raise ValueError(f"sample_weight needs one number for each row, not shape {weights.shape}")
    if (weights := weights.ravel()).min() < 0:
        raise ValueError(f"sample_weight, row {weights.argmin()}, is negative: {weights.min()}")
    return weights
