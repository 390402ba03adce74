"""What the current thread is doing: recording gradients, tracing, drawing random numbers."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from .loop import Loop, TapedLoop
    from .primitive import Primitive
    from .random import RandomState
    from .tensor import Tensor

type Params = Mapping[str, Any]


class TracerProtocol(Protocol):
    """Observes everything that happens to Tensors while `compiler.tracing` traces a function."""

    def process_primitive(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any: ...
    def record_effect(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> None: ...
    def record_assignment(self, target: Tensor, value: Tensor) -> None: ...
    def record_read(self, tensor: Tensor) -> None: ...
    def record_write(self, target: Tensor, key: Any, value: Tensor) -> None: ...
    def open_loop(self, length: int, reverse: bool, source: TapedLoop | None) -> Loop: ...
    def record_backward(self, output: Tensor, leaves: Sequence[Tensor]) -> None: ...


class Context(threading.local):
    """The class attributes are each thread's defaults."""

    grad_enabled: bool = True
    in_transform: bool = False  # inside `grad`, `minimize` and the like, float(t) is a mistake
    tracer: TracerProtocol | None = None
    refuse: Callable[[str], None] | None = (
        None  # raises, while a function is traced for compilation
    )
    random_state: RandomState | None = None  # the source of dropout and `rand` within a step
    is_first_order: bool = False  # whether a driver will only take the gradient of its loss
    update_buffers: bool = True  # False when a step evaluates its batch a second time
    # The input nodes of the enclosing transforms, and the argument that each was copied from.
    transform_arguments: Mapping[Tensor, Tensor] = {}
    # In a user's derivative rule, this maps the values that leave the tape (see `user_rules`).
    read_hook: Callable[[np.ndarray], np.ndarray] | None = None
    loss_inputs: list[Tensor] | None = None  # Gauss-Newton collects the losses' arguments here

    def needs_tape(self, is_deterministic: bool = False) -> bool:
        """Return whether a trace, a transform or a driver needs each operation of a function."""
        is_exempt = is_deterministic and self.is_first_order
        return bool(self.tracer or self.in_transform or (self.random_state and not is_exempt))


context = Context()


class override_context(ContextDecorator):
    """Change fields of `context` for the duration of a `with` block or a decorated call."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes
        self.saved: list[dict[str, Any]] = []

    def _recreate_cm(self) -> override_context:
        # A decorated function may run in two threads at once.
        return override_context(**self.changes)

    def __enter__(self) -> None:
        fields = context.__dict__
        self.saved.append(fields.copy())
        fields.update(self.changes)

    def __exit__(self, *error: object) -> None:
        fields = context.__dict__
        fields.clear()
        fields.update(self.saved.pop())


def refuse_in_trace(cause: str) -> None:
    """Call this from library code that does what compiled code could not repeat."""
    if context.refuse is not None:
        context.refuse(cause)


def no_grad() -> override_context:
    """A block, or a decorator, in which operations record no gradient."""
    return override_context(grad_enabled=False)


def enable_grad() -> override_context:
    """A block in which operations record gradients again, inside `no_grad`."""
    return override_context(grad_enabled=True)
