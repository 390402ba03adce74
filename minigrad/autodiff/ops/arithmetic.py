"""Arithmetic and powers. In each partial derivative, y is the result."""

import numpy as np

from ..primitive import Elementwise, Floating, multiply_no_nan
from ..promotion import Operand
from ..tensor import Tensor, as_tensor, find_modified_operand
from .euclidean import euclidean_norm, sum_squares

add = Elementwise("add", np.add, 1, 1)
subtract = Elementwise("subtract", np.subtract, 1, -1)
negative = Elementwise("negative", np.negative, -1)
multiply = Elementwise("multiply", np.multiply, lambda y, a, b: b, lambda y, a, b: a)
divide = Elementwise("divide", np.divide, lambda y, a, b: 1 / b, lambda y, a, b: -y / b)
square = Elementwise("square", np.square, lambda y, x: x + x)
sqrt = Floating("sqrt", np.sqrt, lambda y, x: 0.5 / y, is_singular=True)
floor_divide = Elementwise("floor_divide", np.floor_divide)
remainder = Elementwise("remainder", np.remainder, 1, lambda y, a, b: -(a // b))

# `multiply_no_nan` gives the limits at a = 0: a**0 has derivative 0, and so has 0**b for b > 0.
power_p: Elementwise = Elementwise(
    "power",
    np.power,
    lambda y, a, b: multiply_no_nan.apply_in_rule(b, power_p.apply_in_rule(a, b - 1)),
    lambda y, a, b: multiply_no_nan.apply_in_rule(y, np.log(a)),
    is_singular=True,
)


def power(base: Operand, exponent: Operand) -> Tensor:
    """Return `base` ** `exponent`. The exponents 0.5, 2, 3 and 4 have fast paths."""
    if isinstance(exponent, (int, float)) and (base := as_tensor(base)).array.dtype.kind == "f":
        if exponent == 2:
            # ‖x‖² is smooth at 0, and ‖x‖ is not.
            if base.op is euclidean_norm and find_modified_operand(base) is None:
                return sum_squares(*base.inputs, **base.params)
            return square.apply((base,), {})
        if exponent == 3:
            return square(base) * base
        if exponent == 4:
            return square(square(base))
        if exponent == 0.5:
            return sqrt(base)
    return power_p(base, exponent)


def reciprocal(x: Operand) -> Tensor:
    """Return 1 / x."""
    return divide(1.0, x)
