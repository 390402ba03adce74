"""`Optimizer`: parameters, hyperparameters and state, and the two ways to define a step."""

import copy
import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from .. import schedules
from ..autodiff import Tensor, as_tensor, no_grad
from ..autodiff.missing import KEYWORD_EQUIVALENTS, check_keyword
from ..autodiff.symbol import apply_symbolically
from ..objective import Objective
from ..objective.eager import Loss
from .fused_update import FusedUpdate
from .hyperparameters import check_hyperparameter
from .rule import Rule

type Params = Iterable[Tensor] | Iterable[dict[str, Any]]
type Hyperparameter = float | Callable[[int], float]

# In a group of an optimizer that lacks it, each of these keys is an error rather than user data.
_HYPERPARAMETER_NAMES = frozenset(
    [
        "lr",
        "learning_rate",
        "momentum",
        "nesterov",
        "betas",
        "rho",
        "eps",
        "weight_decay",
        "amsgrad",
    ]
)


class SharedGroup(dict[str, Any]):
    """A parameter group of a PyTorch-style optimizer. Another optimizer that is given it uses the
    same dict, so that a wrapper and its base optimizer see each other's changes."""


class Optimizer:
    """The base class of all optimizers. A subclass defines its step in one of two ways.

    It sets `rule` to an elementwise update (see `optim.rule`), which is compiled. Or it overrides
    `update(objective)` in plain Python, and may then evaluate the loss and its derivatives freely.
    A class written for PyTorch, which passes `defaults` as a dict and overrides `step`, works too.

    Args:
        params: Tensors, or groups such as `{"params": [...], "lr": 0.1}` with their own
            hyperparameters.
        defaults: PyTorch's form of `hyperparameters`. The subclass then defines what each name
            means, so neither the values nor the keys of groups are checked.
        **hyperparameters: Each hyperparameter's default for all groups: a constant or a schedule.

    Attributes:
        param_groups: A dict for each group, with its "params" and its hyperparameters.
            `optimizer.lr` reads the first group's, and assigning to it changes every group's.
        state: `state[p]` is the state of the parameter p, by name.
        memory: The solver state that all parameters share: arrays, numbers and strings, by name.
        report: Information about the last step, which `minimize` adds to its trace.
        steps: The number of completed steps, which is the argument of schedules.
    """

    guarded_attributes: ClassVar[tuple[str, ...]] = ()  # a compiled loss may read none
    rule: ClassVar[Rule | None] = None
    full_batch: ClassVar[bool] = False  # whether `Trainer` gives it all the rows by default
    _is_torch_style = False  # whether `defaults` was passed as a dict

    def __init__(
        self, params: Params, defaults: dict[str, Any] | None = None, **hyperparameters: Any
    ) -> None:
        if isinstance(params, Tensor) or callable(params):  # a model, or its uncalled method
            raise TypeError("an optimizer takes a list of Tensors: write [x] or model.parameters()")
        if defaults is not None:
            if not isinstance(defaults, dict):
                raise TypeError(f"defaults must be a dict of hyperparameters, not {defaults!r}")
            self._is_torch_style = True
        self.defaults = (defaults or {}) | hyperparameters
        self.param_groups: list[dict[str, Any]] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.memory: dict[str, Any] = {}
        self.report: dict[str, Any] = {}
        self.steps = 0
        self.fused_update = FusedUpdate()
        items: list[Any] = list(params)
        if not items:
            raise ValueError("the optimizer was given no parameters")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "runner" in state:  # pickled by 0.1.0
            self.fused_update = vars(self).pop("runner")
            self._restore_memory()

    def _restore_memory(self) -> None:
        """Convert `memory` from the form in which it was saved."""

    def add_param_group(self, group: dict[str, Any]) -> None:
        """Add `group`: a dict with "params", and optionally hyperparameters and other keys."""
        for name in sorted(group.keys() - self.defaults.keys() - {"params", "name"}):
            self._check_extra_key(name, group)
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        for p in params:
            is_leaf = isinstance(p, Tensor) and p.op is None and p.base is None
            if not is_leaf or p.dtype.kind != "f":
                raise TypeError(f"an optimizer trains floating leaf Tensors, not {p!r}")
        if not set(params).isdisjoint(self.params):
            raise ValueError("a parameter appears in more than one group")
        values = {**self.defaults, **group, "params": list(dict.fromkeys(params))}
        for name in () if self._is_torch_style else self.defaults:
            check_hyperparameter(name, values[name])
        if self.rule is not None and values.get("lr", 0) is None:
            raise TypeError("lr must be a number or a schedule, not None")
        if type(group) is SharedGroup:
            group.update(values)
        else:
            group = SharedGroup(values) if self._is_torch_style else values
        self.param_groups.append(group)

    def _check_extra_key(self, name: str, group: dict[str, Any]) -> None:
        """Raise if the key `name` of `group` looks like a hyperparameter, which has no effect."""
        if self._is_torch_style or type(group) is SharedGroup:
            return
        if name in KEYWORD_EQUIVALENTS:
            check_keyword(type(self).__name__, name, group[name])
        elif name in _HYPERPARAMETER_NAMES or difflib.get_close_matches(
            name, self.defaults, 1, 0.8
        ):
            raise ValueError(f"{type(self).__name__} has no hyperparameter {name!r}")

    @property
    def params(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def trainable(self) -> list[Tensor]:
        """Return the parameters that have `requires_grad`."""
        return [p for group in self.param_groups for p in group["params"] if p.requires_grad]

    # Hyperparameters

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("defaults", ()):
            return self.param_groups[0][name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dict__.get("defaults", ()):
            self.__dict__[name] = value
            return
        if self._is_torch_style:  # its attributes are its own, but `probe_rates` assigns a new lr
            self.__dict__[name] = value
            if name != "lr" or value is self.defaults[name]:
                return
        check_hyperparameter(name, value)
        for group in self.param_groups:
            group[name] = value

    def setting(self, name: str, group: dict[str, Any] | None = None) -> Any:
        """Return the hyperparameter `name` of `group` (by default the first group). A schedule
        is evaluated at the current step."""
        value = (group or self.param_groups[0])[name]
        if not callable(value):
            return value
        return apply_symbolically(_evaluate_schedule, name, value, self.steps)

    # Stepping

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset each parameter's `grad` to None, or to zeros if `set_to_none` is false."""
        for group in self.param_groups:
            for p in group["params"]:
                p.grad = None if set_to_none or p.grad is None else Tensor(np.zeros_like(p.array))

    def step(
        self, closure: Loss | Objective | None = None, *, full_closure: Loss | None = None
    ) -> Tensor | None:
        """Take one step.

        Args:
            closure: Computes and returns the loss; calling `backward()` in it is optional. Without
                a closure, the step uses each parameter's `grad`.
            full_closure: The same for all rows of the data, for a method such as `SVRG`.

        Returns:
            The loss before the step, or None without a closure.
        """
        if closure is None and type(self).update is Optimizer.update:
            self.fused_update.apply(self)
            self.__dict__["steps"] += 1  # bypasses the lookup in `__setattr__`
            return None
        if closure is not None and not callable(closure):
            raise TypeError("step takes a function that computes the loss: step(lambda: loss(...))")
        if not isinstance(closure, Objective):
            closure = Objective(closure, self.trainable())
            closure.batch_count = None
            if full_closure is not None:
                closure.evaluate_all_rows = closure.copy_for_probing(
                    full_closure
                ).value_and_gradient
        with no_grad():
            self.update(closure)
        self.steps += 1
        return None if closure.first_value is None else as_tensor(closure.first_value)

    def update(self, objective: Objective) -> None:
        """Update the parameters. By default, compute the gradient and apply `rule`."""
        objective.backward()
        self.fused_update.apply(self)

    def get_rule(self, group: dict[str, Any]) -> tuple[Rule, dict[str, Hyperparameter]]:
        """Return the rule of `group`, and its hyperparameters by the rule's argument names."""
        if self.rule is None:
            raise NotImplementedError(f"{type(self).__name__} needs a `rule` or an `update` method")
        return self.rule, group

    def iterate(self, p: Tensor) -> np.ndarray:
        """Return the iterate θ of `p`: a copy of it, unless it holds a look-ahead point."""
        return p.array.copy()

    def effective_step(self, p: Tensor) -> np.ndarray | float | None:
        """Return the last step's effective learning rate for each element of `p`, which is
        lr / `get_lr_divisor`. Return None before the first step, or if there is no `lr`."""
        group = self.get_group(p)
        if (lr := group.get("lr")) is None or not self.state.get(p):
            return None
        last_lr = lr(self.steps - 1) if callable(lr) else lr
        return last_lr / self.get_lr_divisor(self.state[p], group)

    def get_lr_divisor(self, state: dict[str, Any], group: dict[str, Any]) -> np.ndarray | float:
        """Return an adaptive method's divisor of the learning rate, given a parameter's `state`."""
        return 1.0

    def get_group(self, p: Tensor) -> dict[str, Any]:
        """Return the parameter group that contains `p`."""
        return next(g for g in self.param_groups if any(q is p for q in g["params"]))

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all values that later steps depend on, except the schedules."""
        return {
            "method": type(self).__name__,
            "steps": self.steps,
            "state": [_copy_state(self.state.get(p, {})) for p in self.params],
            "shapes": [list(p.shape) for p in self.params],
            "memory": _copy_state(self.memory),
            "rate_factors": [schedules.factor_of(group.get("lr")) for group in self.param_groups],
            "param_groups": [
                {
                    name: group[name]
                    for name in (group if self._is_torch_style else self.defaults)
                    if name != "params" and not callable(group[name])
                }
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restore the state, the step count and the constant hyperparameters.

        A hyperparameter keeps its current value if it is a schedule now, or was one when saved.

        Args:
            saved: A result of `state_dict`.

        Raises:
            ValueError: `saved` is for another class, other shapes or another number of parameter
                groups. The optimizer is unchanged.
        """
        shapes = [list(p.shape) for p in self.params]
        if "method" not in saved:
            raise ValueError(
                f"saved holds no state of a minigrad optimizer: its keys are {list(saved)}"
            )
        if saved["method"] != type(self).__name__:
            raise ValueError(f"the state is that of {saved['method']}, not {type(self).__name__}")
        if saved["shapes"] != shapes or len(saved["param_groups"]) != len(self.param_groups):
            raise ValueError(
                f"the state is for {len(saved['param_groups'])} group(s) with shapes "
                f"{saved['shapes']}, but the optimizer has {len(self.param_groups)} with {shapes}"
            )
        self.steps, self.memory = saved["steps"], _copy_state(saved["memory"])
        self.state.clear()
        self.state.update((p, _copy_state(s)) for p, s in zip(self.params, saved["state"]) if s)
        saved_groups = zip(saved["param_groups"], saved["rate_factors"])
        for group, (constants, factor) in zip(self.param_groups, saved_groups):
            group.update({k: v for k, v in constants.items() if not callable(group.get(k))})
            if callable(group.get("lr")) and "lr" not in constants:
                group["lr"] = schedules.scaled(group["lr"], factor)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={self.param_groups[0][name]!r}" for name in self.defaults)
        return f"{type(self).__name__}({arguments})"


def _evaluate_schedule(name: str, schedule: Callable[[int], float], step: int) -> float:
    check_hyperparameter(name, value := schedule(step))
    return value


def _copy_state(named: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.copy() if type(value) is np.ndarray else copy.deepcopy(value)
        for name, value in named.items()
    }
