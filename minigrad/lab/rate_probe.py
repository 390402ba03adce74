"""A learning-rate range test: take 50 to 100 steps with each candidate rate, and compare losses.

Since a schedule will decay the rate later, a larger rate is preferred as long as it is stable. The
suggestion is the largest stable rate whose loss is within one standard error of the lowest.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .. import curvature
from ..minimization import minimize
from ..nn import Module
from ..optim.linear_system import to_finite_float64
from ..training.trainer import Trainer
from .isolation import fit_trainer, override_seed, suppress_divergence_warnings
lazy from .. import plot


@dataclass(repr=False, eq=False)
class RateProbe:
    """The result of `probe_rates`."""

    rates: np.ndarray  # in ascending order
    losses: np.ndarray  # a row for each rate, a column for each step; infinite after divergence
    top_eigenvalue: float  # λmax of the Hessian at the starting point

    @property
    def limit(self) -> float:
        """2/λmax: the stability limit of plain gradient descent near the starting point."""
        return 2 / self.top_eigenvalue if self.top_eigenvalue > 0 else np.inf

    @property
    def _final_losses(self) -> np.ndarray:
        return self.losses[:, -max(self.losses.shape[1] // 5, 2) :]

    @property
    def scores(self) -> np.ndarray:
        """Each rate's mean loss over the last fifth of its steps."""
        return self._final_losses.mean(1)

    @property
    def _baseline_losses(self) -> np.ndarray:
        """The smallest rate's losses, which show the batch noise; only the first if it diverged."""
        row = self.losses[0]
        return row if (row <= row[0] + 10 * abs(row[0])).all() else row[:1]

    @property
    def instability_threshold(self) -> float:
        """The loss above which a rate is unstable: at least twice the baseline's maximum."""
        baseline = self._baseline_losses
        return float(baseline.max() + max(abs(baseline.max()), baseline[0] - self.scores.min()))

    @property
    def stable(self) -> np.ndarray:
        """For each rate, whether it and all smaller rates stayed below `instability_threshold` and
        ended no higher than the initial loss plus twice the batch noise. Above the best rate, one
        that makes less than a tenth of the best's progress is unstable too: it has killed the
        units, or oscillates without descending.
        """
        baseline = self._baseline_losses
        batch_noise = np.median(np.abs(np.diff(baseline))) if len(baseline) > 1 else 0.0
        initial_loss = baseline[: self._final_losses.shape[1]].mean()
        is_bounded = (self.losses <= self.instability_threshold).all(1)
        has_not_risen = self.scores <= initial_loss + 2 * batch_noise
        stable = np.logical_and.accumulate(is_bounded & has_not_risen)
        progress = np.where(stable, initial_loss - self.scores, 0)
        if progress[best := progress.argmax()] > 2 * batch_noise:
            stable[best:] = np.logical_and.accumulate(progress[best:] >= 0.1 * progress[best])
        return stable

    @property
    def best(self) -> float | None:
        """The stable rate with the lowest score, or None if no rate is stable."""
        return float(self.rates[self._best_index]) if self.stable.any() else None

    @property
    def _best_index(self) -> int:
        return int(np.argmin(np.where(self.stable, self.scores, np.inf)))

    @property
    def suggested(self) -> float | None:
        """The largest stable rate whose score is within one standard error of `best`, or None."""
        if not self.stable.any():
            return None
        # All candidates saw the same batches, so this is a paired comparison.
        excess = self._final_losses[self.stable] - self._final_losses[self._best_index]
        is_within_noise = excess.mean(1) <= excess.std(1) / np.sqrt(excess.shape[1])
        return float(self.rates[self.stable][is_within_noise][-1])

    def plot(self, against: str = "rate", **options: Any) -> Axes:
        """Call `plot.rate_probe(self, against, **options)`."""
        return plot.rate_probe(self, against, **options)

    def __repr__(self) -> str:
        lines = [f"{'rate':>9}  loss after {self.losses.shape[1]} steps"]
        for rate, score, stable in zip(self.rates, self.scores, self.stable):
            note = "suggested" if rate == self.suggested else "" if stable else "unstable"
            lines.append(f"{rate:9.2g}  {score:<10.4g}{note}".rstrip())
        return "\n".join([*lines, f"2/λmax at the start: {self.limit:.3g}"])


