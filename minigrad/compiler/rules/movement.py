"""The leaves, and the operations that only move values: views, copies and joins."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...autodiff import ops
from ...autodiff.ops.indexing import scatter_slices_p, slice_p
from ...autodiff.ops.shape import reshape_p, transpose_p
from ...kernels.calls import KernelCall, find_contiguous_axis, get_memory_order
from ...kernels.copy import make_copy_call
from ...runtime.memory import create_placeholder
from ..ir import ARGUMENT, CAPTURED, CONSTANT, Graph, Node, declare_primitive, format_shape
from ..passes.layout import VIEW, LayoutContext, LayoutRequest
from ..registry import Rules, Sharding, register_rules, shard_elementwise
from ..strides import Layout, is_broadcast, move_innermost
from .elementwise import add_fusion, materialize_operand

FUSION_BARRIER = declare_primitive("fusion_barrier")  # the identity, across which nothing is fused
MAKE_CONTIGUOUS = declare_primitive("make_contiguous")  # the identity, with a row-major result


def _assign_input_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    """An input's placeholder has the strides of the arrays that will be bound to it."""
    buffer = create_placeholder(node.shape, node.dtype, node.params["strides"])
    return context.add_node(node.op, [], buffer, **node.params)


def _assign_view_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    """NumPy computes the strides of the view from those of its input."""
    x = (context.materialize_dense if node.op is ops.windows else context.materialize)(
        node.inputs[0]
    )
    if node.op is slice_p and not is_broadcast(x.buffer):
        context.slice_layouts[x.shape] = get_memory_order(x.buffer)
    return context.add_view(x, node.op.forward(x.buffer, **node.params))


def _match_whole_axes(key: tuple, ndim: int) -> dict[int, int]:
    """For each axis of an array that `key` leaves whole: its index in the slice. Both are
    negative."""
    parts, ellipsis = list(key), key.index(...)
    parts[ellipsis : ellipsis + 1] = [slice(None)] * (ndim + 1 - sum(k is not None for k in key))
    matches, axis, slice_axis = {}, 0, 0
    for part in reversed(parts):
        axis -= part is not None
        slice_axis -= part is None or type(part) is slice
        if part == slice(None):
            matches[axis] = slice_axis
    return matches


def _shard_slice(node: Node, axis: int) -> list[Sharding]:
    matches = _match_whole_axes(node.params["key"], len(node.inputs[0].shape))
    return [source_axis for source_axis, slice_axis in matches.items() if slice_axis == axis]


def _shard_scatter_slices(node: Node, axis: int) -> list[Sharding]:
    axes = [_match_whole_axes(key, len(node.shape)).get(axis) for key in node.params["keys"]]
    pairs = zip(node.inputs, axes)
    is_whole = all(i and -i <= len(x.shape) and x.shape[i] == node.shape[axis] for x, i in pairs)
    return axes if is_whole else []


def _assign_transpose_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    axes = node.params["axes"]
    first, *copies = [
        context.add_view(x, x.buffer.transpose(axes))
        for x in context.get_layout_variants(node.inputs[0])
    ]
    for x in copies:
        context.add_layout_variant(node, x)
    return first


def _assign_broadcast_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    x = context.materialize(node.inputs[0])
    return context.add_view(x, np.broadcast_to(x.buffer, node.shape))


def _assign_reshape_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    for x in context.get_layout_variants(node.inputs[0]):
        with suppress(ValueError):
            return context.add_view(x, x.buffer.reshape(node.shape, copy=False))
    x = context.materialize_dense(node.inputs[0])
    return context.add_view(x, x.buffer.reshape(node.shape))


def _shard_reshape(node: Node, axis: int) -> list[int]:
    """A range of an axis is a range of the input's axis that begins at the same element."""
    shape, size = node.inputs[0].shape, math.prod(node.shape[axis:])
    return [i for i in range(-len(shape), 0) if shape[i] > 1 and math.prod(shape[i:]) == size][:1]


def add_zero_fill(context: LayoutContext, buffer: np.ndarray) -> Node:
    return context.add_node(ops.copy, [context.add_constant(np.zeros((), buffer.dtype))], buffer)


