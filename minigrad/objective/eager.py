"""`Objective`: the interface between a loss and an optimizer, evaluated in Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import Tensor, as_tensor
from ..autodiff.context import context, override_context, refuse_in_trace
from ..autodiff.curvature import CURVATURE_TYPES, TensorList, linearize_gradient
from ..autodiff.random import RandomState, generate_key, split_key
from ..autodiff.tape import create_seed_gradient, run_reverse_pass
from ..autodiff.tensor import wrap_array
from ..compiler import CompiledFunction, CompileOptions, Executable, TracedFunction
from ..compiler.purity import Guard
from ..compiler.tracing import PartialEvaluationTracer
from ..kernels import host
from .bounds import Bounds
from .flat import trace_matvec

type MatVec = Callable[[np.ndarray], np.ndarray]
type Loss = Callable[[], Tensor | ArrayLike]
type ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

# With so few variables, a point needs too few curvature products to amortize compilation.
MAX_INTERPRETED_VARIABLES = 8
_VECTOR_CAUSE = "it steps an optimizer that works on NumPy vectors, as those with a line search do"


class Objective:
    """A loss as a function of some parameters, for the duration of one step.

    Within a step the batch and the dropout masks stay fixed, and running statistics update once.

    `backward()` evaluates it at the parameters' current values, and sets each one's `grad`. The
    other methods treat the parameters as one float64 vector x; given an x, they assign it to the
    parameters first. The caller owns the arrays that they return.

    Args:
        loss: a function without arguments that returns a scalar; or None, if the gradients are
            already in `grad` and nothing else will be requested.
        params: the Tensors to differentiate with respect to.

    Raises:
        ValueError: on evaluation, if `loss` is None or its result is not a scalar.
    """

    # A fused kernel is particular to its function, and a solver's few products do not amortize it.
    fuses_matvec = False
    guard: Guard | None = None  # on the state that compiled code depends on
    fallback_reason: str | None = None  # why a loss that was to be compiled runs in Python
    has_stop_gradient = True  # False once a trace has shown that every operation is on the tape
    bounds: Bounds | None = None  # set by the driver; `move_to` projects every x onto them
    curvature_error = 0.0  # the relative error of curvature products, if it exceeds `epsilon`
    # For a loss on a mini-batch, its driver sets these: the batches per epoch (None if unknown),
    # and x ↦ (f, ∇f) on all rows (None if the driver has only this batch).
    batch_count: int | None = 1
    evaluate_all_rows: ValueAndGradient | None = None

    def __init__(self, loss: Loss | None, params: Sequence[Tensor]) -> None:
        self.loss, self.params = loss, list(params)
        self.nfev = self.njev = self.nhev = 0  # evaluations of f, of ∇f, and of curvature products
        self.first_value: float | None = None  # the loss at this step's starting point
        self.key: Tensor | None = None
        self.is_stochastic = self.compiled = self._has_key = False
        self.size = sum(p.array.size for p in self.params)
        # The relative rounding error of the parameters, and so of the loss.
        self.epsilon = 2.0**-23 if any(p.array.itemsize == 4 for p in self.params) else 2.0**-52
        self.after_backward: Callable[[], object] | None = None  # such as gradient clipping
        self.on_first_gradient: Callable[[], None] | None = None  # a check, before any update
        # The bytes of the last point, and the value and the gradient there.
        self._last_evaluation: tuple[bytes, float, np.ndarray | None] | None = None
        self._matvec_function: CompiledFunction[Executable] = CompiledFunction(is_required=True)

    def begin_step(self, key: np.ndarray | None = None, *, same_data: bool = False) -> None:
        """Begin another step, with the random numbers of `key`. If the data is the same and the
        loss is deterministic, the last evaluation stays valid."""
        if key is not None:
            self._get_key().array[...], self._has_key = key, True
        if self.is_stochastic or not same_data:
            self._last_evaluation = None
        self.first_value = None

    def check_guards(self) -> bool:
        """Return False if compiled code was discarded, since what the loss reads has changed. Call
        this after any of the user's code has run."""
        return True

    def set_key(self, key: Tensor) -> None:
        """Draw random numbers from the Tensor `key` itself, such as an argument of a trace."""
        self.key, self._has_key = key, True

    # In the parameters' shapes

    def backward(self) -> float | None:
        """Evaluate the loss, set every parameter's `grad`, and return the loss. After a plain
        `step()`, with no closure, this keeps the gradients that are there and returns None."""
        return None if self.loss is None else _convert_loss(self.compute_gradients())

    def compute_gradients(self) -> Tensor:
        """`backward`, for a loss that may be traced: return it as a Tensor."""
        loss, gradients = self._differentiate()
        self._count_evaluation(_convert_loss(loss), gradient=True)
        self.set_gradients(gradients)
        return loss

    def set_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        """Set every parameter's `grad`, and apply the driver's gradient clipping, if any."""
        for p, g in zip(self.params, gradients):
            p.grad = g
        if self.after_backward is not None:
            self.after_backward()

    __call__ = backward  # so that an Objective can stand in for a closure

    # As a function of one vector

    def position(self) -> np.ndarray:
        """Return x: the parameters in order, each flattened row-major."""
        refuse_in_trace(_VECTOR_CAUSE)
        return np.concatenate([p.array.ravel() for p in self.params], dtype=np.float64)

    def unflatten(self, x: np.ndarray) -> list[Tensor]:
        """Return the vector `x` as Tensors with the parameters' shapes and dtypes."""
        parts = np.split(x, np.cumsum([p.size for p in self.params])[:-1])
        return [
            wrap_array(part.astype(p.dtype).reshape(p.shape)) for part, p in zip(parts, self.params)
        ]

    def move_to(self, x: np.ndarray) -> None:
        """Assign the vector `x` to the parameters."""
        refuse_in_trace(_VECTOR_CAUSE)
        start, x = 0, x if self.bounds is None else self.bounds.project(x)
        for p in self.params:
            p.array.ravel()[:] = x[start : (start := start + p.array.size)]
            p.increment_version()

    def value(self, x: np.ndarray | None = None) -> float:
        """Return f(x), by default at the current parameters."""
        return self._evaluate_cached(x, gradient=False)[0]

    def value_and_gradient(self, x: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """Return f(x) and ∇f(x). The result at the last point is cached."""
        value, gradient = self._evaluate_cached(x, gradient=True)
        assert gradient is not None
        return value, gradient.copy()

    def full_value_and_gradient(self, x: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """Return f(x) and ∇f(x) on all rows of the data, of which the loss may be a mini-batch.
        This counts as `batch_count` evaluations, and updates no running statistics.

        Raises:
            ValueError: if only the current batch is available.
        """
        if self.evaluate_all_rows is None and self.batch_count == 1:
            return self.value_and_gradient(x)
        if self.evaluate_all_rows is None:
            raise ValueError(
                "this optimizer needs the gradient on all rows. Give Trainer.fit arrays rather "
                "than an iterable of batches; in a hand-written loop, pass both closures: "
                "optimizer.step(batch_loss, full_closure=full_loss)"
            )
        self.move_to(x := self.position() if x is None else x)
        self.nfev += self.batch_count or 1
        self.njev += self.batch_count or 1
        return self.evaluate_all_rows(x)

    def copy_for_probing(self, loss: Loss) -> Objective:
        """Return an objective for `loss` with the same parameters and random key, which has its
        own evaluation counts and updates no running statistics."""
        objective = Objective(loss, self.params)
        objective.begin_step(self._get_key().array if self._has_key else None)
        objective.first_value = np.nan  # as later in a step
        return objective

    def curvature(self, x: np.ndarray | None = None, kind: str = "hessian") -> MatVec:
        """Return v ↦ H v at x, where H is the matrix that `kind` names: "hessian" or
        "gauss-newton". It is valid until the next call of `curvature`, even if x changes."""
        if kind not in CURVATURE_TYPES:
            raise ValueError(f"curvature must be one of {CURVATURE_TYPES}, not {kind!r}")
        if x is not None:
            self.move_to(x)
        product = self._linearize(kind)

        def count_product(v: np.ndarray) -> np.ndarray:
            self.nhev += 1
            return product(v)

        return count_product

    def _evaluate_cached(
        self, x: np.ndarray | None, gradient: bool
    ) -> tuple[float, np.ndarray | None]:
        if x is None:
            x = self.position()
        else:
            self.move_to(x)
        point, last = x.tobytes(), self._last_evaluation
        if last is None or last[0] != point or (gradient and last[2] is None):
            try:
                value, g = self._evaluate(gradient)
            except np.linalg.LinAlgError:  # a trial point is outside the domain of f
                if self.first_value is None:
                    raise
                value, g = np.nan, np.full(self.size, np.nan)
            if self.bounds is not None and g is not None and np.isinf(g).any():
                # An infinite slope against a bound, as of √x at 0, only needs to keep its sign.
                is_active = np.isinf(g) & self.bounds.find_active(x, g)
                g = np.where(is_active, np.sign(g), g)
            last = self._last_evaluation = (point, self._count_evaluation(value, gradient), g)
        elif self.first_value is None:
            self.first_value = last[1]
        return last[1], last[2]

    def _count_evaluation(self, value: float, gradient: bool) -> float:
        if gradient and self.on_first_gradient is not None:
            self.on_first_gradient()
            self.on_first_gradient = None
        self.nfev += 1
        self.njev += gradient
        if self.first_value is None:
            self.first_value = value
        return value

    # Eager evaluation, parts of which the subclasses override

    def _get_key(self) -> Tensor:
        if self.key is None:
            self.key = wrap_array(np.zeros(1, np.uint64))
        return self.key

    def draw_key(self) -> None:
        """Draw a key unless one was given, so that a seeded run leaves the global generator
        alone."""
        if self._has_key:
            return
        if context.refuse is not None:  # within a jitted function, which has a key
            self.set_key(split_key(1)[0])
        else:
            self._get_key().array[...], self._has_key = generate_key(), True

    def compute_loss(self, update_buffers: bool | None = None) -> Tensor:
        """Return the loss as a Tensor on the tape, with this step's random numbers."""
        if self.loss is None:
            raise ValueError(
                "this optimizer evaluates the loss more than once in a step, so it needs a "
                "closure: optimizer.step(lambda: loss_fn(model(x), y))"
            )
        self.draw_key()
        random_state = RandomState(self._get_key())
        first = self.first_value is None if update_buffers is None else update_buffers
        with override_context(grad_enabled=True, random_state=random_state, update_buffers=first):
            loss = self.loss()
        if loss is None:
            raise TypeError("the function to minimize returned None; it must return the loss")
        if (loss := as_tensor(loss)).array.size != 1:
            raise ValueError(f"the loss must be a single number, not shape {loss.shape}")
        self.is_stochastic = random_state.offset > 0
        return loss

    def _differentiate(self) -> tuple[Tensor, TensorList]:
        loss, gradients = self._compute_loss_and_gradients()
        return loss, gradients or self._run_reverse_pass(loss)

    def _evaluate(self, gradient: bool) -> tuple[float, np.ndarray | None]:
        if not gradient:
            return float(self.compute_loss().item()), None
        loss, gradients = self._compute_loss_and_gradients()
        flat = (
            self._flatten_gradients(gradients) if gradients else self._compute_flat_gradient(loss)
        )
        return float(loss.array.item()), flat

    def _compute_loss_and_gradients(self) -> tuple[Tensor, Sequence[Tensor | None]]:
        """Return the loss, with the gradients if the closure called backward() itself."""
        for p in self.params:
            p.grad = None
        loss = self.compute_loss()
        for p in self.params:
            if p.grad is not None:
                return loss, [p.grad for p in self.params]
        return loss, ()

    def _run_reverse_pass(self, loss: Tensor) -> Sequence[Tensor | None]:
        return run_reverse_pass(
            {loss: create_seed_gradient(loss)}, self.params, taped=context.tracer is not None
        )

    def _compute_flat_gradient(self, loss: Tensor) -> np.ndarray:
        return self._flatten_gradients(self._run_reverse_pass(loss))

    def _flatten_gradients(self, gradients: Sequence[Tensor | None]) -> np.ndarray:
        pairs = zip(self.params, gradients)
        parts = [np.zeros(p.size) if g is None else g.array for p, g in pairs]
        return np.concatenate(parts, axis=None, dtype=np.float64)

    def _linearize(self, kind: str) -> MatVec:
        compute_loss = functools.partial(self.compute_loss, update_buffers=False)
        return self._compile_matvec(linearize_gradient(compute_loss, self.params, kind))

    def _compile_matvec(self, matvec: Callable[[TensorList], TensorList]) -> MatVec:
        """At one point, v ↦ H v is a fixed linear program over the values on the tape. The next
        point usually has the same signature, and reuses the executable with other values."""

        def trace() -> TracedFunction:
            with PartialEvaluationTracer().activate() as tracer:
                return trace_matvec(tracer, matvec, self.params)

        interpret = self.size <= MAX_INTERPRETED_VARIABLES or not host.JIT_ENABLED
        options = CompileOptions(hoist=True, fuse=self.fuses_matvec, interpret=interpret)
        self._matvec_function.invalidate()
        executable = self._matvec_function.get_executable(None, trace, options)
        assert executable is not None
        executable.run_prologue()
        return executable


def _convert_loss(loss: Tensor) -> Any:
    """Return the loss as a float; or in a trace, where its value is unknown, as a float64
    Tensor."""
    if context.refuse is None:
        return float(loss.array.item())
    return loss.detach().astype(np.float64).reshape(())
