"""`rule`: an optimizer's update for a single parameter value, written in plain Python."""

import inspect
from collections.abc import Callable
from typing import Any

from ..kernels.update import UpdateRule


class Rule:
    """A function `(theta, g, *state, **hyperparameters)` that returns (theta, *state)."""

    def __init__(self, function: Callable[..., Any], state: tuple[str, ...]) -> None:
        arguments = tuple(inspect.signature(function).parameters)
        if len(arguments) < 2 + len(state) or arguments[0] == "self":
            raise TypeError(
                f"a rule takes (theta, g), one argument for each of its states {state}, and then "
                f"its hyperparameters, with no self; {function.__name__} takes {arguments}"
            )
        self.function, self.state = function, state
        self.update = UpdateRule(function, len(state), arguments[2 + len(state) :])
        self.__doc__ = function.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def rule(*state: str) -> Callable[[Callable[..., Any]], Rule]:
    """Declare an elementwise update rule, and name the state that it keeps, which starts at zero.

    The function takes one value θ, its gradient g and its state, and then any of the optimizer's
    hyperparameters by name. It may also take `t`, which counts this parameter's updates from 1.
    Numba compiles it into a vectorised loop; under `NUMBA_DISABLE_JIT=1` it runs as Python.

    Args:
        *state: The name of each state variable, in the order of the function's arguments.

    Returns:
        A decorator that converts the function to a `Rule`.

    Raises:
        TypeError: A name is not a string, or the function has too few arguments.

    >>> @rule("velocity")
    ... def heavy_ball(theta, g, v, lr, momentum):
    ...     v = momentum * v - lr * g
    ...     return theta + v, v
    >>> heavy_ball(1.0, 2.0, 0.0, lr=0.25, momentum=0.9)
    (0.5, -0.5)
    """
    if not all(isinstance(name, str) for name in state):
        raise TypeError('write @rule("name", ...) with the names of the state, or @rule() for none')
    return lambda function: Rule(function, state)
