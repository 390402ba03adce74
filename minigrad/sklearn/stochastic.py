"""Mini-batch solvers: a `Trainer`, with scikit-learn's schedules and stopping rules as a callback.

The trainer minimizes scikit-learn's objective divided by c (see `objective.py`). To take the same
steps, SGD's learning rate is multiplied by c, and Adam's ε is divided by it.
"""

import functools
import inspect
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .. import nn, optim
from ..autodiff import Tensor
from ..conversion import sum_of_squares
from ..sampling import sample_batches
from ..schedules import Schedule
from ..training.history import TrainingWarning
from ..training.trainer import Trainer
from .objective import Criterion, Samples, compute_penalty, get_linear_layers
from .state import MLPState, Weights

MAX_DENSE_SIZE = 2**24  # a larger sparse X, zeros included, is converted one batch at a time
MIN_ADAPTIVE_LR = 1e-6  # learning_rate="adaptive" stops instead of reducing a rate below this

type Batch = tuple[np.ndarray | tuple[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _WeightDecaySchedule(Schedule):
    """`value` divided by the size of the batch at step k. An epoch's last batch may be smaller."""

    value: float
    row_count: int
    batch_size: int
    first_step: int

    def at(self, k: np.ndarray) -> np.ndarray:
        batch_index = (k - self.first_step) % math.ceil(self.row_count / self.batch_size)
        remaining_rows = self.row_count - batch_index * self.batch_size
        return self.value / np.minimum(self.batch_size, remaining_rows)


@dataclass(frozen=True)
class _EpsilonSchedule(Schedule):
    """scikit-learn's Adam adds ε to √r before the bias correction, and `optim.Adam` after it. The
    two agree if the latter uses ε / √(1 - β₂ᵗ) at step t = k + 1."""

    epsilon: float
    beta_2: float

    def at(self, k: np.ndarray) -> np.ndarray:
        return self.epsilon / np.sqrt(1 - self.beta_2 ** (k + 1))


def get_optimizer_config(mlp: MLPState) -> tuple[type[optim.Optimizer], dict[str, Any]]:
    """Return the optimizer class and the hyperparameters that reproduce scikit-learn's steps."""
    optimizer_class, options = mlp._resolve_solver()
    scale = mlp._criterion.scale
    if "lr" in inspect.signature(optimizer_class).parameters:
        options["lr"] = mlp.learning_rate_init * (scale if optimizer_class is optim.SGD else 1)
    if optimizer_class is optim.SGD or "momentum" in options:
        nesterov = options.get("nesterov", not options.get("momentum") and mlp.nesterovs_momentum)
        options.update(momentum=mlp.momentum, nesterov=bool(nesterov and mlp.momentum))
    if optimizer_class in (optim.Adam, optim.AdamW):
        epsilon = _EpsilonSchedule(mlp.epsilon / scale, mlp.beta_2)
        options.update(betas=(mlp.beta_1, mlp.beta_2), eps=epsilon)
    return optimizer_class, options


class StochasticSolver:
    """The trainer of `mlp.model_`. It keeps the optimizer's state between `partial_fit` calls."""

    def __init__(self, mlp: MLPState, seed: int) -> None:
        self.config = optimizer_class, options = get_optimizer_config(mlp)
        layers = get_linear_layers(mlp.model_)
        groups = [{"params": [getattr(x, name) for x in layers]} for name in ("weight", "bias")]
        optimizer = optimizer_class(groups, **options)
        if "weight_decay" in optimizer.defaults:
            optimizer.weight_decay = 0
        self.trainer = Trainer(mlp.model_, optimizer, mlp._criterion.loss, seed=seed, metrics=())

    def continue_from(self, old: Trainer) -> None:
        """Take over the progress and the optimizer's state of another trainer of the same model."""
        trainer, optimizer = self.trainer, self.trainer.optimizer
        trainer.epoch, trainer.steps = old.epoch, old.steps
        optimizer.state, optimizer.steps = old.optimizer.state, old.optimizer.steps
        if "lr" in optimizer.defaults:
            optimizer.lr = old.optimizer.lr

    def fit(self, mlp: MLPState, training: Samples, validation: Samples | None, epochs: int) -> str:
        """Train for at most `epochs` epochs. With `early_stopping`, restore the best weights.

        Returns:
            "converged", "max_iter", "diverged" or "interrupted".
        """
        trainer, row_count = self.trainer, len(training.y)
        if mlp.batch_size != "auto" and mlp.batch_size > row_count:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size: "
                f"batch_size={mlp.batch_size} is clipped to {row_count}",
                stacklevel=5,
            )
        size = min(200 if mlp.batch_size == "auto" else int(mlp.batch_size), row_count)
        trainer.batch_size, trainer.shuffle = size, bool(mlp.shuffle)
        self._configure_penalty(mlp, training, size)

        is_large = sparse.issparse(training.X) and math.prod(training.X.shape) > MAX_DENSE_SIZE
        data = [lambda: self._iterate_batches(training, size)] if is_large else _to_batch(training)
        monitor = _EpochMonitor(mlp, training, validation)
        with warnings.catch_warnings(action="ignore", category=TrainingWarning):
            history = trainer.fit(*data, epochs=epochs, callbacks=[monitor], progress=False)  # type: ignore[misc]
        if monitor.best_weights:
            mlp._load_weights(monitor.best_weights)
        statuses, reason = {"callback": "converged", "epochs": "max_iter"}, str(history.stop_reason)
        return statuses.get(reason, reason)

    def _configure_penalty(self, mlp: MLPState, training: Samples, batch_size: int) -> None:
        """Apply the penalty as weight decay if W is known in advance, since that adds no kernel to
        the step. With sample weights W depends on the batch, so it is part of the objective."""
        trainer, optimizer, criterion = self.trainer, self.trainer.optimizer, mlp._criterion
        weight_group, alpha = optimizer.param_groups[0], mlp.alpha
        has_weight_decay = "weight_decay" in optimizer.defaults
        needs_objective = training.sample_weight is not None or not has_weight_decay
        if isinstance(optimizer, optim.AdamW):
            weight_group["weight_decay"], alpha = alpha, 0
        elif not needs_objective:
            weight_group["weight_decay"] = _WeightDecaySchedule(
                alpha / criterion.scale, len(training.y), batch_size, optimizer.steps
            )
        elif has_weight_decay:
            weight_group["weight_decay"] = 0
        if needs_objective:
            if getattr(trainer.objective, "args", None) != (criterion, alpha):
                trainer.objective = functools.partial(_compute_objective, criterion, alpha)
        elif trainer.objective is not None:
            trainer.objective = None

    def _iterate_batches(self, training: Samples, batch_size: int) -> Iterator[Batch]:
        trainer, row_count = self.trainer, len(training.y)
        shuffled = sample_batches(row_count, batch_size, trainer.seed, first_epoch=trainer.epoch)
        for start in range(0, row_count, batch_size):
            rows = next(shuffled) if trainer.shuffle else slice(start, start + batch_size)
            yield _to_batch(training.take(rows))


def _to_batch(samples: Samples) -> Batch:
    """Pass the sample weights as a second input: `Trainer` would rescale its `sample_weight`."""
    X, y, sample_weight = samples.to_dense()
    return (X if sample_weight is None else (X, sample_weight)), y


def _compute_objective(
    criterion: Criterion, alpha: float, model: nn.Sequential, *batch: Tensor
) -> Tensor:
    """The gradient is that of L + penalty/c. The value times `reported_scale` is `loss_`."""
    X, y, sample_weight = batch[0], batch[-1], batch[1] if len(batch) == 3 else None
    penalty = compute_penalty(model, alpha, X, sample_weight)
    objective = criterion.compute_loss(model(X), y, sample_weight) + penalty / criterion.scale
    if correction := 1 / criterion.reported_scale - 1 / criterion.scale:
        objective = objective + correction * penalty.detach()
    return objective


class _EpochMonitor:
    """A callback that logs each epoch and updates the learning rate. It stops the fit after more
    than `n_iter_no_change` consecutive epochs that improve by less than `tol`: in the training loss
    or, with `early_stopping`, in the validation score."""

    def __init__(self, mlp: MLPState, training: Samples, validation: Samples | None) -> None:
        self.mlp, self.row_count, self.validation = mlp, len(training.y), validation
        self.criterion = mlp._criterion
        self.min_loss = self.criterion.compute_min_loss(training.y)
        self.best_weights: Weights | None = None

    def __call__(self, trainer: Trainer) -> bool:
        mlp = self.mlp
        mlp._log_iteration(self._compute_reported_loss(trainer), self.row_count)
        improvement = math.nan if self.validation is None else mlp._log_validation(self.validation)
        if not mlp.early_stopping:
            best_loss = math.inf if mlp.best_loss_ is None else mlp.best_loss_
            improvement, mlp.best_loss_ = best_loss - mlp.loss_, min(best_loss, mlp.loss_)
        elif improvement > 0:
            self.best_weights = mlp._copy_weights()
        mlp._bad_epoch_count = 0 if improvement >= mlp.tol else mlp._bad_epoch_count + 1

        optimizer, scale = trainer.optimizer, self.criterion.scale
        schedule = mlp.learning_rate if type(optimizer) is optim.SGD else "constant"
        if schedule == "invscaling":
            optimizer.lr = scale * mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if mlp._bad_epoch_count <= mlp.n_iter_no_change:
            return False
        if schedule == "adaptive" and optimizer.lr / scale > MIN_ADAPTIVE_LR:
            optimizer.lr, mlp._bad_epoch_count = optimizer.lr / 5, 0
            return False
        return True

    def _compute_reported_loss(self, trainer: Trainer) -> float:
        history, scale = trainer.history, self.criterion.reported_scale
        if trainer.objective is not None:
            return scale * history.loss[-1]
        penalty = 0.0
        if not isinstance(trainer.optimizer, optim.AdamW):
            squares = sum(map(sum_of_squares, self.mlp._get_weights()[0]))
            batch_count = history.steps / len(history.loss)
            penalty = self.mlp.alpha / 2 * squares * batch_count / self.row_count
        return scale * (history.loss[-1] - self.min_loss) + penalty
