"""Elementwise operations. The fusion pass turns all of them into FUSION nodes, one loop each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...autodiff.ops.shape import cast_p, truncate_p
from ...autodiff.primitive import Primitive
from ...kernels import elementwise as kernels
from ...kernels.calls import KernelCall, find_contiguous_axis, get_memory_order
from ..ir import CONSTANT, Node, declare_primitive, format_shape
from ..passes.layout import LayoutContext, LayoutRequest
from ..registry import ELEMENTWISE_RULES, Rules, register_rules
from ..strides import Layout, find_innermost_axis, is_broadcast, move_innermost

FUSION = declare_primitive("fusion")  # its "expression" of its inputs


class Expression(NamedTuple):
    """`op(*operands)`, where an integer operand is the index of one of the node's inputs."""

    op: Primitive
    dtype: np.dtype
    operands: tuple[Expression | int, ...]

    def build_formula(self) -> kernels.Formula:
        """Return the formula for the kernel. Each operand is rounded as it is in eager mode."""
        operands = [
            x if isinstance(x, int) else (kernels.Cast(x.dtype), x.build_formula())
            for x in self.operands
        ]
        is_cast = self.op in (cast_p, truncate_p)
        return kernels.Cast(self.dtype) if is_cast else self.op.forward, *operands

    def __str__(self) -> str:
        operands = ["·" if isinstance(x, int) else str(x) for x in self.operands]
        return f"{self.op.name}({', '.join(operands)})"


def add_fusion(
    context: LayoutContext, op: Primitive, inputs: Sequence[Node], buffer: np.ndarray
) -> Node:
    """Add a node that computes `op(*inputs)` into `buffer`."""
    expression = Expression(op, buffer.dtype, tuple(range(len(inputs))))
    return context.add_node(FUSION, inputs, buffer, expression=expression)


def _defer(context: LayoutContext, node: Node) -> bool:
    for x in node.inputs:  # now, so that deferred values never nest deeply
        if x.op is FUSION and not _has_no_layout_preference(context, x):
            context.materialize(x)
    return context.use_counts[node] == 1 or _has_no_layout_preference(context, node)


def _has_no_layout_preference(context: LayoutContext, node: Node) -> bool:
    """Whether all layouts cost the same, as for a dropout mask. The consumer should choose."""
    return all(x in context.materialized for x in node.inputs) and not _get_input_layouts(
        context, node
    )


def _get_input_layouts(context: LayoutContext, node: Node) -> list[Layout]:
    """Return the layouts of the full-size inputs, oldest first, which breaks ties."""
    inputs = [x for x in node.inputs if x in context.materialized and x.op is not CONSTANT]
    buffers = [
        context.materialized[x].buffer for x in sorted(inputs, key=context.positions.__getitem__)
    ]
    return [get_memory_order(x) for x in buffers if x.shape == node.shape and not is_broadcast(x)]


def _choose_layout(context: LayoutContext, node: Node, preferred: Layout | None) -> Layout | None:
    """Return the layout that needs the fewest copies of inputs."""
    if not (layouts := _get_input_layouts(context, node)):
        return preferred
    axes = [
        find_innermost_axis(x, node.shape) for x in [*layouts, *([preferred] if preferred else [])]
    ]
    return max(zip(layouts, axes), key=lambda pair: axes.count(pair[1]))[0]


def _choose_default_layout(context: LayoutContext, node: Node) -> Layout:
    shape, layout = node.shape, tuple(range(len(node.shape)))
    if shape and shape[-1] < 16:  # too short a row for the vector loop
        layout = move_innermost(layout, int(np.argmax(shape)))
    return context.layout_hints.get(shape, layout)


def _assign_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    layout = _choose_layout(context, node, request.layout)
    for x in node.inputs:
        context.materialize(x, layout if x.shape == node.shape else None)
    layout = _choose_layout(context, node, layout) or _choose_default_layout(context, node)
    axis, buffer = find_innermost_axis(layout, node.shape), request.destination
    if buffer is None or find_contiguous_axis(buffer) != axis:
        buffer = context.allocate(node.shape, node.dtype, layout)
    inputs = [materialize_operand(context, x, buffer) for x in node.inputs]
    return context.add_node(FUSION, inputs, buffer, **node.params)


def materialize_operand(context: LayoutContext, node: Node, result: np.ndarray) -> Node:
    """Return `node` in a layout that the loop over the buffer `result` can read."""
    found = next(
        (
            x
            for x in context.get_layout_variants(node)
            if kernels.has_compatible_layout(result, x.buffer)
        ),
        None,
    )
    return found or context.materialize_along(
        node, (find_contiguous_axis(result) or 0) - result.ndim
    )


def _lower(node: Node, thread_count: int) -> KernelCall:
    expression, inputs = node.params["expression"], [x.buffer for x in node.inputs]
    call = kernels.make_elementwise_call(
        expression.build_formula(), node.buffer, inputs, thread_count
    )
    return call._replace(label=f"{expression} {format_shape(node.shape)}")


register_rules(ELEMENTWISE_RULES, cast_p, truncate_p)
register_rules(Rules(_assign_layout, defer=_defer, lower=_lower), FUSION)
