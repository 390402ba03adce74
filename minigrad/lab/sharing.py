"""Trials of a model that share compiled steps, and run on all cores.

Tracing a small model takes as long as training it. But weights and hyperparameters are inputs of
the compiled step, so a trainer can be reset in place and serve the next trial. The first trial of
each family shows whether that is safe: if its whole step compiled, then the user's code is proven
pure, and neither the order of the other trials nor their threads can change a result.
"""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..autodiff import Tensor, no_grad
from ..nn import Module
from ..optim import Optimizer
from ..runtime.parallel_map import map_in_threads
from ..schedules import Schedule
from ..training.train_step import is_rule_based
from ..training.trainer import Trainer
from .comparison import Trial
from .trials import create_optimizer, create_trainer, partition_options, run_trial

_PLAIN_TYPES = (bool, int, float, str, type(None), np.generic, np.dtype)


class TrialFamily:
    """Trials that differ only in their seed, initial weights and hyperparameters."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.is_shareable = False  # until a trial has shown it
        self._running_trainers: set[Trainer] = set()
        self._idle_trainers: list[Trainer] = []
        self._get_tensors = functools.cache(_get_tensors)

    def run_member(self, trial: Trial, start: Module) -> Trial:
        """Return `trial` with its result. Several threads may call this at once."""
        try:
            trainer, is_new = self._idle_trainers.pop(), False
        except IndexError:
            trainer, is_new = None, True

        def get_trainer(trial: Trial, start: Module, data: Any) -> Trainer:
            nonlocal trainer
            if trainer is None:
                trainer = create_trainer(trial, start, data)
            else:
                self._reset_trainer(trainer, trial, start)
            self._running_trainers.add(trainer)
            return trainer

        run = run_trial(None, self.data, trial, start, get_trainer)
        self._running_trainers -= {trainer}
        if trainer and run.error is None and (not is_new or _is_reusable(trainer, start)):
            run = replace(run, model=copy.deepcopy(run.model))
            self._idle_trainers.append(trainer)
            self.is_shareable = True
        return run

    def stop_trainers(self) -> None:
        for trainer in list(self._running_trainers):
            trainer.stop()

    def _reset_trainer(self, trainer: Trainer, trial: Trial, start: Module) -> None:
        with no_grad():
            for tensor, initial in zip(self._get_tensors(trainer.model), self._get_tensors(start)):
                tensor[...] = initial
        new_optimizer = create_optimizer(trial, trainer.optimizer.params, self.data)
        _reset_optimizer(trainer.optimizer, new_optimizer)
        trainer.seed, trainer.epoch, trainer.steps = int(trial.seed), 0, 0


def run_model_trials(
    trials: list[Trial], starts: dict[int, Module], data: Any, thread_count: int
) -> list[Trial]:
    """Return the trials with their results, which are those of `run_trial` on each in turn."""
    structures = {seed: _describe_structure(start) for seed, start in starts.items()}
    families: dict[object, TrialFamily] = {}
    runs, deferred = list(trials), []
    for index, trial in enumerate(trials):
        start = starts[trial.seed]
        if (key := _describe_step(trial, data)) is None:
            runs[index] = run_trial(None, data, trial, start)
            continue
        family = families.setdefault((key, structures[trial.seed]), TrialFamily(data))
        if family.is_shareable:
            deferred.append((index, family))
        else:
            runs[index] = family.run_member(trial, start)

    def run_deferred(job: tuple[int, TrialFamily]) -> None:
        index, family = job
        runs[index] = family.run_member(trials[index], starts[trials[index].seed])

    def stop_trainers() -> None:
        for family in families.values():
            family.stop_trainers()

    if 1 < thread_count <= len(deferred):  # with fewer, sharding each step uses the cores better
        map_in_threads(run_deferred, deferred, thread_count, stop_trainers)
    else:
        for job in deferred:
            run_deferred(job)
    return runs


def _describe_step(trial: Trial, data: Any) -> object:
    """Return a key that is equal for trials with the same compiled step; or None if the trial may
    run user code outside that step, which no trace has checked."""
    *options, _ = partition_options(trial.settings, data)
    others = {k: v for k, v in trial.settings.items() if k not in ("loss", "objective")}
    if not isinstance(trial.method, str) and not _is_builtin(trial.method):
        return None
    if "initial_velocity" in others or any(map(_may_run_user_code, [*data, *others.values()])):
        return None
    optimizer = create_optimizer(trial, [Tensor([0.0], True)], data)
    if not is_rule_based(optimizer):
        return None
    rule = optimizer.get_rule(optimizer.param_groups[0])[0]
    return type(optimizer), rule, *[(k, id(v)) for part in options for k, v in part.items()]


def _is_reusable(trainer: Trainer, start: Module) -> bool:
    """Return whether the last fit ran compiled, and changed only values that a reset restores. A
    layer that initializes itself at its first call, for example, changes an attribute too."""
    runner, model = trainer._step_runner, trainer.model
    if not runner.runs_chunks or _describe_structure(model) != _describe_structure(start):
        return False
    arrays = [x for state in trainer.optimizer.state.values() for x in state.values()]
    arrays += [x.array for x in _get_tensors(model)]
    return {id(x.array) for x in runner._written} <= set(map(id, arrays))


def _is_builtin(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("minigrad.")


def _may_run_user_code(value: Any) -> bool:
    """Return whether `value` is or contains a function, or an iterable that is not an array."""
    if isinstance(value, Schedule) and _is_builtin(type(value)):
        value = vars(value)
    if isinstance(value, list | tuple | dict):
        return any(map(_may_run_user_code, value.values() if isinstance(value, dict) else value))
    is_stream = hasattr(value, "__iter__") and not hasattr(value, "shape")
    return callable(value) or (is_stream and not isinstance(value, str))


def _describe_structure(model: Module) -> object:
    """Return a key that is equal for models that differ only in their Tensors' values. An
    attribute of an unknown type must be the same object."""
    indices = {id(x): index for index, x in enumerate([*model.modules(), *_get_tensors(model)])}

    def describe_value(value: Any) -> object:
        if id(value) in indices:
            is_tensor = isinstance(value, Tensor)
            return indices[id(value)], is_tensor and (value.shape, value.dtype, value.requires_grad)
        if type(value) in (list, tuple):
            return type(value), *map(describe_value, value)
        if type(value) is np.ndarray and value.dtype != object:
            return value.dtype, value.shape, value.tobytes()
        if type(value) is dict:
            return dict, *map(describe_value, value.items())
        return type(value), value if isinstance(value, _PLAIN_TYPES) else id(value)

    return tuple(
        (type(module), *[(name, describe_value(x)) for name, x in vars(module).items()])
        for module in model.modules()
    )


def _get_tensors(model: Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def _reset_optimizer(optimizer: Optimizer, new: Optimizer) -> None:
    """Make `optimizer` equal to `new`, and keep the arrays that its compiled step is bound to."""
    optimizer.defaults, optimizer.steps = new.defaults, 0
    optimizer.param_groups[0].update({name: new.param_groups[0][name] for name in new.defaults})
    for group in optimizer.fused_update.groups:
        group.advance_steps(-group.step_count)
    for state in optimizer.state.values():
        for name, value in state.items():
            if name == "step":
                state[name] = 0
            else:
                value[...] = 0
