"""What all losses do with their output, and with the loss of each entry."""

import numpy as np

from ...autodiff import Tensor, as_tensor, ops
from ...autodiff.batching import get_stacked
from ...autodiff.context import context
from ...autodiff.primitive import multiply_no_nan
from ...autodiff.promotion import Operand
from ..observation import LossCall, TaskType, active_log


def divide_by_weight(total: Tensor, weight: Tensor) -> Tensor:
    """Return total / weight; or 0, with a gradient of 0, if `weight` is 0."""
    is_positive = weight > 0
    return ops.select(is_positive, total, 0) / ops.select(is_positive, weight, 1)


@np.errstate(invalid="ignore", over="ignore")
def multiply_log(probability: Tensor, logarithm: Tensor) -> Tensor:
    """Return their product, with 0 log 0 = 0."""
    return multiply_no_nan(probability, logarithm)


def convert_output(
    task_type: TaskType,
    output: Operand,
    target: Operand,
    takes_probabilities: bool = False,
    ignore_index: int | None = None,
) -> Tensor:
    """Return `output` as a floating Tensor, and add the call to any active log."""
    x = output if type(output) is Tensor else as_tensor(output)
    if (log := active_log.get()) is not None:
        tensors = get_stacked(x), get_stacked(as_tensor(target))
        log.losses.append(LossCall(task_type, *tensors, takes_probabilities, ignore_index))
    return x if x.array.dtype.kind == "f" else x.astype(np.float64)


def mark_convex_input(x: Tensor) -> Tensor:
    """Mark the Tensor in which the loss is convex. Gauss-Newton linearizes the model up to it."""
    if context.loss_inputs is not None and x.requires_grad:
        context.loss_inputs.append(get_stacked(x := ops.identity(x)))
    return x


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    """Return the "mean" or the "sum" of `losses`, or for "none" all of them."""
    if reduction == "mean":
        return ops.mean(losses)
    if reduction == "sum":
        return ops.sum(losses)
    if reduction == "none":
        return losses
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
