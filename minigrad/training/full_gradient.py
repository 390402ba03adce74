"""The gradient on all training rows, for `Objective.full_value_and_gradient`."""

import functools

import numpy as np

from ..objective import Objective
from .batches import StepChunk
from .model_with_loss import ModelWithLoss


def attach_full_data(
    objective: Objective, model_with_loss: ModelWithLoss, chunk: StepChunk
) -> None:
    """Let the objective of the chunk's first step evaluate the loss on all rows of the data."""
    data = chunk.data
    batch_count = -(-len(data) // chunk.rows.shape[1])
    if batch_count == 1:  # either all rows, or one batch of a stream
        objective.batch_count = 1 if chunk.is_full_batch else None
        return

    def evaluate_all_rows(x: np.ndarray) -> tuple[float, np.ndarray]:
        """Average over batches, so that this needs no more memory than a step. They interleave,
        so that batch normalization sees representative rows of sorted data."""
        all_rows, value, gradient = data.get_row_indices(), 0.0, np.zeros_like(x)
        for start in range(batch_count):
            rows = all_rows[start::batch_count]
            loss = functools.partial(
                model_with_loss.batch_loss,
                data.gather_tensors(rows),
                data.input_count,
                data.weighted,
            )
            batch_value, batch_gradient = objective.copy_for_probing(loss).value_and_gradient(x)
            value += len(rows) / len(data) * batch_value
            gradient += len(rows) / len(data) * batch_gradient
        return value, gradient

    objective.batch_count, objective.evaluate_all_rows = batch_count, evaluate_all_rows
