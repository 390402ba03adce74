"""Constructs the optimizer for `minimize`'s `method` and `options`."""

import inspect

from ..autodiff import Tensor
from ..optim import Optimizer
from ..optim.registry import Method, get_method_name, resolve_method


def make_optimizer(method: Method, x: Tensor, options: dict[str, object]) -> Optimizer:
    """Return the optimizer of `method` for the parameter `x`, with the hyperparameters `options`.

    Raises:
        TypeError: if the optimizer does not accept `options`. The message lists those it accepts.
    """
    factory, defaults = resolve_method(method)
    options = defaults | options
    try:
        optimizer = factory([x], **options)
    except TypeError:
        signature = inspect.signature(factory)
        try:
            signature.bind([x], **options)
        except TypeError as error:
            name, accepted = get_method_name(method), ", ".join(list(signature.parameters)[1:])
            raise TypeError(f"{name}: {error}. Its options are {accepted}.") from None
        raise
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"method must return an optim.Optimizer, not {type(optimizer).__name__}")
    return optimizer
