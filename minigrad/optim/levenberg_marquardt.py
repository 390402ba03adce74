"""The Levenberg-Marquardt method: Algorithm 3.16 of Madsen, Nielsen and Tingleff, *Methods for
Non-Linear Least Squares Problems* (2004).

symbol   name
JᵀJ      G, the Gauss-Newton matrix
μ        damping
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve

from .line_search import MAX_TRIALS, Point, TrialPoint, make_line
from .newton import MAX_VARIABLE_COUNT
from .optimizer import Params
from .safeguards.active_set import find_active
from .safeguards.scaling import form_dense_matrix
from .solver import Solver


@dataclass
class DampingState:
    damping: float = 0.0  # μ; 0 before the first step


class LevenbergMarquardt(Solver[DampingState]):
    """p = -(G + μ I)⁻¹ g,  x ← x + p.

    A large μ gives a short step of gradient descent, and a small μ the Gauss-Newton step. A step
    costs a product with G for each variable, and a Cholesky factorization. That suits regression
    networks of up to about a thousand weights, which it fits to high accuracy in few steps.

    The objective must call one of minigrad's losses, such as `nn.mse_loss`, which defines G. For
    a function that returns residuals, use `minigrad.least_squares`.

    Args:
        params: the Tensors to optimize, with at most 5000 values in total.
        damping: the initial μ, as a fraction of the largest diagonal entry of G.

    Raises:
        ValueError: if there are more than 5000 variables, or `damping` is not positive.
    """

    keeps_state_across_batches = True

    def __init__(self, params: Params, *, damping: float = 1e-2) -> None:
        if not 0 < damping < np.inf:
            raise ValueError(f"damping must be positive and finite, not {damping}")
        super().__init__(params, damping=damping)
        self.init_state(sum(p.size for p in self.trainable()))

    def init_state(self, size: int) -> DampingState:
        if size > MAX_VARIABLE_COUNT:
            raise ValueError(
                f"LevenbergMarquardt forms the Gauss-Newton matrix, so it takes at most "
                f"{MAX_VARIABLE_COUNT} variables, not {size}. "
                'NewtonCG(params, "gauss-newton") needs no matrix.'
            )
        return DampingState()

    def compute_step(self, point: Point, state: DampingState) -> TrialPoint | None:
        """Algorithm 3.16, up to its next accepted step.

        solve (G + μ I) p = -g
        ρ ← (f(x) - f(x + p)) / (½ pᵀ(μ p - g)), the actual decrease over the predicted one
        if ρ > 0:  x ← x + p,  μ ← μ max(⅓, 1 - (2ρ - 1)³),  ν ← 2
        else:      μ ← μ ν,  ν ← 2 ν, and solve again
        """
        objective, x, _, g = point
        G = form_dense_matrix(objective.curvature(x, "gauss-newton"), x.size)
        if (is_active := find_active(point)) is not None:  # bounds hold these variables
            G, g = G * np.outer(~is_active, ~is_active), g * ~is_active
        # G is 0 for a piecewise linear loss, and the gradient then sets the scale.
        mu = state.damping or self.setting("damping") * (G.diagonal().max() or abs(g).max())
        for log_nu in range(1, MAX_TRIALS):
            if (p := _solve_damped(G, mu, g)) is not None:
                trial = make_line(point, p).evaluate(1.0)
                if np.array_equal(trial.x, x):
                    break
                if (rho := -trial.change / (0.5 * p.dot(mu * p - g))) > 0:
                    state.damping = float(mu * max(1 / 3, 1 - (2 * rho - 1) ** 3))
                    self.report.update(direction=p, damping=float(mu))
                    return trial
            mu *= 2.0**log_nu
        return None


def _solve_damped(G: np.ndarray, mu: float, g: np.ndarray) -> np.ndarray | None:
    """Return -(G + μ I)⁻¹ g, or None if rounding has left the matrix indefinite."""
    damped = G.copy()
    damped.flat[:: len(G) + 1] += mu
    try:
        factor = cho_factor(damped.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return -cho_solve(factor, g, check_finite=False)
