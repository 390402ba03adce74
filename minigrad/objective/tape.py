"""Cached derivatives of a function that itself runs in Python.

Nothing is known about such a function, so it is called for every evaluation. But its tape usually
has the same signature each time: the same operations, connected in the same way, on leaves of the
same shapes. A reverse pass over it is then the same sequence of NumPy calls on other values, and
interpreting the cached graph of those calls skips all of the pass's bookkeeping.
"""

import functools
from collections.abc import Hashable
from operator import attrgetter

import numpy as np

from ..autodiff import Tensor
from ..autodiff.curvature import linearize_gradient
from ..autodiff.tape import find_modified_operand
from ..autodiff.tensor import latest_version
from ..compiler import (
    CompiledFunction,
    CompileOptions,
    Executable,
    ForwardSignature,
    TracedFunction,
    Tracer,
)
from ..compiler.tracing import freeze_params
from .eager import MAX_INTERPRETED_VARIABLES, Loss, MatVec, Objective
from .flat import trace_gradient, trace_matvec

_get_array = attrgetter("array")

MAX_SIGNATURES = 4  # a function with more is not worth tracing
# Kernels are slower to set up at each point, and faster at each product. They take over if the last
# point needed more products than this, or if a value on the tape is larger than this.
MAX_INTERPRETED_PRODUCTS, MAX_INTERPRETED_SIZE = 40, 2000


class TapeObjective(Objective):
    """An objective of one parameter, whose tape's signature guards its derivatives."""

    def __init__(self, loss: Loss, parameter: Tensor) -> None:
        super().__init__(loss, [parameter])
        self._derivatives: CompiledFunction[Executable] = CompiledFunction()
        self._signatures: list[list[object]] = []
        self._recompile_limit_reached = False
        self._nhev_at_last_point = 0  # `nhev` when the last point's products began

    def _compute_flat_gradient(self, loss: Tensor) -> np.ndarray:
        executable, tape = self._get_derivative_executable("gradient", loss)
        if executable is None:
            return super()._compute_flat_gradient(loss)
        executable.bind_captured([*map(_get_array, tape)])
        return executable()

    def _linearize(self, kind: str) -> MatVec:
        last_count, self._nhev_at_last_point = self.nhev - self._nhev_at_last_point, self.nhev
        if kind != "hessian" or last_count > MAX_INTERPRETED_PRODUCTS:
            return super()._linearize(kind)
        executable, tape = self._get_derivative_executable(
            kind, loss := self.compute_loss(update_buffers=False)
        )
        if executable is None:
            return self._compile_matvec(linearize_gradient(lambda: loss, self.params, kind))
        executable.bind_captured([x.array.copy("K") for x in tape])
        executable.run_prologue()
        return executable

    def _get_derivative_executable(
        self, kind: str, loss: Tensor
    ) -> tuple[Executable | None, list[Tensor]]:
        """Return the executable of the "gradient" or the "hessian" product, and the tape."""
        if self._recompile_limit_reached or not (found := _describe_tape(loss, self.params[0])):
            return None, []
        signature, tape = found
        if kind == "hessian" and self.size > MAX_INTERPRETED_VARIABLES:  # noqa: SIM102
            if max(x.size for x in tape) > MAX_INTERPRETED_SIZE:
                return None, []
        try:
            variant = kind, self._signatures.index(signature)
        except ValueError:
            if len(self._signatures) == MAX_SIGNATURES:
                self._recompile_limit_reached = True
                return None, []
            variant = kind, len(self._signatures)
            self._signatures.append(signature)
        if executable := self._derivatives.find_executable(variant):  # the fast path
            return executable, tape
        executable = self._derivatives.get_executable(
            variant,
            functools.partial(self._trace, kind, tape),
            CompileOptions(hoist=kind == "hessian", interpret=True),
            lambda: ForwardSignature(
                (_freeze(signature), self.params[0].shape), list(map(_get_array, tape))
            ),
        )
        return executable, tape

    def _trace(self, kind: str, tape: list[Tensor]) -> TracedFunction:
        with Tracer().activate() as tracer:
            tracer.capture(tape)
            if kind == "gradient":
                return tracer.finish(trace_gradient(tape[0], self.params))
            matvec = linearize_gradient(lambda: tape[0], self.params, kind)
            return trace_matvec(tracer, matvec, self.params)


def _describe_tape(loss: Tensor, parameter: Tensor) -> tuple[list[object], list[Tensor]] | None:
    """Return the tape's signature, which determines the reverse pass, and the tape's Tensors.

    None leaves the tape to the reverse pass itself: it has a stale value, or a user's primitive,
    whose rules may depend on anything, such as a value that its forward function stored.
    """
    signature: list[object] = []
    tape, indices = [loss], {loss: 0}
    oldest, version = parameter.sequence_number, latest_version[0]
    for y in tape:  # which grows as the search finds more
        if (op := y.op) is None or y.sequence_number < oldest:
            signature += y is parameter, y.array.shape, y.array.dtype
        elif op.is_builtin and (y.sequence_number > version or find_modified_operand(y) is None):
            signature += op, y.params
            for x in y.inputs:
                if x in indices:  # record the position, and the index of the repeated input
                    signature += len(tape), indices[x]
                else:
                    indices[x] = len(tape)
                    tape.append(x)
        else:
            return None
    return signature, tape


def _freeze(signature: list[object]) -> Hashable:
    return tuple([freeze_params(x) if type(x) is dict else x for x in signature])
