"""PyTorch's random functions. Each transforms the draws of `rand` or `randn`, so compiled code
draws the same values as eager code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...checks import check_count
from .. import ops, random
from ..assertions import find_in_range
from ..promotion import Operand, as_floating
from ..tensor import Tensor, as_tensor
from .creation import define_like
from .keywords import accept_device
from .ordering import searchsorted, topk

rand, randn = accept_device(random.rand), accept_device(random.randn)
rand_like, randn_like = define_like(rand), define_like(randn)


def check_range(name: str, x: Tensor, low: float, high: float) -> None:
    """Raise ValueError unless every entry of the argument `name` is in [`low`, `high`]."""
    if not (is_valid := find_in_range(x, low, high)).all():
        raise ValueError(f"{name} must be in [{low:g}, {high:g}], not {x.array[~is_valid][0]}")


def randint(
    *bounds_and_size: Any, dtype: DTypeLike | None = None, low: int = 0, **options: Any
) -> Tensor:
    """Return uniform random integers: `randint(high, size)` or `randint(low, high, size)`.

    Args:
        low, high: the result is at least `low`, and less than `high`.
        size: the shape of the result.
        dtype: by default int64.

    Raises:
        ValueError: the range is empty, or has more than 2⁵³ values.
    """
    arguments = [*bounds_and_size, *[options.pop(k) for k in ("high", "size") if k in options]]
    if len(arguments) not in (2, 3) or not isinstance(arguments[-1], Sequence):
        raise TypeError(f"randint takes ([low,] high, size) with a tuple as size, not {arguments}")
    low, high, size = [low, *arguments][-3:]
    if not 0 < high - low <= 2**53 or low % 1 or high % 1:
        raise ValueError(f"randint needs integers, 1 to 2**53 apart, not low={low} and high={high}")
    offsets = (rand(size, dtype=np.float64, **options) * (high - low)).astype(np.int64)
    return as_tensor(offsets + low, dtype)


def randint_like(x: Tensor, *bounds: int, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """Return `randint` with the shape of `x`, and by default its dtype."""
    return randint(*bounds, size=x.shape, dtype=x.dtype if dtype is None else dtype, **options)


def randperm(n: int, *, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """Return a random permutation of 0, ..., n - 1."""
    check_count("n", n, 0)
    return as_tensor(ops.argsort(rand(n, dtype=np.float64, **options)), dtype)


def normal(
    mean: Operand = 0.0, std: Operand = 1.0, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Return normal samples of shape `size`, by default that of `mean` and `std`.

    As in PyTorch, no gradient reaches `mean` or `std`; `mean + std * randn_like(std)` has one.
    """
    if dtypes := [as_floating(x).dtype for x in (mean, std) if isinstance(x, Tensor)]:
        options.setdefault("dtype", np.result_type(*dtypes))
    requires_grad = options.pop("requires_grad", False)
    shape = np.broadcast_shapes(as_tensor(mean).shape, as_tensor(std).shape)
    check_range("std", as_tensor(std), 0, math.inf)
    values = mean + randn(shape if size is None else size, **options) * std
    return ops.detach(values).requires_grad_(requires_grad)


def bernoulli(probabilities: Operand, p: float | None = None, **options: Any) -> Tensor:
    """Return 1 with each of `probabilities`, and otherwise 0. With `p`, every entry has that one.

    Raises:
        ValueError: a probability is outside [0, 1].
    """
    x = as_tensor(probabilities)
    threshold = as_floating(x if p is None else p)
    check_range("a probability", threshold, 0, 1)
    return (rand(x.shape, dtype=threshold.dtype, **options) < threshold).astype(x.dtype)


def multinomial(
    weights: Operand, num_samples: int, replacement: bool = False, **options: Any
) -> Tensor:
    """Draw `num_samples` indices for each row of `weights`, with probabilities proportional to it.

    Args:
        weights: non-negative values along the last axis. They need not sum to 1.
        num_samples: the length of the last axis of the result.
        replacement: whether a row's draws may repeat an index.

    Raises:
        ValueError: a weight is negative or not finite, or a row has too few positive weights.
    """
    check_count("num_samples", num_samples)
    weights = as_tensor(ops.detach(weights), np.float64)
    check_range("a weight of multinomial", weights, 0, np.finfo(np.float64).max)
    is_independent = replacement or num_samples == 1
    required_count = 1 if is_independent else num_samples
    name = f"with num_samples={num_samples}, the number of positive weights in a row"
    check_range(name, ops.sum(weights > 0, -1), required_count, math.inf)
    if not is_independent:
        # Exponential variables with these rates are in the order of draws without replacement.
        times = -ops.log1p(-rand(weights.shape, dtype=np.float64, **options))
        return topk(weights / (times + 1e-300), num_samples).indices
    cumulative = ops.cumsum(weights, -1)  # invert the distribution function
    uniform = rand(*weights.shape[:-1], num_samples, dtype=np.float64, **options)
    return searchsorted(cumulative, uniform * cumulative[..., -1:], right=True)
