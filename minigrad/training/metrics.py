"""Metrics of a model's outputs against the targets, and the classes that the outputs predict."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..autodiff import ops
from .task_inference import Task

type Metric = str | Callable[[np.ndarray, np.ndarray], float]  # a name in `BUILT_IN`, or a function
type MetricsArgument = Metric | Iterable[Metric] | Mapping[str, Metric] | None
type Weights = np.ndarray | None

BUILT_IN = ["accuracy", "rmse", "r2"]
HIGHER_IS_BETTER = {"loss": False, "accuracy": True, "rmse": False, "r2": True}


def predict_classes(output: np.ndarray, independent: bool, class_axis: int = 1) -> np.ndarray:
    """Return the class with the highest score, or 1 for each positive `independent` logit."""
    if has_one_column(output):
        return (output.ravel() > 0).astype(np.int64)
    return (output > 0).astype(np.int64) if independent else output.argmax(class_axis)


def compute_probabilities(output: np.ndarray, task: Task) -> np.ndarray:
    """Return two columns for one logit, a sigmoid for each independent logit, or the softmax."""
    if has_one_column(output):
        return ops.sigmoid(np.column_stack([-output.ravel(), output.ravel()])).array
    is_binary = task.type == "binary"
    return (ops.sigmoid(output) if is_binary else ops.softmax(output, task.class_axis)).array


def has_one_column(output: np.ndarray) -> bool:
    return output.size == len(output)


def resolve_metrics(metrics: MetricsArgument) -> dict[str, Metric] | None:
    """Return the `metrics` argument of `Trainer` as a dict by name, or None for "auto"."""
    if metrics is ... or metrics is None or metrics == "auto":
        return None
    if not isinstance(metrics, Mapping):
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        metrics = {m if isinstance(m, str) else getattr(m, "__name__", repr(m)): m for m in listed}
    for name, metric in metrics.items():
        if name == "loss" or not (callable(metric) or metric in BUILT_IN):
            raise ValueError(f"a metric is one of {BUILT_IN} or a function, not {name!r}")
    return dict(metrics)


def get_default_metrics(task: Task, output: np.ndarray, target: np.ndarray) -> dict[str, Metric]:
    """Return the metrics of `task`. If it is unknown, a target that has the size of the output
    and is not binary is scored as a regression."""
    if task.is_classification:
        return {} if task.remaps_labels else {"accuracy": "accuracy"}
    if task.type is None and (output.size != target.size or np.isin(target, (0, 1)).all()):
        return {}
    return {"rmse": "rmse", "r2": "r2"}


class MetricAccumulator:
    """The loss and the metrics of all rows, as running means over chunks of rows. A user's metric
    is not a mean, so it needs all rows in one chunk. `metrics=None` selects the defaults."""

    def __init__(self, metrics: dict[str, Metric] | None, task: Task) -> None:
        self.metrics, self.task = metrics, task
        self.total_weight = 0.0
        self.means: dict[str, Any] = {}

    def add_chunk(
        self, loss: float, output: np.ndarray, target: np.ndarray, weights: Weights
    ) -> None:
        weight = len(target) if weights is None else float(weights.sum())
        self.total_weight += weight
        fraction = weight / self.total_weight
        if self.metrics is None:
            self.metrics = get_default_metrics(self.task, output, target)
        self.means["loss"] = (1 - fraction) * self.means.get("loss", 0.0) + fraction * loss
        for name, metric in self.metrics.items():
            old, new = (
                self.means.get(name, 0.0),
                self._compute_mean(metric, output, target, weights),
            )
            self.means[name] = (1 - fraction) * old + fraction * new
            if metric == "r2":  # the variance grows with the difference of the targets' means
                self.means[name][2] += fraction * (1 - fraction) * (new - old)[1] ** 2

    def get_scores(self) -> dict[str, float]:
        scores = dict(self.means)
        for name, metric in (self.metrics or {}).items():
            if metric == "rmse":
                scores[name] **= 0.5
            elif metric == "r2":
                # A constant column has no variance: it scores 1 if its error is 0, and otherwise 0.
                error, _, variance = scores[name]
                ratio = np.divide(error, variance, out=np.sign(error), where=variance > 0)
                scores[name] = float(np.mean(1 - ratio))
        return scores

    def _compute_mean(
        self, metric: Metric, output: np.ndarray, target: np.ndarray, weights: Weights
    ) -> Any:
        """Return the value of `metric`; for "rmse", its square; and for "r2", the mean squared
        error, the mean and the variance of each column of the target."""
        if callable(metric):
            # (N, 1) beside (N,) would broadcast to N × N in the user's arithmetic.
            is_column = has_one_column(output) and has_one_column(target)
            shape = target.shape if is_column else output.shape
            return float(metric(output.reshape(shape).copy(), target.copy()))
        if metric == "accuracy":
            is_correct = _find_correct_labels(output, target, self.task)
            is_counted = target != self.task.ignore_index
            if target.size == is_correct.size and not is_counted.all():
                counts = is_counted.reshape(is_correct.shape).T * (
                    1 if weights is None else weights
                )
                return float(np.average(is_correct.T, weights=counts)) if counts.any() else 0.0
            means = is_correct if weights is None else np.average(is_correct, 0, weights)
            return float(means.mean())
        target = target.reshape(len(target), -1).astype(np.float64)
        error = np.average(np.square(output.reshape(target.shape) - target), 0, weights)
        if metric == "rmse":
            return float(error.mean())
        mean = np.average(target, 0, weights)
        variance = np.average(np.square(target - mean), 0, weights)
        return np.stack([error, mean, variance])


def _find_correct_labels(output: np.ndarray, target: np.ndarray, task: Task) -> np.ndarray:
    """Return whether each label is predicted correctly."""
    independent = task.type in ("binary", "hinge") and output.size == target.size
    predicted = predict_classes(task.compute_logits(output), independent, task.class_axis)
    if independent or has_one_column(output):
        target = target >= 0.5
    elif target.shape == output.shape:
        target = target.argmax(task.class_axis)
    return predicted == target.reshape(predicted.shape)
