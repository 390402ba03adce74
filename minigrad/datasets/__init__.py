"""Small example data sets. Each loader returns `(X, y)`."""

from .bundled import breast_cancer, digits, iris
from .idx import fashion_mnist
from .splitting import split
from .synthetic import moons, noisy_regression, spirals

__all__ = [
    "breast_cancer", "digits", "fashion_mnist", "iris", "moons", "noisy_regression", "spirals",
    "split",
]  # fmt: skip
