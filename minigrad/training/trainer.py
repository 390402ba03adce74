"""`Trainer`: mini-batches, schedules, early stopping and checkpoints around any optimizer."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from .. import nn
from ..autodiff import Tensor, random
from ..checks import check_bool_or_auto, check_count
from ..nn.clipping import check_clip_threshold
from ..nn.embedding import EmbeddingIndexError
from ..nn.targets import TargetError
from ..optim import Optimizer
from ..recording import RecordCollector
from ..serialization import FilePath
from . import metrics as scoring
from .batches import Batches, Stream
from .categories import Categories, convert_categories
from .checkpointer import open_checkpoint
from .dataset import Dataset
from .dry_run import DryRun, check_extreme_rows
from .encoding import Encoding
from .fit_loop import FitLoop
from .history import History
from .inference import Inference
from .loss_probe import infer_task_without_targets
from .model_with_loss import LossFunction, ModelWithLoss
from .reading import Data, DataReader
from .snapshots import create_snapshot, restore_snapshot
from .step_runner import Coefficient, StepRunner
from .task_inference import Task

type Callback = Callable[[Trainer], object]


def _create_delegated_property(name: str) -> Any:
    def set_value(self: Trainer, value: Any) -> None:
        if value is not getattr(self._model_with_loss, name):
            self._model_with_loss.set_attribute(name, value)
            self.__setstate__({})  # discards the compiled code

    return property(lambda self: getattr(self._model_with_loss, name), set_value)


class Trainer:
    """Trains, evaluates and applies a model. See docs/training.md.

    Args:
        model: The module to train.
        optimizer: Any optimizer that holds parameters of `model`.
        loss: A function of (output, target).
        batch_size: The rows in a batch. None is all rows. "auto" is 32, or all rows for a
            full-batch optimizer.
        shuffle: Whether each epoch visits the rows in a new random order.
        seed: Determines the row order, the validation rows and the dropout masks.
        compile: "auto" compiles the step if the model and the loss are proven pure, and otherwise
            runs it in Python. True raises `CompilationError` instead. False never compiles.
        clip_grad_norm: A limit on the global norm of the gradient.
        metrics: Names, functions of the arrays (output, target), or a dict of those.
        objective: A function of (model, *batch), which replaces `loss`.
        classes: All class labels, in the order of the outputs. By default, the sorted text labels
            of the first `fit`.
        categories: For each categorical column of a data frame, by name, its values in the order
            of their indices. By default, the first `fit` finds those that feed an `Embedding`.

    Attributes:
        epoch, steps: The totals over all calls of `fit`.
        history: The result of the latest `fit`.
    """

    guarded_attributes = ("epoch", "model")  # compiled code may read these, and no others
    _coefficients: list[Coefficient]

    model, loss, objective, compile = map(
        _create_delegated_property, ("model", "loss", "objective", "compile")
    )

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        loss: LossFunction = nn.cross_entropy,
        batch_size: int | str | None = "auto",
        shuffle: bool = True,
        seed: int | None = None,
        compile: bool | str = "auto",
        clip_grad_norm: float | None = None,
        metrics: scoring.MetricsArgument = "auto",
        *,
        objective: LossFunction | None = None,
        classes: Sequence[Any] | None = None,
        categories: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"the model must be an nn.Module, not {model!r}")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"pass an optimizer such as optim.Adam(params), not {optimizer!r}")
        if not callable(function := loss if objective is None else objective):
            raise TypeError(f"the loss must be a function such as nn.mse_loss, not {function!r}")
        if objective is None and set(model.parameters()).isdisjoint(optimizer.params):
            raise ValueError("the optimizer holds none of this model's parameters")
        if batch_size != "auto":
            check_count("batch_size", batch_size, optional=True)
        if clip_grad_norm is not None:
            check_clip_threshold(clip_grad_norm)
            if optimizer.full_batch:
                raise ValueError(f"{type(optimizer).__name__} needs the true, unclipped gradient")
        self._model_with_loss = ModelWithLoss(model, loss, objective, compile)
        self._model_with_loss.refresh()
        self.optimizer, self.batch_size, self.shuffle = optimizer, batch_size, shuffle
        self.clip_grad_norm, self.metrics = clip_grad_norm, scoring.resolve_metrics(metrics)
        self.seed = int(random.generate_key()[0] if seed is None else seed)
        if classes is not None and len(set(classes)) < len(classes):
            raise ValueError(f"the classes must be distinct, not {list(classes)}")
        self._encoding = Encoding(None if classes is None else np.asarray(classes))
        self._encoding.categories = convert_categories(categories)
        self.history, self.epoch, self.steps, self._stopping = History(), 0, 0, False
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inference": None, "_step_runner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_task" in state:  # pickled by 0.1.0
            state["_model_with_loss"] = state.pop("_task")
            del state["_stepper"], state["_stepper_key"]
        vars(self).update({"_coefficients": [], **vars(self), **state})
        self._inference = Inference(self._model_with_loss)
        self._step_runner = StepRunner(self._model_with_loss)

    @property
    def classes(self) -> np.ndarray | None:
        """The label of each output, or None if the labels are class indices."""
        return None if self._encoding.classes is None else self._encoding.classes.copy()

    @property
    def categories(self) -> Categories:
        """The values of each categorical column, in the order of their indices."""
        return {name: list(values) for name, values in (self._encoding.categories or {}).items()}

    @property
    def program(self) -> str:
        """The kernel calls of the compiled step, one on each line."""
        return str(self._step_runner)

    @property
    def _seeds(self) -> dict[str, int]:
        return _derive_seeds(self.seed)

    def add_coefficient(self, schedule: Callable[[int], float]) -> Tensor:
        """Return a scalar Tensor that holds `schedule(k)` during step k, for the model or the loss
        to use. Unlike a number that a callback changes, it needs no new trace.

        Args:
            schedule: A function of `steps`, such as one of `minigrad.schedules`.

        Raises:
            TypeError: `schedule` is not callable.
        """
        if not callable(schedule):
            raise TypeError(f"schedule must be a function of the step number, not {schedule!r}")
        self._model_with_loss.refresh()
        tensor = Tensor(float(schedule(self.steps)), dtype=self._model_with_loss.dtype)
        self._coefficients.append(Coefficient(tensor, schedule))
        return tensor

    # Training

    def fit(
        self,
        X: Data,
        y: Data = None,
        epochs: int | None = None,
        validation: Data = None,
        patience: int | None = None,
        eval_every: int | None = None,
        min_delta: float = 0,
        monitor: str = "loss",
        callbacks: Callback | Iterable[Callback] = (),
        record: Sequence[str] = (),
        checkpoint: FilePath | None = None,
        resume: bool = False,
        progress: bool | str = "auto",
        *,
        sample_weight: Data = None,
        max_steps: int | None = None,
        record_every: int = 1,
        maximize: bool | None = None,
    ) -> History:
        """Train the model, continuing from the current weights and optimizer state.

        Args:
            X: An array or a data frame; a tuple of those for several inputs; or, without `y`, an
                iterable of batches.
            y: The targets, with a row for each row of `X`.
            epochs: The number of further epochs (10 by default), or with `resume` the total.
            validation: A fraction of the rows to hold out, a pair (X, y), or an iterable of
                batches.
            patience: Stop after this many consecutive evaluations without an improvement, and
                restore the best weights.
            eval_every: The steps between evaluations. By default, one epoch.
            min_delta: The change of `monitor` that an improvement must exceed.
            monitor: "loss", or the name of a metric.
            callbacks: Functions of the trainer, called after each evaluation (or epoch).
            record: The names of the quantities to store in `history.records`.
            checkpoint: A file that is written after each evaluation and epoch.
            resume: Whether to continue from `checkpoint`, if it exists.
            progress: Whether to show a progress bar. "auto" does on a terminal or in a notebook.
            sample_weight: A non-negative weight for each row.
            max_steps: A limit on the number of steps.
            record_every: The steps between records.
            maximize: Whether a higher `monitor` is better. Required for a user's metric.

        Returns:
            The history of this call.

        Raises:
            ValueError: An argument or a value in the data is invalid. No weight has changed.
        """
        check_count("epochs", epochs, 0, optional=True)
        check_count("max_steps", max_steps, 0, optional=True)
        check_count("patience", patience, optional=True)
        check_count("eval_every", eval_every, optional=True)
        if validation is None and (patience is not None or monitor != "loss"):
            raise ValueError(
                "patience and monitor need validation data: pass validation=0.2, for example"
            )
        if resume and checkpoint is None:
            raise ValueError("resume=True needs the checkpoint to resume")
        if not 0 <= min_delta < math.inf:
            raise ValueError(f"min_delta must be finite and not negative, not {min_delta}")
        check_bool_or_auto("progress", False if progress is None else progress)
        callbacks = [callbacks] if callable(callbacks) else list(callbacks)
        if not all(map(callable, callbacks)):
            raise TypeError(f"a callback is a function of the trainer, but these are {callbacks}")
        if not self.optimizer.trainable():
            raise ValueError("every parameter of the optimizer is frozen")
        if epochs is None:
            epochs = 1 if isinstance(X, Iterator) else 10 if max_steps is None else None
        elif epochs > 1 and isinstance(X, Iterator):
            raise ValueError("a generator lasts one epoch: pass the function that makes it")

        # The trainer's state changes only after all checks have passed.
        with nullcontext() if checkpoint is None else open_checkpoint(checkpoint, resume) as file:
            saved = file and file.get_seed_and_encoding()
            seed, encoding = saved or (self.seed, self._encoding.copy())
            seeds = _derive_seeds(seed)
            self._model_with_loss.refresh()
            reader = DataReader(self._model_with_loss, encoding, is_training=True)
            data = reader.read_data(X, y, sample_weight)
            data, validation_data = reader.split_validation(data, validation, seeds["split"])
            names = {p: name for name, p in self.model.named_parameters()} if record else {}
            fit_loop = FitLoop(
                self,
                self._create_batches(data, seeds["order"]),
                validation_data,
                RecordCollector(record, record_every, lambda: self.optimizer, names),
                math.inf if epochs is None else epochs,
                math.inf if max_steps is None else max_steps,
                patience,
                eval_every,
                min_delta,
                monitor := monitor.removeprefix("val_"),
                self._is_maximized(monitor, maximize, validation_data),
                callbacks,
            )
            with self._enter_training_mode():
                if file is not None:
                    file.attach(fit_loop)
                self.seed, self._encoding = seed, encoding
                self.history, self._stopping = fit_loop.history, False
                return self._run_fit_loop(fit_loop, progress)

    def stop(self) -> None:
        """End the run, from a callback or another thread."""
        self._stopping = True

    @contextmanager
    def _enter_training_mode(self) -> Iterator[None]:
        """If the model is in training mode already, a layer in evaluation mode keeps that mode."""
        if not (was_training := self.model.training):
            self.model.train()
        try:
            yield
        finally:
            if not was_training:
                self.model.eval()

    def _run_fit_loop(self, fit_loop: FitLoop, progress: bool | str) -> History:
        """User code raises for an invalid label only at its batch, so undo the earlier steps."""
        batches = fit_loop.batches
        if self._model_with_loss.is_builtin or isinstance(batches, Stream):
            return fit_loop.run_loop(progress)
        snapshot, counters = create_snapshot(self.model, self.optimizer), (self.epoch, self.steps)
        try:
            return fit_loop.run_loop(progress)
        except TargetError, EmbeddingIndexError:
            if len(fit_loop.history.loss) <= 1:
                restore_snapshot(self.model, self.optimizer, snapshot)
                self.epoch, self.steps = counters
            # Raise the error again, with the row's index in the data instead of the batch.
            dry_run = DryRun(self._model_with_loss, batches.data)
            check_extreme_rows(dry_run.compute_loss, batches.data.arrays)
            raise

    def _create_batches(self, data: Dataset | Stream, seed: int) -> Batches | Stream:
        if isinstance(data, Stream):
            return data
        size: Any = self.batch_size
        if size == "auto":
            size = None if self.optimizer.full_batch else 32
        return Batches(data, size, seed if self.shuffle else None)

    def _is_maximized(
        self, monitor: str, maximize: bool | None, validation: Dataset | Stream | None
    ) -> bool:
        if monitor != "loss":
            names = list(self._inference.compute_scores(validation or (), self.metrics))
            if monitor not in names:
                raise ValueError(f"monitor must be one of {names}, not {monitor!r}")
        if maximize is None and monitor not in scoring.HIGHER_IS_BETTER:
            raise ValueError(f"monitor={monitor!r} needs maximize=True or maximize=False")
        return scoring.HIGHER_IS_BETTER[monitor] if maximize is None else maximize

    def _get_step_runner(self) -> StepRunner:
        """Return the step runner, once it has seen any change that other code has made."""
        self._model_with_loss.refresh()
        self._step_runner.configure(self.optimizer, self.clip_grad_norm, self._coefficients)
        return self._step_runner

    # Inference

    def evaluate(self, X: Data, y: Data = None, *, sample_weight: Data = None) -> dict[str, float]:
        """Return the "loss" and the `metrics`: by default "accuracy", or "rmse" and "r2".

        Args:
            X, y, sample_weight: The data, in any form that `fit` accepts.

        Raises:
            ValueError: A value in the data is invalid.
        """
        with self._inference.lock:  # checking the data switches the model's mode too
            self._model_with_loss.refresh()
            reader = DataReader(self._model_with_loss, self._encoding.copy())
            return self._inference.compute_scores(
                reader.read_data(X, y, sample_weight), self.metrics
            )

    def predict(self, X: Data) -> np.ndarray:
        """Return the model's outputs, with shape (N,) after a fit to a 1-D regression target.

        Args:
            X: An array or a data frame, or a tuple of those for several inputs.

        Raises:
            ValueError: A value in `X` is invalid, or its columns differ from those of the first
            fit.
        """
        output = self._inference.predict(X, self._encoding)
        return output[:, 0] if self._encoding.flat_target and output.shape[1:] == (1,) else output

    def predict_proba(self, X: Data) -> np.ndarray:
        """Return the probability of each class: the softmax of the outputs, a sigmoid for each
        independent logit, or two columns for a single logit.

        Raises:
            ValueError: The loss is a regression loss, or does not determine the task.
        """
        with self._inference.lock:
            output = self._inference.predict(X, self._encoding)
            return scoring.compute_probabilities(*self._get_logits(X, output, needs_task=True))

    def predict_labels(self, X: Data) -> np.ndarray:
        """Return the most probable class of each row, as its label in `classes` if that is set.
        Independent logits give 0 or 1 each.

        Raises:
            ValueError: The loss is a regression loss, or does not determine the task.
        """
        classes = np.array([-1, 1]) if self._encoding.signed_labels else self._encoding.classes
        parts, inference = [], self._inference
        with inference.lock:
            is_small = type(X) is np.ndarray and len(X) <= 256  # `predict` has a fast path for it
            for output in (
                [inference.predict(X, self._encoding)]
                if is_small
                else inference.iterate_outputs(X, self._encoding)
            ):
                logits, task = self._get_logits(X, output, needs_task=classes is None)
                independent = task.type == "binary" and not task.is_one_vs_rest
                parts.append(scoring.predict_classes(logits, independent, task.class_axis))
        indices = np.concatenate(parts)
        return indices if classes is None else classes[indices]

    def _get_logits(self, X: Data, output: np.ndarray, needs_task: bool) -> tuple[np.ndarray, Task]:
        model_with_loss, classes = self._model_with_loss, self._encoding.classes
        if (task := model_with_loss.task).type is None and not model_with_loss.has_seen_targets:
            data = self._encoding.copy().encode(model_with_loss, X)
            task = infer_task_without_targets(model_with_loss, data, output.shape[1:])
            model_with_loss.task = task
        if task.type == "regression":
            raise ValueError("the loss is a regression loss, which has no classes: use predict")
        if task.type is None and needs_task and not scoring.has_one_column(output):
            raise ValueError(
                f"the loss does not determine whether the outputs, of shape {output.shape}, are "
                "softmax logits or independent logits. Call nn.cross_entropy or "
                "nn.binary_cross_entropy_with_logits on all outputs in the loss, or apply "
                "mg.softmax or mg.sigmoid to predict(X)."
            )
        is_multilabel = task.type == "binary" and not task.is_one_vs_rest
        if classes is not None and output.ndim > 1 and not is_multilabel:  # drop unused outputs
            output = output[(slice(None),) * task.class_axis + (slice(len(classes)),)]
        return task.compute_logits(output), task


@functools.lru_cache(maxsize=8)
def _derive_seeds(seed: int) -> dict[str, int]:
    """Return independent seeds for the row order, the noise and the validation split."""
    words = np.random.SeedSequence(seed).generate_state(3, np.uint64)
    return dict(zip(("order", "noise", "split"), words.tolist()))
