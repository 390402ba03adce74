"""An `Objective` whose values, gradients and curvature products are compiled."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..autodiff import Tensor
from ..autodiff.curvature import TensorList, linearize_gradient
from ..autodiff.tape import sort_topologically
from ..compiler import (
    CompiledFunction,
    CompileOptions,
    Executable,
    ForwardSignature,
    TracedFunction,
    Tracer,
)
from ..compiler.cost_model import estimate_eager_seconds
from ..compiler.purity import Guard, Roots, trace_pure
from ..kernels import host
from .eager import Loss, MatVec, Objective
from .flat import convert_to_outputs, trace_gradient, trace_matvec

# A gradient this cheap also serves for the value, which saves setting up another executable.
MAX_SHARED_CYCLES = 2000
INTERPRETED_SECONDS = 1.0  # about the time to compile the kernels of a small function


class CompiledObjective(Objective):
    """An objective that is compiled if its loss is proven pure, and otherwise runs in Python. To
    give it another batch, change the values of the batch's Tensors in place.

    Args:
        loss, params: See `Objective`.
        is_required: Accept the calls that cannot be checked, and raise `CompilationError` rather
            than run in Python.
        roots: The user's objects that the loss uses, by name. By default, the loss's closure.
        interpreted_seconds: The graph of a user's code is interpreted until its evaluations would
            have taken this long in Python, since its kernels may take seconds to compile.
    """

    def __init__(
        self,
        loss: Loss,
        params: Sequence[Tensor],
        *,
        is_required: bool,
        roots: Roots | None = None,
        interpreted_seconds: float = 0,
    ) -> None:
        super().__init__(loss, params)
        self.is_required, self.interpreted_seconds = is_required, interpreted_seconds
        self._roots = {"f": loss} if roots is None else roots
        self._function = CompiledFunction[Executable](is_required=is_required)
        self._forward: TracedFunction | None = None
        self._max_interpreted_count = math.inf  # of evaluations, while the graph is interpreted
        self._is_interpreted = False
        self._get_key()  # before any trace, so that the key is captured

    @property
    def fallback_reason(self) -> str | None:  # type: ignore[override]
        return self._function.fallback_reason

    @property
    def guard(self) -> Guard | None:  # type: ignore[override]
        return self._forward and self._forward.guard

    def check_guards(self) -> bool:
        forward = self._forward
        if forward is None or forward.guard is None:
            return True
        # The guard of the forward trace is all the others', unless a user's rule has run.
        if (
            forward.guard.holds()
            if forward.determines_derivatives
            else self._function.check_guards()
        ):
            return True
        self._function.invalidate()
        self._forward = None
        return False

    def release(self) -> None:
        """Let later objectives reuse the executables. No curvature product may be called again."""
        self._function.release()

    def get_executable(self, variant: str) -> Executable | None:
        """Return the executable of the "value", the "gradient" or a curvature type; or None.

        The first two give the loss, then any gradient, and then the buffers' new values.
        """
        if executable := self._function.find_executable(variant):  # the fast path
            return executable
        if self.get_forward_trace() is not None:
            is_product = variant not in ("value", "gradient")
            options = CompileOptions(hoist=is_product, interpret=self._is_interpreted)
            trace = functools.partial(self._trace_checked, variant)
            executable = self._function.get_executable(
                variant, trace, options, self._get_forward_signature
            )
        self.compiled = executable is not None
        return executable

    def _evaluate(self, gradient: bool) -> tuple[float, np.ndarray | None]:
        if self.nfev + self.nhev > self._max_interpreted_count:
            self._is_interpreted, self._max_interpreted_count = False, math.inf
            self.interpreted_seconds = 0
            self._function.invalidate()
        executable = self._function.find_executable("gradient")
        if executable is None or not (gradient or executable.cycles <= MAX_SHARED_CYCLES):
            executable = self.get_executable("gradient" if gradient else "value")
        try:
            output = executable() if executable else None
        except Exception:  # Python raises the error, with its details
            output = None
        if output is None:
            return super()._evaluate(gradient)
        end = len(output)
        for buffer in reversed(self._buffers) if self.first_value is None else ():
            buffer.array.ravel()[:] = output[end - buffer.size : end]
            end -= buffer.size
            buffer.increment_version()
        return output.item(0), output[1 : 1 + self.size] if gradient else None

    def _differentiate(self) -> tuple[Tensor, TensorList]:
        if self.get_executable("gradient") is None:
            return super()._differentiate()
        value, gradient = self._evaluate(gradient=True)
        assert gradient is not None
        parts = zip(self.params, self.unflatten(gradient))
        return Tensor(np.array(value)), [
            part if p in self._reachable_tensors else None for p, part in parts
        ]

    def _linearize(self, kind: str) -> MatVec:
        if (executable := self.get_executable(kind)) is None:
            return super()._linearize(kind)
        point = [p.array.copy() for p in self.params]  # so the product stays valid after move_to
        executable.bind_captured([*point, *executable.captured[len(point) :]])
        try:
            executable.run_prologue()
        except Exception:
            return super()._linearize(kind)
        return executable

    def get_forward_trace(self) -> TracedFunction | None:
        """Return the trace of the loss alone, which proves it pure; or None."""
        if self._forward is not None or not host.JIT_ENABLED:
            return self._forward
        self.draw_key()
        trace = functools.partial(trace_pure, self._trace_forward, self._roots, self.is_required)
        forward = self._forward = self._function.attempt(trace)
        if self.interpreted_seconds and forward and forward.guard and forward.guard.has_user_code:
            seconds = estimate_eager_seconds(forward.graph) or math.inf
            self._is_interpreted = True
            self._max_interpreted_count = self.interpreted_seconds / seconds
        return forward

    def _get_forward_signature(self) -> ForwardSignature | None:
        """The forward pass determines all the variants, and is the cheapest to trace."""
        forward = self._forward
        assert forward is not None
        signature = ForwardSignature((forward.signature, forward.coefficients), forward.captured)
        return signature if forward.determines_derivatives else None

    def _trace_forward(self) -> TracedFunction:
        with Tracer().activate() as tracer:
            tracer.capture(self.params)
            loss = self.compute_loss(update_buffers=True)
            self._buffers = list(tracer.get_captured_assignments())
            self.has_stop_gradient = tracer.has_stop_gradient
            self._reachable_tensors = set(sort_topologically([loss])).intersection(self.params)
            return tracer.finish([loss, *self._buffers])

    def _trace_checked(self, variant: str) -> TracedFunction:
        if self._forward is not None and self._forward.determines_derivatives:
            return self._trace(variant)
        return trace_pure(functools.partial(self._trace, variant), self._roots, self.is_required)

    def _trace(self, variant: str) -> TracedFunction:
        compute_loss = functools.partial(self.compute_loss, update_buffers=True)
        with Tracer().activate() as tracer:
            tracer.capture(self.params)
            if variant not in ("value", "gradient"):
                matvec = linearize_gradient(compute_loss, self.params, variant)
                return trace_matvec(tracer, matvec, self.params)
            loss = compute_loss()
            gradient = trace_gradient(loss, self.params) if variant == "gradient" else []
            value, *buffers = convert_to_outputs([loss, *self._buffers], [loss, *self._buffers])
            return tracer.finish([value, *gradient, *map(tracer.get_current_value, buffers)])
