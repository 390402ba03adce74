"""The 35 problems of Moré, Garbow and Hillstrom, "Testing Unconstrained Optimization Software",
ACM TOMS 7(1), 1981. Each is f(x) = Σ rᵢ(x)², and each function below returns the residuals r.

They are plain NumPy, so they take arrays as well as Tensors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    number: int
    name: str
    residuals: Callable[[Any], Any]
    start: np.ndarray
    minima: tuple[float, ...]  # the listed values of f, to six digits

    def __call__(self, x: Any) -> Any:
        return np.sum(self.residuals(x) ** 2)

    def start_at(self, factor: float) -> np.ndarray:
        """The paper's further starts: `factor` times the usual one, or all `factor` if it is 0."""
        return factor * self.start if self.start.any() or factor == 1 else self.start + factor

    def is_minimum(self, value: float) -> bool:
        """Whether `value` is a listed minimum: to a relative 1e-5, or below 1e-10 for a zero."""
        return any(abs(value - low) <= (1e-5 * low or 1e-10) for low in self.minima)


PROBLEMS: list[Problem] = []


def problem(start: Any, *minima: float) -> Callable[..., Any]:
    def register(residuals: Callable[..., Any]) -> Callable[..., Any]:
        name = residuals.__name__.replace("_", " ")
        PROBLEMS.append(Problem(len(PROBLEMS) + 1, name, residuals, np.array(start, float), minima))
        return residuals

    return register


def concatenate_flat(*parts: Any) -> Any:
    return np.concatenate([np.reshape(part, -1) for part in parts])


def parse_floats(text: str) -> np.ndarray:
    return np.array(text.split(), float)


def count(m: int) -> np.ndarray:
    """1, 2, ..., m"""
    return np.arange(1.0, m + 1)


@problem([-1.2, 1], 0)
def rosenbrock(x):
    return concatenate_flat(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


@problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x):
    a, b = x
    return concatenate_flat(-13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b)


@problem([0, 1], 0)
def powell_badly_scaled(x):
    return concatenate_flat(1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001)


@problem([1, 1], 0)
def brown_badly_scaled(x):
    return concatenate_flat(x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2)


@problem([1, 1], 0)
def beale(x):
    return np.array([1.5, 2.25, 2.625]) - x[0] * (1 - concatenate_flat(x[1], x[1] ** 2, x[1] ** 3))


@problem([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    i = count(10)
    return 2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])


@problem([-1, 0, 0], 0)
def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + np.where(x[0] < 0, 0.5, 0.0)
    return concatenate_flat(
        10 * (x[2] - 10 * turn), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]
    )


