"""Inverting a Hessian that was estimated from few rows magnifies its error."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import optim, problems

REGRESSION = problems.LeastSquares.random(rows=2000, n=10)


class SampledNewton(optim.Optimizer):
    """Newton's step with the exact gradient, but the Hessian of a few random rows."""

    def __init__(self, params, rows):
        super().__init__(params, rows=rows)

    def update(self, objective):
        w = objective.position()
        rows = (REGRESSION.rows * mg.rand(self.rows).numpy()).astype(int)
        H = mg.hessian(lambda w: REGRESSION.batch(w, rows))(w).numpy()
        objective.move_to(w - np.linalg.solve(H, objective.value_and_gradient(w)[1]))


def compute_results(seeds=5):
    methods = {"Hessian from": {"method": SampledNewton, "rows": [15, 40, 100, 1000]}}
    return mg.compare(REGRESSION, methods, seeds=seeds, max_iter=10, tol=0)


def draw_figure(comparison):
    figure, ax = plt.subplots(figsize=(9, 5.8), layout="constrained")
    comparison.plot(y="grad_norm", ax=ax).set_title(
        "Newton on 10 variables, with a sampled Hessian"
    )
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
