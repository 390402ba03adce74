"""Operations that rearrange values or change their type. All are linear."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..primitive import Linear, Primitive
from ..promotion import Operand
from ..tensor import Tensor, as_tensor

type Shape = tuple[int, ...]


def _broadcast_copy(x: np.ndarray, shape: Shape) -> np.ndarray:
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


identity = Linear("identity", lambda x: x, lambda g, y, x: g, view=True)
detach = Primitive("detach", lambda x: x, view=True)
copy = copy_p = Linear("copy", lambda x: x.copy(), lambda g, y, x: g)

cast_p = Linear("cast", lambda x, dtype: x.astype(dtype), lambda g, y, x, dtype: g.astype(x.dtype))
truncate_p = Primitive("cast", cast_p.forward)
reshape_p = Linear(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, y, x, shape: g.reshape(x.shape),
    view=True,
)
transpose_p = Linear(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, y, x, axes: g.transpose([axes.index(i) for i in range(len(axes))]),
    view=True,
)
# The reverse pass sums each gradient to the shape of its input.
broadcast = Linear("broadcast", _broadcast_copy, lambda g, y, x, shape: g)


def astype(x: Operand, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """Cast `x` to `dtype`. An integer or boolean result has no gradient. If `copy` is False, a
    Tensor that already has that dtype is returned itself, as in NumPy."""
    x, dtype = as_tensor(x), np.dtype(dtype)
    if dtype.kind not in "iub" and dtype.char not in "fd":
        raise TypeError(f"a Tensor is float32, float64, integer or boolean, not {dtype}")
    if dtype == x.dtype:
        return copy_p.apply((x,), {}) if copy else x
    return (cast_p if dtype.kind == "f" else truncate_p).apply((x,), {"dtype": dtype})


def reshape(x: Operand, shape: int | Sequence[int]) -> Tensor:
    """Return the values of `x` in `shape`, of which one length may be -1."""
    x = as_tensor(x)
    shape = tuple(map(operator.index, shape if type(shape) is tuple else as_shape((shape,))))
    return x if x.array.shape == shape else reshape_p.apply((x,), {"shape": shape})


def ravel(x: Operand) -> Tensor:
    """Flatten `x` in row-major order."""
    return reshape(x, -1)


def atleast_1d(x: Operand) -> Tensor:
    """Reshape a scalar `x` to shape (1,)."""
    x = as_tensor(x)
    return reshape(x, np.atleast_1d(x.array).shape)


def atleast_2d(x: Operand) -> Tensor:
    """Prepend axes of length 1 until `x` has two axes."""
    x = as_tensor(x)
    return reshape(x, np.atleast_2d(x.array).shape)


def expand_dims(x: Operand, axis: int | Shape) -> Tensor:
    """Insert axes of length 1 at the indices `axis` of the result."""
    x = as_tensor(x)
    return reshape(x, np.expand_dims(x.array, axis).shape)


def squeeze(x: Operand, axis: int | Shape | None = None) -> Tensor:
    """Remove the axes `axis`, which have length 1; by default, all such axes."""
    x = as_tensor(x)
    return reshape(x, x.array.squeeze(axis).shape)


def transpose(x: Operand, axes: int | Sequence[int] | None = None) -> Tensor:
    """Permute the axes of `x` into the order `axes`; by default, reverse them."""
    x = as_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.array.ndim:
        raise ValueError(f"axes={axes} must list each axis of shape {x.shape} once")
    return transpose_p.apply((x,), {"axes": tuple(order)})


def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    """Exchange `axis1` and `axis2` of `x`."""
    x = as_tensor(x)
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move the axes `source` to the indices `destination`, keeping the order of the others."""
    x = as_tensor(x)
    # Let NumPy move the axes of an empty array whose lengths are the axis indices.
    return transpose(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Tensor:
    """Broadcast `x` to `shape`."""
    x, shape = as_tensor(x), as_shape((shape,))
    if x.array.shape == shape:
        return x
    if x.ndim > len(shape):
        raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
    return broadcast.apply((x,), {"shape": shape})


def broadcast_arrays(*operands: Operand) -> tuple[Tensor, ...]:
    """Broadcast `operands` to their common shape."""
    tensors = [as_tensor(x) for x in operands]
    shape = np.broadcast_shapes(*[x.shape for x in tensors])
    return tuple(broadcast_to(x, shape) for x in tensors)


def as_shape(arguments: tuple[Any, ...]) -> Shape:
    """Return the shape that the `arguments` of `zeros(2, 3)` or `zeros((2, 3))` specify."""
    if (
        len(arguments) == 1
        and hasattr(arguments[0], "__len__")
        and getattr(arguments[0], "ndim", None) != 0
    ):
        return tuple(arguments[0])
    return arguments
