"""Heavy operations, such as a convolution, run on compiled kernels in eager code too."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from .context import context
from .tensor import Tensor

MAX_SIZE = 2**22  # of a first operand; compiled code would keep larger buffers allocated


class Offloader:
    """Holds the compiler, which this package cannot import. `minigrad.staging` installs it."""

    compile: ClassVar[Callable[..., Callable[..., Any]] | None] = None


def offload[F: Callable[..., Any]](min_size: int) -> Callable[[F], F]:
    """Compile a function where its first operand has at least `min_size` elements.

    The function takes trees of Tensors by position, and hashable options by name. Within a trace, a
    transform or a solver's loss it runs as it is, so that its tape is available.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(x: Tensor, /, *operands: Any, **options: Any) -> Any:
            is_large = min_size <= x.array.size <= MAX_SIZE
            if (
                not is_large
                or context.needs_tape(is_deterministic=True)
                or Offloader.compile is None
            ):
                return function(x, *operands, **options)
            return Offloader.compile(function, **options)(x, *operands)

        return call

    return decorate
