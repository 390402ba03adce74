"""The `jit` decorator."""

import functools
import pkgutil
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from threading import get_ident
from typing import Any, ClassVar

import numpy as np

from ..autodiff import Tensor, as_tensor
from ..autodiff.context import context
from ..autodiff.offload import Offloader
from ..autodiff.tree import flatten_tree
from ..kernels import host
from ..runtime.locks import create_lock
from .plan import MISS, Call, Plan
from .tracing import NUMBER_TYPES, trace_plan

MAX_SIGNATURES, MAX_PLANS = 32, 8  # of one function, and of one signature; each plan has an arena
MAX_TRACES, MIN_CALLS_PER_TRACE = 32, 64  # a trace takes as long as about 20 calls in Python
_NATIVE_DTYPES = frozenset(map(np.dtype, "fd?bhiqBHIQ"))
_LEAF_TYPES = frozenset([np.ndarray, Tensor, float, int])  # the common ones, for a fast path


def jit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return `function`, compiled. See docs/compilation.md.

    The function may call `zero_grad`, `backward`, gradient clipping and `step` on any optimizers,
    write into Tensors, and draw minigrad's random numbers. It is traced again for new shapes, and
    when an attribute or a variable that it reads has changed; but not for new values of Tensors,
    float arguments or hyperparameters.

    Args:
        function: It takes and returns trees of Tensors, arrays and numbers. An array reaches it as
            a Tensor. Any other argument, such as a model, is part of its state.

    Returns:
        A function with the same results, up to rounding, as new Tensors. A call of it raises
        `CompilationError` if `function` reads a Tensor's value into Python, changes a variable at
        every call, or calls a clock, I/O or another random generator.

    >>> jit(lambda x, factor: (factor * x).sum())(np.arange(3.0), 2.0)
    tensor(6.)
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {function!r}")
    return JittedFunction(function)


class JittedFunction:
    """A function and its plans, by the signature of their arguments, the most recent first."""

    guarded_attributes: ClassVar = ("__wrapped__",)  # for the guard of a function that calls it
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], is_builtin: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._is_builtin = is_builtin  # the library's own function draws no random numbers
        self._plans: dict[Hashable, list[Plan]] = {}
        self._lock, self._call_count, self._trace_count = create_lock(), 0, 0

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A decorated function is pickled by name. Any other is copied, such as a bound method."""
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{vars(self).get('__qualname__')}") is self:
                return vars(self)["__qualname__"]
        return JittedFunction, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature, call = _describe_call(args, kwargs)
        if context.needs_tape(self._is_builtin) or not host.JIT_ENABLED:
            return call.run_in_python(self.__wrapped__)
        with self._lock:
            self._call_count += 1
            for plan in (plans := self._plans.get(signature, ())):
                if (result := plan.run(call)) is not MISS:
                    return result
            result = self._trace(signature, call, plans).run(call) if self._may_trace() else MISS
        return call.run_in_python(self.__wrapped__) if result is MISS else result

    def _may_trace(self) -> bool:
        if self._trace_count < MAX_TRACES + self._call_count // MIN_CALLS_PER_TRACE:
            return True
        if self._is_builtin:
            return False
        warnings.warn(
            "a jitted function needs a new trace at nearly every call, so those calls run in "
            "Python. The cause is a variable that it reads and that keeps changing, an argument "
            "that is a new object or has a new shape, or a changing number that `math` or NumPy "
            "reads (write t ** 0.5, not math.sqrt(t)). Pass what changes as a Tensor or a float.",
            UserWarning,
            stacklevel=3,
        )
        return False

    def _trace(self, signature: Hashable, call: Call, plans: Sequence[Plan]) -> Plan:
        plan = trace_plan(self.__wrapped__, call, plans[0] if plans else None)
        self._trace_count += 1
        self._plans.pop(signature, None)
        self._plans[signature] = [plan, *plans[: MAX_PLANS - 1]]
        if len(self._plans) > MAX_SIGNATURES:
            del self._plans[next(iter(self._plans))]
        return plan


@functools.lru_cache(64)
def _compile_operation(
    function: Callable[..., Any], thread_id: int, /, **options: Any
) -> JittedFunction:
    """Each thread has its own plans, so that threads do not wait for each other."""
    return JittedFunction(functools.partial(function, **options), is_builtin=True)


Offloader.compile = lambda function, **options: _compile_operation(function, get_ident(), **options)


def _describe_call(args: tuple, kwargs: dict[str, Any]) -> tuple[Hashable, Call]:
    """Return what determines the trace, apart from the state and the numbers' values."""
    leaves, structure = list(args), None
    if kwargs or not _LEAF_TYPES.issuperset(map(type, args)):
        leaves, structure = flatten_tree((args, kwargs))
    signature: list[Any] = [structure, context.grad_enabled]
    for index, x in enumerate(leaves):
        if type(x) is np.ndarray and x.dtype in _NATIVE_DTYPES and x.flags.aligned:
            signature += x.shape, x.strides, x.dtype
        elif isinstance(x, Tensor):
            array = x.array
            signature += (
                array.shape,
                array.strides,
                array.dtype,
                x.requires_grad and (x.op is None, type(x)),
            )
        elif isinstance(x, NUMBER_TYPES) and type(x) is not bool:
            signature.append(type(x))
        elif isinstance(x, (bool, str, bytes, np.generic)):
            signature += type(x), x
        elif hasattr(x, "__array__") and not isinstance(x, type):  # such as a data frame
            leaves[index] = x = as_tensor(x).array
            signature += x.shape, x.strides, x.dtype
        elif hasattr(x, "__func__"):  # each access creates another bound method
            signature += id(x.__func__), id(x.__self__)
        else:
            signature.append(id(x))  # the plan's guard keeps it alive
    return tuple(signature), Call(args, kwargs, leaves, structure)
