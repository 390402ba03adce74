"""Resizing of sequences and images.

Interpolation is separable: along each axis in turn, output i is a weighted sum of the inputs around
the source coordinate (i + 1/2) · step - 1/2, where step is the input length per output sample.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.missing import check_torch_keywords
from ..autodiff.promotion import Operand
from ..checks import check_choice, check_count
from .module import Module
from .pooling import adaptive_avg_pool
from .spatial import Size, expand_size, move_batch_first, move_batch_last, to_floating_input

type Factor = float | Sequence[float]

_AXIS_COUNTS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_AXIS_COUNTS)


@check_torch_keywords
def interpolate(
    x: Operand,
    size: Size | None = None,
    scale_factor: Factor | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the spatial axes of `x`, of shape (N, C, *spatial).

    Args:
        x: The input.
        size: The new length of every axis, or of each.
        scale_factor: Instead of `size`, the factor on the lengths, which are rounded down.
        mode: "nearest", "nearest-exact", "area", "linear" for one axis, "bilinear" or "bicubic"
            for two, or "trilinear" for three.
        align_corners: Whether the first and last samples of the input and the output coincide,
            instead of the outer edges of their cells. Only for the linear and cubic modes.
        recompute_scale_factor: Whether the coordinates follow from the rounded lengths rather than
            from `scale_factor`.

    Raises:
        ValueError: The arguments contradict each other or the shape of `x`.
    """
    x = to_floating_input(x)
    _check_options(size, scale_factor, mode, align_corners)
    lengths = x.shape[2:]
    if not lengths or not all(lengths) or len(lengths) != _AXIS_COUNTS.get(mode, len(lengths)):
        raise ValueError(
            f"{mode=} needs an input of shape (N, C, ...) with "
            f"{_AXIS_COUNTS.get(mode, 'one or more')} spatial axes, not {x.shape}"
        )
    if scale_factor is not None:
        factors = np.ravel(scale_factor).tolist() * (1 if np.ndim(scale_factor) else len(lengths))
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors)]
        if len(factors) != len(lengths) or min(size) < 1:
            raise ValueError(f"{scale_factor=} does not fit the spatial size {lengths}")
    sizes = expand_size("size", size, len(lengths))
    if scale_factor is None or recompute_scale_factor:
        steps = [n / m for n, m in zip(lengths, sizes)]
    else:
        steps = [1 / factor for factor in factors]
    if mode == "area":
        return adaptive_avg_pool(len(lengths), x, sizes)
    y = move_batch_last(x, len(lengths), "Upsample")
    for axis, (length, step) in enumerate(zip(sizes, steps), 1):
        if mode in _AXIS_COUNTS:
            y = _interpolate_axis(y, axis, length, step, mode == "bicubic", bool(align_corners))
        else:
            y = _take_nearest(y, axis, length, step, 0.5 if mode == "nearest-exact" else 0.0)
    return move_batch_first(y, x)


def _check_options(size: object, scale_factor: object, mode: str, align_corners: object) -> None:
    check_choice("mode", mode, _MODES)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"pass exactly one of size and scale_factor, not {size=}, {scale_factor=}")
    if align_corners is not None and mode not in _AXIS_COUNTS:
        raise ValueError(f"{align_corners=} needs a linear or cubic mode, not {mode=}")


def _take_nearest(x: Tensor, axis: int, length: int, step: float, offset: float) -> Tensor:
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    # PyTorch rounds the coordinates in float32, which decides the samples on a cell's boundary.
    coordinates = (np.arange(length, dtype=np.float32) + offset) * np.float32(step)
    indices = np.minimum(coordinates.astype(np.int64), n - 1)
    if not np.array_equal(indices, np.arange(n).repeat(length // n)):
        return ops.take(x, indices, axis)
    copies = ops.broadcast_to(ops.expand_dims(x, axis + 1), (*before, n, length // n, *after))
    return copies.reshape(*before, length, *after)  # faster than a gather, above all in reverse


def _interpolate_axis(
    x: Tensor, axis: int, length: int, step: float, is_cubic: bool, align_corners: bool
) -> Tensor:
    n = x.shape[axis]
    if length == n and not is_cubic:
        return x
    coordinates = (
        np.linspace(0, n - 1, length) if align_corners else (np.arange(length) + 0.5) * step - 0.5
    )
    terms = []
    for tap in (-1, 0, 1, 2) if is_cubic else (0, 1):
        indices = np.floor(coordinates).astype(np.int64) + tap
        distances = np.abs(coordinates - indices).reshape(-1, *[1] * (x.ndim - axis - 1))
        weights = _evaluate_cubic_kernel(distances) if is_cubic else 1 - distances
        terms.append(ops.take(x, indices.clip(0, n - 1), axis) * weights)
    return sum(terms[1:], terms[0])


def _evaluate_cubic_kernel(d: np.ndarray, a: float = -0.75) -> np.ndarray:
    """Keys's (1981) cubic convolution kernel at distances d in [0, 2]."""
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)


def pixel_shuffle(x: Operand, upscale_factor: int) -> Tensor:
    """Rearrange (..., C r², H, W) as (..., C, H r, W r), for r = `upscale_factor`."""
    check_count("upscale_factor", r := upscale_factor)
    x = as_tensor(x)
    if x.ndim < 3 or x.shape[-3] % r**2:
        raise ValueError(
            f"{upscale_factor=} needs an input of shape (..., C · {r**2}, H, W), not {x.shape}"
        )
    *batch, channels, height, width = x.shape
    blocks = x.reshape(*batch, channels // r**2, r, r, height, width)
    y = ops.moveaxis(blocks, (-4, -3), (-3, -1))
    return y.reshape(*batch, channels // r**2, height * r, width * r)


class Upsample(Module):
    """`interpolate`, with the same arguments.

    >>> Upsample(scale_factor=2)(np.zeros((32, 8, 7, 7))).shape
    (32, 8, 14, 14)
    """

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: Factor | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        _check_options(size, scale_factor, mode, align_corners)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Operand) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)


class PixelShuffle(Module):
    """`pixel_shuffle` (Shi et al., 2016), with the same argument."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, x: Operand) -> Tensor:
        return pixel_shuffle(x, self.upscale_factor)
