"""Newton's method with Hessian modification: Algorithm 3.2 of Nocedal and Wright.

symbol   name
∇²fₖ     H
α        η, or step_length
"""

import numpy as np

from .line_search import Point, TrialPoint, make_line, search_line, take_fixed_step
from .optimizer import Hyperparameter, Params
from .safeguards.eigenvalues import ModificationState, solve_modified, solve_unmodified
from .safeguards.scaling import form_dense_matrix
from .solver import Solver

MAX_VARIABLE_COUNT = 5000


class Newton(Solver[ModificationState]):
    """p = -H⁻¹g,  x ← x + η p.

    By default, if H = Q Λ Qᵀ is not positive definite, each eigenvalue λ becomes |λ| + |λmin|, so
    that p is a descent direction. η comes from a Wolfe line search that tries 1 first, so the
    final convergence is quadratic.

    Args:
        params: the Tensors to optimize, with at most 5000 values in total.
        lr: a fixed step length η, which gives the unmodified method. That converges to a nearby
            stationary point, even a saddle point or a maximum, and only linearly if η < 1.

    Raises:
        ValueError: if there are more than 5000 variables.
    """

    uses_exact_curvature = True

    def __init__(self, params: Params, lr: Hyperparameter | None = None) -> None:
        super().__init__(params, lr=lr)
        _check_size(sum(p.size for p in self.trainable()))

    @property
    def escapes_saddles(self) -> bool:  # type: ignore[override]
        return self.lr is None

    def init_state(self, size: int) -> ModificationState:
        _check_size(size)
        return ModificationState(previous_scale=np.full(size, np.inf))

    def compute_step(self, point: Point, state: ModificationState) -> TrialPoint | None:
        """Algorithm 3.2.

        B ← H + E, where E = 0 if H is sufficiently positive definite
        solve B p = -g
        x ← x + η p, where η satisfies the Wolfe conditions
        """
        H = form_dense_matrix(point.objective.curvature(point.x), point.x.size)
        if (lr := self.setting("lr")) is not None:
            p = self.report["direction"] = solve_unmodified(H, point)
            return take_fixed_step(make_line(point, p), lr)
        p = self.report["direction"] = solve_modified(H, point, state)
        return search_line(make_line(point, p), is_scaled=True)


def _check_size(size: int) -> None:
    if size > MAX_VARIABLE_COUNT:
        raise ValueError(
            f"Newton forms the Hessian, so it takes at most {MAX_VARIABLE_COUNT} variables, "
            f'not {size}. NewtonCG ("newton-cg") and LBFGS ("lbfgs") need no matrix.'
        )
