"""The base class of the methods with a velocity: rule selection and Nesterov's look-ahead point.

Nesterov's method evaluates the gradient at θ̃ = θ + αv. The parameters hold θ̃ between steps, so that
`loss.backward()` computes that gradient. A rule with Nesterov momentum therefore first recovers θ,
and finally computes the next θ̃ with the next step's α.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import Tensor, no_grad
from .linear_system import to_finite_float64
from .optimizer import Hyperparameter, Optimizer, Params
from .rule import Rule

type Velocity = ArrayLike | Tensor | Sequence[ArrayLike | Tensor] | None


class WithMomentum(Optimizer):
    """A method in three forms: plain (`rule`), with momentum, and with Nesterov momentum."""

    momentum_rule: ClassVar[Rule]
    nesterov_rule: ClassVar[Rule]

    def __init__(self, params: Params, initial_velocity: Velocity = None, **defaults: Any) -> None:
        if not isinstance(defaults["nesterov"], bool | np.bool_):
            raise TypeError(
                f"nesterov must be True or False, not {defaults['nesterov']!r}. The fourth "
                "positional argument of PyTorch's SGD is dampening, which is not supported; pass "
                "nesterov and weight_decay by keyword."
            )
        super().__init__(params, **defaults)
        if defaults["nesterov"] and all(group["momentum"] == 0 for group in self.param_groups):
            raise ValueError("nesterov=True requires momentum > 0, such as momentum=0.9")
        if initial_velocity is not None:
            self._set_initial_velocity(initial_velocity)

    def _set_initial_velocity(self, velocity: Any) -> None:
        """Store v, and with Nesterov momentum move each parameter from θ to θ + α v."""
        params = self.params
        is_list = isinstance(velocity, list | tuple) and len(velocity) == len(params)
        if not is_list or (len(params) == 1 and np.shape(velocity) == params[0].shape):
            velocity = [velocity] * len(params)
        velocities = [to_finite_float64(v, "initial_velocity") for v in velocity]
        for p, v in zip(params, velocities):
            if v.shape not in ((), p.shape):
                raise ValueError(
                    f"initial_velocity has shape {v.shape} for a parameter of shape {p.shape}: "
                    f"pass a number, or an array for each of the {len(params)} parameter(s)"
                )
        for p, v in zip(params, velocities):
            if p.requires_grad:
                self.state[p]["velocity"] = v = np.full(p.shape, v, p.dtype)
                if (group := self.get_group(p))["nesterov"]:
                    with no_grad():
                        p += self.setting("momentum", group) * v

    def get_rule(self, group: dict[str, Any]) -> tuple[Rule, dict[str, Hyperparameter]]:
        alpha = group["momentum"]
        if group["nesterov"]:
            next_alpha = (lambda k: alpha(k + 1)) if callable(alpha) else alpha
            return self.nesterov_rule, {**group, "next_momentum": next_alpha}
        # A velocity that exists must be kept up to date, even while the momentum is 0.
        if alpha != 0 or any("velocity" in self.state.get(p, ()) for p in group["params"][:1]):
            return self.momentum_rule, group
        return super().get_rule(group)

    def iterate(self, p: Tensor) -> np.ndarray:
        group = self.get_group(p)
        if group["nesterov"] and "velocity" in self.state.get(p, ()):
            return p.array - self.setting("momentum", group) * self.state[p]["velocity"]
        return super().iterate(p)
