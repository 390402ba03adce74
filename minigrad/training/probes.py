"""The recorded quantities that need extra evaluations of the loss. They do not change the run."""

import functools

import numpy as np

from ..autodiff import Tensor
from ..curvature import compute_top_eigenvalue
from ..optim import Objective
from ..recording import Probes, estimate_gradient_noise
from ..sampling import sample_independent_batch
from .batches import StepChunk
from .model_with_loss import ModelWithLoss

MAX_CURVATURE_ROWS = 1024  # the Hessian is that of a fixed sample of the rows


def create_probes(
    model_with_loss: ModelWithLoss, params: list[Tensor], chunk: StepChunk, seed: int, step: int
) -> Probes:
    data, batch_size = chunk.data, chunk.rows.shape[1]

    def create_objective(rows: np.ndarray, key: np.ndarray) -> Objective:
        batch = data.gather_tensors(np.sort(data.get_row_indices()[rows]))
        loss = functools.partial(model_with_loss.batch_loss, batch, data.input_count, data.weighted)
        objective = Objective(loss, params)
        objective.begin_step(key)
        objective.first_value = np.nan  # as later in a step: running statistics stay as they are
        return objective

    def compute_noise() -> float:
        return estimate_gradient_noise(create_objective, len(data), batch_size, seed, step)

    def compute_eigenvalue() -> float:
        objective = create_objective(
            *sample_independent_batch(len(data), MAX_CURVATURE_ROWS, seed, 0)
        )
        return compute_top_eigenvalue(objective.curvature(), objective.size)

    return {"gradient_noise": compute_noise, "top_eigenvalue": compute_eigenvalue}
