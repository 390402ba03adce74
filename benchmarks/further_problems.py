"""Problems on which no default was developed: singular, symmetric, badly scaled, large and bounded.

They are written from the definitions in the CUTE collection (Bongartz, Conn, Gould and Toint,
1995),
whose names they have; in Hock and Schittkowski (1981), as "hs"; and in the survey of Jamil and Yang
(2013). They are plain NumPy, so they take arrays as well as Tensors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mgh_problems import count
from numpy import cos, exp, log, pi, sin, sqrt


class Problem(NamedTuple):
    name: str
    category: str
    f: Callable[[Any], Any]
    start: np.ndarray
    minimum: float | None  # the lowest value, where it is known
    bounds: Any


PROBLEMS: list[Problem] = []


def problem(
    category: str, start: Any, minimum: float | None = None, bounds: Any = None
) -> Callable[..., Any]:
    def register(f: Callable[..., Any]) -> Callable[..., Any]:
        PROBLEMS.append(Problem(f.__name__, category, f, np.array(start, float), minimum, bounds))
        return f

    return register


def sample_normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape)


@problem("singular", [2] * 100, 0)
def dqrtic(x):
    return np.sum((x - count(len(x))) ** 4)


@problem("singular", [1, -1] * 10, 0)
def nondquar(x):
    return (x[0] - x[1]) ** 2 + np.sum((x[:-2] + x[1:-1] + x[-1]) ** 4) + (x[-2] - x[-1]) ** 2


@problem("singular", [1] * 50, 0)
def power(x):
    return np.sum(count(len(x)) * x**2) ** 2


@problem("singular", [1, 2, 2, 2], 0)
def miele_cantrell(x):
    return (exp(x[0]) - x[1]) ** 4 + 100 * (x[1] - x[2]) ** 6 + np.tan(x[2] - x[3]) ** 4 + x[0] ** 8


@problem("singular", [1, 0.1], 0)
def sisser(x):
    return 3 * x[0] ** 4 - 2 * (x[0] * x[1]) ** 2 + 3 * x[1] ** 4


@problem("singular", [10, 10, 10], 0)
def denschnd(x):
    a, b, c = x
    return (a**2 + b**3 - c**4) ** 2 + (2 * a * b * c) ** 2 + (2 * a * b - 3 * b * c + a * c) ** 2


@problem("symmetric", sample_normal(12, 3).ravel(), 49.165253058)
def thomson(x):
    points, (i, j) = x.reshape(-1, 3), np.triu_indices(len(x) // 3, 1)
    points = points / sqrt(np.sum(points**2, axis=1, keepdims=True))
    return np.sum(1 / sqrt(np.sum((points[i] - points[j]) ** 2, axis=1)))


@problem("symmetric", sample_normal(7, 3).ravel(), -16.505384)
def lennard_jones(x):
    points, (i, j) = x.reshape(-1, 3), np.triu_indices(len(x) // 3, 1)
    r6 = np.sum((points[i] - points[j]) ** 2, axis=1) ** 3
    return 4 * np.sum(1 / r6**2 - 1 / r6)


@problem("symmetric", [1] * 6 + np.eye(6).ravel().tolist(), 0)
def eigenbls(x):
    d, Q = x[:6], x[6:].reshape(6, 6)
    A = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
    return np.sum(np.triu(np.ones(6)) * ((Q.T * d @ Q - A) ** 2 + (Q.T @ Q - np.eye(6)) ** 2))


@problem("symmetric", [0] * 10, -391.6616570377)
def styblinski_tang(x):
    return 0.5 * np.sum(x**4 - 16 * x**2 + 5 * x)


@problem("symmetric", [0, 0], -1.0316284535)
def six_hump_camel(x):
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


@problem("symmetric", [1] * 10, 0)
def dixon_price(x):
    return (x[0] - 1) ** 2 + np.sum(count(len(x))[1:] * (2 * x[1:] ** 2 - x[:-1]) ** 2)


@problem("badly scaled", [0, -1], 0.199786613)
def cliff(x):
    return (0.01 * x[0] - 0.03) ** 2 - x[0] + x[1] + exp(20 * (x[0] - x[1]))


@problem("badly scaled", [-1.2, 1], 0)
def cube(x):
    return (x[0] - 1) ** 2 + 100 * (x[1] - x[0] ** 3) ** 2


@problem("badly scaled", [1.1, 0.1], -1.0000000625)
def maratosb(x):
    return x[0] + 1e6 * (x[0] ** 2 + x[1] ** 2 - 1) ** 2


@problem("badly scaled", [4.712389, -1], 0)
def sineval(x):
    return 1e3 * (x[1] - sin(x[0])) ** 2 + 0.25 * x[0] ** 2


@problem("badly scaled", exp(-12 * np.linspace(0, 1, 10)), -9)
def scosine(x):
    z = x * exp(12 * np.linspace(0, 1, len(x)))
    return np.sum(cos(z[:-1] ** 2 - 0.5 * z[1:]))


@problem("badly scaled", [1] * 30, 0)
def elliptic(x):
    return np.sum(np.logspace(0, 6, len(x)) * x**2)


@problem("large", [1] * 1000, 0)
def arwhead(x):
    return np.sum((x[:-1] ** 2 + x[-1] ** 2) ** 2 - 4 * x[:-1] + 3)


@problem("large", [1] * 500)
def bdqrtic(x):
    q = x**2
    terms = q[:-4] + 2 * q[1:-3] + 3 * q[2:-2] + 4 * q[3:-1] + 5 * q[-1]
    return np.sum((3 - 4 * x[:-4]) ** 2 + terms**2)


@problem("large", [2] * 1000)
def engval1(x):
    return np.sum((x[:-1] ** 2 + x[1:] ** 2) ** 2 - 4 * x[:-1] + 3)


@problem("large", [8] * 1000)
def edensch(x):
    return 16 + np.sum((x[:-1] - 2) ** 4 + ((x[:-1] - 2) * x[1:]) ** 2 + (x[1:] + 1) ** 2)


@problem("large", [4] * 1000, 0)
def liarwhd(x):
    return np.sum(4 * (x**2 - x[0]) ** 2 + (x - 1) ** 2)


@problem("large", [1] * 1000, 0)
def tridia(x):
    return (x[0] - 1) ** 2 + np.sum(count(len(x))[1:] * (2 * x[1:] - x[:-1]) ** 2)


@problem("large", [2] * 900, 1)
def dixmaane(x):
    weights, m = count(len(x)) / len(x), len(x) // 3
    couplings = np.sum(x[: 2 * m] ** 2 * x[m:] ** 4) + np.sum(weights[:m] * x[:m] * x[2 * m :])
    return 1 + np.sum(weights * x**2) + 0.125 * couplings


@problem("large", [0] * 100, 0)
def fletchcr(x):
    return 100 * np.sum((x[1:] - x[:-1] + 1 - x[:-1] ** 2) ** 2)


@problem("bounded", [10, 1], 0, [(None, None), (0, None)])
def hs3(x):
    return x[1] + 1e-5 * (x[1] - x[0]) ** 2


@problem("bounded", [0, 0], -sqrt(3) / 2 - pi / 3, [(-1.5, 4), (-3, 3)])
def hs5(x):
    return sin(x[0] + x[1]) + (x[0] - x[1]) ** 2 - 1.5 * x[0] + 2.5 * x[1] + 1


@problem("bounded", [2] * 5, 1, [(0, i) for i in range(1, 6)])
def hs45(x):
    return 2 - np.prod(x) / 120


@problem("bounded", [9] * 10, -45.77846971, [(2.001, 9.999)] * 10)
def hs110(x):
    return np.sum(log(x - 2) ** 2 + log(10 - x) ** 2) - np.prod(x) ** 0.2


@problem("bounded", [0.1] * 4, 0, [(1e-7, None)] * 4)
def hatflda(x):
    return (x[0] - 1) ** 2 + np.sum((x[:-1] - sqrt(x[1:])) ** 2)


@problem("bounded", [0] * 1000, None, [(-1.5, 3)] * 1000)
def mccormck(x):
    a, b = x[:-1], x[1:]
    return np.sum(-1.5 * a + 2.5 * b + 1 + (a - b) ** 2 + sin(a + b))


@problem("bounded", [0] * 100, 0.015, [(0, 0.9)] * 99 + [(None, None)])
def biggsb1(x):
    return (x[0] - 1) ** 2 + np.sum((x[1:] - x[:-1]) ** 2) + (1 - x[-1]) ** 2


GRID = np.minimum(count(22) - 1, 22 - count(22)) / 21
DISTANCE = np.minimum.outer(GRID, GRID).ravel()  # to the boundary of the unit square


@problem("bounded", DISTANCE, None, np.column_stack([-DISTANCE, DISTANCE]))
def torsion(x):
    v = x.reshape(22, 22)
    energy = np.sum((v[1:] - v[:-1]) ** 2) + np.sum((v[:, 1:] - v[:, :-1]) ** 2)
    return 0.5 * energy - 5 * np.sum(v) / 21**2
