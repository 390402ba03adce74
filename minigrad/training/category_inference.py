"""Which columns of a data frame are encoded as categories: those that feed an `Embedding`.

An index is no quantity, so a column of text that the model would compute with remains an error.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..nn.embedding import EmbeddingIndexError
from ..nn.observation import log_calls
from .categories import Categories, find_categories, get_columns
from .dataset import Dataset
from .dry_run import DryRun
from .encoding import Encoding, get_named_inputs
from .model_with_loss import ModelWithLoss


def infer_categories(
    model_with_loss: ModelWithLoss, encoding: Encoding, X: Any, y: Any, weights: Any
) -> Categories | None:
    """Return the categories of `encoding`, with those of any input that it has not seen yet.

    Raises:
        ValueError: A column has more categories than its Embedding has rows.
    """
    inputs, known = get_named_inputs(X), encoding.categories or {}
    candidates: Categories = {}
    for name in [name for name in inputs if name not in encoding.columns]:
        for column_name, column in get_columns(inputs[name], name).items():
            if column_name not in known | candidates and (categories := find_categories(column)):
                candidates[column_name] = categories
    if not candidates:
        return encoding.categories
    trial = replace(encoding.copy(), categories=known | candidates)
    data = trial.encode(model_with_loss, X, y, weights).copy_rows(np.zeros(2, np.int64))
    views = {  # of each candidate's entries in `data`
        column_name: array.reshape(2, -1)[:, index]
        for name, array in zip(inputs, data.arrays)
        for index, column_name in enumerate(trial.columns.get(name, ()))
        if column_name in candidates
    }
    for view in views.values():
        view[...] = 0
    probe = _IndexProbe(model_with_loss, data)
    return known | {n: c for n, c in candidates.items() if probe.needs_encoding(n, c, views[n])}


class _IndexProbe:
    """Observes how the indices that reach the Embeddings depend on a column of `data`."""

    def __init__(self, model_with_loss: ModelWithLoss, data: Dataset) -> None:
        dry_run = DryRun(model_with_loss, data)
        self.run = dry_run.compute_loss if model_with_loss.objective else dry_run.compute_output
        self.initial_indices = self._collect_indices()[0]

    def needs_encoding(self, name: str, categories: list[Any], column: np.ndarray) -> bool:
        """Return whether `column` feeds an Embedding, and its values are not valid indices."""
        if self._try_value(column, 1)[0] == self.initial_indices:
            return False
        is_integral = all(not isinstance(x, str) and x % 1 == 0 for x in categories)
        if is_integral and min(categories) >= 0 and not self._try_value(column, max(categories))[1]:
            return False  # as for class labels, such integers are their own indices
        if error := self._try_value(column, len(categories) - 1)[1]:
            raise ValueError(f"column {name!r} has {len(categories)} categories, but {error}")
        return True

    def _try_value(self, column: np.ndarray, value: int) -> tuple[list[Any], Exception | None]:
        column[...] = value
        result = self._collect_indices()
        column[...] = 0
        return result

    def _collect_indices(self) -> tuple[list[Any], Exception | None]:
        """Return the inputs of the Embeddings, and the error if one was out of range."""
        index_error = None
        with log_calls() as log, suppress(Exception):  # the first step raises any other error
            try:
                self.run(np.arange(2))
            except EmbeddingIndexError as error:
                index_error = error
        return [x.array.tolist() for x in log.indices], index_error
