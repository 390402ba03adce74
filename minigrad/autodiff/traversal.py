"""What both passes over the tape need: an order for the nodes, and a sum for each derivative."""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

import numpy as np

from . import ops
from .primitive import SliceGradient, Value
from .tensor import Tensor, as_tensor, wrap_array

_get_sequence_number = attrgetter("sequence_number")


class DerivativeAccumulator(dict[Tensor, Value]):
    """A map from Tensor to the sum of the contributions to its derivative."""

    def __init__(self, seeds: Mapping[Tensor, Tensor], taped: bool) -> None:
        self.taped = taped
        self.slices: dict[Tensor, list[SliceGradient]] = {}
        for x, seed in seeds.items():
            self[x] = seed if taped else seed.array

    def add(self, x: Tensor, term: Value | SliceGradient) -> None:
        if type(term) is SliceGradient:
            self.slices.setdefault(x, []).append(term)
            return
        if self.taped:
            term = as_tensor(term, x.array.dtype)
        elif type(term) is not np.ndarray or term.dtype is not x.array.dtype:
            term = np.asarray(term.array if isinstance(term, Tensor) else term, x.array.dtype)
        self[x] = self[x] + term if x in self else term

    def get_total(self, x: Tensor) -> Value | None:
        if x in self.slices:
            self.add(x, ops.scatter_slices(self.slices.pop(x), x.array.shape))
        return self.get(x)

    def get_tensors(self, nodes: Iterable[Tensor]) -> list[Tensor | None]:
        totals = map(self.get_total, nodes)
        return [
            d if d is None or self.taped else wrap_array(np.array(d, order="C")) for d in totals
        ]


def sort_topologically(outputs: Iterable[Tensor], inputs: Collection[Tensor] = ()) -> list[Tensor]:
    """Return the ancestors of `outputs` that require a gradient, inputs before results.

    The search stops at `inputs`, and at Tensors that were created before all of them.
    """
    min_sequence_number = min(map(_get_sequence_number, inputs)) if inputs else 0
    visited = {y for y in outputs if y.requires_grad}
    queue = list(visited)
    for y in queue:
        if y.op is not None and y.sequence_number > min_sequence_number and y not in inputs:
            for x in y.inputs:
                if x.requires_grad and x not in visited:
                    visited.add(x)
                    queue.append(x)
    queue.sort(key=_get_sequence_number)
    return queue
