"""Functionalization: a graph's values are immutable, so a write into a Tensor makes a new value.

Later reads of that Tensor, and of its views, are redirected to the new value.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.context import Params
from ..autodiff.primitive import Primitive
from ..autodiff.tensor import next_sequence_number, wrap_array
from .errors import CompilationError

MAX_PARTIAL_WRITES = 64  # into one Tensor; each costs a pass over all of it


class _View(NamedTuple):
    op: Primitive
    source: Tensor
    params: Params
    root: Tensor  # the first Tensor in the chain of sources that is no view within the trace


class MutationLog:
    """The writes of one trace.

    values  for each Tensor that was written, directly or through a view: its latest value.
    """

    def __init__(self) -> None:
        self.values: dict[Tensor, Tensor] = {}
        self._views: dict[Tensor, _View] = {}
        self._write_times: dict[Tensor, int] = {}  # by the owner of the storage
        self._partial_write_counts = Counter[Tensor]()

    def add_view(self, view: Tensor, op: Primitive, source: Tensor, params: Params) -> None:
        self._views[view] = _View(op, source, params, self.get_root(source))

    def get_root(self, tensor: Tensor) -> Tensor:
        return self._views[tensor].root if tensor in self._views else tensor

    def get_value(self, tensor: Tensor) -> Tensor:
        """Return a Tensor that was never written, and has the present value of `tensor`."""
        if (value := self.values.get(tensor)) is not None:
            return value
        if self._write_times.get(get_owner(tensor), 0) <= tensor.sequence_number:
            return tensor
        if (view := self._views.get(tensor)) is not None:
            with no_grad():
                return view.op.apply((view.source,), dict(view.params))
        if any(np.may_share_memory(tensor.array, x.array) for x in self.values):
            raise CompilationError(
                f"it uses a Tensor of shape {tensor.shape} after writing into another view of it"
            )
        return tensor

    def set_value(self, root: Tensor, value: Tensor) -> None:
        self.values[root] = value
        self._write_times[get_owner(root)] = next_sequence_number()

    @no_grad()
    def compute_write(self, target: Tensor, key: Any, value: Tensor) -> Tensor:
        """Return the root of `target` as it is after `target[key] = value`."""
        root, value = self.get_root(target), value.astype(target.dtype, copy=False)
        if isinstance(key, Tensor) and key.dtype == bool and value.size == 1:
            mask = key.reshape(key.shape + (1,) * (target.ndim - key.ndim))
            key, value = ..., ops.select(mask, value.reshape(()), target)
        if key is ... and self._is_whole(target):
            return _broadcast_value(value, root.shape)
        self._partial_write_counts[root] += 1
        if self._partial_write_counts[root] > MAX_PARTIAL_WRITES:
            raise CompilationError(
                f"it writes into parts of a Tensor of shape {root.shape} more than "
                f"{MAX_PARTIAL_WRITES} times, where mg.stack or mg.scan would be faster"
            )
        indices = wrap_array(self._find_indices(target))[key]  # of the written elements of the root
        parts = key if isinstance(key, tuple) else (key,)
        # The indices may vary from call to call, unless different values go to one element.
        if value.size == 1 or not any(hasattr(k, "__len__") and np.ndim(k) for k in parts):

            def scatter(x: Tensor) -> Tensor:
                rows = _broadcast_value(x, indices.shape), indices
                return ops.scatter_p.apply(rows, {"length": root.size}).reshape(root.shape)

            values = value.reshape(()) if value.size == 1 else scatter(value)
            return ops.select(scatter(ops.ones(())) > 0, values, root)
        sources = np.full(root.size, -1)
        sources[indices.numpy().ravel()] = np.arange(indices.size)
        sources = sources.reshape(root.shape)
        values = ops.take(_broadcast_value(value, indices.shape), sources)
        return ops.select(as_tensor(sources >= 0), values, root)

    def _is_whole(self, tensor: Tensor) -> bool:
        view = self._views.get(tensor)
        return view is None or (not view.params and self._is_whole(view.source))

    def _find_indices(self, tensor: Tensor) -> np.ndarray:
        if (view := self._views.get(tensor)) is None:
            return np.arange(tensor.size).reshape(tensor.shape)
        return view.op.forward(self._find_indices(view.source), **view.params)


def get_owner(tensor: Tensor) -> Tensor:
    """Return the Tensor whose storage `tensor` uses."""
    return tensor if tensor.base is None else tensor.base


def _broadcast_value(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As in NumPy, an assigned value may have extra leading axes of length 1."""
    return ops.broadcast_to(value.reshape(value.shape[max(0, value.ndim - len(shape)) :]), shape)
