"""`numpy_function`: minigrad's derivatives for solvers that need plain arrays, such as SciPy's."""

import functools
from collections.abc import Callable
from typing import Any

from ..autodiff import Tensor
from ..autodiff.tree import Tree, map_tree


def numpy_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """Return `f` with each Tensor in its result converted to an array, or to a NumPy scalar if it
    has no axes. No gradient flows through the result.

    >>> import minigrad as mg
    >>> numpy_function(mg.value_and_grad(lambda x: x @ x))([1.0, 2.0])
    (np.float64(5.0), array([2., 4.]))
    """

    @functools.wraps(f)
    def call_and_convert(*args: Any, **kwargs: Any) -> Tree:
        return map_tree(lambda y: y.numpy()[()] if isinstance(y, Tensor) else y, f(*args, **kwargs))

    return call_and_convert