def _assign_scatter_slices_layout(
    context: LayoutContext, node: Node, request: LayoutRequest
) -> Node:
    """A slice is written if it overlaps no earlier one, and added otherwise."""
    slices = [(x, key) for x, key in zip(node.inputs, node.params["keys"]) if x.size]
    buffer = context.allocate(node.shape, node.dtype, _choose_joined_layout(context, node, slices))
    is_covered, written_count, is_first = np.zeros(node.shape, bool), 0, []
    for _, key in slices:
        is_first.append(not is_covered[key].any())
        written_count += is_first[-1] * is_covered[key].size
        is_covered[key] = True
    writers = [add_zero_fill(context, buffer)] if written_count < buffer.size else []
    for (x, key), can_write in zip(slices, is_first):
        if can_write and x.shape == buffer[key].shape:
            writers.append(context.materialize_into(x, buffer[key]))
        else:
            writers.append(_add_into(context, context.add_node(VIEW, writers[-1:], buffer[key]), x))
    return context.add_node(VIEW, writers, buffer)


def _find_reshaped_nodes(graph: Graph) -> set[Node]:
    return {node.inputs[0] for node in graph.nodes if node.op is reshape_p}


def _choose_joined_layout(
    context: LayoutContext, node: Node, slices: list[tuple[Node, tuple]]
) -> Layout:
    """A gradient is laid out like the array that was sliced, so its slices are computed in place.
    Anything else is contiguous along the same axis as its first slice that has a layout."""
    row_major = tuple(range(len(node.shape)))
    if node.shape in context.slice_layouts or node in context.analyze(_find_reshaped_nodes):
        return context.slice_layouts.get(node.shape, row_major)
    for x, key in slices:
        if x.op is CONSTANT or x.size == 1:
            continue
        buffer = context.materialize(x).buffer
        if (slice_axis := find_contiguous_axis(buffer)) is None or is_broadcast(buffer):
            continue
        for axis in row_major:  # find the axis of the result that `slice_axis` lies along
            strides = [int(other == axis) for other in row_major]
            view = as_strided(np.zeros((), np.int8), node.shape, strides)[key]
            if view.ndim == buffer.ndim and view.strides[slice_axis]:
                is_same_rank = view.ndim == len(row_major)
                return move_innermost(get_memory_order(buffer) if is_same_rank else row_major, axis)
    return row_major


def _add_into(context: LayoutContext, target: Node, x: Node) -> Node:
    layout = get_memory_order(target.buffer)
    context.materialize(x, layout if x.shape == target.shape else None)
    total = target
    if target.size > 1 and find_contiguous_axis(target.buffer) is None:  # the kernel needs one
        total = context.add_node(
            ops.copy, [target], context.allocate(target.shape, x.dtype, layout)
        )
    inputs = [total, materialize_operand(context, x, total.buffer)]
    result = add_fusion(context, ops.add, inputs, total.buffer)
    return result if total is target else context.add_node(ops.copy, [result], target.buffer)


def lower_copy(node: Node, thread_count: int) -> KernelCall:
    call = make_copy_call(node.buffer, node.inputs[-1].buffer, thread_count)
    return call._replace(label=f"{node.op.name} {format_shape(node.shape)}")


register_rules(Rules(_assign_input_layout), ARGUMENT, CAPTURED)
register_rules(Rules(lambda context, node, _: context.add_constant(**node.params)), CONSTANT)
register_rules(Rules(_assign_view_layout, shard=_shard_slice), slice_p)
register_rules(Rules(_assign_view_layout), ops.windows)
register_rules(Rules(_assign_reshape_layout, shard=_shard_reshape), reshape_p)
register_rules(Rules(_assign_scatter_slices_layout, shard=_shard_scatter_slices), scatter_slices_p)
register_rules(
    Rules(
        _assign_transpose_layout, shard=lambda node, i: [node.params["axes"][i] - len(node.shape)]
    ),
    transpose_p,
)
register_rules(
    Rules(_assign_broadcast_layout, shard=shard_elementwise, cost=lambda node: 0), ops.broadcast
)
register_rules(
    Rules(lambda context, node, _: context.materialize_dense(node.inputs[0])), MAKE_CONTIGUOUS
)
# A traced copy is an alias, which simplification removes. The layout pass inserts real copies.
_ALIAS = Rules(
    lambda context, node, _: context.materialize(node.inputs[0]), shard=shard_elementwise
)
register_rules(_ALIAS, ops.identity, ops.detach, FUSION_BARRIER)
register_rules(replace(_ALIAS, lower=lower_copy), ops.copy)
