"""Loops. The body's nodes are in the same graph as the rest, and have the loop's number as `loop`.

So the other passes need no recursion, and a value that is the same at every step is outside the
loop
by construction. At run time, the buffers of a step are *windows* that move through larger ones.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ...autodiff import ops
from ...runtime.command_buffer import Window
from ...runtime.memory import AddressMap, create_placeholder, create_view
from ..ir import END, LOOP, Graph, Node, declare_primitive
from ..passes.layout import VIEW, LayoutContext, LayoutRequest
from ..registry import PARTIAL_SUM, REPLICATED, Rules, Sharding, register_rules

# `ir` declares LOOP, with the params "length", "reverse" and "parent"; and END, whose inputs are
# the
# LOOP, then "count" pairs of a carry and its next value, and then the body's checks.
SLICE = declare_primitive("step_slice")  # (sequence, LOOP)
CARRY = declare_primitive("carry")  # (initial value, LOOP); with "is_sum", it sums terms from 0
STACK = declare_primitive("stack_steps")  # (value, END): its values at all the steps
FINAL = declare_primitive("final")  # (carry, END)


@dataclass
class _LoopLayout:
    """What the layout pass collects of one loop, until its END.

    windows  each with the node that holds its storage.
    carries  for each: the buffers that a step reads and writes.
    results  the new nodes of its STACK and FINAL nodes.
    """

    end: Node | None = None
    consumers: list[Node] = field(default_factory=list)
    windows: list[tuple[Window, Node]] = field(default_factory=list)
    carries: dict[Node, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    results: dict[Node, Node] = field(default_factory=dict)


def _find_loops(graph: Graph) -> dict[int, _LoopLayout]:
    loops = defaultdict[int, _LoopLayout](_LoopLayout)
    for node in graph.nodes:
        if node.op is END:
            loops[node.loop].end = node
        elif node.op in (STACK, FINAL):
            loops[node.inputs[1].loop].consumers.append(node)
    return loops


def get_next_values(end: Node) -> dict[Node, Node]:
    pairs = end.inputs[1 : 1 + 2 * end.params["count"]]
    return dict(zip(pairs[::2], pairs[1::2]))


def _create_window(array: np.ndarray, storage: np.ndarray, loop: Node) -> Window:
    """Return the window `array` that moves along axis 0 of `storage`, in the loop's direction."""
    storage = storage[::-1] if loop.params["reverse"] else storage
    return Window(array, storage[0, ...], storage.strides[0])


def _assign_slice_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    sequence, loop = node.inputs
    source = context.materialize(sequence, tuple(range(len(sequence.shape))))
    strides = [abs(s) for n, s in zip(source.shape, source.buffer.strides) if n > 1]
    if 0 < strides[0] < max(strides):  # the elements of one step would be far apart
        source = context.materialize_dense(sequence)
    array = create_placeholder(node.shape, node.dtype, source.buffer.strides[1:])
    window = _create_window(array, source.buffer, loop)
    context.analyze(_find_loops)[node.loop].windows.append((window, source))
    return context.add_node(VIEW, [source], array)


def _assign_carry_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    layout = context.analyze(_find_loops)[node.loop]
    assert layout.end is not None
    is_narrow = len(node.shape) == 2 and node.shape[1] < min(8, node.shape[0])
    order: Literal["C", "F"] = "F" if is_narrow else "C"
    current, following = (np.empty(node.shape, node.dtype, order) for _ in range(2))
    layout.carries[node] = current, following
    if (next_value := get_next_values(layout.end)[node]).loop == node.loop:
        context.destinations.setdefault(next_value, following)
    return context.add_node(VIEW, [context.materialize(node.inputs[1])], current)


def _assign_end_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    layout, loop = context.analyze(_find_loops)[node.loop], node.inputs[0]
    for carry, value in get_next_values(node).items():
        context.materialize(carry)
        context.materialize_into(value, layout.carries[carry][1])
    stacks = [x for x in layout.consumers if x.op is STACK]
    values = {stack: context.materialize(stack.inputs[0]) for stack in stacks}
    with context.enter_loop(loop.params["parent"]):
        _add_carry_storage(context, layout, loop, list(values.values()))
        for stack, value in values.items():
            layout.results[stack] = _add_stack(context, layout, loop, value)
        # Buffer assignment sees that the storage is in use from the first node to the last.
        storage, params = [x for _, x in layout.windows], {"length": loop.params["length"]}
        context.add_node(LOOP, [context.materialize(loop), *storage], _NO_BUFFER, **params)
        context.splice_loop(node.loop)
        windows = [window for window, _ in layout.windows]
        return context.add_node(
            END, [context.materialize(loop), *storage], _NO_BUFFER, windows=windows, **params
        )


