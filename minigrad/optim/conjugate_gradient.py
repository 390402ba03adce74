"""Nonlinear conjugate gradients: Algorithm 5.4 of Nocedal and Wright, *Numerical Optimization*.

symbol       name
∇fₖ₊₁, ∇fₖ   g, g0
α            η, or step_length
D            diag(d), the diagonal scaling; the textbook has D = I
"""

from dataclasses import dataclass

import numpy as np

from ..checks import check_choice
from ..kernels.compilation import njit_cached, njit_with_dependencies
from . import blas
from .blas import subtract_scaled
from .line_search import LINE_SEARCHES, Point, TrialPoint, make_line, search_line
from .optimizer import Params
from .solver import Solver

BETA_FORMULAS = ("polak-ribiere", "fletcher-reeves")


@njit_with_dependencies(blas)
def update_direction(
    p: np.ndarray, g: np.ndarray, g0: np.ndarray, d: np.ndarray, is_polak_ribiere: bool
) -> float:
    """Update the last direction `p` in place, and return β.

    β ← gᵀD²g / g₀ᵀD²g₀            Fletcher-Reeves (5.41a)
    β ← gᵀD²(g - g₀) / g₀ᵀD²g₀     Polak-Ribière (5.44)
    β ← 0, unless β > 0 and the new p is a descent direction
    p ← β p - D² g                 (5.41b)
    """
    g_g, g_g0, g0_g0, g_p = _compute_inner_products(g, g0, p, d)
    beta = (g_g - g_g0 if is_polak_ribiere else g_g) / g0_g0 if g0_g0 > 0 else 0.0
    if not (beta > 0 and beta * g_p < 0.99 * g_g):  # the new gᵀp is at most -0.01 gᵀD²g
        beta = 0.0
    subtract_scaled(beta, p, d, g)
    return beta


@njit_cached
def _compute_inner_products(
    g: np.ndarray, g0: np.ndarray, p: np.ndarray, d: np.ndarray
) -> tuple[float, float, float, float]:
    """Return gᵀD²g, gᵀD²g₀, g₀ᵀD²g₀ and gᵀp, in one pass over memory."""
    g_g = g_g0 = g0_g0 = g_p = 0.0
    for i in range(g.size):
        z, z0 = d[i] * g[i], d[i] * g0[i]
        g_g += z * z
        g_g0 += z * z0
        g0_g0 += z0 * z0
        g_p += g[i] * p[i]
    return g_g, g_g0, g0_g0, g_p


@dataclass
class ConjugateGradientState:
    direction: np.ndarray  # p₀
    gradient: np.ndarray  # g₀
    predicted_change: float = 0.0  # η g₀ᵀp₀


class ConjugateGradient(Solver[ConjugateGradientState]):
    """p ← -g + β p,  x ← x + η p.  It restarts with β = 0 if p would be no descent direction.

    Args:
        params: the Tensors to optimize.
        beta: "polak-ribiere", β = max(0, gᵀ(g - g₀) / g₀ᵀg₀), or "fletcher-reeves",
            β = gᵀg / g₀ᵀg₀, where g₀ is the last step's gradient.
        line_search: "wolfe", "armijo" or "exact"; it chooses η.
        rescale: whether to precondition by a diagonal D² if the variables are badly scaled.
    """

    c2 = 0.1  # conjugacy needs an accurate line search, and Fletcher-Reeves needs c₂ < ½

    def __init__(
        self,
        params: Params,
        beta: str = "polak-ribiere",
        line_search: str = "wolfe",
        *,
        rescale: bool = True,
    ) -> None:
        check_choice("beta", beta, BETA_FORMULAS)
        check_choice("line_search", line_search, LINE_SEARCHES)
        super().__init__(params, beta=beta, line_search=line_search, rescale=rescale)

    def init_state(self, size: int) -> ConjugateGradientState:
        return ConjugateGradientState(direction=np.zeros(size), gradient=np.zeros(size))

    def compute_step(self, point: Point, state: ConjugateGradientState) -> TrialPoint | None:
        """Algorithm 5.4, whose loop here starts at the new gradient.

        p ← -g + β p
        x ← x + η p, where η satisfies the strong Wolfe conditions
        """
        safeguards, name = self.safeguards, self.param_groups[0]["line_search"]
        is_polak_ribiere = self.param_groups[0]["beta"] == "polak-ribiere"
        g, g0, p = point.g, state.gradient, state.direction.copy()  # `report` holds the old p

        beta = update_direction(p, g, g0, self.get_scale(point), is_polak_ribiere)
        line = make_line(point, p)
        trial = search_line(line, safeguards.is_rescaled, name, self.c2, state.predicted_change)

        state.direction, state.gradient = p, g
        self.report["beta"], self.report["direction"] = beta, p
        if trial is not None:
            state.predicted_change = trial.step_length * line.start.slope
        return trial
