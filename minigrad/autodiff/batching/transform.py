"""The arguments and the results of `vmap`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import ops
from ..tensor import Tensor, as_tensor
from ..tree import Tree, flatten_like, flatten_tree, is_scalar_list, unflatten_tree
from .operands import Batch
from .tracer import BatchTracer


def vmap(f: Callable[..., Any], in_axes: Tree = 0, out_axes: Tree = 0) -> Callable[..., Any]:
    """Return the function that applies `f` to each example of a batch, and stacks the results.

    It calls `f` once, and each operation in `f` computes all the examples. Each example gets its
    own random numbers.

    Args:
        f: A function of one example. Its arguments and results may be trees.
        in_axes: The axis along which the arguments hold the examples, or None for one that all
            share. A tuple has an entry for each positional argument, which may itself be a tree of
            axes. Arrays that are passed by keyword hold them along axis 0.
        out_axes: The index of the batch axis in the results, in the same form.

    Raises:
        ValueError: The axes do not match the arguments or the results, or the batch sizes differ.
        BatchingError: `f` reads a value that differs between the examples into Python, or writes
            one into a Tensor that they share.

    >>> vmap(ops.dot, in_axes=(0, None))([[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
    tensor([21., 43.])
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not a {type(f).__name__}")

    @functools.wraps(f, updated=())
    def map_examples(*args: Any, **kwargs: Any) -> Tree:
        arg_axes = tuple(in_axes) if isinstance(in_axes, list | tuple) else (in_axes,) * len(args)
        parts, axes, rebuild = _match_axes(args, arg_axes, "in_axes", is_scalar_list)
        keyword_parts, keyword_structure = flatten_tree(kwargs)
        parts += keyword_parts
        axes += [0 if getattr(x, "ndim", 0) else None for x in keyword_parts]
        batches = {
            i: _move_axis(as_tensor(x), axis, 0, "in_axes")
            for i, (x, axis) in enumerate(zip(parts, axes))
            if axis is not None
        }
        if len(sizes := {len(x) for x in batches.values()}) != 1:
            raise ValueError(
                f"vmap needs one batch size, but with in_axes={in_axes!r} the mapped axes have the "
                f"lengths {[len(x) for x in batches.values()]}. None marks a shared argument."
            )
        (size,) = sizes
        if not size:  # the function still needs an example, to find the shapes of its results
            batches = {
                i: ops.pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1)) for i, x in batches.items()
            }

        with BatchTracer(size or 1).activate() as tracer:
            for i, stacked in batches.items():
                parts[i] = tracer.create_example(stacked).requires_grad_(stacked.requires_grad)
            remaining = iter(parts)
            result = f(*rebuild(remaining), **unflatten_tree(keyword_structure, remaining))
            parts, axes, rebuild = _match_axes(result, out_axes, "out_axes", None)
            results = [
                _get_shared(x, tracer) if axis is None else tracer.get_batch(as_tensor(x))
                for x, axis in zip(parts, axes)
            ]
        owners: set[Tensor] = set()
        return rebuild(
            x if axis is None else _stack_result(x, axis, size, owners)
            for x, axis in zip(results, axes)
        )

    return map_examples


def _match_axes(
    tree: Tree, axes: Tree, name: str, is_leaf: Callable[[Tree], bool] | None
) -> tuple[list[Any], list[int | None], Callable[[Iterator[Any]], Tree]]:
    """Split `tree` into parts with one axis each: the mapped leaves, and the shared subtrees.

    Returns:
        The parts, their axes, and the function that builds the tree from new parts.
    """
    subtree_axes, structure = flatten_tree(axes, lambda node: node is None)
    subtrees = flatten_like(structure, tree, f"with {name}={axes!r}, {_TREE_NAMES[name]}")
    parts, structures = [], []
    part_axes: list[Any] = []
    for subtree, axis in zip(subtrees, subtree_axes):
        if isinstance(axis, bool) or not isinstance(axis, int | np.integer | None):
            raise TypeError(f"{name} must hold integers and None, not {axis!r}")
        leaves, substructure = ([subtree], None) if axis is None else flatten_tree(subtree, is_leaf)
        parts += leaves
        part_axes += [axis] * len(leaves)
        structures.append(substructure)

    def build_tree(remaining: Iterator[Any]) -> Tree:
        return unflatten_tree(structure, [unflatten_tree(s, remaining) for s in structures])

    return parts, part_axes, build_tree


_TREE_NAMES = {"in_axes": "args", "out_axes": "the result"}


def _move_axis(x: Tensor, source: int, destination: int, name: str) -> Tensor:
    if not -x.ndim <= (axis := source or destination) < x.ndim:
        raise ValueError(
            f"{name} has the axis {axis} for a value of shape {x.shape}. None marks a value that "
            "all the examples share."
        )
    return ops.moveaxis(x, source, destination) if axis else x


def _get_shared(tree: Tree, tracer: BatchTracer) -> Tree:
    for x in flatten_tree(tree)[0]:
        if isinstance(x, Tensor) and tracer.get_batch(x).is_batched:
            raise ValueError(
                f"out_axes is None for a result of shape {x.shape} that differs between examples"
            )
    return tree


def _stack_result(result: Batch, axis: int, size: int, owners: set[Tensor]) -> Tensor:
    """Return `result` with its batch `axis`, in storage that none of the earlier `owners` has."""
    stacked = result.stack()
    owner = stacked if stacked.base is None else stacked.base
    stacked = ops.copy(stacked) if owner in owners else stacked
    owners.add(owner)
    return _move_axis(stacked if size else stacked[:0], 0, axis, "out_axes")
