"""PyTorch's constructors. They take `dtype`, `device` and `requires_grad`. Floating values are
float64 by default, as in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import ops
from ..promotion import Operand
from ..size import Size
from ..tensor import INTEGER_TYPES, Tensor
from ..tensor import as_tensor as _as_tensor
from ..tensor import tensor as _tensor
from .keywords import accept_device

tensor, as_tensor = accept_device(_tensor), accept_device(_as_tensor)
zeros, ones = accept_device(ops.zeros), accept_device(ops.ones)
empty = zeros  # uninitialized memory would make results irreproducible
clone = ops.copy
asarray = as_tensor


def detach(x: Tensor) -> Tensor:
    """Return `x.detach()`."""
    return x.detach()


def from_numpy(array: np.ndarray) -> Tensor:
    """Return a Tensor that holds a copy of `array`, with its dtype."""
    return _tensor(array)


@accept_device
def full(
    shape: int | Sequence[int],
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return a Tensor of `shape` that is filled with `fill_value`, by default in its dtype."""
    values = ops.copy(ops.broadcast_to(_as_tensor(fill_value, dtype), shape))
    return values.requires_grad_() if requires_grad else values


def _read_numbers(*values: Any) -> list[Any]:
    return [x.item() if isinstance(x, Tensor) else x for x in values]


@accept_device
def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return start, start + step, ..., up to but excluding `end`. `arange(n)` starts at 0."""
    if step == 0:
        raise ValueError("step must not be 0")
    bounds = (0, start) if end is None else (start, end)
    return Tensor(np.arange(*_read_numbers(*bounds, step)), requires_grad, dtype)


@accept_device
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `steps` evenly spaced values from `start` to `end`, both included."""
    if isinstance(start, Tensor) or isinstance(end, Tensor):  # the bounds may have gradients
        weights = _as_tensor(np.linspace(0, 1, steps))
        values = _as_tensor((1 - weights) * start + weights * end, dtype)
        return values.requires_grad_() if requires_grad else values
    return Tensor(np.linspace(start, end, steps), requires_grad, dtype)  # type: ignore


def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Return `base` ** `linspace(start, end, steps)`."""
    values = base ** linspace(start, end, steps, **options)
    return values.requires_grad_() if requires_grad else values


@accept_device
def eye(
    n: int, m: int | None = None, *, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return the matrix of `n` rows and `m` columns (by default `n`) with ones on its diagonal."""
    return Tensor(np.eye(n, m), requires_grad, dtype)


def define_like(constructor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return `<constructor>_like`, which takes the shape and the default dtype from a Tensor."""

    def create_like(x: Operand, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        x = _as_tensor(x)
        options.pop("memory_format", None)
        return constructor(x.shape, dtype=x.dtype if dtype is None else dtype, **options)

    name = constructor.__name__
    create_like.__name__ = create_like.__qualname__ = f"{name}_like"
    create_like.__doc__ = f"Return `{name}` with the shape of `x`, and by default its dtype."
    return create_like


zeros_like = empty_like = define_like(zeros)
ones_like = define_like(ones)


def full_like(
    x: Operand, fill_value: Operand, dtype: DTypeLike | None = None, **options: Any
) -> Tensor:
    """Return `fill_value` with the shape of `x`, and by default its dtype."""
    x = _as_tensor(x)
    options.pop("memory_format", None)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, **options)


def _define_new(constructor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def create(x: Tensor, *args: Any, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        """Call the constructor of this name, by default with the dtype of `x`."""
        return constructor(*args, dtype=x.dtype if dtype is None else dtype, **options)

    return create


new_zeros, new_ones, new_empty, new_full, new_tensor = map(
    _define_new, (zeros, ones, empty, full, tensor)
)


def _define_typed_constructor(dtype: DTypeLike) -> Callable[..., Tensor]:
    def create(*values_or_sizes: Any) -> Tensor:
        """Return a Tensor of the given values, or zeros if the arguments are axis lengths."""
        if all(type(n) in INTEGER_TYPES for n in values_or_sizes):
            return ops.zeros(values_or_sizes or 0, dtype=dtype)
        (values,) = values_or_sizes
        return ops.zeros(values, dtype=dtype) if type(values) is Size else _as_tensor(values, dtype)

    create.dtype = np.dtype(dtype)  # type: ignore[attr-defined]  # for x.type(FloatTensor)
    return create


FloatTensor, DoubleTensor, LongTensor, IntTensor, ByteTensor, BoolTensor = map(
    _define_typed_constructor, ("float32", "float64", "int64", "int32", "uint8", "bool")
)
