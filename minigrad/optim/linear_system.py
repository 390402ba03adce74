"""Input validation and `Result` construction for the solvers of A x = b."""

import math
import time

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff import Tensor
from ..conversion import get_column_names, to_array, to_real_array
from ..objective import MatVec
from .result import Result
from .trace_builder import TraceBuilder

type MatrixLike = ArrayLike | MatVec  # also a SciPy sparse matrix or `LinearOperator`

MESSAGES = {
    "converged": "The residual A x - b is within the tolerance.",
    "max-iter": "Reached max_iter. Increase max_iter, or pass a preconditioner M.",
    "indefinite": "A (or M) is not positive definite: a direction has zero or negative curvature.",
    "rounding": "Rounding error keeps the residual above the tolerance: A is ill-conditioned.",
    "not-finite": "A product with A or M was NaN or infinite.",
    "subspace": "x is the minimizer over the span of the basis, which excludes the solution.",
}


def to_finite_float64(values: ArrayLike | Tensor, name: str) -> np.ndarray:
    """Return a float64 copy of `values`. Raise ValueError, naming `name`, if one is masked or is
    not a finite real number."""
    array = values.numpy() if isinstance(values, Tensor) else to_array(values, name)
    array = np.array(to_real_array(array, name, get_column_names(values)), np.float64, order="C")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ValueError(f"{name} must be finite, but has NaN or infinity at {index}")
    return array


def to_symmetric_matrix(A: ArrayLike, size: int, name: str) -> np.ndarray:
    """Return a float64 copy of `A`, which must be finite, symmetric and `size` by `size`."""
    matrix = to_finite_float64(A, name)
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, not {matrix.shape}")
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        raise ValueError(f"{name} must be symmetric")
    return matrix


def make_product(A: MatrixLike, size: int, name: str) -> MatVec:
    """Return v ↦ A v for a matrix, a sparse matrix, a SciPy operator or a function."""
    if not callable(A) and not hasattr(A, "tocsr"):
        return to_symmetric_matrix(A, size, name).dot
    if (shape := getattr(A, "shape", (size, size))) != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, not {shape}")

    def multiply(v: np.ndarray) -> np.ndarray:
        product = Tensor(A(v.copy()) if callable(A) else A @ v, dtype=np.float64).array.ravel()
        if product.size != size:
            raise ValueError(f"{name} returned {product.size} entries for a vector of {size}")
        return product

    return multiply


class LinearSystem:
    """A x = b, divided by `scale` ≈ max |bᵢ| so that squares neither overflow nor underflow."""

    def __init__(self, A: MatrixLike, b: ArrayLike, x0: ArrayLike | None, method: str) -> None:
        self.start_time = time.perf_counter()
        b = to_finite_float64(b, "b")
        if b.size == 0 or b.shape not in ((b.size,), (b.size, 1)):
            raise ValueError(f"b must be a vector, not shape {b.shape}")
        x0 = np.zeros(b.size) if x0 is None else to_finite_float64(x0, "x0").ravel()
        if x0.size != b.size:
            raise ValueError(f"x0 has {x0.size} entries, but b has {b.size}")
        self.scale = 2.0 ** (math.frexp(np.abs(b).max())[1] - 1)  # a power of two divides exactly
        self.b = b.ravel() / self.scale
        self.x0 = x0 / self.scale if b.any() else np.zeros(b.size)
        self.method, self.product_count = method, 0
        self._product = make_product(A, b.size, "A")
        self._trace_builder = TraceBuilder(("loss", "grad_norm", "nhev"), b.shape)

    def multiply(self, v: np.ndarray) -> np.ndarray:
        self.product_count += 1
        return self._product(v)

    def compute_gradient(self, x: np.ndarray) -> np.ndarray:
        return self.multiply(x) - self.b if x.any() else -self.b

    def initialize(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `x0` and its gradient, and add them to the trace."""
        self.add_iterate(self.x0, g := self.compute_gradient(self.x0))
        return self.x0, g

    def add_iterate(
        self, x: np.ndarray, g: np.ndarray, p: np.ndarray | None = None, **report: float
    ) -> None:
        """Add `x` to the trace, with the direction `p` and the step info that led to it."""
        if p is not None:
            self._trace_builder.add_step({"direction": p * self.scale, **report})
        self._gradient = g * self.scale
        loss = 0.5 * float(x.dot(g - self.b)) * self.scale * self.scale
        norm = float(np.linalg.norm(g)) * self.scale
        self._trace_builder.add_point(x * self.scale, (loss, norm, self.product_count))

    def make_result(self, status: str) -> Result:
        """Return the `Result` at the last iterate of the trace."""
        trace, shape = self._trace_builder.build_trace(), self._trace_builder.shape
        return Result(
            x=trace.x[-1].copy(),
            fun=float(trace.loss[-1]),
            jac=self._gradient.reshape(shape),
            status=status,
            message=MESSAGES[status],
            method=self.method,
            nit=len(trace.loss) - 1,
            nfev=0,
            njev=0,
            nhev=self.product_count,
            seconds=time.perf_counter() - self.start_time,
            trace=trace,
        )
