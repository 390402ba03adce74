"""Transcendental functions on vector registers.

The C library's functions are scalar. The vector versions here reduce the argument to a short
interval, on which a low-degree polynomial reaches full precision. Their error is at most 4 ulp over
the whole range, and they treat NaN and infinity as NumPy does.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
lazy from scipy import special  # slow to import

from ..host import IS_WINDOWS
from .values import (
    LLVM_INT32,
    NUMPY_FUNCTIONS,
    Operand,
    SimdFunction,
    SimdValue,
    as_simd,
    codegen_context,
    emit_call,
    get_llvm_type,
    promote_operands,
    wrap_intrinsic,
)

# ln 2 = high + low, by item size (Cody-Waite reduction). `high` is so short that n · high is exact.
_LN2_PARTS = {
    4: (0.693359375, -2.1219444005469057e-4),
    8: (0.6931471803691238, 1.9082149292705877e-10),
}


def _evaluate_polynomial(x: SimdValue, coefficients: Sequence[float]) -> SimdValue:
    """c₀ + c₁x + c₂x² + ..., by Horner's rule."""
    total: Any = coefficients[-1]
    for c in reversed(coefficients[:-1]):
        total = total * x + c
    return total


def _get_integer_dtype(x: SimdValue) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _make_power_of_two(n: SimdValue, like: SimdValue) -> SimdValue:
    """Return 2ⁿ in the dtype of `like`, by writing n into the exponent field."""
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def _round_to_integer(x: SimdValue, bias: int = 0) -> tuple[SimdValue, SimdValue]:
    """Return round(x) as a float, and an integer whose low bits are round(x) + `bias`. Adding
    1.5 · 2^(mantissa bits) computes both."""
    magic_number = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = x + magic_number
    return shifted - magic_number, shifted.view(_get_integer_dtype(x))


def _approximate_expm1(r: SimdValue, k: int = 1) -> SimdValue:
    """(exp(k r) - 1) / k, for |k r| ≤ ln 2 / 2. Chebyshev economisation shortens the Taylor
    series by one or two terms."""
    taylor = Polynomial([k ** (i - 1) / math.factorial(i) for i in range(2, 20)])
    series = taylor.convert([-0.35 / k, 0.35 / k], Chebyshev)
    economised = series.truncate(5 if r.dtype.itemsize == 4 else 10).convert(kind=Polynomial)
    return r + r * r * _evaluate_polynomial(r, economised.coef.tolist())


def _reduce_exp_argument(x: SimdValue) -> tuple[SimdValue, SimdValue]:
    """(n, p) with eˣ = 2ⁿ (1 + p): x = n ln 2 + r with |r| ≤ ln 2 / 2, and p = eʳ - 1."""
    n_float, bits = _round_to_integer(x * math.log2(math.e))
    high, low = _LN2_PARTS[x.dtype.itemsize]
    n = bits - _round_to_integer(as_simd(0, x.dtype, x.lane_count))[1]
    return n, _approximate_expm1(x - n_float * high - n_float * low)


def _clamp_max(x: SimdValue, limit: float) -> SimdValue:
    return np.where(x > limit, limit, x)  # type: ignore[return-value]


def _clamp_min(x: SimdValue, limit: float) -> SimdValue:
    return np.where(x < limit, limit, x)  # type: ignore[return-value]


def exp(x: SimdValue) -> SimdValue:
    limit = 105.0 if x.dtype.itemsize == 4 else 746.0  # beyond it the result is 0 or infinite
    n, p = _reduce_exp_argument(_clamp_min(_clamp_max(x, limit), -limit))
    half = n >> 1  # 2ⁿ can overflow or underflow even if the result is representable
    scale = _make_power_of_two(half, x)
    return (scale * p + scale) * _make_power_of_two(n - half, x)


