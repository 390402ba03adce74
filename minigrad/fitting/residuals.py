"""The residuals r(x) and their Jacobian J, evaluated together as the n + 1 rows of [J, r]ᵀ."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.context import override_context
from ..autodiff.linearization import Linearization
from ..autodiff.random import create_fixed_random_state
from ..autodiff.tensor import GradientError, wrap_array
from ..autodiff.transforms import jacobian
from ..autodiff.tree import Tree, flatten_tree, is_scalar_list
from ..checks import check_bool_or_auto
from ..compiler import (
    CompiledFunction,
    CompileOptions,
    Executable,
    ForwardSignature,
    TracedFunction,
    Tracer,
)
from ..compiler.purity import trace_pure
from ..kernels import host
from ..minimization.black_box import estimate_slope
from ..optim.bounds import Bounds
from .linear_model import EPSILON

type Function = Callable[[Tree], Any]

# With fewer entries in J, a graph is interpreted: a whole fit then takes less time than loading
# the kernels.
MIN_KERNEL_SIZE = 10_000
REMEDY = 'For code that needs plain arrays, pass jac="3-point", or its Jacobian as jac.'


def flatten_residuals(values: Tree) -> Tensor:
    """Return the result of the user's function, an array or a tree of them, as one vector."""
    if not (parts := flatten_tree(values, is_scalar_list)[0]):
        raise TypeError(f"the function returned {values!r}; it must return the residuals")
    vectors = [ops.ravel(as_tensor(x, np.float64)) for x in parts]
    return vectors[0] if len(vectors) == 1 else ops.concatenate(vectors)


