"""Batch, layer and group normalization. All compute

    y = γ (x - μ) / √(σ² + eps) + β

and differ in the axes over which they take the mean μ and the variance σ². RMS normalization
takes μ = 0 and has no β.
"""

import math
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.offload import offload
from ..autodiff.primitive import Elementwise
from ..autodiff.promotion import Operand
from ..autodiff.tensor import assign_buffer
from . import init
from .module import Module, accept_factory_arguments
from .parameter import Buffer, Parameter
from .spatial import (
    Size,
    check_spatial_input,
    expand_size,
    move_batch_first,
    move_batch_last,
    to_floating_input,
)


class _Normalization(Module):
    def __init__(self, shape: tuple[int, ...], eps: float, affine: bool, bias: bool) -> None:
        if not eps >= 0:
            raise ValueError(f"eps must be at least 0, not {eps}")
        self.eps = eps
        self.weight = Parameter(np.ones(shape, np.float32)) if affine else None
        self.bias = Parameter(np.zeros(shape, np.float32)) if affine and bias else None

    def reset_parameters(self) -> None:
        for name, x in [*self.named_parameters(), *self.named_buffers()]:
            init.constant_(x, name in ("weight", "running_var"))


def _compute_moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return x - μ and σ² over the non-negative `axes`."""
    centered = ops.center.apply((x,), {"axis": axes})
    return centered, ops.square(centered).mean(axes, keepdims=True)


# With eps > 0 the variance is never at the singularity of `sqrt`, which need not be tracked.
_rsqrt = Elementwise("rsqrt", lambda x: 1 / np.sqrt(x), lambda y, x: -0.5 * y / x)


@offload(2**14)
def _normalize_batch(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, *, axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, and the batch's mean and variance as constants."""
    centered, variance = _compute_moments(x, (axis,))
    with no_grad():
        first = np.s_[:, 0] if axis else 0
        statistics = x[first] - centered[first], variance.ravel().copy()
    return _scale_channels(centered, variance, weight, bias, eps), *statistics


