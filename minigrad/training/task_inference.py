"""`Task`: what a model's outputs mean, inferred from the loss that is applied to them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..nn.observation import LossCall, TaskType
from ..nn.targets import DEFAULT_IGNORE_INDEX


@dataclass(frozen=True)
class Task:
    """The meaning of the outputs, which decides the default metrics and the class predictions."""

    type: TaskType | None = None  # None if it is unknown
    is_builtin: bool = False  # a built-in loss determines it, called directly or by user code
    class_axis: int = 1
    is_one_vs_rest: bool = False  # the logits are independent, but each row has a single label
    remaps_labels: bool = False  # the loss receives other class indices than those of the target
    has_probabilities: bool = False  # the model ends in a softmax or a sigmoid
    ignore_index: int = DEFAULT_IGNORE_INDEX  # the label of the entries that are not scored

    @property
    def is_classification(self) -> bool:
        return self.type not in ("regression", None)

    @np.errstate(divide="ignore")
    def compute_logits(self, output: np.ndarray) -> np.ndarray:
        if not self.has_probabilities:
            return output
        return np.log(output / (1 - output) if self.type == "binary" else output)


def infer_from_calls(calls: Sequence[LossCall], output: np.ndarray, target: np.ndarray) -> Task:
    """Return the task of the built-in losses that a user's function applied to all of `output`.

    Calls on other values, such as a penalty on a hidden layer, are ignored. A regression loss
    counts only if it compares `output` itself with `target` itself.
    """
    calls = [call for call in calls if call.output.size == output.size]
    classifiers = [call for call in calls if call.task_type != "regression"]
    if not classifiers:
        targets = [c.target.array for c in calls if has_same_values(c.output.array, output)]
        is_regression = any(has_same_values(x, target) for x in targets)
        return Task("regression", is_builtin=True) if is_regression else Task()
    if len({call.task_type == "binary" for call in classifiers}) > 1:
        return Task()
    task_type, logits = classifiers[0].task_type, classifiers[0].output.array
    axes = [1]
    if task_type == "multiclass" and output.ndim > 2 and logits.ndim > 1:
        axes = [i for i in range(1, output.ndim) if output.shape[i] == logits.shape[1]]
        if len(axes) > 1:
            rows = np.moveaxis(logits, 1, -1)
            axes = [i for i in axes if has_same_values(np.moveaxis(output, i, -1), rows)]
        if not axes:
            return Task()
    labels = [call.target.array for call in classifiers if call.target.size == target.size]
    labels = [x for x in labels if is_integral(x)]
    remaps_labels = bool(labels) and not any(has_same_values(x, target) for x in labels)
    is_one_vs_rest = task_type == "binary" and classifiers[0].target.size > target.size
    task = Task(task_type, True, axes[0], is_one_vs_rest, remaps_labels)
    has_probabilities = _has_probabilities(classifiers[0], output)
    return set_ignore_index(
        replace(task, has_probabilities=has_probabilities), classifiers[0].ignore_index
    )


def set_ignore_index(task: Task, ignore_index: int | None) -> Task:
    """Return `task` with the `ignore_index` argument of its loss."""
    return task if ignore_index is None else replace(task, ignore_index=ignore_index)


def _has_probabilities(call: LossCall, output: np.ndarray) -> bool:
    """Return whether the loss read `output` as probabilities, or received their logarithms."""
    scores = call.output.array.ravel()
    if call.takes_probabilities:
        return np.allclose(scores, output.ravel(), rtol=0, atol=1e-4)  # they may have been clipped
    is_normalized = (
        call.task_type == "multiclass" and output.ndim == 2 and np.allclose(output.sum(1), 1)
    )
    return is_normalized and np.allclose(
        np.exp(scores.clip(max=1)), output.ravel(), rtol=0, atol=1e-4
    )


def infer_from_values(
    compute_loss: Callable[[np.ndarray], float], output: np.ndarray, target: np.ndarray
) -> Task:
    """Return the task of a hand-written loss, from its values at other outputs than `output`.

    `compute_loss` returns NaN where the loss is undefined or cannot be evaluated.
    """
    is_probability = bool(((output >= 0) & (output <= 1)).all())
    has_columns = output.ndim > 1 and output.shape[1] > 1
    is_softmax = is_probability and has_columns and np.allclose(output.sum(1), 1, atol=1e-4)
    multiclass = Task("multiclass", has_probabilities=is_softmax)
    if has_class_indices(output, target):
        # A loss on class indices is lowest where each label's output has the highest score.
        classes = np.indices(output.shape)[1]
        scores = np.where(classes == target.reshape(classes[:, :1].shape), 0.75, 0.25)
        correct, *incorrect = (compute_loss(np.roll(scores, shift, 1)) for shift in (0, 1, -1))
        if np.isnan(correct):
            return multiclass if target.min() >= 0 and target.max() < output.shape[1] else Task()
        return multiclass if correct < min(incorrect) - 1e-5 * abs(correct) else Task()
    if target.size != output.size:
        return Task()

    target = target.reshape(output.shape).astype(np.float64)
    is_binary = np.isin(target, (0, 1)).all()
    step = (target - (0.5 if is_binary else target.mean())) / 2
    at_target, beyond_target = compute_loss(target), compute_loss(target + step)
    if beyond_target > at_target:  # a classification loss would keep decreasing
        return Task("regression")
    if is_softmax:
        return multiclass
    if is_binary and is_probability:
        # A loss on probabilities is undefined outside [0, 1], or constant if it clips them.
        near, far, outside, far_outside = (compute_loss(target - k * step) for k in (1, 3, 5, 6))
        if near < far and not outside < far_outside:
            return Task("binary", has_probabilities=True)
    if has_columns and beyond_target < at_target:
        # A softmax loss is invariant under a shift of all logits of a row.
        shifted = [compute_loss(target + shift) for shift in (-1, 1)]
        return multiclass if np.allclose(shifted, at_target, rtol=1e-4, atol=0) else Task()
    return Task()


def has_class_indices(output: np.ndarray, target: np.ndarray) -> bool:
    """Return whether `output` has several scores along axis 1 for each integer in `target`."""
    is_reduced = target.size < output.size and target.size * output.shape[1] == output.size
    return is_reduced and is_integral(target)


def count_classes(output_shape: tuple[int, ...], target_shape: tuple[int, ...], axis: int) -> int:
    """Return how many classes the outputs distinguish. One output for each target gives two."""
    is_elementwise = math.prod(output_shape[1:]) <= math.prod(target_shape[1:])
    return 2 if is_elementwise else output_shape[axis]


def is_integral(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((array == np.floor(array)).all())


def has_same_values(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether the flattened arrays are equal, to float32 rounding."""
    return a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-6, atol=0)
