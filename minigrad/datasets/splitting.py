"""Random train/test and train/validation splits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..conversion import check_row_order, to_array


def split(
    X: Any, y: Any, test: float = 0.2, seed: int | None = 0, *, stratify: bool = False
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Hold out a random subset of the rows. Rows keep their order.

    >>> (_, y_train), (_, y_test) = split(np.eye(10), [0] * 5 + [1] * 5, stratify=True)
    >>> len(y_train), y_test
    (8, array([0, 1]))

    Args:
        X, y: arrays or data frames with the same number of rows. pandas objects and masked arrays
            keep their types.
        test: the fraction of the rows to hold out, between 0 and 1.
        seed: the random seed.
        stratify: whether to split each class of `y` in that proportion.

    Returns:
        `(X_train, y_train), (X_test, y_test)`.

    Raises:
        ValueError: if the rows of `X` and `y` do not correspond, or there are fewer than 2.
    """
    if len(X) != len(y):
        raise ValueError(f"X has {len(X)} rows, but y has {len(y)}")
    check_row_order({"X": X, "y": y})
    labels = y if stratify else None
    subsets = split_indices(len(X), test, np.random.default_rng(seed), labels)
    X, y = _get_row_indexer(X, "X"), _get_row_indexer(y, "y")
    training, held_out = [(X[indices], y[indices]) for indices in subsets]
    return training, held_out


def split_indices(
    row_count: int, fraction: float, rng: np.random.Generator, labels: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the training rows and of the held-out rows. Neither is empty.

    With `labels`, the split is stratified, and each class keeps at least one training row. If all
    labels are distinct, they are ignored.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction of held-out rows must lie between 0 and 1, not {fraction}")
    if row_count < 2:
        raise ValueError(f"holding rows out needs at least 2 rows, not {row_count}")
    held_out_count = min(max(round(fraction * row_count), 1), row_count - 1)
    order = rng.permutation(row_count)
    if labels is not None:
        classes = _encode_labels(labels, row_count)[order]
        class_sizes = np.bincount(classes)
        if len(class_sizes) < row_count:
            # Sainte-Laguë's apportionment method: a class's k-th row has the priority
            # (k + ½) / size, and the rows of lowest priority are held out.
            # `k` is a row's rank in the order by class, minus the rank of its class's first row.
            rank, sizes = classes.argsort(kind="stable").argsort(), class_sizes[classes]
            k = rank - (np.cumsum(class_sizes) - class_sizes)[classes]
            priority = np.where(k + 1 < sizes, (k + 0.5) / sizes, np.inf)
            order = order[np.argsort(priority, kind="stable")]
            held_out_count = min(held_out_count, row_count - len(class_sizes))
    return np.sort(order[held_out_count:]), np.sort(order[:held_out_count])


def _encode_labels(labels: ArrayLike, row_count: int) -> np.ndarray:
    """Return class indices for labels of any type, or for rows such as one-hot vectors."""
    labels = np.asarray(labels)
    if len(labels) != row_count:
        raise ValueError(f"there are {row_count} rows, but {len(labels)} labels")
    if labels.dtype == object:
        labels = labels.astype(str)
    axis = 0 if labels.size > row_count else None
    return np.unique(labels, axis=axis, return_inverse=True)[1].reshape(row_count)


def _get_row_indexer(data: Any, name: str) -> Any:
    if hasattr(data, "iloc"):
        return data.iloc
    return data if np.ma.isMaskedArray(data) else to_array(data, name)
