"""Trees: nests of dicts, lists and tuples, such as a model's parameters by name.

>>> leaves, structure = flatten_tree({"w": 1.0, "b": (2.0, None)})
>>> leaves
[1.0, 2.0]
>>> unflatten_tree(structure, [10.0, 20.0])
{'w': 10.0, 'b': (20.0, None)}
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from numbers import Number
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

type Tree = Any

_CONTAINER_TYPES = dict, list, tuple, NoneType


class Structure(NamedTuple):
    """A container without its leaves. It is hashable, and a leaf's structure is None."""

    container_type: type
    keys: tuple[Hashable, ...]  # of a dict
    children: tuple[Structure | None, ...]


def flatten_tree(
    tree: Tree, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], Structure | None]:
    """Return the leaves of `tree` in order, and its structure. None is an empty container.

    `is_leaf` may declare a container to be a leaf.
    """
    leaves: list[Any] = []
    return leaves, _describe_node(tree, is_leaf, leaves)


def _describe_node(
    node: Tree, is_leaf: Callable[[Any], bool] | None, leaves: list[Any]
) -> Structure | None:
    if not isinstance(node, _CONTAINER_TYPES) or (is_leaf and is_leaf(node)):
        leaves.append(node)
        return None
    keys, children = (tuple(node), node.values()) if isinstance(node, dict) else ((), node or ())
    structures = [_describe_node(child, is_leaf, leaves) for child in children]
    return Structure(type(node), keys, tuple(structures))


def unflatten_tree(structure: Structure | None, leaves: Iterable[Any]) -> Tree:
    """Return the tree of `structure` with the given `leaves`: the inverse of `flatten_tree`."""
    return _build_node(structure, iter(leaves))


def _build_node(structure: Structure | None, leaves: Iterator[Any]) -> Tree:
    if structure is None:
        return next(leaves)
    container_type: Any = structure.container_type
    children = [_build_node(child, leaves) for child in structure.children]
    if issubclass(container_type, dict):
        tree = container_type()
        tree.update(zip(structure.keys, children))
        return tree
    if container_type is NoneType:
        return None
    return getattr(container_type, "_make", container_type)(children)  # a named tuple has `_make`


def flatten_like(structure: Structure | None, tree: Tree, name: str) -> list[Any]:
    """Return what `tree` holds at each leaf of `structure`. Dicts are matched by key.

    Raises:
        ValueError: `tree`, which the message calls `name`, has another structure.
    """
    if structure is None:
        return [tree]
    if issubclass(structure.container_type, dict):
        keys: Iterable[Any] = structure.keys
        expected = f"a dict with the keys {list(keys)}"
        is_match = isinstance(tree, dict) and tree.keys() == set(keys)
    elif structure.container_type is NoneType:
        keys, expected, is_match = (), "None", tree is None
    else:
        keys = range(count := len(structure.children))
        expected = f"a list or tuple of length {count}"
        is_match = isinstance(tree, list | tuple) and len(tree) == count
    if not is_match:
        actual = unflatten_tree(flatten_tree(tree)[1], iter(lambda: ..., None))
        raise ValueError(f"{name} must be {expected}, not {'a leaf' if actual is ... else actual}")
    pairs = zip(keys, structure.children)
    return [x for key, child in pairs for x in flatten_like(child, tree[key], f"{name}[{key!r}]")]


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Return `tree` with each leaf x replaced by `function(x, *the same leaf of the others)`."""
    leaves, structure = flatten_tree(tree)
    columns = [flatten_like(structure, x, f"tree {i}") for i, x in enumerate(others, 1)]
    return unflatten_tree(structure, map(function, leaves, *columns))


def is_scalar_list(node: Tree, array_types: tuple[type, ...] = ()) -> bool:
    """Return whether `node` spells one array: it is a list or a tuple of plain numbers, or a
    rectangular nest of them. Instances of `array_types` that have no axes count as numbers."""

    def find_shape(x: Tree) -> tuple[int, ...] | None:
        if type(x) is not list and type(x) is not tuple:
            is_scalar = isinstance(x, array_types) and not x.shape  # type: ignore[attr-defined]
            return () if is_scalar or isinstance(x, (float, int, np.generic, Number)) else None
        shape = find_shape(x[0]) if x else ()
        is_rectangular = shape is not None and all(find_shape(item) == shape for item in x[1:])
        return (len(x), *shape) if is_rectangular else None  # type: ignore[misc]

    return bool(find_shape(node))
