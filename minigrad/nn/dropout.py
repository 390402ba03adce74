"""Dropout (Srivastava et al., 2014)."""

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.promotion import Operand
from ..autodiff.random import rand
from .module import Module


def dropout(x: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each entry of `x` with probability `p`, and scale the others by 1/(1 - p) to keep the
    mean. If `training` is False, return `x` unchanged. `inplace` is ignored.
    """
    return _drop_blocks(as_tensor(x), p, training, 0)


def dropout1d(x: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of entire channels of (N, C, L) or (C, L)."""
    if (x := as_tensor(x)).ndim not in (2, 3):
        raise ValueError(f"dropout1d needs an input of shape (N, C, L) or (C, L), not {x.shape}")
    return _drop_blocks(x, p, training, 1)


def dropout2d(x: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of entire channels of (N, C, H, W). As in PyTorch, axis 1 is always the
    channels."""
    if (x := as_tensor(x)).ndim < 2:
        raise ValueError(f"dropout2d needs an input of shape (N, C, H, W), not {x.shape}")
    return _drop_blocks(x, p, training, x.ndim - 2)


def _drop_blocks(x: Tensor, p: float, training: bool, block_ndim: int) -> Tensor:
    """Draw one random number for each block that spans the last `block_ndim` axes."""
    check_probability(p)
    if not training or p == 0:
        return x
    keep = rand(x.shape[: x.ndim - block_ndim] + (1,) * block_ndim, dtype=np.float32) >= p
    return ops.select(keep, x * (1 / (1 - p) if p < 1 else 0.0), 0)


def check_probability(p: float) -> None:
    """Raise ValueError unless `p` is in [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must lie in [0, 1], not {p}")


class Dropout(Module):
    """`dropout` in training mode, and the identity in evaluation mode.

    Args:
        p: The probability of zeroing an entry.
        inplace: Accepted for compatibility with PyTorch, and ignored.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(p)
        self.p = p

    def forward(self, x: Operand) -> Tensor:
        return dropout(x, self.p, self.training)


class Dropout1d(Dropout):
    """`Dropout` of entire channels of (N, C, L)."""

    def forward(self, x: Operand) -> Tensor:
        return dropout1d(x, self.p, self.training)


class Dropout2d(Dropout):
    """`Dropout` of entire channels of (N, C, H, W) (Tompson et al., 2015)."""

    def forward(self, x: Operand) -> Tensor:
        return dropout2d(x, self.p, self.training)
