"""Limited-memory BFGS: Algorithms 7.4 and 7.5 of Nocedal and Wright, *Numerical Optimization*.

symbol   name
m        history
k        pair_count   the curvature pair (sᵢ, yᵢ) is stored in row i % m
Hₖ       B            the estimate of the inverse Hessian; in minigrad, H is the Hessian
r        q            the second loop continues in place
D        diag(d)      the diagonal scaling; the textbook has D = I
"""

from dataclasses import dataclass

import numpy as np

from ..checks import check_count
from ..kernels.compilation import njit_with_dependencies
from . import blas
from .blas import axpy, copy, dot, dot_scaled, scale
from .line_search import Point, TrialPoint, make_line, search_line
from .optimizer import Params
from .safeguards.active_set import apply_reduced_inverse, find_active
from .solver import Solver


@njit_with_dependencies(blas)
def apply_inverse_hessian(
    q: np.ndarray, s: np.ndarray, y: np.ndarray, rho: np.ndarray, k: int, d: np.ndarray
) -> None:
    """q ← B q, by the two-loop recursion (Algorithm 7.4).

    for i = k - 1, ..., k - m:
        αᵢ ← ρᵢ sᵢᵀq
        q ← q - αᵢ yᵢ
    γ ← sᵀy / yᵀD²y, of pair k - 1 (7.20)
    q ← γ D² q
    for i = k - m, ..., k - 1:
        β ← ρᵢ yᵢᵀq
        q ← q + (αᵢ - β) sᵢ
    """
    m = len(rho)
    alpha, oldest, newest = np.empty(m), max(k - m, 0), (k - 1) % m
    for pair in range(k - 1, oldest - 1, -1):
        i = pair % m
        alpha[i] = rho[i] * dot(s[i], q)
        axpy(-alpha[i], y[i], q)
    gamma = 1 / (rho[newest] * dot_scaled(y[newest], y[newest], d)) if k else 1.0
    scale(gamma, d, q)
    for pair in range(oldest, k):
        i = pair % m
        beta = rho[i] * dot(y[i], q)
        axpy(alpha[i] - beta, s[i], q)


@njit_with_dependencies(blas)
def store_curvature_pair(
    s: np.ndarray, y: np.ndarray, rho: np.ndarray, k: int, s_k: np.ndarray, y_k: np.ndarray
) -> int:
    """Store sₖ, yₖ and ρₖ = 1 / sₖᵀyₖ in place of pair k - m, and return the new pair count.
    Skip the pair unless sₖᵀyₖ > 0, which keeps B positive definite."""
    curvature = dot(s_k, y_k)
    if not 1e-300 < curvature < np.inf:
        return k
    i = k % len(rho)
    copy(s_k, s[i])
    copy(y_k, y[i])
    rho[i] = 1 / curvature
    return k + 1


@dataclass
class LBFGSState:
    s: np.ndarray  # shape (history, n): the steps
    y: np.ndarray  # shape (history, n): the changes in the gradient
    rho: np.ndarray  # shape (history,): 1 / sᵀy
    pair_count: int = 0


class LBFGS(Solver[LBFGSState]):
    """p = -B g,  x ← x + η p,  with η from a strong Wolfe line search that tries 1 first.

    A step s changes the gradient by y ≈ H s. Starting from γ I, with γ = sᵀy / yᵀy of the latest
    step, each stored pair corrects the estimate B of H⁻¹ so that B y = s:

        B ← (I - ρ s yᵀ) B (I - ρ y sᵀ) + ρ s sᵀ,    ρ = 1 / sᵀy

    Both gradients of a pair are evaluated within one step, so on the same batch.

    Args:
        params: the Tensors to optimize.
        history: the number of curvature pairs (s, y) to store. By default it is 10 from 100
            variables on, and rises to 25 for fewer, where pairs cost less than evaluations.
        rescale: whether to start from a diagonal γ D² if the variables are badly scaled.
    """

    keeps_state_across_batches = True

    def __init__(self, params: Params, *, history: int | None = None, rescale: bool = True) -> None:
        check_count("history", history, optional=True)
        super().__init__(params, history=history, rescale=rescale)

    def _get_history(self, size: int) -> int:
        return self.param_groups[0]["history"] or min(max(1000 // size, 10), 25)

    def init_state(self, size: int) -> LBFGSState:
        m = self._get_history(size)
        return LBFGSState(s=np.zeros((m, size)), y=np.zeros((m, size)), rho=np.zeros(m))

    def compute_step(self, point: Point, state: LBFGSState) -> TrialPoint | None:
        """Algorithm 7.5.

        pₖ ← -B gₖ
        xₖ₊₁ ← xₖ + η pₖ, where η satisfies the Wolfe conditions
        sₖ ← xₖ₊₁ - xₖ,  yₖ ← gₖ₊₁ - gₖ
        """
        x, g, safeguards = point.x, point.g, self.safeguards
        if len(state.rho) != self._get_history(x.size):  # the caller changed `history`
            state = self.memory["method"] = self.init_state(x.size)
        s, y, rho, k = state.s, state.y, state.rho, state.pair_count

        p = self.report["direction"] = -g
        if k and (is_active := find_active(point)) is not None:
            apply_reduced_inverse(p, s, y, k, safeguards.scale, is_active)
        else:
            apply_inverse_hessian(p, s, y, rho, k, self.get_scale(point))
        trial = search_line(make_line(point, p), is_scaled=k > 0 or safeguards.is_rescaled)
        if trial is not None:
            state.pair_count = store_curvature_pair(s, y, rho, k, trial.x - x, trial.gradient - g)
        return trial