def expm1(x: SimdValue) -> SimdValue:
    n, p = _reduce_exp_argument(x)
    scale = _make_power_of_two(n, x)
    return np.where(abs(x) < 40, scale * p + (scale - 1), exp(x) - 1)  # type: ignore[return-value]


def tanh(x: SimdValue) -> SimdValue:
    """h / (h + 1), for h = (exp(2x) - 1) / 2. The result is insensitive to errors in a large x,
    so the reduction needs no low part of ln 2."""
    info, magnitude = np.finfo(x.dtype), _clamp_max(abs(x), 20.0)
    n_float, exponent = _round_to_integer(magnitude * (2 / math.log(2)), bias=info.maxexp - 1)
    scale = (exponent << info.nmant).view(x.dtype)
    h = scale * _approximate_expm1(magnitude - n_float * (math.log(2) / 2), 2) + (0.5 * scale - 0.5)
    return np.copysign(h / (h + 1), x)  # type: ignore[return-value]


def log(x: SimdValue) -> SimdValue:
    """x = 2ⁿ m with √½ ≤ m < √2, and log m = 2 artanh(s) for s = (m - 1)/(m + 1)."""
    info, integer_dtype = np.finfo(x.dtype), _get_integer_dtype(x)
    is_subnormal = x < info.tiny
    bits = np.where(is_subnormal, x * 2.0**60, x).view(integer_dtype)
    n = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(integer_dtype))) >> info.nmant
    f = (bits - (n << info.nmant)).view(x.dtype) - 1
    n_float = n.astype(np.int32).astype(x.dtype)
    n_float = np.where(is_subnormal, n_float - 60, n_float)
    s = f / (2 + f)
    term_count = 4 if x.dtype.itemsize == 4 else 10
    series = s * s * _evaluate_polynomial(s * s, [2 / (2 * k + 3) for k in range(term_count)])
    high, low = _LN2_PARTS[x.dtype.itemsize]
    result = n_float * high + (f - (s * (f - series) - n_float * low))  # 2s = f - s f
    limit = np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x))
    return np.where((x > 0) & (x < np.inf), result, limit)  # type: ignore[return-value]


def log1p(x: SimdValue) -> SimdValue:
    u = 1 + x
    correction = np.where((u > 0) & (u < np.inf), (x - (u - 1)) / u, 0)  # the rounding error of u
    return log(u) + correction


def erf(x: SimdValue) -> SimdValue:
    """The Taylor series for |x| < 1. Otherwise erf x = 1 - exp(-x²) f(1/x), where f is smooth, and
    a least-squares polynomial approximates it to rounding error."""
    limit, term_count, degree = (4, 11, 7) if x.dtype.itemsize == 4 else (6, 19, 24)
    taylor = [(-1) ** k / (math.factorial(k) * (k + 0.5) * math.pi**0.5) for k in range(term_count)]
    t = np.linspace(1 / limit, 1, 400)
    f = np.array([math.erfc(1 / s) * math.exp(s**-2) for s in t])
    fit = Polynomial.fit(t, f, degree)
    fit += Polynomial.fit(t, f - fit(t), degree)  # one step of iterative refinement
    offset, scale = fit.mapparms()
    magnitude = _clamp_max(abs(x), limit)
    gaussian = exp(-magnitude * magnitude)
    tail = 1 - gaussian * _evaluate_polynomial(offset + scale / magnitude, fit.coef.tolist())
    return np.where(magnitude < 1, x * _evaluate_polynomial(x * x, taylor), np.copysign(tail, x))  # type: ignore[return-value]


