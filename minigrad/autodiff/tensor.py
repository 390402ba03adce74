"""`Tensor`: a NumPy array with a link to the operation that computed it."""

import itertools
import reprlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..conversion import to_numeric_array
from .context import context
from .size import ElementCount, Size, get_element_count
from .symbol import Symbol
from .torch_methods import TorchMethods
lazy from . import ops, tape  # lazy: these modules are written in terms of Tensor
lazy from .primitive import Primitive

# One global counter provides `sequence_number` and `version`. Sorting by `sequence_number` gives a
# topological order. A saved input is stale if its `version` exceeds the output's `sequence_number`.
next_sequence_number = itertools.count(1).__next__
latest_version = [0]  # the maximum over all Tensors; nodes created after it cannot be stale

INTEGER_TYPES = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])
_SIZE_TYPES = INTEGER_TYPES | {Size}  # `Tensor(data)` with one of these is a shape in PyTorch


class GradientError(RuntimeError):
    """The operation would compute a wrong gradient, or drop one."""


class Tensor(TorchMethods):
    """An array and, if it requires a gradient, the operation and inputs that computed it.

    The constructor takes the arguments of `tensor`, except that `data` cannot be an integer alone,
    which PyTorch reads as a size.

    >>> x = tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """

    __slots__ = (
        "__weakref__", "array", "arrays", "base", "grad", "inputs", "op", "params",
        "requires_grad", "sequence_number", "version",
    )  # fmt: skip

    array: np.ndarray  # the storage itself; users read it through `numpy()`
    requires_grad: bool
    grad: Tensor | None
    op: Primitive | None  # None on a leaf, which has no `inputs`, `arrays` or `params`
    inputs: tuple[Tensor, ...]
    arrays: list[np.ndarray]  # of the inputs
    params: dict[str, Any]
    base: Tensor | None  # the owner of the storage, if this is a view
    sequence_number: int
    version: int

    def __init__(self, data: Any, requires_grad: bool = False, dtype: DTypeLike | None = None):
        is_size = type(data) in _SIZE_TYPES and type(self) is Tensor
        is_bool = type(requires_grad) in (bool, np.bool_)
        if not is_bool or (is_size and not requires_grad and dtype is None):
            raise TypeError(
                f"{type(self).__name__}(data, requires_grad) takes values and a bool, not sizes as "
                f"in PyTorch: got data={reprlib.repr(data)}, requires_grad={requires_grad!r}. "
                "Write mg.zeros(4, 8) for a shape, or mg.tensor([4, 8], dtype=...) for values."
            )
        array = _copy_to_array(data, dtype)
        if requires_grad and array.dtype.kind != "f":
            if dtype is not None:
                raise TypeError(f"only floating Tensors have gradients, not {array.dtype}")
            array = array.astype(np.float64)
        self.array, self.requires_grad = array, requires_grad
        self.grad = self.op = self.base = None
        self.sequence_number, self.version = next_sequence_number(), 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> ElementCount:
        """The number of elements, as in NumPy. Called, it is PyTorch's: `x.size()`, `x.size(0)`."""
        return get_element_count(self.array.shape)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Tensor]:
        return (ops.getitem(self, i) for i in range(len(self)))

    def __repr__(self) -> str:
        values = np.array2string(self.array, separator=", ", prefix="tensor(")
        dtype = ", dtype=float32" if self.dtype == np.float32 else ""
        return f"tensor({values}{dtype}{', requires_grad=True' if self.requires_grad else ''})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is a new leaf: the tape and the counters are not serialized.
        return type(self), (self._read_array(), self.requires_grad), (None, {"grad": self.grad})

    # Gradients

    def backward(
        self,
        gradient: Tensor | ArrayLike | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Add ∂self/∂leaf to `leaf.grad` for every leaf that requires a gradient.

        Args:
            gradient: the gradient of the objective with respect to this Tensor. It may be omitted
                if this Tensor has one element.
            retain_graph: ignored; the tape lives as long as this Tensor does.
            create_graph: must be False.

        Raises:
            GradientError: `create_graph` is true, or a saved input was modified in place.
        """
        if create_graph:
            raise GradientError(
                "create_graph=True is not supported: `.grad` is not on the tape. For a "
                "differentiable gradient, use mg.grad(f)(x), mg.hvp or mg.hessian."
            )
        tape.backward(self, gradient)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad` and return this Tensor.

        Raises:
            GradientError: `requires_grad` is False and this Tensor is not a leaf.
            TypeError: `requires_grad` is True and the dtype is not floating.
        """
        if self.op is not None and not requires_grad:
            raise GradientError(
                "requires_grad=False can only be set on a leaf, and this Tensor is computed. "
                "x.detach() is a leaf that contributes nothing to any gradient."
            )
        if requires_grad and self.dtype.kind != "f":
            raise TypeError(f"only floating Tensors have gradients, not {self.dtype}")
        self.requires_grad = requires_grad
        return self

    # Conversions that leave the tape

    def detach(self) -> Tensor:
        """Return a leaf that shares this Tensor's storage and requires no gradient."""
        leaf = ops.detach(self)
        if context.read_hook is not None and self.requires_grad:
            leaf.array = context.read_hook(leaf.array)
        return leaf

    def numpy(self, *, force: bool = False) -> np.ndarray:
        """Return a copy of the values. No gradient flows through it, so keep it out of a loss.
        PyTorch's `force` has no effect."""
        return self._read_array().copy()

    def item(self) -> Any:
        """Return the only element as a Python number. No gradient flows through it."""
        return self._read_array().item()

    def tolist(self) -> Any:
        """Return the values as nested lists. No gradient flows through them."""
        return self._read_array().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if ops.sparse.is_scipy_product(sys._getframe(1)):
            return np.array(None)  # makes SciPy call `__rmatmul__`
        if self.requires_grad and context.grad_enabled:
            raise GradientError(
                f"converting this Tensor of shape {self.shape} to an array would drop its "
                "gradient. Keep it a Tensor: join Tensors with mg.stack, and replace np.ma "
                "functions with mg.where or a boolean index. To plot or log values, compute them "
                "separately from the loss, in a `with mg.no_grad():` block."
            )
        return np.array(self._read_array(), dtype=dtype)

    def __float__(self) -> float:
        if self.requires_grad and context.in_transform and context.grad_enabled:
            raise GradientError(
                "float() of this Tensor would drop its gradient. Keep it a Tensor: use mg.exp or "
                "np.exp instead of math.exp, and so on. To log it, format it: f'{x:.6g}'."
            )
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return self._read_array().__index__()

    def __bool__(self) -> bool:
        return bool(self._read_array())

    def _read_array(self) -> np.ndarray:
        if context.tracer is not None:
            context.tracer.record_read(self)
        if context.read_hook is not None and self.requires_grad:
            return context.read_hook(self.array)
        return self.array

    # Writes

    @property
    def data(self) -> Tensor:
        """`detach()`, so that PyTorch's `p.data -= lr * p.grad` works."""
        return self.detach()

    @data.setter
    def data(self, values: Tensor | ArrayLike) -> None:
        if isinstance(values, Tensor) and values.shape != self.shape:
            raise ValueError(
                f"cannot assign shape {values.shape} to .data of shape {self.shape}: the storage "
                "is written, not replaced as in PyTorch. Create a new Tensor or Parameter, or "
                "write x.data[...] = values to broadcast."
            )
        self.detach()[...] = as_tensor(values).detach()

    def __setitem__(self, key: Any, values: Tensor | ArrayLike) -> None:
        values = as_tensor(values)
        if context.grad_enabled and (self.requires_grad or values.requires_grad):
            raise GradientError(
                "writing into a Tensor is not differentiable. Build the result with mg.stack, "
                "mg.concatenate or mg.where. Only an update of parameters, outside the loss, "
                "belongs in a `with mg.no_grad():` block."
            )
        if not self.array.flags.writeable:
            raise ValueError(
                f"this Tensor of shape {self.shape} is a read-only copy, where PyTorch has a view "
                "(from expand, unfold, diagonal or view). Write into the source Tensor by indexing "
                "it, or into x.clone() to leave the source unchanged."
            )
        if context.tracer is not None:
            context.tracer.record_write(self, key, values)
        else:
            parts = key if isinstance(key, tuple) else (key,)
            index = [as_tensor(k).array if isinstance(k, Tensor | np.ndarray) else k for k in parts]
            self.array[tuple(index)] = values._read_array()
        self.increment_version()

    def _assign_result(self, result: Tensor) -> Tensor:
        """Complete `self += ...`: write `result` in place, or return it if it is on the tape."""
        if result.requires_grad and (self.op is not None or not self.requires_grad):
            return result
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"cannot write {result.dtype} values into a Tensor of {self.dtype}")
        self[...] = result
        return self

    def increment_version(self) -> None:
        """Mark the storage as modified, so that nodes that saved it are detected as stale."""
        owner = self if self.base is None else self.base
        owner.version = latest_version[0] = next_sequence_number()


