"""Newton-CG, or Hessian-free optimization: Newton's step from Hessian-vector products.

The outer iteration is Algorithm 7.1 of Nocedal and Wright. The inner solve, which also respects a
trust region, is their Algorithm 7.2, in `linear_cg.solve_truncated_cg`.
D = diag(d) is the diagonal scaling; the textbook has D = I.
"""

import math
from dataclasses import dataclass

from ..autodiff.curvature import CURVATURE_TYPES
from ..checks import check_choice, check_count
from ..objective import MatVec
from .line_search import Point, TrialPoint, make_line, search_line
from .linear_cg import solve_truncated_cg
from .optimizer import Params
from .safeguards.scaling import MAX_DENSE_SIZE, scale_product
from .solver import Solver


@dataclass
class NewtonCGState:
    radius: float = math.inf  # Δ
    max_gradient_norm: float = 0.0


class NewtonCG(Solver[NewtonCGState]):
    """Approximately minimize m(s) = gᵀs + ½ sᵀH s subject to ‖s‖ ≤ Δ, by linear CG.

    A Wolfe line search along s, x ← x + η s, replaces the rejection of steps, since it costs less
    than another solve (Nocedal and Yuan, 1998). Its result updates the trust region:

        η < 1, or Δ = ∞                         Δ ← 2 ‖η s‖
        f decreased by less than ¼ of -m(s)     Δ ← ½ ‖η s‖
        otherwise                               Δ ← max(Δ, 2 ‖η s‖)

    The inner solve has the relative tolerance min(0.2, (‖g‖ / the largest ‖g‖ so far)^¼). With up
    to 50 variables it is at most 1e-6, since that costs only a few more products.

    Args:
        params: the Tensors to optimize.
        curvature: the matrix H: "hessian" or "gauss-newton".
        max_inner: the maximum number of products with H per step; by default 3 per variable.
        rescale: whether to use diagonal scaling if the variables are badly scaled.
    """

    uses_exact_curvature = True

    def __init__(
        self,
        params: Params,
        curvature: str = "hessian",
        *,
        max_inner: int | None = None,
        rescale: bool = True,
    ) -> None:
        check_choice("curvature", curvature, CURVATURE_TYPES)
        check_count("max_inner", max_inner, optional=True)
        super().__init__(params, curvature=curvature, max_inner=max_inner, rescale=rescale)

    def init_state(self, size: int) -> NewtonCGState:
        return NewtonCGState()

    def make_scaling_product(self, point: Point) -> MatVec:
        return point.objective.curvature(point.x, self.param_groups[0]["curvature"])

    def compute_step(self, point: Point, state: NewtonCGState) -> TrialPoint | None:
        """Algorithm 7.1, in the scaled variables, where H is D H D and g is D g.

        ε ← rtol ‖g‖
        s ← CG's solution of H s = -g, up to the residual ε, negative curvature or ‖s‖ = Δ
        x ← x + η D s, where η satisfies the Wolfe conditions
        """
        objective, x, _, g = point
        group, safeguards = self.param_groups[0], self.safeguards
        H = objective.curvature(x, group["curvature"])
        d, H = scale_product(safeguards, self.get_scale(point), H)
        g = d * g

        if not 0 < (norm := math.sqrt(g.dot(g))) < math.inf:
            return None
        state.max_gradient_norm = max(state.max_gradient_norm, norm)
        max_rtol = 0.2 if x.size > MAX_DENSE_SIZE else 1e-6
        rtol = min(max_rtol, (norm / state.max_gradient_norm) ** 0.25)

        radius = min(state.radius, safeguards.max_step_norm)
        max_iter = min(group["max_inner"] or 3 * x.size, 3 * x.size)
        s, decrease, iteration_count, _, _ = solve_truncated_cg(H, g, rtol, max_iter, radius)
        if not decrease > 0:  # Δ = ∞ and the curvature along g is negative: m has no minimum
            s = -g
        self.report.update(inner_iterations=iteration_count, direction=(p := d * s))

        if trial := search_line(make_line(point, p), decrease > 0 or safeguards.is_rescaled):
            step_norm = trial.step_length * math.sqrt(s.dot(s))
            if trial.step_length < 1 or radius == math.inf:
                state.radius = 2 * step_norm
            elif -trial.change < 0.25 * decrease:
                state.radius = 0.5 * step_norm
            else:
                state.radius = max(radius, 2 * step_norm)
            self.report["radius"] = state.radius
        return trial
