"""`ModelWithLoss`: a model and a loss, as one function of a batch."""

import inspect
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import nn
from ..autodiff import Tensor, as_tensor
from ..autodiff.context import override_context
from ..autodiff.random import create_fixed_random_state
from ..checks import check_bool_or_auto
from ..compiler.purity import Guard, Roots, Snapshot
from ..kernels import host
from ..nn.losses import TASK_TYPES, divide_by_weight
from ..nn.observation import log_calls
from .builtins import find_builtin_loss, is_builtin_module
from .task_inference import Task

type LossFunction = Callable[..., Any]


class ModelWithLoss:
    """`refresh` derives the other attributes from the model and the loss. Call it after any of
    the user's code has run.

    `task` is known at once for a built-in loss. For a user's function, `DryRun` infers it.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: LossFunction,
        objective: LossFunction | None,
        compile: bool | str,
    ) -> None:
        self.model, self.loss, self.objective, self.compile = model, loss, objective, compile
        self._loss_guard: Guard | None = None
        self._model_guard: Guard | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelWithLoss, (self.model, self.loss, self.objective, self.compile)

    def set_attribute(self, name: str, value: object) -> None:
        """Replace the `model`, the `loss`, the `objective` or `compile`."""
        setattr(self, name, value)
        self._loss_guard = None

    @property
    def roots(self) -> Roots:
        """The user's objects that a step calls."""
        return {"model": self.model, "loss": self.loss, "objective": self.objective}

    def refresh(self) -> None:
        is_same_loss = self._loss_guard is not None and self._loss_guard.holds()
        if is_same_loss and self._model_guard is not None and self._model_guard.holds():
            return
        check_bool_or_auto("compile", self.compile)
        self._loss_guard = _create_guard([self.loss, self.objective])
        self._model_guard = _create_guard(self.model.modules())
        self.dry_run_cache: dict[tuple[object, ...], Any] = {}  # by query and data signature

        loss = find_builtin_loss(self.loss) if self.objective is None else None
        self.loss_is_builtin = loss is not None
        if not is_same_loss:
            self.task = Task() if loss is None else Task(TASK_TYPES[loss], is_builtin=True)
            self.has_seen_targets = False  # whether `task` was inferred from real targets
        options = {"reduction": "mean", "weight": None, **get_loss_options(self.loss)}
        # Whether the loss of many rows is the mean of the losses of their subsets.
        self.is_row_mean = loss and options["reduction"] == "mean" and options["weight"] is None

        self.modules, self.buffers = self.model.modules(), self.model.buffers()
        self.model_is_builtin = all(map(is_builtin_module, self.modules))
        self.is_builtin = self.model_is_builtin and self.loss_is_builtin
        self.dtype = next((p.dtype for p in self.model.parameters()), np.dtype(np.float64))
        self.tracks_statistics = any(vars(m).get("track_running_stats") for m in self.modules)
        self.has_embedding = any(isinstance(m, nn.Embedding) for m in self.modules)
        first = next((m for m in self.modules if "weight" in vars(m)), None)
        self.takes_one_feature = self.model_is_builtin and getattr(first, "in_features", 0) == 1

        # User code sees inputs at full precision. So do the built-in layers that do not begin by
        # casting to the model's dtype: embeddings, and normalizations without weights.
        self._model_casts_inputs = self.model_is_builtin and not any(
            isinstance(m, nn.Embedding | nn.Standardize) or vars(m).get("weight", m) is None
            for m in self.modules
        )
        is_cast = self._model_casts_inputs and self.objective is None
        self.input_dtype = self.dtype if is_cast else np.dtype(np.float64)  # bounds valid inputs

    def may_compile(self) -> bool:
        return host.JIT_ENABLED and bool(self.compile)  # a script must run unchanged in a debugger

    # Functions of a batch, which has a Tensor for each array of the Dataset

    def compute_output(self, inputs: Sequence[Tensor]) -> Any:
        """Return the model's output for a batch of inputs."""
        return self.model(
            *map(self._cast_input if self.model_is_builtin else _widen_integers, inputs)
        )

    def batch_loss(self, batch: Sequence[Tensor], inputs: int, weighted: bool) -> Tensor:
        """Return the loss of `batch`, whose first `inputs` Tensors are the model's inputs."""
        if self.objective is None:
            return self.compute_loss(self.compute_output(batch[:inputs]), *batch[inputs:])
        return self.call_objective(self.model, batch, inputs, weighted)

    def call_objective(
        self, model: nn.Module, batch: Sequence[Tensor], inputs: int, weighted: bool
    ) -> Tensor:
        assert self.objective is not None
        stop = len(batch) - weighted
        return self.objective(
            model,
            *map(_widen_integers, batch[:inputs]),
            *map(self._widen_target, batch[inputs:stop]),
            *[weights.astype(self.dtype, copy=False) for weights in batch[stop:]],
        )

    def compute_loss(self, output: Any, target: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the loss of the model's `output`, with optional sample `weights`."""
        if not self.loss_is_builtin:
            target = self._widen_target(target)
        if weights is None:
            return self.loss(output, target)
        loss = self.loss.function() if isinstance(self.loss, nn.Loss) else self.loss
        if (reduction := inspect.signature(loss).parameters.get("reduction")) is None:
            raise TypeError('sample_weight needs a loss that takes reduction="none"')
        with log_calls() as log:
            losses = as_tensor(loss(output, target, reduction="none"))
        weights = weights.astype(losses.dtype, copy=False).reshape(-1, *[1] * (losses.ndim - 1))
        if reduction.default == "sum":
            return (losses * weights).sum()
        if reduction.default == "batchmean":
            return (losses * weights).sum() / len(losses)
        mean = (losses * weights).mean()
        if log.class_weights and not self.loss_is_builtin:  # it may take a plain mean itself
            with log_calls() as log:
                loss(output, target, reduction="mean")
        for logged_reduction, class_weights in log.class_weights:
            is_weighted_mean = self.loss_is_builtin or logged_reduction == "mean"
            if is_weighted_mean and class_weights.shape == losses.shape:
                # Divide by the mean class weight, as cross_entropy does, here over weighted rows.
                return divide_by_weight(mean * weights.mean(), (class_weights * weights).mean())
        return mean

    def _cast_input(self, x: Tensor) -> Tensor:
        """Cast an input of a built-in model once, where its layers would cast it anyway."""
        if x.dtype.kind == "f":
            return x.astype(self.dtype, copy=False) if self._model_casts_inputs else x
        return x.astype(self.dtype if x.dtype.itemsize < 4 else np.int64, copy=False)

    def _widen_target(self, target: Tensor) -> Tensor:
        """Boolean targets become 0 and 1, on which a loss can do arithmetic."""
        return (
            target.astype(self.dtype, copy=False)
            if target.dtype.kind == "b"
            else _widen_integers(target)
        )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Enter evaluation mode, with fixed noise, and restore each module's mode afterwards."""
        modes = [(module, module.training) for module in self.modules]
        stack = _saved_modes.setdefault(thread_id := threading.get_ident(), [])
        stack.append(modes)
        try:
            self.model.eval()
            noise = create_fixed_random_state()
            with (
                override_context(grad_enabled=False, update_buffers=False, random_state=noise),
                np.errstate(all="ignore"),
            ):
                yield
        finally:
            _restore_modes(modes)
            stack.pop()
            if not stack:
                del _saved_modes[thread_id]


type Modes = list[tuple[nn.Module, bool]]
_saved_modes: dict[int, list[Modes]] = {}  # of the open `evaluating` blocks, by thread


def _restore_modes(modes: Modes) -> None:
    for module, training in modes:
        module.training = training


def _restore_modes_after_fork() -> None:
    """The other threads do not exist in the child, so they never leave their blocks."""
    for thread_id in _saved_modes.keys() - {threading.get_ident()}:
        for modes in reversed(_saved_modes.pop(thread_id)):
            _restore_modes(modes)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_modes_after_fork)


def _create_guard(values: Sequence[object]) -> Guard:
    """Return a guard on `values` and all their attributes."""
    snapshot = Snapshot()
    for value in values:
        snapshot.add_object(value, "")
        snapshot.add_all_attributes(value)
    return snapshot.create_guard()


def _widen_integers(x: Tensor) -> Tensor:
    """Return integers as int64, in which `pixels - 128` does not wrap, and other data unchanged."""
    return x.astype(np.int64, copy=False) if x.dtype.kind in "iu" else x


def get_loss_options(loss: LossFunction) -> dict[str, Any]:
    return getattr(loss.function() if isinstance(loss, nn.Loss) else loss, "keywords", {})
