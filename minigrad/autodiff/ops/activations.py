"""Activation functions.

The stable formulas for sigmoid and softplus have a kink at 0 that the functions themselves do not,
so each is a primitive with the smooth function's derivative.
"""

import math

import numpy as np

from ..offload import offload
from ..primitive import Elementwise, Floating, Value
from ..promotion import Operand, as_floating
from ..tensor import Tensor
from .piecewise import select
from .transcendental import expm1, normal_cdf, tanh


def _compute_sigmoid(x: Value) -> Value:
    e = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.maximum(e, x >= 0) / (1 + e)


_is_positive = Elementwise("is_positive", lambda x: x > 0)
_sigmoid_derivative = Elementwise(
    "sigmoid_derivative", lambda s: s * (1 - s), lambda y, s: 1 - 2 * s
)

relu: Elementwise = Elementwise(
    "relu", lambda x: np.maximum(x, 0), lambda y, x: _is_positive.apply_in_rule(y)
)
sigmoid = Floating("sigmoid", _compute_sigmoid, lambda y, x: _sigmoid_derivative.apply_in_rule(y))
softplus = Floating(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda y, x: sigmoid.apply_in_rule(x),
)

# log(eᵃ / eᵇ), with the limits that give logaddexp and logsumexp their gradients at infinities.
log_ratio = Elementwise(
    "log_ratio", lambda a, b: np.where(a == b, np.where(a == -np.inf, a, 0), a - b), 1, -1
)
logaddexp = Floating(
    "logaddexp",
    np.errstate(invalid="ignore")(
        lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(np.where(a == b, 0, a - b))))
    ),
    lambda y, a, b: sigmoid.apply_in_rule(log_ratio.apply_in_rule(a, b)),
    lambda y, a, b: sigmoid.apply_in_rule(log_ratio.apply_in_rule(b, a)),
)


def log_sigmoid(x: Operand) -> Tensor:
    """Return log σ(x) = -softplus(-x)."""
    return -softplus(-as_floating(x))


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Tensor:
    """Return x where x > 0, and `negative_slope` · x elsewhere."""
    x = as_floating(x)
    return select(_is_positive(x), x, negative_slope * x)


def elu(x: Operand, alpha: float = 1.0) -> Tensor:
    """Return x where x > 0, and `alpha` · (eˣ - 1) elsewhere."""
    x = as_floating(x)
    is_positive = _is_positive(x)
    return select(is_positive, x, alpha * expm1(select(is_positive, 0, x)))


def silu(x: Operand) -> Tensor:
    """Return x σ(x)."""
    x = as_floating(x)
    return x * sigmoid(x)


@offload(2**13)
def _compute_exact_gelu(x: Tensor) -> Tensor:
    return x * normal_cdf(x)


def gelu(x: Operand, approximate: str = "none") -> Tensor:
    """Return x Φ(x), where Φ is the standard normal distribution function.

    Args:
        x: The input.
        approximate: "none" for the exact Φ, or "tanh" for its tanh approximation.
    """
    x = as_floating(x)
    if approximate == "none":
        return _compute_exact_gelu(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
