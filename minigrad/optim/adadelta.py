"""Adadelta: Algorithm 1 of Zeiler, "ADADELTA: An Adaptive Learning Rate Method" (2012).

    symbol   argument
    ε        lr         1 in the paper, which has no learning rate
    ρ        rho
    δ        eps        inside both roots; it also sets the size of the first steps

RMSProp's step has no units. Multiplying it by the size of the recent steps gives it those of θ.
"""

from typing import Any

import numpy as np

from ..autodiff.missing import check_torch_keywords
from .optimizer import Hyperparameter, Optimizer, Params
from .rule import rule


@rule("mean_square", "mean_square_step")
def adadelta(
    theta: float, g: float, r: float, u: float, lr: float, rho: float, eps: float
) -> tuple[float, ...]:
    """Algorithm 1.

    r ← ρ r + (1 - ρ) g²
    Δ ← -√(δ + u) / √(δ + r) · g
    u ← ρ u + (1 - ρ) Δ²
    θ ← θ + ε Δ
    """
    r = rho * r + (1 - rho) * g * g
    delta = -np.sqrt(eps + u) / np.sqrt(eps + r) * g
    u = rho * u + (1 - rho) * delta * delta
    return theta + lr * delta, r, u


class Adadelta(Optimizer):
    """RMSProp with the root mean square of the recent steps in place of the learning rate.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: ε, a factor on the step: a number or a schedule.
        rho: ρ, the decay rate of both mean squares.
        eps: δ, which is added inside the square roots.
        weight_decay: λ; λ θ is added to the gradient.
    """

    rule = adadelta

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: Hyperparameter = 0,
    ) -> None:
        super().__init__(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)

    def get_lr_divisor(self, state: dict[str, Any], group: dict[str, Any]) -> np.ndarray:
        """The state has only the updated u, so this includes the last step's own Δ²."""
        eps = group["eps"]
        return np.sqrt((eps + state["mean_square"]) / (eps + state["mean_square_step"]))
