"""PyTorch's keywords for the operations that mean the same in both libraries."""

# mypy: disable-error-code="has-type"
# (mypy checks this module before `ops`, since they are in one import cycle through Tensor.)

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import ops
from ..missing import check_operand_keywords
from ..tensor import Tensor, as_tensor
from .devices import check_device

_NUMPY_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "correction": "ddof"}


def _rename_keywords(name: str, kwargs: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    check_operand_keywords(name, kwargs)
    renamed = {names.get(key, key): value for key, value in kwargs.items()}
    if len(renamed) < len(kwargs):
        raise TypeError(f"{name}() got one argument in two spellings: {', '.join(kwargs)}")
    return renamed


def translate_arguments(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return `kwargs` under NumPy's names, for a reduction that takes `(axis, keepdims)`.

    Raises:
        TypeError: `args[1]` is not a bool (NumPy reads it as `dtype` or `out`), or a keyword is
            given in both spellings.
    """
    if len(args) > 1 and not isinstance(args[1], bool | np.bool_):
        raise TypeError(
            f"{name}() would read keepdims={args[1]!r}, where NumPy takes dtype or out after the "
            f"axis. Pass keepdims=True by keyword, or write x.astype(dtype).{name}(axis)."
        )
    return _rename_keywords(name, kwargs, _NUMPY_KEYWORDS)


def accept_keywords(function: Callable[..., Any], **names: str) -> Callable[..., Any]:
    """Return `function`, extended to take `dim`, `keepdim`, and each key of `names` for its
    value."""
    names = _NUMPY_KEYWORDS | names

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = _rename_keywords(function.__name__, kwargs, names)
        return function(*args, **kwargs)

    return call


def accept_reduction_keywords(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the reduction `function`, extended to take `dim`, `keepdim` and `dtype`."""

    @functools.wraps(function)
    def call(x: Any = None, *args: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        if kwargs or args[1:]:
            kwargs = translate_arguments(function.__name__, args, kwargs)
        if dtype is None:
            return function(x, *args, **kwargs)
        return as_tensor(function(as_tensor(x, dtype), *args, **kwargs), dtype)

    return call


def accept_device(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the constructor `function`, extended to take `device`, and its shape as `size`."""

    @functools.wraps(function)
    def call(*args: Any, device: Any = None, size: Any = None, **kwargs: Any) -> Tensor:
        if device is not None:
            check_device(device)
        return function(*args, **kwargs) if size is None else function(*args, size, **kwargs)

    return call


sum = accept_reduction_keywords(ops.sum)
mean = accept_reduction_keywords(ops.mean)
prod = accept_reduction_keywords(ops.prod)
any = accept_reduction_keywords(ops.any)
all = accept_reduction_keywords(ops.all)
nansum = accept_reduction_keywords(ops.nansum)
nanmean = accept_reduction_keywords(ops.nanmean)
amax = accept_reduction_keywords(ops.max)
amin = accept_reduction_keywords(ops.min)
argmax = accept_reduction_keywords(ops.argmax)
argmin = accept_reduction_keywords(ops.argmin)
cumsum = accept_reduction_keywords(ops.cumsum)
cumprod = accept_reduction_keywords(ops.cumprod)
logsumexp = accept_reduction_keywords(ops.logsumexp)
softmax = accept_reduction_keywords(ops.softmax)
log_softmax = accept_reduction_keywords(ops.log_softmax)

concatenate = accept_keywords(ops.concatenate)
stack = accept_keywords(ops.stack)
unsqueeze = accept_keywords(ops.expand_dims)
take_along_dim = accept_keywords(ops.take_along_axis)
diff = accept_keywords(ops.diff)
trapz = trapezoid = accept_keywords(ops.trapezoid)
roll = accept_keywords(ops.roll, shifts="shift", dims="axis")
tensordot = accept_keywords(ops.tensordot, dims="axes")
diag = accept_keywords(ops.diag, diagonal="k")
tril = accept_keywords(ops.tril, diagonal="k")
triu = accept_keywords(ops.triu, diagonal="k")
diagonal = accept_keywords(ops.diagonal, dim1="axis1", dim2="axis2")
