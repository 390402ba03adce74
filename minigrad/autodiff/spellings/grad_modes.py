"""PyTorch's other spellings of `no_grad` and `enable_grad`."""

from collections.abc import Callable
from typing import Any

from ..context import context, override_context


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A block, or a decorator, in which operations record no gradient. As a decorator, it needs no
    parentheses."""
    block = override_context(grad_enabled=False)
    return block if function is None else block(function)


def is_grad_enabled() -> bool:
    """Return whether operations record gradients."""
    return context.grad_enabled


def inference_mode(mode: bool = True) -> override_context:
    """A block, or a decorator, that is `no_grad()` if `mode` is true."""
    return override_context(grad_enabled=not mode)


class set_grad_enabled:
    """Enable or disable gradients from now on, or until the end of a `with` block."""

    def __init__(self, mode: bool) -> None:
        self.previous_mode, context.grad_enabled = context.grad_enabled, bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        context.grad_enabled = self.previous_mode
