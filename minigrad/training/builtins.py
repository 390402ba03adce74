"""Whether a layer or a loss is built in, so that its input dtype or its task is known."""

import functools
from collections.abc import Callable

from .. import nn
from ..autodiff import Tensor
from ..nn.losses import LOSSES


def is_builtin_module(module: nn.Module) -> bool:
    """Return whether `module` has one of the library's types, and holds no user's function."""
    module_type = type(module)
    return (
        module_type.__module__.startswith("minigrad.nn.")
        and getattr(module_type.forward, "__module__", "").startswith("minigrad.nn.")
        and not any(
            callable(value) and not isinstance(value, nn.Module) and value not in LOSSES
            for value in vars(module).values()
        )
    )


def find_builtin_loss(loss: Callable[..., object]) -> Callable[..., Tensor] | None:
    """Return the built-in loss function that `loss` is or binds keyword arguments to, or None."""
    if isinstance(loss, nn.Loss) and is_builtin_module(loss):
        loss = loss.function()
    while type(loss) is functools.partial and not loss.args:
        loss = loss.func
    return next((builtin for builtin in LOSSES if builtin is loss), None)
