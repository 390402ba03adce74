"""The size arguments and the memory layout of convolution and pooling.

Inputs and outputs have shape (N, C, H, W), and the computation uses (C, H, W, N). With the batch
axis last, every window, however small or strided, consists of contiguous runs of N values. The
conversions are views, so no data is transposed between consecutive spatial layers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.promotion import Operand

type Size = int | Sequence[int]  # the same along every axis, or one for each


def expand_size(name: str, size: object, axis_count: int, minimum: int = 1) -> tuple[int, ...]:
    """Validate the argument `name`, and return its `size` for each of `axis_count` axes."""
    sizes = tuple(size) if isinstance(size, tuple | list) else (size,)
    are_valid = all(isinstance(n, int | np.integer) and n >= minimum for n in sizes)
    if not are_valid or len(sizes) not in (1, axis_count):
        raise ValueError(
            f"{name} must be an integer ≥ {minimum}, or {axis_count} of them, not {size!r}"
        )
    return tuple(map(int, sizes)) * (axis_count // len(sizes))


def to_floating_input(x: Operand) -> Tensor:
    """Convert the input of a layer without weights: integers and booleans become float32."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else x.astype(np.float32)


def check_spatial_input(x: Tensor, axis_count: int, layer: str) -> None:
    """Raise ValueError unless `x` has `axis_count` spatial axes, with or without a batch axis."""
    if x.ndim - axis_count not in (1, 2):
        expected = "(N, C, L)" if axis_count == 1 else "(N, C, H, W)"
        raise ValueError(f"{layer}{axis_count}d needs an input of shape {expected}, not {x.shape}")


def move_batch_last(x: Tensor, axis_count: int, layer: str) -> Tensor:
    """View (N, C, ...) as (C, ..., N). An unbatched input (C, ...) is a batch of one."""
    check_spatial_input(x, axis_count, layer)
    return x[..., None] if x.ndim == axis_count + 1 else ops.transpose(x, (*range(1, x.ndim), 0))


def move_batch_first(y: Tensor, like: Tensor) -> Tensor:
    """Invert `move_batch_last` on the output `y` that was computed from the input `like`."""
    return y[..., 0] if like.ndim < y.ndim else ops.transpose(y, (-1, *range(y.ndim - 1)))


def pad_spatial_axes(x: Tensor, widths: Sequence[tuple[int, int]], **options: Any) -> Tensor:
    """Pad the axes between the channels and the batch."""
    return ops.pad(x, [(0, 0), *widths, (0, 0)], **options) if any(map(any, widths)) else x
