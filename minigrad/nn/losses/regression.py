"""Losses on real values and on counts."""

import math

import numpy as np

from ...autodiff import Tensor, as_tensor, ops
from ...autodiff.promotion import Operand, as_floating
from .. import targets
from .common import convert_output, mark_convex_input, multiply_log, reduce_losses


def mse_loss(output: Operand, target: Operand, reduction: str = "mean") -> Tensor:
    """(output - target)²."""
    return reduce_losses(ops.square(_compute_residual(output, target, "mse_loss")), reduction)


def l1_loss(output: Operand, target: Operand, reduction: str = "mean") -> Tensor:
    """|output - target|."""
    return reduce_losses(ops.abs(_compute_residual(output, target, "l1_loss")), reduction)


def huber_loss(
    output: Operand, target: Operand, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """r²/2 for residuals r = output - target within ±`delta`, and δ (|r| - δ/2) beyond."""
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    return reduce_losses(
        _compute_huber(_compute_residual(output, target, "huber_loss"), delta), reduction
    )


def smooth_l1_loss(
    output: Operand, target: Operand, reduction: str = "mean", *, beta: float = 1.0
) -> Tensor:
    """`huber_loss` with δ = `beta`, divided by `beta` so that its slope is 1. At 0 it is
    `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"beta must be at least 0, not {beta}")
    r = _compute_residual(output, target, "smooth_l1_loss")
    return reduce_losses(_compute_huber(r, beta) / beta if beta else ops.abs(r), reduction)


def _compute_huber(r: Tensor, delta: float) -> Tensor:
    size = ops.abs(r)
    return ops.select(size <= delta, 0.5 * r**2, delta * (size - 0.5 * delta))


def poisson_nll_loss(
    output: Operand,
    target: Operand,
    reduction: str = "mean",
    *,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
) -> Tensor:
    """λ - y log λ, for counts y and their predicted mean λ.

    Args:
        output: log λ; or λ itself if `log_input` is false, when the logarithm is of λ + `eps`.
        target: y.
        reduction: "mean", "sum" or "none".
        log_input, eps: See `output`.
        full: Whether to add Stirling's approximation of the constant log y!.
    """
    z = mark_convex_input(convert_output("regression", output, target))
    y = targets.match_output(z, target, "poisson_nll_loss")
    targets.check_non_negative(y, "poisson_nll_loss", "counts")
    mean, log_mean = (ops.exp(z), z) if log_input else (z, ops.log(z + eps))
    losses = mean - multiply_log(y, log_mean)
    if full:
        n = ops.clip(y, 1)
        losses += ops.select(y > 1, n * ops.log(n) - n + 0.5 * ops.log(2 * math.pi * n), 0)
    return reduce_losses(losses, reduction)


def gaussian_nll_loss(
    output: Operand,
    target: Operand,
    var: Operand,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log σ² + (output - target)² / σ²) / 2: a regression that also predicts its variance σ².

    Args:
        output: The predicted means.
        target: The observations.
        var: σ², in the shape of `output`, in that shape without its last axis, or broadcastable.
        full: Whether to add the constant log(2π) / 2.
        eps: The lower bound on σ². As in PyTorch, the gradient passes through it.
        reduction: "mean", "sum" or "none".
    """
    mean = as_floating(output)
    r, var = (
        mean - targets.match_output(mean, target, "gaussian_nll_loss"),
        as_tensor(var, mean.dtype),
    )
    if var.shape == mean.shape[:-1] != mean.shape:
        var = var[..., None]
    targets.check_broadcast("var", var.shape, mean.shape)
    targets.check_output_range(var, 0, np.inf, "var", "Compute it with softplus or exp.")
    var = ops.select(var < eps, eps + (var - var.detach()), var)
    losses = 0.5 * (ops.log(var) + ops.square(r) / var)
    return reduce_losses(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def _compute_residual(output: Operand, target: Operand, loss_name: str) -> Tensor:
    output = convert_output("regression", output, target)
    return mark_convex_input(output - targets.match_output(output, target, loss_name))
