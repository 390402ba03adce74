"""`LossProbe`: one observed call of the model and the loss, in evaluation mode."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor
from ..autodiff.context import override_context
from ..autodiff.tape import sort_topologically
from ..autodiff.tensor import wrap_array
from ..nn.observation import log_calls
from . import task_inference as tasks
from .dataset import Dataset
from .model_with_loss import ModelWithLoss
from .task_inference import Task

PROBE_ROW_COUNT = 13  # unlikely to be the length of another axis


class LossProbe:
    """Calls the loss or the objective on the rows of `batch`. If `replacement` is given, the loss
    receives it instead of the model's output.

    Attributes:
        output: The model's output, or None if that is not one Tensor.
        loss: The result, or None after an exception.
        error: That exception. Unless the batch size caused it, the first step raises it again.
        calls: The calls of built-in losses.
    """

    def __init__(
        self, model_with_loss: ModelWithLoss, batch: Dataset, replacement: np.ndarray | None = None
    ) -> None:
        self.model_with_loss, self.batch, self.replacement = model_with_loss, batch, replacement
        self.output: np.ndarray | None = None
        self.loss: Tensor | None = None
        self.error: Exception | None = None
        tensors = batch.gather_tensors(batch.get_row_indices())
        model, inputs = model_with_loss.model, tensors[: batch.input_count]
        with model_with_loss.evaluating(), override_context(grad_enabled=True), log_calls() as log:
            try:
                if model_with_loss.objective is None:
                    output = self._intercept(model_with_loss.compute_output(inputs))
                    loss = model_with_loss.compute_loss(output, tensors[len(inputs)])
                else:
                    proxy = copy.copy(model)  # it shares the layers and parameters
                    vars(proxy)["forward"] = lambda *x, **kw: self._intercept(model(*x, **kw))
                    loss = model_with_loss.call_objective(
                        proxy, tensors, len(inputs), batch.weighted
                    )
                self.loss = as_tensor(loss)
            except Exception as error:
                self.error = error
            if self.output is None and replacement is None:  # an objective may call the layers
                with suppress(Exception):
                    self._intercept(model_with_loss.compute_output(inputs))
        self.calls = log.losses

    def _intercept(self, output: Any) -> Any:
        if isinstance(output, Tensor) and self.output is None:
            self.output = output.array
        return output if self.replacement is None else wrap_array(self.replacement)

    def get_value(self) -> float:
        """Return the loss, or NaN after an exception or if the replacement was not used."""
        is_unused = self.replacement is not None and self.output is None
        return math.nan if self.loss is None or is_unused else float(self.loss.array.sum())

    def infer_task(self) -> Task:
        """Return the task from the calls of built-in losses, or else from further probes."""
        if (output := self.output) is None or (target := self.batch.target) is None:
            return Task()
        task = tasks.infer_from_calls(self.calls, output, target)
        if task.type is not None or any(call.task_type != "regression" for call in self.calls):
            return task
        if isinstance(self.error, IndexError) and tasks.has_class_indices(output, target):
            return Task("multiclass")

        def compute_loss(x: np.ndarray) -> float:
            return LossProbe(self.model_with_loss, self.batch, x.astype(output.dtype)).get_value()

        return tasks.infer_from_values(compute_loss, output, target)

    def count_classes(self, task: Task) -> int | None:
        """Return how many classes the loss distinguishes, or None if that is unknown."""
        output, target = self.output, self.batch.target
        assert target is not None
        if output is not None and (task.type is not None or output.size == target.size):
            return tasks.count_classes(output.shape, target.shape, task.class_axis)
        for call in self.calls:  # the logits may be a part of the output, or computed from it
            if call.task_type != "regression" and tasks.has_same_values(call.target.array, target):
                return tasks.count_classes(call.output.shape, call.target.shape, 1)
        return None

    def ignores_label_order(self) -> bool:
        """Return whether the loss only tests labels for equality, as in metric learning."""
        arrays = [x.max() - x if x is self.batch.target else x for x in self.batch.arrays]
        batch = Dataset(arrays, self.batch.input_count, self.batch.weighted)
        return math.isclose(LossProbe(self.model_with_loss, batch).get_value(), self.get_value())

    def pairs_all_rows(self) -> bool:
        """Return whether the loss broadcast a column against a vector, of which exactly one depends
        on the weights."""
        n = len(self.batch)
        return self.loss is not None and any(
            (a.shape, b.shape) == ((n, 1), (n,)) and a.requires_grad != b.requires_grad
            for y in sort_topologically([self.loss])
            if y.op is not None and y.shape == (n, n)
            for a in y.inputs
            for b in y.inputs
        )


def sample_rows(data: Dataset) -> Dataset:
    """Return a copy of a few evenly spaced rows, with two different labels if `data` has two."""
    rows = np.linspace(0, len(data.arrays[0]) - 1, PROBE_ROW_COUNT).astype(np.int64)
    if (target := data.target) is not None and target.size == len(target):
        rows[:2] = target.argmin(), target.argmax()
    return data.copy_rows(rows)


def infer_task_without_targets(
    model_with_loss: ModelWithLoss, data: Dataset, shape: Sequence[int]
) -> Task:
    """Try the loss on synthetic class indices and one-hot rows. `shape` is an output row's."""
    inputs, n = sample_rows(data).arrays, PROBE_ROW_COUNT
    index_shapes = [(n, *shape[:i], *shape[i + 1 :]) for i in range(len(shape)) if shape[i] > 1]
    targets = [np.indices(index_shape).sum(0) % 2 for index_shape in index_shapes]
    one_hot = np.eye(2, math.prod(shape), dtype=model_with_loss.dtype)[np.arange(n) % 2]
    for target in [*targets, one_hot.reshape(n, *shape)]:
        probe = LossProbe(model_with_loss, Dataset([*inputs, target], len(inputs)))
        if probe.loss is not None and (task := probe.infer_task()).type is not None:
            return task
    return Task()
