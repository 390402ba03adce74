"""If-conversion: Python's `if` in a vectorised formula.

A condition may differ between the lanes of a vector. So the formula is traced once for each
control-flow path, and `np.where` selects each lane's result.
"""

import math
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from .values import CodegenError, Operand, SimdValue, codegen_context

_MAX_CONDITIONS_PER_PATH = 8

# `math.sqrt(x)` calls float(x), so the formula is traced with NumPy's equivalents.
_NUMPY_NAMES = {"pow": "power", "atan": "arctan", "atan2": "arctan2"}
_MATH_REPLACEMENTS = {
    name: getattr(np, _NUMPY_NAMES.get(name, name), member)
    for name, member in vars(math).items()
    if not name.startswith("_")
}


def predicate_branches(formula: Any, *args: Operand, **kwargs: Operand) -> tuple[Any, ...]:
    """Return `formula(*args, **kwargs)` as a tuple, with its branches converted to selects.

    Raises:
        CodegenError: If one path of `formula` evaluates more than 8 conditions.
    """
    formula = _replace_math_with_numpy(formula)

    def trace_paths(prefix: list[bool]) -> tuple[Any, ...]:
        """Merge the results of all paths whose first conditions have the outcomes `prefix`."""
        conditions: list[SimdValue] = []

        def resolve_branch(condition: SimdValue) -> bool:
            conditions.append(condition)
            if len(conditions) > _MAX_CONDITIONS_PER_PATH:
                raise CodegenError(
                    f"a compiled rule may test at most {_MAX_CONDITIONS_PER_PATH} conditions on "
                    f"one path, but `{formula.__name__}` tests more; use np.where"
                )
            return prefix[len(conditions) - 1] if len(conditions) <= len(prefix) else False

        codegen_context.resolve_branch = resolve_branch
        try:
            result = formula(*args, **kwargs)
        finally:
            codegen_context.resolve_branch = None
        result = result if isinstance(result, tuple) else (result,)
        # This path took the false branch of every condition after `prefix`. Merge the true branch
        # of each, in reverse order.
        for i in reversed(range(len(prefix), len(conditions))):
            if_true = trace_paths(prefix + [False] * (i - len(prefix)) + [True])
            pairs = zip(if_true, result, strict=True)
            result = tuple(np.where(conditions[i], a, b) for a, b in pairs)
        return result

    return trace_paths([])


def _replace_math_with_numpy(function: FunctionType) -> Callable[..., Any]:
    """Return a copy of `function` whose globals from `math` are their NumPy equivalents."""
    namespace = dict(function.__globals__)
    for name, member in function.__globals__.items():
        if member is math:
            namespace[name] = SimpleNamespace(**_MATH_REPLACEMENTS)
        elif isinstance(member, BuiltinFunctionType) and member.__self__ is math:
            namespace[name] = _MATH_REPLACEMENTS[member.__name__]
    clone = FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__
    )
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone
