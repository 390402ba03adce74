"""Sorting. The permutation is piecewise constant, so a sorted Tensor is differentiated as a
gather."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..primitive import Primitive
from ..promotion import Operand
from ..tensor import Tensor, as_tensor
from .indexing import take_along_axis
from .shape import ravel

argsort_p = Primitive("argsort", lambda x, axis: np.asarray(x).argsort(axis, kind="stable"))


def argsort(x: Operand, axis: int | None = -1) -> Tensor:
    """Return the indices that sort `x` along `axis`. Ties keep their order, and NaN comes last."""
    x = ravel(x) if axis is None else as_tensor(x)
    return argsort_p.apply((x,), {"axis": normalize_axis_index(axis or 0, x.ndim)})


def sort(x: Operand, axis: int | None = -1) -> Tensor:
    """Return `x` in ascending order along `axis`, or flattened if `axis` is None."""
    return take_along_axis(x, argsort(x, axis), axis)
