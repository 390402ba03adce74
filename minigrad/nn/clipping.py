"""Gradient clipping (Pascanu, Mikolov and Bengio, 2013)."""

import math
import sys
from collections.abc import Iterable

import numpy as np

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.assertions import trace_range_check
from ..autodiff.context import context
from ..autodiff.tensor import GradientError

_REMEDY = "Check the data for non-finite values, lower the learning rate, or skip this step."


def _clip_by_global_norm(
    gradients: list[Tensor], max_norm: float, norm_type: float
) -> tuple[list[Tensor], Tensor]:
    """Return g · min(1, max_norm / ‖g‖) and ‖g‖, where g is all `gradients` as one vector."""
    if norm_type != 2 and gradients:
        norm = ops.norm(ops.concatenate(gradients, None).astype(np.float64), norm_type)
    elif all(g.dtype == np.float32 for g in gradients):  # their squares cannot overflow in float64
        norm = ops.sqrt(sum(ops.square(g.astype(np.float64, copy=False)).sum() for g in gradients))
    else:
        norm = ops.norm(ops.stack([ops.norm(g.astype(np.float64, copy=False)) for g in gradients]))
    factor = max_norm / ops.maximum(norm, max_norm)
    return [g * factor.astype(g.dtype, copy=False) for g in gradients], norm


def clip_grad_norm_(
    params: Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    *,
    error_if_nonfinite: bool = True,
) -> Tensor:
    """Scale the gradients of `params` so that their joint norm is at most `max_norm`.

    Args:
        params: The parameters. Those whose `grad` is None are skipped.
        max_norm: The upper bound on the norm.
        norm_type: The p of the p-norm, which may be infinite.
        error_if_nonfinite: If False, non-finite gradients are left unchanged, and the caller
            detects them by the returned norm.

    Returns:
        The norm before clipping.

    Raises:
        GradientError: A gradient contains NaN or infinity, or the norm overflows. No gradient is
            modified.
        ValueError: `max_norm` is not positive and finite.
    """
    check_clip_threshold(max_norm)
    params_by_index = _select_with_gradients(params)
    originals = [as_tensor(p.grad) for p in params_by_index.values()]
    with no_grad(), np.errstate(invalid="ignore"):
        gradients, norm = _clip_by_global_norm(originals, max_norm, float(norm_type))
    if error_if_nonfinite:
        trace_range_check(norm, 0, sys.float_info.max)
    if context.tracer is None and not math.isfinite(norm.item()):
        if not error_if_nonfinite:
            return norm
        for index, g in zip(params_by_index, originals):
            if (values := g.array[~np.isfinite(g.array)]).size:
                raise GradientError(
                    f"clip_grad_norm_: the gradient of params[{index}], of shape {g.shape}, "
                    f"contains {values[0]}, so it has no direction to keep. {_REMEDY}"
                )
        raise GradientError(f"clip_grad_norm_: the gradient's norm overflows float64. {_REMEDY}")
    for p, g in zip(params_by_index.values(), gradients):
        p.grad = g
    return norm


def clip_grad_value_(params: Iterable[Tensor], clip_value: float) -> None:
    """Limit each entry of the gradients of `params` to [-`clip_value`, `clip_value`]."""
    check_clip_threshold(clip_value)
    for p in _select_with_gradients(params).values():
        p.grad = ops.clip(as_tensor(p.grad), -clip_value, clip_value)


def check_clip_threshold(limit: float) -> None:
    """Raise ValueError unless the clipping threshold `limit` is positive and finite."""
    if not 0 < limit < np.inf:
        raise ValueError(f"the limit for clipping must be positive and finite, not {limit}")


def _select_with_gradients(params: Iterable[Tensor]) -> dict[int, Tensor]:
    """Return the distinct parameters that have a gradient, by their index in `params`."""
    indices = {p: i for i, p in enumerate([params] if isinstance(params, Tensor) else params)}
    return {i: p for p, i in indices.items() if p.grad is not None}
