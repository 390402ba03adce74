"""A log of the calls to losses and some layers, by which `Trainer` inspects user code."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..autodiff import Tensor

type TaskType = Literal["multiclass", "binary", "hinge", "regression"]


class LossCall(NamedTuple):
    """The arguments of one call to a built-in loss."""

    task_type: TaskType
    output: Tensor
    target: Tensor
    takes_probabilities: bool = False  # instead of logits
    ignore_index: int | None = None


@dataclass
class CallLog:
    losses: list[LossCall] = field(default_factory=list)
    # For each class-weighted cross-entropy: its reduction, and the weight of each target's class.
    class_weights: list[tuple[str, Tensor]] = field(default_factory=list)
    # One for each call of a recurrent layer, or of an attention layer whose first axis is time.
    sequence_lengths: list[int] = field(default_factory=list)
    indices: list[Tensor] = field(default_factory=list)  # the inputs of `embedding` and `one_hot`


active_log: ContextVar[CallLog | None] = ContextVar("active_log", default=None)


@contextmanager
def log_calls() -> Iterator[CallLog]:
    """Collect the calls that the current thread makes within the block."""
    with active_log.set(log := CallLog()):
        yield log
