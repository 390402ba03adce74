"""Test problems with known solutions. Each is a function of x with the attributes

    x0          the standard starting point
    minimizer   a global minimizer (`minimizers` lists all of them)
    minimum     the value there
    bounds      the default plot limits: a (low, high) pair for each variable

>>> import minigrad as mg
>>> problem = Rosenbrock()
>>> mg.minimize(problem, problem.x0).x.round(6), problem.minimizer
(array([1., 1.]), array([1., 1.]))
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.linalg import orth

from . import optim
from .autodiff import Tensor, as_tensor, ops
from .conversion import check_row_order
from .nn import losses, targets
from .optim.linear_system import to_finite_float64, to_symmetric_matrix


class Problem:
    """A function to minimize. A subclass implements `value(x)`, and sets `x0` and `minimizers`."""

    x0: np.ndarray
    minimizers: np.ndarray

    def value(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, x: ArrayLike) -> Tensor:
        x = as_tensor(x, np.float64)
        if x.shape != self.x0.shape:
            raise ValueError(f"{self!r} takes x of shape {self.x0.shape}, not {x.shape}")
        return self.value(x)

    @property
    def minimizer(self) -> np.ndarray:
        return self.minimizers[0].copy()

    @property
    def minimum(self) -> float:
        return self(self.minimizer).item()

    @property
    def bounds(self) -> np.ndarray:
        points = np.vstack([self.x0, self.minimizers])
        margin = 0.4 * np.ptp(points, axis=0).max() or 1.0
        return np.column_stack([points.min(0) - margin, points.max(0) + margin])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n={self.x0.size})"


class Quadratic(Problem):
    """½ (x - x*)ᵀ A (x - x*), whose minimizer solves A x = b. `x0` is one unit from x* along each
    eigenvector.

    Args:
        eigenvalues: the eigenvalues of A, all positive.
        minimizer: x*, by default 0.
        seed: the seed for random eigenvectors. With None, A is diagonal.
    """

    def __init__(
        self,
        eigenvalues: ArrayLike = (1, 10),
        minimizer: ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.eigenvalues = to_finite_float64(eigenvalues, "eigenvalues")
        if self.eigenvalues.ndim != 1 or not self.eigenvalues.size or self.eigenvalues.min() <= 0:
            raise ValueError(f"eigenvalues must be a list of positive numbers, not {eigenvalues!r}")
        n = self.eigenvalues.size
        center = np.zeros(n) if minimizer is None else to_finite_float64(minimizer, "minimizer")
        if center.shape != (n,):
            raise ValueError(f"minimizer must have shape {(n,)}, not {center.shape}")
        self.minimizers, self._center = center[None], Tensor(center)
        if seed is None:
            self._A, self.x0 = Tensor(self.eigenvalues), center + 1  # only the diagonal
        else:
            Q = np.linalg.qr(np.random.default_rng(seed).standard_normal((n, n)))[0]
            A = Q * self.eigenvalues @ Q.T
            self._A, self.x0 = Tensor((A + A.T) / 2), center + Q.sum(1)

    @classmethod
    def from_matrix(cls, A: ArrayLike, b: ArrayLike) -> Quadratic:
        """Return ½ xᵀA x - bᵀx for a positive definite A, shifted so that its minimum is 0."""
        A = to_symmetric_matrix(A, (b := to_finite_float64(b, "b")).size, "A")
        problem = cls(np.linalg.eigvalsh(A), np.linalg.lstsq(A, b)[0])
        problem._A = Tensor(A)
        return problem

    @property
    def A(self) -> np.ndarray:
        return self._A.numpy() if self._A.ndim == 2 else np.diag(self._A.array)

    @property
    def b(self) -> np.ndarray:
        return self.A @ self.minimizer

    @property
    def condition_number(self) -> float:
        return float(self.eigenvalues.max() / self.eigenvalues.min())

    def value(self, x: Tensor) -> Tensor:
        e = x - self._center
        return 0.5 * (e * (self._A @ e if self._A.ndim == 2 else self._A * e)).sum()


class Rosenbrock(Problem):
    """Σ 100 (xᵢ₊₁ - xᵢ²)² + (1 - xᵢ)²: a narrow, curved valley. From n = 4 it also has a local
    minimum near (-1, 1, ..., 1)."""

    def __init__(self, n: int = 2) -> None:
        if n < 2:
            raise ValueError(f"n must be at least 2 variables, not {n}")
        self.x0, self.minimizers = np.resize([-1.2, 1.0], n), np.ones((1, n))

    def value(self, x: Tensor) -> Tensor:
        head = x[:-1]
        return (100 * (x[1:] - head**2) ** 2 + (1 - head) ** 2).sum()

    @property
    def bounds(self) -> np.ndarray:
        return np.resize([(-2.0, 2.0), (-1.0, 3.0)], (self.x0.size, 2))


class Beale(Problem):
    """Σ (cᵢ - x + x yⁱ)² with c = (1.5, 2.25, 2.625): long, flat valleys and steep corners."""

    def __init__(self) -> None:
        self.x0, self.minimizers = np.array([1.0, 1.0]), np.array([[3.0, 0.5]])

    def value(self, point: Tensor) -> Tensor:
        x, y = point
        return (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2 + (2.625 - x + x * y**3) ** 2


class Himmelblau(Problem):
    """(x² + y - 11)² + (x + y² - 7)²: four global minima around a local maximum."""

    def __init__(self) -> None:
        x = [3.0, -2.805118086952745, -3.779310253377747, 3.584428340330492]
        y = [2.0, 3.131312518250573, -3.283185991286170, -1.848126526964404]
        self.x0, self.minimizers = np.zeros(2), np.column_stack([x, y])

    def value(self, point: Tensor) -> Tensor:
        x, y = point
        return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2

    @property
    def bounds(self) -> np.ndarray:
        return np.array([(-5.0, 5.0), (-5.0, 5.0)])


class Saddle(Problem):
    """½ x² + ¼ y⁴ - ½ y²: a saddle at the origin, between minima at (0, ±1). The start is near
    y = 0, where the Hessian is indefinite."""

    def __init__(self) -> None:
        self.x0, self.minimizers = np.array([1.5, 0.1]), np.array([[0.0, 1.0], [0.0, -1.0]])

    def value(self, point: Tensor) -> Tensor:
        x, y = point
        return 0.5 * x**2 + 0.25 * y**4 - 0.5 * y**2


class Valley(Problem):
    """(1 - x)² + 20 (3y - x²)²: the curved valley of Goh's "Why Momentum Really Works" (Distill,
    2017), which takes 150 steps of rate 0.003 from this start."""

    def __init__(self) -> None:
        self.x0, self.minimizers = np.array([-1.21, 0.853]), np.array([[1.0, 1 / 3]])

    def value(self, point: Tensor) -> Tensor:
        x, y = point
        return (1 - x) ** 2 + 20 * (3 * y - x**2) ** 2


class FiniteSum(Problem):
    """f(x) = loss(x, *data), a mean over the rows of the data, which `minimize` can sample.

    >>> mean = FiniteSum(lambda x, y: ((y - x) ** 2).mean(), [1.0, 2.0, 6.0])
    >>> mean(2.0).item(), mean.batch(2.0, [0, 1]).item()
    (5.666666666666667, 0.5)

    Args:
        loss: a function of x and of some rows of each array, which returns their mean loss.
        *data: arrays with the same number of rows.
    """

    def __init__(self, loss: Callable[..., Tensor], *data: ArrayLike) -> None:
        check_row_order({f"data[{i}]": array for i, array in enumerate(data)})
        self.loss, self.data = loss, [Tensor(array) for array in data]
        shapes = [array.shape for array in self.data]
        if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
            raise ValueError(f"the data must be arrays with equally many rows, not shapes {shapes}")
        self.rows = shapes[0][0]

    def __call__(self, x: ArrayLike, *args: Any) -> Tensor:
        return self.loss(as_tensor(x, np.float64), *self.data, *args)

    def batch(self, x: ArrayLike, rows: ArrayLike, *args: Any) -> Tensor:
        """Return the loss on the row indices `rows`: an unbiased estimate of f(x) if random."""
        batch = [ops.take(array, rows, axis=0) for array in self.data]
        return self.loss(as_tensor(x, np.float64), *batch, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rows={self.rows})"


class _LinearModel(FiniteSum):
    """A loss of X w, plus the penalty ½ l2 ‖w‖². For an intercept, give X a column of ones."""

    def __init__(self, X: ArrayLike, y: ArrayLike, l2: float = 0.0) -> None:
        check_row_order({"X": X, "y": y})
        X, y = to_finite_float64(X, "X"), to_finite_float64(y, "y")
        if X.ndim != 2 or y.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"X must have shape (m, n) and y (m,), not {X.shape} and {y.shape}")
        if not 0 <= l2 < np.inf:
            raise ValueError(f"l2 must be finite and not negative, not {l2}")
        super().__init__(self._compute_penalized_loss, X, y.ravel())
        (self.X, self.y), self.l2 = (array.array for array in self.data), l2
        self.x0 = np.zeros(X.shape[1])

    def _compute_penalized_loss(self, w: Tensor, X: Tensor, y: Tensor) -> Tensor:
        loss = self._compute_data_loss(X @ w, y)
        return loss + 0.5 * self.l2 * (w**2).sum() if self.l2 else loss

    def _compute_data_loss(self, output: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class LeastSquares(_LinearModel):
    """mean ½ (xᵀw - y)² + ½ l2 ‖w‖² over the rows x of X."""

    @classmethod
    def random(cls, rows: int = 200, n: int = 2, noise: float = 0.5, seed: int = 0) -> LeastSquares:
        """Draw standard normal X of shape (rows, n) and w; y is X w plus N(0, noise²) noise."""
        rng = np.random.default_rng(seed)
        X, w = rng.standard_normal((rows, n)), rng.standard_normal(n)
        return cls(X, X @ w + noise * rng.standard_normal(rows))

    def _compute_data_loss(self, output: Tensor, y: Tensor) -> Tensor:
        return 0.5 * losses.mse_loss(output, y)

    @cached_property
    def minimizers(self) -> np.ndarray:  # type: ignore[override]
        ridge = np.sqrt(self.l2 * self.rows) * np.eye(self.x0.size)
        return np.linalg.lstsq(np.vstack([self.X, ridge]), np.append(self.y, 0 * ridge[0]))[0][None]


class Logistic(_LinearModel):
    """The mean cross-entropy of σ(xᵀw) against labels y of 0 and 1, + ½ l2 ‖w‖²."""

    def __init__(self, X: ArrayLike, y: ArrayLike, l2: float = 1e-3) -> None:
        super().__init__(X, y, l2)
        targets.check_probabilities(Tensor(self.y))

    @classmethod
    def random(cls, rows: int = 200, n: int = 2, l2: float = 1e-3, seed: int = 0) -> Logistic:
        """Draw standard normal X of shape (rows, n) and w; y is 1 with probability σ(xᵀw)."""
        rng = np.random.default_rng(seed)
        X, w = rng.standard_normal((rows, n)), rng.standard_normal(n)
        return cls(X, X @ w > rng.logistic(size=rows), l2)

    def _compute_data_loss(self, output: Tensor, y: Tensor) -> Tensor:
        return losses.binary_cross_entropy_with_logits(output, y)

    @cached_property
    def minimizers(self) -> np.ndarray:  # type: ignore[override]
        """Computed by Newton's method, as there is no closed form."""
        w = Tensor(np.zeros(self.X.shape[1]), requires_grad=True)
        newton, objective = optim.Newton([w]), optim.Objective(lambda: self(w), [w])
        objective.begin_step(np.zeros(1, np.uint64))  # without a key, it uses the global generator
        for _ in range(200):
            newton.step(objective)
            if newton.report["stalled"]:
                break
        if self.l2 == 0 and self._has_vanishing_curvature(w.array):
            raise ValueError("the classes are separable, so there is no minimizer unless l2 > 0")
        return w.numpy()[None]

    def _has_vanishing_curvature(self, w: np.ndarray) -> bool:
        """Return whether σ'(xᵀw) is about 0 in all the rows that some direction affects, as it is
        far along a separating direction."""
        exponential = np.exp(-np.abs(self.X @ w))
        basis = orth(self.X)
        hessian = basis.T * (exponential / (1 + exponential) ** 2) @ basis
        return bool(np.linalg.eigvalsh(hessian).min(initial=1) < 1e-12)


def is_pure(f: object) -> bool:
    """Return whether `f` is a built-in problem with no user function among its attributes."""
    is_builtin = type(f).__module__ == __name__ and type(f) is not FiniteSum
    return is_builtin and all(
        not callable(value)
        or getattr(value, "__func__", None) is _LinearModel._compute_penalized_loss
        for value in vars(f).values()
    )
