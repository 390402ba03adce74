"""Checks of values that compiled code repeats.

A check in Python sees only the values of one trace. So it also becomes an effect in the graph, and
compiled code stops at the same call at which eager code raises.
"""

import math

import numpy as np

from .context import context
from .primitive import Primitive
from .tensor import Tensor, as_tensor, wrap_array


class NonFiniteError(FloatingPointError):
    """A loss or an update is NaN or infinite."""


def _find_valid(x: np.ndarray, low: float, high: float, integers: bool) -> np.ndarray:
    is_valid = (x >= low) & (x <= high)
    return is_valid & (x == np.floor(x)) if integers and x.dtype.kind == "f" else is_valid


def _check_range(x: np.ndarray, bounds: np.ndarray, integers: bool) -> None:
    if not _find_valid(x, bounds[0], bounds[1], integers).all():
        raise ValueError(f"a value is outside {bounds}")


# The effect (x, bounds). With "integers" x must be integral too, and with "finite" finite.
range_check = Primitive("check_range", _check_range)


def trace_range_check(x: Tensor, low: float, high: float, integers: bool = False) -> None:
    """Make compiled code fail unless low ≤ x ≤ high, and with `integers`, x is integral."""
    if context.tracer is not None:
        x = x if x.dtype.kind == "f" else as_tensor(x, np.int64)
        bounds = wrap_array(np.array([low, high], float))
        context.tracer.record_effect(range_check, (x, bounds), {"integers": integers})


def find_in_range(x: Tensor, low: float, high: float, integers: bool = False) -> np.ndarray:
    """Return the mask of the valid entries, for a caller that raises unless all are. Compiled code
    fails in the same case."""
    trace_range_check(x, low, high, integers)
    return _find_valid(x.array, low, high, integers)


def check_finite(x: Tensor, bounds: Tensor) -> None:
    """Raise `NonFiniteError` unless the number `x` is finite and within the float64 `bounds`."""
    if context.tracer is not None:
        context.tracer.record_effect(range_check, [x, bounds], {"finite": True})
    elif not (
        math.isfinite(value := x.array.item()) and bounds.array[0] <= value <= bounds.array[1]
    ):
        raise NonFiniteError(f"{value} is not a finite number within {bounds.array}")
