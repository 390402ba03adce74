"""Many local searches from random starts, for functions with more than one minimum."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import random
from ..checks import check_count
from ..optim.linear_system import to_finite_float64
from ..optim.registry import Method
from ..optim.result import Result
from .driver import minimize
from .objectives import Function


@dataclass(repr=False, eq=False)
class MultiStartResult(Result):
    """The best run's result, and every run in the order of the starts."""

    runs: list[Result]

    def minima(self, rtol: float = 1e-4) -> list[Result]:
        """Return one successful run for each distinct minimizer, lowest first. Two points are the
        same if they agree within `rtol` times each variable's range over the starts."""
        atol = rtol * np.ptp([run.trace.x[0] for run in self.runs], axis=0)
        distinct: list[Result] = []
        for run in sorted((run for run in self.runs if run.success), key=lambda run: run.fun):
            if not any(np.allclose(run.x, other.x, rtol=1e-6, atol=atol) for other in distinct):
                distinct.append(run)
        return distinct


def multi_start(
    f: Function,
    bounds: ArrayLike | None = None,
    method: Method = "lbfgs",
    *,
    starts: int | ArrayLike = 20,
    constrained: bool = False,
    seed: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> MultiStartResult:
    """Run `minimize` from several starting points.

    Args:
        f, method: as for `minimize`.
        bounds: a (low, high) pair for each variable; by default `f.bounds`. The starts are drawn
            within them.
        starts: the number of points to draw uniformly within `bounds`, or the points themselves.
        constrained: whether `bounds` also constrain the runs, as in `minimize`.
        seed: seeds the starting points and the runs.
        executor: distributes the runs over threads, processes or a cluster, with the same results.
        **options: passed to `minimize`.

    Returns:
        The result with the lowest f, with every result in its `runs`.

    Raises:
        TypeError, ValueError: if `bounds` or `starts` is missing or invalid.

    >>> from minigrad import problems
    >>> len(multi_start(problems.Himmelblau(), [(-5, 5), (-5, 5)], seed=0).minima())
    4
    """
    generator = np.random.default_rng(random.generate_key() if seed is None else seed)
    bounds = getattr(f, "bounds", None) if bounds is None else bounds
    if constrained:
        options["bounds"] = bounds
    if np.ndim(starts) == 0:
        check_count("starts", start_count := cast(int, starts))
        if bounds is None:
            raise TypeError("multi_start needs bounds to draw the starts from, or a list of starts")
        box = to_finite_float64(bounds, "bounds")
        if box.shape[-1:] != (2,) or np.any(box[..., 0] > box[..., 1]):
            raise ValueError(f"bounds must hold a pair (low, high) for each variable, not {bounds}")
        points = generator.uniform(box[..., 0], box[..., 1], (start_count, *box.shape[:-1]))
    elif len(points := to_finite_float64(starts, "starts")) == 0:
        raise ValueError("starts is empty")
    seeds = generator.integers(2**63, size=len(points)).tolist()

    jobs = [partial(minimize, f, x0, method, seed=s, **options) for x0, s in zip(points, seeds)]
    if executor is None:
        runs = [job() for job in jobs]
    else:
        runs = [future.result() for future in list(map(executor.submit, jobs))]
    return MultiStartResult(**vars(_select_best_run(runs)), runs=runs)


def _select_best_run(runs: list[Result]) -> Result:
    """Return the run with the lowest f, or a successful one that ties with it to rounding."""
    lowest = min(runs, key=lambda run: run.fun if np.isfinite(run.fun) else np.inf)
    ties = [run for run in runs if run.success and run.fun - lowest.fun <= 1e-10 * abs(lowest.fun)]
    return min(ties, key=lambda run: run.fun, default=lowest)