_new = object.__new__


def wrap_array(array: np.ndarray) -> Tensor:
    """Return a leaf whose storage is `array`, without copying or validating it."""
    out = _new(Tensor)
    out.array = array
    out.requires_grad = False
    out.grad = out.op = out.base = None
    out.sequence_number = next_sequence_number()
    out.version = 0
    return out


def tensor(data: Any, requires_grad: bool = False, dtype: DTypeLike | None = None) -> Tensor:
    """Create a leaf that holds a copy of `data`.

    Args:
        data: a number, nested list, array, data frame or Tensor.
        requires_grad: whether `backward()` accumulates a gradient in the result's `.grad`.
        dtype: by default that of `data`, or float64 for integers that require a gradient.

    Raises:
        TypeError: `data` is not real, or `requires_grad` is not a bool.
        GradientError: `data` is a Tensor whose gradient the copy would drop.
    """
    if isinstance(data, Tensor) and data.requires_grad and context.grad_enabled:  # noqa: SIM102
        if context.in_transform or (data.op is not None and not requires_grad):
            raise GradientError(
                "mg.tensor() of this Tensor would drop its gradient. Use the Tensor itself, or "
                "x.copy() or x.astype(dtype), which are differentiable."
            )
    if type(data) in _SIZE_TYPES:
        data = np.asarray(data)  # a value, not a size
    return Tensor(data, requires_grad, dtype)


