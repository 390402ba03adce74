"""PyTorch's in-place methods. Each computes new values, and writes them as `x += y` does."""

from typing import Any

import numpy as np

from .. import ops
from ..promotion import Operand
from ..tensor import GradientError, Tensor, as_tensor
from .sampling import bernoulli, normal, rand_like, randint_like


def write_result(x: Tensor, result: Tensor, method_name: str) -> Tensor:
    """Complete the in-place method `method_name`: write `result` into `x`, and return `x`.

    Raises:
        GradientError: the write would have to be differentiated.
    """
    if result.shape != x.shape:
        raise ValueError(f"{method_name}() cannot write shape {result.shape} into {x.shape}")
    if x._assign_result(result) is not x:
        raise GradientError(
            f"{method_name}() writes into a Tensor, which is not differentiable. Assign the result "
            f"instead: x = x.{method_name.removesuffix('_')}(...)."
        )
    return x


def copy_(x: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Write `src` into `x`, broadcast to its shape and cast to its dtype."""
    x[...] = as_tensor(src)
    return x


def fill_(x: Tensor, value: Operand) -> Tensor:
    """Fill `x` with `value`."""
    return copy_(x, value)


def zero_(x: Tensor) -> Tensor:
    """Fill `x` with zeros, as in `p.grad.zero_()`."""
    return copy_(x, 0)


def fill_diagonal_(x: Tensor, fill_value: Operand) -> Tensor:
    """Fill the diagonal of the matrix `x` with `fill_value`."""
    if x.ndim != 2:
        raise ValueError(f"fill_diagonal_ needs a matrix, not shape {x.shape}")
    return copy_(x, ops.where(np.eye(*x.shape, dtype=bool), as_tensor(fill_value, x.dtype), x))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, **options: Any) -> Tensor:
    """Fill `x` with normal samples."""
    return copy_(x, normal(mean, std, x.shape, dtype=x.dtype, **options))


def uniform_(x: Tensor, low: float = 0.0, to: float = 1.0, **options: Any) -> Tensor:
    """Fill `x` with uniform samples from [`low`, `to`)."""
    if low > to:
        raise ValueError(f"uniform_ needs low ≤ to, not low={low} and to={to}")
    return copy_(x, low + (to - low) * rand_like(x, **options))


def exponential_(x: Tensor, lambd: float = 1.0, **options: Any) -> Tensor:
    """Fill `x` with exponential samples of the rate `lambd`."""
    if lambd <= 0:
        raise ValueError(f"lambd must be positive, not {lambd}")
    return copy_(x, ops.log1p(-rand_like(x, **options)) / -lambd)


def bernoulli_(x: Tensor, p: float = 0.5, **options: Any) -> Tensor:
    """Fill `x` with 1 with the probability `p`, and otherwise with 0."""
    return copy_(x, bernoulli(x, p, **options))


def random_(x: Tensor, *bounds: int, **options: Any) -> Tensor:
    """Fill `x` with uniform integers: `random_(high)` or `random_(low, high)`."""
    return copy_(x, randint_like(x, *bounds, **options))
