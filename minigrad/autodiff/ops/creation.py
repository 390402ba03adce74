"""Constructors of leaf Tensors. The default dtype is float64, as in NumPy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..promotion import Operand
from ..tensor import Tensor, as_tensor
from .shape import as_shape, broadcast_to, copy


def zeros(
    *shape: int | Sequence[int], dtype: DTypeLike = np.float64, requires_grad: bool = False
) -> Tensor:
    """Return a Tensor of zeros.

    Args:
        shape: The axis lengths, as separate arguments or one sequence.
        dtype: The dtype of the result.
        requires_grad: Whether `backward` computes a gradient for the result.
    """
    return Tensor(np.zeros(as_shape(shape), dtype), requires_grad)


def ones(
    *shape: int | Sequence[int], dtype: DTypeLike = np.float64, requires_grad: bool = False
) -> Tensor:
    """Return a Tensor of ones. The arguments are those of `zeros`."""
    return Tensor(np.ones(as_shape(shape), dtype), requires_grad)


def zeros_like(x: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Return zeros with the shape of `x`, and its dtype unless `dtype` is given."""
    return Tensor(np.zeros_like(as_tensor(x).array, dtype))


def ones_like(x: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Return ones with the shape of `x`, and its dtype unless `dtype` is given."""
    return Tensor(np.ones_like(as_tensor(x).array, dtype))


def full_like(x: Operand, fill_value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Return `fill_value` with the shape of `x`, and its dtype unless `dtype` is given."""
    x = as_tensor(x)
    return copy(broadcast_to(as_tensor(fill_value, x.dtype if dtype is None else dtype), x.shape))
