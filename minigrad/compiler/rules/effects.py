"""Side effects: range checks, assignments to captured inputs, and an optimizer's update.

An effect in the body is deferred to the end, after its operands have been computed into memory that
no effect writes. So a check that fails leaves everything as it was.
"""

from dataclasses import replace

from ...autodiff import ops
from ...autodiff.assertions import range_check
from ...kernels import update as update_kernels
from ...kernels.calls import KernelCall, get_memory_order
from ...kernels.check import make_range_check_call
from ..ir import BODY, Node, declare_primitive, format_shape
from ..passes.layout import VIEW, LayoutContext, LayoutRequest
from ..registry import Rules, Sharding, register_rules
from .movement import lower_copy

ASSIGN = declare_primitive("assign")  # (target, value)
# (hyperparameters, [squared norms], then the gradient, θ and the state of each parameter). Its
# params are the "rule", and the row of the squared norms for each parameter, "norm_rows", or None.
# As an effect it works in place, and otherwise on copies.
UPDATE = declare_primitive("update")
UPDATED = declare_primitive("updated")  # (update): the new value of its input number "index"


def _defer_check(context: LayoutContext, node: Node) -> bool:
    for x in node.inputs:
        context.materialize(x)
    return node.stage == BODY and not node.loop


def _assign_check_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    layout = get_memory_order(context.materialize(node.inputs[0]).buffer)
    x = context.materialize_dense(node.inputs[0], layout)
    inputs = x, context.materialize(node.inputs[1])
    return context.add_node(range_check, inputs, x.buffer.transpose(layout), **node.params)


def _lower_check(node: Node, thread_count: int) -> KernelCall:
    call = make_range_check_call(node.buffer, node.inputs[1].buffer, **node.params)
    return call._replace(label=f"check the range of {format_shape(node.shape)}")


def _shard_check(node: Node, min_length: int) -> list[Sharding]:
    """A check is a conjunction over rows, so it is sharded as a sum is."""
    return [-len(node.shape), None] if node.shape[:1] >= (min_length,) else []


def _get_read_indices(node: Node) -> range:
    """Return the indices of the inputs that hold computed values: the rest are written in place."""
    if node.op is ASSIGN:
        return range(1, 2)
    first = 1 if node.params["norm_rows"] is None else 2
    return range(first, len(node.inputs), 2 + node.params["rule"].state_count)


def get_written_indices(update: Node) -> list[int]:
    gradients = _get_read_indices(update)
    return [i for i in range(gradients.start, gradients.stop) if i not in gradients]


def _defer_write(context: LayoutContext, node: Node) -> bool:
    for index in _get_read_indices(node):
        context.materialize_unaliased(node.inputs[index])
    return node in context.graph.effects


def _assign_write_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    read_indices = _get_read_indices(node)
    inputs = [
        context.materialize_unaliased(x) if index in read_indices else context.materialize(x)
        for index, x in enumerate(node.inputs)
    ]
    for index in () if node in context.graph.effects else get_written_indices(node):
        buffer = context.allocate(inputs[index].shape, inputs[index].dtype)
        inputs[index] = context.add_node(ops.copy, [inputs[index]], buffer)
    return context.add_node(node.op, inputs, inputs[0].buffer, **node.params)


def _assign_updated_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    update = context.materialize(node.inputs[0])
    return context.add_node(VIEW, [update], update.inputs[node.params["index"]].buffer)


def _lower_update(node: Node, thread_count: int) -> KernelCall:
    arrays, indices = [x.buffer for x in node.inputs], _get_read_indices(node)
    rule, rows = node.params["rule"], node.params["norm_rows"]
    parameters = [arrays[index : index + indices.step] for index in indices]
    norms = None if rows is None else [arrays[1][row] for row in rows]
    return update_kernels.make_update_call(rule, arrays[0], parameters, norms, thread_count)


# An effect costs the same with and without sharding.
_CHECK = Rules(_assign_check_layout, defer=_defer_check, lower=_lower_check, cost=lambda node: 0)
_WRITE = Rules(_assign_write_layout, defer=_defer_write, cost=lambda node: 0)
register_rules(replace(_CHECK, shard_sum=_shard_check), range_check)
register_rules(replace(_WRITE, lower=lower_copy), ASSIGN)
register_rules(replace(_WRITE, lower=_lower_update), UPDATE)
register_rules(Rules(_assign_updated_layout, cost=lambda node: 0), UPDATED)
