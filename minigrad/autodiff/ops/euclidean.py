"""The Euclidean norm. It is a primitive so that no square overflows in its value or its
derivative, and so that the reverse pass can recognize its kink at 0."""

import numpy as np

from ..primitive import Elementwise, Primitive, Value, multiply_no_nan
from .shape import Shape
from .summation import restore_axes, sum_p

# As a divisor, this makes the quotient and all its derivatives 0 where x is 0.
replace_zero_with_inf = Elementwise(
    "replace_zero_with_inf", lambda x: np.where(x == 0, np.inf, x), 1
)
# A divisor that brings values up to `magnitude` into [-1, 1]. Callers multiply it back, so it needs
# no derivative.
choose_scale = Elementwise(
    "choose_scale", lambda magnitude: np.where((magnitude > 0) & (magnitude < np.inf), magnitude, 1)
)


def sum_squares(x: Value, axis: Shape, keepdims: bool) -> Value:
    """Return Σ x² over `axis`."""
    return sum_p.apply_in_rule(np.square(x), axis=axis, keepdims=keepdims)


@np.errstate(over="ignore", under="ignore")
def _compute_norm(x: Value, axis: Shape, keepdims: bool) -> Value:
    if type(x) is np.ndarray or not x.size:
        total = sum_squares(x, axis, keepdims)
        if not x.size or ((total > 1e-25) & (total < np.inf)).all():
            return np.sqrt(total)  # no square overflowed, and underflow is negligible
    scale = choose_scale.apply_in_rule(np.maximum.reduce(abs(x), axis, keepdims=True))
    root = np.sqrt(sum_squares(x / scale, axis, keepdims))
    return root * scale.reshape(root.shape)


def _normalize(y: Value, x: Value, axis: Shape) -> Value:
    """Return ∂‖x‖/∂x = x / ‖x‖, which is defined as 0 at x = 0."""
    return x / replace_zero_with_inf.apply_in_rule(restore_axes(y, x, axis))


def _compute_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    return multiply_no_nan.apply_in_rule(restore_axes(g, x, axis), _normalize(y, x, axis))


def _compute_jvp(t: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    terms = multiply_no_nan.apply_in_rule(t, _normalize(y, x, axis))
    return sum_p.apply_in_rule(terms, axis=axis, keepdims=keepdims)


euclidean_norm = Primitive("euclidean_norm", _compute_norm, [_compute_vjp], [_compute_jvp])
