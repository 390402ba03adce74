"""Gather and scatter-add of rows. The kernels check the indices."""

from dataclasses import replace

from ...autodiff.ops.indexing import scatter_p, take_p
from ...autodiff.primitive import Primitive
from ...kernels import gather as kernels
from ...kernels.calls import KernelCall
from ..ir import Node, format_shape
from ..passes.layout import LayoutContext, LayoutRequest
from ..registry import Rules, Sharding, register_rules
from .movement import add_zero_fill

# `take` from a data set. Its indices are trusted, so one executable serves data of any length.
gather_batch_p = Primitive("gather_batch", take_p.forward)


def _lower_take(node: Node, thread_count: int) -> KernelCall:
    table, indices = (x.buffer for x in node.inputs)
    length = len(table) if node.op is take_p else 2**62
    rows = node.buffer.reshape(indices.size, -1, copy=False)
    call = kernels.make_gather_call(
        rows, table, indices.reshape(-1, copy=False), length, thread_count
    )
    return call._replace(label=f"{node.op.name} {format_shape(node.shape)}")


def _shard_take(node: Node, axis: int) -> list[Sharding]:
    row_ndim = len(node.inputs[0].shape) - 1
    return [None, axis + row_ndim] if -axis > row_ndim else []  # only an axis of the indices


def _assign_scatter_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    inputs = [context.materialize_dense(x) for x in node.inputs]
    zeros = add_zero_fill(context, context.allocate(node.shape, node.dtype))
    return context.add_node(scatter_p, [*inputs, zeros], zeros.buffer)


def _shard_scatter(node: Node, min_length: int) -> list[Sharding]:
    return [-len(x.shape) for x in node.inputs] if node.inputs[1].shape[:1] >= (min_length,) else []


def _lower_scatter(node: Node, thread_count: int) -> KernelCall:
    rows, indices, table = (x.buffer for x in node.inputs)
    table, flat_rows = table.reshape(len(table), -1), rows.reshape(indices.size, -1, copy=False)
    call = kernels.make_scatter_add_call(table, flat_rows, indices.reshape(-1, copy=False))
    return call._replace(label=f"scatter {format_shape(rows.shape)}")


register_rules(_TAKE := Rules(lower=_lower_take, shard=_shard_take), take_p)
register_rules(replace(_TAKE, cost=lambda node: 0), gather_batch_p)  # memory-bound, sharded or not
register_rules(
    Rules(_assign_scatter_layout, lower=_lower_scatter, shard_sum=_shard_scatter), scatter_p
)
