"""Convolution and its two transposes. Their kernels take row-major arrays."""

import functools
from collections.abc import Callable

from ...autodiff.ops.convolution import convolution, convolution_filters_p, convolution_images_p
from ...kernels import convolution as kernels
from ...kernels.calls import KernelCall
from ..ir import Node, format_shape
from ..passes.layout import VIEW, LayoutContext, LayoutRequest, assign_row_major_layout
from ..registry import Rules, register_rules


def _assign_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    if node.op is not convolution_filters_p:
        return assign_row_major_layout(context, node, request)
    inputs = [context.materialize_dense(x) for x in node.inputs]
    buffer = context.allocate(node.shape, node.dtype)
    groups = [  # this kernel takes one group at a time
        context.add_node(
            node.op, [context.add_view(x, x.buffer[i]) for x in inputs], buffer[i], **node.params
        )
        for i in range(len(buffer))
    ]
    return context.add_node(VIEW, groups, buffer)


def _lower(build_call: Callable[..., KernelCall], node: Node, thread_count: int) -> KernelCall:
    _, stride, dilation = node.params["geometry"]
    call = build_call(node.buffer, *[x.buffer for x in node.inputs], stride, dilation, thread_count)
    return call._replace(label=f"{node.op.name} {format_shape(node.shape)}")


for _op, _build_call in [
    (convolution, kernels.make_forward_call),
    (convolution_images_p, kernels.make_input_gradient_call),
    (convolution_filters_p, kernels.make_filter_gradient_call),
]:
    # One convolution is enough work to be split among the threads by itself.
    _rules = Rules(_assign_layout, lower=functools.partial(_lower, _build_call), is_shardable=False)
    register_rules(_rules, _op)
