"""The derivatives of a traced loop, each of which is a loop again.

The body of a loop is traced once, and leaves a tape for one step:

    (c, x, w) ↦ (c', y)      c: the carry, x: a slice of a sequence, w: the same for all steps

The forward pass over that tape is the body of the tangents' loop. The reverse pass is the body of
the gradients' loop, which runs the other way (backpropagation through time):

    (g_c, g_x, g_w) = pullback(g_c', g_y)      g_c is carried, g_x is stacked, g_w is summed

The rules in those passes read values of the original step. The original loop stacks each such
value,
and the new loop takes it as one more sequence. So it can be differentiated in turn.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from . import ops
from .context import context
from .primitive import JointPrimitive, Primitive, SliceGradient
from .tape import run_forward_pass, run_reverse_pass
from .tensor import Tensor, wrap_array
from .traversal import sort_topologically

type Derivatives = Mapping[Tensor, Tensor]


class UnrollError(Exception):
    """One step of a loop does not stand for the others."""


class Loop(Protocol):
    """A loop in a trace. Operations on its slices and carries form its body."""

    def check_body(self, function: object) -> AbstractContextManager[None]:
        """Raise `UnrollError`, and discard the loop, unless the block is a pure call."""

    def add_sequence(self, sequence: Tensor) -> Tensor:
        """Return the slice of `sequence` at the current step."""

    def add_carry(self, initial: Tensor, is_sum: bool = False) -> Tensor:
        """Return a value that is `initial` at the first step. With `is_sum`, that is 0, and each
        step only adds a term."""

    def close(self, next_values: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]) -> None:
        """End the body, with each carry's value for the next step, and all else that it gives."""

    def stack(self, value: Tensor) -> Tensor:
        """Return what `value` is at each step."""

    def get_final(self, carry: Tensor) -> Tensor:
        """Return what `carry` is after the last step."""

    def contains(self, value: Tensor) -> bool:
        """Return whether `value` can differ from step to step."""


