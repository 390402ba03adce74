"""Functions of sampled data: statistics, polynomials, interpolation, integration and filtering."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...checks import check_choice
from ..primitive import Linear, Primitive
from ..promotion import Operand, promote
from ..tensor import Tensor, as_tensor
from . import reductions
from .creation import zeros_like
from .indexing import take, take_along_axis
from .joining import concatenate, diff, flip, pad
from .linalg.lapack import require_arrays
from .piecewise import isnan, select, where
from .reductions import Axes
from .shape import atleast_1d, expand_dims, moveaxis, reshape
from .sorting import argsort


def nansum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the sum over `axis` of the entries that are not NaN."""
    return reductions.sum(where(isnan(x := as_tensor(x)), 0, x), axis, keepdims)


def nanmean(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean over `axis` of the entries that are not NaN."""
    return nansum(x := as_tensor(x), axis, keepdims) / reductions.sum(~isnan(x), axis, keepdims)


@require_arrays
def _find_middle_indices(x: np.ndarray) -> np.ndarray:
    """Return the indices of the two middle values of each row, or twice that of a NaN."""
    n = x.shape[-1]
    ranks = [(n - 1) // 2, n // 2]
    order = np.argpartition(x, [*ranks, n - 1])  # NaN sorts last
    has_nan = np.isnan(np.take_along_axis(x, order[..., -1:], -1))
    return np.where(has_nan, order[..., -1:], order[..., ranks])


middle_indices_p = Primitive("middle_indices", _find_middle_indices)


def median(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the median over `axis`. The derivative goes to the one or two middle entries."""
    x = as_tensor(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if not (count := math.prod(x.shape[i] for i in axes)):
        return reductions.mean(x, axes, keepdims)
    moved = moveaxis(x, axes, range(-len(axes), 0))
    rows = reshape(moved, (*moved.shape[: x.ndim - len(axes)], count))
    result = reductions.mean(take_along_axis(rows, middle_indices_p(rows)), -1)
    return expand_dims(result, axes) if keepdims else result


def polyval(p: Operand, x: Operand) -> Tensor:
    """Return p[0] xⁿ + p[1] xⁿ⁻¹ + ... + p[n], by Horner's rule."""
    p, x = promote(p, x)
    y = zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


# For each x, the i for which [xp[i], xp[i + 1]] is the nearest interval.
interval_p = Primitive(
    "find_interval", require_arrays(lambda x, xp: np.searchsorted(xp[1:-1], x, "right"))
)


def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: float | None = None,
) -> Tensor:
    """Interpolate linearly between the points (`xp`, `fp`). It is differentiable in all three.

    Args:
        x: Where to evaluate.
        xp: A vector in ascending order.
        fp: The values at `xp`.
        left: The result below xp[0]; by default fp[0].
        right: The result above xp[-1]; by default fp[-1].
        period: The period of the function. `xp` may then be in any order.
    """
    x, xp, fp = (z if z.dtype.kind == "f" else z.astype(np.float64) for z in promote(x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"xp and fp must be non-empty vectors of one length, not {xp.shape} and {fp.shape}"
        )
    if period is not None:
        if not (period := abs(period)) > 0:
            raise ValueError(f"period must not be {period}")
        order = argsort(xp := xp % period)
        xp, fp = xp[order], fp[order]
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x % period, xp, concatenate([fp[-1:], fp, fp[:1]]))
    y = fp[-1]
    if len(xp) > 1:
        i, widths = interval_p(x, xp), diff(xp)
        slopes = diff(fp) / select(widths == 0, np.inf, widths)
        offsets = select((x < xp[0]) | (x > xp[-1]), 0, x - take(xp, i))
        # The last interval is empty if the last two points coincide.
        y = select((x == xp[-1]) & (widths[-1] == 0), y, take(fp, i) + take(slopes, i) * offsets)
    y = select(x > xp[-1], fp[-1] if right is None else right, y)
    return select(x < xp[0], fp[0] if left is None else left, y)


def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """Integrate the samples `y` along `axis` by the trapezoidal rule.

    Args:
        y: The values of the integrand.
        x: Their positions: a vector, or an array that broadcasts against `y`.
        dx: Their spacing, if `x` is None.
        axis: The axis of integration.
    """
    y, spacing = promote(y, dx if x is None else x)
    axis = normalize_axis_index(axis, y.ndim) - y.ndim
    if x is not None:
        spacing = diff(spacing if spacing.ndim == 1 else moveaxis(spacing, axis, -1))
    elif spacing.ndim >= -axis:
        spacing = moveaxis(spacing, axis, -1)
    y = moveaxis(y, axis, -1)
    return reductions.sum(spacing * (y[..., 1:] / 2 + y[..., :-1] / 2), -1)


# y[i] = Σⱼ a[i + j] v[j], at each offset i at which v lies within a.
correlate_p: Linear = Linear(
    "correlate",
    require_arrays(np.correlate),
    lambda g, y, a, v: correlate_p.apply_in_rule(np.pad(g, len(v) - 1), v[::-1]),
    lambda g, y, a, v: correlate_p.apply_in_rule(a, g),
)


def convolve(a: Operand, v: Operand, mode: str = "full") -> Tensor:
    """Return the convolution y[i] = Σⱼ a[i - j] v[j] of two vectors.

    Args:
        a: A vector of length m.
        v: A vector of length n.
        mode: "full" gives all m + n - 1 values, "same" the central max(m, n), and "valid" those
            for which the vectors overlap completely.
    """
    check_choice("mode", mode, ("full", "same", "valid"))
    a, v = map(atleast_1d, promote(a, v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ValueError(f"convolve needs non-empty vectors, not shapes {a.shape} and {v.shape}")
    if len(v) > len(a):
        a, v = v, a
    n = len(v)
    padding = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
    return correlate_p(pad(a, padding), flip(v))
