"""Steepest descent: gradient descent with a step length from a line search."""

from dataclasses import dataclass

from ..checks import check_choice
from .line_search import LINE_SEARCHES, Point, TrialPoint, make_line, search_line
from .optimizer import Params
from .solver import Solver


@dataclass
class SteepestDescentState:
    predicted_change: float = 0.0  # η gᵀp of the last step


class SteepestDescent(Solver[SteepestDescentState]):
    """p = -g,  x ← x + η p.

    Args:
        params: the Tensors to optimize.
        line_search: "wolfe", "armijo" or "exact"; it chooses η.
        rescale: whether to use diagonal scaling, p = -D² g, if the variables are badly scaled.
            It is off by default, since it hides the ill-conditioning that this method shows.
    """

    escapes_saddles = False
    c2 = 0.5  # of the Wolfe curvature condition

    def __init__(
        self, params: Params, line_search: str = "wolfe", *, rescale: bool = False
    ) -> None:
        check_choice("line_search", line_search, LINE_SEARCHES)
        super().__init__(params, line_search=line_search, rescale=rescale)

    def init_state(self, size: int) -> SteepestDescentState:
        return SteepestDescentState()

    def compute_step(self, point: Point, state: SteepestDescentState) -> TrialPoint | None:
        safeguards, name = self.safeguards, self.param_groups[0]["line_search"]
        d = self.get_scale(point)
        p = self.report["direction"] = -point.g * d * d
        line = make_line(point, p)
        trial = search_line(line, safeguards.is_rescaled, name, self.c2, state.predicted_change)
        if trial is not None:
            state.predicted_change = trial.step_length * line.start.slope
        return trial