def as_tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Convert `data` to a Tensor, and keep its gradient.

    Args:
        data: a Tensor, which is not copied; a list of Tensors, which are stacked; or any other
            data that `tensor` accepts, which is copied.
        dtype: the dtype of the result; by default that of `data`.
    """
    if not isinstance(data, Tensor):
        if type(data) is float or type(data) is int:
            return wrap_array(np.array(data, dtype))
        if type(data) is Symbol:
            return data.to_tensor(dtype)
        if not _contains_tensors(data):
            return wrap_array(_copy_to_array(data, dtype))
        data = ops.stack(data)
    return data if dtype is None or data.array.dtype == dtype else ops.astype(data, dtype)


def assign_buffer(buffer: Tensor, value: Tensor) -> None:
    """Write `value` into a running statistic, off the tape. Compiled steps repeat the write."""
    if not context.update_buffers:
        return
    if context.tracer is not None:
        context.tracer.record_assignment(buffer, value)
    else:
        buffer.array[...] = value.array
    buffer.increment_version()


def find_modified_operand(y: Tensor) -> Tensor | None:
    """Return a Tensor that the rules of `y` read and that was modified after `y` was created."""
    if y.op is not None and y.op.saves_tensors:
        for x in (y, *y.inputs):
            if (x if x.base is None else x.base).version > y.sequence_number:
                return x
    return None


def _contains_tensors(data: Any) -> bool:
    return isinstance(data, Tensor) or (
        isinstance(data, list | tuple) and any(map(_contains_tensors, data))
    )


def _copy_to_array(data: Any, dtype: DTypeLike | None) -> np.ndarray:
    return to_numeric_array(data._read_array() if isinstance(data, Tensor) else data, dtype)
