"""NumPy's dispatch protocols: `np.exp(t)` calls `ops.exp(t)`, and so on by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ...conversion import to_numeric_array
from .. import ops
from ..context import context
from ..promotion import as_floating
from ..tensor import Tensor, as_tensor

type Operation = Callable[..., Any]

_OPERATION_NAMES = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "positive": "identity",
    "around": "round",
    "empty_like": "zeros_like",
}
# The functions whose result has another dtype than that of the nearest operation.
_ADAPTERS: dict[str, Operation] = {
    "fabs": lambda x: ops.abs(as_floating(x)),
    "float_power": lambda a, b: ops.power(as_tensor(a, np.float64), as_tensor(b, np.float64)),
    "reciprocal": lambda x: as_tensor(ops.reciprocal(x), x.dtype),
}
_UFUNC_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_BOOLEAN_OPERATORS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_ACCUMULATIONS = {"sum", "mean", "prod", "cumsum", "cumprod"}  # these take `dtype`
_KEYWORD_NAMES = {"a_min": "min", "a_max": "max", "correction": "ddof"}
_SIZE_PARAMETERS = {"reps", "indices_or_sections"}  # NumPy dispatches on these too

# These have no derivative, so they run on the Tensors' arrays.
_VALUE_QUERIES = {
    "allclose", "isclose", "array_equal", "argsort", "count_nonzero", "nonzero", "isinf",
    "isposinf", "isneginf", "signbit", "searchsorted", "array2string", "array_repr",
}  # fmt: skip
_METADATA_QUERIES = {"shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj"}


@functools.cache
def _inspect_function(function: Operation) -> tuple[str, list[str], list[str], dict[str, Any]]:
    """Return a NumPy function's name, its required or positional-only parameters, its other
    positional parameters, and its defaults."""
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    operands = [p.name for p in positional if p.default is p.empty or p.kind == p.POSITIONAL_ONLY]
    options = [p.name for p in positional[len(operands) :]]
    # The name includes the submodule: np.linalg.trace is not np.trace.
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    return name, operands, options, {p.name: p.default for p in parameters}


def call_function(function: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Implement `__array_function__`. The arguments are bound by NumPy's signature, so that a
    positional `dtype` or `out` is never read as another parameter of the operation."""
    name, operand_names, option_names, defaults = _inspect_function(function)
    if name in _METADATA_QUERIES:
        return _call_on_arrays(function, args, kwargs, lambda x: x.array)
    if name in _VALUE_QUERIES or (name == "where" and len(args) == 1):
        return _call_on_arrays(function, args, kwargs)
    options = dict(kwargs)
    if option_names and len(args) > (operand_count := len(operand_names)):
        options.update(zip(option_names, args[operand_count:]))
        args = args[:operand_count]
    if options:
        args += tuple(options.pop(key) for key in operand_names[len(args) :] if key in options)
        options = {
            _KEYWORD_NAMES.get(key, key): value
            for key, value in options.items()
            if key not in defaults or value is not defaults[key] or key == "UPLO"
        }
    if operand_names and operand_names[-1] in _SIZE_PARAMETERS and isinstance(args[-1], Tensor):
        args = (*args[:-1], args[-1].tolist())
    return _call_operation(name, args, options)


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Implement `__array_ufunc__`."""
    name = ufunc.__name__
    if method == "__call__" and not kwargs and name not in _VALUE_QUERIES:
        return _get_operation(name)(*inputs)
    kwargs.pop("array", None)  # an operand passed by keyword is in `inputs` too
    if "out" in kwargs:
        _check_output_arrays(name, inputs, kwargs["out"])
    if "out" in kwargs or name in _VALUE_QUERIES:
        return _call_on_arrays(getattr(ufunc, method), inputs, kwargs)
    if method == "reduce" and name in _UFUNC_REDUCTIONS:
        name = _UFUNC_REDUCTIONS[name]
        return _call_operation(name, inputs, {"axis": 0, **kwargs})
    raise TypeError(f"np.{name}.{method}({', '.join(kwargs)}) has no rule for minigrad Tensors")


def _call_operation(name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    operation = _get_operation(name)
    if name in _ACCUMULATIONS and (dtype := options.pop("dtype", None)) is not None:
        return as_tensor(operation(as_tensor(operands[0], dtype), **options), dtype)
    if "out" in options:
        raise TypeError(f"np.{name} cannot write into `out` for a Tensor; use the returned value")
    return operation(*operands, **options)


def _call_on_arrays(
    function: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    get_array: Callable[[Tensor], np.ndarray] = Tensor.numpy,
) -> Any:
    """Call `function` with each Tensor replaced by an array. Masked arrays keep their masks."""

    def unwrap(x: Any) -> Any:
        return get_array(x) if isinstance(x, Tensor) else x

    return function(*map(unwrap, args), **{key: unwrap(x) for key, x in kwargs.items()})


def _check_output_arrays(name: str, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
    """Allow `array += tensor` only if it drops neither a gradient nor a mask."""
    has_gradient = any(isinstance(x, Tensor) and x.requires_grad for x in inputs)
    if any(isinstance(x, Tensor) for x in outputs) or (has_gradient and context.grad_enabled):
        raise TypeError(
            f"np.{name} with out= (as in `array += tensor`) would drop the gradient; "
            "write `array = array + tensor`"
        )
    for x in inputs:
        if isinstance(x, np.ndarray) and type(x) is not np.ndarray:
            to_numeric_array(x)  # raises on masked entries


@functools.cache
def _get_operation(numpy_name: str) -> Operation:
    if numpy_name in _ADAPTERS:
        return _ADAPTERS[numpy_name]
    for module, prefix in (ops.linalg, "linalg."), (ops.special, ""):
        if numpy_name in [prefix + name for name in module.__all__]:
            return getattr(module, numpy_name.removeprefix(prefix))
    name = _OPERATION_NAMES.get(numpy_name, numpy_name)
    # np.identity creates a matrix, and is unrelated to ops.identity.
    if numpy_name == "identity" or (name not in ops.__all__ and name not in _BOOLEAN_OPERATORS):
        raise TypeError(
            f"np.{numpy_name} has no rule for minigrad Tensors. Write it with operations that have "
            "one, or declare it with its derivative as an mg.Primitive."
        )
    return getattr(ops, name)
