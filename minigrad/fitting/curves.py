"""`curve_fit`: least squares for a model y = f(x, *parameters)."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import linalg
from ..autodiff import Tensor, as_tensor
from ..conversion import check_row_order, get_column_names, to_finite_array
from ..minimization.variables import Variables
from ..optim.bounds import Bounds
from ..optim.linear_system import to_finite_float64, to_symmetric_matrix
from .driver import MESSAGES, LeastSquaresResult, Problem, parse_limits
from .residuals import convert_jacobian, create_residuals

MAX_CACHED_SIZE = 10**6  # entries of J; limits the memory that stays allocated after a fit


class FitError(RuntimeError):
    """`curve_fit` has not converged. `result` is the `LeastSquaresResult` at which it stopped."""

    def __init__(self, message: str, result: LeastSquaresResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class FitWarning(UserWarning):
    """`curve_fit` has converged, but the data do not determine every standard error."""


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Any = (-np.inf, np.inf),
    *,
    loss: str = "linear",
    f_scale: float = 1.0,
    jac: Callable[..., Any] | str | None = None,
    max_iter: int = 10_000,
    tol: float = 1e-8,
    compile: bool | str = "auto",
    full_output: bool = False,
) -> tuple[Any, ...]:
    """Fit `ydata` ≈ `f(xdata, *parameters)`, by `least_squares` on the residuals (f - y) / σ.

    Args:
        f: the model. It takes each parameter as a scalar Tensor, and returns the shape of `ydata`.
        xdata: the independent variables. Numbers reach `f` as a float64 array; a data frame, a
            dict or another object reaches it unchanged.
        ydata: the measurements.
        p0: the starting values. By default each is 1, or a value within its bounds.
        sigma: the standard deviation of the measurements, as a number or for each of them; or
            their covariance matrix.
        absolute_sigma: whether `sigma` is in the units of `ydata`. Otherwise it gives only relative
            weights, and the scatter of the residuals scales the covariance.
        bounds, loss, f_scale, max_iter, tol, compile: as in `least_squares`.
        jac: as in `least_squares`; a function has the arguments of `f`, and differentiates it.
        full_output: whether to return the `LeastSquaresResult` as a third item.

    Returns:
        The parameters and their covariance matrix, as arrays.

    Raises:
        FitError: if the fit does not converge.
        TypeError, ValueError: if an argument is invalid, or the data contain NaN.

    Warns:
        FitWarning: if a standard error is infinite. The message names the cause.

    >>> parameters, covariance = curve_fit(lambda x, a, b: a * x + b, [0, 1, 2], [1, 2, 4])
    >>> parameters.round(3), np.sqrt(covariance.diagonal()).round(3)
    (array([1.5  , 0.833]), array([0.289, 0.373]))
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not {f!r}")
    check_row_order({"xdata": xdata, "ydata": ydata, "sigma": sigma})
    xdata, y = _convert_xdata(xdata), to_finite_array(ydata, "ydata")
    weights = _convert_sigma(sigma, y.shape)
    if p0 is None and not (count := len(_get_parameter_names(f))):
        raise TypeError("the signature of f does not show how many parameters it has: pass p0")
    variables = Variables(np.ones(count) if p0 is None else to_finite_float64(p0, "p0").ravel())
    if (limits := parse_limits(bounds, variables)) is not None and p0 is None:
        variables = Variables(_choose_feasible_start(limits))
    problem = Problem(variables, limits, lambda i: [*_get_parameter_names(f)[i:], f"p[{i}]"][0])

    key = id(f), jac, compile, problem.x0.size, y.shape, weights is None or weights.shape
    if (curve := _take_cached_curve(key, xdata)) is None:
        curve = Curve(key, f, jac, xdata, y, weights, problem, compile)
    curve.assign_data(y, weights)
    result = problem.solve(curve.residuals, loss, f_scale, absolute_sigma, max_iter, tol)
    size = result.jacobian.size + (0 if weights is None else weights.size)
    if result.compiled and type(xdata) is np.ndarray and size <= MAX_CACHED_SIZE:
        _last_curve[:] = [curve]
    if not result.success:
        raise FitError(f"curve_fit stopped at the parameters {result.x}. {result.message}", result)
    if np.isinf(result.standard_errors).any():
        warnings.warn(result.message.removeprefix(MESSAGES["converged"]).strip(), FitWarning, 2)
    return (result.x, result.covariance, result) if full_output else (result.x, result.covariance)


