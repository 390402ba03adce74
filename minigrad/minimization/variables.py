"""`x0` as one array, and the conversion back to the structure in which the user gave it."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff.tree import (
    Structure,
    Tree,
    flatten_like,
    flatten_tree,
    is_scalar_list,
    unflatten_tree,
)
from ..objective.bounds import Bounds
from ..optim.bounds import parse_bounds
from ..optim.linear_system import to_finite_float64


class Variables:
    """The layout of `x0`: an array, or a tree whose leaves are concatenated in order.

    Attributes:
        initial: a float64 copy of an array `x0`, or the vector of a tree's values.
        unflatten: converts an array or a Tensor in the shape of `initial` to the structure of `x0`.

    Raises:
        ValueError: if `x0` is empty, or has an entry that is not a finite real number.
    """

    def __init__(self, x0: Tree) -> None:
        leaves, self.structure = flatten_tree(x0, _is_one_array)
        if self.structure is None:
            self.initial = to_finite_float64(x0, "x0")
            self.shapes = [self.initial.shape]
        else:
            arrays = [to_finite_float64(leaf, f"leaf {i} of x0") for i, leaf in enumerate(leaves)]
            self.shapes = [array.shape for array in arrays]
            self.initial = np.concatenate([*arrays, []], axis=None)
        if self.initial.size == 0:
            raise ValueError(f"x0 is empty: it has shape {self.initial.shape}")
        self.unflatten = _make_unflatten(self.structure, self.shapes)

    def restore(self, x: np.ndarray) -> Tree:
        """Return a copy of the vector `x`, structured as `x0`."""
        return self.unflatten(x.reshape(self.initial.shape).copy())

    def get_leaves(self, tree: Tree, name: str) -> list[Any]:
        """Return what `tree`, which an error calls `name`, holds for each leaf of `x0`."""
        return flatten_like(self.structure, tree, name)

    def parse_bounds(self, bounds: Any) -> Bounds | None:
        """Convert `minimize`'s `bounds`. Return None if no bound is finite."""
        if bounds is None:
            return None
        if self._has_bounds_by_leaf(bounds):
            pairs = zip(self.get_leaves(bounds, "bounds"), self.shapes)
            parts = [parse_bounds((None, None) if x is None else x, shape) for x, shape in pairs]
            parsed = Bounds(*map(np.concatenate, zip(*parts)))
        else:
            parsed = parse_bounds(bounds, self.initial.shape)
        return parsed if np.isfinite(parsed).any() else None

    def _has_bounds_by_leaf(self, bounds: Any) -> bool:
        if self.structure is None or not isinstance(bounds, dict | list | tuple):
            return False
        if isinstance(bounds, dict):
            return True
        is_one_pair = all(limit is None or np.isscalar(limit) for limit in bounds)
        is_sequence = issubclass(self.structure.container_type, list | tuple)
        return is_sequence and len(bounds) == len(self.structure.children) and not is_one_pair


def _make_unflatten(
    structure: Structure | None, shapes: list[tuple[int, ...]]
) -> Callable[[Any], Tree]:
    """Return a closure rather than a method, since it is traced together with the user's f."""
    offsets = list(itertools.accumulate(map(math.prod, shapes), initial=0))

    def unflatten(x: Any) -> Tree:
        if structure is None:
            return x
        spans = zip(offsets, offsets[1:], shapes)
        return unflatten_tree(structure, [x[a:b].reshape(s) if s else x[a] for a, b, s in spans])

    return unflatten


def _is_one_array(node: Tree) -> bool:
    """A flat list is one array even if an item is no number, so that its error gives the row."""
    is_flat = type(node) in (list, tuple) and not any(
        isinstance(item, dict | list | tuple) or getattr(item, "ndim", 0) for item in node
    )
    return is_flat or is_scalar_list(node, (np.ndarray,))
