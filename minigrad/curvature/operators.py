"""The Hessian and the Gauss-Newton matrix of a loss, as SciPy operators."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.context import override_context
from ..autodiff.random import derive_keys
from ..autodiff.tape import sort_topologically
from ..autodiff.transforms import grad
from ..checks import check_count
from ..conversion import check_row_order, to_finite_array
from ..nn import Module
from ..objective import MatVec, Objective
from ..optim.linear_system import to_finite_float64
from ..runtime.locks import create_lock

_MAX_CACHE_BYTES = 2**28


class _FusedObjective(Objective):
    fuses_matvec = True  # an operator serves many products


def hessian(
    model: Any, loss: Any = None, X: Any = None, y: Any = None, **options: Any
) -> LinearOperator:
    """Return the Hessian of `loss(model(X), y)`, or with `hessian(f, x)` that of a function.

    The variables are the trainable parameters, in order, each flattened row-major. The operator
    holds a copy of the model, including its mode: call `model.eval()` first to disable dropout and
    batch statistics.

    Args:
        model: a Module, or the function `f`.
        loss: `loss(output, y)`, or the point `x`.
        X: the input, or a tuple of inputs. Numeric arrays are not copied.
        y: the target, if the loss takes one.
        batch_size: the rows in each batch, which bounds the memory; None for all rows.
        objective: `objective(model, *batch)`, a mean over rows, in place of `loss`.
        seed: the seed of the dropout masks, which are the same in every product.

    Returns:
        A symmetric float64 `scipy.sparse.linalg.LinearOperator`.

    Raises:
        ValueError: `X` or `y` has a masked or non-finite entry, or their rows do not match.
    """
    return _create_operator("hessian", model, loss, X, y, **options)


def gauss_newton(
    model: Any, loss: Any = None, X: Any = None, y: Any = None, **options: Any
) -> LinearOperator:
    """Return Jᵀ ∇²L J, where J is the Jacobian of the model's output. It is positive semidefinite
    for a convex loss. The arguments are those of `hessian`."""
    return _create_operator("gauss-newton", model, loss, X, y, **options)


def _create_operator(
    curvature_type: str, model: Any, loss: Any, X: Any, y: Any, **options: Any
) -> LinearOperator:
    product: MatVec
    if isinstance(model, Module):
        summed = _SumOverBatches(curvature_type, model, loss, X, y, **options)
        product, size = summed.multiply, summed.objective.size
    else:
        if not callable(model) or X is not None or y is not None or options:
            raise TypeError("write hessian(model, loss, X, y) for a Module, or hessian(f, x)")
        x = Tensor(to_finite_float64(loss, "x"), requires_grad=True)
        with override_context(in_transform=True):
            objective = _FusedObjective(lambda: model(ops.copy(x)), [x])
            product, size = objective.curvature(kind=curvature_type), x.size

    lock = create_lock()  # concurrent products would share buffers

    def matvec(v: np.ndarray) -> np.ndarray:
        if v.dtype.kind == "c":
            return matvec(v.real) + 1j * matvec(v.imag)
        with lock:
            return product(np.ascontiguousarray(v, np.float64).ravel())

    return LinearOperator((size, size), matvec, matvec, dtype=np.float64)


class _SumOverBatches:
    """H v = Σ wᵢ Hᵢ v over the batches. The linearization of a batch is cached while the total
    is below `_MAX_CACHE_BYTES`, and otherwise recomputed in each product."""

    def __init__(
        self,
        curvature_type: str,
        model: Module,
        loss: Callable[..., Tensor] | None,
        X: Any,
        y: Any,
        batch_size: int | str | None = "auto",
        objective: Callable[..., Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        if (loss is None) == (objective is None) or X is None:
            raise TypeError("a model's curvature needs data X, and either a loss or an objective")
        self.curvature_type, self.loss, self.function = curvature_type, loss, objective
        inputs = {f"X[{i}]": x for i, x in enumerate(X)} if isinstance(X, tuple) else {"X": X}
        arguments = inputs if y is None else {**inputs, "y": y}
        check_row_order(arguments)
        self.input_count = len(inputs)
        self.data = [
            to_finite_array(data.array if isinstance(data, Tensor) else data, name)
            for name, data in arguments.items()
        ]
        self.batches = _split_into_batches(self.data, batch_size)
        self.keys = derive_keys(seed, 0, len(self.batches))
        self.model = copy.deepcopy(model)
        if not (params := [p for p in self.model.parameters() if p.requires_grad]):
            raise ValueError("the model has no parameters that are not frozen")
        self.objective = _FusedObjective(self._compute_loss, params)
        self._load_batch(-1)
        self.objective.begin_step(self.keys[-1])
        tape = sort_topologically([self.objective.compute_loss(update_buffers=False)])
        if not set(model.parameters()).isdisjoint(tape):
            raise ValueError(
                "`loss` captures the model's parameters, but the operator works on a copy. "
                "Pass objective=fn(model, X, y) instead, and use its `model` argument."
            )
        self.weights = self._compute_weights() if len(self.batches) > 1 else [1.0]
        # A product's executable stores the tape's values, their gradients and their tangents.
        batch_bytes = 6 * sum(x.array.nbytes for x in {*tape, *self.batch})
        cached_count = min(len(self.batches), max(1, _MAX_CACHE_BYTES // batch_bytes))
        self.cached_products = [
            self._linearize_batch(index, _FusedObjective(self._compute_loss, params))
            for index in range(cached_count)
        ]

    def _load_batch(self, index: int) -> None:
        self.batch = [Tensor(array[self.batches[index]]) for array in self.data]

    def _linearize_batch(self, index: int, objective: Objective) -> MatVec:
        self._load_batch(index)
        objective.begin_step(self.keys[index])
        return objective.curvature(kind=self.curvature_type)

    def _compute_loss(self) -> Tensor:
        if self.function is not None:
            return self.function(self.model, *self.batch)
        assert self.loss is not None
        inputs, targets = self.batch[: self.input_count], self.batch[self.input_count :]
        return self.loss(self.model(*inputs), *targets)

    def multiply(self, v: np.ndarray) -> np.ndarray:
        """Return H v."""
        if len(self.batches) == 1:
            return self.cached_products[0](v)
        total = np.zeros(v.size)
        for index, weight in enumerate(self.weights):
            if index < len(self.cached_products):
                product = self.cached_products[index]
            else:
                product = self._linearize_batch(index, self.objective)
            total += weight * product(v)
        return total

    def _compute_weights(self) -> list[float]:
        """Return each batch's weight wᵢ: its fraction of the rows for a mean, 1 for a sum, and its
        fraction of the class weights for a weighted mean. wᵢ is the ratio between the gradients of
        the full loss and of the batch's loss, with respect to random outputs."""
        row_count = len(self.data[0])
        weights = [(batch.stop - batch.start) / row_count for batch in self.batches]
        if self.loss is None:
            return weights
        with no_grad(), override_context(update_buffers=False):
            shape = as_tensor(self.model(*self.batch[: self.input_count])).shape[1:]
        outputs = np.random.default_rng(0).random((row_count, *shape))
        targets, loss_gradient = self.data[self.input_count :], grad(self.loss)
        g_full = loss_gradient(outputs, *map(Tensor, targets)).array
        for index, batch in enumerate(self.batches):
            g = loss_gradient(outputs[batch], *(Tensor(t[batch]) for t in targets)).array
            if g.any():
                weights[index] = float(np.vdot(g_full[batch], g) / np.vdot(g, g))
            if np.abs(g_full[batch] - weights[index] * g).max() > 1e-6 * np.abs(g_full).max():
                raise ValueError("`loss` is not a sum or mean over rows: pass batch_size=None")
        return weights


def _split_into_batches(data: list[np.ndarray], batch_size: Any) -> list[slice]:
    if len(set(map(len, data))) != 1:
        raise ValueError(f"X and y need equally many rows, not shapes {[a.shape for a in data]}")
    row_count = len(data[0])
    if batch_size == "auto":
        batch_size = min(max(2**20 * row_count // max(data[0].size, 1), 256), 2048)
    check_count("batch_size", batch_size, optional=True)
    count = -(-row_count // (batch_size or row_count))
    return [slice(row_count * i // count, row_count * (i + 1) // count) for i in range(count)]
