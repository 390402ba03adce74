"""`compare`: run a grid of optimizers, hyperparameters and seeds from the same starts."""

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import Tensor
from ..checks import check_count
from ..kernels.host import get_thread_count
from ..minimization.methods import make_optimizer
from ..nn import Module
from ..optim.registry import Method, get_method_name
from .comparison import Comparison, Trial
from .isolation import override_seed, suppress_divergence_warnings
from .sharing import run_model_trials
from .trials import partition_options, run_trial

# Options for which a list is a single value, not a grid of values.
LIST_OPTIONS = (
    "args", "bounds", "callbacks", "classes", "initial_velocity", "metrics", "record",
    "sample_weight", "validation",
)  # fmt: skip

type Methods = Method | Sequence[Method] | Mapping[Method, Mapping[str, Any]]


def compare(
    problem: Callable[..., Any],
    methods: Methods,
    *,
    x0: ArrayLike | Callable[[np.random.Generator], ArrayLike] | None = None,
    data: tuple[Any, ...] | None = None,
    seeds: int | Sequence[int] = 1,
    executor: Executor | None = None,
    threads: int | None = None,
    **options: Any,
) -> Comparison:
    """Run every method, with every combination of its settings, once for each seed.

    >>> from minigrad import problems
    >>> methods = {"sgd": {"lr": [0.05, 0.15, 0.5]}, "cg": {}}
    >>> comparison = compare(problems.Quadratic([1, 10]), methods, max_iter=500)
    >>> [run.status for run in comparison.runs]
    ['converged', 'converged', 'diverged', 'converged']

    Args:
        problem: a function for `minimize`. With `data`, a model for `Trainer`: a factory, which is
            called once for each seed, or a Module, which is copied.
        methods: a list of method names (as in `minimize`) or optimizer classes, or a dict from each
            to its settings. A list among the settings is a grid of values. If the settings contain
            "method", the key is a custom label.
        x0: a function's start, or `x0(rng)` to draw one for each seed.
        data: `(X, y)` for a model.
        seeds: the number of seeds, or their values. For one seed, all methods get the same start,
            batches, dropout masks and validation rows.
        executor: distributes the runs over threads, processes or a cluster, with the same results.
        threads: how many compiled runs of a model may train at once, without an executor; by
            default one for each core. Pass 1 to compare the runs' seconds.
        **options: passed to `minimize`, or to `Trainer` and `fit`, or else to the optimizer. A
            method's settings override them. A list is a grid of values for every method.

    Returns:
        A `Comparison`. A run that diverges or raises is reported in it, and the others continue.

    Raises:
        TypeError, ValueError: before the first run, if a method or a hyperparameter is invalid.
        Exception: that of the first run, if every run raised.
    """
    check_count("threads", threads, optional=True)
    if isinstance(problem, Module) and data is None:
        raise TypeError("comparing on a model needs data=(X, y)")
    if data is not None and (x0 is not None or not isinstance(data, tuple | list)):
        raise TypeError("pass data=(X, y) for a model, or x0 for a function")
    seed_values = list(range(seeds) if isinstance(seeds, Integral) else seeds)  # type: ignore[arg-type]
    if not seed_values or len(set(seed_values)) < len(seed_values):
        raise ValueError(f"seeds must be a positive count or distinct numbers, not {seeds}")
    trials = expand_grid(methods, options)
    for trial in trials:  # validate all the hyperparameters before the first run
        hyperparameters = partition_options(trial.settings, data)[-1]
        hyperparameters.pop("initial_velocity", None)  # its shape is that of the real parameters
        make_optimizer(trial.method, Tensor([0.0], True), hyperparameters)

    # Create the starts in this process, so that they do not depend on the executor.
    starts = {seed: _create_start(problem, x0, data, seed) for seed in seed_values}
    trials = [replace(trial, seed=seed) for trial in trials for seed in seed_values]
    with suppress_divergence_warnings(), override_seed(0):
        if executor is None and data is not None:
            runs = run_model_trials(trials, starts, data, threads or get_thread_count())
        else:
            run_one = functools.partial(run_trial, problem if data is None else None, data)
            # After Ctrl-C, `Executor.map` cancels the queued trials.
            map_trials = map if executor is None else executor.map
            runs = list(map_trials(run_one, trials, [starts[trial.seed] for trial in trials]))

    failed = [run for run in runs if run.error is not None]
    if len(failed) == len(runs):
        raise failed[0].error  # type: ignore[misc]
    for run in failed:
        warnings.warn(f"{run.label}, seed {run.seed}, raised {run.error!r}", stacklevel=2)
    return Comparison(runs)


def expand_grid(methods: Methods, options: dict[str, Any]) -> list[Trial]:
    """Return a trial without a result for each combination of each method's settings."""
    trials = []
    if isinstance(methods, str) or callable(methods):
        methods = [methods]
    pairs: Any = methods.items() if isinstance(methods, Mapping) else [(m, {}) for m in methods]
    for key, overrides in pairs:
        if not isinstance(overrides, Mapping):
            raise TypeError(f'the settings of {key!r} must be a dict, such as {{"lr": [0.1, 1]}}')
        settings = dict(overrides)
        name = str(key) if "method" in settings else get_method_name(key)
        method = settings.pop("method", key)
        settings = options | settings
        grid = {n: values for n, values in settings.items() if _is_grid(n, values)}
        if empty := [n for n, values in grid.items() if len(values) == 0]:
            raise ValueError(f"{name} has no values of {empty[0]} to try")
        for values in itertools.product(*grid.values()):
            grid_values = dict(zip(grid, values))
            suffix = "".join(f" {n}={_format_value(v, grid[n])}" for n, v in grid_values.items())
            trials.append(Trial(name + suffix, name, method, settings | grid_values, grid_values))
    labels = [trial.label for trial in trials]
    if not trials or len(set(labels)) < len(labels):
        raise ValueError(f"methods must name at least one method, and each once, not {labels}")
    return trials


def _is_grid(name: str, value: Any) -> bool:
    return isinstance(value, list | range | np.ndarray) and name not in LIST_OPTIONS


def _format_value(value: Any, grid_values: Sequence[Any]) -> str:
    """Return an abbreviation of `value`, unless another of `grid_values` has the same one."""

    def abbreviate(v: Any) -> str:
        return f"{v:.3g}" if isinstance(v, float | np.floating) else getattr(v, "__name__", str(v))

    text = abbreviate(value)
    return text if list(map(abbreviate, grid_values)).count(text) == 1 else str(value)


def _create_start(problem: Any, x0: Any, data: Any, seed: int) -> Any:
    with override_seed(seed):
        if data is None:
            return x0(np.random.default_rng(seed)) if callable(x0) else x0
        model = problem if isinstance(problem, Module) else problem()
    if not isinstance(model, Module):
        raise TypeError(f"with data, problem must be or return an nn.Module, not {model!r}")
    return model
