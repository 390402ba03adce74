"""Predictions and scores over a data set."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..autodiff import as_tensor, no_grad
from ..autodiff.tensor import wrap_array
from ..conversion import BYTES_PER_PASS
from ..runtime.locks import create_lock
from . import metrics as scoring
from .dataset import Dataset, normalize_weights
from .dry_run import DryRun
from .encoding import Encoding
from .forward import ForwardRunner, choose_batch_size
from .model_with_loss import ModelWithLoss

_VALUES_PER_CHUNK = BYTES_PER_PASS // 16  # scoring makes several float64 copies of each

type Chunk = list[np.ndarray]  # the outputs, the targets and any weights of some rows


class Inference:
    """Threads may share it: `lock` protects the model's mode and the executables' buffers."""

    def __init__(self, model_with_loss: ModelWithLoss) -> None:
        self.model_with_loss, self.lock = model_with_loss, create_lock()
        self.forward = ForwardRunner(model_with_loss)

    def predict(self, X: object, encoding: Encoding) -> np.ndarray:
        with self.lock:
            fast_path = self.forward.fast_path
            if fast_path and type(X) is np.ndarray and (output := fast_path(X)) is not None:
                return output
            data = self._encode_inputs(X, encoding)
            output = self._compute_outputs(data, data.get_row_indices())
            if type(X) is np.ndarray:
                self.forward.enable_fast_path(data)
            return output

    def iterate_outputs(self, X: object, encoding: Encoding) -> Iterator[np.ndarray]:
        """Yield the outputs of consecutive rows, a few megabytes at a time. Hold `lock`."""
        data = self._encode_inputs(X, encoding)
        rows, start, length = data.get_row_indices(), 0, choose_batch_size(data)
        while start < len(rows):
            yield (output := self._compute_outputs(data, rows[start : (start := start + length)]))
            length = _choose_chunk_length(data, output)

    def _encode_inputs(self, X: object, encoding: Encoding) -> Dataset:
        self.model_with_loss.refresh()
        data = encoding.copy().encode(self.model_with_loss, X)
        DryRun(self.model_with_loss, data).check_inputs()
        return data

    def compute_scores(
        self, datasets: Iterable[Dataset], metrics: dict[str, scoring.Metric] | None
    ) -> dict[str, float]:
        """Return the loss and the metrics.

        A user's metrics get all the outputs at once, as AUC needs them. The built-in ones get a
        chunk at a time, since targets can be as large as the inputs.
        """
        model_with_loss = self.model_with_loss
        with self.lock:
            is_chunked = model_with_loss.is_row_mean and not any(
                map(callable, (metrics or {}).values())
            )
            has_objective = model_with_loss.objective is not None
            objective_total, row_count, value_count = 0.0, 0, 0
            pending: list[Chunk] = []
            accumulator = scoring.MetricAccumulator(metrics, model_with_loss.task)
            for data in datasets:
                rows = data.get_row_indices()
                if has_objective:
                    for size, losses in self.forward.map_batches("loss", data, rows):
                        objective_total += size * float(losses.sum(dtype=np.float64))
                    row_count += len(rows)
                if data.target is None or (has_objective and not metrics):
                    continue
                targets = Dataset(data.arrays[data.input_count :], 0)
                length = _choose_chunk_length(data, data.target) if is_chunked else len(rows)
                for chunk in (rows[i : i + length] for i in range(0, len(rows), length)):
                    if is_chunked and value_count >= _VALUES_PER_CHUNK:
                        self._accumulate_chunks(accumulator, pending)
                        pending, value_count = [], 0
                    pending.append([self._compute_outputs(data, chunk), *targets.gather(chunk)])
                    value_count += pending[-1][0].size
        if pending:
            self._accumulate_chunks(accumulator, pending, is_last=True)
        scores = accumulator.get_scores() if pending else {}
        return scores | {"loss": objective_total / row_count} if has_objective else scores

    def _compute_outputs(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        inputs, outputs = Dataset(data.arrays[: data.input_count], data.input_count), []
        for batch_size, stack in self.forward.map_batches("output", inputs, rows):
            if stack.shape[1:2] != (batch_size,):
                raise ValueError(
                    f"the model must return a row of output for each row of input, but for "
                    f"{batch_size} rows it returns shape {stack.shape[1:]}"
                )
            outputs.append(stack.reshape(-1, *stack.shape[2:]))
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)

    @np.errstate(all="ignore")
    def _accumulate_chunks(
        self, accumulator: scoring.MetricAccumulator, chunks: list[Chunk], is_last: bool = False
    ) -> None:
        arrays = chunks[0] if len(chunks) == 1 else list(map(np.concatenate, zip(*chunks)))
        if (weights := arrays[2] if len(arrays) == 3 else None) is not None:
            if not weights.any() and (accumulator.total_weight or not is_last):
                return
            arrays[2] = normalize_weights(weights)  # raises if every row has weight 0
        loss = 0.0  # an objective is evaluated separately
        if self.model_with_loss.objective is None:
            with no_grad():
                loss = as_tensor(self.model_with_loss.compute_loss(*map(wrap_array, arrays))).item()
        accumulator.add_chunk(float(loss), arrays[0], arrays[1], weights)


def _choose_chunk_length(data: Dataset, target: np.ndarray) -> int:
    """Return how many rows to score at a time, as a multiple of the batch size."""
    batch_size = choose_batch_size(data)
    return batch_size * max(1, _VALUES_PER_CHUNK // (batch_size * target[:1].size))
