"""Padding of the last axes, with PyTorch's arguments."""

from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.missing import check_torch_keywords
from ..autodiff.promotion import Operand
from ..checks import check_choice
from .module import Module
from .spatial import Size

NUMPY_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@check_torch_keywords
def pad(
    x: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad the last axes of `x`.

    Args:
        x: The input.
        pad: The widths before and after the last axis, then those of the axis before it, and so on.
            A negative width removes entries.
        mode: "constant", "reflect", "replicate" or "circular".
        value: The constant; by default 0.

    Raises:
        ValueError: `pad` does not fit the shape of `x`, or `value` is given for another mode.
    """
    x = as_tensor(x)
    check_choice("mode", mode, ("constant", *NUMPY_PAD_MODES))
    if value and mode != "constant":
        raise ValueError(f"{value=} needs mode='constant', not {mode!r}")
    is_flat = isinstance(pad, Sequence) and all(isinstance(n, int | np.integer) for n in pad)
    if not is_flat or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(
            f"{pad=} must be a flat sequence of two integers for each of the last axes of shape "
            f"{x.shape}, starting with the last axis. mg.pad takes NumPy's pairs."
        )
    widths = np.zeros((x.ndim, 2), int)
    widths[::-1][: len(pad) // 2] = np.reshape(pad, (-1, 2))
    crops, widths = np.maximum(-widths, 0).tolist(), np.maximum(widths, 0)
    key = tuple(slice(start, -stop or None) for start, stop in crops)
    if mode == "circular":  # it repeats what remains, whereas the other modes read all of x
        x, key = x[key], ()
    if any(sum(crop) > n + sum(width) for crop, width, n in zip(crops, widths, x.shape) if key):
        raise ValueError(f"{pad=} removes more entries than the shape {x.shape} has")
    y = ops.pad(x, widths, NUMPY_PAD_MODES.get(mode, mode), value or 0)
    return y[key] if min(pad, default=0) < 0 else y


class _Padding(Module):
    axis_count: int
    mode = "constant"
    value: float | None = None

    def __init__(self, padding: Size) -> None:
        count = 2 * self.axis_count
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * count
        if len(self.padding) != count:
            raise ValueError(f"padding must be an integer or {count} of them, not {padding!r}")

    def forward(self, x: Operand) -> Tensor:
        return pad(x, self.padding, self.mode, self.value)


class ConstantPad1d(_Padding):
    """Pad the last axis with `value`. `padding` is one width, or (left, right)."""

    axis_count = 1

    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad2d(ConstantPad1d):
    """Pad the last two axes with `value`. `padding` is one width, or (left, right, top, bottom)."""

    axis_count = 2


class ZeroPad2d(_Padding):
    """`ConstantPad2d` with zeros."""

    axis_count = 2


class ReflectionPad1d(_Padding):
    """Pad the last axis with its mirror image, excluding the edge."""

    axis_count, mode = 1, "reflect"


class ReflectionPad2d(_Padding):
    """`ReflectionPad1d` for the last two axes."""

    axis_count, mode = 2, "reflect"


class ReplicationPad1d(_Padding):
    """Pad the last axis with copies of its edges."""

    axis_count, mode = 1, "replicate"


class ReplicationPad2d(_Padding):
    """`ReplicationPad1d` for the last two axes."""

    axis_count, mode = 2, "replicate"
