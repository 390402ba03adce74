"""Callbacks. A callback is any function of the trainer; returning True stops the run."""

from dataclasses import asdict
from typing import Any

from ..schedules import factor_of, scaled
from .checkpoint import rename_version_1_keys
from .early_stopping import EarlyStopping
from .trainer import Trainer


class ReduceOnPlateau:
    """Reduce the learning rate when the validation loss, or else the training loss, plateaus.

    Args:
        factor: Multiplies the learning rate, or every value of a schedule. In (0, 1).
        patience: The number of consecutive evaluations without improvement before a reduction.
        min_delta: The decrease of the loss that an improvement must exceed.
        min_lr: The lower bound of a constant learning rate.
    """

    def __init__(
        self, factor: float = 0.1, patience: int = 10, min_delta: float = 0.0, min_lr: float = 0.0
    ) -> None:
        if not 0 < factor < 1 or patience < 1:
            raise ValueError(
                f"factor must lie in (0, 1) and patience be at least 1, not {factor} and {patience}"
            )
        self.factor, self.patience, self.min_lr = factor, patience, min_lr
        self.early_stopping = EarlyStopping(min_delta)
        self.last_epoch: int | None = None  # the last epoch whose training loss was counted

    def __call__(self, trainer: Trainer) -> None:
        optimizer, history = trainer.optimizer, trainer.history
        if any(group.get("lr") is None for group in optimizer.param_groups):
            raise ValueError(f"{type(optimizer).__name__} has no learning rate to reduce")
        if not history.val_loss and (not history.loss or self.last_epoch == trainer.epoch):
            return  # `eval_every` caused a call within an epoch, so there is no new loss
        self.last_epoch = trainer.epoch
        self.early_stopping.update((history.val_loss or history.loss)[-1])
        if self.early_stopping.bad_evaluation_count >= self.patience:
            self.early_stopping.bad_evaluation_count = 0
            for group in optimizer.param_groups:
                lr = group["lr"]
                if callable(lr):
                    group["lr"] = scaled(lr, factor_of(lr) * self.factor)
                else:
                    group["lr"] = max(lr * self.factor, min(lr, self.min_lr))

    def state_dict(self) -> dict[str, Any]:
        """Return the counters. A checkpoint saves every callback that has this method."""
        return {"early_stopping": asdict(self.early_stopping), "last_epoch": self.last_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the counters from `state`, a result of `state_dict`."""
        state = rename_version_1_keys(state)
        self.early_stopping = EarlyStopping(**rename_version_1_keys(state["early_stopping"]))
        self.last_epoch = state["last_epoch"]
