"""AdaGrad (Duchi, Hazan and Singer, 2011): Algorithm 8.4 of *Deep Learning*.

symbol   argument
ε        lr
δ        eps
"""

from typing import Any

import numpy as np

from ..autodiff.missing import check_torch_keywords
from .optimizer import Hyperparameter, Optimizer, Params
from .rule import rule


@rule("sum_of_squares")
def adagrad(theta: float, g: float, r: float, lr: float, eps: float) -> tuple[float, ...]:
    """Algorithm 8.4.

    r ← r + g²
    θ ← θ - ε / (δ + √r) · g
    """
    r = r + g * g
    return theta - lr / (eps + np.sqrt(r)) * g, r


class Adagrad(Optimizer):
    """A learning rate for each element, divided by the root of its sum of squared gradients.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        eps: δ, which is added outside the square root.
        weight_decay: λ; λ θ is added to the gradient.
    """

    rule = adagrad

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.01,
        *,
        eps: float = 1e-7,
        weight_decay: Hyperparameter = 0,
    ) -> None:
        super().__init__(params, lr=lr, eps=eps, weight_decay=weight_decay)

    def get_lr_divisor(self, state: dict[str, Any], group: dict[str, Any]) -> np.ndarray:
        return group["eps"] + np.sqrt(state["sum_of_squares"])
