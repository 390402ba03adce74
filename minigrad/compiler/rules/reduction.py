"""Sums, products and extremes over any axes, as passes of the kernel that reduces one axis."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...autodiff import ops
from ...autodiff.ops.reductions import cumsum_p, max_p, min_p, prod_p
from ...autodiff.ops.summation import sum_p
from ...kernels import reduction as kernels
from ...kernels.calls import KernelCall, get_memory_order
from ..ir import Node, format_shape
from ..passes.layout import LayoutContext, LayoutRequest
from ..registry import Rules, Sharding, register_rules
from ..strides import Layout, is_broadcast
from .elementwise import add_fusion, cast_p

_UFUNCS = {sum_p: np.add, prod_p: np.multiply, max_p: np.maximum, min_p: np.minimum}


def _materialize_input(context: LayoutContext, node: Node, layout: Layout) -> Node:
    """Return the input, dense, with its axes in the order `layout`, and in the result's dtype."""
    x = context.materialize_dense(node.inputs[0], layout)
    x = context.add_view(x, x.buffer.transpose(layout))
    if x.dtype == node.dtype:  # NumPy adds booleans and small integers in int64
        return x
    return add_fusion(context, cast_p, [x], context.allocate(x.shape, node.dtype))


def _materialize_operands(
    context: LayoutContext, node: Node, layout: Layout, shape: tuple[int, int, int]
) -> list[Node]:
    """Return the inputs of the fused expression, broadcast to its shape, and viewed in `shape`."""
    operands = []
    for x in node.inputs:
        for source in context.get_layout_variants(x):
            full = np.broadcast_to(source.buffer, node.params["operand_shape"]).transpose(layout)
            with suppress(ValueError):
                view = full.reshape(shape, copy=False)
                stride = view.strides[2 if shape[2] > 1 else 1]
                if min(view.strides) >= 0 and (
                    stride in (0, x.dtype.itemsize) or shape[1:] == (1, 1)
                ):
                    break
        else:
            source = context.add_view(source, full)
            source = context.add_node(ops.copy, [source], context.allocate(full.shape, x.dtype))
            view = source.buffer.reshape(shape)
        operands.append(context.add_view(source, view))
    return operands


def _assign_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    """With an "expression", the node reduces that function of its inputs, of "operand_shape"."""
    shape, axes = node.params.get("operand_shape", node.inputs[0].shape), node.params["axis"]
    buffers = [context.materialize(x).buffer for x in node.inputs]
    layouts = [get_memory_order(x) for x in buffers if x.shape == shape and not is_broadcast(x)]
    layout = max(layouts or [tuple(range(len(shape)))], key=layouts.count)
    # Axes that are adjacent in memory, and all reduced or all kept, act as one.
    long_axes = [axis for axis in layout if shape[axis] > 1]
    groups = [
        (is_reduced, math.prod(shape[axis] for axis in group))
        for is_reduced, group in itertools.groupby(long_axes, lambda axis: axis in axes)
    ]
    if not any(is_reduced for is_reduced, _ in groups):
        groups.insert(0, (True, 1))
    expression, outer_length, inner_length = node.params.get("expression"), 1, math.prod(shape)
    x = node if expression else _materialize_input(context, node, layout)
    for is_reduced, length in groups:
        inner_length //= length
        if not is_reduced:
            outer_length *= length
            continue
        view_shape = outer_length, length, inner_length
        if expression:
            inputs = _materialize_operands(context, node, layout, view_shape)
        else:
            inputs = [context.add_view(x, x.buffer.reshape(view_shape))]
        buffer = context.allocate([outer_length * inner_length], node.dtype).reshape(
            outer_length, -1
        )
        params = {"axis": 1, "expression": expression} if expression else {"axis": 1}
        x, expression = context.add_node(node.op, inputs, buffer, **params), None
    result = x.buffer.reshape([1 if axis in axes else shape[axis] for axis in layout])
    result = result.transpose([layout.index(axis) for axis in range(len(layout))])
    return context.add_view(x, result if result.ndim == len(node.shape) else result.squeeze(axes))


def _lower(node: Node, thread_count: int) -> KernelCall:
    expression, inputs = node.params.get("expression"), [x.buffer for x in node.inputs]
    formula = expression.build_formula() if expression else 0
    call = kernels.make_reduce_call(_UFUNCS[node.op], node.buffer, inputs, formula, thread_count)
    operand = f"{expression or ''} {format_shape(inputs[0].shape)}".lstrip()
    return call._replace(label=f"{node.op.name} of {operand} over axis 1")


def _shard(node: Node, axis: int) -> list[Sharding]:
    ndim = len(node.inputs[0].shape)
    kept = [i for i in range(ndim) if len(node.shape) == ndim or i not in node.params["axis"]]
    return [kept[axis] - ndim]


def _shard_sum(node: Node, min_length: int) -> list[Sharding]:
    shape = node.inputs[0].shape  # of several long axes, the first holds the rows
    return [axis - len(shape) for axis in node.params["axis"] if shape[axis] >= min_length][:1]


def _assign_cumsum_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    x = _materialize_input(context, node, tuple(range(len(node.shape))))
    return context.add_node(cumsum_p, [x], context.allocate(node.shape, node.dtype), **node.params)


def _lower_cumsum(node: Node, thread_count: int) -> KernelCall:
    axis = node.params["axis"]
    shape = math.prod(node.shape[:axis]), node.shape[axis], -1
    result, x = (x.buffer.reshape(shape, copy=False) for x in (node, *node.inputs))
    call = kernels.make_cumsum_call(result, x)
    return call._replace(label=f"cumsum {format_shape(node.shape)}")


register_rules(_RULES := Rules(_assign_layout, lower=_lower, shard=_shard), prod_p, max_p, min_p)
register_rules(replace(_RULES, shard_sum=_shard_sum), sum_p)
register_rules(Rules(_assign_cumsum_layout, lower=_lower_cumsum), cumsum_p)
