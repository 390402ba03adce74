"""Buffer assignment: pack the temporaries into one arena, where those with disjoint lifetimes
share memory. A step then stays within the processor's caches."""

from collections import defaultdict
from dataclasses import replace

from ...runtime.memory import CACHE_LINE_BYTES, AddressMap
from ..ir import END, LOOP, Allocation, Graph
from ..registry import get_rules


def assign_buffers(graph: Graph) -> Graph:
    """Return `graph` with an offset for each allocation that a kernel uses."""
    arrays = [allocation.array for allocation in graph.allocations]
    address_map = AddressMap(arrays)
    kernel_nodes = [
        node for node in graph.nodes if get_rules(node.op).lower or node.op in (LOOP, END)
    ]
    uses: list[list[int]] = []  # for each of those nodes: the indices of its allocations
    stages: defaultdict[int, set[int]] = defaultdict(set)
    last_uses: dict[int, int] = {}
    open_loops: list[tuple[int, set[int]]] = []  # the position of each, and what is older than it
    for position, node in enumerate(kernel_nodes):
        owners = [address_map.find_owner(x.buffer) for x in (node, *node.inputs)]
        uses.append(list(dict.fromkeys(owner[0] for owner in owners if owner)))
        if node.op is LOOP:
            open_loops.append((position, set(last_uses)))
        elif node.op is END:  # the next step reads the older buffers again
            start, older = open_loops.pop()
            uses[-1] = sorted({*uses[-1], *[i for i in older if last_uses[i] > start]})
        for index in uses[-1]:
            stages[index].add(node.stage)
            last_uses[index] = position

    # One spare cache line for each block staggers the cache sets.
    sizes = [(-(-x.nbytes // CACHE_LINE_BYTES) + 1) * CACHE_LINE_BYTES for x in arrays]
    offsets: dict[int, int] = {}
    # Free offsets by stage and size, the most recently used last. Stages share no memory.
    free: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
    arena_size = 0
    for position, (node, indices) in enumerate(zip(kernel_nodes, uses)):
        blocks = free[node.stage]
        for index in (index for index in indices if index not in offsets):
            size = sizes[index]
            if fitting := [s for s, starts in blocks.items() if starts and size <= s <= 4 * size]:
                sizes[index] = min(fitting)
                offsets[index] = blocks[sizes[index]].pop()
            else:
                offsets[index], arena_size = arena_size, arena_size + size
        for index in indices:
            if last_uses[index] == position and len(stages[index]) == 1:
                blocks.setdefault(sizes[index], []).append(offsets[index])
    allocations = tuple(Allocation(arrays[index], offset) for index, offset in offsets.items())
    return replace(graph, allocations=allocations)
