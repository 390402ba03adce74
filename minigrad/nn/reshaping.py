"""Layers that only change a shape."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from ..autodiff import Tensor, as_tensor
from ..autodiff.promotion import Operand
from .module import Module


class Flatten(Module):
    """Merge the axes `start_dim` to `end_dim`; by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Operand) -> Tensor:
        return as_tensor(x).flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Split the axis `dim` into axes of sizes `unflattened_size`, such as (1, 28, 28)."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, x: Operand) -> Tensor:
        x = as_tensor(x)
        dim = normalize_axis_index(self.dim, x.ndim)
        return x.reshape((*x.shape[:dim], *self.unflattened_size, *x.shape[dim + 1 :]))


class Transpose(Module):
    """Swap the axes `dim0` and `dim1`. `Transpose(1, 2)` converts (N, T, C) to the (N, C, T) that
    `Conv1d` and `cross_entropy` take."""

    def __init__(self, dim0: int, dim1: int) -> None:
        self.dim0, self.dim1 = dim0, dim1

    def forward(self, x: Operand) -> Tensor:
        return as_tensor(x).swapaxes(self.dim0, self.dim1)
