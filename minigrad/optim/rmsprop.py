"""RMSProp (Hinton, 2012): Algorithms 8.5 and 8.6 of *Deep Learning*.

    symbol   argument
    ε        lr
    ρ        rho
    δ        eps        inside the root; PyTorch has it outside
    α        momentum

The book's Algorithm 8.6 has no δ. Without one, a gradient that has always been zero gives 0/0.
"""

from typing import Any

import numpy as np

from ..autodiff.missing import check_torch_keywords
from .momentum import Velocity, WithMomentum
from .optimizer import Hyperparameter, Params, SharedGroup
from .rule import rule


@rule("mean_square")
def rmsprop(
    theta: float, g: float, r: float, lr: float, rho: float, eps: float
) -> tuple[float, ...]:
    """Algorithm 8.5.

    r ← ρ r + (1 - ρ) g²
    θ ← θ - ε / √(δ + r) · g
    """
    r = rho * r + (1 - rho) * g * g
    return theta - lr / np.sqrt(eps + r) * g, r


@rule("mean_square", "velocity")
def rmsprop_momentum(
    theta: float, g: float, r: float, v: float, lr: float, rho: float, eps: float, momentum: float
) -> tuple[float, ...]:
    """RMSProp with momentum.

    r ← ρ r + (1 - ρ) g²
    v ← α v - ε / √(δ + r) · g
    θ ← θ + v
    """
    r = rho * r + (1 - rho) * g * g
    v = momentum * v - lr / np.sqrt(eps + r) * g
    return theta + v, r, v


@rule("mean_square", "velocity")
def rmsprop_nesterov(
    interim: float,
    g: float,
    r: float,
    v: float,
    lr: float,
    rho: float,
    eps: float,
    momentum: float,
    next_momentum: float,
) -> tuple[float, ...]:
    """Algorithm 8.6: the rule above, with g evaluated at the interim point θ̃ = θ + α v."""
    theta, r, v = rmsprop_momentum(interim - momentum * v, g, r, v, lr, rho, eps, momentum)
    return theta + next_momentum * v, r, v


class RMSprop(WithMomentum):
    """AdaGrad with a moving average in place of the sum, so that old gradients decay.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        rho: ρ, the decay rate of the mean square; PyTorch's `alpha`.
        eps: δ, which is added inside the square root.
        momentum: α, a number or a schedule in [0, 1).
        nesterov: whether the gradient is evaluated at θ + α v.
        weight_decay: λ; λ θ is added to the gradient.
        initial_velocity: v before the first step, by default 0: a number, or an array for each
            parameter. With `nesterov`, the parameters move to θ + α v at once.
    """

    rule, momentum_rule, nesterov_rule = rmsprop, rmsprop_momentum, rmsprop_nesterov

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.001,
        rho: float = 0.9,
        eps: float = 1e-6,
        *,
        momentum: Hyperparameter = 0,
        nesterov: bool = False,
        weight_decay: Hyperparameter = 0,
        initial_velocity: Velocity = None,
    ) -> None:
        super().__init__(
            params,
            initial_velocity,
            lr=lr,
            rho=rho,
            eps=eps,
            momentum=momentum,
            nesterov=nesterov,
            weight_decay=weight_decay,
        )

    def add_param_group(self, group: dict[str, Any]) -> None:
        if type(group) is SharedGroup and group.get("rho", rho := self.defaults["rho"]) != rho:
            raise ValueError(
                f"the wrapping optimizer's rho={group['rho']} would replace RMSprop's decay rate "
                f"rho={rho}, which PyTorch calls alpha. Rename the key in the wrapper."
            )
        super().add_param_group(group)

    def get_lr_divisor(self, state: dict[str, Any], group: dict[str, Any]) -> np.ndarray:
        return np.sqrt(group["eps"] + state["mean_square"])
