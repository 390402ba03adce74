"""Common subexpression elimination, copy propagation and dead code elimination."""

from collections.abc import Hashable

from ...autodiff import ops
from ..ir import Graph, Node, with_inputs
from ..tracing import freeze_params

# Values in a graph never change, so these only matter to autodiff, which is done.
_NO_OPS = ops.identity, ops.detach, ops.copy


def simplify_graph(graph: Graph) -> Graph:
    """Return `graph` with each distinct computation once, and only if it is needed."""
    nodes_by_key: dict[Hashable, Node] = {}

    def simplify_node(node: Node, inputs: tuple[Node, ...]) -> Node:
        if not inputs:
            return node
        if node.op in _NO_OPS:
            return inputs[0]
        key = node.op, inputs, freeze_params(node.params)
        return nodes_by_key.get(key) or nodes_by_key.setdefault(key, with_inputs(node, inputs))

    return graph.rewrite(simplify_node)
