"""The tracer that turns each operation on one example into an operation on the batch.

Within the mapped function, a Tensor that differs between examples has the shape and the values of
the first one, and the tracer maps it to the *stacked* Tensor of all of them. So there are two
tapes. A `grad` inside `vmap` reads the tape of the examples, and its pass is batched in turn. A
`grad` outside reads the tape of the stacked Tensors, which the batching rules record.
"""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from .. import ops
from ..assertions import range_check
from ..context import Params, context, override_context
from ..loop import TapedLoop
from ..primitive import Primitive
from ..random import RandomState, split_key
from ..spellings.indexing import scatter
from ..tensor import Tensor, as_tensor, assign_buffer, next_sequence_number, wrap_array
from ..torch_methods import TorchMethods
from .loop import BatchedLoop
from .operands import Batch
from .rules import get_batching_rule


class BatchingError(RuntimeError):
    """A function under `vmap` does something that has no meaning for a batch of examples."""


class ExampleRangeError(IndexError, ValueError):
    """A label or an index of one example is out of range."""


class BatchTracer:
    """Batches `size` examples, within the tracer that is active when it is created."""

    def __init__(self, size: int) -> None:
        self.size, self.outer = size, context.tracer
        self._start = next_sequence_number()
        # By the example's `sequence_number`. An entry is freed together with its example.
        self._entries: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}
        # (view, primitive, input, params) by owner, for shared Tensors that a write may batch.
        self._views: dict[Tensor, list[tuple[Tensor, Primitive, Tensor, Params]]] = {}

    @contextmanager
    def activate(self) -> Iterator[Self]:
        random_state = _BatchRandomState(self, context.random_state)
        try:
            with override_context(tracer=self, random_state=random_state):
                yield self
        finally:
            for reference, _ in list(self._entries.values()):
                if isinstance(example := reference(), Tensor):
                    example.__class__ = _EscapedExample  # type: ignore[assignment]
                    del example.array
            self._entries.clear()

    def enter_outer_context(self) -> override_context:
        return override_context(tracer=self.outer)

    def create_example(self, stacked: Tensor) -> Tensor:
        """Return a new Tensor that stands for each slice of `stacked` along axis 0."""
        self._bind(example := wrap_array(stacked.array), stacked)
        return example

    def _bind(self, example: Tensor, stacked: Tensor) -> None:
        example.array = stacked.array[0, ...]
        key, entries = example.sequence_number, self._entries
        entries[key] = weakref.ref(example, lambda _: entries.pop(key, None)), stacked

    def get_batch(self, x: Tensor) -> Batch:
        entry = self._entries.get(x.sequence_number)
        return Batch(x, False, self.size) if entry is None else Batch(entry[1], True, self.size)

    def _has_batched(self, *tensors: Tensor) -> bool:
        return not self._entries.keys().isdisjoint([x.sequence_number for x in tensors])

    # What the autodiff engine reports

    def process_primitive(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any:
        previous, context.tracer = context.tracer, self.outer
        try:
            if self._has_batched(*inputs):
                return self._apply_rule(op, inputs, params)
            result = op.evaluate(inputs, params)
            if op.view and self._is_local(owner := _get_owner(inputs[0])):
                self._views.setdefault(owner, []).append((result, op, inputs[0], params))
            return result
        finally:
            context.tracer = previous

    def _apply_rule(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any:
        try:
            stacked = get_batching_rule(op)(op, *map(self.get_batch, inputs), **params)
        except (ValueError, IndexError) as error:
            error.add_note(
                f"Under vmap over {self.size} examples, `{op.name}` got examples of the shapes "
                f"{[x.shape for x in inputs]}. Shapes and axes above may include the batch axis."
            )
            raise
        if op.has_multiple_outputs:
            return tuple(map(self.create_example, stacked))
        return self.create_example(stacked)

    def record_effect(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> None:
        values = [self.get_batch(x).values for x in inputs]
        if op is range_check and self._has_batched(inputs[0]):
            _check_examples(values[0].array, values[1].array, params.get("integers", False))
        if self.outer is not None:
            with self.enter_outer_context():
                self.outer.record_effect(op, values, params)

    def record_read(self, tensor: Tensor) -> None:
        if self._has_batched(tensor):
            raise BatchingError(
                f"vmap: a Tensor of shape {tensor.shape} is read into Python or NumPy (by `if`, "
                ".item(), .numpy(), mg.tensor, a boolean index, or as an index into an array), but "
                "it has a value for each example. Choose between values with mg.where, join them "
                "with mg.stack, index a Tensor, or return it from the function."
            )
        if self.outer is not None:
            self.outer.record_read(tensor)

    def record_assignment(self, target: Tensor, value: Tensor) -> None:
        if self._has_batched(target, value):
            self._make_batched(target)
        with self.enter_outer_context():
            assign_buffer(self.get_batch(target).values, self.get_batch(value).align(target.ndim))

    def record_write(self, target: Tensor, key: Any, value: Tensor) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        if not self._has_batched(target, value, *[k for k in parts if isinstance(k, Tensor)]):
            with self.enter_outer_context():
                target[key] = value
            return
        self._make_batched(target)
        if any(isinstance(k, Tensor | np.ndarray | list | tuple | bool) for k in parts):
            value, parts = _replace_entries(target, key, value), (...,)
        ndim = target.array[*parts].ndim
        if value.ndim > ndim:  # NumPy drops leading axes of length 1
            value = value.reshape(value.shape[value.ndim - ndim :])
        with self.enter_outer_context():
            self.get_batch(target).values[:, *parts] = self.get_batch(value).align(ndim)

    def open_loop(self, length: int, reverse: bool, source: TapedLoop | None) -> BatchedLoop:
        return BatchedLoop(self, length, reverse, source)

    def record_backward(self, output: Tensor, leaves: Sequence[Tensor]) -> None:
        raise BatchingError("vmap: backward() has one `.grad` for all examples. Use mg.grad.")

    def _make_batched(self, target: Tensor) -> None:
        """Give each example its own copy of `target`, such as the `total` of `total += x`."""
        owner = _get_owner(target)
        if not self._has_batched(owner):
            if not self._is_local(owner):
                raise BatchingError(
                    "vmap: each example writes its own value into one Tensor of shape "
                    f"{owner.shape} that they share. Return the values instead. For BatchNorm's "
                    "running statistics, call model.eval() or use nn.functional_call."
                )
            with self.enter_outer_context():
                self._bind(owner, ops.broadcast_to(owner, (self.size, *owner.shape)))
                for view, op, x, params in self._views.pop(owner, ()):
                    self._bind(view, get_batching_rule(op)(op, self.get_batch(x), **params))
        if target.array.size and not np.may_share_memory(target.array, owner.array):
            raise BatchingError(
                f"vmap: a write into a reshaped Tensor of shape {target.shape} would be lost: "
                "reshaping the batch made a copy. Index the original Tensor instead."
            )

    def _is_local(self, owner: Tensor) -> bool:
        """Return whether the function created `owner`, and may write into it."""
        return owner.sequence_number > self._start and not owner.requires_grad


def _get_owner(x: Tensor) -> Tensor:
    return x if x.base is None else x.base


def get_stacked(x: Tensor) -> Tensor:
    """Return `x` with an axis for each active `vmap` that batches it. Unlike `x`, the result
    remains valid when they have returned."""
    tracer = context.tracer
    while isinstance(tracer, BatchTracer):
        x, tracer = tracer.get_batch(x).values, tracer.outer
    return x


class _BatchRandomState(RandomState):
    """A random stream for each example. The keys are drawn only if the function uses them."""

    def __init__(self, tracer: BatchTracer, outer: RandomState | None) -> None:
        self._tracer, self._outer = tracer, outer

    @cached_property
    def key(self) -> Tensor:  # type: ignore[override]
        with override_context(tracer=self._tracer.outer, random_state=self._outer):
            return self._tracer.create_example(split_key(self._tracer.size))

    def replace_key(self, key: Tensor) -> RandomState:
        outer = RandomState(key) if self._outer is None else self._outer.replace_key(key)
        return _BatchRandomState(self._tracer, outer)


class _EscapedError(BatchingError, AttributeError):
    """Also an AttributeError, so that code that inspects a model's attributes is not stopped."""


class _EscapedExample(TorchMethods):
    """The class of an example after its `vmap` has returned. As a Tensor, the first example would
    pass for all of them."""

    __slots__ = Tensor.__slots__

    def _raise_error(self, *args: object, **kwargs: object) -> NoReturn:
        raise _EscapedError(
            "this Tensor was computed for one example inside vmap, and saved in an attribute, a "
            "list or a variable. Return it from the mapped function to get all the examples."
        )

    __getattr__ = __array__ = __bool__ = __float__ = __len__ = _raise_error

    def __repr__(self) -> str:
        return "<a Tensor of a vmap that has returned>"


def _replace_entries(x: Tensor, key: Any, value: Tensor) -> Tensor:
    """Return the result of `x[key] = value` for an advanced index `key`."""
    value = as_tensor(value, x.dtype)
    if isinstance(key, Tensor) and key.dtype == bool and value.ndim == 0:
        return ops.select(key.reshape(key.shape + (1,) * (x.ndim - key.ndim)), value, x)
    indices = wrap_array(np.arange(x.size).reshape(x.shape))[key]
    values = ops.broadcast_to(value, indices.shape)
    return scatter(x.ravel(), 0, indices.ravel(), values.ravel()).reshape(x.shape)


def _check_examples(x: np.ndarray, bounds: np.ndarray, integers: bool) -> None:
    low, high = bounds
    is_valid = (x >= low) & (x <= high) & (not integers or x == np.floor(x))
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        raise ExampleRangeError(
            f"vmap: example {index[0]} has the target or index {x[*index]}, which is not "
            f"{'an integer' if integers else 'a number'} from {low:.15g} to {high:.15g}"
        )
