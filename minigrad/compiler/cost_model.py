"""Estimates, in processor cycles, from shapes alone. No decision depends on a measured time, so a
run repeats exactly. The constants were measured on two cores that share no cache."""

import math

import numpy as np

from ..kernels.calls import MIN_CYCLES_PER_TASK
from ..kernels.host import get_lane_count
from .ir import BODY, LOOP, Graph, Node
from .registry import get_rules

SHARD_SYNCHRONIZATION_CYCLES = 15_000  # to start the shards and to wait for them
TRANSFER_CYCLES_PER_BYTE = 0.7  # to move a partial sum, and then the weight, between cores
EAGER_SECONDS_PER_NODE, EAGER_SECONDS_PER_CYCLE = 8e-6, 2e-9


def estimate_cycles(node: Node) -> float:
    """Return the cost of a node on one thread: by default, one pass over its operands."""
    if (cost := get_rules(node.op).cost) is not None:
        return cost(node)
    if node.op.view:
        return 0
    return sum(x.size for x in (node, *node.inputs)) / get_lane_count(node.dtype)


def count_repetitions(graph: Graph) -> dict[int, int]:
    """Return how often a node is computed, by its `loop`."""
    counts = {0: 1}
    for node in (node for node in graph.nodes if node.op is LOOP):
        counts[node.loop] = counts[node.params["parent"]] * node.params["length"]
    return counts


def estimate_unsharded_cycles(graph: Graph, thread_count: int) -> float:
    """Return the cost of the body if each node that is large enough is split among the threads."""
    repetitions = count_repetitions(graph)
    costs = [(estimate_cycles(x), x.loop) for x in graph.nodes if x.inputs and x.stage == BODY]
    return sum(min(c, c / thread_count + MIN_CYCLES_PER_TASK) * repetitions[i] for c, i in costs)


def estimate_transposition_cycles(node: Node) -> float:
    """A transposing copy slows down once it leaves the cache, or is too narrow for its tiles."""
    if min(node.shape[-2:]) < 4:
        return 20 + node.size
    is_in_cache = node.size * node.dtype.itemsize < 2**15
    return 20 + node.size / get_lane_count(node.dtype) * (4 if is_in_cache else 10)


def estimate_row_loop_cycles(row_count: int, row_length: int, dtype: np.dtype) -> float:
    """Return the cost of a loop that broadcasts or reduces by rows. Short rows make it slow."""
    width = get_lane_count(dtype)
    return row_count * (5 + 2 * math.ceil(row_length / width) + 8 * (row_length % width > 0))


def estimate_eager_seconds(graph: Graph) -> float:
    """Return the time that Python and NumPy take for `graph` and its reverse pass."""
    repetitions = count_repetitions(graph)
    return sum(
        (EAGER_SECONDS_PER_NODE + EAGER_SECONDS_PER_CYCLE * estimate_cycles(x))
        * repetitions[x.loop]
        for x in graph.nodes
        if x.inputs
    )