@problem([1, 1, 1], 8.214877e-3, 17.4286)
def bard(x):
    y = parse_floats(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.1 4.39")
    i = count(15)
    return y - x[0] - i / ((16 - i) * x[1] + np.minimum(i, 16 - i) * x[2])


@problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    half = parse_floats(".0009 .0044 .0175 .054 .1295 .242 .3521")
    t = (8 - count(15)) / 2
    return x[0] * np.exp(-x[1] * (t - x[2]) ** 2 / 2) - concatenate_flat(half, 0.3989, half[::-1])


@problem([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = parse_floats(
        "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872"
    )
    return x[0] * np.exp(x[1] / (45 + 5 * count(16) + x[2])) - y


@problem([5, 2.5, 0.15], 0)
def gulf_research(x):
    t = count(99) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)
    return np.exp(-(np.abs(y - x[1]) ** x[2]) / x[0]) - t


@problem([0, 10, 20], 0)
def box_3d(x):
    t = count(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@problem([3, -1, 0, 1], 0)
def powell_singular(x):
    a, b, c, d = (x[i::4] for i in range(4))
    return concatenate_flat(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


@problem([-3, -1, -3, -1], 0)
def wood(x):
    a, b, c, d = x
    valleys = 10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c
    return concatenate_flat(*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5)


@problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4, 1.02734e-3)
def kowalik_osborne(x):
    y = parse_floats(".1957 .1947 .1735 .16 .0844 .0627 .0456 .0342 .0323 .0235 .0246")
    u = parse_floats("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")
    return y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])


@problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = count(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x):
    y = parse_floats(
        """.844 .908 .932 .936 .925 .908 .881 .85 .818 .784 .751 .718 .685 .658 .628 .603 .58 .558
        .538 .522 .506 .49 .478 .467 .457 .448 .438 .431 .424 .42 .414 .411 .406"""
    )
    t = 10 * (count(33) - 1)
    return y - x[0] - x[1] * np.exp(-t * x[3]) - x[2] * np.exp(-t * x[4])


@problem([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs_exp6(x):
    t = count(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


@problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2)
def osborne_2(x):
    y = parse_floats(
        """1.366 1.191 1.112 1.013 .991 .885 .831 .847 .786 .725 .746 .679 .608 .655 .616 .606 .602
        .626 .651 .724 .649 .649 .694 .644 .624 .661 .612 .558 .533 .495 .5 .423 .395 .375 .372
        .391 .396 .405 .428 .429 .523 .562 .607 .653 .672 .708 .633 .668 .645 .632 .591 .559 .597
        .625 .739 .71 .729 .72 .636 .581 .428 .292 .162 .098 .054"""
    )
    t = (count(65) - 1) / 10
    return y - x[0] * np.exp(-t * x[4]) - np.exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]


@problem(np.zeros(9), 1.39976e-6)
def watson(x):
    powers = (count(29)[:, None] / 29) ** np.arange(len(x))
    slope = powers[:, :-1] * count(len(x) - 1) @ x[1:]
    return concatenate_flat(slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1)


@problem([-1.2, 1] * 5, 0)
def extended_rosenbrock(x):
    return rosenbrock(x)


@problem([3, -1, 0, 1] * 3, 0)
def extended_powell(x):
    return powell_singular(x)


@problem(count(10), 7.08765e-5)
def penalty_1(x):
    return concatenate_flat(1e-5**0.5 * (x - 1), np.sum(x**2) - 0.25)


@problem([0.5] * 10, 2.93660e-4)
def penalty_2(x):
    i, e = count(len(x)), np.exp(x / 10)
    pairs = e[1:] + e[:-1] - np.exp(i[1:] / 10) - np.exp(i[:-1] / 10)
    small = 1e-5**0.5 * concatenate_flat(pairs, e[1:] - np.exp(-0.1))
    return concatenate_flat(x[0] - 0.2, small, np.sum(i[::-1] * x**2) - 1)


@problem(1 - count(10) / 10, 0)
def variably_dimensioned(x):
    total = np.sum(count(len(x)) * (x - 1))
    return concatenate_flat(x - 1, total, total**2)


@problem([0.1] * 10, 0, 2.795056e-5)
def trigonometric(x):
    return len(x) - np.sum(np.cos(x)) + count(len(x)) * (1 - np.cos(x)) - np.sin(x)


@problem([0.5] * 10, 0, 1)
def brown_almost_linear(x):
    return concatenate_flat(x[:-1] + np.sum(x) - (len(x) + 1), np.prod(x) - 1)


GRID = count(10) / 11


@problem(GRID * (GRID - 1), 0)
def discrete_boundary_value(x):
    padded = concatenate_flat(0.0, x, 0.0)
    return 2 * x - padded[:-2] - padded[2:] + GRID[0] ** 2 * (x + GRID + 1) ** 3 / 2


@problem(GRID * (GRID - 1), 0)
def discrete_integral_equation(x):
    kernel = np.minimum.outer(GRID, GRID) * (1 - np.maximum.outer(GRID, GRID))
    return x + GRID[0] / 2 * (kernel @ (x + GRID + 1) ** 3)


@problem([-1] * 10, 0)
def broyden_tridiagonal(x):
    padded = concatenate_flat(0.0, x, 0.0)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


@problem([-1] * 10, 0)
def broyden_banded(x):
    band = sum(np.eye(len(x), k=k) for k in (-5, -4, -3, -2, -1, 1))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


@problem([1] * 5, 5)
def linear_full_rank(x):
    return concatenate_flat(x, np.zeros(5)) - (2 / 10 * np.sum(x) + 1)


@problem([1] * 5, 90 / 42)
def linear_rank_1(x):
    return count(10) * np.sum(count(5) * x) - 1


@problem([1] * 5, 124 / 34)
def linear_rank_1_with_zeros(x):
    return concatenate_flat(0.0, count(8), 0.0) * np.sum(count(5)[1:-1] * x[1:-1]) - 1


@problem(count(8) / 9, 3.51687e-3)
def chebyquad(x):
    previous, current, residuals = 1.0, 2 * x - 1, []
    for i in range(1, len(x) + 1):
        residuals.append(np.mean(current) + (0 if i % 2 else 1 / (i * i - 1)))
        previous, current = current, 2 * (2 * x - 1) * current - previous
    return concatenate_flat(*residuals)
