"""Stochastic gradient descent: plain, with momentum, and with Nesterov momentum.

Algorithms 8.1 to 8.3 of Goodfellow, Bengio and Courville, *Deep Learning*.

    symbol   argument
    ε        lr
    α        momentum
"""

from ..autodiff.missing import check_torch_keywords
from .momentum import Velocity, WithMomentum
from .optimizer import Hyperparameter, Params
from .rule import rule


@rule()
def sgd(theta: float, g: float, lr: float) -> float:
    """θ ← θ - ε g"""
    return theta - lr * g


@rule("velocity")
def classical_momentum(
    theta: float, g: float, v: float, lr: float, momentum: float
) -> tuple[float, ...]:
    """Algorithm 8.2.

    v ← α v - ε g
    θ ← θ + v
    """
    v = momentum * v - lr * g
    return theta + v, v


@rule("velocity")
def nesterov_momentum(
    interim: float, g: float, v: float, lr: float, momentum: float, next_momentum: float
) -> tuple[float, ...]:
    """Algorithm 8.3. The parameters hold the interim point, where g was evaluated.

    θ̃ ← θ + α v
    v ← α v - ε g(θ̃)
    θ ← θ + v
    """
    theta = interim - momentum * v
    v = momentum * v - lr * g
    theta = theta + v
    return theta + next_momentum * v, v


class SGD(WithMomentum):
    """Stochastic gradient descent.

    The velocity includes the learning rate. PyTorch's does not, so the two differ while the
    learning rate changes.

    Args:
        params: Tensors, or parameter groups; see `Optimizer`.
        lr: the learning rate ε, a number or a schedule.
        momentum: α, a number or a schedule in [0, 1).
        nesterov: whether the gradient is evaluated at θ + α v.
        weight_decay: λ; λ θ is added to the gradient.
        initial_velocity: v before the first step, by default 0: a number, or an array for each
            parameter. With `nesterov`, the parameters move to θ + α v at once.
    """

    rule, momentum_rule, nesterov_rule = sgd, classical_momentum, nesterov_momentum

    @check_torch_keywords
    def __init__(
        self,
        params: Params,
        lr: Hyperparameter = 0.001,
        momentum: Hyperparameter = 0,
        nesterov: bool = False,
        *,
        weight_decay: Hyperparameter = 0,
        initial_velocity: Velocity = None,
    ) -> None:
        super().__init__(
            params,
            initial_velocity,
            lr=lr,
            momentum=momentum,
            nesterov=nesterov,
            weight_decay=weight_decay,
        )
