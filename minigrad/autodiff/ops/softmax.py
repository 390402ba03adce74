"""Softmax and its relatives.

Each subtracts the largest entry first, so that exp cannot overflow. The results do not depend on
that shift, so it needs no derivative.
"""

import numpy as np

from ..primitive import Elementwise, Primitive, Value, multiply_no_nan
from ..promotion import Operand, as_floating
from ..tensor import Tensor
from .activations import log_ratio
from .reductions import Axes, max, sum
from .shape import detach, reshape
from .transcendental import exp


def _compute_log_softmax(x: Value, axis: Axes) -> Value:
    shifted = x - np.maximum.reduce(x, axis, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))


# With p = softmax(x) = exp(y), the Jacobian is I - 1 pᵀ.
def _compute_vjp(g: Value, y: Value, x: Value, axis: Axes) -> Value:
    return g - multiply_no_nan.apply_in_rule(np.add.reduce(g, axis, keepdims=True), np.exp(y))


def _compute_jvp(t: Value, y: Value, x: Value, axis: Axes) -> Value:
    return t - np.add.reduce(multiply_no_nan.apply_in_rule(t, np.exp(y)), axis, keepdims=True)


log_softmax_p = Primitive("log_softmax", _compute_log_softmax, [_compute_vjp], [_compute_jvp])


def log_softmax(x: Operand, axis: Axes = -1) -> Tensor:
    """Return x - log Σ exp(x), with the sum over `axis`."""
    if not isinstance(x, Tensor) or x.array.dtype.kind != "f":
        x = as_floating(x)
    return log_softmax_p.apply((x,), {"axis": tuple(axis) if isinstance(axis, list) else axis})


def _sum_masked(x: Value, mask: Value) -> Value:
    return np.add.reduce(x[mask] if type(x) is np.ndarray else np.where(mask, x, 0), None)


def _differentiate_nll(g: Value, y: Value, x: Value, log_p: Value, q: Value, scale: float) -> Value:
    return multiply_no_nan.apply_in_rule(g * scale, np.exp(log_p) - q)


# -scale · Σ log p over the entries that the mask q marks, one in each row. Its derivative by the
# logits x is scale · (p - q), so it goes to x directly, and none goes through log p.
nll_loss_p = Primitive(
    "nll_loss",
    lambda x, log_p, q, scale: _sum_masked(log_p, q) * -scale,
    vjp=[_differentiate_nll, None, None],
    jvp=[lambda *values, **params: _differentiate_nll(*values, **params).sum(), None, None],
)


def compute_mean_nll(x: Tensor, one_hot: Tensor, axis: int) -> Tensor:
    """Return the mean of -log softmax(x) at the entries that `one_hot` selects along `axis`."""
    row_count = x.array.size // x.array.shape[axis]
    log_p = log_softmax_p.apply((x,), {"axis": axis})
    return nll_loss_p.apply((x, log_p, one_hot), {"scale": 1 / row_count if row_count else np.nan})


def _compute_softmax(x: Value, axis: Axes) -> Value:
    e = np.exp(x - np.maximum.reduce(x, axis, keepdims=True))
    return e * (1 / np.add.reduce(e, axis, keepdims=True))


# The Jacobian diag(p) - p pᵀ is symmetric, so one rule serves both passes.
def _differentiate_softmax(g: Value, p: Value, x: Value, axis: Axes) -> Value:
    mean = np.add.reduce(multiply_no_nan.apply_in_rule(g, p), axis, keepdims=True)
    return multiply_no_nan.apply_in_rule(g - mean, p)


softmax_p = Primitive("softmax", _compute_softmax, *[[_differentiate_softmax]] * 2)


def softmax(x: Operand, axis: Axes = -1) -> Tensor:
    """Return exp(x) / Σ exp(x), with the sum over `axis`."""
    return softmax_p.apply((as_floating(x),), {"axis": tuple(axis) if type(axis) is list else axis})


# log(remainder + count), accurate where `count` is 1 and `remainder` is tiny.
_log_total = Elementwise(
    "log_total",
    lambda remainder, count: np.log1p(remainder + (count - 1)),
    lambda y, *_: np.exp(-y),
    None,
)
# 1 for the maximum among shifted values, whose exponential is exactly 1, and otherwise 0.
_is_maximum = Elementwise("is_maximum", lambda shifted: (shifted == 0).astype(shifted.dtype))


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def logsumexp(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return log Σ exp(x) over `axis`. Entries of +∞ share the derivative equally."""
    x = as_floating(x)
    maximum = max(detach(x), axis, keepdims=True)
    shifted = log_ratio(x, maximum)
    ones = _is_maximum(shifted)
    y = _log_total(sum(exp(shifted) - ones, axis, keepdims), sum(ones, axis, keepdims))
    return y + reshape(maximum, y.shape)
