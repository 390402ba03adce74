"""`least_squares`: validate the arguments, run the solver, and report the result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autodiff.tree import Tree
from ..checks import check_choice, check_count
from ..minimization.loop import COLUMNS
from ..minimization.variables import Variables
from ..optim.bounds import Bounds, make_bounds
from ..optim.result import Result
from ..optim.trace_builder import TraceBuilder
from ..stopwatch import Stopwatch
from .covariance import Uncertainty, estimate_uncertainty
from .linear_model import compute_norm
from .residuals import Residuals, create_residuals
from .robust import LOSSES, RobustLoss
from .solver import Iterate, TrustRegionSolver, make_iterate

MESSAGES = {
    "converged": "The cost is at a local minimum.",
    "flat": "The fit has stopped where a parameter has almost no effect on the residuals. Start "
    "where the model overlaps the data, or bound a parameter that tends to infinity.",
    "stalled": "No step decreases the cost, yet x is not stationary. The residuals may have a "
    "kink, a discontinuity or noise here, or be NaN nearby, which bounds can exclude; or jac is "
    "wrong.",
    "max-iter": "The fit has not converged within max_iter iterations. Start nearer to the "
    "solution, or bound a parameter that keeps growing.",
}


@dataclass(repr=False, eq=False, kw_only=True)
class LeastSquaresResult(Result):
    """A `Result` whose `fun` is the cost and whose `jac` is its gradient.

    The rows and columns of the matrices follow the flattened x. `standard_errors`, `undetermined`
    and `active_mask` have the structure of x.
    """

    residuals: np.ndarray
    jacobian: np.ndarray  # of the residuals
    covariance: np.ndarray
    standard_errors: Tree
    undetermined: Tree  # whether the parameter can change with no effect on the residuals
    active_mask: Tree  # -1 on the lower bound, 1 on the upper bound, and otherwise 0
    degrees_of_freedom: int  # the number of residuals minus the rank of the Jacobian

    @property
    def cost(self) -> float:
        return self.fun


def least_squares(
    residuals: Callable[..., Any],
    x0: Tree,
    bounds: Any = (-np.inf, np.inf),
    loss: str = "linear",
    f_scale: float = 1.0,
    args: object = (),
    *,
    jac: Callable[..., Any] | str | None = None,
    absolute_sigma: bool = False,
    max_iter: int = 10_000,
    tol: float = 1e-8,
    compile: bool | str = "auto",
) -> LeastSquaresResult:
    """Minimize the cost ½ Σ rᵢ(x)² by the Levenberg-Marquardt method, in float64.

    Args:
        residuals: `residuals(x, *args)` takes x as Tensors, and returns r in any shape, or a list
            of its parts.
        x0: the starting point: a number, an array or a tree.
        bounds: `(lower, upper)`, each a number, an array or a tree like `x0`; or a
            `scipy.optimize.Bounds`. `residuals` is never evaluated outside them. Equal bounds fix
            a parameter.
        loss: "linear", or a robust loss as in SciPy: "soft_l1", "huber", "cauchy" or "arctan".
        f_scale: the residual above which a robust loss treats a point as an outlier.
        args: further arguments of `residuals` and `jac`.
        jac: None differentiates `residuals` exactly. With `jac(x, *args)`, which returns the m × n
            Jacobian, or "3-point" for finite differences, `residuals` gets plain arrays.
        absolute_sigma: whether the residuals are known to have variance 1. Otherwise the
            covariance uses the variance that they show at the solution.
        max_iter: the iteration limit.
        tol: the fit ends when a Gauss-Newton step would change r by less than `tol` ‖r‖, or each
            parameter by less than 10 `tol` of its value.
        compile: as in `minimize`.

    Returns:
        A `LeastSquaresResult`. Check its `success`: a fit that fails to converge does not raise.

    Raises:
        TypeError, ValueError: if an argument is invalid, `x0` is outside the bounds, or the
            residuals or their derivatives are not finite at `x0`.
        GradientError: if `residuals` computes its result from `x.numpy()`, `x.item()` or the like.

    >>> result = least_squares(lambda x: [x[0] - 1, x[0] - 3, x[1] + 2], [0, 0], bounds=(0, None))
    >>> result.x.round(6), round(result.cost, 6), result.active_mask
    (array([2., 0.]), 3.0, array([ 0, -1]))
    """
    if not callable(residuals):
        raise TypeError(f"residuals must be a function, not {residuals!r}")
    variables, args = Variables(x0), args if isinstance(args, tuple) else (args,)
    shape = variables.initial.shape
    limits = parse_limits(bounds, variables)
    problem = Problem(variables, limits, lambda i: f"x[{i}]")
    function = create_residuals(
        lambda x: residuals(x, *args),
        (lambda x: jac(x, *args)) if callable(jac) else jac,
        lambda x: variables.unflatten(x.reshape(shape)),
        problem.x0,
        limits,
        compile,
    )
    return problem.solve(function, loss, f_scale, absolute_sigma, max_iter, tol)


def parse_limits(bounds: Any, variables: Variables) -> Bounds | None:
    """Convert `(lower, upper)` or a `scipy.optimize.Bounds`. Return None if no bound is finite."""
    if bounds is None or (type(bounds) is tuple and list(map(repr, bounds)) == ["-inf", "inf"]):
        return None
    limits = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if not isinstance(limits, tuple | list | np.ndarray) or len(limits) != 2:
        raise ValueError(
            "bounds must be (lower, upper), each with an entry for every parameter, not a pair for "
            f"each parameter as in minimize: got {bounds!r}"
        )
    if variables.structure is None:
        parsed = make_bounds(limits[0], limits[1], variables.initial.shape)
    else:
        lower, upper = (
            [x] * len(variables.shapes)
            if x is None or np.isscalar(x)
            else variables.get_leaves(x, "bounds")
            for x in limits
        )
        parsed = Bounds(
            *map(np.concatenate, zip(*map(make_bounds, lower, upper, variables.shapes)))
        )
    return parsed if np.isfinite(parsed).any() else None


class Problem:
    """The variables of one fit, with their `bounds`. `get_name(i)` names entry i in messages.

    Raises:
        ValueError: if the starting point is outside the bounds.
    """

    def __init__(
        self, variables: Variables, bounds: Bounds | None, get_name: Callable[[int], str]
    ) -> None:
        self.variables, self.bounds, self.get_name = variables, bounds, get_name
        x0 = self.x0 = variables.initial.ravel()
        if bounds is not None:
            for i in np.flatnonzero(bounds.project(x0) != x0).tolist():
                raise ValueError(
                    f"the initial value {x0[i]} of {get_name(i)} is outside its bounds "
                    f"[{bounds.lower[i]}, {bounds.upper[i]}]"
                )

    @np.errstate(all="ignore")  # trial points may overflow
    def solve(
        self,
        residuals: Residuals,
        loss_name: str,
        f_scale: float,
        absolute_sigma: bool,
        max_iter: int,
        tol: float,
    ) -> LeastSquaresResult:
        """Minimize the cost of `residuals`. The other arguments are those of `least_squares`."""
        check_choice("loss", loss_name, ("linear", *LOSSES))
        check_count("max_iter", max_iter, 0)
        if not 0 < f_scale < math.inf:
            raise ValueError(f"f_scale must be positive and finite, not {f_scale}")
        if not 0 <= tol < 1:
            raise ValueError(f"tol must lie in [0, 1), not {tol}")
        loss = None if loss_name == "linear" else RobustLoss(loss_name, f_scale)
        residuals.nfev = residuals.njev = 0

        def evaluate(x: np.ndarray) -> Iterate | None:
            try:
                return make_iterate(x, residuals.compute_rows(x), loss)
            except np.linalg.LinAlgError:  # like NaN, this shortens the step
                return None

        with Stopwatch() as stopwatch:
            start = self._evaluate_start(residuals, loss)
            solver = TrustRegionSolver(evaluate, start, self.bounds, tol)
            trace = TraceBuilder(COLUMNS, self.variables.initial.shape)
            status, previous_x = None, self.x0
            while status is None:
                x, cost, rows, model = solver.iterate
                norms = compute_norm(model.gradient), compute_norm(x - previous_x)
                counts, previous_x = (residuals.nfev, residuals.njev, 0), x
                trace.add_point(x, (cost, *norms, *counts, stopwatch.get_elapsed_seconds()))
                if (status := solver.step(trace.step_count < max_iter)) is None:
                    trace.add_step(solver.report)
        residuals.check_jacobian(x, self.bounds)
        if status == "converged" and cost > 0 and not model.column_norms.any():
            status = "flat"

        lower, upper = self.bounds or np.full((2, x.size), np.nan)
        uncertainty = estimate_uncertainty(
            rows, model, loss, lower == upper, absolute_sigma, residuals.rank_tolerance
        )
        active_mask = np.where(x <= lower, -1, x >= upper)
        restore = self.variables.restore
        return LeastSquaresResult(
            x=restore(x),
            fun=cost,
            jac=restore(model.gradient),
            status=status,
            message=" ".join([MESSAGES[status], *self.describe_uncertainty(uncertainty)]),
            method="lm",
            nit=trace.step_count,
            nfev=residuals.nfev,
            njev=residuals.njev,
            nhev=0,
            seconds=stopwatch.get_elapsed_seconds(),
            trace=trace.build_trace(),
            compiled=residuals.compiled,
            fallback_reason=residuals.fallback_reason,
            residuals=rows[-1],
            jacobian=rows[:-1].T,
            covariance=uncertainty.covariance,
            standard_errors=restore(np.sqrt(uncertainty.covariance.diagonal())),
            undetermined=restore(uncertainty.undetermined),
            active_mask=restore(active_mask),
            degrees_of_freedom=uncertainty.degrees_of_freedom,
        )

    def _evaluate_start(self, residuals: Residuals, loss: RobustLoss | None) -> Iterate:
        x0 = self.x0
        if not (rows := residuals.compute_rows(x0)).size:
            raise ValueError("there are no residuals: the function returned an empty array")
        if (start := make_iterate(x0, rows, loss)) is not None:
            return start
        magnitudes = np.nan_to_num(abs(rows), nan=np.inf, posinf=np.inf)[::-1]
        row, i = np.unravel_index(magnitudes.argmax(), rows.shape)
        derivative = f"the derivative by {self.get_name(x0.size - int(row))} of " if row else ""
        raise ValueError(
            f"{derivative}residual {i} is {rows[::-1][row, i]} at the starting point {x0}. Start "
            "where the residuals, their derivatives and the squares of both are finite."
        )

    def describe_uncertainty(self, uncertainty: Uncertainty) -> list[str]:
        """Return a sentence for each reason why a standard error is infinite."""
        if names := [self.get_name(i) for i in uncertainty.undetermined.nonzero()[0].tolist()]:
            listed = ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
            return [
                f"The data cannot determine {listed}: other values fit equally well, so the "
                "standard errors are infinite. Remove or fix a redundant parameter, or add data."
            ]
        if np.isinf(uncertainty.covariance).any():
            return [
                "The residuals leave no degrees of freedom to estimate the noise, so the standard "
                "errors are infinite. Add data, raise f_scale for a robust loss, or pass "
                "absolute_sigma=True for a known noise level."
            ]
        return []
