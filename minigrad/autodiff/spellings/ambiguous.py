"""The calls that NumPy and PyTorch spell alike and define differently.

A call that only one library accepts has that library's meaning: `dim=` and `keepdim=` select
PyTorch's, `axis=` and `keepdims=` NumPy's. A call that would silently give another number than its
author expects gives PyTorch's result, or raises an error that gives both unambiguous spellings.
"""

import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from .. import methods, ops
from ..tensor import INTEGER_TYPES, Tensor, as_tensor
from .indexing import flatten_index
from .keywords import translate_arguments

_UNPACK_OPCODES = {dis.opmap["UNPACK_SEQUENCE"], dis.opmap["UNPACK_EX"]}
_AMBIGUOUS_EXTREMUM = (
    "x.max(i) and x.min(i) are the values in NumPy and the pair (values, indices) in PyTorch, so "
    "{use} is ambiguous. Write x.max(dim=i) for the pair, or x.max(axis=i) for the values."
)


class ValuesAndIndices(NamedTuple):
    """The result of `x.max(dim=i)` and `x.min(dim=i)`."""

    values: Tensor
    indices: Tensor


class ExtremeValues(Tensor):
    """The result of `x.max(i)` and `x.min(i)`: a Tensor that cannot be mistaken for a pair."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) in INTEGER_TYPES and -2 <= key < 2:
            raise TypeError(_AMBIGUOUS_EXTREMUM.format(use=f"indexing the result with [{key}]"))
        return ops.getitem(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        # `values, indices = ...` and a `for` loop differ only in the caller's instruction.
        caller = sys._getframe(1)
        if self.shape[:1] == (2,) or caller.f_code.co_code[caller.f_lasti] in _UNPACK_OPCODES:
            raise TypeError(_AMBIGUOUS_EXTREMUM.format(use="unpacking the result"))
        return super().__iter__()

    @property
    def values(self) -> Tensor:
        raise AttributeError(_AMBIGUOUS_EXTREMUM.format(use="reading .values or .indices"))

    indices = values


@functools.lru_cache(256)
def _find_pair_syntax(code: CodeType, offset: int) -> str | None:
    """Return "unpack" if the call at `offset` is written `a, b = f()`, and "select" if it is
    followed by `[0]`, `[1]`, `.values` or `.indices`."""
    instructions = itertools.dropwhile(lambda i: i.offset < offset, dis.get_instructions(code))
    match [(i.opname, i.argrepr or i.argval) for i in itertools.islice(instructions, 3)]:
        case [("CALL", _), ("UNPACK_SEQUENCE", 2), *_]:
            return "unpack"
        case [("CALL", _), ("LOAD_SMALL_INT", 0 | 1), ("BINARY_OP", "[]")]:
            return "select"
        case [("CALL", _), ("LOAD_ATTR", "values" | "indices"), *_]:
            return "select"
    return None


def _expects_pair(caller: FrameType, shape: tuple[int, ...]) -> bool:
    """Return whether `caller` uses the result of `x.max(i)`, of `shape`, as PyTorch's pair.

    No object can be both: the index [0] selects the first value of one, and all the values of the
    other. So this reads the caller's next instructions, and `ExtremeValues` rejects the other uses
    as a pair. Two values can be unpacked in either library, as in `right, top = points.max(0)`.
    """
    if caller.f_globals is vars(methods) and caller.f_back is not None:
        caller = caller.f_back
    syntax = _find_pair_syntax(caller.f_code, caller.f_lasti)
    return syntax == "select" or (syntax == "unpack" and shape[:1] != (2,))


def select_entries(x: Any, indices: Tensor, dim: int, keepdim: bool = True) -> ValuesAndIndices:
    """Return the entries of `x` at `indices` along `dim`, and `indices`."""
    x = as_tensor(x)
    pair = ops.take(x, flatten_index(x, dim, indices)), indices
    return ValuesAndIndices(*(part if keepdim else ops.squeeze(part, dim) for part in pair))


def _define_extremum(name: str) -> Callable[..., Any]:
    reduce, find_index, compare = (getattr(ops, n) for n in (name, f"arg{name}", f"{name}imum"))

    def compute_extremum(x: Any, *args: Any, **kwargs: Any) -> Tensor | ValuesAndIndices:
        """Reduce `x` to its extreme values, or compare it elementwise with a second Tensor.

        Args:
            axis, keepdims: NumPy's arguments. Tied entries share the derivative equally.
            dim, keepdim: PyTorch's arguments. The first tied entry gets the entire derivative.

        Returns:
            `(values, indices)` if `dim` or `keepdim` is passed by keyword, or if a call with a
            positional axis is unpacked or followed by `[0]`, `[1]`, `.values` or `.indices`.
            Otherwise the values.

        Raises:
            TypeError: the second argument is an integer Tensor without axes, which could be either.
        """
        if args and isinstance(other := args[0], Tensor):
            if other.ndim or other.dtype.kind == "f":
                return compare(x, *args, **kwargs)
            raise TypeError(
                f"{name}() got an integer Tensor, which may be an axis. Write mg.{name}imum(x, y) "
                f"to compare two Tensors elementwise, or x.{name}(axis=i) to reduce an axis."
            )
        options = translate_arguments(name, args, kwargs) if kwargs or args[1:] else kwargs
        if "dim" in kwargs or "keepdim" in kwargs:
            return select_extremum(x, *args, **options)
        values = reduce(x, *args, **options)
        if args and not kwargs and type(args[0]) in INTEGER_TYPES:
            if _expects_pair(sys._getframe(1), values.shape):
                return select_extremum(x, *args)
            values.__class__ = ExtremeValues  # `values` is a new node, so nothing else refers to it
        return values

    def select_extremum(x: Any, axis: int, keepdims: bool = False) -> ValuesAndIndices:
        if type(axis) not in INTEGER_TYPES:
            raise TypeError(f"{name}() needs an integer dim, not {axis!r}; axis= takes any axes")
        return select_entries(x, find_index(x, axis, keepdims=True), axis, keepdims)

    return compute_extremum


def _define_dispersion(name: str) -> Callable[..., Tensor]:
    reduce = getattr(ops, name)

    def compute_dispersion(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Compute the variance Σ (x - mean)² / (n - ddof), or for `std` its square root.

        Args:
            axis, keepdims, ddof: NumPy's arguments. `ddof` defaults to 0.
            dim, keepdim, unbiased, correction: PyTorch's. With any of them, `ddof` defaults to 1.

        Raises:
            TypeError: an argument other than the axis is positional.
        """
        if len(args) > 1 or (args and isinstance(args[0], bool | np.bool_)):
            raise TypeError(
                f"{name}() got the positional arguments {args}, which PyTorch reads as (dim, "
                f"unbiased) and NumPy as (axis, dtype). Write x.{name}(dim=i, unbiased=True) or "
                f"x.{name}(axis=i, ddof=1) to divide by n - 1, and pass keepdims=True by keyword."
            )
        options = translate_arguments(name, args, kwargs)
        if not kwargs.keys().isdisjoint(("dim", "keepdim", "unbiased")) and "ddof" not in options:
            options["ddof"] = int(options.pop("unbiased", True))
        return reduce(x, *args, **options)

    return compute_dispersion


max, min = _define_extremum("max"), _define_extremum("min")
var, std = _define_dispersion("var"), _define_dispersion("std")
