"""Layout assignment: give every node a buffer, and insert the copies that its kernel needs.

A buffer is a NumPy array that says where a value is and how it is laid out. A view costs nothing at
run time, since NumPy computes its strides here. Most buffers are placeholders, whose memory is
never touched.

A value that has one consumer is deferred until that consumer materializes it. The consumer can then
request the layout that it prefers, or a destination to write into.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...autodiff import ops
from ...autodiff.primitive import Primitive
from ...kernels.calls import get_memory_order
from ...runtime.memory import AddressMap
from ..ir import (
    BODY,
    CAPTURED,
    CONSTANT,
    PROLOGUE,
    Allocation,
    Graph,
    Node,
    Shape,
    declare_primitive,
    pack_outputs,
)
from ..registry import get_rules
from ..strides import Layout, is_contiguous_along, move_innermost

VIEW = declare_primitive("view")  # another shape or part of its input's buffer
OUTPUT = declare_primitive("output")  # the flat result, which its inputs have written


class LayoutRequest(NamedTuple):
    """What the consumer of a value prefers. A rule follows it where that is cheap."""

    layout: Layout | None = None
    destination: np.ndarray | None = None


def assign_layouts(graph: Graph) -> Graph:
    """Return a graph whose nodes have buffers and are in execution order, with a single output."""
    context, (output, offsets) = LayoutContext(graph), pack_outputs(graph.outputs)
    parts = [(x, np.ndarray(x.shape, x.dtype, output, i)) for x, i in zip(graph.outputs, offsets)]
    # A gradient that an update reads too is computed in its part of the result.
    effect_inputs = {x for node in graph.effects for x in node.inputs}
    context.destinations = {x: part for x, part in parts if x in effect_inputs and x.size > 1}
    for node in graph.nodes:
        context.stage, context.loop = node.stage, node.loop
        if (defer := get_rules(node.op).defer) is None or not defer(context, node):
            context.materialize(node)
    context.stage, context.loop = BODY, 0
    writers = [context.materialize_into(node, part) for node, part in parts if node.size]
    result = context.add_node(OUTPUT, writers, output)
    new_effects = tuple(map(context.materialize, graph.effects))  # deferred, so they come last
    nodes = sorted(context.nodes[0], key=lambda x: x.stage if x.inputs else PROLOGUE - 1)
    allocations = tuple(Allocation(x) for arrays in context.allocations.values() for x in arrays)
    return Graph(tuple(nodes), (result,), new_effects, allocations)


def assign_row_major_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    """The default layout rule: the inputs and the result are row-major."""
    inputs = [context.materialize_dense(x) for x in node.inputs]
    buffer = context.allocate(node.shape, node.dtype)
    return context.add_node(node.op, inputs, buffer, **node.params)


class LayoutContext:
    """The new graph so far. Its methods take nodes of the old graph, and return new nodes.

    stage, loop   of the node that is being laid out.
    nodes         by loop, as are the `allocations`. At its end, a loop's nodes join its parent's.
    destinations  the buffers that some nodes should write into.
    layout_hints  by shape: the latest layout of a buffer; `slice_layouts`, of a sliced one.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.use_counts, self.stage = graph, graph.count_uses(), BODY
        self.positions = {node: index for index, node in enumerate(graph.nodes)}
        self.loop = 0
        self.nodes = defaultdict[int, list[Node]](list)
        self.allocations = defaultdict[int, list[np.ndarray]](list)
        self.destinations: dict[Node, np.ndarray] = {}
        self.materialized: dict[Node, Node] = {}
        self.layout_hints: dict[Shape, Layout] = {}
        self.slice_layouts: dict[Shape, Layout] = {}
        self._analyses: dict[object, Any] = {}
        self._copies: dict[Node, list[Node]] = {}  # in other layouts
        self._unaliased: dict[Node, Node] = {}

    def analyze[T](self, analysis: Callable[[Graph], T]) -> T:
        """Return `analysis(graph)`, which is computed once."""
        if analysis not in self._analyses:
            self._analyses[analysis] = analysis(self.graph)
        return self._analyses[analysis]

    def allocate(
        self, shape: Sequence[int], dtype: np.dtype, layout: Layout | None = None
    ) -> np.ndarray:
        """Return a temporary buffer: by default, row-major."""
        layout = layout or tuple(range(len(shape)))
        self.allocations[self.loop].append(array := np.empty([shape[i] for i in layout], dtype))
        if min(shape, default=0) > 1:
            self.layout_hints[tuple(shape)] = layout
        return array.transpose([layout.index(axis) for axis in range(len(shape))])

    def take_allocation(self, buffer: np.ndarray, loop: int) -> np.ndarray | None:
        """Remove and return the allocation within `loop` that `buffer` is part of, if there is
        any."""
        found = AddressMap(self.allocations[loop]).find_owner(buffer)
        return None if found is None else self.allocations[loop].pop(found[0])

    @contextmanager
    def enter_loop(self, loop: int) -> Iterator[None]:
        saved, self.loop = self.loop, loop
        yield
        self.loop = saved

    def splice_loop(self, loop: int) -> None:
        """Append the nodes of `loop` to those of the current one."""
        self.nodes[self.loop] += self.nodes.pop(loop, [])

    def add_node(
        self, op: Primitive, inputs: Sequence[Node], buffer: np.ndarray, /, **params: object
    ) -> Node:
        node = Node(
            op, tuple(inputs), params, buffer.shape, buffer.dtype, self.stage, buffer, self.loop
        )
        self.nodes[self.loop if inputs else 0].append(node)
        return node

    def add_view(self, source: Node, buffer: np.ndarray) -> Node:
        return source if buffer is source.buffer else self.add_node(VIEW, [source], buffer)

    def add_constant(self, value: np.ndarray, **params: object) -> Node:
        return self.add_node(CONSTANT, [], value, value=value, **params)

    def materialize(
        self, node: Node, layout: Layout | None = None, destination: np.ndarray | None = None
    ) -> Node:
        """Return the new node for `node`. The other arguments count only if it was deferred."""
        if node not in self.materialized:
            rule = get_rules(node.op).assign_layout or assign_row_major_layout
            if node in self.destinations:
                layout = get_memory_order(destination := self.destinations[node])
            saved, self.stage, self.loop = (self.stage, self.loop), node.stage, node.loop
            self.materialized[node] = rule(self, node, LayoutRequest(layout, destination))
            self.stage, self.loop = saved
        return self.materialized[node]

    def get_layout_variants(self, node: Node) -> list[Node]:
        """Return `node` in each layout that the current stage can read."""
        copies = [x for x in self._copies.get(node, ()) if x.stage in (PROLOGUE, self.stage)]
        return [self.materialize(node), *copies]

    def add_layout_variant(self, node: Node, variant: Node) -> None:
        self._copies.setdefault(node, []).append(variant)

    def materialize_along(self, node: Node, axis: int) -> Node:
        """Return `node`, contiguous along `axis`."""
        variants = self.get_layout_variants(node)
        found = next((x for x in variants if is_contiguous_along(x.buffer, axis)), None)
        return found or self._copy(node, move_innermost(get_memory_order(variants[0].buffer), axis))

    def materialize_dense(self, node: Node, layout: Layout | None = None) -> Node:
        """Return `node` without gaps, in `layout`: by default, row-major."""
        layout = layout or tuple(range(len(node.shape)))
        self.materialize(node, layout)
        dense = (
            x
            for x in self.get_layout_variants(node)
            if x.buffer.transpose(layout).flags.c_contiguous
        )
        return next(dense, None) or self._copy(node, layout)

    def materialize_unaliased(self, node: Node) -> Node:
        """Return `node`, row-major, in memory that no write to a captured input changes."""
        if node not in self._unaliased:
            source = self.materialize(node, tuple(range(len(node.shape))))
            while source.op is VIEW:
                source = source.inputs[0]
            is_aliased = source.op is CAPTURED
            self._unaliased[node] = self._copy(node) if is_aliased else self.materialize_dense(node)
        return self._unaliased[node]

    def materialize_into(self, node: Node, destination: np.ndarray) -> Node:
        """Put `node` into `destination`, directly if it was deferred and by a copy otherwise."""
        is_direct = (node.stage, node.loop) == (self.stage, self.loop) and self.use_counts[
            node
        ] == 1
        source = self.materialize(
            node, get_memory_order(destination), destination if is_direct else None
        )
        return (
            source
            if source.buffer is destination
            else self.add_node(ops.copy, [source], destination)
        )

    def _copy(self, node: Node, layout: Layout | None = None) -> Node:
        """The copy is made as rarely as the value is computed."""
        source, saved = self.materialize(node), (self.stage, self.loop)
        self.stage, self.loop = PROLOGUE if node.stage == PROLOGUE else self.stage, node.loop
        buffer = self.allocate(node.shape, node.dtype, layout)
        if node.op is CONSTANT and "offset" not in node.params:  # copied now, once
            self.allocations[self.loop].pop()
            buffer[...] = source.buffer
            copy = self.add_constant(buffer)
        else:
            copy = self.add_node(ops.copy, [source], buffer)
        self.add_layout_variant(node, copy)
        self.stage, self.loop = saved
        return copy
