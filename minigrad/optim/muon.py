"""Muon (Jordan and others, 2024): momentum, orthogonalized by the Newton-Schulz iteration.

    B ← μ B + G
    O ← NewtonSchulz(G + μ B)       or of B, without Nesterov momentum
    W ← (1 - ε λ) W - ε s O         s depends only on the shape of W

A few singular directions dominate the gradient of a weight matrix. If B = U Σ Vᵀ, then O ≈ U Vᵀ
steps equally far along all of them. A vector has no such structure, so it takes AdamW's step.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff import Tensor, ops
from ..checks import check_choice, check_count
from ..objective import Objective
from .adam import adamw
from .optimizer import Hyperparameter, Optimizer, Params

# `adjust_lr_fn` -> s, as a function of the row count and the column count.
LR_SCALES: dict[str, Callable[[int, int], float]] = {
    "original": lambda m, n: math.sqrt(max(1, m / n)),
    "match_rms_adamw": lambda m, n: 0.2 * math.sqrt(max(m, n)),
    "spectral_unclamped": lambda m, n: math.sqrt(m / n),
}


def orthogonalize(
    G: Tensor, coefficients: tuple[float, float, float], steps: int, eps: float
) -> Tensor:
    """Return about U Vᵀ for the matrix G = U Σ Vᵀ, by matrix products alone.

    X ← G / ‖G‖                              all singular values are now at most 1
    X ← a X + b (X Xᵀ) X + c (X Xᵀ)² X       each singular value σ ← a σ + b σ³ + c σ⁵

    The default coefficients raise small values quickly, and leave them between 0.68 and 1.21.
    """
    if G.shape[0] > G.shape[1]:  # X Xᵀ is then the smaller of the two Gram matrices
        return orthogonalize(G.T, coefficients, steps, eps).T
    a, b, c = coefficients
    X = G / ops.maximum(ops.sqrt((G * G).sum()), eps)
    for _ in range(steps):
        A = X @ X.T
        X = a * X + (b * A + c * (A @ A)) @ X
    return X


class Muon(Optimizer):
    """Orthogonalized momentum for matrices, and AdamW for all other parameters.

    A convolution's kernel is a matrix with a row for each output channel.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        weight_decay: λ, which is decoupled from the gradient as in `AdamW`.
        momentum: μ, a number or a schedule in [0, 1).
        nesterov: whether to orthogonalize G + μ B rather than B.
        ns_coefficients: (a, b, c) of the Newton-Schulz iteration.
        eps: the lower bound on the norm that the iteration divides by.
        ns_steps: the number of iterations.
        adjust_lr_fn: s for an m × n matrix. "original" (or None) is √max(1, m/n),
            "match_rms_adamw" is 0.2 √max(m, n), and "spectral_unclamped" is √(m/n).
        orthogonalize: False selects AdamW for matrices too. The authors recommend that for the
            group of a large network's embeddings and output layer.
    """

    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.001,
        weight_decay: Hyperparameter = 0.1,
        momentum: Hyperparameter = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        orthogonalize: bool = True,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
            orthogonalize=orthogonalize,
        )

    def add_param_group(self, group: dict[str, Any]) -> None:
        values = self.defaults | group
        check_count("ns_steps", values["ns_steps"], 0)
        check_choice("adjust_lr_fn", values["adjust_lr_fn"] or "original", tuple(LR_SCALES))
        if np.shape(coefficients := values["ns_coefficients"]) != (3,):
            raise ValueError(f"ns_coefficients must be three numbers, not {coefficients!r}")
        super().add_param_group(group)

    def update(self, objective: Objective) -> None:
        objective.backward()
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None or not p.requires_grad or p.size == 0:
                    continue
                if p.ndim >= 2 and group["orthogonalize"]:
                    self._update_matrix(p, p.grad, group)
                else:
                    self._update_by_adamw(p, p.grad, group)

    def _update_matrix(self, W: Tensor, G: Tensor, group: dict[str, Any]) -> None:
        lr, mu, decay = (self.setting(name, group) for name in ("lr", "momentum", "weight_decay"))
        B = self._get_state(W, "momentum_buffer", W.shape)
        B[...] = mu * B + G
        M = (G + mu * B if group["nesterov"] else B).reshape(len(W), -1)
        direction = orthogonalize(M, group["ns_coefficients"], group["ns_steps"], group["eps"])
        s = LR_SCALES[group["adjust_lr_fn"] or "original"](*M.shape)
        W[...] = (1 - lr * decay) * W - lr * s * direction.reshape(W.shape)

    def _update_by_adamw(self, p: Tensor, g: Tensor, group: dict[str, Any]) -> None:
        s, r = (self._get_state(p, name, p.shape) for name in adamw.state)
        t = self._get_state(p, "step", ())
        t[...] = t + 1
        lr, decay = self.setting("lr", group), self.setting("weight_decay", group)
        p[...], s[...], r[...] = adamw(p, g, s, r, t, lr, 0.9, 0.999, 1e-8, decay)

    def _get_state(self, p: Tensor, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in (state := self.state[p]):
            state[name] = Tensor(np.zeros(shape, p.dtype))
        return state[name]
