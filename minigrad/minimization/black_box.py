"""`minimize(jac=...)`: a function of plain arrays, whose gradient does not come from autodiff."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff import Tensor
from ..autodiff.context import override_context
from ..autodiff.curvature import TensorList
from ..objective import MatVec, Objective
from ..objective.bounds import Bounds
from ..optim.line_search import Point
from ..optim.safeguards.quadratic_model import make_difference_product
from .variables import Variables

type Jac = Callable[..., Any] | bool | str


class BlackBoxObjective(Objective):
    """`f(x, *args)` with the gradient of `jac`. Curvature products are differences of gradients.

    A difference step is relative to |xᵢ|, or near 0 to |xᵢ| at the start, up to 1.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        jac: Jac,
        args: tuple[object, ...],
        variables: Variables,
        parameter: Tensor,
    ) -> None:
        super().__init__(lambda: self.value(), [parameter])
        self.f, self.jac, self.args, self.variables = f, jac, args, variables
        self.min_magnitude = np.minimum(np.abs(x0 := variables.initial.ravel()), 1) + (x0 == 0)
        self.curvature_error = self.epsilon ** (1 / 3 if jac == "3-point" else 1 / 2)

    def curvature(self, x: np.ndarray | None = None, kind: str = "hessian") -> MatVec:
        if kind != "hessian":
            raise ValueError(f'with jac, curvature must be "hessian", not {kind!r}')
        x = self.position() if x is None else x
        max_step = self.curvature_error * np.maximum(np.abs(x), self.min_magnitude)
        return make_difference_product(Point(self, x, *self.value_and_gradient(x)), max_step)

    def _differentiate(self) -> tuple[Tensor, TensorList]:
        value, g = self._evaluate(gradient=True)
        assert g is not None
        return Tensor(np.array(value)), self.unflatten(g)

    def _evaluate(self, gradient: bool) -> tuple[float, np.ndarray | None]:
        output = self._call(self.f, x := self.position())
        if self.jac is True:
            if not (isinstance(output, tuple | list) and len(output) == 2):
                raise TypeError(f"with jac=True, f must return (value, gradient), not {output!r}")
            return _convert_value(output[0]), self._convert_gradient(output[1])
        value = _convert_value(output)
        if not gradient:
            return value, None
        if not np.isfinite(value):  # x is outside the domain, where `jac` may fail
            return value, np.full(x.size, np.nan)
        if callable(self.jac):
            return value, self._convert_gradient(self._call(self.jac, x))
        slopes = [
            estimate_slope(self._compute_value, x, value, i, self.min_magnitude[i], self.bounds)
            for i in range(x.size)
        ]
        return value, np.array(slopes)

    def _call(self, function: Callable[..., Any], x: np.ndarray) -> Any:
        with override_context(in_transform=False, grad_enabled=True):  # as in the caller's code
            return function(self.variables.restore(x), *self.args)

    def _compute_value(self, x: np.ndarray) -> float:
        self.nfev += 1
        return _convert_value(self._call(self.f, x))

    def _convert_gradient(self, gradient: Any) -> np.ndarray:
        leaves = self.variables.get_leaves(gradient, "the gradient from jac")
        g = np.concatenate([*map(_convert_array, leaves)], axis=None)
        if g.size != self.size:
            raise ValueError(f"the gradient from jac has {g.size} values, but x0 has {self.size}")
        return g


def estimate_slope(
    f: Callable[[np.ndarray], Any],
    x: np.ndarray,
    value: Any,
    i: int,
    min_magnitude: float,
    bounds: Bounds | None,
) -> Any:
    """Return ∂f/∂xᵢ from a parabola through three points: central, or one-sided at a bound.
    `value` is f(x), a number or an array. The step is 6e-6 times |xᵢ| or `min_magnitude`."""
    h = 2.0 ** (-52 / 3) * max(abs(x[i]), min_magnitude)
    low, high = (-np.inf, np.inf) if bounds is None else (limits[i] for limits in bounds)
    offsets = np.array([-h, h])
    if x[i] - h < low or x[i] + h > high:
        space = max(low - x[i], high - x[i], key=abs)
        offsets = np.array([1, 2]) * np.clip(space / 2, -h, h)
    points = np.clip(x[i] + offsets, low, high)
    a, b = points - x[i]
    if a in (0, b):  # the bounds fix the variable
        return 0 * value
    f_a, f_b = (f(np.where(np.arange(x.size) == i, point, x)) for point in points)
    return ((f_a - value) * (b / a) - (f_b - value) * (a / b)) / (b - a)


def _convert_array(values: Any) -> np.ndarray:
    if values is None:
        raise TypeError("f or jac returned None instead of a number")
    return np.array(values.numpy() if isinstance(values, Tensor) else values, np.float64)


def _convert_value(output: Any) -> float:
    if isinstance(output, tuple):
        raise TypeError("f returned a tuple. If that is (value, gradient), pass jac=True.")
    if (array := _convert_array(output)).size != 1:
        raise ValueError(f"f must return a single number, not shape {array.shape}")
    return array.item()
