"""Full-batch solvers, with the stopping rules that scikit-learn gets from SciPy's L-BFGS-B."""

import inspect
import math

import numpy as np
from scipy import sparse

from ..autodiff import Tensor, as_tensor
from ..conversion import sum_of_squares
from ..objective import CompiledObjective
from .objective import Samples, compute_penalty
from .state import MLPState

FTOL = 2.2e-9  # L-BFGS-B's default threshold on the relative decrease in one iteration
MAX_DENSE_SIZE = 2**28  # of a sparse X, zeros included


def fit_full_batch(mlp: MLPState, training: Samples, validation: Samples | None) -> str:
    """Minimize the objective over the weights of `mlp.model_`.

    Returns:
        "converged" when no gradient entry exceeds `tol` (which is also tested before the first
        iteration) or the relative decrease is at most `FTOL`; "max_iter"; "max_fun", after the
        iteration in which the gradient count exceeds it; or "diverged".
    """
    model, criterion, row_count = mlp.model_, mlp._criterion, len(training.y)
    if sparse.issparse(training.X) and (size := math.prod(training.X.shape)) > MAX_DENSE_SIZE:
        raise ValueError(
            f"solver={mlp.solver!r} would convert the sparse X to {size:,} dense entries, and the "
            f"limit is {MAX_DENSE_SIZE:,}. Use a mini-batch solver such as solver='adam'."
        )
    X, y = as_tensor(training.to_dense().X), as_tensor(training.y)
    sample_weight = None if training.sample_weight is None else as_tensor(training.sample_weight)
    total_weight = row_count if sample_weight is None else float(sample_weight.array.sum())

    def compute_objective() -> Tensor:
        penalty = compute_penalty(model, mlp.alpha / criterion.scale, X, sample_weight)
        return criterion.compute_loss(model(X), y, sample_weight) + penalty

    def compute_reported_loss(value: float) -> float:
        penalty = mlp.alpha / (2 * total_weight) * sum(map(sum_of_squares, mlp._get_weights()[0]))
        return criterion.reported_scale * (value - penalty / criterion.scale) + penalty

    optimizer_class, hyperparameters = mlp._resolve_solver()
    if "rescale" in inspect.signature(optimizer_class).parameters:
        # Like L-BFGS-B, use no diagonal scaling. Estimating it would count against `max_fun`, and
        # on unscaled features it causes tiny steps that the `FTOL` test reports as convergence.
        hyperparameters["rescale"] = False
    optimizer = optimizer_class(model.parameters(), **hyperparameters)
    objective = CompiledObjective(compute_objective, optimizer.params, is_required=False)
    objective.begin_step(np.zeros(1, np.uint64))  # without a key, it uses the global generator
    value, gradient = objective.value_and_gradient()
    mlp.loss_ = compute_reported_loss(value)
    while math.isfinite(value):
        if criterion.scale * np.abs(gradient).max() <= mlp.tol:
            return "converged"
        objective.begin_step(same_data=True)
        optimizer.step(objective)
        previous_value, (value, gradient) = value, objective.value_and_gradient()
        mlp._log_iteration(compute_reported_loss(value), row_count)
        if validation is not None:
            mlp._log_validation(validation)
        if not math.isfinite(value):
            break
        if mlp.n_iter_ == mlp.max_iter:
            return "max_iter"
        if objective.njev > mlp.max_fun:
            return "max_fun"
        if abs(previous_value - value) <= FTOL * max(abs(value), 1 / criterion.scale):
            return "converged"
    return "diverged"
