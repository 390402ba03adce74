"""PyTorch's functions that reshape, repeat and split."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...checks import check_choice, check_count
from .. import ops
from ..ops.joining import protect_copy
from ..promotion import Operand
from ..size import Size
from ..tensor import Tensor, as_tensor
from .keywords import accept_keywords

movedim, swapdims = ops.moveaxis, ops.swapaxes


def contiguous(x: Tensor) -> Tensor:
    """Return `x` if it is writable and row-major, and otherwise a copy."""
    return x if x.array.flags.c_contiguous and x.array.flags.writeable else ops.copy(x)


def cat(tensors: Iterable[Operand], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join `tensors` along the existing axis `dim`. Those of shape (0,) are skipped."""
    parts = list(tensors)
    filled = [x for x in parts if getattr(x, "shape", None) != (0,)]
    return ops.concatenate(filled or parts, dim if axis is None else axis)


concat = cat


def broadcast_shapes(*shapes: Sequence[int]) -> Size:
    """Return the shape to which Tensors of `shapes` broadcast."""
    return Size(np.broadcast_shapes(*shapes))


def numel(x: Tensor) -> int:
    """Return the number of elements of `x`."""
    return x.array.size


nelement = numel


def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes `start_dim` to `end_dim`; by default, all. As in PyTorch, the result shares
    the storage of `x` where it can."""
    x = as_tensor(x)
    shape = x.shape or (1,)
    start, last = (normalize_axis_index(i, len(shape)) for i in (start_dim, end_dim))
    if start > last:
        raise ValueError(f"start_dim={start_dim} is after end_dim={end_dim}")
    merged = math.prod(shape[start : last + 1])
    return ops.reshape(x, (*shape[:start], merged, *shape[last + 1 :]))


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split the axis `dim` into axes of the lengths `sizes`, of which one may be -1."""
    dim = normalize_axis_index(dim, x.ndim)
    return ops.reshape(x, (*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


def squeeze(x: Operand, dim: Any = None, *, axis: Any = None) -> Tensor:
    """Remove the axes of length 1: all, or those among `dim`. NumPy's `axis` must have length 1."""
    if dim is None:
        return ops.squeeze(x, axis)
    x = as_tensor(x)
    axes = normalize_axis_tuple(dim, x.ndim or 1)
    return ops.reshape(x, tuple([n for i, n in enumerate(x.shape) if n != 1 or i not in axes]))


def view(x: Tensor, *lengths: Any, size: Any = ()) -> Tensor:
    """Return `x.reshape(...)` as a new Tensor, which is read-only if reshaping made a copy."""
    result = ops.reshape(x, lengths[0] if len(lengths) == 1 else lengths or size)
    if result is x:
        return ops.identity(x)
    return result if x.array.flags.c_contiguous else protect_copy(result, x)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x.view(other.shape)`."""
    return view(x, other.shape)


def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    """Return the values of `x` in the shape of `other`."""
    return ops.reshape(x, other.shape)


def permute(x: Operand, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder all the axes: `x.permute(2, 0, 1)` or `x.permute((2, 0, 1))`."""
    return ops.transpose(x, axes[0] if len(axes) == 1 else axes or dims)


def transpose(x: Operand, *order: Any, axes: Any = None, **dims: int) -> Tensor:
    """Swap two axes, as in PyTorch, or permute all of them, as in NumPy.

    Args:
        order: two axes to swap; or the new order of all axes; or nothing, to reverse the order.
        axes: NumPy's keyword for the new order.
        dim0, dim1: PyTorch's keywords for the two axes.
    """
    if len(order) != 2 and not dims:
        return permute(x, *order, dims=axes)
    return _swap_dims(as_tensor(x), *order, **dims)


def _swap_dims(x: Tensor, dim0: int, dim1: int) -> Tensor:
    return ops.swapaxes(x, normalize_axis_index(dim0, x.ndim), normalize_axis_index(dim1, x.ndim))


def t(x: Tensor) -> Tensor:
    """Transpose a matrix. A vector or a scalar is unchanged."""
    if x.ndim > 2:
        raise ValueError(f"t() needs at most 2 axes, not shape {x.shape}; write x.transpose(i, j)")
    return ops.transpose(x)


def fliplr(x: Operand) -> Tensor:
    """Reverse axis 1."""
    return flip(x, 1)


def flipud(x: Operand) -> Tensor:
    """Reverse axis 0."""
    return flip(x, 0)


def flip(x: Operand, *axes: Any, axis: Any = None, dims: Any = None) -> Tensor:
    """Reverse `x` along `dims` or `axis`; by default, along all axes. The result is a copy."""
    axis = axes[0] if len(axes) == 1 else axes or (axis if dims is None else dims)
    return ops.copy(ops.flip(x, axis))


def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Tensor:
    """Broadcast `x` to `shape`. The result is a view if no entry is repeated, and otherwise a
    read-only copy."""
    x, shape = as_tensor(x), ops.as_shape((shape,))
    if shape == (1,) * (len(shape) - x.ndim) + x.shape:
        return ops.reshape(x, shape)
    return protect_copy(ops.broadcast_to(x, shape), x)


def expand(x: Tensor, *sizes: Any, size: Sequence[int] = ()) -> Tensor:
    """Broadcast `x` to `sizes`, in which -1 keeps the length of an axis. See `broadcast_to`."""
    sizes = ops.as_shape(sizes or (size,))
    new_count = len(sizes) - x.ndim
    lengths = (1,) * new_count + x.shape
    is_mismatch = any(n != 1 and s not in (-1, n) for n, s in zip(lengths, sizes))
    if new_count < 0 or -1 in sizes[:new_count] or is_mismatch:
        raise ValueError(f"cannot expand shape {x.shape} to {sizes}")
    return broadcast_to(x, [n if s == -1 else int(s) for n, s in zip(lengths, sizes)])


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """Broadcast `x` to the shape of `other`."""
    return expand(x, other.shape)


def broadcast_tensors(*operands: Operand) -> tuple[Tensor, ...]:
    """Broadcast `operands` to their common shape. See `broadcast_to`."""
    tensors = [as_tensor(x) for x in operands]
    shape = np.broadcast_shapes(*[x.shape for x in tensors])
    return tuple([broadcast_to(x, shape) for x in tensors])


def tile(x: Operand, *counts: Any, reps: Any = (), dims: Any = ()) -> Tensor:
    """Repeat the whole of `x` along each axis. The counts align with the last axes."""
    return ops.tile(x, ops.as_shape(counts or (dims or reps,)))


def repeat_tensor(x: Tensor, *counts: Any, repeats: Any = None, **numpy: Any) -> Tensor:
    """`x.repeat`: tile `x`, as in PyTorch; or with NumPy's keyword `axis`, repeat each entry."""
    counts = counts if repeats is None else (*counts, repeats)
    if numpy:
        return ops.repeat(x, *counts, **numpy)
    if len(counts := ops.as_shape(counts)) < x.ndim:
        raise ValueError(
            f"repeat{counts} needs a count for each axis of shape {x.shape}. To repeat each entry, "
            "write x.repeat_interleave(count, dim=i) or x.repeat(count, axis=i)."
        )
    return ops.tile(x, counts)


def repeat_interleave(x: Operand, repeats: Operand, dim: int | None = None) -> Tensor:
    """Repeat each entry `repeats` times along `dim`, or in the flattened `x`."""
    return ops.repeat(x, as_tensor(repeats).numpy(), dim)


def meshgrid(*vectors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Return the coordinates of the grid of `vectors`. "xy" swaps the first two axes."""
    check_choice("indexing", indexing, ("ij", "xy"))
    if len(vectors) == 1 and isinstance(vectors[0], list | tuple):
        vectors = tuple(vectors[0])
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shapes = [[-1 if i == axis else 1 for i in range(len(axes))] for axis in axes]
    return broadcast_tensors(*map(ops.reshape, vectors, shapes))


def _index_axis(x: Tensor, dim: int, key: int | slice) -> Tensor:
    return ops.getitem(x, (*[slice(None)] * normalize_axis_index(dim, x.ndim), key))


def select(x: Tensor, dim: int, index: int) -> Tensor:
    """Return the slice of `x` at `index` along `dim`, without that axis."""
    return _index_axis(x, dim, index)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return `length` entries along `dim`, from the index `start`."""
    first = start + x.size(dim) if start < 0 else start
    if not 0 <= first <= first + length <= x.shape[dim]:
        raise ValueError(f"start={start} and length={length} exceed dim={dim} of shape {x.shape}")
    return _index_axis(x, dim, slice(first, first + length))


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return all the slices of `x` along `dim`, without that axis."""
    return tuple([_index_axis(x, dim, i) for i in range(x.size(dim))])


def split_by_size(x: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`x.split`: split `x` along `dim` into parts of `split_size` entries, of which the last may be
    shorter, or into parts of the listed sizes."""
    length = x.size(dim)
    if np.ndim(split_size) == 0:
        check_count("split_size", size := operator.index(split_size))  # type: ignore[arg-type]
        bounds = [*range(0, length or 1, size), length]
    else:
        bounds = [0, *itertools.accumulate(map(operator.index, split_size))]  # type: ignore
        if bounds[-1] != length or bounds != sorted(bounds):
            raise ValueError(f"the sizes {split_size} do not partition dim={dim} of {x.shape}")
    return tuple([_index_axis(x, dim, slice(*pair)) for pair in itertools.pairwise(bounds)])


def split(x: Operand, *args: Any, **kwargs: Any) -> Sequence[Tensor]:
    """Split `x` into `sections` equal parts along `axis`, or at the listed indices, as in NumPy.
    With PyTorch's keyword `dim`, the second argument is the size of each part, as in `x.split`."""
    if "split_size_or_sections" in kwargs:
        return split_by_size(as_tensor(x), kwargs.pop("split_size_or_sections"), **kwargs)
    return (split_by_size if "dim" in kwargs else ops.split)(as_tensor(x), *args, **kwargs)


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into at most `chunks` parts, all of one size except the last."""
    check_count("chunks", chunks)
    return split_by_size(x, -(-x.size(dim) // chunks) or [0] * chunks, dim)


@accept_keywords
def tensor_split(x: Tensor, sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into `sections` nearly equal parts, or at the indices `sections`."""
    return split_by_size(x, [len(s) for s in np.array_split(range(x.size(axis)), sections)], axis)


def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return the windows of `size` entries along `dimension`, `step` apart, on a new last axis.
    The result is a read-only copy."""
    axis = normalize_axis_index(dimension, x.ndim)
    check_count("step", step)
    if not 0 <= size <= x.shape[axis]:
        raise ValueError(f"size={size} exceeds dimension={dimension} of shape {x.shape}")
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    windows = protect_copy(ops.take(x, starts[:, None] + np.arange(size), axis), x)
    return ops.moveaxis(windows, axis + 1, -1)


def diag_embed(x: Tensor) -> Tensor:
    """Return diagonal matrices, with the last axis of `x` on their diagonals."""
    return ops.where(np.eye(x.size(-1), dtype=bool), x[..., None], np.zeros((), x.dtype))
