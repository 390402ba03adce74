"""Loops in a trace. `rules/loop.py` describes their nodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ..autodiff import Tensor
from ..autodiff.batching.loop import BatchedLoop
from ..autodiff.loop import TapedLoop, UnrollError
from ..autodiff.primitive import Primitive
from ..autodiff.tensor import next_sequence_number, wrap_array
from .errors import CompilationError
from .ir import Node
from .purity import PurityMonitor
from .rules.loop import CARRY, END, FINAL, LOOP, SLICE, STACK

if TYPE_CHECKING:
    from .tracing import Tracer


class GraphLoop:
    """Implements `autodiff.loop.Loop`.

    The examples of its values are those of the first step, so a trace costs the same for any
    length.

    Attributes:
        number: The `loop` of the nodes in its body. An inner loop has a higher one.
        origin: The loop from which this one descends by differentiation, or this one.
    """

    def __init__(
        self, tracer: Tracer, length: int, reverse: bool, source: TapedLoop | None
    ) -> None:
        self._tracer, self._length, self._first_index = tracer, length, -1 if reverse else 0
        self.number, self.start = len(tracer.loops) + 1, next_sequence_number()
        self._parent = tracer.open_loops[-1].number if tracer.open_loops else 0
        inner = source.inner if source else self
        while isinstance(inner, BatchedLoop):
            inner = inner.outer.inner
        assert isinstance(inner, GraphLoop)
        self.origin: GraphLoop = self if inner is self else inner.origin
        tracer.loops.append(self)
        tracer.open_loops.append(self)
        params = {"length": length, "reverse": reverse, "parent": self._parent}
        self._loop = self._add_node(LOOP, [], _NO_VALUE, self.number, **params)
        self._carry_count = 0
        self._reloaded: dict[Node, Node] = {}
        self.checks: list[Node] = []

    @contextmanager
    def check_body(self, function: object) -> Iterator[None]:
        monitor, error = PurityMonitor({"f": function}, is_required=True), self._tracer.error
        try:
            with monitor:
                yield
            if monitor.find_changes():
                raise UnrollError
        except BaseException as exception:
            del self._tracer.open_loops[self._tracer.open_loops.index(self) :]
            if not isinstance(exception, CompilationError | UnrollError):
                raise
            monitor.restore()
            self._tracer.error = error
            raise UnrollError from None

    def contains(self, value: Tensor) -> bool:
        return (node := self._tracer.find_node(value)) is not None and node.loop == self.number

    def add_sequence(self, sequence: Tensor) -> Tensor:
        example = self._tracer.get_current_value(sequence).array[self._first_index, ...]
        return self._add_input(SLICE, sequence, example)

    def add_carry(self, initial: Tensor, is_sum: bool = False) -> Tensor:
        self._carry_count += 1
        example = self._tracer.get_current_value(initial).array
        return self._add_input(CARRY, initial, example, index=self._carry_count, is_sum=is_sum)

    def close(self, next_values: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]) -> None:
        tracer = self._tracer
        pairs = [tracer.read_node(x) for pair in next_values.items() for x in pair]
        self._outputs = {y: tracer.read_node(y) for y in outputs}
        self._finals = {c: tracer.get_current_value(x).array for c, x in next_values.items()}
        inputs = [self._loop, *pairs, *self.checks]
        self._end = self._add_node(END, inputs, _NO_VALUE, self.number, count=len(next_values))
        tracer.open_loops.remove(self)
        if self.checks:
            tracer.add_effect(self._end)

    def stack(self, value: Tensor) -> Tensor:
        node = self._outputs.get(value) or self._tracer.find_node(value)
        assert node is not None
        example = np.broadcast_to(value.array, (self._length, *value.shape))
        return self._tracer.bind_node(self._add_stack(node), example)

    def get_final(self, carry: Tensor) -> Tensor:
        node, example = self._tracer.find_node(carry), self._finals[carry]
        assert node is not None
        return self._tracer.bind_node(
            self._add_node(FINAL, [node, self._end], example, self._parent), example
        )

    def reload(self, node: Node, source: GraphLoop) -> Node:
        """Return, for a node of the closed loop `source`, its value at this loop's current step."""
        if node not in self._reloaded:
            stack = self._tracer.resolve_node(source._add_stack(node))
            self._reloaded[node] = self._add_node(SLICE, [stack, self._loop], node, self.number)
        return self._reloaded[node]

    def _add_stack(self, node: Node) -> Node:
        example = np.broadcast_to(np.zeros((), node.dtype), (self._length, *node.shape))
        return self._add_node(STACK, [node, self._end], example, self._parent)

    def _add_input(self, op: Primitive, x: Tensor, example: np.ndarray, **params: int) -> Tensor:
        inputs = [self._tracer.read_node(x), self._loop]
        self._tracer.loop_inputs.add(tensor := wrap_array(example))
        return self._tracer.bind_node(
            self._add_node(op, inputs, example, self.number, **params), tensor
        )

    def _add_node(
        self,
        op: Primitive,
        inputs: list[Node],
        example: np.ndarray | Node,
        loop: int,
        **params: int,
    ) -> Node:
        return self._tracer.add_node(op, tuple(inputs), params, example, loop)


_NO_VALUE = np.zeros((), np.uint8)
