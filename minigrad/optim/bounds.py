"""The forms in which users give bounds, converted to `Bounds`.

>>> bounds = parse_bounds([(0, None), (-1, 1)], (2,))
>>> bounds.project(np.array([-3.0, 0.5]))
array([0. , 0.5])
"""

import math
from typing import Any

import numpy as np

from ..autodiff import Tensor
from ..conversion import to_array, to_real_array
from ..objective.bounds import Bounds


def make_bounds(lower: Any, upper: Any, shape: tuple[int, ...]) -> Bounds:
    """Return the bounds on variables of `shape`.

    Args:
        lower, upper: numbers, or arrays that are flat or broadcast to `shape`. None is no bound.
        shape: the shape of x.

    Raises:
        ValueError: if a shape does not match, a bound is NaN, or no finite x is feasible.
    """
    low = _convert_limits(lower, -math.inf, shape, "lower bounds")
    high = _convert_limits(upper, math.inf, shape, "upper bounds")
    for i in np.flatnonzero(~(low <= high) | (low == math.inf) | (high == -math.inf))[:1]:
        raise ValueError(
            f"bounds: no finite value of variable {i} lies between its lower bound {low[i]} and "
            f"its upper bound {high[i]}. Use None or an infinity for no bound."
        )
    return Bounds(low, high)


def parse_bounds(bounds: Any, shape: tuple[int, ...]) -> Bounds:
    """`make_bounds` for a `scipy.optimize.Bounds`, a (low, high) pair for each variable, or one
    pair for all of them."""
    if hasattr(bounds, "lb"):
        return make_bounds(bounds.lb, bounds.ub, shape)
    pairs = np.array(bounds.numpy() if isinstance(bounds, Tensor) else bounds, object)
    if pairs.shape[-1:] != (2,):
        raise ValueError(
            "bounds must be a (low, high) pair for each variable, one pair for all, or "
            f"scipy.optimize.Bounds(lower, upper), not a {type(bounds).__name__} of shape "
            f"{pairs.shape}"
        )
    return make_bounds(pairs[..., 0], pairs[..., 1], shape)


def _convert_limits(limits: Any, default: float, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = limits.numpy() if isinstance(limits, Tensor) else limits
    if not isinstance(array, np.ndarray) or array.dtype == object:
        array = np.array(array, object)
        array = np.where(np.equal(array, np.array(None)), default, array).tolist()
    array = to_real_array(to_array(array, name), name).astype(np.float64)
    if array.shape == (size := math.prod(shape),):
        return array
    try:
        return np.broadcast_to(array, shape).flatten()
    except ValueError:
        raise ValueError(
            f"the {name} have shape {array.shape}, but x0 has {size} values in the shape {shape}"
        ) from None
