"""PyTorch's elementwise functions: other names for operations, and short compositions."""

# mypy: disable-error-code="has-type"
# (mypy checks this module before `ops`, since they are in one import cycle through Tensor.)

import math

import numpy as np

from ...checks import check_choice
from .. import ops
from ..promotion import Operand, as_floating, promote
from ..tensor import Tensor, as_tensor

acos, asin, atan, atan2 = ops.arccos, ops.arcsin, ops.arctan, ops.arctan2
acosh, asinh, atanh = ops.arccosh, ops.arcsinh, ops.arctanh
eq, ne, lt, le = ops.equal, ops.not_equal, ops.less, ops.less_equal
gt, ge = ops.greater, ops.greater_equal
mul, true_divide, neg, absolute, pow = ops.multiply, ops.divide, ops.negative, ops.abs, ops.power
clamp = ops.clip
lgamma, digamma = ops.special.gammaln, ops.special.digamma
erfc, erfinv, xlogy = ops.special.erfc, ops.special.erfinv, ops.special.xlogy


def add(*operands: Operand, alpha: Operand | None = None) -> Tensor:
    """Return a + b, or a + `alpha` · b."""
    if alpha is None:
        return ops.add(*operands)
    a, b = promote(*operands)
    return a + b * alpha


def sub(a: Operand, b: Operand, *, alpha: Operand | None = None) -> Tensor:
    """Return a - b, or a - `alpha` · b."""
    a, b = promote(a, b)
    return a - (b if alpha is None else b * alpha)


def div(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Return a / b. `rounding_mode` "floor" rounds it down, and "trunc" toward zero."""
    if rounding_mode is None:
        return ops.divide(a, b)
    check_choice("rounding_mode", rounding_mode, ("floor", "trunc"))
    a, b = promote(a, b)
    return a // b if rounding_mode == "floor" else ops.sign(a) * ops.sign(b) * (abs(a) // abs(b))


def fmod(a: Operand, b: Operand) -> Tensor:
    """Return the remainder of a / b that has the sign of `a`."""
    a, b = promote(a, b)
    return a % ops.select(a < 0, -abs(b), abs(b))


def addcmul(x: Operand, tensor1: Operand, tensor2: Operand, *, value: Operand = 1) -> Tensor:
    """Return x + `value` · `tensor1` · `tensor2`."""
    return x + ops.multiply(tensor1, tensor2) * value


def addcdiv(x: Operand, tensor1: Operand, tensor2: Operand, *, value: Operand = 1) -> Tensor:
    """Return x + `value` · `tensor1` / `tensor2`."""
    return x + ops.divide(tensor1, tensor2) * value


def lerp(start: Operand, end: Operand, weight: Operand) -> Tensor:
    """Return start + `weight` · (end - start)."""
    return start + ops.subtract(end, start) * weight


def clamp_min(x: Operand, min: Operand) -> Tensor:
    """Return `clamp(x, min=min)`."""
    return ops.clip(x, min)


def clamp_max(x: Operand, max: Operand) -> Tensor:
    """Return `clamp(x, max=max)`."""
    return ops.clip(x, None, max)


def rsqrt(x: Operand) -> Tensor:
    """Return 1 / √x."""
    return 1 / ops.sqrt(x)


def logit(x: Operand, eps: float | None = None) -> Tensor:
    """Return log(x / (1 - x)), after limiting `x` to [`eps`, 1 - `eps`] if `eps` is given."""
    return ops.special.logit(x if eps is None else ops.clip(x, eps, 1 - eps))


def trunc(x: Operand) -> Tensor:
    """Round `x` toward zero."""
    x = as_tensor(x)
    return ops.select(x < 0, ops.ceil(x), ops.floor(x))


def frac(x: Operand) -> Tensor:
    """Return x - trunc(x)."""
    return x - trunc(x)


def deg2rad(x: Operand) -> Tensor:
    """Convert degrees to radians."""
    return as_floating(x) * (math.pi / 180)


def rad2deg(x: Operand) -> Tensor:
    """Convert radians to degrees."""
    return as_floating(x) * (180 / math.pi)


def isinf(x: Operand) -> Tensor:
    """Return whether each entry is +∞ or -∞."""
    return abs(as_floating(x)) == math.inf


def nan_to_num(
    x: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities; the latter by default with the dtype's finite limits."""
    x = as_tensor(x)
    if x.dtype.kind != "f":
        return ops.copy(x)
    limit = float(np.finfo(x.dtype).max)
    y = ops.where(x == math.inf, limit if posinf is None else posinf, x)
    y = ops.where(x == -math.inf, -limit if neginf is None else neginf, y)
    return ops.where(ops.isnan(x), nan, y)


@np.errstate(invalid="ignore")
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return whether |a - b| ≤ `atol` + `rtol` · |b|, for each entry."""
    a, b = map(as_floating, promote(a, b))
    is_close = (a == b) | (ops.isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return is_close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else is_close


def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` holds for all entries."""
    return bool(ops.all(isclose(a, b, rtol, atol, equal_nan)))


def round(x: Operand, decimals: int = 0) -> Tensor:
    """Round `x` to `decimals` digits, with ties to even. The result never shares storage."""
    result = ops.round(x, decimals)
    return ops.copy(result) if result is x else result
