"""Checks of the data against the model and the loss, on a few rows, before any weight changes."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..autodiff import Tensor, as_tensor
from ..autodiff.ops.sparse import SparseShapeError
from ..autodiff.tensor import wrap_array
from ..conversion import BYTES_PER_PASS, iterate_chunks
from ..nn.attention import MultiheadAttention
from ..nn.embedding import EmbeddingIndexError
from ..nn.module import Module
from ..nn.observation import log_calls
from ..nn.recurrent import RecurrentLayer
from ..nn.targets import TargetError
from .dataset import Dataset
from .loss_probe import LossProbe, sample_rows
from .model_with_loss import ModelWithLoss, get_loss_options
from .task_inference import Task, count_classes, set_ignore_index


class DryRun:
    """Runs rows of `data` in evaluation mode, to raise now the errors of a later batch.

    Attributes:
        class_count: After `inspect_loss`, how many classes the loss distinguishes, if known.
    """

    def __init__(self, model_with_loss: ModelWithLoss, data: Dataset) -> None:
        self.model_with_loss, self.data = model_with_loss, data
        self.class_count: int | None = None

    def compute_output(self, rows: np.ndarray) -> Tensor:
        with self.model_with_loss.evaluating():
            inputs = self.data.gather_tensors(rows)[: self.data.input_count]
            return self.model_with_loss.compute_output(inputs)

    def compute_loss(self, rows: np.ndarray) -> Tensor:
        batch, data = self.data.gather_tensors(rows), self.data
        with self.model_with_loss.evaluating():
            return self.model_with_loss.batch_loss(batch, data.input_count, data.weighted)

    def check_inputs(self, with_loss: bool = False) -> None:
        """Raise if the model cannot take the inputs. `with_loss` runs the loss too."""
        run = self.compute_loss if with_loss else self.compute_output
        self._get_cached(run.__name__, lambda: _check_time_axis(self.model_with_loss.modules, run))
        if self.model_with_loss.has_embedding and self.model_with_loss.model_is_builtin:
            check_extreme_rows(run, self.data.arrays[: self.data.input_count])

    def inspect_loss(self) -> None:
        """Set `class_count` and, for a user's loss, `model_with_loss.task`.

        Reshape the target in `data` from (N,) to (N, 1) or back if the loss would otherwise
        broadcast it against the output, pairing every row with every other.
        """
        model_with_loss = self.model_with_loss
        if model_with_loss.loss_is_builtin:
            assert self.data.target is not None
            self.class_count = count_classes(self._get_output_shape(), self.data.target.shape, 1)
            ignore_index = get_loss_options(model_with_loss.loss).get("ignore_index")
            model_with_loss.task = set_ignore_index(model_with_loss.task, ignore_index)
            return
        needs_reshape, task, self.class_count = self._get_cached("loss", self._probe_loss)
        model_with_loss.task, model_with_loss.has_seen_targets = task, True
        if needs_reshape:
            self.data = _reshape_target(self.data)

    def check_target(self) -> None:
        """Raise the error that the loss would raise for some row of the target."""
        model_with_loss, target = self.model_with_loss, self.data.target
        assert target is not None
        if not model_with_loss.loss_is_builtin:
            if model_with_loss.task.is_classification:
                has_invalid_index = target.max() >= (self.class_count or math.inf)
                check_extreme_rows(self.compute_loss, [target], has_invalid_index)
            return
        row_shape, width = self._get_output_shape()[1:], target.size // len(target)
        if model_with_loss.task.type == "regression" or (target.dtype.kind != "f" and width == 1):
            chunks = iterate_chunks(target)
            rows = np.array([i + k // width for i, x in chunks for k in (x.argmin(), x.argmax())])
        else:
            rows = np.arange(len(target))
        if model_with_loss.task.type == "multiclass" and _has_label(
            target, model_with_loss.task.ignore_index
        ):
            # The extreme labels no longer bound the others, and rows differ in their fraction of
            # the mean.
            rows, model_with_loss.is_row_mean = np.arange(len(target)), False

        @np.errstate(all="ignore")
        def run_loss(rows: np.ndarray) -> None:
            zeros = np.zeros((len(rows), *row_shape), model_with_loss.dtype)
            model_with_loss.loss(wrap_array(zeros), as_tensor(target[rows]))

        _run_in_groups(run_loss, rows, max(2, BYTES_PER_PASS // (32 * math.prod(row_shape))))

    def _probe_loss(self) -> tuple[bool, Task, int | None]:
        probe, needs_reshape = LossProbe(self.model_with_loss, sample_rows(self.data)), False
        if probe.pairs_all_rows():
            other = LossProbe(self.model_with_loss, _reshape_target(probe.batch))
            if needs_reshape := other.loss is not None and not other.pairs_all_rows():
                probe = other
        task = probe.infer_task()
        return needs_reshape, task, probe.count_classes(task)

    def _get_output_shape(self) -> tuple[int, ...]:
        return self._get_cached("shape", self._compute_output_shape)

    def _compute_output_shape(self) -> tuple[int, ...]:
        try:
            shape = as_tensor(self.compute_output(rows := np.zeros(2, np.int64))).shape
        except SparseShapeError:  # a graph network runs only on all of its nodes
            shape = as_tensor(self.compute_output(rows := self.data.get_row_indices())).shape
            self.model_with_loss.is_row_mean = False
        if shape[:1] != rows.shape:
            raise ValueError(
                f"the model must return a row of output for each row of input, but for {len(rows)} "
                f"rows it returns shape {shape}"
            )
        return shape

    def _get_cached[T](self, name: str, compute: Callable[[], T]) -> T:
        cache, key = self.model_with_loss.dry_run_cache, (name, *self.data.signature)
        if key not in cache:
            cache[key] = compute()
        return cache[key]


def check_extreme_rows(
    run: Callable[[np.ndarray], object], arrays: list[np.ndarray], raises_index_error: bool = False
) -> None:
    """Call `run` on the rows that hold a column's minimum, its maximum, or a non-integer value. If
    any row of `arrays` is invalid as an index or a label, one of these is.

    Other errors are ignored, as a user's code may accept only the real batch size.
    """
    rows = []
    for start, chunk in (item for array in arrays for item in iterate_chunks(array)):
        chunk = chunk.reshape(len(chunk), -1)
        rows += [start + chunk.argmin(0), start + chunk.argmax(0)]
        if chunk.dtype.kind == "f":
            rows.append(start + (chunk != np.floor(chunk)).argmax(0))
    try:
        _run_in_groups(run, np.unique(np.concatenate(rows)), 256)
    except Exception as error:
        is_label_error = raises_index_error and isinstance(error, IndexError)
        if is_label_error or isinstance(error, TargetError | EmbeddingIndexError):
            raise


def _has_label(target: np.ndarray, label: int) -> bool:
    return any((chunk == label).any() for _, chunk in iterate_chunks(target))


def _reshape_target(data: Dataset) -> Dataset:
    """Return `data` with a target of shape (N,) as a column, or a column as a vector."""
    arrays, target = list(data.arrays), data.arrays[data.input_count]
    if target.shape[1:] in ((), (1,)):
        arrays[data.input_count] = target[:, None] if target.ndim == 1 else target[:, 0]
    return replace(data, arrays=arrays)


def _check_time_axis(modules: list[Module], run: Callable[[np.ndarray], object]) -> None:
    """Raise if the sequence length of a layer is proportional to the batch size."""

    def measure_lengths(row_count: int) -> list[int]:
        with log_calls() as log, suppress(Exception):
            run(np.zeros(row_count, np.int64))
        return log.sequence_lengths

    if not any(isinstance(module, RecurrentLayer | MultiheadAttention) for module in modules):
        return
    lengths = measure_lengths(7)
    other_lengths = measure_lengths(2) if any(n % 7 == 0 for n in lengths) else []
    if any(2 * a == 7 * b for a, b in zip(lengths, other_lengths)):
        raise ValueError(
            "a recurrent or attention layer runs across the rows of X: its sequence length changes "
            "with the batch size. Trainer takes batches along axis 0, so give the layer "
            "batch_first=True, and inputs of shape (rows, time, features)."
        )


def _run_in_groups(run: Callable[[np.ndarray], object], rows: np.ndarray, size: int) -> None:
    """Call `run` on `size` rows at a time. An error names its row by its index in the data."""
    for start in range(0, len(rows), size):
        group = rows[start : start + size]
        try:
            run(group)
        except TargetError as error:
            if error.row >= len(group):  # the loss flattened the target
                raise
            raise TargetError(error.loss, int(group[error.row]), error.problem) from None
        except EmbeddingIndexError as error:
            if len(group) > 1:
                _run_in_groups(run, group, 1)
            raise EmbeddingIndexError(f"row {group[0]} of X: {error}") from None
