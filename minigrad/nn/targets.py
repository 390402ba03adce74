"""The conversion and validation of the losses' targets and weights.

Compiled code repeats these checks. `Trainer` also runs them on the entire target before the first
step.
"""

import functools

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.assertions import find_in_range, trace_range_check
from ..autodiff.batching import get_stacked
from ..autodiff.promotion import Operand
from ..autodiff.tensor import wrap_array

_INDEX = np.dtype(np.int64)
DEFAULT_IGNORE_INDEX = -100


class TargetError(ValueError):
    """An invalid target. `row` is its index in the target that the loss received."""

    def __init__(self, loss: str, row: int, problem: str) -> None:
        super().__init__(loss, row, problem)
        self.loss, self.row, self.problem = loss, row, problem

    def __str__(self) -> str:
        return f"{self.loss}: row {self.row} of the target {self.problem}"


def match_output(output: Tensor, target: Operand, loss: str) -> Tensor:
    """Return `target` in the shape and dtype of `output`. (N,) matches (N, 1)."""
    target = as_tensor(target, output.dtype)
    if target.shape == output.shape:
        return target
    if (*target.shape, 1) == output.shape or target.shape == (*output.shape, 1):
        return target.reshape(output.shape)
    raise ValueError(f"{loss}: the output has shape {output.shape}, but the target {target.shape}")


def to_class_distribution(logits: Tensor, target: Tensor, axis: int) -> Tensor:
    """Return `target`, which has the shape of `logits`, after checking that it is probabilities."""
    q, totals = target.array, target.detach().sum(axis)
    _check_rows(
        find_in_range(target, 0, np.inf).all(axis) & find_in_range(totals, 1 - 1e-3, 1 + 1e-3),
        q if axis else q[None],
        "cross_entropy",
        "probabilities are not negative and add up to 1. For independent yes/no labels use "
        "binary_cross_entropy_with_logits; for a regression, mse_loss.",
    )
    return as_tensor(target, logits.dtype)


def to_one_hot(scores: Tensor, labels: Tensor, axis: int, loss: str) -> Tensor:
    """Return a mask in the shape of `scores` that marks each row's class along `axis`."""
    shape = scores.array.shape
    column = (*shape[:axis], 1, *shape[axis + 1 :])
    if labels.array.shape != shape[:axis] + shape[axis + 1 :] and labels.array.shape != column:
        raise ValueError(
            f"{loss}: the output has shape {shape}, so the target needs one class index for each "
            f"row, with the classes along axis {axis}; it has shape {labels.shape}"
        )
    if labels.array.dtype.kind != "f" and labels.array.dtype is not _INDEX:
        labels = as_tensor(labels, _INDEX)
    classes = _create_class_indices(shape[axis:], labels.array.dtype)
    trace_range_check(labels, 0, shape[axis] - 1, integers=True)
    mask = ops.equal.apply((ops.reshape(labels, column), wrap_array(classes)), {})
    if np.count_nonzero(mask.array) != labels.array.size:
        rule = f"with {shape[axis]} outputs a label is an integer from 0 to {shape[axis] - 1}"
        if np.any(labels.array > np.floor(labels.array)):
            rule += ". For a regression use mse_loss."
        _check_rows(mask.array.any(axis), labels.array, loss, rule)
    return mask


def to_class_mask(
    scores: Tensor, labels: Tensor, axis: int, loss: str, ignore_index: int | None
) -> tuple[Tensor, Tensor | None]:
    """Return `to_one_hot`, with no class for a label of `ignore_index`; and the mask of the other
    labels with length 1 along `axis`, or None if there is nothing to ignore.

    If `ignore_index` is None, -100 is ignored only where it occurs. Code that is traced on labels
    without it stays fast: its range check fails at a later -100, and that call runs in Python.
    """
    if ignore_index is None:
        values = get_stacked(labels).array  # on a small array, `argmin` is faster than `min`
        if not values.size or values.item(values.argmin()) != DEFAULT_IGNORE_INDEX:
            return to_one_hot(scores, labels, axis, loss), None
        ignore_index = DEFAULT_IGNORE_INDEX
    is_counted = labels != ignore_index
    mask = to_one_hot(scores, ops.select(is_counted, labels, 0), axis, loss)
    is_counted = is_counted.reshape(*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
    return mask & is_counted, is_counted


@functools.lru_cache(16)
def _create_class_indices(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return 0, 1, 2, ... along the first axis of `shape`."""
    return np.arange(shape[0], dtype=dtype).reshape(-1, *[1] * len(shape[1:]))


def convert_class_weights(logits: Tensor, weight: Operand | None, axis: int) -> Tensor:
    """Return a factor for each class, shaped to broadcast against the logits."""
    classes = logits.shape[axis]
    factors = as_tensor(np.ones(classes) if weight is None else weight, logits.dtype)
    if factors.shape != (classes,) or not _are_valid_weights(factors):
        raise ValueError(
            f"weight={factors.array} needs a finite number ≥ 0 for each of the {classes} classes"
        )
    return factors.reshape(-1, *[1] * (logits.ndim - axis - 1))


def convert_weights(output: Tensor, weights: Operand, name: str) -> Tensor:
    """Return the argument `name`: factors that broadcast to the shape of `output`."""
    factors = as_tensor(weights, output.dtype)
    check_broadcast(name, factors.shape, output.shape)
    if not _are_valid_weights(factors):
        raise ValueError(f"{name}={factors.array} must be finite and ≥ 0")
    return factors


def check_broadcast(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Raise ValueError unless the `shape` of the argument `name` broadcasts to `expected`."""
    can_broadcast = all(n in (1, m) for n, m in zip(shape[::-1], expected[::-1]))
    if not can_broadcast or len(shape) > len(expected):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {expected}")


def check_probabilities(y: Tensor, loss: str = "binary_cross_entropy_with_logits") -> None:
    _check_rows(find_in_range(y, 0, 1), y.array, loss, "targets lie in [0, 1]")


def check_signs(y: Tensor, loss: str) -> None:
    is_valid = find_in_range(y, -1, 1, integers=True)
    _check_rows(is_valid, y.array, loss, "labels are 1 and -1, or 1 and 0")


def check_non_negative(y: Tensor, loss: str, quantities: str) -> None:
    _check_rows(find_in_range(y, 0, np.inf), y.array, loss, f"{quantities} are not negative")


def check_output_range(x: Tensor, low: float, high: float, name: str, remedy: str) -> None:
    """Raise ValueError if a model's output leaves [low, high]. NaN passes, and gives a NaN loss,
    which `Trainer` reports as divergence."""
    is_valid = find_in_range(ops.select(ops.isnan(x), low, x.detach()), low, high)
    if not is_valid.all():
        raise ValueError(
            f"{name} must lie in [{low}, {high}], but holds {x.array[~is_valid][0]}. {remedy}"
        )


def _are_valid_weights(factors: Tensor) -> bool:
    return bool(find_in_range(factors, 0, float(np.finfo(factors.dtype).max)).all())


def _check_rows(valid: np.ndarray | np.bool_, target: np.ndarray, loss: str, rule: str) -> None:
    if not valid.all():
        row = int(np.argwhere(np.atleast_1d(~valid))[0][0])
        raise TargetError(loss, row, f"is {np.atleast_1d(target)[row].tolist()}, but {rule}")
