"""Type promotion: the dtype in which an operation computes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .symbol import Symbol
from .tensor import Tensor, as_tensor

# An argument of an operation: anything that `as_tensor` converts.
type Operand = Tensor | ArrayLike | Sequence[Operand]


def promote(*operands: Operand) -> tuple[Tensor, ...]:
    """Convert `operands` to Tensors of one dtype.

    If any operand is a floating Tensor, the dtype is that of the widest such Tensor, so numbers and
    arrays never promote float32 to float64. Otherwise NumPy's rules apply.
    """
    dtype = None
    for x in operands:
        if isinstance(x, Tensor) and (candidate := x.array.dtype).kind == "f":
            is_wider = dtype is None or candidate.itemsize > dtype.itemsize
            dtype = candidate if is_wider else dtype
    if dtype is None:
        values = [x if isinstance(x, int | float) else as_tensor(x) for x in operands]
        examples = [x.value if type(x) is Symbol else x for x in values]  # type: ignore[attr-defined, comparison-overlap]
        dtype = np.result_type(*[x.dtype if isinstance(x, Tensor) else x for x in examples])
        integers = [int(x) for x in values if isinstance(x, int) and dtype != np.int64]
        if dtype.kind in "iu" and not all(_is_representable(n, dtype) for n in integers):
            dtype = np.dtype(np.int64)  # as in `pixels / 256`
        operands = tuple(values)
    return tuple([as_tensor(x, dtype) for x in operands])


def _is_representable(n: int, dtype: np.dtype) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= n <= limits.max


def as_floating(x: Operand) -> Tensor:
    """Convert booleans and integers of up to 16 bits to float32, and wider ones to float64."""
    x = as_tensor(x)
    return x if x.array.dtype.kind == "f" else x.astype(np.result_type(x.dtype, np.float32))
