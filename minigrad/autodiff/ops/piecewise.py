"""Comparisons, and the operations that choose between branches."""

from collections.abc import Callable

import numpy as np

from ..primitive import Elementwise, Floating
from ..promotion import Operand, promote
from ..tensor import Tensor, as_tensor

less = Elementwise("less", np.less)
less_equal = Elementwise("less_equal", np.less_equal)
greater = Elementwise("greater", np.greater)
greater_equal = Elementwise("greater_equal", np.greater_equal)
equal = Elementwise("equal", np.equal)
not_equal = Elementwise("not_equal", np.not_equal)
logical_and = Elementwise("logical_and", np.logical_and)
logical_or = Elementwise("logical_or", np.logical_or)
logical_xor = Elementwise("logical_xor", np.logical_xor)
logical_not = Elementwise("logical_not", np.logical_not)
isnan = Elementwise("isnan", np.isnan)
isfinite = Elementwise("isfinite", np.isfinite)

# These are piecewise constant, so their results are constants on the tape.
sign = Elementwise("sign", np.sign)
floor = Elementwise("floor", np.floor)
ceil = Elementwise("ceil", np.ceil)
rint = Floating("rint", np.rint)

abs = Elementwise("abs", np.abs, lambda y, x: np.sign(x))

# Tied arguments share the derivative equally.
_max_weight = Elementwise("max_weight", lambda a, b: (a > b) + (a == b).astype(a.dtype) / 2)
maximum = Elementwise(
    "maximum",
    np.maximum,
    lambda y, a, b: _max_weight.apply_in_rule(a, b),
    lambda y, a, b: _max_weight.apply_in_rule(b, a),
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    lambda y, a, b: _max_weight.apply_in_rule(b, a),
    lambda y, a, b: _max_weight.apply_in_rule(a, b),
)

where_p = Elementwise("where", np.where, None, lambda y, c, a, b: c, lambda y, c, a, b: ~c)
select_p = Elementwise("select", np.where, *where_p.partials)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """Return `a` where `condition` is true and `b` elsewhere. The unselected branch contributes
    nothing to the derivative, even where it is NaN."""
    return where_p.apply((as_tensor(condition, bool), *promote(a, b)), {})


def select(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`where` for layers and losses, whose condition does not exclude invalid data. The reverse
    pass does not filter NaN out of the matrix products before it, which saves time."""
    return select_p.apply((as_tensor(condition, bool), *promote(a, b)), {})


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit `x` to [`min`, `max`]. None is no bound, and a NaN bound gives NaN. On a bound, the
    derivative goes to `x`."""
    x = as_tensor(x)
    for bound, exceeds in (min, less), (max, greater):
        if bound is not None:
            is_clipped = exceeds(x, bound)
            if not isinstance(bound, int | float) or bound != bound:
                is_clipped = logical_or(is_clipped, isnan(bound))
            x = select(is_clipped, bound, x)
    return x


def round(x: Operand, decimals: int = 0) -> Tensor:
    """Round `x` to the nearest multiple of 10 ** -`decimals`, with ties to even."""
    x = as_tensor(x)
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    scale = 10.0 ** max(decimals, -decimals)
    return (rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale).astype(x.dtype)


def triu(x: Operand, k: int = 0) -> Tensor:
    """Return `x` with zeros below the `k`-th diagonal."""
    x = as_tensor(x)
    return where(np.triu(np.ones(x.shape[-2:], bool), k), x, np.zeros((), x.dtype))


def tril(x: Operand, k: int = 0) -> Tensor:
    """Return `x` with zeros above the `k`-th diagonal."""
    x = as_tensor(x)
    return where(np.tril(np.ones(x.shape[-2:], bool), k), x, np.zeros((), x.dtype))


def _define_boolean_operator(logic: Elementwise) -> Callable[..., Tensor]:
    """Return `&`, `|`, `^` or `~`. It rejects integers, on which NumPy's operate bitwise."""

    def apply_operator(*operands: Operand) -> Tensor:
        masks = tuple(map(as_tensor, operands))
        for x in masks:
            if x.dtype != bool:
                raise TypeError(f"&, |, ^ and ~ take boolean Tensors, not {x.dtype}")
        return logic.apply(masks, {})

    return apply_operator


bitwise_and, bitwise_or, bitwise_xor, invert = map(
    _define_boolean_operator, (logical_and, logical_or, logical_xor, logical_not)
)
