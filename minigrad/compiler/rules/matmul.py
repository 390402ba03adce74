"""Matrix products, with an optional third input that is added to the result.

Y = A B can be computed by the rows of Y, by its columns (as Yᵀ = Bᵀ Aᵀ), or by dot products. Each
variant needs its operands contiguous along other axes. The layout rule takes the cheapest one,
counting the copies that it needs.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ...autodiff.ops.products import matmul_p
from ...kernels import gemm
from ...kernels.calls import KernelCall, get_memory_order
from .. import cost_model
from ..ir import CONSTANT, PROLOGUE, Graph, Node, Shape
from ..passes.layout import LayoutContext, LayoutRequest
from ..registry import Rules, Sharding, register_rules, shard_elementwise
from ..strides import find_innermost_axis, is_broadcast, is_contiguous_along, move_innermost

# For each variant: the axes along which Y, A and B are contiguous, or None for any layout.
GEMM_VARIANTS = {"columns": (-2, -2, None), "rows": (-1, None, -1), "dots": (None, -1, -2)}


def _defer(context: LayoutContext, node: Node) -> bool:
    for index, x in enumerate(node.inputs):  # now, so that deferred values never nest deeply
        if index < 2 or x.op is not matmul_p or len(x.inputs) == 3:
            context.materialize(x)
    return context.use_counts[node] == 1


def _assign_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    (layout, buffer), ndim, addends = request, len(node.shape), node.inputs[2:]
    if addends and addends[0].shape == node.shape:
        addend = context.materialize(addends[0], layout).buffer
        layout = layout if is_broadcast(addend) else get_memory_order(addend)
    axis = None if layout is None else find_innermost_axis(layout, node.shape)
    preferred_axis = axis - ndim if axis is not None and axis >= ndim - 2 else None
    variant = min(GEMM_VARIANTS, key=lambda v: _estimate_variant(context, node, v, preferred_axis))
    result_axis, *operand_axes = GEMM_VARIANTS[variant]
    inputs = [
        context.materialize(x) if axis is None else context.materialize_along(x, axis)
        for x, axis in zip(node.inputs, operand_axes)
    ]
    if buffer is None or not (result_axis is None or is_contiguous_along(buffer, result_axis)):
        longer_axis = -2 if node.shape[-2] >= node.shape[-1] else -1
        layout = move_innermost(tuple(range(ndim)), result_axis or preferred_axis or longer_axis)
        buffer = context.allocate(node.shape, node.dtype, layout)
    for x in addends:  # constant or contiguous along the rows that the kernel writes
        addend = np.broadcast_to(context.materialize(x).buffer, node.shape)
        if (
            result_axis
            and addend.strides[result_axis]
            and not is_contiguous_along(addend, result_axis)
        ):
            inputs.append(context.materialize_along(x, result_axis))
        else:
            inputs.append(context.materialize(x))
    return context.add_node(matmul_p, inputs, buffer, variant=variant)


def _estimate_variant(
    context: LayoutContext, node: Node, variant: str, preferred_axis: int | None
) -> float:
    """Return the cycles of the product, of its operands' copies, and of its consumers' loops."""
    result_axis, *operand_axes = GEMM_VARIANTS[variant]
    *stack, m, n = node.shape
    m, n = (n, m) if variant == "columns" else (m, n)
    cycles = gemm.estimate_cycles(m, n, node.inputs[0].shape[-1], node.dtype, variant == "dots")
    if preferred_axis is None:
        row_count, row_length = (m, n) if result_axis and min(m, n) > 1 else sorted((m, n))
        loop_count = context.analyze(_count_row_loops)[node.shape]
        cycles += loop_count * cost_model.estimate_row_loop_cycles(
            row_count, row_length, node.dtype
        )
    cycles *= math.prod(stack)
    if preferred_axis and result_axis and preferred_axis != result_axis and min(m, n) > 1:
        cycles += cost_model.estimate_transposition_cycles(node)
    for x, axis in zip(node.inputs, operand_axes):
        if axis and not any(
            is_contiguous_along(v.buffer, axis) for v in context.get_layout_variants(x)
        ):
            is_amortized = (
                x.op is CONSTANT or x.stage == PROLOGUE != node.stage or x.loop < node.loop
            )
            cycles += cost_model.estimate_transposition_cycles(x) * (0.05 if is_amortized else 1)
    return cycles


def _count_row_loops(graph: Graph) -> Counter[Shape]:
    """Return, by shape, the number of broadcasting or reducing loops per matmul of that shape."""
    product_counts = Counter(node.shape for node in graph.nodes if node.op is matmul_p)
    loop_counts: Counter[Shape] = Counter()
    for node in graph.nodes:
        operands = node.inputs[2:] if node.op is matmul_p else node.inputs
        shapes = {x.shape for x in (node, *operands) if x.shape}
        if len(shapes) > 1 and not node.op.view:
            loop_counts.update(shapes & product_counts.keys())
    return Counter({shape: loop_counts[shape] // count for shape, count in product_counts.items()})


def _lower(node: Node, thread_count: int) -> KernelCall:
    variant, (a, b, *addends) = node.params["variant"], [x.buffer for x in node.inputs]
    addend = np.broadcast_to(addends[0] if addends else np.zeros((), node.dtype), node.shape)
    a, b = (np.broadcast_to(x, (*node.shape[:-2], *x.shape[-2:])) for x in (a, b))
    y = node.buffer
    arrays = (y.mT, addend.mT, b.mT, a.mT) if variant == "columns" else (y, addend, a, b)
    (m, k), n = a.shape[-2:], b.shape[-1]
    label = f"matmul {m}×{k} · {k}×{n}{' + ·' * len(addends)}, by {variant}"
    return gemm.make_matmul_call(*arrays, variant == "dots", thread_count)._replace(label=label)


def _shard(node: Node, axis: int) -> list[Sharding]:
    return {-2: [-2, None], -1: [None, -1]}.get(axis) or shard_elementwise(node, axis)  # type: ignore[return-value]


def _estimate_cycles(node: Node) -> float:
    (*stack, m, n), k = node.shape, node.inputs[0].shape[-1]
    variants = (gemm.estimate_cycles(*size, k, node.dtype, False) for size in ((m, n), (n, m)))
    return math.prod(stack) * min(variants)


_RULES = Rules(_assign_layout, defer=_defer, lower=_lower, shard=_shard, cost=_estimate_cycles)
register_rules(replace(_RULES, shard_sum=lambda node, min_length: [-1, -2]), matmul_p)
