"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets, each from both its starts.

The data, starts and certified values in nist_problems.json are those of the National Institute of
Standards and Technology (https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml), which credits
each study. Only their format was changed.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def rational(b, x):
    degree = len(b) // 2
    powers = x[:, None] ** np.arange(degree + 1)
    return powers @ b[: degree + 1] / (1 + powers[:, 1:] @ b[degree + 1 :])


def three_exponentials(b, x):
    return exp(-x[:, None] * b[1::2]) @ b[::2]


def two_peaks(b, x):
    return b[0] * exp(-b[1] * x) + exp(-(((x[:, None] - b[3::3]) / b[4::3]) ** 2)) @ b[2::3]


def three_cycles(b, x):
    cycles = (12, b[1], b[2]), b[3:6], b[6:]
    return b[0] + sum(c * cos(2 * pi * x / p) + s * sin(2 * pi * x / p) for p, c, s in cycles)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": three_cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": two_peaks,
    "Gauss2": two_peaks,
    "Gauss3": two_peaks,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": three_exponentials,
    "Lanczos2": three_exponentials,
    "Lanczos3": three_exponentials,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),  # of log y
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


class Fit(NamedTuple):
    name: str
    model: Callable[..., Any]
    x: np.ndarray
    y: np.ndarray
    start: np.ndarray
    certified: np.ndarray
    standard_deviations: np.ndarray  # of the certified parameters
    rss: float  # the certified sum of squares

    def residuals(self, b):
        return self.model(b, self.x) - self.y

    def __call__(self, b):
        return np.sum(self.residuals(b) ** 2)

    def is_minimum(self, value):
        """Within a relative 1e-6 of the certified value, or, on exact data, of rounding error."""
        return abs(value - self.rss) <= 1e-6 * self.rss + 1e-22


FITS = [
    Fit(
        f"{name} {i}",
        MODELS[name],
        np.array(data["x"]),
        np.log(data["y"]) if name == "Nelson" else np.array(data["y"]),
        np.array(start),
        np.array(data["certified"]),
        np.array(data["standard_deviations"]),
        data["rss"],
    )
    for name, data in json.loads(Path(__file__).with_suffix(".json").read_text()).items()
    for i, start in enumerate(data["starts"], 1)
]
