"""Losses on class labels and on probabilities."""

from typing import Any

import numpy as np

from ...autodiff import Tensor, as_tensor, ops
from ...autodiff.batching import get_stacked
from ...autodiff.context import context
from ...autodiff.promotion import Operand, as_floating
from ...checks import check_choice
from .. import targets
from ..observation import active_log
from .common import convert_output, divide_by_weight, mark_convex_input, multiply_log, reduce_losses


def cross_entropy(
    output: Operand,
    target: Operand,
    weight_or_reduction: Operand | str | None = None,
    *,
    weight: Operand | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-Σ q log softmax(output).

    Args:
        output: Logits, with two or more classes along axis 1.
        target: q, as a class index for each row, or as rows of probabilities.
        weight_or_reduction: Either of these two arguments, by position.
        weight: A factor for each class.
        ignore_index: The label of the rows that do not count, such as padding; by default -100.
        reduction: "mean", "sum" or "none". With class indices, the mean is divided by the sum of
            the counted targets' class weights, as in PyTorch. It is 0 if that sum is 0.
        label_smoothing: The fraction of the uniform distribution that is mixed into q.
    """
    if weight_or_reduction is not None:
        weight, reduction = _assign_third_argument(weight_or_reduction, weight, reduction)
    logits = mark_convex_input(convert_output("multiclass", output, target, False, ignore_index))
    axis = _find_class_axis(logits, "cross_entropy")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie in [0, 1], not {label_smoothing}")
    target = target if type(target) is Tensor else as_tensor(target)
    if target.array.shape == logits.array.shape:
        if ignore_index is not None and ignore_index >= 0:
            raise ValueError(
                f"{ignore_index=} needs class indices, but the target is probabilities"
            )
        q, is_counted = targets.to_class_distribution(logits, target, axis), None
    else:
        q, is_counted = targets.to_class_mask(logits, target, axis, "cross_entropy", ignore_index)
        if is_counted is None and weight is None and not label_smoothing and reduction == "mean":
            return ops.compute_mean_nll(logits, q, axis)
    log_p = ops.log_softmax(logits, axis)
    return _compute_class_loss(log_p, q, is_counted, weight, reduction, label_smoothing)


def nll_loss(
    output: Operand,
    target: Operand,
    weight_or_reduction: Operand | str | None = None,
    *,
    weight: Operand | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-output[target]: `cross_entropy` for log-probabilities, as from `LogSoftmax`, and class
    indices. The other arguments are the same."""
    if weight_or_reduction is not None:
        weight, reduction = _assign_third_argument(weight_or_reduction, weight, reduction)
    log_p = convert_output("multiclass", output, target, False, ignore_index)
    axis = _find_class_axis(log_p, "nll_loss")
    # Gauss-Newton needs the softmax's curvature within the loss. Normalizing again changes nothing.
    is_normalized = log_p.op is ops.log_softmax_p and log_p.params["axis"] in (
        axis,
        axis - log_p.ndim,
    )
    log_p = mark_convex_input(log_p)
    if context.loss_inputs is not None and is_normalized:
        log_p = ops.log_softmax(log_p, axis)
    q, is_counted = targets.to_class_mask(log_p, as_tensor(target), axis, "nll_loss", ignore_index)
    return _compute_class_loss(log_p, q, is_counted, weight, reduction, 0.0)


def _find_class_axis(scores: Tensor, loss_name: str) -> int:
    axis = min(1, scores.array.ndim - 1)
    if axis < 0 or scores.array.shape[axis] < 2:
        raise ValueError(
            f"{loss_name} needs a score for each of two or more classes, not shape "
            f"{scores.shape}. For one logit use binary_cross_entropy_with_logits; for a "
            "regression, mse_loss."
        )
    return axis


def _compute_class_loss(
    log_p: Tensor,
    q: Tensor,
    is_counted: Tensor | None,
    weight: Any,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    """Return -Σ weight q log p. A boolean `q` stands for class indices."""
    axis = min(1, log_p.ndim - 1)
    factors = targets.convert_class_weights(log_p, weight, axis)
    smoothed = as_tensor(q, log_p.dtype)
    if label_smoothing:
        smoothed = (1 - label_smoothing) * smoothed + label_smoothing / log_p.shape[axis]
        smoothed = smoothed if is_counted is None else ops.select(is_counted, smoothed, 0)
    losses = -multiply_log(smoothed * factors, log_p).sum(axis)
    if q.dtype == bool and (weight is not None or is_counted is not None):
        if (log := active_log.get()) is not None:
            log.class_weights.append((reduction, get_stacked((factors * q).sum(axis))))
        if reduction == "mean":
            return divide_by_weight(losses.sum(), (factors * q).sum())
    return reduce_losses(losses, reduction)


def binary_cross_entropy_with_logits(
    output: Operand,
    target: Operand,
    weight_or_reduction: Operand | str | None = None,
    *,
    weight: Operand | None = None,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
) -> Tensor:
    """-y log σ(z) - (1 - y) log σ(-z).

    Args:
        output: The logits z.
        target: y, in [0, 1].
        weight_or_reduction: Either of these two arguments, by position.
        weight: A factor for each loss, which broadcasts to the shape of `output`.
        reduction: "mean", "sum" or "none".
        pos_weight: A factor for the first term: one number, or one for each output.
    """
    z = mark_convex_input(convert_output("binary", output, target))
    y = targets.match_output(z, target, "binary_cross_entropy_with_logits")
    targets.check_probabilities(y)
    positive = y if pos_weight is None else y * targets.convert_weights(z, pos_weight, "pos_weight")
    losses = multiply_log(positive, ops.softplus(-z)) + multiply_log(1 - y, ops.softplus(z))
    return _reduce_weighted(losses, weight_or_reduction, weight, reduction)


def binary_cross_entropy(
    output: Operand,
    target: Operand,
    weight_or_reduction: Operand | str | None = None,
    *,
    weight: Operand | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-y log p - (1 - y) log(1 - p), for probabilities p = `output`, as from `Sigmoid`.

    As in PyTorch, each logarithm is at least -100. A saturated sigmoid passes no gradient, so
    prefer `binary_cross_entropy_with_logits`, whose other arguments these are.
    """
    p = mark_convex_input(convert_output("binary", output, target, takes_probabilities=True))
    remedy = "For logits, use binary_cross_entropy_with_logits."
    targets.check_output_range(p, 0, 1, "the output in binary_cross_entropy", remedy)
    y = targets.match_output(p, target, "binary_cross_entropy")
    targets.check_probabilities(y, "binary_cross_entropy")
    log_p = ops.select(p == 0, -100, ops.clip(ops.log(ops.select(p == 0, 1, p)), -100))
    log_complement = ops.select(p == 1, -100, ops.log1p(-ops.select(p == 1, 0, p)))
    return _reduce_weighted(
        -y * log_p - (1 - y) * log_complement, weight_or_reduction, weight, reduction
    )


def kl_div(
    output: Operand, target: Operand, reduction: str = "mean", *, log_target: bool = False
) -> Tensor:
    """q (log q - log p): the terms of the Kullback-Leibler divergence of p from q.

    Args:
        output: The log-probabilities log p.
        target: The probabilities q, or with `log_target` their logarithms.
        reduction: Also "batchmean", the sum divided by the number of rows. That is the mean
            divergence, whereas "mean" also divides by the number of classes.
        log_target: Whether `target` is log q.
    """
    check_choice("reduction", reduction, ("mean", "batchmean", "sum", "none"))
    log_p = as_floating(output)
    q = targets.match_output(log_p, target, "kl_div")
    if log_target:
        q, log_q = ops.exp(q), ops.select(q == -np.inf, 0, q)
    else:
        remedy = "For log-probabilities, pass log_target=True."
        targets.check_output_range(q, 0, np.inf, "the target in kl_div", remedy)
        log_q = ops.log(ops.select(q == 0, 1, q))
    losses = multiply_log(q, log_q - log_p)
    if reduction == "batchmean":
        return losses.sum() / (len(losses) if losses.ndim else 1)
    return reduce_losses(losses, reduction)


def hinge_loss(output: Operand, target: Operand, reduction: str = "mean") -> Tensor:
    """max(0, 1 - y z), for one score z and labels y of ±1 (or 1 and 0).

    For a score per class and class indices, Σ over the wrong classes j of max(0, 1 - z_y + z_j),
    divided by the number of classes, as in PyTorch's `multi_margin_loss`.
    """
    z, target = mark_convex_input(convert_output("hinge", output, target)), as_tensor(target)
    if z.ndim == 2 and z.shape[1] > 1 and target.shape != z.shape:
        mask = targets.to_one_hot(z, target, 1, "hinge_loss")
        target_score = ops.select(mask, z, 0).sum(1, keepdims=True)
        return reduce_losses(ops.select(mask, 0, ops.relu(1 - target_score + z)).mean(1), reduction)
    y = targets.match_output(z, target, "hinge_loss")
    targets.check_signs(y, "hinge_loss")
    return reduce_losses(ops.relu(1 - ops.select(y > 0, z, -z)), reduction)


def _assign_third_argument(value: Any, weight: Any, reduction: str) -> tuple[Any, str]:
    """Return (weight, reduction), with `value` in place of the one that its type fits."""
    if isinstance(value, str):
        return weight, value
    if value is not None and weight is not None:
        raise TypeError("weight is given twice: as the third argument, and by keyword")
    return weight if value is None else value, reduction


def _reduce_weighted(losses: Tensor, third_argument: Any, weight: Any, reduction: str) -> Tensor:
    weight, reduction = _assign_third_argument(third_argument, weight, reduction)
    if weight is not None:
        losses = losses * targets.convert_weights(losses, weight, "weight")
    return reduce_losses(losses, reduction)
