"""The explorer's sliders: which hyperparameters get one, and with what range and scale."""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.widgets import Slider

from ..lab import Trial
from ..optim.registry import resolve_method
from .style import escape_text

type Ranges = Mapping[str, tuple[float, float]]

REAL_NAMES = ("lr", "eps", "weight_decay")  # even where their value is written as an integer
DECAY_PREFIXES = ("momentum", "rho", "beta")  # of factors in [0, 1), whose distance to 1 matters


class _BlittedSlider(Slider):
    drawon = False  # the explorer redraws only the parts of the figure that changed


@dataclass
class SliderSpec:
    """One number among a method's settings: `settings[name]`, or its element `index`."""

    name: str
    index: int | None
    value: float
    is_integer: bool = False

    @property
    def label(self) -> str:
        return self.name if self.index is None else f"{self.name}[{self.index}]"

    @property
    def is_decay(self) -> bool:
        return self.name.startswith(DECAY_PREFIXES) and 0 <= self.value < 1

    def write_value(self, settings: dict[str, Any], value: float) -> None:
        """Store the slider's `value` in `settings`."""
        value = round(value) if self.is_integer else float(value)
        if self.index is None:
            settings[self.name] = value
        else:
            old = settings[self.name]
            settings[self.name] = (*old[: self.index], value, *old[self.index + 1 :])

    def choose_range(self, ranges: Ranges) -> tuple[float, float]:
        """Return the user's range, or a default one. Either is widened to include `value`."""
        value = self.value
        if (limits := ranges.get(self.label, ranges.get(self.name))) is not None:
            if np.shape(limits) != (2,) or not -math.inf < limits[0] < limits[1] < math.inf:
                raise ValueError(f"ranges[{self.name!r}] must be a pair (low, high), not {limits}")
            low, high = limits
        elif self.is_integer:
            low, high = 1, max(10 * value, 10)
        elif self.is_decay:
            low, high = 0, 0.999
        elif value > 0:
            low, high = value / 100, max(100 * value, 2 if self.name == "lr" else 0)
        else:
            low, high = 2 * value, -2 * value or 1
        return min(low, value), max(high, value)

    def create_slider(self, ax: Axes, ranges: Ranges, color: str) -> Slider:
        """Return a slider whose `val` is the number itself; only its axis is nonlinear."""
        low, high = self.choose_range(ranges)
        if self.is_decay and high < 1:  # 0.9, 0.99 and 0.999 are equally spaced
            ax.set_xscale("function", functions=(_compute_memory, lambda x: -np.expm1(-x)))
        elif 0 < 20 * low < high:
            ax.set_xscale("log")
        elif low == 0 and self.name in REAL_NAMES:
            ax.set_xscale("symlog", linthresh=high / 1000)
        return _BlittedSlider(
            ax,
            escape_text(self.label) + "  ",  # the spaces clear the handle at each end
            low,
            high,
            valinit=self.value,
            valfmt="  %d" if self.is_integer else "  %.3g",
            valstep=1 if self.is_integer else None,
            initcolor="0.4",
            color=color,
            handle_style={"edgecolor": "0.3"},
        )


def _compute_memory(decay: np.ndarray) -> np.ndarray:
    """Return log 1/(1 - decay), the logarithm of the number of steps that an average spans."""
    return -np.log1p(-np.minimum(decay, 1 - 1e-9))


def get_hyperparameters(trial: Trial) -> dict[str, Any]:
    """Return the trial's settings, with its optimizer's defaults for those that it omits."""
    factory, implied = resolve_method(trial.method)
    parameters = list(inspect.signature(factory).parameters.values())[1:]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return defaults | implied | trial.settings


def find_slider_specs(trial: Trial) -> Iterator[SliderSpec]:
    """Yield a spec for each number among the hyperparameters, and for each in a tuple of them."""
    parameters = inspect.signature(resolve_method(trial.method)[0]).parameters
    for name, setting in get_hyperparameters(trial).items():
        default = parameters[name].default if name in parameters else None
        is_real = name in REAL_NAMES or name.startswith(DECAY_PREFIXES) or type(default) is float
        if _is_number(setting) and name not in ("tol", "record_every"):
            yield SliderSpec(name, None, setting, isinstance(setting, Integral) and not is_real)
        elif isinstance(setting, tuple) and all(map(_is_number, setting)):
            yield from (SliderSpec(name, index, value) for index, value in enumerate(setting))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
