"""The intermediate representation: an immutable graph of primitive applications."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..autodiff.primitive import Primitive
from ..runtime.memory import AddressMap

type Shape = tuple[int, ...]

# A node's stage says when it runs. The prologue runs once for many runs of the rest. The stages
# 0, 1, ... are shards, which run concurrently, and the body follows them.
PROLOGUE, BODY = -1, 1 << 30


def declare_primitive(name: str) -> Primitive:
    """Return a primitive that occurs only in graphs, and that no Tensor operation applies."""
    return Primitive(name, NotImplemented)  # type: ignore[arg-type]


# The leaves. Their params are ("name", "strides") for the first two. A constant has a "value", and
# if it is one of the trace's coefficients, its byte "offset" among them.
ARGUMENT = declare_primitive("argument")  # passed to each run
CAPTURED = declare_primitive("captured")  # a Tensor that is older than the trace, such as a weight
CONSTANT = declare_primitive("constant")  # computed within the trace, from neither of those
# The two ends of a loop; see `rules/loop.py`.
LOOP, END = declare_primitive("loop"), declare_primitive("end_loop")


class _NodeFields(NamedTuple):  # a tuple is immutable, and quicker to build than a frozen dataclass
    op: Primitive
    inputs: tuple[Node, ...]
    params: Mapping[str, Any]
    shape: Shape
    dtype: np.dtype
    stage: int = BODY
    buffer: np.ndarray = None  # type: ignore[assignment]
    loop: int = 0  # the number of the innermost loop at whose every step it is computed, or 0


class Node(_NodeFields):
    """The value `op(*inputs, **params)`. Nodes are compared by identity.

    `buffer` is set by the layout pass: an array whose address and strides say where the value is.
    """

    __slots__ = ()
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {format_type(self)}>"


class Allocation(NamedTuple):
    """A temporary buffer. Buffer assignment gives it an offset in the executable's arena."""

    array: np.ndarray
    offset: int | None = None


@dataclass(frozen=True)
class Graph:
    """A function from arguments and captured inputs to one flat vector, with side effects.

    nodes        all the nodes, each after its inputs.
    outputs      the result is their values, flattened and packed by `pack_outputs`.
    effects      checks and writes, in the order in which they happen. Every node reads the values
                 that the inputs had before the first write.
    allocations  the temporary buffers, from the layout pass on.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    effects: tuple[Node, ...] = ()
    allocations: tuple[Allocation, ...] = ()

    def count_uses(self) -> Counter[Node]:
        """Return how often each node is an input of another, or an output."""
        return Counter([*self.outputs, *[x for node in self.nodes for x in node.inputs]])

    def rewrite(self, rule: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """Replace each node by `rule(node, its rewritten inputs)`, and drop the dead nodes.

        The rule may build any new nodes on those inputs; `with_inputs(node, inputs)` keeps the
        node as it is. The result has no buffers, so this is for passes before the layout pass.
        """
        replacements: dict[Node, Node] = {}
        nodes: dict[Node, None] = {}  # an ordered set

        def add_node(node: Node) -> None:
            for x in node.inputs:
                if x not in nodes:
                    add_node(x)
            nodes[node] = None

        for node in self.nodes:
            replacements[node] = rule(node, tuple([replacements[x] for x in node.inputs]))
            add_node(replacements[node])
        return Graph(
            tuple(nodes),
            tuple(replacements[x] for x in self.outputs),
            tuple(dict.fromkeys(replacements[x] for x in self.effects)),
        ).eliminate_dead_code()

    def eliminate_dead_code(self) -> Graph:
        """Drop the nodes that no output and no effect needs. The arguments always stay."""
        live = {*self.outputs, *self.effects}
        for node in reversed(self.nodes):
            if node in live or node.op is ARGUMENT:
                live.add(node)
                live.update(node.inputs)
        return replace(self, nodes=tuple(node for node in self.nodes if node in live))

    def __str__(self) -> str:
        names: dict[Node, str] = {}
        lines, stage, numbers = [], BODY, itertools.count()
        arena = AddressMap([allocation.array for allocation in self.allocations])
        for node in self.nodes:
            if node.op is CONSTANT and not node.shape:
                names[node] = f"{node.params['value']:.4g}"
                continue
            if node.inputs and node.stage != stage:
                stage = node.stage
                lines.append({PROLOGUE: "prologue:", BODY: "body:"}.get(stage, f"shard {stage}:"))
            params = [str(v) for k, v in node.params.items() if k in _PRINTED_PARAMS]
            line = f"{node.op.name}({', '.join([*[names[x] for x in node.inputs], *params])})"
            if node not in self.effects:
                names[node] = f"%{next(numbers)}"
                line = f"{names[node]}: {format_type(node)} = {line}"
            if self.allocations and (owner := arena.find_owner(node.buffer)):
                offset = self.allocations[owner[0]].offset
                line += "" if offset is None else f" @{offset + owner[1]}"
            lines.append("  " * (node.loop > 0 and node.op not in (LOOP, END)) + line)
        return "\n".join([*lines, f"return {', '.join(names[x] for x in self.outputs)}"])


_PRINTED_PARAMS = {
    "name",
    "axis",
    "axes",
    "key",
    "index",
    "expression",
    "variant",
    "primitive",
    "length",
}


def with_inputs(node: Node, inputs: Iterable[Node]) -> Node:
    """Return `node` applied to other inputs of the same types."""
    return Node(node.op, tuple(inputs), *node[2:])


def pack_outputs(outputs: Sequence[Node]) -> tuple[np.ndarray, list[int]]:
    """Return an uninitialized result, and the byte offset of each output in it. It is a vector of
    the outputs' dtype, or of words if they have several."""
    dtypes = {x.dtype for x in outputs} or {np.dtype(np.float64)}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.uint64)
    lengths = [-(-x.size * x.dtype.itemsize // dtype.itemsize) for x in outputs]
    *starts, length = itertools.accumulate(lengths, initial=0)
    return np.empty(length, dtype), [start * dtype.itemsize for start in starts]


def format_type(node: Node) -> str:
    """Return the dtype and the shape, and after the layout pass the strides: "f32[32,10]{1,32}"."""
    text = f"{node.dtype.kind}{8 * node.dtype.itemsize}[{','.join(map(str, node.shape))}]"
    if node.buffer is None or len(node.shape) < 2:
        return text
    return f"{text}{{{','.join(str(s // node.buffer.itemsize) for s in node.buffer.strides)}}}"


def format_shape(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "scalar"