def ndtr(x: SimdValue) -> SimdValue:
    """Φ(-|x|) = exp(-x²/2) t f(t) for t = 1 / (1 + |x|/4), where f is smooth. So the relative error
    stays small in the lower tail, where it grows with that of x²."""
    limit, degree = (15, 8) if x.dtype.itemsize == 4 else (39, 22)
    t = np.interp(np.cos(np.linspace(0, np.pi, 400)), [-1, 1], [1 / (1 + limit / 4), 1])
    f = special.erfcx(4 * (1 / t - 1) / math.sqrt(2)) / (2 * t)
    fit = Polynomial.fit(t, f, degree, w=1 / f)
    fit += Polynomial.fit(t, f - fit(t), degree, w=1 / f)
    offset, scale = fit.mapparms()
    magnitude = _clamp_max(abs(x), limit)
    reciprocal = 1 / (1 + 0.25 * magnitude)
    factor = reciprocal * _evaluate_polynomial(offset + scale * reciprocal, fit.coef.tolist())
    tail = exp(-0.5 * magnitude * magnitude) * factor
    return np.where(x < 0, tail, 1 - tail)  # type: ignore[return-value]


def power(base: Any, exponent: Any) -> SimdValue:
    special_cases: dict[float, Any] = {0.5: np.sqrt, 2: np.square, 3: lambda x: x * x * x}
    if isinstance(exponent, int | float) and exponent in special_cases:
        return special_cases[exponent](base)
    return wrap_intrinsic("pow")(base, exponent)


def _wrap_c_function(name: str) -> SimdFunction:
    """Return a function that calls the C library's `name` on each lane."""

    def apply(*operands: Operand) -> SimdValue:
        first, *_ = values = promote_operands(*operands, to_float=True)
        symbol, element_type = name + "f" * (first.dtype.itemsize == 4), get_llvm_type(first.dtype)
        if IS_WINDOWS and symbol == "hypotf":
            symbol = "_hypotf"  # the Universal CRT defines hypotf only inline, in its header
        if not first.lane_count:
            result = emit_call(symbol, element_type, *[x.register for x in values])
            return SimdValue(result, first.dtype)
        out = first.register
        for i in range(first.lane_count):
            result = emit_call(symbol, element_type, *[x.extract_lane(i).register for x in values])
            out = codegen_context.builder.insert_element(out, result, LLVM_INT32(i))
        return SimdValue(out, first.dtype)

    return apply


def _divmod(a: Operand, b: Operand) -> tuple[Any, Any]:
    """As in NumPy, the quotient is rounded down, and an integer divided by 0 gives 0."""
    a, b = promote_operands(a, b)
    if a.dtype.kind == "f":
        remainder = np.fmod(a, b)
        quotient = np.where(b == 0, a / b, np.rint((a - remainder) / b))
    else:
        is_signed = a.dtype.kind == "i"
        may_trap = (b == 0) | (b == -1) if is_signed else b == 0
        divide = codegen_context.builder.sdiv if is_signed else codegen_context.builder.udiv
        divisor: Any = np.where(may_trap, 1, b)
        quotient = SimdValue(divide(a.register, divisor.register), a.dtype)
        quotient = np.where(may_trap, a * b, quotient)
        remainder = np.where(may_trap, 0, a - quotient * b)
    was_rounded_up = (b != 0) & (remainder != 0) & ((remainder < 0) != (b < 0))
    quotient = np.where(was_rounded_up, quotient - 1, quotient)
    return quotient, np.where(was_rounded_up, remainder + b, remainder)


def _promote_to_float(function: SimdFunction) -> SimdFunction:
    return lambda x: function(*promote_operands(x, to_float=True))


NUMPY_FUNCTIONS["power"] = power
NUMPY_FUNCTIONS["floor_divide"] = lambda a, b: _divmod(a, b)[0]
NUMPY_FUNCTIONS["remainder"] = lambda a, b: _divmod(a, b)[1]
for _function in (exp, expm1, tanh, log, log1p, erf, ndtr):
    NUMPY_FUNCTIONS[_function.__name__] = _promote_to_float(_function)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "cbrt", "hypot", "log2", "log10", "fmod"):
    NUMPY_FUNCTIONS[_name] = _wrap_c_function(_name)
for _name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"):
    NUMPY_FUNCTIONS[f"arc{_name}"] = _wrap_c_function(f"a{_name}")
