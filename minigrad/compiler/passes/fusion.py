"""Operator fusion: several nodes become one kernel, whose intermediate values stay in registers.

What is fused depends on the graph's structure and not on its sizes, so a network of new sizes finds
all its kernels compiled.
"""

from typing import NamedTuple

from ...autodiff import ops
from ...autodiff.ops.products import matmul_p
from ...autodiff.ops.summation import sum_p
from ..ir import CONSTANT, Graph, Node, with_inputs
from ..registry import get_rules
from ..rules.elementwise import FUSION, Expression

MAX_FUSED_OPERATIONS = 12


def fuse_bias_add(graph: Graph) -> Graph:
    """Rewrite `matmul(a, b) + c` as `matmul(a, b, c)`, whose kernel starts its sums from c."""
    use_counts = graph.count_uses()

    def fuse_node(node: Node, inputs: tuple[Node, ...]) -> Node:
        for i in (1, 0) if node.op is ops.add else ():
            product, addend = inputs[i], inputs[1 - i]
            if (
                product.op is matmul_p
                and len(product.inputs) == 2
                and use_counts[node.inputs[i]] == 1
                and _is_same_domain(product, node)
                and addend.dtype == node.dtype
            ):
                return with_inputs(product, [*product.inputs, addend])
        return with_inputs(node, inputs)

    return graph.rewrite(fuse_node)


def _is_same_domain(a: Node, b: Node) -> bool:
    """Return whether the nodes have the same elements, and are computed equally often."""
    return (a.shape, a.stage, a.loop) == (b.shape, b.stage, b.loop)


class _Tree(NamedTuple):
    """An elementwise node. Each operand is a fused tree, or a node that is read from memory."""

    node: Node
    operands: list[_Tree | Node]
    operation_count: int

    def build_expression(self, leaves: list[Node]) -> Expression:
        """Return the tree as an expression over `leaves`, to which its own leaves are appended."""
        operands: list[Expression | int] = []
        for operand in self.operands:
            if isinstance(operand, _Tree):
                operands.append(operand.build_expression(leaves))
            # Equal constants are one node. Sharing it would make the kernel depend on their values.
            elif operand in leaves and operand.op is not CONSTANT:
                operands.append(leaves.index(operand))
            else:
                operands.append(len(leaves))
                leaves.append(operand)
        return Expression(self.node.op, self.node.dtype, tuple(operands))


def fuse_elementwise(graph: Graph, max_operations: int = MAX_FUSED_OPERATIONS) -> Graph:
    """Replace the elementwise nodes by FUSION nodes, each of at most `max_operations` of them. A
    sum absorbs the expression that gives its terms."""
    use_counts = graph.count_uses()
    trees: dict[Node, _Tree] = {}
    recomputed: set[Node] = set()

    summed = {x.inputs[0] for x in graph.nodes if x.op is sum_p}

    def can_absorb(x: Node, total: Node) -> bool:
        is_available = x in trees and (use_counts[x] == 1 or x in recomputed)
        return is_available and (x.dtype, x.stage, x.loop) == (total.dtype, total.stage, total.loop)

    def would_be_stored(x: Node) -> bool:
        return use_counts[x] > 1 or not (x in trees or x.op is matmul_p)

    def fuse_node(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.op is sum_p and max_operations > 1 and can_absorb(x := node.inputs[0], node):
            leaves: list[Node] = []
            params = {"expression": trees[x].build_expression(leaves), "operand_shape": x.shape}
            return node._replace(inputs=tuple(leaves), params={**node.params, **params})
        if not get_rules(node.op).is_fusible:
            return with_inputs(node, inputs)
        # A comparison of stored values is cheaper to recompute for each consumer than to store.
        is_shared_mask = node.dtype == bool and use_counts[node] > 1
        if is_shared_mask and all(x.dtype.kind != "f" or would_be_stored(x) for x in node.inputs):
            recomputed.add(node)
        operands: list[_Tree | Node] = []
        count = 1
        for x, rewritten in zip(node.inputs, inputs):
            if (
                x in trees
                and node not in recomputed
                and (use_counts[x] == 1 or x in recomputed)
                and _is_same_domain(x, node)
                and count + trees[x].operation_count <= max_operations
            ):
                operands.append(trees[x])
                count += trees[x].operation_count
            else:
                operands.append(rewritten)
        trees[node] = _Tree(node, operands, count)
        # So is a difference whose mean is then subtracted from it, as in a normalization.
        # So is a negation: e^-|x| is then shared between the functions of x and of -x.
        is_centered = node.op is ops.subtract and use_counts[node] == 2 and node in summed
        if count == 1 and (is_centered or (node.op is ops.negative and use_counts[node] > 1)):
            recomputed.add(node)
        leaves = []
        expression = trees[node].build_expression(leaves)
        return node._replace(op=FUSION, inputs=tuple(leaves), params={"expression": expression})

    return graph.rewrite(fuse_node)