def probe_rates(
    target: Trainer | Callable[..., Any],
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    rates: Sequence[float] | None = None,
    steps: int = 100,
    **options: Any,
) -> RateProbe:
    """Try constant learning rates from the same start, on the same batches, and suggest one.

    >>> from minigrad import problems
    >>> probe = probe_rates(problems.Quadratic([1, 100]))
    >>> round(probe.suggested, 6), round(probe.limit, 6)
    (0.01, 0.02)

    Args:
        target: a `Trainer`, which is copied and left unchanged, or a function for `minimize`.
        X, y: the training data. For a function, `X` is its starting point.
        rates: the candidates. By default 1e-4 to 10, three per decade; the range is extended while
            the best rate is at one of its ends.
        steps: the number of steps for each candidate.
        **options: for a function, passed to `minimize`. `method` defaults to "sgd".

    Returns:
        A `RateProbe` with each rate's losses and the `suggested` rate.

    Raises:
        TypeError: if the trainer's optimizer has no learning rate.
        ValueError: if the initial loss is not finite, or no rate changes the loss.
    """
    if steps < 2:
        raise ValueError(f"steps must be at least 2, not {steps}")
    if isinstance(target, Module):
        raise TypeError("target must be a Trainer or a function: pass mg.Trainer(model, optimizer)")
    if rates is not None:
        rates = np.unique(to_finite_float64(rates, "rates")).tolist()
        if not rates or rates[0] <= 0:
            raise ValueError(f"rates must be positive numbers, not {rates}")
    prepare: Callable = _prepare_function if callable(target) else _prepare_trainer
    with suppress_divergence_warnings(), override_seed(0):
        compute_losses, compute_top_eigenvalue = prepare(target, (X, y), steps, options)
        get_row = functools.cache(lambda rate: _pad_losses(compute_losses(rate), steps))

        def run_probe(candidates: Sequence[float]) -> RateProbe:
            rows = np.array([get_row(rate) for rate in candidates])
            if not np.isfinite(rows[0, 0]):
                raise ValueError("the loss is NaN or infinite at the start, before any step")
            return RateProbe(np.array(candidates), rows, np.nan)

        probe = _search_rates(run_probe) if rates is None else run_probe(rates)
        probe.top_eigenvalue = compute_top_eigenvalue()
    return probe


def _search_rates(run_probe: Callable[[Sequence[float]], RateProbe]) -> RateProbe:
    """Extend the range of rates 10^(k/3) until the best rate is in its interior."""
    low, high = -12, 3
    for _ in range(12):
        probe = run_probe([10 ** (k / 3) for k in range(low, high + 1)])
        if probe.best in (None, probe.rates[0]) and np.ptp(probe.scores) != 0:
            low -= 6
        elif probe.suggested == probe.rates[-1]:
            high += 6
        else:
            break
    if (probe.losses == probe.losses[0]).all():
        raise ValueError("no rate changes the loss: the gradient is zero at the start")
    return probe


def _pad_losses(losses: np.ndarray, steps: int) -> np.ndarray:
    row = np.full(steps, np.inf)
    row[: len(losses)] = np.where(np.isfinite(losses), losses, np.inf)[:steps]
    return row


# The loss curve for a rate, and λmax at the starting point.
type ProbeFunctions = tuple[Callable[[float], np.ndarray], Callable[[], float]]


def _prepare_function(f: Any, data: tuple, steps: int, options: dict[str, Any]) -> ProbeFunctions:
    x0, y = data
    if y is not None:
        raise TypeError(
            'y applies only to a Trainer; for a function, write probe_rates(f, x0, method="sgd")'
        )
    options = {"method": "sgd", "seed": 0, "tol": 0, "max_iter": steps, **options}
    args = given if isinstance(given := options.get("args", ()), tuple) else (given,)

    def compute_top_eigenvalue() -> float:
        H = curvature.hessian(lambda x: f(x, *args), f.x0 if x0 is None else x0)
        return curvature.compute_top_eigenvalue(H.matvec, H.shape[0])

    return lambda rate: minimize(f, x0, lr=rate, **options).trace.loss, compute_top_eigenvalue


def _prepare_trainer(trainer: Trainer, data: tuple, steps: int, options: dict) -> ProbeFunctions:
    if options:
        raise TypeError(
            f"{next(iter(options))!r} applies only to a function: set it on the Trainer"
        )
    if "lr" not in trainer.optimizer.defaults:
        raise TypeError(f"{type(trainer.optimizer).__name__} has no learning rate (lr) to probe")

    def record_steps(name: str, max_steps: int, rate: float) -> np.ndarray:
        trainer_copy = copy.deepcopy(trainer)
        trainer_copy.optimizer.lr = rate
        return fit_trainer(trainer_copy, data, max_steps=max_steps, record=[name]).records[name]

    compute_losses = functools.partial(record_steps, "loss", steps)
    return compute_losses, lambda: float(record_steps("top_eigenvalue", 1, 0.0)[0])
