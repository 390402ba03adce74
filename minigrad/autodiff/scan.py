"""`scan`: a loop that carries a state along a sequence."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..checks import check_count
from . import ops
from .context import context, no_grad, override_context
from .loop import TapedLoop, UnrollError
from .random import RandomState, advance_key
from .tensor import Tensor, as_tensor
from .tree import Structure, Tree, flatten_like, flatten_tree, is_scalar_list, unflatten_tree

type Step = Callable[[list[Tensor], Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Run `carry, y = f(carry, x)` for each slice x of `xs`, from `carry = init`.

    Compiled code holds the body once and loops over it, so neither its size nor the time to compile
    it depends on the length. The same is true of its derivatives, of any order.

    Args:
        f: Returns the next carry, with the structure and the shapes of `init`; and a tree y, which
            may be None.
        init: A tree of Tensors, arrays or numbers.
        xs: A tree whose leaves have one length along axis 0; or None, with `length`.
        length: The number of steps.
        reverse: Whether to run from the last slice to the first. `ys[i]` belongs to `xs[i]` anyway.

    Returns:
        The last carry, and the tree of all the y, stacked along a new axis 0.

    Raises:
        ValueError: The lengths differ, or `f` changes the structure or a shape of the carry.

    >>> scan(lambda total, x: (total + x, total + x), 0.0, [1.0, 2.0, 3.0])
    (tensor(6.), tensor([1., 3., 6.]))
    """
    leaves, x_structure = flatten_tree(xs, is_scalar_list)
    sequences = list(map(as_tensor, leaves))
    length = _find_length(sequences, length)
    leaves, carry_structure = flatten_tree(init, lambda x: type(x) is list and is_scalar_list(x))
    carry = _convert_carry(leaves, sequences)
    y_structures: list[Structure | None] = []

    def run_step(carry: list[Tensor], x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        # Copies, so that `carry += x` changes neither `init` nor an earlier y.
        copies = [c if c.op is not None else ops.copy(c) for c in carry]
        result = f(unflatten_tree(carry_structure, copies), unflatten_tree(x_structure, x))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"scan: f must return a pair (carry, y), not {type(result).__name__}")
        new = list(map(as_tensor, flatten_like(carry_structure, result[0], "scan: the carry")))
        if (shapes := [c.array.shape for c in new]) != [c.array.shape for c in carry]:
            raise ValueError(
                f"scan: f returns a carry of shapes {shapes}, not {[c.shape for c in carry]}"
            )
        y, y_structure = flatten_tree(result[1])
        y_structures[:] = [y_structure]
        return new, list(map(as_tensor, y))

    results = None
    if length > 1 and context.refuse is not None:  # the function is being compiled
        results = _trace_loop(f, run_step, carry, sequences, length, reverse)
    carry, ys = results or _run_loop(run_step, carry, sequences, length, reverse)
    return unflatten_tree(carry_structure, carry), unflatten_tree(y_structures[0], ys)


def _run_loop(
    run_step: Step, carry: list[Tensor], sequences: list[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    if length == 0:  # one step on zeros gives the types
        with no_grad():
            _, y = run_step(carry, [ops.zeros(x.shape[1:], dtype=x.dtype) for x in sequences])
        return carry, [ops.zeros((0, *x.shape), dtype=x.dtype) for x in y]
    order, ys = -1 if reverse else 1, []
    for t in range(length)[::order]:
        carry, y = run_step(carry, [x[t] for x in sequences])
        ys.append(y)
    return carry, [ops.stack(column) for column in zip(*ys[::order], strict=True)]


def _trace_loop(
    f: object,
    run_step: Step,
    init: list[Tensor],
    sequences: list[Tensor],
    length: int,
    reverse: bool,
) -> tuple[list[Tensor], list[Tensor]] | None:
    """Trace one step for all. Return None if the steps may differ, so that each must be traced."""
    loop, outer_state = TapedLoop(length, reverse), context.random_state
    state = outer_state and _LoopRandomState(outer_state, loop)
    is_widened = False
    try:
        with loop.check_body(f), override_context(random_state=state):
            carry = list(map(loop.add_carry, init))
            new, y = run_step(carry, list(map(loop.add_sequence, sequences)))
            if any(b.dtype != np.promote_types(a.dtype, b.dtype) for a, b in zip(carry, new)):
                raise UnrollError
            if is_widened := any(a.dtype != b.dtype for a, b in zip(carry, new)):
                init = [a.astype(b.dtype, copy=False) for a, b in zip(init, new)]
                raise UnrollError
    except UnrollError:
        return _trace_loop(f, run_step, init, sequences, length, reverse) if is_widened else None
    next_values = dict(zip(carry, new))
    if state and outer_state and (count := state.offset - outer_state.offset):
        next_values[state.key] = advance_key(state.key, count)
        outer_state.offset += length * count
    loop.close(next_values, y)
    return list(map(loop.get_final, carry)), list(map(loop.stack, y))


class _LoopRandomState(RandomState):
    """The key is carried, so that each step goes on in the stream as it does in Python."""

    def __init__(self, outer: RandomState, loop: TapedLoop) -> None:
        self._outer, self._loop, self.offset = outer, loop, outer.offset

    @functools.cached_property
    def key(self) -> Tensor:  # type: ignore[override]
        return self._loop.add_carry(self._outer.key)


def _find_length(sequences: list[Tensor], length: int | None) -> int:
    check_count("length", length, 0, optional=True)
    lengths = {x.shape[:1] for x in sequences} | (set() if length is None else {(int(length),)})
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            f"scan needs one length along axis 0, but xs has the shapes "
            f"{[tuple(x.shape) for x in sequences]}, and length={length}"
        )
    return lengths.pop()[0]


def _convert_carry(leaves: list[Any], sequences: list[Tensor]) -> list[Tensor]:
    """A Python float takes the dtype of the data, as it does in arithmetic."""
    tensors = [x if isinstance(x, float) else as_tensor(x) for x in leaves]
    dtypes = [x.dtype for x in (*tensors, *sequences) if isinstance(x, Tensor)]
    dtype = np.result_type(1.0, *[x for x in dtypes if x.kind == "f"])
    return [as_tensor(x, dtype) if isinstance(x, float) else x for x in tensors]
