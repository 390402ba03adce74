"""A loop under `vmap`: one loop of the enclosing context, whose step is batched."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from .. import ops
from ..context import enable_grad
from ..loop import TapedLoop
from ..tensor import Tensor

if TYPE_CHECKING:
    from .tracer import BatchTracer


class BatchedLoop:
    """Implements `Loop`. Every carry is batched, since any may come to depend on the example."""

    tracer: BatchTracer
    outer: TapedLoop

    def __init__(
        self, tracer: BatchTracer, length: int, reverse: bool, source: TapedLoop | None
    ) -> None:
        if source and isinstance(source.inner, BatchedLoop) and source.inner.tracer is tracer:
            source = source.inner.outer
        with tracer.enter_outer_context():
            self.tracer, self.outer = tracer, TapedLoop(length, reverse, source)

    def check_body(self, function: object) -> AbstractContextManager[None]:
        return self.outer.check_body(function)

    def contains(self, value: Tensor) -> bool:
        return self.outer.contains(self.tracer.get_batch(value).values)

    def add_sequence(self, sequence: Tensor) -> Tensor:
        with self.tracer.enter_outer_context():
            if not (batch := self.tracer.get_batch(sequence)).is_batched:
                return self.outer.add_sequence(sequence)
            x = self.outer.add_sequence(ops.swapaxes(batch.values, 0, 1))
        return self.tracer.create_example(x)

    def add_carry(self, initial: Tensor, is_sum: bool = False) -> Tensor:
        with self.tracer.enter_outer_context():
            carry = self.outer.add_carry(self._stack_examples(initial), is_sum)
        return self.tracer.create_example(carry)

    def close(self, next_values: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]) -> None:
        with self.tracer.enter_outer_context():
            pairs = [map(self._stack_examples, pair) for pair in next_values.items()]
            self.outer.close(dict(pairs), [self.tracer.get_batch(y).values for y in outputs])  # type: ignore[arg-type]

    def stack(self, value: Tensor) -> Tensor:
        # The result is kept for later passes, so it needs its tape even if this one records none.
        with self.tracer.enter_outer_context(), enable_grad():
            stacked = self.outer.stack((batch := self.tracer.get_batch(value)).values)
            if batch.is_batched:
                return self.tracer.create_example(ops.swapaxes(stacked, 0, 1))
            return self.tracer.create_example(self._stack_examples(stacked))

    def get_final(self, carry: Tensor) -> Tensor:
        with self.tracer.enter_outer_context():
            return self.tracer.create_example(self.outer.get_final(self._stack_examples(carry)))

    def _stack_examples(self, x: Tensor) -> Tensor:
        return self.tracer.get_batch(x).stack()
