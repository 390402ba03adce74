"""Adam (Kingma and Ba, 2015): Algorithm 8.7 of *Deep Learning*.
AdamW (Loshchilov and Hutter, 2019). AMSGrad (Reddi, Kale and Kumar, 2018).

symbol   argument
ε        lr
ρ₁, ρ₂   betas
δ        eps        outside the root
λ        weight_decay
"""

from typing import Any, ClassVar

import numpy as np

from ..autodiff.missing import check_torch_keywords
from .optimizer import Hyperparameter, Optimizer, Params
from .rule import Rule, rule


@rule("first_moment", "second_moment")
def adam(
    theta: float,
    g: float,
    s: float,
    r: float,
    t: int,
    lr: float,
    rho1: float,
    rho2: float,
    eps: float,
) -> tuple[float, ...]:
    """Algorithm 8.7.

    s ← ρ₁ s + (1 - ρ₁) g
    r ← ρ₂ r + (1 - ρ₂) g²
    ŝ ← s / (1 - ρ₁ᵗ)
    r̂ ← r / (1 - ρ₂ᵗ)
    θ ← θ - ε ŝ / (√r̂ + δ)
    """
    s = rho1 * s + (1 - rho1) * g
    r = rho2 * r + (1 - rho2) * g * g
    s_hat = s / (1 - rho1**t)
    r_hat = r / (1 - rho2**t)
    return theta - lr * s_hat / (np.sqrt(r_hat) + eps), s, r


@rule("first_moment", "second_moment")
def adamw(
    theta: float,
    g: float,
    s: float,
    r: float,
    t: int,
    lr: float,
    rho1: float,
    rho2: float,
    eps: float,
    weight_decay: float,
) -> tuple[float, ...]:
    """θ ← (1 - ε λ) θ, and then Adam's step. The decay does not enter the moments."""
    return adam((1 - lr * weight_decay) * theta, g, s, r, t, lr, rho1, rho2, eps)


@rule("first_moment", "second_moment", "max_second_moment")
def amsgrad(
    theta: float,
    g: float,
    s: float,
    r: float,
    r_max: float,
    t: int,
    lr: float,
    rho1: float,
    rho2: float,
    eps: float,
) -> tuple[float, ...]:
    """Adam's step, with the maximum of all r so far in the divisor.

    r_max ← max(r_max, r)
    θ ← θ - ε ŝ / (√(r_max / (1 - ρ₂ᵗ)) + δ)
    """
    _, s, r = adam(theta, g, s, r, t, lr, rho1, rho2, eps)
    r_max = np.maximum(r_max, r)
    s_hat = s / (1 - rho1**t)
    r_hat = r_max / (1 - rho2**t)
    return theta - lr * s_hat / (np.sqrt(r_hat) + eps), s, r, r_max


@rule(*amsgrad.state)
def amsgradw(
    theta: float,
    g: float,
    s: float,
    r: float,
    r_max: float,
    t: int,
    lr: float,
    rho1: float,
    rho2: float,
    eps: float,
    weight_decay: float,
) -> tuple[float, ...]:
    """θ ← (1 - ε λ) θ, and then AMSGrad's step."""
    return amsgrad((1 - lr * weight_decay) * theta, g, s, r, r_max, t, lr, rho1, rho2, eps)


class Adam(Optimizer):
    """RMSProp with momentum, and with bias correction of both moment estimates.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        betas: (ρ₁, ρ₂), the decay rates of the first and second moments.
        eps: δ, which is added outside the square root.
        weight_decay: λ; λ θ is added to the gradient.
        amsgrad: whether the divisor uses the maximum of all second moments so far.
    """

    rule: ClassVar[Rule] = adam
    amsgrad_rule: ClassVar[Rule] = amsgrad

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Hyperparameter = 0,
        amsgrad: bool = False,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be a pair such as (0.9, 0.999), not {betas!r}")
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, amsgrad=amsgrad
        )

    def get_rule(self, group: dict[str, Any]) -> tuple[Rule, dict[str, Hyperparameter]]:
        rho1, rho2 = group["betas"]
        selected = self.amsgrad_rule if group.get("amsgrad") else self.rule  # 0.1.0 has no key
        return selected, {**group, "rho1": rho1, "rho2": rho2}

    def get_lr_divisor(self, state: dict[str, Any], group: dict[str, Any]) -> np.ndarray:
        r = state["max_second_moment" if group.get("amsgrad") else "second_moment"]
        r_hat = r / (1 - group["betas"][1] ** state["step"])
        return np.sqrt(r_hat) + group["eps"]


class AdamW(Adam):
    """Adam with decoupled weight decay: θ ← (1 - ε λ) θ. The arguments are those of `Adam`."""

    rule, amsgrad_rule = adamw, amsgradw

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Hyperparameter = 0.01,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)
