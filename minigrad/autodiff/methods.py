"""The operators and NumPy methods of `Tensor`. Each delegates to `ops` or `spellings`."""

from collections.abc import Callable
from typing import Any

from .missing import explain_type_error
lazy from . import ops, spellings  # lazy: these modules are written in terms of Tensor
lazy from .tensor import Tensor


def _define_method(name: str) -> Any:
    """Return the function `ops.<name>` as a method."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        try:
            return getattr(ops, name)(self, *args, **kwargs)
        except TypeError as error:
            explain_type_error(error, name, kwargs)
            raise

    method.__name__, method.__doc__ = name, f"See `minigrad.{name}`."
    return method


def define_spelled_method(name: str) -> Any:
    """Return the function `spellings.<name>` as a method."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(spellings, name)(self, *args, **kwargs)
        except TypeError as error:
            explain_type_error(error, name, kwargs)
            raise

    method.__name__, method.__doc__ = name, f"See `minigrad.autodiff.spellings.{name}`."
    return method


def _define_axis_method(name: str) -> Any:
    """Return `spellings.<name>` as a method. A call with at most one positional argument has one
    meaning, so it goes directly to `ops.<name>`."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(spellings if kwargs or args[1:] else ops, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `minigrad.{name}`."
    return method


def _define_operators(name: str) -> tuple[Any, Any, Any]:
    """Return the methods for `x + y`, `y + x` and `x += y`, for the function `ops.<name>`."""

    is_primitive = name in ("add", "subtract", "multiply", "divide")
    function: Any = None

    def resolve_function() -> Any:  # at the first call, since `ops` is imported after this module
        nonlocal function
        function = getattr(ops, name).apply_binary if is_primitive else getattr(ops, name)
        return function

    def apply_operator(self: Any, other: Any) -> Tensor:
        return (function or resolve_function())(self, other)

    def apply_reflected(self: Any, other: Any) -> Tensor:
        return (function or resolve_function())(other, self)

    def apply_in_place(self: Any, other: Any) -> Tensor:
        return self._assign_result(apply_operator(self, other))

    return apply_operator, apply_reflected, apply_in_place


def _call_ufunc(self: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return ops.dispatch.call_ufunc(ufunc, method, inputs, kwargs)


class _UfuncOverride:
    """The `__array_ufunc__` descriptor: a function on the class, and None on an instance.

    Ufuncs look it up on the class. The operators of `np.ma.MaskedArray` look it up on the instance,
    and convert the operand to an array unless they find None. So `masked * t` calls `t.__rmul__`.
    """

    def __get__(self, instance: object, owner: type) -> Callable[..., Any] | None:
        return _call_ufunc if instance is None else None


class Operators:
    """The base class of `Tensor` that provides the interface of a NumPy array."""

    __slots__ = ()
    __pandas_priority__ = 5000  # pandas defers `series * tensor` to `__rmul__`
    __array_ufunc__ = _UfuncOverride()

    __add__, __radd__, __iadd__ = _define_operators("add")
    __sub__, __rsub__, __isub__ = _define_operators("subtract")
    __mul__, __rmul__, __imul__ = _define_operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _define_operators("divide")
    __pow__, __rpow__, __ipow__ = _define_operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _define_operators("matmul")
    __and__, __rand__, __iand__ = _define_operators("bitwise_and")
    __or__, __ror__, __ior__ = _define_operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _define_operators("bitwise_xor")
    __mod__, __rmod__, __imod__ = _define_operators("remainder")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _define_operators("floor_divide")
    __neg__ = _define_method("negative")
    __pos__ = _define_method("identity")
    __abs__ = abs = _define_method("abs")
    __invert__ = _define_method("invert")

    __lt__ = _define_method("less")
    __le__ = _define_method("less_equal")
    __gt__ = _define_method("greater")
    __ge__ = _define_method("greater_equal")
    __hash__ = object.__hash__  # by identity: the tape and the optimizers use Tensors as keys

    def __eq__(self: Any, other: Any) -> Any:
        return False if other is None else ops.equal(self, other)

    def __ne__(self: Any, other: Any) -> Any:
        return True if other is None else ops.not_equal(self, other)

    def __getitem__(self: Any, key: Any) -> Tensor:
        return ops.getitem(self, key)

    exp = _define_method("exp")
    expm1 = _define_method("expm1")
    log = _define_method("log")
    log1p = _define_method("log1p")
    sqrt = _define_method("sqrt")
    square = _define_method("square")
    sin = _define_method("sin")
    cos = _define_method("cos")
    tan = _define_method("tan")
    arctan = _define_method("arctan")
    tanh = _define_method("tanh")
    sigmoid = _define_method("sigmoid")
    relu = _define_method("relu")
    sign = _define_method("sign")
    clip = _define_method("clip")
    round = define_spelled_method("round")

    sum = _define_axis_method("sum")
    mean = _define_axis_method("mean")
    var = define_spelled_method("var")
    std = define_spelled_method("std")
    prod = _define_axis_method("prod")
    max = define_spelled_method("max")
    min = define_spelled_method("min")
    argmax = _define_axis_method("argmax")
    argmin = _define_axis_method("argmin")
    any = _define_axis_method("any")
    all = _define_axis_method("all")
    cumsum = _define_axis_method("cumsum")
    cumprod = _define_axis_method("cumprod")
    norm = define_spelled_method("norm")
    logsumexp = _define_axis_method("logsumexp")
    softmax = _define_axis_method("softmax")
    log_softmax = _define_axis_method("log_softmax")

    astype = _define_method("astype")
    dot = _define_method("dot")
    copy = _define_method("copy")
    ravel = _define_method("ravel")
    diagonal = _define_axis_method("diagonal")
    trace = _define_method("trace")
    squeeze = define_spelled_method("squeeze")
    swapaxes = _define_method("swapaxes")
    transpose = define_spelled_method("transpose")

    def reshape(self: Any, *lengths: Any, shape: Any = ()) -> Tensor:
        """Return the same values in `shape`: `x.reshape(2, 3)` or `x.reshape((2, 3))`."""
        return ops.reshape(self, lengths[0] if len(lengths) == 1 else lengths or shape)

    @property
    def T(self: Any) -> Tensor:
        return ops.transpose(self)

    @property
    def mT(self: Any) -> Tensor:
        """The transpose of each matrix in a stack."""
        return ops.swapaxes(self, -1, -2)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ops.dispatch.call_function(function, args, kwargs)
