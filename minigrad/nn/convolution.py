"""Convolutional layers.

    y[n, o, h, w] = b[o] + Σ over c, i, j of W[o, c, i, j] · x[n, c, h·s + i·d, w·s + j·d]

for a stride s and a dilation d. A transposed convolution applies the transpose of this linear map,
so a stride enlarges its output.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.missing import check_torch_keywords
from ..autodiff.offload import offload
from ..autodiff.ops.convolution import Geometry
from ..autodiff.ops.shape import Shape
from ..autodiff.promotion import Operand
from ..checks import check_choice
from .module import Module, accept_factory_arguments, reset_uniform
from .padding import NUMPY_PAD_MODES
from .parameter import Parameter
from .spatial import Size, expand_size, move_batch_first, move_batch_last, pad_spatial_axes

_PADDING_MODES = {"zeros": "constant", **NUMPY_PAD_MODES}


@check_torch_keywords
def convolve(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """Cross-correlate `x` with `weight`. The remaining arguments are those of `Conv2d`.

    Args:
        x: shape (N, in, *spatial), or (in, *spatial) for one example.
        weight: shape (out, in / groups, *kernel).
        bias: shape (out,), or None.

    Returns:
        A Tensor of shape (N, out, *spatial), without N for one example.

    Raises:
        ValueError: the shapes are inconsistent, or `x` is smaller than the kernel.
    """
    x, weight = _convert_operands(x, weight, groups, "(out, in / groups, *kernel)")
    in_channels, kernel = weight.shape[1] * groups, weight.shape[2:]
    stride = expand_size("stride", stride, len(kernel))
    dilation = expand_size("dilation", dilation, len(kernel))

    images = _to_images(x, in_channels, len(kernel), "Conv")
    widths = _compute_padding(padding, kernel, stride, dilation)
    lengths = [n + sum(pair) for n, pair in zip(images.shape[1:], widths)]
    if any(n <= d * (k - 1) for n, k, d in zip(lengths, kernel, dilation)):
        raise ValueError(f"an input of shape {x.shape} is too small for the kernel {kernel}")

    geometry, mode = (kernel, stride, dilation), _PADDING_MODES[padding_mode]
    y = _convolve_images(
        images, weight, geometry=geometry, widths=tuple(widths), mode=mode, groups=groups
    )
    return _add_bias(move_batch_first(y, x), bias, len(kernel))


@offload(2**14)
def _convolve_images(
    images: Tensor, weight: Tensor, *, geometry: Geometry, widths: Any, mode: str, groups: int
) -> Tensor:
    images = pad_spatial_axes(images, widths, mode=mode)
    y = ops.convolution(
        _split_groups(weight, groups), _split_groups(images, groups), geometry=geometry
    )
    return y.reshape(len(weight), *y.shape[2:])


@check_torch_keywords
def convolve_transposed(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """Apply the transpose of `convolve`. The remaining arguments are those of `ConvTranspose2d`.

    Args:
        x: shape (N, in, *spatial), or (in, *spatial) for one example.
        weight: shape (in, out / groups, *kernel).
        bias: shape (out,), or None.

    Returns:
        A Tensor of shape (N, out, *spatial), without N for one example.

    Raises:
        ValueError: the shapes are inconsistent, or `padding` leaves no output.
    """
    x, weight = _convert_operands(x, weight, groups, "(in, out / groups, *kernel)")
    kernel = weight.shape[2:]
    stride = expand_size("stride", stride, len(kernel))
    dilation = expand_size("dilation", dilation, len(kernel))
    padding = expand_size("padding", padding, len(kernel), minimum=0)
    extra = _expand_output_padding(output_padding, stride, dilation)

    images = _to_images(x, len(weight), len(kernel), "ConvTranspose")
    sizes = _compute_spans(images.shape[1:-1], kernel, stride, dilation)
    crops = [slice(p, n - p + e) for n, p, e in zip(sizes, padding, extra)]
    if not all(images.shape[1:-1]) or any(crop.stop <= crop.start for crop in crops):
        raise ValueError(f"an input of shape {x.shape} gives an empty output with {padding=}")
    y = ops.convolution_images_p(
        _split_groups(weight, groups),
        _split_groups(images, groups),
        geometry=(kernel, stride, dilation),
        shape=(groups, weight.shape[1], *sizes, images.shape[-1]),
    )
    y = y.reshape(groups * weight.shape[1], *y.shape[2:])
    y = pad_spatial_axes(y, [(0, max(e - p, 0)) for p, e in zip(padding, extra)])
    return _add_bias(move_batch_first(y[:, *crops], x), bias, len(kernel))


def _convert_operands(x: Operand, weight: Operand, groups: int, form: str) -> tuple[Tensor, Tensor]:
    weight = as_tensor(weight)
    if weight.ndim < 3 or groups < 1 or len(weight) % groups:
        raise ValueError(
            f"weight must have shape {form}, where {groups=} divides the first length, not "
            f"{weight.shape}"
        )
    return as_tensor(x, weight.dtype if weight.dtype.kind == "f" else None), weight


def _to_images(x: Tensor, in_channels: int, axis_count: int, layer: str) -> Tensor:
    images = move_batch_last(x, axis_count, layer)
    if len(images) != in_channels:
        raise ValueError(
            f"{layer}{axis_count}d needs {in_channels} channels along axis 1, after the batch, but "
            f"its input has shape {x.shape}"
        )
    return images


def _split_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape(groups, len(x) // groups, *x.shape[1:])


def _add_bias(y: Tensor, bias: Operand | None, axis_count: int) -> Tensor:
    if bias is None:
        return y
    if (size := as_tensor(bias).size) != (out_channels := y.shape[-1 - axis_count]):
        raise ValueError(f"bias must have {out_channels} elements, not {size}")
    return y + ops.reshape(bias, (out_channels, *[1] * axis_count))


def _compute_spans(counts: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> list[int]:
    """Return the length that `counts` windows cover along each axis."""
    return [(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(counts, kernel, stride, dilation)]


def _expand_output_padding(output_padding: Size, stride: Shape, dilation: Shape) -> Shape:
    sizes = expand_size("output_padding", output_padding, len(stride), minimum=0)
    if any(n >= max(s, d) for n, s, d in zip(sizes, stride, dilation)):
        raise ValueError(f"{output_padding=} must be smaller than {stride=} or {dilation=}")
    return sizes


def _compute_padding(
    padding: Size | str, kernel: Shape, stride: Shape, dilation: Shape
) -> list[tuple[int, int]]:
    """Return the padding before and after each spatial axis."""
    if padding == "same":
        if max(stride) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
        totals = [d * (k - 1) for k, d in zip(kernel, dilation)]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding must be 'same', 'valid' or a size, not {padding!r}")
    sizes = expand_size("padding", 0 if padding == "valid" else padding, len(kernel), minimum=0)
    return list(zip(sizes, sizes))


class _Convolution(Module):
    axis_count: int
    transposed = False

    @accept_factory_arguments
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        if groups < 1 or any(n < 1 or n % groups for n in (in_channels, out_channels)):
            raise ValueError(
                f"{in_channels=} and {out_channels=} must be positive multiples of {groups=}"
            )
        check_choice("padding_mode", padding_mode, tuple(_PADDING_MODES))
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = expand_size("kernel_size", kernel_size, self.axis_count)
        self.stride = expand_size("stride", stride, self.axis_count)
        if not isinstance(padding, str):
            padding = expand_size("padding", padding, self.axis_count, minimum=0)
        self.padding = padding
        self.dilation = expand_size("dilation", dilation, self.axis_count)
        self.groups, self.padding_mode = groups, padding_mode
        _compute_padding(self.padding, self.kernel_size, self.stride, self.dilation)  # validates

        rows, columns = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (rows, columns // groups, *self.kernel_size)
        self.weight = Parameter(np.zeros(shape, np.float32))
        self.bias = Parameter(np.zeros(out_channels, np.float32)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniform(self, math.prod(self.weight.shape[1:]))

    def forward(self, x: Operand) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(x, self.weight, self.bias, *options)


class Conv1d(_Convolution):
    """A convolution over sequences of shape (N, C, L), with the arguments of `Conv2d`."""

    axis_count = 1


class Conv2d(_Convolution):
    """A convolution over images of shape (N, C, H, W).

    Args:
        in_channels, out_channels: the numbers of input and output channels.
        kernel_size: the size of the kernel. Each size is an integer, or one for each axis.
        stride: the distance between windows.
        padding: the width added at both ends of each axis, or "same" or "valid".
        dilation: the distance between the taps of the kernel.
        groups: the number of independent groups into which the channels are split. With
            `groups=in_channels` the convolution is depthwise.
        bias: whether to add a trained bias to each output channel.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    >>> Conv2d(1, 6, kernel_size=5, padding="same")(np.zeros((32, 1, 28, 28))).shape
    (32, 6, 28, 28)
    """

    axis_count = 2


class _TransposedConvolution(_Convolution):
    transposed = True
    padding: Shape

    @accept_factory_arguments
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
    ) -> None:
        check_choice("padding_mode", padding_mode, ("zeros",))
        padding = expand_size("padding", padding, self.axis_count, minimum=0)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.output_padding = _expand_output_padding(output_padding, self.stride, self.dilation)

    def forward(self, x: Operand, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, the shape or the spatial size of the result, replaces `output_padding`."""
        x, extra = as_tensor(x), self.output_padding
        if output_size is not None:
            spatial = slice(-self.axis_count, None)
            spans = _compute_spans(x.shape[spatial], self.kernel_size, self.stride, self.dilation)
            minimum = [n - 2 * p for n, p in zip(spans, self.padding)]
            extra = tuple(n - m for n, m in zip(output_size[spatial], minimum))
            if len(extra) != len(spans) or not all(0 <= e < s for e, s in zip(extra, self.stride)):
                raise ValueError(
                    f"{output_size=} must exceed {minimum} by less than stride={self.stride}, for "
                    f"an input of shape {x.shape}"
                )
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve_transposed(x, self.weight, self.bias, *options)


class ConvTranspose1d(_TransposedConvolution):
    """The transpose of `Conv1d`, with the arguments of `ConvTranspose2d`."""

    axis_count = 1


class ConvTranspose2d(_TransposedConvolution):
    """The transpose of `Conv2d`. It maps an axis of length n to one of length

        (n - 1) stride + dilation (kernel_size - 1) + 1 - 2 padding + output_padding

    Args:
        in_channels, out_channels, kernel_size, stride, groups, bias, dilation: as in `Conv2d`.
        padding: the width removed from both ends of each axis of the output.
        output_padding: the width restored at the far end. A strided convolution maps several
            lengths to the same one, and this selects among them.
        padding_mode: must be "zeros".

    >>> ConvTranspose2d(8, 1, kernel_size=4, stride=2, padding=1)(np.zeros((32, 8, 7, 7))).shape
    (32, 1, 14, 14)
    """

    axis_count = 2