class Curve:
    """The weighted residuals of the model `f` on `xdata`.

    The measurements and the weights are Tensors, which a compiled graph reads in place. So a series
    of fits of one model, as in a bootstrap, is traced only once.
    """

    def __init__(
        self,
        key: tuple[object, ...],
        f: Callable[..., Any],
        jac: Callable[..., Any] | str | None,
        xdata: Any,
        y: np.ndarray,
        weights: np.ndarray | None,
        problem: Problem,
        compile: bool | str,
    ) -> None:
        self.key = key
        x = self.xdata = xdata.copy() if type(xdata) is np.ndarray else xdata
        target = self.y = as_tensor(y, np.float64)
        factor = self.weights = None if weights is None else as_tensor(weights)

        def compute_residuals(parameters: tuple[Any, ...]) -> Tensor:
            return _whiten((_match_shape(f(x, *parameters), target.shape) - target).ravel(), factor)

        def compute_jacobian(parameters: tuple[Any, ...]) -> Tensor:
            assert callable(jac)
            J = convert_jacobian(jac(x, *parameters), target.size, len(parameters))
            return _whiten(as_tensor(J), factor)

        derivative = compute_jacobian if callable(jac) else jac
        self.residuals = create_residuals(
            compute_residuals, derivative, tuple, problem.x0, problem.bounds, compile
        )

    def assign_data(self, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.y.array[...] = y
        if self.weights is not None:
            self.weights.array[...] = weights


_last_curve: list[Curve] = []  # a cache of at most one entry


def _take_cached_curve(key: tuple[object, ...], xdata: Any) -> Curve | None:
    """Remove the last curve from the cache, so that no other thread uses it. Return it if it is
    valid for `key` and `xdata`."""
    try:
        curve = _last_curve.pop()
    except IndexError:
        return None
    is_same = curve.key == key and type(xdata) is np.ndarray and np.array_equal(curve.xdata, xdata)
    return curve if is_same and curve.residuals.is_reusable() else None


def _whiten(values: Tensor, weights: Tensor | None) -> Tensor:
    """Weight the residuals, or the rows of J, by the result of `_convert_sigma`."""
    if weights is None:
        return values
    if weights.ndim == 2:
        return linalg.solve_triangular(weights, values, lower=True)
    return values * (weights if values.ndim == 1 else weights[:, None])


def _convert_xdata(xdata: Any) -> Any:
    """Convert what holds only numbers to arrays. A frame keeps its column names."""
    if hasattr(type(xdata), "schema"):  # a polars or Arrow column cannot multiply a Tensor
        return {name: np.asarray(xdata[name]) for name in get_column_names(xdata) or ()}
    if isinstance(xdata, tuple | list) and not all(map(np.isscalar, xdata[:1])):
        if len({np.shape(item) for item in xdata}) > 1:  # such as the two axes of a grid
            return tuple(_convert_xdata(item) if np.ndim(item) else item for item in xdata)
    elif hasattr(type(xdata), "columns") or not (
        isinstance(xdata, tuple | list | range) or hasattr(xdata, "__array__")
    ):
        return xdata
    return to_finite_array(xdata, "xdata").astype(np.float64, copy=False)


def _convert_sigma(sigma: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the vector 1 / σ, or the Cholesky factor of a covariance matrix."""
    if sigma is None:
        return None
    values, count = to_finite_float64(sigma, "sigma"), math.prod(shape)
    if values.size == 1 or values.squeeze().shape == tuple(n for n in shape if n != 1):
        for i in np.flatnonzero(values <= 0):
            raise ValueError(f"sigma must be positive, but its entry {i} is {values.flat[i]}")
        return 1 / values.ravel()
    if values.shape != (count, count):
        raise ValueError(
            f"sigma must be a number, have the shape {shape} of ydata, or be a covariance matrix "
            f"of shape {(count, count)}; its shape is {values.shape}"
        )
    try:
        return np.linalg.cholesky(to_symmetric_matrix(values, count, "sigma"))
    except np.linalg.LinAlgError:
        raise ValueError("the covariance matrix sigma must be positive definite") from None


def _match_shape(prediction: Any, shape: tuple[int, ...]) -> Tensor:
    """Return the result of `f` as a scalar or in `shape`. A column never broadcasts with a row."""
    if prediction is None:
        raise TypeError("f returned None; it must return the predictions")
    if (prediction := as_tensor(prediction, np.float64)).shape in (shape, ()):
        return prediction
    if [n for n in prediction.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"f returned shape {prediction.shape}, but ydata has shape {shape}")
    return prediction.reshape(shape)


def _get_parameter_names(f: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(f).parameters.values()
    except ValueError:  # a built-in function may have no signature
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][1:]


def _choose_feasible_start(bounds: Bounds) -> np.ndarray:
    """Return the midpoint of two bounds, a distance of 1 from a single bound, or else 1."""
    lower, upper = bounds
    with np.errstate(invalid="ignore"):
        candidates = [lower / 2 + upper / 2, lower + 1, upper - 1]
    return np.select(list(np.isfinite(candidates)), candidates, 1.0)
