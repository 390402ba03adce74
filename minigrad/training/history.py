"""The result of `Trainer.fit`."""

from dataclasses import dataclass, field
from typing import ClassVar

lazy from matplotlib.axes import Axes

from ..recording import Records
lazy from ..plot import learning_curves


class TrainingWarning(UserWarning):
    """A run ended early, because it diverged or was interrupted."""


@dataclass(repr=False)
class History:
    """The losses, scores and outcome of one `fit`. Steps count from its start, and a partial
    last epoch counts as an epoch."""

    guarded_attributes: ClassVar = ()  # compiled code may read none

    # For each epoch
    loss: list[float] = field(default_factory=list)  # the batches' mean, weighted by rows
    epoch_steps: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # cumulative, excluding compilation
    work: list[int] = field(default_factory=list)  # cumulative derivative evaluation count

    # For each evaluation
    val_loss: list[float] = field(default_factory=list)
    val_steps: list[int] = field(default_factory=list)
    val_metrics: dict[str, list[float]] = field(default_factory=dict)

    steps: int = 0
    best_step: int | None = None
    # "epochs", "max_steps", "patience", "callback", "stalled", "diverged", "interrupted" or "error"
    stop_reason: str | None = None
    message: str = ""
    compiled: bool = False  # whether the steps ran as compiled code
    fallback_reason: str | None = None  # if they could not: the file, the line and the cause
    records: Records = field(default_factory=Records)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curves on `ax`, or on new axes, and return the axes."""
        return learning_curves(self, ax=ax)

    def __repr__(self) -> str:
        parts = [f"epochs={len(self.loss)}", f"steps={self.steps}"]
        parts += [f"{k}={v[-1]:.4g}" for k in ("loss", "val_loss") if (v := getattr(self, k))]
        parts += [f"{k}={getattr(self, k)!r}" for k in ("best_step", "stop_reason", "compiled")]
        return f"History({', '.join(parts)})"


def exceeds_first_loss(loss: float, first: float) -> bool:
    """Return whether `loss` exceeds a nonzero `first` loss by more than 1000 |first|."""
    return bool(first and loss > first + 1000 * abs(first))
