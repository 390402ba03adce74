"""Loop-invariant code motion: what depends on no argument moves to the prologue.

A forward pass then transposes its weights once for all batches, and a curvature product prepares
the values at its point once for all vectors.
"""

from dataclasses import replace

from ..ir import ARGUMENT, BODY, LOOP, PROLOGUE, Graph, Node


def hoist_invariants(graph: Graph) -> Graph:
    """Return `graph` with a prologue. It is valid while the captured inputs keep their values."""

    varying, count = {node for node in graph.nodes if node.op is ARGUMENT}, 0
    while len(varying) > count:  # a loop is in one stage as a whole, which may take another round
        count, loops = len(varying), {node.loop for node in varying} - {0}
        for node in graph.nodes:
            is_inner_loop = node.op is LOOP and node.params["parent"] in loops
            if node.loop in loops or is_inner_loop or not varying.isdisjoint(node.inputs):
                varying.add(node)

    def assign_stage(node: Node, inputs: tuple[Node, ...]) -> Node:
        return node._replace(inputs=inputs, stage=BODY if node in varying else PROLOGUE)

    graph = graph.rewrite(assign_stage)
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=lambda node: node.stage)))
