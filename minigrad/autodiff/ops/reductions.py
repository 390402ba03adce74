"""Reductions.

Each reduces `x` over `axis`: an integer, a sequence of integers, or None for all axes. With
`keepdims`, the reduced axes remain in the result with length 1.
"""

import builtins
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..primitive import Linear, Primitive, Reduction, Rule, Value
from ..promotion import Operand
from ..tensor import Tensor, as_tensor
from .arithmetic import square
from .euclidean import choose_scale, euclidean_norm
from .joining import concatenate, flip
from .piecewise import abs, isnan, select
from .shape import Shape, detach, moveaxis, ravel, reshape, squeeze
from .summation import center, sum_p

type Axes = int | Sequence[int] | None


def _normalize_axes(x: Tensor, axis: Axes, keepdims: bool = False) -> Shape:
    """Return `axis` as a sorted tuple of non-negative axes, after validating both arguments."""
    if type(keepdims) is not bool and not isinstance(keepdims, int | np.bool_ | np.integer):
        raise TypeError(
            f"keepdims={keepdims!r} is not a boolean: the argument after `axis` is `keepdims`, "
            "not NumPy's `dtype`. Convert the input with x.astype(dtype) instead."
        )
    if axis is None:
        return tuple(range(x.array.ndim))
    if type(axis) is bool:
        raise TypeError(
            f"axis={axis} is not an integer. Pass keepdims= by keyword, and write PyTorch's "
            "unbiased=True as ddof=1."
        )
    if type(axis) is int:
        return (normalize_axis_index(axis, x.array.ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, x.array.ndim)))


def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the sum over `axis`."""
    x = as_tensor(x)
    return sum_p.apply((x,), {"axis": _normalize_axes(x, axis, keepdims), "keepdims": keepdims})


def _count_terms(x: Tensor, axis: Axes) -> int:
    if axis is None:
        return x.array.size
    return math.prod([x.shape[i] for i in _normalize_axes(x, axis)])


def _as_real(x: Operand) -> Tensor:
    """Convert integers and booleans to float64, in which their sums cannot overflow."""
    x = as_tensor(x)
    return x if x.array.dtype.kind == "f" else x.astype(np.float64)


def mean(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the arithmetic mean over `axis`."""
    x = _as_real(x)
    return sum(x, axis, keepdims) / float(_count_terms(x, axis))


def _compute_deviations(x: Operand, axis: Axes, ddof: float) -> tuple[Tensor, float]:
    """Return x - mean(x), and the degrees of freedom."""
    x = _as_real(x)
    deviations = center.apply((x,), {"axis": _normalize_axes(x, axis)})
    return deviations, builtins.max(float(_count_terms(x, axis) - ddof), 0.0)