def _scale_channels(
    centered: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    y = centered * ((1.0 if weight is None else weight) * _rsqrt(variance + eps))
    return y if bias is None else y + bias


class _BatchNorm(_Normalization):
    input_shapes: tuple[str, ...]

    @accept_factory_arguments
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum must lie in [0, 1], or be None, not {momentum}")
        self.num_features = num_features
        super().__init__(expand_size("num_features", num_features, 1), eps, affine, bias)
        self.momentum, self.affine, self.track_running_stats = momentum, affine, track_running_stats
        self.running_mean: Any = None
        self.running_var: Any = None
        self.num_batches_tracked: Any = None
        if track_running_stats:
            self.running_mean = Buffer(np.zeros(num_features, np.float32))
            self.running_var = Buffer(np.ones(num_features, np.float32))
            self.num_batches_tracked = Buffer(0, dtype=np.int64)

    def forward(self, x: Operand) -> Tensor:
        x = _convert_input(x, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in map(len, self.input_shapes) or x.shape[1] != self.num_features:
            shapes = " or ".join(f"({', '.join(axes)})" for axes in self.input_shapes)
            raise ValueError(
                f"{type(self).__name__} needs an input of shape {shapes} with "
                f"C = {self.num_features}, not {x.shape}"
            )
        if x.ndim == 2:
            return self._normalize(x, axis=0)
        images = move_batch_last(x, x.ndim - 2, "BatchNorm")
        rows = images.reshape(len(images), images.size // len(images))
        return move_batch_first(self._normalize(rows, axis=1).reshape(images.shape), x)

    def _normalize(self, x: Tensor, axis: int) -> Tensor:
        """Normalize a matrix that has each channel's values along `axis`."""
        count, channels = x.shape[axis], (-1, 1) if axis else (1, -1)
        weight, bias = (p if p is None else p.reshape(channels) for p in (self.weight, self.bias))
        # A single value has no variance, so such a batch uses the running statistics.
        if self.running_mean is not None and (not self.training or count < 2):
            centered = x - self.running_mean.reshape(channels)
            return _scale_channels(
                centered, self.running_var.reshape(channels), weight, bias, self.eps
            )
        y, mean, variance = _normalize_batch(x, weight, bias, self.eps, axis=axis)
        if self.running_mean is not None and self.track_running_stats:
            self._update_running_stats(mean, variance, count)
        return y

    def _update_running_stats(self, mean: Tensor, variance: Tensor, count: int) -> None:
        with no_grad():
            batches = self.num_batches_tracked + 1
            rate = 1 / batches.astype(mean.dtype) if self.momentum is None else self.momentum
            unbiased = variance * (count / (count - 1))
            for running, new in (self.running_mean, mean), (self.running_var, unbiased):
                assign_buffer(running, running + rate * (new - running))
            assign_buffer(self.num_batches_tracked, batches)


class BatchNorm1d(_BatchNorm):
    """Normalize each feature of (N, C) or (N, C, L) over the batch (Ioffe and Szegedy, 2015).

    Args:
        num_features: The number of channels, C.
        eps: The constant added to the variance.
        momentum: The fraction by which each training batch moves the running statistics towards its
            own. None gives the cumulative average.
        affine: Whether γ and β are learned.
        track_running_stats: Whether evaluation uses running statistics rather than the batch's.
        bias: Whether β is learned, if `affine` is true.
    """

    input_shapes = ("NC", "NCL")


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for images (N, C, H, W): each channel, over the batch and the pixels."""

    input_shapes = ("NCHW",)


class LayerNorm(_Normalization):
    """Normalize each example over its last axes (Ba et al., 2016).

    Args:
        normalized_shape: The lengths of the normalized axes.
        eps: The constant added to the variance.
        elementwise_affine: Whether γ and β are learned.
        bias: Whether β is learned, if `elementwise_affine` is true.
    """

    @accept_factory_arguments
    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape = _to_normalized_shape(normalized_shape)
        super().__init__(self.normalized_shape, eps, elementwise_affine, bias)
        self.elementwise_affine = elementwise_affine

    def forward(self, x: Operand) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Normalization):
    """Divide each example by the root mean square over its last axes (Zhang and Sennrich, 2019).

    Args:
        normalized_shape: The lengths of the normalized axes.
        eps: The constant added to the mean square; by default the machine epsilon of the dtype.
        elementwise_affine: Whether γ is learned.
    """

    @accept_factory_arguments
    def __init__(
        self, normalized_shape: Size, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape = _to_normalized_shape(normalized_shape)
        super().__init__(self.normalized_shape, eps or 0.0, elementwise_affine, bias=False)
        self.eps: Any = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, x: Operand) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Normalization):
    """Normalize each example of (N, C, ...) over groups of its channels (Wu and He, 2018).

    Args:
        num_groups: The number of groups, which must divide C.
        num_channels: C.
        eps: The constant added to the variance.
        affine: Whether γ and β are learned, for each channel.
        bias: Whether β is learned, if `affine` is true.
    """

    @accept_factory_arguments
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        if min(num_groups, num_channels) < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels=} must be a positive multiple of {num_groups=}")
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        super().__init__((num_channels,), eps, affine, bias)

    def forward(self, x: Operand) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _InstanceNorm(_Normalization):
    axis_count: int

    @accept_factory_arguments
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        if track_running_stats:
            raise ValueError("track_running_stats=True is not supported: use BatchNorm for that")
        self.num_features, self.affine = num_features, affine
        super().__init__(expand_size("num_features", num_features, 1), eps, affine, bias=True)

    def forward(self, x: Operand) -> Tensor:
        x = as_tensor(x)
        check_spatial_input(x, self.axis_count, "InstanceNorm")
        images = x.reshape(-1, *x.shape[-1 - self.axis_count :])
        y = group_norm(images, images.shape[1], self.weight, self.bias, self.eps)
        return y.reshape(x.shape)


class InstanceNorm1d(_InstanceNorm):
    """`GroupNorm` of (N, C, L) with a group for each channel. `momentum` has no effect."""

    axis_count = 1


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for images (N, C, H, W)."""

    axis_count = 2


def layer_norm(
    x: Operand,
    normalized_shape: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Apply `LayerNorm` to `x`, with γ = `weight` and β = `bias` if they are given."""
    x = _convert_input(x, weight)
    return _normalize_layer(
        x, weight, bias, eps, axes=_find_last_axes(x, normalized_shape, "LayerNorm")
    )


@offload(2**13)
def _normalize_layer(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, *, axes: tuple[int, ...]
) -> Tensor:
    centered, variance = _compute_moments(x, axes)
    return _scale_and_shift(centered * _rsqrt(variance + eps), weight, bias)


def rms_norm(
    x: Operand, normalized_shape: Size, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Apply `RMSNorm` to `x`, with γ = `weight` if it is given."""
    x = _convert_input(x, weight)
    mean_square = ops.square(x).mean(_find_last_axes(x, normalized_shape, "RMSNorm"), keepdims=True)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return _scale_and_shift(x * _rsqrt(mean_square + eps), weight, None)


def group_norm(
    x: Operand,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Apply `GroupNorm` to `x`, with γ = `weight` and β = `bias` if they are given."""
    x = _convert_input(x, weight)
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(
            f"GroupNorm needs an input (N, C, ...) where {num_groups=} divides C, not {x.shape}"
        )
    for parameter in weight, bias:
        if parameter is not None and parameter.shape != x.shape[1:2]:
            raise ValueError(
                f"the normalization has weights of shape {parameter.shape}, one for each channel "
                f"along axis 1, but its input has shape {x.shape}"
            )
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    y = layer_norm(groups, groups.shape[2:], eps=eps).reshape(x.shape)
    channels = (-1, *[1] * (x.ndim - 2))
    return _scale_and_shift(y, *[p if p is None else p.reshape(channels) for p in (weight, bias)])


def _convert_input(x: Operand, weight: Tensor | None) -> Tensor:
    return to_floating_input(x) if weight is None else as_tensor(x, weight.dtype)


def _to_normalized_shape(size: Size) -> tuple[int, ...]:
    axis_count = len(size) if isinstance(size, tuple | list) else 1
    return expand_size("normalized_shape", size, max(axis_count, 1))


def _find_last_axes(x: Tensor, size: Size, layer: str) -> tuple[int, ...]:
    """Return the last axes of `x`, which must have the lengths `size`."""
    shape = size if type(size) is tuple else _to_normalized_shape(size)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{layer} needs an input whose shape ends in {shape}, not {x.shape}")
    return tuple(range(x.ndim - len(shape), x.ndim))


def _scale_and_shift(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias
