"""The training step. The same function runs eagerly, or is traced and compiled."""

from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor, ops
from ..autodiff.assertions import NonFiniteError, check_finite
from ..autodiff.tensor import assign_buffer, wrap_array
from ..objective import Objective
from ..optim import Optimizer


def is_rule_based(optimizer: Optimizer) -> bool:
    """Return whether the optimizer's step only applies an elementwise rule to the gradient."""
    return all(
        getattr(getattr(optimizer, name), "__func__", None) is getattr(Optimizer, name)
        for name in ("step", "update")
    )


def train_step(
    optimizer: Optimizer, objective: Objective, buffers: Sequence[Tensor], loss_bounds: Tensor
) -> Tensor:
    """Take one step on the objective's batch, and return the loss from before the step.

    Raises:
        NonFiniteError: The loss is not finite or is outside `loss_bounds`, or the update is not
            finite. After any error, the parameters are finite and the `buffers` are unchanged.
    """
    old_buffers = [buffer.copy() for buffer in buffers]

    def find_changed_buffers() -> list[tuple[Tensor, Tensor]]:
        return [(b, old) for b, old in zip(buffers, old_buffers) if b.version > old.sequence_number]

    optimizer.fused_update.skip_nonfinite = True
    try:
        if is_rule_based(optimizer):
            loss = objective.compute_gradients()
            check_finite(loss, loss_bounds)
            optimizer.step()
        else:
            loss = _run_python_step(optimizer, objective, loss_bounds)
    except BaseException:
        for buffer, old in find_changed_buffers():
            assign_buffer(buffer, old)
        raise
    finally:
        optimizer.fused_update.skip_nonfinite = False
    for buffer, old in find_changed_buffers():  # a running statistic may overflow by itself
        if buffer.dtype.kind == "f":
            assign_buffer(buffer, ops.select(ops.isfinite(buffer), buffer, old))
    return loss


def _run_python_step(optimizer: Optimizer, objective: Objective, loss_bounds: Tensor) -> Tensor:
    """Step an optimizer that overrides `step` or `update`, such as one with a line search."""
    old_params = [p.array.copy() for p in objective.params]
    try:
        if type(optimizer).update is Optimizer.update:
            check_finite(objective.compute_gradients(), loss_bounds)
            optimizer.step()
        else:
            optimizer.step(objective)
        value = objective.value() if objective.first_value is None else objective.first_value
        check_finite(loss := wrap_array(np.array(value)), loss_bounds)
        if not all(np.isfinite(p.array).all() for p in objective.params):
            raise NonFiniteError("an updated parameter is NaN or infinite")
    except BaseException:  # also Ctrl-C, while a line search is at a trial point
        for p, old in zip(objective.params, old_params):
            p.array[...] = old
            p.increment_version()
        raise
    return loss
