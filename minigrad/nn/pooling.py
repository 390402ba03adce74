"""Pooling: the maximum or the mean of each window of each channel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..autodiff import Tensor, ops
from ..autodiff.missing import check_torch_keywords
from ..autodiff.offload import offload
from ..autodiff.ops.shape import Shape
from ..autodiff.ops.sliding import get_tap_slice
from ..autodiff.primitive import Elementwise
from ..autodiff.promotion import Operand
from . import spatial
from .activations import find_first_maximum
from .module import Module
from .spatial import Size, expand_size, move_batch_first, move_batch_last, to_floating_input

# Unlike `maximum`, this gives the entire derivative to the first of tied values, as PyTorch does.
_is_second_larger = Elementwise("is_second_larger", lambda a, b: np.logical_or(b > a, np.isnan(b)))
_first_larger = Elementwise(
    "first_larger",
    np.maximum,
    lambda y, a, b: ~_is_second_larger.apply_in_rule(a, b),
    lambda y, a, b: _is_second_larger.apply_in_rule(a, b),
)


class _Windows(NamedTuple):
    """The validated sizes of a pooling window, one for each spatial axis."""

    kernel_size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode: bool

    def count_windows(self, images: Tensor) -> tuple[list[int], list[tuple[int, int]]]:
        """Return, for each axis, the number of windows and the padding that they cover."""
        counts, widths = [], []
        sizes = images.shape[1:-1]
        for n, k, s, p, d in zip(sizes, self.kernel_size, self.stride, self.padding, self.dilation):
            span = d * (k - 1) + 1
            count = (n + 2 * p - span + (s - 1 if self.ceil_mode else 0)) // s + 1
            if (count - 1) * s >= n + p:  # the last window must not start in the padding
                count -= 1
            if count < 1:
                raise ValueError(
                    f"an input of size {sizes} is too small for pooling with kernel_size="
                    f"{self.kernel_size}, padding={self.padding} and dilation={self.dilation}"
                )
            counts.append(count)
            widths.append((p, max(0, (count - 1) * s + span - n - p)))
        return counts, widths


def _create_windows(
    axis_count: int,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
) -> _Windows:
    windows = _Windows(
        expand_size("kernel_size", kernel_size, axis_count),
        expand_size("stride", kernel_size if stride is None else stride, axis_count),
        expand_size("padding", padding, axis_count, minimum=0),
        expand_size("dilation", dilation, axis_count),
        ceil_mode,
    )
    if any(2 * p > k for p, k in zip(windows.padding, windows.kernel_size)):
        raise ValueError(f"{padding=} is more than half of {kernel_size=}")
    return windows


@check_torch_keywords
def max_pool(
    axis_count: int,
    x: Operand,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Apply `MaxPool2d`, or its equivalent for `axis_count` spatial axes."""
    windows = _create_windows(axis_count, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool_maxima(to_floating_input(x), windows)


def _pool_maxima(x: Tensor, windows: _Windows) -> Tensor:
    images = move_batch_last(x, len(windows.stride), "MaxPool")
    return move_batch_first(_find_maxima(images, windows=windows), x)


@offload(2**15)
def _find_maxima(y: Tensor, *, windows: _Windows) -> Tensor:
    counts, widths = windows.count_windows(y)
    y = spatial.pad_spatial_axes(y, widths, constant_values=-np.inf)
    # The maximum is separable: 2k comparisons for a k × k window, instead of k².
    for axis in reversed(range(len(counts))):
        geometry = counts[axis], windows.stride[axis], windows.dilation[axis]
        taps = [get_tap_slice(i, *geometry) for i in range(windows.kernel_size[axis])]
        y = functools.reduce(_first_larger, [y[:, *[slice(None)] * axis, tap] for tap in taps])
    return y


@check_torch_keywords
def avg_pool(
    axis_count: int,
    x: Operand,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Apply `AvgPool2d`, or its equivalent for `axis_count` spatial axes."""
    windows = _create_windows(axis_count, kernel_size, stride, padding, 1, ceil_mode)
    _check_divisor(divisor_override)
    return _pool_means(to_floating_input(x), windows, count_include_pad, divisor_override)


def _check_divisor(divisor_override: int | None) -> None:
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0")


def _pool_means(x: Tensor, windows: _Windows, count_include_pad: bool, divisor: Any) -> Tensor:
    kernel, stride, padding, dilation, ceil_mode = windows
    images = move_batch_last(x, len(kernel), "AvgPool")
    counts, widths = windows.count_windows(images)
    y = spatial.pad_spatial_axes(images, widths)
    y = ops.windows(y, kernel=kernel, stride=stride, dilation=dilation)
    if divisor is None and (ceil_mode or (any(padding) and not count_include_pad)):
        lengths = []  # the number of entries in a window varies at the edges
        for n, count, k, s, p in zip(images.shape[1:], counts, kernel, stride, padding):
            starts, margin = np.arange(count) * s - p, p if count_include_pad else 0
            lengths.append(np.minimum(starts + k, n + margin) - np.maximum(starts, -margin))
        divisor = functools.reduce(np.multiply.outer, lengths)[..., None]
    totals = y.sum(tuple(range(1, 1 + len(kernel))))
    return move_batch_first(totals / (math.prod(kernel) if divisor is None else divisor), x)


@check_torch_keywords
def adaptive_avg_pool(axis_count: int, x: Operand, output_size: Any) -> Tensor:
    """Apply `AdaptiveAvgPool2d`, or its equivalent for `axis_count` spatial axes."""
    return _pool_adaptively(ops.mean, "AdaptiveAvgPool", axis_count, x, output_size)


@check_torch_keywords
def adaptive_max_pool(axis_count: int, x: Operand, output_size: Any) -> Tensor:
    """Apply `AdaptiveMaxPool2d`, or its equivalent for `axis_count` spatial axes."""
    return _pool_adaptively(_take_first_maximum, "AdaptiveMaxPool", axis_count, x, output_size)


def _take_first_maximum(x: Tensor, axis: int) -> Tensor:
    return ops.select(find_first_maximum(x, axis), x, 0).sum(axis)


def _pool_adaptively(
    reduce: Callable[[Tensor, int], Tensor], layer: str, axis_count: int, x: Operand, sizes: Any
) -> Tensor:
    x = to_floating_input(x)
    y = move_batch_last(x, axis_count, layer)
    if isinstance(sizes, tuple | list) and len(sizes) == axis_count:  # None keeps a length
        sizes = [n if m is None else m for m, n in zip(sizes, y.shape[1:])]
    # With the last axis first, the first of tied maxima is the first in row-major order.
    for axis, m in reversed(list(enumerate(expand_size("output_size", sizes, axis_count), 1))):
        n = y.shape[axis]
        if n % m == 0:
            y = reduce(y.reshape(*y.shape[:axis], m, n // m, *y.shape[axis + 1 :]), axis + 1)
        else:
            spans = [slice(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)]
            y = ops.stack([reduce(y[(*[slice(None)] * axis, s)], axis) for s in spans], axis)
    return move_batch_first(y, x)


class _MaxPool(Module):
    axis_count: int

    @check_torch_keywords
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        windows = _create_windows(
            self.axis_count, kernel_size, stride, padding, dilation, ceil_mode
        )
        self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode = windows

    def forward(self, x: Operand) -> Tensor:
        windows = _Windows(
            self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )
        return _pool_maxima(to_floating_input(x), windows)


class _AvgPool(Module):
    axis_count: int

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        windows = _create_windows(self.axis_count, kernel_size, stride, padding, 1, ceil_mode)
        _check_divisor(divisor_override)
        self.kernel_size, self.stride, self.padding, _, self.ceil_mode = windows
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, x: Operand) -> Tensor:
        dilation = (1,) * self.axis_count
        windows = _Windows(self.kernel_size, self.stride, self.padding, dilation, self.ceil_mode)
        options = self.count_include_pad, self.divisor_override
        return _pool_means(to_floating_input(x), windows, *options)


class _AdaptivePool(Module):
    @check_torch_keywords
    def __init__(self, output_size: Any) -> None:
        self.output_size = tuple(output_size) if isinstance(output_size, list) else output_size


class MaxPool1d(_MaxPool):
    """The maximum of each window of (N, C, L), with the arguments of `MaxPool2d`."""

    axis_count = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window of (N, C, H, W).

    Args:
        kernel_size: the size of a window. Each size is an integer, or one for each axis.
        stride: the distance between windows; by default `kernel_size`.
        padding: the width added at both ends of each axis, at most half of `kernel_size`.
        dilation: the distance between the entries of a window.
        ceil_mode: whether to include a last window that extends past the end.
    """

    axis_count = 2


class AvgPool1d(_AvgPool):
    """The mean of each window of (N, C, L), with the arguments of `AvgPool2d`."""

    axis_count = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of (N, C, H, W).

    Args:
        kernel_size: the size of a window. Each size is an integer, or one for each axis.
        stride: the distance between windows; by default `kernel_size`.
        padding: the width added at both ends of each axis, at most half of `kernel_size`.
        ceil_mode: whether to include a last window that extends past the end.
        count_include_pad: whether the padding counts in the divisor.
        divisor_override: a fixed divisor, instead of the number of entries.
    """

    axis_count = 2


class AdaptiveAvgPool1d(_AdaptivePool):
    """Means over windows chosen so that (N, C, L) becomes (N, C, output_size)."""

    def forward(self, x: Operand) -> Tensor:
        return adaptive_avg_pool(1, x, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Means over windows chosen so that (N, C, H, W) becomes (N, C, *output_size)."""

    def forward(self, x: Operand) -> Tensor:
        return adaptive_avg_pool(2, x, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePool):
    """Maxima over windows chosen so that (N, C, L) becomes (N, C, output_size)."""

    def forward(self, x: Operand) -> Tensor:
        return adaptive_max_pool(1, x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool):
    """Maxima over windows chosen so that (N, C, H, W) becomes (N, C, *output_size)."""

    def forward(self, x: Operand) -> Tensor:
        return adaptive_max_pool(2, x, self.output_size)
