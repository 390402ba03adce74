"""Synthetic data sets."""

import numpy as np


def spirals(
    n: int = 600, classes: int = 3, noise: float = 0.02, seed: int | None = 0, turns: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 points (n, 2) on one spiral arm per class, of radius 0.1 to 1, and labels.

    Args:
        n: the number of points.
        classes: the number of arms.
        noise: the standard deviation of the Gaussian noise on each coordinate.
        seed: the random seed.
        turns: the number of revolutions of each arm.
    """
    rng = _create_generator(n, noise, seed)
    y, position = _assign_arms(n, classes, rng)
    angle = 2 * np.pi * (turns * position + y / classes)
    points = (0.1 + 0.9 * position) * np.stack([np.cos(angle), np.sin(angle)])
    return rng.normal(points.T, noise).astype(np.float32, order="C"), y


def moons(n: int = 400, noise: float = 0.1, seed: int | None = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 points (n, 2) on two interleaved half circles of radius 1, and labels.

    Args:
        n: the number of points.
        noise: the standard deviation of the Gaussian noise on each coordinate.
        seed: the random seed.
    """
    rng = _create_generator(n, noise, seed)
    y, position = _assign_arms(n, 2, rng)
    upper = np.stack([np.cos(np.pi * position), np.sin(np.pi * position)], axis=1)
    points = np.where(y[:, None] == 0, upper, [1, 0.5] - upper)
    return rng.normal(points, noise).astype(np.float32), y


def noisy_regression(
    n: int = 200, noise: float = 0.1, seed: int | None = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 X (n, 1), uniform on [-1, 1], and y = sin(πx) + noise, of shape (n,).

    Args:
        n: the number of rows.
        noise: the standard deviation of the Gaussian noise on y.
        seed: the random seed.
    """
    rng = _create_generator(n, noise, seed)
    X = rng.uniform(-1, 1, (n, 1)).astype(np.float32)
    return X, rng.normal(np.sin(np.pi * X[:, 0]), noise).astype(np.float32)


def _create_generator(n: int, noise: float, seed: int | None) -> np.random.Generator:
    if n < 1:
        raise ValueError(f"n (the number of rows) must be at least 1, not {n}")
    if not noise >= 0:
        raise ValueError(f"noise must be at least 0, not {noise}")
    return np.random.default_rng(seed)


def _assign_arms(n: int, classes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled, balanced labels, and each point's position along its arm, from 0 to 1."""
    if classes < 1:
        raise ValueError(f"classes must be at least 1, not {classes}")
    index, y = np.divmod(rng.permutation(n).astype(np.int64), classes)
    return y, index / max(index.max(), 1)