def var(x: Operand, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """Return Σ (x - mean(x))² / (n - `ddof`) over `axis`: ∞ or NaN if n ≤ `ddof`, as in NumPy."""
    deviations, degrees_of_freedom = _compute_deviations(x, axis, ddof)
    return sum(square(deviations), axis, keepdims) / degrees_of_freedom


def std(x: Operand, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """Return the square root of `var`. Its gradient is 0 where all the values are equal."""
    deviations, degrees_of_freedom = _compute_deviations(x, axis, ddof)
    return norm(deviations, None, axis, keepdims) / math.sqrt(degrees_of_freedom)


def norm(
    x: Operand, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Return the `ord`-norm of vectors, or the Frobenius norm of matrices. Its gradient at 0 is 0.

    Raises:
        ValueError: `ord` specifies another matrix norm.
    """
    x = _as_real(x)
    axes = _normalize_axes(x, axis, keepdims)
    if ord is None or ord == "fro" or (ord == 2 and len(axes) == 1):
        return euclidean_norm.apply((x,), {"axis": axes, "keepdims": keepdims})
    if isinstance(ord, str) or len(axes) != 1:
        raise ValueError(f"norm has no rule for the matrix norm ord={ord!r}; pass an axis")
    if ord == 0:
        return sum(x != 0, axis, keepdims).astype(x.dtype)
    if ord == 1 or not x.size:
        return sum(abs(x), axis, keepdims)
    extremum, magnitudes = max if ord > 0 else min, abs(x)
    if math.isinf(ord):
        return extremum(magnitudes, axis, keepdims)
    scale = choose_scale(extremum(detach(magnitudes), axis, True))  # so that no power overflows
    total = sum((magnitudes / scale) ** ord, axis, keepdims)
    return select(total == 0, 0, total ** (1 / ord)) * reshape(scale, total.shape)


def _compute_tie_weights(y: Value, x: Value, axis: Shape) -> Value:
    is_extremum = (x == y).astype(x.dtype)
    return is_extremum / is_extremum.sum(axis, keepdims=True)


def _multiply_others(y: Value, x: Value, axis: Shape) -> Tensor:
    """∂(∏x)/∂xᵢ as (∏ before i)(∏ after i). Unlike y / xᵢ, this holds where x has zeros."""
    front = range(len(axis))
    moved = moveaxis(x, axis, front)
    rows = reshape(moved, (_count_terms(moved, front), *moved.shape[len(axis) :]))
    others = _compute_exclusive_cumprod(rows) * flip(_compute_exclusive_cumprod(flip(rows, 0)), 0)
    return moveaxis(reshape(others, moved.shape), front, axis)


def _compute_exclusive_cumprod(rows: Tensor) -> Tensor:
    """Replace row i by the product of rows 0 to i - 1."""
    return cumprod(concatenate([np.ones(rows[:1].shape), rows[:-1]]), 0)


def _define_reduction(name: str, ufunc: np.ufunc, partial: Rule) -> Reduction:
    return Reduction(name, lambda x, axis: ufunc.reduce(x, axis, keepdims=True), partial)


max_p = _define_reduction("max", np.maximum, _compute_tie_weights)
min_p = _define_reduction("min", np.minimum, _compute_tie_weights)
prod_p = _define_reduction("prod", np.multiply, _multiply_others)


def _reduce(op: Primitive, x: Operand, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    axes = _normalize_axes(x, axis, keepdims)
    y = op.apply((x,), {"axis": axes})
    return y if keepdims else reshape(y, y.array.squeeze(axes).shape)


def max(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the maximum over `axis`. Tied entries share the derivative equally."""
    return _reduce(max_p, x, axis, keepdims)


def min(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the minimum over `axis`. Tied entries share the derivative equally."""
    return _reduce(min_p, x, axis, keepdims)


def prod(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the product over `axis`."""
    return _reduce(prod_p, x, axis, keepdims)


def any(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether any entry along `axis` is nonzero."""
    return sum(as_tensor(x, bool), axis, keepdims) > 0


def all(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether all entries along `axis` are nonzero."""
    return sum(~as_tensor(x, bool), axis, keepdims) == 0


def _define_index_search(name: str, extremum: Callable[..., Tensor]) -> Primitive:
    def find_first_index(x: Value, axis: int) -> Value:
        if type(x) is np.ndarray:
            return getattr(x, name)(axis, keepdims=True)
        # This form has kernels, and the compiler traces it.
        indices = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        is_match = (x == extremum(x, axis, True)) | isnan(x)
        return min(select(is_match, indices, x.shape[axis]), axis, True)

    return Primitive(name, find_first_index)


argmax_p, argmin_p = _define_index_search("argmax", max), _define_index_search("argmin", min)


def _search_index(op: Primitive, x: Operand, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        shape = (1,) * len(_normalize_axes(x, None, keepdims)) * keepdims
        return reshape(op.apply((ravel(x),), {"axis": 0}), shape)
    (axis,) = _normalize_axes(x, operator.index(axis), keepdims)
    indices = op.apply((x,), {"axis": axis})
    return indices if keepdims else squeeze(indices, axis)


def argmax(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first maximum along `axis`, or in the flattened `x`."""
    return _search_index(argmax_p, x, axis, keepdims)


def argmin(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first minimum along `axis`, or in the flattened `x`."""
    return _search_index(argmin_p, x, axis, keepdims)


cumsum_p = Linear(
    "cumsum",
    lambda x, axis: np.cumsum(x, axis),
    lambda g, y, x, axis: np.flip(np.flip(g, axis).cumsum(axis), axis),
)


def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    """Return the cumulative sums along `axis`, or of the flattened `x`."""
    x = ravel(x) if axis is None else as_tensor(x)
    return cumsum_p.apply((x,), {"axis": normalize_axis_index(axis or 0, x.ndim)})


def cumprod(x: Operand, axis: int | None = None) -> Tensor:
    """Return the cumulative products along `axis`, or of the flattened `x`.

    This is a prefix scan of log₂(n) steps. It divides by nothing, so it is differentiable at zeros.
    """
    x = ravel(x) if axis is None else as_tensor(x)
    dtype = np.multiply.reduce(np.ones(0, x.dtype)).dtype  # small integers are widened
    rows, offset = moveaxis(x.astype(dtype), axis or 0, 0), 1
    while offset < len(rows):
        rows = concatenate([rows[:offset], rows[offset:] * rows[:-offset]])
        offset *= 2
    return moveaxis(rows, 0, axis or 0)
