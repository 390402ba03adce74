"""Exponentials, logarithms and trigonometry. In each partial derivative, y is the result."""

import math

import numpy as np
lazy from scipy import special as _special  # slow to import, and only GELU needs it

from ..primitive import Elementwise, Floating, Value
from ..promotion import Operand, as_floating, promote
from ..tensor import Tensor
from .euclidean import choose_scale, euclidean_norm, replace_zero_with_inf
from .joining import stack
from .shape import broadcast_arrays

one_minus_square = Elementwise("one_minus_square", lambda x: 1.0 - x * x, lambda y, x: -2 * x)

exp = Floating("exp", np.exp, lambda y, x: y)
expm1 = Floating("expm1", np.expm1, lambda y, x: np.exp(x))
log = Floating("log", np.log, lambda y, x: 1 / x, is_singular=True)
log1p = Floating("log1p", np.log1p, lambda y, x: 1 / (1 + x), is_singular=True)

sin = Floating("sin", np.sin, lambda y, x: np.cos(x))
cos = Floating("cos", np.cos, lambda y, x: -np.sin(x))
tan = Floating("tan", np.tan, lambda y, x: 1 + y * y)
arcsin = Floating("arcsin", np.arcsin, lambda y, x: _differentiate_arcsin(x), is_singular=True)
arccos = Floating("arccos", np.arccos, lambda y, x: -_differentiate_arcsin(x), is_singular=True)
arctan = Floating("arctan", np.arctan, lambda y, x: 1 / (1 + x * x))


def _differentiate_arcsin(x: Value) -> Value:
    return 1 / np.sqrt(one_minus_square.apply_in_rule(x))


_larger_magnitude = Elementwise("larger_magnitude", lambda a, b: np.maximum(abs(a), abs(b)))


def _divide_by_squared_radius(a: Value, b: Value) -> Value:
    """Return a / (a² + b²) without overflow or underflow in the squares, and 0 at the origin."""
    scale = choose_scale.apply_in_rule(_larger_magnitude.apply_in_rule(a, b))
    a, b = a / scale, b / scale
    return a / replace_zero_with_inf.apply_in_rule(a * a + b * b) / scale


arctan2 = Floating(
    "arctan2",
    np.arctan2,
    lambda y, a, b: _divide_by_squared_radius(b, a),
    lambda y, a, b: -_divide_by_squared_radius(a, b),
)

sinh = Floating("sinh", np.sinh, lambda y, x: np.cosh(x))
cosh = Floating("cosh", np.cosh, lambda y, x: np.sinh(x))
tanh = Floating("tanh", np.tanh, lambda y, x: one_minus_square.apply_in_rule(y))
arcsinh = Floating("arcsinh", np.arcsinh, lambda y, x: 1 / np.cosh(y))
arccosh = Floating("arccosh", np.arccosh, lambda y, x: 1 / np.sinh(y), is_singular=True)
arctanh = Floating(
    "arctanh", np.arctanh, lambda y, x: 1 / one_minus_square.apply_in_rule(x), is_singular=True
)


erf = Floating(
    "erf", lambda x: _special.erf(x), lambda y, x: 2 / math.sqrt(math.pi) * np.exp(-x * x)
)
# Φ, the distribution function of the standard normal distribution, and its density φ.
normal_pdf = Elementwise(
    "normal_pdf", lambda x: np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5, lambda y, x: -x * y
)
normal_cdf = Floating("ndtr", lambda x: _special.ndtr(x), lambda y, x: normal_pdf.apply_in_rule(x))


def exp2(x: Operand) -> Tensor:
    """Return 2ˣ."""
    return 2.0 ** as_floating(x)


def log2(x: Operand) -> Tensor:
    """Return the base-2 logarithm of `x`."""
    return log(x) / math.log(2)


def log10(x: Operand) -> Tensor:
    """Return the base-10 logarithm of `x`."""
    return log(x) / math.log(10)


def hypot(a: Operand, b: Operand) -> Tensor:
    """Return √(a² + b²) without overflow. Its gradient at the origin is 0."""
    sides = stack(broadcast_arrays(*map(as_floating, promote(a, b))))
    return euclidean_norm.apply((sides,), {"axis": (0,), "keepdims": False})
