"""`Tensor.size`, which is a number in NumPy and a method in PyTorch."""

import functools
import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index


class Size(tuple[int, ...]):
    """A shape, as `x.size()` returns it. It equals the plain tuple `x.shape`."""

    def numel(self) -> int:
        """Return the number of elements of a Tensor of this shape."""
        return math.prod(self)


class ElementCount(int):
    """The number of elements of a Tensor, which can also be called like PyTorch's `size`."""

    _shape: Size

    def __call__(self, dim: int | None = None) -> Any:
        """Return the length of the axis `dim`, or by default the shape."""
        shape = self._shape
        return shape if dim is None else shape[normalize_axis_index(dim, len(shape))]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@functools.lru_cache(1024)  # a lookup is several times as fast as creating the object
def get_element_count(shape: tuple[int, ...]) -> ElementCount:
    """Return the `size` of a Tensor of `shape`."""
    count = ElementCount(math.prod(shape))
    count._shape = Size(shape)
    return count
