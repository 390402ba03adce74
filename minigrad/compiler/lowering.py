"""From a graph with assigned buffers to commands: each node's rule builds its kernel call."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..autodiff import ops
from ..kernels.copy import compile_copy_kernel
from ..kernels.elementwise import make_elementwise_call
from ..kernels.simd import CodegenError
from ..runtime.command_buffer import Command, Loop, ParallelRegion
from .errors import CompilationError
from .ir import BODY, END, LOOP, PROLOGUE, Graph, Node
from .passes.layout import OUTPUT, VIEW
from .registry import get_rules


def lower_graph(graph: Graph, thread_count: int) -> tuple[list[Command], list[Command]]:
    """Return the commands of the prologue, and those of the shards and the body."""
    nodes = [node for node in graph.nodes if node.inputs and node.op not in (VIEW, OUTPUT)]
    stages = {
        stage: _lower_nodes(group, thread_count if stage in (PROLOGUE, BODY) else 1)
        for stage, group in itertools.groupby(nodes, lambda node: node.stage)
    }
    prologue, body = stages.pop(PROLOGUE, []), stages.pop(BODY, [])
    return prologue, [ParallelRegion(list(stages.values())), *body] if stages else body  # type: ignore[arg-type]


def _lower_nodes(nodes: Iterator[Node], thread_count: int) -> list[Command]:
    """Return the commands of `nodes`, in which a loop's nodes lie between a LOOP and an END."""
    lists: list[list[Command]] = [[]]
    for node in nodes:
        if node.op is LOOP:
            lists.append([])
        elif node.op is END:
            body = lists.pop()
            lists[-1].append(Loop(body, node.params["length"], node.params["windows"]))
        else:
            lists[-1].append(_lower_node(node, thread_count))
    return lists[0]


def _lower_node(node: Node, thread_count: int) -> Command:
    if (lower := get_rules(node.op).lower) is None:
        raise NotImplementedError(f"the compiler rules of {node.op.name} lack `lower`")
    try:
        return lower(node, thread_count)
    except CodegenError as error:
        name = node.params.get("expression", node)
        raise CompilationError(f"{name} has no kernel ({error})") from error


def precompile_optional_kernels(graph: Graph, may_shard: bool) -> None:
    """Compile the kernels that only some sizes need, so that new sizes never wait for Numba."""
    for dtype in {node.dtype for node in graph.nodes if len(node.shape) > 1 and node.inputs}:
        compile_copy_kernel(dtype)
        if may_shard and dtype.kind == "f":  # the sum of the shards' results
            make_elementwise_call((ops.add.forward, 0, 1), x := np.zeros(1, dtype), [x, x])