class Residuals:
    """The function `function(unflatten(x))` of a vector x.

    Attributes:
        rank_tolerance: The relative accuracy of J.
        max_jacobian_error: The relative error in J that `check_jacobian` reports, or None if J
            needs no check.
    """

    rank_tolerance = 1e-13
    max_jacobian_error: float | None = None
    compiled = False
    fallback_reason: str | None = None

    def __init__(self, function: Function, unflatten: Callable[[Any], Tree]) -> None:
        self.function, self.unflatten = function, unflatten
        self.nfev = self.njev = 0  # evaluations of r, and of J

    def compute_rows(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def is_reusable(self) -> bool:
        """Return whether it is compiled, and the state that the function read is unchanged."""
        return False

    def check_jacobian(self, x: np.ndarray, bounds: Bounds | None) -> None:
        """Raise GradientError if J does not predict the change in r over a short step near `x`."""
        if self.max_jacobian_error is None:
            return
        step = 1e-4 * np.cos(np.arange(x.size)) * np.where(x, x, 1e-2)
        other = x + step
        if bounds is not None:  # step away from a bound
            other = bounds.project(np.where(bounds.project(other) == other, other, x - step))
        with suppress(np.linalg.LinAlgError):
            start, end = self.compute_rows(x), self.compute_rows(other)
            changes = (other - x) @ start[:-1], (other - x) @ end[:-1]
            predicted, actual = np.mean(changes, 0), end[-1] - start[-1]
            # The change in J bounds the error that a kink or the curvature can cause.
            margin = abs(changes[1] - changes[0]) + 1e4 * EPSILON * (abs(x) @ abs(start[:-1]))
            error = np.linalg.norm(np.maximum(abs(actual - predicted) - margin, 0))
            if error > self.max_jacobian_error * (norm := np.linalg.norm(actual)) > 0:
                raise GradientError(
                    f"the Jacobian is wrong: near x = {np.array2string(x, threshold=6)}, its "
                    f"relative error against finite differences is {error / norm:.2g}. "
                    "If it comes from jac, check that function. Otherwise, values computed from "
                    f".numpy(), .item(), .tolist() or .detach() have no derivative. {REMEDY}"
                )


class AutodiffResiduals(Residuals):
    """J by automatic differentiation. If the function is pure, r and J are one compiled graph."""

    def __init__(
        self,
        function: Function,
        unflatten: Callable[[Any], Tree],
        x0: np.ndarray,
        compile: bool | str,
    ) -> None:
        super().__init__(function, unflatten)
        self._compiled_function = CompiledFunction[Executable](is_required=compile != "auto")
        self._executable = self._compile(x0) if compile else None
        self.compiled = self._executable is not None
        self.fallback_reason = self._compiled_function.fallback_reason

    def compute_rows(self, x: np.ndarray) -> np.ndarray:
        self.nfev, self.njev = self.nfev + 1, self.njev + 1
        if self._executable is not None:
            with suppress(Exception):  # Python raises the error, with its details
                return self._executable(x).reshape(x.size + 1, -1)
        try:
            with override_context(read_hook=self._record_read):
                return np.vstack([part.array for part in self._differentiate(wrap_array(x))])
        except (GradientError, TypeError) as error:
            if isinstance(error, GradientError) or "Tensor" in str(error):
                error.add_note(REMEDY)
            raise

    def is_reusable(self) -> bool:
        return self.compiled and self._compiled_function.check_guards()

    def _evaluate(self, parameters: Tree) -> Tensor:
        random_state = create_fixed_random_state()  # `mg.rand` must repeat at every evaluation
        with override_context(grad_enabled=True, in_transform=True, random_state=random_state):
            return flatten_residuals(self.function(parameters))

    @no_grad()
    def _differentiate(self, x: Tensor) -> list[Tensor]:
        """Return the rows of Jᵀ for each leaf of the parameters, and then r."""
        parameters = self.unflatten(x)
        if not any(leaf.ndim for leaf in flatten_tree(parameters)[0]):
            linearization = Linearization(self._evaluate, [parameters], {})
            columns = [linearization.compute_tangents([(p, 1.0)])[0] for p in linearization.inputs]
            return [*columns, *linearization.outputs]
        blocks, r = jacobian(lambda p: (r := self._evaluate(p), r), has_aux=True)(parameters)
        return [*[J.reshape(r.size, -1).T for J in flatten_tree(blocks)[0] if J.size], r]

    def _record_read(self, array: np.ndarray) -> np.ndarray:
        self.max_jacobian_error = 1e-3  # r may depend on x outside the tape
        return array

    def _compile(self, x0: np.ndarray) -> Executable | None:
        """Prove the function pure on a trace of r alone. That trace identifies the graph of J too,
        so a repeated fit takes the executable from the cache without differentiating."""
        compiled_function = self._compiled_function
        prove = functools.partial(
            trace_pure,
            roots={"residuals": self.function},
            is_required=compiled_function.is_required,
        )

        def trace(with_jacobian: bool) -> TracedFunction:
            with Tracer().activate() as tracer:
                x = tracer.add_argument("x", x0)
                if with_jacobian:
                    return tracer.finish(self._differentiate(x))
                with override_context(grad_enabled=True, read_hook=self._record_read):
                    r = self._evaluate(self.unflatten(ops.copy(x.requires_grad_())))
                return tracer.finish([r])

        if (forward := compiled_function.attempt(lambda: prove(lambda: trace(False)))) is None:
            return None
        is_small = forward.graph.outputs[0].size * x0.size < MIN_KERNEL_SIZE
        is_interpreted = (is_small and not compiled_function.is_required) or not host.JIT_ENABLED
        options = CompileOptions(interpret=is_interpreted, shard=False)
        if not forward.determines_derivatives:  # a user's derivative rule may be impure
            return compiled_function.get_executable(
                "J", lambda: prove(lambda: trace(True)), options
            )
        signature = ForwardSignature(
            (forward.signature, forward.coefficients), forward.captured, forward.guard
        )
        return compiled_function.get_executable(
            "J", lambda: trace(True), options, lambda: signature
        )


class BlackBoxResiduals(Residuals):
    """`function` gets plain arrays. J is the result of `jac`, or else of finite differences."""

    def __init__(
        self,
        function: Function,
        unflatten: Callable[[Any], Tree],
        x0: np.ndarray,
        jac: Function | None,
        bounds: Bounds | None,
    ) -> None:
        super().__init__(function, unflatten)
        self.jac, self.bounds = jac, bounds
        self.min_magnitude = np.minimum(abs(x0), 1) + (x0 == 0)
        if jac is None:
            self.rank_tolerance = 1e-8
        else:
            self.max_jacobian_error = 0.1  # `jac` may be an approximation

    def compute_rows(self, x: np.ndarray) -> np.ndarray:
        r = self._evaluate(x)
        if not np.isfinite(r).all():  # x is outside the domain, where `jac` may fail
            return np.vstack([np.zeros((x.size, r.size)), r])
        self.njev += 1
        if self.jac is not None:
            J = convert_jacobian(self.jac(self.unflatten(x.copy())), r.size, x.size)
            return np.vstack([J.T, r])
        slopes = [
            estimate_slope(self._evaluate, x, r, i, self.min_magnitude[i], self.bounds)
            for i in range(x.size)
        ]
        return np.vstack([*slopes, r])

    def _evaluate(self, x: np.ndarray) -> np.ndarray:
        self.nfev += 1
        return flatten_residuals(self.function(self.unflatten(x.copy()))).array


def create_residuals(
    function: Function,
    jac: Function | str | None,
    unflatten: Callable[[Any], Tree],
    x0: np.ndarray,
    bounds: Bounds | None,
    compile: bool | str,
) -> Residuals:
    """Return the `Residuals` for the `jac` and the `compile` of `least_squares`."""
    check_bool_or_auto("compile", compile)
    if jac is None:
        return AutodiffResiduals(function, unflatten, x0, compile)
    if not (callable(jac) or jac == "3-point"):
        raise ValueError(f'jac must be None, a function or "3-point", not {jac!r}')
    return BlackBoxResiduals(function, unflatten, x0, jac if callable(jac) else None, bounds)


def convert_jacobian(values: Any, row_count: int, column_count: int) -> np.ndarray:
    """Return the result of the user's `jac` as a matrix. Raise ValueError for a wrong shape."""
    J, shape = as_tensor(values, np.float64).array, (row_count, column_count)
    if J.size != row_count * column_count or (J.ndim == 2 and J.shape != shape):
        raise ValueError(f"jac must return shape {shape}, a row for each residual, not {J.shape}")
    return J.reshape(shape)