def _allocate_steps(context: LayoutContext, step: np.ndarray, count: int, loop: Node) -> Node:
    """Return storage for `count` buffers like the dense `step`."""
    memory = context.allocate([count * step.size], step.dtype)
    storage = create_view(memory, 0, (count, *step.shape), (step.nbytes, *step.strides), step.dtype)
    return context.add_node(VIEW, [context.materialize(loop)], storage)


def _add_carry_storage(
    context: LayoutContext, layout: _LoopLayout, loop: Node, stacked: list[Node]
) -> None:
    """A step reads one slot and writes the next. There are two slots, unless all are needed."""
    length, order = loop.params["length"], -1 if loop.params["reverse"] else 1
    for carry, buffers in layout.carries.items():
        address_map = AddressMap(buffers)
        count = length + 1 if any(address_map.find_owner(x.buffer) for x in stacked) else 2
        storage = _allocate_steps(context, buffers[0], count, loop)
        slots = storage.buffer[::order]
        if carry.size:
            context.add_node(ops.copy, [context.materialize(carry.inputs[0])], slots[0, ...])
        for phase, array in enumerate(buffers):
            window = Window(array, slots[0, ...], slots.strides[0], phase, 1 if count == 2 else -1)
            layout.windows.append((window, storage))
        for final in (x for x in layout.consumers if x.op is FINAL and x.inputs[0] is carry):
            layout.results[final] = context.add_view(storage, slots[length % count, ...])


def _add_stack(context: LayoutContext, layout: _LoopLayout, loop: Node, value: Node) -> Node:
    """Return the values of all steps, with no copy: the buffer that holds `value` is a window."""
    length, buffer = loop.params["length"], value.buffer
    if (allocation := context.take_allocation(buffer, loop.loop)) is not None:
        storage = _allocate_steps(context, allocation, length, loop)
        layout.windows.append((_create_window(allocation, storage.buffer, loop), storage))
    found = AddressMap([window.array for window, _ in layout.windows]).find_owner(buffer)
    if found is None:  # it is the same at every step
        return context.add_view(value, np.broadcast_to(buffer, (length, *buffer.shape)))
    window, storage = layout.windows[found[0]]
    offset, strides = found[1] + window.phase * window.stride, (window.stride, *buffer.strides)
    view = create_view(window.first, offset, (length, *buffer.shape), strides, buffer.dtype)
    return context.add_view(storage, view[::-1] if loop.params["reverse"] else view)


def _assign_result_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    context.materialize(end := node.inputs[1])
    return context.analyze(_find_loops)[end.loop].results[node]


_NO_BUFFER = np.empty(0, np.uint8)


def _shard_step(node: Node, axis: int) -> list[Sharding]:
    """Any axis of one step's value can be sharded, but not the axis of the steps."""
    return [axis, REPLICATED] if node.op is not STACK or -axis < len(node.shape) else []


_RULES = Rules(shard=_shard_step, cost=lambda node: 0)
register_rules(Rules(lambda context, *_: context.add_constant(_NO_BUFFER)), LOOP)
register_rules(Rules(_assign_end_layout, cost=lambda node: 0), END)
register_rules(replace(_RULES, assign_layout=_assign_slice_layout), SLICE)
register_rules(replace(_RULES, assign_layout=_assign_result_layout), STACK)
# These two are partial sums only for a carry that has "is_sum".
register_rules(
    replace(_RULES, assign_layout=_assign_carry_layout, shard_sum=lambda *_: [REPLICATED] * 2),
    CARRY,
)
register_rules(
    replace(
        _RULES, assign_layout=_assign_result_layout, shard_sum=lambda *_: [PARTIAL_SUM, REPLICATED]
    ),
    FINAL,
)