class TapedLoop(JointPrimitive):
    """A `Loop` of the active tracer that is one node on the tape.

    Args:
        source: The loop of which this one computes a derivative.
    """

    def __init__(self, length: int, reverse: bool, source: TapedLoop | None = None) -> None:
        super().__init__("scan", NotImplemented, saves_tensors=False)  # type: ignore[arg-type]
        assert context.tracer is not None
        self.length, self.reverse, self.source = length, reverse, source
        self.inner: Loop = context.tracer.open_loop(length, reverse, source)
        self._slices: dict[Tensor, Tensor] = {}  # with their sequences
        self._carries: dict[Tensor, Tensor] = {}  # with their initial values
        self._stacks: dict[Tensor, Tensor] = {}
        self._finals: dict[Tensor, Tensor] = {}
        self._node: Tensor | None = None

    def check_body(self, function: object) -> AbstractContextManager[None]:
        return self.inner.check_body(function)

    def contains(self, value: Tensor) -> bool:
        return self.inner.contains(value)

    def add_sequence(self, sequence: Tensor) -> Tensor:
        self._slices[x := self.inner.add_sequence(sequence)] = sequence
        x.requires_grad = context.grad_enabled and sequence.requires_grad
        return x

    def add_carry(self, initial: Tensor, is_sum: bool = False) -> Tensor:
        self._carries[carry := self.inner.add_carry(initial, is_sum)] = initial
        # Whether it comes to depend on a variable is not known yet.
        carry.requires_grad = context.grad_enabled and carry.dtype.kind == "f"
        return carry

    def close(self, next_values: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]) -> None:
        self._next_values, self._invariants = next_values, []
        self.inner.close(next_values, outputs)
        for x in self._find_free_variables([*next_values.values(), *outputs]):
            loop = self.source
            while loop is not None and not loop.contains(x):
                loop = loop.source
            if loop is None:
                self._invariants.append(x)
            else:
                self._slices[x] = loop.stack(x)
        inputs = [*self._slices.values(), *self._carries.values(), *self._invariants]
        if context.grad_enabled and (inputs := [x for x in inputs if x.requires_grad]):
            self._node = _attach_tape(wrap_array(np.zeros(())), self, dict.fromkeys(inputs))

    def _find_free_variables(self, outputs: Iterable[Tensor]) -> list[Tensor]:
        """Return the Tensors from outside the body at which the body's tape begins."""
        queue = list(visited := dict.fromkeys(y for y in outputs if y.requires_grad))
        free = []
        for y in queue:
            if not (isinstance(y.op, TapedLoop) or self.contains(y)):
                free.append(y)
            elif y.op is not None:
                new = [x for x in dict.fromkeys(y.inputs) if x.requires_grad and x not in visited]
                visited.update(dict.fromkeys(new))
                queue += new
        return free

    def stack(self, value: Tensor) -> Tensor:
        if value in self._slices:
            return self._slices[value]
        if value not in self._stacks:
            self._stacks[value] = self._attach_result(self.inner.stack(value), value)
        return self._stacks[value]

    def get_final(self, carry: Tensor) -> Tensor:
        final = self._finals[carry] = self.inner.get_final(carry)
        return self._attach_result(final, self._next_values[carry])

    def _attach_result(self, result: Tensor, value: Tensor) -> Tensor:
        is_constant = self._node is None or not value.requires_grad
        return result if is_constant else _attach_tape(result, _SELECT, [self._node])  # type: ignore[list-item]

    def pull_back(
        self, gradients: Derivatives, required: Collection[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        loop = TapedLoop(self.length, not self.reverse, self)
        seeds = [
            (y, loop.add_sequence(gradients[ys]))
            for y, ys in self._stacks.items()
            if ys in gradients
        ]
        finals = {c: gradients[x] for c, x in self._finals.items() if x in gradients}
        carries = {
            c: loop.add_carry(finals[c] if c in finals else ops.zeros_like(c))
            for c in self._find_active_carries([y for y, _ in seeds], finals)
        }
        seeds += [(self._next_values[c], g) for c, g in carries.items()]
        slices = [x for x, sequence in self._slices.items() if sequence in required]
        invariants = [w for w in self._invariants if w in required]
        # All the inputs of the step are independent variables, even those that need no gradient.
        inputs = [*carries, *slices, *invariants]
        step_gradients = dict(zip(inputs, run_reverse_pass(_sum_seeds(seeds), inputs)))
        next_values = {g: _or_zeros(step_gradients[c], g) for c, g in carries.items()}
        sums = {}
        for w in invariants:
            if (g := step_gradients[w]) is not None:
                zeros = ops.broadcast_to(ops.zeros((), dtype=w.dtype), w.shape)
                sums[w] = total = loop.add_carry(zeros, is_sum=True)
                next_values[total] = total + g
        stacked = {x: g for x in slices if (g := step_gradients[x]) is not None}
        loop.close(next_values, list(stacked.values()))
        return [
            *[
                (self._carries[c], loop.get_final(g))
                for c, g in carries.items()
                if self._carries[c] in required
            ],
            *[(self._slices[x], loop.stack(g)) for x, g in stacked.items()],
            *[(w, loop.get_final(total)) for w, total in sums.items()],
        ]

    def _find_active_carries(self, outputs: list[Tensor], active: Iterable[Tensor]) -> list[Tensor]:
        """Return the carries that `outputs` or the `active` ones depend on, after any number of
        steps."""
        active, count = set(active), -1
        while len(active) > count:
            count = len(active)
            tape = sort_topologically(
                [*outputs, *[self._next_values[c] for c in active]], self._carries
            )
            active |= self._next_values.keys() & tape
        return [c for c in self._carries if c in active]

    def push_forward(self, tangents: Derivatives, results: Sequence[Tensor]) -> list[Tensor | None]:
        loop = TapedLoop(self.length, self.reverse, self)
        carries = {
            c: loop.add_carry(_or_zeros(tangents.get(initial), c))
            for c, initial in self._carries.items()
            if c.requires_grad
        }
        seeds = carries | {w: tangents[w] for w in self._invariants if w in tangents}
        seeds |= {
            x: loop.add_sequence(tangents[xs]) for x, xs in self._slices.items() if xs in tangents
        }
        values = {ys: y for y, ys in self._stacks.items() if ys in set(results)}
        outputs = [*[self._next_values[c] for c in carries], *values.values()]
        step_tangents = dict(zip(outputs, run_forward_pass(seeds, outputs)))
        next_values = {
            t: _or_zeros(step_tangents[self._next_values[c]], t) for c, t in carries.items()
        }
        stacked = {ys: t for ys, y in values.items() if (t := step_tangents[y]) is not None}
        loop.close(next_values, list(stacked.values()))
        found = {ys: loop.stack(t) for ys, t in stacked.items()}
        found |= {x: loop.get_final(carries[c]) for c, x in self._finals.items() if c in carries}
        return [found.get(y) for y in results]


# One result of a `JointPrimitive`, whose node collects the gradients of all of them.
_SELECT = Primitive(
    "select_result",
    NotImplemented,
    [lambda g, y, node: SliceGradient(g, (y,))],
    [None],
    saves_tensors=False,  # type: ignore[arg-type]
)


def _attach_tape(y: Tensor, op: Primitive, inputs: Iterable[Tensor]) -> Tensor:
    y.requires_grad, y.op, y.inputs, y.params = True, op, tuple(inputs), {}
    y.arrays = [x.array for x in y.inputs]
    return y


def _sum_seeds(seeds: Iterable[tuple[Tensor, Tensor]]) -> dict[Tensor, Tensor]:
    totals: dict[Tensor, Tensor] = {}
    for y, g in seeds:
        if y.requires_grad:
            totals[y] = totals[y] + g if y in totals else g
    return totals


def _or_zeros(derivative: Tensor | None, like: Tensor) -> Tensor:
    return ops.zeros_like(like) if derivative is None else derivative
