"""Runs one trial of `compare`, on a function or on a model."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..datasets.splitting import split_indices
from ..minimization import minimize
from ..nn import Module
from ..optim import Optimizer
from ..optim.optimizer import Params
from ..optim.registry import resolve_method
from ..problems import FiniteSum
from ..training.dataset import is_array_like
from ..training.trainer import Trainer
from .comparison import Trial
from .curves import Batching
from .isolation import fit_trainer, suppress_divergence_warnings

MINIMIZE_OPTIONS, TRAINER_OPTIONS, FIT_OPTIONS = (
    tuple(inspect.signature(consumer).parameters) for consumer in (minimize, Trainer, Trainer.fit)
)


def partition_options(settings: dict[str, Any], data: Any) -> list[dict[str, Any]]:
    """Return the options of `minimize`, or of `Trainer` and of `fit`; then the optimizer's."""
    remaining, partitions = dict(settings), []
    if "seed" in remaining:
        raise TypeError("compare does not take seed: pass seeds=[...]")
    if "checkpoint" in remaining:
        raise TypeError(
            "compare does not take checkpoint, which all runs would overwrite: use run.model"
        )
    for names in [MINIMIZE_OPTIONS] if data is None else [TRAINER_OPTIONS, FIT_OPTIONS]:
        partitions.append({name: remaining.pop(name) for name in names if name in remaining})
    return [*partitions, remaining]


def run_trial(
    f: Any,
    data: Any,
    trial: Trial,
    start: Any,
    get_trainer: Callable[[Trial, Module, Any], Trainer] | None = None,
) -> Trial:
    """Return `trial` with its result, or with the exception that it raised.

    Args:
        f, data: the function, or the data of a model; the other is None.
        trial: the method, its settings and the seed.
        start: x0, or the initial model, which is not modified.
        get_trainer: replaces `create_trainer`.
    """
    try:
        with suppress_divergence_warnings():
            if data is None:
                result = minimize(f, start, trial.method, seed=trial.seed, **trial.settings)
                return replace(trial, result=result, batching=_get_batching(f, trial.settings))
            trainer = (get_trainer or create_trainer)(trial, start, data)
            options = partition_options(trial.settings, data)[1]
            # A callback may have state, such as a counter, which trials must not share.
            options["callbacks"] = copy.deepcopy(options.get("callbacks", ()))
            history = fit_trainer(trainer, data, **options)
            batching = _get_trainer_batching(trainer, data, options.get("validation"))
            return replace(trial, result=history, model=trainer.model, batching=batching)
    except Exception as error:
        return replace(trial, error=error)


def create_trainer(trial: Trial, start: Module, data: Any) -> Trainer:
    """Return a new trainer for `trial`, with a copy of the model `start`."""
    model, options = copy.deepcopy(start), partition_options(trial.settings, data)[0]
    return Trainer(
        model, create_optimizer(trial, model.parameters(), data), seed=trial.seed, **options
    )


def create_optimizer(trial: Trial, params: Params, data: Any) -> Optimizer:
    factory, defaults = resolve_method(trial.method)
    return factory(params, **defaults | partition_options(trial.settings, data)[-1])


def _get_batching(f: Any, settings: dict[str, Any]) -> Batching | None:
    if not isinstance(f, FiniteSum):
        return None
    if (batch_size := settings.get("batch_size")) is None:
        return Batching(f.rows, f.rows)
    return Batching(f.rows, batch_size, settings.get("sampling") != "replacement")


def _get_trainer_batching(trainer: Trainer, data: Any, validation: Any) -> Batching | None:
    """Return the training rows and the batch size of a fit; None for an iterable of batches."""
    X, y = data[0], data[1] if len(data) > 1 else None
    X = X[0] if isinstance(X, tuple) else X
    if y is None and not is_array_like(X):
        return None
    row_count, size = len(X if y is None else y), trainer.batch_size
    if isinstance(validation, Real):
        row_count = len(split_indices(row_count, float(validation), np.random.default_rng(0))[0])
    if size == "auto":
        size = None if trainer.optimizer.full_batch else 32
    return Batching(row_count, int(size or row_count))
