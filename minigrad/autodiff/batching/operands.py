"""The operands of a batching rule, and the rules that suit many primitives.

A batching rule `rule(op, *operands, **params)` returns the results of `op` for all the examples,
stacked along axis 0. At least one operand is batched. A rule consists of Tensor operations, so the
enclosing context differentiates, compiles or batches it like any other code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from .. import ops
from ..primitive import Primitive
from ..tensor import Tensor

type BatchingRule = Callable[..., Any]


class Batch(NamedTuple):
    """The values of one operand in `size` examples."""

    values: Tensor  # stacked along axis 0 if `is_batched`, and otherwise shared by all examples
    is_batched: bool
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example."""
        return self.values.shape[self.is_batched :]

    def align(self, ndim: int) -> Tensor:
        """Return the values in a shape that broadcasts against examples with `ndim` axes."""
        if not self.is_batched:
            return self.values
        return ops.reshape(self.values, (self.size, *[1] * (ndim - len(self.shape)), *self.shape))

    def stack(self) -> Tensor:
        """Return the values with a batch axis, even if they are shared."""
        return ops.broadcast_to(self.values, (self.size, *self.shape))


def batch_by_broadcasting(op: Primitive, *operands: Batch, **params: Any) -> Any:
    """The rule of a primitive that broadcasts over leading axes: the batch axis is one more."""
    core_ndims = op.core_ndims or [0] * len(operands)
    loop_ndim = max([len(x.shape) - n for x, n in zip(operands, core_ndims, strict=True)])
    return op.apply(tuple([x.align(loop_ndim + n) for x, n in zip(operands, core_ndims)]), params)


def batch_by_shifting_axis(op: Primitive, x: Batch, *, axis: Any, **params: Any) -> Tensor:
    """The rule of a primitive that works along `axis`: an integer, a tuple, or None for all."""
    ndim = len(x.shape)
    axes = tuple([i + 1 for i in normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)])
    return op.apply((x.values,), {"axis": axes[0] if type(axis) is int else axes, **params})


def batch_by_looping(op: Primitive, *operands: Batch, **params: Any) -> Any:
    """The rule of any primitive: apply it to each example, and stack the results."""
    results: list[Any] = [
        op.apply(tuple([x.values[i] if x.is_batched else x.values for x in operands]), params)
        for i in range(operands[0].size)
    ]
    return tuple(map(ops.stack, zip(*results))) if op.has_multiple_outputs else ops.stack(results)


def merge_axes(x: Tensor, axis: int) -> Tensor:
    """Merge the batch axis into `axis` of the examples, as its major part."""
    size, *shape = x.shape
    shape[axis] *= size
    return ops.reshape(ops.moveaxis(x, 0, axis % len(shape)) if axis else x, shape)


def split_axis(x: Tensor, axis: int, size: int) -> Tensor:
    """Invert `merge_axes`, for a batch of `size` examples."""
    axis %= x.ndim
    x = ops.reshape(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))
    return ops.moveaxis(x, axis, 0) if axis else x
