"""The Tensors that a module owns."""

from typing import Any

import numpy as np

from ..autodiff import Tensor


class Parameter(Tensor):
    """A Tensor that a module trains.

    Args:
        data: the initial values, which are copied. They are cast to float32 unless `data` is a
            float64 array or Tensor.
        requires_grad: False freezes the parameter.
    """

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        dtype = np.float64 if getattr(data, "dtype", None) == np.float64 else np.float32
        super().__init__(data, requires_grad, dtype)


class Buffer(Tensor):
    """A Tensor that a module saves but does not train, such as a running mean."""

    __slots__ = ()
