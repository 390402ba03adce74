"""Schedules: hyperparameters, such as the learning rate, as functions of the step.

A schedule is any callable from the step (0 first) to a value. Lengths and periods here count
optimizer steps, not epochs: an epoch is `ceil(rows / batch_size)` steps.

>>> LinearDecay(1.0, steps=100)(50)
0.505
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


class Schedule:
    """A vectorized schedule. A subclass defines `at`, which maps an array of steps to values."""

    def at(self, k: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, step: Any) -> Any:
        values = self.at(np.array(step, np.float64, ndmin=1))
        return values if np.ndim(step) else float(values[0])

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "steps" and not value > 0:
                raise ValueError(f"{name} must be a positive number of steps, not {value}")
            if value is not None and not callable(value) and not 0 <= value < np.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value}")


def values(setting: float | Callable[[int], float], start: int, count: int) -> np.ndarray:
    """Evaluate a constant or a schedule at the `count` steps start, start + 1, ..."""
    return _evaluate_at(setting, np.arange(start, start + count, dtype=np.float64))


def _evaluate_at(hyperparameter: float | Callable[[int], float], k: np.ndarray) -> np.ndarray:
    if isinstance(hyperparameter, Schedule):
        return hyperparameter.at(k)
    if callable(hyperparameter):
        return np.array([hyperparameter(int(i)) for i in k.flat], np.float64).reshape(k.shape)
    return np.full(k.shape, hyperparameter, np.float64)


@dataclass(frozen=True)
class LinearDecay(Schedule):
    """ε_k = (1 - k/τ) ε₀ + (k/τ) ε_τ up to step τ = `steps`, and ε_τ from then on.

    ε_τ is `final`, by default ε₀/100.
    """

    lr: float
    steps: int
    final: float | None = None

    def at(self, k: np.ndarray) -> np.ndarray:
        fraction = np.minimum(k / self.steps, 1)
        final = self.lr / 100 if self.final is None else self.final
        return (1 - fraction) * self.lr + fraction * final


@dataclass(frozen=True)
class InverseTime(Schedule):
    """ε_k = ε₀ / (1 + k/steps)^power.

    For 1/2 < power ≤ 1, Σε = ∞ and Σε² < ∞: the conditions under which SGD converges.
    """

    lr: float
    steps: float
    power: float = 1.0

    def at(self, k: np.ndarray) -> np.ndarray:
        return self.lr / (1 + k / self.steps) ** self.power


@dataclass(frozen=True)
class Exponential(Schedule):
    """ε_k = ε₀ · factor^(k/steps): continuous decay by `factor` over each `steps` steps."""

    lr: float
    steps: float
    factor: float = 0.1

    def at(self, k: np.ndarray) -> np.ndarray:
        return self.lr * self.factor ** (k / self.steps)


@dataclass(frozen=True)
class StepDecay(Schedule):
    """ε_k = ε₀ · factor^⌊k/steps⌋: decay by `factor` after each `steps` steps."""

    lr: float
    steps: int
    factor: float = 0.1

    def at(self, k: np.ndarray) -> np.ndarray:
        return self.lr * self.factor ** (k // self.steps)


@dataclass(frozen=True)
class Cosine(Schedule):
    """Half a cosine from ε₀ down to `final` over `steps` steps, and `final` from then on."""

    lr: float
    steps: int
    final: float = 0.0

    def at(self, k: np.ndarray) -> np.ndarray:
        cosine_factor = (1 + np.cos(np.pi * np.minimum(k / self.steps, 1))) / 2
        return self.final + (self.lr - self.final) * cosine_factor


@dataclass(frozen=True)
class Warmup(Schedule):
    """A linear increase over `steps` steps to `lr`: a constant, or a schedule that starts then."""

    lr: float | Callable[[int], float]
    steps: int

    def at(self, k: np.ndarray) -> np.ndarray:
        warmup_factor = np.minimum((k + 1) / self.steps, 1)
        return warmup_factor * _evaluate_at(self.lr, np.maximum(k - self.steps, 0))


@dataclass(frozen=True)
class NesterovMomentum(Schedule):
    """α_k = min(1 - 3/(k + 5), limit): the increasing momentum under which Nesterov's method
    converges as 1/k² on smooth convex functions (Sutskever et al., 2013)."""

    limit: float = 1.0

    def at(self, k: np.ndarray) -> np.ndarray:
        return np.minimum(1 - 3 / (k + 5), self.limit)


@dataclass(frozen=True)
class Scaled(Schedule):
    """`schedule` multiplied by `factor`. `ReduceOnPlateau` creates these."""

    schedule: Callable[[int], float]
    factor: float

    def at(self, k: np.ndarray) -> np.ndarray:
        return self.factor * _evaluate_at(self.schedule, k)


def factor_of(schedule: object) -> float:
    """Return the factor of a `Scaled` schedule, and 1 for any other value."""
    return schedule.factor if isinstance(schedule, Scaled) else 1.0


def scaled(schedule: Callable[[int], float], factor: float) -> Callable[[int], float]:
    """Return `schedule` with the scale factor `factor`, which replaces any previous one."""
    unscaled = schedule.schedule if isinstance(schedule, Scaled) else schedule
    return unscaled if factor == 1 else Scaled(unscaled, factor)
