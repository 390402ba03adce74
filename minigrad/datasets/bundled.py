"""Data sets bundled with the package: float32 X and int64 labels. See data/CREDITS.md."""

from importlib.resources import files

import numpy as np


def digits() -> tuple[np.ndarray, np.ndarray]:
    """1797 handwritten digits, each a row of 8×8 pixels in [0, 1] (Alpaydin and Kaynak, 1998).

    >>> X, y = digits()
    >>> X.shape, y[:3]
    ((1797, 64), array([0, 1, 2]))
    """
    X, y = _load_npz("digits")
    return X / 16, y


def iris() -> tuple[np.ndarray, np.ndarray]:
    """150 flowers: the length and width of sepal and petal, in cm (Fisher, 1936).

    The classes are 0 setosa, 1 versicolor and 2 virginica.
    """
    return _load_npz("iris")


def breast_cancer() -> tuple[np.ndarray, np.ndarray]:
    """569 tumours: 30 measurements of cell nuclei (Wolberg and others, 1993).

    The classes are 0 malignant and 1 benign. The columns' scales differ widely, so begin a model
    with `nn.Standardize(X)`.
    """
    return _load_npz("breast_cancer")


def _load_npz(name: str) -> tuple[np.ndarray, np.ndarray]:
    with (files(__package__) / "data" / f"{name}.npz").open("rb") as file, np.load(file) as data:
        return data["X"].astype(np.float32), data["y"].astype(np.int64)
