"""The objectives of one `minimize` call: f on all its rows, and on mini-batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from .. import problems
from ..autodiff import Tensor, ops, random
from ..objective import CompiledObjective, Objective, TapeObjective
from ..objective.bounds import Bounds
from ..objective.compiled import INTERPRETED_SECONDS
from ..objective.eager import Loss
from ..sampling import sample_batches
from .black_box import BlackBoxObjective, Jac
from .variables import Variables

type Function = Callable[..., Tensor | ArrayLike]
type Evaluation = tuple[float, np.ndarray]  # f and ∇f


@dataclass
class Objectives:
    """`f(parameter, *args)` as `Objective`s.

    Attributes:
        full: the objective on all rows.
        batches: the row indices of each step, or None without `batch_size`.
        seed: the 64-bit seed of the batches and of the random keys.
    """

    f: Function
    args: tuple[object, ...]
    parameter: Tensor
    batch_size: int | None
    sampling: str
    seed: int
    compile: bool | str
    variables: Variables
    bounds: Bounds | None
    jac: Jac | None

    def __post_init__(self) -> None:
        self.keys = _generate_keys(self.seed)
        self.batches: Iterator[np.ndarray] | None = None
        self.row_count = self.f.rows if isinstance(self.f, problems.FiniteSum) else 0
        if self.batch_size is not None:
            self.batches = sample_batches(self.row_count, self.batch_size, self.seed, self.sampling)
        self.full = self.create_black_box() or self._create_objective(self.make_loss())
        self.full.bounds = self.bounds
        self.full.begin_step(np.array([self.seed], np.uint64))
        self._by_batch_size: dict[int, tuple[Tensor, Objective]] = {}

    def _create_objective(self, loss: Loss) -> Objective:
        reason = None
        if self.compile:
            compiled = CompiledObjective(
                loss,
                [self.parameter],
                is_required=(is_required := self.compile != "auto"),
                interpreted_seconds=0 if is_required else INTERPRETED_SECONDS,
            )
            compiled.begin_step(np.array([self.seed], np.uint64))
            if compiled.get_forward_trace() or (reason := compiled.fallback_reason) is None:
                return compiled
        objective = TapeObjective(loss, self.parameter)
        objective.fallback_reason = reason
        return objective

    def check_guards(self) -> bool:
        """Return whether the compiled code is still valid, after the user's code has run."""
        batches = [objective.check_guards() for _, objective in self._by_batch_size.values()]
        return self.full.check_guards() and all(batches)

    def create_black_box(self) -> Objective | None:
        """Return a new objective that uses `jac`, or None without `jac`."""
        if self.jac is None:
            return None
        objective = BlackBoxObjective(self.f, self.jac, self.args, self.variables, self.parameter)
        objective.bounds = self.bounds
        return objective

    def make_loss(self, index: Tensor | None = None) -> Loss:
        """Return the closure that evaluates f on the rows `index`, by default on all."""
        f, parameter, args, unflatten = self.f, self.parameter, self.args, self.variables.unflatten
        if index is None and self.variables.structure is None:  # less for the purity check to visit
            return lambda: f(ops.copy(parameter), *args)
        if index is None:
            return lambda: f(unflatten(ops.copy(parameter)), *args)
        assert isinstance(f, problems.FiniteSum)
        return lambda: f.batch(unflatten(ops.copy(parameter)), index, *args)

    def load_batch(self, rows: np.ndarray) -> Objective:
        """Return the objective on `rows`, with the next random key."""
        if len(rows) not in self._by_batch_size:
            index = Tensor(rows, dtype=np.int64)
            objective = self._create_objective(self.make_loss(index))
            objective.bounds = self.bounds
            objective.batch_count = -(-self.row_count // (self.batch_size or 1))
            objective.evaluate_all_rows = lambda x: self.evaluate_iterate(x, is_counted=False)
            self._by_batch_size[len(rows)] = index, objective
        index, objective = self._by_batch_size[len(rows)]
        index.array[...] = rows
        index.increment_version()
        objective.begin_step(next(self.keys))
        return objective

    def evaluate_iterate(self, x: np.ndarray, is_counted: bool) -> Evaluation:
        """Return f and ∇f on all rows at `x`, with the next random key. Unless `is_counted`, the
        evaluation only serves the trace, and is excluded from `nfev` and `njev`."""
        full = self.full
        full.begin_step(next(self.keys) if full.is_stochastic else None, same_data=True)
        counts = full.nfev, full.njev
        try:
            evaluation = full.value_and_gradient(x)
        except np.linalg.LinAlgError:  # the step left the domain of f
            evaluation = np.nan, np.full(x.size, np.nan)
        if not is_counted:
            full.nfev, full.njev = counts
        return evaluation

    def count_evaluations(self) -> tuple[int, int, int]:
        """Return the totals of `nfev`, `njev` and `nhev`."""
        nfev, njev, nhev = self.full.nfev, self.full.njev, self.full.nhev
        for _, batch in self._by_batch_size.values():
            nfev, njev, nhev = nfev + batch.nfev, njev + batch.njev, nhev + batch.nhev
        return nfev, njev, nhev


def _generate_keys(seed: int) -> Iterator[np.ndarray]:
    """Yield the random key of each step."""
    for start in count(0, 256):
        yield from random.derive_keys(seed, start, 256)
